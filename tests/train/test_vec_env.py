"""The SB3 adapter and its wrappers."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv

from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.fairness import compute_jain_index
from mumimo_envs.wrappers import BinaryAction
from mumimo_train import OrderedPicks, TrainingReward, make_vec_env
from mumimo_train.algorithms.group import GroupLearner
from mumimo_train.resolve import resolve
from support import (
    NEAR_FIELD,
    RAYLEIGH,
    assert_same,
    draw_actions,
    get_row,
    get_small_options,
    make_small,
)


def test_each_row_runs_the_episodes_of_gym_make(env_id):
    batch, single = (
        make_vec_env(env_id, 3, seed=10, **get_small_options(env_id)),
        make_small(env_id),
    )
    assert_same(get_row(batch.reset(), 2), single.reset(seed=12)[0])
    total = 0.0
    for actions in draw_actions(20, 3, 6):
        observations, rewards, dones, infos = batch.step(actions)
        observation, reward, terminated, truncated, info = single.step(actions[2])
        total += reward
        assert rewards[2] == pytest.approx(reward, rel=1e-5)
        assert dones[2] == (terminated or truncated)
        assert_same({key: infos[2][key] for key in info}, info, rtol=1e-5)
        if dones[2]:
            assert_same(infos[2]["terminal_observation"], observation, rtol=1e-5)
            assert infos[2]["episode"]["r"] == pytest.approx(total, rel=1e-4)
            assert infos[2]["TimeLimit.truncated"] == truncated
            observation, total = single.reset()[0], 0.0
        assert_same(get_row(observations, 2), observation, rtol=1e-5)


def test_a_shorter_limit_is_a_truncation():
    env = make_vec_env(RAYLEIGH, 2, seed=0, max_episode_steps=2, **get_small_options(RAYLEIGH))
    env.reset()
    env.step(np.ones((2, 6)))
    observation, _, dones, infos = env.step(np.ones((2, 6)))
    assert dones.all()
    assert infos[1]["TimeLimit.truncated"]
    assert infos[1]["terminal_observation"]["progress"] == 2 / 8
    assert not observation["progress"].any()


def test_it_survives_pickling_mid_episode(env_id):
    env, actions = (
        make_vec_env(env_id, 2, seed=0, **get_small_options(env_id)),
        draw_actions(2, 2, 6),
    )
    env.reset()
    env.step(actions[0])
    twin = pickle.loads(pickle.dumps(env))
    assert_same(twin.step(actions[1])[:3], env.step(actions[1])[:3])


def test_maskable_ppo_never_asks_for_a_spent_user():
    env = make_vec_env(NEAR_FIELD, 2, seed=0, **get_small_options(NEAR_FIELD, battery_j=10.01))
    model = MaskablePPO("MultiInputPolicy", env, n_steps=8, batch_size=16, n_epochs=1, seed=0)
    buffer = model.learn(16).rollout_buffer
    spent = buffer.observations["eligible"] == 0
    assert spent.any()
    assert not buffer.actions[spent].any()


def test_ordered_picks_are_cut_at_the_limit():
    indices = np.array([[5, 0, 3, 1, 2, 6]])
    for respect, violation in ((True, False), (False, True)):
        env = OrderedPicks(
            make_vec_env(RAYLEIGH, 1, seed=0, **get_small_options(RAYLEIGH)), respect
        )
        env.reset()
        info = env.step(indices)[3][0]
        assert info["violation"] == violation
        if respect:
            assert np.flatnonzero(info["scheduled"]).tolist() == [0, 1, 3, 5]
    with pytest.raises(MumimoError, match="6 to stop"):
        env.step(indices + 1)


@pytest.mark.parametrize("beamformer", ["zf", "mrc"])
def test_group_scores_are_the_shaped_rewards_that_the_environment_then_pays(beamformer):
    env = TrainingReward(
        make_vec_env(RAYLEIGH, 2, seed=0, **get_small_options(RAYLEIGH, beamformer=beamformer))
    )
    config, observation = env.get_attr("config")[0], env.reset()
    flags = [
        {"env": get_small_options(RAYLEIGH, beamformer=beamformer), "train": {"shaping": s}}
        for s in (1, 0)
    ]
    learners = [GroupLearner(resolve(RAYLEIGH, "group", "cnn", 0, None, flag)) for flag in flags]
    rng, plain_total = np.random.default_rng(0), 0.0
    for step in range(1, 9):
        action = rng.permuted(np.tile([1, 1, 1, 0, 0, 0], (2, 1)), axis=1)
        before = observation["average_rate"].astype(float)
        shaped, bare = (
            flag.compute_group_rewards(observation, action[:, None])[:, 0] for flag in learners
        )
        observation, reward, _, infos = env.step(action)
        change = [info["fairness"] for info in infos] - compute_jain_index(before)
        credit = before.sum(axis=1) * change * step * min(np.log(8 / step), 1)
        np.testing.assert_allclose(shaped, bare + credit, rtol=1e-4)
        np.testing.assert_allclose(reward * 4 * config.peak_rate, shaped, rtol=1e-4)
        plain_total += bare[0]
    assert infos[0]["episode"]["r"] == pytest.approx(plain_total, rel=1e-4)


def test_a_users_own_reward_gets_no_fairness_credit():
    options = get_small_options(RAYLEIGH, reward=lambda config, outcome: outcome.sum_rate)
    env = TrainingReward(make_vec_env(RAYLEIGH, 1, seed=0, **options))
    env.reset()
    for action in draw_actions(4, 1, 6):
        _, reward, _, (info,) = env.step(action)
        assert reward[0] * 4 * env.get_attr("config")[0].peak_rate == pytest.approx(
            info["sum_rate"], rel=1e-5
        )


@pytest.mark.parametrize("wrap", [lambda env: env, BinaryAction, gym.Wrapper])
def test_render_mode_and_reset_infos_match_dummy_vec_env(wrap):
    env = make_vec_env(lambda: wrap(make_small(RAYLEIGH)), 2, seed=0, render_mode="rgb_array")
    reference = DummyVecEnv([lambda: wrap(make_small(RAYLEIGH, render_mode="rgb_array"))])
    env.reset(), reference.reset()
    assert_same(env.reset_infos[1], reference.reset_infos[0])
    assert env.render_mode == "rgb_array" and env.get_images()[1].shape == reference.render().shape
    env.reset_infos[1] = {}
    for _ in range(8):
        env.step(np.ones((2, 6)))
    assert_same(env.reset_infos[1], reference.reset_infos[0])
