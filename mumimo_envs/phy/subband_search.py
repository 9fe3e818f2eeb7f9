"""The search that turns each user's weight into a group on each subband, under zero forcing."""

from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.phy.lanes import LANES, greater, lesser, load, log2, spread, store, total
from mumimo_envs.phy.link_adaptation import EFFICIENCY

_f = np.float32
_TOP_SINR = _f(2 ** EFFICIENCY[-1] - 1)  # The highest MCS carries no more than this gives.
_IN_SPAN = _f(1e-4)  # With less of its power outside the group's span, a user cannot join.


class Leakage(NamedTuple):
    """Interference that zero forcing leaves because its estimate is wrong.

    At full power, user j's beam is expected to reach user k with floorₖ + scaleₖ·overlapₖⱼ times
    the noise power. With I the sum over a group, link adaptation asks for x = (its SINR)·(1 + I) /
    (the estimate's SINR) of what the link has. A user's bits then count 1 − risk·x⁴/(edge⁴ + x⁴).
    """

    floor: Array  #: (rows, users)
    scale: Array  #: (rows, users)
    overlap: Array  #: (rows, users, users)
    risk: Array  #: (rows, users)
    edge: Array  #: (rows, users)


_NO_LEAKAGE = Leakage(*(np.zeros((0,) * ndim, _f) for ndim in (2, 2, 3, 2, 2)))


def fill_subbands(
    channel: Array,
    weights: Array,
    demand: Array,
    backoff: Array,
    limit: int,
    leakage: Leakage | None = None,
    measured_leakage: Array | None = None,
) -> Array:
    """Subband by subband, grow the group with the largest Σ weight · min(rate, what is wanted).

    The user who raises the sum most joins, until nobody does or the group has `limit` users. The
    group's rates then come off what its users want. With n users and zero-forcing gain g, a rate
    is log₂(1 + backoff·g / (n + measured_leakage·‖h‖²·(n − 1))) bits for each symbol, up to that of
    the highest MCS. `measured_leakage` is 0 by default.

    channel: (rows, users, subbands, 2·antennas), interleaved, in noise amplitudes.
    weights, demand, backoff, measured_leakage: (rows, users). `demand` is in bits over the symbols
    of one subband.
    Returns a (rows, users, subbands) mask, which leaves out users with no weight or no want.
    """
    row_count, users, subbands, _ = channel.shape
    limit = min(limit, users)
    measured = np.zeros_like(weights) if measured_leakage is None else measured_leakage
    floats = [np.ascontiguousarray(x, _f) for x in (channel, weights, demand, backoff, measured)]
    leaks = _NO_LEAKAGE if leakage is None else [np.ascontiguousarray(x, _f) for x in leakage]
    shapes = [array.shape[:2] for array in (*floats, *(() if leakage is None else leaks))]
    if shapes.count((row_count, users)) < len(shapes):
        raise ValueError(f"Every array must start with (rows, users), unlike {shapes}.")
    served = np.zeros((row_count, users, subbands), dtype=np.bool_)
    run_over_rows(_fill, row_count, channel.size * 1e-3, *floats, *leaks, limit, served)
    return served


class _Candidates(NamedTuple):
    """One row's users with a weight and a want. Each is a lane, so sixteen are weighed at once."""

    weight: Array
    demand: Array
    backoff: Array
    measured_leakage: Array
    risk: Array
    edge: Array
    #: (candidates, candidates): the leakage at i from k's beam, and its transpose.
    hears: Array
    reaches: Array


class _Group(NamedTuple):
    """One subband's growing group, and how each candidate k stands to it."""

    #: (2·antennas, candidates): the channels, as a real row, an imaginary row, and so on.
    h: Array
    #: ‖hₖ‖², the part of it outside the members' span, and the leakage from their beams.
    power: Array
    outside: Array
    received: Array
    #: What the group would be worth with k in it.
    utility: Array
    #: (limit,): the members, and one over the zero-forcing gain of each.
    members: Array
    inverse_gain: Array
    #: (limit, 2, candidates), real and imaginary: hᵢᴴhₖ for member i, and the amount of hᵢ in the
    #: projection of hₖ on the span.
    gram: Array
    amount: Array


