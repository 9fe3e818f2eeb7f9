"""The noise that A2C, PPO and SAC add to the search head's outputs."""

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.neural import Task, Tokens
from mumimo_envs.arrays import Array

_RIDGE = 1e-3  # Keeps a feature that is always 0 from getting unbounded noise.


class SearchNoise(nn.Module):
    """Noise of about unit variance. It is fresh in each step, or state-dependent, as in gSDE.

    State-dependent noise is ε·Σ^(−1/2)·x / √n, with x a node's n features, Σ their second moment in
    the previous round, and ε drawn once an episode. An episode then tries one consistent change of
    the policy, and whitening gives a rare feature as much of it as a common one.

    Where the outputs only rank the nodes, x is centred over the active ones. Noise that they share
    changes no action, and its gradient would drown that of a feature in which they rarely differ.
    """

    second_moment: Tensor

    def __init__(self, task: Task, is_paired: bool, is_state_dependent: bool) -> None:
        """With `is_paired`, the second half of the rows gets the first half's noise, negated."""
        super().__init__()
        self._is_paired, self._is_state_dependent = is_paired, is_state_dependent
        self._is_centred = is_state_dependent and task.make_graph().is_ranking
        self.register_buffer("second_moment", torch.eye(task.features), is_state_dependent)

    def start_round(self) -> None:
        """Fix the whitening, and forget each batch's ε."""
        values, vectors = torch.linalg.eigh(self.second_moment)
        self._whitening = (vectors * (len(values) * (values + _RIDGE)) ** -0.5) @ vectors.T
        self._weights: dict[int, Tensor] = {}
        self._step_count = 0

    def forward(self, batch_index: int, tokens: Tokens, shape: torch.Size) -> Tensor:
        """Return noise of `shape`, which is (rows, outputs, nodes)."""
        if not self._is_state_dependent:
            return self._draw(*shape)
        (row_count, outputs, nodes), x = shape, tokens.features
        if self._is_centred:
            active = tokens.eligible[..., None]
            x = active * (x - (x * active).sum(1, True) / active.sum(1, True).clamp(min=1))
        x = x.reshape(row_count, -1, nodes, x.shape[2]).mean(dim=1)
        if batch_index not in self._weights:
            self._weights[batch_index] = (
                self._draw(row_count, outputs, x.shape[2]) @ self._whitening
            )
        self._step_count += 1
        self.second_moment.lerp_((x.mT @ x).mean(dim=0) / nodes, 1 / self._step_count)
        return self._weights[batch_index] @ x.mT

    def _draw(self, row_count: int, *shape: int) -> Tensor:
        device = self.second_moment.device
        noise = torch.randn(row_count // (1 + self._is_paired), *shape, device=device)
        return torch.cat([noise, -noise]) if self._is_paired else noise


def subtract_partner(values: Array) -> Array:
    """Return (steps, rows) values less their mean over each pair of rows."""
    return (values - np.roll(values, values.shape[1] // 2, axis=1)) / 2
