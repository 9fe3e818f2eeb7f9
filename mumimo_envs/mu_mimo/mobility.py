"""Where users are, and the large-scale gain that follows."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.core.streams import Streams
from mumimo_envs.mu_mimo.config import MuMimoConfig


class Mobility:
    """Users start uniform over the cell, move along their radius and reflect at its edges."""

    def __init__(self, config: MuMimoConfig, streams: Streams) -> None:
        self._config, self._streams = config, streams
        inner, outer, users = config.min_distance_m, config.cell_radius_m, config.num_users
        self._distance_m = np.sqrt(inner**2 + streams.uniform(users) * (outer**2 - inner**2))
        self._heading = np.where(streams.uniform(users) < 0.5, -1.0, 1.0)
        shadowing_db = config.shadowing_db * streams.each(lambda rng: rng.standard_normal(users))
        self._scale = (10 ** ((config.snr_db + shadowing_db[:, None]) / 20)).astype(np.float32)
        self._travel_m = np.zeros((streams.rows, users))

    def walk(self, steps: int) -> tuple[Array, Array]:
        """Distance from the base station and total movement, in metres: (rows, steps, users)."""
        config = self._config
        return _walk(
            self._streams.uniform(steps, config.num_users),
            (config.min_move_m, config.max_move_m, config.min_distance_m, config.cell_radius_m),
            self._distance_m,
            self._heading,
            self._travel_m,
        )

    def amplitude(self, distance_m: Array) -> Array:
        """√(snr·β), with β = shadowing · (d / reference)^−exponent. Shaped like `distance_m`."""
        relative = distance_m * np.float32(1 / self._config.reference_distance_m)
        return self._scale * np.exp(np.log(relative) * (-self._config.path_loss_exponent / 2))


@kernel
def _walk(
    draws: Array,
    limits: tuple[float, float, float, float],
    distance: Array,
    heading: Array,
    travel: Array,
) -> tuple[Array, Array]:
    min_move, max_move, inner, outer = limits
    width = outer - inner
    distances, travels = np.empty(draws.shape, dtype=np.float32), np.empty(draws.shape)
    for row in range(draws.shape[0]):
        for step in range(draws.shape[1]):
            for k in range(draws.shape[2]):
                distances[row, step, k], travels[row, step, k] = distance[row, k], travel[row, k]
                move = min_move + (max_move - min_move) * draws[row, step, k]
                travel[row, k] += move
                # Unfold the reflections: out and back is a loop two widths long.
                offset = distance[row, k] - inner + heading[row, k] * move
                offset -= 2 * width * np.rint(offset / (2 * width))
                distance[row, k] = inner + abs(offset)
                heading[row, k] *= -1.0 if offset < 0 else 1.0
    return distances, travels
