"""Reading the traces of the simulators under a batch, whatever wrappers lie in between."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mumimo_envs.core.make import Batch
from mumimo_envs.core.sequential_env import SequentialVectorEnv
from mumimo_envs.core.system import System
from mumimo_envs.core.traces import COMMON_COLUMNS, TraceColumn
from mumimo_envs.core.unwrapping import get_native_env


def get_trace_columns(system: System | None) -> dict[str, TraceColumn]:
    """The per-user columns of a `system`, by name. A foreign environment (None) has none."""
    return {**COMMON_COLUMNS, **system.trace_columns} if system else {}


@contextmanager
def open_tracing(batch: Batch, is_tracing: bool = True) -> Iterator[list[tuple[slice, Any]]]:
    """Yield each native environment under `batch` with the slice of rows that it simulates.

    Args:
        batch: A batch of a scheduling system, which may be wrapped.
        is_tracing: Whether the environments keep their steps for `pop_trace` until the exit.
    """
    sources: list[tuple[slice, Any]]
    if isinstance(batch, SequentialVectorEnv):
        sources = [(slice(row, row + 1), env.unwrapped) for row, env in enumerate(batch.envs)]
    else:
        sources = [(slice(None), get_native_env(batch))]
    try:
        for _, native_env in sources:
            native_env.set_tracing(is_tracing)
        yield sources
    finally:  # A user's function may return the same environment again.
        for _, native_env in sources:
            native_env.set_tracing(False)
