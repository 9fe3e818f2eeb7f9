"""Means with confidence intervals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array


class Interval(NamedTuple):
    """A mean and the half-width of its 95% interval, which is NaN for one independent sample."""

    #: In the metric's own unit.
    mean: float
    #: The interval is `mean` ± this.
    half_width: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        if math.isnan(self.half_width):
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} ± {self.half_width:{spec.lstrip('+')}}"

    def __str__(self) -> str:
        return format(self)


class SampleClusters(NamedTuple):
    """How samples depend on one another, as episodes do that replay the same recorded users."""

    #: (samples,): samples with the same number count as one.
    ids: Array
    #: The mean correlation ρ between different units.
    correlation: float = 0.0


def estimate_mean(samples: ArrayLike, units: SampleClusters | None = None) -> Interval:
    """`estimate_means` of one number for each sample."""
    mean, half_width = estimate_means(samples, units)
    return Interval(float(mean), float(half_width))


def estimate_means(samples: ArrayLike, units: SampleClusters | None = None) -> tuple[Array, Array]:
    """Means and half-widths of (samples, ...) values. A NaN is a sample that has no value.

    Without `units`, this is Student's t interval. With G units, it has G − 1 degrees of freedom,
    and the variance is the jackknife's, leaving out one unit at a time, times 1 + Gρ/(1 − ρ). For
    independent units of equal size, that is exactly the t interval of the units' means.
    """
    from scipy.special import stdtrit  # A tenth of a second that a bare rollout need not pay.

    values = np.asarray(samples, dtype=np.float64)
    counts = ~np.isnan(values) * 1.0
    sums = np.where(counts, values, 0)
    if units is not None:
        by_unit = np.argsort(units.ids, kind="stable")
        starts = np.unique(units.ids[by_unit], return_index=True)[1]
        sums, counts = (np.add.reduceat(column[by_unit], starts) for column in (sums, counts))
    total, groups = counts.sum(axis=0), np.count_nonzero(counts, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = sums.sum(axis=0) / total
        shifts = (counts * mean - sums) / (total - counts)  # Of the mean, without each unit.
        variance = (groups - 1) / groups * (shifts**2).sum(axis=0)
        rho = np.float64(units.correlation if units else 0)
        error = np.sqrt(variance * (1 + groups * rho / (1 - rho)))
    return mean, np.where(groups > 1, stdtrit(groups - 1, 0.975) * error, math.nan)
