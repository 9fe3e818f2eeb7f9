"""A network of cells as a PettingZoo `ParallelEnv`. PettingZoo is an extra."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector.utils import iterate
from pettingzoo import ParallelEnv

from mumimo_envs.arrays import Array
from mumimo_envs.core.actions import as_action, list_action_shapes
from mumimo_envs.core.adapter import RENDERING
from mumimo_envs.core.cell_batch import CellBatch
from mumimo_envs.core.make import Environment, is_native, make_batch
from mumimo_envs.core.options import Fraction, build, options
from mumimo_envs.errors import MumimoError


@options
class _Settings:
    neighbour_weight: Fraction


class CellParallelEnv(ParallelEnv[str, Any, Any]):  # type: ignore[misc]
    """The agents are `cell_0`, `cell_1` and so on. `parallel_env` describes the arguments."""

    def __init__(
        self,
        env: Environment,
        neighbour_weight: float,
        render_mode: str | None,
        env_options: Mapping[str, Any],
    ) -> None:
        settings = build(_Settings, {"neighbour_weight": neighbour_weight}, "option")
        networks = make_batch(env, 1, env_options, render_mode=render_mode)
        cells = self._cells = CellBatch(networks, settings.neighbour_weight)
        self.metadata = {**RENDERING, "name": "mumimo_cells"}
        self.render_mode = render_mode
        self.possible_agents = [f"cell_{index}" for index in range(cells.num_envs)]
        self.agents: list[str] = []
        # Each agent has its own objects, so that seeding one's space leaves the others alone.
        self.observation_spaces, self.action_spaces = (
            {agent: copy.deepcopy(space) for agent in self.possible_agents}
            for space in (cells.single_observation_space, cells.single_action_space)
        )
        self.state_space = spaces.flatten_space(cells.observation_space)
        self._observation: Any = None

    @property
    def config(self) -> Any:
        """The system's options."""
        return self._cells.config

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """The same object in every call."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """The same object in every call."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start the episode that `gym.make` starts. `options` may name its `split` and `episode`.

        Other keys are ignored, as PettingZoo's API test requires.
        """
        names = {key: v for key, v in (options or {}).items() if key in ("split", "episode")}
        observation, info = self._cells.reset(seed=seed, options=names)
        self.agents = list(self.possible_agents)
        return self._observe(observation), self._split_info(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Take an action for every cell. All agents end together."""
        if not self.agents:
            raise ResetNeeded("No episode is running. Call reset() before step().")
        if set(actions) != set(self.agents):
            names = ", ".join(sorted(map(str, set(actions) ^ set(self.agents))))
            raise MumimoError(
                f"Give an action for each agent from cell_0 to {self.agents[-1]}. These are "
                f"missing or unknown: {names}."
            )
        cells = self._cells
        is_unwrapped, shape = is_native(cells.networks), cells.single_action_space.shape
        shapes = list_action_shapes(cells.config) if is_unwrapped else [shape or ()]
        rows = [as_action(actions[agent], *shapes).ravel() for agent in self.agents]
        if len({row.size for row in rows}) > 1:
            raise MumimoError("All agents' actions must have the same number of entries.")
        observation, *values, info = cells.step(np.stack(rows))
        rewards, terminated, truncated = (self._name(array.tolist()) for array in values)
        if values[1].any() or values[2].any():
            self.agents = []
        return self._observe(observation), rewards, terminated, truncated, self._split_info(info)

    def state(self) -> Array:
        """All cells' observations as one vector of `state_space`, for a central critic."""
        if self._observation is None:
            raise ResetNeeded("There is no state yet. Call reset() first.")
        return np.asarray(spaces.flatten(self._cells.observation_space, self._observation))

    def render(self) -> Array | None:
        """An RGB picture of the last step, if `render_mode` is "rgb_array"."""
        return self._cells.picture(0) if self.render_mode else None

    def close(self) -> None:
        """Close the environment."""
        self._cells.close()

    def _observe(self, observation: Any) -> dict[str, Any]:
        self._observation = copy.deepcopy(observation)  # An agent may change its own in place.
        return self._name(iterate(self._cells.observation_space, observation))

    def _split_info(self, info: Mapping[str, Array]) -> dict[str, Any]:
        columns = (values.tolist() if values.ndim == 1 else values for values in info.values())
        return self._name(dict(zip(info, row, strict=True)) for row in zip(*columns, strict=True))

    def _name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
