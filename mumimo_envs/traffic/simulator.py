"""The traffic simulator: the order of events in a slot."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.channels.csi import BaseStationCsi
from mumimo_envs.compiled import kernel
from mumimo_envs.core import spaces
from mumimo_envs.core.components import make_component
from mumimo_envs.core.simulator import Service, Simulator
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.traces import Histogram
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.downlink import (
    PRECODERS,
    RECEIVED_POWERS,
    Precoder,
    fill_received_powers,
    stack_layers,
)
from mumimo_envs.traffic.arrivals import Arrivals
from mumimo_envs.traffic.channel import CHANNEL_SOURCES, WidebandSource
from mumimo_envs.traffic.config import LINK_KEYS, WINDOW_SLOTS, TrafficConfig
from mumimo_envs.traffic.links import STATE_KEYS, Links
from mumimo_envs.traffic.queues import QUEUE_KEYS, Queues
from mumimo_envs.traffic.reward import REWARDS, timely_throughput
from mumimo_envs.traffic.scores import SCORE_KEYS, Scores
from mumimo_envs.traffic.trace import count_delays, trace_blocks


class TrafficSimulator(Simulator[TrafficConfig]):
    """Downlink scheduling of users on subbands, with queues, deadlines and stale channel estimates.

    Action: for each user, a bit for each subband and then any index into `backoff_levels_db`.
    Observation: only what the station knows, so a block's fate shows when its acknowledgement does.
    Reward: the size of the packets done in this slot, in bit/s/Hz. docs/reference/traffic.md gives
    the model and every key.
    """

    default_reward = timely_throughput
    named_rewards = REWARDS

    def __init__(
        self, config: TrafficConfig, rows: int, source: WidebandSource | None = None
    ) -> None:
        """`source` is one of this package's own, in place of `config.channel_model`."""
        super().__init__(config, rows)
        self._source: WidebandSource = source or make_component(
            config.channel_model, CHANNEL_SOURCES, "channel model", ["reset", "at"]
        )
        self._precoder: Precoder = make_component(
            config.precoder, PRECODERS, "precoder", ["__call__"]
        )
        self._csi = BaseStationCsi(config.csi_predictor, config.csi_error_db)
        self._arrivals = Arrivals(config)
        self._shape = (rows, config.num_users, config.num_subbands, config.num_antennas)
        self._frame, self._powers = config.tdd_frame, np.zeros(self._shape[:3], RECEIVED_POWERS)
        self._omitted_keys = () if config.has_link_state else LINK_KEYS
        self._request_choices = np.full(config.num_users * config.num_subbands, 2)
        self._backoff_levels_db = np.array(config.backoff_levels_db or ())

    def observation_spaces(self) -> dict[str, Box]:
        _, users, subbands, antennas = self._shape
        max_offset_db = np.float32(max(self.config.max_offset_db, 1))
        boxes = {key: spaces.magnitudes(users) for key in (*QUEUE_KEYS, *STATE_KEYS)} | {
            "channel": Box(-1e30, 1e30, (users, subbands, 2 * antennas), np.float32),
            "csi_age": spaces.magnitudes(1),
            "data_symbols": spaces.magnitudes(1),
            "eligible": spaces.fractions(users),
            "offset_db": Box(-max_offset_db, max_offset_db, (users,), np.float32),
        }
        return {key: box for key, box in boxes.items() if key not in self._omitted_keys}

    def blank_info(self) -> Arrays:
        per_user = {key: np.zeros(self._shape[:2]) for key in ("timely_bits", "lost_bits")}
        return {key: np.zeros(self.rows) for key in SCORE_KEYS} | per_user

    def start(self, episodes: Sequence[Episode]) -> None:
        config, budgets = self.config, self._arrivals.budgets
        self._source.reset(config, Streams.of(episodes, "channel"))
        self._csi.reset(Streams.of(episodes, "noise"))
        self._arrivals.reset(Streams.of(episodes, "traffic"))
        self._links = Links(config, Streams.of(episodes, "blocks"))
        self._queues = Queues(config, self.rows, budgets)
        self._scores = Scores(config, self.rows, int(budgets.max()))
        self._served, self._failed = (
            np.zeros(self._shape[:3], bool),
            np.zeros(self._shape[:2], bool),
        )
        self._open_slot(0)

    def advance(self) -> None:
        config = self.config
        since = self.steps % config.csi_period
        if since == 0:
            everyone = np.ones_like(self.eligible)
            self._csi.sound_channel(self._get_channel(self.steps - config.csi_delay, everyone))
        self._measured = self.steps - since - config.csi_delay
        self._estimate = self._csi.estimate((self.steps - self._measured) / config.csi_period)

    def observe(self) -> Arrays:
        symbols = self._frame.get_data_symbols(self.steps)
        observation = dict(
            zip(QUEUE_KEYS, self._queues.observed.copy(), strict=True),
            channel=self._estimate.view(np.float32).copy(),
            csi_age=np.full((self.rows, 1), self.steps - self._measured, dtype=np.float32),
            data_symbols=np.full((self.rows, 1), symbols, dtype=np.float32),
            **{key: self._links.state[key].astype(np.float32) for key in STATE_KEYS},
        )
        for key in self._omitted_keys:
            del observation[key]
        return observation

    def admit(self, action: Array) -> tuple[Array, Array]:
        """The (rows, users, subbands) mask. It keeps each user's backoff for `serve`."""
        rows, users, subbands, _ = self._shape
        table, self._backoff_db = action.reshape(rows, users, -1), np.zeros((rows, users))
        if table.shape[2] > subbands:
            indices, levels = table[..., -1].astype(np.float64), self._backoff_levels_db
            if (invalid := _read_backoffs(indices, levels, self._backoff_db)) >= 0:
                raise MumimoError(
                    f"Each backoff index in an action must be from 0 to {len(levels) - 1}, but "
                    f"user {invalid % users} has {table[..., -1].flat[invalid]}."
                )
        requests = np.empty((rows, users, subbands))
        requests[:] = table[..., :subbands]  # An action that only picks users asks for all.
        granted, violation = self.grant(requests.reshape(rows, -1), self._request_choices)
        return granted.reshape(requests.shape), violation

    def serve(self, action: Array) -> Service:
        slot, queues, scores = self.steps, self._queues, self._scores
        scheduled = np.logical_or.reduce(action, axis=2)
        if self._frame.get_data_symbols(slot):
            self._transmit(action, self._get_channel(slot, scheduled))
        sent = self._links.send(slot, action, self._backoff_db, self._powers, queues, scores)
        delivered, timely, lost = queues.close_slot(slot, sent, scores)
        info = self._report(timely, lost)
        self._served, self._sent, self._failed = action, sent, sent["failed"]
        acknowledged = self._open_slot(slot + 1)
        per_bit = 1 / self.config.slot_hertz_seconds
        return Service(scheduled, acknowledged * per_bit, delivered * per_bit, info)

    def _transmit(self, served: Array, channel: Array) -> tuple[Array, Array]:
        """Precode, and fill in what served users receive. Returns the layers' users and beams."""
        members, channels = stack_layers(self._estimate, served, self._limit)
        beams = np.asarray(self._precoder(channels))
        if beams.shape != channels.shape:
            raise MumimoError(
                "The precoder must return (rows, subbands, layers, antennas) = "
                f"{channels.shape}, not {beams.shape}."
            )
        fill_received_powers(self._estimate, channel, members, beams, self._powers)
        return members, beams

    def _report(self, timely_bits: Array, lost_bits: Array) -> Arrays:
        """The slot's `info`, before the next slot's packets arrive."""
        return self._scores.report(timely_bits, lost_bits)

    def _open_slot(self, slot: int) -> Array:
        """Acknowledgements and new packets arrive. Returns the bits acknowledged."""
        if slot % WINDOW_SLOTS == 0:
            self._queues.queue_arrivals(self._arrivals.draw_window(slot))
        self.eligible = self._queues.open_slot(slot, self._scores)
        return self._links.acknowledge(slot)

    def _get_channel(self, slot: int, users: Array) -> Array:
        channel = np.ascontiguousarray(self._source.at(slot, users), dtype=np.complex64)
        if channel.shape != self._shape:
            raise MumimoError(
                "The channel model must return (rows, users, subbands, antennas) = "
                f"{self._shape}, not {channel.shape}."
            )
        return channel

    def trace_state(self) -> Arrays:
        return {"queue_bits": self._queues.observed[QUEUE_KEYS.index("queue_bits")]}

    def trace_service(self, service: Service) -> Arrays:
        packets = {key: service.info[key] for key in ("timely_bits", "lost_bits")}
        return trace_blocks(self._served, self._powers, self._sent) | packets

    def read_histograms(self) -> dict[str, Histogram]:
        scores, budgets, slot_ms = self._scores, self._arrivals.budgets, self.config.slot_ms
        return {"packet_delay_ms": count_delays(scores.delays, scores.users, budgets, slot_ms)}

    def draw(self, row: int) -> Array:
        from mumimo_envs.traffic.picture import draw_slot

        queues = dict(zip(QUEUE_KEYS, self._queues.observed[:, row], strict=True))
        totals = self._scores.users[row]
        return draw_slot(
            self.config, self.steps, self._served[row], self._failed[row], queues, totals
        )


@kernel
def _read_backoffs(indices: Array, levels_db: Array, backoff_db: Array) -> int:
    """Look up each (rows, users) index. Returns the flat position of an invalid one, or −1."""
    row_count, users = indices.shape
    for row in range(row_count):
        for user in range(users):
            index = indices[row, user]
            if not (0 <= index < len(levels_db) and index == np.floor(index)):
                return row * users + user
            backoff_db[row, user] = levels_db[int(index)]
    return -1
