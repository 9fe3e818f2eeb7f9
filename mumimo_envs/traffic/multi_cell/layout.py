"""Three-sector sites on a hexagonal lattice with wrap-around. Positions are complex metres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mumimo_envs.arrays import Array

CELLS_PER_SITE = 3
#: By the number of sites, (i, j): the layout repeats at i + j·e^(jπ/3) site distances.
WRAP_AROUND_SHIFTS = {1: (1, 0), 3: (1, 1), 7: (2, 1), 19: (3, 2)}
_TURN = np.exp(1j * np.pi / 3)


@dataclass(frozen=True)
class Layout:
    """Cell c is at site c // 3, and faces 120° · (c mod 3)."""

    site_count: int
    site_distance_m: float

    @cached_property
    def sites_m(self) -> Array:
        """(sites,): the lattice points nearest to the origin, ring by ring and anticlockwise."""
        turns = _TURN ** np.arange(6)
        rings = [[0], turns, (1 + _TURN) * turns, 2 * turns]
        return self.site_distance_m * np.concatenate(rings)[: self.site_count]

    @cached_property
    def boresights(self) -> Array:
        """(cells,) radians."""
        return np.tile(2 * np.pi / CELLS_PER_SITE * np.arange(CELLS_PER_SITE), self.site_count)

    @cached_property
    def period_m(self) -> complex:
        """The layout repeats at this shift, and at its turns by 60°."""
        i, j = WRAP_AROUND_SHIFTS[self.site_count]
        return (i + j * _TURN) * self.site_distance_m

    def find_offsets(self, positions_m: Array) -> Array:
        """(..., sites): each position less that of the nearest image of each site."""
        offsets = (positions_m[..., None] - self.sites_m) / self.period_m
        offsets -= np.rint(offsets.imag / _TURN.imag) * _TURN
        offsets -= np.rint(offsets.real)
        # The nearest image is now the one at 0, or one of the six around it.
        images = offsets[..., None] - np.append(0, _TURN ** np.arange(6))
        nearest = np.abs(images).argmin(axis=-1, keepdims=True)
        return np.take_along_axis(images, nearest, axis=-1)[..., 0] * self.period_m

    def find_polar_coordinates(self, positions_m: Array) -> tuple[Array, Array]:
        """Return the (..., cells) distances in metres, and the radians from each boresight."""
        offsets_m = self.find_offsets(positions_m).repeat(CELLS_PER_SITE, axis=-1)
        return np.abs(offsets_m), np.angle(offsets_m * np.exp(-1j * self.boresights))

    def draw_positions(self, count: int, min_distance_m: float, rng: np.random.Generator) -> Array:
        """Draw `count` uniform positions, and return those `min_distance_m` from every site."""
        positions_m = rng.random((count, 2)) @ np.array([1, _TURN]) * self.period_m
        return positions_m[np.abs(self.find_offsets(positions_m)).min(axis=1) >= min_distance_m]
