"""Uplink SINRs and rates of a served group under each receive beamformer."""

import math
from typing import Literal, get_args

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows

Beamformer = Literal["zf", "mmse", "mrc", "analog-mrc"]
BEAMFORMERS: tuple[str, ...] = get_args(Beamformer)
#: Kernels take a beamformer as its index, which they call `kind`.
ZF, MMSE, MRC, ANALOG_MRC = range(4)

# A user with this little of its power outside the others' span is in it: complex64 rounding.
_IN_SPAN = 1e-13
# The solver itself drops a direction only if it is this weak: double precision rounding. With
# any larger value, which directions go, and so every rate, would depend on the users' order.
_DEPENDENT = 1e-27


def compute_uplink_sinrs(
    channel: Array, served: Array, beamformer: str, estimate: Array | None = None
) -> Array:
    """SINRₖ = |aₖᴴhₖ|² / (Σᵢ≠ₖ |aₖᴴhᵢ|² + ‖aₖ‖²), as a power ratio.

    channel: (rows, users, antennas) complex, in units of the noise amplitude.
    served: (rows, users) mask, or (rows, groups, users) to score several groups on each channel.
    estimate: what the combiners aₖ are computed from, if that is not the channel itself.
    The result has the shape of `served`. It is 0 for a user who is not served, whose channel is
    zero or, under `zf`, whose channel lies in the span of the others'.
    """
    return _solve(channel, served, beamformer, estimate, as_rates=False)


def compute_uplink_rates(
    channel: Array, served: Array, beamformer: str, estimate: Array | None = None
) -> Array:
    """log₂(1 + `compute_uplink_sinrs`) in bit/s/Hz. One kernel does both, to keep a step fast."""
    return _solve(channel, served, beamformer, estimate, as_rates=True)


def _solve(
    channel: Array, served: Array, beamformer: str, estimate: Array | None, as_rates: bool
) -> Array:
    row_count, users, antennas = channel.shape
    exact = estimate is None
    channel = np.ascontiguousarray(channel, dtype=np.complex64)
    estimate = channel if estimate is None else np.ascontiguousarray(estimate, dtype=np.complex64)
    groups = np.ascontiguousarray(served, dtype=np.bool_).reshape(row_count, -1, users)
    if estimate.shape != channel.shape or served.shape[-1] != users or len(served) != row_count:
        raise ValueError(f"Shapes disagree: {channel.shape}, {served.shape}, {estimate.shape}.")
    out = np.zeros(groups.shape)
    cost = row_count * groups.shape[1] * min(users, antennas) ** 2 * antennas * 6e-4
    kind = BEAMFORMERS.index(beamformer)
    run_over_rows(
        _fill_sinrs_by_row, row_count, cost, channel, estimate, exact, groups, kind, as_rates, out
    )
    return out.reshape(served.shape)


@kernel
def _fill_sinrs_by_row(
    first: int,
    last: int,
    channel: Array,
    estimate: Array,
    exact: bool,
    groups: Array,
    kind: int,
    as_rates: bool,
    out: Array,
) -> None:
    _, users, antennas = channel.shape
    max_size = 0
    for row in range(first, last):
        for group in range(groups.shape[1]):
            count = 0
            for k in range(users):
                count += groups[row, group, k]
            max_size = max(max_size, count)
    # MMSE is zero forcing on the channels extended by an identity matrix.
    width = antennas + (max_size if kind == MMSE else 0)
    members = np.empty(users + 1, dtype=np.int64)
    re, im = np.empty((max_size, width)), np.empty((max_size, width))
    inverse = np.empty((max_size, max_size), dtype=np.complex128)
    gain, norm = np.empty(max_size), np.empty(max_size)
    combiner = np.empty(antennas, dtype=np.complex128)
    for row in range(first, last):
        for group in range(groups.shape[1]):
            size = 0
            for k in range(users):
                members[size] = k
                size += groups[row, group, k]
            if kind in (ZF, MMSE):
                for i in range(size):
                    for m in range(antennas):
                        re[i, m] = estimate[row, members[i], m].real
                        im[i, m] = estimate[row, members[i], m].imag
                    for m in range(antennas, width):
                        re[i, m] = 1.0 if m - antennas == i else 0.0
                        im[i, m] = 0.0
                length = antennas + (size if kind == MMSE else 0)
                _fill_residuals(re, im, size, length, kind == ZF, inverse, norm, gain)
            for i in range(size):
                k = members[i]
                if kind in (ZF, MMSE) and (exact or gain[i] == 0):
                    sinr = max(gain[i] - 1.0, 0.0) if kind == MMSE else gain[i]
                else:
                    _fill_combiner(estimate[row, k], kind, i, size, re, im, inverse, norm, combiner)
                    sinr = _compute_sinr(combiner, channel[row], members[:size], k)
                out[row, group, k] = math.log2(1.0 + sinr) if as_rates else sinr