@kernel
def _fill(
    first: int,
    last: int,
    channel: Array,
    weights: Array,
    demand: Array,
    backoff: Array,
    measured_leakage: Array,
    floor: Array,
    scale: Array,
    overlap: Array,
    risk: Array,
    edge: Array,
    limit: int,
    served: Array,
) -> None:
    _, users, subbands, floats = channel.shape
    room, leaky = -(-users // LANES) * LANES, len(floor) > 0
    x, pairs = np.zeros((11, room), _f), np.zeros((2, users, room), _f)
    candidates = _Candidates(x[0], x[1], x[2], x[3], x[4], x[5], pairs[0], pairs[1])
    h, products = np.zeros((floats, room), _f), np.zeros((2, limit, 2, room), _f)
    members, user_of = np.empty(limit, np.uint32), np.empty(users + 1, np.uint32)
    group = _Group(h, x[6], x[7], x[8], x[9], members, x[10], products[0], products[1])
    for row in range(first, last):
        count = 0
        for k in range(users):
            user_of[count] = k
            count += (weights[row, k] > 0) & (demand[row, k] > 0)
        for c in range(count):
            k = user_of[c]
            candidates.weight[c], candidates.demand[c] = weights[row, k], demand[row, k]
            candidates.backoff[c], candidates.edge[c] = backoff[row, k], 1
            candidates.measured_leakage[c] = measured_leakage[row, k]
            if leaky:
                candidates.risk[c], candidates.edge[c] = risk[row, k], edge[row, k]
                for other in range(count):
                    leak = floor[row, k] + scale[row, k] * overlap[row, k, user_of[other]]
                    candidates.hears[c, other] = candidates.reaches[other, c] = (
                        leak if other != c else 0
                    )
        for b in range(subbands):
            for c in range(count):
                for m in range(floats):
                    h[m, c] = channel[row, user_of[c], b, m]
            size = _grow_group(candidates, group, count, limit)
            for i in range(size):
                c = members[i]
                served[row, user_of[c], b] = True
                noise = size + candidates.measured_leakage[c] * group.power[c] * (size - 1)
                adapted = lesser(
                    spread(candidates.backoff[c] / (noise * group.inverse_gain[i])), _TOP_SINR
                )
                candidates.demand[c] = max(
                    candidates.demand[c] - total(log2(1 + adapted)) / LANES, 0
                )


@inline
def _grow_group(candidates: _Candidates, group: _Group, count: int, limit: int) -> int:
    """Fill in the members of the subband in `group.h`, and return how many there are."""
    for at in range(0, count, LANES):
        power = spread(0)
        for m in range(0, len(group.h), 2):
            x, y = load(group.h, (m, at)), load(group.h, (m + 1, at))
            power += x * x + y * y
        store(group.power, (at,), power)
        store(group.outside, (at,), power)
        store(group.received, (at,), spread(0))
    size, best = 0, _f(0)
    while size < limit:
        _weigh_candidates(candidates, group, count, size)
        pick, best = -1, best * _f(1.00001)  # Rounding alone lets nobody in.
        for c in range(count):
            fits = (candidates.demand[c] > 0) & (group.outside[c] > _IN_SPAN * group.power[c])
            if fits & (group.utility[c] > best):
                pick, best = c, group.utility[c]
        if pick < 0:
            break
        _join(candidates, group, count, size, np.uint32(pick))
        size += 1
    return size


@inline
def _compute_utility(sinr: Any, interference: Any, terms: tuple[Any, ...]) -> Any:
    weight, demand, backoff, risk, edge = terms
    adapted = lesser(sinr * backoff, _TOP_SINR)
    strain = lesser(adapted * (1 + interference) / (sinr * edge), 100)
    strain *= strain
    strain *= strain
    return weight * lesser(log2(1 + adapted), demand) * (1 - risk * strain / (1 + strain))


@inline
def _weigh_candidates(candidates: _Candidates, group: _Group, count: int, size: int) -> None:
    """Fill `group.utility`. Candidate k adds |amountᵢₖ|² / outsideₖ to member i's inverse gain."""
    share = _f(1 / (size + 1))
    others = _f(size) * share
    for at in range(0, count, LANES):
        gain = greater(load(group.outside, (at,)), 1e-30)
        leaked = load(candidates.measured_leakage, (at,)) * load(group.power, (at,)) * others
        theirs = (
            load(candidates.weight, (at,)),
            load(candidates.demand, (at,)),
            load(candidates.backoff, (at,)) / (1 + leaked),
            load(candidates.risk, (at,)),
            load(candidates.edge, (at,)),
        )
        utility, inverse = (
            _compute_utility(gain * share, load(group.received, (at,)) * share, theirs),
            1 / gain,
        )
        for i in range(size):
            c = group.members[i]
            x, y = load(group.amount, (i, 0, at)), load(group.amount, (i, 1, at))
            sinr = share / (group.inverse_gain[i] + (x * x + y * y) * inverse)
            interference = (group.received[c] + load(candidates.hears, (c, at))) * share
            member_leaked = candidates.measured_leakage[c] * group.power[c] * others
            candidate_terms = (
                candidates.weight[c],
                candidates.demand[c],
                candidates.backoff[c] / (_f(1) + member_leaked),
                candidates.risk[c],
                candidates.edge[c],
            )
            utility += _compute_utility(sinr, interference, candidate_terms)
        store(group.utility, (at,), utility)


@inline
def _join(candidates: _Candidates, group: _Group, count: int, size: int, pick: Any) -> None:
    """Add a member, and take its new direction out of every candidate's channel."""
    h, gram, amount, inverse = group.h, group.gram, group.amount, 1 / group.outside[pick]
    group.members[size], group.inverse_gain[size] = pick, inverse
    for at in range(0, count, LANES):
        real = imaginary = spread(0)
        for m in range(0, len(h), 2):
            x, y = load(h, (m, at)), load(h, (m + 1, at))
            real += x * h[m, pick] + y * h[m + 1, pick]
            imaginary += y * h[m, pick] - x * h[m + 1, pick]
        store(gram, (size, 0, at), real)
        store(gram, (size, 1, at), imaginary)
        for i in range(size):
            x, y = load(gram, (i, 0, at)), load(gram, (i, 1, at))
            real -= x * amount[i, 0, pick] + y * amount[i, 1, pick]
            imaginary -= y * amount[i, 0, pick] - x * amount[i, 1, pick]
        x, y = real * inverse, imaginary * inverse
        store(amount, (size, 0, at), x)
        store(amount, (size, 1, at), y)
        store(group.outside, (at,), load(group.outside, (at,)) - (x * real + y * imaginary))
        store(
            group.received,
            (at,),
            load(group.received, (at,)) + load(candidates.reaches, (pick, at)),
        )
    for i in range(size):
        u, v = amount[i, 0, pick], amount[i, 1, pick]
        group.inverse_gain[i] += (u * u + v * v) * inverse
        for at in range(0, count, LANES):
            x, y = load(amount, (size, 0, at)), load(amount, (size, 1, at))
            store(amount, (i, 0, at), load(amount, (i, 0, at)) - (x * u - y * v))
            store(amount, (i, 1, at), load(amount, (i, 1, at)) - (y * u + x * v))
    group.outside[pick] = 0
