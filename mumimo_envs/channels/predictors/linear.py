"""Least-squares linear prediction, learned for each user from its own soundings."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.core.options import parameters

# Keeps the fit solvable on a channel that stands still, and lies above double rounding.
_MIN_LOADING = 1e-12
# A least-squares filter can be unstable. A forecast this many times the usual power has diverged.
_DIVERGED = 10.0
# A forecast that fades to nothing would leave a beamformer no direction at all.
_FAINTEST = 1e-4
_f = np.float32


@parameters
class LinearPredictor:
    """Forward-backward linear prediction (Nuttall 1976; Ulrych and Clayton 1976).

    With x(0), x(−1), … a user's soundings, newest first, it fits the filter a that minimises the
    innovation e = x(0) + Σₚ aₚ·x(−p), over all antennas, subbands and recent soundings. Then::

        ĥ(0) = x(0) − (error power / innovation power) · e      (the Wiener estimate)
        ĥ(n) = −Σₚ aₚ·x(n − p), with forecasts standing in for soundings yet to come,

    and between whole periods it follows the straight line from ĥ(n) to ĥ(n + 1).

    It starts from nothing in every episode. Where the channel cannot be foreseen, the estimate
    shrinks, but not below 1% of its usual amplitude, so that a beam still has a direction. A
    forecast that diverges is replaced by the last sounding.
    """

    #: How many soundings a forecast combines.
    taps: Annotated[int, Field(ge=1, le=32)] = 8
    #: About how many soundings the fit remembers: their weights fall by 1 − 1/memory each period.
    memory: Annotated[float, Field(ge=1)] = 50.0

    def reset(self, error_power: float) -> None:
        """Forget all soundings.

        Args:
            error_power: The soundings' error power over the channel's power.
        """
        self._error_share = error_power / (1 + error_power)
        self._count = 0

    def _allocate(self, shape: tuple[int, ...]) -> None:
        """Rows and users become one axis, and a user's entries one run of interleaved floats."""
        users, window = shape[0] * shape[1], self.taps + 1
        self._shape, self._windows = shape, 0.0
        self._recent = np.zeros((window, users, 2 * shape[2] * shape[3]), dtype=np.float32)
        self._products = np.zeros((users, window, window), dtype=np.complex128)
        self._covariance = np.zeros_like(self._products)
        self._filter = np.zeros((users, window), dtype=np.complex128)
        self._cleaning = np.zeros(users)

    def update(self, sounding: Array) -> None:
        """Add the sounding, and fit each user's filter again.

        Args:
            sounding: (rows, users, subbands, antennas) complex, in noise amplitudes.
        """
        if self._count == 0:
            self._allocate(sounding.shape)
        self._newest = -self._count % (self.taps + 1)
        self._order = min(self._count, self.taps)
        self._recent[self._newest].view(np.complex64).reshape(self._shape)[...] = sounding
        # Until the window is full, the fit has only the current one to learn from.
        keep = 1 - 1 / self.memory if self._count > self.taps else 0.0
        self._windows = 1 + keep * self._windows
        self._count += 1
        self._forecasts: dict[int, Array] = {}
        learned = (self._products, self._covariance, self._filter, self._cleaning)
        settings = (self._newest, self._order, keep, self._windows, self._error_share)
        self._run_over_users(_learn, self._recent, *settings, *learned)

    def predict(self, periods: float) -> Array:
        """The channel `periods` after the last sounding."""
        whole = int(periods)
        estimate = self._get_forecast(whole)
        if periods > whole:
            before, estimate = estimate, np.empty_like(estimate)
            _blend(before, self._get_forecast(whole + 1), _f(periods - whole), estimate)
        return estimate.view(np.complex64).reshape(self._shape)

    def _get_forecast(self, periods: int) -> Array:
        if periods not in self._forecasts:
            self._forecasts[periods] = out = np.empty_like(self._recent[0])
            learned = (self._covariance, self._filter, self._cleaning)
            settings = (self._newest, self._order, periods)
            self._run_over_users(_fill_forecast, self._recent, *settings, *learned, out)
        return self._forecasts[periods]

    def _run_over_users(self, loop: Callable[..., None], *arguments: object) -> None:
        users = self._recent.shape[1]
        run_over_rows(loop, users, 0.5 * users + 3e-4 * self._recent.size, *arguments)


