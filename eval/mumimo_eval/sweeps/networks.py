"""The networks that a sweep trains. A run's directory is named after all that decides it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mumimo_envs.core.make import Environment
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import hash_data
from mumimo_eval.runtime.locks import wait_for_run
from mumimo_eval.scoring.labels import make_label
from mumimo_eval.sweeps.settings import Train
from mumimo_eval.sweeps.sources import Sources, find_sources


class TrainingRun(Protocol):
    """What a package offers under the entry point `mumimo_eval.trainers`.

    It is called with (env, algo, policy, seed, preset, options, agent's settings, block's `set`).
    """

    #: What its `run.json` will say.
    description: dict[str, Any]

    def is_finished(self, directory: Path) -> bool:
        """Whether `directory` holds the whole run, undamaged."""

    def train(self, directory: Path) -> None:
        """Start in `directory`, or resume from the last checkpoint there."""


class Job(NamedTuple):
    """A run, its directory, and the code and files that it was planned with."""

    env: Environment
    run: TrainingRun
    directory: Path
    sources: Sources
    #: Whether a stored run that involves the user's code may be resumed.
    reuse: bool = False

    def train(self) -> Path:
        """Train whatever is missing, and return the directory that holds the finished run."""
        self.sources.validate_unchanged(_find_run_sources(self.env, self.run))
        directory, stored = self.directory, list[Path]()
        with wait_for_run(directory):
            # Each version of the user's code gets a directory of its own, and none is replaced.
            while self.sources.has_user_code and directory.exists():
                stored.insert(0, directory)
                directory = Path(f"{self.directory.parent}-{len(stored) + 1}", directory.name)
            for candidate in sorted(stored * self.reuse, key=self.run.is_finished, reverse=True):
                with suppress(MumimoError):  # Resuming replays the run's best validation.
                    self.run.train(candidate)
                    return candidate
            if not self.run.is_finished(directory):
                self.run.train(directory)
        return directory


def plan_runs(
    env: Environment,
    label: str,
    policy: Any,
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    recipe: Train,
    store: Path,
) -> dict[int, Job]:
    """The runs for a cell's options and agent settings, by seed. Like runs share a directory.

    Args:
        env: An id, or a function that makes an environment.
        label: The agent's.
        policy: A policy's name, `module:Class` or class.
        options: The environment's options.
        settings: The agent's settings.
        recipe: From `Sweep.recipe`.
        store: The directory that the runs go under.
    """
    jobs, make_run = {}, _load_trainer()
    for seed in recipe.seeds or ():
        run = make_run(env, recipe.algo, policy, seed, recipe.preset, options, settings, recipe.set)
        sources = _find_run_sources(env, run)
        # Two classes of a user's may have one name.
        key = hash_data(
            [run.description | {"seed": None}, sources, sources.has_user_code and label]
        )
        name = f"{make_label(policy)}-{make_label(run.description['algo'])}-{key[:12]}"
        jobs[seed] = Job(env, run, store.resolve() / name / f"seed-{seed}", sources)
    return jobs


def _find_run_sources(env: Environment, run: TrainingRun) -> Sources:
    return find_sources(env, run.description, [run.description["training"].get("teacher")])


@cache
def _load_trainer() -> Any:
    for entry_point in entry_points(group="mumimo_eval.trainers", name="mumimo"):
        return entry_point.load()
    raise MumimoError("[[train]] found no trainer. Install mumimo again, as with pip install -e .")
