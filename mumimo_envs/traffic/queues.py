"""Each user's packets, from their arrival until they are done or lost, and its failed blocks."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.core.memory import require_memory
from mumimo_envs.traffic.arrivals import ENDLESS
from mumimo_envs.traffic.config import ENDLESS_BITS, ENDLESS_SLACK, TrafficConfig
from mumimo_envs.traffic.scores import Scores, count_packet

#: The observation keys of `Queues.observed`.
QUEUE_KEYS = (
    *("queue_bits", "head_bits", "head_wait", "head_slack", "eligible", "retransmission_bits"),
)


def _make_record_type(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names.split()])


# A user's packets are numbered as they arrive. A ring holds those from `uncounted`, the first whose
# deadline is still to come, up to `end`. `oldest` is the first that is open. `ready_bits` can go
# into a new block. `process` is the HARQ process of the user's next transmission: that of the
# oldest block that waits for retransmission, or else a free one.
_QUEUE = _make_record_type("uncounted oldest end budget ready_bits process failed_blocks")
# `missing` bits have not been delivered. `ready` ones, besides, are in no failed block.
_PACKET = _make_record_type("size arrival missing ready delay")
# A HARQ process holds a block from its first failure on, and is free if `transmissions` is 0. The
# block waits from `nack_slot`. `Links` adds up its transmissions' `subband_count` and `symbols`.
_BLOCK = _make_record_type(
    "transmissions bits first_slot nack_slot last_packet subband_count symbols"
)


class Queues:
    """The queues of a batch of episodes."""

    def __init__(self, config: TrafficConfig, row_count: int, budgets: Array) -> None:
        self._config, self._frame, shape = config, config.tdd_frame, (row_count, config.num_users)
        self.queues = np.zeros(shape, _QUEUE)
        self.queues["budget"] = budgets
        self.queues["ready_bits"] = ENDLESS_BITS * (budgets == ENDLESS)
        # A new block is sent only if none waits, so the others are all still in flight.
        processes = self._frame.max_ack_delay
        self.blocks = np.zeros((*shape, processes), _BLOCK)
        self._packets = np.zeros((*shape, 1), _PACKET)
        # Each packet's bits in the failed block of each process.
        self._segments = np.zeros((*shape, 1, processes), dtype=np.int64)
        #: (keys, rows, users): what the station knows of the queues.
        self.observed = np.zeros((len(QUEUE_KEYS), *shape), dtype=np.float32)

    def queue_arrivals(self, arrivals: Array) -> None:
        """Take a table from `Arrivals.window`, and make room for its packets."""
        row_count, users, room = self._packets.shape
        self._arrivals, self._next_arrival = arrivals, np.zeros(row_count, dtype=np.int64)
        waiting = self.queues["end"] - self.queues["uncounted"]
        row, entry = np.nonzero(arrivals[..., 1] < users)
        np.add.at(waiting, (row, arrivals[row, entry, 1]), 1)
        if (max_waiting := int(waiting.max())) > room:
            # A power of two, so that a packet's number finds its place in any size of ring.
            factor = 2 ** (max_waiting - 1).bit_length() // room
            require_memory(
                factor * (self._packets.nbytes + self._segments.nbytes),
                f"Queues of {max_waiting:,} packets",
                "Offer fewer packets, or shorten the delay budget.",
            )
            self._packets = np.tile(self._packets, factor)
            self._segments = np.tile(self._segments, (factor, 1))

    def open_slot(self, slot: int, scores: Scores) -> Array:
        """Add the new packets, and take this slot's NACKs. Returns who is eligible, as a mask."""
        state = (self.queues, self._packets, self.blocks, self._segments)
        settings = (self._config.max_transmissions, self._frame.get_data_symbols(slot) > 0)
        eligible = np.empty(self.queues.shape, np.bool_)
        arrivals = (self._arrivals, self._next_arrival)
        _open(slot, *settings, *state, *arrivals, scores.cell, self.observed, eligible)
        return eligible

    def close_slot(self, slot: int, sent: Array, scores: Scores) -> Array:
        """Enter the blocks that `Links.send` returned, and then drop the packets out of time.

        Returns (3, rows, users) bits: those delivered, the size of the packets done, and the size
        of those lost.
        """
        bits = np.zeros((3, *sent.shape))
        timing = (slot, self._frame.get_ack_slot(slot), self._config.warmup_slots)
        state = (self.queues, self._packets, self.blocks, self._segments)
        _close(*timing, *state, sent, scores.cell, scores.users, scores.delays, bits)
        return bits


