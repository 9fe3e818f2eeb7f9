"""A batch of networks as a batch of their cells, for learners that share one policy among them."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from mumimo_envs.arrays import Array
from mumimo_envs.core.cells import CELL_REWARD, CellSplitter
from mumimo_envs.core.unwrapping import get_native_env, get_spaces, list_wrappers
from mumimo_envs.errors import MumimoError


class CellBatch(VectorEnv[Any, Any, Array]):
    """Each row is a cell, with one cell's spaces. `num_cells` successive rows are a network.

    A cell's reward is a weighted mean of all cells' rewards, in which its own has the weight 1 and
    each other has `neighbour_weight`. So 0 gives its own, and 1 the network's.

    Args:
        networks: A batch from `make_batch`, whose autoreset is disabled.
        neighbour_weight: From 0 to 1.
    """

    single_observation_space: Any

    def __init__(self, networks: Any, neighbour_weight: float = 0.0) -> None:
        config, spaces = networks.config, get_spaces(networks)
        if not CellSplitter.can_split(config, *spaces):
            raise MumimoError(
                "This environment's spaces have no axis of cells. Use one with several cells, "
                "such as MultiCellMUMIMO-v0, and no wrapper that flattens its observation."
            )
        self.networks, self.system, self.metadata = networks, networks.system, networks.metadata
        self.native_env, self.row_wrappers = get_native_env(networks), list_wrappers(networks)
        self._splitter, self._cell_count = CellSplitter(config, *spaces), config.num_cells
        self.num_envs = networks.num_envs * config.num_cells
        self.single_observation_space = self._splitter.observation_space
        self.single_action_space = self._splitter.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        total_weight = 1 + neighbour_weight * (config.num_cells - 1)
        self._network_share = neighbour_weight * config.num_cells / total_weight

    @property
    def config(self) -> Any:
        """The config of the current episodes."""
        return self.networks.config

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Of a `seed` or an `episode` for each row, a network takes that of its first cell."""
        options = {key: self._select_networks(value) for key, value in (options or {}).items()}
        observation, info = self.networks.reset(seed=self._select_networks(seed), options=options)
        return self._splitter.split_observation(observation), self._splitter.split_info(info)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Step every network."""
        observation, *values, info = self.networks.step(self._splitter.join_actions(actions))
        network_reward, terminated, truncated = (x.repeat(self._cell_count) for x in values)
        own_reward, share = info[CELL_REWARD].reshape(-1), self._network_share
        # A network that a wrapper has ended has no `info` of its own, and earns nothing.
        own_reward = np.where(info[f"_{CELL_REWARD}"].repeat(self._cell_count), own_reward, 0)
        reward = (1 - share) * own_reward + share * network_reward
        observation = self._splitter.split_observation(observation)
        return observation, reward, terminated, truncated, self._splitter.split_info(info)

    def action_masks(self) -> Array:
        """For each cell, which values of its action are allowed."""
        return self._splitter.split_flat(self.networks.action_masks())

    def picture(self, row: int) -> Array:
        """An RGB picture of this cell's network."""
        return self.networks.picture(row // self._cell_count)

    def close_extras(self, **keywords: Any) -> None:
        """Close the networks."""
        self.networks.close(**keywords)

    def _select_networks(self, value: Any) -> Any:
        return value[:: self._cell_count] if np.ndim(value) else value
