"""Jain's fairness index."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel


@kernel
def compute_jain_index(totals: Array) -> Array:
    """(Σx)² / (K·Σx²) for each row of (rows, users), and 0 while a row is all zeros."""
    row_count, users = totals.shape
    index = np.zeros(row_count)
    for row in range(row_count):
        total = squares = 0.0
        for k in range(users):
            total += totals[row, k]
            squares += totals[row, k] ** 2
        if squares > 0:
            index[row] = min(total**2 / (users * squares), 1.0)
    return index
