"""Shared environments, stateful functions and `reconfigure` score as in the user's own loop."""

import itertools
import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from mumimo_agents import Agent, Player
from mumimo_envs.core.make import make_batch, system_and_config
from mumimo_envs.core.stateless import is_stateless
from mumimo_envs.errors import MumimoError
from mumimo_eval import compare, evaluate
from mumimo_train import make_vec_env, train
from outside.my_queues import longest_queues, make_queues
from support import RAYLEIGH, TRAFFIC, get_small_options, make_small
from training_support import QUICK

SMALL = get_small_options(RAYLEIGH)
COUNTS = {"calls": 0}
GROUP_SIZE = 2


def run_own_loop(env, act, episode_count):
    """The mean reward of each test episode of seed 0."""
    means = []
    for episode in range(episode_count):
        observation, _ = env.reset(seed=0, options={"split": "test", "episode": episode})
        rewards, ended = [], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            ended = terminated or truncated
            rewards.append(reward)
        means.append(np.mean(rewards))
    return means


def serve_poorest(observation, count=GROUP_SIZE):
    return np.argsort(np.argsort(observation["average_rate"])) < count


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_a_shared_environment_scores_as_in_the_users_loop(wrap):
    env = make_queues(**SMALL)
    expected = run_own_loop(make_queues(**SMALL), serve_poorest, 3)
    agents = {"first": serve_poorest, "second": longest_queues}
    comparison = compare(lambda: wrap(env), agents, episodes=3, tune=False)
    np.testing.assert_allclose(comparison["first"].episodes["reward"], expected)
    assert np.isfinite(comparison["second"].minus(comparison["first"])["reward"].mean)


def test_training_refuses_a_shared_environment(tmp_path):
    env = make_queues(**SMALL)
    with pytest.raises(MumimoError, match="same environment twice"):
        make_vec_env(lambda: env, 2)
    with pytest.raises(MumimoError, match="same environment twice"):
        train(lambda: env, "ppo", "cnn", tmp_path / "run", **QUICK)
    single = make_vec_env(lambda: env, 1)
    single.reset()
    single.step(np.ones((1, 6)))
    evaluate(lambda: env, serve_poorest, episodes=1)
    with pytest.raises(MumimoError, match="same environment twice"):
        single.step(np.ones((1, 6)))


def make_counting_closure():
    calls = itertools.count()
    return lambda observation: np.arange(6) == next(calls) % 6


def make_global_counter():
    def act(observation):
        COUNTS["calls"] += 1
        return np.arange(6) == COUNTS["calls"] % 6

    COUNTS["calls"] = 0
    return act


def make_group_holder():
    group = None

    def act(observation):
        nonlocal group
        if observation["progress"][0] == 0:
            group = np.argsort(np.argsort(-observation["channel"].var(axis=1))) < 2
        return group

    return act


class CountingCallable:
    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return np.arange(6) == self.calls % 6


@pytest.mark.parametrize(
    "make_agent",
    [
        make_counting_closure,
        make_global_counter,
        make_group_holder,
        CountingCallable,
        lambda: CountingCallable().__call__,
        lambda: partial(
            lambda observation, seen: seen.append(0) or np.arange(6) == len(seen) % 6, seen=[]
        ),
    ],
)
def test_a_stateful_function_scores_as_in_the_users_loop(make_agent):
    expected = run_own_loop(make_small(RAYLEIGH), make_agent(), 3)
    result = compare(RAYLEIGH, {"mine": make_agent()}, episodes=3, env_kwargs=SMALL)["mine"]
    np.testing.assert_allclose(result.episodes["reward"], expected, rtol=1e-5)


def test_only_provably_stateless_functions_share_a_batch():
    weights = np.ones(6)
    for function in (serve_poorest, longest_queues, partial(serve_poorest, count=3)):
        assert is_stateless(function)
    assert is_stateless(lambda observation: [math.log(len(o)) for o in serve_poorest(observation)])
    assert not is_stateless(lambda observation: weights)
    assert not is_stateless(lambda observation: np.random.default_rng().random(6))
    assert not is_stateless(lambda observation, cache={}: cache)
    assert not is_stateless(lambda observation: [make_global_counter() for _ in range(2)])


class ReconfigureOnReset(gym.Wrapper):
    def __init__(self, env, choose_options):
        super().__init__(env)
        self.choose_options = choose_options

    def reset(self, *, seed=None, options=None):
        self.unwrapped.reconfigure(**self.choose_options(seed))
        return self.env.reset(seed=seed, options=options)


def reconfigure_at_creation():
    env = gym.Wrapper(make_small(TRAFFIC))
    env.unwrapped.reconfigure(max_layers=1)
    return env


def reconfigure_on_reset():
    return ReconfigureOnReset(make_small(TRAFFIC), lambda seed: {"max_layers": 1})


@pytest.mark.parametrize("make", [reconfigure_at_creation, reconfigure_on_reset])
def test_agents_and_results_get_the_reconfigured_options(make):
    expected = evaluate(
        TRAFFIC, "srpt", episodes=2, env_kwargs=get_small_options(TRAFFIC, max_layers=1)
    )
    result = evaluate(make, "srpt", episodes=2)
    assert result.options == expected.options and result["violations"].mean == 0
    np.testing.assert_allclose(result.user_rates, expected.user_rates, rtol=1e-5)
    assert system_and_config(make, {})[1].max_layers == 1
    env = make()
    rewards = run_own_loop(env, Player("srpt", env).act, 1)
    assert rewards[0] == pytest.approx(expected.episodes["reward"][0], rel=1e-5)


class ServeByConfig(Agent):
    def act(self, observation):
        return np.tile(np.arange(6) < self.config.snr_db, (self.streams.rows, 1))


def test_options_that_change_between_episodes_reach_the_agent_and_the_result():
    def make():
        return ReconfigureOnReset(make_small(RAYLEIGH), lambda seed: {"snr_db": 1 + seed % 3})

    result = evaluate(make, ServeByConfig, episodes=6)
    snr_db = result.options["snr_db"]["by_episode"]
    assert len(set(snr_db)) > 1 and np.count_nonzero(result.user_rates, axis=1).tolist() == snr_db
    batch = make_batch(make, 6, {})
    batch.reset(seed=0)
    with pytest.raises(MumimoError, match="one config for all rows"):
        _ = batch.config


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_reward_that_is_not_finite_is_refused(value):
    def make():
        steps = itertools.count()
        return gym.wrappers.TransformReward(
            make_small(RAYLEIGH), lambda r: value if next(steps) == 5 else r
        )

    with pytest.raises(MumimoError, match=f"reward={value}, which is not finite"):
        evaluate(make, "pf", episodes=2)
