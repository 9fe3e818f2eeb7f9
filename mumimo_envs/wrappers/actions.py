"""Three other forms of the action: priorities, bits, and the number of a subset."""

import math
from itertools import combinations
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from mumimo_envs.arrays import Array, top_k
from mumimo_envs.core.actions import as_action
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers.recoding import Recoding

MAX_SUBSETS = 10_000


class _Requests(Recoding):
    """An action of one bit for each user and resource, which leaves levels at their defaults.

    Where some entry has more than two values, as beam tracking's effort does, the action only
    picks users, and the system settles the rest.
    """

    def __init__(self, *spaces: Any) -> None:
        super().__init__(*spaces)
        if self.action_space != MultiDiscrete(self.inner.config.action_choices.ravel()):
            raise MumimoError("Another wrapper has changed the action already. Use only one.")
        choices = self.inner.config.request_choices
        self.users = len(choices)
        self.resources = choices.size // self.users if (choices == 2).all() else 1

    def eligible(self, masks: Array) -> Array:
        """(rows, users): who may be served, which is value 1 of a user's first entry."""
        sizes = self.inner.config.action_choices.reshape(self.users, -1).sum(axis=1)
        return np.atleast_2d(masks)[:, sizes.cumsum() - sizes + 1]

    def validate_size(self, group_size: int | None) -> int | None:
        """Refuse a group size that the system cannot serve."""
        limit = self.inner.config.user_limit
        whole = isinstance(group_size, int | np.integer) and not isinstance(group_size, bool)
        if group_size is not None and not (whole and 1 <= group_size <= limit):
            raise MumimoError(f"group_size must be from 1 to {limit}, not {group_size!r}.")
        return group_size


class Bits(_Requests):
    """`MultiBinary`, whose distribution SB3 computes in one pass and not entry by entry."""

    def __init__(self, *spaces: Any) -> None:
        super().__init__(*spaces)
        self.action_space = MultiBinary(self.users * self.resources)

    def convert_masks(self, masks: Array) -> Array:
        """(rows, 2·entries): 0 is always allowed."""
        allowed = self.eligible(masks).repeat(self.resources, axis=1)
        return np.stack([np.ones_like(allowed), allowed], axis=2).reshape(len(allowed), -1)


class Priorities(_Requests):
    """A `Box` in [−1, 1]. Each resource goes to the eligible users with the highest numbers."""

    def __init__(self, *spaces: Any, group_size: int | None = None) -> None:
        super().__init__(*spaces)
        self._size = self.validate_size(group_size)
        self.action_space = Box(-1, 1, (self.users * self.resources,), np.float32)

    def action(self, action: Any) -> Array:
        """Exactly `group_size` users or, without one, those above 0 up to the user limit."""
        allowed = self.eligible(self.inner.action_masks()).repeat(self.resources, axis=0)
        rows = len(allowed) // self.resources
        priorities = as_action(action, (rows, self.users * self.resources)).astype(float)
        if np.isnan(priorities).any():
            raise MumimoError("A priority is NaN.")
        priorities = priorities.reshape(rows, self.users, -1).swapaxes(1, 2).reshape(allowed.shape)
        if self._size is None:
            allowed &= priorities > 0
        chosen = top_k(priorities, self._size or self.inner.config.user_limit, allowed)
        return chosen.reshape(rows, -1, self.users).swapaxes(1, 2).reshape(rows, -1).astype(int)


class Subsets(_Requests):
    """`Discrete`: the index of a row of `groups`, which is served on every resource."""

    def __init__(self, *spaces: Any, group_size: int | None = None) -> None:
        super().__init__(*spaces)
        size, users = self.validate_size(group_size), self.users
        sizes = [size] if size else range(self.inner.config.user_limit + 1)
        count = 0
        for count_served in sizes:
            if (count := count + math.comb(users, count_served)) > MAX_SUBSETS:
                raise MumimoError(
                    f"{users} users form more than {MAX_SUBSETS:,} such groups. Use fewer users "
                    "or a smaller group_size, or PriorityAction or BinaryAction."
                )
        #: (actions, users) masks, by size and then in dictionary order.
        self.groups = np.zeros((count, users), dtype=np.bool_)
        for row, group in enumerate(
            g for count_served in sizes for g in combinations(range(users), count_served)
        ):
            self.groups[row, list(group)] = True
        self.action_space = Discrete(count)

    def action(self, action: Any) -> Array:
        """The numbered groups."""
        index = np.asarray(action)
        if index.ndim != 1 or not np.isin(index, np.arange(len(self.groups)), kind="sort").all():
            raise MumimoError(
                f"An action must be a whole number from 0 to {len(self.groups) - 1}, not {action}."
            )
        return self.groups[index.astype(int)].repeat(self.resources, axis=1).astype(int)

    def convert_masks(self, masks: Array) -> Array:
        """(rows, actions): the groups with the fewest ineligible users, which is usually none."""
        refused = (~self.eligible(masks)).astype(int) @ self.groups.T
        return refused == refused.min(axis=1, keepdims=True)
