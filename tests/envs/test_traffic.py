"""The traffic cell against theory: its channels, its packets, its books and its refusals."""

import pickle
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from scipy import special, stats

from mumimo_agents import Agent, Player
from mumimo_agents.graphs import Graph, GraphWrapper
from mumimo_envs.arrays import as_complex, power
from mumimo_envs.core.json_data import as_json, serialize_fields
from mumimo_envs.core.make import reset_unused_options
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.downlink import zero_forcing
from mumimo_envs.testing import sample_actions
from mumimo_envs.traffic.channel import Rays
from mumimo_envs.traffic.config import LINK_KEYS, TrafficConfig
from mumimo_envs.traffic.generators import Ftp, Xr
from mumimo_envs.wrappers import BinaryAction, PriorityAction
from mumimo_eval import evaluate
from mumimo_eval.scoring.metrics import log_undefined_metrics
from support import TRAFFIC, TRAFFIC_V1, assert_same, draw_complex_normal

SMALL = {"num_users": 6, "num_antennas": 4, "num_subbands": 3}


def collect_channels(slots, **options):
    config, source = TrafficConfig(**options), Rays()
    source.reset(config, Streams.of([Episode(0)], "channel"))
    everyone = np.ones((1, config.num_users), bool)
    return [source.at(slot, everyone)[0].copy() for slot in slots]


def test_rays_have_the_correlations_of_theory():
    ring = {"min_distance_m": 178.4, "cell_radius_m": 178.6, "shadowing_db": 0, "sector_deg": 0}
    sizes = {"num_users": 4000, "num_subbands": 9, "num_antennas": 9}
    before, now = collect_channels([-30, 20], snr_db=0, **ring, **sizes)
    assert power(now).mean() == pytest.approx(1, abs=0.03)
    doppler_hz = 3 / 3.6 * 3.5e9 / 3e8
    over_time = special.j0(2 * np.pi * doppler_hz * 50 * 0.5e-3)
    assert np.mean(now * before.conj()) == pytest.approx(over_time, abs=0.02)
    over_subbands = 1 / (1 + 2j * np.pi * 4.68e6 * 100e-9)
    assert np.mean(now[:, 1:] * now[:, :-1].conj()) == pytest.approx(over_subbands, abs=0.02)
    over_antennas = stats.laplace(0, np.radians(15) / 2**0.5).expect(
        lambda angle: np.cos(np.pi * np.sin(angle)), lb=-3, ub=3
    )
    assert np.mean(now[..., 1:] * now[..., :-1].conj()) == pytest.approx(over_antennas, abs=0.02)


def test_users_fill_the_sector_and_lose_power_with_distance():
    (h,) = collect_channels([0], num_users=4000, num_paths=1, angle_spread_deg=0, num_subbands=1)
    angle_deg = np.degrees(np.arcsin(np.angle(h[:, 0, 1] / h[:, 0, 0]) / np.pi))
    assert stats.kstest(angle_deg, stats.uniform(-60, 120).cdf).pvalue > 0.01
    rng = np.random.default_rng(0)
    distance_m = np.sqrt(rng.uniform(35**2, 250**2, 4000))
    snr_db = 15 - 35 * np.log10(distance_m / 178.5) + rng.normal(0, 6, 4000)
    faded = 10 ** (snr_db / 10) * rng.exponential(size=4000)
    assert stats.ks_2samp(power(h[:, 0, 0]), faded).pvalue > 0.01


def generate_packets(kind, users, spans):
    kind.reset(TrafficConfig(), users, 15, np.random.default_rng(0))
    chunks = [kind.packets(128 * span, 128 * (span + 1)) for span in range(spans)]
    return map(np.concatenate, zip(*chunks, strict=True))


def test_xr_frames_are_periodic_with_truncated_noise():
    user, time_ms, bits = generate_packets(Xr(), 3, 400)
    assert stats.kstest(bits / 250_000, stats.norm(1, 0.105).cdf).pvalue > 0.01
    user_times = time_ms[user == 1]
    jitter_ms = user_times - np.arange(len(user_times)) * 1000 / 60
    jitter_ms -= jitter_ms.mean()
    assert len(user_times) == pytest.approx(60 * 51.2, abs=2) and np.ptp(jitter_ms) <= 8
    assert stats.kstest(jitter_ms, stats.truncnorm(-2, 2, scale=2).cdf).pvalue > 0.01


