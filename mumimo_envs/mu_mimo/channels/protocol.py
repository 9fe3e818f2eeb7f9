"""What the MU-MIMO simulator asks of a channel model."""

from typing import Protocol

from mumimo_envs.arrays import Array
from mumimo_envs.core.streams import Streams
from mumimo_envs.mu_mimo.config import MuMimoConfig


class ChannelSource(Protocol):
    """The channels of a batch of episodes.

    A source may also keep `distance_m`, of shape (rows, users), for the picture to show.
    """

    def reset(self, config: MuMimoConfig, streams: Streams) -> None:
        """Start `streams.rows` episodes. Draw only from `streams`, so that a seed fixes them.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
        """

    def next(self) -> Array:
        """The coming step's channels: (rows, users, antennas) complex, in noise amplitudes."""
