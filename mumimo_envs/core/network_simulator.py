"""A simulator whose rows are cells, as the adapters' simulator of whole networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.actions import list_action_shapes
from mumimo_envs.core.cells import (
    CELL_PREFIX,
    CELL_REWARD,
    join_action_space,
    stack_observation,
    stack_observation_space,
)
from mumimo_envs.core.simulator import Simulator
from mumimo_envs.core.streams import CellEpisode, Episode
from mumimo_envs.core.traces import Histogram
from mumimo_envs.phy.fairness import compute_jain_index


class NetworkSimulator:
    """Each row is `num_cells` successive rows of `cells`. `Simulator` documents the members.

    The reward and the scalars of `info` are means over the cells. The exceptions are `fairness`,
    which is over all users, `violation`, and those that `Simulator.pool_info` returns.
    """

    def __init__(self, cells: Simulator[Any]) -> None:
        self.cells, self.config, self._cell_count = cells, cells.config, cells.config.num_cells
        self.rows = cells.rows // self._cell_count
        self.action_space = join_action_space(cells.action_space, self._cell_count)
        self.action_shapes = list_action_shapes(self.config, self._cell_count)

    @property
    def steps(self) -> int:
        return self.cells.steps

    @property
    def traced_steps(self) -> list[Arrays] | None:
        """These keep a row for each cell."""
        return self.cells.traced_steps

    @traced_steps.setter
    def traced_steps(self, steps: list[Arrays] | None) -> None:
        self.cells.traced_steps = steps

    def read_histograms(self) -> dict[str, Histogram]:
        return {
            key: Histogram(values, stack_observation(counts, self._cell_count).sum(axis=1))
            for key, (values, counts) in self.cells.read_histograms().items()
        }

    def observation_space(self) -> Any:
        return stack_observation_space(self.cells.observation_space(), self._cell_count)

    def reset(self, episodes: Sequence[Episode]) -> Arrays:
        names = [
            CellEpisode(episode.seed, episode.split, episode.index, cell)
            for episode in episodes
            for cell in range(self._cell_count)
        ]
        return stack_observation(self.cells.reset(names), self._cell_count)

    def step(self, action: Array) -> tuple[Arrays, Array, Arrays]:
        observation, cell_reward, cell_info = self.cells.step(action.reshape(self.cells.rows, -1))
        pooled = self.cells.pool_info()
        pooled["fairness"] = compute_jain_index(self._join(self.cells.total_rates))
        info = self._join_info(cell_info, cell_reward, pooled)
        reward = info[CELL_REWARD].mean(axis=1)
        return stack_observation(observation, self._cell_count), reward, info

    def reset_info(self) -> Arrays:
        return self._join_info(self.cells.reset_info(), np.zeros(self.cells.rows), {})

    def action_masks(self) -> Array:
        return self._join(self.cells.action_masks())

    def picture(self, row: int) -> Array:
        return self.cells.picture(row * self._cell_count)

    def _join(self, values: Array) -> Array:
        return values.reshape(self.rows, -1)

    def _join_info(self, cell_info: Arrays, cell_reward: Array, pooled: Arrays) -> Arrays:
        info = {CELL_REWARD: self._join(cell_reward)}
        for key, values in cell_info.items():
            joined = info[CELL_PREFIX + key if values.ndim == 1 else key] = self._join(values)
            if key in pooled:
                info[key] = pooled[key]
            elif values.ndim == 1:
                info[key] = joined.any(axis=1) if values.dtype == bool else joined.mean(axis=1)
        return info