@kernel
def _learn(
    first: int,
    last: int,
    recent: Array,
    newest: int,
    order: int,
    keep: float,
    windows: float,
    error_share: float,
    products: Array,
    covariance: Array,
    filters: Array,
    cleaning: Array,
) -> None:
    """Bring each user's statistics up to date with the newest sounding, and solve for its filter.

    products[k, i, j] = Σ x(−i)·conj x(−j) over a user's entries, for j ≥ i. covariance sums them
    over time. cleaning[k] becomes the error's power over the innovation's.
    """
    size = order + 1
    normal = np.empty((size, size), dtype=np.complex128)
    # Few equations fit the noise too. Loading in proportion to unknowns / equations damps that.
    loading = _MIN_LOADING + error_share * order / (windows * recent.shape[2])
    for k in range(first, last):
        for i in range(order, 0, -1):
            for j in range(i, size):
                products[k, i, j] = products[k, i - 1, j - 1]
        for j in range(size):
            products[k, 0, j] = _inner(recent[newest, k], recent[(newest + j) % len(recent), k])
        power = 0.0
        for i in range(size):
            for j in range(i, size):
                covariance[k, i, j] = keep * covariance[k, i, j] + products[k, i, j]
            power += covariance[k, i, i].real / size
        filters[k] = 0
        filters[k, 0], cleaning[k] = 1, 0
        if order == 0 or power == 0:
            continue
        # A stationary channel played backwards and conjugated has the same statistics.
        scale = 0.5 / power
        for i in range(size):
            for j in range(i, size):
                normal[i, j] = (covariance[k, i, j] + covariance[k, order - j, order - i]) * scale
            normal[i, i] += loading
        cleaning[k] = min(error_share / _solve(normal, filters[k]), 1.0)


@inline
def _inner(x: Array, y: Array) -> complex:
    """Σ x·conj y of interleaved vectors, in double precision: forecasts magnify its rounding."""
    real, imaginary = 0.0, 0.0
    for m in range(len(x) // 2):
        a, b = np.float64(x[2 * m]), np.float64(x[2 * m + 1])
        c, d = np.float64(y[2 * m]), np.float64(y[2 * m + 1])
        real += a * c + b * d
        imaginary += b * c - a * d
    return complex(real, imaginary)


@inline
def _solve(normal: Array, a: Array) -> float:
    """The least a·normal·aᴴ with a[0] = 1, by Gaussian elimination of the upper triangle.

    `a` comes in as (1, 0, 0, …) and leaves as the minimiser. `normal` is used up.
    """
    size = len(normal)
    for p in range(size - 1, 0, -1):
        inverse = 1 / max(normal[p, p].real, _MIN_LOADING)
        for i in range(p):
            factor = normal[i, p] * inverse
            for j in range(i, p):
                normal[i, j] -= factor * normal[j, p].conjugate()
        normal[p, p] = inverse
    for p in range(1, size):
        total = 0j
        for i in range(p):
            total -= a[i] * normal[i, p]
        a[p] = total * normal[p, p].real
    return float(max(normal[0, 0].real, _MIN_LOADING))


@kernel
def _fill_forecast(
    first: int,
    last: int,
    recent: Array,
    newest: int,
    order: int,
    periods: int,
    covariance: Array,
    filters: Array,
    cleaning: Array,
    out: Array,
) -> None:
    """Fill `out`, (users, floats), with ĥ(periods): a weighted sum of the recent soundings."""
    weights = np.empty(order + 2, dtype=np.complex128)
    turned = np.empty(out.shape[1], dtype=np.float32)
    for k in range(first, last):
        a = filters[k]
        weights[:] = 0
        weights[0] = 1
        if periods == 0:
            for p in range(order + 1):
                weights[p] -= cleaning[k] * a[p]
        elif order > 0:
            for _ in range(periods):  # Write the furthest forecast in terms of those before it.
                furthest = weights[0]
                for p in range(order):
                    weights[p] = weights[p + 1] - furthest * a[p + 1]
            gain = _compute_gain(weights, covariance[k], order)
            if not 0 < gain < _DIVERGED:
                weights[:] = 0
                weights[0] = 1
            elif gain < _FAINTEST:
                for p in range(order):
                    weights[p] *= np.sqrt(_FAINTEST) / np.sqrt(gain)
        # Real and imaginary weights are summed apart, so that these loops need no shuffles.
        h = out[k]
        h[:] = 0
        turned[:] = 0
        for p in range(order + 1):
            x = recent[(newest + p) % len(recent), k]
            real, imaginary = _f(weights[p].real), _f(weights[p].imag)
            for m in range(len(h)):
                h[m] += real * x[m]
                turned[m] += imaginary * x[m]
        for m in range(len(h) // 2):
            h[2 * m] -= turned[2 * m + 1]
            h[2 * m + 1] += turned[2 * m]


@inline
def _compute_gain(weights: Array, covariance: Array, size: int) -> float:
    """The power of a weighted sum of soundings over that of the newest, both in the mean."""
    total = 0.0
    for i in range(size):
        row = 0.5 * covariance[i, i] * weights[i].conjugate()
        for j in range(i + 1, size):
            row += covariance[i, j] * weights[j].conjugate()
        total += 2 * (weights[i] * row).real
    return float(total / covariance[0, 0].real)


@kernel
def _blend(before: Array, after: Array, share: np.float32, out: Array) -> None:
    for k in range(out.shape[0]):
        for m in range(out.shape[1]):
            out[k, m] = before[k, m] + share * (after[k, m] - before[k, m])
