"""The search for the group with the best weighted sum rate, which rules and networks share."""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.combining import BEAMFORMERS, MMSE, MRC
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
    remove,
)

#: The fewest starts that give nearly all of the gain. See docs/results/heuristics/search.csv.
DEFAULT_STARTS = {"zf": 4, "mmse": 4, "mrc": 32, "analog-mrc": 32}
# Swaps seldom lift a group by more than this leaves, so poorer ones are not worth their time.
_SWAP_THRESHOLD = 0.97
_MAX_SWAP_ROUNDS = 4
_MAX_SLOTS = 256
_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
_LN_2 = math.log(2)


def search_greedy_groups(
    channel: Array,
    weights: Array,
    beamformer: str,
    limit: int,
    starts: int | None = 1,
    swaps: bool = False,
) -> Array:
    """(rows, users) masks of groups of at most `limit` users with a high Σ weightₖ·rateₖ.

    One pass adds the user who raises that sum most, until none does.

    channel: (rows, users, antennas) complex, in units of the noise amplitude.
    weights: (rows, users). A user whose weight is 0 or less is never picked.
    starts: how many passes to make, each from another first user. None: `DEFAULT_STARTS`.
    swaps: whether to go on from the better passes by dropping or replacing one pick at a time.
    """
    row_count, users, antennas = channel.shape
    limit = min(limit, users)
    starts = min(DEFAULT_STARTS[beamformer] if starts is None else starts, users)
    channel = np.ascontiguousarray(channel, dtype=np.complex64)
    all_weights, chosen = np.empty((row_count, users)), np.zeros((row_count, users), dtype=np.bool_)
    all_weights[:] = weights
    cost = row_count * users * antennas * limit * (starts + 3 * swaps) * 1e-3
    settings = (BEAMFORMERS.index(beamformer), limit, starts, bool(swaps))
    run_over_rows(_search_rows, row_count, cost, channel, all_weights, *settings, chosen)
    return chosen


@kernel
def _search_rows(
    first: int,
    last: int,
    channel: Array,
    all_weights: Array,
    kind: int,
    limit: int,
    starts: int,
    swaps: bool,
    chosen: Array,
) -> None:
    _, users, antennas = channel.shape
    slots = min(users, _MAX_SLOTS) if swaps or starts > 1 else 1
    cell = get_cell(allocate_cells(1, users, antennas, kind, slots), 0)
    group = get_group(allocate_groups(1, users, limit, kind), 0)
    gains, promise = np.empty(users), np.empty(users)
    visited = np.empty((limit, starts), dtype=np.int64)
    for row in range(first, last):
        weights, best_value = all_weights[row], 0.0
        for c in range(users):
            if not abs(weights[c]) < 1e300:
                raise MumimoError("A weight is infinite or NaN. Was an average rate still 0?")
        load(cell, kind, channel[row])
        clear_group(group, cell)
        user = _find_best_candidate(group, kind, weights, promise)
        for start in range(starts):
            if user < 0:
                break
            promise[user] = 0.0
            if _grow_from(user, group, cell, kind, weights, gains, visited, start):
                value = _compute_utility(group, kind, weights)
                if swaps and value > _SWAP_THRESHOLD * best_value:
                    _swap(group, cell, kind, weights, gains)
                    value = _compute_utility(group, kind, weights)
                if value > best_value:
                    best_value = value
                    for c in range(users):
                        chosen[row, c] = not group.is_free[c]
                # Where interference is nulled, a start inside a group mostly finds it again.
                for i in range(group.size[0] if kind < MRC else 0):
                    promise[group.members[i]] *= 1e-3
            user = _find_max_positive(promise)


@inline
def _grow_from(
    user: int,
    group: Group,
    cell: Cell,
    kind: int,
    weights: Array,
    gains: Array,
    visited: Array,
    start: int,
) -> bool:
    """One greedy pass. False if it met an earlier pass's group, and so would end as that did.

    visited[n, s] is a hash of the set that pass s had after n + 1 picks.
    """
    clear_group(group, cell)
    limit, members = len(group.members), 0
    for size in range(limit):
        visited[size, start] = 0
    for size in range(limit):
        members ^= _hash_bits(user)
        for earlier in range(start):
            if visited[size, earlier] == members:
                return False
        visited[size, start] = members
        add(group, cell, kind, user)
        user = _find_best_candidate(group, kind, weights, gains)
        if user < 0:
            break
    return True


@inline
def _swap(group: Group, cell: Cell, kind: int, weights: Array, gains: Array) -> None:
    """Take each pick out in turn and grow the group again, until a whole round changes nothing."""
    for _ in range(_MAX_SWAP_ROUNDS):
        changed = False
        for user in group.members[: group.size[0]].copy():
            remove(group, cell, kind, user)
            best = _find_best_candidate(group, kind, weights, gains)
            changed |= best != user
            while best >= 0:
                add(group, cell, kind, best)
                best = -1 if best == user else _find_best_candidate(group, kind, weights, gains)
        if not changed:
            return


@kernel
def _find_best_candidate(group: Group, kind: int, weights: Array, gains: Array) -> int:
    """The user whose `gains` entry, the rise in the weighted sum rate, is highest, or −1."""
    users = len(gains)
    if group.size[0] == len(group.members):
        return -1
    for c in range(users):
        gains[c] = group.is_free[c] * weights[c] * _log(compute_gain_ratio(group, kind, c))
    for i in range(group.size[0]):
        weight, strain = weights[group.members[i]], group.strain[i]
        for c in range(users):
            gains[c] -= weight * _log(compute_cost_ratio(kind, strain, group.rate_loss[i, c]))
    return _find_max_positive(gains)


@inline
def _compute_utility(group: Group, kind: int, weights: Array) -> float:
    """The weighted sum rate, in nats."""
    value = 0.0
    for i in range(group.size[0]):
        value += weights[group.members[i]] * math.log(1 / group.strain[i] + (kind != MMSE))
    return value


@inline
def _find_max_positive(values: Array) -> int:
    best, highest = -1, 0.0
    for c in range(len(values)):
        if values[c] > highest:
            best, highest = c, values[c]
    return best


@inline
def _hash_bits(user: int) -> int:
    """64 bits that look random, by multiplying and folding."""
    bits = (user + 1) * 0x2545F4914F6CDD1D
    bits = (bits ^ (bits >> 29)) * 0x5851F42D4C957F2D
    return bits ^ (bits >> 32)


@inline
def _log(x: float) -> float:
    """`series.log` in double precision: ln x to 1e-12, in a form that lets a loop vectorise."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 2 / 7 + z * (2 / 9 + z * (2 / 11 + z * (2 / 13)))
    return np.int32(exponent) * _LN_2 + s * (2 + z * (2 / 3 + z * (2 / 5 + z * series)))
