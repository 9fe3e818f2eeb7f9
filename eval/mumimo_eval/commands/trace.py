"""Run agents on one episode, and save each user's steps as a table, a timeline and an animation."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_agents import Scheme
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import resolve_env_id, system_and_config
from mumimo_envs.core.streams import Episode
from mumimo_envs.core.traces import TraceColumn
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.commands.compare import read_agents
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.runtime import files, flags, terminal
from mumimo_eval.scoring.labels import add_error_context
from mumimo_eval.scoring.rollout import MAX_STEPS, hold_out_data, make_evaluator
from mumimo_eval.scoring.scores import ScoredPoint
from mumimo_eval.scoring.tuning import TUNE_EPISODES, tune_for_scoring
from mumimo_eval.traces.reading import get_trace_columns
from mumimo_eval.traces.table import EpisodeTrace, trace_episode

FORMAT_VERSION = 1
_MAX_FRAMES, _MAX_AGENTS, _DEFAULT_AGENT_COUNT, _MAX_INFO_COLUMNS = 500, 8, 2, 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags on the subcommand's `parser`."""
    add = parser.add_argument
    add("env_id", metavar="ENV_ID", help="a registered id, or module:id")
    flags.add_agents_flag(parser, "the system's first two baselines")
    flags.add_scoring_options(parser, "seed", "split", "tune")
    add("--episode", type=int, default=0, help="its index (default: 0)")
    add("--columns", metavar="COLUMN", help="the timeline's rows", **flags.REPEATED)
    add("--steps", type=int, nargs=2, metavar=("FIRST", "LAST"), help="draw these only, from 1")
    add("--frames", type=int, default=30, help="of the animation, evenly spaced (default: 30)")
    add("--out", type=Path, metavar="DIR", help="default: a new directory in runs/")


def run(arguments: argparse.Namespace) -> None:
    """Trace the agents that `arguments` name, print their scores, and say where the files are."""
    env_id, (schemes, options) = arguments.env_id, read_agents(arguments, _DEFAULT_AGENT_COUNT)
    episode = Episode(arguments.seed or 0, arguments.split or "test", arguments.episode)
    system, config = system_and_config(env_id, options)
    declared = get_trace_columns(system)
    if system and (unknown := [name for name in arguments.columns if name not in declared]):
        raise make_unknown_name_error("trace column", unknown[0], declared)
    first_step, last_step = _validate_sizes(arguments, len(schemes), config and config.horizon)
    picture_steps = np.linspace(last_step, first_step, arguments.frames).round().astype(int)
    options = hold_out_data(env_id, schemes.values(), options, episode.split)
    with files.choose_directory(arguments.out, "trace") as out, files.lock_new_run(out):
        traces = _trace_agents(arguments, schemes, options, episode, picture_steps.tolist())
        name = resolve_env_id(env_id)
        title = f"{name}: {episode.split} episode {episode.index} of seed {episode.seed}"
        points = [ScoredPoint(label, {}, {None: traced.result}) for label, traced in traces.items()]
        table = ResultTable(points, points[0].label).make_table()
        table = table._replace(notes=[title, *table.notes[1:]])
        print(table.to_text(terminal.make_console().width), end="\n\n")
        _save_table(out, traces, schemes, episode)
        _save_pictures(out, traces, declared, arguments, title)
    names = ", ".join(sorted(path.name for path in out.glob("[!.]*")))
    print(f"Saved in {out}: {names}")


