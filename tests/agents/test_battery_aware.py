"""The battery-aware scheduler, and the two schemes that use it."""

import numpy as np
import pytest

from doc_examples import find_python_blocks
from mumimo_agents.systems.near_field.battery_aware import BatteryAware
from mumimo_envs.arrays import as_interleaved, power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_eval import compare, evaluate
from support import NEAR_FIELD, draw_complex_normal


def make_scenario(channel, battery_j=30.0, progress=0.0, **options):
    """An agent and a one-row observation."""
    users = len(channel)
    agent, battery = BatteryAware(), np.full((1, users), battery_j, dtype=np.float32)
    agent.reset(NearFieldConfig(num_users=users, **options), Streams.of([Episode(0)], "agent"))
    return agent, {
        "beam_channel": as_interleaved(np.asarray(channel)[None]),
        "battery": battery,
        "eligible": (battery >= 10).astype(np.float32),
        "progress": np.full((1, 1), progress, dtype=np.float32),
    }


def select_users(*args, **keywords):
    agent, observation = make_scenario(*args, **keywords)
    return np.flatnonzero(agent.act(observation)).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_it_matches_a_greedy_search_that_inverts_every_candidate_group(seed):
    rng = np.random.default_rng(seed)
    channel = draw_complex_normal(rng, 8, 8) * (3 + 12 * np.eye(8)) * (rng.random((8, 8)) < 0.9)
    battery_j = rng.uniform(8, 30, 8)
    agent, observation = make_scenario(channel, battery_j, 0.5)
    penalties = agent.compute_penalties(observation, np.log2(1 + power(channel.diagonal()))[None])[
        0
    ]

    def compute_utility(group):
        block = channel[np.ix_(group, group)]
        if np.linalg.matrix_rank(block) < len(group):
            return -np.inf
        return (
            np.log2(1 + 1 / power(np.linalg.inv(block)).sum(axis=0)).sum() - penalties[group].sum()
        )

    group, best = [], 0.0
    while len(group) < 5:
        larger = [[*group, k] for k in range(8) if k not in group and battery_j[k] >= 10]
        if not larger or max(map(compute_utility, larger)) <= best:
            break
        group = max(larger, key=compute_utility)
        best = compute_utility(group)
    assert select_users(channel, battery_j, 0.5) == sorted(group)


def test_two_users_on_one_codeword_are_not_served_together():
    channel = [[30, 30, 0], [20, 20, 0], [0, 0, 10]]
    assert select_users(channel, max_scheduled=2) == [0, 2]
    agent, observation = make_scenario(channel, max_scheduled=2)
    agent.avoid_interference = False
    assert agent.act(observation).tolist() == [[True, True, False]]


def test_it_serves_nobody_whom_it_cannot_hear_or_who_is_out_of_charge():
    assert select_users(np.zeros((3, 3)), outage_rate=0) == []
    assert select_users(np.diag([99, 0, 99]), battery_j=[9.9, 30, 30]) == [2]


def test_scarce_charge_is_kept_for_fast_blocks_until_time_runs_out():
    channel = np.diag([3, 60])  # 3.3 and 11.8 bit/s/Hz.
    assert select_users(channel, battery_j=18) == [1]
    assert select_users(channel, battery_j=18, progress=0.9) == [0, 1]
    assert select_users(channel, battery_j=10, progress=249 / 250) == [0, 1]


def test_the_penalty_starts_at_the_rate_that_the_battery_could_pay_to_the_end():
    agent, observation = make_scenario(np.eye(3))
    steady = 249 * agent.config.block_energy_j / 20  # The last block need not be paid in full.
    penalties = agent.compute_penalties(observation, steady * np.array([[0.99, 1.0001, 2]]))
    assert penalties[0, 0] > 0 and not penalties[0, 1:].any()


def test_rationing_raises_the_reward_when_batteries_are_short():
    options = {"num_antennas": 32, "snr_db": 5, "horizon": 60, "battery_j": 12}
    careful, careless = (
        evaluate(NEAR_FIELD, "oracle", episodes=4, env_kwargs=options, agent_kwargs=parameters)
        for parameters in ({}, {"thrift": 0})
    )
    assert careful["reward"].mean > 1.2 * careless["reward"].mean


def test_it_names_the_observation_that_it_lacks():
    with pytest.raises(MumimoError, match="beam_channel"):
        evaluate(NEAR_FIELD, "battery-aware", episodes=1)


@pytest.mark.parametrize("snr_db", [-5, 20])
def test_opportunistic_lies_between_the_papers_schemes_and_the_oracle(snr_db):
    agents = ["opportunistic", "oracle", "us-nfbt", "tpbt", "icsig"]
    options = {"snr_db": snr_db, "horizon": 100, "precoder": "rzf"}
    results = compare(NEAR_FIELD, agents, episodes=2, split="validation", env_kwargs=options)
    ours, oracle, *papers = (results[agent]["reward"].mean for agent in agents)
    assert 1.15 * max(papers) < ours and 0.9 * oracle < ours < oracle


def test_the_manuals_example_runs_with_its_own_sweep_period():
    names = {}
    exec(find_python_blocks("reference/near-field")[0], names)
    assert names["result"].curves["pilots"][7 + 32] >= 256
