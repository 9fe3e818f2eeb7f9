"""Finding users with wide beams from a sub-array at the centre."""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.near_field.beam_training.protocol import Focus, Probe
from mumimo_envs.near_field.beam_training.tracking.tracks import (
    GATE,
    Cell,
    correct_estimate,
    predict_power,
    record_detection,
    record_miss,
    start_afresh,
)

#: The smallest aperture. Wider beams would take in scatterers along with the user.
WIDEST = 1 / 16
_UNFOCUSED = 0.01  # The variance, in widths², that a wrong distance and scatterers add to a sweep.


class Sweep:
    """Beams side by side across the sector, as wide as leaves the faintest user `snr`."""

    def __init__(self, cell: Cell, snr: float, block_symbols: int) -> None:
        span = cell.max_sine - cell.min_sine
        bend_span = cell.bend_m * (cell.max_nearness - cell.min_nearness)
        in_focus = math.sqrt(1.6 / max(bend_span, 1.6))  # One distance must serve them all.
        fitting = 0.6 * block_symbols / max(span * cell.beams_per_sine, 1)
        min_aperture = min(max(WIDEST, 2 / cell.beams_per_sine), 1)
        self.aperture = min(max(snr / cell.faintest, min_aperture), in_focus, fitting)
        self.spacing = 1 / (cell.beams_per_sine * self.aperture)
        count = max(math.ceil(span / self.spacing) + 1, 2)
        self.sines = cell.min_sine + span / 2 + self.spacing * (np.arange(count) - (count - 1) / 2)
        self._cell, self._distance_m = cell, 2 / (cell.min_nearness + cell.max_nearness)

    def search(self, probe: Probe, tracks: Array, listeners: Array, sought: Array) -> Array:
        """Send the beams that `listeners` hear, and return the mask of the users found.

        Those in the `sought` mask who are not found have a miss noted.
        """
        received = probe(Focus(self.sines, self._distance_m, self.aperture), listeners).values
        return _read(tracks, self._cell, received, sought, self.sines, self.aperture)


@inline
def split_pair(lower: complex, upper: complex) -> tuple[float, float, float]:
    """Where a user is between two beams one width apart, from what it heard on each.

    At an offset of e widths from their middle, it hears sinc(½ ± e) of the peak, in one phase.
    Returns e, its variance, and the peak's power.
    """
    total = upper + lower
    strength = total.real**2 + total.imag**2 + 1e-9
    offset = min(max(((upper - lower) * total.conjugate()).real / (2 * strength), -0.9), 0.9)
    share = np.sinc(0.5 + offset) ** 2 + np.sinc(0.5 - offset) ** 2
    variance = (1 + 4 * offset**2) * (0.25 / strength + 0.001)
    return offset, variance, (abs(lower) ** 2 + abs(upper) ** 2) / share


@kernel
def _read(
    tracks: Array, cell: Cell, received: Array, sought: Array, sines: Array, aperture: float
) -> Array:
    detected = np.zeros(tracks.shape, dtype=np.bool_)
    width, last = sines[1] - sines[0], len(sines) - 1
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            track, best, max_power, count = tracks[row, k], 0, 0.0, 0
            for i in range(len(sines)):
                power = received[row, k, i].real ** 2 + received[row, k, i].imag ** 2
                count += power > 0
                if power > max_power:
                    best, max_power = i, power
            if not count:
                continue
            before, after = (
                received[row, k, max(best - 1, 0)],
                received[row, k, min(best + 1, last)],
            )
            # The neighbour on the user's side is in phase with the best beam, and the other is not.
            leans_back = ((before - after) * received[row, k, best].conjugate()).real > 0
            first = best - 1 if best == last or (best > 0 and leans_back) else best
            lower, upper = received[row, k, first], received[row, k, first + 1]
            energy = abs(lower) ** 2 + abs(upper) ** 2
            if energy > max(math.log(count) + 6, GATE * aperture * predict_power(track, cell)):
                offset, variance, peak = split_pair(lower, upper)
                error = sines[first] + (0.5 + offset) * width - track.sine.value
                if track.misses:  # It is not where the track says, whatever the filter claims.
                    track.sine.var += (0.3 * width) ** 2
                    start_afresh(track, cell, error, variance * width**2, width)
                correct_estimate(track.sine, error, (variance + _UNFOCUSED) * width**2, track.age)
                record_detection(track, cell, peak / aperture, energy)
                detected[row, k] = True
            elif sought[row, k]:
                record_miss(track, cell, max(energy - math.log(count) - 2, 0.0) / aperture)
    return detected
