"""Proportional fairness with no regard for interference."""

from mumimo_agents.classical.weights import compute_pf_weights
from mumimo_agents.fixed_size import FixedSize
from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.phy.candidates import GrowingGroups


class PfTopK(FixedSize):
    """The users whose rate if served alone is highest against their average rate.

    The single-user proportional-fair rule (Viswanath, Tse and Laroia, 2002), taking the best
    `group_size` at once: score = log₂(1 + SNR) / (x + 0.001), where x is as for `pf`.
    """

    needs = ("channel", "average_rate")
    needs_options = ("beamformer",)
    tuned_as = "pf-top-k"

    def score(self, observation: Arrays) -> Array:
        """Single-user rate × the proportional-fair weight."""
        empty = GrowingGroups(as_complex(observation["channel"]), self.config.beamformer, 1)
        return empty.candidate_rates().own * compute_pf_weights(observation["average_rate"])
