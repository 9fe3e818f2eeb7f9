"""A constant-velocity Kalman filter for each user."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Positive, parameters
from mumimo_envs.near_field.beam_training.protocol import Probe
from mumimo_envs.near_field.beam_training.tracking.pairs import refine_tracks
from mumimo_envs.near_field.beam_training.tracking.searching import SearchingTracker
from mumimo_envs.near_field.beam_training.tracking.tracker import SEARCH, UPDATE
from mumimo_envs.near_field.beam_training.tracking.tracks import predict


@parameters
class Kalman(SearchingTracker):
    """Filters the sine of the angle and 1/distance, from what users hear on pairs of beams.

    A local update is one pair in angle, as wide as the track is uncertain, and one in distance
    when that is due. Users are served off the codebook, at the filter's estimate.

    A user is updated when its angle's uncertainty passes a threshold, or when its SINR dips. A lost
    user is polled with ever wider beams, and then searched for. It has the parameters of
    `SearchingTracker` too.
    """

    #: How far the filter expects a heading to wander in a second, in radians.
    agility: Positive = 1.0
    #: A track is updated when its angle's standard deviation reaches this many beams.
    served_std: Positive = 0.1
    #: The same for a user who is not served.
    idle_std: Positive = 0.25

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Predict where everyone is in this block."""
        predict(self.tracks, self.cell, self.agility)
        return super().survey(probe, eligible)

    def is_stale(self, scheduled: Array, slack: Array) -> Array:
        """By the filter's own uncertainty."""
        stale, beam_sine = np.empty(scheduled.shape, np.bool_), 1 / self.cell.beams_per_sine
        limits = self.served_std * beam_sine, self.idle_std * beam_sine
        _mark_uncertain(self.tracks, scheduled, slack, *limits, stale)
        return stale

    def track(self, probe: Probe, scheduled: Array, effort: Array) -> None:
        """Whoever a sweep finds joins the local updates."""
        detected = self.sweep_for(probe, effort == SEARCH)
        refine_tracks(probe, self.tracks, self.cell, self._zoom, detected | (effort == UPDATE))


@kernel
def _mark_uncertain(
    tracks: Array, scheduled: Array, slack: Array, served_std: float, idle_std: float, out: Array
) -> None:
    """Mark the tracks whose sine has a larger standard deviation than its limit."""
    for row in range(len(tracks)):
        for k, track in enumerate(tracks[row]):
            limit = served_std if scheduled[row, k] else idle_std * slack[row, k]
            out[row, k] = track.sine.var > limit**2
