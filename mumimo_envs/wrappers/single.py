"""The wrappers for `gym.make`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from mumimo_envs.arrays import Array
from mumimo_envs.core.feedback import FeedbackFilter
from mumimo_envs.core.unwrapping import get_spaces
from mumimo_envs.wrappers.actions import Bits, Priorities, Subsets
from mumimo_envs.wrappers.features import Features
from mumimo_envs.wrappers.recoding import Recoding, build_recoding

Env = gymnasium.Env[Any, Any]


class Recoded(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Applies a `Recoding` to a batch of one."""

    def __init__(self, env: Env, recoding_type: Callable[..., Recoding], **keywords: Any) -> None:
        RecordConstructorArgs.__init__(self, **keywords)  # So that `env.spec` can make it again.
        super().__init__(env)
        #: Makes the same recoding for another environment, such as a native batch.
        self.make_recoding = partial(recoding_type, **keywords)
        self.recoding = build_recoding(self.make_recoding, env.unwrapped, *get_spaces(env))
        self.observation_space = self.recoding.observation_space
        self.action_space = self.recoding.action_space
        self._changes_observation = self.observation_space is not env.observation_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._feedback = FeedbackFilter(self.recoding.inner.system, self.recoding.inner.config)
        return self._observe(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take an action of this wrapper's space."""
        stepped = self.env.step(self.recoding.action(np.asarray(action)[None])[0])
        observation, reward, terminated, truncated, info = stepped
        if self.recoding.observe:
            known_reward, visible = self._feedback.filter_step(np.array([reward]), info)
            self.recoding.observe(_add_row_axis(observation), known_reward, _add_row_axis(visible))
        return self._observe(observation), reward, terminated, truncated, info

    def action_masks(self) -> Array:
        """For MaskablePPO: which values of this wrapper's action are allowed."""
        return self.recoding.convert_masks(self.env.get_wrapper_attr("action_masks")()[None])[0]

    def _observe(self, observation: Any) -> Any:
        if not self._changes_observation:
            return observation
        recoded = self.recoding.observation(_add_row_axis(observation))
        return {k: v[0] for k, v in recoded.items()} if isinstance(recoded, dict) else recoded[0]


def _add_row_axis(values: dict[str, Any]) -> dict[str, Array]:
    return {key: np.asarray(value)[None] for key, value in values.items()}


class ScaledFeatures(Recoded):
    """The observation, or only its `keys`, as one flat vector of about unit size.

    1. A complex vector becomes its power. Any other row of more than 16 numbers becomes its
       largest, unless it has a value for each subband.
    2. A key whose bounds reach outside [−1, 1] becomes sign(x)·ln(1 + abs(x)).
    3. A key with a value for each user is standardised over the users. Its mean and its standard
       deviation follow it.

    Values are clipped at ±5.

    Args:
        env: The environment to wrap.
        keys: The observation keys, in the vector's order. None: all, alphabetically.
    """

    def __init__(self, env: Env, keys: Sequence[str] | None = None) -> None:
        super().__init__(env, Features, keys=keys)


class PriorityAction(Recoded):
    """A `Box` action: serve the `group_size` highest, or those above 0 up to the user limit.

    Args:
        env: The environment to wrap.
        group_size: The users in a group, on each subband.
    """

    def __init__(self, env: Env, group_size: int | None = None) -> None:
        super().__init__(env, Priorities, group_size=group_size)


class BinaryAction(Recoded):
    """A `MultiBinary` action, where 1 asks to serve that user.

    Args:
        env: The environment to wrap.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env, Bits)


class SubsetAction(Recoded):
    """A `Discrete` action: one of the groups of `group_size` users, or of any size allowed.

    Args:
        env: The environment to wrap.
        group_size: The users in a group, on each subband.
    """

    def __init__(self, env: Env, group_size: int | None = None) -> None:
        super().__init__(env, Subsets, group_size=group_size)
