"""Observation keys that no tokens were written for, as scaled features. It uses NumPy alone.

These are the keys that a wrapper adds, and all the keys of a system that has no tokens of its own.

A user's value v gives two features: sign(v)·ln(1 + ln(1 + abs(v))), and its distance from the
users' mean in standard deviations. A value of the whole cell gives only the first. More than 16
values are replaced by their mean and their root mean square.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from mumimo_agents.action_layout import ActionLayout
from mumimo_envs.arrays import Array
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError

#: Every system's observation has these keys.
COMMON_KEYS = ("progress", "last_rate")
#: A user with more values than this under one key is described by their mean and their RMS.
_MAX_VALUES = 16


class ExtraKey(NamedTuple):
    """How one key is read."""

    name: str
    #: Its leading axes: 0 for the whole cell's values, 1 for users, 2 for users and resources.
    axes: int
    #: The count of values along the remaining axes.
    values: int

    @property
    def width(self) -> int:
        """Each value gives its size and, if it is a user's, its standing among the users."""
        return (2 if self.values > _MAX_VALUES else self.values) * (2 if self.axes else 1)


@dataclass(frozen=True)
class ExtraKeys:
    """The keys that a network was built with, in the order of its features."""

    keys: tuple[ExtraKey, ...] = ()

    @classmethod
    def of(cls, config: SystemConfig, space: spaces.Dict) -> Self:
        """Every numeric key of one episode's observation space."""
        users, resources = config.num_users, ActionLayout.of(config).resources
        keys = []
        for name, box in sorted(space.items()):
            if box.shape is not None and box.dtype is not None and box.dtype.kind in "biuf":
                by_resource = resources > 1 and box.shape[:2] == (users, resources)
                axes = 2 if by_resource else int(box.shape[:1] == (users,))
                keys.append(ExtraKey(name, axes, math.prod(box.shape[axes:])))
        return cls(tuple(keys))

    def without(self, names: Collection[str]) -> Self:
        """These keys, less those that are read in some other way."""
        return type(self)(tuple(key for key in self.keys if key.name not in names))

    @property
    def count(self) -> int:
        """The number of features."""
        return sum(key.width for key in self.keys)

    def features(self, observation: Mapping[str, Any], config: SystemConfig) -> Array:
        """(rows, resources, users, count) float32, of about unit size whatever the keys' units."""
        row_count, resources = len(observation["progress"]), ActionLayout.of(config).resources
        features = np.empty((row_count, resources, config.num_users, self.count), np.float32)
        start = 0
        for key in self.keys:
            values = _read(key, observation, row_count, (config.num_users, resources))
            scaled = [_compress(values), _standardize(values)] if key.axes else [_compress(values)]
            features[..., start : start + key.width] = np.concatenate(scaled, axis=3)
            start += key.width
        return features


def _read(
    key: ExtraKey, observation: Mapping[str, Any], row_count: int, sizes: tuple[int, int]
) -> Array:
    """The key as (rows, resources or 1, users or 1, values)."""
    if key.name not in observation:
        raise MumimoError(
            f"This network was trained with the observation key {key.name!r}, which this "
            "environment lacks. Use it with the wrappers and options that it was trained with."
        )
    values = np.asarray(observation[key.name], dtype=np.float64)
    leading, wide = sizes[: key.axes], key.values > _MAX_VALUES
    value_count = math.prod(values.shape[1 + key.axes :])
    if values.shape[1 : 1 + key.axes] != leading or not (wide or value_count == key.values):
        raise MumimoError(
            f"The observation key {key.name!r} has shape {values.shape[1:]}, but this network was "
            f"trained for {(*leading, key.values)}. Train it on this environment."
        )
    if np.isnan(values).any():
        raise MumimoError(f"The observation key {key.name!r} holds NaN, which no network can read.")
    values = values.clip(-1e100, 1e100).reshape(row_count, *(*leading, 1, 1)[:2], -1).swapaxes(1, 2)
    if wide:
        return np.stack([values.mean(axis=3), np.sqrt((values**2).mean(axis=3))], axis=3)
    return values


def _compress(values: Array) -> Array:
    """A double logarithm: 1 gives 0.5, 10 gives 1.2, and 10⁶ gives 2.7."""
    return np.copysign(np.log1p(np.log1p(np.abs(values))), values)


def _standardize(values: Array) -> Array:
    """The distance from the users' mean, in standard deviations. It has no unit."""
    # The floor keeps rounding from being blown up where all users are alike.
    spread = values.std(axis=2, keepdims=True) + 1e-4 * np.abs(values).max(axis=2, keepdims=True)
    return ((values - values.mean(axis=2, keepdims=True)) / (spread + 1e-300)).clip(-4, 4)
