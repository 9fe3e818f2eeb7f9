"""Hierarchical search, with no memory of where a user was."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.options import Count, Positive, parameters
from mumimo_envs.near_field.beam_training.protocol import Probe
from mumimo_envs.near_field.beam_training.tracking.searching import SearchingTracker
from mumimo_envs.near_field.beam_training.tracking.tracker import SEARCH


@parameters
class Hierarchical(SearchingTracker):
    """Finds each user afresh: wide beams from a central sub-array, narrower ones, then distance.

    Any effort is a full search. Between searches a user keeps its beam.

    It has the parameters of `SearchingTracker` too.
    """

    #: Blocks for which a served user keeps its beam.
    period: Count = 4
    least_snr: Positive = 10.0
    patience: Count = 8

    def is_stale(self, scheduled: Array, slack: Array) -> Array:
        """Only served users need beams."""
        return scheduled & (self.tracks["age"] >= self.period)

    def usual_effort(self, scheduled: Array) -> Array:
        """The sweep is most of the cost and everyone can hear it, so search for all or none."""
        requested = (super().usual_effort(scheduled) > 0) & scheduled
        return np.repeat(SEARCH * requested.any(axis=1, keepdims=True), scheduled.shape[1], axis=1)

    def track(self, probe: Probe, scheduled: Array, effort: Array) -> None:
        """Only the scheduled users go beyond the sweep. The others' tracks stay coarse."""
        self.find_afresh(probe, effort > 0, scheduled)
