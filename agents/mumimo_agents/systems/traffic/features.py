"""Each user's situation as a few numbers, and the way from a few terms to an action.

`slack-aware` and `gnn` read the same features and set the same terms of the same search. They
differ only in how they get from the one to the other.
"""

from typing import Any

import numpy as np

from mumimo_agents.systems.traffic.channel_statistics import ChannelStatistics
from mumimo_agents.systems.traffic.planning import SlotPlanner
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.phy.link_adaptation import EFFICIENCY
from mumimo_envs.phy.series import log
from mumimo_envs.phy.subband_search import Leakage
from mumimo_envs.traffic.config import ENDLESS_SLACK, TrafficConfig

#: Each is centred, of about unit size and bounded. They are 0 for a user with no bits. A packet's
#: need is the D slots that it would take with the cell to itself, and its pace is need over those
#: that are left.
BASIC_FEATURES: tuple[str, ...] = (
    "slack",  # ln of the slots left over the budget.
    "last_try",  # Whether a block that fails now cannot be sent again.
    "second_last_try",
    "next_sounding",  # The slots until fresh CSI, over the slack.
    "rate",  # ln of the bits a symbol on a shared subband.
    "need",  # ln need.
    "pace",  # ln pace. The packet is hopeless from about +1.5.
    "ahead",  # ln(the need of all packets that are due no later, over the slack).
    "crowding",  # ln of the others' paces, each weighted by its overlap with this user.
    "leakage",  # ln(1 + the interference that a stale estimate usually brings).
    "staleness",  # How much more of it there is in this slot.
    "drift",  # ln of how much the estimate changes at each sounding.
    "age",  # How far the sounding period has run.
    "offset",  # All that link adaptation takes off the SINR of a shared subband.
    "mismatch",  # How far this slot's leakage exceeds what the offset allows for.
    "failures",  # How often the user's recent blocks failed.
    "load",  # ln of the sum of all paces.
    "usual_load",  # Its running mean.
    "slack_by_load",
    "rate_by_load",
)
#: These follow where the config `has_link_state`.
LINK_FEATURES = (
    "retransmission",  # Whether a block waits.
    "retransmission_size",  # ln of the D slots that its bits would take with the cell to itself.
    "measured_leakage",  # ln(1 + the leakage that link adaptation expects on a shared subband).
    "interference",  # ln(1 + that from other cells).
    "special_slot",  # The share of a D slot's symbols that this slot lacks.
    "retry_delay",  # ln of the slots until a failure can be sent again, over `ack_delay`.
)
#: Steps in the oldest packet's age: whether it is under 4 slots, and under 8. A weighted sum needs
#: them to apply an MCS backoff early and none later. A network derives them from `slack`.
STEP_FEATURES = ("first_4_slots", "first_8_slots")
FEATURES = (*BASIC_FEATURES, *LINK_FEATURES, *STEP_FEATURES)
#: What the search is told of each user, as logarithms. See `TrafficFeatures.act`.
TERMS = (
    *("weight", "give_up", "headroom", "backoff", "risk", "edge", "leakage"),
    *("redundancy", "mcs_backoff"),
)

_f = np.float32
_TOP_RATE = _f(EFFICIENCY[-1])
_DB_PER_BACKOFF_TERM = 3
#: The share of a waiting block's bits that counts in its packet's need.
_TYPICAL_REDUNDANCY = 0.3