def test_ftp_files_are_a_poisson_process_at_the_offered_rate():
    user, time_ms, bits = generate_packets(Ftp(), 3, 2000)
    gaps_ms = np.diff(np.sort(time_ms[user == 2]))
    assert (bits == 4e6).all()
    assert stats.kstest(gaps_ms, stats.expon(scale=4e6 / 15e3).cdf).pvalue > 0.01


def draw_link_options(rng):
    return {
        "tdd_pattern": "".join(rng.permutation([*rng.choice([*"DSU"], rng.integers(6)), "D"])),
        "ack_delay": int(rng.integers(1, 8)),
        "max_transmissions": int(rng.integers(1, 6)),
        "speed_kmh": rng.uniform(0, 30),
        "warmup_ms": rng.uniform(0, 100),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"offered_mbps": 4},
        {"traffic": "ftp", "file_megabytes": 0.001, "offered_mbps": 20, "delay_budget_ms": 20},
        {"traffic": "xr, ftp, full-buffer", "offered_mbps": (9, 9, 0), "file_megabytes": 0.01},
    ],
)
def test_every_bit_is_timely_lost_or_open_under_any_actions(options, seed):
    """Seed 0 has version 0's link, and the others draw theirs."""
    link = draw_link_options(np.random.default_rng([seed, len(str(options))])) if seed else {}
    envs = gym.make_vec(TRAFFIC_V1 if seed else TRAFFIC, 2, **SMALL, **options, **link)
    envs.reset(seed=seed)
    arrived, timely, lost, delivered, acknowledged = np.zeros((5, 2))
    actions = sample_actions(envs.action_space, 420, seed)
    actions[400:] = 0  # Every acknowledgement arrives.
    for action in actions:
        observation, *_, info = envs.step(action)
        arrived += info["arrived_bits"]
        timely += info["timely_bits"].sum(axis=1)
        lost += info["lost_bits"].sum(axis=1)
        delivered += info["sum_rate"] * envs.config.slot_hertz_seconds
        acknowledged += observation["last_rate"].sum(axis=1) * envs.config.slot_hertz_seconds
        assert (arrived == timely + lost + info["open_bits"]).all()
        assert (timely <= delivered + 1e-3).all() and (delivered <= arrived + 1e-3).all()
    assert timely.any() and lost.any()
    np.testing.assert_allclose(acknowledged, delivered, rtol=1e-5)


def test_no_bit_is_stranded_in_a_failed_block():
    """With time to spare, every packet is done and every delivered bit belongs to one."""
    options = {"traffic": Burst(), "speed_kmh": 30, "snr_db": 25, "max_transmissions": 2}
    envs = gym.make_vec(TRAFFIC_V1, 2, warmup_ms=0, **SMALL, **options)
    envs.reset(seed=0)
    infos = [envs.step(action)[4] for action in sample_actions(envs.action_space, 400)]
    delivered = sum(info["sum_rate"] for info in infos) * envs.config.slot_hertz_seconds
    assert (infos[-1]["block_errors"] > 0.1).all() and not infos[-1]["open_bits"].any()
    np.testing.assert_allclose(delivered, 30 * 30_000)


class Burst:
    delay_budget_ms = 1000

    def reset(self, config, users, offered_mbps, rng):
        pass

    def packets(self, start_ms, end_ms):
        return ([], [], []) if start_ms else (np.arange(30) % 6, np.arange(30), np.full(30, 30_000))


#: The sign that makes a higher value the better one.
PACKET_METRIC_SIGNS = {
    **dict.fromkeys(["lost_share", "delay_ms", "delay_p99_ms"], -1),
    **dict.fromkeys(["satisfied_share", "packet_mbps", "packet_mbps_p5"], 1),
}


class Idle(Agent):
    def act(self, observation):
        return np.zeros_like(observation["eligible"])


def evaluate_small(agent, **options):
    return evaluate(TRAFFIC, agent, episodes=2, env_kwargs=SMALL | options)


