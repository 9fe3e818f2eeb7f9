"""Collecting a learner's training data from the one rollout loop."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mumimo_agents import Agent
from mumimo_agents.neural import Network, Task, Tokens
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.feedback import FeedbackFilter
from mumimo_envs.core.make import Batch
from mumimo_envs.core.streams import Episode, Streams
from mumimo_eval.scoring.episodes import run_episodes
from mumimo_train.environments import get_fairness_credit

#: From a step's tokens to its `choices`, and any other (rows, ...) tensors to record.
type Explore = Callable[[Tokens], Mapping[str, Tensor]]


class Trajectory(NamedTuple):
    """T successive steps of one batch of episodes."""

    task: Task
    #: What the network reads, as (T + 1, rows, ...).
    inputs: Arrays
    #: (T, rows, ...): `reward`, the fairness `credit`, `terminated`, whether the row was `active`,
    #: and whatever `Explore` returned, or a teacher's `action` and who was `scheduled`.
    columns: Arrays

    def get_active(self, key: str) -> Array:
        """Return a column's values at the steps that were taken, as one flat array."""
        return self.columns[key][self.columns["active"]]

    def get_inputs(self, step: Any, row: Any = slice(None)) -> Arrays:
        """Return the inputs at these indices."""
        return {key: values[step, row] for key, values in self.inputs.items()}


class Collector(NetworkAgent):
    """Acts through `explore`, and records each step."""

    network: Network

    def __init__(self, network: Network, batch: Batch, explore: Explore, **overrides: Any) -> None:
        """`overrides` replace fields of the network's `Task`."""
        super().__init__(network, epsilon=network.task.epsilon, **overrides)
        self._batch, self._explore = batch, explore

    def collect(
        self, episodes: list[Episode], length: int | None, teacher: Agent | None = None
    ) -> Iterator[Trajectory]:
        """Run the episodes, and yield every `length` steps. The weights may change in between.

        With a `teacher`, that agent acts, and only the network's inputs are recorded.
        """
        batch, credit = self._batch, get_fairness_credit(self._batch)
        self._inputs: list[Arrays] = []
        self._record: Arrays = {}
        steps, feedback = [], None
        for step in run_episodes(batch, teacher or self, episodes):
            if not self._inputs:  # The teacher took the first step.
                self.reset(batch.config, Streams.of(episodes, "agent"))
                self.read_inputs(step.observation)
            feedback = feedback or FeedbackFilter(batch.system, batch.config)  # After the reset.
            # A graph is read once a step, and a learner needs the next state before it acts there.
            super().observe(step.next_observation, *feedback.filter_step(step.reward, step.info))
            self._inputs.append(super().read_inputs(step.next_observation))
            record = {"reward": step.reward, "terminated": step.terminated, "active": step.active}
            record["credit"] = np.zeros_like(step.reward)
            if credit:
                fairness = step.info["fairness"][:, None]
                record["credit"] = credit(batch.config, step.observation, fairness)[:, 0]
            if teacher:
                record |= {"action": step.action, "scheduled": step.info["scheduled"]}
            steps.append(record | self._record)
            if len(steps) == length or (step.terminated | step.truncated).all():
                yield Trajectory(self.task, _stack(self._inputs), _stack(steps))
                self._inputs, steps = self._inputs[-1:], []

    def read_inputs(self, observation: Arrays) -> Arrays:
        """Read only an episode's first observation. `collect` has read the others."""
        self._inputs = self._inputs or [super().read_inputs(observation)]
        return self._inputs[-1]

    @torch.inference_mode()
    def choose(self, inputs: Arrays) -> Array:
        """Call `explore`, and record what it returns."""
        tensors = self._explore(self.network.read_tokens(inputs))
        self._record = {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
        return self._record["choices"]

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Do nothing: `collect` has passed the step to the graph."""


def _stack(steps: list[Arrays]) -> Arrays:
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}
