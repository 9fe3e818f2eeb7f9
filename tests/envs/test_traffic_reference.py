"""The traffic simulator against a plain version, slot by slot."""

import math

import gymnasium as gym
import numpy as np
import pytest

from mumimo_envs.arrays import as_complex
from mumimo_envs.core.streams import Episode
from mumimo_envs.traffic.config import LINK_KEYS
from reference import traffic as plain
from support import TRAFFIC, TRAFFIC_V1, draw_complex_normal

USERS, SUBBANDS, ANTENNAS, LAYERS, DELAY = 6, 3, 5, 3, 2
SLOTS = 300  # Past the first window of arrivals.


class Listed:
    """Hands over all its packets at once."""

    def __init__(self, delay_budget_ms, seed):
        rng, count = np.random.default_rng(seed), 220
        self.delay_budget_ms = delay_budget_ms
        self.times_ms = np.sort(rng.uniform(0, SLOTS / 2, count))
        self.users = rng.integers(USERS // 2, size=count)
        self.bits = np.rint(10 ** rng.uniform(2, 4.6, count)).astype(int)

    def reset(self, config, users, offered_mbps, rng):
        pass

    def packets(self, start_ms, end_ms):
        return ([], [], []) if start_ms else (self.users, self.times_ms, self.bits)


class Drifting:
    def __init__(self):
        rng = np.random.default_rng(0)
        steps = draw_complex_normal(rng, SLOTS + DELAY, USERS, SUBBANDS, ANTENNAS)
        steps[1:] *= 0.06
        self.channels = steps.cumsum(axis=0) * np.geomspace(0.4, 30, USERS)[:, None, None]

    def reset(self, config, streams):
        pass

    def at(self, slot, users):
        return np.where(users[..., None, None], self.channels[slot + DELAY], np.nan)


CASES = {
    "version 0": (TRAFFIC, {"ack_delay": 1}),
    "version 1": (TRAFFIC_V1, {"csi_error_db": -20, "warmup_ms": 20.2}),
    "late uplink": (TRAFFIC_V1, {"precoder": "mrt", "tdd_pattern": "UDDDDDSU", "ack_delay": 2}),
    "no uplink": (TRAFFIC_V1, {"precoder": "rzf", "tdd_pattern": "DS", "ack_delay": 3}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_plain_version_agrees_in_every_slot(case):
    (env_id, options), kinds, source = CASES[case], [Listed(4, 1), Listed(12.5, 2)], Drifting()
    sizes = {"num_users": USERS, "num_subbands": SUBBANDS, "num_antennas": ANTENNAS}
    components = {"traffic": kinds, "channel_model": source, "max_layers": LAYERS}
    timing = {"horizon": SLOTS, "csi_period": 5, "csi_error_db": None, "warmup_ms": 0}
    env = gym.make(env_id, **sizes, **components, **timing | options)
    config, rng = env.unwrapped.config, np.random.default_rng(3)
    cell, levels_db = plain.Cell([8, 25] * 3, config), np.array(config.backoff_levels_db or [0])
    draws, hertz_seconds = (
        Episode(7).generator("blocks"),
        plain.SLOT_S * plain.SUBBAND_HZ * SUBBANDS,
    )
    env.unwrapped.set_tracing(True)
    observation, _ = env.reset(seed=7)
    for slot in range(SLOTS):
        arrivals = [
            (2 * user + index, bits)
            for index, kind in enumerate(kinds)
            for user, time_ms, bits in zip(kind.users, kind.times_ms, kind.bits, strict=True)
            if math.ceil(time_ms / 0.5) == slot
        ]
        observed = cell.open(arrivals)
        observed["last_rate"] = observed.pop("acknowledged") / hertz_seconds
        observed["csi_age"] = [DELAY + slot % 5]
        assert observed.keys() - observation.keys() == set(LINK_KEYS if env_id == TRAFFIC else ())
        for key in observed.keys() & observation.keys():
            assert np.allclose(observation[key], observed[key], 1e-6, 1e-6), (key, slot)
        estimate = as_complex(observation["channel"])
        if config.csi_error_db is None:
            assert (estimate == source.channels[slot - slot % 5].astype(np.complex64)).all()

        asked = rng.random((USERS, SUBBANDS)).argsort(axis=0) < rng.integers(4, size=SUBBANDS)
        levels = rng.integers(len(levels_db), size=USERS)
        # One cell has no neighbours, so their interference is put where they would add it.
        other_cells = rng.exponential(size=asked.shape) * (case == "no uplink")
        env.unwrapped._simulator._powers["other_cells"] = other_cells
        action = asked if env_id == TRAFFIC else np.column_stack([asked, levels])
        observation, reward, _, _, info = env.step(action.ravel())
        served = asked & np.array(observed["eligible"])[:, None]
        channel = source.channels[slot + DELAY]
        delivered, timely, lost = cell.send(
            served, levels_db[levels], estimate, channel, other_cells, draws.random(USERS)
        )
        expected = cell.scores() | {
            "rates": delivered / hertz_seconds,
            "timely_bits": timely,
            "lost_bits": lost,
            "scheduled": served.any(axis=1),
            "layers": served.sum() / SUBBANDS,
            "arrived_bits": sum(bits for _, bits in arrivals),
        }
        for key, values in expected.items():
            assert np.allclose(info[key], values, rtol=1e-9), (key, slot)
        assert reward == pytest.approx(timely.sum() / hertz_seconds)
        columns = {"rate": expected["rates"], "subbands": served.sum(axis=1)} | observed | expected
        for key, (values,) in env.unwrapped.pop_trace()[0].items():
            column = columns[key] if key in columns else cell.trace[key]
            assert np.allclose(values, column, 1e-6, 1e-3 * ("db" in key), True), (key, slot)
    packets = [packet for packets in cell.list_counted_packets() for packet in packets]
    delays_ms, (counts,) = env.unwrapped.read_histograms()["packet_delay_ms"]
    expected_ms = [p.delay / 2 if p.delivered == p.size else math.inf for p in packets]
    assert delays_ms.repeat(counts).tolist() == sorted(expected_ms)
    # Every branch was taken.
    assert 0.1 < info["lost_share"] < 0.9 and 0.05 < info["block_errors"] < 0.6
    events = ["lowered", "returned"] if env_id == TRAFFIC else cell.events
    assert all(cell.events[event] for event in events), cell.events
