"""The canvas, colours and per-user bars that the systems' pictures use."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mumimo_envs.arrays import Array

SERVED, IDLE, SPENT = "tab:blue", "darkgrey", "tab:red"


def make_canvas(title: str) -> tuple[Figure, Axes, Axes, Axes]:
    """A figure with a map on the left and two charts on the right."""
    figure = Figure(figsize=(9.6, 4.8), dpi=100)
    figure.suptitle(title)
    grid = figure.add_gridspec(2, 2, left=0.07, right=0.98, top=0.86, bottom=0.1, hspace=0.45)
    plan, upper, lower = (figure.add_subplot(cell) for cell in (grid[:, 0], grid[0, 1], grid[1, 1]))
    lower.set_xlabel("user")
    return figure, plan, upper, lower


def draw_user_bars(axes: Axes, values: Array, colours: Array, title: str) -> None:
    """One bar for each user."""
    axes.bar(np.arange(len(values)), values, color=colours)
    axes.set_title(title, fontsize=10)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def draw_rates(step: int, rates: Array, total_rates: Array) -> Array:
    """The picture of a system that draws none of its own."""
    figure, plan, upper, lower = make_canvas(f"Step {step}: {rates.sum():.1f} bit/s/Hz")
    colours = np.where(rates > 0, SERVED, IDLE)
    plan.set_axis_off()
    draw_user_bars(upper, rates, colours, "Rate in this step (bit/s/Hz)")
    draw_user_bars(lower, total_rates / max(step, 1), colours, "Average rate so far (bit/s/Hz)")
    return render_pixels(figure)


def render_pixels(figure: Figure) -> Array:
    """The figure as (height, width, 3) uint8."""
    surface = FigureCanvasAgg(figure)
    surface.draw()
    return np.asarray(surface.buffer_rgba())[..., :3].copy()
