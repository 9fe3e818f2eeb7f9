"""Any of our networks as an SB3 actor-critic policy, and SB3's algorithms as update rules."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from mumimo_agents.neural import Inputs, Network, Task
from mumimo_agents.neural.policies import make_network
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError
from mumimo_train.optimizer import make_optimizer
from mumimo_train.sb3.critic import Critic

#: For SB3 objects that never step an environment. Sizes vary within a mix.
UNUSED_SPACE = spaces.Box(-1, 1)


def make_sb3_model[A: BaseAlgorithm](algorithm: type[A], policy: BasePolicy, **keywords: Any) -> A:
    """Return SB3's `algorithm` with no environment: assign its buffer, and call its `train`."""
    factory: Any = algorithm
    model = factory(lambda *_, **unused: policy, None, _init_setup_model=False, **keywords)
    model.observation_space, model.action_space, model.n_envs = UNUSED_SPACE, UNUSED_SPACE, 1
    model._setup_model()
    model.set_logger(Logger(None, []))
    return model


def get_statistics(model: BaseAlgorithm) -> dict[str, float]:
    """Return the losses and diagnostics of the model's last update, by TensorBoard tag."""
    endings = ("loss", "approx_kl", "explained_variance", "ent_coef")
    return {k: float(v) for k, v in model.logger.name_to_value.items() if k.endswith(endings)}


class ActorCriticPolicy(BasePolicy):
    """A network, a critic and their optimiser. The critic's rate is the actor's times the ratio."""

    def __init__(
        self,
        network: Network,
        gamma: float,
        learning_rate: float,
        critic_rate_ratio: float,
        max_grad_norm: float,
        critic_width: int = 64,
    ) -> None:
        super().__init__(UNUSED_SPACE, UNUSED_SPACE)
        self.network, self.critic = network, Critic(network.task, gamma, critic_width)
        self.optimizer = make_optimizer(
            network, self.critic, learning_rate, critic_rate_ratio, max_grad_norm
        )

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return choices, values and log-probabilities."""
        tokens = self.network.read_tokens(obs)
        choices, log_probability = self.network.sample_choices(tokens, deterministic)
        return choices, self.critic(tokens), log_probability

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return values, log-probabilities and entropies."""
        tokens = self.network.read_tokens(obs)
        score = self.network.score_choices(tokens, actions)
        return self.critic(tokens), score.log_probability, score.entropy

    def predict_values(self, obs: Any) -> Tensor:
        """Return values alone."""
        return self.critic(self.network.read_tokens(obs))

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.forward(observation, deterministic)[0]


class SchedulingPolicy(ActorCriticPolicy):
    """One of our networks on tokens, for A2C and PPO, on an environment under `OrderedPicks`.

    SB3 passes the first three arguments. Give the others in `policy_kwargs`.

    Args:
        observation_space: One episode's observation space.
        action_space: One episode's action space.
        lr_schedule: The actor's learning rate, by the share of training that is left.
        config: The environment's `config`. It is required.
        network: A policy's name, `module:Class` or class.
        network_options: Its keywords.
        inputs: The version of the tokens and the other keys. None: from the observation space.
        epsilon: The share of each selection that is uniformly random.
        respect_limit: False lets the policy request more users than can be served.
        gamma: The algorithm's discount, which sets the scale of the critic's output.
        critic_rate_ratio: The critic's learning rate over the actor's.
        max_grad_norm: The limit on the gradient, for the actor and the critic apart.
        use_sde: It must be False.
        optimizer_class: Ignored. The optimiser is Adam.
        optimizer_kwargs: Ignored.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        *,
        config: SystemConfig,
        network: Any = "conformer",
        network_options: Mapping[str, Any] | None = None,
        inputs: Inputs | None = None,
        epsilon: float = 0.0,
        respect_limit: bool = True,
        gamma: float = 0.0,
        critic_rate_ratio: float = 1.0,
        max_grad_norm: float = 1.0,
        use_sde: bool = False,
        optimizer_class: Any = None,  # A2C offers RMSprop unasked. The papers and we use Adam.
        optimizer_kwargs: Any = None,
    ) -> None:
        inputs = inputs or Inputs.of(config, observation_space)
        task = Task(config, epsilon, respect_limit, inputs)
        if use_sde or action_space != task.layout.space:
            raise MumimoError(
                "SchedulingPolicy needs OrderedPicks(env), its config, and no use_sde."
            )
        module = make_network(network, task, network_options or {})
        if module.task.uses_graph:
            raise MumimoError(
                "SchedulingPolicy keeps no graph. Use policy.features=tokens and a head other than "
                "search, or mumimo_train.train, or any policy under graphs.GraphWrapper."
            )
        super().__init__(module, gamma, lr_schedule(1), critic_rate_ratio, max_grad_norm)
        self.observation_space, self.action_space = observation_space, action_space
        self._keywords = {
            "config": config,
            "network": network,
            "network_options": network_options,
            "inputs": inputs,
            "epsilon": epsilon,
            "respect_limit": respect_limit,
            "gamma": gamma,
            "critic_rate_ratio": critic_rate_ratio,
            "max_grad_norm": max_grad_norm,
        }

    def _get_constructor_parameters(self) -> dict[str, Any]:
        """What `save` writes for `load`."""
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            **self._keywords,
        }
