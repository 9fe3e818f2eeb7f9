"""The MU-MIMO simulator."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays, power
from mumimo_envs.channels.checks import validate_channel
from mumimo_envs.compiled import kernel, run_over_rows
from mumimo_envs.core import spaces
from mumimo_envs.core.components import make_component
from mumimo_envs.core.simulator import Service, Simulator
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.traces import convert_to_db
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.channels import CHANNEL_SOURCES, ChannelSource
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.mu_mimo.late_csi import LateCsi
from mumimo_envs.mu_mimo.reward import fair_sum_rate
from mumimo_envs.phy.combining import compute_uplink_rates


class MuMimoSimulator(Simulator[MuMimoConfig]):
    """Uplink scheduling in one cell. The action applies to the channel just observed.

    Observation, beside the common keys: `channel` (users, 2·antennas) and `violations` (so far,
    over the horizon). Reward: sum rate × Jain's index, less penalties for too many requests.

    Args:
        config: The system's options.
        rows: The number of parallel episodes.
        source: One of this package's own channel sources, in place of `config.channel_model`.
    """

    default_reward = fair_sum_rate

    def __init__(
        self, config: MuMimoConfig, rows: int, source: ChannelSource | None = None
    ) -> None:
        super().__init__(config, rows)
        self._source: ChannelSource = source or make_component(
            config.channel_model, CHANNEL_SOURCES, "channel model", ["reset", "next"]
        )
        model = config.channel_model
        self._built_in = source is not None or (isinstance(model, str) and model in CHANNEL_SOURCES)
        self._csi = None if config.exact_csi else LateCsi(config)
        self._shape = (rows, config.num_users, config.num_antennas)
        self._channel = np.empty(self._shape, dtype=np.complex64)

    def observation_spaces(self) -> dict[str, Box]:
        channel = spaces.complex_matrix(self.config.num_users, self.config.num_antennas)
        return {"channel": channel, "violations": spaces.fractions(1)}

    def start(self, episodes: Sequence[Episode]) -> None:
        self._source.reset(self.config, Streams.of(episodes, "channel"))
        if self._csi is not None:
            self._csi.reset(Streams.of(episodes, "noise"))

    def advance(self) -> None:
        channel = self._source.next()
        if self._built_in:
            channel = np.ascontiguousarray(channel)
        else:
            axes = "rows, users, antennas"
            channel = validate_channel(channel, self._shape, axes, "channel model")
        self._channel = channel
        self._known = channel if self._csi is None else self._csi.estimate(channel)

    def observe(self) -> Arrays:
        row_count, users, antennas = self._shape
        channel = np.empty((row_count, users, 2 * antennas), dtype=np.float32)
        violations = np.empty((row_count, 1), dtype=np.float32)
        arguments = (self._known, self._violations, self.config.horizon, channel, violations)
        run_over_rows(_fill_observation, row_count, channel.size * 2e-4, *arguments)
        return {"channel": channel, "violations": violations}

    def serve(self, group: Array) -> Service:
        exact = self._csi is None or self.config.beamformer_csi == "exact"
        estimate = None if exact else self._known
        rates = compute_uplink_rates(self._channel, group, self.config.beamformer, estimate)
        return Service(group, rates, rates, {})

    def trace_service(self, service: Service) -> Arrays:
        return {
            "sinr_db": convert_to_db(np.expm1(service.rates * np.log(2)), service.scheduled),
            "channel_gain_db": convert_to_db(power(self._channel).sum(axis=2)),
        }

    def draw(self, row: int) -> Array:
        from mumimo_envs.mu_mimo.picture import draw_cell

        distance_m = getattr(self._source, "distance_m", None)
        return draw_cell(
            self.config,
            self.steps,
            None if distance_m is None else distance_m[row],
            self._channel[row],
            self.last_scheduled[row],
            self.last_rates[row],
            self.total_rates[row],
        )


@kernel
def _fill_observation(
    first: int, last: int, known: Array, counts: Array, horizon: int, channel: Array, share: Array
) -> None:
    """Copy the channel out and check it in the same pass, which makes the check free."""
    source = known[first:last].reshape(-1).view(np.float32)
    target = channel[first:last].reshape(-1)
    wild = 0
    for i in range(len(source)):
        target[i] = source[i]
        wild += not abs(source[i]) < np.float32(1e18)
    if wild:
        raise MumimoError("The channel model gave a NaN, or an amplitude above 1e18.")
    for row in range(first, last):
        share[row, 0] = counts[row] / horizon
