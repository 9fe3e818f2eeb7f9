"""The scheduler of `discounted-nfbt`."""

from typing import Annotated

from pydantic import Field

from mumimo_agents.bandits.ucb import EnergyAwareUcb
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.options import parameters


@parameters
class DiscountedUcb(EnergyAwareUcb):
    """`ea-ucb` whose sums, counts and clock are multiplied by `discount` in every block."""

    discount: Annotated[float, Field(gt=0, le=1)] = 0.94

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Fade, and then learn."""
        fading = self._counts > 1e-6  # A count of 0 would leave no mean.
        self._counts[fading] *= self.discount
        self._sums[fading] *= self.discount
        self._step *= self.discount
        super().observe(observation, reward, info)
