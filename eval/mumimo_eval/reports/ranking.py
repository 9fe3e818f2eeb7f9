"""The picture that says who wins, drawn to be read at the size of a TensorBoard card."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mumimo_eval.reports.plotting import STYLE
from mumimo_eval.scoring.scores import ScoredPoint, choose_decimals, format_title

# A card shows 303 × 211 pixels, and drops pixels to fit. Text survives that at exactly half size.
_WIDTH_INCHES, _HEIGHT_INCHES, _DPI = 3.03, 2.11, 200
_MIN_ROW_INCHES, _MAX_ROW_INCHES, _MAX_ROWS = 0.175, 0.33, 24
_LEADER_COLOURS, _OTHER_COLOURS = ("#d7f0e6", "#009e73"), ("#f1f2f4", "#a5abb3")
_NAME_LENGTH = 17


def _beats(point: ScoredPoint, other: ScoredPoint, metric: str) -> bool:
    """Whether the 95% interval of the paired difference lies above 0."""
    lead = point.minus(other, metric)
    return lead.mean > lead.half_width


def format_verdict(points: Sequence[ScoredPoint], metric: str) -> str:
    """Such as "gnn wins" or "gnn and pf tie", by paired differences in `metric` among `points`."""
    best, *others = sorted(points, key=lambda point: -point.interval(metric).mean)
    if not others:
        return best.name
    if np.isnan(best.minus(others[0], metric).half_width):
        return f"{best.name} leads, with too few samples for an interval"
    if not (tied := [point.name for point in others if not _beats(best, point, metric)]):
        return f"{best.name} wins"
    return f"{', '.join([best.name, *tied[:-1]])} and {tied[-1]} tie"


def draw_ranking(points: Sequence[ScoredPoint], metric: str, note: str) -> bytes:
    """A PNG with the verdict, and a bar for each agent with its mean and its gap to the best.

    Args:
        points: The agents' results on the same episodes.
        metric: The one to maximise, which all of them have.
        note: What the numbers are, for the caption.
    """
    ranked = sorted(points, key=lambda point: -point.interval(metric).mean)[:_MAX_ROWS]
    title = textwrap.fill(format_verdict(points, metric), 31, max_lines=3, placeholder=" … tie")
    note += f". The best {_MAX_ROWS} of {len(points)} agents" * (len(points) > _MAX_ROWS)
    note = textwrap.fill(f"{note}. Paired gaps decide.", 52)
    top, bottom = 0.22 + 0.18 * len(title.splitlines()), 0.04 + 0.13 * len(note.splitlines())
    height = max(_HEIGHT_INCHES, top + _MIN_ROW_INCHES * len(ranked) + bottom)
    rows_height = min(height - top - bottom, _MAX_ROW_INCHES * len(ranked))
    with matplotlib.rc_context(STYLE | {"font.size": 7.5}):
        figure = Figure((_WIDTH_INCHES, height), _DPI)
        figure.text(0.01, 1 - 0.03 / height, title, size=10.5, weight="bold", va="top")
        figure.text(0.01, 0.01 / height, note, color="#333333", va="bottom")
        axes = figure.add_axes((0.01, 1 - (top + rows_height) / height, 0.98, rows_height / height))
        _draw_rows(axes, ranked, metric)
        data = io.BytesIO()
        figure.savefig(data, format="png")
    return data.getvalue()


def _draw_rows(axes: Axes, ranked: list[ScoredPoint], metric: str) -> None:
    """Each row is a line of text over a thin bar. Agents that the best does not beat are green."""
    best, spec = ranked[0], f".{choose_decimals(ranked, metric)}f"

    def write_row(y: float, alignment: str, name: str, *numbers: str) -> None:
        style: Any = {"va": alignment, "transform": axes.get_yaxis_transform()}
        name = name if len(name) <= _NAME_LENGTH else f"{name[:7]}…{name[8 - _NAME_LENGTH :]}"
        axes.text(0.005, y, name, **style)
        for x, text in zip((0.7, 0.995), numbers, strict=True):
            axes.text(x, y, text, ha="right", **style)

    write_row(-0.55, "bottom", "", best.first.displays[metric].heading, "gap to best")
    for row, point in enumerate(ranked):
        interval = point.interval(metric)
        background, colour = _OTHER_COLOURS if _beats(best, point, metric) else _LEADER_COLOURS
        axes.axhspan(row - 0.45, row + 0.45, color=background, linewidth=0, zorder=0)
        axes.barh(row + 0.38, interval.mean, 0.14, color=colour)
        axes.errorbar(interval.mean, row + 0.38, xerr=interval.half_width, color="k", capsize=1)
        gap = "" if point is best else f"{point.minus(best, metric):+{spec}}"
        write_row(
            row - 0.05, "center", format_title(point.name, [point]), f"{interval:{spec}}", gap
        )
    axes.margins(x=0.01)
    axes.set_ylim(len(ranked) - 0.5, -0.5)
    axes.set_axis_off()
