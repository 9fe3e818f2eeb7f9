"""Gathering the steps of a batch of episodes into metrics."""

import logging
from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.metrics import COMMON_METRICS, EpisodeRecord, Mean, Metric
from mumimo_envs.core.system import System
from mumimo_eval.scoring.episodes import Transition
from mumimo_eval.scoring.statistics import SampleClusters

#: What training records at each validation.
CURVE_METRICS = ("reward", "sum_rate", "fairness", "violations")
#: The `info` keys from which `SampleClusters` are made.
_UNIT_KEYS = ("independent_unit", "unit_correlation")
#: The harness fills these columns itself, so an `info` key of the same name gets a prefix.
_TAKEN = {
    *("env", "agent", "tuned", "training_seed", "episode", "unit", "step", "served_users"),
    *("reward", "user_rate_p5", "violations", "decision_us", "episode_return", "episode_length"),
    *("parameters", "flops"),
}


class Display(NamedTuple):
    """How tables and figures show one metric."""

    heading: str
    #: None: as many as the values need.
    decimals: int | None = None
    axis_label: str = ""
    in_tables: bool = True


#: What a decision costs. These describe the agent, and not an episode.
COST_METRICS = {
    "decision_us": Display("µs/decision", 1, "time per decision (µs)"),
    "parameters": Display("parameters", 0, in_tables=False),
    "flops": Display("FLOPs", 0, "FLOPs per decision", in_tables=False),
}
_WHOLE_EPISODE = {
    "episode_return": Metric("return", 1, lambda record: record.steps["reward"].sum()),
    "episode_length": Metric("length", 1, lambda record: len(record.steps["reward"])),
}


def list_metrics(system: System | None, fixed_length: bool) -> dict[str, Metric]:
    """The metrics known beforehand. The first is the one that decides who wins."""
    if system is None:
        return _WHOLE_EPISODE | {"reward": COMMON_METRICS["reward"]}
    return dict(system.metrics) | ({} if fixed_length else _WHOLE_EPISODE)


def get_display(name: str, declared: Mapping[str, Metric]) -> Display:
    """The look of a metric. One that nobody declared goes by its key."""
    if metric := declared.get(name):
        return Display(metric.heading, metric.decimals, metric.axis_label, metric.in_tables)
    return COST_METRICS.get(name, Display(name))


def select_reported_metrics(scores: Arrays, declared: Mapping[str, Metric]) -> Arrays:
    """Drop the metrics that no episode reported. Undefined ones stay NaN, with a warning."""
    reasons = {
        name: metric.undefined_reason
        for name, metric in declared.items()
        if metric.undefined_reason and np.isnan(scores[name]).any()
    }
    for reason in dict.fromkeys(reasons.values()):
        log_undefined_metrics(", ".join(n for n in reasons if reasons[n] == reason), reason)
    return {n: values for n, values in scores.items() if n in reasons or not np.isnan(values).all()}


@cache
def log_undefined_metrics(names: str, reason: str) -> None:
    """Warn once in a process: tuning and sweeps score many times."""
    logging.getLogger("mumimo_eval").warning(
        "Undefined (NaN) in some or all episodes: %s. In those, %s.", names, reason
    )


