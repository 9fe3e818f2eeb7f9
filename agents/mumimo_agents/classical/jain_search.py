"""The strongest hand-made rule for the reward sum rate × Jain's index."""

from typing import ClassVar

import numpy as np

from mumimo_agents.classical.greedy import WeightedSearch
from mumimo_agents.classical.weights import (
    compute_fading_weights,
    compute_fairness_share,
    normalize_rates,
)
from mumimo_agents.tuned import TunedAgent
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import Fraction, NonNegative, parameters
from mumimo_envs.core.streams import Streams

#: Users for each place in the group, where the stored values were tuned.
_TUNED_LOAD = 40 / 16


@parameters
class JainSearch(WeightedSearch, TunedAgent):
    """The full search, with weights on fairness that fade as the episode runs out.

    The rule is ours. After t of T steps, with s a user's rate alone and s̄ its mean so far::

        g = min(ln(T / (t + 1)), fairness_cap)
        x = (t · relative(total rate + s/2) + prior_steps · relative(s̄)) / (t + prior_steps)
        tilt = (s / s̄)^opportunism / relative(s̄)^levelling
        weight = max(1 + 2g·(1 − x / mean(x²)), 0.01) · tilt^g

    `relative` divides by the mean over users. Adding s/2 takes the slope halfway through a
    service, which matters while totals are small.

    Above 2.5 users for each place in the group, a tuned `fairness_cap` is multiplied by (2.5 / that
    load)^¼. The heuristic seeks the reward, so it lets the index fall towards the end.
    """

    needs = ("channel", "average_rate", "progress")
    tuned_as = "jain-search"
    hyperparameters: ClassVar = {
        "fairness_cap": (1.0, (0.4, 0.6, 0.8, 1.0, 1.2)),
        "opportunism": (0.5, (0.0, 0.5, 1.0)),
    }
    #: The most that fairness counts, as later steps can still undo an imbalance. None: tuned.
    fairness_cap: NonNegative | None = None
    #: Early totals say little, so they are blended with this many steps' worth of s̄.
    #: None: users / limit, the steps that it takes to serve everyone once.
    prior_steps: NonNegative | None = None
    #: How much to favour a user whose channel is better now than it usually is. None: tuned.
    opportunism: NonNegative | None = None
    #: How much to hold back users who are usually strong, as they will get ahead anyway.
    levelling: Fraction = 0.15

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Settle the parameters, and forget the channels."""
        super().reset(config, streams)
        self._cap = self.values["fairness_cap"]
        load = config.num_users / config.user_limit
        if self.fairness_cap is None:  # In a fuller cell, chasing fairness costs more.
            self._cap *= min(_TUNED_LOAD / load, 1) ** 0.25
        self._prior_steps = load if self.prior_steps is None else self.prior_steps
        self._solo_sums, self._step_count = np.zeros((streams.rows, config.num_users)), 0

    def weights(self, observation: Arrays) -> Array:
        """Each call adds the observed channels to s̄."""
        channel, horizon = observation["channel"], self.config.horizon
        solo = np.log2(1 + np.einsum("rkm,rkm->rk", channel, channel, dtype=np.float64)) + 1e-12
        self._solo_sums += solo
        self._step_count += 1
        steps = np.rint(observation["progress"].astype(np.float64) * horizon)
        standing = normalize_rates(steps * observation["average_rate"] + solo / 2)
        mean_solo = normalize_rates(self._solo_sums)
        blend, progress = steps * standing + self._prior_steps * mean_solo, (steps + 1) / horizon
        luck = solo * self._step_count / self._solo_sums
        tilt = self.values["opportunism"] * np.log(luck) - self.levelling * np.log(mean_solo)
        share = compute_fairness_share(progress, self._cap)
        return compute_fading_weights(blend, progress, self._cap) * np.exp(share * tilt)
