"""The near-field paper's two codebook figures, from the simulator's own codebooks."""

from pathlib import Path

import numpy as np
from pandas import DataFrame, concat
from scipy.special import fresnel

from mumimo_envs.arrays import Array, power
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.codebooks import make_codebook_sines, make_polar_codebook
from mumimo_envs.phy.steering import spherical_steering
from mumimo_eval.reports.plotting import make_style, open_figure
from mumimo_eval.runtime.files import write_frame

_DISTANCES_M = {"far field": np.inf, "14 m": 14.0, "6 m": 6.0}
_BEAMS_SHOWN = 10  # On each side of the path.


def compute_dft_gains(config: NearFieldConfig, distance_m: float) -> tuple[Array, Array]:
    """Each DFT beam's offset in sine from a path on the middle beam, and its gain |dᴴb|²."""
    antennas = config.num_antennas
    sines = make_codebook_sines(antennas)
    path = spherical_steering(sines[antennas // 2], distance_m, antennas, config.wavelength_m)
    return sines - sines[antennas // 2], power(config.codebook[:antennas].conj() @ path)


def compute_ring_coherence(config: NearFieldConfig, beta: float) -> float:
    """|dᴴd′| of the codewords on rings 1 and 2 of the middle angle."""
    antennas = config.num_antennas
    book = make_polar_codebook(antennas, config.wavelength_m, beta, 3)
    return float(abs(np.vdot(book[antennas + antennas // 2], book[2 * antennas + antennas // 2])))


def compute_fresnel_limit(beta: Array | float) -> Array:
    """|G(β)| = |C(β) + jS(β)|/β, the limit of `compute_ring_coherence` for a large array."""
    return np.hypot(*fresnel(beta)) / beta


def save_beam_gain(stem: Path, config: NearFieldConfig) -> None:
    """Fig. 3, and its numbers."""
    middle, rows = config.num_antennas // 2, []
    shown = slice(middle - _BEAMS_SHOWN, middle + _BEAMS_SHOWN + 1)
    title = "Gain of the DFT beams for one path (near-field paper, Fig. 3)"
    note = f"{config.num_antennas} antennas at {config.carrier_ghz:g} GHz. Each mark is one beam."
    with open_figure(stem, 1, 1, title, note) as (axes,):
        for index, (path, distance_m) in enumerate(_DISTANCES_M.items()):
            offsets, gains = (values[shown] for values in compute_dft_gains(config, distance_m))
            axes.plot(offsets, gains, label=path, **make_style(index))
            rows.append(DataFrame({"path": path, "sine_offset": offsets, "gain": gains}))
        axes.set(xlabel="sine of the beam's angle − sine of the path's", ylabel="power gain")
        axes.locator_params(axis="x", nbins=5)
    write_frame(stem.with_suffix(".csv"), concat(rows), digits=6)


def save_coherence(stem: Path, config: NearFieldConfig) -> None:
    """Fig. 4, and its numbers."""
    betas, fine = np.arange(1, 26) / 5, np.linspace(0.01, 5, 500)
    measured = [compute_ring_coherence(config, float(beta)) for beta in betas]
    title = "Coherence of neighbouring rings (near-field paper, Fig. 4)"
    note = f"{config.num_antennas} antennas. The dotted line is the default β."
    with open_figure(stem, 1, 1, title, note) as (axes,):
        axes.plot(fine, compute_fresnel_limit(fine), label="|G(β)|", **make_style(0, markers=False))
        axes.plot(betas, measured, "s", color=make_style(1)["color"], label="codebook")
        axes.axvline(config.codebook_beta, color="grey", linestyle=":")
        axes.set(xlabel="β", ylabel="coherence", ylim=(0, 1.05))
    columns = {"beta": betas, "codebook": measured, "fresnel": compute_fresnel_limit(betas)}
    write_frame(stem.with_suffix(".csv"), DataFrame(columns), digits=6)
