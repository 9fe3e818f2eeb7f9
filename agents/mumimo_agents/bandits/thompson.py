"""Thompson sampling with Beta priors."""

import numpy as np

from mumimo_agents.fixed_size import FixedSize
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.streams import Streams


class Thompson(FixedSize):
    """Serves the users whose sampled success probabilities are highest.

    Thompson (1933), with Agrawal and Goyal's (2012) coin for rewards in [0, 1]. A user's score is
    drawn from Beta(1 + successes, 1 + failures). It is the scheduler of the near-field paper's
    baseline TPBT; the priors and the rule for a success are ours.
    """

    needs = ("last_rate",)
    tuned_as = "thompson"

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Beta(1, 1) for everyone."""
        super().reset(config, streams)
        self._tallies = np.ones((streams.rows, 2, config.num_users))  # Successes, failures.

    def score(self, observation: Arrays) -> Array:
        """Sample each posterior as a ratio of Gammas, which NumPy draws in one cheaper call."""
        pairs = zip(self.streams.generators, self._tallies, strict=True)
        gammas = np.array([rng.standard_gamma(tallies) for rng, tallies in pairs])
        return gammas[:, 0] / gammas.sum(axis=1)

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """A served user succeeds with probability min(1, rate / peak rate)."""
        uniform_samples = self.streams.uniform(self.config.num_users)
        success = uniform_samples * self.config.peak_rate < observation["last_rate"]
        self._tallies[:, 0] += success
        self._tallies[:, 1] += info["scheduled"] & ~success
