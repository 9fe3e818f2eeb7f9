"""The scheduler that brings users in one at a time."""

import gymnasium as gym
import numpy as np
import pytest

from mumimo_agents.systems.near_field.staggered import Staggered
from mumimo_envs.core.streams import Episode, Streams
from mumimo_eval import compare
from support import NEAR_FIELD


@pytest.mark.parametrize("battery_j", [30, None])
def test_one_newcomer_a_block_and_then_the_strongest(battery_j):
    env, agent = gym.make_vec(NEAR_FIELD, 1, battery_j=battery_j), Staggered()
    observation, _ = env.reset(seed=0)
    agent.reset(env.config, Streams.of([Episode(0)], "agent"))
    measured = []
    for _ in range(5):
        observation, _, _, _, info = env.step(agent.act(observation))
        assert info["scheduled"].sum() == 5
        measured.append(observation["beam_power"].any(axis=2).sum())
    assert measured == [5, 6, 7, 8, 9]
    strongest = np.argsort(observation["beam_power"][0].max(axis=1))[-5:]
    assert set(np.flatnonzero(agent.act(observation))) == set(strongest)


def test_repeated_sweeps_rescue_kl_ucb_at_low_snr():
    scores = compare(NEAR_FIELD, ["ea-ucb", "staggered"], episodes=8, env_kwargs={"snr_db": 5})
    lead = scores["staggered"].minus(scores["ea-ucb"])["reward"]
    assert lead.mean - lead.half_width > 5
