"""The base of the learners that sample a network's choices and follow their log-probability."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from stable_baselines3.common.utils import update_learning_rate
from torch import Tensor, nn
from torch.optim import Optimizer

from mumimo_agents import Agent
from mumimo_agents.neural import Tokens
from mumimo_envs.arrays import Arrays
from mumimo_envs.core.make import Batch
from mumimo_envs.core.options import Fraction, Natural, NonNegative, Positive, options
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_train.algorithms.episodic import EpisodicLearner, EpisodicSettings
from mumimo_train.algorithms.imitation import compute_imitation_loss, make_teacher
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.sb3.policy import ActorCriticPolicy
from mumimo_train.settings import Run

#: From a minibatch's inputs and its columns of a `Trajectory` to the loss.
type Loss = Callable[[Arrays, Arrays], Tensor]


@options
class PolicyGradientSettings(EpisodicSettings):
    """The settings that A2C, PPO and `group` share."""

    #: The limit on the gradient, for the actor and the critic apart.
    max_grad_norm: Positive = 1.0
    #: The entropy bonus at the start.
    entropy: NonNegative = 0.0
    #: The same at the end.
    final_entropy: NonNegative = 0.0
    #: Each pick is drawn from (1 − ε)·softmax + ε·uniform.
    epsilon: Fraction = 0.0
    #: False lets the policy request more users than the limit, as in the penalty ablation.
    respect_limit: bool = True
    #: The weight of the system's reward shaping.
    shaping: NonNegative = 1.0
    #: States in a minibatch.
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = 200
    #: Passes over the collected states.
    epochs: Positive = 2
    #: An agent for behaviour cloning.
    teacher: str | None = None
    #: The steps of that cloning, which count towards `steps`.
    teacher_steps: Natural = 0

    def __post_init__(self) -> None:
        if (self.teacher is None) != (self.teacher_steps == 0):
            raise MumimoError("Set train.teacher and train.teacher_steps together.")

    def compute_entropy_bonus(self, steps_done: int) -> float:
        """Return the weight of the entropy in the objective, for a round that starts here."""
        return self.entropy + steps_done / self.steps * (self.final_entropy - self.entropy)


class PolicyGradientLearner(EpisodicLearner):
    """A round is one episode of every environment. The first rounds may imitate a teacher."""

    optimizer: Optimizer

    def __init__(
        self,
        run: Run,
        gamma: float = 0.0,
        critic_rate_ratio: float = 1.0,
        critic_width: int = 64,
        **keywords: Any,
    ) -> None:
        training = run.training
        keywords |= {"epsilon": training.epsilon, "respect_limit": training.respect_limit}
        super().__init__(run, **keywords)
        self.teacher = None if training.teacher is None else make_teacher(run)
        self.policy = ActorCriticPolicy(
            self.network,
            gamma,
            training.learning_rate,
            critic_rate_ratio,
            training.max_grad_norm,
            critic_width,
        ).to(training.device)
        self.optimizer = self.policy.optimizer

    @abstractmethod
    def reinforce(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Run a round of learning from the reward."""

    def train_round(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Imitate, or learn from the reward."""
        with self.network.use_task(self.network.task):  # Each minibatch sets its variant's task.
            if self.teacher is None or steps_done >= self.training.teacher_steps:
                return self.reinforce(steps_done, budget, advance)
            loss = partial(compute_imitation_loss, self.network)
            return self.learn_shuffled(loss, steps_done, budget, advance, self.teacher)

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        """Add the critic."""
        return super().parts() | {"critic": self.policy.critic}

    def draw_episodes(self, batch: Batch) -> list[Episode]:
        """Return a fresh training episode for each row."""
        return self.make_episodes(batch, int(np.random.randint(2**62, dtype=np.int64)))  # noqa: NPY002

    def learn_shuffled(
        self,
        loss: Loss,
        steps_done: int,
        budget: int,
        advance: Advance,
        teacher: Agent | None = None,
    ) -> Round:
        """Run an episode in every environment, then take `epochs` passes over the states.

        Rows move in step, so only shuffling gives a minibatch states from all through an episode.
        """
        training, row_count = self.training, sum(batch.num_envs for batch in self.batches)
        minibatches, rewards, steps = [], [], 0
        for batch in self.batches:
            collector = self.make_collector(batch, self._sample_choices)
            length = -(-budget // row_count)
            trajectory = next(collector.collect(self.draw_episodes(batch), length, teacher))
            indices = np.argwhere(trajectory.columns["active"])
            passes = [torch.randperm(len(indices)) for _ in range(int(np.ceil(training.epochs)))]
            order = torch.cat(passes)[: max(round(len(indices) * training.epochs), 1)]
            for chunk in order.split(training.batch_size):
                minibatches.append((trajectory, *indices[chunk.numpy()].T))
            rewards.append(trajectory.get_active("reward").mean())
            steps += len(indices)
        total, reported = 0.0, 0
        for turn, index in enumerate(torch.randperm(len(minibatches)).tolist()):
            trajectory, step, row = minibatches[index]
            rate = training.compute_learning_rate(steps_done + steps * turn // len(minibatches))
            update_learning_rate(self.optimizer, rate)
            self.network.task = trajectory.task
            columns = {key: values[step, row] for key, values in trajectory.columns.items()}
            value = loss(trajectory.get_inputs(step, row), columns)
            self.optimizer.zero_grad()
            value.backward()
            self.optimizer.step()
            total += value.item()
            advance(share := steps * (turn + 1) // len(minibatches) - reported)
            reported += share
        statistics = {"reward": float(np.mean(rewards)), "loss": total / len(minibatches)}
        return steps, {f"train/{key}": value for key, value in statistics.items()}

    def _sample_choices(self, tokens: Tokens) -> dict[str, Tensor]:
        return {"choices": self.network.sample_choices(tokens)[0]}
