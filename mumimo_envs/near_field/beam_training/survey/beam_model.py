"""The Wiener estimate of every user's response to a pool of codewords, from a few pilots."""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.near_field.beam_training.protocol import Probe

#: The model's own error on a response has variance MISMATCH · its mean power + UNMODELLED.
MISMATCH, UNMODELLED = 1e-3, 0.02
#: A measurement this many noise powers from its prediction starts to overrule the model.
OUTLIER = 6.0


class BeamModel:
    """hₖᴴd = wᵀz + e for the codeword d in each slot of a row's pool.

    The loadings w last from sweep to sweep. The fading z ~ CN(0, I) and the model's error e are
    new in each block. Everything is in units of the noise amplitude.
    """

    def __init__(self, row_count: int, users: int, slots: int, max_modes: int) -> None:
        #: (rows, slots + 1) codewords, padded with −1. So slot −1 stands for no codeword.
        self.pool = np.full((row_count, slots + 1), -1)
        #: (rows, users, modes, slots), of which each user has `ranks` modes.
        self.loadings = np.zeros((row_count, users, max_modes, slots), dtype=np.complex64)
        self.ranks = np.zeros((row_count, users), dtype=np.int64)
        #: What this block's pilots gave: each user's sum for each slot, and how many were sent.
        self.sums = np.zeros((row_count, users, slots), dtype=np.complex64)
        self.counts = np.zeros((row_count, slots), dtype=np.int64)
        self._rows = np.arange(row_count)[:, None]

    def replace(self, row: int, pool: Array, loadings: Array, users: Array) -> None:
        """Give one row new codewords, and (modes, codewords) loadings of the ascending `users`."""
        self.pool[row], self.loadings[row] = -1, 0
        self.pool[row, : len(pool)] = pool
        positions = np.arange(len(users)) - np.searchsorted(users, users)
        self.loadings[row, users, positions, : len(pool)] = loadings
        self.ranks[row] = np.bincount(users, minlength=self.ranks.shape[1])

    def start_block(self) -> None:
        """Forget the pilots, since the fading is new."""
        self.sums[:], self.counts[:] = 0, 0

    def codewords(self, slots: Array) -> Array:
        """The codewords in the (rows, n) slots, and −1 for −1."""
        return self.pool[self._rows, slots]

    def probe_slots(self, probe: Probe, slots: Array) -> None:
        """Probe the (rows, n) slots, padded with −1, and add what was heard."""
        if slots.size:
            _add(self.sums, self.counts, slots, *probe(self.codewords(slots)))

    def estimate(self, users: Array, wiener: bool = True) -> Array:
        """(rows, users, slots) posterior means for the (rows, users) mask, and 0 for the others.

        Without `wiener`, each is the mean of its own measurements, or 0 if there are none.
        """
        if not wiener:
            weights = users[:, :, None] / np.maximum(self.counts, 1)[:, None, :]
            return self.sums * weights.astype(np.float32)
        return _compute_means(self.loadings, self.ranks, self.sums, self.counts, users)

    def compute_variances(self, slots: Array, wiener: bool = True) -> Array:
        """(rows, users, users): the variance of user i's estimate at user j's slot, or 0 for −1."""
        if not wiener:
            pairs = (slots >= 0)[:, :, None] & (slots >= 0)[:, None, :]
            return pairs / np.maximum(self.counts[self._rows, slots], 1e-6)[:, None, :]
        return _compute_variances(self.loadings, self.ranks, self.counts, slots)


@kernel
def _add(sums: Array, counts: Array, slots: Array, sent: Array, values: Array) -> None:
    for row in range(len(slots)):
        for i in range(slots.shape[1]):
            if sent[row, i] >= 0:
                counts[row, slots[row, i]] += 1
                for k in range(sums.shape[1]):
                    sums[row, k, slots[row, i]] += values[row, k, i]


@inline
def _compute_model_error(loadings: Array, rank: int, slot: int) -> float:
    power = 0.0
    for i in range(rank):
        power += loadings[i, slot].real ** 2 + loadings[i, slot].imag ** 2
    return MISMATCH * power + UNMODELLED


