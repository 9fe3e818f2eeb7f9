"""Observation spaces. Gymnasium's checker wants finite bounds, so these are merely very wide."""

import numpy as np
from gymnasium.spaces import Box

_LARGE = 1e30


def magnitudes(*shape: int, high: float = _LARGE) -> Box:
    """float32 values from 0 up: rates, powers, charges.

    Args:
        *shape: The box's shape.
        high: The upper bound.
    """
    return Box(0, np.float32(high), shape, np.float32)


def fractions(*shape: int) -> Box:
    """float32 values in [0, 1].

    Args:
        *shape: The box's shape.
    """
    return magnitudes(*shape, high=1)


def complex_matrix(rows: int, columns: int) -> Box:
    """A complex matrix as (rows, 2·columns) float32, real and imaginary parts interleaved.

    Args:
        rows: The matrix's rows, such as users.
        columns: Its complex columns, such as antennas.
    """
    return Box(np.float32(-_LARGE), np.float32(_LARGE), (rows, 2 * columns), np.float32)
