"""A cell is one agent, of one training seed, at one point of the grid. Each has its own file."""

import csv
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_agents import Scheme, find_scheme
from mumimo_envs.arrays import Arrays
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import Environment, system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import CURVE_FILE, hash_data, write_text
from mumimo_eval.runtime.jobs import Finished
from mumimo_eval.scoring.comparison import score_agent
from mumimo_eval.scoring.metrics import Display
from mumimo_eval.scoring.result import Result
from mumimo_eval.scoring.rollout import CURVE_SEED
from mumimo_eval.scoring.scores import Distribution
from mumimo_eval.scoring.statistics import SampleClusters
from mumimo_eval.sweeps.networks import Job
from mumimo_eval.sweeps.sources import Sources, find_sources, hash_files
from mumimo_eval.traces.distributions import DistributionRecorder

FORMAT_VERSION = 2
_PENDING = Finished(None)


@dataclass
class EvaluationJob:
    """Where a result belongs in the tables, and then all the settings that decide it."""

    label: str
    #: The value of each axis that applies to this agent.
    at: dict[str, Any]
    #: None for an agent that is no run directory.
    training_seed: int | None
    env: Environment
    agent: Any
    settings: dict[str, Any]
    options: dict[str, Any]
    #: (episodes, seed, split).
    scored: tuple[int, int, str]
    tune: bool | None
    tune_episodes: int
    keep_steps: bool
    #: The validation episodes of a learning curve. 0: no figure needs one.
    curve_episodes: int = 0
    #: Whether `agent` is a run that trained on `options`, so that its curve belongs here.
    own_curve: bool = False
    #: The trace columns and histograms whose values are counted, for a CDF.
    distributions: tuple[str, ...] = ()
    #: The run to train first, whose directory then becomes `agent`.
    job: Job | None = None
    outcome: Finished = _PENDING

    def as_json(self) -> dict[str, Any]:
        """The settings that decide the result, as plain data."""
        ignored = ("label", "at", "training_seed", "job", "outcome")
        return {key: as_json(value) for key, value in vars(self).items() if key not in ignored}

    @property
    def scheme(self) -> Scheme:
        """The agent with its settings."""
        return Scheme(self.agent, self.settings)

    def find_sources(self) -> Sources:
        """The code and files behind the cell, as they are now."""
        with suppress(Exception):  # Scoring then meets the same error, and reports it.
            system, config = system_and_config(self.env, self.options)
            resolved = [vars(find_scheme(self.scheme, system)), self.options]
            curve = self.own_curve and hash_files([Path(self.agent, CURVE_FILE)])
            recording = getattr(config, "checksum", None)
            return find_sources(self.env, resolved, [self.agent], recording, curve)
        return Sources([], has_user_code=True)


def score_cell(job: tuple[EvaluationJob, Sources, Result | None]) -> Result | None:
    """Score a cell, unless a replay confirms the job's stored result: then return None.

    Args:
        job: The cell, the sources that it was planned with, and any result to confirm.
    """
    cell, sources, stored = job
    sources.validate_unchanged(cell.find_sources())
    if stored and _is_reproducible(cell, stored):
        return None
    settings = (cell.options, cell.scored, cell.tune, cell.tune_episodes)
    recorder = DistributionRecorder(cell.distributions)
    run_options: dict[str, Any] = {
        "keep_steps": cell.keep_steps,
        "recorder": recorder if cell.distributions else None,
    }
    result = score_agent(cell.env, cell.scheme, *settings, **run_options)
    curve = _compute_curve(cell, result) if cell.curve_episodes else {}
    return replace(result, learning_curve=curve, curves={}, distributions=recorder.distributions)


def _score_again(cell: EvaluationJob, result: Result, scored: tuple[int, int, str]) -> Result:
    return score_agent(cell.env, Scheme(cell.scheme, result.tuned or {}), cell.options, scored)


def _is_reproducible(cell: EvaluationJob, stored: Result) -> bool:
    """Whether the first episode gives the stored metrics, apart from the timing."""
    replayed = _score_again(cell, stored, (1, stored.seed, stored.split))
    old, new = (
        {k: v[0] for k, v in result.episodes.items() if k != "decision_us" and not np.isnan(v[0])}
        for result in (stored, replayed)
    )
    return old.keys() == new.keys() and all(np.isclose(old[k], new[k], 1e-6, 0) for k in old)


def _compute_curve(cell: EvaluationJob, result: Result) -> Arrays:
    if not cell.own_curve:
        level = _score_again(cell, result, (cell.curve_episodes, CURVE_SEED, "validation"))
        return {metric: np.array([value.mean]) for metric, value in level.summary().items()}
    path = Path(cell.agent, CURVE_FILE)
    try:
        rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
        return {k: np.array([float(row[k] or "nan") for row in rows]) for k in ["step", *rows[0]]}
    except ValueError, KeyError, IndexError, TypeError:
        raise MumimoError(f"{path} is damaged: it needs the columns that training wrote.") from None


def save_result(directory: Path, key: str, cell: EvaluationJob, result: Result) -> None:
    """Write the cell's file, with a checksum.

    Args:
        directory: The sweep's `cells`.
        key: The digest that names the file.
        cell: Its settings.
        result: Its scores.
    """
    plain = json.loads(json.dumps(vars(result), default=lambda array: array.tolist()))
    content = {"format_version": FORMAT_VERSION, "cell": cell.as_json(), "result": plain}
    write_text(directory / f"{key}.json", json.dumps(content | {"sum": hash_data([key, content])}))


def load_result(directory: Path, key: str) -> Result | None:
    """Read what `save_result` wrote. None if the file is missing, damaged, edited or renamed.

    Args:
        directory: The sweep's `cells`.
        key: The digest that names the file.
    """
    try:
        saved = json.loads((directory / f"{key}.json").read_bytes())
        if saved.pop("sum") != hash_data([key, saved]):
            return None
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return None
    values = saved["result"]
    for name in ("episodes", "learning_curve"):
        values[name] = {metric: np.array(item) for metric, item in values[name].items()}
    values |= {name: np.array(values[name]) for name in ("user_rates", "step_rewards")}
    values["displays"] = {metric: Display(*item) for metric, item in values["displays"].items()}
    values["distributions"] = {
        name: Distribution(axis_label, np.array(bins), np.array(counts, np.int64))
        for name, (axis_label, bins, counts) in values.get("distributions", {}).items()
    }
    values["units"] = values["units"] and SampleClusters(
        np.array(values["units"][0]), values["units"][1]
    )
    return Result(**values | {"scheme_options": tuple(values["scheme_options"])})
