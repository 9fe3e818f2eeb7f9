"""Measuring a user's angle and distance with pairs of beams either side of the estimate."""

import math
from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.near_field.beam_training.protocol import Focus, Probe
from mumimo_envs.near_field.beam_training.tracking.sweep import WIDEST, split_pair
from mumimo_envs.near_field.beam_training.tracking.tracks import (
    GATE,
    Cell,
    compute_bend_factor,
    compute_spreads,
    correct_estimate,
    predict_power,
    record_detection,
    record_miss,
)

MAX_ROUNDS = 5
_NOISE_GATE = 6.0  # Two pilots of noise alone have more energy once in 60 times.
#: A distance pair lies this much bend either side. Amplitude falls as exp(−0.44·Δv²), so the
#: logarithm of their ratio has this slope.
_BEND_STEP = 0.8
_BEND_SLOPE = 4 * 0.44 * _BEND_STEP


class Zoom(NamedTuple):
    """How wide to make the beams for a track."""

    #: The angle's standard deviation is at most this share of a beam's width…
    width_std: float
    #: …unless the user would then hear less than this SNR.
    least_snr: float
    #: Distance is measured when the bend's standard deviation is above this.
    bend_std: float


@inline
def fit_aperture(track: Any, cell: Cell, zoom: Zoom) -> float:
    """The largest share of the array whose beam still covers the track's uncertainty."""
    beams, bend = compute_spreads(track, cell)
    covering = min(zoom.width_std / (beams + 1e-9), math.sqrt(0.6 / (bend + 1e-9)))
    audible = max(zoom.least_snr / predict_power(track, cell), WIDEST, 2 / cell.beams_per_sine)
    return min(max(covering, audible), 1.0)


def refine_tracks(probe: Probe, tracks: Array, cell: Cell, zoom: Zoom, users: Array) -> None:
    """Update the `users` mask, going on with narrower pairs until they use the whole array."""
    pending = users.copy()
    for _ in range(MAX_ROUNDS):
        if not np.count_nonzero(pending):
            break
        foci, listeners, columns = _plan_pairs(tracks, cell, zoom, pending)
        received = probe(Focus(foci[0], foci[1], foci[2]), listeners).values
        _read(tracks, cell, zoom, pending, columns, foci, received)


@kernel
def _plan_pairs(
    tracks: Array, cell: Cell, zoom: Zoom, pending: Array
) -> tuple[Array, Array, Array]:
    """The beams, their listeners, and where each user's angle and distance pairs start, or −1."""
    row_count, users = tracks.shape
    columns, apertures, width = np.full((row_count, users, 2), -1), np.zeros((row_count, users)), 0
    for row in range(row_count):
        used = 0
        for k in range(users):
            if pending[row, k]:
                track = tracks[row, k]
                aperture = apertures[row, k] = fit_aperture(track, cell, zoom)
                columns[row, k, 0], used = used, used + 2
                if (
                    not track.misses
                    and compute_spreads(track, cell)[1] * aperture**2 > zoom.bend_std
                ):
                    columns[row, k, 1], used = used, used + 2
        width = max(width, used)
    foci, listeners = (
        np.zeros((3, row_count, width)),
        np.zeros((row_count, users, width), dtype=np.bool_),
    )
    for row in range(row_count):
        for k in range(users):
            track, aperture = tracks[row, k], apertures[row, k]
            for pair in range(2):
                for side in range(2 if columns[row, k, pair] >= 0 else 0):
                    sine, nearness, sign = track.sine.value, track.nearness.value, 2 * side - 1
                    if pair == 0:
                        sine += sign * 0.5 / (cell.beams_per_sine * aperture)
                    else:
                        nearness += (
                            sign * _BEND_STEP / (compute_bend_factor(track, cell) * aperture**2)
                        )
                    i = columns[row, k, pair] + side
                    foci[0, row, i], foci[1, row, i], foci[2, row, i] = sine, 1 / nearness, aperture
                    listeners[row, k, i] = True
    return foci, listeners, columns


@kernel
def _read(
    tracks: Array,
    cell: Cell,
    zoom: Zoom,
    pending: Array,
    columns: Array,
    foci: Array,
    received: Array,
) -> None:
    """Correct the tracks, and leave `pending` those that a further round would improve."""
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            i, j = columns[row, k, 0], columns[row, k, 1]
            pending[row, k] = False
            if (
                i < 0 or received[row, k, i + 1] == 0
            ):  # Not asked for, or past the end of the block.
                continue
            track, aperture = tracks[row, k], foci[2, row, i]
            lower, upper = received[row, k, i], received[row, k, i + 1]
            energy = abs(lower) ** 2 + abs(upper) ** 2
            if energy < max(_NOISE_GATE, GATE * aperture * predict_power(track, cell)):
                record_miss(track, cell, max(energy - 2, 0.0) / aperture)
                continue
            offset, variance, peak = split_pair(lower, upper)
            width = 1 / (cell.beams_per_sine * aperture)
            correct_estimate(track.sine, offset * width, variance * width**2, track.age)
            if j >= 0 and received[row, k, j + 1] != 0:
                far, near = abs(received[row, k, j]) + 0.1, abs(received[row, k, j + 1]) + 0.1
                unit = 1 / (_BEND_SLOPE * compute_bend_factor(track, cell) * aperture**2)
                variance = (0.5 / far**2 + 0.5 / near**2 + 0.005) * unit**2
                correct_estimate(track.nearness, math.log(near / far) * unit, variance, track.age)
            record_detection(track, cell, peak / aperture, energy)
            narrows = fit_aperture(track, cell, zoom) > 1.3 * aperture
            blurred = compute_spreads(track, cell)[1] * aperture**2 > 2 * zoom.bend_std
            pending[row, k] = narrows or blurred or abs(offset) > 0.5
