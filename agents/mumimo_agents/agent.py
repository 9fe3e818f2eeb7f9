"""The Agent protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError


class UnmeasuredError(MumimoError):
    """Pretrained weights were asked to run outside the range where they were measured."""


class Agent[C: SystemConfig | None = Any](ABC):
    """A scheduler for a batch of episodes: every array's first axis is the row.

    A heuristic writes only `act`. The constructor's keywords are the agent's parameters.
    Whoever runs an agent calls `attach`, `reset`, and then `decide` and `observe` in each step.
    """

    #: The observation keys and the config fields that the agent reads.
    needs: ClassVar[tuple[str, ...]] = ()
    needs_options: ClassVar[tuple[str, ...]] = ()
    #: Set it to a config class to refuse every other system.
    system: ClassVar[type[SystemConfig]] = SystemConfig
    #: The agent's entry in each system's table of tuned values.
    tuned_as: ClassVar[str | None] = None

    #: One episode's spaces, outside all wrappers. `attach` sets them.
    observation_space: Any = None
    action_space: Any = None
    #: The system's `action_choices`, or None if the action is a wrapper's or a foreign one.
    action_choices: Any = None
    #: The system's `default_levels`, which complete an action that only has requests.
    default_levels: tuple[int, ...] = ()
    #: Gives (rows, Σ choices) masks of the allowed actions, if the environment has them.
    action_masks: Any = None
    #: The classes of the environment's wrappers. They are set before `attach`.
    wrapper_types: Sequence[type] = ()
    #: True if state may outlast an episode. The agent then gets one row, and no trial steps.
    is_sequential = False
    #: True if it schedules a whole network of cells. Otherwise each cell is one of its rows.
    is_central = False

    def controls_network(self, observation_space: spaces.Space[Any]) -> bool:
        """Whether it acts on `observation_space`, a whole network's, and not on each cell's."""
        return self.is_central

    def tunable(self, config: C) -> dict[str, Sequence[Any]]:
        """The parameters worth tuning for this config, each with its candidates in order.

        Args:
            config: The environment's options.
        """
        return {}

    def memory_bytes(self, config: C, rows: int) -> int:
        """An upper estimate of what `reset` and `act` need for a batch. It is asked before both.

        Args:
            config: The environment's options.
            rows: The number of episodes in the batch.
        """
        return 0

    def measure_complexity(self, observation: Any) -> dict[str, float]:
        """Return a network's `parameters`, and its `flops` on one row's first observation.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """
        return {}

    def attach(
        self,
        config: C,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        action_masks: Callable[[], Array] | None = None,
    ) -> None:
        """Learn the spaces, or refuse the environment. A foreign one's `config` is None.

        Args:
            config: The environment's options.
            observation_space: One episode's observation space.
            action_space: One episode's action space.
            action_masks: Returns the (rows, Σ choices) mask of allowed values, if there is one.
        """
        if self.system is not SystemConfig and not isinstance(config, self.system):
            raise MumimoError(f"This agent serves only environments with a {self.system.__name__}.")
        keys = observation_space.spaces if isinstance(observation_space, spaces.Dict) else ()
        for key in self.needs:
            if key not in keys:
                advice = " If a component adds it, `mumimo-eval list` shows which one."
                raise MumimoError(
                    f"This agent reads the observation {key!r}, which the environment lacks with "
                    f"these options.{advice if keys else ''}"
                )
        for name in self.needs_options:
            if not hasattr(config, name):
                raise MumimoError(
                    f"This agent reads the option {name!r}, which the environment does not have."
                )
        self.observation_space, self.action_space = observation_space, action_space
        self.action_choices = _get_native_choices(config, action_space, self.is_central)
        self.default_levels = config.default_levels if isinstance(config, SystemConfig) else ()
        self.action_masks = action_masks

    def reset(self, config: C, streams: Streams) -> None:
        """Start `streams.rows` episodes. Any randomness should come from `streams`.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
        """
        self.config, self.streams = config, streams

    @abstractmethod
    def act(self, observation: Arrays) -> Array:
        """(rows, users) requests, where 1 or True asks to serve that user on every resource.

        Where a user has several entries, (rows, users, entries) or its flat form sets each. Levels
        that have a default, such as traffic's MCS backoff, may be left out.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """

    def decide(self, observation: Any) -> Any:
        """What `act` chooses, in the action space's own shape, which wrappers expect.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """
        action = self.act(observation)
        if not isinstance(action, np.ndarray) or self.action_space is None:
            return action
        if self.action_choices is not None:
            if self.is_central and action.ndim > 2:  # It may have an axis of cells.
                action = action.reshape(len(action), -1)
            return flatten_actions(action, self.action_choices, self.default_levels)
        if action.dtype == np.bool_ and not _accepts_masks(self.action_space, action):
            raise MumimoError(
                f"This agent picks users, but the action space is {self.action_space}. "
                "Score it on the environment without the wrapper that changes the action."
            )
        return action

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:  # noqa: B027
        """Learn from the step just taken. `observation` is the one that followed it.

        Where acknowledgements take time, `reward` is that of the steps just acknowledged.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
            reward: (rows,), in the environment's unit.
            info: The step's `info` by key, less what no base station could know.
        """


def has_like_entries(choices: Array) -> bool:
    """Whether a user's entries are all of one kind, as subbands are."""
    return choices.ndim == 1 or bool((choices == choices[:, :1]).all())


def flatten_actions(actions: Array, choices: Array, default_levels: Sequence[int] = ()) -> Array:
    """A batch of actions with a flat row each, and a pick of users repeated on every resource.

    Where a user's entries differ in kind, a pick stays a pick, and the system settles the rest.
    An action that has only requests gets the `default_levels` as each user's last entries.
    """
    if default_levels and actions.shape[1:] != choices.shape:
        requests = choices[:, : -len(default_levels)]
        if (flat := flatten_actions(actions, requests)).shape[1:] == (requests.size,):
            # Promotion keeps any invalid request as it is, for the environment to refuse.
            table = np.empty((len(flat), *choices.shape), np.promote_types(flat.dtype, np.int64))
            table[..., : requests.shape[1]] = flat.reshape(-1, *requests.shape)
            table[..., requests.shape[1] :] = default_levels
            actions = table
    if choices.ndim > 1 and actions.shape[1:] == choices.shape:
        return actions.reshape(len(actions), -1)
    if choices.ndim > 1 and actions.shape[1:] == choices.shape[:1] and has_like_entries(choices):
        return actions.repeat(choices.shape[1], axis=1)
    return actions


def _get_native_choices(
    config: SystemConfig | None, space: spaces.Space[Any], is_central: bool
) -> Array | None:
    if config is None:
        return None
    choices = np.concatenate([config.action_choices] * (config.num_cells if is_central else 1))
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    native = isinstance(space, spaces.MultiDiscrete) and np.array_equal(space.nvec, choices.ravel())
    return choices if native else None


def _accepts_masks(space: spaces.Space[Any], action: Array) -> bool:
    """A Box would read a mask as priorities, and serve another group with no error."""
    return not isinstance(space, spaces.Box) and action.shape[1:] == space.shape
