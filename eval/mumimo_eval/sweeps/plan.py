"""From a sweep's settings to its cells. Its mistakes are found here, before it starts."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_agents import find_scheme
from mumimo_agents.runs import read_description
from mumimo_agents.systems import get_profile
from mumimo_envs.core import make
from mumimo_envs.core.components import is_import_path
from mumimo_envs.core.json_data import as_json, matches_stored, serialize_fields
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.runtime.overrides import (
    MAX_POINTS,
    TRAINING_OWNERS,
    expand_grid,
    get_owner,
    group_settings,
)
from mumimo_eval.scoring.labels import add_error_context
from mumimo_eval.scoring.metrics import COST_METRICS, list_metrics
from mumimo_eval.scoring.scores import USER_RATE
from mumimo_eval.sweeps.agent_groups import group_agents
from mumimo_eval.sweeps.evaluation_job import EvaluationJob
from mumimo_eval.sweeps.networks import plan_runs
from mumimo_eval.sweeps.settings import Figure, Sweep, Train
from mumimo_eval.traces.distributions import list_distributions


def plan_sweep(
    sweep: Sweep, store: Path = Path("trained"), strict: bool = True
) -> list[EvaluationJob]:
    """Return every cell of a sweep, agent by agent.

    Args:
        sweep: What to score.
        store: The directory for the runs that it trains.
        strict: If False, an agent that fits no cell fails its own cells, and does not stop the
            sweep.
    """
    axes = {key: values for key, values in sweep.axes.items() if not get_owner(key)}
    blank_cells = [_make_cell(sweep, at, "", None, None) for at in expand_grid(axes)]
    config, distributions = _validate_environments(sweep, blank_cells)
    agents = group_agents(sweep.agents or get_profile(config).lineup, sweep.trained)
    _validate_keys(sweep, agents)
    plan: list[EvaluationJob] = []
    for label, members in agents.items():
        trains = label in sweep.trained
        owners = ("", label, *(TRAINING_OWNERS if trains else ()))
        axes = {key: values for key, values in sweep.axes.items() if get_owner(key) in owners}
        grid = expand_grid(axes | group_settings(sweep.only).get(label, {}))
        seeds = (sweep.recipe(label, at).seeds if trains else members for at in grid)
        if len(plan) + sum(len(job or ()) for job in seeds) > MAX_POINTS:
            raise MumimoError(f"The sweep has more than {MAX_POINTS:,} cells. Split it.")
        with add_error_context(label):
            for seed, agent in members.items():
                cells = [_make_cell(sweep, at, label, seed, agent) for at in grid]
                if trains:
                    cells = [job for cell in cells for job in _plan_training(sweep, cell, store)]
                elif strict:
                    _validate_agent(cells)
                plan += cells
    _plan_curves(sweep, plan)
    cdfs = [figure for figure in sweep.figures if figure.kind == "cdf"]
    for cell in plan:
        drawn = {name for cdf in cdfs if cdf.shows(cell.label, cell.at) for name in cdf.metrics}
        cell.distributions = tuple(name for name in distributions[cell.env] if name in drawn)
    return plan


def _make_cell(
    sweep: Sweep, at: dict[str, Any], label: str, seed: int | None, agent: Any
) -> EvaluationJob:
    def select(point: Mapping[str, Any], name: str = "") -> dict[str, Any]:
        settings = {key: value for key, value in {**sweep.set, **point}.items() if key != "env"}
        return _make_portable(group_settings(settings).get(name, {}))

    env = sweep.environment(at)
    grid = (dict(zip(sweep.grid, row, strict=True)) for row in product(*sweep.grid.values()))
    options = make.reset_unused_options(env, select(at), map(select, grid))
    scoring = ((sweep.episodes, sweep.seed, sweep.split), sweep.tune, sweep.tune_episodes)
    keep_steps = any(figure.kind == "steps" for figure in sweep.figures)
    return EvaluationJob(
        label, at, seed, env, agent, select(at, label), options, *scoring, keep_steps
    )


def _make_portable(value: Any) -> Any:
    """Convert to plain numbers and lists, and to paths that work from any directory."""
    if isinstance(value, Mapping):
        return {key: _make_portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_make_portable(item) for item in value]
    if isinstance(value, np.generic | np.ndarray) and value.ndim < 2:
        return value.tolist()
    if not isinstance(value, str | os.PathLike):
        return value
    # A bare word such as `zf` may be a name. pathlib's `exists` raises for a very long text.
    path, text = Path(value), os.fspath(value)
    is_path = (path.name != text or path.suffix) and os.path.exists(path)  # noqa: PTH110
    return str(path.absolute()) if is_path else text


def _plan_training(sweep: Sweep, cell: EvaluationJob, store: Path) -> list[EvaluationJob]:
    """From a cell whose agent is a policy, a cell for each run of it."""
    policy, recipe = cell.agent, sweep.recipe(cell.label, cell.at)
    recipe = replace(recipe, set=_make_portable(recipe.set))
    jobs = plan_runs(cell.env, cell.label, policy, cell.options, cell.settings, recipe, store)
    if is_import_path(policy) or not isinstance(policy, str):
        cell.settings["policy"] = policy  # A run directory never causes an import. The sweep may.
    return [replace(cell, training_seed=seed, job=job) for seed, job in jobs.items()]


def _plan_curves(sweep: Sweep, plan: list[EvaluationJob]) -> None:
    """If a figure draws learning curves, make each cell give a curve or a level line."""
    if not (figures := [figure for figure in sweep.figures if figure.kind == "training"]):
        return
    runs = [(cell, _get_own_run(cell)) for cell in plan]
    for figure in figures:
        if not any(run and figure.shows(cell.label, cell.at) for cell, run in runs):
            raise MumimoError(
                f"The training figure {figure.name!r} would have no curve. It needs a run "
                "directory or [[train]] agent that trains on one panel's options, with no [[mix]]."
            )
    counts = sorted({run["training"]["validation_episodes"] for _, run in runs if run})
    if len(counts) > 1:
        raise MumimoError(
            f"These runs validate on {' and '.join(map(str, counts))} episodes, so their "
            "curves do not compare. Give them the same train.validation_episodes."
        )
    for cell, run in runs:
        cell.curve_episodes, cell.own_curve = counts[0], bool(run)


def _get_own_run(cell: EvaluationJob) -> dict[str, Any] | None:
    """The settings of the cell's run, if it trained on the cell's own options."""
    if cell.training_seed is None:
        return None
    run = cell.job.run.description if cell.job else read_description(Path(cell.agent))
    system, config = make.system_and_config(cell.env, cell.options)
    # A run overrides the scheme options, so only the others can differ.
    here = as_json(cell.options) | (serialize_fields(config) if config else {})
    trained = run.get("env_kwargs", {}) | run["options"]
    shared = (here.keys() & trained.keys()) - {*(system.scheme_options if system else ())}
    pairs = [
        (run["env_id"], make.resolve_env_id(cell.env)),
        *((trained[k], here[k]) for k in shared),
    ]
    return run if not run["mix"] and all(matches_stored(*pair) for pair in pairs) else None


def _validate_environments(
    sweep: Sweep, cells: Sequence[EvaluationJob]
) -> tuple[Any, dict[Any, dict[str, str]]]:
    """Refuse bad options in `cells`, and figures of unknown metrics.

    Returns a valid config, and `list_distributions` for each environment.
    """
    distributions: dict[Any, dict[str, str]] = {}
    metrics: dict[Any, list[str]] = {}  # Empty where a wrapper may add any, at any step.

    def build(cell: EvaluationJob) -> Any:
        names = metrics.setdefault(cell.env, [])
        if _depends_on_agent(cell):
            system, config = make.system_and_config(cell.env, cell.options)
            distributions[cell.env] = list_distributions(system)
            return config
        with closing(make.make_batch(cell.env, 1, cell.options)) as batch:
            distributions[cell.env] = list_distributions(batch.system)
            if sweep.figure and not names and make.is_native(batch):
                info = batch.reset(seed=0)[1]
                names += [key for key, value in info.items() if value.ndim == 1 and key[0] != "_"]
                names += [*list_metrics(batch.system, fixed_length=True), *COST_METRICS]
            return batch.config

    config = _validate_values(build, cells, cells[0].at)
    if all(metrics.values()):
        check_metrics(sweep, set().union(*metrics.values()), set().union(*distributions.values()))
    return config, distributions


def _validate_agent(cells: Sequence[EvaluationJob]) -> None:
    """Refuse an agent, or a value of its own axes, that works in none of its `cells`."""

    def build(cell: EvaluationJob) -> None:
        scheme = find_scheme(cell.scheme, make.system_and_config(cell.env, cell.options)[0])
        scheme.make_agent()
        if scheme.options or _depends_on_agent(cell):
            make.make_batch(cell.env, 1, scheme.env_options(cell.options)).close()

    _validate_values(build, cells, filter(get_owner, cells[0].at))


def _depends_on_agent(cell: EvaluationJob) -> bool:
    """A component's own options may be meant for a component that a scheme overrides."""
    return any(key.endswith("_options") for key in cell.options)


