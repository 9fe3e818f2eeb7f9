"""The base of schedulers that serve the best-scored users, a fixed number at a time."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from mumimo_agents.tuned import SizedAgent
from mumimo_envs.arrays import Array, Arrays, top_k


class FixedSize(SizedAgent):
    """Serves the `group_size` eligible users with the highest scores."""

    needs_options: ClassVar[tuple[str, ...]] = ("user_limit",)

    def act(self, observation: Arrays) -> Array:
        """The top scores among the eligible users."""
        scores = self.score(observation)
        return top_k(scores, self.size, self.eligible(observation) & (scores >= 0))

    def eligible(self, observation: Any) -> Array:
        """(rows, users) mask: everyone, unless the observation says who may be served."""
        if isinstance(observation, dict) and "eligible" in observation:
            return observation["eligible"] > 0
        return np.ones((self.streams.rows, self.config.num_users), dtype=np.bool_)

    @abstractmethod
    def score(self, observation: Arrays) -> Array:
        """(rows, users) priorities. A user with a negative one is left out."""
