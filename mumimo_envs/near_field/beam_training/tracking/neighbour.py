"""Tracking on the codebook, by trying the neighbours of each user's codeword."""

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Count, Positive, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.protocol import Probe
from mumimo_envs.near_field.beam_training.tracking.searching import SearchingTracker
from mumimo_envs.near_field.beam_training.tracking.tracker import SEARCH, UPDATE
from mumimo_envs.near_field.beam_training.tracking.tracks import (
    GATE,
    Cell,
    predict_power,
    record_detection,
    record_miss,
)
from mumimo_envs.near_field.config import NearFieldConfig


@parameters
class Neighbour(SearchingTracker):
    """A local update probes the last codeword and its neighbours, and moves to the strongest.

    It has the parameters of `SearchingTracker` too.
    """

    #: Neighbours on each side in angle.
    reach: Count = 1
    #: Every this-many-th update of a user also tries the ring on each side.
    ring_period: Count = 4
    #: Blocks between a served user's updates.
    served_period: Count = 4
    #: The same for the other users.
    idle_period: Count = 3
    #: Tuned apart from those of `kalman`.
    least_snr: Positive = 10.0
    patience: Count = 8
    bend_std: Positive = 0.1

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Nobody has been updated."""
        super().reset(config, streams)
        self._updates = np.zeros(self.tracks.shape, dtype=np.int64)

    def is_stale(self, scheduled: Array, slack: Array) -> Array:
        """By the clock."""
        period = np.where(scheduled, self.served_period, self.idle_period * slack)
        return self.tracks["age"] >= period

    def track(self, probe: Probe, scheduled: Array, effort: Array) -> None:
        """Leave every estimate on a codeword."""
        self.find_afresh(probe, effort == SEARCH, effort == SEARCH)
        book, tracks, antennas = self.config.polar, self.tracks, self.config.num_antennas
        angle = np.rint((self.sine + 1) * antennas / 2 - 0.5).clip(0, antennas - 1).astype(int)
        ring = tracks["nearness"]["value"] * book.ring_scale_m * (1 - self.sine**2)
        ring = np.rint(ring).clip(0, book.rings - 1).astype(int)
        codewords = self._climb_gradient(probe, effort == UPDATE, ring, angle)
        sine, distance_m = book.get_foci(codewords)
        tracks["sine"]["value"], tracks["sine"]["var"] = sine, 1 / (3 * antennas**2)
        tracks["nearness"]["value"] = 1 / np.minimum(distance_m, 1e4)  # Ring 0 is at infinity.

    def _climb_gradient(self, probe: Probe, users: Array, ring: Array, angle: Array) -> Array:
        """Each user's codeword, after those in the mask have tried the neighbours."""
        (row_count, count), antennas = users.shape, self.config.num_antennas
        self._updates += users
        steps = [(0, step) for step in range(-self.reach, self.reach + 1)] + [(-1, 0), (1, 0)]
        rings, angles = np.moveaxis(np.stack([ring, angle], axis=2)[:, :, None] + steps, 3, 0)
        tried = (rings >= 0) & (rings < self.config.num_rings) & (angles >= 0) & (angles < antennas)
        tried[:, :, -2:] &= (self._updates % self.ring_period == 0)[:, :, None]
        options = np.where(tried & users[:, :, None], rings * antennas + angles, -1)
        user_codewords = np.broadcast_to(
            np.eye(count, dtype=bool).repeat(len(steps), 1), (row_count, count, options[0].size)
        )
        values = probe(options.reshape(row_count, -1), user_codewords).values.reshape(
            row_count, count, count, -1
        )
        received = power(np.einsum("rkkn->rkn", values))
        detected = _record_detections(self.tracks, self.cell, received.max(axis=2))
        best = np.take_along_axis(options, received.argmax(axis=2)[:, :, None], axis=2)[:, :, 0]
        return np.where(detected, best, ring * antennas + angle)


@kernel
def _record_detections(tracks: Array, cell: Cell, strongest: Array) -> Array:
    """Mask of the users whose strongest probe, which is 0 if they had none, was loud enough."""
    detected = np.zeros(tracks.shape, dtype=np.bool_)
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            track, received = tracks[row, k], strongest[row, k]
            detected[row, k] = received > max(5.0, 0.5 * GATE * predict_power(track, cell))
            if detected[row, k]:
                record_detection(track, cell, received, received)
            elif received:
                record_miss(track, cell, received)
    return detected
