"""Array type names and the small array helpers that every package shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def as_complex(interleaved: Array) -> Array:
    """An observation's (..., 2n) float32 entry as the (..., n) complex64 array it encodes.

    Args:
        interleaved: Real and imaginary parts in turn, along the last axis.
    """
    return np.ascontiguousarray(interleaved, dtype=np.float32).view(np.complex64)


def as_interleaved(values: Array) -> Array:
    """A fresh (..., 2n) float32 copy of a (..., n) complex array, fit for an observation."""
    return values.astype(np.complex64, order="C").view(np.float32)


def power(values: Array) -> Array:
    """|values|², element by element."""
    return values.real**2 + values.imag**2


def top_k(scores: Array, count: int, allowed: Array | None = None) -> Array:
    """Mask of the `count` highest allowed scores in each row of (rows, n). Ties go to the first.

    Args:
        scores: (rows, n) numbers.
        count: How many to select in each row.
        allowed: (rows, n) mask of those that may be selected. None: all.
    """
    if allowed is not None:
        scores = np.where(allowed, scores, -np.inf)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    mask = np.zeros(scores.shape, dtype=np.bool_)
    mask[np.arange(len(scores))[:, None], best] = True
    return mask if allowed is None else mask & allowed


def eligible_users(observation: Arrays) -> Array:
    """Mask of the users who may be served: (rows, users), all True without `eligible`.

    Args:
        observation: The batch's observation by key, with the rows on the first axis.
    """
    if "eligible" in observation:
        return observation["eligible"] > 0
    return np.ones(observation["last_rate"].shape, dtype=np.bool_)
