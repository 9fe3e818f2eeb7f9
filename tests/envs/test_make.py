"""From an id or a function to a batch: wrappers are honoured, and episodes stay paired."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import WrapperSpec
from gymnasium.vector import AutoresetMode

from mumimo_envs import wrappers
from mumimo_envs.core.make import make_batch, system_and_config
from mumimo_envs.core.sequential_env import SequentialVectorEnv
from mumimo_envs.core.vector_env import SchedulingVectorEnv
from mumimo_envs.errors import MumimoError
from mumimo_envs.testing import ROUNDING, assert_same, sample_actions
from support import NEAR_FIELD, RAYLEIGH, get_small_options

SMALL = get_small_options(RAYLEIGH)
TEST_EPISODES = {"seed": [0] * 3, "options": {"split": "test", "episode": [0, 1, 2]}}


def make_wrapped(wrapper):
    return lambda **options: wrapper(gym.make(RAYLEIGH, **options))


def run_episode(batch, steps=8):
    return [
        batch.reset(**TEST_EPISODES),
        *map(batch.step, sample_actions(batch.action_space, steps)),
    ]


@pytest.mark.parametrize("mode", [AutoresetMode.DISABLED, AutoresetMode.SAME_STEP])
def test_rows_under_a_wrapper_run_the_native_episodes(env_id, mode):
    options = get_small_options(env_id)
    native = make_batch(env_id, 3, options, mode)
    rows = make_batch(lambda: gym.Wrapper(gym.make(env_id, **options)), 3, {}, mode)
    assert (type(native), type(rows)) == (SchedulingVectorEnv, SequentialVectorEnv)
    steps = native.config.horizon + 2 * (mode is AutoresetMode.SAME_STEP)
    for mine, expected in zip(run_episode(rows, steps), run_episode(native, steps), strict=True):
        assert_same(*(list(step[-1].pop("final_obs", [])) for step in (mine, expected)), ROUNDING)
        assert_same(mine, expected, ROUNDING)


def test_a_function_without_wrappers_gets_the_native_batch():
    batch = make_batch(lambda snr_db: gym.make(RAYLEIGH, snr_db=snr_db), 2, {"snr_db": 7})
    assert type(batch) is SchedulingVectorEnv and batch.config.snr_db == 7


def test_wrappers_and_limits_in_a_registration_are_honoured(monkeypatch):
    spec = gym.spec(RAYLEIGH)
    clip = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": 1.0})
    monkeypatch.setattr(spec, "additional_wrappers", (clip,))
    assert max(step[1].max() for step in run_episode(make_batch(RAYLEIGH, 3, SMALL))[1:]) == 1
    monkeypatch.setattr(spec, "additional_wrappers", ())
    monkeypatch.setattr(spec, "max_episode_steps", 2)
    assert run_episode(make_batch(RAYLEIGH, 3, SMALL), 2)[-1][3].all()


class Careless(gym.Wrapper):
    """Drops reset's options, and draws in each of the three ways that people do."""

    def reset(self, *, seed=None, options=None):
        observation, _ = self.env.reset(seed=seed)
        named = self.unwrapped.episode_generator("lots")
        generators = {"seeded": np.random.default_rng(seed), "own": self.np_random, "named": named}
        return observation, {key: rng.random() for key, rng in generators.items()}


def test_a_wrappers_draws_are_fixed_by_the_episode_and_differ_between_episodes():
    observation, draws = make_batch(make_wrapped(Careless), 3, SMALL).reset(**TEST_EPISODES)
    assert_same(observation, make_batch(RAYLEIGH, 3, SMALL).reset(**TEST_EPISODES)[0])
    last = {"seed": 0, "options": {"split": "test", "episode": 2}}
    _, alone = make_batch(make_wrapped(Careless), 1, SMALL).reset(**last)
    for key in ("seeded", "own", "named"):
        assert len(set(draws[key])) == 3 and alone[key][0] == draws[key][2]


class EndsEarly(gym.Wrapper):
    """Ends once user 0 is asked for, with an int in `info` until then and a fraction after."""

    def step(self, action):
        observation, _, _, _, _ = self.env.step(action)
        return observation, 1.0, bool(action[0]), False, {"lost": 0.5 if action[0] else 0}


def test_a_row_that_ends_early_waits_and_keeps_its_fractions():
    batch, actions = make_batch(make_wrapped(EndsEarly), 2, SMALL), np.tril(np.ones((2, 6)), -1) > 0
    batch.reset(seed=0)
    first, second = batch.step(actions), batch.step(actions)
    assert first[4]["lost"].tolist() == [0, 0.5]
    assert second[1].tolist() == [1, 0] and second[2].tolist() == [False, True]
    assert second[4]["_lost"].tolist() == [True, False]


def test_a_foreign_environment_has_named_episodes_too():
    assert system_and_config("CartPole-v1", {}) == (None, None)
    states, _ = make_batch("CartPole-v1", 3, {}).reset(**TEST_EPISODES)
    again, _ = make_batch("CartPole-v1", 1, {}).reset(seed=0, options={"split": "test"})
    assert len(np.unique(states[:, 0])) == 3 and (again[0] == states[0]).all()


def test_a_config_resolves_without_a_simulator():
    _, config = system_and_config(RAYLEIGH, {"num_users": 10**6, "num_antennas": 10**6})
    assert config.user_limit == 10**6


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Rayleigh-v0", {}, "Did you mean 'RayleighMUMIMO-v0'.*module:id"),
        ("no_such_module:Mine-v0", {}, "Cannot import 'no_such_module:Mine-v0'"),
        (lambda: 3, {}, "must return a gymnasium.Env, not 3"),
        (lambda load=1: None, {"laod": 2}, "Did you mean 'load'"),
        ("CartPole-v1", {"snr_db": 2}, "Unknown option 'snr_db'"),
        ("outside.my_queues:Queues-v0", {"load": True}, "load=True.*not true or false"),
        ("outside.my_queues:Queues-v0", {"snr_bd": 2}, "Did you mean 'snr_db'"),
    ],
)
def test_bad_environments(env, options, message):
    with pytest.raises(MumimoError, match=message):
        make_batch(env, 1, options)


@pytest.mark.parametrize("wrapper", [None, "BinaryAction"])
def test_call_get_attr_and_set_attr_match_sync_vector_env(wrapper):
    options = get_small_options(NEAR_FIELD, battery_j=10.01)
    native = gym.make_vec(NEAR_FIELD, 2, **options)
    native = getattr(wrappers.vector, wrapper)(native) if wrapper else native
    sync = gym.make_vec(
        NEAR_FIELD, 2, "sync", wrappers=[getattr(wrappers, wrapper)] if wrapper else [], **options
    )
    for env in (native, sync):
        assert env.call("reconfigure", snr_db=3) == (None, None)
        env.reset(seed=0)
        env.step(np.eye(2, 6, dtype=int))
        env.set_attr("label", ["a", "b"])
        env.set_attr("level", 4)
    for name in ("render", "render_mode", "action_space", "config", "episode", "label", "level"):
        assert native.call(name) == native.get_attr(name) == sync.call(name)
    assert_same(np.array(native.call("action_masks")), np.array(sync.call("action_masks")))
    native.set_attr("render_mode", "rgb_array")
    assert [frame.ndim for frame in native.call("render")] == [3, 3]
    with pytest.raises(MumimoError, match="reconfigure"):
        native.set_attr("snr_db", 0)
