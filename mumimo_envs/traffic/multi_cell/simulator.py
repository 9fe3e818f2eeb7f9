"""The traffic simulator with a row for each cell, and interference between a network's rows."""

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.components import make_component
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.multi_cell.interference import NetworkChannels
from mumimo_envs.traffic.multi_cell.system import NETWORK_SOURCES
from mumimo_envs.traffic.simulator import TrafficSimulator


class MultiCellSimulator(TrafficSimulator):
    """Downlink scheduling in a network of cells, each of which knows only its own users.

    Each cell has the action, the observation and the reward of `TrafficSimulator`.
    docs/reference/multi-cell.md gives the model.
    """

    config: MultiCellConfig

    def __init__(self, config: MultiCellConfig, rows: int) -> None:
        methods = ["drop_users", "select_links", "at"]
        source = make_component(config.channel_model, NETWORK_SOURCES, "channel model", methods)
        self._channels = NetworkChannels(source)
        super().__init__(config, rows, self._channels)  # type: ignore[arg-type]

    def _transmit(self, served: Array, channel: Array) -> tuple[Array, Array]:
        layers = super()._transmit(served, channel)
        if self.config.inter_cell_interference:
            powers = self._channels.compute_interference(self.steps, served, *layers)
            self._powers["other_cells"] = powers
        return layers

    def _report(self, timely_bits: Array, lost_bits: Array) -> Arrays:
        self._pooled_info = self._scores.pool_rows(self.config.num_cells)
        return super()._report(timely_bits, lost_bits)

    def pool_info(self) -> Arrays:
        return self._pooled_info

    def draw(self, row: int) -> Array:
        from mumimo_envs.traffic.multi_cell.picture import draw_network

        cell_count = self.config.num_cells
        cells, positions_m = slice(row, row + cell_count), self._channels.drop.positions_m
        state = (self._served[cells], self._failed[cells], self._scores.users[cells])
        return draw_network(self.config, self.steps, positions_m[row // cell_count], *state)
