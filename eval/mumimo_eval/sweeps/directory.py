"""A sweep's directory: its settings, tidy CSV files, TensorBoard runs and figures."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pandas import DataFrame

from mumimo_envs.errors import MumimoError
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.reports.saving import save_charts, save_tables
from mumimo_eval.runtime.files import get_versions, lock_directory, write_frame, write_json
from mumimo_eval.runtime.jobs import Failure
from mumimo_eval.scoring.metrics import CURVE_METRICS
from mumimo_eval.sweeps.figures import draw_figure
from mumimo_eval.sweeps.settings import Sweep
from mumimo_eval.traces.distributions import estimate_cdf

FORMAT_VERSION = 1
SWEEP_FILE = "sweep.json"


@contextmanager
def open_sweep_directory(directory: Path, sweep: Sweep) -> Iterator[Path]:
    """Lock `directory`, record the settings, and yield the directory of the cells.

    The last run's tables and figures are removed, so that none is mistaken for this run's. Cells
    never are, so that run's command restores them.

    Args:
        directory: New, empty, or a sweep's.
        sweep: The sweep's settings.
    """
    store, version, names = directory / "cells", None, [figure.name for figure in sweep.figures]
    with suppress(OSError, ValueError, KeyError, TypeError):  # No result depends on this file.
        previous = json.loads((directory / SWEEP_FILE).read_bytes())
        names, version = [*names, *map(str, previous["figures"])], previous["format_version"]
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise MumimoError(f"{directory} has format_version={version}. Upgrade mumimo to open it.")
    # Without a readable sweep.json, the cells or the trained runs show whose directory it is.
    patterns = (f"cells/{'[0-9a-f]' * 24}.json", "trained/*/seed-*/run.json")
    is_ours = version or (store.is_dir() and any(any(directory.glob(p)) for p in patterns))
    reason = "" if is_ours else "holds files that are no sweep's. Choose a new output directory."
    with lock_directory(directory, reason):
        figures = rf"({'|'.join(map(re.escape, names))})(\.\d+)?\.(png|pdf)"
        stale = re.compile(rf"(summary|episodes|curves|runs|cdf)\.csv|failures\.txt|{figures}")
        for path in (path for path in directory.iterdir() if stale.fullmatch(path.name)):
            path.unlink()
        shutil.rmtree(directory / "tensorboard", ignore_errors=True)
        _write_settings(directory, sweep, [])
        store.mkdir(exist_ok=True)
        yield store


def _write_settings(directory: Path, sweep: Sweep, overrides: list[dict[str, Any]]) -> None:
    content = {"format_version": FORMAT_VERSION, "sweep": sweep.as_json(), "overrides": overrides}
    content |= {"figures": [figure.name for figure in sweep.figures], "versions": get_versions()}
    write_json(directory / SWEEP_FILE, content)


def write_outputs(
    directory: Path, sweep: Sweep, scores: ResultTable, failures: Sequence[Failure]
) -> None:
    """Write everything that follows from the cells.

    Args:
        directory: The sweep's output directory.
        sweep: The sweep's settings.
        scores: The results.
        failures: The agents or cells that gave no result.
    """
    overridden = [point for point in scores.points if point.first.overrides]
    entries = [{"agent": p.label, "at": p.at, "options": p.first.overrides} for p in overridden]
    _write_settings(directory, sweep, entries)
    save_tables(directory, scores, failures, digits=6)
    drawn = [m for figure in sweep.figures if figure.kind == "training" for m in figure.metrics]
    runs, curves, cdfs = [], [], []
    for point, columns in scores.get_key_columns():
        for name in point.first.distributions:
            cdfs += [
                columns | {"column": name, "value": value, "share": share, "ci95": half_width}
                for value, share, half_width in zip(*estimate_cdf(point, name), strict=True)
                if share > 0
            ]
        for seed, result in point.scores.items():
            row = columns | {"training_seed": "" if seed is None else seed}
            runs += [] if seed is None else [row | {"folder": result.run_folder}]
            curve = result.learning_curve
            metrics = [metric for metric in (*CURVE_METRICS, *drawn) if metric in curve]
            # A level line is one row, with a blank step.
            steps = curve["step"].astype(int).astype(str) if "step" in curve else [""] * bool(drawn)
            for index, step in enumerate(steps):
                curves.append(row | {"step": step} | {m: curve[m][index] for m in metrics})
    for name, rows in (("runs.csv", runs), ("curves.csv", curves), ("cdf.csv", cdfs)):
        if rows:
            write_frame(directory / name, DataFrame(rows), digits=6)
    paths = [p for f in sweep.figures for p in draw_figure(directory, sweep, f, scores.points)]
    if scores.points:
        save_charts(directory / "tensorboard", scores, sweep.set, sweep.grid, paths)