@pytest.mark.parametrize(
    ("traffic", "options", "budget_ms"),
    [("xr", {}, 10), ("xr,full-buffer", {}, 10), ("ftp", {"file_megabytes": 0.005}, 300)],
)
def test_serving_nobody_scores_worst_on_every_metric(traffic, options, budget_ms):
    options = {"traffic": traffic, "offered_mbps": 1, "horizon": 2 * budget_ms + 200, **options}
    idle, serving = (evaluate_small(agent, **options) for agent in (Idle, "random"))
    expected = {
        "lost_share": 1,
        "block_errors": 1,
        "delay_ms": budget_ms,
        "delay_p99_ms": budget_ms,
    }
    for metric, sign in (PACKET_METRIC_SIGNS | {"block_errors": -1, "reward": 1}).items():
        assert idle[metric].mean == expected.get(metric, 0), metric
        assert sign * serving[metric].mean > sign * idle[metric].mean, metric


@pytest.mark.parametrize(
    "options",
    [
        {"traffic": "ftp", "horizon": 500},
        {"horizon": 14},
        {"horizon": 110, "warmup_ms": 50},
        {"traffic": "full-buffer"},
    ],
)
def test_metrics_are_undefined_without_a_deadline_inside_the_episode(options, caplog):
    options = {"horizon": 20} | options
    log_undefined_metrics.cache_clear()
    result = evaluate_small("random", **options)
    assert all(np.isnan(result[metric].mean) for metric in PACKET_METRIC_SIGNS)
    assert "lost_share" in caplog.text and "no packet's deadline" in caplog.text
    env = gym.make(TRAFFIC, **SMALL, **options)
    env.reset(seed=0)
    info = env.step(np.ones(6))[4]
    assert (info["counted_packets"], info["lost_share"], info["satisfied_share"]) == (0, 1, 0)
    assert info["delay_ms"] >= 10


class Periodic:
    """User 0 gets a packet in each slot, of which the first `oversized_count` cannot be sent."""

    def __init__(self, oversized_count, delay_budget_ms=0.5):
        self.oversized_count, self.delay_budget_ms = oversized_count, delay_budget_ms

    def reset(self, config, users, offered_mbps, rng):
        pass

    def packets(self, start_ms, end_ms):
        slots = np.arange(2 * start_ms, 2 * end_ms)
        return 0 * slots, slots / 2, np.where(slots < self.oversized_count, 10**6, 100)


@pytest.mark.parametrize(("lost_count", "satisfied_share"), [(1, 1), (2, 0)])
def test_satisfaction_counts_packets_and_only_users_who_have_some(lost_count, satisfied_share):
    """199 of 200 is more than 99%, and 198 is not. Full buffers are served, and count nowhere."""
    traffic = [Periodic(lost_count), "full-buffer"]
    env = gym.make(TRAFFIC, traffic=traffic, channel_model=Vanishing(False), **SMALL)
    env.reset(seed=0)
    action = np.zeros((6, 3))
    action[0, 0] = action[1, 1] = 1
    info = [env.step(action)[4] for _ in range(200)][-1]
    lost_bits = lost_count * 10**6
    assert info["rates"][1] > 0 and info["counted_packets"] == 200
    assert info["satisfied_share"] == satisfied_share
    assert info["lost_share"] == pytest.approx(lost_bits / (lost_bits + 100 * (200 - lost_count)))


@pytest.mark.parametrize(
    ("options", "symbols", "data_share"),
    [
        ({}, 1872, 0.8),
        ({"slot_ms": 0.125}, 468, 0.8),
        ({"subband_mhz": 0.36}, 144, 0.8),
        ({"slot_ms": 1, "subband_mhz": 9.36}, 7488, 0.8),
        ({"subband_symbols": 2340}, 2340, 1),
    ],
)
def test_the_peak_rate_is_that_of_the_top_mcs_in_any_numerology(options, symbols, data_share):
    env = gym.make(
        TRAFFIC, traffic="full-buffer", channel_model=Vanishing(False), **SMALL, **options
    )
    env.reset(seed=0)
    assert env.unwrapped.config.subband_symbols == symbols
    rate = env.step(np.arange(6) == 0)[4]["sum_rate"]
    assert rate == pytest.approx(data_share * 8 * 948 / 1024, rel=1e-3)


UNUSED_OPTIONS = [
    ("full-buffer", {"offered_mbps": 20}),
    ("full-buffer", {"delay_budget_ms": 5}),
    ("full-buffer", {"frames_per_second": 30}),
    ("xr,full-buffer", {"offered_mbps": (20, 5)}),
    ("xr,full-buffer", {"delay_budget_ms": (5, 5)}),
    ("xr,full-buffer", {"file_megabytes": 1}),
    *(("ftp", {key: 0.2}) for key in ("jitter_ms", "max_jitter_ms")),
    *(("ftp", {key: 0.2}) for key in ("size_spread", "max_size_spread")),
]


