"""Each system as a graph of users, in NumPy: the features and the search that networks share."""

from mumimo_agents.graphs.graph import Graph, Nodes
from mumimo_agents.graphs.wrapper import GraphWrapper

__all__ = ["Graph", "GraphWrapper", "Nodes"]
