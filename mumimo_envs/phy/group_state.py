"""A served group that gains and loses one user at a time, as compiled building blocks.

Under every beamformer, pick i has a strain qᵢ, and adding candidate c raises it by harmᵢ꜀.

- `zf`: q is the diagonal of the picks' inverse Gram matrix, and SINR = 1/q. harmᵢ꜀ = |wᵢ꜀|²/d꜀,
  where w꜀ expands h꜀ over the picks and d꜀ is the power left outside their span.
- `mmse`: the same on the Gram matrix plus the identity, with SINR = 1/q − 1.
- `mrc`, `analog-mrc`: qᵢ is pick i's noise and interference over its signal, and harmᵢ꜀ is c's
  interference over that signal.

Each change is a rank-one update that costs O(users · picks). Complex arrays keep their real and
imaginary parts apart, with users on the last axis, so that every inner loop vectorises.
"""

import math
from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.phy.combining import ANALOG_MRC, MMSE, MRC

# These updates work on Gram entries, so smaller residuals than this are rounding noise.
_IN_SPAN = 1e-11
#: The strain of a pick with no signal.
_HOPELESS = 1e300


class Cell(NamedTuple):
    """One channel matrix, ready for growing groups on it."""

    channel: Array  #: (2, antennas, users): real and imaginary parts.
    combiner: Array  #: The same for the unit combiners of `analog-mrc`.
    solo_signal: Array  #: (users,): the SNR if served alone, plus 1 under `mmse`.
    couplings: Array  #: (slots, 2, users): what `_get_coupling_slot` has worked out so far.
    slot_owner: Array  #: (slots,): whose couplings each slot holds, or −1.


class Group(NamedTuple):
    """The picks so far, and what each other user would get and cost. Powers are over the noise."""

    size: Array  #: (1,): how many picks there are.
    members: Array  #: (limit,): their user indices.
    is_free: Array  #: (users,): 0 for the picks, 1 for the others.
    signal: Array  #: (users,): a candidate's signal power, which is d under `zf` and `mmse`.
    clutter: Array  #: (users,): its noise and interference.
    strain: Array  #: (limit,): q.
    rate_loss: Array  #: (limit, users)
    expansion: Array  #: (2, limit, users): w. A pick's column holds the inverse Gram matrix's.
    scratch: Array  #: (2, users)


@kernel
def allocate_cells(count: int, users: int, antennas: int, kind: int, slots: int) -> Cell:
    """Room for `count` cells along a first axis. Each remembers the couplings of `slots` users."""
    return Cell(
        np.empty((count, 2, antennas, users)),
        np.empty((count, 2, antennas if kind == ANALOG_MRC else 0, users)),
        np.empty((count, users)),
        np.empty((count, slots, 2, users)),
        np.empty((count, slots), dtype=np.int64),
    )


@kernel
def allocate_groups(count: int, users: int, limit: int, kind: int) -> Group:
    """Room for `count` groups along a first axis."""
    return Group(
        np.empty((count, 1), dtype=np.int64),
        np.empty((count, limit), dtype=np.int64),
        np.empty((count, users)),
        np.empty((count, users)),
        np.empty((count, users)),
        np.empty((count, limit)),
        np.empty((count, limit, users)),
        np.empty((count, 2, 0 if kind >= MRC else limit, users)),
        np.empty((count, 2, users)),
    )


@inline
def get_cell(cells: Cell, n: int) -> Cell:
    """Views of the n-th cell."""
    return Cell(cells[0][n], cells[1][n], cells[2][n], cells[3][n], cells[4][n])


@inline
def get_group(groups: Group, n: int) -> Group:
    """Views of the n-th group."""
    size, members, is_free, signal, clutter, strain, rate_loss, expansion, scratch = groups
    per_user = is_free[n], signal[n], clutter[n]
    return Group(size[n], members[n], *per_user, strain[n], rate_loss[n], expansion[n], scratch[n])


