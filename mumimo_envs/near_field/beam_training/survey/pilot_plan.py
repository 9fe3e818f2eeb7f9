"""Choosing the pilots that repay their symbols. Powers are in units of the noise power."""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel


@inline
def _find_max_variance(spread: Array, rank: int, taken: Array) -> tuple[int, float]:
    """The free slot with the largest variance v, and the v²/(1 + v) that one pilot would remove."""
    variances = np.zeros(len(taken), dtype=np.float32)
    for i in range(rank):
        for slot in range(len(taken)):
            variances[slot] += spread[i, slot].real ** 2 + spread[i, slot].imag ** 2
    best, variance = -1, 0.0
    for slot in range(len(taken)):
        if variances[slot] > variance and not taken[slot]:
            best, variance = slot, variances[slot]
    return best, variance**2 / (1 + variance)


@inline
def _condition_covariance(spread: Array, rank: int, probed: int) -> None:
    """Update a square root of a user's covariance over the slots, for one pilot on `probed`."""
    pivot, total = spread[:, probed].copy(), 1.0
    shared = np.zeros(spread.shape[1], dtype=np.complex64)
    for i in range(rank):
        total += pivot[i].real ** 2 + pivot[i].imag ** 2
        for slot in range(len(shared)):
            shared[slot] += spread[i, slot] * pivot[i].conjugate()
    for i in range(rank):
        step = np.complex64(pivot[i] * (1 / (total + math.sqrt(total))))
        for slot in range(len(shared)):
            spread[i, slot] -= step * shared[slot]


@kernel
def plan_pilots(
    loadings: Array, ranks: Array, shared_floor: float, user_floors: Array
) -> tuple[Array, Array]:
    """One row's masks of slots to probe: (slots,) for everyone, and (users, slots) if scheduled.

    loadings: (users, modes, slots). Each step takes the response that is least known, given the
    pilots so far, until a pilot would remove no more variance than the floor.
    """
    users, _, slots = loadings.shape
    spread = loadings.copy()
    shared, dedicated = np.zeros(slots, dtype=np.bool_), np.zeros((users, slots), dtype=np.bool_)
    while True:
        best, best_gain = -1, shared_floor
        for k in range(users):
            slot, gain = _find_max_variance(spread[k], ranks[k], shared)
            if gain > best_gain:
                best, best_gain = slot, gain
        if best < 0:
            break
        shared[best] = True
        for k in range(users):
            _condition_covariance(spread[k], ranks[k], best)
    for k in range(users):
        taken = shared.copy()
        while True:
            slot, gain = _find_max_variance(spread[k], ranks[k], taken)
            if gain <= user_floors[k]:
                break
            taken[slot] = dedicated[k, slot] = True
            _condition_covariance(spread[k], ranks[k], slot)
    return shared, dedicated


@kernel
def plan_repeats(variances: Array, slots: Array, prices: Array, max_count: int) -> Array:
    """(rows, n) further pilots on the served users' `slots`, padded with −1.

    variances: (rows, users, users), which is used up. The precoder cannot cancel what it does not
    know, so user i loses about log₂(1 + Σⱼ≠ᵢ varianceᵢⱼ). Pilots are added, the best first,
    while they win back more than the row's price in bit/s/Hz.
    """
    row_count, users = slots.shape
    repeats, width = np.full((row_count, max_count), -1, dtype=np.int64), 0
    clutter = np.empty(users)
    for row in range(row_count):
        served: Array = np.flatnonzero(slots[row] >= 0)
        variance = variances[row]
        for i in served:
            variance[i, i], clutter[i] = 0.0, 1.0
            for j in served:
                clutter[i] += variance[i, j]
        for count in range(max_count):
            best, best_gain = -1, prices[row] * math.log(2)
            for j in served:
                gain = 0.0
                for i in served:
                    gain += variance[i, j] ** 2 / ((1 + variance[i, j]) * clutter[i])
                if gain > best_gain:
                    best, best_gain = j, gain
            if best < 0:
                break
            repeats[row, count], width = slots[row, best], max(width, count + 1)
            for i in served:
                removed = variance[i, best] ** 2 / (1 + variance[i, best])
                variance[i, best] -= removed
                clutter[i] -= removed
    return repeats[:, :width].copy()
