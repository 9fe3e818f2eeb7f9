"""Saving results as CSV files and TensorBoard runs. A comparison is a sweep with no axis."""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from mumimo_agents import Scheme
from mumimo_envs.core.json_data import as_json
from mumimo_eval.reports.panels import Curve, draw_bars
from mumimo_eval.reports.plotting import open_figure
from mumimo_eval.reports.ranking import draw_ranking
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.reports.tensorboard_writer import FIRST_GROUP, EventWriter, name_chart, write_row
from mumimo_eval.runtime.files import get_versions, write_frame, write_json, write_text
from mumimo_eval.runtime.jobs import Failure
from mumimo_eval.runtime.overrides import format_settings, group_settings
from mumimo_eval.scoring.scores import ScoredPoint, Scores

FORMAT_VERSION = 1
_SWEEP_COLUMNS = ["env", "tuned", "training_seed", "samples", "over", "reference"]
#: A run's directory lies among a comparison's files, and must not be taken for one.
_FILE_NAME = re.compile(r"(?i).*(\.(csv|json|txt|png|pdf)|tfevents.*)")
_MAX_CURVE_POINTS = 1000  # TensorBoard draws no more of a curve than this.
_TABLE_WIDTH = 100  # In characters. TensorBoard breaks a wider table in the middle of its words.


def save_tables(
    directory: Path,
    scores: ResultTable,
    failures: Sequence[Failure],
    omitted: Collection[str] = (),
    missing: str = "",
    digits: int | None = None,
) -> None:
    """Write episodes.csv and summary.csv without the `omitted` columns, and failures.txt.

    Args:
        directory: Where the files go.
        scores: The results.
        failures: The agents or cells that gave no result.
        omitted: Names of columns.
        missing: The text for a NaN.
        digits: The summary's significant digits. None: all.
    """
    if scores.points:
        columns: Any = {"columns": omitted, "errors": "ignore"}
        write_frame(directory / "episodes.csv", scores.to_frame().drop(**columns), missing)
        summary = scores.summary_frame().drop(**columns)
        write_frame(directory / "summary.csv", summary, missing, digits)
    if text := "".join(f"{cell}: {error}\n{details}\n" for cell, error, details in failures):
        write_text(directory / "failures.txt", text)


def save_comparison(
    directory: Path,
    scores: ResultTable,
    schemes: Mapping[str, Scheme],
    options: Mapping[str, Any] | None,
    failures: Sequence[Failure],
    width: float | None,
    caption: bool,
) -> None:
    """Write all of a comparison's files. `options` are those that the user gave.

    Args:
        directory: Where the files go.
        scores: The results.
        schemes: Each agent as it was scored, by label.
        options: The environment's options.
        failures: The agents or cells that gave no result.
        width: The figure's, in inches. None: the default.
        caption: Whether the figure has a title and a caption.
    """
    hidden = any(point.first.run_folder and point.first.overrides for point in scores.points)
    save_tables(directory, scores, failures, _SWEEP_COLUMNS + ["overrides"] * (not hidden), "nan")
    first, agents = scores.points[0].first, {}
    for point in scores.points:
        scheme, result = schemes[point.label], point.first
        entry = {"agent": scheme.agent, "parameters": scheme.parameters, "options": result.options}
        agents[point.label] = as_json(entry | {"tuned": result.tuned or {}})
    settings = {
        "format_version": FORMAT_VERSION,
        "env_id": first.env_id,
        "episodes": len(first.user_rates),
        "seed": int(first.seed),
        "split": first.split,
        "reference": scores.reference,
        "agents": agents,
        "versions": get_versions(),
    }
    write_json(directory / "comparison.json", settings)
    parameters = {f"{a}.{k}": v for a in agents for k, v in agents[a]["parameters"].items()}
    save_charts(directory, scores, {**(options or {}), **parameters}, {})
    title, _, note = scores.notes()[0].rpartition(": ") if caption else ("", "", "")
    with open_figure(directory / "comparison", 1, 1, title, note, width) as (axes,):
        curves = [Curve(point.name, index, 0, [point]) for index, point in enumerate(scores.points)]
        draw_bars(axes, curves, next(iter(scores.displays)))


