"""Trajectories in the form of SB3's buffers. A minibatch comes from one variant of a mix, because
their sizes may differ, and it moves the network to that variant's task."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, DictRolloutBufferSamples

from mumimo_agents.neural import Network
from mumimo_envs.arrays import Array, Arrays
from mumimo_train.collector import Trajectory


def compute_advantages(
    rewards: Array, columns: Arrays, last_value: Array, gamma: float, gae_lambda: float
) -> Array:
    """Return (T, rows) generalised advantage estimates (Schulman et al., 2016), and 0 after an end.

    A row that has ended keeps its last observation, so the next value bootstraps a truncation.
    """
    next_values = np.concatenate([columns["value"][1:], last_value[None]]) * ~columns["terminated"]
    advantages = (rewards + gamma * next_values - columns["value"]) * columns["active"]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gamma * gae_lambda * advantages[step + 1]
    return advantages


class RolloutBuffer:
    """For A2C and PPO. Each trajectory has the columns `advantage` and `return`."""

    def __init__(self, network: Network, trajectories: list[Trajectory], device: str) -> None:
        self._network, self._trajectories = network, trajectories
        self._to_tensor = partial(torch.as_tensor, dtype=torch.float32, device=device)
        self.values, self.returns = (
            np.concatenate([trajectory.get_active(key) for trajectory in trajectories])
            for key in ("value", "return")
        )

    def get(self, batch_size: int | None = None) -> Iterator[DictRolloutBufferSamples]:
        """Yield shuffled minibatches that cover every step once."""
        minibatches = []
        for trajectory in self._trajectories:
            indices = np.random.permutation(np.argwhere(trajectory.columns["active"].T))  # noqa: NPY002
            size = batch_size or len(indices)
            if len(indices) == 1:  # One advantage has no standard deviation, but two equal ones do.
                indices, size = indices.repeat(2, axis=0), 2
            for start in range(0, len(indices), size):
                minibatches.append(
                    (start / len(indices), trajectory, indices[start : start + size])
                )
        for _, trajectory, indices in sorted(minibatches, key=lambda tensor: tensor[0]):
            (row, step), self._network.task = indices.T, trajectory.task
            keys = ("choices", "value", "log_probability", "advantage", "return")
            columns = (self._to_tensor(trajectory.columns[key][step, row]) for key in keys)
            yield DictRolloutBufferSamples(trajectory.get_inputs(step, row), *columns)  # type: ignore[arg-type]


class ReplayBuffer:
    """For SAC. It holds one round's trajectories, whose `reward` is the training reward."""

    def __init__(
        self,
        network: Network,
        trajectories: list[Trajectory],
        n_steps: int,
        gamma: float,
        device: str,
    ) -> None:
        """A transition spans `n_steps` steps, or those until its episode ends."""
        self._network, self._n_steps, self._gamma = network, n_steps, gamma
        self._to_tensor, self._variants = partial(torch.as_tensor, device=device), []
        for trajectory in trajectories:
            active = trajectory.columns["active"]
            rewards = trajectory.columns["reward"] * active
            returns = rewards.copy()
            for delay in range(1, min(n_steps, len(rewards))):
                returns[:-delay] += gamma**delay * rewards[delay:]
            self._variants.append((trajectory, np.argwhere(active), active.sum(axis=0), returns))

    def sample(self, batch_size: int, env: None = None) -> DictReplayBufferSamples:
        """Return transitions drawn uniformly."""
        variant = self._variants[int(torch.randint(len(self._variants), ()))]
        trajectory, indices, lengths, returns = variant
        step, row = indices[torch.randint(len(indices), (batch_size,)).numpy()].T
        end = np.minimum(step + self._n_steps, lengths[row])
        self._network.task, columns = trajectory.task, trajectory.columns
        before, after = (
            {key: self._to_tensor(v) for key, v in trajectory.get_inputs(index, row).items()}
            for index in (step, end)
        )
        choices = self._to_tensor(columns["choices"][step, row]).float()
        scalars = (
            columns["terminated"][end - 1, row],
            returns[step, row],
            self._gamma ** (end - step),
        )
        return DictReplayBufferSamples(
            before, choices, after, *(self._to_tensor(v[:, None]).float() for v in scalars)
        )
