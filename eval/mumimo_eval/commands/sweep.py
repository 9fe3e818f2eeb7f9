"""Run agents over a grid of options and parameters, and draw the figures."""

import argparse
import sys
from pathlib import Path

import gymnasium

from mumimo_envs.core.components import find_import_paths
from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.runtime import flags, overrides, terminal
from mumimo_eval.runtime.files import hash_data
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.scoring.labels import make_label
from mumimo_eval.sweeps import Sweep, SweepReport, read_sweep, run_sweep

_MAX_TABLE_ROWS, _MAX_PRINTED_FAILURES = 80, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags. Each one overrides a file's key.

    Args:
        parser: The command's parser.
    """
    add = parser.add_argument
    add("source", metavar="ENV_ID|FILE.toml")
    flags.add_grid_flag(parser, "an option (snr_db=-5,0,5), or one agent's (sus.alpha=0.2,0.4)")
    flags.add_scoring_flags(parser)
    add("--tune-episodes", type=int, metavar="N", help="default: 16")
    add("--metrics", help="a figure of each (default: reward sum_rate fairness)", **flags.REPEATED)
    add("--cdf", metavar="COLUMN", help="a CDF of each, such as sinr_db", **flags.REPEATED)
    add("--quick", action="store_true", help="apply the file's [quick] table")
    add("--allow", metavar="MODULE:OBJECT", help="let the file import this", **flags.REPEATED)
    flags.add_runner_flags(parser, reuse=True)
    add("--out", type=Path, metavar="DIR", help="default: in runs/, named after the settings")
    add("--trained", type=Path, metavar="DIR", help="default: runs/trained, or under --out")


def run(arguments: argparse.Namespace) -> None:
    """Run or resume the sweep, print the rewards, and say where the files are.

    Args:
        arguments: The parsed command line.
    """
    sweep = _make_sweep(arguments)
    name = make_label(Path(arguments.source.rpartition(":")[2]).stem)
    # The same command finds the same directory, and so resumes.
    out = arguments.out or Path("runs", f"sweep-{name}-{hash_data(sweep.as_json())[:8]}")
    # An edit to the file changes that directory, and should not repeat the training.
    trained = arguments.trained or (None if arguments.out else Path("runs", "trained"))
    with Runner(arguments.workers, arguments.scheduler) as runner:
        report = run_sweep(sweep, out, runner, name, trained, reuse=arguments.reuse)
    if 0 < len(report.points) <= _MAX_TABLE_ROWS:
        drawn = [m for figure in sweep.figure for m in figure.metrics if m in report.displays]
        metrics = list(dict.fromkeys([next(iter(report.displays)), *drawn]))
        table = ResultTable(report.points, report.reference).make_table(metrics)
        print(table.to_text(terminal.make_console().width), end="\n\n")
    print_outcome(report, out)
    if report.points:
        print(f"To see the charts: {terminal.format_view_command(out)}")
    if report.failures:
        sys.exit(1)


def print_outcome(report: SweepReport, directory: Path) -> None:
    """One line of counts, and the first failures.

    Args:
        report: What `run_sweep` returned.
        directory: The sweep's output directory.
    """
    counts = f"{report.scored} scored, {report.reused} reused, {len(report.failures)} failed"
    print(f"Cells: {counts}. Saved in {directory}.", flush=True)
    for failure in report.failures[:_MAX_PRINTED_FAILURES]:
        print(f"failed: {failure.cell}: {failure.error}", file=sys.stderr)
    if report.failures:
        advice = "The same command retries them."
        print(f"All failures are in {directory / 'failures.txt'}. {advice}", file=sys.stderr)


def _make_sweep(arguments: argparse.Namespace) -> Sweep:
    settings = flags.get_scoring_settings(arguments, "agents", "tune_episodes")
    settings["set"] = overrides.parse_pairs(arguments.set)
    settings["grid"] = overrides.parse_grid(arguments.grid)
    figures = [{"name": metric, "metrics": metric} for metric in arguments.metrics]
    figures += [{"name": f"cdf-{name}", "kind": "cdf", "metrics": name} for name in arguments.cdf]
    if figures:
        settings["figure"] = figures
    text, source = arguments.source, Path(arguments.source)
    is_id = text.rpartition(":")[2] in gymnasium.registry or find_import_paths(text)
    if source.is_file() or (not is_id and (source.suffix or source.name != text)):
        return read_sweep(source, settings, arguments.allow, arguments.quick)
    if arguments.quick:
        raise MumimoError("--quick applies a sweep file's [quick] table. Lower --episodes instead.")
    return build(Sweep, settings | {"env": arguments.source}, "flag")
