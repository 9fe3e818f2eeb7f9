"""An agent's scores on a set of episodes, and their intervals over any training seeds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.runtime.overrides import format_settings
from mumimo_eval.scoring.metrics import Display
from mumimo_eval.scoring.statistics import Interval, SampleClusters, estimate_mean, estimate_means

#: What a figure of kind `cdf` calls `user_rates`.
USER_RATE = "user_rate"


class Distribution(NamedTuple):
    """The counted values of a trace column or a histogram.

    Attributes:
        axis_label: For a figure's axis, with the unit.
        values: (bins,), ascending, and rounded up to three significant digits.
        counts: (groups, bins), where each group holds whole episodes.
    """

    axis_label: str
    values: Array
    counts: Array


@dataclass(frozen=True)
class Scores:
    """The data of a `Result`, from which tables and figures are made."""

    #: The environment's name.
    env_id: str
    #: With `split`, it names the episodes.
    seed: int
    #: `train`, `validation` or `test`.
    split: str
    #: Every environment option, with objects replaced by their names and state.
    options: dict[str, Any] = field(repr=False)
    #: One value for each episode, by metric. NaN where an episode never reported it.
    episodes: Arrays = field(repr=False)
    #: Each metric's heading and decimals.
    displays: dict[str, Display] = field(repr=False)
    #: The mean over episodes at each step, by quantity.
    curves: Arrays = field(repr=False)
    #: (episodes, users): each user's mean rate.
    user_rates: Array = field(repr=False)
    #: None if the episodes are independent.
    units: SampleClusters | None = field(default=None, repr=False)
    #: The first episode at half time, if a picture was asked for.
    picture: Array | None = field(default=None, repr=False)
    #: (episodes, steps): every step's reward, if that was asked for.
    step_rewards: Array = field(default_factory=lambda: np.empty(0), repr=False)
    #: The `options` in which results on the same episodes may differ.
    scheme_options: tuple[str, ...] = field(default=(), repr=False)
    #: Those in which the agent replaced the value that the environment was given or defaults to.
    overrides: dict[str, Any] = field(default_factory=dict, repr=False)
    #: The agent's name in tables.
    label: str = "agent"
    #: In a network of cells, "per cell" or "central". Empty for a single cell.
    agent_kind: str = field(default="", repr=False)
    #: What tuning chose. Empty: the defaults stood. None: no search was run.
    tuned: dict[str, Any] | None = field(default=None, repr=False)
    #: The agent's run directory, if it is one.
    run_folder: str | None = field(default=None, repr=False)
    #: Whether that run's training has yet to end.
    unfinished: bool = False
    #: For a sweep's figure of training: validation scores by metric with their `step`, or one
    #: score and no `step` for a level line.
    learning_curve: Arrays = field(default_factory=dict, repr=False)
    #: For a sweep's CDFs, by trace column or histogram.
    distributions: dict[str, Distribution] = field(default_factory=dict, repr=False)

    def __getitem__(self, metric: str) -> Interval:
        if metric not in self.episodes:
            raise make_unknown_name_error("metric", metric, self.episodes)
        return estimate_mean(self.episodes[metric], self.units)

    @property
    def objective(self) -> str:
        """The metric to maximise: the return where episodes may end early, or else the reward."""
        return "episode_return" if "episode_return" in self.episodes else "reward"

    def summary(self) -> dict[str, Interval]:
        """Every metric's mean and 95% interval."""
        return {metric: self[metric] for metric in self.episodes}

    def minus(self, reference: Scores) -> dict[str, Interval]:
        """Every metric's paired difference from `reference`, which must have the same episodes."""
        mine, theirs = (
            {key: value for key, value in side.options.items() if key not in side.scheme_options}
            | {"env_id": side.env_id, "seed": side.seed, "split": side.split}
            | {"episodes": len(side.user_rates)}
            for side in (self, reference)
        )
        if differing := sorted(k for k in mine | theirs if mine.get(k) != theirs.get(k)):
            raise MumimoError(f"The results are not paired: they differ in {', '.join(differing)}.")
        return {
            metric: estimate_mean(values - reference.episodes[metric], self.units)
            for metric, values in self.episodes.items()
            if metric in reference.episodes
        }

    def __str__(self) -> str:
        lines = [f"{metric}: {value}" for metric, value in self.summary().items()]
        notes = [f"{self.label} (unfinished)"] * self.unfinished
        notes += [f"overrides: {format_settings(self.overrides, '=')}"] * bool(self.overrides)
        return "\n".join(notes + lines)