def _validate_values(
    build: Callable[[EvaluationJob], Any], cells: Sequence[EvaluationJob], axes: Iterable[str]
) -> Any:
    """Refuse a value of `axes` that works in no cell, and return a result of `build`.

    A value that only conflicts with some of the other axes' values fails those cells alone.
    """
    groups, results = {("", ""): list(cells)}, {}
    for axis, cell in product(axes, cells):
        groups.setdefault((axis, repr(cell.at[axis])), []).append(cell)
    for group in groups.values():
        for cell in group:
            with suppress(MumimoError):
                if id(cell) not in results:
                    results[id(cell)] = build(cell)
                break
        else:
            build(group[0])  # Raises its error.
    return next(iter(results.values()))


def check_metrics(sweep: Sweep, known: Collection[str], distributions: Collection[str]) -> None:
    """Refuse a figure of a metric that nothing reports.

    Args:
        sweep: Its figures are checked.
        known: The metrics that some environment reports.
        distributions: The trace columns and histograms, which only a CDF can draw.
    """
    for figure in sweep.figure:
        usable = [name for name in known if figure.kind != "training" or name not in COST_METRICS]
        usable += [USER_RATE, *distributions] if figure.kind == "cdf" else []
        for metric in (metric for metric in figure.metrics if metric not in usable):
            if metric in distributions:
                raise MumimoError(
                    f"{metric} has many values in an episode, so the figure {figure.name!r} needs "
                    f"kind='cdf', not {figure.kind!r}. On the command line, use --cdf {metric}."
                )
            raise make_unknown_name_error("metric", metric, usable)