@kernel
def _open(
    slot: int,
    max_transmissions: int,
    is_downlink: bool,
    queues: Array,
    packets: Array,
    blocks: Array,
    segments: Array,
    arrivals: Array,
    next_arrival: Array,
    cell: Array,
    observed: Array,
    eligible: Array,
) -> None:
    row_count, users, room, processes = segments.shape
    ring = room - 1
    for row in range(row_count):
        cell[row].arrived_bits = 0
        while arrivals[row, next_arrival[row], 0] == slot:
            user, size = arrivals[row, next_arrival[row], 1], arrivals[row, next_arrival[row], 2]
            queue = queues[row, user]
            packet = packets[row, user, queue.end & ring]
            packet.size, packet.arrival, packet.missing, packet.ready = size, slot, size, size
            for process in range(processes):
                segments[row, user, queue.end & ring, process] = 0
            queue.end += 1
            queue.ready_bits += size
            cell[row].arrived_bits += size
            cell[row].open_bits += size
            cell[row].open_packets += 1
            next_arrival[row] += 1
        for user in range(users):
            queue = queues[row, user]
            queue.process, waiting_bits, oldest_bits, oldest_slot = 0, 0, 0, slot
            for process in range(processes if queue.failed_blocks else 0):
                block = blocks[row, user, process]
                if block.transmissions and block.nack_slot <= slot:
                    has_expired = queue.budget != ENDLESS and block.last_packet < queue.uncounted
                    if has_expired or block.transmissions == max_transmissions:
                        for number in range(queue.oldest, queue.end):
                            returned = segments[row, user, number & ring, process]
                            segments[row, user, number & ring, process] = 0
                            packets[row, user, number & ring].ready += returned
                            queue.ready_bits += returned
                        block.transmissions = 0
                        queue.failed_blocks -= 1
                    else:
                        waiting_bits += block.bits
                        if block.first_slot < oldest_slot:
                            queue.process, oldest_bits = process, block.bits
                            oldest_slot = block.first_slot
                if not block.transmissions and not waiting_bits:
                    queue.process = process

            queue_bits, head_bits, wait, slack = queue.ready_bits + waiting_bits, 0, 0, 0
            if queue.budget == ENDLESS:
                head_bits, slack = ENDLESS_BITS, ENDLESS_SLACK
            elif queue_bits:
                for number in range(queue.oldest, queue.end):
                    head_bits = packets[row, user, number & ring].ready
                    for process in range(processes if waiting_bits else 0):
                        if blocks[row, user, process].nack_slot <= slot:
                            head_bits += segments[row, user, number & ring, process]
                    if head_bits:
                        wait = slot - packets[row, user, number & ring].arrival
                        slack = queue.budget - wait
                        break
            eligible[row, user] = is_downlink and queue_bits > 0
            observed[0, row, user], observed[1, row, user] = queue_bits, head_bits
            observed[2, row, user], observed[3, row, user] = wait, slack
            observed[4, row, user], observed[5, row, user] = eligible[row, user], oldest_bits


@kernel
def _close(
    slot: int,
    ack_slot: int,
    warmup_slots: int,
    queues: Array,
    packets: Array,
    blocks: Array,
    segments: Array,
    sent: Array,
    cell: Array,
    user_scores: Array,
    delays: Array,
    bits: Array,
) -> None:
    row_count, users, room, _ = segments.shape
    ring = room - 1
    delivered, timely, lost = bits[0], bits[1], bits[2]
    for row in range(row_count):
        for user in range(users):
            queue, size, failed = queues[row, user], sent[row, user].bits, sent[row, user].failed
            if size:
                block = blocks[row, user, queue.process]
                is_new = block.transmissions == 0
                # A new block takes from the oldest packets. An endless queue has none.
                unassigned = size
                for number in range(queue.oldest, queue.end):
                    index = number & ring
                    packet, segment = packets[row, user, index], 0
                    if is_new:
                        segment = min(unassigned, packet.ready)
                        packet.ready -= segment
                        queue.ready_bits -= segment
                        block.last_packet = number
                    else:
                        segment = segments[row, user, index, queue.process]
                    segments[row, user, index, queue.process] = segment if failed else 0
                    if segment and not failed:
                        packet.missing -= segment
                        if not packet.missing:
                            timely[row, user] += packet.size
                            packet.delay = slot - packet.arrival + 1
                            cell[row].open_packets -= 1
                    unassigned -= segment
                    if not unassigned:
                        break
                if is_new:
                    block.bits, block.first_slot = size, slot
                block.transmissions = block.transmissions + 1 if failed else 0
                block.nack_slot = ack_slot
                queue.failed_blocks += int(failed) - int(not is_new)
                delivered[row, user] = 0 if failed else size
            if queue.budget == ENDLESS:  # Bits arrive, and are done, as they are delivered.
                timely[row, user] = delivered[row, user]
                cell[row].arrived_bits += delivered[row, user]
                continue
            while queue.uncounted < queue.end:
                packet = packets[row, user, queue.uncounted & ring]
                if slot - packet.arrival + 1 < queue.budget:
                    break
                if packet.missing:
                    packet.delay = queue.budget
                    lost[row, user] += packet.size
                    queue.ready_bits -= packet.ready
                    cell[row].open_packets -= 1
                if packet.arrival >= warmup_slots:
                    count_packet(cell[row], user_scores[row, user], delays[row], packet)
                queue.uncounted += 1
            queue.oldest = max(queue.oldest, queue.uncounted)
            while queue.oldest < queue.end and not packets[row, user, queue.oldest & ring].missing:
                queue.oldest += 1
            cell[row].open_bits -= timely[row, user] + lost[row, user]
