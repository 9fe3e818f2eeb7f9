"""The training loop that all algorithms share: rounds, validation, checkpoints and logging."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from mumimo_envs.compiled import set_threads
from mumimo_envs.core.make import Environment
from mumimo_envs.core.memory import explain_memory_errors
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import choose_directory, lock_directory, lock_new_run
from mumimo_eval.runtime.terminal import make_progress_bar
from mumimo_train.algorithms import get_learner_class
from mumimo_train.algorithms.learner import Learner
from mumimo_train.checkpoints import Checkpoints, holds_run, read_description
from mumimo_train.optimizer import DivergedError
from mumimo_train.progress import Progress, get_objective
from mumimo_train.reports import Charts, Summary, get_score_format, run_label
from mumimo_train.resolve import resolve
from mumimo_train.settings import Run
from mumimo_train.validation import Validator

#: SB3 draws from the process's generators, so runs in several threads have to take turns.
_GLOBAL_GENERATORS = threading.RLock()


def train(
    env_id: Environment,
    algo: Any = None,
    policy: Any = None,
    out: str | os.PathLike[str] | None = None,
    *,
    seed: int | None = None,
    preset: str | Path | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    policy_kwargs: Mapping[str, Any] | None = None,
    resume: bool = False,
    progress: bool = False,
    **training: Any,
) -> Path:
    """Train a network as `mumimo-train` does, and return its run directory, which is an agent.

    Args:
        env_id: A registered id, `module:id`, or a function that makes the environment.
        algo: A name, `module:Class` or class. None: by the policy, or the system's recipe.
        policy: A name, `module:Class` or class. None: by the algorithm, or the system's recipe.
        out: The run directory. None: a new one in `runs/`.
        seed: Of the weights and the training episodes. None: 0, or the stored one.
        preset: A preset's name, or a TOML file.
        env_kwargs: The environment's options.
        policy_kwargs: The `policy.` settings.
        resume: Whether to go on from the last checkpoint. What is not named keeps its stored value.
        progress: Whether to show progress on the terminal.
        **training: The learner's `train.` settings, such as `steps`.
    """
    flags = {"env": env_kwargs or {}, "policy": policy_kwargs or {}, "train": training}
    run = resolve(env_id, algo, policy, seed, preset, flags, read_if_resuming(resume, out))
    with choose_directory(None if out is None else Path(out), run_label(run)) as directory:
        summary = train_run(run, directory, resume, progress)
    if progress:
        print(summary.make_table(), summary.format_headline(), sep="\n")
    return directory


def read_if_resuming(resume: bool, out: str | os.PathLike[str] | None) -> dict[str, Any] | None:
    """The description of the run that is to be resumed, if any."""
    if resume and out is None:
        raise MumimoError("--resume needs --out, to know which run to resume.")
    return read_description(Path(out)) if resume and out else None


def train_run(run: Run, directory: Path, resume: bool, show: bool) -> Summary:
    """Train to the end. Ctrl-C ends the round, saves, and then raises KeyboardInterrupt."""
    if run.training.device == "cuda" and not torch.cuda.is_available():
        raise MumimoError("device is cuda, but torch finds no GPU. Use --device cpu.")
    resuming = resume and holds_run(directory)
    claim = lock_directory(directory) if resuming else lock_new_run(directory, ", or add --resume")
    with (
        _GLOBAL_GENERATORS,
        claim,
        explain_memory_errors(),
        _isolate_state(run.training.threads, run.training.device),
    ):
        _seed_generators(run, 0)
        learner = get_learner_class(run.algo)(run)
        validator = Validator(run, learner.network)
        checkpoints = Checkpoints(directory, learner)
        progress = checkpoints.open(validator)
        baselines = validator.score_baselines()
        with Charts(directory, run, progress, baselines) as charts:
            _train_rounds(learner, validator, checkpoints, charts, progress, show)
            if progress.curve:
                charts.add_result(progress)
    if progress.steps < run.training.steps:
        raise KeyboardInterrupt
    return Summary(progress, baselines)


def _train_rounds(
    learner: Learner,
    validator: Validator,
    checkpoints: Checkpoints,
    charts: Charts,
    progress: Progress,
    show: bool,
) -> None:
    training = learner.training
    with make_progress_bar(show) as bar, _defer_interrupt() as interrupted:
        task = bar.add_task("training", total=training.steps, completed=progress.steps)
        advance = partial(bar.advance, task) if show else lambda steps: None
        while progress.steps < training.steps and not interrupted.is_set():
            started = time.process_time()
            if progress.curve:
                _train_round(learner, progress, charts, advance)
            if progress.is_validation_due(training.steps, training.validations):
                if progress.record(validator.score(), validator.platform):
                    checkpoints.save_best(progress)
                charts.add_validation(row := progress.curve[-1])
                if show:
                    metric = get_objective(row)
                    score = f"{metric} {row[metric]:{get_score_format(row[metric])}}"
                    bar.console.print(f"step {progress.steps:>10,}  validation {score}")
            progress.cpu_seconds += time.process_time() - started
            charts.flush()
            checkpoints.save_last(progress)
    if (
        progress.steps >= training.steps
        and (count := len(progress.curve) - 1) < training.validations
    ):
        logging.getLogger("mumimo_train").warning(
            "train.validations=%d gave %d, because validation follows a round, and this run had "
            "%d. Raise train.steps, or lower train.num_envs or train.horizon.",
            *(training.validations, count, progress.rounds),
        )


def _train_round(learner: Learner, progress: Progress, charts: Charts, advance: Any) -> None:
    _seed_generators(learner.run, progress.rounds + 1)
    try:
        steps, statistics = learner.train_round(
            progress.steps, learner.training.steps - progress.steps, advance
        )
        if not all(parameter.isfinite().all() for parameter in learner.network.parameters()):
            raise DivergedError("The weights are not finite. Try a lower train.learning_rate.")
    except DivergedError as error:
        raise DivergedError(
            f"{error} The checkpoints up to step {progress.steps:,} are kept."
        ) from None
    progress.rounds, progress.steps = progress.rounds + 1, progress.steps + steps
    charts.add_statistics(statistics, progress.steps)


def _seed_generators(run: Run, round_number: int) -> None:
    """Seed the global generators, which SB3 uses. A round then needs no random state saved."""
    words = np.random.SeedSequence(run.seed, spawn_key=[round_number]).generate_state(5)
    np.random.seed(words[:4])  # noqa: NPY002
    # `torch.manual_seed` would also reseed the caller's GPUs in a run that uses none.
    torch.default_generator.manual_seed(int(words[4]))
    if run.training.device == "cuda":
        torch.cuda.manual_seed_all(int(words[4]))


@contextmanager
def _isolate_state(threads: int, device: str) -> Iterator[None]:
    """Use `threads` everywhere, and leave the caller's settings and random state as they were."""
    torch_threads, our_threads = torch.get_num_threads(), set_threads(threads)
    numpy_state = np.random.get_state()  # noqa: NPY002
    torch.set_num_threads(threads)
    gpus = range(torch.cuda.device_count() if device == "cuda" else 0)
    try:
        with threadpool_limits(threads, "blas"), torch.random.fork_rng(devices=gpus):
            yield
    finally:
        torch.set_num_threads(torch_threads)
        set_threads(our_threads)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, and the second interrupts at once."""
    interrupted = threading.Event()
    # A `Runner`'s worker ignores Ctrl-C: its parent hears that, and stops it.
    in_worker = parent_process() and signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    if in_worker or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def handle_interrupt(*arguments: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()
        print("Finishing this round, then saving. Ctrl-C again drops the round.", file=sys.stderr)

    previous = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
