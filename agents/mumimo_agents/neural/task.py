"""What a network is built for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from mumimo_agents.action_layout import ActionLayout
from mumimo_agents.graphs import Graph
from mumimo_agents.graphs.generic import count_nodes, make_graph
from mumimo_agents.neural.inputs import Inputs
from mumimo_agents.neural.tokens import Tokenizer
from mumimo_envs.core.config import SystemConfig


@dataclass(frozen=True)
class Task:
    """A network's sizes and settings. Replacing `config` moves the network to other sizes."""

    #: The environment's options, which give the sizes.
    config: SystemConfig
    #: The share of each selection that is uniformly random, in sampling and in scoring alike.
    epsilon: float = 0.0
    #: False lets the network request more users than can be served.
    respect_limit: bool = True
    #: The version of the tokens, and the observation's other keys.
    inputs: Inputs = field(default_factory=Inputs)
    #: `policy.features`. A network fills in None with its class's default.
    feature_set: str | None = None
    #: `policy.head`, likewise.
    head: str | None = None
    #: Keywords of the system's `Graph`, such as the starts of its search.
    graph_options: Mapping[str, Any] = field(default_factory=dict)
    #: The standard deviation of the search head's exploration on each output.
    noise: float = 1.0
    #: True: the encoder gets the graph as it is. False: it gets a row for each resource.
    row_per_episode: bool = False

    #: The length of each node's embedding, for a `NodeNetwork` that has no preference.
    outputs: ClassVar[int] = 16

    @cached_property
    def layout(self) -> ActionLayout:
        """How the selected groups make the environment's action."""
        return ActionLayout.of(self.config, self.respect_limit)

    @property
    def tokenizer(self) -> Tokenizer:
        """The system's tokens, in the version that the network reads."""
        return self.inputs.tokenizer(self.config)

    @property
    def uses_graph(self) -> bool:
        """Whether the features or the head need the system's graph."""
        return self.feature_set == "graph" or self.head == "search"

    def make_graph(self) -> Graph:
        """Return a new graph, with no memory of any episode."""
        return make_graph(self.config, self.inputs.extras, self.graph_options)

    @property
    def limit(self) -> int:
        """The most users that the network requests, on each resource."""
        return self.layout.limit

    @property
    def rows_per_episode(self) -> int:
        """The rows of `Tokens` that one episode has."""
        return 1 if self.row_per_episode else self.layout.resources

    @property
    def nodes(self) -> int:
        """The nodes in each row of `Tokens`: the users, unless the graph has several for each."""
        return count_nodes(self.config) if self.row_per_episode else self.config.num_users

    @cached_property
    def features(self) -> int:
        """The length of each node's input."""
        if self.feature_set == "graph":
            return len(self.make_graph().features) + (self.rows_per_episode > 1)
        return self.inputs.count(self.config, self.layout.resources)

    @property
    def directions(self) -> int:
        """The length of each user's `Tokens.direction`."""
        return self.tokenizer.directions(self.config)
