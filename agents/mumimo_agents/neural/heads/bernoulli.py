"""The head that requests each user independently."""

import math

import torch
from torch import Tensor

from mumimo_agents.neural.heads.base import GroupHead, OutputLayer, Score
from mumimo_agents.neural.heads.levels import LevelHead
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens

_TINY = 1e-7


def compute_initial_logit(task: Task) -> float:
    """Return the logit at which three quarters of the user limit is requested, on average."""
    share = 0.75 * task.config.user_limit / task.config.num_users
    return math.log(share / (1 - share))


class BernoulliHead(GroupHead):
    """Requests each user with probability sigmoid(logit).

    A group lists the highest logits first, so those that fit the user limit are the best. The
    greedy group is the expected number of users, and at least one, with the highest logits.
    """

    def __init__(self, layers: OutputLayer | None, level_head: LevelHead | None) -> None:
        """Without `layers`, the encoder gives the logits itself."""
        super().__init__(level_head)
        self.layers = layers

    def sample_group(
        self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Sample from independent Bernoulli distributions, or select the top logits if `greedy`."""
        logits = self._compute_logits(encoded, tokens, task)
        row_count, users = logits.shape
        ranked, order = logits.masked_fill(~tokens.eligible, -torch.inf).sort(
            dim=1, descending=True, stable=True
        )
        probability = _compute_probability(ranked, tokens.eligible.gather(1, order), task)
        if greedy:
            size = ranked.sigmoid().sum(dim=1).round().maximum(tokens.eligible.any(dim=1))
            requested = torch.arange(users, device=logits.device) < size[:, None, None]
        elif tokens.uniform_samples is None:
            requested = (
                torch.rand(row_count, sample_count, users, device=logits.device) < probability
            )
        else:
            requested = tokens.uniform_samples[:, None] < probability
        requested = requested.expand(-1, sample_count, -1)
        front = (~requested).to(torch.uint8).argsort(dim=2, stable=True)
        indices = torch.where(requested, order[:, None], users).gather(2, front)
        return indices, _sum_log_probability(probability, requested)

    def score_group(self, encoded: Tensor, tokens: Tokens, task: Task, indices: Tensor) -> Score:
        """Score the set of requests. Their order follows from the logits."""
        p = _compute_probability(self._compute_logits(encoded, tokens, task), tokens.eligible, task)
        requested = indices.new_zeros(*indices.shape[:2], p.shape[2] + 1, dtype=torch.bool)
        requested = requested.scatter(2, indices, True)[..., :-1]
        entropy = -(p * (p + _TINY).log() + (1 - p) * (1 - p + _TINY).log()).sum(dim=2)
        return Score(_sum_log_probability(p, requested), entropy.expand(indices.shape[:2]))

    def _compute_logits(self, encoded: Tensor, tokens: Tokens, task: Task) -> Tensor:
        if self.layers is None:
            return encoded[..., 0]
        return self.layers(encoded, tokens.features)[..., 0] + compute_initial_logit(task)


def _compute_probability(logits: Tensor, eligible: Tensor, task: Task) -> Tensor:
    """(rows, 1, users), with ε-greedy exploration."""
    return (((1 - task.epsilon) * logits.sigmoid() + task.epsilon / 2) * eligible)[:, None]


def _sum_log_probability(probability: Tensor, requested: Tensor) -> Tensor:
    return torch.where(requested, probability, 1 - probability).clamp(min=_TINY).log().sum(dim=2)
