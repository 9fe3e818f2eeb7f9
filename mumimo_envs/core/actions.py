"""Checking an action, and reading it as requests."""

import math
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError


def list_action_shapes(config: SystemConfig, cell_count: int = 1) -> list[tuple[int, ...]]:
    """An action is flat or has a row for each user. It may omit levels, or only pick users.

    That of several cells is flat, or has any of these forms after an axis of cells.
    """
    full, requests = config.action_choices, config.request_choices
    shapes = [(full.size,), full.shape, (requests.size,), requests.shape, (config.num_users,)]
    if cell_count == 1:
        return shapes
    return [form for s in shapes for form in ((cell_count * math.prod(s),), (cell_count, *s))]


def as_action(action: Any, *shapes: tuple[int, ...]) -> Array:
    """`action` as a numeric array of one of the shapes. The first is the action space's."""
    try:
        array = np.asarray(action)
    except ValueError:
        raise MumimoError(f"An action must have shape {shapes[0]}, but its rows differ.") from None
    if array.shape not in shapes:
        raise MumimoError(
            f"An action must have shape {shapes[0]}, as the action space does, not {array.shape}."
        )
    if array.dtype.kind not in "biuf":
        raise MumimoError(f"An action must hold the numbers 0 and 1, not {array.dtype} values.")
    return array


@kernel
def read_requests(
    requests: Array, choices: Array, eligible: Array, limit: int, granted: Array, violation: Array
) -> tuple[int, int]:
    """Fill in the masks. Returns the count of rows over the limit, and a bad index or −1."""
    row_count, users = eligible.shape
    resources = len(choices) // users
    violators, bad = 0, -1
    for row in range(row_count):
        max_count = 0
        for resource in range(resources):
            count = 0
            for k in range(users):
                entry = k * resources + resource
                value = requests[row, entry]
                if not ((value >= 0) & (value < choices[entry]) & (value == np.floor(value))):
                    bad = row * len(choices) + entry
                granted[row, entry] = (value > 0) & eligible[row, k]
                count += granted[row, entry]
            max_count = max(max_count, count)
        violation[row] = max_count > limit
        violators += max_count > limit
    return violators, bad
