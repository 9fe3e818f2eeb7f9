"""The CPU time of one near-field or tracking step. Resets are not timed."""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.speed.timing import limit_cores
from benchmarks.tables import save_table

#: (id, whether the action has efforts). Either way, five of the nine users are served.
CASES = [
    ("NearFieldXLMIMO-v0", False),
    ("NearFieldTracking-v0", False),
    ("NearFieldTracking-v0", True),
]
#: Each batch size, with the count of its timed episodes.
EPISODE_COUNTS = {1: 30, 32: 5}


def time_episode(env_id: str, has_efforts: bool, batch_size: int, seed: int) -> float:
    """Return the µs for each environment's step. A batch of one is `gym.make`."""
    env: Any = gym.make(env_id) if batch_size == 1 else gym.make_vec(env_id, batch_size)
    action = (np.arange(9) < 5).astype(np.int64)
    if has_efforts:  # A local update of each served user, and one search at the start.
        action = action.repeat(2)
    first_action = np.tile([0, 2], 9) if has_efforts else action
    if batch_size > 1:
        first_action, action = (np.tile(value, (batch_size, 1)) for value in (first_action, action))
    actions = [first_action] + [action] * (env.unwrapped.config.horizon - 1)
    env.reset(seed=seed)
    start = time.process_time()
    for value in actions:
        env.step(value)
    seconds = time.process_time() - start
    return 1e6 * seconds / (len(actions) * batch_size)


def measure_steps() -> Iterator[dict[str, Any]]:
    """Yield the median over the episodes, less a first one that compiles."""
    for (env_id, has_efforts), (batch_size, count) in product(CASES, EPISODE_COUNTS.items()):
        times = [time_episode(env_id, has_efforts, batch_size, seed) for seed in range(count + 1)]
        row = {"env": env_id, "efforts": "yes" if has_efforts else "no", "batch_size": batch_size}
        yield row | {"us": round(np.median(times[1:]), 1)}


def main() -> None:
    """Measure on one core."""
    with limit_cores(1):
        save_table("speed/steps.csv", measure_steps())