@kernel
def load(cell: Cell, kind: int, channel: Array) -> None:
    """Take in a (users, antennas) complex channel."""
    users, antennas = channel.shape
    h, combiner, solo = cell.channel, cell.combiner, cell.solo_signal
    for slot in range(len(cell.slot_owner)):
        cell.slot_owner[slot] = -1
    for c in range(users):
        solo[c] = 1.0 if kind == MMSE else 0.0
        for m in range(antennas):
            h[0, m, c], h[1, m, c] = channel[c, m].real, channel[c, m].imag
    if kind == ANALOG_MRC:
        unit = antennas**-0.5
        for m in range(antennas):
            for c in range(users):
                magnitude = math.sqrt(h[0, m, c] ** 2 + h[1, m, c] ** 2)
                scale = unit / magnitude if magnitude else 0.0
                combiner[0, m, c] = h[0, m, c] * scale if magnitude else unit  # ∠0 is taken as 0.
                combiner[1, m, c] = h[1, m, c] * scale
                solo[c] += magnitude * unit
        for c in range(users):
            solo[c] **= 2
        return
    for m in range(antennas):
        for c in range(users):
            solo[c] += h[0, m, c] ** 2 + h[1, m, c] ** 2


@inline
def _fill_inner_products(left: Array, user: int, right: Array, out: Array) -> None:
    """out[c] = (column `user` of `left`)ᴴ · (column c of `right`)."""
    _, antennas, users = right.shape
    for c in range(users):
        out[0, c] = out[1, c] = 0.0
    for m in range(antennas):
        a, b = left[0, m, user], left[1, m, user]
        for c in range(users):
            re, im = right[0, m, c], right[1, m, c]
            out[0, c] += a * re + b * im
            out[1, c] += a * im - b * re


@inline
def _get_coupling_slot(cell: Cell, kind: int, user: int, scratch: Array) -> int:
    """The slot of `cell.couplings` that holds this user's two rows, filled if it was not.

    `zf`, `mmse`: the real and imaginary parts of its row of the Gram matrix.
    `mrc` kinds: the power that it hears of each user, and the power that each hears of it.
    """
    slot, solo = user % len(cell.slot_owner), cell.solo_signal
    if cell.slot_owner[slot] == user:
        return slot
    cell.slot_owner[slot], rows = user, cell.couplings[slot]
    if kind == ANALOG_MRC:
        _fill_inner_products(cell.combiner, user, cell.channel, rows)
        _fill_inner_products(cell.channel, user, cell.combiner, scratch)
        for c in range(len(solo)):
            rows[0, c] = rows[0, c] ** 2 + rows[1, c] ** 2
            rows[1, c] = scratch[0, c] ** 2 + scratch[1, c] ** 2
        return slot
    _fill_inner_products(cell.channel, user, cell.channel, rows)
    if kind == MRC:
        scale = 1.0 / solo[user] if solo[user] else 0.0
        for c in range(len(solo)):
            shared = rows[0, c] ** 2 + rows[1, c] ** 2
            rows[0, c], rows[1, c] = shared * scale, shared / max(solo[c], 1e-300)
    return slot


@inline
def clear_group(group: Group, cell: Cell) -> None:
    """Make the group empty."""
    group.size[0] = 0
    for c in range(len(group.signal)):
        group.is_free[c], group.signal[c], group.clutter[c] = 1.0, cell.solo_signal[c], 1.0


@inline
def compute_gain_ratio(group: Group, kind: int, c: int) -> float:
    """1 + the SINR that candidate c would get."""
    return max(group.signal[c] / group.clutter[c] + (kind != MMSE), 1.0)


@inline
def compute_cost_ratio(kind: int, strain: float, rate_loss: float) -> float:
    """1 + a pick's SINR before a candidate joins, over the same after."""
    return 1.0 + rate_loss / (strain * (1.0 + (kind != MMSE) * (strain + rate_loss)))


