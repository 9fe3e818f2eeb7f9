"""A picture of a network in one slot: its sites, its users, the active beams and the losses."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from mumimo_envs.arrays import Array
from mumimo_envs.core.drawing import IDLE, SERVED, SPENT, draw_user_bars, make_canvas, render_pixels
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.multi_cell.layout import CELLS_PER_SITE, Layout

_FAILED = "tab:orange"
_BEAM_HALF_WIDTH = np.radians(4)


def draw_network(
    config: MultiCellConfig,
    step: int,
    positions_m: Array,
    served: Array,
    failed: Array,
    totals: Array,
) -> Array:
    """positions_m: (cells · users,). served: (cells, users, subbands). Others: (cells, users)."""
    counted = totals["counted_packets"]
    lost = counted - totals["timely_packets"]
    figure, plan, upper, lower = make_canvas(
        f"Slot {step} of {config.horizon}: {lost.sum() / max(counted.sum(), 1):.1%} of packets "
        "lost so far"
    )
    layout, users = config.layout, np.arange(len(positions_m))
    sites = users // (CELLS_PER_SITE * config.num_users)
    # Each user is drawn beside its own site, wherever the wrap-around puts it.
    origins_m, offsets_m = layout.sites_m[sites], layout.find_offsets(positions_m)[users, sites]
    _draw_sites(plan, layout)
    edges = np.append(0, np.exp([-1j * _BEAM_HALF_WIDTH, 1j * _BEAM_HALF_WIDTH]))
    beams_m, is_served = origins_m[:, None] + offsets_m[:, None] * edges, served.any(axis=2).ravel()
    colours = np.where(failed.ravel(), _FAILED, SERVED)[is_served]
    _add_polygons(plan, beams_m[is_served], facecolors=colours.tolist(), alpha=0.55)
    users_m, lost_share = origins_m + offsets_m, (lost / np.maximum(counted, 1)).ravel()
    sizes = (18 + 90 * lost_share) * (3 / max(config.num_sites, 3)) ** 0.7
    plan.scatter(users_m.real, users_m.imag, sizes, np.where(lost_share, SPENT, IDLE), zorder=3)
    plan.set(aspect="equal", xlabel="metres")
    plan.set_title("Beams (orange: block failed). Red users lose packets", fontsize=10)

    layers = served.sum(axis=(1, 2)) / config.num_subbands
    draw_user_bars(upper, layers, np.full(len(layers), SERVED), "Users on each subband")
    upper.set_ylim(top=config.user_limit)
    lost_percent = 100 * lost.sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    draw_user_bars(lower, lost_percent, np.full(len(layers), SPENT), "Packets lost so far (%)")
    lower.set(xlabel="cell", ylim=(0, 10 * (lost_percent.max() // 10 + 1)))
    return render_pixels(figure)


def _draw_sites(plan: Axes, layout: Layout) -> None:
    """A cell is nominally a hexagon that has its site at one corner."""
    radii_m = layout.site_distance_m / 3 * np.exp(1j * layout.boresights)[:, None]
    corners = 1 + np.exp(1j * np.pi / 3 * np.arange(6))
    hexagons_m = layout.sites_m.repeat(CELLS_PER_SITE)[:, None] + radii_m * corners
    _add_polygons(plan, hexagons_m, facecolors="whitesmoke", edgecolors="lightgrey")
    plan.scatter(layout.sites_m.real, layout.sites_m.imag, 50, "black", marker="^", zorder=4)


def _add_polygons(plan: Axes, corners_m: Array, **style: object) -> None:
    plan.add_collection(PolyCollection(np.dstack([corners_m.real, corners_m.imag]), **style))  # type: ignore[arg-type]
