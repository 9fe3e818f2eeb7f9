"""A batch of separate Gymnasium environments, for whatever the native batch cannot stand for."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from mumimo_envs.arrays import Array
from mumimo_envs.core.episodes import choose_batch_episodes
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.streams import Episode
from mumimo_envs.core.system import System
from mumimo_envs.core.unwrapping import get_native_env, list_wrappers
from mumimo_envs.errors import BatchingError, MumimoError

_SHARED_ENV = (
    "The environment function returned the same environment twice, so episodes would overwrite "
    "each other. Create it inside the function, as in `lambda: MyWrapper(gym.make(...))`."
)


class SequentialVectorEnv(VectorEnv[Any, Any, Array]):
    """Each row is an environment with all its wrappers. Episodes are named as in the native batch.

    Gymnasium's `SyncVectorEnv` gives every row the same reset options, so it cannot name episodes.
    Rows may end at different steps. Under `SAME_STEP` such a row starts its next episode. Under
    `DISABLED` it waits: it keeps its last observation and flags, earns 0, and has no `info`.
    """

    single_observation_space: Any

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], mode: AutoresetMode) -> None:
        assert mode is not AutoresetMode.NEXT_STEP
        self.envs, first = envs, envs[0]
        self._base_envs: list[Any] = [env.unwrapped for env in envs]
        if len(set(map(id, self._base_envs))) < len(envs):
            raise BatchingError(_SHARED_ENV)
        self.num_envs, self.autoreset_mode = len(envs), mode
        self.metadata = {**first.metadata, "autoreset_mode": mode}
        self.spec, self.render_mode = first.spec, first.render_mode
        self.row_wrappers = list_wrappers(first)
        self.native_env = get_native_env(first)
        #: None for an environment that is none of this package's, and so is `config`.
        self.system: System | None = self.native_env and self.native_env.system
        self.single_action_space = first.action_space
        self.single_observation_space = first.observation_space
        self.action_space = batch_space(first.action_space, len(envs))
        self.observation_space = batch_space(first.observation_space, len(envs))
        self._episodes: list[Episode] = []
        #: Marks the environments that this batch reset last, in case another batch shares them.
        self._owner_token = object()

    @cached_property
    def config(self) -> Any:
        """The config of the current episodes. Raises `BatchingError` if rows differ in it."""
        if self.system is None:
            return None
        if not self._episodes:  # A wrapper may call `reconfigure` in its `reset`.
            self._reset_row(0, Episode(0))
            return self._base_envs[0].config
        first, *others = (env.config for env in self._base_envs)
        for name in (field.name for field in dataclasses.fields(first)):
            expected = getattr(first, name)
            for value in (getattr(config, name) for config in others):
                if value is not expected and as_json(value) != as_json(expected):
                    raise BatchingError(
                        f"The rows of one batch have {name}={as_json(expected)} and "
                        f"{name}={as_json(value)}, but an agent gets one config for all rows. To "
                        "train on several values of an option, use a preset with [[mix]] tables."
                    )
        return first

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode in every row. `options` may name the `split` and `episode` indices."""
        self._episodes = choose_batch_episodes(self, self._episodes, seed, options)
        observations, infos = zip(
            *map(self._reset_row, range(self.num_envs), self._episodes), strict=True
        )
        self._observations = list(observations)
        self._flags = [(False, False)] * self.num_envs  # Terminated, truncated.
        return stack_rows(self.single_observation_space, observations), _stack_infos(infos)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Step each row that has not ended."""
        if any(env.batch_owner_token is not self._owner_token for env in self._base_envs):
            raise MumimoError(_SHARED_ENV)
        rewards, flags, observations = np.zeros(self.num_envs), self._flags, self._observations
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        actions = convert_masks(actions, self.single_action_space)
        for row, action in enumerate(iterate(self.action_space, actions)):
            if not any(flags[row]):
                observations[row], reward, ended, cut, infos[row] = self.envs[row].step(action)
                rewards[row], flags[row] = float(reward), (ended, cut)
        validate_rewards(rewards)
        terminated, truncated = np.array(flags, np.bool_).T
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            for row in np.flatnonzero(terminated | truncated).tolist():
                final = {"final_obs": observations[row], "final_info": infos[row]}
                self._episodes[row], flags[row] = self._episodes[row].next(), (False, False)
                observations[row], info = self._reset_row(row, self._episodes[row])
                infos[row] = info | final
        observation = stack_rows(self.single_observation_space, observations)
        return observation, rewards, terminated, truncated, _stack_infos(infos)

    def action_masks(self) -> Array:
        """Each row's mask, from the outermost wrapper that has one."""
        return np.array([env.get_wrapper_attr("action_masks")() for env in self.envs])

    def picture(self, row: int) -> Array | None:
        """An RGB picture of one row's last step, if the environment is one of this package's."""
        return self._base_envs[row].picture() if self.system else None

    def render(self) -> Any:
        """What each row renders."""
        return tuple(env.render() for env in self.envs)

    def close_extras(self, **keywords: Any) -> None:
        """Close every row."""
        for env in self.envs:
            env.close()

    def _reset_row(self, row: int, episode: Episode) -> tuple[Any, dict[str, Any]]:
        vars(self).pop("config", None)
        self._base_envs[row].batch_owner_token = self._owner_token
        if self.system:
            self._base_envs[row].order_episode(episode)
        return self.envs[row].reset(seed=derive_wrapper_seed(episode))


