"""The protocol of an action head, and what the heads share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mumimo_agents.neural.heads.levels import LevelHead
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens


class Score(NamedTuple):
    """Of each group, as (rows, sample_count), or of each episode's choices, as (episodes,)."""

    log_probability: Tensor
    entropy: Tensor


class Head(ABC):
    """A distribution over *choices*, given the encoder's (rows, nodes, width) output."""

    #: The head's own parameters. The network registers them, after the encoder's.
    layers: nn.Module | None = None

    @abstractmethod
    def sample(
        self, encoded: Tensor, tokens: Tokens, task: Task, greedy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return sampled or most probable choices for each episode, and their log-probabilities."""

    @abstractmethod
    def score(self, encoded: Tensor, tokens: Tokens, task: Task, choices: Tensor) -> Score:
        """Score the choices that `sample` gave, with gradients."""


class OutputLayer(nn.Module):
    """W·embedding + W_direct·features + b for each node. All three start at 0.

    The direct term holds any rule that is linear in the features, which training finds first.
    """

    def __init__(self, width: int, features: int, outputs: int) -> None:
        super().__init__()
        self.output = nn.Parameter(torch.zeros(outputs, width))
        self.output_direct = nn.Parameter(torch.zeros(outputs, features))
        self.output_bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, encoded: Tensor, features: Tensor) -> Tensor:
        """Return (rows, nodes, outputs)."""
        return encoded @ self.output.T + features @ self.output_direct.T + self.output_bias.T


class GroupHead(Head):
    """Selects a group of users for each resource. Its choices are those of `ActionLayout`.

    A group is a list of user indices in the order of selection, padded with the user count.
    """

    def __init__(self, level_head: LevelHead | None) -> None:
        self._level_head = level_head

    @abstractmethod
    def sample_group(
        self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Return (rows, sample_count, n) groups and (rows, sample_count) log-probabilities."""

    @abstractmethod
    def score_group(self, encoded: Tensor, tokens: Tokens, task: Task, indices: Tensor) -> Score:
        """Score (rows, sample_count, n) groups, with gradients."""

    def sample(
        self, encoded: Tensor, tokens: Tokens, task: Task, greedy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Select each resource's group, and then the levels."""
        layout, is_greedy_group = task.layout, greedy and tokens.uniform_samples is None
        indices, log_probability = self.sample_group(encoded, tokens, task, 1, is_greedy_group)
        padding = (0, layout.users - indices.shape[2])
        indices = nn.functional.pad(indices, padding, value=layout.users)
        indices = indices.reshape(-1, layout.resources, layout.users)
        log_probability = log_probability.reshape(-1, layout.resources).sum(dim=1)
        if self._level_head is None:
            return indices.flatten(1), log_probability
        distribution = self._level_head(tokens, indices, layout.limit, task.epsilon)
        levels = distribution.probs.argmax(dim=3) if greedy else distribution.sample()
        log_probability = log_probability + distribution.log_prob(levels).sum(dim=(1, 2))
        return torch.cat([indices, levels], dim=1).flatten(1), log_probability

    def score(self, encoded: Tensor, tokens: Tokens, task: Task, choices: Tensor) -> Score:
        """Sum over the resources and the levels."""
        layout = task.layout
        by_column = choices.long().unflatten(1, (-1, layout.users))
        indices, levels = by_column[:, : layout.resources], by_column[:, layout.resources :]
        by_group = self.score_group(encoded, tokens, task, indices.flatten(0, 1)[:, None])
        log_probability, entropy = (term.reshape(len(indices), -1).sum(dim=1) for term in by_group)
        if self._level_head is not None:
            distribution = self._level_head(tokens, indices, layout.limit, task.epsilon)
            log_probability = log_probability + distribution.log_prob(levels).sum(dim=(1, 2))
            entropy = entropy + distribution.entropy().sum(dim=(1, 2))
        return Score(log_probability, entropy)
