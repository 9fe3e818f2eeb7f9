"""The MU-MIMO station's knowledge: a sounding at every step, which arrives late."""

from collections import deque

from mumimo_envs.arrays import Array
from mumimo_envs.channels.csi import BaseStationCsi
from mumimo_envs.core.streams import Streams
from mumimo_envs.mu_mimo.config import MuMimoConfig


class LateCsi:
    """At step t the station has the soundings up to t − `csi_delay`, and predicts h(t) from them.

    Until `csi_delay` steps have passed, it measures the episode's first channel at every step.
    """

    def __init__(self, config: MuMimoConfig) -> None:
        self._csi = BaseStationCsi(config.csi_predictor, config.csi_error_db)
        self._delay = config.csi_delay

    def reset(self, streams: Streams) -> None:
        """Start new episodes."""
        self._csi.reset(streams)
        self._on_the_way: deque[Array] = deque()

    def estimate(self, channel: Array) -> Array:
        """Take this step's (rows, users, antennas) complex64 channel, and return its estimate."""
        self._on_the_way.append(channel[:, :, None].copy())  # A view would keep its block alive.
        if len(self._on_the_way) <= self._delay:
            # Repeats would teach the predictor that the channel stands still.
            return self._csi.measure(self._on_the_way[0])[:, :, 0]
        self._csi.sound_channel(self._on_the_way.popleft())
        return self._csi.estimate(self._delay)[:, :, 0]
