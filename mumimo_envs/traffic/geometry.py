"""Where users stand, and the large-scale gain that follows."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.streams import Streams
from mumimo_envs.traffic.config import TrafficConfig


def draw_positions(
    sector: tuple[float, float, float], user_count: int, streams: Streams
) -> tuple[Array, Array]:
    """Return (rows, users, 1) metres and radians, uniform over the area of a config's `sector`."""
    inner_m, outer_m, width_deg = sector
    distance_m = np.sqrt(inner_m**2 + streams.uniform(user_count, 1) * (outer_m**2 - inner_m**2))
    return distance_m, np.radians(width_deg) * (streams.uniform(user_count, 1) - 0.5)


def draw_snrs(config: TrafficConfig, distance_m: Array, streams: Streams) -> Array:
    """Return snr · log-normal shadowing · (distance / reference)^−exponent, as power ratios."""
    shadowing_db = streams.each(
        lambda rng: rng.normal(0, config.shadowing_db, distance_m.shape[1:])
    )
    return compute_snrs(config, distance_m, shadowing_db)


def compute_snrs(config: TrafficConfig, distance_m: Array, gain_db: Array) -> Array:
    """Return snr · gain · (distance / reference)^−exponent, as power ratios."""
    path_gain = (distance_m / config.reference_distance_m) ** -config.path_loss_exponent
    return config.snr * 10 ** (gain_db / 10) * path_gain
