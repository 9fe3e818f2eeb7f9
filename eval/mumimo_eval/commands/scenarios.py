"""Score your agents on an environment's standard scenarios, beside the strongest baselines."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mumimo_envs.core.make import resolve_env_id
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval import scenarios
from mumimo_eval.reports.tables import Table
from mumimo_eval.runtime import flags, terminal
from mumimo_eval.runtime.files import lock_output, write_frame, write_text
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.runtime.overrides import format_settings, get_owner, group_settings, parse_pairs
from mumimo_eval.scoring.scores import choose_decimals, format_title
from mumimo_eval.sweeps import Sweep, SweepReport, plan_sweep, read_sweep, run_sweep

DIRECTORY = Path(scenarios.__file__).parent
_VERSIONS = sorted(int(path.name[1:]) for path in DIRECTORY.glob("v[0-9]*"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags.

    Args:
        parser: The command's parser.
    """
    parser.add_argument("env_id", metavar="ENV_ID")
    flags.add_agents_flag(parser, "none but the baselines")
    flags.add_settings_flag(parser, "a parameter of one of your agents (mine.checkpoint=last)")
    parser.add_argument("--version", type=int, choices=_VERSIONS, help="default: the latest")
    parser.add_argument("--episodes", type=int, help="fewer for a quick look (the standard: 32)")
    flags.add_runner_flags(parser, reuse=True)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: runs/scenarios-ENV_ID")


def run(arguments: argparse.Namespace) -> None:
    """Run or resume each scenario, and print and save the table.

    Args:
        arguments: The parsed command line.
    """
    from pandas import concat

    env_id = resolve_env_id(arguments.env_id)
    versions = {
        path.name: version
        for version in _VERSIONS
        for path in DIRECTORY.glob(f"v{version}/*")
        if version <= (arguments.version or version)
    }
    if env_id not in versions:
        raise make_unknown_name_error("environment for the standard scenarios", env_id, versions)
    version = versions[env_id]
    settings, sweeps = parse_pairs(arguments.set), {}
    changes = {} if arguments.episodes is None else {"episodes": arguments.episodes}
    for path in sorted(DIRECTORY.glob(f"v{version}/{env_id}/*.toml")):
        sweep = read_sweep(path, changes | {"set": settings})
        baselines = sweep.agents or ()
        agents = (*baselines, *(name for name in arguments.agents if name not in baselines))
        sweeps[path.stem.partition("-")[2]] = replace(sweep, agents=agents)
    # A misspelt agent stops the command here. One that refuses a scenario leaves a gap there.
    labels = [*dict.fromkeys(cell.label for cell in plan_sweep(next(iter(sweeps.values()))))]
    custom = labels[len(baselines) :]
    if fixed := [name for name in settings if get_owner(name) not in custom]:
        raise MumimoError(f"The scenarios fix {fixed[0]}. Set only your own agents' parameters.")
    out = arguments.out or Path("runs", f"scenarios-{env_id}")
    with Runner(arguments.workers, arguments.scheduler) as runner, lock_output(out, ".scenarios"):
        for stale in ("scenarios.md", "scenarios.csv"):
            (out / stale).unlink(missing_ok=True)
        reports = {
            name: run_sweep(sweep, out / name, runner, name, strict=False, reuse=arguments.reuse)
            for name, sweep in sweeps.items()
        }
        rows = _make_rows(reports, sweep.figures[0].metrics[0], labels, custom)
        table = Table(rows, _make_notes(sweeps, reports, version))
        print(table.to_text(terminal.make_console().width), end="\n\n")
        write_text(out / "scenarios.md", table.to_markdown())
        summaries = concat({k: v.summary_frame() for k, v in reports.items()}, names=["scenario"])
        write_frame(out / "scenarios.csv", summaries.reset_index("scenario"), digits=6)
    print(f"The table is in {out / 'scenarios.md'}, and every metric in scenarios.csv beside it.")
    if any(failure.details for report in reports.values() for failure in report.failures):
        print(
            "Some gaps are crashes: see failures.txt in the scenario's directory.", file=sys.stderr
        )
        sys.exit(1)


def _make_rows(
    reports: Mapping[str, SweepReport], metric: str, labels: Sequence[str], custom: Sequence[str]
) -> list[dict[str, str]]:
    """A column for each agent, and for each `custom` one's difference from the best baseline."""
    titles, rows = {}, []
    for label in labels:
        scored = [p for report in reports.values() for p in report.points if p.label == label]
        titles[label] = format_title(scored[0].name if scored else label, scored)
    headings = [
        *titles.values(),
        "best baseline",
        *(f"{titles[label]} vs best" for label in custom),
    ]
    for scenario, report in reports.items():
        row = {"scenario": scenario} | dict.fromkeys(headings, "n/a")
        spec = f".{choose_decimals(report.points, metric)}f"
        row |= {titles[p.label]: format(p.interval(metric), spec) for p in report.points}
        if baselines := [point for point in report.points if point.label not in custom]:
            # A scenario's metric is the reward or a loss. With files, the two can rank differently.
            select = max if metric == "reward" else min
            best = select(baselines, key=lambda point: point.interval(metric).mean)
            row["best baseline"] = best.name
            for point in (point for point in report.points if point.label in custom):
                row[f"{titles[point.label]} vs best"] = f"{point.minus(best, metric):+{spec}}"
        rows.append(row)
    return rows


def _make_notes(
    sweeps: Mapping[str, Sweep], reports: Mapping[str, SweepReport], version: int
) -> list[str]:
    """What the numbers are, and then each scenario's options and the cause of each gap."""
    sweep = next(iter(sweeps.values()))
    notes = [
        f"{sweep.env_ids[0]}, standard scenarios version {version}: {sweep.figures[0].metrics[0]} "
        f"on {sweep.episodes} {sweep.split} episodes of seed {sweep.seed}, with 95% intervals. The "
        "best baseline is the best by that metric, and differences are paired."
    ]
    if settings := format_settings(
        {key: value for key, value in sweep.set.items() if get_owner(key)}, "="
    ):
        notes.append(f"In every scenario: {settings}")
    for name, report in reports.items():
        options = format_settings(group_settings(sweeps[name].set)[""], "=")
        notes += [f"{name}: {options}"] if options else []
        notes += [
            f"n/a for {failure.cell} in {name}: {failure.error}" for failure in report.failures
        ]
    return notes
