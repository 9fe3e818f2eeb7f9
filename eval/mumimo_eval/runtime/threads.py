"""Keeping libraries to one thread. Idle threads spin, which on a busy machine starves the rest."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mumimo_envs.compiled import set_threads

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """For the length of the block, if torch is loaded at all."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def limit_all_threads() -> None:
    """For good, and in every library: for a worker process."""
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))  # For libraries not yet loaded.
    threadpool_limits(1)
    set_threads(1)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
