"""The kinds of traffic: when packets come, and how large they are."""

from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from mumimo_envs.arrays import Array
from mumimo_envs.traffic.config import TrafficConfig


class Packets(NamedTuple):
    """Three arrays with one entry for each packet, in any order."""

    #: From 0, among the users who have this kind of traffic.
    user: Array
    time_ms: Array
    bits: Array


class TrafficGenerator(Protocol):
    """The packets of some of one episode's users."""

    #: How long a packet may take, unless the option of this name says otherwise.
    delay_budget_ms: float

    def reset(
        self, config: TrafficConfig, users: int, offered_mbps: float, rng: np.random.Generator
    ) -> None:
        """Start an episode. Draw only from `rng`, so that a seed fixes the packets."""

    def packets(self, start_ms: float, end_ms: float) -> Packets:
        """The packets of this span, which follows the last one. Later ones may come early."""


class _Stream:
    """What the built-in generators keep."""

    def reset(
        self, config: TrafficConfig, users: int, offered_mbps: float, rng: np.random.Generator
    ) -> None:
        """Start an episode."""
        self.config, self.users, self.offered_mbps, self.rng = config, users, offered_mbps, rng


class Xr(_Stream):
    """Video frames for extended reality, after 3GPP TR 38.838.

    Frames come at a fixed rate from a uniform phase. Their times and sizes have truncated Gaussian
    noise.
    """

    delay_budget_ms = 10.0

    def reset(
        self, config: TrafficConfig, users: int, offered_mbps: float, rng: np.random.Generator
    ) -> None:
        """Draw each user's phase."""
        super().reset(config, users, offered_mbps, rng)
        self._phase, self._frames = rng.random((users, 1)), 0

    def packets(self, start_ms: float, end_ms: float) -> Packets:
        """Every frame that jitter could bring before `end_ms`."""
        config, period_ms = self.config, 1e3 / self.config.frames_per_second
        frames = np.arange(self._frames, int((end_ms + config.max_jitter_ms) / period_ms) + 1)
        self._frames += len(frames)
        due_ms = ((frames + self._phase) * period_ms).ravel()
        jitter_ms = self._draw_noise(config.jitter_ms, config.max_jitter_ms, len(due_ms))
        size = 1 + self._draw_noise(config.size_spread, config.max_size_spread, len(due_ms))
        bits = size * (1e3 * self.offered_mbps * period_ms)
        return Packets(np.arange(self.users).repeat(len(frames)), due_ms + jitter_ms, bits)

    def _draw_noise(self, deviation: float, bound: float, count: int) -> Array:
        """Gaussian values truncated at ±`bound`, by inverting the distribution."""
        tail = NormalDist(0, deviation).cdf(-bound) if deviation else 0.5
        return (deviation * ndtri(self.rng.uniform(tail, 1 - tail, count))).clip(-bound, bound)


class Ftp(_Stream):
    """Files of one size that arrive as a Poisson process: 3GPP's FTP model 3."""

    delay_budget_ms = 300.0

    def packets(self, start_ms: float, end_ms: float) -> Packets:
        """A Poisson number of files, each at a uniform time and for a uniform user."""
        bits, rng = 8e6 * self.config.file_megabytes, self.rng
        count = rng.poisson(self.users * 1e3 * self.offered_mbps * (end_ms - start_ms) / bits)
        times_ms = rng.uniform(start_ms, end_ms, count)
        return Packets(rng.integers(self.users, size=count), times_ms, np.full(count, bits))


class FullBuffer(_Stream):
    """An endless queue with no deadline. Its bits count as soon as they are delivered."""

    delay_budget_ms = np.inf

    def packets(self, start_ms: float, end_ms: float) -> Packets:
        """There are no packets."""
        return Packets(*np.zeros((3, 0), dtype=np.int64))


TRAFFIC_GENERATORS = {"xr": Xr, "ftp": Ftp, "full-buffer": FullBuffer}
