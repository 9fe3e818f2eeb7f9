"""Sweeps in real processes that get killed: the command itself, and a Dask worker."""

import csv
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from mumimo_eval.cli import main
from support import RAYLEIGH

# Logs each cell's process as it starts. The first to reach 3 dB stays there, to be killed.
AGENT = """
import os, time
from pathlib import Path
from mumimo_agents.classical.blind import Random

HERE = Path(__file__).parent

class Logged(Random):
    def reset(self, config, streams):
        super().reset(config, streams)
        if streams.rows > 1:
            with (HERE / "log").open("a") as log:
                print(int(config.snr_db), os.getpid(), file=log)
            if config.snr_db == 3 and not (HERE / "stuck").exists():
                (HERE / "stuck").mkdir()
                time.sleep(600)
"""
SWEEP = [
    *("sweep", RAYLEIGH, "--agents", "logged:Logged", "--grid", "snr_db=0,1,2,3,4,5"),
    *("--set", "horizon=5", "--episodes", "3", "--metrics", "reward", "--no-tune"),
]


@pytest.fixture
def start(user_directory, skip_rendering):
    """Starts Python in the user's directory. Whatever is still running at the end is killed."""
    (user_directory / "logged.py").write_text(AGENT)
    started = []

    def launch(*words):
        paths = os.pathsep.join(filter(None, [str(user_directory), os.getenv("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths, "DASK_TEMPORARY_DIRECTORY": "dask"}
        started.append(subprocess.Popen([sys.executable, *words], env=environment))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def log():
    return [tuple(map(int, line.split())) for line in Path("log").read_text().splitlines()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_scores(directory):
    with Path(directory, "episodes.csv").open() as file:
        return [row | {"decision_us": None} for row in csv.DictReader(file)]


def undisturbed():
    main([*SWEEP, "--workers", "0", "--out", "undisturbed"])
    assert len(read_scores("undisturbed")) == 18
    return read_scores("undisturbed")


def test_a_killed_sweep_leaves_no_worker_and_repeats_no_finished_cell(start):
    command = start("-c", "from mumimo_eval.cli import main; main()", *SWEEP, "--workers", "1")
    wait_for(Path("stuck").exists)
    command.kill()
    command.wait()
    wait_for(lambda: is_gone(log()[-1][1]))
    main([*SWEEP, "--workers", "0", "--reuse"])  # The same settings find the same directory.
    assert [snr_db for snr_db, _ in log()] == [0, 1, 2, 3, 3, 4, 5]
    (directory,) = Path("runs").iterdir()
    assert read_scores(directory) == undisturbed()


def test_a_cluster_that_loses_a_worker_gives_the_same_results(start):
    # Dask serves HTTP even without a dashboard, on every interface unless it is told one.
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    port = ("--port", "0", "--scheduler-file", "at")
    scheduler = start("-m", "distributed.cli.dask_scheduler", *local, *port)
    wait_for(lambda: Path("at").exists() and Path("at").read_text().endswith("}"))
    address = json.loads(Path("at").read_text())["address"]
    assert address.startswith("tcp://127.0.0.1:")
    worker = ("-m", "distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", "1")
    workers = {process.pid: process for process in [start(*worker, *local) for _ in range(2)]}

    def kill_stuck_worker():
        try:
            wait_for(Path("stuck").exists)
        except AssertionError:
            scheduler.kill()  # The sweep would wait for workers without a timeout.
            raise
        workers.pop(pid := dict(log())[3]).kill()
        return pid

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_stuck_worker)
        main([*SWEEP, "--scheduler", address, "--out", "cluster"])
    victim = killed.result()
    assert [pid for snr_db, pid in log() if snr_db == 3] == [victim, *workers]
    assert read_scores("cluster") == undisturbed()
