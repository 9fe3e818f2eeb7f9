"""What a trace shows of the traffic system: queues, transport blocks and packet delays."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.traces import SINR_COLUMN, Histogram, TraceColumn, convert_to_db

TRACE_COLUMNS = {
    "queue_bits": TraceColumn("queue (bits)", in_timeline=True),
    "subbands": TraceColumn("subbands"),
    **SINR_COLUMN,
    "effective_sinr_db": TraceColumn("effective SINR after HARQ combining (dB)"),
    "mcs": TraceColumn("MCS index", in_timeline=True),
    "block_bits": TraceColumn("transport block (bits)"),
    "block_failed": TraceColumn("block failed", in_timeline=True),
    "timely_bits": TraceColumn("packets delivered in time (bits)"),
    "lost_bits": TraceColumn("packets lost (bits)"),
}
HISTOGRAMS = {"packet_delay_ms": "packet delay (ms), infinite if lost"}


def trace_blocks(served: Array, powers: Array, sent: Array) -> Arrays:
    """The columns of one slot's transport blocks, which are NaN for a user who was sent none.

    `sinr_db` is the mean in dB over the user's subbands of signal / (1 + interference).

    Args:
        served: (..., users, subbands) mask.
        powers: Records of that shape, from `fill_received_powers`.
        sent: (..., users) records, from `Links.send`.
    """
    subbands, has_block = served.sum(axis=-1), served.any(axis=-1)
    sinrs = powers["signal"] / (1 + powers["other_beams"] + powers["other_cells"])
    summed_db = convert_to_db(sinrs, served).sum(axis=-1, where=served)
    return {
        "subbands": subbands,
        "sinr_db": summed_db / np.where(has_block, subbands, np.nan),
        "effective_sinr_db": convert_to_db(sent["effective_sinr"], has_block),
        "mcs": np.where(has_block, sent["mcs"], np.nan),
        "block_bits": np.where(has_block, sent["bits"], np.nan),
        "block_failed": np.where(has_block, sent["failed"], np.nan),
    }


def count_delays(delays: Array, users: Array, budgets: Array, slot_ms: float) -> Histogram:
    """The delays in ms of the packets counted so far. That of a lost packet is infinite.

    Args:
        delays: `Scores.delays`, (rows, slots), which has a lost packet at its delay budget.
        users: `Scores.users`, (rows, users) records.
        budgets: Each user's delay budget in slots, (users,) or (rows, users).
        slot_ms: The duration of a slot.
    """
    lost = (users["counted_packets"] - users["timely_packets"]).astype(np.int64)
    counts = np.column_stack([delays, lost.sum(axis=1)])
    row, user = np.nonzero(lost)
    np.subtract.at(counts, (row, np.broadcast_to(budgets, lost.shape)[row, user]), lost[row, user])
    return Histogram(np.append(np.arange(delays.shape[1]) * slot_ms, np.inf), counts)
