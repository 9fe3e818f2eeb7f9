"""The critic of A2C and PPO."""

from torch import Tensor, nn

from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens


class Critic(nn.Module):
    """A three-layer MLP with He initialisation, averaged over the nodes after its first layer."""

    def __init__(self, task: Task, gamma: float, width: int) -> None:
        """`gamma` is the algorithm's discount."""
        super().__init__()
        self._gamma = gamma
        self.each = nn.Sequential(nn.Linear(task.features, width), nn.ReLU())
        self.together = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)
        if gamma:  # Values then enter the advantages, where random ones would drown the rewards.
            nn.init.zeros_(self.together[2].get_parameter("weight"))

    def forward(self, tokens: Tokens) -> Tensor:
        """Return (episodes, 1) values: a reward per step, times the discounted steps left."""
        left = tokens.steps_left
        features = tokens.features.reshape(len(left), -1, tokens.features.shape[2])
        steps = left if self._gamma == 1 else (1 - self._gamma**left) / (1 - self._gamma)
        return self.together(self.each(features).mean(dim=1)) * steps
