"""Between the arrays of a network of cells and those of its cells. This loads no simulator.

A system is a network if its config's `num_cells` is above 1. Its observation has a leading axis
of cells, and its action is the cells' actions in a row. In `info`, users are numbered cell by
cell, and `cell_KEY` holds each cell's value of the scalar `KEY`. Splitting gives a *cell row* for
each cell: row `network · num_cells + cell`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig

CELL_PREFIX = "cell_"
CELL_REWARD = f"{CELL_PREFIX}reward"


def stack_observation_space(space: Any, cell_count: int) -> Any:
    """A network's observation space, from a cell's `Box` or `Dict` of boxes."""
    if isinstance(space, Dict):
        return Dict({key: stack_observation_space(box, cell_count) for key, box in space.items()})
    low, high = (np.stack([bound] * cell_count) for bound in (space.low, space.high))
    return Box(low, high, dtype=space.dtype)


def join_action_space(space: Any, cell_count: int) -> Any:
    """A network's action space, from a cell's flat or `Discrete` one."""
    if isinstance(space, Box):
        low, high = (np.tile(bound, cell_count) for bound in (space.low, space.high))
        return Box(low, high, dtype=space.dtype.type)
    if isinstance(space, MultiBinary):
        return MultiBinary(cell_count * space.shape[0])
    choices = space.nvec if isinstance(space, MultiDiscrete) else space.n
    return MultiDiscrete(np.tile(choices, cell_count))


class CellSplitter:
    """Splits a network's arrays into cell rows, under any wrappers that keep its layout.

    An observation key without an axis of cells, which a wrapper has added, goes to every cell.

    Attributes:
        observation_space, action_space: Those of one cell.
    """

    def __init__(self, config: SystemConfig, observation_space: Any, action_space: Any) -> None:
        """The spaces are one network's, and `can_split` must accept them."""
        self.cell_count, self._user_count = config.num_cells, config.num_cells * config.num_users
        boxes = _get_boxes(observation_space)
        self._shared_keys = {k for k, box in boxes.items() if not _has_cell_axis(box, config)}
        boxes |= {
            key: Box(box.low[0], box.high[0], dtype=box.dtype)
            for key, box in boxes.items()
            if key not in self._shared_keys
        }
        self.observation_space = Dict(boxes) if isinstance(observation_space, Dict) else boxes[""]
        size, self.action_space = action_space.shape[0] // self.cell_count, action_space
        if isinstance(action_space, Box):
            low, high = action_space.low[:size], action_space.high[:size]
            self.action_space = Box(low, high, dtype=action_space.dtype.type)
        elif isinstance(action_space, MultiDiscrete):
            self.action_space = MultiDiscrete(action_space.nvec[:size])
        else:
            self.action_space = MultiBinary(size)

    @staticmethod
    def can_split(config: SystemConfig | None, observation_space: Any, action_space: Any) -> bool:
        """Whether these are the spaces of a network, and no wrapper has mixed its cells."""
        if config is None or config.num_cells == 1:
            return False
        return (
            any(_has_cell_axis(box, config) for box in _get_boxes(observation_space).values())
            and isinstance(action_space, Box | MultiBinary | MultiDiscrete)
            and len(action_space.shape) == 1
            and action_space.shape[0] % config.num_cells == 0
        )

    def split_observation(self, observation: Any) -> Any:
        """(networks, cells, ...) arrays as (cell rows, ...)."""
        if not isinstance(observation, Mapping):
            return observation.reshape(-1, *observation.shape[2:])
        return {
            key: np.repeat(values, self.cell_count, axis=0)
            if key in self._shared_keys
            else values.reshape(-1, *values.shape[2:])
            for key, values in observation.items()
        }

    def split_flat(self, values: Array) -> Array:
        """(networks, cells · n) actions, masks or users' values as (cell rows, n)."""
        return values.reshape(len(values) * self.cell_count, -1)

    def join_actions(self, actions: Array) -> Array:
        """(cell rows, ...) actions as (networks, entries)."""
        return np.reshape(actions, (len(actions) // self.cell_count, -1))

    def split_info(self, info: Mapping[str, Any]) -> Arrays:
        """Each cell's own `info`, without masks, the reward, or what describes the network."""
        cell_info = {}
        for key, values in info.items():
            shape = () if key == CELL_REWARD else getattr(values, "shape", ())[1:]
            if key.startswith(CELL_PREFIX) and shape == (self.cell_count,):
                cell_info[key.removeprefix(CELL_PREFIX)] = values.reshape(-1)
            elif shape == (self._user_count,):
                cell_info[key] = self.split_flat(values)
        return cell_info


def stack_observation(observation: Any, cell_count: int) -> Any:
    """(cell rows, ...) arrays as (networks, cells, ...)."""
    if isinstance(observation, Mapping):
        return {key: stack_observation(values, cell_count) for key, values in observation.items()}
    return observation.reshape(-1, cell_count, *observation.shape[1:])


def _get_boxes(space: Space[Any]) -> dict[str, Any]:
    return dict(space.spaces) if isinstance(space, Dict) else {"": space}


def _has_cell_axis(space: Space[Any], config: SystemConfig) -> bool:
    return isinstance(space, Box) and len(space.shape) > 1 and space.shape[0] == config.num_cells
