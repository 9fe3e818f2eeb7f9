"""One layer of `AttentionDecoder` at one position, compiled for inference."""

import math

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel

_NORM_EPSILON = 1e-5  # That of torch's LayerNorm.


@kernel
def run_layer(
    x: Array,
    weights: tuple[Array, ...],
    heads: int,
    users: Array,
    allowed: Array,
    history: Array,
    position: int,
) -> None:
    """Replace the (groups, width) inputs `x` by the layer's outputs.

    Args:
        weights: The torch layer's parameters, in their order.
        users: (rows, 2·width, users + 1), the keys and then the values of the choices.
        allowed: (groups, users + 1) mask. A group that can only stop is skipped.
        history: (groups, 2·width, limit), the keys and values of the picks. Column `position` is
            written here.
    """
    project, mix_picks, query, mix_users = weights[0:2], weights[2:4], weights[4:6], weights[6:8]
    first_norm, second_norm = weights[10:12], weights[12:14]
    width, choice_count = x.shape[1], allowed.shape[1]
    projected, attended = np.empty(3 * width, np.float32), np.empty(width, np.float32)
    scores = np.empty(max(choice_count, history.shape[2]), np.float32)
    for g in range(len(x)):
        allowed_count = 0
        for k in range(choice_count):
            allowed_count += allowed[g, k]
        if allowed_count == 1:
            continue
        _apply_linear(project, x[g], projected)
        for i in range(2 * width):
            history[g, i, position] = projected[width + i]
        _attend(projected, history[g], position + 1, None, heads, scores, attended)
        _apply_linear(mix_picks, attended, projected)
        _add_and_normalize(first_norm, x[g], projected)
        _apply_linear(query, x[g], projected)
        row = g * len(users) // len(x)
        _attend(projected, users[row], choice_count, allowed[g], heads, scores, attended)
        _apply_linear(mix_users, attended, projected)
        _add_and_normalize(second_norm, x[g], projected)


@inline
def _apply_linear(layer: tuple[Array, ...], x: Array, out: Array) -> None:
    weight, bias = layer
    for i in range(len(bias)):
        total = bias[i]
        for j in range(len(x)):
            total += weight[i, j] * x[j]
        out[i] = total


@inline
def _attend(
    query: Array,
    memory: Array,
    count: int,
    mask: Array | None,
    heads: int,
    scores: Array,
    out: Array,
) -> None:
    """Attend to the first `count` columns of (2·width, n) keys and values, where `mask` allows."""
    width, size = len(out), len(out) // heads
    scale = np.float32(1 / math.sqrt(size))
    for head in range(heads):
        for k in range(count):
            scores[k] = 0 if mask is None or mask[k] else -1e9
        for i in range(head * size, (head + 1) * size):
            factor = scale * query[i]
            for k in range(count):
                scores[k] += factor * memory[i, k]
        top, total = scores[0], np.float32(0)
        for k in range(count):
            top = max(top, scores[k])
        for k in range(count):
            # Subnormal weights would slow the products below a hundredfold.
            scores[k] = math.exp(scores[k] - top) if scores[k] > top - 40 else np.float32(0)
            total += scores[k]
        for i in range(head * size, (head + 1) * size):
            weighted = np.float32(0)
            for k in range(count):
                weighted += scores[k] * memory[width + i, k]
            out[i] = weighted / total


@inline
def _add_and_normalize(norm: tuple[Array, ...], x: Array, residual: Array) -> None:
    weight, bias = norm
    mean, variance = 0.0, 0.0
    for i in range(len(x)):
        x[i] += residual[i]
        mean += x[i]
    mean /= len(x)
    for i in range(len(x)):
        variance += (x[i] - mean) ** 2
    scale = 1 / math.sqrt(variance / len(x) + _NORM_EPSILON)
    for i in range(len(x)):
        x[i] = (x[i] - mean) * scale * weight[i] + bias[i]
