"""The episode's running scores, which `info` reports.

A packet is counted at its deadline, whether it was done or lost. Counting it when it is done would
favour the quick ones among the last packets, wherever the episode ends.
"""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.traffic.config import TrafficConfig

#: The scalars of `info`, in the order in which `_summarise` writes them.
SCORE_KEYS = (
    "layers",
    "arrived_bits",
    "open_bits",
    "open_packets",
    "counted_packets",
    "lost_share",
    "satisfied_share",
    "delay_ms",
    "delay_p99_ms",
    "packet_mbps",
    "packet_mbps_p5",
    "block_errors",
)
#: A user is satisfied if more than this share of its packets arrive in time (3GPP TR 38.835).
SATISFIED_PERCENT = 99


def _make_record_type(names: str) -> Any:
    return np.dtype([(name, np.float64) for name in names.split()])


# `layers` and `arrived_bits` are those of the current slot.
_CELL = _make_record_type(
    "layers arrived_bits open_bits open_packets blocks failures "
    "counted_packets counted_bits lost_bits delay_sum"
)
# `throughput_sum` adds up each packet's delivered bits over its delay, in bits for each slot.
_USER = _make_record_type("counted_packets timely_packets throughput_sum")


class Scores:
    """Counts that the queues and the links add to."""

    def __init__(self, config: TrafficConfig, row_count: int, longest_budget: int) -> None:
        """`longest_budget` is in slots, and 0 if every queue is endless."""
        self._slot_ms = config.slot_ms
        self._max_delay = longest_budget or config.horizon
        self.cell = np.zeros(row_count, _CELL)
        self.users = np.zeros((row_count, config.num_users), _USER)
        #: How many counted packets took each number of slots.
        self.delays = np.zeros((row_count, min(longest_budget, config.horizon) + 1), dtype=np.int64)

    def report(self, timely_bits: Array, lost_bits: Array) -> Arrays:
        """A slot's `info`, given the (rows, users) sizes of the packets done and lost in it."""
        scores = self._compute_scores(self.cell, self.users, self.delays)
        return dict(scores, timely_bits=timely_bits, lost_bits=lost_bits)

    def pool_rows(self, cell_count: int) -> Arrays:
        """The scalars of `info` over all packets and users of each `cell_count` successive rows."""
        shape = (len(self.cell) // cell_count, cell_count, -1)
        totals = self.cell.view(np.float64).reshape(shape).sum(axis=1).view(_CELL)[:, 0]
        totals["layers"] /= cell_count
        delays = self.delays.reshape(shape).sum(axis=1)
        return self._compute_scores(totals, self.users.reshape(len(totals), -1), delays)

    def _compute_scores(self, cell: Array, users: Array, delays: Array) -> Arrays:
        scores = np.empty((len(SCORE_KEYS), len(cell)))
        _summarise(cell, users, delays, self._max_delay, self._slot_ms, scores)
        return dict(zip(SCORE_KEYS, scores, strict=True))


@inline
def count_packet(cell: Any, user: Any, delays: Array, packet: Any) -> None:
    """Count a packet at its deadline. A lost one has `missing` bits, and its budget as `delay`."""
    cell.counted_packets += 1
    cell.counted_bits += packet.size
    cell.lost_bits += packet.size if packet.missing else 0
    cell.delay_sum += packet.delay
    delays[packet.delay] += 1
    user.counted_packets += 1
    user.timely_packets += packet.missing == 0
    user.throughput_sum += (packet.size - packet.missing) / packet.delay


@kernel
def _summarise(
    cells: Array, users: Array, delays: Array, max_delay: int, slot_ms: float, out: Array
) -> None:
    """`info` must be finite, so a score with nothing to count has its worst value."""
    row_count, user_count = users.shape
    lowest = np.empty(user_count // 20 + 3)  # Enough throughputs for the 5th percentile.
    mbps = 1e-3 / slot_ms
    for row in range(row_count):
        cell = cells[row]
        throughput_sum, satisfied_users, counted_users = 0.0, 0, 0
        lowest[:] = np.inf
        for k in range(user_count):
            user = users[row, k]
            if user.counted_packets:
                counted_users += 1
                satisfied_users += (
                    100 * user.timely_packets > SATISFIED_PERCENT * user.counted_packets
                )
                throughput = user.throughput_sum / user.counted_packets
                throughput_sum += throughput
                for i in range(len(lowest)):
                    lowest[i], throughput = min(lowest[i], throughput), max(lowest[i], throughput)
        rank = 0.05 * max(counted_users - 1, 0)
        throughput_p5 = lowest[int(rank)] if counted_users else 0.0
        if rank % 1:
            throughput_p5 += rank % 1 * (lowest[int(rank) + 1] - throughput_p5)
        delay_p99 = cumulative_count = 0
        while 100 * cumulative_count < 99 * cell.counted_packets:
            delay_p99 += 1
            cumulative_count += delays[row, delay_p99]
        scores = (
            cell.layers,
            cell.arrived_bits,
            cell.open_bits,
            cell.open_packets,
            cell.counted_packets,
            cell.lost_bits / cell.counted_bits if counted_users else 1.0,
            satisfied_users / max(counted_users, 1),
            slot_ms * (cell.delay_sum / cell.counted_packets if counted_users else max_delay),
            slot_ms * (delay_p99 if counted_users else max_delay),
            mbps * throughput_sum / max(counted_users, 1),
            mbps * throughput_p5,
            cell.failures / cell.blocks if cell.blocks else 1.0,
        )
        for key, score in enumerate(scores):
            out[key, row] = score
