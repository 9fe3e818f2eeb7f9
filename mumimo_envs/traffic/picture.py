"""A picture of one slot: who had each subband, what is waiting, and what has been lost."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.drawing import IDLE, SERVED, SPENT, draw_user_bars, make_canvas, render_pixels
from mumimo_envs.traffic.config import ENDLESS_BITS, TrafficConfig
from mumimo_envs.traffic.scores import SATISFIED_PERCENT

_URGENT = "tab:orange"


def draw_slot(
    config: TrafficConfig, step: int, served: Array, failed: Array, queues: Arrays, totals: Array
) -> Array:
    """served: (users, subbands) mask. The others have one entry for each user."""
    counted = totals["counted_packets"]
    lost = counted - totals["timely_packets"]
    figure, grid, upper, lower = make_canvas(
        f"Slot {step} of {config.horizon}: {served.sum() / config.num_subbands:.1f} users on each "
        f"subband, {lost.sum() / max(counted.sum(), 1):.1%} of packets lost so far"
    )
    states = (served * (1 + failed[:, None])).T
    colours = ListedColormap(["whitesmoke", SERVED, SPENT])
    edges = [np.arange(count + 1) - 0.5 for count in served.shape]
    lines = 0.5 if config.num_users <= 64 else 0
    grid.pcolormesh(*edges, states, cmap=colours, vmin=0, vmax=2, edgecolors="white", lw=lines)
    grid.set(xlabel="user", ylabel="subband")
    grid.set_title("Blocks that arrived (blue) and failed (red)", fontsize=10)
    for axis in (grid.xaxis, grid.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))

    endless = queues["queue_bits"] >= ENDLESS_BITS / 2
    kilobits = np.where(endless, 0, queues["queue_bits"] / 1e3)
    kilobits[endless] = max(kilobits.max(), 1)
    retry_delay = config.tdd_frame.find_retry_slot(step) - step
    urgent = np.where(queues["head_slack"] <= retry_delay, _URGENT, SERVED)
    key = "grey: endless" if endless.any() else "orange: no time to send twice"
    draw_user_bars(upper, kilobits, np.where(endless, IDLE, urgent), f"Queue (kbit; {key})")

    lost_percent, limit = 100 * lost / np.maximum(counted, 1), 100 - SATISFIED_PERCENT
    title = f"Packets lost so far (%; red: {limit}% or more)"
    draw_user_bars(lower, lost_percent, np.where(lost_percent >= limit, SPENT, IDLE), title)
    lower.set_ylim(top=max(1.1 * lost_percent.max(), 2))
    return render_pixels(figure)
