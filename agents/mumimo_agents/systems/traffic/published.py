"""The schedulers of the literature. Each gives every user a weight, and one search does the rest.

D is the age of the user's oldest packet as a share of its budget, this slot included, and R is
`recent_bits`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from mumimo_agents.systems.traffic.planning import PLANNING_KEYS, SlotPlanner
from mumimo_agents.tuned import SizedAgent
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.options import Decibels, Natural, parameters
from mumimo_envs.traffic.config import ENDLESS_SLACK, TrafficConfig

Steepness = Annotated[float, Field(ge=0, le=1000)]
Factor = Annotated[float, Field(ge=1e-6, le=1e6)]


@parameters
class WeightedRule(SizedAgent):
    """On each subband, the group with the most Σ weight × min(expected bits, bits requested).

    A parameter that is None takes its stored value. A user's *channel rate* is its expected bits a
    symbol among `group_size` orthogonal users, at its mean channel power over the subbands.
    """

    needs = PLANNING_KEYS
    needs_options = ("subband_symbols",)
    hyperparameters: ClassVar = {
        "gap_db": (1.5, (-3, -1.5, 0, 1.5, 3)),
        "headroom": (1.6, (1, 1.25, 1.6, 2, 3, 5)),
        "skip_factor": (0, (0, 1, 1.5, 2, 3)),  # First: favouring weak users pays only with it.
        "rate_exponent": (0, (0, 0.5, 1, 1.5, 2)),
        "retransmission_weight": (4, (1, 2, 4, 8, 16)),
        "redundancy": (0.3, (0.1, 0.2, 0.3, 0.5, 1)),
        "early_backoff_db": (0, ()),  # `tunable` takes the candidates from the config.
        "early_slots": (4, (2, 4, 8, 12)),
        "late_backoff_db": (0, ()),
    }

    #: A user is expected to get log₂(1 + SINR/gap) bits a symbol, with link adaptation's SINR.
    gap_db: Decibels | None = None
    #: The search fills this many times the queue. Spare room lowers the MCS of a last block.
    headroom: Factor | None = None
    #: Each weight is divided by the channel rate to this power.
    rate_exponent: Annotated[float, Field(ge=0, le=8)] | None = None
    #: A user is skipped while this many times its oldest packet's remaining bits exceed what it
    #: could receive before the deadline, alone in the cell. 0 skips nobody.
    skip_factor: Steepness | None = None
    #: A waiting block multiplies its user's weight by this.
    retransmission_weight: Factor | None = None
    #: The share of a waiting block's bits to request.
    redundancy: Factor | None = None
    #: The MCS backoff in a packet's first slots, rounded to one of `backoff_levels_db`.
    early_backoff_db: Decibels | None = None
    #: The count of those slots.
    early_slots: Natural | None = None
    #: The backoff once a failure could no longer be retransmitted in time.
    late_backoff_db: Decibels | None = None

    def tunable(self, config: TrafficConfig) -> dict[str, Sequence[Any]]:  # type: ignore[override]
        """Leave out the parameters that have no effect under this config."""
        levels_db = sorted(config.backoff_levels_db or ())
        candidates = super().tunable(config)
        candidates["early_backoff_db"] = candidates["late_backoff_db"] = levels_db
        if not levels_db:
            candidates["early_slots"] = ()
        if config.max_transmissions == 1:
            candidates["retransmission_weight"] = candidates["redundancy"] = ()
        return {name: values for name, values in candidates.items() if values}

    def act(self, observation: Arrays) -> Array:
        """The (rows, users, entries) action."""
        values, planner = self.values, SlotPlanner(self.config, observation)
        gap, slack = 10 ** (values["gap_db"] / 10), observation["head_slack"]
        has_deadline = slack < ENDLESS_SLACK
        weights = self.weights(observation)
        if self.config.max_transmissions > 1:
            is_waiting = planner.retransmission_bits > 0
            weights = np.where(is_waiting, values["retransmission_weight"] * weights, weights)
        exponent = values["rate_exponent"] + values.get("by_channel_rate", 0)
        if planner.data_symbols and (exponent or values["skip_factor"]):
            channel = observation["channel"].reshape(*slack.shape, -1)
            snr = np.vecdot(channel, channel) / self.config.num_subbands
            weights = weights / planner.estimate_rates(snr, self.size, gap) ** exponent
            slot_symbols = self.config.subband_symbols * self.config.num_subbands
            capacity = planner.estimate_rates(snr, 1, gap) * planner.count_slots_left()
            remaining = planner.estimate_remaining_bits(values["redundancy"]) / slot_symbols
            weights[has_deadline & (values["skip_factor"] * remaining > capacity)] = 0
        backoff_db: Array | float = 0.0
        if self.config.backoff_levels_db:
            is_early = has_deadline & (observation["head_wait"] < values["early_slots"])
            backoff_db = np.where(
                slack <= planner.retry_delay,
                values["late_backoff_db"],
                values["early_backoff_db"] * is_early,
            )
        return planner.make_action(
            weights,
            headroom=values["headroom"],
            redundancy=values["redundancy"],
            gap=gap,
            backoff_db=backoff_db,
            limit=self.size,
        )

    @abstractmethod
    def weights(self, observation: Arrays) -> Array:
        """(rows, users): what one bit of each user is worth.

        Args:
            observation: The batch's observation by key, with the rows on the first axis.
        """


@parameters
class _DelayRule(WeightedRule):
    """A function of D, over R or over the channel rate."""

    hyperparameters = WeightedRule.hyperparameters | {"by_channel_rate": (False, (False, True))}
    #: True divides by the channel rate in place of R.
    by_channel_rate: bool | None = None

    def _normalise(self, urgency: Array, observation: Arrays) -> Array:
        """Divide by R, or leave it to `act` to divide by the channel rate."""
        if self.values["by_channel_rate"]:
            return urgency
        return _divide_by_recent_bits(urgency, observation)


def _compute_delay_share(observation: Arrays) -> Array:
    wait = observation["head_wait"]
    return (wait + 1) / np.maximum(wait + observation["head_slack"], 1)


def _divide_by_recent_bits(values: Array | float, observation: Arrays) -> Array:
    return values / (observation["recent_bits"] + 1)  # One bit more, as R starts at 0.


class Greedy(WeightedRule):
    """Weight 1: the most bits in this slot."""

    tuned_as = "greedy"

    def weights(self, observation: Arrays) -> Array:
        """1."""
        return np.ones_like(observation["queue_bits"])


class ProportionalFair(WeightedRule):
    """Weight 1/R, which ignores delay."""

    tuned_as = "pf"

    def weights(self, observation: Arrays) -> Array:
        """1/R."""
        return _divide_by_recent_bits(1, observation)


class LargestWeightedDelay(_DelayRule):
    """Modified largest weighted delay first: weight D/R."""

    tuned_as = "m-lwdf"

    def weights(self, observation: Arrays) -> Array:
        """D/R."""
        return self._normalise(_compute_delay_share(observation), observation)


@parameters
class Exponential(_DelayRule):
    """The exponential rule: weight exp((aD − mean aD) / (1 + √mean aD)) / R."""

    tuned_as = "exp-pf"
    hyperparameters = _DelayRule.hyperparameters | {"steepness": (5, (2.5, 5, 10, 20, 40))}
    #: a.
    steepness: Steepness | None = None

    def weights(self, observation: Arrays) -> Array:
        """The mean is over the users with bits."""
        waiting = observation["queue_bits"] > 0
        delay = self.values["steepness"] * _compute_delay_share(observation) * waiting
        count = np.maximum(waiting.sum(axis=1, keepdims=True, dtype=np.float32), 1)
        root = np.sqrt(delay.sum(axis=1, keepdims=True) / count)
        # Taking off the largest in place of the mean scales all weights alike, and cannot overflow.
        exponent = (delay - delay.max(axis=1, keepdims=True)) / (1 + root)
        return self._normalise(np.exp(np.maximum(exponent, -60)), observation)


@parameters
class Logarithmic(_DelayRule):
    """The log rule: weight ln(c + aD) / R."""

    tuned_as = "log-rule"
    hyperparameters = _DelayRule.hyperparameters | {
        "steepness": (5, (0.3, 1, 2.5, 5, 10)),
        "constant": (1.1, (1, 1.1, 2)),
    }
    #: a and c.
    steepness: Steepness | None = None
    constant: Annotated[float, Field(ge=1, le=1000)] | None = None

    def weights(self, observation: Arrays) -> Array:
        """ln(c + aD)/R."""
        delay = self.values["steepness"] * _compute_delay_share(observation)
        return self._normalise(np.log1p(self.values["constant"] - 1 + delay), observation)


class MaxWeight(WeightedRule):
    """Weight `queue_bits`: the longest queue first."""

    tuned_as = "max-weight"

    def weights(self, observation: Arrays) -> Array:
        """The queue."""
        return observation["queue_bits"]


class EarliestDeadline(WeightedRule):
    """Weight 1/`head_slack`: earliest deadline first."""

    tuned_as = "edf"

    def weights(self, observation: Arrays) -> Array:
        """One over the slots left."""
        return 1 / np.maximum(observation["head_slack"], 1)


class ShortestRemaining(WeightedRule):
    """Weight 1/`head_bits`: shortest remaining processing time first."""

    tuned_as = "srpt"

    def weights(self, observation: Arrays) -> Array:
        """One over the bits left."""
        return 1 / np.maximum(observation["head_bits"], 1)
