"""Networks whose arithmetic is written once for torch tensors and NumPy arrays.

They train in torch and act in NumPy, whose calls cost a fifth as much.
"""

from abc import abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.agent import Agent
from mumimo_agents.graphs import Nodes
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_agents.neural.network import Network, NodeNetwork
from mumimo_agents.neural.task import Task
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams


class PortableNetwork(NodeNetwork):
    """A subclass fills `weights`, of which `input` is (width, features), and writes one method."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.has_edges = task.feature_set == "graph" and task.make_graph().has_edges
        self.weights = nn.ParameterDict()

    @abstractmethod
    def compute_hidden(self, weights: Mapping[str, Any], nodes: Nodes, xp: ModuleType) -> Any:
        """Return (rows, width, nodes) embeddings.

        Args:
            weights: Each is shared by the batch, or has a leading axis with an entry for each row.
            nodes: The graph, as arrays of `xp`.
            xp: `numpy` or `torch`.
        """

    def forward(self, features: Tensor, edges: Tensor, active: Tensor) -> Tensor:
        """Return (batch, nodes, width)."""
        nodes = Nodes(features.mT, edges.mT, active)  # type: ignore[arg-type]
        return self.compute_hidden(dict(self.weights), nodes, torch).mT

    def compute_numpy_outputs(self, weights: Mapping[str, Array], nodes: Nodes) -> Array:
        """Run the encoder and the search head. The result is (rows, outputs, nodes)."""
        hidden = self.compute_hidden(weights, nodes, np)
        direct = weights["output_direct"] @ nodes.features
        return weights["output"] @ hidden + direct + weights["output_bias"]

    def agent(self) -> Agent:
        """Act in NumPy where that is the same function."""
        return NumpyAgent(self) if has_numpy_export(self) else super().agent()


def has_numpy_export(network: Network) -> bool:
    """A further subclass may change anything, and so may other features or another head."""
    return PortableNetwork in type(network).__bases__ and network.task.row_per_episode


class NumpyAgent(NetworkAgent):
    """Exports the weights for each batch of episodes, so it follows training."""

    network: PortableNetwork
    #: Parameters with a leading axis that gives each row its own network. None: the network's.
    members: Mapping[str, Tensor] | None = None

    def memory_bytes(self, config: SystemConfig, rows: int) -> int:
        """Return the graph's, and the network's intermediate values."""
        with self.network.use_task(task := self.make_task(config)):
            floats = self.network.floats_per_group()
        return task.make_graph().memory_bytes(config, rows) + 4 * rows * floats

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Export the weights."""
        super().reset(config, streams)
        parameters = (self.members or self.network.state_dict()).items()
        self.weights = {name.partition(".")[2]: v.numpy(force=True) for name, v in parameters}

    def act(self, observation: Arrays) -> Array:
        """Read the graph, run the network, and act on its outputs."""
        outputs = self.network.compute_numpy_outputs(self.weights, self.graph.read(observation))
        self.require_finite(outputs)
        return self.graph.act(observation, outputs)
