"""A user's vector wrappers over the native batch, with the interface of `SequentialVectorEnv`."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from mumimo_envs.arrays import Array
from mumimo_envs.core.episodes import choose_batch_episodes
from mumimo_envs.core.gym_env import SchedulingEnv
from mumimo_envs.core.sequential_env import (
    SequentialVectorEnv,
    convert_masks,
    derive_wrapper_seed,
    validate_rewards,
)
from mumimo_envs.core.streams import Episode
from mumimo_envs.core.system import System
from mumimo_envs.core.unwrapping import get_native_env, get_spaces, get_vector_attr, list_wrappers
from mumimo_envs.core.vector_env import SchedulingVectorEnv
from mumimo_envs.errors import MumimoError

_COMPARED_STEPS = 8


class WrappedBatch(VectorEnv[Any, Any, Array]):
    """Names the episodes of `env`, resets it, and copies what it returns.

    Wrappers therefore need no autoreset logic, and may reuse their arrays. Under `DISABLED`, a row
    that they end early keeps its flags, earns 0, and has no `info`.
    """

    single_observation_space: Any
    _terminated: Array
    _truncated: Array

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        mode: AutoresetMode,
        replaced_wrapper_types: Sequence[type] = (),
    ) -> None:
        self.replaced_wrapper_types = replaced_wrapper_types
        self.env, self.native_env = env, get_native_env(env)
        self.system: System = self.native_env.system
        self.row_wrappers = list_wrappers(env)
        self.num_envs, self.autoreset_mode = env.num_envs, mode
        self.metadata, self.render_mode = {**env.metadata, "autoreset_mode": mode}, env.render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.single_observation_space = env.single_observation_space
        self.single_action_space = env.single_action_space
        self._episodes: list[Episode] = []

    @property
    def config(self) -> Any:
        """The config of the current episodes."""
        if not self._episodes:  # A wrapper may call `reconfigure` in its `reset`.
            self._reset_to([Episode(0)] * self.num_envs)
        return self.native_env.config

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode in every row. `options` may name the `split` and `episode` indices."""
        self._episodes = choose_batch_episodes(self, self._episodes, seed, options)
        return self._reset_to(self._episodes)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Step every row. Under `SAME_STEP`, they must all end together."""
        active = ~(self._terminated | self._truncated)
        stepped = self.env.step(convert_masks(actions, self.single_action_space))
        observation, rewards = copy_arrays(stepped[0]), np.where(active, stepped[1], 0.0)
        validate_rewards(rewards)
        terminated = self._terminated = np.where(active, stepped[2], self._terminated)
        truncated = self._truncated = np.where(active, stepped[3], self._truncated)
        info = _copy_info(stepped[4], active)
        if self.autoreset_mode is AutoresetMode.SAME_STEP and (terminated | truncated).any():
            if not (terminated | truncated).all():
                raise MumimoError(
                    "A vector wrapper ended some rows early, but rows of one simulator reset "
                    "together. To train, register the id without its vector_entry_point."
                )
            final_obs = np.fromiter(iterate(self.observation_space, observation), object)
            final: dict[str, Any] = {"final_obs": final_obs, "final_info": info}
            observation, info = self.reset()
            info |= final | {f"_{key}": active for key in final}
        return observation, rewards, terminated, truncated, info

    def action_masks(self) -> Array:
        """Each row's mask, from the outermost wrapper that has one."""
        return get_vector_attr(self.env, "action_masks")()

    def picture(self, row: int) -> Array:
        """An RGB picture of one row's last step."""
        return self.native_env.picture(row)

    def render(self) -> Any:
        """What the wrappers render."""
        return self.env.render()

    def close_extras(self, **keywords: Any) -> None:
        """Close the wrappers."""
        self.env.close(**keywords)

    def _reset_to(self, episodes: list[Episode]) -> tuple[Any, dict[str, Any]]:
        self.native_env.order_episodes(episodes)
        observation, info = self.env.reset(seed=derive_wrapper_seed(episodes[0]))
        self._terminated = self._truncated = np.zeros(self.num_envs, np.bool_)
        return copy_arrays(observation), _copy_info(info, ~self._terminated)


def copy_arrays(value: Any) -> Any:
    """`copy.deepcopy`, several times faster for numeric arrays and dicts of them."""
    if type(value) is dict:
        return {key: copy_arrays(item) for key, item in value.items()}
    is_numeric = isinstance(value, np.ndarray) and value.dtype != object
    return value.copy() if is_numeric else copy.deepcopy(value)


def _copy_info(info: dict[str, Any], active: Array) -> dict[str, Array]:
    """A value for each row under each key, with a `_key` mask even if the wrapper gave none."""
    copied = {}
    for key, values in info.items():
        if key[:1] != "_" or key[1:] not in info:
            array, mask = np.array(values), info.get(f"_{key}")
            is_per_row = array.shape[:1] == active.shape
            copied[key] = array if is_per_row else np.array([values] * len(active))
            copied[f"_{key}"] = active.copy() if mask is None else active & mask
    return copied


def find_mismatch(single: SequentialVectorEnv, vector: WrappedBatch) -> str | None:
    """What `vector` lacks or does differently in its first steps. Both have one row.

    A wrapper may act only late in an episode, so `vector` must also have as many wrappers.
    """
    # A subclass of the environment counts as a wrapper.
    single_count = len(single.row_wrappers) + (type(single.envs[0].unwrapped) is not SchedulingEnv)
    vector_count = len(vector.row_wrappers) + (
        type(vector.env.unwrapped) is not SchedulingVectorEnv
    )
    if not single_count:
        return None
    if vector_count < single_count:
        return "the number of wrappers"
    if get_spaces(single) != get_spaces(vector):
        return "the spaces"
    action_space = copy.deepcopy(single.action_space)
    action_space.seed(0)
    single.reset(seed=0)
    vector.reset(seed=0)
    for step in range(1, _COMPARED_STEPS + 1):
        action = action_space.sample()
        expected, actual = (_flatten_step(env, copy_arrays(action)) for env in (single, vector))
        for name, values in expected.items():
            if name not in actual or not np.allclose(values, actual[name], 1e-3, 1e-5, True):
                return f"{name} at step {step}"
        if expected["the flags"].any():
            break
    return None


def _flatten_step(env: SequentialVectorEnv | WrappedBatch, action: Any) -> dict[str, Array]:
    observation, reward, terminated, truncated, info = env.step(action)
    (row,) = iterate(env.observation_space, observation)
    scalars = {k: v for k, v in info.items() if v.ndim == 1 and v.dtype.kind in "biuf"}
    return {
        "the observation": np.asarray(flatten(env.single_observation_space, row)),
        "the reward": reward,
        "the flags": np.array([terminated, truncated]),
    } | {f"info[{key!r}]": values for key, values in scalars.items()}