class ScoredPoint(NamedTuple):
    """A line of a table, and a mark on a figure. A comparison has one for each agent."""

    label: str
    #: The value of each axis that applies to this agent.
    at: dict[str, Any]
    #: By training seed. An agent that is no run directory has one result, under None.
    scores: dict[int | None, Scores]

    @property
    def first(self) -> Scores:
        """One of the results, for what they all share."""
        return next(iter(self.scores.values()))

    @property
    def name(self) -> str:
        """The label, marked if the run is unfinished."""
        return f"{self.label} (unfinished)" if self.first.unfinished else self.label

    @property
    def metrics(self) -> list[str]:
        """The metrics that every seed has."""
        results = self.scores.values()
        return [name for name in self.first.episodes if all(name in r.episodes for r in results)]

    @property
    def over_seeds(self) -> bool:
        """Whether the samples are training seeds, and not episodes."""
        return len(self.scores) > 1

    def sample_count(self, metric: str) -> tuple[int, str]:
        """How many independent samples an interval rests on, and what they are."""
        if self.over_seeds:
            return len(self.scores), "seeds"
        known, units = ~np.isnan(self.first.episodes[metric]), self.first.units
        return (len(set(units.ids[known])), "units") if units else (int(known.sum()), "episodes")

    def intervals(self, values: Callable[[Scores], Array]) -> tuple[Array, Array]:
        """Means and half-widths of (episodes, ...) values.

        Every training seed plays the same episodes, so pooling them would make an interval too
        narrow. It is over the seeds' means, and on a recording adds that over its units.
        """
        by_seed, units = [values(result) for result in self.scores.values()], self.first.units
        if not self.over_seeds:
            return estimate_means(by_seed[0], units)
        mean, width = estimate_means([estimate_means(item)[0] for item in by_seed])
        return mean, np.hypot(
            width, estimate_means(estimate_means(by_seed)[0], units)[1] if units else 0
        )

    def interval(self, metric: str) -> Interval:
        """One metric's mean and half-width."""
        return Interval(*map(float, self.intervals(lambda result: result.episodes[metric])))

    def minus(self, reference: ScoredPoint | None, metric: str) -> Interval:
        """Paired by episode. Two sides' training seeds are independent, so their widths combine."""
        if reference is None or metric not in reference.metrics:
            return Interval(math.nan, math.nan)
        sides = [
            np.array([result.episodes[metric] for result in side.scores.values()])
            for side in (self, reference)
        ]
        paired = estimate_mean(
            estimate_means(sides[0])[0] - estimate_means(sides[1])[0], self.first.units
        )
        widths = [
            estimate_mean(estimate_means(side.T)[0]).half_width for side in sides if len(side) > 1
        ]
        if not widths or reference is self:
            return paired
        over_units = paired.half_width if self.first.units else 0
        return Interval(paired.mean, float(np.hypot.reduce([over_units, *widths])))


def format_title(name: str, points: Iterable[ScoredPoint]) -> str:
    """`name`, with the options that a stored run overrides, which its label does not reveal."""
    overrides = dict.fromkeys(
        format_settings({key: value}, "=")
        for point in points
        for key, value in (point.first.overrides if point.first.run_folder else {}).items()
        if f"{point.label}.{key}" not in point.at and key not in (point.first.tuned or {})
    )
    return f"{name} ({', '.join(overrides)})" if overrides else name


def choose_decimals(points: Iterable[ScoredPoint], metric: str) -> int:
    """The metric's declared decimals, or enough for the largest mean to show four digits."""
    points = [point for point in points if metric in point.metrics]
    if points and (declared := points[0].first.displays[metric].decimals) is not None:
        return declared
    sizes = [size for p in points if 0 < (size := abs(p.interval(metric).mean)) < math.inf]
    return max(3 - math.floor(math.log10(max(sizes, default=1))), 0)