def _validate_keys(sweep: Sweep, agents: Mapping[str, Any]) -> None:
    """Refuse a label, axis or value that the sweep does not have."""
    training = TRAINING_OWNERS if sweep.train else ()
    if clash := [label for label in agents if label in training]:
        raise MumimoError(f"With [[train]], {clash[0]}.KEY is a setting. Use another label.")
    for key in (*sweep.set, *sweep.grid, *sweep.only):
        if get_owner(key) not in (agents if key in sweep.only else ("", *agents, *training)):
            raise make_unknown_name_error(f"agent label in {key}:", get_owner(key), agents)
    choices = [
        (key.removeprefix(f"{get_owner(key)}."), values) for key, values in sweep.only.items()
    ]
    choices += [(figure.x, []) for figure in sweep.figures if figure.x is not None]
    for block in list[Train | Figure]((*sweep.train, *sweep.figures)):
        choices += block.where.items()
        for label in set(block.agents or ()) - agents.keys():
            raise make_unknown_name_error(
                f"agent label in [[{type(block).__name__.lower()}]]:", label, agents
            )
    for axis, values in choices:
        if axis not in sweep.axes:
            raise make_unknown_name_error("key of the grid", axis, sweep.axes)
        for value in values:
            if as_json(value) not in as_json(sweep.axes[axis]):
                raise make_unknown_name_error(
                    f"value of {axis} in the grid", value, map(str, sweep.axes[axis])
                )
