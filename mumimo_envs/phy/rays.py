"""Fading as a sum of rays whose phases turn."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.series import phasor

_f, _u = np.float32, np.uint64  # An unsigned index needs no test for wrapping round.
#: Rays are summed in tiles of this many steps and floats. Fixed sizes keep a tile in registers.
RAY_STEPS, RAY_TILE = 4, 32


@kernel
def sum_rays(
    first: int, last: int, rays: Array, rate: Array, travel: Array, scale: Array, out: Array
) -> None:
    """h = scale · Σₗ exp(j2π·rateₗ·travel) · rayₗ, for several steps at once.

    rays: (rows, users, tiles, paths, RAY_TILE) float32: interleaved vectors, cut into tiles.
    rate: (rows, users, paths) turns per metre.
    travel, scale: (rows, steps, users), with steps a multiple of RAY_STEPS.
    out: (steps, rows, users, 2·antennas) float32, interleaved.
    """
    _, users, tiles, paths, _ = rays.shape
    far = np.empty(users * paths)
    phasors = np.empty((2 * RAY_STEPS, users * paths), dtype=np.float32)  # cos, sin, cos, sin…
    sums = np.empty(2 * RAY_STEPS * RAY_TILE, dtype=np.float32)
    for row in range(first, last):
        rates, ray = rate[row].reshape(-1), rays[row].reshape(-1)
        for start in range(0, travel.shape[1], RAY_STEPS):
            for step in range(RAY_STEPS):
                for k in range(users):
                    for j in range(_u(k * paths), _u((k + 1) * paths)):
                        far[j] = travel[row, start + step, k]
                for j in range(users * paths):
                    # Paths are up to a million turns long: drop whole turns in double precision.
                    turns = rates[j] * far[j]
                    cos, sin = phasor(_f(turns - np.rint(turns)))
                    phasors[2 * step, j], phasors[2 * step + 1, j] = cos, sin
            for k in range(users):
                for tile in range(tiles):
                    for i in range(2 * RAY_STEPS * RAY_TILE):
                        sums[i] = 0
                    for p in range(paths):
                        path = _u(k * paths + p)
                        offset = _u(((k * tiles + tile) * paths + p) * RAY_TILE)
                        for i in range(RAY_TILE):
                            value = ray[offset + _u(i)]
                            for n in range(2 * RAY_STEPS):
                                sums[n * RAY_TILE + i] += phasors[n, path] * value
                    for step in range(RAY_STEPS):
                        factor, by = scale[row, start + step, k], sums[2 * step * RAY_TILE :]
                        h = out[start + step, row, k, tile * RAY_TILE :]
                        for m in range(min(len(h), RAY_TILE) // 2):
                            h[2 * m] = factor * (by[2 * m] - by[RAY_TILE + 2 * m + 1])
                            h[2 * m + 1] = factor * (by[2 * m + 1] + by[RAY_TILE + 2 * m])
