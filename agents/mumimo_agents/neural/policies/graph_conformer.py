"""A Conformer on the system's graph."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch

from mumimo_agents.graphs import Nodes
from mumimo_agents.neural.blocks import check_heads
from mumimo_agents.neural.policies.sizes import AnyTask, Few, Width, validate_arguments
from mumimo_agents.neural.portable import PortableNetwork

_MATRICES = (
    *("first_in", "first_out", "query", "mix"),
    *("signal", "gate", "convolution_out", "second_in", "second_out"),
)


class GraphConformer(PortableNetwork):
    """Conformer blocks in which attention is global and the convolution follows the edges.

    With N the RMS norm over a node's channels, and each W a square matrix of its own, a block is::

        x += ½·W·swish(W·N(x))
        x += W·attention(queries W·N(x), keys and values N(x))
        x += W·swish(a·g + b·Σ edge·g),   with g = W·N(x) · sigmoid(W·N(x))
        x = N(x + ½·W·swish(W·N(x)))

    Head h adds w_h·nodes·edge to its scores, and attends to active nodes only. The taps a and b
    have an entry for each channel. No term depends on the order of the nodes.

    Args:
        task: The sizes of the inputs and the outputs.
        width: The length of each user's embedding.
        heads: Attention heads, which must divide `width`.
        layers: Conformer blocks.
    """

    @validate_arguments
    def __init__(self, task: AnyTask, width: Width = 16, heads: Few = 1, layers: Few = 1) -> None:
        super().__init__(task)
        check_heads(width, heads)
        self.num_heads, self.layer_count, weights = heads, layers, self.weights
        weights["input"] = torch.randn(width, task.features) / (3 * task.features) ** 0.5
        weights["input_bias"] = torch.randn(width, 1) / (3 * task.features) ** 0.5
        for layer in range(layers):
            for name in _MATRICES:
                weights[f"{name}_{layer}"] = torch.randn(width, width) / (3 * width) ** 0.5
            weights[f"own_tap_{layer}"] = torch.ones(width, 1)
            if self.has_edges:
                weights[f"edge_tap_{layer}"] = torch.full((width, 1), 0.25)
                weights[f"edge_bias_{layer}"] = torch.full((heads, 1, 1, 1), 0.25)

    def compute_hidden(self, weights: Mapping[str, Any], nodes: Nodes, xp: ModuleType) -> Any:
        """In torch x is (channels, rows·nodes), so that a layer is one matrix product.

        In NumPy it is (rows, channels, nodes): rounding breaks ties between users who look alike,
        so it must not depend on the batch.
        """
        row_count, _, count = nodes.features.shape
        leading = (row_count,) if xp is np else ()
        width, heads = weights["input"].shape[-2], self.num_heads

        def split_rows(x: Any, heads: int = 1) -> Any:
            """Return (heads, rows, channels of a head, nodes)."""
            return x.reshape(*leading, heads, width // heads, -1, count).swapaxes(-2, -3)

        def join_rows(x: Any, channels: int = width) -> Any:
            return x.swapaxes(-2, -3).reshape(*leading, channels, -1)

        def get_weight(name: str) -> Any:
            return weights[f"{name}_{layer}"]

        def feed_forward(name: str, x: Any) -> Any:
            hidden = _swish(get_weight(f"{name}_in") @ _normalize(x))
            return x + (0.5 * get_weight(f"{name}_out")) @ hidden

        features, edges, active = (
            None if x is None else x.reshape(*leading, 1, -1, *x.shape[1:]) for x in nodes
        )
        x = weights["input"] @ join_rows(features, nodes.features.shape[1]) + weights["input_bias"]
        for layer in range(self.layer_count):  # noqa: B007  (`get_weight` reads it.)
            x = feed_forward("first", x)

            normalized = _normalize(x)
            keys = split_rows(normalized, heads)
            queries = ((heads / width) ** 0.5 * get_weight("query")) @ normalized
            scores = keys.mT @ split_rows(queries, heads)
            if self.has_edges:
                scores += (count * get_weight("edge_bias")) * edges
            if active is not None:
                scores += ~active[..., None] * np.float32(-1e9)
            x = x + get_weight("mix") @ join_rows(keys @ _softmax(scores))

            normalized = _normalize(x)
            gated = (get_weight("signal") @ normalized) * _sigmoid(get_weight("gate") @ normalized)
            convolved = get_weight("own_tap") * gated
            if self.has_edges:
                neighbours = join_rows(split_rows(gated) @ edges)
                convolved = convolved + get_weight("edge_tap") * neighbours
            x = x + get_weight("convolution_out") @ _swish(convolved)

            x = _normalize(feed_forward("second", x))
        # The flat copy makes the gradient contiguous. A transposed one slows every residual sum.
        return split_rows(x).reshape(-1, width * count).reshape(-1, width, count)


def _normalize(x: Any) -> Any:
    return x * ((x * x).sum(-2, keepdims=True) / x.shape[-2] + 1e-6) ** -0.5


def _softmax(scores: Any) -> Any:
    if not isinstance(scores, np.ndarray):
        return scores.softmax(-2)
    weights = np.exp(scores - scores.max(-2, keepdims=True))
    return weights / weights.sum(-2, keepdims=True)


def _sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * x) if isinstance(x, np.ndarray) else x.sigmoid()


def _swish(x: Any) -> Any:
    return x * _sigmoid(x) if isinstance(x, np.ndarray) else torch.nn.functional.silu(x)
