"""Groups that a network grows pick by pick: what each candidate would gain, and cost others."""

from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_envs.phy.group_state import (
    Cell,
    Group,
    add,
    allocate_cells,
    allocate_groups,
    clear_group,
    compute_cost_ratio,
    compute_gain_ratio,
    get_cell,
    get_group,
    load,
)


class CandidateRates(NamedTuple):
    """In bit/s/Hz, float32. Both are 0 for users who are already picked."""

    own: Array  #: (groups, users): each candidate's rate if it were added.
    cost: Array  #: (groups, picks so far, users): the rate that each pick would lose by it.


class GrowingGroups:
    """`sample_count` groups on each channel of (rows, users, antennas), all empty at first.

    Under `zf`, rates are good to 0.001 bit/s/Hz while every pick keeps 10⁻¹⁰ of its power outside
    the others' span. Past that they are a rough guide, and `compute_uplink_rates` is the exact
    solver.
    """

    def __init__(self, channel: Array, beamformer: str, limit: int, sample_count: int = 1) -> None:
        row_count, users, antennas = channel.shape
        self._kind, self._selected_count = BEAMFORMERS.index(beamformer), 0
        self._cells = allocate_cells(row_count, users, antennas, self._kind, 1)
        self._groups = allocate_groups(row_count * sample_count, users, limit, self._kind)
        channel = np.ascontiguousarray(channel, dtype=np.complex64)
        _start_all(self._groups, self._cells, self._kind, channel)

    def add(self, users: Array) -> None:
        """Add user `users[g]` to each group g. A negative entry leaves its group as it is."""
        users = np.ascontiguousarray(users, dtype=np.int64)
        groups, limit, count = self._groups.rate_loss.shape
        if users.shape != (groups,) or users.max() >= count or self._selected_count == limit:
            raise ValueError(f"Expected {groups} users below {count}, at most {limit} times.")
        _add_all(self._groups, self._cells, self._kind, users)
        self._selected_count += 1

    def candidate_rates(self) -> CandidateRates:
        """Each candidate's rate if added now, and its cost to each earlier pick."""
        groups, users = self._groups.signal.shape
        gain = np.empty((groups, users), dtype=np.float32)
        cost = np.ones((groups, self._selected_count, users), dtype=np.float32)
        _fill_ratios(self._groups, self._kind, gain, cost)
        return CandidateRates(np.log2(gain, out=gain), np.log2(cost, out=cost))


@kernel
def _start_all(groups: Group, cells: Cell, kind: int, channel: Array) -> None:
    sample_count = len(groups.size) // len(channel)
    for row in range(len(channel)):
        cell = get_cell(cells, row)
        load(cell, kind, channel[row])
        for g in range(row * sample_count, (row + 1) * sample_count):
            clear_group(get_group(groups, g), cell)


@kernel
def _add_all(groups: Group, cells: Cell, kind: int, users: Array) -> None:
    sample_count = len(users) // len(cells.channel)
    for g in range(len(users)):
        if users[g] >= 0:
            add(get_group(groups, g), get_cell(cells, g // sample_count), kind, users[g])


@kernel
def _fill_ratios(groups: Group, kind: int, gain: Array, cost: Array) -> None:
    for g in range(len(gain)):
        group = get_group(groups, g)
        for c in range(gain.shape[1]):
            gain[g, c] = compute_gain_ratio(group, kind, c) if group.is_free[c] else 1.0
        for i in range(group.size[0]):
            strain = group.strain[i]
            for c in range(gain.shape[1]):
                ratio = min(compute_cost_ratio(kind, strain, group.rate_loss[i, c]), 1e30)
                cost[g, i, c] = ratio if group.is_free[c] else 1.0
