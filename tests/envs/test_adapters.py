"""`gym.make` and `gym.make_vec`: one seed is one episode, however it is run."""

import multiprocessing
import re
import subprocess
import sys
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from mumimo_envs import compiled
from mumimo_envs.arrays import as_complex
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_envs.near_field.channel import ScatteringClusters
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_envs.testing import ROUNDING, sample_actions
from support import (
    ENV_IDS,
    MU_MIMO_IDS,
    NEAR_FIELD,
    RAY_DOPPLER,
    RAYLEIGH,
    assert_same,
    draw_actions,
    get_row,
    get_small_options,
    make_small,
    make_small_vec,
)


def run_actions(env, actions):
    return [env.step(action) for action in actions]


@pytest.mark.parametrize("limit", [None, 3, 8, 20])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_autoreset_and_time_limits_match_gymnasiums_own_vector_env(env_id, mode, limit):
    limits = {} if limit is None else {"max_episode_steps": limit}
    ours = make_small_vec(env_id, 2, autoreset_mode=mode, **limits)
    theirs = make_small_vec(
        env_id, 2, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **limits
    )
    assert type(ours.unwrapped).__name__ == "SchedulingVectorEnv"
    assert ours.metadata["autoreset_mode"] is ours.unwrapped.autoreset_mode is mode
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert_same(ours.reset(seed=1), theirs.reset(seed=1), ROUNDING)
    for action in sample_actions(ours.action_space, 18):
        mine, expected = ours.step(action), theirs.step(action)
        final = [list(step[4].pop("final_obs", [])) for step in (mine, expected)]
        assert_same(*final, ROUNDING)
        assert_same(mine, expected, ROUNDING)


def test_without_autoreset_an_episode_stays_truncated():
    envs = make_small_vec(RAYLEIGH, 1, autoreset_mode="Disabled", max_episode_steps=2)
    envs.reset(seed=0)
    assert [step[3][0] for step in run_actions(envs, draw_actions(3, 1, 6))] == [False, True, True]


@pytest.mark.parametrize("env_id", [RAYLEIGH, RAY_DOPPLER])
def test_full_size_channels_are_identical_at_any_batch_size(env_id):
    """Small batches draw many steps ahead and large ones few. That must change nothing."""
    observations = []
    for rows in (1, 7, 130):
        envs = gym.make_vec(env_id, num_envs=rows)
        envs.reset(seed=200 - rows)
        action = np.tile(np.arange(40) < 20, (rows, 1))
        observations.append(
            [get_row(envs.step(action), -1) for _ in range(110 if rows < 100 else 20)]
        )
    assert_same(observations[0], observations[1])
    assert_same(observations[0][:20], observations[2])


def test_threads_change_nothing(env_id, threads, monkeypatch):
    monkeypatch.setattr(compiled, "_MICROSECONDS_PER_THREAD", 1e-6)  # Share even tiny jobs.
    runs = []
    for count in (1, 3):
        threads(count)
        envs = make_small_vec(env_id, 5)
        runs.append([envs.reset(seed=0), *run_actions(envs, sample_actions(envs.action_space, 8))])
    assert_same(*runs)


@pytest.mark.parametrize("env_id", MU_MIMO_IDS)
def test_channels_are_the_same_for_every_action_beamformer_and_snr(env_id):
    runs = []
    for number, beamformer in enumerate(BEAMFORMERS):
        env = make_small(env_id, beamformer=beamformer, snr_db=20 * number)
        steps = [env.reset(seed=5), *run_actions(env, draw_actions(7, 6, seed=number))]
        runs.append(np.array([as_complex(step[0]["channel"]) for step in steps]) / 10**number)
    for run in runs[1:]:
        np.testing.assert_allclose(run, runs[0], rtol=1e-5)


def test_near_field_channels_are_the_same_for_every_action_trainer_and_snr():
    runs = []

    class Noted(ScatteringClusters):
        def drop(self, config, rng):
            drop = super().drop(config, rng)
            runs.append([drop.paths])
            return drop

        def gains(self, streams, users, paths):
            runs[-1].append(super().gains(streams, users, paths))
            return runs[-1][-1]

    for number, trainer in enumerate(BEAM_TRAINERS):
        env = make_small(NEAR_FIELD, channel_model=Noted, beam_training=trainer, snr_db=5 * number)
        env.reset(seed=5)
        run_actions(env, draw_actions(8, 6, seed=number))
    assert [len(run) for run in runs] == [9] * len(BEAM_TRAINERS)
    for run in runs[1:]:
        assert_same(run, runs[0])