def derive_wrapper_seed(episode: Episode) -> int:
    """The `seed` that wrappers get, so that one that seeds itself from it is paired."""
    return int(episode.generator("gymnasium").integers(2**32))


def convert_masks(actions: Any, space: gymnasium.Space[Any]) -> Any:
    """Agents return Boolean masks, where a wrapper expects the dtype of `space`."""
    is_mask = isinstance(actions, np.ndarray) and actions.dtype == np.bool_
    return actions.astype(space.dtype) if is_mask else actions


def validate_rewards(rewards: Array) -> None:
    """Raise unless every reward is finite. A mean would otherwise skip or hide the others."""
    if not np.isfinite(rewards).all():
        raise MumimoError(
            f"The environment returned reward={rewards[~np.isfinite(rewards)][0]}, which is not "
            "finite. Check the wrappers that change the reward."
        )


def stack_rows(space: Any, values: Sequence[Any]) -> Any:
    """One value of `space` for each row, as a new batch."""
    if isinstance(space, Dict):
        return {key: stack_rows(box, [v[key] for v in values]) for key, box in space.items()}
    # Several times faster than `concatenate`, which still reports values of the wrong shape.
    if isinstance(space, Box) and (batch := np.array(values, space.dtype)).shape[1:] == space.shape:
        return batch
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def _stack_infos(infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Gymnasium's layout: an array for each key, and a `_key` mask of the rows that have it.

    Gymnasium takes the type from the first row, where a 0 would round the others' fractions away.
    """
    stacked: dict[str, Any] = {}
    keys = {key: None for info in infos for key in info}
    for key, present in zip(keys, np.ones((len(keys), len(infos)), np.bool_), strict=True):
        values = [info[key] for info in infos if key in info]
        if len(values) < len(infos):
            present[:] = [key in info for info in infos]
        if key == "final_info":
            stacked[key] = _stack_infos([info.get(key, {}) for info in infos])
        elif key == "final_obs" or (numbers := _stack_numbers(values)) is None:
            stacked[key] = np.fromiter((info.get(key) for info in infos), object)
        elif len(values) == len(infos):
            stacked[key] = numbers
        else:
            stacked[key] = np.zeros((len(infos), *numbers.shape[1:]), numbers.dtype)
            stacked[key][present] = numbers
        stacked[f"_{key}"] = present
    return stacked


def _stack_numbers(values: list[Any]) -> Array | None:
    """None unless `values` are numbers, or arrays of one shape."""
    if not isinstance(values[0], int | float | complex | np.generic | np.ndarray):
        return None
    try:
        numbers = np.array(values)
    except ValueError:
        return None
    return numbers if numbers.dtype.kind in "biufc" else None
