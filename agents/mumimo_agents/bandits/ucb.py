"""Upper-confidence-bound scheduling (Algorithm 1 of the near-field paper)."""

import math
from typing import ClassVar

import numpy as np

from mumimo_agents.fixed_size import FixedSize
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import NonNegative, parameters
from mumimo_envs.core.streams import Streams


class Ucb(FixedSize):
    """Serves the users with the highest mean rate + √(B·ln t / count).

    UCB1 (Auer, Cesa-Bianchi and Fischer, 2002), for several arms at once. t counts steps, `count`
    a user's services, and B scales the bonus to the rates, in bit/s/Hz.
    """

    needs: ClassVar[tuple[str, ...]] = ("last_rate",)
    tuned_as = "ucb"

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Start optimistic: one imagined service at the peak rate."""
        super().reset(config, streams)
        self._counts = np.ones((streams.rows, config.num_users))
        self._sums = self._counts * config.peak_rate
        self._step = 1.0

    def score(self, observation: Arrays) -> Array:
        """B is the rate of the strongest beam measured, or else the peak rate."""
        spread = self.config.peak_rate
        if "beam_power" in observation:
            strongest = observation["beam_power"].max(axis=(1, 2))[:, None]
            spread = np.where(strongest > 0, np.log2(1 + strongest), spread)
        return self._sums / self._counts + np.sqrt(spread * math.log(self._step) / self._counts)

    def observe(self, observation: Arrays, reward: Array, info: Arrays) -> None:
        """Add the served users' rates before overhead."""
        self._counts += info["scheduled"]
        self._sums += observation["last_rate"]
        self._step += 1


@parameters
class EnergyAwareUcb(Ucb):
    """`ucb` less distance / battery (Eq. 9), which spares far users who are low on charge.

    The near-field paper's EA-UCB: index = `ucb`'s − battery_weight · distance / battery, with the
    distance scaled to [0, 1] and the battery in joules.
    """

    needs = ("last_rate", "distance", "battery")
    battery_weight: NonNegative = 1.0

    def score(self, observation: Arrays) -> Array:
        """A negative index leaves the user out (Remark 1)."""
        strain = observation["distance"] / np.maximum(observation["battery"], 1e-12)
        return super().score(observation) - self.battery_weight * strain
