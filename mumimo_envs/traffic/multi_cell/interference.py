"""The power that each user receives from the other cells."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.downlink import inner
from mumimo_envs.phy.lanes import pad_to_lanes
from mumimo_envs.traffic.multi_cell.channel import NetworkSource
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig

#: With the default array, so many links' channels stay in a core's cache until they are used.
_LINKS_PER_CALL = 256


class NetworkChannels:
    """A `WidebandSource` of each cell's own users, which also computes their interference.

    Its rows are cells. Only served users' channels from transmitting cells are ever computed.
    """

    def __init__(self, source: NetworkSource) -> None:
        self._source = source

    def reset(self, config: MultiCellConfig, streams: Streams) -> None:
        """Drop each network's users, and select the cells whose beams each of them receives."""
        self._config, cell_count = config, config.num_cells
        network_streams = Streams(streams.generators[::cell_count], streams.split)
        self.drop = self._source.drop_users(config, network_streams)
        snrs = np.array(self.drop.snrs, dtype=np.float64)
        shape = (network_streams.rows, cell_count * config.num_users, cell_count)
        if snrs.shape != shape or not ((snrs >= 0) & (snrs < 1e36)).all():
            raise MumimoError(
                f"The channel model's drop_users must return snrs from 0 to 1e36, of shape "
                f"(networks, users, cells) = {shape}. Their shape is {snrs.shape}."
            )
        is_own = np.eye(cell_count, dtype=np.bool_).repeat(config.num_users, axis=0)
        ranking = np.where(is_own, -np.inf, -snrs).argsort(axis=2, kind="stable")
        cells = ranking[..., : config.links_per_user]
        self._source.select_links(cells.copy())
        np.put_along_axis(snrs, cells, 0, axis=2)
        self._weak_snrs = snrs
        #: (all users, links): the row of each link's cell.
        first_rows = cell_count * np.arange(len(snrs))[:, None, None]
        self._link_rows = (cells + first_rows).reshape(-1, config.links_per_user)
        sizes = (config.num_users, config.num_subbands, config.num_antennas)
        self._own_channels = np.zeros((streams.rows, *sizes), np.complex64)

    def at(self, slot: int, users: Array) -> Array:
        """The channels from these users' own cells. The array is reused by the next call."""
        links = np.flatnonzero(users) * self._config.links_per_user
        self._own_channels[users] = self._get_channels(slot, links)
        return self._own_channels

    def compute_interference(self, slot: int, served: Array, members: Array, beams: Array) -> Array:
        """Return Σ |hᴴw|²/n over the other cells' n unit-norm beams w, in noise powers.

        Args:
            served: (cell rows, users, subbands) mask. The result has this shape, and is valid
                where the mask is set.
            members, beams: Each cell's layers, as from `stack_layers` and the precoder.
        """
        config, by_user = self._config, served.reshape(-1, served.shape[2])
        if config.links_per_user < config.num_cells:
            activity = (members[..., 0] >= 0).reshape(len(self._weak_snrs), config.num_cells, -1)
            powers = (self._weak_snrs @ activity.astype(np.float64)).reshape(by_user.shape)
        else:
            powers = np.zeros(by_user.shape)
        beams, scales = pad_to_lanes(beams), np.empty(members.shape)
        links = np.empty(self._link_rows.size, np.int64)
        link_count = _select_links(self._link_rows, by_user, members, beams, scales, links)
        for start in range(0, link_count, _LINKS_PER_CALL):
            chunk = links[start : min(start + _LINKS_PER_CALL, link_count)]
            channels = pad_to_lanes(self._get_channels(slot, chunk))
            _add_beam_powers(channels, chunk, self._link_rows, by_user, beams, scales, powers)
        if not powers.max() < 1e36:
            raise MumimoError("The channel model gave a NaN, or an amplitude above 1e18.")
        return powers.reshape(served.shape)

    def _get_channels(self, slot: int, links: Array) -> Array:
        channels = np.asarray(self._source.at(slot, links.copy()))
        shape = (len(links), self._config.num_subbands, self._config.num_antennas)
        if channels.shape != shape:
            raise MumimoError(
                f"The channel model must return (links, subbands, antennas) = {shape}, not "
                f"{channels.shape}."
            )
        return channels


@kernel
def _select_links(
    link_rows: Array, served: Array, members: Array, beams: Array, scales: Array, links: Array
) -> int:
    """List the links to a served user from another cell that transmits, and return their count.

    `scales` gets the factor that gives each beam its share of the power, or −1 if it is unused.
    """
    row_count, subbands, layers = members.shape
    is_transmitting = np.empty(row_count, np.bool_)
    for row in range(row_count):
        is_transmitting[row] = False
        for b in range(subbands):
            count = 0
            for layer in range(layers):
                count += members[row, b, layer] >= 0
                scales[row, b, layer] = -1
            for layer in range(count):
                norm = inner(beams, (row, b, layer), beams, (row, b, layer))[0]
                scales[row, b, layer] = 1.0 / norm / count if norm else 0.0
                is_transmitting[row] = True
    (users, links_per_user), link_count = link_rows.shape, 0
    for user in range(users):
        is_served = False
        for b in range(subbands):
            is_served |= served[user, b]
        for rank in range(1, links_per_user * is_served):
            links[link_count] = user * links_per_user + rank
            link_count += is_transmitting[link_rows[user, rank]]
    return link_count


@kernel
def _add_beam_powers(
    channels: Array,
    links: Array,
    link_rows: Array,
    served: Array,
    beams: Array,
    scales: Array,
    powers: Array,
) -> None:
    _, subbands, layers = scales.shape
    for n in range(len(links)):
        user, rank = divmod(links[n], link_rows.shape[1])
        row = link_rows[user, rank]
        for b in range(subbands):
            for layer in range(layers * served[user, b]):
                scale = scales[row, b, layer]
                if scale < 0:
                    break
                x, y = inner(channels, (n, b), beams, (row, b, layer))
                powers[user, b] += (np.float64(x) ** 2 + np.float64(y) ** 2) * scale
