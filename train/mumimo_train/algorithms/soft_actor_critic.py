"""SB3's SAC, whose action is the search head's: a weight or a score for each user."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from stable_baselines3 import SAC
from torch import Tensor, nn
from torch.optim import Optimizer

from mumimo_agents.neural import Tokens
from mumimo_agents.neural.heads.search import LOG_ROOT_2PI
from mumimo_envs.core.options import Count, Fraction, NonNegative, Positive, options
from mumimo_train.algorithms.episodic import EpisodicLearner, EpisodicSettings
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.collector import Trajectory
from mumimo_train.environments import measure_reward_scale
from mumimo_train.exploration import SearchNoise, subtract_partner
from mumimo_train.optimizer import DivergedError
from mumimo_train.sb3.buffers import ReplayBuffer
from mumimo_train.sb3.policy import get_statistics, make_sb3_model
from mumimo_train.sb3.sac_policy import SacPolicy
from mumimo_train.settings import Run


@options
class SacSettings(EpisodicSettings):
    """The settings of `sac`."""

    #: Of the actor, the critics and the entropy bonus.
    learning_rate: Positive = 3e-3
    final_rate_share: Fraction = 0.1
    #: The discount.
    gamma: Fraction = 0.9
    #: How far the target critics move towards the critics in each update.
    tau: Fraction = 0.02
    #: The standard deviation of the exploration on each output, which the entropy bonus keeps up.
    noise: Positive = 0.5
    #: Transitions in a minibatch.
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)] = 128
    #: How often each transition is drawn, on average.
    epochs: Positive = 4
    #: The width of the critics' layers.
    critic_width: Annotated[int, Field(ge=1, le=4096)] = 32
    #: The weight of the system's reward shaping.
    shaping: NonNegative = 1.0
    #: Multiplies the training reward. None: a factor that brings it near 1.
    reward_scale: Positive | None = None
    #: Rewards in a critic's target, before it bootstraps.
    n_steps: Count = 1
    #: As for PPO. The critics learn the difference between a pair's rewards.
    paired: bool = False
    #: As for PPO.
    use_sde: bool = False


class SacLearner(EpisodicLearner):
    """Soft actor-critic (Haarnoja et al., 2018). A round runs an episode in every environment.

    The replay buffer holds that round alone, so checkpoints are small and resume exactly.

    Actions are not squashed, because a network's outputs have no bounds. Each critic is a state
    value plus, for each user, a concave parabola in the action's distance from the noiseless one.
    The slopes of the first output sum to zero over the users, so SAC learns how users differ and
    not a common offset.

    Args:
        run: The run's environment, policy and settings.
    """

    settings_type = SacSettings
    default_policy = "gnn"
    heads = ("search",)

    def __init__(self, run: Run) -> None:
        training = run.training
        super().__init__(run, is_paired=training.paired)
        noise = SearchNoise(self.network.task, training.paired, training.use_sde)
        self._noise = noise.to(training.device)
        # The critics' share of a minibatch counts as that of a second network.
        self.validate_memory(
            None, 2 * training.batch_size, "Lower train.num_envs or train.horizon."
        )
        self._scale, self._steps = training.reward_scale or measure_reward_scale(run), 0
        self._model: Any = make_sb3_model(
            SAC,
            SacPolicy(self.network, training.noise, training.critic_width),
            learning_rate=lambda _: training.compute_learning_rate(self._steps),
            gamma=training.gamma,
            tau=training.tau,
            device=training.device,
            buffer_size=1,
            # The entropy bonus is adjusted until the outputs' noise is about `noise`.
            ent_coef="auto_0.001",
            target_entropy=math.log(training.noise) + LOG_ROOT_2PI + 0.5,
        )

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        """The actor, both pairs of critics, the entropy bonus, and an optimiser for each."""
        model: Any = self._model
        # A Parameter made of a tensor shares its memory, so restoring reaches SB3's own.
        scalars = {
            "log_noise": model.actor.log_noise,
            "log_bonus": nn.Parameter(model.log_ent_coef),
        }
        return {
            "network": self.network,
            "critic": model.critic,
            "critic_target": model.critic_target,
            "exploration": nn.ParameterDict(scalars),
            "noise": self._noise,
            "optimizer": model.actor.optimizer,
            "critic_optimizer": model.critic.optimizer,
            "bonus_optimizer": model.ent_coef_optimizer,
        }

    def train_round(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Run whole episodes, then learn from them."""
        training, model, self._steps = self.training, self._model, steps_done
        self._noise.start_round()
        trajectories = [self._collect(index) for index in range(len(self.batches))]
        rewards = np.concatenate([trajectory.get_active("reward") for trajectory in trajectories])
        for trajectory in trajectories:
            shaped = self.compute_rewards(trajectory, self._scale)
            trajectory.columns["reward"] = subtract_partner(shaped) if training.paired else shaped
        model.replay_buffer = ReplayBuffer(
            self.network, trajectories, training.n_steps, training.gamma, training.device
        )
        update_count = max(round(len(rewards) * training.epochs / training.batch_size), 1)
        with self.network.use_task(self.network.task):  # Each minibatch sets its variant's task.
            model.train(update_count, training.batch_size)
        advance(len(rewards))
        if not np.isfinite(list((statistics := get_statistics(model)).values())).all():
            raise DivergedError("The loss is not finite. Try a lower train.learning_rate.")
        return len(rewards), statistics | {"train/reward": float(rewards.mean())}

    @torch.no_grad()
    def _collect(self, index: int) -> Trajectory:
        network, batch = self.network, self.batches[index]
        episodes = self.make_episodes(batch, int(torch.randint(2**62, ())))
        collector = self.make_collector(batch, partial(self._explore, index))
        (trajectory,) = collector.collect(episodes, None)
        with network.use_task(trajectory.task):
            last = network.choose(trajectory.get_inputs(-1))
        trajectory.inputs["mean_choices"] = np.concatenate([trajectory.columns["mean"], last[None]])
        return trajectory

    def _explore(self, batch_index: int, tokens: Tokens) -> dict[str, Tensor]:
        mean = self.network.compute_outputs(tokens)
        noise = self._model.actor.log_noise.exp() * self._noise(batch_index, tokens, mean.shape)
        return {"choices": mean + noise, "mean": mean}