def test_unseeded_environments_differ():
    one, other = (make_small(RAYLEIGH).reset()[0]["channel"] for _ in range(2))
    assert (one != other).any()


@pytest.mark.parametrize("make", [make_small, lambda env_id: make_small_vec(env_id, 2)])
@pytest.mark.parametrize("seed_read_first", [False, True])
def test_gymnasiums_seed_replays_an_unseeded_episode(make, seed_read_first):
    env = make(RAYLEIGH)
    seed = env.np_random_seed if seed_read_first else None
    first = env.reset()
    assert_same(env.reset(seed=seed or env.np_random_seed), first)


@pytest.mark.parametrize("make", [make_small, lambda env_id: make_small_vec(env_id, 2)])
def test_options_change_between_episodes_and_only_through_reconfigure(make):
    env = make(RAYLEIGH).unwrapped
    for name, value in (("config", replace(env.config, snr_db=25)), ("snr_db", 25)):
        with pytest.raises(MumimoError, match="reconfigure"):
            setattr(env, name, value)
    with pytest.raises(MumimoError, match="would change the action or observation space"):
        env.reconfigure(num_users=7)
    second = [env.reset(seed=0), env.reset()][1][0]["channel"]
    env.reset(seed=0)
    env.reconfigure(snr_db=25, horizon=3)
    ends = [np.all(step[2]) for step in run_actions(env, sample_actions(env.action_space, 8))]
    assert ends == [False] * 7 + [True] and env.config.snr_db == 5
    np.testing.assert_allclose(env.reset()[0]["channel"], 10 * second, rtol=1e-5)
    assert np.all(run_actions(env, sample_actions(env.action_space, 3))[-1][2])