def save_charts(
    directory: Path,
    scores: ResultTable,
    fixed: Mapping[str, Any],
    grid: Mapping[str, Any],
    figures: Sequence[Path] = (),
) -> None:
    """Write a TensorBoard run for each curve, and one in `directory` itself with the pictures.

    The step is the value of the first axis of `grid`, and a point without that axis is a level
    line. With no axis, the point at step n is the mean of the first n episodes.

    Args:
        directory: Where the runs go. Each is named after its agent.
        scores: The results.
        fixed: The settings that the user gave, which name the charts.
        grid: The values of each axis of a sweep.
        figures: PNG files, for the first cards of a sweep that has an axis.
    """
    x = next(iter(grid), "")
    values = as_json(grid.get(x, []))
    # A step is an integer, so other values are charted by their index in the grid.
    integral = all(isinstance(v, int | float) and abs(v) < 2**53 and v == int(v) for v in values)
    steps = {repr(value): int(value) if integral else index for index, value in enumerate(values)}
    curves: dict[str, list[ScoredPoint]] = defaultdict(list)
    for point in scores.points:
        others = format_settings({a: value for a, value in point.at.items() if a != x}, "=", ",")
        curves[",".join(filter(None, [point.name, others]))].append(point)
    points_by_chart: dict[str, list[ScoredPoint]] = defaultdict(list)
    for number, (name, curve) in enumerate(curves.items()):
        safe_name = re.sub(r"[^\w ,=.+()-]", "_", name).encode()[:200].decode(errors="ignore")
        is_safe = safe_name == name and not _FILE_NAME.fullmatch(name)
        path = directory / (name if is_safe else f"{safe_name.replace('tfevents', '_')}~{number}")
        label, at, result = curve[0].label, curve[0].at, curve[0].first
        settings = group_settings({k: v for k, v in {**fixed, **at}.items() if k not in (x, "env")})
        overrides = {key: result.options[key] for key in result.scheme_options if key != x}
        chart = name_chart(
            result.env_id, {k: v for k, v in settings[""].items() if k not in overrides}
        )
        points_by_chart[chart] += curve
        with EventWriter(path) as run:
            if x:
                group = f"{chart} by {x}" if integral else f"{chart} by index of {x}"
                marks = {steps[repr(p.at[x])]: p for p in curve if x in at}
                for step, point in sorted(
                    (marks or dict.fromkeys(steps.values(), curve[0])).items()
                ):
                    means = {metric: point.interval(metric).mean for metric in point.metrics}
                    run.add_scores(group, means, step, headline=group)
            else:
                _write_running_means(run, f"{chart} on {result.split}", curve[0])
            _write_episode(run, f"{chart} within an episode", result)
        write_row(
            path,
            agent=curve[0].name,
            chart=f"{chart} (mean over {x})" if x else chart,
            score=fmean(point.interval(point.metrics[0]).mean for point in curve),
            episodes=f"{len(result.user_rates)} {result.split}",
            seed=result.seed,
            settings=settings.get(label, {}) | overrides,
        )
    # TensorBoard sorts cards by tag, so the digits put these before any curve, and test first.
    with EventWriter(directory) as run:
        for path in figures if x else ():
            run.add_image(f"{FIRST_GROUP}/3 {path.stem}", path.read_bytes())
        for chart, points in {} if x else points_by_chart.items():
            table, split = ResultTable(points, scores.reference), points[0].first.split
            note = table.notes()[0].rpartition(": ")[2]  # The tag names the environment.
            ranking = draw_ranking(points, points[0].metrics[0], note)
            run.add_image(f"{FIRST_GROUP}/{1 if split == 'test' else 2} {split}: {chart}", ranking)
            run.add_text(f"{chart}/table", table.make_table().to_markdown(_TABLE_WIDTH))


def _write_running_means(run: EventWriter, chart: str, point: ScoredPoint) -> None:
    """The last point is the result. Each training seed has equal weight, as in the tables."""
    results = point.scores.values()
    values = np.array([[result.episodes[m] for m in point.metrics] for result in results])
    with np.errstate(invalid="ignore"):  # A metric is NaN until an episode has reported it.
        means = (np.nancumsum(values, axis=2) / (~np.isnan(values)).cumsum(axis=2)).mean(axis=0)
    episode_count = means.shape[1]
    for index in np.linspace(
        0, episode_count - 1, min(episode_count, _MAX_CURVE_POINTS), dtype=int
    ):
        run.add_scores(chart, dict(zip(point.metrics, means[:, index], strict=True)), index + 1)


def _write_episode(run: EventWriter, group: str, result: Scores) -> None:
    step_count = len(result.curves.get("reward", ()))
    for step in range(0, step_count, max(-(-step_count // _MAX_CURVE_POINTS), 1)):
        values = {key: curve[step] for key, curve in result.curves.items() if step < len(curve)}
        run.add_scalars({f"{group}/{key}": value for key, value in values.items()}, step + 1)
    if result.picture is not None:
        png = io.BytesIO()
        Image.fromarray(result.picture).save(png, "PNG", compress_level=3)
        run.add_image(f"{group}/half_time", png.getvalue())
