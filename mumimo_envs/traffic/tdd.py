"""Time division duplexing (TDD): which slots carry data, and when their acknowledgements arrive."""

from functools import lru_cache

import numpy as np

from mumimo_envs.arrays import Array


class TddFrame:
    """A repeating pattern of downlink (D), special (S) and uplink (U) slots, from slot 0 on.

    Args:
        pattern: The slots' letters, with at least one D or S.
        downlink_symbols, special_symbols: The data symbols on one subband in a D and an S slot.
        ack_delay: The fewest slots from a transmission until its acknowledgement.
    """

    def __init__(
        self, pattern: str, downlink_symbols: int, special_symbols: int, ack_delay: int
    ) -> None:
        self.period = len(pattern)
        symbols_by_letter = {"D": downlink_symbols, "S": special_symbols, "U": 0}
        self._symbols = [symbols_by_letter[letter] for letter in pattern]
        # `find` gives −1 if there is no uplink slot, and `ack_delay` then decides alone.
        self._ack_delays = [
            max(ack_delay, (2 * pattern).find("U", phase) - phase + 1)
            for phase in range(self.period)
        ]
        self.max_ack_delay = max(self._ack_delays)
        self._cumulative = np.cumsum([0, *self._symbols, *self._symbols]) / downlink_symbols
        #: The share of a pattern of D slots' data symbols that this one has.
        self.downlink_share = float(self._cumulative[self.period]) / self.period

    def get_data_symbols(self, slot: int) -> int:
        """Return the data symbols on one subband in this slot."""
        return self._symbols[slot % self.period]

    def get_ack_slot(self, slot: int) -> int:
        """Return the first slot in which the outcomes of this slot, and all earlier, are known."""
        return slot + self._ack_delays[slot % self.period]

    def find_retry_slot(self, slot: int) -> int:
        """Return the first slot in which a block that fails in this slot can be sent again."""
        retry_slot = self.get_ack_slot(slot)
        while not self.get_data_symbols(retry_slot):
            retry_slot += 1
        return retry_slot

    def count_downlink_slots(self, first_slot: int, slot_counts: Array) -> Array:
        """Return the data symbols in `slot_counts` slots from `first_slot` on, in D slots."""
        if self.downlink_share == 1:
            return slot_counts
        periods, remainders = np.divmod(slot_counts.astype(np.int64), self.period)
        cumulative = self._cumulative[first_slot % self.period :]
        counts = periods * self._cumulative[self.period] + cumulative[remainders] - cumulative[0]
        return counts.astype(slot_counts.dtype)


#: Configs are frozen and cannot keep a frame, so they look it up here.
get_tdd_frame = lru_cache(TddFrame)