@inline
def _fill_residuals(
    re: Array,
    im: Array,
    size: int,
    length: int,
    may_depend: bool,
    inverse: Array,
    norm: Array,
    gain: Array,
) -> None:
    """gain[i] = squared distance of vector i from the span of the others = 1/[(HᴴH)⁻¹]ᵢᵢ.

    Modified Gram–Schmidt, which unlike a Cholesky solve does not square the condition number.
    Leaves orthogonal vectors qⱼ = Σᵢ inverse[j, i]·hᵢ in (re, im), and 1/‖qⱼ‖² in `norm`
    (0 where hⱼ lies in the span of those before it).
    """
    for j in range(size):
        total = 0.0
        for m in range(length):
            total += re[j, m] ** 2 + im[j, m] ** 2
        gain[j] = total
        for i in range(size):
            inverse[j, i] = 1.0 if i == j else 0.0
    dependent = False
    for j in range(size):
        left = 0.0
        for m in range(length):
            left += re[j, m] ** 2 + im[j, m] ** 2
        if may_depend and left <= 1e-6 * gain[j]:
            terms = 0.0  # Rounding in qⱼ grows with the terms that cancel in it.
            for i in range(j + 1):
                terms += (inverse[j, i].real ** 2 + inverse[j, i].imag ** 2) * gain[i]
            if left <= _DEPENDENT * terms:
                norm[j], gain[j], dependent = 0.0, terms, True
                continue
        norm[j] = 1.0 / left
        for later in range(j + 1, size):
            x = y = 0.0
            for m in range(length):
                x += re[j, m] * re[later, m] + im[j, m] * im[later, m]
                y += re[j, m] * im[later, m] - im[j, m] * re[later, m]
            x, y = x * norm[j], y * norm[j]
            for m in range(length):
                a, b = re[j, m], im[j, m]
                re[later, m] -= x * a - y * b
                im[later, m] -= x * b + y * a
            for i in range(j + 1):
                inverse[later, i] -= complex(x, y) * inverse[j, i]
    for i in range(size):
        total = 0.0
        for j in range(i, size):
            total += (inverse[j, i].real ** 2 + inverse[j, i].imag ** 2) * norm[j]
        distance = 1.0 / total if norm[i] else 0.0
        if dependent:  # If a dependent vector needs hᵢ, then hᵢ is in the others' span too.
            for j in range(i + 1, size):
                if norm[j] == 0 and abs(inverse[j, i]) ** 2 * distance > _DEPENDENT * gain[j]:
                    distance = 0.0
        gain[i] = 0.0 if may_depend and distance < _IN_SPAN * gain[i] else distance


@inline
def _fill_combiner(
    signal_vector: Array,
    kind: int,
    i: int,
    size: int,
    re: Array,
    im: Array,
    inverse: Array,
    norm: Array,
    combiner: Array,
) -> None:
    """a = h (`mrc`), exp(j∠h) (`analog-mrc`), or column i of H(HᴴH)⁻¹ from `_fill_residuals`."""
    for m in range(len(signal_vector)):
        value = complex(np.float64(signal_vector[m].real), np.float64(signal_vector[m].imag))
        if kind == ANALOG_MRC:
            magnitude = math.sqrt(value.real**2 + value.imag**2)
            value = value * (1.0 / magnitude) if magnitude else 1.0 + 0j
        combiner[m] = value if kind in (MRC, ANALOG_MRC) else 0j
    if kind in (ZF, MMSE):
        for j in range(i, size):
            weight = inverse[j, i].conjugate() * norm[j]
            for m in range(len(signal_vector)):
                combiner[m] += weight * complex(re[j, m], im[j, m])


@inline
def _compute_sinr(combiner: Array, channel: Array, members: Array, user: int) -> float:
    signal = clutter = 0.0
    for m in range(len(combiner)):
        clutter += combiner[m].real ** 2 + combiner[m].imag ** 2
    for other in members:
        x = y = 0.0
        for m in range(len(combiner)):
            x += (
                combiner[m].real * channel[other, m].real
                + combiner[m].imag * channel[other, m].imag
            )
            y += (
                combiner[m].real * channel[other, m].imag
                - combiner[m].imag * channel[other, m].real
            )
        if other == user:
            signal = x * x + y * y
        else:
            clutter += x * x + y * y
    return signal / clutter if signal else 0.0
