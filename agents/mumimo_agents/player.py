"""Any agent in the user's own `gym.make` loop."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from mumimo_agents.per_cell import adapt_to_cells
from mumimo_agents.registry import find_scheme
from mumimo_agents.scheme import Scheme, is_same_option
from mumimo_envs.core.feedback import FeedbackFilter
from mumimo_envs.core.sequential_env import convert_masks, stack_rows
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.unwrapping import get_native_env, get_spaces, list_wrapper_types
from mumimo_envs.errors import MumimoError


class Player:
    """Runs an agent in your own loop, just as it acts in `compare`::

        player = Player("pf", env)
        action = player.act(observation)
        player.observe(observation, reward, info)  # After each step.

    The agent starts afresh whenever a scheduling environment does. On any other, call `reset`.

    Args:
        agent: Anything that `compare` takes as an agent.
        env: The environment that the agent will act in.
        **parameters: The agent's parameters.
    """

    def __init__(self, agent: Any, env: gymnasium.Env[Any, Any], **parameters: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise MumimoError(f"A Player takes one environment from gym.make, not {env!r}.")
        self._env = env
        self._inner = get_native_env(env)
        scheme = find_scheme(Scheme(agent, parameters), self._inner and self._inner.system)
        options = scheme.env_options({})
        if not all(is_same_option(getattr(self._config, k), v) for k, v in options.items()):
            keywords = ", ".join(f"{key}={value!r}" for key, value in options.items())
            raise MumimoError(f"This scheme overrides options. Pass them to gym.make: {keywords}.")
        self.agent = scheme.make_agent()
        self._actor = adapt_to_cells(self.agent, self._config, env)
        self._actor.wrapper_types = list_wrapper_types(env)
        self._attach()
        self._batch_of_actions = batch_space(env.action_space)
        self._episode: Episode | None = None
        self._feedback = self._make_feedback_filter()

    def reset(self) -> None:
        """Start the agent on the environment's current episode."""
        if self._inner is None:
            self._episode = self._episode.next() if self._episode else Episode(0)
        else:
            self._episode = self._inner.episode
        self._attach()  # `reconfigure` may have changed the config.
        self._feedback = self._make_feedback_filter()
        self._actor.reset(self._config, Streams.of([self._episode], "agent"))

    def act(self, observation: Any) -> Any:
        """The action for `env.step`.

        Args:
            observation: From `env.reset` or `env.step`.
        """
        if self._episode is None or (self._inner and self._inner.episode is not self._episode):
            self.reset()
        actions = convert_masks(
            self._actor.decide(self._make_batch(observation)), self._env.action_space
        )
        return next(iterate(self._batch_of_actions, actions))

    def observe(self, observation: Any, reward: Any, info: dict[str, Any]) -> None:
        """Tell the agent what `env.step` returned, as far as its base station could know it.

        Args:
            observation: The observation that followed the action.
            reward: The step's reward.
            info: The step's `info`.
        """
        rewards, info = self._feedback.filter_step(np.array([reward]), info)
        batch = {key: np.asarray(value)[None] for key, value in info.items()}
        self._actor.observe(self._make_batch(observation), rewards, batch)

    @property
    def _config(self) -> Any:
        return self._inner and self._inner.config

    def _attach(self) -> None:
        masks = self._get_action_masks if self._env.has_wrapper_attr("action_masks") else None
        self._actor.attach(self._config, *get_spaces(self._env), masks)

    def _make_feedback_filter(self) -> FeedbackFilter:
        return FeedbackFilter(self._inner and self._inner.system, self._config)

    def _make_batch(self, observation: Any) -> Any:
        return stack_rows(self._env.observation_space, [observation])

    def _get_action_masks(self) -> Any:
        return self._env.get_wrapper_attr("action_masks")()[None]
