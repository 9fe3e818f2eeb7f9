"""SAC's actor and critics, for any network with the search head and any number of users."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from mumimo_agents.neural import Network
from mumimo_agents.neural.heads.search import LOG_ROOT_2PI
from mumimo_train.sb3.policy import UNUSED_SPACE

#: What the network reads, and `mean_choices`: the noiseless choices of the actor that acted.
type Inputs = Mapping[str, Tensor]


class Actor(nn.Module):
    """The search head's outputs plus Gaussian noise of one learned size. Nothing squashes them."""

    optimizer: torch.optim.Optimizer

    def __init__(self, network: Network, noise: float) -> None:
        super().__init__()
        self.network, self.log_noise = network, nn.Parameter(torch.tensor(math.log(noise)))

    def action_log_prob(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return choices and their log-density per entry, which does not grow with the users."""
        mean = self.network.compute_outputs(self.network.read_tokens(inputs))
        draws = torch.randn(mean.shape, device=mean.device)
        choices = mean + self.log_noise.exp() * draws
        return choices, (-0.5 * draws**2 - self.log_noise - LOG_ROOT_2PI).mean(dim=(1, 2))


class _ActionValue(nn.Module):
    """Q = V(state) + the mean over nodes of a concave parabola in (action − noiseless action).

    One action moves the reward far less than fading does. That difference is
    independent of the state, so the critic cannot mistake a good state for a good action.
    """

    def __init__(self, features: int, outputs: int, width: int) -> None:
        super().__init__()
        self.embed, self.own = nn.Linear(features, width), nn.Linear(width, width)
        self.others, self.parabola = nn.Linear(width, width), nn.Linear(width, 2 * outputs)
        self.value = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        for weights in self.parabola.parameters():  # The actor would follow random slopes.
            nn.init.zeros_(weights)

    def forward(self, inputs: Inputs, action: Tensor) -> Tensor:
        hidden = self.embed(inputs["graph.features"]).relu()
        hidden = (self.own(hidden) + self.others(hidden.mean(dim=1, keepdim=True))).relu()
        slope, curvature = self.parabola(hidden).mT.chunk(2, dim=1)
        # The first output ranks the users. Shifting it for all of them gains nothing, and the
        # actor would drift along the critic's error in that direction.
        slope = torch.cat([slope[:, :1] - slope[:, :1].mean(dim=2, keepdim=True), slope[:, 1:]], 1)
        change = action - inputs["mean_choices"]
        gain = (change * (slope - nn.functional.softplus(curvature) * change)).mean(dim=(1, 2))
        return self.value(hidden.mean(dim=1)) + gain[:, None]


class Critics(nn.ModuleList):
    """SAC's twin critics."""

    optimizer: torch.optim.Optimizer

    def forward(self, inputs: Inputs, action: Tensor) -> tuple[Tensor, ...]:
        """Each critic's (rows, 1) values."""
        return tuple(critic(inputs, action) for critic in self)


class SacPolicy(BasePolicy):
    """Holds what SB3's SAC updates."""

    def __init__(self, network: Network, noise: float, critic_width: int) -> None:
        super().__init__(UNUSED_SPACE, UNUSED_SPACE)
        graph, self.actor = network.task.make_graph(), Actor(network, noise)
        sizes = len(graph.features), graph.outputs, critic_width
        self.critic = Critics(_ActionValue(*sizes) for _ in range(2))
        self.critic_target = copy.deepcopy(self.critic)
        for module in (self.actor, self.critic):
            module.optimizer = torch.optim.Adam(module.parameters(), fused=True)

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.actor.action_log_prob(observation)[0]
