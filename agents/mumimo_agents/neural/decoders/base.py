"""The protocol of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens
from mumimo_envs.arrays import Array

#: From the (groups,) indices selected last and the (groups, users + 1) mask of the allowed choices
#: to the next logits, as contiguous float32. Each row of tokens has `sample_count` groups.
type Step = Callable[[Array, Array], Array]


class Decoder(nn.Module, ABC):
    """Gives the logits of the next user. Index `users` stands for both the start and the stop."""

    @abstractmethod
    def start(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> Any:
        """Return the state that `extend` keeps, from (rows, users, width) embeddings."""

    @abstractmethod
    def extend(self, state: Any, previous: Tensor, allowed: Tensor) -> Tensor:
        """Return logits at n more positions: one in sampling, and all at once in scoring.

        previous: (rows, sample_count, n), the index selected before each position.
        allowed, and the result: (rows, sample_count, n, users + 1).
        """

    def make_step(self, encoded: Tensor, tokens: Tokens, task: Task, sample_count: int) -> Step:
        """Return `extend` for one position at a time, on arrays and without gradients."""
        state = self.start(encoded, tokens, task, sample_count)
        shape, device = (len(encoded), sample_count, 1), encoded.device

        def step(previous: Array, allowed: Array) -> Array:
            logits = self.extend(
                state,
                torch.as_tensor(previous.reshape(shape), device=device),
                torch.as_tensor(allowed.reshape(*shape, -1), device=device),
            )
            return np.ascontiguousarray(logits.numpy(force=True), np.float32).reshape(allowed.shape)

        return step


def append_mean(encoded: Tensor) -> Tensor:
    """(rows, users + 1, width): the embeddings, then their mean as the start and stop token."""
    return torch.cat([encoded, encoded.mean(dim=1, keepdim=True)], dim=1)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Index (rows, choices, width) by (rows, samples, n), to give (rows, samples, n, width)."""
    flat = indices.flatten(1)[..., None].expand(-1, -1, table.shape[2])
    return table.gather(1, flat).unflatten(1, indices.shape[1:])
