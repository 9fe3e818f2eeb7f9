"""Compiling hot loops, and sharing a batch's rows between threads."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
from numba.extending import is_jitted, register_jitable

from mumimo_envs.kernel_cache import KernelCache

# Reordering sums lets loops vectorise. Infinities and NaNs keep their meaning.
_FAST_MATH = dict.fromkeys(("reassoc", "contract", "nsz"), True)
# Without inlining, each caller optimises its own copy of a kernel, and the first one that a process
# loads serves all callers. Rounding would then depend on what was compiled and what was cached.
_FLAGS = {"forceinline": True, "nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH}
_MAX_THREADS = 8
# Waking a thread costs tens of microseconds, so each needs several times that much to do.
_MICROSECONDS_PER_THREAD = 100.0

_threads: int = min(numba.config.NUMBA_NUM_THREADS, _MAX_THREADS)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a serial loop that releases the GIL, and cache it on disk.

    Args:
        function: In the subset of Python that numba compiles.
    """
    dispatcher = numba.njit(**_FLAGS)(function)
    try:
        if is_jitted(dispatcher):  # It is not under NUMBA_DISABLE_JIT=1, which debuggers need.
            dispatcher._cache = KernelCache(dispatcher.py_func, _FLAGS)
    except RuntimeError:  # numba found no directory to write to, beside the source or in the home.
        _warn_of_no_cache()
    return dispatcher


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "numba has no directory to keep compiled code in, so every start compiles it again. "
        "Set NUMBA_CACHE_DIR to a directory that you can write to.",
        stacklevel=1,
    )


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that only kernels call, and that therefore needs no cache.

    Args:
        function: In the subset of Python that numba compiles.
    """
    return numba.njit(**_FLAGS)(function)


def dual_use[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call a formula on scalars, while Python calls it, uncompiled, on arrays.

    Args:
        function: It must work on both.
    """
    return register_jitable(**_FLAGS)(function)


def set_threads(count: int) -> int:
    """Set how many threads large batches may use, and return the former number.

    Args:
        count: At least 1.
    """
    global _threads
    previous, _threads = _threads, max(1, min(count, _MAX_THREADS))
    return previous


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS - 1, thread_name_prefix="mumimo")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def run_over_rows(
    loop: Callable[..., None], row_count: int, microseconds: float, *arguments: Any
) -> None:
    """Run `loop(first, last, *arguments)` over all rows, in threads if the work repays them.

    `microseconds` is a rough cost of the whole batch. Rows are independent, so the results do
    not depend on how they are split.

    Args:
        loop: A `kernel` that handles the rows from `first` up to `last`, exclusive.
        row_count: The rows of the batch.
        microseconds: On one thread.
        *arguments: Passed on to `loop`.
    """
    if microseconds < 2 * _MICROSECONDS_PER_THREAD or _threads == 1 or row_count == 1:
        loop(0, row_count, *arguments)
        return
    shares = min(_threads, row_count, int(microseconds / _MICROSECONDS_PER_THREAD))
    edges = [row_count * share // shares for share in range(shares + 1)]
    others = [
        _get_pool().submit(loop, edges[i], edges[i + 1], *arguments) for i in range(1, shares)
    ]
    try:
        loop(0, edges[1], *arguments)
    finally:
        for other in others:
            other.result()
