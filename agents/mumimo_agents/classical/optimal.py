"""Exhaustive search: the upper bound for the greedy schedulers on small systems."""

import itertools
import math
from typing import Literal

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_agents.classical import weights
from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import Count, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.combining import compute_uplink_rates

_WEIGHTS = {
    "pf": weights.compute_pf_weights,
    "equal": weights.make_unit_weights,
    "jain": weights.compute_jain_weights,
}
_MAX_USERS = 400  # The table of subsets has a column for each user.


@parameters
class Optimal(Agent):
    """The subset with the best weighted sum rate in this step, out of all within the limit.

    It maximises Σ weightₖ · log₂(1 + SINRₖ) exactly, which the shared search only approaches.
    """

    needs = ("channel", "average_rate")
    needs_options = ("beamformer",)
    #: Those of `pf`, of `greedy` ("equal") or of `jain-greedy`.
    weights: Literal["pf", "equal", "jain"] = "pf"
    #: Each subset costs about a microsecond in every decision.
    max_subsets: Count = 100_000

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """List the subsets, or refuse if there are too many."""
        super().reset(config, streams)
        users, sizes = config.num_users, range(1, config.user_limit + 1)
        counts = itertools.accumulate(math.comb(users, size) for size in sizes)
        if users > _MAX_USERS or any(count > self.max_subsets for count in counts):
            raise MumimoError(
                f"{users} users and {config.num_antennas} antennas are too many for an exhaustive "
                f"search, which stops at max_subsets={self.max_subsets} and {_MAX_USERS} users. "
                "Try num_users=12 and num_antennas=4."
            )
        groups = [g for size in sizes for g in itertools.combinations(range(users), size)]
        self._subsets = np.zeros((len(groups), users), dtype=np.bool_)
        for subset, group in zip(self._subsets, groups, strict=True):
            subset[list(group)] = True

    def act(self, observation: Arrays) -> Array:
        """Score every subset, one row at a time."""
        channels = as_complex(observation["channel"])
        all_weights = _WEIGHTS[self.weights](observation["average_rate"])
        best = [
            np.argmax(
                compute_uplink_rates(h[None], self._subsets[None], self.config.beamformer)[0] @ w
            )
            for h, w in zip(channels, all_weights, strict=True)
        ]
        return self._subsets[best]
