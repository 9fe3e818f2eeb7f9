"""A decoder that is told each candidate's rate and cost, and learns what they are worth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.neural.decoders.base import Decoder
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.candidates import CandidateRates, GrowingGroups

_SHARPNESS = 4.0  # The logit of one weighted bit/s/Hz, at the start of training.
_MAX_COST = 16.0  # bit/s/Hz. A candidate inside the group's span costs without bound.


class RateTracker:
    """`GrowingGroups` on the tokens' channel, driven by a decoder's indices."""

    def __init__(self, tokens: Tokens, task: Task, sample_count: int) -> None:
        assert tokens.channel is not None
        channel, beamformer = (
            tokens.channel.numpy(force=True),
            task.tokenizer.beamformer(task.config),
        )
        self._groups = GrowingGroups(channel, beamformer, task.limit, sample_count)
        self._users, self._has_started = channel.shape[1], False

    def advance(self, previous: Array) -> CandidateRates:
        """Add the (groups,) users selected last, and return the rates of the next candidates."""
        if self._has_started:
            self._groups.add(np.where(previous < self._users, previous, -1))
        self._has_started = True
        return self._groups.candidate_rates()

    def advance_totals(self, previous: Array) -> Array:
        """`advance`, as (groups, 2, users + 1): own rates, then total costs, and 0 for the stop."""
        totals = np.zeros((len(previous), 2, self._users + 1), np.float32)
        _fill_totals(*self.advance(previous), totals)
        return totals


@kernel
def _fill_totals(own: Array, cost: Array, totals: Array) -> None:
    for g in range(len(own)):
        for i in range(cost.shape[1]):
            for c in range(own.shape[1]):
                totals[g, 1, c] += cost[g, i, c]
        for c in range(own.shape[1]):
            totals[g, 0, c], totals[g, 1, c] = own[g, c], min(totals[g, 1, c], _MAX_COST)


@dataclass
class _State:
    """Entry `users` of a last axis is the stop, whose weight, rate and cost are 0."""

    tracker: RateTracker
    weights: Tensor  # (rows, sample_count, users + 1)
    rate_gain: Tensor  # (rows, 1, sizes, users + 1): the logit of a unit of own rate.
    cost_gain: Tensor  # (rows, 1, sizes, 1): the logit of a unit of weighted cost.
    bonus: Tensor  # (rows, 1, sizes, users + 1)
    selected: Tensor  # (rows, sample_count, picks so far)
    length: int = 0


class RateDecoder(Decoder):
    """With n users picked, logit꜀ = τₙ·((w꜀ + aₙ)·own꜀ − bₙ·Σᵢ wᵢ·costᵢ꜀ + u꜀·vₙ), and sₙ stops.

    `own` and `cost` come from `GrowingGroups.candidate_rates`. The encoder gives each user's w
    and u, and a small network of the mean embedding and n gives τ, a, b, v and s. With a = v =
    s = 0 and b = 1, which is how training starts, this is the greedy search of `pf`.
    """

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.weight, self.from_user = nn.Linear(width, 1), nn.Linear(width, rank)
        self.from_cell, self.from_size = nn.Linear(width, width), nn.Linear(3, width, bias=False)
        self.by_size = nn.Linear(width, 4 + rank)
        for layer in (self.weight, self.by_size):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def compute_user_weights(self, encoded: Tensor) -> Tensor:
        """w: (rows, users), with mean 1."""
        return self.weight(encoded)[..., 0].softmax(dim=1) * encoded.shape[1]

    def start(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> _State:
        """Do all the learned work at once."""
        row_count = len(encoded)
        weights = nn.functional.pad(self.compute_user_weights(encoded), (0, 1))
        size = torch.arange(task.limit, device=encoded.device)
        sizes = torch.stack(
            [4 * size / task.config.user_limit, 4 / (1 + size), 2.0 * (size == 0)], 1
        )
        cell = self.from_cell(encoded.mean(dim=1, keepdim=True))
        terms = self.by_size(nn.functional.silu(cell + self.from_size(sizes)))
        log_tau, a, log_b, stop, v = terms.tensor_split([1, 2, 3, 4], dim=2)
        tau = _SHARPNESS * (2 * log_tau.tanh()).exp()  # Bounded, so that exploration never ends.
        bonus = torch.cat([v @ self.from_user(encoded).transpose(1, 2), stop], dim=2)
        return _State(
            RateTracker(tokens, task, sample_count),
            weights[:, None].expand(-1, sample_count, -1),
            (tau * (weights[:, None] + a))[:, None],
            (tau * log_b.exp())[:, None],
            (tau * bonus)[:, None],
            torch.zeros(row_count, sample_count, 0, dtype=torch.int64, device=encoded.device),
        )

    def extend(self, state: _State, previous: Tensor, allowed: Tensor) -> Tensor:
        """Rates carry no gradient; the weights that multiply them do."""
        first = state.length
        gain, cost = self._compute_rates(state, previous)
        sizes = slice(first, state.length)
        loss = (state.weights.gather(2, state.selected)[:, :, None] @ cost).view_as(gain)
        logits = state.bonus[:, :, sizes].addcmul(state.rate_gain[:, :, sizes], gain)
        return logits.addcmul(state.cost_gain[:, :, sizes], loss, value=-1)

    def _compute_rates(self, state: _State, previous: Tensor) -> tuple[Tensor, Tensor]:
        """own: (rows, samples, n, users + 1). cost: (rows, samples, picks, n · (users + 1))."""
        row_count, sample_count, count = previous.shape
        users = state.weights.shape[2] - 1
        added = previous.numpy(force=True).reshape(-1, count)
        state.selected = torch.cat([state.selected, previous[..., int(state.length == 0) :]], dim=2)
        selected_count = state.selected.shape[2]
        gain = np.zeros((row_count * sample_count, count, users + 1), dtype=np.float32)
        cost = np.zeros(
            (row_count * sample_count, selected_count, count, users + 1), dtype=np.float32
        )
        for step in range(count):
            rates = state.tracker.advance(added[:, step])
            gain[:, step, :-1], cost[:, : state.length, step, :-1] = rates
            state.length += 1
        return (
            torch.from_numpy(gain.reshape(row_count, sample_count, count, -1)).to(previous.device),
            torch.from_numpy(
                cost.reshape(row_count, sample_count, selected_count, gain[0].size)
            ).to(previous.device),
        )
