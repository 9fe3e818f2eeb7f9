"""One panel of each kind of figure."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mumimo_envs.arrays import Array
from mumimo_eval.reports.plotting import draw_band, make_style
from mumimo_eval.runtime.overrides import format_value
from mumimo_eval.scoring.metrics import Display, pad
from mumimo_eval.scoring.scores import USER_RATE, ScoredPoint, Scores, choose_decimals, format_title
from mumimo_eval.scoring.statistics import estimate_means
from mumimo_eval.traces.distributions import estimate_cdf

_AXIS_LABELS = {
    "snr_db": "SNR (dB)",
    "num_users": "users",
    "num_antennas": "antennas",
    "max_scheduled": "most users served at once",
    "delay_symbols": "processing delay (symbols)",
    "csi_delay": "CSI delay (steps)",
    "csi_error_db": "CSI error relative to the channel (dB)",
}


class Curve(NamedTuple):
    """The points that one line joins. Its look is the same in every panel."""

    name: str
    agent: int
    variant: int
    points: list[ScoredPoint]

    @property
    def title(self) -> str:
        """The text of the legend entry or the bar, with a line for each overridden option."""
        return re.sub(r" (?=\(?\w+=)", "\n", format_title(self.name, self.points))

    def get_style(self, markers: bool = True) -> dict[str, Any]:
        """The line's style and legend entry. Matplotlib skips a label that begins with `_`.

        Args:
            markers: Whether every point has a marker.
        """
        label = f" {self.title}" if self.name.startswith("_") else self.title
        return make_style(self.agent, self.variant, markers) | {"label": label}


def _get_axis_label(curves: Sequence[Curve], metric: str) -> str:
    displays = (point.first.displays.get(metric) for curve in curves for point in curve.points)
    display = next(filter(None, displays), Display(metric))
    return display.axis_label or display.heading


def draw_means(axes: Axes, curves: list[Curve], metric: str, x: str, values: list[Any]) -> None:
    """Each agent's mean against an axis of the grid, with 95% intervals.

    Args:
        axes: The panel to draw on.
        curves: One for each agent, or variant of an agent.
        metric: A key of `Scores.episodes`.
        x: The axis's name.
        values: Its values, as plain data.
    """
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    values = sorted(values) if numeric else values
    positions = np.array(values if numeric else range(len(values)), dtype=float)
    for index, curve in enumerate(curves):
        look = curve.get_style()
        measured = {
            repr(p.at.get(x)): p.interval(metric) for p in curve.points if metric in p.metrics
        }
        if x not in curve.points[0].at:  # The axis is another agent's parameter.
            draw_band(
                axes,
                positions,
                *np.tile(measured["None"], (len(positions), 1)).T,
                **curve.get_style(False),
            )
            continue
        # A failed cell leaves a gap, not a line drawn through it.
        mean, width = np.array([measured.get(repr(v), (np.nan, np.nan)) for v in values]).T
        if numeric:
            draw_band(axes, positions, mean, width, **look)
        else:
            shift = 0.6 * ((index + 0.5) / len(curves) - 0.5)
            look["linestyle"] = ""
            axes.errorbar(positions + shift, mean, width, capsize=2, **look)
    if not numeric:
        axes.set_xticks(positions, list(map(format_value, values)))
        axes.set_xlim(-0.5, len(values) - 0.5)
    elif len(values) <= 8 and np.diff(positions).min(initial=np.inf) >= np.ptp(positions) / 12:
        axes.set_xticks(positions, [f"{value:g}" for value in values])
    axes.set(xlabel=_AXIS_LABELS.get(x, x), ylabel=_get_axis_label(curves, metric))
    if metric == "decision_us":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def draw_bars(axes: Axes, curves: list[Curve], metric: str) -> None:
    """A bar for each agent's mean, with its 95% interval.

    Args:
        axes: The panel to draw on.
        curves: One for each agent, or variant of an agent.
        metric: A key of `Scores.episodes`.
    """
    points = [curve.points[0] for curve in curves]
    mean, width = np.array([point.interval(metric) for point in points]).T
    decimals = choose_decimals(points, metric)
    colours = [make_style(curve.agent)["color"] for curve in curves]
    axes.barh(range(len(curves)), mean, xerr=width, color=colours, alpha=0.75, capsize=2)
    for index, (value, end) in enumerate(zip(mean, mean + np.nan_to_num(width), strict=True)):
        axes.text(max(end, 0), index, f" {value:.{decimals}f}", va="center", size=8)
    axes.set_yticks(range(len(curves)), [curve.title for curve in curves])
    axes.set_xlabel(_get_axis_label(curves, metric))
    axes.margins(x=0.18)
    if mean.min() >= 0:  # An interval over few seeds may reach below it.
        axes.set_xlim(left=0)
    axes.grid(axis="y", visible=False)
    axes.invert_yaxis()


def draw_cdf(axes: Axes, curves: list[Curve], metric: str) -> None:
    """The distribution of the users' mean rates, a trace column, or a metric over the episodes.

    Users of one episode compete, so the band's samples are whole episodes' distributions.

    Args:
        axes: The panel to draw on.
        curves: One for each agent, or variant of an agent.
        metric: `USER_RATE`, or a key of `Scores.episodes` or `Scores.distributions`.
    """
    by_user = metric == USER_RATE
    if not by_user and not any(metric in curve.points[0].metrics for curve in curves):
        _draw_counted_cdf(axes, curves, metric)
        return

    def get_samples(scores: Scores) -> Array:
        return scores.user_rates if by_user else scores.episodes[metric][:, None]

    def compute_shares(scores: Scores) -> Array:
        ranks = [np.searchsorted(np.sort(row), levels, "right") for row in get_samples(scores)]
        has_value = ~np.isnan(get_samples(scores))
        return np.where(has_value[:, :1], ranks, np.nan) / has_value.shape[1]

    pooled = [get_samples(s) for curve in curves for s in curve.points[0].scores.values()]
    limits = np.array([np.nanquantile(rates, [0, 0.99 if by_user else 1]) for rates in pooled])
    levels = np.linspace(0 if by_user else limits.min(), limits.max(), 200)
    for curve in curves:
        draw_band(
            axes,
            levels,
            *curve.points[0].intervals(compute_shares),
            **curve.get_style(markers=False),
        )
    label = "a user's mean rate (bit/s/Hz)" if by_user else _get_axis_label(curves, metric)
    ylabel = f"share of {'users' if by_user else 'episodes'} at or below it"
    axes.set(xlabel=label, ylabel=ylabel, ylim=(0, 1.01))


def _draw_counted_cdf(axes: Axes, curves: list[Curve], name: str) -> None:
    cdfs = [estimate_cdf(curve.points[0], name) for curve in curves]
    finite = np.concatenate([cdf.values[1:] for cdf in cdfs])
    start, end = (finite.min(), finite.max()) if len(finite) else (0, 1)
    for curve, (values, shares, half_widths) in zip(curves, cdfs, strict=True):
        # A staircase across the whole panel, so that it shows the share of infinite values.
        corners = np.concatenate([[start], values[1:].repeat(2), [end]])
        style = curve.get_style(markers=False)
        draw_band(axes, corners, shares.repeat(2), half_widths.repeat(2), **style)
    label = curves[0].points[0].first.distributions[name].axis_label
    axes.set(xlabel=label, ylabel="share at or below it", ylim=(0, 1.01))


def draw_steps(axes: Axes, curves: list[Curve], metric: str) -> None:
    """The reward at each step of an episode.

    Args:
        axes: The panel to draw on.
        curves: One for each agent, or variant of an agent.
        metric: The vertical axis's label.
    """
    longest = max(r.step_rewards.shape[1] for c in curves for r in c.points[0].scores.values())
    for curve in curves:
        mean, width = curve.points[0].intervals(lambda r: pad(r.step_rewards.T, longest).T)
        draw_band(
            axes,
            np.arange(longest) + 1,
            mean,
            width,
            linewidth=0.9,
            **curve.get_style(markers=False),
        )
    axes.set(xlabel="step", ylabel=metric)


def draw_training(axes: Axes, curves: list[Curve], metric: str) -> None:
    """Validation scores against training steps. An agent that did not train here is a flat line.

    Args:
        axes: The panel to draw on.
        curves: One for each agent, or variant of an agent.
        metric: A key of `Scores.learning_curve`.
    """
    for curve in curves:
        runs = [result.learning_curve for result in curve.points[0].scores.values()]
        length = min(len(run[metric]) for run in runs)
        mean, width = estimate_means([run[metric][:length] for run in runs])
        if "step" in runs[0]:
            draw_band(
                axes,
                runs[0]["step"][:length] / 1000,
                mean,
                width,
                markersize=3,
                **curve.get_style(),
            )
        else:
            axes.axhline(mean[0], lw=1, **curve.get_style()).set_markevery([0])
    # Untrained seeds differ widely, and their band would flatten every curve.
    means = np.concatenate([line.get_ydata() for line in axes.lines])
    if margin := 0.1 * np.ptp(means := means[~np.isnan(means)]):
        axes.set_ylim(means.min() - margin, means.max() + margin)
    axes.set(xlabel="training steps (thousands)", ylabel=_get_axis_label(curves, metric))