def test_a_spawned_worker_carries_on_every_environment():
    envs = [make_small(env_id) for env_id in ENV_IDS]
    for env in envs:
        env.reset(seed=0)
        env.step(np.ones(6))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for env in envs:
            assert_same(pool.apply(env.step, (np.ones(6),)), env.step(np.ones(6)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("context", ["spawn", "fork"])
def test_gymnasiums_workers_run_the_same_episodes(context):
    if context not in multiprocessing.get_all_start_methods():
        pytest.skip(f"This platform cannot {context}.")
    native, actions = make_small_vec(NEAR_FIELD, 2), draw_actions(10, 2, 6)
    expected = [native.reset(seed=0), *run_actions(native, actions)]
    workers = make_small_vec(
        NEAR_FIELD, 2, vectorization_mode="async", vector_kwargs={"context": context}
    )
    try:
        assert_same([workers.reset(seed=0), *run_actions(workers, actions)], expected, ROUNDING)
    finally:
        workers.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork.")
def test_a_child_forked_after_threads_ran_can_use_threads(threads, monkeypatch):
    monkeypatch.setattr(compiled, "_MICROSECONDS_PER_THREAD", 1e-6)
    threads(2)
    envs, action = make_small_vec(RAYLEIGH, 4), draw_actions(4, 6)
    envs.reset(seed=0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(envs.step, (action,)).get(timeout=60), envs.step(action))


def test_sb3s_checker_only_remarks_on_the_shapes_of_boxes(env_id):
    from stable_baselines3.common.env_checker import check_env

    env = make_small(env_id).unwrapped
    with warnings.catch_warnings(record=True, action="always") as remarks:
        check_env(env)
    # It takes a three-dimensional box for an image, though its policies flatten one of floats.
    shapes = "unconventional shape|image"
    assert [str(r.message) for r in remarks if not re.search(shapes, str(r.message))] == []


def test_gymnasiums_vector_wrappers_work(env_id):
    bare = make_small_vec(env_id, 3, horizon=8)
    actions = sample_actions(bare.action_space, 17)
    bare.reset(seed=0)
    rewards = np.array([step[1] for step in run_actions(bare, actions)])
    envs = wrappers.RecordEpisodeStatistics(make_small_vec(env_id, 3, horizon=8))
    envs = wrappers.NormalizeObservation(wrappers.FlattenObservation(envs))
    envs = wrappers.DictInfoToList(wrappers.NormalizeReward(envs))
    envs.reset(seed=0)
    steps = run_actions(envs, actions)
    assert all(np.isfinite(step[0]).all() for step in steps)
    for end in (7, 16):
        episodes = [info["episode"] for info in steps[end][4]]
        assert [episode["l"] for episode in episodes] == [8] * 3
        np.testing.assert_allclose([e["r"] for e in episodes], rewards[end - 7 : end + 1].sum(0))


def test_action_masks_mark_the_eligible_users():
    env = make_small(NEAR_FIELD, battery_j=10.3)
    envs = make_small_vec(NEAR_FIELD, 2, battery_j=10.3)
    env.reset(seed=0)
    envs.reset(seed=0)
    action, eligible = np.array([1, 1, 0, 0, 0, 0]), [0, 0, 1, 1, 1, 1]
    assert run_actions(env, [action] * 7)[-1][0]["eligible"].tolist() == eligible
    run_actions(envs, [np.tile(action, (2, 1))] * 7)
    for mask in (env.unwrapped.action_masks(), envs.unwrapped.action_masks()[0]):
        assert mask.dtype == bool
        assert mask.reshape(6, 2).T.tolist() == [[1] * 6, eligible]


@pytest.mark.parametrize("env_id", MU_MIMO_IDS)
def test_without_batteries_nobody_is_masked(env_id):
    env = make_small(env_id)
    env.reset(seed=0)
    assert env.unwrapped.action_masks().tolist() == [True] * 12


def test_the_limit_holds_on_each_resource_and_picking_users_asks_for_all():
    envs = gym.make_vec("outside.my_subbands:Subbands-v0", num_envs=400)
    observation, _ = envs.reset(seed=0)
    action = np.tile([[1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]], (400, 1, 1))
    alone = np.log2(1 + observation["snr"]) / 3
    observation, _, _, _, info = envs.step(action)
    won = info["scheduled"][:, 1]
    assert info["violation"].all() and 160 < won.sum() < 240
    np.testing.assert_allclose(info["rates"][:, 0], alone[:, 0, 1] + ~won * alone[:, 0, 0], 1e-5)
    info = envs.step(np.tile([0, 0, 0, 1], (400, 1)))[4]
    np.testing.assert_allclose(
        info["sum_rate"], np.log2(1 + observation["snr"][:, 3]).mean(1), 1e-5
    )


def test_maskable_ppo_never_asks_for_a_spent_user():
    from sb3_contrib import MaskablePPO

    spent, asked = [], []

    class ResetRecorder(gym.Wrapper):
        def step(self, action):
            spent.append(~self.unwrapped.action_masks()[1::2])
            asked.append(action)
            return super().step(action)

    env = ResetRecorder(
        gym.make(NEAR_FIELD, **get_small_options(NEAR_FIELD, battery_j=10.3, horizon=16))
    )
    MaskablePPO("MultiInputPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0).learn(32)
    spent, asked = np.array(spent), np.array(asked)
    assert spent.sum() > 50 and asked[~spent].any()
    assert not asked[spent].any()


@pytest.mark.parametrize("env_id", [NEAR_FIELD, *MU_MIMO_IDS])
def test_the_picture_shows_who_is_served_and_changes_nothing(env_id):
    env, unseen = make_small(env_id, render_mode="rgb_array"), make_small(env_id)
    env.reset(seed=0)
    unseen.reset(seed=0)
    action = np.array([1, 0, 1, 0, 0, 0])
    before = env.render()
    assert_same(env.step(action), unseen.step(action))
    after = env.render()
    assert after.shape == before.shape == (480, 960, 3) and after.dtype == np.uint8
    blue = [(frame == (31, 119, 180)).all(axis=2).sum() for frame in (before, after)]
    assert blue[0] == 0 and blue[1] > 1000
    assert unseen.unwrapped.render() is None


def test_a_batch_draws_each_row():
    envs = make_small_vec(RAYLEIGH, 2, render_mode="rgb_array")
    envs.reset(seed=0)
    one, other = envs.render()
    assert (one != other).any()


def test_importing_only_registers_and_stepping_loads_no_torch():
    script = f"""
import sys, gymnasium, mumimo_envs
heavy = {{"torch", "numba", "matplotlib", "scipy", "pydantic"}}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
env = gymnasium.make("mumimo_envs:{RAYLEIGH}", render_mode="rgb_array")
env.reset(seed=0)
env.step(env.action_space.sample())
from mumimo_eval import evaluate
evaluate("{RAYLEIGH}", "pf", episodes=1, env_kwargs={{"horizon": 2}})
assert not {{"torch", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
