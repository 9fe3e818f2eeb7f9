"""The native `gymnasium.vector.VectorEnv` of every system."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.actions import as_action
from mumimo_envs.core.adapter import RENDERING, Adapter
from mumimo_envs.core.episodes import choose_episodes
from mumimo_envs.core.row_attributes import RowAttributes
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError, make_unknown_name_error

_MODES = {mode.value: mode for mode in AutoresetMode}


class SchedulingVectorEnv(Adapter, RowAttributes, VectorEnv[Arrays, Array, Array]):
    """`num_envs` episodes in one simulator. They share a horizon, so they all end together.

    Row i under `reset(seed=s)` plays the episodes of a single environment seeded `s + i`.
    """

    single_observation_space: Any
    metadata = {**RENDERING, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        system: Any,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        disable_env_checker: bool | None = None,  # Gymnasium passes it, but checks only an Env.
        **options: Any,
    ) -> None:
        for name, value in (("num_envs", num_envs), ("max_episode_steps", max_episode_steps)):
            if value is not None and (not np.issubdtype(type(value), np.integer) or value < 1):
                raise MumimoError(f"{name} must be a whole number from 1 up, not {value!r}.")
        if not isinstance(autoreset_mode, AutoresetMode) and autoreset_mode not in _MODES:
            raise make_unknown_name_error("autoreset_mode", autoreset_mode, _MODES)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**RENDERING, "autoreset_mode": self.autoreset_mode}
        self.num_envs = int(num_envs)
        super().__init__(system, self.num_envs, render_mode, options)
        self._action_shapes = [(self.num_envs, *shape) for shape in self._simulator.action_shapes]
        self.single_action_space = self._simulator.action_space
        self.single_observation_space = self._simulator.observation_space()
        self.max_episode_steps = max_episode_steps
        self._ordered: list[Episode] = []
        self._reset_next = False

    # Scoring never reads these two, and they take as long to build as a small simulator.
    @cached_property
    def action_space(self) -> Any:  # type: ignore[override]
        """The actions of all rows."""
        return batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        """The observations of all rows."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Arrays, dict[str, Any]]:
        """Start an episode in every row. `options` may name the `split` and `episode` indices."""
        self._episodes = self._ordered or choose_episodes(
            self.num_envs, self._episodes, seed, options, self._get_default_seed
        )
        self._ordered = []
        if seed is not None:
            VectorEnv.reset(self, seed=int(self._episodes[0].seed))
        self._reset_next = False
        self._simulator = simulator = self._next_simulator
        return simulator.reset(self._episodes), self._with_masks(simulator.reset_info())

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        """Serve each row's requests, and reset as `autoreset_mode` says."""
        row_count, simulator = self.num_envs, self._simulator
        actions = as_action(actions, *self._action_shapes).reshape(row_count, -1)
        if self._reset_next:
            observation, info = self.reset()
            return (
                observation,
                np.zeros(row_count),
                self._make_flags(False),
                self._make_flags(False),
                info,
            )
        observation, reward, values = simulator.step(actions)
        ended = simulator.steps == simulator.config.horizon
        cut_short = self.max_episode_steps is not None and simulator.steps >= self.max_episode_steps
        terminated = ended and not self.system.truncates
        truncated = cut_short or (ended and self.system.truncates)
        info = self._with_masks(values)
        if terminated or truncated:
            self._reset_next = self.autoreset_mode is AutoresetMode.NEXT_STEP
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                final = np.fromiter(iterate(self.observation_space, observation), object)
                info = self._with_masks({"final_obs": final, "final_info": info})
                observation, first_info = self.reset()
                info |= first_info
        return observation, reward, self._make_flags(terminated), self._make_flags(truncated), info

    @property
    def episodes(self) -> list[Episode]:
        """The name of each row's current episode."""
        if not self._episodes:
            raise ResetNeeded("There is no episode yet. Call reset() first.")
        return list(self._episodes)

    def episode_streams(self, purpose: str) -> Streams:
        """New generators for a vector wrapper: each row's `episode_generator(purpose)`."""
        return Streams.of(self.episodes, f"wrapper/{purpose}")

    def order_episodes(self, episodes: Sequence[Episode]) -> None:
        """Make the next reset start `episodes`, whatever the wrappers pass on to it."""
        self._ordered = list(episodes)

    def action_masks(self) -> Array:
        """For each row, which values of each entry of the action are allowed, flattened."""
        return self._simulator.action_masks()

    def picture(self, row: int) -> Array:
        """An RGB picture of one row's last step, whatever the `render_mode`."""
        return self._simulator.picture(row)

    def render(self) -> Any:
        """A picture of each row, if `render_mode` is "rgb_array"."""
        return tuple(map(self.picture, range(self.num_envs))) if self.render_mode else None

    def _make_flags(self, value: bool) -> Array:
        return np.ones(self.num_envs, np.bool_) if value else np.zeros(self.num_envs, np.bool_)

    def _with_masks(self, values: dict[str, Any]) -> dict[str, Any]:
        """Gymnasium pairs each info key with a `_key` mask of the rows that have it."""
        masks = np.ones((len(values), self.num_envs), dtype=np.bool_)
        return values | {f"_{key}": masks[i] for i, key in enumerate(values)}
