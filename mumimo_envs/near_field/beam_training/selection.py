"""Steps that most trainers share: listing probes, and giving each user its own codeword."""

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.compiled import kernel
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.protocol import Beams, Measurement


@kernel
def indices_of(mask: Array) -> Array:
    """A (rows, codewords) mask as the (rows, n) indices that a probe takes, padded with −1.

    Args:
        mask: True for each codeword to probe.
    """
    row_count, size = mask.shape
    width = 0
    for row in range(row_count):
        count = 0
        for c in range(size):
            count += mask[row, c]
        width = max(width, count)
    indices = np.full((row_count, width), -1, dtype=np.int64)
    for row in range(row_count):
        count = 0
        for c in range(size):
            if mask[row, c]:
                indices[row, count] = c
                count += 1
    return indices


def serve_best(heard: Measurement, scheduled: Array, scores: Array | None = None) -> Beams:
    """Give each scheduled user, in index order, its best measured codeword that is still free.

    A user who is left with none is not served. The measured values become the estimate.

    Args:
        heard: What a probe returned.
        scheduled: (rows, users) mask of the users that the agent picked.
        scores: (rows, users, n), where −inf rules a codeword out. None: the measured power.
    """
    scores = power(heard.values) if scores is None else scores
    shape = (*scheduled.shape, heard.codewords.shape[1])
    if scores.shape != shape or heard.values.shape != shape or len(heard.codewords) != shape[0]:
        raise MumimoError(
            f"serve_best() needs values and scores of shape {shape}, "
            f"not {heard.values.shape} and {scores.shape}."
        )
    codewords, estimate = assign_best(
        np.ascontiguousarray(heard.codewords, dtype=np.int64),
        np.ascontiguousarray(heard.values, dtype=np.complex64),
        np.ascontiguousarray(scheduled, dtype=np.bool_),
        np.ascontiguousarray(scores, dtype=np.float32),
    )
    return Beams(codewords, estimate)


@kernel
def assign_best(sent: Array, values: Array, scheduled: Array, scores: Array) -> tuple[Array, Array]:
    """The fields of `serve_best`'s result, for a kernel whose arrays need no check."""
    row_count, users, width = values.shape
    codewords = np.full((row_count, users), -1, dtype=np.int64)
    estimate = np.zeros((row_count, users, users), dtype=np.complex64)
    for row in range(row_count):
        for k in range(users):
            if not scheduled[row, k]:
                continue
            best, best_score = -1, -np.inf
            for i in range(width):
                if scores[row, k, i] > best_score and sent[row, i] >= 0:
                    free = True
                    for other in range(k):
                        free &= codewords[row, other] != sent[row, i]
                    if free:
                        best, best_score = i, scores[row, k, i]
            if best >= 0:
                codewords[row, k] = sent[row, best]
                for listener in range(users):
                    estimate[row, listener, k] = values[row, listener, best]
    return codewords, estimate
