"""Applying the wrappers that a model was trained under, away from their own environment."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper, Space
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorRewardWrapper
from gymnasium.vector.utils import batch_space, iterate

from mumimo_envs.arrays import Array
from mumimo_envs.core.sequential_env import stack_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.core.unwrapping import get_spaces
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers.recoding import Recoding

_MAX_PROBE_STEPS = 2000


class RowRecoding(Recoding):
    """A Gymnasium `ObservationWrapper` or `ActionWrapper`, with a copy for each row of a batch."""

    def __init__(self, wrapper: Any, inner: Any, *spaces: Space[Any]) -> None:
        if get_spaces(wrapper.env) != spaces:
            raise MumimoError(
                f"This model's {type(wrapper).__name__} expects another observation or action "
                "space than the environment's. Use the options that it was trained with."
            )
        self._wrapper, self.inner = wrapper, inner
        self.observation_space, self.action_space = get_spaces(wrapper)
        self._inner_batch_space = batch_space(spaces[0])

    @staticmethod
    def accepts(wrapper: Any) -> bool:
        """Whether all that `wrapper` does is in its `observation` or its `action` method."""
        return any(
            isinstance(wrapper, base)
            and (type(wrapper).step, type(wrapper).reset) == (base.step, base.reset)
            for base in (ObservationWrapper, ActionWrapper)
        )

    def reset(self, streams: Streams) -> None:
        """Copy the wrapper for each row, detached from the environment that it was trained on."""
        self._replicas = []
        for generator in streams.spawn().generators:
            stub = _DetachedEnv()
            stub.config, stub.np_random = self.inner.config, generator
            stub.observation_space, stub.action_space = get_spaces(self._wrapper.env)
            self._replicas.append(copy.deepcopy(self._wrapper, {id(self._wrapper.env): stub}))
            self._replicas[-1].update_running_mean = False  # Freezes `NormalizeObservation`.

    def observation(self, observation: Any) -> Any:
        """Each row through its wrapper's `observation`."""
        if not isinstance(self._wrapper, ObservationWrapper):
            return observation
        rows = zip(self._replicas, iterate(self._inner_batch_space, observation), strict=True)
        return stack_rows(self.observation_space, [w.observation(row) for w, row in rows])

    def action(self, action: Any) -> Any:
        """Each row through its wrapper's `action`."""
        if not isinstance(self._wrapper, ActionWrapper):
            return action
        rows = zip(self._replicas, action, strict=True)
        return stack_rows(self._wrapper.env.action_space, [w.action(row) for w, row in rows])

    def convert_masks(self, masks: Array) -> Array:
        """The same masks, unless the wrapper changes the action."""
        if isinstance(self._wrapper, ActionWrapper):
            raise MumimoError(
                f"The action masks of {type(self._wrapper).__name__} are not known here. Score "
                "this model on an environment that has that wrapper."
            )
        return masks


class _DetachedEnv(gymnasium.Env[Any, Any]):
    """A wrapper that reads more than the config fails, where it would read a stale episode."""

    config: Any


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps copies of the actions that it gets, and of the last observation that it returns."""

    actions: list[Any]

    def reset(self, **keywords: Any) -> Any:
        result = self.env.reset(**keywords)
        self.actions, self.last_observation = [], copy.deepcopy(result[0])
        return result

    def step(self, action: Any) -> Any:
        self.actions.append(copy.deepcopy(action))
        result = self.env.step(action)
        self.last_observation = copy.deepcopy(result[0])
        return result


def is_transparent(wrapper: Any, replacements: Mapping[int, Any]) -> bool:
    """Whether a copy of `wrapper` passes on each action and observation of an episode unchanged.

    `replacements` stand in the copy for the objects with those ids, such as open files.
    """
    if isinstance(wrapper, VectorRewardWrapper | gymnasium.RewardWrapper):
        return True
    if not isinstance(wrapper, gymnasium.Wrapper):
        return False
    try:
        wrapper = copy.deepcopy(wrapper, dict(replacements))
    except TypeError:  # It holds something that cannot be copied.
        return False
    recorder = wrapper.env = _Recorder(wrapper.env)
    observation, _ = wrapper.reset(seed=0)
    wrapper.action_space.seed(0)
    for _ in range(_MAX_PROBE_STEPS):
        if not data_equivalence(observation, recorder.last_observation, exact=True):
            return False
        action = wrapper.action_space.sample()
        recorder.actions.clear()
        observation, _, terminated, truncated, _ = wrapper.step(copy.deepcopy(action))
        if len(recorder.actions) != 1 or not np.array_equal(action, recorder.actions[0]):
            return False
        if terminated or truncated:
            break
    return True