def _trace_agents(
    arguments: argparse.Namespace,
    schemes: Mapping[str, Scheme],
    options: Mapping[str, Any],
    episode: Episode,
    picture_steps: list[int],
) -> dict[str, EpisodeTrace]:
    """Agents are checked first, and tuned as in `compare`, whose scores a trace explains."""
    env_id, evaluators, traces = arguments.env_id, {}, dict[str, EpisodeTrace]()
    for label, scheme in schemes.items():
        with add_error_context(label):
            evaluators[label] = make_evaluator(env_id, scheme, options)
    tuning = (arguments.tune, TUNE_EPISODES, (TUNE_EPISODES, episode.seed, episode.split))
    with terminal.make_progress_bar() as bar:
        task = bar.add_task("", total=len(schemes))
        for label, scheme in schemes.items():
            bar.update(task, description=f"tuning {label}", completed=len(traces))
            evaluator = evaluators.pop(label)
            if tuned := tune_for_scoring(env_id, scheme, [options], *tuning):
                evaluator = make_evaluator(env_id, Scheme(scheme, tuned), options)
            bar.update(task, description=label)
            traced = trace_episode(evaluator, episode, picture_steps)
            traces[label] = traced._replace(result=replace(traced.result, tuned=tuned))
    return traces


def _validate_sizes(
    arguments: argparse.Namespace, agent_count: int, horizon: int | None
) -> tuple[int, int]:
    """Returns the first and the last step of the animation."""
    if agent_count > _MAX_AGENTS:
        raise MumimoError(f"At most {_MAX_AGENTS} agents fit side by side, not {agent_count}.")
    if not 0 <= arguments.frames <= _MAX_FRAMES:
        raise MumimoError(f"--frames must be from 0 to {_MAX_FRAMES}, not {arguments.frames}.")
    first_step, last_step = arguments.steps or (1, horizon or 1)
    if not 1 <= first_step <= last_step <= (horizon or MAX_STEPS):
        raise MumimoError(
            f"--steps needs 1 <= FIRST <= LAST <= {horizon or MAX_STEPS}, not {first_step} "
            f"{last_step}."
        )
    return first_step, last_step


def _save_table(
    directory: Path,
    traces: Mapping[str, EpisodeTrace],
    schemes: Mapping[str, Scheme],
    episode: Episode,
) -> None:
    from pandas import concat

    table = concat({label: traced.table for label, traced in traces.items()}, names=["agent"])
    files.write_frame(directory / "trace.csv", table.reset_index("agent"), digits=8)
    agents = {
        label: {
            "agent": schemes[label].agent,
            "parameters": {**schemes[label].parameters, **(traced.result.tuned or {})},
            "options": traced.result.options,
        }
        for label, traced in traces.items()
    }
    settings = {
        "format_version": FORMAT_VERSION,
        "env_id": next(iter(traces.values())).result.env_id,
        "episode": episode.index,
        "seed": episode.seed,
        "split": episode.split,
        "agents": as_json(agents),
        "versions": files.get_versions(),
    }
    files.write_json(directory / "trace.json", settings)


def _save_pictures(
    directory: Path,
    traces: Mapping[str, EpisodeTrace],
    declared: Mapping[str, TraceColumn],
    arguments: argparse.Namespace,
    title: str,
) -> None:
    from mumimo_eval.reports.timeline import draw_timeline, save_animation  # Slow to import.

    tables = {label: traced.table for label, traced in traces.items()}
    labels = {name: column.axis_label for name, column in declared.items()}
    defaults = [name for name, column in declared.items() if column.in_timeline]
    if not declared:  # Only now is it known what a foreign environment's `info` holds.
        labels = {str(name): str(name) for table in tables.values() for name in table.columns[1:]}
        tables = {label: t.reindex(columns=["step", *labels]) for label, t in tables.items()}
        defaults = list(labels)[: _MAX_INFO_COLUMNS + 1]
    for name in (name for name in arguments.columns if name not in labels):
        raise make_unknown_name_error("trace column", name, labels)
    if arguments.steps:
        tables = {label: t[t["step"].between(*arguments.steps)] for label, t in tables.items()}
        if not (tables := {label: table for label, table in tables.items() if len(table)}):
            raise MumimoError(f"Every episode ended before --steps {arguments.steps[0]}.")
    shown = {name: labels[name] for name in arguments.columns or defaults}
    draw_timeline(directory / "timeline", tables, shown, title)
    if any(traced.pictures for traced in traces.values()):
        save_animation(directory / "animation.gif", {k: t.pictures for k, t in traces.items()})
