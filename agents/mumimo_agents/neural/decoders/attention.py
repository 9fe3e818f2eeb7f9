"""The Conformer paper's autoregressive decoder."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.neural.blocks import apply_attention, check_heads, split_heads
from mumimo_agents.neural.decoders.attention_kernel import run_layer
from mumimo_agents.neural.decoders.base import Decoder, Step, append_mean, gather_rows
from mumimo_agents.neural.decoders.rate import RateTracker
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.arrays import Array

#: Above this many groups × width², torch's matrix products are faster than the kernel's loops.
_MAX_KERNEL_SIZE = 256 * 32**2


class _Pointer(NamedTuple):
    """The last layer, with its projections folded together. It takes tensors or arrays alike."""

    keys: Any  # (rows, width, users + 1)
    bias: Any  # (rows, 1, users + 1)
    rate_weights: Any  # (rows, 1, 2, users + 1), or None without `candidate_rates`.

    def compute_logits(self, x: Any, rates: Any) -> Any:
        """Return (rows, n, users + 1), from (..., width) outputs and (..., 2, users + 1) rates."""
        row_count, width, choice_count = self.keys.shape
        logits = x.reshape(row_count, -1, width) @ self.keys + self.bias
        if rates is not None:
            terms = rates.reshape(row_count, -1, 2, choice_count) * self.rate_weights
            logits = logits + (terms[:, :, 0] + terms[:, :, 1])
        return logits


@dataclass
class _Cache:
    """One layer's keys and values: of the users, made once, and of the picks so far."""

    users: tuple[Tensor, ...]
    history: Tensor | None = None


@dataclass
class _State:
    choices: Tensor
    pointer: _Pointer
    tracker: RateTracker | None
    positions: Tensor
    caches: list[_Cache]
    length: int = 0


class _Layer(nn.Module):
    """Self-attention over the picks, then attention over the users who can still be picked.

    `attention_kernel.run_layer` computes the same for one position, from `parameters()` in order.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.mix_picks = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.query, self.mix_users = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def start(self, choices: Tensor) -> _Cache:
        halves = split_heads(self.key_value(choices), 2 * self.heads).chunk(2, dim=1)
        return _Cache(tuple(half.contiguous() for half in halves))

    def forward(self, x: Tensor, cache: _Cache, causal: Tensor | None, mask: Tensor) -> Tensor:
        """x: (rows · sample_count, n, width). Samples of a row share its users' keys."""
        projected = split_heads(self.project(x), 3 * self.heads)
        query, new = projected[:, : self.heads], projected[:, self.heads :]
        cache.history = new if cache.history is None else torch.cat([cache.history, new], dim=2)
        key, value = cache.history.chunk(2, dim=1)
        x = self.first_norm(x + self.mix_picks(apply_attention(query, key, value, causal)))
        query = split_heads(self.query(x).view(len(mask), -1, x.shape[2]), self.heads)
        key, value = cache.users
        return self.second_norm(
            x + self.mix_users(apply_attention(query, key, value, mask)).view_as(x)
        )


