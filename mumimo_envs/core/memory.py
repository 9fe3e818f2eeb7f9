"""Refusing a job that cannot fit in memory, before it starts."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from mumimo_envs.errors import MumimoError

#: Reading the limits takes longer than building a simulator of this size.
_UNCHECKED_BYTES = 2**21
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: A control group's limit, its use, and the file cache within that use which can be dropped.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_free_memory() -> int:
    """Bytes that this process may still take, under `ulimit` and a container's or Slurm's limit."""
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        for limit, use in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit_bytes := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit_bytes - getattr(process.memory_info(), use))
        for limit_bytes, directory, (_, use, droppable) in _read_cgroup_limits():
            cached = re.search(
                rf"^{droppable} (\d+)", (directory / "memory.stat").read_text(), re.M
            )
            rooms.append(
                limit_bytes - int((directory / use).read_text()) + int(cached[1] if cached else 0)
            )
    return max(min(rooms), 0)


@cache
def _read_cgroup_limits() -> list[tuple[int, Path, tuple[str, str, str]]]:
    """The limits of this process's control group and of those above it, in cgroup v2 or v1."""
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents) if controller in _CGROUP_FILES else ():
            directory, files = _CGROUPS / controller / level, _CGROUP_FILES[controller]
            with suppress(OSError, ValueError):  # Not mounted here, or "max".
                if (directory / "memory.stat").exists():
                    limits.append((int((directory / files[0]).read_text()), directory, files))
    return limits


def require_memory(needed_bytes: float, what: str, advice: str) -> None:
    """Raise an error about `what` unless that much memory is free."""
    if needed_bytes > _UNCHECKED_BYTES and needed_bytes > (free := get_free_memory()):
        raise MumimoError(
            f"{what} would need about {needed_bytes / 2**30:,.1f} GiB, and {free / 2**30:.1f} GiB "
            f"is free. {advice}"
        )


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Turn a `MemoryError` in the block into an error that says what to reduce."""
    try:
        yield
    except MemoryError:
        raise MumimoError(
            f"Out of memory, with {get_free_memory() / 2**30:.1f} GiB free. Use fewer antennas, "
            "users, parallel environments or workers."
        ) from None
