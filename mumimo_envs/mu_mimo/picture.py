"""A picture of the cell."""

import numpy as np
from matplotlib.patches import Circle

from mumimo_envs.arrays import Array, power
from mumimo_envs.core.drawing import IDLE, SERVED, draw_user_bars, make_canvas, render_pixels
from mumimo_envs.mu_mimo.config import MuMimoConfig


def draw_cell(
    config: MuMimoConfig,
    step: int,
    distance_m: Array | None,
    channel: Array,
    served: Array,
    rates: Array,
    total_rates: Array,
) -> Array:
    """Users around the station, or their SNRs if the source has no positions, and their rates."""
    figure, plan, upper, lower = make_canvas(
        f"Step {step} of {config.horizon}: {served.sum()} users served (blue) with "
        f"{config.beamformer}, {rates.sum():.1f} bit/s/Hz"
    )
    colours = np.where(served, SERVED, IDLE)
    if distance_m is None:
        snr_db = 10 * np.log10(np.maximum(power(channel).sum(axis=1), 1e-10))
        plan.scatter(np.arange(config.num_users), snr_db, c=colours)
        plan.set(xlabel="user", ylabel="SNR if served alone (dB)")
    else:
        # The model has no bearings, so users are fanned out in index order.
        positions = distance_m * np.exp(2j * np.pi * np.arange(config.num_users) / config.num_users)
        for position in positions[served]:
            plan.plot([0, position.real], [0, position.imag], color=SERVED, linewidth=0.8, zorder=1)
        plan.scatter(positions.real, positions.imag, c=colours, zorder=2)
        plan.scatter([0], [0], marker="^", s=120, c="black", zorder=3)
        plan.add_patch(Circle((0, 0), config.cell_radius_m, fill=False, color=IDLE))
        plan.set(
            aspect="equal", xlabel="distance from the base station (m); bearings are arbitrary"
        )
    draw_user_bars(upper, rates, colours, "Rate in this step (bit/s/Hz)")
    draw_user_bars(lower, total_rates / max(step, 1), colours, "Average rate so far (bit/s/Hz)")
    return render_pixels(figure)
