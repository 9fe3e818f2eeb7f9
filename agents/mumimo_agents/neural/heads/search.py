"""The head whose choices are real numbers for each node, such as weights for a group search."""

import math

import torch
from torch import Tensor

from mumimo_agents.graphs.generic import count_nodes
from mumimo_agents.neural.heads.base import Head, OutputLayer, Score
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class SearchHead(Head):
    """A Gaussian of standard deviation `task.noise` about an `OutputLayer`.

    Its choices are (episodes, outputs, nodes), and `Graph.act` turns them into the action. An
    untrained network's are all 0, which is the graph's neutral action.
    """

    layers: OutputLayer

    def __init__(self, width: int, task: Task) -> None:
        self.layers = OutputLayer(width, task.features, task.make_graph().outputs)

    def compute_mean(self, encoded: Tensor, tokens: Tokens, task: Task) -> Tensor:
        """Return the choices without noise. Rows that share a node of the graph are averaged."""
        outputs = self.layers(encoded, tokens.features)
        if not task.row_per_episode:
            outputs = _group_by_node(outputs, task).mean(dim=1)
        return outputs.mT

    def sample(
        self, encoded: Tensor, tokens: Tokens, task: Task, greedy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Add independent noise to each output, unless `greedy`."""
        mean = self.compute_mean(encoded, tokens, task)
        choices = mean if greedy else mean + task.noise * torch.randn_like(mean)
        return choices, self.score_noise(
            (choices - mean) / task.noise, tokens, task
        ).log_probability

    def score(self, encoded: Tensor, tokens: Tokens, task: Task, choices: Tensor) -> Score:
        """Evaluate the Gaussian's density."""
        mean = self.compute_mean(encoded, tokens, task)
        return self.score_noise((choices - mean) / task.noise, tokens, task)

    @staticmethod
    def score_noise(noise: Tensor, tokens: Tokens, task: Task) -> Score:
        """Score standard normal `noise`. Ineligible nodes change no action, and are left out."""
        active = _group_by_node(tokens.eligible, task).any(dim=1, keepdim=True).expand_as(noise)
        normalizer = active.sum(dim=(1, 2)) * (math.log(task.noise) + LOG_ROOT_2PI)
        log_probability = -0.5 * (noise.square() * active).sum(dim=(1, 2)) - normalizer
        return Score(log_probability, normalizer + 0.5 * active.sum(dim=(1, 2)))


def _group_by_node(values: Tensor, task: Task) -> Tensor:
    """Reshape (rows, n, ...) to (episodes, rows that share each node, the graph's nodes, ...)."""
    episodes = len(values) // task.rows_per_episode
    return values.reshape(episodes, -1, count_nodes(task.config), *values.shape[2:])