class TrafficFeatures:
    """Follows a batch of episodes. Call `read` and then `act` in every slot."""

    def __init__(self, config: TrafficConfig, row_count: int) -> None:
        self._config, self.statistics = config, ChannelStatistics(config, row_count)
        error = config.csi_error
        timing = (config.csi_period, config.csi_delay, config.ack_delay)
        sizes = (config.num_antennas, config.subband_symbols * config.num_subbands)
        self._constants = tuple(map(_f, (*timing, *sizes, error / (1 + error))))
        # The last offset and the running share of failures, and the running load.
        self._links = np.zeros((2, row_count, config.num_users), _f)
        self._links[1] = config.target_block_errors
        self._mean_load = np.zeros(row_count, _f)

    @staticmethod
    def memory_bytes(config: TrafficConfig, rows: int) -> int:
        """Copies of the channel, covariances, and a few arrays over pairs of users."""
        antennas, users = config.num_antennas, config.num_users
        return 32 * rows * users * (antennas * (config.num_subbands + antennas) + users + 32)

    def read(self, observation: Arrays) -> Array:
        """(rows, FEATURES, users) float32."""
        stats = self.statistics
        stats.update(observation)
        planner = self._planner = SlotPlanner(self._config, observation)
        row_count, users = stats.snr.shape
        features = np.zeros((row_count, len(FEATURES), users), _f)
        # The floor and the scale of the leakage that is expected at this age of the CSI.
        self._stale_leakage = np.zeros((2, row_count, users), _f)
        keys = ("queue_bits", "head_wait", "head_slack", "offset_db", "csi_age")
        inputs: Any = (
            *(observation[key] for key in keys),
            planner.estimate_remaining_bits(_TYPICAL_REDUNDANCY),
            planner.count_slots_left(),
            *(planner.retransmission_bits, planner.gain, planner.leakage, planner.interference),
            *(stats.snr, stats.prediction_error, stats.overlap),
            *(planner.retry_delay, planner.data_symbols / self._config.subband_symbols),
        )
        state: Any = (self._constants, self._links, self._mean_load, features, self._stale_leakage)
        _describe(*inputs, *state)
        return features

    def act(self, terms: Array) -> Array:
        """The (rows, users, entries) action in the slot just read, for (rows, TERMS, users) terms.

        A user's weight is exp(weight) / (1 + exp(8·give_up)), and its MCS backoff is the level
        nearest to 3·mcs_backoff dB. The other terms scale its queue, the SINR that the search
        expects, the fields of `Leakage`, and the bits of a waiting block.
        """
        factors = np.exp(terms.clip(-20, 20).swapaxes(0, 1), dtype=_f, order="C")
        weight, give_up, headroom, backoff, risk, edge, leakage, redundancy, _ = factors
        floor, scale = leakage * self._stale_leakage
        return self._planner.make_action(
            weight / (1 + np.minimum(give_up, 10) ** 8),
            headroom=headroom,
            redundancy=redundancy,
            gap=1 / backoff,
            backoff_db=_DB_PER_BACKOFF_TERM * terms[:, -1],
            limit=self._config.user_limit,
            stale_leakage=Leakage(floor, scale, self.statistics.overlap, risk, edge),
        )


@inline
def clip_value(value: float, low: float, high: Any) -> np.float32:
    return _f(min(max(value, low), high))


@inline
def _compute_rate(sinr: float) -> np.float32:
    return clip_value(log(1 + sinr) / np.log(2), 0.01, _TOP_RATE)