@pytest.mark.parametrize(("traffic", "options"), UNUSED_OPTIONS)
def test_an_unused_option_is_refused_unless_another_variant_reads_it(traffic, options):
    unused, used = ({"traffic": kinds, **options} for kinds in (traffic, "xr,ftp"))
    with pytest.raises(MumimoError, match=f"{next(iter(options))}=.* would be ignored"):
        gym.make(TRAFFIC, **reset_unused_options(TRAFFIC, unused, [unused]))
    assert reset_unused_options(TRAFFIC, used, [unused, used]) == used
    reset = reset_unused_options(TRAFFIC, unused, [unused, used])
    assert TrafficConfig(**reset).traffic == TrafficConfig(traffic=traffic).traffic


@pytest.mark.parametrize(("traffic", "options"), UNUSED_OPTIONS)
def test_options_that_0_2_0_stored_give_a_config(traffic, options):
    """It stored 1,872 symbols for any slot, and accepted unused options."""
    stored = serialize_fields(TrafficConfig(traffic=traffic)) | as_json(options) | {"slot_ms": 0.25}
    assert TrafficConfig(**TrafficConfig.recover_keywords(stored)).subband_symbols == 936


def test_a_generator_of_ones_own_may_read_any_option():
    assert TrafficConfig(traffic=[Periodic(0), "full-buffer"], file_megabytes=2).file_megabytes == 2


def test_memory_does_not_grow_with_the_horizon_in_overload():
    flood = {"traffic": "ftp", "file_megabytes": 0.01, "offered_mbps": 240, "delay_budget_ms": 100}
    env, sizes = gym.make(TRAFFIC, horizon=10**6, **SMALL, **flood).unwrapped, []
    env.reset(seed=0)
    for _ in range(2):
        for _ in range(1500):
            info = env.step(np.ones(6))[4]
        sizes.append(len(pickle.dumps(env)))
    assert info["lost_share"] > 0.5 and sizes[1] < 1.01 * sizes[0]


@pytest.mark.parametrize("target", [0.1, 0.3])
def test_block_errors_settle_at_the_target(target):
    options = {"traffic": "full-buffer", "snr_db": 5, "shadowing_db": 0, "min_distance_m": 150}
    envs = gym.make_vec(TRAFFIC, 4, target_block_errors=target, num_users=6, **options)
    envs.reset(seed=0)
    for _ in range(2000):
        info = envs.step(np.tile([1, 1, 0, 0, 0, 0], (4, 1)))[4]
    assert info["block_errors"] == pytest.approx(target, abs=0.015)


class Recorder(Agent):
    """Serves user 0 in one slot, and appends all that it is shown to `log`."""

    log: ClassVar[list] = []

    def __init__(self, slot):
        self.slot = slot

    def act(self, observation):
        is_due = round(observation["progress"][0, 0] * self.config.horizon) == self.slot
        return is_due * np.eye(1, 6, dtype=int)

    def observe(self, observation, reward, info):
        self.log.append((observation, reward, info, self.action_masks()))


def record_in_harness(agent, env_id, options):
    evaluate(env_id, agent, episodes=1, env_kwargs=options)


def record_under_wrapper(agent, env_id, options):
    evaluate(lambda: gym.Wrapper(gym.make(env_id, **options)), agent, episodes=1)


def record_as_player(agent, env_id, options):
    env = gym.make(env_id, **options)
    player, (observation, _) = Player(agent, env), env.reset(seed=0)
    for _ in range(options["horizon"]):
        observation, reward, _, _, info = env.step(player.act(observation))
        player.observe(observation, reward, info)


