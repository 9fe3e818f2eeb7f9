"""Building a system's graph: its own or a generic one, with any keys that wrappers add."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from mumimo_agents.action_layout import ActionLayout
from mumimo_agents.extra_keys import COMMON_KEYS, ExtraKey, ExtraKeys
from mumimo_agents.graphs.graph import Graph, Nodes
from mumimo_agents.systems.profile import get_profile
from mumimo_envs.arrays import Array, Arrays, eligible_users
from mumimo_envs.core.components import import_object
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError, make_unknown_name_error

_COMMON_FEATURES = (ExtraKey("progress", 0, 1), ExtraKey("last_rate", 1, 1))


def make_graph(config: SystemConfig, extras: ExtraKeys, options: Mapping[str, Any]) -> Graph:
    """Build the graph of `config`'s system. Those of `extras` that it does not know are added."""
    profile, extras = get_profile(config), extras.without(COMMON_KEYS)
    if profile.graph is not None:
        graph = build(import_object(profile.graph), options, "graph option")
        graph.adopt_keys([key.name for key in extras.keys])
        extras = extras.without(graph.keys)
        return WithExtraKeys(graph, extras) if extras.keys else graph
    if profile.tokens is not None:  # The keys that they read are not among the extras.
        raise MumimoError(
            f"The profile {profile.name} names tokens, so it must name a graph too. Without one, "
            "use a policy on tokens, such as --policy mlp."
        )
    if options:
        raise make_unknown_name_error("graph option", next(iter(options)), ())
    return GenericGraph(config, extras)


def list_graph_options(config: SystemConfig) -> list[str]:
    """Return the keywords that the system's graph takes."""
    path = get_profile(config).graph
    return list(inspect.signature(import_object(path)).parameters) if path else []


def count_nodes(config: SystemConfig) -> int:
    """A system's graph has a node for each user, and the generic one for each resource too."""
    return config.num_users * (
        1 if get_profile(config).graph else ActionLayout.of(config).resources
    )


class GenericGraph(Graph):
    """A node for each user on each resource, such as a subband, with every key as features.

    The first output is a score: each resource serves its highest scores above −1, up to the user
    limit. Each further output sets one column of the action that has more than two choices.
    """

    def __init__(self, config: SystemConfig, keys: ExtraKeys) -> None:
        self._keys = ExtraKeys((*_COMMON_FEATURES, *keys.keys))
        self.outputs = 1 + len(ActionLayout.of(config).levels)
        self.features = (*_list_feature_names(self._keys), "resource")

    def reset(self, config: SystemConfig, rows: int) -> None:
        """Lay out this configuration's action."""
        super().reset(config, rows)
        self._layout = layout = ActionLayout.of(config)
        # Without this feature, resources that look alike would all go to the same users.
        positions = np.linspace(-1, 1, layout.resources + 2, dtype=np.float32)[1:-1]
        self._positions = np.tile(positions.repeat(layout.users), (rows, 1, 1))

    def read(self, observation: Arrays) -> Nodes:
        """The nodes are in the order of the resources, and of the users within each."""
        values = self._keys.features(observation, self.config)
        values = values.reshape(self.rows, -1, self._keys.count).swapaxes(1, 2)
        active = np.tile(eligible_users(observation), self._layout.resources)
        return Nodes(np.concatenate([values, self._positions], axis=1), None, active)

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """An output of 0 is a column's middle value, and ±1 its ends."""
        layout = self._layout
        outputs = outputs.reshape(self.rows, -1, layout.resources, layout.users)
        scores = np.where(eligible_users(observation)[:, None], outputs[:, 0], -np.inf)
        order = np.argsort(-scores, axis=2, kind="stable")
        indices = np.where(np.take_along_axis(scores, order, axis=2) > -1, order, layout.users)
        highest = np.array(layout.levels, dtype=np.int64)[:, None] - 1
        levels = np.rint((outputs[:, 1:].mean(axis=2).clip(-1, 1) + 1) / 2 * highest)
        return layout.to_action(np.concatenate([indices, levels.astype(np.int64)], axis=1))


class WithExtraKeys(Graph):
    """A system's graph, with the keys that wrappers add as further features of its users."""

    def __init__(self, graph: Graph, keys: ExtraKeys) -> None:
        self._graph, self._keys = graph, keys
        self.features = (*graph.features, *_list_feature_names(keys))
        self.outputs, self.has_edges = graph.outputs, graph.has_edges
        self.is_ranking = graph.is_ranking

    def reset(self, config: SystemConfig, rows: int) -> None:
        """Reset the system's graph too."""
        super().reset(config, rows)
        self._graph.reset(config, rows)

    def read(self, observation: Arrays) -> Nodes:
        """A key with a value for each resource gives its mean over them."""
        nodes = self._graph.read(observation)
        extra = self._keys.features(observation, self.config).mean(axis=1).swapaxes(1, 2)
        return nodes._replace(features=np.concatenate([nodes.features, extra], axis=1))

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """As the system's graph does."""
        return self._graph.act(observation, outputs)

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Delegate."""
        self._graph.observe(observation, reward, info)

    def memory_bytes(self, config: SystemConfig, rows: int) -> int:
        """The system's graph may declare more than the default."""
        return super().memory_bytes(config, rows) + self._graph.memory_bytes(config, rows)


def _list_feature_names(keys: ExtraKeys) -> list[str]:
    return [f"{key.name}_{index}" for key in keys.keys for index in range(key.width)]
