"""The paper's two-layer KL-UCB beam training (Algorithm 2)."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.core.options import parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.mean_power import MeanPower, update_means
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Probe
from mumimo_envs.near_field.beam_training.selection import assign_best, indices_of
from mumimo_envs.near_field.config import NearFieldConfig

_TICKS = 16  # Faded counts are rounded up to this many parts of a probe.


class KlUcb(BeamTrainer):
    """A bandit over DFT beams finds each user's angles, and one over their rings the distance.

    Measured power is exponential, so an arm with mean m over C probes has the index
    max{u : C·(m/u − 1 − ln(m/u)) ≤ ln t + c·ln ln t}, which is infinite while C = 0.

    That is −m / W₀(−exp(−1 − B/C)), with B the bound and W₀ the Lambert function. Both layers
    choose their probes by the indices from before the block, and the second layer's measurements
    are the estimate of the effective channel.
    """

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """One arm in each layer, or all of them if none is ever dropped or there is no time to."""
        settles = config.kl_keep_ratio > 0 and config.horizon > 1
        pilots = 2 if settles else config.num_antennas + config.num_codewords
        return pilots, pilots

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Forget everything. The two layers keep separate statistics."""
        super().reset(config, streams)
        self._dft = MeanPower(streams.rows, config.num_users, config.num_antennas)
        self._polar = MeanPower(streams.rows, config.num_users, config.num_codewords)
        self._blocks = 0.0

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Probe the arms near each user's best index, in both layers, and learn from them."""
        blocks, ticks = self._start_block()
        log_t = math.log(max(blocks, 3))
        budget = ticks * (log_t + self.config.kl_exploration * math.log(log_t))
        # Filled in as counts turn up.
        factors = np.zeros(math.ceil(ticks * (blocks + 1)) + 1, dtype=np.float32)
        dft, polar, ratio = self._dft, self._polar, self.config.kl_keep_ratio
        state = dft.means, dft.counts, polar.means, polar.counts, scheduled, factors, budget, ticks
        angles, beams, codewords = _choose(*state, ratio)
        return Beams(*_learn_and_select(*state, angles, *probe(beams), *probe(codewords)))

    def _start_block(self) -> tuple[float, int]:
        """Start a block. Returns t, and the parts of a probe that counts are rounded up to."""
        self._blocks += 1
        return self._blocks, 1


@parameters
class DiscountedKlUcb(KlUcb):
    """`kl-ucb` with statistics that fade, the usual bandit answer to change.

    Each block multiplies every count, and t, by `discount`. An old probe then weighs less in its
    arm's mean, and an arm that is left alone is tried again in the end.
    """

    discount: Annotated[float, Field(gt=0, le=1)] = 0.997

    def _start_block(self) -> tuple[float, int]:
        for layer in (self._dft, self._polar):
            layer.counts = np.multiply(layer.counts, self.discount, dtype=np.float32)
        self._blocks = self.discount * self._blocks + 1
        return self._blocks, _TICKS


@kernel
def compute_index_factor(budget_per_probe: float) -> float:
    """index / mean = −1/W₀(−exp(−1 − b)), which is e^y for the root y > 0 of e^−y + y − 1 = b."""
    root = math.sqrt(2 * budget_per_probe)
    y = budget_per_probe + min(root / (1 + root / 3), 1.0)  # Its limits at small and at large b.
    for _ in range(2):  # Halley's method, which is within 1e-9 by then.
        slope = -math.expm1(-y)
        error = y - slope - budget_per_probe
        y -= 2 * error * slope / (2 * slope**2 - error * (1 - slope))
    return math.exp(y)


@inline
def _fill_indices(mean: float, count: float, factors: Array, budget: float, ticks: int) -> float:
    """Counts become whole numbers of `ticks`, so that each factor is solved for once a block."""
    if count == 0:
        return np.inf
    whole = np.uint32(np.ceil(ticks * count))
    if factors[whole] == 0:
        factors[whole] = min(compute_index_factor(budget / whole), 1e15)
    return mean * factors[whole]


@kernel
def _choose(
    dft_means: Array,
    dft_counts: Array,
    polar_means: Array,
    polar_counts: Array,
    scheduled: Array,
    factors: Array,
    budget: float,
    ticks: int,
    ratio: float,
) -> tuple[Array, Array, Array]:
    """A mask of each user's kept angles, and probes of their union and of the kept rings'."""
    row_count, users, antennas = dft_means.shape
    size = polar_means.shape[2]
    angles = np.zeros((row_count, users, antennas), dtype=np.bool_)
    beams = np.zeros((row_count, antennas), dtype=np.bool_)
    codewords = np.zeros((row_count, size), dtype=np.bool_)
    indices, arms = np.empty(size), np.empty(size, dtype=np.int64)
    for row in range(row_count):
        for k in range(users):
            if not scheduled[row, k]:
                continue
            best = 0.0
            for a in range(antennas):
                indices[a] = _fill_indices(
                    dft_means[row, k, a], dft_counts[row, k, a], factors, budget, ticks
                )
                best = indices[a] if indices[a] > best else best
            count, threshold = 0, ratio * best if ratio else 0.0
            for a in range(antennas):
                if indices[a] >= threshold:
                    angles[row, k, a] = beams[row, a] = True
                    for c in range(a, size, antennas):
                        arms[count] = c
                        count += 1
            best = 0.0
            for i in range(count):
                c = arms[i]
                indices[i] = _fill_indices(
                    polar_means[row, k, c], polar_counts[row, k, c], factors, budget, ticks
                )
                best = indices[i] if indices[i] > best else best
            threshold = ratio * best if ratio else 0.0
            for i in range(count):
                codewords[row, arms[i]] |= indices[i] >= threshold
    return angles, indices_of(beams), indices_of(codewords)


@kernel
def _learn_and_select(
    dft_means: Array,
    dft_counts: Array,
    means: Array,
    counts: Array,
    scheduled: Array,
    factors: Array,
    budget: float,
    ticks: int,
    angles: Array,
    dft_sent: Array,
    dft_values: Array,
    sent: Array,
    values: Array,
) -> tuple[Array, Array]:
    """Update both layers, and `serve_best`: by index on a user's own angles, and then by power."""
    receiver_mask = scheduled.reshape((*scheduled.shape, 1))
    update_means(dft_means, dft_counts, receiver_mask, dft_sent, dft_values)
    update_means(means, counts, receiver_mask, sent, values)
    scores = np.zeros(values.shape, dtype=np.float32)
    antennas = np.uint32(angles.shape[2])
    for row in range(len(means)):
        for k in range(means.shape[1]):
            if scheduled[row, k]:
                for i in range(sent.shape[1]):
                    c = sent[row, i]
                    if c < 0:
                        continue
                    if angles[row, k, np.uint32(c) % antennas]:
                        score = _fill_indices(
                            means[row, k, c], counts[row, k, c], factors, budget, ticks
                        )
                    else:
                        received = values[row, k, i].real ** 2 + values[row, k, i].imag ** 2
                        score = -1.0 / (received + 1e-30)
                    scores[row, k, i] = score
    return assign_best(sent, values, scheduled, scores)
