"""The wrappers for `gym.make_vec`, under any autoreset mode. `single` describes each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from mumimo_envs.arrays import Array
from mumimo_envs.core.feedback import FeedbackFilter
from mumimo_envs.core.row_attributes import RowAttributes
from mumimo_envs.core.unwrapping import get_spaces, get_vector_attr
from mumimo_envs.wrappers.actions import Bits, Priorities, Subsets
from mumimo_envs.wrappers.features import Features
from mumimo_envs.wrappers.recoding import Recoding, build_recoding

Env = VectorEnv[Any, Any, Any]


class Recoded(RowAttributes, VectorWrapper):
    """Applies a `Recoding` to a native batch."""

    def __init__(self, env: Env, make_recoding: Callable[..., Recoding]) -> None:
        super().__init__(env)
        spaces, self.make_recoding = get_spaces(env), make_recoding
        self.recoding = build_recoding(make_recoding, env.unwrapped, *spaces)
        self.system, self.picture = self.recoding.inner.system, self.recoding.inner.picture
        self.single_observation_space = self.recoding.observation_space
        self.single_action_space = self.recoding.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._changes_observation = self.single_observation_space is not spaces[0]

    @property
    def config(self) -> Any:
        """The config of the current episodes."""
        return self.recoding.inner.config

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode in every row."""
        #: The last observation of the wrapped environment.
        self.source, info = self.env.reset(seed=seed, options=options)
        self._feedback = FeedbackFilter(self.system, self.config)
        return self.recoding.observation(self.source), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take an action of this wrapper's space in every row."""
        self.source, reward, terminated, truncated, info = self.env.step(
            self.recoding.action(actions)
        )
        if self.recoding.observe:
            self.recoding.observe(self.source, *self._feedback.filter_step(reward, info))
            if not self.source["progress"].any():  # The batch has reset itself.
                self._feedback = FeedbackFilter(self.system, self.config)
        if self._changes_observation and "final_obs" in info:  # Native rows all end together.
            finals = info["final_obs"]
            stacked = {key: np.stack([final[key] for final in finals]) for key in finals[0]}
            recoded = iterate(self.observation_space, self.recoding.observation(stacked))
            info = info | {"final_obs": np.fromiter(recoded, object)}
        return self.recoding.observation(self.source), reward, terminated, truncated, info

    def action_masks(self) -> Array:
        """For each row, which values of this wrapper's action are allowed."""
        return self.recoding.convert_masks(get_vector_attr(self.env, "action_masks")())


class ScaledFeatures(Recoded):
    """Observations as flat vectors of numbers near unit size."""

    def __init__(self, env: Env, keys: Sequence[str] | None = None) -> None:
        super().__init__(env, partial(Features, keys=keys))


class PriorityAction(Recoded):
    """A `Box` action of priorities."""

    def __init__(self, env: Env, group_size: int | None = None) -> None:
        super().__init__(env, partial(Priorities, group_size=group_size))


class BinaryAction(Recoded):
    """A `MultiBinary` action."""

    def __init__(self, env: Env) -> None:
        super().__init__(env, Bits)


class SubsetAction(Recoded):
    """A `Discrete` action that numbers the groups."""

    def __init__(self, env: Env, group_size: int | None = None) -> None:
        super().__init__(env, partial(Subsets, group_size=group_size))
