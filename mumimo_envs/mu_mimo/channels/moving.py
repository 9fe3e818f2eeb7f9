"""The base of channel sources whose users move through the cell."""

from abc import ABC, abstractmethod

from mumimo_envs.arrays import Array
from mumimo_envs.core.streams import Streams
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.mu_mimo.mobility import Mobility

_ENTRIES_AHEAD = 2**16  # Small batches draw many steps at once, to spread each call's fixed cost.


class MovingUsers(ABC):
    """Mobility, path loss and shadowing. A subclass adds the small-scale fading."""

    #: Steps are drawn in multiples of this.
    step_multiple = 1

    def reset(self, config: MuMimoConfig, streams: Streams) -> None:
        """Drop the users. They have streams of their own, so drawing ahead changes nothing.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
        """
        self.config, self.streams = config, streams
        self._mobility = Mobility(config, streams.spawn())
        entries = streams.rows * config.num_users * config.num_antennas
        steps_ahead = min(max(_ENTRIES_AHEAD // entries, 1), config.horizon)
        self._steps = -(-steps_ahead // self.step_multiple) * self.step_multiple
        self._step = self._steps - 1

    def next(self) -> Array:
        """The coming step's channels: (rows, users, antennas) complex64."""
        self._step += 1
        if self._step == self._steps:
            self._distances_m, travel_m = self._mobility.walk(self._steps)
            self._channels = self.fade(self._mobility.amplitude(self._distances_m), travel_m)
            self._step = 0
        return self._channels[:, self._step]

    @property
    def distance_m(self) -> Array:
        """Each user's distance from the base station: (rows, users)."""
        return self._distances_m[:, self._step]

    @abstractmethod
    def fade(self, amplitude: Array, travel_m: Array) -> Array:
        """(rows, steps, users, antennas), from √(snr·β) and travel, each (rows, steps, users).

        Args:
            amplitude: Each user's large-scale gain, in noise amplitudes.
            travel_m: The sum of each user's moves so far, in metres.
        """
