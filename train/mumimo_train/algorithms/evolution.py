"""Evolution strategies: perturb the weights both ways, run both, and move towards the better."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mumimo_envs.arrays import Array
from mumimo_envs.core.make import Batch
from mumimo_envs.core.memory import require_memory
from mumimo_envs.core.options import Count, Fraction, Natural, Positive, options
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_eval.scoring.episodes import run_episodes
from mumimo_train.algorithms.distillation import Distiller
from mumimo_train.algorithms.episodic import EpisodicLearner, EpisodicSettings
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.population import make_population_agent
from mumimo_train.settings import Run


@options
class EvolutionSettings(EpisodicSettings):
    """The settings of `es`. Each of `num_envs` is one member of the population."""

    learning_rate: Positive = 0.05
    final_rate_share: Fraction = 0.1
    #: The standard deviation of each weight's perturbation.
    noise: Positive = 0.1
    #: The share of it that is left at the end.
    final_noise_share: Fraction = 1.0
    #: A factor on the noise and the learning rate of every weight outside the action head.
    encoder_scale: Fraction = 1.0
    #: How many of a mix's variants a generation runs, drawn at random. None: all.
    variants: Count | None = None
    #: A pretrained network or run directory, whose outputs are fitted as a warm start.
    distill_from: str | None = None
    #: The steps of that distillation.
    distill_steps: Natural = 0
    #: That agent's parameters, such as `weights`.
    distill_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.device != "cpu":
            raise MumimoError("es computes no gradients and uses no GPU. Use --device cpu.")
        if (self.distill_from is None) != (self.distill_steps == 0):
            raise MumimoError("Set train.distill_from and train.distill_steps together.")


class EvolutionLearner(EpisodicLearner):
    """A round is a generation of antithetic pairs, after Salimans et al. (2017), arXiv:1703.03864.

    A pair runs one episode with the weights θ + σε and θ − σε, so the channel's variance cancels in
    the difference d of their returns. Adam climbs the mean of d·ε, with d scaled to an RMS of 1
    within each variant, so that neither the reward's unit nor a variant's scale matters.

    In a network, each cell is a member with its own return, and the cells' ε have the correlation
    `neighbour_weight`. The mean of d·ε is then the gradient of a cell's own return plus that
    weight times its neighbours'. At 1 they share ε, and climb the network's return.
    """

    settings_type = EvolutionSettings
    default_policy = "gnn"
    optimizer: torch.optim.Optimizer

    def __init__(self, run: Run) -> None:
        training, variants = run.training, run.variants()
        self._variant_count = min(training.variants or len(variants), len(variants))
        pair_count = max(training.num_envs // (2 * self._variant_count), 1)
        # With one ε, the network's reward gives the same gradient, and includes any wrapper's.
        is_shared = training.neighbour_weight == 1
        super().__init__(run, 2 * pair_count, is_paired=True, neighbour_weight=float(is_shared))
        self._weights = {k: v for k, v in self.network.named_parameters() if v.requires_grad}
        self._scales = {
            name: 1.0 if name.startswith("head_parameters.") else training.encoder_scale
            for name in self._weights
        }
        self._validate_population_memory()
        if training.distill_from is not None:
            self._distiller = Distiller(self)
        groups = [{"params": [weight]} for weight in self._weights.values()]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), maximize=True)

    def train_round(self, steps_done: int, budget: int, advance: Advance) -> Round:
        """Fit the teacher, or run one generation. Episodes always run to their end."""
        if steps_done < self.training.distill_steps:
            return self._distiller.train_round(steps_done, advance)
        training, weights = self.training, self._weights
        noise = training.anneal(training.noise, training.final_noise_share, steps_done)
        gradients = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        steps, rewards = 0, []
        for index in torch.randperm(len(self.batches))[: self._variant_count].tolist():
            batch, pairs = self.batches[index], self.batches[index].num_envs // 2
            perturbations = {name: self._draw_noise(batch, w.shape) for name, w in weights.items()}
            members = {
                name: weights[name].detach() + noise * self._scales[name] * torch.cat([e, -e])
                for name, e in perturbations.items()
            }
            returns, step_count = self.run_population(batch, members, advance)
            differences = _normalize(returns[:pairs] - returns[pairs:]) / pairs
            for name, perturbation in perturbations.items():
                gradients[name] += torch.tensordot(differences, perturbation, dims=1)
            steps += step_count
            rewards.append(returns.sum() / step_count)
        for name, group in zip(weights, self.optimizer.param_groups, strict=True):
            weights[name].grad = gradients[name]
            group["lr"] = training.compute_learning_rate(steps_done) * self._scales[name]
        self.optimizer.step()
        return steps, {"train/population_reward": float(np.mean(rewards))}

    def run_population(
        self, batch: Batch, members: Mapping[str, Tensor], advance: Advance
    ) -> tuple[Array, int]:
        """Return the members' returns and the step count. Rows i and i + pairs share an episode."""
        seeds = torch.randint(2**62, (batch.num_envs // 2,)).tolist() * 2
        agent = make_population_agent(self.network, members, graph_options=self.graph_options)
        returns, steps = np.zeros(len(seeds)), 0
        for step in run_episodes(batch, agent, [Episode(seed) for seed in seeds]):
            returns += step.reward
            steps += (active_count := int(np.count_nonzero(step.active)))
            advance(active_count)
        return returns, steps

    def _draw_noise(self, batch: Batch, shape: torch.Size) -> Tensor:
        """Return ε for each pair of rows: (pairs, *shape)."""
        pairs, cell_count = batch.num_envs // 2, batch.config.num_cells
        shared = torch.randn(pairs // cell_count, *shape).repeat_interleave(cell_count, dim=0)
        if (correlation := self.training.neighbour_weight) == 1:
            return shared
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * torch.randn(pairs, *shape)

    def _validate_population_memory(self) -> None:
        """Every variant's simulator stays in memory, and one population runs at a time."""
        rows, agent = max(batch.num_envs for batch in self.batches), self.network.agent()
        configs = [batch.config for batch in self.batches]
        needed = sum(config.memory_bytes(rows) for config in configs)
        needed += max(agent.memory_bytes(config, rows) for config in configs)
        needed += 4 * rows * sum(weight.nbytes for weight in self._weights.values())
        require_memory(needed, "The population", "Lower train.num_envs.")


def _normalize(differences: Array) -> Tensor:
    """Scale to an RMS of 1, or return zeros if every pair tied."""
    rms = np.sqrt(np.mean(differences**2)) or 1.0
    return torch.as_tensor(differences / rms, dtype=torch.float32)
