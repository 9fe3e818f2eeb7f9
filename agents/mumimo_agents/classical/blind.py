"""Schedulers that ignore the channel."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from mumimo_agents.agent import has_like_entries
from mumimo_agents.fixed_size import FixedSize
from mumimo_envs.arrays import Array, Arrays, top_k
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.sequential_env import stack_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError


class Random(FixedSize):
    """A uniformly random group of `group_size` eligible users, drawn anew for each resource.

    An entry with more than two values takes any but 0. Where the action is a wrapper's or a
    foreign environment's, this agent samples the action space.
    """

    tuned_as = "random"
    needs_options = ()

    def tunable(self, config: SystemConfig | None) -> dict[str, Sequence[Any]]:
        """A foreign environment has no group to size."""
        return {} if config is None else super().tunable(config)

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """To sample a space, give each row a copy that draws from the row's stream."""
        self._spaces = []
        if self.action_space is None or self.action_choices is not None:
            super().reset(config, streams)
            self._choices = config.request_choices
            is_one_bit = self._choices.ndim == 1 and (self._choices == 2).all()
            self._selects_only = is_one_bit or not has_like_entries(self._choices)
            return
        if config is None and self.group_size is not None:
            raise MumimoError(f"group_size means nothing for the actions of {self.action_space}.")
        for generator in streams.generators:
            self._spaces.append(copy.deepcopy(self.action_space))
            self._spaces[-1].seed(int(generator.integers(2**32)))

    def score(self, observation: Arrays) -> Array:
        """Draw lots."""
        return self.streams.uniform(self.config.num_users)

    def act(self, observation: Arrays) -> Array:
        """A draw for each row."""
        if self._spaces:
            return stack_rows(self.action_space, [space.sample() for space in self._spaces])
        if self._selects_only:
            return super().act(observation)
        row_count, users = self.streams.rows, self.config.num_users
        choices = self._choices.reshape(users, -1)
        resources = choices.shape[1]
        samples = self.streams.uniform(resources, users).reshape(-1, users)
        groups = top_k(samples, self.size, self.eligible(observation).repeat(resources, axis=0))
        values = np.ceil(self.streams.uniform(users, resources) * (choices - 1)).astype(np.int64)
        return (groups.reshape(row_count, resources, users).swapaxes(1, 2) * values).reshape(
            row_count, -1
        )


class RoundRobin(FixedSize):
    """Eligible users in turn.

    Each step serves the next `group_size` of them by index, wrapping round after the last.
    """

    tuned_as = "round-robin"

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Start at user 0."""
        super().reset(config, streams)
        self._next = np.zeros((streams.rows, 1), dtype=np.int64)

    def score(self, observation: Arrays) -> Array:
        """From the user count for whoever is next, down to 1 for whoever went last."""
        users = self.config.num_users
        self._scores = users - (np.arange(users) - self._next) % users
        return self._scores

    def act(self, observation: Arrays) -> Array:
        """Serve the next group, and move past its last member."""
        group, users = super().act(observation), self.config.num_users
        self._next += ((users + 1 - self._scores) * group).max(axis=1, keepdims=True)
        return group
