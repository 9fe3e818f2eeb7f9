"""A message-passing network on the system's graph."""

from collections.abc import Mapping
from types import ModuleType
from typing import Annotated, Any

import torch
from pydantic import Field

from mumimo_agents.graphs import Nodes
from mumimo_agents.neural.policies.sizes import AnyTask, Width, validate_arguments
from mumimo_agents.neural.portable import PortableNetwork


class Gnn(PortableNetwork):
    """A small message-passing network whose weights all nodes share, so that it fits any size.

    With x a node's features, m the mean of h over the active nodes, and n the sum of h over the
    node's edges::

        h = tanh(W·x + b)
        h = tanh(W_own·h + W_mean·m + W_edges·n + b)        once for each layer

    Args:
        task: The sizes of the inputs and the outputs.
        width: The length of each user's embedding.
        layers: Rounds of message passing.
    """

    default_algorithm = "es"

    @validate_arguments
    def __init__(
        self, task: AnyTask, width: Width = 8, layers: Annotated[int, Field(ge=0, le=8)] = 1
    ) -> None:
        super().__init__(task)
        self.weights["input"] = torch.randn(width, task.features) / task.features**0.5
        self.weights["input_bias"] = torch.zeros(width, 1)
        for layer in range(layers):
            for source in ("own", "mean", "edges")[: 2 + self.has_edges]:
                self.weights[f"{source}_{layer}"] = torch.randn(width, width) / (4 * width) ** 0.5
            self.weights[f"bias_{layer}"] = torch.zeros(width, 1)

    def compute_hidden(self, weights: Mapping[str, Any], nodes: Nodes, xp: ModuleType) -> Any:
        """Return h."""
        hidden, layer = xp.tanh(weights["input"] @ nodes.features + weights["input_bias"]), 0
        while f"own_{layer}" in weights:
            mean = _compute_mean(hidden, nodes.active)
            total = weights[f"own_{layer}"] @ hidden + (
                weights[f"mean_{layer}"] @ mean + weights[f"bias_{layer}"]
            )
            if f"edges_{layer}" in weights:
                total += weights[f"edges_{layer}"] @ hidden @ nodes.edges
            hidden, layer = xp.tanh(total), layer + 1
        return hidden

    def floats_per_group(self) -> int:
        """Return a few copies of each node's hidden state. It has no attention."""
        return 6 * self.task.nodes * len(self.weights["input"])


def _compute_mean(hidden: Any, active: Any) -> Any:
    """(rows, width, 1): the mean over the active nodes, or 0 if there are none."""
    if active is None:
        return hidden.sum(-1)[..., None] / hidden.shape[-1]
    total = (hidden * active[:, None]).sum(-1)
    total /= active.sum(-1)[:, None] + 1e-9  # In place, which keeps NumPy in single precision.
    return total[..., None]
