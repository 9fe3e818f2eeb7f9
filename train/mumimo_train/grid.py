"""Several runs at once: seeds, and a grid of settings."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.jobs import Finished, Runner
from mumimo_eval.runtime.locks import wait_for_run
from mumimo_train.checkpoints import holds_run
from mumimo_train.reports import Summary
from mumimo_train.settings import Run
from mumimo_train.training import train_run


def run_directory(out: Path, point: Mapping[str, Any], seed: int) -> Path:
    """`out/key-value_key-value/seed-N`, with whatever could change the path replaced."""
    name = "_".join(f"{key}-{value}" for key, value in point.items())
    return out / re.sub(r"[^\w.+-]+", "_", name).strip(".") / f"seed-{seed}"


def train_all(
    runs: list[tuple[Path, Run]], out: Path, resume: bool, runner: Runner
) -> Iterator[Finished]:
    """Train each run into its directory. With `resume`, finished runs are left as they are."""
    if len({os.fspath(directory).casefold() for directory, _ in runs}) < len(runs):
        raise MumimoError("Two runs would share a directory. Give each seed and grid value once.")
    ours = resume and any(holds_run(directory) for directory, _ in runs)
    if not ours and any(path.is_file() and path.name[0] != "." for path in out.rglob("*")):
        raise MumimoError(f"{out} already holds files. Choose a new directory, or add --resume.")
    jobs = {directory: (run, directory.resolve(), resume) for directory, run in runs}
    return runner.run(_train_locked, jobs, "training")


def _train_locked(job: tuple[Run, Path, bool]) -> Summary:
    with wait_for_run(job[1]):
        return train_run(*job, show=False)