@kernel
def _describe(
    queue_bits: Array,
    head_wait: Array,
    head_slack: Array,
    offset_db: Array,
    csi_age: Array,
    remaining_bits: Array,
    slots_left: Array,
    retransmission_bits: Array,
    gain: Array,
    measured_leakage: Array,
    interference: Array,
    snr: Array,
    prediction_error: Array,
    overlap: Array,
    retry_delay: int,
    symbol_share: float,
    constants: tuple[float, ...],
    links: Array,
    mean_load: Array,
    features: Array,
    stale_leakage: Array,
) -> None:
    period, delay, ack_delay, antennas, slot_symbols, error = constants
    row_count, users = snr.shape
    last_offset_db, failures = links[0], links[1]
    waiting, need, pace = np.empty(users, np.uint32), np.empty(users, _f), np.empty(users, _f)
    alone_bits = np.empty(users, _f)
    for row in range(row_count):
        count, paces = 0, 0.0
        for k in range(users):
            # An acknowledgement shows as a change of the offset, which rises on a failure.
            if offset_db[row, k] != last_offset_db[row, k]:
                failed = 1.0 if offset_db[row, k] > last_offset_db[row, k] else 0.0
                failures[row, k] += 0.1 * (failed - failures[row, k])
            last_offset_db[row, k] = offset_db[row, k]
            if queue_bits[row, k] > 0:
                alone_bits[k] = _compute_rate(snr[row, k] * gain[row, k] / 1.5) * slot_symbols
                need[k] = remaining_bits[row, k] / alone_bits[k]
                if head_slack[row, k] >= ENDLESS_SLACK:  # It takes what the others leave.
                    need[k] = 0
                pace[k] = need[k] / max(slots_left[row, k], _f(0.1))
                paces += min(pace[k], 1)
                waiting[count] = k
                count += 1
        # Hopeless packets add to the load, and load makes the rule give up. Deep in overload that
        # would feed on itself, so this feature and its running mean have low ceilings.
        load, age = clip_value(log(paces + 0.3) - 0.5, -2, 1), csi_age[row, 0]
        mean_load[row] += 0.02 * (load - mean_load[row])
        for k in waiting[:count]:
            slack, ahead, crowding = head_slack[row, k], 0.0, 0.0
            for other in waiting[:count]:
                ahead += need[other] * (head_slack[row, other] <= slack) * (pace[other] < 1)
                crowding += overlap[row, k, other] * min(pace[other], 1) * (other != k)
            # The surprise holds the errors of two soundings and one period's drift, which grows
            # with the square of time until nothing is left of the channel.
            drift = max(prediction_error[row, k] - 2 * error, 0.2 * prediction_error[row, k])
            antenna_snr = snr[row, k] / antennas
            floor, scale = antenna_snr * error, antenna_snr * min(drift * (age / period) ** 2, 1)
            stale_leakage[0, row, k], stale_leakage[1, row, k] = floor, scale
            typical = log(1 + floor + antenna_snr * min(drift * (delay / period + 0.5) ** 2, 1))
            leaked = 1 + measured_leakage[row, k] * snr[row, k] * (7 / 8)  # Among eight layers.
            measured = log(leaked) if leaked > 1 else 0.0
            now, offset = log(1 + floor + scale), offset_db[row, k] * (np.log(10) / 10) + measured
            block_need = retransmission_bits[row, k] / alone_bits[k]
            share = clip_value(log(slack / (slack + head_wait[row, k])) + 0.5, -2.5, 0.5)
            rate = log(_compute_rate(snr[row, k] * gain[row, k] / (8 * leaked))) - 1.5
            values = (
                1.5 * share,
                2.0 * (slack <= retry_delay),
                1.0 * (retry_delay < slack <= 2 * retry_delay),
                2.0 * min((period + delay - age) / slack, 1) - 1,
                2.0 * clip_value(rate, -2, 1),
                1.0 * clip_value(log(need[k] + 0.1) - 0.3, -2, 2),
                1.0 * clip_value(log(pace[k] + 0.01) + 1.8, -2, 3),
                1.0 * clip_value(log(ahead / max(slots_left[row, k], _f(0.1)) + 0.05) + 0.5, -2, 2),
                1.0 * clip_value(log(crowding + 0.2) - 0.6, -2, 2),
                0.8 * clip_value(typical - 1, -1, 4),
                2.0 * clip_value(now - typical, -1, 1),
                1.0 * clip_value(log(prediction_error[row, k] + 0.005) + 3.1, -1.5, 3),
                3.0 * ((age - delay + 0.5) / period - 0.5),
                0.8 * clip_value(offset - 1, -2, 4),
                1.0 * clip_value(now - offset, -2, 3),
                6.0 * clip_value(failures[row, k] - 0.1, -1, 0.5),
                2.0 * load,
                3.0 * min(mean_load[row], 0.2),
                3.0 * share * load,
                4.0 * clip_value(rate, -2, 1) * load,
                2.0 * (block_need > 0),
                1.0 * clip_value(log(block_need + 0.02) + 1, -3, 1) * (block_need > 0),
                0.8 * clip_value(measured - 1, -1, 4),
                0.8 * clip_value(log(1 + interference[row, k]), 0, 4),
                3.0 * (1 - symbol_share),
                3.0 * clip_value(log(retry_delay / ack_delay), 0, 1),
                1.0 * (head_wait[row, k] < 4),
                1.0 * (head_wait[row, k] < 8),
            )
            for index, value in enumerate(values):
                features[row, index, k] = value
