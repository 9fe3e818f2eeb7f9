"""Downlink SINRs under hybrid precoding: one analog beam per user, then a digital stage."""

from typing import Literal, get_args

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel

Precoder = Literal["zf", "rzf", "none"]
PRECODERS: tuple[str, ...] = get_args(Precoder)
_ZF, _RZF, _NONE = range(3)
_SINGULAR = 1e-12  # Relative size below which a pivot or singular value counts as zero.
# Beams can cancel each other, and what single precision leaves of them then is rounding. This
# share of ‖v‖² is added to ‖Dv‖², so that scaling to unit norm never amplifies it.
_ROUNDING = 1e-10


def compute_downlink_rates(
    effective: Array, estimate: Array, codewords: Array, codebook: Array, precoder: str
) -> Array:
    """log₂(1 + SINR) in bit/s/Hz, from the arguments of `compute_downlink_sinrs`."""
    return np.log2(1 + compute_downlink_sinrs(effective, estimate, codewords, codebook, precoder))


def compute_downlink_sinrs(
    effective: Array, estimate: Array, codewords: Array, codebook: Array, precoder: str
) -> Array:
    """Each user's SINR, (rows, users), and 0 for those not served.

    effective, estimate: (rows, users, users) complex64. Entry (i, j) is hᵢᴴdⱼ in units of the
    noise amplitude, where dⱼ is user j's analog beam. codewords: (rows, users), which names each
    beam as a row of `codebook`, (any number, antennas) with unit norms, or is −1 if not served.
    With Â the served part of the estimate, V is Â⁺ (`zf`), Âᴴ(ÂÂᴴ + I)⁻¹ (`rzf`) or I (`none`).
    User j's beam is wⱼ = Dvⱼ/‖Dvⱼ‖, and SINRᵢ = |hᵢᴴwᵢ|² / (Σⱼ≠ᵢ |hᵢᴴwⱼ|² + 1).
    """
    sinrs, singular = np.empty(codewords.shape), np.empty(len(codewords), np.bool_)
    kind = PRECODERS.index(precoder)
    if _precode(effective, estimate, codewords, codebook, kind, sinrs, singular):
        for row in np.flatnonzero(singular):
            served, rows = np.flatnonzero(codewords[row] >= 0), slice(row, row + 1)
            block = estimate[row][np.ix_(served, served)].astype(np.complex128)
            digital = _solve_singular_stage(block, kind == _RZF)[None]
            _fill_sinrs(effective[rows], digital, codewords[rows], codebook, True, sinrs[rows])
    return sinrs


def _solve_singular_stage(estimate: Array, regularised: bool) -> Array:
    """V from the singular values, where elimination has met a vanishing pivot."""
    left, values, right = np.linalg.svd(estimate)
    significant = values > _SINGULAR * values[0]
    weights = values * significant / np.where(significant, values**2 + regularised, 1)
    # A user who is estimated at 0 gets no beam. Rounding would leave it one in a random direction.
    return (right.conj().T * weights) @ left.conj().T * estimate.any(axis=1)


@inline
def _list_served(codewords: Array, members: Array) -> int:
    size = 0
    for k in range(len(codewords)):
        if codewords[k] >= 0:
            members[size] = k
            size += 1
    return size


@inline
def _solve(left: Array, right: Array, size: int) -> bool:
    """right ← left⁻¹·right by Gauss–Jordan elimination. False if `left` is singular.

    LAPACK's fixed cost is many times the arithmetic of these few-user systems.
    """
    largest = 0.0
    for i in range(size):
        for j in range(size):
            largest = max(largest, abs(left[i, j].real) + abs(left[i, j].imag))
    for j in range(size):
        pivot, height = j, 0.0
        for i in range(j, size):
            if abs(left[i, j].real) + abs(left[i, j].imag) > height:
                pivot, height = i, abs(left[i, j].real) + abs(left[i, j].imag)
        if height <= _SINGULAR * largest:
            return False
        scale = 1.0 / left[pivot, j]
        for c in range(size):
            left[pivot, c], left[j, c] = left[j, c], left[pivot, c] * scale
            right[pivot, c], right[j, c] = right[j, c], right[pivot, c] * scale
        for i in range(size):
            factor = left[i, j]
            if i != j:
                for c in range(size):
                    left[i, c] -= factor * left[j, c]
                    right[i, c] -= factor * right[j, c]
    return True


@kernel
def _precode(
    effective: Array,
    estimate: Array,
    codewords: Array,
    codebook: Array,
    kind: int,
    sinrs: Array,
    singular: Array,
) -> bool:
    """Fill `sinrs`, which is valid outside the rows marked `singular`. True if there are any."""
    row_count, users = codewords.shape
    members = np.empty(users, dtype=np.int64)
    max_size = 0
    for row in range(row_count):
        max_size = max(max_size, _list_served(codewords[row], members))
    digital = np.zeros((row_count, max_size, max_size), dtype=np.complex128)
    left = np.empty((max_size, max_size), dtype=np.complex128)
    for row in range(row_count):
        size = _list_served(codewords[row], members)
        for i in range(size):
            for j in range(size):
                if kind == _RZF:  # Âᴴ(ÂÂᴴ + I)⁻¹ = (ÂᴴÂ + I)⁻¹Âᴴ
                    digital[row, i, j] = estimate[row, members[j], members[i]].conjugate()
                    left[i, j] = 1.0 if i == j else 0.0
                    for k in members[:size]:
                        a = np.complex128(estimate[row, k, members[i]])
                        left[i, j] += a.conjugate() * estimate[row, k, members[j]]
                else:
                    digital[row, i, j] = 1.0 if i == j else 0.0
                    left[i, j] = estimate[row, members[i], members[j]]
        singular[row] = kind != _NONE and not _solve(left, digital[row], size)
    _fill_sinrs(effective, digital, codewords, codebook, kind != _NONE, sinrs)
    return bool(singular.sum())


@kernel
def _fill_sinrs(
    effective: Array, digital: Array, codewords: Array, codebook: Array, mixed: bool, sinrs: Array
) -> None:
    row_count, users = codewords.shape
    max_size, antennas = digital.shape[1], codebook.shape[1]
    sinrs.fill(0)
    members = np.empty(users, dtype=np.int64)
    gram = np.eye(max_size, dtype=np.complex128)
    beam_power = np.empty(max_size)
    for row in range(row_count):
        size = _list_served(codewords[row], members)
        for i in range(size if mixed else 0):  # Beams are not orthogonal, so ‖Dv‖² needs DᴴD.
            for j in range(i + 1):
                one, other = codewords[row, members[i]], codewords[row, members[j]]
                x = y = 0.0
                for n in range(antennas):
                    a, b = np.float64(codebook[one, n].real), np.float64(codebook[one, n].imag)
                    c, d = codebook[other, n].real, codebook[other, n].imag
                    x += a * c + b * d
                    y += a * d - b * c
                gram[i, j], gram[j, i] = complex(x, y), complex(x, -y)
            gram[i, i] += _ROUNDING
        for j in range(size):
            total = 0j
            for i in range(size):
                for k in range(size):
                    total += digital[row, i, j].conjugate() * gram[i, k] * digital[row, k, j]
            beam_power[j] = total.real
        for i in range(size):
            signal, clutter = 0.0, 1.0
            for j in range(size):
                if beam_power[j] > 0:
                    total = 0j
                    for k in range(size):
                        total += effective[row, members[i], members[k]] * digital[row, k, j]
                    received = (total.real**2 + total.imag**2) / beam_power[j]
                    if i == j:
                        signal = received
                    else:
                        clutter += received
            sinrs[row, members[i]] = signal / clutter
