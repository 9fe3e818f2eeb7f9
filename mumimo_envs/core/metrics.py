"""How a system says what to report for an episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays


class EpisodeRecord(NamedTuple):
    """One finished episode."""

    #: (steps,) by key: `reward`, and every numeric scalar in `info`, hidden ones included.
    steps: Arrays
    #: (users,): each user's mean of `info["rates"]`.
    user_rates: Array


class Metric(NamedTuple):
    """One number for each episode. A scalar in `info` needs no declaration to get its mean."""

    #: For a table's column.
    heading: str
    #: Decimal places in a table.
    decimals: int
    #: From an episode's `steps`, by `info` key, and `user_rates` to the metric.
    compute: Callable[[EpisodeRecord], float]
    #: For a figure's axis, with the unit. Empty: the heading.
    axis_label: str = ""
    #: False keeps it to the files and figures, as for the ingredients of another metric.
    in_tables: bool = True
    #: Why `compute` may return NaN. Scoring logs it when that happens.
    undefined_reason: str = ""


@dataclass(frozen=True)
class Mean:
    """The mean of an `info` key over the steps."""

    key: str

    def __call__(self, record: EpisodeRecord) -> float:
        return record.steps[self.key].mean()


@dataclass(frozen=True)
class Last:
    """The value of an `info` key after the last step, for running totals and shares."""

    key: str
    #: The `info` key that counts the samples behind `key`. With none, the metric is NaN.
    count_key: str | None = None

    def __call__(self, record: EpisodeRecord) -> float:
        if self.count_key and not record.steps[self.count_key][-1]:
            return np.nan
        return record.steps[self.key][-1]


def _compute_user_rate_p5(record: EpisodeRecord) -> float:
    return float(np.percentile(record.user_rates, 5))


#: What every system can report, from the `info` keys that `Simulator` supplies.
COMMON_METRICS = {
    "reward": Metric("reward", 2, Mean("reward")),
    "sum_rate": Metric("sum rate", 2, Mean("sum_rate"), "sum rate (bit/s/Hz)"),
    "fairness": Metric("fairness", 3, Last("fairness"), "Jain's fairness index"),
    "user_rate_p5": Metric("5% user rate", 3, _compute_user_rate_p5, "5% user rate (bit/s/Hz)"),
    "violations": Metric("violations", 3, Mean("violation"), "share of steps over the user limit"),
}
