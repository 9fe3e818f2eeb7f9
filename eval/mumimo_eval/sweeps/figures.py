"""Laying out a sweep's figures: their panels, the curves in each, and their captions."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mumimo_envs.core.json_data import as_json
from mumimo_eval.reports import panels
from mumimo_eval.reports.panels import Curve
from mumimo_eval.reports.plotting import open_figure
from mumimo_eval.runtime.overrides import format_settings, get_owner
from mumimo_eval.scoring.scores import USER_RATE, ScoredPoint
from mumimo_eval.sweeps.settings import Figure, Sweep

_PANELS_PER_FILE = 12
_DRAW = {"cdf": panels.draw_cdf, "steps": panels.draw_steps, "training": panels.draw_training}
_LEARNING_CURVES = (
    "Greedy scores, all on the same validation episodes. Bands are 95% intervals over training "
    "seeds, so one seed has none. Flat lines did not train on the panel's options"
)


def draw_figure(
    directory: Path, sweep: Sweep, figure: Figure, points: list[ScoredPoint]
) -> list[Path]:
    """Write the figure as PNG and PDF. Panels that do not fit continue in NAME.2, NAME.3, ...

    Args:
        directory: Where the files go.
        sweep: Its axes and settings give the panels and the caption.
        figure: One of the sweep's figures.
        points: All of the sweep's results.

    Returns:
        The PNG files. There are none if no agent has the figure's metrics.
    """
    free = [a for a in sweep.axes if len(figure.where.get(a, sweep.axes[a])) > 1 and a != "env"]
    x = (figure.x or next(iter(free), None)) if figure.kind == "means" else None
    draw = _DRAW.get(figure.kind, panels.draw_bars)
    if x is not None:
        draw = partial(panels.draw_means, x=x, values=as_json(figure.where.get(x, sweep.axes[x])))
    fixed = {axis: values[0] for axis, values in figure.where.items() if len(values) == 1}
    contents = [
        (heading, metric, having)
        for heading, curves in _group_curves(sweep, figure, {x, *fixed}, points).items()
        for metric in figure.metrics
        if (having := [curve for curve in curves if _has(curve, metric, figure.kind)])
    ]
    title = figure.title or (sweep.env_ids[0] if len(sweep.env) == 1 else "")
    captioned = sweep.caption if figure.caption is None else figure.caption
    paths = []
    for page, shown in enumerate(batched(contents, _PANELS_PER_FILE, strict=False), 1):
        stem = directory / (figure.name if page == 1 else f"{figure.name}.{page}")
        paths.append(stem.with_name(f"{stem.name}.png"))
        columns = len(figure.metrics) if len(figure.metrics) > 1 else 2 if len(shown) == 4 else 3
        drawn = [point for *_, curves in shown for curve in curves for point in curve.points]
        caption = format_caption(sweep, drawn, fixed, figure.kind == "training")
        texts, width = (title, caption) if captioned else ("", ""), figure.width or sweep.width
        with open_figure(stem, len(shown), min(columns, len(shown)), *texts, width) as grid:
            for axes, (heading, metric, curves) in zip(grid, shown, strict=True):
                lines = [textwrap.fill(heading, 36), _format_seeds(curves) if captioned else ""]
                axes.set_title("\n".join(filter(None, lines)))
                draw(axes, curves, metric)
            for metric in figure.metrics if x is not None or figure.kind == "training" else ():
                _share_scale([a for a, p in zip(grid, shown, strict=True) if p[1] == metric])
    return paths


def _format_seeds(curves: list[Curve]) -> str:
    """Such as "3 training seeds". Empty if no curve is a run's."""
    counts = sorted({len(p.scores) for c in curves for p in c.points if None not in p.scores})
    text = f"{' or '.join(map(str, counts))} training seed{'s' * (counts != [1])}"
    return text if counts else ""


def _has(curve: Curve, metric: str, kind: str) -> bool:
    """A wrapper may report a metric for some agents only. A foreign environment has no users."""
    if metric == USER_RATE and kind == "cdf":
        return curve.points[0].first.user_rates.size > 0
    if kind == "cdf" and metric in curve.points[0].first.distributions:
        return True
    if kind == "training":
        return metric in curve.points[0].first.learning_curve
    return any(metric in point.metrics for point in curve.points)


