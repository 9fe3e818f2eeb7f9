"""A network's 3GPP TR 38.901 channels from Sionna, with the wrap-around of `Layout`.

A user's channels from all cells are one call with the user's own seed. It runs for one instant to
find the strongest cell, and for the whole episode only if that cell has room for the user.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.core.streams import Streams
from mumimo_envs.traffic import tr38901
from mumimo_envs.traffic.multi_cell.channel import Drop, attach_users
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.multi_cell.layout import CELLS_PER_SITE

_USER = np.dtype([("position_m", np.complex128), ("seed", np.int64)])


class UrbanMacro(tr38901.UrbanMacro):
    """A `NetworkSource` of urban macro cells, each with the single cell's transmit power."""

    def drop_users(self, config: MultiCellConfig, streams: Streams) -> Drop:
        """Draw users until each cell is the strongest for `num_users` of them."""
        self._config, self._radio = config, self._plan_samples(config, config.num_cells)
        self._scale = self._compute_power_scale(config, self._radio, [])
        drops = [attach_users(config, self._draw_candidates(rng)) for rng in streams.generators]
        self._users, snrs = map(np.stack, zip(*drops, strict=True))
        return Drop(self._users["position_m"], snrs)

    def select_links(self, cells: Array) -> None:
        """Sample these links over the whole episode."""
        radio, config = self._radio, self._config
        shape = (radio.sample_count, *cells.shape, config.num_subbands, config.num_antennas)
        samples = np.empty(shape, np.complex64)
        for index in np.ndindex(cells.shape[:2]):
            samples[:, *index] = self._sample_user(radio, self._users[index])[:, cells[index]]
        self._samples = samples.reshape(len(samples), -1, *shape[4:])

    def at(self, slot: int, links: Array) -> Array:
        """Interpolate these links."""
        nearest, weights = self._find_taps(slot)
        return tr38901.interpolate(nearest.take(links, axis=1), weights)

    def _draw_candidates(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        config, instant = self._config, replace(self._radio, sample_count=1)
        while True:
            for position_m in config.layout.draw_positions(1, config.min_distance_m, rng):
                user = np.array((position_m, rng.integers(2**63)), _USER)
                yield user, power(self._sample_user(instant, user)).mean(axis=(0, 2, 3))

    def _sample_user(self, radio: tr38901.Radio, user: Array) -> Array:
        """(samples, cells, subbands, antennas), in noise amplitudes."""
        config, position_m, seed = self._config, user["position_m"], int(user["seed"])
        layout, rng = config.layout, np.random.default_rng(seed)
        images_m = position_m - layout.find_offsets(np.asarray(position_m))
        stations = tr38901.BaseStations(
            layout.sites_m.repeat(CELLS_PER_SITE),
            images_m.repeat(CELLS_PER_SITE),
            layout.boresights,
            tilt_distance_m=(config.min_distance_m + config.site_distance_m / 2) / 2,
        )
        velocities = tr38901.draw_velocities(radio, 1, rng)
        topology = tr38901.make_topology(radio, position_m.reshape(1, 1), velocities, rng, stations)
        return tr38901.sample_urban(radio, topology, seed) * np.float32(self._scale**0.5)


class UrbanMicro(UrbanMacro):
    """The same for urban micro cells."""

    model = "UMi"
