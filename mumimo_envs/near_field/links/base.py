"""What fixed and moving channels share: the model's drop and gains, and beams off the codebook."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel, run_over_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beams import BeamSet
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.steering import inner, quarter_turn, steer

_TRAIL_BLOCKS = 250
_NO_FOCI, _NO_VECTORS = np.empty((3, 0, 0)), np.empty((0, 0, 0), dtype=np.complex64)


class Links(ABC):
    """hᴴd for any user and beam, in units of the noise amplitude."""

    def __init__(self, config: NearFieldConfig, model: Any, streams: Streams) -> None:
        self._model, self._streams, self._codebook = model, streams, config.polar
        drops = [_validate_drop(model.drop(config, rng), config) for rng in streams.generators]
        if len({paths.shape[1] for paths, _, _ in drops}) != 1:
            raise MumimoError("Every drop needs the same number of paths. Pad with zero paths.")
        #: (rows, users, paths, antennas), with `snr_db` applied.
        self._paths = np.array([paths for paths, _, _ in drops], dtype=np.complex64)
        self._paths *= np.float32(config.snr**0.5)
        #: For each row, (users, places) as x + jy in metres: where the drop put each cluster.
        self.dropped_at = [distance_m * np.exp(1j * angle) for _, angle, distance_m in drops]
        #: (rows, users): each user's mean distance, its first place, and whether it is blocked.
        self.distance_m = np.array([distance_m.mean(axis=1) for _, _, distance_m in drops], float)
        self.positions = np.array([positions[:, 0] for positions in self.dropped_at])
        self.blocked = np.zeros(self.positions.shape, dtype=np.bool_)
        #: The recent `positions` of users who move, oldest first.
        self.trail: deque[Array] = deque(maxlen=_TRAIL_BLOCKS)

    def advance(self) -> None:
        """Draw the next block's fading."""
        shape = self._paths.shape[:3]
        gains = self._model.gains(self._streams, shape[1], shape[2])
        gains = np.array(gains, np.complex64, order="C")
        if gains.shape != shape or not _are_finite(gains):
            raise MumimoError(
                f"The channel model's gains must be finite, with shape {shape}; "
                f"these have shape {gains.shape}."
            )
        self._gains = gains

    @abstractmethod
    def channel(self) -> Array:
        """This block's h: (rows, users, antennas), complex64."""

    @abstractmethod
    def compute_responses(self, receiver_mask: Array, beams: BeamSet) -> Array:
        """hₖᴴd as (rows, users, n), and 0 outside the (rows, users, 1 or n) mask."""

    def _compute_directly(self, receiver_mask: Array, beams: BeamSet) -> Array:
        """One product over the antennas for each listener and beam."""
        channel, (row_count, width) = self.channel(), beams.numbers.shape
        foci = _NO_FOCI if beams.get_foci is None else beams.get_foci
        vectors = _NO_VECTORS if beams.vectors is None else beams.vectors
        out = np.zeros((*receiver_mask.shape[:2], width), dtype=np.complex64)
        arguments = (
            channel,
            receiver_mask,
            beams.numbers,
            foci,
            vectors,
            self._codebook.wavelength_m,
        )
        run_over_rows(
            _fill_responses, row_count, 4e-4 * row_count * width * channel.shape[2], *arguments, out
        )
        return out


def _validate_drop(drop: Any, config: NearFieldConfig) -> tuple[Array, Array, Array]:
    users, antennas = config.num_users, config.num_antennas
    paths, angle_rad, distance_m = (np.array(field) for field in drop)
    if paths.ndim != 3 or paths.shape[::2] != (users, antennas) or not paths.size:
        raise MumimoError(
            f"A drop's paths must have shape ({users} users, paths, {antennas} antennas), "
            f"not {paths.shape}."
        )
    if not all(np.isfinite(field).all() for field in (paths, angle_rad, distance_m)):
        raise MumimoError("The channel model's drop holds a NaN or an infinity.")
    if angle_rad.shape != distance_m.shape or distance_m.shape[:1] != (users,):
        raise MumimoError(f"A drop's angle_rad and distance_m need {users} rows, alike.")
    return paths, angle_rad.reshape(users, -1), distance_m.reshape(users, -1)


@kernel
def _are_finite(gains: Array) -> bool:
    total = 0.0
    for gain in gains.flat:
        total += abs(np.float64(gain.real)) + abs(np.float64(gain.imag))
    return total < np.inf


@kernel
def _fill_responses(
    first: int,
    last: int,
    complex_channel: Array,
    receiver_mask: Array,
    numbers: Array,
    foci: Array,
    complex_vectors: Array,
    wavelength_m: float,
    out: Array,
) -> None:
    channel, vectors = complex_channel.view(np.float32), complex_vectors.view(np.float32)
    beam, turned = np.empty(channel.shape[2], np.float32), np.empty(channel.shape[2], np.float32)
    for row in range(first, last):
        for i in range(numbers.shape[1]):
            if numbers[row, i] < 0:
                continue
            if len(vectors):
                for n in range(len(beam)):
                    beam[n] = vectors[row, i, n]
            else:
                steer(foci[0, row, i], 1 / foci[1, row, i], foci[2, row, i], wavelength_m, beam)
            quarter_turn(beam, turned)
            for k in range(channel.shape[1]):
                if receiver_mask[row, k, i if receiver_mask.shape[2] > 1 else 0]:
                    out[row, k, i] = inner(channel[row, k], beam, turned)