def _share_scale(grid: list[Axes]) -> None:
    """One vertical scale, so that panels compare, unless that would flatten any of them."""
    limits = np.array([axes.get_ylim() for axes in grid])
    if len(grid) > 1 and np.diff(limits).min() > 0.4 * np.ptp(limits):
        for axes in grid:
            axes.set_ylim(limits.min(), limits.max())


def _group_curves(
    sweep: Sweep, figure: Figure, settled: Collection[str | None], points: Sequence[ScoredPoint]
) -> dict[str, list[Curve]]:
    """Of the axes not `settled`, options tell panels apart and an agent's own its curves."""
    variants: dict[str, dict[str, int]] = {point.label: {} for point in points}
    agents = {label: index for index, label in enumerate(variants)}
    by_panel: dict[str, dict[str, Curve]] = defaultdict(dict)
    order = sweep.env_ids
    for point in sorted(points, key=lambda p: order.index(p.at.get("env", order[0]))):
        if not figure.shows(point.label, point.at):
            continue
        rest = {axis: value for axis, value in point.at.items() if axis not in settled}
        shared = {axis: value for axis, value in rest.items() if not get_owner(axis)}
        varied = {axis.rpartition(".")[2]: value for axis, value in rest.items() if get_owner(axis)}
        name = f"{point.name}, {format_settings(varied)}" if varied else point.name
        variant = variants[point.label].setdefault(name, len(variants[point.label]))
        curve = Curve(name, agents[point.label], variant, [])
        by_panel[format_settings(shared)].setdefault(name, curve).points.append(point)
    return {panel: list(curves.values()) for panel, curves in by_panel.items()}


def format_caption(
    sweep: Sweep, points: Sequence[ScoredPoint], fixed: Mapping[str, Any], learning: bool = False
) -> str:
    """The caption for `points` at the `fixed` values of axes, or for their `learning` curves.

    Args:
        sweep: The sweep's settings.
        points: The results that are shown.
        fixed: The value of each axis that does not vary among them.
        learning: Whether the figure shows learning curves.
    """
    episodes = f"{sweep.episodes} {sweep.split} episodes of seed {sweep.seed}"
    scope = f"Means with 95% intervals over {episodes}" if sweep.episodes > 1 else "One episode"
    if any(point.first.units for point in points):
        scope = f"Means of {episodes}. Any 95% interval is over the recording's units"
    if any(point.over_seeds for point in points):
        scope += ", or over training seeds for a network that has several"
    sentences = [_LEARNING_CURVES if learning else scope, *_describe_training(sweep, points)]
    if any(point.first.tuned is not None for point in points):
        sentences.append("Baselines tuned on validation episodes")
    return ". ".join(filter(None, [*sentences, format_settings({**sweep.set, **fixed})])) + "."


def _describe_training(sweep: Sweep, points: Sequence[ScoredPoint]) -> list[str]:
    """How the sweep trained its networks: what all share, and then who differs and where."""
    hidden = {key for key in sweep.set | sweep.grid if get_owner(key)}  # The figure shows these.
    recipes, names = {}, defaultdict(list)
    for point in (point for point in points if point.label in sweep.trained):
        recipe = sweep.recipe(point.label, point.at)
        where = format_settings({axis: point.at[axis] for axis in recipe.where})
        named = {key: value for key in ("algo", "preset") if (value := getattr(recipe, key))}
        overrides = {key: value for key, value in recipe.set.items() if key not in hidden}
        recipes[f"{point.label} at {where}" if where else point.label] = named | overrides
    if not recipes:
        return []
    first, *others = recipes.values()
    common = {k: v for k, v in first.items() if all((k, v) in other.items() for other in others)}
    for name, settings in recipes.items():
        if rest := {key: value for key, value in settings.items() if key not in common}:
            names[format_settings(rest)].append(name)
    labels = ", ".join(label for label in sweep.trained if any(p.label == label for p in points))
    shared = f"Trained for this figure: {labels}" + (
        f", with {format_settings(common)}" if common else ""
    )
    return [shared, *(f"For {' and '.join(alike)}: {rest}" for rest, alike in names.items())]
