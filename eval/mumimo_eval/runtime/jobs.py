"""Running independent jobs in local processes or on a Dask cluster. A failure costs one job."""

import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
from rich.markup import escape

from mumimo_envs.core.memory import explain_memory_errors
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.terminal import make_progress_bar
from mumimo_eval.runtime.threads import limit_all_threads

MAX_WORKERS = 1024
_CONNECT_SECONDS = 10
#: Jobs seed the global generators of torch and NumPy, which a process's threads share.
_ONE_JOB_A_PROCESS = threading.Lock()
#: The modification time of each source file when this worker first had it imported.
_imported_files: dict[str, float] = {}
#: The fields of `Finished` that follow its key.
type Outcome = tuple[Any, str | None, str]


class Finished(NamedTuple):
    """One job's end: its `value`, or else an `error` of one line and any traceback."""

    key: Any
    value: Any = None
    error: str | None = None
    details: str = ""


class Failure(NamedTuple):
    """An agent or a sweep's cell that gave no result."""

    cell: str
    error: str
    details: str


class Runner(ExitStack):
    """Workers with one thread each. They start when first needed, and stop with the `with` block.

    `workers` is the number of local processes: by default one for each core, and 0 to run in this
    process. With `scheduler`, the address of a Dask scheduler, its cluster does the work.
    """

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        super().__init__()
        if workers is not None and scheduler is not None:
            raise MumimoError("A cluster has its own workers. Drop --workers or --scheduler.")
        if workers is not None and not 0 <= workers <= MAX_WORKERS:
            raise MumimoError(f"workers must be from 0 to {MAX_WORKERS}, not {workers}.")
        self._size = (os.process_cpu_count() or 1) if workers is None else workers
        self._scheduler = scheduler
        self._idle_pools: list[Any] = []

    def run(
        self, function: Callable[[Any], Any], jobs: Mapping[Any, Any], progress: str | None = None
    ) -> Iterator[Finished]:
        """Call `function(job)` for each job, and yield the ends as they come.

        Args:
            function: It is pickled for the workers.
            jobs: Its argument for each job, by the key that `Finished` repeats.
            progress: The title of a progress bar. None: no bar.
        """
        if not jobs:
            return
        if self._scheduler is None and not self._size:
            ends = (Finished(key, *try_job(function, job)) for key, job in jobs.items())
        else:
            submit = self._run_in_processes if self._scheduler is None else self._run_on_cluster
            futures = submit(partial(_run_in_worker, function, _export_registry()), jobs)
            ends = (_collect_outcome(key, future) for key, future in futures)
        with make_progress_bar(progress is not None) as bar:
            task = bar.add_task(escape(progress or ""), total=len(jobs))
            for end in ends:
                bar.advance(task)
                yield end

    def _run_in_processes(self, call: Any, jobs: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
        # A pool loses all its jobs when one process dies, so each process is a pool of its own.
        waiting = list(jobs.items())[::-1]
        running: dict[Future[Any], tuple[Any, Any]] = {}
        while waiting or running:
            while waiting and len(running) < self._size:
                pool = self._idle_pools.pop() if self._idle_pools else self._start_pool()
                with suppress(BrokenExecutor):  # Its process has died.
                    future = pool.submit(call, waiting[-1][1])
                    running[future] = waiting.pop()[0], pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                self._idle_pools.append(pool)
                yield key, future

    def _start_pool(self) -> Any:
        import loky  # It sends what a script or notebook defines, and does not rerun the script.

        pool = loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),))
        self.callback(pool.shutdown, kill_workers=True)
        self.callback(self._idle_pools.clear)
        return pool

    def _run_on_cluster(self, call: Any, jobs: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
        try:
            dask: Any = importlib.import_module("distributed")
            client = dask.Client(self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ModuleNotFoundError:
            raise MumimoError("A cluster needs Dask: pip install 'mumimo[cluster]'.") from None
        except (OSError, ValueError) as error:
            raise MumimoError(
                f"No Dask scheduler answers at {self._scheduler!r} ({error}). Give the "
                "address that it printed, such as tcp://127.0.0.1:8786."
            ) from None
        with closing(client):
            if not client.nthreads():
                print("The cluster has no workers yet. Waiting for them.", file=sys.stderr)
            keys = {client.submit(call, job, pure=False): key for key, job in jobs.items()}
            # Dask itself gives a lost worker's jobs to the others.
            for future in dask.as_completed(list(keys), loop=client.loop):
                yield keys.pop(future), future


def _export_registry() -> list[bytes]:
    """Pickle the environments that a script or notebook may have registered, which workers lack."""
    exported = []
    for spec in gymnasium.registry.values():
        with suppress(Exception):  # Few are needed. One that is then fails as an unknown id.
            if not str(spec.entry_point).startswith("gymnasium.envs."):
                exported.append(cloudpickle.dumps(spec))
    return exported


def _collect_outcome(key: Any, future: Future[Any]) -> Finished:
    """`future.result()` raises only if the worker died, or the job could not be pickled."""
    outcome, *failure = try_job(lambda future: future.result(), future)
    return Finished(key, *(outcome or (None, *failure)))


def _start_worker(parent_pid: int) -> None:
    """After a kill -9, an orphan would use a core and hold its locks against the resumed run."""
    import psutil

    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent_pid).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and stops workers.
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_in_worker(function: Callable[[Any], Any], registry: list[bytes], job: Any) -> Outcome:
    with _ONE_JOB_A_PROCESS:
        limit_all_threads()
        if edited := _find_edited_module():
            return None, f"{edited} changed after the worker imported it. Restart the workers.", ""
        for data in registry:
            with suppress(Exception):
                spec = cloudpickle.loads(data)
                gymnasium.registry[spec.id] = spec
        outcome = try_job(function, job)
        _find_edited_module()  # Records what the job imported.
        sys.stdout.flush()  # An idle worker is killed, and would lose what the job printed.
        return outcome


def _find_edited_module() -> str | None:
    """A cluster's worker outlives edits to the user's modules, and would run their old code."""
    for module in list(sys.modules.values()):
        with suppress(KeyError, TypeError, AttributeError, OSError):  # It has no file.
            if not (path := vars(module)["__file__"]).startswith((sys.prefix, sys.base_prefix)):
                modified = os.path.getmtime(path)  # noqa: PTH204
                if _imported_files.setdefault(path, modified) != modified:
                    return path
    return None


def try_job(function: Callable[[Any], Any], job: Any) -> Outcome:
    """Call `function(job)`, and catch whatever it raises.

    Args:
        function: It takes one argument.
        job: That argument.

    Returns:
        The value, or None; the error in one line, or None; and any traceback.
    """
    try:
        with explain_memory_errors():
            return function(job), None, ""
    except (MumimoError, OSError) as error:
        return None, str(error), ""
    except (Exception, SystemExit) as error:
        message = " ".join(str(error).split())
        return None, f"{type(error).__name__}: {message}", traceback.format_exc()