class AttentionDecoder(Decoder):
    """Starts from the mean embedding, adds position encodings, and ends in a one-head pointer.

    Pointing at the mean embedding again stops the sequence. `stop_bias` is added to that logit:
    below 0, an untrained network fills its group, and has to learn when not to.

    With `candidate_rates`, each user has two more inputs at each position: its rate if it joined
    the group, and the total rate that the group would lose. Both are added to its logit, with
    weights that are linear in its embedding and start at 0. They need `Tokens.channel`.

    Each layer attends first to the earlier picks, and then to the users who are still free. The
    next input is the embedding of the user that was just picked.

    Args:
        width: The length of each user's embedding.
        heads: Attention heads, which must divide `width`.
        layers: Attention layers.
        stop_bias: Added to the logit of the stop. Below 0, an untrained network fills its group.
        candidate_rates: Whether the decoder gets each candidate's rate and cost, which the paper's
            network lacks.
    """

    def __init__(
        self,
        width: int,
        heads: int = 2,
        layers: int = 2,
        stop_bias: float = 0.0,
        candidate_rates: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.stop_bias = heads, stop_bias
        check_heads(width, heads)
        self.layers: Any = nn.ModuleList(_Layer(width, heads) for _ in range(layers))
        self.pointer_query, self.pointer_key = nn.Linear(width, width), nn.Linear(width, width)
        self.stop = nn.Parameter(torch.randn(width))  # Sets the stop apart from an average user.
        self.rate_weights = nn.Linear(width, 2) if candidate_rates else None
        for weights in self.rate_weights.parameters() if self.rate_weights else ():
            nn.init.zeros_(weights)

    def start(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> _State:
        """Project the users once, for every step and sample."""
        choices = append_mean(encoded)
        return _State(
            choices,
            self._make_pointer(choices),
            RateTracker(tokens, task, sample_count) if self.rate_weights else None,
            torch.tensor(_encode_positions(task.limit, choices.shape[2]), device=choices.device),
            [layer.start(choices) for layer in self.layers],
        )

    def extend(self, state: _State, previous: Tensor, allowed: Tensor) -> Tensor:
        """Run the layers on the new positions only."""
        first, count = state.length, previous.shape[2]
        state.length += count
        x = (
            gather_rows(state.choices, previous).flatten(0, 1)
            + state.positions[first : state.length]
        )
        causal = x.new_full((count, state.length), -1e9).triu(first + 1) if count > 1 else None
        mask = torch.where(allowed, 0.0, -1e9).flatten(1, 2)[:, None]
        for layer, cache in zip(self.layers, state.caches, strict=True):
            x = layer(x, cache, causal, mask)
        rates = None
        if state.tracker:
            columns = previous.flatten(0, 1).T.numpy(force=True)
            array = np.stack([state.tracker.advance_totals(column) for column in columns], axis=1)
            rates = torch.as_tensor(array, device=x.device)
        logits = state.pointer.compute_logits(x, rates)
        return logits.view(allowed.shape)

    def make_step(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> Step:
        """Run the layers in a kernel, because torch's time at one position is call overhead.

        Where gradients are enabled, torch runs them, so that `count_flops` sees every product.
        """
        (row_count, _, width), group_count = encoded.shape, len(encoded) * sample_count
        if torch.is_grad_enabled() or group_count * width**2 > _MAX_KERNEL_SIZE:
            return super().make_step(encoded, tokens, task, sample_count)
        choices = append_mean(encoded)
        pointer = _Pointer(*map(_to_array, self._make_pointer(choices)))
        tracker = RateTracker(tokens, task, sample_count) if self.rate_weights else None
        layers = [
            (
                tuple(map(_to_array, layer.parameters())),
                _to_array(layer.key_value(choices).mT.contiguous()),
                np.empty((group_count, 2 * width, task.limit), np.float32),
            )
            for layer in self.layers
        ]
        embeddings, rows = _to_array(choices), np.arange(row_count).repeat(sample_count)
        positions = enumerate(_encode_positions(task.limit, width))

        def step(previous: Array, allowed: Array) -> Array:
            position, encoding = next(positions)
            x = embeddings[rows, previous] + encoding
            for weights, users, history in layers:
                run_layer(x, weights, self.heads, users, allowed, history, position)
            rates = tracker and tracker.advance_totals(previous)
            return pointer.compute_logits(x, rates).reshape(allowed.shape)

        return step

    def _make_pointer(self, choices: Tensor) -> _Pointer:
        keys = self.pointer_key(choices)
        keys[:, -1] += self.stop
        keys = keys * keys.shape[2] ** -0.5
        bias = keys @ self.pointer_query.bias
        if self.stop_bias:
            bias[:, -1] += self.stop_bias
        rate_weights = self.rate_weights and self.rate_weights(choices).mT[:, None]
        return _Pointer((keys @ self.pointer_query.weight).mT, bias[:, None], rate_weights)


def _to_array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy(force=True)


@lru_cache(maxsize=8)
def _encode_positions(length: int, width: int) -> Array:
    """Sinusoidal encodings, (length, width), with periods that suit a group's few dozen picks."""
    index = np.arange(width)
    angles = np.arange(length)[:, None] * 0.01 ** (index // 2 * 2 / width)
    return np.where(index % 2 == 0, np.sin(angles), np.cos(angles)).astype(np.float32)
