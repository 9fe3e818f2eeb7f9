"""Where a network's users stand, which cell serves each, and their channels from the cells."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.streams import Streams
from mumimo_envs.phy.sparse_rays import RAY, sum_selected_rays
from mumimo_envs.traffic.channel import draw_rays
from mumimo_envs.traffic.geometry import compute_snrs
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.multi_cell.layout import CELLS_PER_SITE

#: The horizontal pattern of a sector's antennas, from 3GPP TR 38.901, table 7.3-1.
_BEAMWIDTH_DEG, _MAX_ATTENUATION_DB = 65, 30


class Drop(NamedTuple):
    """The users of a batch of networks. User k belongs to cell k // `num_users`."""

    #: (networks, users) complex metres.
    positions_m: Array
    #: (networks, users, cells): the mean SNR for one antenna and subband, at full power.
    snrs: Array


class NetworkSource(Protocol):
    """The channels of a batch of networks. Each episode calls the methods in this order."""

    def drop_users(self, config: MultiCellConfig, streams: Streams) -> Drop:
        """Start `streams.rows` networks. Draw only from `streams`, so that a seed fixes them.

        Args:
            config: The environment's options.
            streams: A random generator for each network.
        """

    def select_links(self, cells: Array) -> None:
        """Take `cells`, (networks, users, links). A user's first link is to its own cell."""

    def at(self, slot: int, links: Array) -> Array:
        """The channels in `slot`: (n, subbands, antennas) complex, in noise amplitudes.

        `links` are n indices into the flattened `cells`. Slots come as for a `WidebandSource`.
        """


class NetworkRays:
    """Each pair of a user and a cell has its own `Rays`, about the direction from that cell.

    The large-scale gain is the single cell's, less min(12·(φ/65°)², 30) dB at φ from boresight.
    The cells of a site share their shadowing.
    """

    def drop_users(self, config: MultiCellConfig, streams: Streams) -> Drop:
        """Draw users until each cell is the strongest for `num_users` of them."""
        self._config, self._streams = config, streams
        drops = [attach_users(config, _draw_candidates(config, rng)) for rng in streams.generators]
        self._drop = Drop(*map(np.stack, zip(*drops, strict=True)))
        return self._drop

    def select_links(self, cells: Array) -> None:
        """Each rank of link has its own streams, so `exact_interferers` changes no other link."""
        _, directions = self._config.layout.find_polar_coordinates(self._drop.positions_m)
        directions, snrs = (np.take_along_axis(x, cells, 2) for x in (directions, self._drop.snrs))
        config, rays = self._config, np.empty((*cells.shape, self._config.num_paths), RAY)
        for rank in range(cells.shape[2]):
            ray, streams = rays[:, :, rank], self._streams.spawn()
            sine, ray["per_subband"], ray["per_slot"], gains = draw_rays(
                config, directions[..., [rank]], streams
            )
            ray["amplitude"] = np.abs(gains) * np.sqrt(snrs[..., [rank]] / config.num_paths)
            ray["phase"], ray["per_antenna"] = np.angle(gains) / (2 * np.pi), sine / 2
        self.rays = rays.reshape(-1, config.num_paths)

    def at(self, slot: int, links: Array) -> Array:
        """Add up these links' rays."""
        sizes = (self._config.num_subbands, self._config.num_antennas)
        return sum_selected_rays(self.rays, links, slot, *sizes)


def attach_users(config: MultiCellConfig, candidates: Iterable[tuple[Any, Array]]) -> list[Array]:
    """Give each candidate to its strongest cell unless that is full, until all cells are.

    A candidate is any value that identifies it, and its (cells,) gains. Returns both, stacked in
    the order of the cells.
    """
    members: list[list[tuple[Any, Array]]] = [[] for _ in range(config.num_cells)]
    vacancies = config.num_cells * config.num_users
    for candidate in candidates:
        if len(cell := members[candidate[1].argmax()]) < config.num_users:
            cell.append(candidate)
            if not (vacancies := vacancies - 1):
                break
    return [np.array(column) for column in zip(*(m for c in members for m in c), strict=True)]


def _draw_candidates(
    config: MultiCellConfig, rng: np.random.Generator
) -> Iterator[tuple[complex, Array]]:
    layout = config.layout
    while True:
        positions_m = layout.draw_positions(256, config.min_distance_m, rng)
        distances_m, directions = layout.find_polar_coordinates(positions_m)
        shadowing_db = rng.normal(0, config.shadowing_db, (len(positions_m), config.num_sites))
        off_boresight = np.degrees(directions) / _BEAMWIDTH_DEG
        attenuation_db = np.minimum(12 * off_boresight**2, _MAX_ATTENUATION_DB)
        gains_db = shadowing_db.repeat(CELLS_PER_SITE, axis=1) - attenuation_db
        yield from zip(positions_m, compute_snrs(config, distances_m, gains_db), strict=True)
