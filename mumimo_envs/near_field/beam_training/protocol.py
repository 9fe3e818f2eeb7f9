"""What the simulator asks of a beam trainer. Values are in units of the noise amplitude."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.config import NearFieldConfig


class Focus(NamedTuple):
    """Beams named by the points that they are focused on. The fields broadcast together."""

    #: Of the angle from broadside.
    sine: ArrayLike
    #: Infinite for a far-field beam, and negative for one that diverges.
    distance_m: ArrayLike
    #: The share of the array that sends, about its centre: ½ is twice as wide. 0 is no beam.
    aperture: ArrayLike = 1.0


#: n beams for all rows, or (rows, n), in one of three forms: codeword indices, with −1 for none;
#: a `Focus`; or complex vectors along a further axis of antennas, with zeros for none. The
#: simulator scales each vector to unit norm.
AnyBeams = ArrayLike | Focus


class Measurement(NamedTuple):
    """What came back from n probes."""

    #: (rows, n): the codewords that were sent, or 0…n − 1 for other beams, and −1 if not sent.
    codewords: Array
    #: (rows, users, n) complex64: hᴴd plus CN(0, 1) noise, and 0 where nothing was heard.
    values: Array


class Beams(NamedTuple):
    """A trainer's decision for one block."""

    #: (rows, users) beams in any form, and none for a user who is not to be served. No two
    #: users may have one codeword.
    codewords: Any
    #: (rows, users, users) complex: entry (i, j) estimates hᵢᴴdⱼ, for user j's beam dⱼ. With
    #: None, a precoder that needs it has it measured, at one pilot a beam.
    estimate: Array | None = None


class Probe(Protocol):
    """Sends pilots, at a symbol each."""

    def __call__(self, beams: AnyBeams, listeners: ArrayLike | None = None) -> Measurement:
        """Send pilots, and return the reports. A beam that has no listener is not sent.

        Args:
            beams: (n,) or (rows, n) codeword indices with −1 for none, a `Focus`, or (n, antennas)
                or (rows, n, antennas) complex vectors.
            listeners: (rows, users) or (rows, users, n) mask of who reports. None: all who are
                listening.
        """


class BeamTrainer(ABC):
    """Finds beams for a batch of episodes. Only `select` has to be written."""

    #: True makes probes free and noiseless, which no real station has. Say so in the name.
    oracle: ClassVar[bool] = False

    def observation_spaces(self, config: NearFieldConfig) -> dict[str, Box]:
        """The keys that `survey` adds to the observation, with one episode's spaces.

        Args:
            config: The environment's options.
        """
        return {}

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """The pilots and the reported values of its cheapest block that serves anyone.

        Args:
            config: The environment's options.
        """
        return 0, 0

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Start `streams.rows` episodes. Any randomness should come from `streams`.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
        """
        self.config, self.streams = config, streams

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Before scheduling: probe with all `eligible` users listening, and return the keys.

        Args:
            probe: Sends pilots and returns the reports.
            eligible: (rows, users) mask of the users who may be served.
        """
        return {}

    @abstractmethod
    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """After scheduling: probe with the (rows, users) mask listening, and choose the beams.

        Args:
            probe: Sends pilots and returns the reports.
            scheduled: (rows, users) mask of the users that the agent picked.
        """
