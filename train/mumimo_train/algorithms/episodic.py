"""What the built-in learners share: a batch of episodes for each variant, and one network."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

from gymnasium.spaces import flatdim

from mumimo_agents.neural.agent import NetworkAgent
from mumimo_envs.core.components import format_component
from mumimo_envs.core.make import Batch, is_native
from mumimo_envs.core.memory import require_memory
from mumimo_envs.core.options import Count, Fraction, Positive, options
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_train.algorithms.learner import Learner
from mumimo_train.collector import Collector, Explore, Trajectory
from mumimo_train.environments import compute_default_scale, make_episode_batches
from mumimo_train.settings import Run, Training

#: A pass that keeps what its gradient needs takes this many times the memory of a decision.
_BACKWARD_COST = 4


@options
class EpisodicSettings(Training):
    """The settings of every built-in learner."""

    #: Adam's rate at the start.
    learning_rate: Positive = 1e-3
    #: The share of it that is left at the end, after a linear fall.
    final_rate_share: Fraction = 0.05
    #: A limit on the length of the training episodes only. Traffic keeps at least its warm-up
    #: and two delay budgets.
    horizon: Count | None = None
    #: Options of the graph for the training episodes only, such as a cheaper search.
    graph_options: dict[str, Any] = field(default_factory=dict)
    #: In a network of cells, the weight of each other cell's reward in what a cell maximises,
    #: relative to its own. 0 is its own reward alone, and 1 the network's.
    neighbour_weight: Fraction = 1.0

    def anneal(self, value: float, final_share: float, steps_done: int) -> float:
        """Return `value` scaled linearly from 1 to `final_share` over the run."""
        return value * (1 - min(steps_done / self.steps, 1.0) * (1 - final_share))

    def compute_learning_rate(self, steps_done: int) -> float:
        """Return the annealed rate."""
        return self.anneal(self.learning_rate, self.final_rate_share, steps_done)


class EpisodicLearner(Learner):
    """Each round starts an episode in every row of its batches."""

    def __init__(
        self,
        run: Run,
        row_count: int | None = None,
        is_paired: bool = False,
        neighbour_weight: float | None = None,
        **task_fields: Any,
    ) -> None:
        """`row_count` is each variant's, by default an equal share of `num_envs`.

        With `is_paired`, the second half of a batch's rows repeats the first half's episodes. A
        network has a row for each cell, and `neighbour_weight` replaces the setting in its rewards.
        """
        super().__init__(run)
        row_count = row_count or max(run.training.num_envs // len(run.variants()), 1)
        self._repeat_count, weight = 1 + is_paired, run.training.neighbour_weight
        self.batches = make_episode_batches(
            run,
            row_count,
            run.training.horizon,
            neighbour_weight=weight if neighbour_weight is None else neighbour_weight,
            is_paired=is_paired,
        )
        if weight < 1 and not all(b.config.num_cells > 1 and is_native(b) for b in self.batches):
            raise MumimoError(
                f"train.neighbour_weight={weight:g} needs each cell's own reward, so it needs an "
                "environment with several cells and no wrapper. Leave it out."
            )
        self.network = run.make_network(self.batches[0].config, **task_fields)
        self.graph_options = {**self.network.task.graph_options, **run.training.graph_options}
        if run.mix and not run.can_share_weights((b.config for b in self.batches), **task_fields):
            raise MumimoError(
                f"The weights of {format_component(run.policy)} fit one size of system, and the "
                "mix has several. Use a policy that fits any size, such as gnn, or only one size."
            )

    def make_episodes(self, batch: Batch, seed: int) -> list[Episode]:
        """Return a training episode for each row, numbered from `seed`."""
        count = batch.num_envs // self._repeat_count
        return [Episode(seed + row) for row in range(count)] * self._repeat_count

    def make_collector(self, batch: Batch, explore: Explore) -> Collector:
        """Return an agent that acts on `batch` through `explore`."""
        return Collector(self.network, batch, explore, graph_options=self.graph_options)

    def compute_rewards(self, trajectory: Trajectory, scale: float | None) -> Any:
        """Return the (T, rows) training rewards: shaped, and scaled to about 1."""
        shaped = trajectory.columns["reward"] + self.training.shaping * trajectory.columns["credit"]
        return shaped * (scale or compute_default_scale(trajectory.task.config))

    def validate_memory(
        self, stored_steps: int | None, update_rows: int, advice: str, batches: Sequence[Batch] = ()
    ) -> None:
        """Refuse a run that cannot store that many steps of each row (None: whole episodes), and
        compute gradients through `update_rows` decisions at once. `batches` replace its own."""
        stored_bytes, largest = 0, (0, 0)
        for batch in batches or self.batches:
            config, task = batch.config, self.network.task
            floats = 0 if task.row_per_episode else flatdim(batch.single_observation_space)
            if task.uses_graph:
                nodes, graph = config.action_choices.size, task.make_graph()
                floats += nodes * len(graph.features) + graph.has_edges * config.num_users**2
            # Four bytes a number, and a copy while the steps are stacked.
            stored_bytes += 8 * floats * batch.num_envs * min(stored_steps or 2**62, config.horizon)
            row_count = max(batch.num_envs, _BACKWARD_COST * update_rows)
            needed = NetworkAgent(self.network).memory_bytes(config, row_count)
            largest = max(largest, (needed, config.num_users))
        require_memory(stored_bytes + largest[0], f"Training on {largest[1]:,} users", advice)
