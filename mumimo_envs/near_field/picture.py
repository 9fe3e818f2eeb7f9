"""A picture of the array, its beams and its users."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mumimo_envs.arrays import Array, power
from mumimo_envs.core.drawing import IDLE, SERVED, SPENT, draw_user_bars, make_canvas, render_pixels
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.codebooks import compute_dft_responses, make_codebook_sines
from mumimo_envs.phy.steering import spherical_steering

_BLOCKED = "tab:orange"


class Scene(NamedTuple):
    """One episode's last block. Places are x + jy in metres, and the other fields are (users,)."""

    #: (users, clusters), and (blocks, users) for users who move.
    positions: Array
    trail: Array
    #: (served users, antennas): the analog beams.
    beams: Array
    served: Array
    blocked: Array
    eligible: Array
    rates: Array
    mean_rates: Array
    charge_j: Array


def draw_array(config: NearFieldConfig, block: int, scene: Scene) -> Array:
    """The users and their trails under the beams that are in use, beside rates and batteries."""
    positions, moving, drains = scene.positions, len(scene.trail) > 0, config.battery_j is not None
    notes = [f"{scene.served.sum()} users served (blue)"]
    notes += [f"{scene.blocked.sum()} blocked (orange)"] * moving
    notes += [f"{(~scene.eligible).sum()} out of charge (red)"] * drains
    figure, plan, upper, lower = make_canvas(
        f"Block {block} of {config.horizon}: {', '.join(notes)}, {scene.rates.sum():.1f} bit/s/Hz"
    )
    states = [~scene.eligible & ~scene.served, scene.blocked, scene.served]
    colours = np.select(states, [SPENT, _BLOCKED, SERVED], IDLE)
    reach_m = 1.15 * np.abs(positions).max()
    if moving:  # A fixed frame, so that only the users move in an animation.
        reach_m = max(1.05 * config.distance_range_m[1], reach_m / 1.1)
        plan.set_position((0.07, 0.1, 0.62, 0.78))
        upper.set_position((0.73, 0.56, 0.25, 0.29))
        lower.set_position((0.73, 0.12, 0.25, 0.29))
        plan.plot(scene.trail.imag, scene.trail.real, color="dimgrey", linewidth=1)
    foci = np.array([_shade_beam(plan, config, beam, reach_m) for beam in scene.beams])
    dots = np.repeat(colours, positions.shape[1])
    plan.scatter(positions.imag, positions.real, c=dots, edgecolors="k", zorder=3)
    if moving:
        plan.scatter(foci.imag, foci.real, marker="+", s=150, c=SERVED, label="a beam's focus")
        plan.legend(loc="lower right", frameon=False, fontsize=9, handletextpad=0.2)
    for user, clusters in enumerate(positions[:30]):  # More labels than that only hide each other.
        for position in clusters:
            plan.annotate(
                str(user), (position.imag, position.real), xytext=(5, 4), textcoords="offset points"
            )
    plan.scatter([0], [0], marker="^", s=120, c="black")
    plan.set(xlim=(-reach_m, reach_m), ylim=(-0.06 * reach_m, reach_m), aspect="equal")
    plan.set(xlabel="along the array (m)", ylabel="from the array (m)")
    draw_user_bars(upper, scene.rates, colours, "Rate in this block (bit/s/Hz)")
    if drains:
        draw_user_bars(lower, scene.charge_j, colours, "Battery (J)")
        lower.axhline(config.battery_threshold_j, color=SPENT, linestyle="--", linewidth=1)
    else:
        draw_user_bars(lower, scene.mean_rates, colours, "Average rate so far (bit/s/Hz)")
    if moving:
        for axes in [upper] if drains else [upper, lower]:
            axes.set_ylim(top=max(config.peak_rate + 2, scene.rates.max()))
    return render_pixels(figure)


def _shade_beam(plan: Axes, config: NearFieldConfig, beam: Array, reach_m: float) -> complex:
    """Shade a beam's gain over a narrow fan about its angle. Returns where the gain is highest."""
    antennas = config.num_antennas
    spectrum = power(compute_dft_responses(beam.conj()))
    strong = np.flatnonzero(spectrum >= spectrum.max() / 2)  # A focused beam spreads over several.
    centre = make_codebook_sines(antennas)[strong[len(strong) // 2]]
    sine = np.clip(centre + np.linspace(-12, 12, 49) / antennas, -1, 1)
    range_m = np.linspace(0.02, 1, 60)[:, None] * reach_m
    gain = power(spherical_steering(sine, range_m, antennas, config.wavelength_m) @ beam.conj())
    fan = range_m * (np.sqrt(1 - sine**2) + 1j * sine)
    shades = ["#dbe9f6", "#9ecae1", SERVED]
    plan.contourf(fan.imag, fan.real, gain, levels=[0.05, 0.2, 0.5, 1.01], colors=shades)
    return fan.flat[gain.argmax()]
