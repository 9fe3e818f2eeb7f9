"""Rules that give each user a weight, and leave the choice of a group to the shared search."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_agents.classical.weights import (
    compute_jain_weights,
    compute_pf_weights,
    make_unit_weights,
)
from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.core.options import Count, parameters
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.group_search import search_greedy_groups


@parameters
class WeightedSearch(Agent):
    """Serves the group with the highest Σ weightₖ·rateₖ that the shared search finds.

    A rule writes only `weights`. Rates are those of the environment's own beamformer.

    First users are taken in the order of their weighted rate alone. Swaps follow each pass that
    comes within 3% of the best so far, for up to four rounds.
    """

    needs: ClassVar[tuple[str, ...]] = ("channel", "average_rate")
    needs_options = ("beamformer",)
    #: Greedy passes, each from another first user. None: the beamformer's `DEFAULT_STARTS`.
    starts: Count | None = None
    #: Whether to improve the better passes by dropping or replacing one user at a time.
    swaps: bool = True

    @abstractmethod
    def weights(self, observation: Arrays) -> Array:
        """(rows, users): what a bit/s/Hz of each user is worth. With 0 or less it is left out.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """

    def act(self, observation: Arrays) -> Array:
        """Search with this step's weights."""
        channel, weights = as_complex(observation["channel"]), self.weights(observation)
        if np.shape(weights) != channel.shape[:2]:
            raise MumimoError(
                f"weights() must return (rows, users) = {channel.shape[:2]} values, "
                f"not {np.shape(weights)}."
            )
        beamformer, limit = self.config.beamformer, self.config.user_limit
        return search_greedy_groups(channel, weights, beamformer, limit, self.starts, self.swaps)


@parameters
class Greedy(WeightedSearch):
    """Adds the user who raises the sum rate most, until none does.

    Greedy user selection (Dimić and Sidiropoulos, 2005): one pass, with every weight 1.
    """

    starts: Count | None = 1
    swaps: bool = False

    def weights(self, observation: Arrays) -> Array:
        """1 for everyone."""
        return make_unit_weights(observation["average_rate"])


class ProportionalFair(Greedy):
    """One greedy pass, with each rate divided by the user's average rate.

    The weights are the slope of Σ ln(average rate), the utility of proportional fairness (Kelly,
    1997; for fading channels, Viswanath, Tse and Laroia, 2002).
    """

    def weights(self, observation: Arrays) -> Array:
        """1 / (x + 0.001), where x is the average rate over the mean of all users'."""
        return compute_pf_weights(observation["average_rate"])


@parameters
class ProportionalFairSearch(ProportionalFair):
    """`pf` with the full search: several starts, and swaps."""

    starts: Count | None = None
    swaps: bool = True


class JainGreedy(Greedy):
    """One greedy pass, with weights from the slope of sum rate × Jain's index.

    The rule is ours. The index is J = (Σx)² / (K·Σx²) (Jain, Chiu and Hawe, 1984).
    """

    def weights(self, observation: Arrays) -> Array:
        """max(3 − 2x / mean(x²), 0.01), where x is as for `pf`."""
        return compute_jain_weights(observation["average_rate"])
