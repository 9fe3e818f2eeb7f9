"""A file lock that is released even if its process is killed."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from mumimo_envs.errors import MumimoError

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 20.0
#: How long another process may hold a run without saving anything.
_TIMEOUT_SECONDS = 600.0
_leases: WeakSet[Any] = WeakSet()


def try_lock(path: Path) -> Any:
    """Return the lock, to `release()` later, or None if a running process holds it.

    Some clusters' file systems have no `flock`. There the lock is a lease that its holder keeps
    renewing, and that another process may take after `_LEASE_SECONDS` without a renewal.

    Args:
        path: The lock file.
    """
    from filelock import FileLock, SoftFileLease, Timeout

    lock: Any = FileLock(path, fallback_to_soft=False)
    try:
        try:
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lock = SoftFileLease(f"{path}.lease", lease_duration=_LEASE_SECONDS)
            lock.acquire(timeout=1.5 * _LEASE_SECONDS)
            _leases.add(lock)
    except Timeout:
        return None
    return lock


@contextmanager
def wait_for_run(directory: Path) -> Iterator[None]:
    """Lock a run that another sweep, or a cluster worker that missed Ctrl-C, may be training.

    Args:
        directory: The run's, which need not exist yet.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    last_change, since = None, time.monotonic()
    while not (lock := try_lock(directory.with_name(f".{directory.name}.lock"))):
        # Each checkpoint is renamed into the directory, which changes the directory's time.
        if (change := directory.exists() and directory.stat().st_mtime_ns) != last_change:
            last_change, since = change, time.monotonic()
        if time.monotonic() - since > _TIMEOUT_SECONDS:
            cause = f"Another process holds {directory}, and has saved nothing"
            raise MumimoError(f"{cause} for {_TIMEOUT_SECONDS:g} s. Stop it, or retry later.")
        time.sleep(0.2)
    try:
        yield
    finally:
        lock.release()


def validate_leases() -> None:
    """Raise OSError if this thread has lost a lease, as a suspended one can. Call before a write.

    It reads the lease's file, because filelock's heartbeat notices a loss only seconds later.
    """
    for lease in _leases:
        if lease.token and getattr(lease.owner, "token", None) != lease.token:
            message = f"The lease {lease.lock_file} expired, and another process may have taken it"
            raise OSError(errno.ENOLCK, message)
