"""`run_episodes` against a loop over `gym.make`."""

import gymnasium as gym
import numpy as np

from mumimo_agents import Agent
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode
from mumimo_eval.scoring.episodes import run_episodes
from support import RAYLEIGH, assert_same, get_row, get_small_options, make_small


class FirstTwo(Agent):
    def act(self, observation):
        return np.tile(np.arange(6) < 2, (self.streams.rows, 1))


def test_transitions_match_a_single_environment_and_rows_may_share_an_episode():
    episodes = [Episode(3, "validation", 5), Episode(4, "validation"), Episode(3, "validation", 5)]
    steps = list(
        run_episodes(make_batch(RAYLEIGH, 3, get_small_options(RAYLEIGH)), FirstTwo(), episodes)
    )
    env = make_small(RAYLEIGH)
    observation, _ = env.reset(seed=3, options={"split": "validation", "episode": 5})
    assert len(steps) == 8
    for step in steps:
        assert_same(get_row(step.observation, 2), observation, rtol=1e-5)
        observation, reward, *_ = env.step(step.action[2])
        assert_same(get_row(step.next_observation, 2), observation, rtol=1e-5)
        np.testing.assert_allclose(step.reward[[0, 2]], reward, rtol=1e-5)
        assert step.reward[1] != step.reward[0] and step.active.all()


def test_a_row_is_inactive_after_its_last_step():
    limits = iter([2, 3, 2, 3])
    batch = make_batch(lambda: gym.wrappers.TimeLimit(make_small(RAYLEIGH), next(limits)), 2, {})
    steps = list(run_episodes(batch, FirstTwo(), [Episode(0), Episode(1)]))
    assert [step.active.sum() for step in steps] == [2, 2, 1]
    assert ((steps[-1].reward > 0) == steps[-1].active).all()
