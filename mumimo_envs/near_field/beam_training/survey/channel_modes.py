"""Learning the few directions in which each user's channel fades, from a few noisy sweeps."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import gammainccinv

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel

#: Waves further apart than this, in half DFT beams, are taken to fade independently.
CLUSTER_GAP = 8
_FALSE_ALARMS = 0.1  # Waves that noise alone adds to a user's fit, on average.
_RIDGE = np.float32(1e-3)  # Neighbouring waves are nearly dependent. This bounds their weights.
_NOISE_MARGIN = 0.7  # A mode is kept above this many times (dimensions + sweeps).


class Components(NamedTuple):
    """The sweeps, split into parts that fade independently."""

    #: (parts, sweeps, antennas) complex64. A user's parts add up to its channel.
    signals: Array
    #: (parts,): whose part it is, and how many dimensions of noise it holds.
    users: Array
    dimensions: Array


def make_raw_components(sweeps: Array) -> Components:
    """Each user's (sweeps, antennas) matrix as one part, with all its noise."""
    users, _, antennas = sweeps.shape
    return Components(sweeps, np.arange(users), np.full(users, antennas))


def fit_sparse_components(sweeps: Array, focus: Array, gap: int = CLUSTER_GAP) -> Components:
    """Fit each user's sweeps with a few waves, and group the waves into clusters by angle.

    sweeps: (users, sweeps, antennas) complex64 estimates of h*, with CN(0, I) noise.
    focus: (users, antennas), a codeword near each user. Wave a of 2N is
    focus*[n] · exp(jπan/N), so all share its curvature. With half-beam steps the waves near a
    cluster also reproduce its far sidelobes, which a sweep alone buries in noise.
    """
    _, count, antennas = sweeps.shape
    grid = 2 * antennas
    matches = fft.fft(sweeps * focus[:, None, :], grid)
    overlaps = fft.fft(np.full(antennas, 1 / antennas, dtype=np.complex64), grid)
    threshold = float(gammainccinv(count, _FALSE_ALARMS / grid))
    weights, labels = _fit_waves(matches, np.tile(overlaps, 2), threshold, gap)
    users, clusters = (np.arange(labels.max() + 1) <= labels.max(axis=1)[:, None]).nonzero()
    members = labels[users] == clusters[:, None]
    signals = fft.ifft(weights[users] * members[:, None, :], norm="forward", overwrite_x=True)
    signals = signals[:, :, :antennas] * focus[users, None, :].conj()
    return Components(signals, users, members.sum(axis=1))


def find_strongest_modes(components: Components, max_modes: int) -> tuple[Array, Array]:
    """Each part's principal components above the noise, up to `max_modes` for a user.

    Returns the modes f, (modes, antennas), and their users, in ascending order. The model of a
    user's channel is h* = Σ zᵢ·fᵢ over its modes, with independent zᵢ ~ CN(0, 1).
    """
    count = components.signals.shape[1]
    signals = components.signals.astype(np.complex128)
    energies, vectors = np.linalg.eigh(signals @ signals.conj().swapaxes(1, 2))
    component, mode = (
        energies > _NOISE_MARGIN * (components.dimensions[:, None] + count)
    ).nonzero()
    order = np.lexsort((-energies[component, mode], components.users[component]))
    users = components.users[component[order]]
    selected = np.arange(len(users)) - np.searchsorted(users, users) < max_modes
    modes = (vectors.conj().swapaxes(1, 2) @ signals)[
        component[order[selected]], mode[order[selected]]
    ]
    return (modes / np.sqrt(count)).astype(np.complex64), users[selected]


@inline
def _find_best_wave(matches: Array, novelty: Array, energies: Array, threshold: float) -> int:
    """The wave that would explain most energy, or −1 if none explains more than `threshold`."""
    energies[:] = 0
    for t in range(len(matches)):
        for a in range(len(energies)):
            energies[a] += matches[t, a].real ** 2 + matches[t, a].imag ** 2
    best = -1
    for a in range(len(energies)):
        if energies[a] > threshold * novelty[a]:
            best, threshold = a, energies[a] / novelty[a]
    return best


@inline
def _pursue_waves(
    matches: Array, overlaps: Array, threshold: float, basis: Array, waves: Array, weights: Array
) -> None:
    """Orthogonal least squares, on inner products alone. Fills `weights`, (sweeps, waves).

    `matches` holds each wave's product with what is left of each sweep, `basis` its product with
    each orthonormalised pick, and `novelty` its squared norm outside the picks' span.
    """
    count, grid = matches.shape
    novelty, energies = np.full(grid, 1 + _RIDGE, np.float32), np.empty(grid, np.float32)
    size = 0
    while size < len(waves):
        # However faint a user is, it keeps its likeliest wave, and so can still be served.
        best = _find_best_wave(matches, novelty, energies, threshold if size else 0.0)
        if best < 0:
            break
        waves[size], new, shifted = best, basis[size], overlaps[grid - best :]
        for a in range(grid):
            new[a] = shifted[a]
        new[best] += _RIDGE
        for i in range(size):
            along = basis[i, best].conjugate()
            for a in range(grid):
                new[a] -= along * basis[i, a]
        scale = np.float32(novelty[best] ** -0.5)
        for a in range(grid):
            new[a] *= scale
            novelty[a] -= new[a].real ** 2 + new[a].imag ** 2
        novelty[best] = np.inf
        for t in range(count):
            weights[t, best] = share = matches[t, best] * scale
            for a in range(grid):
                matches[t, a] -= share * new[a]
        size += 1
    for i in range(size - 1, -1, -1):  # From weights on the basis to weights on the waves.
        for t in range(count):
            for j in range(i + 1, size):
                weights[t, waves[i]] -= basis[i, waves[j]].conjugate() * weights[t, waves[j]]
            weights[t, waves[i]] *= 1 / basis[i, waves[i]].real


@inline
def _label_clusters(weights: Array, gap: int, labels: Array) -> None:
    """Number the runs of waves in use from 0. The grid is a circle, so one run may wrap round."""
    used = np.flatnonzero(weights)
    starts = 0
    for i in range(len(used)):
        starts += used[i] - used[i - 1] + (0 if i else len(labels)) > gap
        labels[used[i]] = starts
    for a in used:
        labels[a] %= max(starts, 1)


@kernel
def _fit_waves(matches: Array, overlaps: Array, threshold: float, gap: int) -> tuple[Array, Array]:
    users, _, grid = matches.shape
    weights = np.zeros(matches.shape, dtype=np.complex64)
    labels = np.full((users, grid), -1, dtype=np.int64)
    basis = np.empty((grid // 2, grid), dtype=np.complex64)
    waves = np.empty(grid // 2, dtype=np.int64)
    for k in range(users):
        _pursue_waves(matches[k], overlaps, threshold, basis, waves, weights[k])
        _label_clusters(weights[k, 0], gap, labels[k])
    return weights, labels