@kernel
def add(group: Group, cell: Cell, kind: int, user: int) -> None:
    """Add a free user to a group that has room."""
    size, users = group.size[0], len(group.signal)
    couplings = cell.couplings[_get_coupling_slot(cell, kind, user, group.scratch)]
    for i in range(size):
        group.strain[i] += group.rate_loss[i, user]
    has_signal = group.signal[user] > _IN_SPAN * cell.solo_signal[user]
    scale = 1.0 / group.signal[user] if has_signal else 0.0
    group.strain[size] = group.clutter[user] * scale if has_signal else _HOPELESS
    group.members[size], group.size[0] = user, size + 1
    if kind >= MRC:
        for c in range(users):
            group.rate_loss[size, c] = couplings[0, c] * scale
            group.clutter[c] += couplings[1, c] * (c != user)
        group.is_free[user] = 0.0
        return
    w, new = group.expansion, group.scratch
    # The part of the user's Gram row that the picks do not explain. In the picks' columns the
    # same steps give the inverse's new row, as in Gauss–Jordan elimination in place.
    for c in range(users):
        new[0, c], new[1, c] = (
            couplings[0, c] * group.is_free[c],
            couplings[1, c] * group.is_free[c],
        )
    for i in range(size):
        a, b = couplings[0, group.members[i]], couplings[1, group.members[i]]
        for c in range(users):
            re, im = w[0, i, c], w[1, i, c]
            new[0, c] -= a * re - b * im
            new[1, c] -= a * im + b * re
    group.is_free[user], new[0, user], new[1, user] = 0.0, 1.0, 0.0
    for c in range(users):
        re, im = new[0, c], new[1, c]
        group.signal[c] = max(group.signal[c] - (re * re + im * im) * scale, 0.0)
        w[0, size, c] = new[0, c] = re * scale
        w[1, size, c] = new[1, c] = im * scale
    _eliminate(group, size, user)
    _refresh_rate_loss(group, cell)


@kernel
def remove(group: Group, cell: Cell, kind: int, user: int) -> None:
    """Take out a pick that has a signal. The last pick takes its place."""
    index, last, users = 0, group.size[0] - 1, len(group.signal)
    while group.members[index] != user:
        index += 1
    w, gone, strain = group.expansion, group.scratch, group.strain[index]
    group.size[0], group.is_free[user] = last, 1.0
    group.members[index], group.strain[index] = group.members[last], group.strain[last]
    if kind >= MRC:
        couplings = cell.couplings[_get_coupling_slot(cell, kind, user, gone)]
        for c in range(users):
            group.rate_loss[index, c] = group.rate_loss[last, c]
            group.clutter[c] = max(group.clutter[c] - couplings[1, c] * (c != user), 1.0)
        for i in range(last):
            pick = group.members[i]
            group.strain[i] = group.clutter[pick] / cell.solo_signal[pick]
        return
    for c in range(users):
        re, im = w[0, index, c], w[1, index, c]
        group.signal[c] += (re * re + im * im) / strain
        gone[0, c], gone[1, c] = re / strain, im / strain
    for c in range(users):
        w[0, index, c], w[1, index, c] = w[0, last, c], w[1, last, c]
    group.signal[user] = gone[0, user] = 1.0 / strain
    gone[1, user] = 0.0
    _eliminate(group, last, user)
    for i in range(last):
        group.strain[i] = w[0, i, group.members[i]]
    _refresh_rate_loss(group, cell)


@inline
def _eliminate(group: Group, row_count: int, user: int) -> None:
    """Pivot on the user's column: take its multiple of the row in `scratch` from each row of w."""
    w, pivot_row = group.expansion, group.scratch
    for i in range(row_count):
        a, b = w[0, i, user], w[1, i, user]
        for c in range(w.shape[2]):
            re, im = pivot_row[0, c], pivot_row[1, c]
            w[0, i, c] -= a * re - b * im
            w[1, i, c] -= a * im + b * re
        w[0, i, user], w[1, i, user] = -a * pivot_row[0, user], -b * pivot_row[0, user]


@inline
def _refresh_rate_loss(group: Group, cell: Cell) -> None:
    w, scale = group.expansion, group.scratch
    for c in range(w.shape[2]):
        outside = max(group.signal[c], _IN_SPAN * cell.solo_signal[c], 1e-300)
        scale[0, c] = group.is_free[c] / outside
    for i in range(group.size[0]):
        for c in range(w.shape[2]):
            group.rate_loss[i, c] = (w[0, i, c] ** 2 + w[1, i, c] ** 2) * scale[0, c]
