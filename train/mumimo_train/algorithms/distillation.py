"""Distillation: regression on another network's search-head outputs, as a warm start."""

import torch

from mumimo_agents import Scheme
from mumimo_agents.neural import Network, Tokens
from mumimo_agents.neural.stored import StoredNetwork
from mumimo_envs.core.make import Batch
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_eval.scoring.labels import add_error_context
from mumimo_eval.scoring.rollout import make_evaluator
from mumimo_train.algorithms.episodic import EpisodicLearner
from mumimo_train.algorithms.learner import Advance, Round
from mumimo_train.collector import Trajectory
from mumimo_train.environments import make_episode_batches

_LEARNING_RATE, _BATCH_SIZE = 1e-2, 64


class Distiller:
    """Fits a learner's network to the teacher, `train.distill_from`, on the teacher's states."""

    def __init__(self, learner: EpisodicLearner) -> None:
        self._learner, run, training = learner, learner.run, learner.training
        row_count = max(training.num_envs // len(run.variants()), 1)
        self._batches = make_episode_batches(run, row_count, training.horizon)
        with add_error_context(f"train.distill_from={training.distill_from}"):
            scheme = Scheme(training.distill_from, training.distill_options)
            # A pretrained teacher may have different weights for each variant.
            evaluators = [make_evaluator(run.env, scheme, options) for options in run.variants()]
            if not isinstance(teacher := evaluators[0].agent, StoredNetwork):
                raise MumimoError("It must be a pretrained network or a run directory.")
            self._teachers = [teacher.load(evaluator.config) for evaluator in evaluators]
            for task in (network.task for network in (learner.network, *self._teachers)):
                if not task.row_per_episode or task.features != learner.network.task.features:
                    raise MumimoError(
                        "It and the policy must be node networks with the search head, "
                        "on the same graph features."
                    )
        advice = "Lower train.num_envs or train.horizon."
        learner.validate_memory(None, _BATCH_SIZE, advice, self._batches)

    def train_round(self, steps_done: int, advance: Advance) -> Round:
        """Run an episode in every row, then take one pass over the states in random order."""
        network, distill_steps = self._learner.network, self._learner.training.distill_steps
        minibatches = []
        for trajectory in map(self._collect_trajectory, self._batches, self._teachers):
            indices = torch.as_tensor(trajectory.columns["active"]).nonzero()
            for chunk in indices[torch.randperm(len(indices))].split(_BATCH_SIZE):
                minibatches.append((trajectory, *chunk.numpy().T))
        # A new optimiser in each round leaves no state for a checkpoint to hold.
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        steps, total_loss = 0, 0.0
        for index in torch.randperm(len(minibatches)).tolist():
            trajectory, step, row = minibatches[index]
            remaining_share = max(1 - (steps_done + steps) / distill_steps, 0.0)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * remaining_share
            with network.use_task(trajectory.task):
                tokens = network.read_tokens(trajectory.get_inputs(step, row))
                outputs = network.compute_outputs(tokens)
            errors = outputs - torch.as_tensor(trajectory.columns["choices"][step, row])
            loss = (errors.square() * tokens.eligible[:, None]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps, total_loss = steps + len(step), total_loss + loss.item()
            advance(len(step))
        return steps, {"train/loss": total_loss / len(minibatches)}

    def _collect_trajectory(self, batch: Batch, teacher: Network) -> Trajectory:
        def compute_choices(tokens: Tokens) -> dict[str, torch.Tensor]:
            return {"choices": teacher.compute_outputs(tokens)}

        seed = int(torch.randint(2**62, ()))
        episodes = [Episode(seed + row) for row in range(batch.num_envs)]
        return next(self._learner.make_collector(batch, compute_choices).collect(episodes, None))
