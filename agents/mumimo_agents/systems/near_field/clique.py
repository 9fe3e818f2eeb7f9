"""Graph-based scheduling on estimated channels: the scheduler of ICSIG."""

from typing import ClassVar

import numpy as np

from mumimo_agents.tuned import TunedAgent
from mumimo_envs.arrays import Array, Arrays, as_complex, eligible_users, power
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.core.options import Count, Fraction, parameters


@parameters
class Clique(TunedAgent):
    """The heaviest set of users, within the limit, whose channels are all weakly correlated.

    Our reading of ICSIG, which the near-field paper only sketches: the clique with the largest
    Σ log₂(1 + ‖ĥₖ‖²) in the graph that joins weakly correlated users.
    """

    tuned_as = "clique"
    needs = ("channel",)
    hyperparameters: ClassVar = {
        "threshold": (0.3, (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0))
    }
    #: Users are joined when |ĥᵢᴴĥⱼ|/(‖ĥᵢ‖‖ĥⱼ‖) is below this. None: tuned.
    threshold: Fraction | None = None
    #: The problem is NP-hard: after this many branches, the best clique so far is served.
    max_branches: Count = 100_000

    def act(self, observation: Arrays) -> Array:
        """Weigh users by log₂(1 + ‖ĥ‖²)."""
        channel = as_complex(observation["channel"])
        gram = (channel @ channel.conj().swapaxes(1, 2)).astype(np.complex128)
        snr = np.einsum("rkk->rk", gram).real
        joined = power(gram) < self.values["threshold"] ** 2 * snr[:, :, None] * snr[:, None, :]
        weights = np.log2(1 + snr) * eligible_users(observation)
        order = np.argsort(-weights, axis=1, kind="stable")
        return find_cliques(weights, joined, order, self.config.user_limit, self.max_branches)


@inline
def _colour_graph(joined: Array, order: Array, colours: Array, clash: Array) -> None:
    """Greedy colouring. Users of one colour are never joined, so a clique holds one at most."""
    for i in range(len(order)):
        for j in range(i + 1):
            clash[j] = False
        for j in range(i):
            clash[colours[j]] |= joined[order[i], order[j]]
        colours[i] = 0
        while clash[colours[i]]:
            colours[i] += 1


@kernel
def find_cliques(
    weights: Array, joined: Array, order: Array, limit: int, max_branches: int
) -> Array:
    """Branch and bound for each row. `order` lists the users from heaviest to lightest."""
    row_count, users = weights.shape
    chosen = np.zeros((row_count, users), dtype=np.bool_)
    open_ranks = np.empty((limit + 1, users), dtype=np.bool_)  # Who can still join, by depth.
    path, sums = np.empty(limit + 1, dtype=np.int64), np.zeros(limit + 1)
    colours, colour_marks = np.empty(users, dtype=np.int64), np.empty(users, dtype=np.bool_)
    for row in range(row_count):
        _colour_graph(joined[row], order[row], colours, colour_marks)
        for i in range(users):
            open_ranks[0, i] = weights[row, order[row, i]] > 0
        depth, best, branches = 0, 0.0, 0
        while depth >= 0 and (branches < max_branches or depth == limit):
            if sums[depth] > best:
                best = sums[depth]
                chosen[row] = False
                for d in range(depth):
                    chosen[row, path[d]] = True
            colour_marks[:] = False
            bound, room, first = sums[depth], limit - depth, -1
            for i in range(users):
                if room and open_ranks[depth, i] and not colour_marks[colours[i]]:
                    colour_marks[colours[i]], room = True, room - 1
                    bound += weights[row, order[row, i]]
                    first = i if first < 0 else first
            if bound <= best:
                depth -= 1
                continue
            open_ranks[depth, first], path[depth] = False, order[row, first]
            for i in range(users):
                open_ranks[depth + 1, i] = (
                    open_ranks[depth, i] & joined[row, path[depth], order[row, i]]
                )
            sums[depth + 1] = sums[depth] + weights[row, path[depth]]
            depth, branches = depth + 1, branches + 1
    return chosen
