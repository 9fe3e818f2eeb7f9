"""Timing several pieces of work in turn, on a chosen number of cores."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import torch
from threadpoolctl import threadpool_limits

import mumimo_envs  # noqa: F401
from mumimo_envs.compiled import set_threads

#: Does some work, and returns how many steps that was.
Work = Callable[[], int]


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Hold every thread of this process, and every library's pool, to `count` cores."""
    allowed = os.sched_getaffinity(0)

    def pin_threads(chosen: set[int]) -> None:
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, chosen)

    pin_threads(set(sorted(allowed)[:count]))
    torch.set_num_threads(count)
    previous = set_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        set_threads(previous)
        pin_threads(allowed)


def measure_rates(
    works: Mapping[Any, Work], rounds: int = 5, seconds: float = 0.25
) -> dict[Any, float]:
    """Median steps a second of each piece of work. They alternate, after one untimed call each."""
    samples: dict[Any, list[float]] = {name: [] for name in works}
    for run_workload in works.values():
        run_workload()
    for _ in range(rounds):
        for name, run_workload in works.items():
            steps, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds or not steps:
                steps += run_workload()
            samples[name].append(steps / elapsed)
    return {name: statistics.median(values) for name, values in samples.items()}


def make_episode_workload(env_id: str, row_count: int | None, served: int, **options: Any) -> Work:
    """Whole episodes, resets included, through `gym.make` (rows None) or `gym.make_vec`."""
    env: Any = (
        gym.make_vec(env_id, row_count, **options) if row_count else gym.make(env_id, **options)
    )
    config, rng = env.unwrapped.config, np.random.default_rng(0)
    group = np.arange(config.num_users) < served
    actions = rng.permuted(np.tile(group, (8, row_count or 1, 1)), axis=2).astype(np.int64)
    if hasattr(config, "precoder"):  # A settled scheduler: new users would restart beam training.
        actions[:] = actions[0]
    cycle = [action if row_count else action[0] for action in actions] * -(-config.horizon // 8)

    def run_workload() -> int:
        env.reset()
        for action in cycle[: config.horizon]:
            env.step(action)
        return config.horizon * (row_count or 1)

    return run_workload


def make_peer_row(
    work: str, peer: str, cores: int, rate: float, peer_rate: float
) -> dict[str, Any]:
    """Return one row of the table of peers. Rates are in steps a second."""
    rates = {"steps_per_s": round(rate), "peer_steps_per_s": round(peer_rate)}
    return {"work": work, "peer": peer, "cores": cores, **rates}
