"""What `hierarchical`, `neighbour` and `kalman` share: the full search, and the rule for effort."""

from abc import abstractmethod

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Count, Fraction, NonNegative, Positive, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.protocol import Probe
from mumimo_envs.near_field.beam_training.tracking.pairs import Zoom, refine_tracks
from mumimo_envs.near_field.beam_training.tracking.sweep import Sweep
from mumimo_envs.near_field.beam_training.tracking.tracker import SEARCH, UPDATE, Tracker
from mumimo_envs.near_field.beam_training.tracking.tracks import make_tracks
from mumimo_envs.near_field.config import NearFieldConfig


@parameters
class SearchingTracker(Tracker):
    """A full search sweeps the sector with wide beams, once for all who are sought in a block."""

    #: The SNR that the faintest user gets from a sweep's beams, which sets their width.
    sweep_snr: Positive = 10.0
    #: The pairs of beams after a sweep are so wide that the angle's standard deviation is at most
    #: this share of a beam.
    width_std: Positive = 0.3
    #: They are never so wide that the user receives less than this linear SNR.
    least_snr: Positive = 16.0
    #: Distance is measured when the standard deviation of the wavefront's bend is above this.
    bend_std: Positive = 0.14

    #: The rule for effort. A served user is updated when its SINR falls to this share of the usual.
    dip: Fraction = 0.6
    #: Blocks between local updates of a lost user.
    poll_period: Count = 4
    #: How many of those may fail before it is searched for.
    patience: Count = 12
    #: The minimum number of blocks between searches.
    search_period: Count = 40
    #: The same while too few users are found.
    urgent_period: Count = 10
    #: A user with less than this share of the weakest served one's power is unlikely to be served
    #: soon.
    margin: NonNegative = 1.0
    #: Such a user waits this many times as long.
    neglect: Positive = 3.0

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Lay out the sweep."""
        super().reset(config, streams)
        self._sweep = Sweep(self.cell, self.sweep_snr, config.block_symbols)
        self._zoom = Zoom(self.width_std, self.least_snr, self.bend_std)

    @abstractmethod
    def is_stale(self, scheduled: Array, slack: Array) -> Array:
        """Mask of the users due for an update if they are not lost. `slack` is 1 or `neglect`.

        Args:
            scheduled: (rows, users) mask of the users that the agent picked.
            slack: (rows, users) factors on each user's waiting time.
        """

    def usual_effort(self, scheduled: Array) -> Array:
        """Update stale tracks, poll the lost, and search for all of them when one is overdue."""
        tracks = self.tracks
        slack, too_few = np.empty(tracks.shape), np.empty(len(tracks), np.bool_)
        limit = self.config.user_limit
        _fill_slack(tracks, scheduled, limit, self.margin, self.neglect, slack, too_few)
        stale, effort = self.is_stale(scheduled, slack), np.empty(tracks.shape, np.int64)
        periods = self.poll_period, self.search_period, self.urgent_period
        state = tracks, self.search_age, stale, slack, too_few
        _choose_efforts(*state, *periods, self.patience, self.dip, effort)
        return effort

    def sweep_for(self, probe: Probe, users: Array) -> Array:
        """Sweep the sector for the `users` mask, and return the mask of those found.

        Args:
            probe: Sends pilots and returns the reports.
            users: (rows, users) mask.
        """
        if not np.count_nonzero(users):
            return users
        self.search_age[users] = 0
        return self._sweep.search(probe, self.tracks, users, users)

    def find_afresh(self, probe: Probe, users: Array, needs_exact: Array) -> None:
        """Search for the `users` mask. One who is not found keeps its former place.

        Args:
            probe: Sends pilots and returns the reports.
            users: (rows, users) mask.
            needs_exact: (rows, users) mask of those whose tracks are refined after the sweep.
        """
        if not users.any():
            return
        tracks, previous = self.tracks, self.tracks.copy()
        blank = make_tracks(self.cell, 1, 1)[0, 0]
        for axis in ("sine", "nearness"):
            tracks[axis][users] = blank[axis]
        detected = self.sweep_for(probe, users)
        for axis in ("sine", "nearness"):
            tracks[axis][users & ~detected] = previous[axis][users & ~detected]
        refine_tracks(probe, tracks, self.cell, self._zoom, detected & needs_exact)


@kernel
def _fill_slack(
    tracks: Array,
    scheduled: Array,
    user_limit: int,
    margin: float,
    neglect: float,
    slack: Array,
    too_few: Array,
) -> None:
    """Fill each user's factor on its periods, and mark the rows that serve below `user_limit`."""
    for row in range(len(tracks)):
        served_count, weakest = 0, np.inf
        for k, track in enumerate(tracks[row]):
            if scheduled[row, k] and not track.misses:
                served_count, weakest = served_count + 1, min(weakest, track.clear_power)
        too_few[row] = served_count < user_limit
        for k, track in enumerate(tracks[row]):
            is_weak = 0 < track.clear_power < margin * weakest
            slack[row, k] = neglect if is_weak and not (scheduled[row, k] or too_few[row]) else 1.0


@kernel
def _choose_efforts(
    tracks: Array,
    search_age: Array,
    stale: Array,
    slack: Array,
    too_few: Array,
    poll_period: int,
    search_period: int,
    urgent_period: int,
    max_misses: int,
    dip: float,
    effort: Array,
) -> None:
    for row in range(len(tracks)):
        period, is_overdue = urgent_period if too_few[row] else search_period, False
        for k, track in enumerate(tracks[row]):
            if track.misses and (track.misses >= max_misses or not track.clear_power):
                is_overdue |= search_age[row, k] >= period * slack[row, k]
        for k, track in enumerate(tracks[row]):
            is_polled = track.clear_power > 0 and track.age >= poll_period * slack[row, k]
            is_due = (is_polled if track.misses else stale[row, k]) or track.sinr_change < dip
            effort[row, k] = SEARCH if track.misses and is_overdue else UPDATE * is_due
