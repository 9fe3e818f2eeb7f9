"""From each user's weight to an action, for every scheduler and under any options."""

from functools import lru_cache

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.phy.link_adaptation import EFFICIENCY
from mumimo_envs.phy.subband_search import Leakage, fill_subbands
from mumimo_envs.traffic.config import TrafficConfig

#: The observation keys that every version has, and that a scheduler's `needs` lists.
PLANNING_KEYS = (
    *("channel", "queue_bits", "head_bits", "head_wait", "head_slack", "offset_db", "progress"),
)
_LOG_PER_DB = np.float32(np.log(10) / 10)
_TOP_RATE = np.float32(EFFICIENCY[-1])


class SlotPlanner:
    """One observed slot of a batch, with the SINRs that link adaptation will expect in it.

    With n users on a subband and a zero-forcing gain g, that SINR is
    `gain` · g / (n + `leakage` · ‖ĥ‖² · (n − 1)). Arrays are (rows, users) float32.
    """

    def __init__(self, config: TrafficConfig, observation: Arrays) -> None:
        self._config, self._observation, self._frame = config, observation, config.tdd_frame
        self.slot = round(float(observation["progress"][0, 0]) * config.horizon)
        self.data_symbols = self._frame.get_data_symbols(self.slot)
        #: The slots until a block that fails now can be sent again.
        self.retry_delay = self._frame.find_retry_slot(self.slot) - self.slot
        self.gain = np.exp(observation["offset_db"] * -_LOG_PER_DB)
        if config.has_link_state:
            self.interference = observation["interference"]
            self.retransmission_bits = observation["retransmission_bits"]
            noise = 1 + self.interference
            self.gain, self.leakage = self.gain / noise, observation["leakage"] / noise
        else:
            zeros = np.zeros(self.gain.shape, np.float32)
            self.interference = self.leakage = self.retransmission_bits = zeros

    def count_slots_left(self) -> Array:
        """Return the data symbols until the oldest packet's deadline, in D slots."""
        return self._frame.count_downlink_slots(self.slot, self._observation["head_slack"])

    def estimate_remaining_bits(self, redundancy: float) -> Array:
        """Return `head_bits`, of which a waiting block needs only the share `redundancy` more."""
        head_bits = self._observation["head_bits"]
        return head_bits - (1 - redundancy) * np.minimum(self.retransmission_bits, head_bits)

    def estimate_rates(self, snr: Array, layers: int, gap: float) -> Array:
        """Return the bits a symbol among `layers` orthogonal users, given ‖ĥ‖² as `snr`."""
        sinr = self.gain * snr / (layers + self.leakage * snr * (layers - 1))
        return np.minimum(np.log2(1.01 + sinr / gap), _TOP_RATE)  # Above 0, as rules divide by it.

    def make_action(
        self,
        weights: Array,
        *,
        headroom: Array | float,
        redundancy: Array | float,
        gap: Array | float,
        backoff_db: Array | float,
        limit: int,
        stale_leakage: Leakage | None = None,
    ) -> Array:
        """Run the subband search, and return the (rows, users, entries) action.

        Args:
            weights: What one bit of each user is worth. A user with 0 is left out.
            headroom: New data asks for this many times `queue_bits`.
            redundancy: A retransmission asks for this share of `retransmission_bits`.
            gap: A user is expected to get log₂(1 + SINR/gap) bits a symbol.
            backoff_db: The nearest of `backoff_levels_db` is used, if the action has any.
            limit: The most users on a subband.
            stale_leakage: The risk of failure that the search should weigh, if any.
        """
        config, observation = self._config, self._observation
        shape, levels_db = weights.shape, config.backoff_levels_db
        if not self.data_symbols:
            return np.zeros((*shape, config.num_subbands + bool(levels_db)), np.int64)
        demand_bits, gain = headroom * observation["queue_bits"], self.gain / gap
        if config.max_transmissions > 1:
            is_new = self.retransmission_bits == 0
            demand_bits = np.where(is_new, demand_bits, redundancy * self.retransmission_bits)
            backoff_db = backoff_db * is_new
        if levels_db:
            order, midpoints_db, gains = _sort_levels(levels_db)
            ranks = midpoints_db.searchsorted(backoff_db)
            gain *= gains[ranks]
        demand = demand_bits / self.data_symbols
        served = fill_subbands(
            observation["channel"], weights, demand, gain, limit, stale_leakage, self.leakage
        )
        if not levels_db:
            return served
        action = np.empty((*shape, config.num_subbands + 1), np.int64)
        action[..., :-1], action[..., -1] = served, order[ranks]
        return action


@lru_cache
def _sort_levels(levels_db: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """The levels' indices from the lowest up, the points between them, and each one's gain."""
    order, ascending_db = np.argsort(levels_db), np.sort(np.array(levels_db, np.float32))
    return order, (ascending_db[1:] + ascending_db[:-1]) / 2, np.exp(ascending_db * -_LOG_PER_DB)
