"""Each user's link: the MCS of a block, its reception, and what its acknowledgement reports."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.core.streams import Streams
from mumimo_envs.phy.link_adaptation import (
    compute_effective_sinr,
    compute_error_rate,
    compute_required_sinrs,
    count_block_bits,
    find_lowest_mcs,
    select_mcs,
)
from mumimo_envs.traffic.config import WINDOW_SLOTS, TrafficConfig
from mumimo_envs.traffic.queues import Queues
from mumimo_envs.traffic.scores import Scores

# What an acknowledgement will tell the base station. `bits` is 0 if the user was not served, and
# `leakage` is negative if there is no report of it.
_TRANSMISSION = np.dtype(
    [
        ("bits", np.int64),
        *((name, np.float64) for name in ("offset_step_db", "leakage", "interference")),
        ("failed", np.bool_),
        *(("mcs", np.int32), ("effective_sinr", np.float64)),  # Only a trace reads these.
    ],
    align=True,
)
#: The observation keys of `Links.state`. `offset_db` is taken off the expected SINRs.
STATE_KEYS = ("offset_db", "recent_bits", "leakage", "interference")
_STATE = np.dtype(
    [(name, np.float64) for name in (*STATE_KEYS, "leakage_reports", "interference_reports")]
)


class Links:
    """Link adaptation and the receivers, for a batch of episodes."""

    def __init__(self, config: TrafficConfig, streams: Streams) -> None:
        self._config, self._streams, self._frame = config, streams, config.tdd_frame
        shape, target = (streams.rows, config.num_users), config.target_block_errors
        self._required = compute_required_sinrs(target)
        self._steps_db = (config.offset_step_db, -config.offset_step_db * target / (1 - target))
        #: (rows, users): what the base station has learned from the acknowledgements.
        self.state = np.zeros(shape, _STATE)
        # Under `nominal` it measures nothing, so leakage and interference stay at 0.
        self._is_measured = config.link_adaptation == "measured"
        self.state["leakage"] = self._is_measured * config.csi_error / config.num_antennas
        processes = self._frame.max_ack_delay
        self._in_flight = np.zeros((processes, *shape), _TRANSMISSION)  # A ring, by slot.
        self._next_ack = 0
        # For each HARQ process: the SINR and the symbols of every subband that its block has had.
        pooled_limit = config.max_transmissions * config.num_subbands
        self._soft_buffers = np.zeros((*shape, processes, 2, pooled_limit))

    def send(
        self,
        slot: int,
        served: Array,
        backoff_db: Array,
        powers: Array,
        queues: Queues,
        scores: Scores,
    ) -> Array:
        """Send each served user a new block, or the one that waits for retransmission.

        served, and `powers` from `fill_received_powers`, are (rows, users, subbands), and
        backoff_db is (rows, users). Returns (rows, users) records with `bits` and `failed`.
        """
        if slot % WINDOW_SLOTS == 0:  # One draw for each user, served or not, keeps runs paired.
            self._draws = self._streams.uniform(WINDOW_SLOTS, self._config.num_users)
        sent = self._in_flight[slot % len(self._in_flight)]
        is_scored = slot >= self._config.warmup_slots
        timing = (slot, self._frame.get_data_symbols(slot), is_scored)
        adaptation = (backoff_db, self.state, self._required, *self._steps_db)
        harq = (queues.queues, queues.blocks, self._soft_buffers, self._draws)
        arguments = (*timing, served, powers, *adaptation, *harq, scores.cell, sent)
        _send(*arguments)
        return sent

    def acknowledge(self, slot: int) -> Array:
        """Take the acknowledgements that arrive in this slot. Returns their (rows, users) bits."""
        config, first = self._config, self._next_ack
        while self._frame.get_ack_slot(self._next_ack) <= slot:
            self._next_ack += 1
        bits = np.empty(self.state.shape)
        limits = (config.max_offset_db, config.recent_weight, config.measurement_weight)
        _acknowledge(
            first, self._next_ack, self._is_measured, *limits, self._in_flight, self.state, bits
        )
        return bits


@kernel
def _send(
    slot: int,
    symbols: int,
    is_scored: bool,
    served: Array,
    powers: Array,
    backoff_db: Array,
    state: Array,
    required: Array,
    failure_step_db: float,
    success_step_db: float,
    queues: Array,
    blocks: Array,
    soft_buffers: Array,
    draws: Array,
    cell: Array,
    sent: Array,
) -> None:
    row_count, users, subbands = served.shape
    expected = np.empty(subbands)
    for row in range(row_count):
        layers = 0
        for user in range(users):
            transmission, count = sent[row, user], 0
            transmission.bits, transmission.failed = 0, False
            for b in range(subbands):
                count += served[row, user, b]
            if not count:
                continue
            layers += count
            queue, link = queues[row, user], state[row, user]
            block = blocks[row, user, queue.process]
            is_new = block.transmissions == 0
            first = 0 if is_new else block.subband_count
            block.subband_count = pooled_count = first + count
            sinrs = soft_buffers[row, user, queue.process, 0, :pooled_count]
            pooled_symbols = soft_buffers[row, user, queue.process, 1, :pooled_count]
            gain = np.exp((link.offset_db + backoff_db[row, user]) * (-np.log(10) / 10))
            leaked = exposure = interference = 0.0
            index = first
            for b in range(subbands):
                if served[row, user, b]:
                    power = powers[row, user, b]
                    expected[index - first] = gain * _compute_expected_sinr(power, link)
                    sinrs[index] = power.signal / (1 + power.other_beams + power.other_cells)
                    pooled_symbols[index] = symbols
                    leaked += power.other_beams - power.expected_other_beams
                    exposure += power.exposure
                    interference += power.other_cells
                    index += 1
            transmission.leakage = max(leaked, 0.0) / exposure if exposure else -1.0
            transmission.interference = interference / count

            if is_new:
                allowed = select_mcs(expected[:count], pooled_symbols, required)
                transmission.bits = min(
                    count_block_bits(allowed, count * symbols), queue.ready_bits
                )
                block.symbols = count * symbols
                mcs = allowed
                if transmission.bits == queue.ready_bits:
                    mcs = find_lowest_mcs(transmission.bits, block.symbols)
            else:
                transmission.bits = block.bits
                block.symbols += count * symbols
                mcs = allowed = find_lowest_mcs(block.bits, block.symbols)
            transmission.mcs = mcs
            transmission.effective_sinr = compute_effective_sinr(sinrs, pooled_symbols, mcs)
            error_rate = compute_error_rate(transmission.effective_sinr, mcs)
            transmission.failed = draws[row, slot % draws.shape[1], user] < error_rate

            transmission.offset_step_db = 0.0
            if is_new and backoff_db[row, user] == 0:
                if transmission.failed:
                    transmission.offset_step_db = failure_step_db
                elif mcs == allowed:  # A success at a lowered MCS says nothing of the link.
                    transmission.offset_step_db = success_step_db
            if is_new and is_scored:
                cell[row].blocks += 1
                cell[row].failures += transmission.failed
        cell[row].layers = layers / subbands


@inline
def _compute_expected_sinr(power: Any, link: Any) -> float:
    unpredicted = link.interference + link.leakage * power.exposure
    return power.expected_signal / (1 + power.expected_other_beams + unpredicted)


@kernel
def _acknowledge(
    first_slot: int,
    end_slot: int,
    is_measured: bool,
    max_offset_db: float,
    recent_weight: float,
    measurement_weight: float,
    in_flight: Array,
    state: Array,
    bits: Array,
) -> None:
    ring_size, row_count, users = in_flight.shape
    bits[:] = 0
    for slot in range(first_slot, end_slot):
        sent = in_flight[slot % ring_size]
        for row in range(row_count):
            for user in range(users):
                report, link = sent[row, user], state[row, user]
                if not report.bits:
                    continue
                bits[row, user] += 0 if report.failed else report.bits
                offset_db = link.offset_db + report.offset_step_db
                link.offset_db = min(max(offset_db, -max_offset_db), max_offset_db)
                if is_measured:
                    link.interference_reports += 1
                    weight = max(measurement_weight, 1 / link.interference_reports)
                    link.interference += weight * (report.interference - link.interference)
                if is_measured and report.leakage >= 0:
                    link.leakage_reports += 1
                    weight = max(measurement_weight, 1 / link.leakage_reports)
                    link.leakage += weight * (report.leakage - link.leakage)
    for row in range(row_count):
        for user in range(users):
            link = state[row, user]
            link.recent_bits += recent_weight * (bits[row, user] - link.recent_bits)
