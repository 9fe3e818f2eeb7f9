"""What a wrapper does, written once for a batch. Single and vector wrappers both apply it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from mumimo_envs.arrays import Array
from mumimo_envs.core import cells
from mumimo_envs.core.actions import as_action
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError


class Recoding:
    """Changes the form of observations or actions. Every array's first axis is the row."""

    #: If set, it gets each step as `Agent.observe` does, before `observation` is called.
    observe: Callable[[Any, Array, dict[str, Any]], None] | None = None

    def __init__(self, inner: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """`inner` is the unwrapped environment, and the spaces are those of one row."""
        if not isinstance(getattr(inner, "config", None), SystemConfig):
            raise MumimoError(
                f"These wrappers need a scheduling environment, not {type(inner).__name__}. Under "
                "SyncVectorEnv or AsyncVectorEnv, wrap each environment on its own."
            )
        self.inner: Any = inner
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, streams: Streams) -> None:
        """Start `streams.rows` episodes of an agent that applies this recoding itself."""

    def observation(self, observation: Any) -> Any:
        """What the learner sees, from what the wrapped environment shows."""
        return observation

    def action(self, action: Any) -> Any:
        """What the wrapped environment gets, from what the learner chose."""
        return action

    def convert_masks(self, masks: Array) -> Array:
        """The wrapped environment's `action_masks`, for this action space."""
        return masks


def build_recoding(make_recoding: Callable[..., Recoding], inner: Any, *spaces: Any) -> Recoding:
    """`make_recoding(inner, *spaces)`, applied to each cell if the spaces are a network's."""
    config = getattr(inner, "config", None)
    if isinstance(config, SystemConfig) and cells.CellSplitter.can_split(config, *spaces):
        return _PerCellRecoding(make_recoding, inner, *spaces)
    return make_recoding(inner, *spaces)


class _PerCellRecoding(Recoding):
    """The recoded network again has an axis of cells, and its cells' actions in a row."""

    def __init__(self, make_recoding: Callable[..., Recoding], inner: Any, *spaces: Any) -> None:
        super().__init__(inner, *spaces)
        splitter = self._splitter = cells.CellSplitter(inner.config, *spaces)
        cell_spaces, count = (
            (splitter.observation_space, splitter.action_space),
            splitter.cell_count,
        )
        cell = self._cell = make_recoding(_CellRows(inner, splitter), *cell_spaces)
        if cell.observation_space is not splitter.observation_space:
            self.observation_space = cells.stack_observation_space(cell.observation_space, count)
        if cell.action_space is not splitter.action_space:
            self.action_space = cells.join_action_space(cell.action_space, count)
        if cell.observe:
            self.observe = self._pass_step

    def observation(self, observation: Any) -> Any:
        recoded = self._cell.observation(self._splitter.split_observation(observation))
        return cells.stack_observation(recoded, self._splitter.cell_count)

    def action(self, action: Any) -> Any:
        if self._cell.action_space is self._splitter.action_space:
            return action
        action = as_action(action, (len(action), *(self.action_space.shape or ())))
        cell_actions = action.reshape(-1, *(self._cell.action_space.shape or ()))
        return self._splitter.join_actions(self._cell.action(cell_actions))

    def convert_masks(self, masks: Array) -> Array:
        return self._cell.convert_masks(self._splitter.split_flat(masks)).reshape(len(masks), -1)

    def _pass_step(self, observation: Any, reward: Array, info: dict[str, Any]) -> None:
        assert self._cell.observe
        splitter, cell_reward = self._splitter, info[cells.CELL_REWARD].reshape(-1)
        self._cell.observe(
            splitter.split_observation(observation), cell_reward, splitter.split_info(info)
        )


class _CellRows:
    """What a cell's recoding reads of the environment."""

    def __init__(self, inner: Any, splitter: cells.CellSplitter) -> None:
        self._inner, self._splitter = inner, splitter

    @property
    def config(self) -> Any:
        return self._inner.config

    def action_masks(self) -> Array:
        return self._splitter.split_flat(np.atleast_2d(self._inner.action_masks()))