@pytest.mark.parametrize("record", [record_in_harness, record_under_wrapper, record_as_player])
@pytest.mark.parametrize(
    ("env_id", "slot", "ack_slot"), [(TRAFFIC, 1, 5), (TRAFFIC_V1, 0, 5), (TRAFFIC_V1, 3, 7)]
)
def test_an_agent_learns_of_a_block_only_from_its_acknowledgement(record, env_id, slot, ack_slot):
    """Two episodes differ only in whether the one block arrives, and completes its packets."""
    logs = []
    for vanishes in (False, True):
        options = {"traffic": Periodic(0, 10), "channel_model": Vanishing(vanishes), "horizon": 8}
        record(Recorder(slot), env_id, SMALL | options)
        logs.append(Recorder.log[-8:])
    received, failed = logs  # Entry i is what the agent knows at the start of slot i + 1.
    assert_same(received[: ack_slot - 1], failed[: ack_slot - 1])
    assert (
        received[ack_slot - 1][0]["last_rate"][0, 0]
        > 0
        == failed[ack_slot - 1][0]["last_rate"][0, 0]
    )
    expected_rewards = np.eye(8)[ack_slot - 1] * 100 * (slot + 1) / (500 * 4.68 * 3)
    np.testing.assert_allclose([entry[1][0] for entry in received], expected_rewards)
    assert not any(entry[1] for entry in failed)


@pytest.mark.parametrize("row_count", [None, 1])
def test_a_wrapped_graph_gets_each_reward_with_its_acknowledgement(row_count, monkeypatch):
    known_rewards = []
    monkeypatch.setattr(
        Graph, "observe", lambda _, __, reward, ___: known_rewards.append(reward[0])
    )
    options = SMALL | {"traffic": Periodic(0, 10), "horizon": 7}
    env = gym.make_vec(TRAFFIC_V1, 1, **options) if row_count else gym.make(TRAFFIC_V1, **options)
    env, action = GraphWrapper(env), np.zeros((1, 42) if row_count else 42)
    env.reset(seed=0)
    for _ in range(2):
        rewards = [np.sum(env.step(action)[1]) for _ in range(7)]
        assert rewards[0] and known_rewards[-7:] == [0] * 4 + [sum(rewards[:2]), *rewards[2:4]]
        env.step(action) if row_count else env.reset()


def test_an_action_that_leaves_out_the_backoff_runs_at_0_db():
    def run_episode(action, wrapper=gym.Wrapper):
        env = wrapper(gym.make(TRAFFIC_V1, traffic="full-buffer", **SMALL))
        env.reset(seed=0)
        return [env.step(action)[:2] for _ in range(8)]

    selected = np.arange(6) < 2
    mask = selected[:, None].repeat(3, axis=1)
    expected = run_episode(np.column_stack([mask, np.full(6, 2)]))
    for action in (selected, mask, mask.ravel()):
        assert_same(run_episode(action), expected)
    for wrapper in (BinaryAction, PriorityAction):
        assert_same(run_episode(mask.ravel(), wrapper), expected)
    assert run_episode(np.column_stack([mask, np.full(6, 3)]))[0][1] != expected[0][1]
    for index in (-1, 4, 0.5, np.nan):
        with pytest.raises(MumimoError, match=f"from 0 to 3, but user 0 has {index}"):
            run_episode(np.column_stack([mask, np.full(6, index)]))


@pytest.mark.parametrize("speed_kmh", [0, 10])
def test_measured_link_adaptation_meets_its_target_from_the_start_at_any_snr(speed_kmh):
    options = {"traffic": "full-buffer", "snr_db": 45, "horizon": 500, "num_users": 8}
    envs = gym.make_vec(TRAFFIC_V1, 2, speed_kmh=speed_kmh, **options)
    envs.reset(seed=0)
    info = [envs.step(np.ones((2, 8)))[4] for _ in range(500)][-1]
    assert info["block_errors"] == pytest.approx(0.1, abs=0.02)


def test_nominal_link_adaptation_is_refused_where_the_offset_cannot_cover_its_error():
    for options in ({"snr_db": 25}, {"speed_kmh": 30}, {"max_offset_db": 5}):
        with pytest.raises(MumimoError, match="Use link_adaptation=measured"):
            gym.make(TRAFFIC_V1, link_adaptation="nominal", **options)
    exact_csi = {"snr_db": 45, "csi_error_db": None, "speed_kmh": 0}
    for options in ({"snr_db": 20}, {"snr_db": 45, "max_layers": 1}, exact_csi):
        gym.make(TRAFFIC_V1, link_adaptation="nominal", **options)
    assert gym.make(TRAFFIC, snr_db=45).observation_space.keys().isdisjoint(LINK_KEYS)


class Vanishing:
    """A strong channel, which may be gone by the time that it is used."""

    def __init__(self, vanishes):
        self.vanishes = vanishes

    def reset(self, config, streams):
        pass

    def at(self, slot, users):
        return np.full((1, 6, 3, 4), 0 if self.vanishes and slot >= 0 else 100, complex)


