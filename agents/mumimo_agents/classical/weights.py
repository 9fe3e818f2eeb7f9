"""How much each user's rate counts, given the (rows, users) average rates so far."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel


@kernel
def normalize_rates(average_rate: Array) -> Array:
    """x: each average rate over the mean of all users', and 1 before anyone is served."""
    relative = np.ones(average_rate.shape)
    row_count, users = average_rate.shape
    for row in range(row_count):
        total = 0.0
        for k in range(users):
            total += average_rate[row, k]
        if total > 0:
            for k in range(users):
                relative[row, k] = average_rate[row, k] * (users / total)
    return relative


def make_unit_weights(average_rate: Array) -> Array:
    """1 for everyone, which maximises the sum rate."""
    return np.ones(average_rate.shape)


def compute_pf_weights(average_rate: Array) -> Array:
    """1 / (x + 0.001)."""
    return 1 / (normalize_rates(average_rate) + 0.001)


def compute_jain_weights(average_rate: Array, share: Array | float = 1.0) -> Array:
    """max(1 + 2·share·(1 − x/mean(x²)), 0.01).

    With a share of 1, this is the slope of (sum of average rates) × (Jain's index), over the index.
    """
    x = normalize_rates(average_rate)
    mean_square = np.einsum("rk,rk->r", x, x)[:, None] / x.shape[1]
    return np.maximum(1 + 2 * share * (1 - x / mean_square), 0.01)


def compute_fairness_share(progress: Array, cap: float = 1.0) -> Array:
    """g = min(−ln progress, cap): how long a change in Jain's index still pays.

    A change made at step t is diluted to t/τ by step τ, and Σ 1/τ up to the horizon is ln(T/t).
    """
    return np.clip(-np.log(np.maximum(progress, 1e-30)), 0, cap)


def compute_fading_weights(average_rate: Array, progress: Array, cap: float = 1.0) -> Array:
    """Jain weights that level out towards the end. `progress` is (rows, 1), from 0 to 1."""
    return compute_jain_weights(average_rate, compute_fairness_share(progress, cap))
