"""The base of trainers that keep an estimate of where each user is."""

import math
from abc import abstractmethod

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import kernel
from mumimo_envs.core import spaces
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Focus, Probe
from mumimo_envs.near_field.beam_training.tracking.tracks import Cell, make_tracks, record_service
from mumimo_envs.near_field.config import NearFieldConfig

NO_EFFORT, UPDATE, SEARCH = range(3)
#: The observation keys of every tracker, each (users,).
TRACKER_KEYS = (
    *("angle_rad", "distance_m", "angle_std_rad", "distance_std_m"),
    *("heard_power", "heard_age", "clear_power", "misses", "sinr_change", "search_age"),
)


class Tracker(BeamTrainer):
    """Only `track` has to be written. It probes, and tells `locate` and `lose` what it found.

    The estimates become the observation, and each scheduled user is served with a beam focused
    on its own. Arrays are (rows, users).
    """

    def observation_spaces(self, config: NearFieldConfig) -> dict[str, Box]:
        """The keys that docs/reference/tracking.md lists."""
        users, right_angle = config.num_users, np.float32(np.pi / 2)
        angles = Box(-right_angle, right_angle, (users,), np.float32)
        return {key: spaces.magnitudes(users) for key in TRACKER_KEYS} | {"angle_rad": angles}

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Nobody has been found."""
        super().reset(config, streams)
        self.cell = Cell.of(config)
        self.tracks = make_tracks(self.cell, streams.rows, config.num_users)
        #: Blocks since the whole sector was last searched for each user, as if long ago at first.
        self.search_age = np.full(self.tracks.shape, 1000.0)

    @property
    def sine(self) -> Array:
        """Of each user's estimated angle."""
        return self.tracks["sine"]["value"]

    @property
    def distance_m(self) -> Array:
        """Each user's estimated distance."""
        return 1 / self.tracks["nearness"]["value"]

    def locate(
        self,
        users: Array,
        sine: ArrayLike,
        distance_m: ArrayLike,
        power: ArrayLike,
        sine_std: ArrayLike = 0.0,
        distance_std_m: ArrayLike = 0.0,
    ) -> None:
        """Record that the `users` mask was found there, with that power over the noise.

        Args:
            users: (rows, users) mask.
            sine: The sine of the angle from broadside.
            distance_m: The distance from the array's centre.
            power: The power of each user's best beam, over the noise power.
            sine_std: The standard deviation of `sine`.
            distance_std_m: The standard deviation of `distance_m`.
        """
        tracks, nearness = self.tracks, 1 / np.clip(distance_m, 1e-3, 1e4)
        for field, value in (
            (tracks["sine"]["value"], np.clip(sine, -0.999, 0.999)),
            (tracks["sine"]["var"], np.square(sine_std)),
            (tracks["nearness"]["value"], nearness),
            (tracks["nearness"]["var"], np.square(distance_std_m * nearness**2)),
            *((tracks[key], power) for key in ("heard_power", "clear_power")),
            *((tracks[key], 0.0) for key in ("age", "misses")),
            (tracks["sinr_change"], 1.0),
        ):
            np.copyto(field, value, where=users)

    def lose(self, users: Array, power: ArrayLike = 0.0) -> None:
        """Record that the `users` mask was probed and not found. Their estimates stay.

        Args:
            users: (rows, users) mask.
            power: The power of each user's best beam, over the noise power.
        """
        self.tracks["misses"] += users
        np.copyto(self.tracks["heard_power"], power, where=users)
        self.tracks["age"][users] = 0

    def hear_service(self, served: Array, sinrs: Array) -> None:
        """Learn what the last block's rates say. The agent sees those too, as `last_rate`.

        Args:
            served: (rows, users) mask of who was served.
            sinrs: (rows, users) linear SINRs.
        """
        record_service(self.tracks, self.cell, served, sinrs, self.search_age)

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Report the estimates, with no pilots."""
        tracks, polar = self.tracks, np.empty((4, *self.tracks.shape))
        _fill_polar_estimates(tracks, polar)
        return {
            "angle_rad": polar[0],
            "distance_m": polar[1],
            "angle_std_rad": polar[2],
            "distance_std_m": polar[3],
            "heard_power": tracks["heard_power"],
            "heard_age": tracks["age"],
            "clear_power": tracks["clear_power"],
            "misses": tracks["misses"],
            "sinr_change": tracks["sinr_change"],
            "search_age": self.search_age,
        }

    def usual_effort(self, scheduled: Array) -> Array:
        """The efforts under an agent that only picks users: update all, and at times search.

        Args:
            scheduled: (rows, users) mask of the users that the agent picked.
        """
        overdue = (self.tracks["misses"] > 0) & (self.search_age >= 25)
        self.search_age[overdue] = 0
        return np.where(overdue, SEARCH, UPDATE)

    @abstractmethod
    def track(self, probe: Probe, scheduled: Array, effort: Array) -> None:
        """After scheduling: spend each user's effort. Every eligible user can be probed.

        Args:
            probe: Sends pilots and returns the reports.
            scheduled: (rows, users) mask of the users that the agent picked.
            effort: (rows, users): 0 for no pilots, 1 for a local update, 2 for a full search.
        """

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Focus on the estimates."""
        return Beams(Focus(self.sine, self.distance_m))


@kernel
def _fill_polar_estimates(tracks: Array, out: Array) -> None:
    """Fill (4, rows, users) with the angle, the distance and their standard deviations."""
    for row in range(len(tracks)):
        for k, track in enumerate(tracks[row]):
            sine, distance_m = track.sine.value, 1 / track.nearness.value
            out[0, row, k], out[1, row, k] = math.asin(sine), distance_m
            out[2, row, k] = math.sqrt(track.sine.var / (1 - sine**2))
            out[3, row, k] = math.sqrt(track.nearness.var) * distance_m**2
