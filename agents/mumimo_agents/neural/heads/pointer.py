"""The head that selects one user after another."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.neural.decoders.attention import AttentionDecoder
from mumimo_agents.neural.decoders.base import Decoder
from mumimo_agents.neural.heads.base import GroupHead, Score
from mumimo_agents.neural.heads.levels import LevelHead
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel

_TINY = 1e-30  # Keeps 0 × log 0 and its gradient at 0.
_DECODER_WIDTH = 32
_GREEDY = -1.0  # In place of a uniform draw.


class PointerHead(GroupHead):
    """An autoregressive decoder points at the next user, until it points at the stop."""

    layers: nn.ModuleDict | None = None

    def __init__(self, decoder: Decoder, level_head: LevelHead | None) -> None:
        super().__init__(level_head)
        self.decoder = decoder

    @classmethod
    def with_default_decoder(cls, width: int, task: Task, level_head: LevelHead | None) -> Self:
        """Build the head for an encoder that has no decoder, and embeddings of this `width`."""
        head = cls(AttentionDecoder(_DECODER_WIDTH), level_head)
        embed = nn.Linear(width + task.features, _DECODER_WIDTH)
        head.layers = nn.ModuleDict({"embed": embed, "decoder": head.decoder})
        return head

    def sample_group(
        self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Decode until every group has stopped or is full. The results carry no gradient.

        The bookkeeping is in a kernel, because each torch call costs microseconds.
        """
        row_count, users = tokens.eligible.shape
        step = self.decoder.make_step(self._embed(encoded, tokens), tokens, task, sample_count)
        group_count = row_count * sample_count
        allowed = np.ones((group_count, users + 1), np.bool_)
        allowed[:, :users] = tokens.eligible.numpy(force=True).repeat(sample_count, axis=0)
        indices = np.full((1 + task.limit, group_count), users)  # The start, then stops.
        log_probability = np.zeros(group_count, np.float32)
        draws = np.full(group_count, _GREEDY, np.float32)
        for length in range(1, len(indices)):
            logits = step(indices[length - 1], allowed)
            if not greedy and tokens.uniform_samples is None:
                draws = torch.rand(group_count).numpy()
            elif not greedy and tokens.uniform_samples is not None:
                draws = tokens.uniform_samples[:, length - 1].numpy(force=True).repeat(sample_count)
            epsilon, is_first = float(task.epsilon), length == 1
            if not _select_next(
                logits, allowed, draws, epsilon, is_first, indices[length], log_probability
            ):
                break
        groups = np.ascontiguousarray(indices[1 : length + 1].T).reshape(row_count, -1, length)
        return (
            torch.as_tensor(groups, device=encoded.device),
            torch.as_tensor(log_probability.reshape(row_count, -1), device=encoded.device),
        )

    def score_group(self, encoded: Tensor, tokens: Tokens, task: Task, indices: Tensor) -> Score:
        """Apply the chain rule over the selected users and the stop, in one pass."""
        users = tokens.eligible.shape[1]
        indices = indices[..., : min(int((indices != users).sum(dim=2).max()) + 1, task.limit)]
        previous = nn.functional.pad(indices[..., :-1], (1, 0), value=users)
        taken = previous[..., None] == torch.arange(users + 1, device=indices.device)
        taken[:, :, 0] = False
        taken = taken.cumsum(dim=2, dtype=torch.int16) > 0
        eligible = nn.functional.pad(tokens.eligible, (0, 1))[:, None, None]
        allowed = eligible & ~taken & ~taken[..., users:]
        allowed[..., users] = True
        state = self.decoder.start(self._embed(encoded, tokens), tokens, task, indices.shape[1])
        probabilities = _compute_probabilities(
            self.decoder.extend(state, previous, allowed), allowed, task
        )
        logs = (probabilities + _TINY).log()
        return Score(
            logs.gather(3, indices[..., None]).sum(dim=(2, 3)),
            -(probabilities * logs).sum(dim=(2, 3)),
        )

    def _embed(self, encoded: Tensor, tokens: Tokens) -> Tensor:
        if self.layers is None:
            return encoded
        return self.layers["embed"](torch.cat([encoded, tokens.features], dim=2))


def _compute_probabilities(logits: Tensor, allowed: Tensor, task: Task) -> Tensor:
    """(1 − ε)·softmax + ε·uniform, over the allowed choices."""
    softmax = torch.where(allowed, logits, -torch.inf).softmax(dim=3)
    if not (epsilon := task.epsilon):
        return softmax
    return (1 - epsilon) * softmax + allowed * (epsilon / allowed.sum(dim=3, keepdim=True))


@kernel
def _select_next(
    logits: Array,
    allowed: Array,
    draws: Array,
    epsilon: float,
    is_first: bool,
    indices: Array,
    log_probability: Array,
) -> bool:
    """Select each group's next index by its uniform draw, and return whether any is a user.

    A draw of `_GREEDY` takes the best user, or the stop if that is likelier than all the users
    together: against single users it would win whenever several are alike. That stop never comes
    first, since an empty group changes nothing and would be chosen again in every step.
    `indices` arrives full of stops. It, `allowed` and `log_probability` are updated.
    """
    users, is_running = logits.shape[1] - 1, False
    probability = np.empty(users + 1)
    for g in range(len(logits)):
        best, count = -np.inf, 1
        for k in range(users):
            if allowed[g, k]:
                best, count = max(best, logits[g, k]), count + 1
        top, total = max(best, logits[g, users]), 0.0
        for k in range(users + 1):
            probability[k] = math.exp(np.float32(logits[g, k] - top)) if allowed[g, k] else 0.0
            total += probability[k]
        for k in range(users + 1):
            probability[k] = (1 - epsilon) / total * probability[k] + epsilon / count * allowed[
                g, k
            ]
        cumulative, may_continue = 0.0, is_first or probability[users] <= 0.5
        for k in range(users):
            cumulative += probability[k]
            # Equal users differ by rounding, which varies with the batch: take the first of them.
            is_best = may_continue and logits[g, k] >= best - 1e-4
            if allowed[g, k] and (is_best if draws[g] == _GREEDY else cumulative > draws[g]):
                indices[g], is_running = k, True
                break
        log_probability[g] += math.log(probability[indices[g]] + _TINY)
        for k in range(users):
            allowed[g, k] &= indices[g] != k and indices[g] != users
    return is_running
