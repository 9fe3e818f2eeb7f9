"""Training on wrapped environments, other actions and foreign environments."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from mumimo_agents import Agent
from mumimo_envs.core.gym_env import SchedulingEnv
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers import PriorityAction, ScaledFeatures
from mumimo_eval import evaluate
from mumimo_train import OrderedPicks, SchedulingPolicy, TrainingReward, make_vec_env, train
from mumimo_train.resolve import resolve
from outside.my_queues import make_queues
from outside.my_subbands import SUBBANDS
from support import RAYLEIGH, assert_same, get_small_options, read_rows
from training_support import QUICK

QUEUES = "outside.my_queues:Queues-v0"


class EndsEarly(gym.Wrapper):
    """Each episode has its own length, and a reward in a very small unit."""

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        self.left = self.unwrapped.episode_generator("length").integers(2, 7)
        return observation, info

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        self.left -= 1
        extra = {} if self.left else {"note": "last"}
        return observation, 1e6 * reward, terminated, not self.left, info | extra


def make_early_terminating(**options):
    return EndsEarly(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH, **options)))


def test_rows_that_end_apart_each_run_their_own_episodes():
    batch, single = make_vec_env(make_early_terminating, 3, seed=10), make_early_terminating()
    batch.reset(), single.reset(seed=12)
    action, recorded = np.array([1, 1, 0, 0, 1, 0]), set()
    for _ in range(12):
        _, rewards, dones, infos = batch.step(np.tile(action, (3, 1)))
        observation, reward, _, truncated, info = single.step(action)
        recorded.add(int(dones.sum()))
        assert (rewards[2], dones[2]) == (pytest.approx(reward, rel=1e-5), truncated)
        assert infos[2]["TimeLimit.truncated"] == truncated
        assert infos[2].get("note") == info.get("note")
        assert infos[2]["sum_rate"] == pytest.approx(info["sum_rate"])
        if truncated:
            assert_same(infos[2]["terminal_observation"], observation)
            single.reset()
    assert recorded & {1, 2}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("ppo", {"policy": "mlp", "teacher": "pf", "teacher_steps": 8}), ("a2c", {}), ("sac", {})],
)
def test_a_function_whose_rows_end_apart_is_validated_on_its_own_reward(algo, settings, tmp_path):
    run = train(make_early_terminating, algo, out=tmp_path / "run", **QUICK, **settings)
    best = max(float(row["reward"]) for row in read_rows(run / "curve.csv"))
    result = evaluate(make_early_terminating, run, episodes=2, split="validation")
    assert result["reward"].mean == pytest.approx(best, rel=1e-6) and best > 1e6


def test_a_wrappers_keyword_and_key_are_stored_and_guard_resuming(tmp_path):
    options = get_small_options(RAYLEIGH, load=3.0)
    run = train(QUEUES, "ppo", "cnn", tmp_path / "run", env_kwargs=options, **QUICK)
    with pytest.raises(MumimoError, match=r"load=3\.0, not 1\.0"):
        train(QUEUES, out=run, resume=True, env_kwargs={"load": 1.0})
    train(QUEUES, out=run, resume=True, steps=128)
    saved = json.loads((run / "run.json").read_bytes())
    assert saved["env_kwargs"] == options
    assert [key["name"] for key in saved["inputs"]["extras"]] == ["queue"]


def test_a_wrapped_reward_gets_no_fairness_credit_and_no_group_scores(tmp_path):
    bare, shaped = (
        make_vec_env(make_queues, 1, seed=0, **get_small_options(RAYLEIGH)) for _ in range(2)
    )
    shaped = TrainingReward(shaped, scale=1)
    bare.reset(), shaped.reset()
    for action in np.eye(6, dtype=int)[:, None]:
        assert shaped.step(action)[1] == bare.step(action)[1]
    with pytest.raises(MumimoError, match="under a wrapper"):
        train(QUEUES, "group", "cnn", tmp_path / "run")


class InfoRecorder(Agent):
    info_keys = frozenset()

    def act(self, observation):
        return observation["snr"] == observation["snr"].max(axis=1, keepdims=True)

    def observe(self, observation, reward, info):
        InfoRecorder.info_keys |= set(info)


def test_a_teacher_on_subbands_hears_no_hidden_info(tmp_path):
    system = replace(SUBBANDS, hidden_info=("energy_j",))
    settings = QUICK | {"teacher": f"{__name__}:InfoRecorder", "teacher_steps": 96}
    train(lambda: SchedulingEnv(system), "ppo", "cnn", tmp_path / "run", **settings)
    assert "sum_rate" in InfoRecorder.info_keys and "energy_j" not in InfoRecorder.info_keys


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", 'no scheduling system.*PPO."MlpPolicy"'),
        (lambda: PriorityAction(gym.make(RAYLEIGH)), "changed its action.*MultiInputPolicy"),
        (lambda: ScaledFeatures(gym.make(RAYLEIGH)), "part of its observation"),
    ],
)
def test_what_our_networks_cannot_train_on_gets_the_sb3_recipe(env, message):
    with pytest.raises(MumimoError, match=message):
        resolve(env, None, None, 0, None, {})


def test_our_wrappers_share_one_simulator_and_keep_the_credit():
    def make():
        return PriorityAction(ScaledFeatures(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH))), 2)

    wrapped, single = TrainingReward(make_vec_env(make, 2, seed=0)), make()
    bare = TrainingReward(make_vec_env(RAYLEIGH, 2, seed=0, **get_small_options(RAYLEIGH)))
    np.testing.assert_allclose(wrapped.reset()[1], single.reset(seed=1)[0], atol=1e-5)
    bare.reset()
    for priorities in np.random.default_rng(0).random((10, 2, 6)):
        group = priorities >= np.sort(priorities)[:, -2:-1]
        assert_same(wrapped.step(priorities)[1], bare.step(group)[1])


@pytest.mark.parametrize("env", [RAYLEIGH, QUEUES])
def test_a_curriculum_reconfigures_every_row(env):
    batch = make_vec_env(env, 2, seed=0, **get_small_options(RAYLEIGH))
    quiet = batch.reset()["channel"]
    batch.env_method("reconfigure", snr_db=25)
    batch.seed(0)
    np.testing.assert_allclose(batch.reset()["channel"], 10 * quiet, rtol=1e-4)
    assert [config.snr_db for config in batch.get_attr("config")] == [25, 25]


def test_a_policy_and_a_model_load_what_they_saved(tmp_path):
    env = OrderedPicks(make_vec_env(QUEUES, 2, seed=0, **get_small_options(RAYLEIGH)))
    keywords = {"config": env.get_attr("config")[0], "network_options": {"width": 8}}
    model = PPO(SchedulingPolicy, env, policy_kwargs=keywords, n_steps=4, batch_size=8, n_epochs=1)
    model.learn(8).save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pt")
    observation = env.reset()
    for loaded in (SchedulingPolicy.load(tmp_path / "policy.pt"), PPO.load(tmp_path / "model.zip")):
        assert_same(
            *(
                candidate.predict(observation, deterministic=True)[0]
                for candidate in (loaded, model)
            )
        )


def test_a_function_without_options_trains_on_whole_episodes(tmp_path, caplog):
    def fixed():
        return gym.make(RAYLEIGH, **get_small_options(RAYLEIGH))

    # Some recipes limit the horizon by default, so the user need not have asked for it.
    settings = {"steps": 1, "num_envs": 2, "validation_episodes": 2, "baselines": ()}
    run = train(fixed, "es", out=tmp_path / "run", horizon=4, **settings)
    assert [row["step"] for row in read_rows(run / "curve.csv")] == ["0", "16"]
    assert "whole episodes" in caplog.text
