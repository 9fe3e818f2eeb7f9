"""Several agents side by side on one episode: a timeline figure, and an animation."""

import io
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Normalize
from matplotlib.ticker import MaxNLocator
from pandas import DataFrame
from PIL import Image, ImageDraw, ImageFont

from mumimo_envs.arrays import Array
from mumimo_eval.reports.plotting import make_style, open_figure
from mumimo_eval.runtime.files import write_bytes

_ROW_INCHES, _MAP_PIXELS = 1.45, 120
_MAX_DISCRETE_VALUES = 6
_LABEL_PIXELS, _FRAME_MS = 34, 250


def draw_timeline(
    stem: Path, tables: Mapping[str, DataFrame], labels: Mapping[str, str], title: str = ""
) -> None:
    """Write `stem`.png and .pdf, with a column of panels for each agent and shared scales.

    The first row is the mean reward so far. Each other row is a trace column: a map of users
    against steps, which is white where the column is NaN, or a line if the tables have no users.

    Args:
        stem: The files' path without a suffix.
        tables: What `trace` returned, by the agent's label. None may be empty.
        labels: The axis label of each column to draw, by its name.
        title: The figure's title.
    """
    labels = {
        name: label
        for name, label in labels.items()
        if any(np.isfinite(table[name]).any() for table in tables.values())
    }
    first_step = min(table["step"].min() for table in tables.values())
    last_step = max(table["step"].max() for table in tables.values())
    panel_count = len(tables) * (1 + len(labels))
    with open_figure(stem, panel_count, len(tables), title, panel_height=_ROW_INCHES) as panels:
        grid = np.array(panels, object).reshape(-1, len(tables))
        _draw_rewards(list(grid[0]), tables)
        for row, (name, label) in zip(grid[1:], labels.items(), strict=True):
            has_users = "user" in next(iter(tables.values()))
            (_draw_maps if has_users else _draw_lines)(list(row), tables, name, label)
        for axes in grid.flat:
            axes.set(xlim=(first_step - 0.5, last_step + 0.5), xlabel="step")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.label_outer()


def _draw_rewards(row: list[Axes], tables: Mapping[str, DataFrame]) -> None:
    """Each panel has its own agent in colour, and the others in grey."""
    means = [t.groupby("step")["reward"].first().expanding().mean() for t in tables.values()]
    # The mean of the first few steps is noisy, and would flatten the rest.
    settled = np.concatenate([mean.to_numpy()[len(mean) // 10 :] for mean in means])
    margin = 0.15 * np.ptp(settled) or 1
    for index, (axes, label) in enumerate(zip(row, tables, strict=True)):
        for mean in means:
            axes.plot(mean, color="#bbbbbb", linewidth=0.8)
        axes.plot(means[index], color=make_style(index)["color"])
        axes.set(title=f"{label}: {means[index].iloc[-1]:.4g}", ylabel="mean reward so far")
        axes.set_ylim(settled.min() - margin, settled.max() + margin)


def _draw_lines(row: list[Axes], tables: Mapping[str, DataFrame], name: str, label: str) -> None:
    for index, (axes, table) in enumerate(zip(row, tables.values(), strict=True)):
        axes.sharey(row[0])
        axes.plot(table["step"], table[name], color=make_style(index)["color"])
        axes.set_ylabel(label)


def _draw_maps(row: list[Axes], tables: Mapping[str, DataFrame], name: str, label: str) -> None:
    pooled = np.concatenate([table[name].to_numpy(np.float64) for table in tables.values()])
    pooled = pooled[np.isfinite(pooled)]
    colours, ticks = colormaps["viridis"].with_extremes(bad="white"), None
    if len(distinct := np.unique(pooled)) <= _MAX_DISCRETE_VALUES and (distinct % 1 == 0).all():
        ticks, edges = distinct, (distinct[1:] + distinct[:-1]) / 2
        norm: Normalize = BoundaryNorm([distinct[0] - 0.5, *edges, distinct[-1] + 0.5], colours.N)
    else:  # A few outliers would leave one colour for all the rest.
        low, high = np.quantile(pooled, [0.005, 0.995])
        norm = Normalize(low, high) if low < high else Normalize(distinct[0], distinct[-1])
    for axes, table in zip(row, tables.values(), strict=True):
        values = table.pivot(index="user", columns="step", values=name).astype(np.float64)
        extent = (table["step"].min() - 0.5, table["step"].max() + 0.5, -0.5, len(values) - 0.5)
        # Matplotlib would draw an infinite value as a missing one.
        shown = values.to_numpy().clip(distinct[0], distinct[-1])
        # Antialiasing has to blend steps that share a pixel, but must not blend users.
        shown = shown.repeat(math.ceil(_MAP_PIXELS / len(shown)), axis=0)
        image = axes.imshow(shown, colours, norm, aspect="auto", origin="lower", extent=extent)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.set_ylabel("user")
        axes.grid(visible=False)
    bar = row[0].figure.colorbar(image, ax=row, ticks=ticks, pad=0.01, aspect=12)
    bar.set_label(label.replace(" (", "\n("), size=8)


def save_animation(path: Path, pictures: Mapping[str, Mapping[int, Array]]) -> None:
    """Write a GIF with the agents side by side, in rows of two where there are more than three.

    Args:
        path: The file to write.
        pictures: By label and then by step: (height, width, 3) uint8. An agent whose episode has
            ended keeps its last picture.
    """
    shapes = [picture.shape[:2] for frames in pictures.values() for picture in frames.values()]
    height, width = map(int, np.max(shapes, axis=0) + np.array([_LABEL_PIXELS, 0]))
    column_count = len(pictures) if len(pictures) <= 3 else 2
    size = (column_count * width, math.ceil(len(pictures) / column_count) * height)
    canvas, frames = Image.new("RGB", size, "white"), []
    font = ImageFont.truetype(str(font_manager.findfont("DejaVu Sans:bold")), 20)
    corners = [(i % column_count * width, i // column_count * height) for i in range(len(pictures))]
    for label, (x, y) in zip(pictures, corners, strict=True):
        ImageDraw.Draw(canvas).text((x + width / 2, y + _LABEL_PIXELS), label, "black", font, "md")
    for step in sorted({step for by_step in pictures.values() for step in by_step}):
        for by_step, (x, y) in zip(pictures.values(), corners, strict=True):
            if step in by_step:
                canvas.paste(Image.fromarray(by_step[step]), (x, y + _LABEL_PIXELS))
        frames.append(canvas.quantize(method=Image.Quantize.FASTOCTREE))
    data = io.BytesIO()
    frames[0].save(data, "GIF", save_all=True, append_images=frames[1:], duration=_FRAME_MS, loop=0)
    write_bytes(path, data.getvalue())
