"""The traffic cell written plainly, one episode at a time, with none of the product's code."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

CODE_RATES = {
    2: [120, 193, 308, 449, 602],
    4: [378, 434, 490, 553, 616, 658],
    6: [466, 517, 567, 616, 666, 719, 772, 822, 873],
    8: [682.5, 711, 754, 797, 841, 885, 916.5, 948],
}
EFFICIENCIES = [bits * rate / 1024 for bits, rates in CODE_RATES.items() for rate in rates]
BETAS = [1.6, 1.63, 1.67, 1.73, 1.79, 4.27, 4.71, 5.16, 5.66, 6.16, 6.5, 10.97, 12.92, 14.96]
BETAS += [17.06, 19.33, 21.85, 24.51, 27.14, 29.94, 56.48, 65, 78.58, 92.48, 106.27, 118.74]
BETAS += [126.36, 132.54]
SYMBOLS = {"D": 1872, "S": 1248, "U": 0}
SLOT_S, SUBBAND_HZ = 0.5e-3, 4.68e6


def compute_effective_sinr(sinrs, symbols, mcs):
    beta, min_sinr = BETAS[mcs], min(sinrs)
    terms = [n * math.exp((min_sinr - s) / beta) for s, n in zip(sinrs, symbols, strict=True)]
    return min_sinr - beta * math.log(sum(terms) / sum(symbols))


def compute_error_rate(sinrs, symbols, mcs):
    effective, efficiency = compute_effective_sinr(sinrs, symbols, mcs), EFFICIENCIES[mcs]
    half = 10 * math.log10(2**efficiency - 1) + 1.13 + 0.156 * efficiency
    return 1 / (1 + math.exp(min((10 * math.log10(effective) - half) / 0.2, 700)))


def make_unit_beams(channels, precoder):
    """One row for each user, in and out."""
    h, n = channels.T.astype(complex), len(channels)
    ridge = {"zf": 0, "rzf": n}.get(precoder)
    beams = h if ridge is None else h @ np.linalg.inv(h.conj().T @ h + ridge * np.eye(n))
    return (beams / np.linalg.norm(beams, axis=0)).T


def compute_powers(channels, beams):
    """What each user receives from its own beam, and from the others."""
    received = np.abs(channels.astype(complex).conj() @ beams.T) ** 2 / len(beams)
    return np.diag(received), (received * (1 - np.eye(len(beams)))).sum(axis=1)


def find_lowest_mcs(bits, symbols):
    return min(m for m in range(28) if math.floor(EFFICIENCIES[m] * symbols) >= bits)


@dataclass(eq=False)
class Packet:
    size: int
    arrival: int
    ready: int
    delivered: int = 0
    delay: int | None = None


@dataclass(eq=False)
class Block:
    first_slot: int
    segments: dict
    transmissions: int = 0
    sinrs: list = field(default_factory=list)
    symbols: list = field(default_factory=list)

    @property
    def bits(self):
        return sum(self.segments.values())


@dataclass
class Acknowledgement:
    user: int
    block: Block
    failed: bool
    offset_step_db: float
    reports: dict


class Cell:
    """Call `open` and `send` for each slot in turn. `events` counts the branches taken."""

    def __init__(self, budgets, config):
        self.budgets, self.config = budgets, config
        self.users = range(len(budgets))
        self.queues, self.closed, self.waiting = ([[] for _ in self.users] for _ in range(3))
        self.offset_db, self.recent_bits = np.zeros((2, len(budgets)))
        self.means = {key: np.zeros(len(budgets)) for key in ("leakage", "interference")}
        self.is_measured = config.link_adaptation == "measured"
        if self.is_measured and config.csi_error_db is not None:
            self.means["leakage"] += 10 ** (config.csi_error_db / 10) / config.num_antennas
        self.report_counts, self.events = Counter(), Counter()
        self.acknowledgements, self.first_failures, self.slot = {}, [], 0

    def get_letter(self, slot):
        return self.config.tdd_pattern[slot % len(self.config.tdd_pattern)]

    def find_ack_slot(self, slot):
        ack_slot = slot + self.config.ack_delay
        if "U" in self.config.tdd_pattern:
            uplink_slot = next(s for s in itertools.count(slot) if self.get_letter(s) == "U")
            ack_slot = max(ack_slot, uplink_slot + 1)
        return ack_slot

    def open(self, arrivals):
        """Take the slot's (user, bits) packets, and return what the station sees."""
        acknowledged = np.zeros(len(self.users))
        for ack in self.acknowledgements.pop(self.slot, []):
            acknowledged[ack.user] += 0 if ack.failed else ack.block.bits
            self._take_acknowledgement(ack)
        self.recent_bits = 0.99 * self.recent_bits + 0.01 * acknowledged
        for user, bits in arrivals:
            self.queues[user].append(Packet(bits, self.slot, bits))
        symbols = SYMBOLS[self.get_letter(self.slot)]
        rows = [self._observe_user(user, symbols) for user in self.users]
        return {key: [row[key] for row in rows] for key in rows[0]} | {
            "offset_db": self.offset_db.copy(),
            "recent_bits": self.recent_bits,
            "acknowledged": acknowledged,
            "data_symbols": [symbols],
            **self.means,
        }

    def _take_acknowledgement(self, ack):
        user = ack.user
        self.offset_db[user] = np.clip(self.offset_db[user] + ack.offset_step_db, -20, 20)
        for key, value in ack.reports.items():
            self.report_counts[key, user] += 1
            weight = max(0.2, 1 / self.report_counts[key, user])
            self.means[key][user] = (1 - weight) * self.means[key][user] + weight * value
        if ack.failed and ack.block.transmissions < self.config.max_transmissions:
            self.waiting[user].append(ack.block)
        elif ack.failed:
            self.events["returned"] += 1
            for packet, bits in ack.block.segments.items():
                packet.ready += bits

    def _observe_user(self, user, symbols):
        queue = self.queues[user]
        blocks = [block for block in self.waiting[user] if set(block.segments) & set(queue)]
        self.events["discarded"] += len(self.waiting[user]) - len(blocks)
        self.events["several waiting"] += len(blocks) > 1
        self.waiting[user] = blocks = sorted(blocks, key=lambda block: block.first_slot)
        sendable = {p: p.ready + sum(block.segments.get(p, 0) for block in blocks) for p in queue}
        head = next((packet for packet in queue if sendable[packet]), None)
        return {
            "queue_bits": sum(p.ready for p in queue) + sum(block.bits for block in blocks),
            "retransmission_bits": blocks[0].bits if blocks else 0,
            "head_bits": sendable[head] if head else 0,
            "head_wait": self.slot - head.arrival if head else 0,
            "head_slack": head.arrival + self.budgets[user] - self.slot if head else 0,
            "eligible": head is not None and symbols > 0,
        }

    def send(self, served, backoff_db, estimate, channel, other_cells, draws):
        """Play the slot. Returns each user's bits delivered, and sizes done and lost."""
        self.trace = defaultdict(lambda: np.full(len(self.users), np.nan))
        subbands = [[] for _ in self.users]
        for b in range(served.shape[1]):
            if n := len(group := np.flatnonzero(served[:, b])):
                beams = make_unit_beams(estimate[group, b], self.config.precoder)
                expected_signal, predicted = compute_powers(estimate[group, b], beams)
                signal, other_beams = compute_powers(channel[group, b], beams)
                for i, user in enumerate(group):
                    exposure = np.linalg.norm(estimate[user, b]) ** 2 * (n - 1) / n
                    unpredicted = (
                        self.means["interference"][user] + self.means["leakage"][user] * exposure
                    )
                    subbands[user].append(
                        {
                            "expected": expected_signal[i] / (1 + predicted[i] + unpredicted),
                            "true": signal[i] / (1 + other_beams[i] + other_cells[user, b]),
                            "excess": other_beams[i] - predicted[i],
                            "exposure": exposure,
                            "other_cells": other_cells[user, b],
                        }
                    )
        delivered, timely, lost = np.zeros((3, len(self.users)))
        for user in self.users:
            if rows := subbands[user]:
                columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
                delivered[user] = self._send_block(user, columns, backoff_db[user], draws[user])
            for packet in list(self.queues[user]):
                delay = self.slot - packet.arrival + 1
                if packet.delivered == packet.size:
                    timely[user] += packet.size
                elif delay == self.budgets[user]:
                    lost[user] += packet.size
                else:
                    continue
                packet.delay = delay
                self.queues[user].remove(packet)
                self.closed[user].append(packet)
        self.slot += 1
        return delivered, timely, lost

    def _send_block(self, user, subbands, backoff_db, draw):
        symbols = [SYMBOLS[self.get_letter(self.slot)]] * len(subbands["true"])
        if is_new := not self.waiting[user]:
            expected = subbands["expected"] / 10 ** ((self.offset_db[user] + backoff_db) / 10)
            allowed = max(
                (m for m in range(28) if compute_error_rate(expected, symbols, m) <= 0.1), default=0
            )
            block, room = Block(self.slot, {}), math.floor(EFFICIENCIES[allowed] * sum(symbols))
            for packet in self.queues[user]:
                if bits := min(room, packet.ready):
                    block.segments[packet] = bits
                    packet.ready -= bits
                    room -= bits
        else:
            block = self.waiting[user].pop(0)
            self.events["partly expired"] += not set(block.segments) <= set(self.queues[user])
        block.transmissions += 1
        block.sinrs += list(subbands["true"])
        block.symbols += symbols
        mcs = find_lowest_mcs(block.bits, sum(block.symbols))
        failed = draw < compute_error_rate(block.sinrs, block.symbols, mcs)
        effective_sinr = compute_effective_sinr(block.sinrs, block.symbols, mcs)
        self.trace["sinr_db"][user] = np.mean(10 * np.log10(subbands["true"]))
        self.trace["effective_sinr_db"][user] = 10 * math.log10(effective_sinr)
        self.trace["mcs"][user], self.trace["block_bits"][user] = mcs, block.bits
        self.trace["block_failed"][user] = failed
        self.events["lowered"] += is_new and mcs < allowed
        self.events["combined"] += not is_new and not failed

        step_db, reports = 0, {}
        if is_new and backoff_db == 0:
            step_db = 0.5 if failed else 0 if mcs < allowed else -0.5 / 9
        if is_new and self.slot * SLOT_S * 1e3 >= self.config.warmup_ms:
            self.first_failures.append(failed)
        if self.is_measured:
            reports["interference"] = subbands["other_cells"].mean()
            if subbands["exposure"].any():
                reports["leakage"] = max(subbands["excess"].sum(), 0) / subbands["exposure"].sum()
        ack = Acknowledgement(user, block, failed, step_db, reports)
        self.acknowledgements.setdefault(self.find_ack_slot(self.slot), []).append(ack)
        if failed:
            return 0
        for packet, bits in block.segments.items():
            packet.delivered += bits * (packet in self.queues[user])
        return block.bits

    def list_counted_packets(self):
        """For each user that has any: those after the warm-up whose deadline has come."""
        first_slot = self.config.warmup_ms / (SLOT_S * 1e3)
        by_user = [
            [packet for packet in closed if first_slot <= packet.arrival <= self.slot - budget]
            for closed, budget in zip(self.closed, self.budgets, strict=True)
        ]
        return [packets for packets in by_user if packets]

    def scores(self):
        """The metrics of an episode that ends here. With no packet to count, they are absent."""
        by_user = self.list_counted_packets()
        counted = [packet for packets in by_user for packet in packets]
        scores = {
            "open_packets": sum(map(len, self.queues)),
            "open_bits": sum(packet.size for queue in self.queues for packet in queue),
            "counted_packets": len(counted),
            "block_errors": np.mean(self.first_failures or [1]),
        }
        if not counted:
            return scores
        lost_bits = sum(p.size for p in counted if p.delivered < p.size)
        timely_shares = [np.mean([p.delivered == p.size for p in packets]) for packets in by_user]
        delays_ms = [packet.delay * SLOT_S * 1e3 for packet in counted]
        throughputs_mbps = [
            np.mean([p.delivered / (p.delay * SLOT_S) / 1e6 for p in packets])
            for packets in by_user
        ]
        return scores | {
            "lost_share": lost_bits / sum(packet.size for packet in counted),
            "satisfied_share": np.mean([share > 0.99 for share in timely_shares]),
            "delay_ms": np.mean(delays_ms),
            "delay_p99_ms": np.percentile(delays_ms, 99, method="inverted_cdf"),
            "packet_mbps": np.mean(throughputs_mbps),
            "packet_mbps_p5": np.percentile(throughputs_mbps, 5),
        }
