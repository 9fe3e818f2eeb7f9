"""The job runner, on its own: grids, failures, dead workers and threads."""

import errno
import importlib
import os
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mumimo_envs.errors import MumimoError
from mumimo_eval.reports import tensorboard_writer
from mumimo_eval.runtime import files, jobs, locks
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.runtime.overrides import expand_grid, parse_grid

JOBS = """
import os, signal, sys

def work(job):
    if job == "raise":
        raise KeyError("lost")
    if job == "exit":
        sys.exit(3)
    if job == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if job == "threads":
        import scipy.linalg
        from threadpoolctl import threadpool_info
        from mumimo_envs.compiled import set_threads
        return {set_threads(1), *(pool["num_threads"] for pool in threadpool_info())}
    return job * 2
"""


@pytest.fixture
def work(user_directory, monkeypatch):
    (user_directory / "my_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(user_directory)
    return importlib.import_module("my_jobs").work


def test_a_grid_is_every_combination():
    assert expand_grid({}) == [{}]
    points = expand_grid({"a": [1, 2], "b": ["x", None]})
    assert [(p["a"], p["b"]) for p in points] == [(1, "x"), (1, None), (2, "x"), (2, None)]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"a": []}, "no value for a"),
        ({"a": [5, 5.0]}, "a=5 twice"),
        (dict.fromkeys("abcdefghij", range(10)), "10,000,000,000 points"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(MumimoError, match=message):
        expand_grid(grid)


def test_grid_flags_split_at_outer_commas_only():
    items = ["a=-5, 0.5,none,", "precoder=zf,none", "b.c=(6,8),[10]", "d='re,im',x"]
    assert parse_grid(items) == {
        "a": [-5, 0.5, None],
        "precoder": ["zf", "none"],
        "b.c": [(6, 8), [10]],
        "d": ["re,im", "x"],
    }


def test_a_failure_or_a_death_costs_one_job_and_workers_use_one_thread(work, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    todo = {job: job for job in (1, "raise", "exit", "kill", 2, 3, "threads")}
    with Runner(workers=2) as runner:
        ends = {end.key: end for end in runner.run(work, todo)}
    done = {key: end.value for key, end in ends.items() if end.error is None}
    assert done == {1: 2, 2: 4, 3: 6, "threads": {1}}
    assert ends["raise"].error == "KeyError: 'lost'"
    assert "my_jobs.py" in ends["raise"].details
    assert ends["exit"].error == "SystemExit: 3"
    assert "SIGKILL(-9)" in ends["kill"].error


def test_a_worker_refuses_jobs_once_a_module_that_it_imported_is_edited(work, monkeypatch):
    monkeypatch.setattr(jobs, "limit_all_threads", lambda: None)
    monkeypatch.setattr(jobs, "_imported_files", {})
    assert jobs._run_in_worker(work, [], 1) == (2, None, "")
    os.utime(work.__code__.co_filename, (0, 0))
    assert "my_jobs.py changed" in jobs._run_in_worker(work, [], 1)[1]


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from mumimo_eval.runtime.jobs import Runner\n"
        "with Runner(1) as runner:\n"
        "    print([end.value for end in runner.run(lambda job: 2 * job, {0: 21})])\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "[42]\n"


def test_an_absent_scheduler_is_one_clear_error(work, monkeypatch):
    monkeypatch.setattr(jobs, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:  # Our own port, on which nothing listens.
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with (
            Runner(scheduler=address) as runner,
            pytest.raises(MumimoError, match="No Dask scheduler answers"),
        ):
            list(runner.run(work, {1: 1}))


@pytest.fixture
def without_flock(monkeypatch):
    def fail_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_flock)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 0.6)


def test_a_process_whose_lease_was_taken_writes_nothing_more(tmp_path, without_flock):
    with ThreadPoolExecutor(1) as peer:
        with files.lock_directory(tmp_path / "out") as directory:
            (directory / ".lock.lease").unlink()  # As a peer does once the lease has expired.
            taken = peer.submit(locks.try_lock, directory / ".lock").result()
            with pytest.raises(OSError, match=r"lease .* expired"):
                files.write_bytes(directory / "last.safetensors", b"stale")
            with pytest.raises(OSError, match=r"lease .* expired"):
                tensorboard_writer.EventWriter(tmp_path / "events")
        peer.submit(files.write_bytes, directory / "last.safetensors", b"new").result()
        peer.submit(taken.release).result()
    contents = {
        path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"
    }
    assert contents == {"last.safetensors": b"new"}


def test_without_flock_a_living_holder_keeps_the_lock_and_a_killed_one_loses_it(
    tmp_path, without_flock
):
    held, lease = locks.try_lock(tmp_path / "lock"), tmp_path / "lock.lease"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(locks.try_lock, tmp_path / "lock").result() is None
    left_behind = lease.read_text().replace(socket.gethostname(), "another-node")
    held.release()
    lease.write_text(left_behind)
    locks.try_lock(tmp_path / "lock").release()
    assert not lease.exists()


def test_the_wait_for_a_run_that_makes_no_progress_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_TIMEOUT_SECONDS", 0.1)
    held = locks.try_lock(tmp_path / ".run.lock")
    with (
        pytest.raises(MumimoError, match="has saved nothing"),
        locks.wait_for_run(tmp_path / "run"),
    ):
        pass
    held.release()


def test_jobs_on_the_threads_of_one_worker_keep_their_seeds(monkeypatch):
    def draw(seed):
        random.seed(seed)
        time.sleep(0.01)
        return random.random()

    monkeypatch.setattr(jobs, "limit_all_threads", lambda: None)
    with ThreadPoolExecutor(4) as threads:
        ends = threads.map(jobs._run_in_worker, [draw] * 4, [[]] * 4, range(4))
    assert [value for value, *_ in ends] == [random.Random(seed).random() for seed in range(4)]
