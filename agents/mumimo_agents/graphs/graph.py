"""What a system tells a network: how to read an observation, and how to act on the outputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig


class Nodes(NamedTuple):
    """A batch of graphs with one node for each user."""

    #: (rows, features, users) float32, centred and of about unit size.
    features: Array
    #: (rows, users, users) float32: [j, i] is the weight of j in i's neighbourhood.
    edges: Array | None = None
    #: (rows, users) mask of who counts in the mean over users. None: everyone.
    active: Array | None = None

    def as_observation(self, prefix: str = "") -> Arrays:
        """Return copies with the nodes on the second axis, as `NodeNetwork.forward` takes them.

        Args:
            prefix: Put before each key.
        """
        features = self.features.swapaxes(1, 2)
        active = np.ones(features.shape[:2], np.bool_) if self.active is None else self.active
        arrays = {"features": features, "active": active}
        if self.edges is not None:
            arrays["edges"] = self.edges.swapaxes(1, 2)
        return {prefix + key: values.copy(order="K") for key, values in arrays.items()}


class Graph[C: SystemConfig = SystemConfig](ABC):
    """Name one in a system's `Profile.graph`. Its constructor's keywords are policy options.

    Nothing here may depend on the number of users or antennas, so that weights fit any size.
    """

    #: The name of each of `Nodes.features`. A list that changes no longer fits older weights.
    features: tuple[str, ...]
    #: The system's observation keys, read or not. Any other key becomes further features.
    keys: tuple[str, ...] = ()
    #: How many numbers the network gives each user.
    outputs: int = 1
    has_edges: bool = False
    #: True: `act` only ranks the users, so adding one number to all their outputs changes nothing.
    is_ranking: bool = False

    def adopt_keys(self, names: Collection[str]) -> None:  # noqa: B027
        """Extend `keys`, `features` and `outputs` for those of these keys that options add.

        It is called first. The names are stored with a network, so its sizes never change.

        Args:
            names: The keys of the environment's observation.
        """

    def reset(self, config: C, rows: int) -> None:
        """Start `rows` episodes, and any memory of them.

        Args:
            config: The environment's options.
            rows: The number of episodes in the batch.
        """
        self.config, self.rows = config, rows

    @abstractmethod
    def read(self, observation: Arrays) -> Nodes:
        """The network's input. It is called once in each step, before `act`.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """

    @abstractmethod
    def act(self, observation: Arrays, outputs: Array) -> Array:
        """The action for (rows, outputs, users) outputs. An untrained network's are all 0.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
            outputs: The network's output for each user.
        """

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:  # noqa: B027
        """Remember the step just taken, as `Agent.observe` does.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
            reward: (rows,), in the environment's unit.
            info: The step's `info` by key, less what no base station could know.
        """

    def memory_bytes(self, config: C, rows: int) -> int:
        """An upper estimate for a batch: a few copies of the features, channels and edges.

        Args:
            config: The environment's options.
            rows: The number of episodes in the batch.
        """
        per_entry = 8 * len(self.features) + 12 * config.num_antennas
        edges = 3 * config.num_users**2 if self.has_edges else 0
        return 4 * rows * (config.action_choices.size * per_entry + edges)
