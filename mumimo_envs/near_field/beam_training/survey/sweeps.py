"""One episode's recent DFT sweeps, and when the next is due."""

import math
from collections import deque

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.phy.codebooks import PolarCodebook, compute_dft_responses

#: A user's strongest codeword at this many times its mean power means that the channel changed.
#: On one codeword, against a mean of 8 sweeps, Rayleigh fading does so with probability 4e-5.
OUTLIER_RATIO = 20.0


class Sweeps:
    """`burst` sweeps in a row, then one every `period` blocks. A surprise starts it all again."""

    #: (users, antennas): the last sweep's least-squares estimate of h*, so that hᴴd = latest @ d.
    latest: Array
    #: (users, codewords): the recent mean of |hᴴd|² plus the noise power, which is 1.
    mean_power: Array

    def __init__(self, codebook: PolarCodebook, burst: int, period: int | None) -> None:
        self._codebook, self._burst, self._period = codebook, burst, period or math.inf
        self._recent: deque[Array] = deque(maxlen=2 * burst)

    def add(self, received: Array) -> float:
        """Add the (users, antennas) responses to the DFT beams. Returns the blocks to wait."""
        self.latest = compute_dft_responses(received.conj()).conj()
        powers = power(self._codebook.compute_responses(self.latest))
        if len(self._recent) >= self._burst and self._is_outlier(powers):
            self._recent.clear()
        self._recent.append(self.latest)
        if len(self._recent) == 1:
            self.mean_power = powers
        else:
            self.mean_power += (powers - self.mean_power) / len(self._recent)
        return 1 if len(self._recent) < self._burst else self._period

    def channels(self) -> Array:
        """(users, sweeps, antennas): the recent estimates of h*."""
        return np.stack(self._recent, axis=1)

    def _is_outlier(self, powers: Array) -> bool:
        strongest = np.arange(len(powers)), powers.argmax(axis=1)
        return bool(
            np.any(powers[strongest] > OUTLIER_RATIO * np.maximum(self.mean_power[strongest], 1))
        )
