"""Between a network's choices and the action of any system."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium.spaces import MultiDiscrete

from mumimo_envs.arrays import Array
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError


def make_request_mask(selected_indices: Array, users: int, limit: int) -> Array:
    """(..., n) ordered picks as (..., users) requests: at most `limit`, up to the first stop."""
    selected_indices = selected_indices[..., :limit].astype(np.int64)
    selected_indices[np.logical_or.accumulate(selected_indices == users, axis=-1)] = users
    mask = np.zeros((*selected_indices.shape[:-1], users + 1), dtype=np.bool_)
    np.put_along_axis(mask, selected_indices, True, axis=-1)
    return mask[..., :users]


@dataclass(frozen=True)
class ActionLayout:
    """An action is a table with a row for each user, and a network fills it column by column.

    A column of two choices is a *resource*, such as a subband: the network picks a group of users
    for it. A column of more choices is a *level*, such as a pilot effort: the network sets it for
    every user. If there are only such columns, each is both: a user who is picked gets a level
    from 1 up, and the others get 0. The columns of `default_levels` are levels at any size, and
    their choices count round from the default, so that an untrained network's 0 is the default.

    A row of *choices* holds each resource's picks in the order of picking, padded to `users`
    entries with the user count, and then each level column's values.
    """

    users: int
    #: The most picks on one resource.
    limit: int
    #: The count of choices in each column.
    columns: tuple[int, ...]
    #: The defaults of the last columns, as in `SystemConfig`.
    default_levels: tuple[int, ...] = ()

    @staticmethod
    def of(config: SystemConfig, respect_limit: bool = True) -> ActionLayout:
        """The layout of this configuration's action."""
        table = config.action_choices.reshape(config.num_users, -1)
        if (table != table[0]).any():
            raise MumimoError("The networks need every user to have the same action_choices.")
        limit = config.user_limit if respect_limit else config.num_users
        return ActionLayout(
            config.num_users, limit, tuple(table[0].tolist()), config.default_levels
        )

    @property
    def resources(self) -> int:
        """How many groups make an action."""
        return len(self._column_kinds[0])

    @property
    def levels(self) -> tuple[int, ...]:
        """How many values the network chooses from in each level column."""
        _, levelled, lowest = self._column_kinds
        return tuple(self.columns[column] - lowest for column in levelled)

    @property
    def space(self) -> MultiDiscrete:
        """The space of one row of choices."""
        return MultiDiscrete(
            np.repeat([*[self.users + 1] * self.resources, *self.levels], self.users)
        )

    def to_action(self, choices: Array) -> Array:
        """(rows, n) choices as the environment's (rows, entries) action."""
        selected_columns, levelled, lowest = self._column_kinds
        by_column = choices.reshape(len(choices), -1, self.users)
        action = make_request_mask(by_column[:, : len(selected_columns)], self.users, self.limit)
        if levelled:
            groups, levels = action, by_column[:, len(selected_columns) :].astype(np.int64)
            action = np.zeros((len(choices), len(self.columns), self.users), np.int64)
            action[:, selected_columns] = groups
            action[:, levelled] = groups * (levels + 1) if lowest else self._rotate(levels, 1)
        return action.swapaxes(1, 2).reshape(len(choices), -1)

    def to_choices(self, action: Array, sort_keys: Array) -> Array:
        """The choices that give `action`, picked by descending (rows, users) `sort_keys`.

        An action that only names users asks for every column, as it does in the environment.
        """
        selected_columns, levelled, lowest = self._column_kinds
        table = np.asarray(action, np.int64).reshape(len(sort_keys), self.users, -1).swapaxes(1, 2)
        table = np.broadcast_to(table, (len(sort_keys), len(self.columns), self.users))
        requested = table[:, selected_columns] > 0
        order = np.where(requested, -sort_keys[:, None], np.inf).argsort(axis=2)
        selected_indices = np.where(np.take_along_axis(requested, order, axis=2), order, self.users)
        levels = self._rotate(np.maximum(table[:, levelled] - lowest, 0), -1)
        return np.concatenate([selected_indices, levels], axis=1).reshape(len(sort_keys), -1)

    def _rotate(self, levels: Array, direction: int) -> Array:
        """Add the defaults to (rows, level columns, users) values, or subtract them, cyclically."""
        shifts = np.zeros((len(self.levels), 1), np.int64)
        shifts[len(shifts) - len(self.default_levels) :, 0] = self.default_levels
        return (levels + direction * shifts) % np.array(self.levels, np.int64)[:, None]

    @cached_property
    def _column_kinds(self) -> tuple[list[int], list[int], int]:
        """The columns that are resources, those that are levels, and the lowest level."""
        request_count = len(self.columns) - len(self.default_levels)
        binary = [column for column in range(request_count) if self.columns[column] == 2]
        several = [
            column
            for column, count in enumerate(self.columns)
            if count > 2 or column >= request_count
        ]
        return binary or several, several, 0 if binary else 1
