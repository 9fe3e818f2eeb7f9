"""Distributions of trace columns over any number of episodes, in a bounded amount of memory.

Values are rounded up to three significant digits and counted, so a CDF is exact at every value
that is kept. The samples of an episode are correlated, so an interval rests on whole episodes,
which are dealt into `GROUP_COUNT` groups (the method of batch means).
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.config import UNIT_KEYS
from mumimo_envs.core.make import Batch
from mumimo_envs.core.system import System
from mumimo_eval.scoring.episodes import Transition
from mumimo_eval.scoring.scores import Distribution, ScoredPoint, Scores
from mumimo_eval.scoring.statistics import SampleClusters
from mumimo_eval.traces.reading import get_trace_columns, open_tracing

GROUP_COUNT = 16
_DIGITS, _MIN_EXPONENT = 3, -20
#: Samples wait in a buffer until there are this many, since counting has a cost for each call.
_BUFFERED_SAMPLES = 2**16
_MAX_LEVELS = 400


def list_distributions(system: System | None) -> dict[str, str]:
    """The axis label of each trace column and histogram of `system`, by name."""
    columns = {name: column.axis_label for name, column in get_trace_columns(system).items()}
    return columns | dict(system.histograms if system else {})


class DistributionRecorder:
    """A `recorder` for `Evaluator.run` that counts the values of some columns and histograms.

    Args:
        names: Keys of `list_distributions`.

    Attributes:
        distributions: By name, over the batches that have finished.
    """

    def __init__(self, names: Collection[str]) -> None:
        self._names, self._episode_count = names, 0
        self.distributions: dict[str, Distribution] = {}

    @contextmanager
    def __call__(self, batch: Batch) -> Iterator[Callable[[Transition], None]]:
        labels, traced = list_distributions(batch.system), get_trace_columns(batch.system)
        counters = {n: _Counter(labels[n], self.distributions.get(n)) for n in self._names}
        columns = [name for name in counters if name in traced]
        indices = self._episode_count + np.arange(batch.num_envs)

        def record_step(transition: Transition) -> None:
            # Episodes that replay the same recorded users must share a group.
            groups = transition.info.get(UNIT_KEYS[0], indices).astype(np.int64) % GROUP_COUNT
            ended = transition.active & (transition.terminated | transition.truncated)
            for rows, native_env in sources:
                active = transition.active[rows]
                for step in native_env.pop_trace():
                    for name in columns:
                        counters[name].add(step[name][active], groups[rows][active, None])
                if (done := ended[rows]).any():
                    for name, (values, counts) in native_env.read_histograms().items():
                        if name in counters:
                            counters[name].add(values, groups[rows][done, None], counts[done])

        with open_tracing(batch, bool(columns)) as sources:
            yield record_step
        self._episode_count += batch.num_envs
        self.distributions = {name: counter.count() for name, counter in counters.items()}


class _Counter:
    """Adds samples to a copy of a distribution."""

    def __init__(self, axis_label: str, previous: Distribution | None) -> None:
        empty = Distribution(axis_label, np.empty(0), np.empty((GROUP_COUNT, 0), np.int64))
        self._counted = previous or empty
        self._buffer: list[Array] = []
        self._buffered_count = 0

    def add(self, values: Array, groups: Array, counts: Array | int = 1) -> None:
        """The arguments broadcast together. A NaN is no sample."""
        samples = np.array(np.broadcast_arrays(values, groups, counts), np.float64).reshape(3, -1)
        self._buffer.append(samples[:, ~np.isnan(samples[0]) & (samples[2] > 0)])
        self._buffered_count += samples.shape[1]
        if self._buffered_count >= _BUFFERED_SAMPLES:
            self.count()

    def count(self) -> Distribution:
        """Empty the buffer, and return all that was added."""
        values, groups, counts = np.hstack([np.empty((3, 0)), *self._buffer])
        values, previous = round_up(values), self._counted
        bins = np.union1d(previous.values, values)
        totals = np.zeros((GROUP_COUNT, len(bins)), np.int64)
        totals[:, bins.searchsorted(previous.values)] = previous.counts
        np.add.at(totals, (groups.astype(int), bins.searchsorted(values)), counts.astype(np.int64))
        self._counted = previous._replace(values=bins, counts=totals)
        self._buffer, self._buffered_count = [], 0
        return self._counted


def round_up(values: Array) -> Array:
    """The least numbers of three significant digits that are not below the float64 `values`."""
    magnitudes = np.nan_to_num(np.abs(values), posinf=1).clip(min=10.0**_MIN_EXPONENT)
    exponents = np.floor(np.log10(magnitudes)) - (_DIGITS - 1)
    # Only positive powers of 10 are exact. Rounding first keeps 1.1 · 100 from becoming 111.
    up, down = 10.0 ** exponents.clip(min=0), 10.0 ** -exponents.clip(max=0)
    return np.ceil(np.round(values * down / up, 9)) * up / down + 0.0  # Adding 0 turns −0 into 0.


class Cdf(NamedTuple):
    """A cumulative distribution function, with three arrays of shape (levels,).

    Attributes:
        values: −inf, and then finite values in ascending order.
        shares: The share of all samples at or below each value. Infinite samples count.
        half_widths: Of the shares' 95% intervals. NaN with one independent sample.
    """

    values: Array
    shares: Array
    half_widths: Array


def estimate_cdf(point: ScoredPoint, name: str) -> Cdf:
    """The CDF of the distribution `name`, at up to 400 of its values.

    A share is a ratio, p = Σ cᵢ / Σ nᵢ, of the counts in groups i. Its interval is the delta
    method's: the t interval of p + (cᵢ − p·nᵢ) / mean(n). Training seeds combine as in any figure.

    Args:
        point: An agent's results, each of which has that distribution.
        name: A key of `Scores.distributions`.
    """
    distributions = [result.distributions[name] for result in point.scores.values()]
    levels = np.append(-np.inf, _choose_levels(distributions))

    def linearise_shares(result: Scores) -> Array:
        _, values, counts = result.distributions[name]
        cumulative = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
        below, totals = cumulative[:, values.searchsorted(levels, "right")], cumulative[:, -1:]
        shares = below.sum(axis=0) / max(totals.sum(), 1)
        mean_total = max(totals.sum(), 1) / max(int(np.count_nonzero(totals)), 1)
        return np.where(totals, shares + (below - shares * totals) / mean_total, np.nan)

    grouped = {seed: replace(r, units=_merge_units(r.units)) for seed, r in point.scores.items()}
    means, half_widths = point._replace(scores=grouped).intervals(linearise_shares)
    return Cdf(levels, means.clip(0, 1), half_widths)


def _choose_levels(distributions: list[Distribution]) -> Array:
    """Every finite value if they are few. Else half are quantiles, and half resolve the tails."""
    values = np.concatenate([distribution.values for distribution in distributions])
    counts = np.concatenate([distribution.counts.sum(axis=0) for distribution in distributions])
    finite = np.isfinite(values)
    if len(levels := np.unique(values[finite])) <= _MAX_LEVELS:
        return levels
    shares = np.linspace(0, 1, _MAX_LEVELS // 2)
    quantiles = np.quantile(values[finite], shares, method="inverted_cdf", weights=counts[finite])
    spaced = np.linspace(levels[0], levels[-1], _MAX_LEVELS // 2)
    return np.union1d(quantiles, levels[levels.searchsorted(spaced)])


def _merge_units(units: SampleClusters | None) -> SampleClusters | None:
    """The groups as units. Merging m units multiplies the correlation's odds ρ/(1 − ρ) by m."""
    if units is None:
        return None
    merged = len(np.unique(units.ids)) / len(np.unique(units.ids % GROUP_COUNT))
    rho = units.correlation
    return SampleClusters(np.arange(GROUP_COUNT), merged * rho / (1 - rho + merged * rho))
