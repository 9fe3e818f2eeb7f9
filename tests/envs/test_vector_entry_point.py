"""An id's own `vector_entry_point`: one simulator, and the results of its single wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorObservationWrapper, VectorWrapper
from stable_baselines3 import PPO

from mumimo_envs.core.make import make_batch
from mumimo_envs.core.sequential_env import SequentialVectorEnv
from mumimo_envs.core.wrapped_batch import WrappedBatch
from mumimo_envs.errors import MumimoError
from mumimo_envs.testing import assert_same, sample_actions
from mumimo_eval import evaluate
from mumimo_train import TrainingReward, make_vec_env, train
from support import RAYLEIGH, get_small_options
from training_support import QUICK

SMALL = get_small_options(RAYLEIGH)
ENV_ID = "Custom-v0"


class Cost(gym.Wrapper):
    """Charges a random cost, and ends the episode once the total exceeds `budget`."""

    budget = np.inf

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        self.generator, self.total = self.unwrapped.episode_generator("cost"), 0.0
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.total += self.generator.random()
        terminated |= self.total > Cost.budget
        return observation, reward - self.total, terminated, truncated, info | {"cost": self.total}


class VectorCost(VectorWrapper):
    """Drops the arguments of `reset`, reuses an array, and gives its `info` key no mask."""

    def reset(self, **keywords):
        observation, info = self.env.reset()
        self.streams, self.total = self.unwrapped.episode_streams("cost"), np.zeros(self.num_envs)
        return observation, info

    def step(self, actions):
        observation, reward, terminated, truncated, info = self.env.step(actions)
        self.total += self.streams.each(lambda generator: generator.random())
        terminated = terminated | (self.total > Cost.budget)
        return observation, reward - self.total, terminated, truncated, info | {"cost": self.total}


def make_single(**options):
    return Cost(gym.make(RAYLEIGH, **options))


def make_vector(num_envs, **options):
    return VectorCost(gym.make_vec(RAYLEIGH, num_envs, **options))


@pytest.fixture
def register(monkeypatch):
    def register(entry_point=make_single, vector_entry_point=make_vector, **keywords):
        spec = gym.envs.registration.EnvSpec(
            ENV_ID, entry_point, vector_entry_point=vector_entry_point, **keywords
        )
        monkeypatch.setitem(gym.registry, ENV_ID, spec)

    return register


@pytest.mark.parametrize("mode", [AutoresetMode.DISABLED, AutoresetMode.SAME_STEP])
def test_the_batch_steps_as_the_single_environments_do(register, mode):
    register()
    vector, rows = (make_batch(env, 3, SMALL, mode) for env in (ENV_ID, make_single))
    assert (type(vector), type(rows)) == (WrappedBatch, SequentialVectorEnv)
    actions = sample_actions(vector.action_space, 8 if mode is AutoresetMode.DISABLED else 10)
    runs = [[env.reset(seed=4), *map(env.step, actions)] for env in (vector, rows)]
    for steps in zip(*runs, strict=True):
        assert_same(*(list(step[-1].pop("final_obs", [])) for step in steps), 1e-5)
        assert_same(*steps, 1e-5)


@pytest.mark.parametrize("entry_point", [make_single, None])
def test_rows_that_end_early_score_as_single_environments(register, monkeypatch, entry_point):
    register(entry_point)
    monkeypatch.setattr(Cost, "budget", 2)
    result, expected = (
        evaluate(env, "pf", episodes=5, env_kwargs=SMALL) for env in (ENV_ID, make_single)
    )
    assert len(set(expected.episodes["episode_length"])) > 1
    del result.episodes["decision_us"], expected.episodes["decision_us"]
    assert_same(
        [result.episodes, result.user_rates], [expected.episodes, expected.user_rates], 1e-5
    )
    env = make_vec_env(ENV_ID, 5, seed=0, **SMALL)
    env.reset()
    with pytest.raises(MumimoError, match="ended some rows early"):
        [env.step(np.ones((5, 6))) for _ in range(8)]


@pytest.mark.parametrize(
    ("keywords", "warning"),
    [
        (
            {"vector_entry_point": lambda **options: gym.make_vec(RAYLEIGH, **options)},
            "number of wrappers",
        ),
        (
            {
                "vector_entry_point": lambda **options: VectorWrapper(
                    gym.make_vec(RAYLEIGH, **options)
                )
            },
            "the reward at step 1",
        ),
        ({"vector_entry_point": lambda **options: gym.make_vec("CartPole-v1")}, "cannot be used"),
        (
            {"entry_point": lambda **options: gym.wrappers.TimeLimit(make_single(**options), 50)},
            "number of wrappers",
        ),
        ({"max_episode_steps": 3}, ""),
    ],
)
def test_a_single_wrapper_is_never_left_out(register, caplog, keywords, warning):
    register(**keywords)
    assert type(make_batch(ENV_ID, 2, SMALL)) is SequentialVectorEnv and warning in caplog.text


def test_training_uses_the_vector_wrappers_and_adds_no_fairness_credit(register, tmp_path):
    register()
    envs = [TrainingReward(make_vec_env(e, 2, seed=0, **SMALL)) for e in (ENV_ID, make_single)]
    assert type(envs[0].unwrapped.batch) is WrappedBatch
    for env in envs:
        env.env_method("reconfigure", snr_db=3)
        env.reset()
    for action in np.eye(6, dtype=int).reshape(3, 2, 6):
        assert_same(*(env.step(action)[1] for env in envs), 1e-5)
    run = train(ENV_ID, "ppo", "cnn", tmp_path / "run", env_kwargs=SMALL, **QUICK)
    assert "cost" in (run / "curve.csv").read_text()


def negate(observation):
    return observation | {"channel": -observation["channel"]}


class VectorNegate(VectorObservationWrapper):
    def observations(self, observations):
        return negate(observations)


def test_a_models_single_wrapper_is_not_applied_on_top_of_its_vector_form(register):
    def make(**options):
        return gym.wrappers.TransformObservation(gym.make(RAYLEIGH, **options), negate, None)

    register(make, lambda **options: VectorNegate(gym.make_vec(RAYLEIGH, **options)))
    assert type(make_vec_env(ENV_ID, 2, **SMALL).unwrapped.batch) is WrappedBatch
    model = PPO("MultiInputPolicy", make(**SMALL), n_steps=8, batch_size=8, seed=0)
    results = [evaluate(env, model, episodes=2, env_kwargs=SMALL) for env in (ENV_ID, make)]
    assert_same(*(result.user_rates for result in results), 1e-5)
