"""Which episodes a `reset` starts. One rule serves every adapter."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError, make_unknown_name_error

_OPTIONS = ("split", "episode", "reset_mask")


def choose_episodes(
    row_count: int,
    current: Sequence[Episode],
    seed: Any,
    options: Mapping[str, Any] | None,
    unseeded: Callable[[], int],
) -> list[Episode]:
    """Row i takes `seed + i` (or `seed[i]`) and starts at episode 0; with no seed it moves on.

    `options` may name the `split`, and the `episode` index for all rows or for each. `unseeded`
    gives the seed of a first reset that names none.
    """
    options = options or {}
    for key in options:
        if key not in _OPTIONS:
            raise make_unknown_name_error("reset option", key, _OPTIONS)
    if not np.all(options.get("reset_mask", True)):
        raise MumimoError("All rows share one horizon and reset together: drop reset_mask.")
    if seed is not None and np.ndim(seed) == 0:
        first = Episode(seed).seed
        seed = [int(first) + row for row in range(row_count)]
    seeds, indices = (
        _broadcast_to_rows(seed, row_count, "seed"),
        _broadcast_to_rows(options.get("episode"), row_count, "episode"),
    )
    episodes = []
    for row, (row_seed, index) in enumerate(zip(seeds, indices, strict=True)):
        if row_seed is not None:
            default = Episode(row_seed)
        else:
            default = current[row].next() if current else Episode(unseeded() + row)
        split = options.get("split", default.split)
        episodes.append(Episode(default.seed, split, default.index if index is None else index))
    return episodes


def choose_batch_episodes(
    batch: VectorEnv[Any, Any, Any],
    current: Sequence[Episode],
    seed: Any,
    options: Mapping[str, Any] | None,
) -> list[Episode]:
    """`choose_episodes` for a batch whose generator gives the seed of an unseeded first reset."""
    return choose_episodes(
        batch.num_envs, current, seed, options, lambda: int(batch.np_random.integers(2**63))
    )


def _broadcast_to_rows(value: Any, row_count: int, what: str) -> list[Any]:
    values = [value] * row_count if np.ndim(value) == 0 else list(value)
    if len(values) != row_count:
        raise MumimoError(
            f"Give one {what}, or one for each of the {row_count} rows, not {len(values)}."
        )
    return values
