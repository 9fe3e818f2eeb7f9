"""A channel over several subbands, as a sum of rays that each have a delay and a Doppler shift."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.lanes import LANES, load, spread, store, times_j
from mumimo_envs.phy.series import phasor


@kernel
def sum_wideband_rays(
    first: int,
    last: int,
    across_antennas: Array,
    across_subbands: Array,
    doppler: Array,
    time: int,
    requested: Array,
    out: Array,
) -> None:
    """h[b, m] = Σₗ exp(j2π·dopplerₗ·time) · across_subbands[l, b] · across_antennas[l, m].

    across_antennas, across_subbands: (rows, users, rays, ·), from `pad_to_lanes`.
    doppler: (rows, users, rays), in turns for each unit of time.
    requested: (rows, users) mask. The other users' entries of `out` are left as they are.
    out: (rows, users, subbands, ·) float32, as wide as `across_antennas`.
    """
    _, users, rays, width = across_antennas.shape
    subbands = out.shape[2]
    turned = np.empty((2, rays), dtype=np.float32)
    weights = np.empty(across_subbands.shape[2:], dtype=np.float32)
    for row in range(first, last):
        for user in range(users):
            if not requested[row, user]:
                continue
            for ray in range(rays):
                turns = doppler[row, user, ray] * time  # Whole turns go in double precision.
                turned[0, ray], turned[1, ray] = phasor(np.float32(turns - np.rint(turns)))
            for ray in range(rays):
                for at in range(0, across_subbands.shape[3], LANES):
                    tones = load(across_subbands, (row, user, ray, at))
                    now = tones * turned[0, ray] + times_j(tones) * turned[1, ray]
                    store(weights, (ray, at), now)
            # Four subbands at a time share each load of a ray.
            for b in range(0, subbands, 4):
                for at in range(0, width, LANES):
                    h0 = h1 = h2 = h3 = spread(0)
                    for ray in range(rays):
                        a = load(across_antennas, (row, user, ray, at))
                        ja, i = times_j(a), np.uint32(2 * b)
                        h0 += a * weights[ray, i] + ja * weights[ray, i + 1]
                        h1 += a * weights[ray, i + 2] + ja * weights[ray, i + 3]
                        h2 += a * weights[ray, i + 4] + ja * weights[ray, i + 5]
                        h3 += a * weights[ray, i + 6] + ja * weights[ray, i + 7]
                    store(out, (row, user, b, at), h0)
                    if b + 1 < subbands:
                        store(out, (row, user, b + 1, at), h1)
                    if b + 2 < subbands:
                        store(out, (row, user, b + 2, at), h2)
                    if b + 3 < subbands:
                        store(out, (row, user, b + 3, at), h3)
