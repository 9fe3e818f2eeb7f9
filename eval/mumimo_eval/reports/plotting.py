"""The look of every saved figure: panels, curves with bands, one legend, PNG and PDF."""

import io
import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mumimo_eval.runtime.files import write_bytes

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
_COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000",
    "#e69f00", "#56b4e9", "#888888", "#882255", "#999933",
)  # fmt: skip
_MARKERS = "os^Dv<>PX*h"
_DASHES = ("-", "--", "-.", ":")
_PANEL_INCHES = (3.7, 2.9)
_LONE_PANEL_INCHES, _LEGEND_INCHES = 5.2, 1.3
_NARROWEST_PANEL_INCHES = 2.2
#: Matplotlib's settings for every figure.
STYLE: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse Matplotlib's default Type 3 fonts.
    "text.parse_math": False,  # A "$" in a user's text stays one.
    "text.usetex": False,
}


def make_style(index: int, variant: int = 0, markers: bool = True) -> dict[str, Any]:
    """Colour and marker follow the agent. Markers and dashes tell lines apart in greyscale too.

    Without `markers` at every point, a line has a few, at places of its own.

    Args:
        index: The agent's number, from 0.
        variant: The number of its variant, which changes the dashes.
        markers: Whether every point has a marker.
    """
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[(index + variant // 4) % len(_MARKERS)],
        "markerfacecolor": "white" if index % 2 else None,
        "markevery": None if markers else (0.04 * (index % 5), 0.2),
        "linestyle": _DASHES[(index + variant) % len(_DASHES)],
    }


def draw_band(
    axes: Axes, x: ArrayLike, mean: ArrayLike, half_width: ArrayLike, **line: Any
) -> None:
    """A curve with its confidence band.

    Args:
        axes: The panel to draw on.
        x: (points,) horizontal positions.
        mean: (points,) values.
        half_width: (points,) half-widths of the band, or NaN for none.
        **line: Matplotlib's line properties, with `color`.
    """
    centre, width = np.asarray(mean), np.asarray(half_width)
    axes.plot(x, centre, **line)
    axes.fill_between(x, centre - width, centre + width, color=line["color"], alpha=0.18, lw=0)


@contextmanager
def open_figure(
    stem: Path,
    panels: int,
    columns: int,
    title: str = "",
    note: str = "",
    width: float | None = None,
    panel_height: float = _PANEL_INCHES[1],
) -> Iterator[list[Axes]]:
    """Panels to draw on. Labelled curves go in one legend, and `stem`.png and .pdf are written.

    With a `width` in inches, the text has its size in print, and the legend goes above.

    Args:
        stem: The files' path without a suffix.
        panels: How many to yield, row by row.
        columns: The panels in a row, if the width allows.
        title: The heading.
        note: The caption.
        width: In inches. None: as wide as the panels need.
        panel_height: In inches, at most.
    """
    for_print = width is not None
    if width is None:
        width = max(_PANEL_INCHES[0] * columns, _LONE_PANEL_INCHES) + _LEGEND_INCHES
    columns = max(min(columns, int(width / _NARROWEST_PANEL_INCHES)), 1)
    height = min(0.66 * width / columns + 0.2, panel_height) if for_print else panel_height
    font_size = 8 if for_print else 9
    with matplotlib.rc_context(STYLE | {"font.size": font_size, "axes.titlesize": font_size}):
        rows, figure = math.ceil(panels / columns), Figure(layout="constrained")
        body: Any = figure.subfigures()  # Its legend then goes under the figure's title.
        grid = [body.add_subplot(rows, columns, index + 1) for index in range(panels)]
        yield grid
        handles = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in grid)
        entries = {label: handle for handle, label in chain(*handles)}
        title, note = textwrap.fill(title, int(width * 12)), textwrap.fill(note, int(width * 17))
        height = height * rows + 0.18 * len(title.splitlines()) + 0.12 * len(note.splitlines())
        legend = {"loc": "outside right center", "handlelength": 2.6, "borderaxespad": 0.1}
        if entries and for_print:
            lines = "\n".join(entries).splitlines()
            across = min(max(int(width / (0.6 + 0.062 * max(map(len, lines)))), 1), len(entries))
            height += 0.17 * (math.ceil(len(entries) / across) + len(lines) - len(entries)) + 0.08
            legend |= {"loc": "outside upper center", "ncols": across, "columnspacing": 1}
        figure.set_size_inches(width, height)
        if entries:
            body.legend(entries.values(), entries, frameon=False, **legend)
        if title:
            figure.suptitle(title, fontsize=10)
        if note:
            figure.supxlabel(note, fontsize=7, color="#555555")
        for ending, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            data = io.BytesIO()
            figure.savefig(data, format=ending, dpi=300 if for_print else 130, metadata=metadata)
            write_bytes(stem.with_name(f"{stem.name}.{ending}"), data.getvalue())
