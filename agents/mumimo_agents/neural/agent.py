"""A network in memory as an Agent."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_agents.neural.task import Task
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError


class Policy(Protocol):
    """What an agent needs of a `Network`, which documents each member."""

    task: Task
    sample: bool

    def choose(self, inputs: Mapping[str, Any], uniform_samples: Array | None = None) -> Array: ...

    def bytes_per_row(self) -> int: ...

    def measure_complexity(self, inputs: Mapping[str, Any]) -> dict[str, float]: ...

    def use_task(self, task: Task) -> AbstractContextManager[None]: ...


def make_nan_error(network: object) -> MumimoError:
    """Return the error for a network whose outputs are not finite."""
    return MumimoError(
        f"The outputs of {type(network).__name__} are not finite. Check it for a division by 0, "
        "such as by a sum of edges, or lower train.learning_rate."
    )


class NetworkAgent(Agent):
    """Keeps the graph's memory, runs the network, and turns its choices into the action.

    Args:
        network: The network to run.
        **task_overrides: Fields of the network's `Task` to replace, for this agent only.
    """

    needs_options = ("action_choices",)

    def __init__(self, network: Policy, **task_overrides: Any) -> None:
        self.network = network
        self._task_overrides: dict[str, Any] = {"epsilon": 0.0, **task_overrides}

    def make_task(self, config: SystemConfig) -> Task:
        """Return the network's task under `config`."""
        return replace(self.network.task, config=config, **self._task_overrides)

    def memory_bytes(self, config: SystemConfig, rows: int) -> int:
        """Return what the network declares."""
        with self.network.use_task(self.make_task(config)):
            return rows * self.network.bytes_per_row()

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Start the graph, if the network uses one."""
        super().reset(config, streams)
        self.task = self.make_task(config)
        if self.task.uses_graph:
            self.graph = self.task.make_graph()
            self.graph.reset(config, streams.rows)

    def measure_complexity(self, observation: Arrays) -> dict[str, float]:
        """Measure the torch module. It advances the graph, so reset the agent afterwards."""
        with self.network.use_task(self.task):
            return self.network.measure_complexity(self.read_inputs(observation))

    def read_inputs(self, observation: Arrays) -> Arrays:
        """Return what the network reads. It advances the graph, so call it once a step.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """
        keys = ("progress",) if self.task.row_per_episode else observation
        inputs = {  # A wrapper may also add text, or a dictionary.
            key: values
            for key in keys
            if isinstance(values := observation[key], np.ndarray) and values.dtype.kind in "biuf"
        }
        if self.task.uses_graph:
            inputs |= self.graph.read(observation).as_observation(prefix="graph.")
        return inputs

    def act(self, observation: Arrays) -> Array:
        """Run the network on this agent's task, as other agents may share it."""
        with self.network.use_task(self.task):
            choices = self.choose(self.read_inputs(observation))
        if self.task.head != "search":
            return self.task.layout.to_action(choices)
        self.require_finite(choices)
        if self.graph.is_ranking:
            # Ties go to the lower index, since torch's rounding depends on the batch.
            step = 2e-6 * abs(choices).max(axis=2, keepdims=True)
            choices = choices - step * np.arange(choices.shape[2])
        return self.graph.act(observation, choices)

    def require_finite(self, outputs: Array) -> None:
        """Refuse NaN or infinite outputs, for which the graph would select a group all the same.

        Args:
            outputs: The search head's (rows, outputs, nodes) outputs.
        """
        if not np.isfinite(outputs).all():
            raise make_nan_error(self.network)

    def choose(self, inputs: Arrays) -> Array:
        """A network that samples draws from the episode's own stream, so its scores repeat.

        Args:
            inputs: What `NetworkAgent.read_inputs` returns for a batch.
        """
        layout = self.task.layout
        if self.network.sample:
            return self.network.choose(inputs, self.streams.uniform(layout.resources, layout.users))
        return self.network.choose(inputs)

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Let the graph remember the step."""
        if self.task.uses_graph:
            self.graph.observe(observation, reward, info)
