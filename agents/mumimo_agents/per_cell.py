"""An agent for one cell, as one copy for each cell of a network."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pickle import PicklingError
from typing import Any

import cloudpickle
import numpy as np

from mumimo_agents.agent import Agent
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.cells import CELL_REWARD, CellSplitter
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.core.unwrapping import get_spaces, list_wrapper_types
from mumimo_envs.errors import MumimoError


def adapt_to_cells(agent: Agent, config: SystemConfig | None, env: Any) -> Agent:
    """Return `agent` for an environment or a batch: as it is, or as a `PerCellAgent`."""
    if not CellSplitter.can_split(config, *get_spaces(env)):
        return agent
    agent.wrapper_types = list_wrapper_types(env)
    return agent if agent.controls_network(get_spaces(env)[0]) else PerCellAgent(agent)


def get_agent_kind(agent: Agent, config: SystemConfig | None) -> str:
    """What tables call a result of `adapt_to_cells`. It is empty for a single cell."""
    if config is None or config.num_cells == 1:
        return ""
    return "per cell" if isinstance(agent, PerCellAgent) else "central"


class PerCellAgent(Agent[SystemConfig]):
    """Gives each cell a row of `agent`, with only that cell's observation, reward and `info`.

    A sequential agent, which takes only one row, is copied for each cell instead.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self.is_sequential = agent, agent.is_sequential
        self._copies: list[Agent] = []

    def memory_bytes(self, config: SystemConfig, rows: int) -> int:
        """What the agent declares for all the cells."""
        return self._agent.memory_bytes(config, rows * config.num_cells)

    def measure_complexity(self, observation: Any) -> dict[str, float]:
        """That of one copy. It restarts the agent, so reset it afterwards."""
        self._agent.reset(self.config, self.streams.spawn())
        first_cell = _select_rows(self._splitter.split_observation(observation), slice(1))
        return self._agent.measure_complexity(first_cell)

    def attach(
        self,
        config: SystemConfig,
        observation_space: Any,
        action_space: Any,
        action_masks: Callable[[], Array] | None = None,
    ) -> None:
        """Show the agent the spaces of one cell."""
        splitter = self._splitter = CellSplitter(config, observation_space, action_space)
        count = config.num_cells if self.is_sequential else 1
        if len(self._copies) != count:
            self._copies = [_copy(self._agent) for _ in range(count) if count > 1] or [self._agent]
        #: The cell rows of each copy.
        self._rows = [slice(index, None, count) for index in range(count)]
        self.action_masks = action_masks
        for agent, rows in zip(self._copies, self._rows, strict=True):
            agent.wrapper_types = self.wrapper_types
            masks = action_masks and partial(self._get_action_masks, rows)
            agent.attach(config, splitter.observation_space, splitter.action_space, masks)

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Each cell gets a random stream of its own."""
        super().reset(config, streams)
        generators = [child for rng in streams.generators for child in rng.spawn(config.num_cells)]
        for agent, rows in zip(self._copies, self._rows, strict=True):
            agent.reset(config, Streams(generators[rows], streams.split))

    def act(self, observation: Any) -> Array:
        """The cells' actions in a row."""
        observation = self._splitter.split_observation(observation)
        actions = [
            np.asarray(agent.decide(_select_rows(observation, rows)))
            for agent, rows in zip(self._copies, self._rows, strict=True)
        ]
        row_count = self.streams.rows * self.config.num_cells // len(actions)
        if any(action.shape[:1] != (row_count,) for action in actions):
            raise MumimoError(
                f"This agent runs for each cell, so it must return {row_count} action(s), one for "
                f"each row of its observation, not an array of shape {actions[0].shape}. If it "
                "schedules the whole network, set is_central = True on it."
            )
        return self._splitter.join_actions(_interleave(actions))

    def observe(self, observation: Any, reward: Array, info: Arrays) -> None:
        """Replace the network's reward and `info` with each cell's own."""
        observation = self._splitter.split_observation(observation)
        cell_reward, cell_info = info[CELL_REWARD].reshape(-1), self._splitter.split_info(info)
        for agent, rows in zip(self._copies, self._rows, strict=True):
            agent.observe(*(_select_rows(x, rows) for x in (observation, cell_reward, cell_info)))

    def _get_action_masks(self, rows: slice) -> Array:
        return self._splitter.split_flat(self.action_masks())[rows]


def _select_rows(values: Any, rows: slice) -> Any:
    if isinstance(values, dict):
        return {key: _select_rows(item, rows) for key, item in values.items()}
    return np.ascontiguousarray(values[rows])


def _interleave(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    return np.stack(arrays, axis=1).reshape(-1, *arrays[0].shape[1:])


def _copy(agent: Agent) -> Agent:
    """A deep copy, with the closures of its functions and the globals of their own modules."""
    functions = (getattr(value, "func", value) for value in vars(agent).values())
    modules = {inspect.getmodule(item) for item in functions if inspect.isfunction(item)}
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in modules:
            if module and module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.loads(cloudpickle.dumps(agent))
        except (TypeError, PicklingError) as error:
            raise MumimoError(
                "This agent may keep state, so each cell needs its own copy, but copying failed: "
                f"{error}. Write it as a subclass of mumimo_agents.Agent, whose rows are the cells."
            ) from None
