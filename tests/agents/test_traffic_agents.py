"""The traffic schedulers, their shared search, and the examples of their page."""

import hashlib
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from doc_examples import find_code_blocks
from mumimo_agents import Player, Scheme, find_scheme
from mumimo_agents.action_layout import ActionLayout
from mumimo_agents.graphs import GraphWrapper
from mumimo_agents.systems.traffic.channel_statistics import ChannelStatistics
from mumimo_agents.systems.traffic.graph import TrafficGraph
from mumimo_agents.systems.traffic.slack_aware import get_rule_path, load_rule
from mumimo_envs.arrays import as_complex, as_interleaved, power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.subband_search import Leakage, fill_subbands
from mumimo_envs.traffic import LINK_V1
from mumimo_envs.traffic.config import TrafficConfig
from mumimo_envs.traffic.system import TRAFFIC as SYSTEM
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from support import TRAFFIC, TRAFFIC_V1, draw_complex_normal, read_rows


def search_reference(channel, weights, demand, backoff, limit, leakage, measured):
    """One episode's search, with a matrix inverse for every group that it tries."""
    served, demand = np.zeros(channel.shape[:2], bool), demand.copy()

    def compute_rates_and_utility(group, b):
        h, n = channel[group, b].astype(complex), len(group)
        sinr = 1 / np.linalg.inv(h.conj() @ h.T).diagonal().real / n
        exposure = power(h).sum(axis=1) * (n - 1) / n
        expected = sinr / (1 + measured[group] * exposure)
        adapted = np.minimum(expected * backoff[group], 2**7.40625 - 1)
        rates = np.minimum(np.log2(1 + adapted), demand[group])
        if leakage is None:
            return rates, weights[group] @ rates
        floor, scale, overlap, risk, edge = (array[group] for array in leakage)
        leaks = (floor[:, None] + scale[:, None] * overlap[:, group]) * (1 - np.eye(n))
        x = adapted * (1 + leaks.sum(axis=1) / n) / sinr
        return rates, weights[group] @ (rates * (1 - risk * x**4 / (edge**4 + x**4)))

    for b in range(channel.shape[1]):
        group, best = [], 0
        while len(group) < limit:
            others = [k for k in np.flatnonzero(demand * weights > 0) if k not in group]
            utility, k = max(
                ((compute_rates_and_utility([*group, k], b)[1], k) for k in others), default=(0, 0)
            )
            if utility <= best:
                break
            group, best = [*group, k], utility
        served[group, b] = True
        demand[group] -= compute_rates_and_utility(group, b)[0]
    return served


@pytest.mark.parametrize("leaky", [False, True])
@pytest.mark.parametrize(("users", "antennas", "limit"), [(5, 3, 3), (24, 10, 6)])
def test_the_search_agrees_with_a_plain_one(users, antennas, limit, leaky):
    rng, shape = np.random.default_rng(users), (3, users)
    channel = draw_complex_normal(rng, *shape, 4, antennas) * 10 ** rng.uniform(
        0, 1.3, (*shape, 1, 1)
    )
    weights, backoff, floor, scale, risk, edge = rng.uniform(0.2, 1.5, (6, *shape))
    demand = rng.uniform(-2, 12, shape).clip(0)
    leakage = Leakage(floor, scale, rng.uniform(0, 3, (*shape, users)), risk / 2, edge)
    measured = rng.uniform(0, 0.02, shape) * np.arange(3)[:, None]
    actual = fill_subbands(
        as_interleaved(channel),
        weights,
        demand,
        backoff,
        limit,
        leakage if leaky else None,
        measured,
    )
    assert actual.sum(axis=1).max() > 1
    for row in range(3):
        row_leakage = [array[row] for array in leakage] if leaky else None
        plain = search_reference(
            channel[row], weights[row], demand[row], backoff[row], limit, row_leakage, measured[row]
        )
        np.testing.assert_array_equal(actual[row], plain)


def test_the_search_never_joins_users_with_one_channel_or_none():
    channel = as_interleaved(np.array([1, 2j, 0])[None, :, None, None] * np.ones(4))
    ones = np.ones((1, 3))
    assert fill_subbands(channel, ones, 100 * ones, ones, 3).ravel().tolist() == [0, 1, 0]