@inline
def _factor_precision(
    loadings: Array, rank: int, counts: Array, measured: Array, out: Array
) -> None:
    """out ← the Cholesky factor of I + Σ w*·wᵀ / (1/count + model error), over the heard slots."""
    for i in range(rank):
        for j in range(i + 1):
            out[i, j] = 1.0 if i == j else 0.0
    for slot in measured:
        weight = 1 / (1 / counts[slot] + _compute_model_error(loadings, rank, slot))
        for i in range(rank):
            scaled = weight * loadings[i, slot].conjugate()
            for j in range(i + 1):
                out[i, j] += scaled * loadings[j, slot]
    for i in range(rank):
        for j in range(i + 1):
            left = out[i, j]
            for m in range(j):
                left -= out[i, m] * out[j, m].conjugate()
            out[i, j] = math.sqrt(left.real) if i == j else left * (1 / out[j, j].real)


@inline
def _solve_lower(factor: Array, rank: int, vector: Array) -> None:
    for i in range(rank):
        for j in range(i):
            vector[i] -= factor[i, j] * vector[j]
        vector[i] *= 1 / factor[i, i].real


@kernel
def _compute_means(
    all_loadings: Array, ranks: Array, sums: Array, counts: Array, users: Array
) -> Array:
    max_modes, slots = all_loadings.shape[2:]
    means = np.zeros(sums.shape, dtype=np.complex64)
    factor, fading = (
        np.empty((max_modes, max_modes), np.complex128),
        np.empty(max_modes, np.complex128),
    )
    for row in range(len(users)):
        measured: Array = np.flatnonzero(counts[row])
        for k in range(users.shape[1]):
            if not users[row, k]:
                continue
            loadings, rank, mean = all_loadings[row, k], ranks[row, k], means[row, k]
            _factor_precision(loadings, rank, counts[row], measured, factor)
            fading[:] = 0
            for slot in measured:
                weight = 1 / (1 + counts[row, slot] * _compute_model_error(loadings, rank, slot))
                for i in range(rank):
                    fading[i] += weight * sums[row, k, slot] * loadings[i, slot].conjugate()
            _solve_lower(factor, rank, fading)
            for i in range(rank - 1, -1, -1):
                for j in range(i + 1, rank):
                    fading[i] -= factor[j, i].conjugate() * fading[j]
                fading[i] *= 1 / factor[i, i].real
                gain = np.complex64(fading[i])
                for slot in range(slots):
                    mean[slot] += gain * loadings[i, slot]
            for slot in measured:
                count, error = counts[row, slot], _compute_model_error(loadings, rank, slot)
                miss = sums[row, k, slot] * (1 / count) - mean[slot]
                prediction_error = count * (miss.real**2 + miss.imag**2)
                mean[slot] += miss * max(
                    error / (error + 1 / count), 1 - OUTLIER / prediction_error
                )
    return means


@kernel
def _compute_variances(all_loadings: Array, ranks: Array, counts: Array, slots: Array) -> Array:
    row_count, users, max_modes, _ = all_loadings.shape
    variances = np.zeros((row_count, users, users))
    factor, vector = (
        np.empty((max_modes, max_modes), np.complex128),
        np.empty(max_modes, np.complex128),
    )
    for row in range(row_count):
        measured, served = np.flatnonzero(counts[row]), np.flatnonzero(slots[row] >= 0)
        for k in served:
            loadings, rank = all_loadings[row, k], ranks[row, k]
            _factor_precision(loadings, rank, counts[row], measured, factor)
            for j in served:
                slot, spread = slots[row, j], 0.0
                for i in range(rank):
                    vector[i] = loadings[i, slot].conjugate()
                _solve_lower(factor, rank, vector)
                for i in range(rank):
                    spread += vector[i].real ** 2 + vector[i].imag ** 2
                error = _compute_model_error(loadings, rank, slot)
                trust = 1 / (1 + counts[row, slot] * error)
                variances[row, k, j] = trust * (trust * spread + error)
    return variances
