"""Channels whose direct paths follow the users."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beams import BeamSet
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.links.base import Links
from mumimo_envs.phy.codebooks import compute_dft_responses
from mumimo_envs.phy.steering import steer

_SWEEP = 32  # From this many DFT beams up, an FFT of each listener's channel is quicker.


class MovingLinks(Links):
    """Nothing lasts from block to block, so h is built in each and met with each beam."""

    def __init__(self, config: NearFieldConfig, model: Any, streams: Streams) -> None:
        super().__init__(config, model, streams)
        self._amplitude = (config.snr * config.num_antennas) ** 0.5
        self._channel = np.empty_like(self._paths[:, :, 0], order="C")
        model.start(config, streams, self.positions.copy())

    def advance(self) -> None:
        """Move the users, except before the first block, and draw the fading."""
        shape, distance_m = self.positions.shape, np.empty(self.positions.shape)
        positions = np.array(
            self._model.move() if self.trail else self.positions, complex, order="C"
        )
        if positions.shape != shape or not _measure_distances(positions, distance_m):
            raise MumimoError(
                f"The channel model must move its users to finite places x + jy other than 0, "
                f"with shape {shape}; these have shape {positions.shape}."
            )
        self.positions, self.distance_m = positions, distance_m
        self.trail.append(positions)
        self.blocked = np.array(getattr(self._model, "blocked", self.blocked), dtype=np.bool_)
        super().advance()
        scales = self._amplitude, self._codebook.wavelength_m
        arguments = self.positions, self._gains, self._paths, *scales, self._channel
        run_over_rows(_sum_paths, len(self.positions), 5e-4 * self._paths.size, *arguments)

    def channel(self) -> Array:
        return self._channel

    def compute_responses(self, receiver_mask: Array, beams: BeamSet) -> Array:
        if not beams.are_codewords:
            return self._compute_directly(receiver_mask, beams)
        codewords = beams.numbers
        if codewords.shape[1] >= _SWEEP and codewords.max() < self._codebook.num_antennas:
            swept = compute_dft_responses(self._channel.conj())
            return _gather_responses(swept, receiver_mask, codewords)
        foci = np.ones((3, *codewords.shape))
        foci[:2] = self._codebook.get_foci(codewords)
        return self._compute_directly(receiver_mask, BeamSet(codewords, foci))


@kernel
def _measure_distances(positions: Array, distance_m: Array) -> bool:
    """Fill `distance_m`. False if one is 0 or not finite."""
    for row in range(len(positions)):
        for k in range(positions.shape[1]):
            distance_m[row, k] = abs(positions[row, k])
            if not 0 < distance_m[row, k] < np.inf:
                return False
    return True


@kernel
def _gather_responses(swept: Array, receiver_mask: Array, codewords: Array) -> Array:
    out = np.zeros((*swept.shape[:2], codewords.shape[1]), dtype=np.complex64)
    for row in range(len(swept)):
        for k in range(swept.shape[1]):
            for i in range(codewords.shape[1]):
                if (
                    codewords[row, i] >= 0
                    and receiver_mask[row, k, i if receiver_mask.shape[2] > 1 else 0]
                ):
                    out[row, k, i] = swept[row, k, codewords[row, i]]
    return out


@kernel
def _sum_paths(
    first: int,
    last: int,
    positions: Array,
    gains: Array,
    paths: Array,
    amplitude: float,
    wavelength_m: float,
    out: Array,
) -> None:
    direct = np.empty(2 * out.shape[2], dtype=np.float32)
    path_floats, out_floats = paths.view(np.float32), out.view(np.float32)
    for row in range(first, last):
        for k in range(out.shape[1]):
            nearness, channel = 1 / abs(positions[row, k]), out_floats[row, k]
            steer(positions[row, k].imag * nearness, nearness, 1.0, wavelength_m, direct)
            channel[:] = 0
            _add_scaled(np.complex64(amplitude * gains[row, k, 0]), direct, channel)
            for p in range(1, paths.shape[2]):
                _add_scaled(gains[row, k, p], path_floats[row, k, p], channel)


@inline
def _add_scaled(gain: np.complex64, vector: Array, out: Array) -> None:
    """out += gain · vector, both interleaved float32: a loop over complex values stays scalar."""
    for n in range(len(out) // 2):
        real, imag = vector[2 * n], vector[2 * n + 1]
        out[2 * n] += gain.real * real - gain.imag * imag
        out[2 * n + 1] += gain.real * imag + gain.imag * real
