"""The wrappers for stock learners, on every system."""

import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from mumimo_envs import wrappers
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers import BinaryAction, PriorityAction, ScaledFeatures, SubsetAction
from support import NEAR_FIELD, RAYLEIGH, assert_same, get_small_options, make_small, make_small_vec

ACTIONS = ["BinaryAction", "PriorityAction", "SubsetAction"]
SUBBANDS = "outside.my_subbands:Subbands-v0"


@pytest.mark.parametrize("name", ACTIONS)
def test_vector_rows_equal_single_environments_across_a_reset(name, env_id):
    single = getattr(wrappers, name)(ScaledFeatures(make_small(env_id)))
    batch = make_small_vec(env_id, 2, autoreset_mode="SameStep")
    batch = getattr(wrappers.vector, name)(wrappers.vector.ScaledFeatures(batch))
    batch.action_space.seed(0)
    assert_same(batch.reset(seed=4)[0][1], single.reset(seed=5)[0], rtol=1e-4)
    for _ in range(10):
        if name != "PriorityAction":
            assert_same(batch.action_masks()[1], single.action_masks())
        actions = batch.action_space.sample()
        observations, rewards, _, _, infos = batch.step(actions)
        observation, reward, *ended, _ = single.step(actions[1])
        assert observation in single.observation_space
        assert rewards[1] == pytest.approx(reward, rel=1e-5)
        if any(ended):
            np.testing.assert_allclose(infos["final_obs"][1], observation, atol=1e-4)
            observation = single.reset()[0]
        np.testing.assert_allclose(observations[1], observation, atol=1e-4)


@pytest.mark.parametrize(
    ("wrapper", "action", "group"),
    [
        (BinaryAction, [0, 1, 1, 0, 0, 1], [1, 2, 5]),
        (PriorityAction, [-0.5, 0.1, 0.9, 0, -1, 0.3], [1, 2, 5]),
        (PriorityAction, [0.2, 0.1, 0.9, 0.5, 0.4, 0.3], [2, 3, 4, 5]),
        (partial(PriorityAction, group_size=2), [-0.5, -0.1, -0.9, -0.2, -1, -0.3], [1, 3]),
        (SubsetAction, 0, []),
        (SubsetAction, 1 + 6 + 5, [1, 2]),
        (partial(SubsetAction, group_size=3), math.comb(6, 3) - 1, [3, 4, 5]),
    ],
)
def test_an_action_earns_what_its_group_does_unwrapped(wrapper, action, group):
    wrapped, bare = wrapper(make_small(RAYLEIGH)), make_small(RAYLEIGH)
    assert_same(wrapped.reset(seed=1), bare.reset(seed=1))
    assert_same(wrapped.step(action), bare.step(np.isin(range(6), group)))


def test_priorities_fill_each_resource_on_its_own():
    env = PriorityAction(gym.make(SUBBANDS), group_size=1)
    snr = env.reset(seed=0)[0]["snr"]
    reward = env.step((snr / snr.max()).ravel())[1]
    assert reward == pytest.approx(np.log2(1 + snr.max(axis=0)).mean(), rel=1e-5)


def test_spent_users_take_no_place_and_are_masked():
    options = {"battery_j": 10.01, "max_scheduled": 2}
    ranked = PriorityAction(make_small(NEAR_FIELD, **options), group_size=2)
    subsets = SubsetAction(make_small(NEAR_FIELD, **options), group_size=2)
    for env in (ranked, subsets):
        env.reset(seed=0)
    priorities = np.linspace(1, 0, 6)
    assert ranked.step(priorities)[0]["eligible"].tolist() == [0, 0, 1, 1, 1, 1]
    assert np.flatnonzero(ranked.step(priorities)[4]["scheduled"]).tolist() == [2, 3]
    subsets.step(0)
    allowed = subsets.recoding.groups[subsets.action_masks()]
    assert len(allowed) == math.comb(4, 2) and not allowed[:, :2].any()


def test_features_follow_their_formula_in_the_order_of_the_keys():
    env, bare = ScaledFeatures(make_small(RAYLEIGH), ["progress", "channel"]), make_small(RAYLEIGH)
    for instance in (env, bare):
        instance.reset(seed=0)
    features, observation = (instance.step(np.eye(6, dtype=int)[0])[0] for instance in (env, bare))
    level = np.log(1 + np.linalg.norm(observation["channel"], axis=1) ** 2)
    standing = (level - level.mean()) / (level.std() + 0.02)
    expected = [1 / 8, *standing, level.mean() / 4, level.std() / 4]
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_a_users_own_key_keeps_its_signs_and_columns():
    inner = make_small(RAYLEIGH)
    space = Dict({**inner.observation_space, "place": Box(-np.inf, np.inf, (6, 2))})
    position = np.stack([np.arange(6), -np.arange(6)], axis=1).astype(np.float32)
    with_position = gym.wrappers.TransformObservation(
        inner, lambda observed: observed | {"place": position}, space
    )
    features = ScaledFeatures(with_position, ["place"]).reset(seed=0)[0]
    assert (np.diff(features[0:12:2]) > 0).all()
    np.testing.assert_allclose(features[1:12:2], -features[0:12:2])


def test_the_spec_makes_the_same_wrappers_again():
    env = PriorityAction(
        ScaledFeatures(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH)), ["channel"]), 2
    )
    twin = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert_same(twin.reset(seed=3), env.reset(seed=3))
    assert_same(twin.step(np.arange(6) / 6), env.step(np.arange(6) / 6))


def step_env(env, action):
    env.reset(seed=0)
    env.step(action)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: SubsetAction(gym.make(RAYLEIGH)), "more than 10,000"),
        (lambda env: PriorityAction(env, group_size=5), "from 1 to 4"),
        (lambda env: SubsetAction(env, group_size=True), "from 1 to 4"),
        (lambda env: PriorityAction(BinaryAction(env)), "only one"),
        (lambda env: ScaledFeatures(ScaledFeatures(env)), "dictionary"),
        (lambda env: ScaledFeatures(env, ["chanel"]), "Did you mean 'channel'"),
        (lambda env: ScaledFeatures(gym.make("CartPole-v1")), "scheduling environment"),
        (lambda env: step_env(SubsetAction(env), -1), "from 0 to 56"),
        (lambda env: step_env(SubsetAction(env), 1.5), "whole number"),
        (lambda env: step_env(PriorityAction(env), [np.nan] * 6), "NaN"),
        (lambda env: step_env(PriorityAction(env), [1.0] * 5), "shape"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(MumimoError, match=message):
        misuse(make_small(RAYLEIGH))
