"""Plain functions and objects as agents."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from mumimo_agents.agent import Agent, flatten_actions
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.actions import list_action_shapes
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.sequential_env import stack_rows
from mumimo_envs.core.stateless import is_stateless
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import BatchingError, MumimoError


class FunctionAgent(Agent):
    """A plain function of one episode's observation, exactly as `gym.make` returns it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self.is_sequential = function, not is_stateless(function)
        self.is_central = getattr(getattr(function, "func", function), "is_central", False)

    def reset(self, config: SystemConfig | None, streams: Streams) -> None:
        """Refuse several rows if the function may keep state."""
        if self.is_sequential and streams.rows > 1:
            raise BatchingError(
                f"This function may keep state, so it cannot act in {streams.rows} episodes at "
                "once. Write it as a subclass of mumimo_agents.Agent."
            )
        super().reset(config, streams)
        if config and self.action_choices is not None:
            cell_count = len(self.action_choices) // config.num_users
            self._action_shapes = list_action_shapes(config, cell_count)
        self._batch_space = batch_space(self.observation_space, streams.rows)

    def act(self, observation: Any) -> Any:
        """Call the function on each row."""
        actions = [self._function(row) for row in iterate(self._batch_space, observation)]
        if self.action_choices is not None:
            return np.array([self._flatten_action(np.asarray(action)) for action in actions])
        try:
            return stack_rows(self.action_space, actions)
        except (TypeError, ValueError, KeyError) as error:
            raise MumimoError(
                f"A function agent must return an action of {self.action_space}, not "
                f"{actions[0]!r}: {error}"
            ) from None

    def _flatten_action(self, action: Array) -> Array:
        choices = self.action_choices
        if action.shape not in self._action_shapes or action.dtype.kind not in "biuf":
            entries = f", or an array of shape {choices.shape}" if choices.ndim > 1 else ""
            raise MumimoError(
                f"A function agent must return a 0 or 1 for each of the {len(choices)} "
                f"users{entries}, not {action.dtype} values of shape {action.shape}."
            )
        return flatten_actions(action.reshape(1, -1), choices, self.default_levels)[0]


class ObjectAgent[C: SystemConfig | None = Any](Agent[C]):
    """Any object with a batched `act`. Its `reset`, `observe` and `tunable` are optional."""

    _inner: Any = None

    def __init__(self, inner: Any) -> None:
        self._inner, self.is_central = inner, getattr(inner, "is_central", False)

    def tunable(self, config: C) -> Any:
        """Pass the call on."""
        return self._inner.tunable(config) if hasattr(self._inner, "tunable") else {}

    def reset(self, config: C, streams: Streams) -> None:
        """Pass the call on."""
        super().reset(config, streams)
        if hasattr(self._inner, "reset"):
            self._inner.reset(config, streams)

    def act(self, observation: Arrays) -> Array:
        """Pass the call on."""
        return self._inner.act(observation)

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Pass the call on."""
        if hasattr(self._inner, "observe"):
            self._inner.observe(observation, reward, info)
