"""A system's graph as an observation, and its search as an action, for any other library."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mumimo_agents.agent import flatten_actions
from mumimo_agents.extra_keys import ExtraKeys
from mumimo_agents.graphs.generic import count_nodes, make_graph
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.actions import as_action
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers import BUILT_IN_TYPES, single, vector
from mumimo_envs.wrappers.recoding import Recoding

#: Gymnasium needs finite bounds. Features and edges are of about unit size.
_BOUND = 1e4


class GraphWrapper(single.Recoded):
    """Gives an environment or a native batch the inputs and the action of a `NodeNetwork`.

    The observation is a `Dict` of `features` (nodes, n), `active` (nodes,) and, if the system has
    any, `edges` (nodes, nodes). The action is a `Box` in [−1, 1] of nodes × outputs numbers, node
    by node, in place of the search head's outputs. All zeros is the graph's neutral action.

    Args:
        env: What `gym.make` or `gym.make_vec` returns.
        scale: Multiplies the action.
        **graph_options: The graph's keywords, such as `starts`.
    """

    def __new__(cls, env: Any = None, **keywords: Any) -> Any:
        """Return a vector wrapper for a vector environment."""
        if isinstance(env, VectorEnv):
            return vector.Recoded(env, partial(_GraphRecoding, **keywords))
        return super().__new__(cls)

    def __init__(self, env: Any, *, scale: float = 1.0, **graph_options: Any) -> None:
        super().__init__(env, _GraphRecoding, scale=scale, **graph_options)


BUILT_IN_TYPES.append(GraphWrapper)


class _GraphRecoding(Recoding):
    def __init__(
        self,
        inner: Any,
        observation_space: Any,
        action_space: Any,
        scale: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(inner, observation_space, action_space)
        config = inner.config
        is_unchanged = action_space == spaces.MultiDiscrete(config.action_choices.ravel())
        if not (is_unchanged and isinstance(observation_space, spaces.Dict)):
            raise MumimoError("GraphWrapper needs the system's own action and Dict observation.")
        graph = self._graph = make_graph(config, ExtraKeys.of(config, observation_space), options)
        self._scale, nodes = scale, count_nodes(config)
        boxes: dict[str, spaces.Space[Any]] = {
            "features": spaces.Box(-_BOUND, _BOUND, (nodes, len(graph.features))),
            "active": spaces.Box(0, 1, (nodes,)),
        }
        if graph.has_edges:
            boxes["edges"] = spaces.Box(-_BOUND, _BOUND, (nodes, nodes))
        self.observation_space = spaces.Dict(boxes)
        self.action_space = spaces.Box(-1, 1, (nodes * graph.outputs,))
        self.observe = self._pass_step

    def observation(self, observation: Arrays) -> Arrays:
        if not observation["progress"].any():  # A batch's episodes all start together.
            self._graph.reset(self.inner.config, len(observation["progress"]))
        self._source, nodes = observation, self._graph.read(observation).as_observation()
        return {key: np.ascontiguousarray(values, np.float32) for key, values in nodes.items()}

    def action(self, action: Any) -> Array:
        graph = self._graph
        outputs = as_action(action, (graph.rows, *(self.action_space.shape or ())))
        if not np.isfinite(outputs).all():
            raise MumimoError("GraphWrapper's action must be finite.")
        outputs = outputs.reshape(graph.rows, -1, graph.outputs).swapaxes(1, 2).astype(np.float32)
        requests = graph.act(self._source, self._scale * outputs)
        choices, levels = graph.config.action_choices, graph.config.default_levels
        return flatten_actions(requests, choices, levels).astype(np.int64)

    def _pass_step(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        if observation["progress"].any():
            self._graph.observe(observation, reward, info)
