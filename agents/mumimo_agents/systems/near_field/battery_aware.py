"""Opportunistic scheduling on `beam_channel`, with a price on each battery's charge."""

import math

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_envs.arrays import Array, Arrays, as_complex, eligible_users, power
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.core.options import NonNegative, parameters
from mumimo_envs.near_field.battery import block_cost_j, break_even_rate, paid_rate
from mumimo_envs.near_field.config import NearFieldConfig


@parameters
class BatteryAware(Agent[NearFieldConfig]):
    """Adds the user who raises the sum rate most, less a penalty on scarce charge, until none does.

    It keeps no state, so it can label any observation, for instance as a network's teacher.

    With A a group's part of `beam_channel`, R a user's rate alone, E a block's energy at 1
    bit/s/Hz, B the blocks left and S the user's joules above the threshold::

        utility = Σⱼ log₂(1 + 1/‖column j of A⁻¹‖²) − Σⱼ penaltyⱼ
        penalty = thrift · max(0, B / (S/E + 1/R) − R)

    The first term assumes zero forcing, under every precoder.
    """

    system = NearFieldConfig
    needs = ("beam_channel",)
    #: The penalty's weight. 0 ignores the batteries.
    thrift: NonNegative = 0.6
    #: False ranks users by their own beams alone.
    avoid_interference: bool = True

    def act(self, observation: Arrays) -> Array:
        """Search greedily, with rates as zero-forcing on the estimate would give them."""
        channel = as_complex(observation["beam_channel"])
        if not self.avoid_interference:
            channel = channel * np.eye(channel.shape[1], dtype=np.float32)
        solo_rates = np.log2(1 + power(np.einsum("rkk->rk", channel)), dtype=np.float64)
        penalties = np.where(
            eligible_users(observation), self.compute_penalties(observation, solo_rates), np.inf
        )
        return _search_groups(channel, penalties, self.config.user_limit)

    def compute_penalties(self, observation: Arrays, solo_rates: Array) -> Array:
        """thrift · how far a user's rate is below that at which its battery would pay every block.

        A fast block costs less energy, so a user who is short of charge keeps it for those.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
            solo_rates: (rows, users): each user's rate if served alone, in bit/s/Hz.
        """
        config = self.config
        blocks_left = np.maximum((1 - observation["progress"]) * config.horizon, 1)
        last_block_j = block_cost_j(config, solo_rates)
        steady = break_even_rate(config, observation["battery"], blocks_left, last_block_j)
        return self.thrift * np.maximum(steady - paid_rate(config, solo_rates), 0)


@inline
def _extend_inverse(channel: Array, inverse: Array, members: Array, size: int, out: Array) -> bool:
    """out ← the inverse of the members' matrix, from that of the first `size`. False: singular."""
    new = members[size]
    pivot = np.complex128(channel[new, new])
    for i in range(size):
        column = row = 0j
        for j in range(size):
            column += inverse[i, j] * channel[members[j], new]
            row += channel[new, members[j]] * inverse[j, i]
        out[i, size], out[size, i] = column, row
        pivot -= channel[new, members[i]] * column
    if abs(pivot) < 1e-9:
        return False
    scale = out[size, size] = 1 / pivot
    for i in range(size):
        out[i, size] *= -scale
        for j in range(size):
            out[i, j] = inverse[i, j] - out[i, size] * out[size, j]
    for j in range(size):
        out[size, j] *= -scale
    return True


@inline
def _sum_rate(inverse: Array, size: int) -> float:
    """Σⱼ log₂(1 + 1/‖column j‖²): zero-forcing with unit-norm beams on orthogonal codewords."""
    total = 0.0
    for j in range(size):
        norm = 0.0
        for i in range(size):
            norm += inverse[i, j].real ** 2 + inverse[i, j].imag ** 2
        total += math.log2(1 + 1 / norm)
    return total


@kernel
def _search_groups(channel: Array, penalties: Array, limit: int) -> Array:
    row_count, users = penalties.shape
    chosen = np.zeros((row_count, users), dtype=np.bool_)
    members = np.empty(limit, dtype=np.int64)
    inverse = np.empty((limit, limit), dtype=np.complex128)
    trial = np.empty((limit, limit), dtype=np.complex128)
    for row in range(row_count):
        rate = 0.0
        for size in range(limit):
            best, best_gain = -1, 0.0
            for k in range(users):
                members[size] = k
                if chosen[row, k] or penalties[row, k] == np.inf:
                    continue
                if _extend_inverse(channel[row], inverse, members, size, trial):
                    gain = _sum_rate(trial, size + 1) - rate - penalties[row, k]
                    if gain > best_gain:
                        best, best_gain = k, gain
            if best < 0:
                break
            members[size], chosen[row, best] = best, True
            _extend_inverse(channel[row], inverse, members, size, trial)
            inverse, trial = trial, inverse
            rate = _sum_rate(inverse, size + 1)
    return chosen
