"""SB3's A2C and PPO. SB3 makes the updates, on rollouts from our own loop."""

import math
from abc import abstractmethod
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from stable_baselines3 import A2C, PPO
from torch import Tensor, nn
from torch.optim import Optimizer

from mumimo_agents.neural import Tokens
from mumimo_agents.neural.heads.search import SearchHead
from mumimo_envs.core.options import Count, Fraction, Positive, get_field_defaults, options
from mumimo_envs.errors import MumimoError
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.algorithms.policy_gradient import PolicyGradientLearner, PolicyGradientSettings
from mumimo_train.collector import Trajectory
from mumimo_train.environments import measure_reward_scale
from mumimo_train.exploration import SearchNoise, subtract_partner
from mumimo_train.sb3.buffers import RolloutBuffer, compute_advantages
from mumimo_train.sb3.policy import get_statistics, make_sb3_model
from mumimo_train.settings import Run

_SEARCH_SETTINGS = ("noise", "use_sde", "encoder_scale")
_GROUP_SETTINGS = ("epsilon", "respect_limit", "teacher", "entropy", "final_entropy")


@options
class ActorCriticSettings(PolicyGradientSettings):
    """A2C's settings."""

    #: The critic's own rate.
    critic_learning_rate: Positive = 3e-3
    #: The width of its layers.
    critic_width: Annotated[int, Field(ge=1, le=4096)] = 64
    #: Steps of each environment between updates.
    rollout_steps: Count = 50
    #: The discount.
    gamma: Fraction = 0.9
    #: As in SB3.
    gae_lambda: Fraction = 0.9
    #: As in SB3.
    normalize_advantage: bool = True
    #: Multiplies the training reward. None: a factor that brings it near 1.
    reward_scale: Positive | None = None
    #: A factor on the learning rate of every weight outside the action head.
    encoder_scale: Fraction = 1.0
    #: Two rows run each episode with opposite noise, and each is the other's baseline, so that
    #: fading cancels.
    paired: bool = False
    #: The standard deviation of the search head's exploration.
    noise: Positive = 0.1
    #: That noise is a function of a user's features, drawn once an episode, as in gSDE.
    use_sde: bool = False


@options
class PpoSettings(ActorCriticSettings):
    """PPO's settings. It rounds `epochs` up."""

    #: PPO only, as in SB3.
    clip_range: Positive = 0.2


class ActorCriticLearner(PolicyGradientLearner):
    """Updates after every `rollout_steps` steps of a round's episodes."""

    default_policy = "graph-conformer"

    def __init__(self, run: Run) -> None:
        training = run.training
        critic_rate_ratio = training.critic_learning_rate / training.learning_rate
        super().__init__(
            run,
            training.gamma,
            critic_rate_ratio,
            training.critic_width,
            is_paired=training.paired,
            noise=training.noise,
        )
        row_count = self.batches[0].num_envs
        head, defaults = self.network.task.head, get_field_defaults(training)
        for name in _GROUP_SETTINGS if head == "search" else _SEARCH_SETTINGS:
            if getattr(training, name) != defaults[name]:
                raise MumimoError(
                    f"train.{name} does not apply to policy.head={head}. Remove it from the "
                    "settings or the preset, or name a --policy with another head."
                )
        if row_count * training.rollout_steps < 2:
            raise MumimoError("train.num_envs × train.rollout_steps must be at least 2.")
        self.optimizer.param_groups[0]["rate_ratio"] = training.encoder_scale
        self._scale, self._steps = training.reward_scale or measure_reward_scale(run), 0
        noise = SearchNoise(self.network.task, training.paired, training.use_sde)
        self._noise = noise.to(training.device)
        self._model = self.make_model(
            policy=self.policy,
            learning_rate=lambda _: training.compute_learning_rate(self._steps),
            normalize_advantage=training.normalize_advantage,
            max_grad_norm=math.inf,  # The policy's optimiser clips actor and critic apart.
            device=training.device,
        )
        update_rows = getattr(self._model, "batch_size", row_count * training.rollout_steps)
        update_rows = max(update_rows, training.batch_size if self.teacher else 0)
        advice = "Lower train.num_envs, train.rollout_steps or train.batch_size."
        self.validate_memory(None if self.teacher else training.rollout_steps, update_rows, advice)

    @abstractmethod
    def make_model(self, **shared: Any) -> Any:
        """Return SB3's algorithm, from the keywords that both take."""

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        """Add the state of the exploration."""
        return super().parts() | {"exploration": self._noise}

    def reinforce(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Run whole rollouts, until the episodes have ended or the budget is spent."""
        training, model, rewards = self.training, self._model, []
        self._steps, model.ent_coef = steps_done, training.compute_entropy_bonus(steps_done)
        self._noise.start_round()
        self.policy.set_training_mode(False)  # As SB3 collects.
        streams = [
            self.make_collector(batch, partial(self._explore, index)).collect(
                self.draw_episodes(batch), training.rollout_steps
            )
            for index, batch in enumerate(self.batches)
        ]
        for trajectories in zip_longest(*streams):
            rollouts = [*map(self._add_advantages, filter(None, trajectories))]
            model.rollout_buffer = RolloutBuffer(self.network, rollouts, training.device)
            rewards += [rollout.get_active("reward") for rollout in rollouts]
            self._steps += len(model.rollout_buffer.values)
            advance(len(model.rollout_buffer.values))
            model.train()
            self.policy.set_training_mode(False)
            if self._steps - steps_done >= budget:
                break
        mean_reward = float(np.concatenate(rewards).mean())
        return self._steps - steps_done, get_statistics(model) | {"train/reward": mean_reward}

    def _explore(self, batch_index: int, tokens: Tokens) -> dict[str, Tensor]:
        network, values = self.network, self.policy.critic(tokens)[:, 0]
        if network.task.head != "search":
            choices, log_probability = network.sample_choices(tokens)
        else:
            mean = network.compute_outputs(tokens)
            noise = self._noise(batch_index, tokens, mean.shape)
            choices = mean + network.task.noise * noise
            log_probability = SearchHead.score_noise(noise, tokens, network.task).log_probability
        return {"choices": choices, "log_probability": log_probability, "value": values}

    @torch.no_grad()
    def _add_advantages(self, trajectory: Trajectory) -> Trajectory:
        training, columns = self.training, trajectory.columns
        with self.network.use_task(trajectory.task):
            last_value = self.policy.predict_values(trajectory.get_inputs(-1)).numpy(force=True)
        rewards = self.compute_rewards(trajectory, self._scale)
        advantages = compute_advantages(
            rewards, columns, last_value[:, 0], training.gamma, training.gae_lambda
        )
        if training.paired:  # The critic too then learns only how the two rows differ.
            advantages = subtract_partner(advantages)
        returns = advantages + columns["value"]
        return trajectory._replace(columns=columns | {"advantage": advantages, "return": returns})


class A2cLearner(ActorCriticLearner):
    """Advantage actor-critic (Mnih et al., 2016), with Adam."""

    settings_type = ActorCriticSettings

    def make_model(self, **shared: Any) -> A2C:
        """One update for each rollout."""
        return make_sb3_model(A2C, **shared)


class PpoLearner(ActorCriticLearner):
    """Proximal policy optimisation (Schulman et al., 2017)."""

    settings_type = PpoSettings

    def make_model(self, **shared: Any) -> PPO:
        """Several clipped updates for each rollout."""
        training = self.training
        epochs, clip_range = math.ceil(training.epochs), training.clip_range
        return make_sb3_model(
            PPO, **shared, batch_size=training.batch_size, n_epochs=epochs, clip_range=clip_range
        )
