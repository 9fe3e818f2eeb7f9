"""The layers that set each user's levels, such as the effort spent on its pilots."""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from mumimo_agents.neural.tokens import Tokens


class LevelHead(nn.Module):
    """One hidden layer on a user's features, the users' mean, and whether the user was selected."""

    def __init__(self, features: int, levels: tuple[int, ...], width: int = 32) -> None:
        """`levels` is the count of values in each level column of the action."""
        super().__init__()
        self.own, self.cell = nn.Linear(features + 1, width), nn.Linear(features + 1, width)
        self.logits = nn.Linear(width, len(levels) * max(levels))
        nn.init.zeros_(self.logits.weight)
        nn.init.zeros_(self.logits.bias)
        exists = torch.arange(max(levels)) < torch.tensor(levels)[:, None, None]
        self.exists: Tensor
        self.register_buffer("exists", exists, persistent=False)

    def forward(self, tokens: Tokens, indices: Tensor, limit: int, epsilon: float) -> Categorical:
        """indices: (episodes, resources, users). The batch is (episodes, columns, users)."""
        episodes, _, users = indices.shape
        selected = tokens.features.new_zeros(*indices.shape[:2], users + 1)
        selected = selected.scatter(2, indices[..., :limit], 1.0)[..., :users, None]
        x = torch.cat([tokens.features.unflatten(0, (episodes, -1)), selected], dim=3).mean(dim=1)
        hidden = nn.functional.silu(self.own(x) + self.cell(x.mean(dim=1, keepdim=True)))
        logits = self.logits(hidden).unflatten(2, (len(self.exists), -1)).transpose(1, 2)
        probabilities = torch.where(self.exists, logits, -torch.inf).softmax(dim=3)
        uniform = self.exists / self.exists.sum(dim=2, keepdim=True)
        return Categorical((1 - epsilon) * probabilities + epsilon * uniform, validate_args=False)