D, R = np.array([1, 15]) / 20, np.array([100, 400])
WEIGHTS = {
    "greedy": ({}, [1, 1]),
    "pf": ({}, 1 / R),
    "m-lwdf": ({}, D / R),
    "exp-pf": ({"steepness": 5}, np.exp((5 * D - 2) / (1 + 2**0.5)) / R),
    "log-rule": ({"steepness": 5, "constant": 1.1}, np.log(1.1 + 5 * D) / R),
    "max-weight": ({}, [900, 500]),
    "edf": ({}, [1 / 20, 1 / 6]),
    "srpt": ({}, [1 / 300, 1 / 500]),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_each_published_rule_has_its_weights(name):
    observed = {
        "queue_bits": [900, 500, 0],
        "head_bits": [300, 500, 0],
        "head_wait": [0, 14, 0],
        "head_slack": [20, 6, 0],
        "recent_bits": [99, 399, 0],
    }
    parameters, expected = WEIGHTS[name]
    agent = find_scheme(Scheme(name, parameters), SYSTEM).make_agent()
    agent.reset(TrafficConfig(num_users=3), Streams.of([Episode(0)], "agent"))
    weights = agent.weights({key: np.float32([values]) for key, values in observed.items()})[0]
    assert weights[1] / weights[0] == pytest.approx(expected[1] / expected[0], rel=1e-5)


def decide_in_slot(slot, name="edf", parameters=(), **observed):
    """The action for two orthogonal users, who get 7.4 bits a symbol on each of 8 subbands."""
    env = gym.make(TRAFFIC_V1, num_users=2, num_antennas=2)
    observation = env.reset(seed=0)[0]
    channel = as_interleaved(np.complex64(100 * np.eye(2))[:, None].repeat(8, axis=1))
    packets = {"queue_bits": 50_000, "head_bits": 50_000, "head_wait": 10, "head_slack": 10}
    observed = packets | {"leakage": 0, "progress": slot / 2000} | observed
    observation |= {key: np.full_like(observation[key], value) for key, value in observed.items()}
    player = Player(name, env, **{"headroom": 1, "skip_factor": 0} | dict(parameters))
    action = player.act(observation | {"channel": channel}).reshape(2, 9)
    return action[:, :8].sum(axis=1).tolist(), [
        LINK_V1["backoff_levels_db"][i] for i in action[:, 8]
    ]


def test_a_rule_plans_with_the_slots_symbols_and_the_measured_interference():
    assert decide_in_slot(0)[0] == [4, 4]  # A subband holds 13,864 bits, and 9,243 in an S slot.
    assert decide_in_slot(3)[0] == [6, 6]
    assert decide_in_slot(4)[0] == [0, 0]
    # An SINR of 5,000 / (1 + 199) gives 7,900 bits on a shared subband, so four leave 18,400.
    assert decide_in_slot(0, interference=[199, 0])[0] == [6, 4]
    assert decide_in_slot(0, leakage=[199 / 5000, 0])[0] == [6, 4]


def test_a_rule_sets_the_redundancy_and_the_backoff():
    waiting = {"retransmission_bits": [50_000, 0]}
    parameters = {"redundancy": 0.5, "early_backoff_db": -3, "late_backoff_db": 3}
    assert decide_in_slot(0, "edf", parameters, **waiting, head_wait=0) == ([2, 4], [0, -3])
    # A block of slot 0 can be sent again in slot 5, and one of slot 1 too.
    assert decide_in_slot(0, "edf", parameters, head_slack=[5, 6])[1] == [3, 0]
    assert decide_in_slot(1, "edf", parameters, head_slack=[5, 4])[1] == [0, 3]
    for weight, expected in ((4, [8, 0]), (0.25, [0, 8])):
        parameters = {"group_size": 1, "headroom": 9, "redundancy": 9}
        parameters["retransmission_weight"] = weight
        assert decide_in_slot(0, "edf", parameters, **waiting)[0] == expected


def test_a_rule_skips_a_packet_that_the_downlink_slots_left_cannot_carry():
    """Slots 2 to 5 are D, S, U and D, which hold 8/3 × 8 × 13,864 = 295,776 bits."""
    bits = {"queue_bits": [295_000, 297_000], "head_bits": [295_000, 297_000], "head_slack": 4}
    assert decide_in_slot(2, "edf", {"skip_factor": 1}, **bits)[0] == [8, 0]
    assert decide_in_slot(2, "edf", {"skip_factor": 0}, **bits)[0] == [8, 8]


@pytest.mark.parametrize("name", ["m-lwdf", "exp-pf", "log-rule"])
def test_a_delay_rule_may_divide_by_the_channel_rate(name):
    """User 0 has waited longer, and has the higher throughput and the lower channel rate."""
    observed = {"recent_bits": [1000, 10], "interference": [999, 0], "head_wait": [11, 10]}
    for by_channel_rate, expected in ((False, [0, 8]), (True, [8, 0])):
        parameters = {"group_size": 1, "headroom": 9, "by_channel_rate": by_channel_rate}
        assert decide_in_slot(0, name, parameters, **observed)[0] == expected


@pytest.mark.parametrize("levels_db", [(-6, -3, 0, 3), (-3, 0)])
def test_a_networks_first_level_is_a_backoff_of_0_db(levels_db):
    layout = ActionLayout.of(
        TrafficConfig(num_users=2, num_subbands=1, backoff_levels_db=levels_db)
    )
    choices = np.array([[1, 2, 0, 1]])  # User 1 is selected. The levels follow.
    action = layout.to_action(choices)
    assert action.tolist() == [
        [0, levels_db.index(0), 1, (levels_db.index(0) + 1) % len(levels_db)]
    ]
    assert (layout.to_choices(action, np.zeros((1, 2))) == choices).all()


@pytest.mark.parametrize("slot_count", [4, 8])
def test_a_step_feature_applies_a_backoff_early_and_none_later(slot_count):
    rule = {"mcs_backoff": {f"first_{slot_count}_slots": -2}}
    env = gym.make(TRAFFIC_V1, num_users=30, max_transmissions=1, tdd_pattern="D")
    player, observation = Player(Scheme("slack-aware", {"rule": rule}), env), env.reset(seed=0)[0]
    levels_db, seen = np.array(env.unwrapped.config.backoff_levels_db), set()
    for _ in range(60):
        action = player.act(observation)
        waiting = observation["queue_bits"] > 0
        backoffs_db = levels_db[action.reshape(30, -1)[waiting, -1]]
        seen |= {*zip(observation["head_wait"][waiting] < slot_count, backoffs_db, strict=True)}
        observation = env.step(action)[0]
    assert seen == {(True, -6), (False, 0)}


def test_the_graphs_last_outputs_set_the_redundancy_and_the_backoff():
    def run_episode(redundancy, backoff):
        env = GraphWrapper(gym.make(TRAFFIC_V1, traffic="full-buffer", num_users=4, warmup_ms=0))
        env.reset(seed=0)
        action = np.tile([0, 0, 0, 0, 0, redundancy, backoff], 4)
        infos = [env.step(action)[4] for _ in range(60)]
        return infos[-1]["block_errors"], sum(info["layers"] for info in infos)

    (errors, layers), (_, more_layers) = run_episode(-1, -1), run_episode(1, -1)
    assert more_layers > layers and errors > 0.5 > 0.05 > run_episode(0, 1)[0]


def test_the_channel_statistics_measures_power_drift_and_overlap():
    envs = gym.make_vec(TRAFFIC, 1, num_users=5, num_antennas=6, csi_period=2, speed_kmh=30)
    observed = [envs.reset(seed=0)[0], *(envs.step(np.zeros((1, 5)))[0] for _ in range(2))]
    statistics = ChannelStatistics(envs.config, 1)
    for observation in observed:
        statistics.update(observation)
    before, now = (as_complex(observed[slot]["channel"])[0] for slot in (0, 2))
    np.testing.assert_allclose(statistics.snr[0], power(now).sum(axis=2).mean(axis=1), rtol=1e-5)
    correlation = power(np.sum(before.conj() * now, axis=2)) / power(before).sum(axis=2)
    np.testing.assert_allclose(
        statistics.prediction_error[0], 1 - correlation.sum(1) / power(now).sum((1, 2)), 1e-3
    )
    pairs = power(before[0].conj() @ before[3].T).sum()
    expected = 6 * pairs / power(before[0]).sum() / power(before[3]).sum()
    assert statistics.overlap[0, 0, 3] == pytest.approx(expected, rel=1e-4)


def test_our_schedulers_lose_far_less_than_the_best_published_rule():
    lost = {
        name: evaluate(TRAFFIC, name, episodes=4, env_kwargs={"horizon": 1000})["lost_share"].mean
        for name in ("pf", "edf", "slack-aware", "gnn")
    }
    assert max(lost["gnn"], lost["slack-aware"]) < 0.5 * lost["edf"] < 0.5 * lost["pf"], lost


def test_on_version_1_our_schedulers_beat_edf_and_the_pretrained_network_keeps_its_rule():
    settings = {"episodes": 4, "env_kwargs": {"horizon": 500, "num_users": 32}}
    edf, *ours = (
        evaluate(TRAFFIC_V1, name, **settings)["lost_share"].mean
        for name in ("edf", "slack-aware", "gnn")
    )
    assert max(ours) < 0.9 * edf
    rule = load_rule(get_rule_path(TrafficConfig(**LINK_V1), "start"))
    assert hashlib.sha256(repr(rule).encode()).hexdigest()[:12] == "8879082e4554"


def test_without_the_rule_an_untrained_network_treats_all_users_alike():
    observation, _ = (env := gym.make_vec(TRAFFIC_V1, 1)).reset(seed=0)
    for _ in range(20):
        observation, *_ = env.step(np.zeros(env.action_space.shape, int))
    spreads = []
    for corrects_rule in (True, False):
        graph = TrafficGraph(corrects_rule=corrects_rule)
        graph.reset(env.unwrapped.config, 1)
        graph.read(observation)
        graph._traffic.act = lambda terms: np.ptp(terms, axis=2).max()
        spreads.append(graph.act(observation, np.zeros((1, graph.outputs, 24), np.float32)))
    assert spreads[0] > 1 and spreads[1] == 0


@pytest.mark.parametrize("name", ["pf", "slack-aware"])
def test_a_full_buffer_is_served_without_starving_the_frames_beside_it(name):
    options = {"traffic": "xr,full-buffer", "num_users": 8, "horizon": 200}
    result = evaluate(TRAFFIC, name, episodes=2, env_kwargs=options)
    assert (result.user_rates[:, 1::2].sum(axis=1) > 5).all() and result["lost_share"].mean < 0.2


def test_a_rule_with_an_unknown_feature_is_refused():
    with pytest.raises(MumimoError, match="Did you mean 'slack'"):
        evaluate(TRAFFIC, Scheme("slack-aware", {"rule": {"weight": {"slak": 1}}}))


@pytest.mark.usefixtures("skip_rendering")
def test_the_pages_parts_run_together(user_directory, monkeypatch):
    monkeypatch.setattr("mumimo_envs.core.simulator.Simulator.picture", lambda *_: None)  # Slow.
    for block in find_code_blocks("reference/traffic", "python"):
        Path(block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    sys.path.append(str(user_directory))
    _, *arguments = shlex.split(
        find_code_blocks("reference/traffic", "sh")[-1].replace("\\\n", " ")
    )
    main([*arguments, "horizon=300", "num_users=8", "--episodes", "2", "--no-tune", "--out", "out"])
    # Four users at 15 Mbit/s and four at 0.064, in slots of 0.5 ms.
    arrived = [float(row["arrived_bits"]) for row in read_rows("out/episodes.csv")]
    assert arrived == pytest.approx([30_128] * 4, rel=0.15)
    assert all(float(row["lost_share"]) < 0.5 for row in read_rows("out/episodes.csv"))


def test_giving_up_does_not_feed_on_itself_deep_in_overload():
    options = {"snr_db": 5, "horizon": 600}
    srpt, *ours = (
        evaluate(TRAFFIC, name, episodes=4, env_kwargs=options)["lost_share"].mean
        for name in ("srpt", "slack-aware", "gnn")
    )
    assert max(ours) < srpt