def test_channels_and_packets_depend_on_neither_the_agent_nor_the_horizon():
    def run_episode(action, **options):
        env = gym.make(TRAFFIC, **SMALL, **options)
        env.reset(seed=4)
        steps = [env.step(np.full(6, action)) for _ in range(290)]
        return [(step[0]["channel"], step[4]["arrived_bits"]) for step in steps]

    assert_same(run_episode(0, horizon=300), run_episode(1, precoder="rzf"))


def test_a_sounding_has_its_error_and_is_held():
    noisy, exact = (gym.make(TRAFFIC, csi_error_db=error_db) for error_db in (-20, None))
    estimate, truth = (as_complex(env.reset(seed=0)[0]["channel"]) for env in (noisy, exact))
    error = power(estimate - truth).sum(axis=2) / power(truth).sum(axis=2)
    assert error.mean() == pytest.approx(0.01, rel=0.05)
    assert (as_complex(noisy.step(np.ones(32))[0]["channel"]) == estimate).all()


def test_zero_forcing_gives_a_dependent_user_no_beam():
    h = draw_complex_normal(np.random.default_rng(0), 1, 1, 4, 6)
    h[0, 0, 2] = 2 * h[0, 0, 0] - 1j * h[0, 0, 1]
    received = h[0, 0].conj() @ zero_forcing(h)[0, 0].T
    np.testing.assert_allclose(received[[0, 1, 3]], np.eye(4)[[0, 1, 3]], atol=1e-5)
    assert not received[:, 2].any()


class Answers:
    delay_budget_ms = 10

    def __init__(self, *answer):
        self.answer = answer

    def reset(self, config, users, offered_mbps, rng):
        pass

    def packets(self, start_ms, end_ms):
        return self.answer


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"traffic": "xrr"}, "Did you mean 'xr'"),
        ({"traffic": []}, "at least one kind"),
        ({"traffic": "xr,ftp", "offered_mbps": (1, 2, 3)}, "3 values, and there are 2"),
        ({"offered_mbps": 15e6}, "Mbit/s"),
        ({"delay_budget_ms": 0.01}, "one slot"),
        ({"ack_delay": 0}, "ack_delay"),
        ({"tdd_pattern": "UU"}, "no downlink slot"),
        ({"tdd_pattern": ""}, "no downlink slot"),
        ({"tdd_pattern": "DDF"}, "letters are D"),
        ({"tdd_pattern": "DSU", "special_slot_share": 0.001}, "1 data symbols"),
        ({"backoff_levels_db": (-3, 3)}, "Give 0 and at least one other"),
        ({"backoff_levels_db": 0}, "Give 0 and at least one other"),
        ({"ack_delay": 1000, "max_transmissions": 100, "num_subbands": 10**5}, "GiB"),
        ({"slot_ms": 0.125, "subband_symbols": 1872}, "at most 585 symbols"),
        ({"subband_mhz": 0.015}, "6 data symbols"),
        ({"traffic": "xr,ftp", "num_users": 1}, "some have no user"),
        ({"min_distance_m": 300}, "below cell_radius_m"),
        ({"traffic": "ftp", "offered_mbps": 1e5, "file_megabytes": 1e-6}, "GiB"),
        ({"num_users": 10**6, "num_subbands": 1000, "num_antennas": 1000}, "GiB"),
        ({"traffic": Answers([0], [1])}, "three arrays"),
        ({"traffic": Answers([0], [1, 2], [3])}, "three arrays"),
        ({"traffic": Answers([6], [1], [3])}, "users from 0 to 5"),
        ({"traffic": Answers([0], [np.nan], [3])}, "finite"),
        ({"traffic": Answers([0], [1], [3])}, "no time before start_ms"),
        ({"precoder": lambda h: h[..., :2]}, "precoder must return"),
        ({"precoder": lambda h: h * np.nan}, "NaN"),
        ({"channel_model": Vanishing(False), "num_subbands": 2}, "channel model must return"),
    ],
)
def test_bad_input_is_refused_by_name(options, words):
    with pytest.raises(MumimoError, match=words):
        env = gym.make(TRAFFIC, **SMALL | options)
        env.reset(seed=0)
        for _ in range(300):
            env.step(np.ones(6))