class MetricAccumulator:
    """Copies what it is given, so an agent may change those arrays afterwards."""

    def __init__(self, row_count: int, expected_steps: int, native: bool) -> None:
        """In the `native` batch every row has every key at every step."""
        self._native, self._shape = native, (expected_steps, row_count)
        #: (steps, rows) by key, with NaN where a row had no such value.
        self._steps: Arrays = {}
        self._names: dict[str, str] = {}
        self._seconds: list[float] = []
        self._rate_sums: Any = 0.0
        self._rate_counts = np.zeros(row_count)
        self.units: SampleClusters | None = None

    def add(self, transition: Transition) -> None:
        """Record one step of the active rows."""
        step, reward, info = len(self._seconds), transition.reward, transition.info
        self._seconds.append(transition.decision_seconds)
        if step and self._native:  # The first step found the keys. This one only copies.
            self._steps["reward"][step] = reward
            self._steps["served_users"][step] = np.add.reduce(info["scheduled"], axis=1)
            for key, name in self._names.items():
                self._steps[name][step] = info[key]
            self._rate_sums += info["rates"]
            self._rate_counts += 1
            return
        if step == self._shape[0]:
            self._shape = (2 * step, self._shape[1])
            self._steps = {k: pad(v, 2 * step) for k, v in self._steps.items()}
        for name, values, present in self._select_scalars(reward, info, transition.active):
            if name not in self._steps and present.any():
                self._steps[name] = np.full(self._shape, np.nan)
            if name in self._steps:
                np.copyto(self._steps[name][step], values, where=present)
        if "rates" in info and info["rates"].ndim == 2:
            self._rate_sums += np.where(info["_rates"][:, None], info["rates"], 0)
            self._rate_counts += info["_rates"]
        if not step and _UNIT_KEYS[0] in info:
            correlation = float(np.max(info.get(_UNIT_KEYS[1], 0)))
            self.units = SampleClusters(info[_UNIT_KEYS[0]].copy(), correlation)

    def _select_scalars(
        self, reward: Array, info: Arrays, active: Array
    ) -> Iterator[tuple[str, Array, Array]]:
        yield "reward", reward, active
        if "scheduled" in info and info["scheduled"].ndim == 2:
            yield "served_users", info["scheduled"].sum(axis=1), info["_scheduled"]
        for key, values in info.items():
            if values.ndim != 1 or key in _UNIT_KEYS or (present := info.get(f"_{key}")) is None:
                continue
            if values.dtype == object:  # Some rows may hold a number where others hold None.
                present = np.array([isinstance(value, Real | np.bool_) for value in values])
                values = np.where(present, values, np.nan).astype(np.float64)
            if values.dtype.kind in "biuf":
                self._names[key] = f"info_{key}" if key in _TAKEN else str(key)
                yield self._names[key], values, present

    def steps(self) -> Arrays:
        """(steps, rows) by key."""
        return {key: values[: len(self._seconds)] for key, values in self._steps.items()}

    def user_rates(self) -> Array:
        """(rows, users): each user's mean rate. It has no columns if `info` had no `rates`."""
        if not np.ndim(self._rate_sums):
            return np.empty((self._shape[1], 0))
        return self._rate_sums / np.maximum(self._rate_counts, 1)[:, None]

    def metrics(self, declared: Mapping[str, Metric]) -> Arrays:
        """(rows,) by metric: those declared, the decision time, and every other scalar's mean."""
        by_row = {key: np.ascontiguousarray(values.T) for key, values in self.steps().items()}
        gaps = [key for key, values in by_row.items() if np.isnan(values).any()]
        others = [k for k in by_row if k not in declared and k != "served_users"]
        computes = {name: metric.compute for name, metric in declared.items()}
        computes |= {k: Mean(k) for k in others if k != "violation" or "violations" not in declared}
        row_count = self._shape[1]
        values = {name: np.full(row_count, np.nan) for name in computes}
        for name, compute in list(computes.items()):
            if isinstance(compute, Mean) and compute.key in by_row and compute.key not in gaps:
                values[name] = by_row[compute.key].mean(axis=1)  # All rows at once.
                del computes[name]
        for row, user_rates in enumerate(self.user_rates()):
            steps = {key: column[row] for key, column in by_row.items()}
            steps |= {key: steps[key][~np.isnan(steps[key])] for key in gaps}
            record = EpisodeRecord({k: v for k, v in steps.items() if len(v)}, user_rates)
            for name, compute in computes.items():
                try:
                    values[name][row] = compute(record)
                except KeyError, IndexError:  # A wrapper may drop what a metric reads.
                    if self._native and name in declared:
                        raise
        # Rows are timed together, so each is given its own share of the steps' timings.
        seconds = np.array(self._seconds) * (1e6 / row_count)
        timing = np.array(
            [seconds[row % len(seconds) :: row_count].mean() for row in range(row_count)]
        )
        first = {name: values[name] for name in declared if name in COMMON_METRICS | _WHOLE_EPISODE}
        return first | {"decision_us": timing} | values


def pad(values: Array, length: int, fill: float = np.nan) -> Array:
    """`values` lengthened along its first axis."""
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), fill)])
