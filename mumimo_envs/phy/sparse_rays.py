"""The sum of `wideband`, for a few links out of many, from four numbers for each ray.

Stored responses take 4 kB a link, so a network's would come from main memory in every slot.
Computing them again is three times as fast. The array's two halves are mirror images, so only one
is computed.
"""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel, run_over_rows
from mumimo_envs.phy.lanes import LANES, cos_turns, load, mirror, pad_count, spread, store, times_j

#: A ray's phase is in turns. It moves by the other three for each antenna, subband and slot.
RAY = np.dtype(
    [
        *((name, np.float32) for name in ("amplitude", "phase", "per_antenna", "per_subband")),
        ("per_slot", np.float64),
    ]
)


def sum_selected_rays(rays: Array, links: Array, slot: int, subbands: int, antennas: int) -> Array:
    """h[b, m] = Σ amplitude · exp(j2π(phase + per_antenna·δₘ + per_subband·b + per_slot·slot)).

    δₘ is m + ½ − `pad_count(antennas)`/2, which counts from the middle of a padded array.

    Args:
        rays: (all links, rays) records of `RAY`.
        links: (n,) indices into `rays`.

    Returns:
        (n, subbands, antennas) complex64.
    """
    out = np.empty((len(links), subbands, 2 * pad_count(antennas)), np.float32)
    run_over_rows(_sum_rays, len(links), out.size * 1.5e-3, rays, links, slot, out)
    return out.view(np.complex64)[..., :antennas]


@kernel
def _sum_rays(first: int, last: int, rays: Array, links: Array, slot: int, out: Array) -> None:
    ray_count, subbands, half = rays.shape[1], out.shape[1], out.shape[2] // 2
    # Lanes alternate between a real and an imaginary part, and sin x = cos(x − a quarter turn).
    pattern = np.empty((2, LANES), np.float32)
    for lane in range(LANES):
        pattern[0, lane], pattern[1, lane] = lane // 2, -0.25 * (lane % 2)
    index, quarter = load(pattern, (0, 0)), load(pattern, (1, 0))
    phases, steering = np.empty(ray_count, np.float32), np.empty((ray_count, half), np.float32)
    weights = np.empty((ray_count, 2 * subbands + LANES), np.float32)
    for n in range(first, last):
        link = rays[links[n]]
        for r in range(ray_count):
            turns = link[r].phase + link[r].per_slot * slot
            phases[r] = turns - np.rint(turns)  # Whole turns go in double precision.
        for at in range(0, 2 * subbands, LANES):
            offsets = index + at // 2
            for r in range(ray_count):
                tones = cos_turns(offsets * link[r].per_subband + (quarter + phases[r]))
                store(weights, (r, at), tones * link[r].amplitude)
        for at in range(0, half, LANES):
            offsets = index + (at // 2 + 0.5)
            for r in range(ray_count):
                store(steering, (r, at), cos_turns(offsets * link[r].per_antenna + quarter))
        # With x = Σ Re w·a and y = Σ Im w·a, the upper half is x + jy, and the lower one is the
        # mirror image of x − jy. Two subbands at a time share each load of a.
        for b in range(0, subbands, 2):
            for at in range(0, half, LANES):
                x0 = y0 = x1 = y1 = spread(0)
                for r in range(ray_count):
                    a, i = load(steering, (r, at)), np.uint32(2 * b)
                    x0, y0 = x0 + a * weights[r, i], y0 + a * weights[r, i + 1]
                    x1, y1 = x1 + a * weights[r, i + 2], y1 + a * weights[r, i + 3]
                store(out, (n, b, half + at), x0 + times_j(y0))
                store(out, (n, b, half - LANES - at), mirror(x0 - times_j(y0)))
                if b + 1 < subbands:
                    store(out, (n, b + 1, half + at), x1 + times_j(y1))
                    store(out, (n, b + 1, half - LANES - at), mirror(x1 - times_j(y1)))
