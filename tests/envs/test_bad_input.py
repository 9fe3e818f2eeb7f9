"""Each mistake gets one error that names the cause, and leaves the environment usable."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training import Beams, BeamTrainer
from mumimo_envs.near_field.channel import ScatteringClusters
from support import (
    NEAR_FIELD,
    RAY_DOPPLER,
    RAYLEIGH,
    assert_same,
    get_small_options,
    make_small,
    make_small_vec,
)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snr_bd": 5}, "Unknown option 'snr_bd'. Did you mean 'snr_db'"),
        ({"num_users": 0}, "num_users=0.*greater than or equal to 1"),
        ({"num_users": 2.5}, "num_users=2.5.*integer"),
        ({"horizon": -1}, "horizon=-1"),
        ({"snr_db": float("nan")}, "snr_db=nan"),
        ({"snr_db": float("inf")}, "snr_db=inf"),
        ({"snr_db": "loud"}, "snr_db='loud'.*number"),
        ({"snr_db": None}, "snr_db=None"),
        ({"snr_db": False}, "snr_db=False.*not true or false"),
        ({"carrier_ghz": 28e9}, "carrier_ghz=28000000000.0"),
        ({"reward": "sum"}, "Unknown reward function 'sum'.*module:object"),
        ({"reward": 3}, "3 is not a reward function"),
        ({"reward": "no_such_module:reward"}, "Cannot import 'no_such_module:reward'"),
        ({"reward": "math:sqr"}, "Did you mean 'sqrt'"),
    ],
)
def test_bad_options_of_every_environment(env_id, make, options, message):
    with pytest.raises(MumimoError, match=message):
        make(env_id, **get_small_options(env_id) | options)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (NEAR_FIELD, {"max_scheduled": 257}, "max_scheduled=257 cannot exceed num_antennas=256"),
        (NEAR_FIELD, {"beam_training": "klucb"}, "Did you mean 'kl-ucb'"),
        (NEAR_FIELD, {"beam_training": object}, "not a beam trainer"),
        (NEAR_FIELD, {"beam_training_options": {"rho": 1}}, "beam trainer parameter 'rho'"),
        (NEAR_FIELD, {"precoder": "mmse"}, "'zf', 'rzf' or 'none'"),
        (NEAR_FIELD, {"beamformer": "zf"}, "Unknown option 'beamformer'"),
        (NEAR_FIELD, {"bandwidth_mhz": 63e6}, "It is in MHz"),
        (NEAR_FIELD, {"data_mbit": 1.5e6}, "It is in Mbit"),
        (NEAR_FIELD, {"cluster_distances_m": (8, True)}, "not true or false"),
        (RAYLEIGH, {"csi_error_db": np.False_}, "not true or false.*write none"),
        (RAY_DOPPLER, {"carrier_ghz": 2400}, "It is in GHz"),
        (NEAR_FIELD, {"battery_j": 0}, "battery_j=0"),
        (NEAR_FIELD, {"cluster_angles_deg": ()}, "cluster_angles_deg"),
        (NEAR_FIELD, {"scatter_radius_m": 6}, "must be below the nearest"),
        (NEAR_FIELD, {"num_antennas": 100_000}, "GiB.*fewer antennas"),
        (NEAR_FIELD, {"num_users": 1_000_000}, "GiB"),
        (NEAR_FIELD, {"codebook_beta": 1e-6}, "GiB"),
        (RAYLEIGH, {"beamformer": "ZF"}, "'zf', 'mmse'"),
        (RAYLEIGH, {"channel_model": "rician"}, "Unknown channel model 'rician'"),
        (RAYLEIGH, {"min_distance_m": 100}, "must be below cell_radius_m"),
        (RAYLEIGH, {"max_move_m": -6}, "must not exceed max_move_m"),
        (RAYLEIGH, {"num_users": 10**6, "num_antennas": 10**6}, "GiB"),
        (RAY_DOPPLER, {"num_users": 10**5, "num_paths": 10**6}, "GiB"),
    ],
)
def test_bad_options_of_one_system(env_id, options, message):
    with pytest.raises(MumimoError, match=message):
        gym.make(env_id, **options)


def test_no_number_in_any_config_takes_a_boolean(env_id):
    config = make_small(env_id).unwrapped.config
    numbers = [key for key, value in vars(config).items() if type(value) in (int, float)]
    assert len(numbers) > 5
    for name in numbers:
        with pytest.raises(ValueError, match="not true or false"):
            replace(config, **{name: True})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_envs": True}, "num_envs must be a whole number"),
        ({"num_envs": 0}, "num_envs must be a whole number"),
        ({"num_envs": 10**10}, "GiB.*parallel environments"),
        ({"max_episode_steps": 0}, "max_episode_steps must be"),
        ({"autoreset_mode": "same"}, "SameStep"),
        ({"render_mode": "human"}, "rgb_array"),
    ],
)
def test_bad_options_of_a_batch(options, message):
    with pytest.raises(MumimoError, match=message):
        gym.make_vec(RAYLEIGH, **options)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([1, 0], r"shape \(6,\).*not \(2,\)"),
        (3, r"shape \(6,\)"),
        (None, r"shape \(6,\)"),
        ([[1] * 6], r"not \(1, 6\)"),
        ([1, [0, 1], 0, 0, 0, 0], r"shape \(6,\)"),
        ([0, 0, 2, 0, 0, 0], "0 or 1, but user 2 has 2"),
        ([0, -1, 0, 0, 0, 0], "user 1 has -1"),
        ([0, 0, 0, 0.5, 0, 0], "user 3 has 0.5"),
        ([np.nan, 0, 0, 0, 0, 0], "user 0 has nan"),
        (list("101010"), "numbers 0 and 1"),
    ],
)
def test_a_wrong_action_is_named_and_costs_no_step(action, message):
    env, twin = make_small(RAYLEIGH).unwrapped, make_small(RAYLEIGH).unwrapped
    env.reset(seed=0)
    twin.reset(seed=0)
    with pytest.raises(MumimoError, match=message):
        env.step(action)
    assert_same(env.step([1] * 6), twin.step([1] * 6))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float32])
def test_any_numeric_type_of_action_will_do(dtype):
    env, action = make_small(RAYLEIGH), np.array([0, 1] * 6, dtype=dtype)[::-2]
    action[3:] = 0
    action.flags.writeable = False
    env.reset(seed=0)
    assert env.step(action)[4]["scheduled"].tolist() == [1, 1, 1, 0, 0, 0]


def test_a_wrong_action_in_a_batch(env_id):
    envs = make_small_vec(env_id, 2)
    envs.reset(seed=0)
    with pytest.raises(MumimoError, match=rf"shape \(2, {envs.action_space.shape[1]}\)"):
        envs.step(np.ones(6))
    with pytest.raises(MumimoError, match="user 4 has 7"):
        envs.step([[0] * 6, [0, 0, 0, 0, 7, 0]])


def test_stepping_before_reset_or_after_the_end(env_id):
    env = make_small(env_id, horizon=1, render_mode="rgb_array").unwrapped
    for too_early in (
        lambda: env.step(np.ones(6)),
        env.render,
        lambda: make_small_vec(env_id, 1).step(np.ones((1, 6))),
    ):
        with pytest.raises(ResetNeeded, match=r"not started. Call reset\(\)"):
            too_early()
    env.reset(seed=0)
    env.step(np.ones(6))
    with pytest.raises(ResetNeeded, match="has ended"):
        env.step(np.ones(6))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seed": -1}, "seed must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"seed": [1, 2, 3]}, "each of the 2 rows, not 3"),
        ({"options": {"split": "valid"}}, "Did you mean 'validation'"),
        ({"options": {"episodes": 1}}, "Did you mean 'episode'"),
        ({"options": {"episode": -1}}, "episode index"),
        ({"options": {"reset_mask": np.array([True, False])}}, "reset together"),
    ],
)
def test_bad_resets(keywords, message):
    with pytest.raises(MumimoError, match=message):
        make_small_vec(RAYLEIGH, 2).reset(**keywords)


def run_first_step(env_id, **options):
    env = make_small(env_id, **options)
    env.reset(seed=0)
    env.step(np.array([1, 1, 0, 0, 0, 0]))


@pytest.mark.parametrize(
    "reward",
    [
        lambda config, o: o.rates,
        lambda config, o: o.sum_rate * np.nan,
        lambda config, o: o.sum_rate + np.inf,
        lambda *_: None,
    ],
)
def test_a_faulty_reward_function(env_id, reward):
    with pytest.raises(MumimoError, match="reward function must return 1 finite"):
        run_first_step(env_id, reward=reward)


@pytest.mark.parametrize(
    ("channel", "message"),
    [(np.ones((1, 4, 6)), r"\(1, 6, 4\), not \(1, 4, 6\)"), (np.full((1, 6, 4), np.nan), "NaN")],
)
def test_a_faulty_channel_source(channel, message):
    class Source:
        def reset(self, config, streams): ...

        def next(self):
            return channel

    with pytest.raises(MumimoError, match=message):
        run_first_step(RAYLEIGH, channel_model=Source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda drop: drop._replace(paths=drop.paths[:, 0]), "paths must have shape"),
        (lambda drop: drop._replace(paths=drop.paths * np.nan), "NaN"),
        (lambda drop: drop._replace(distance_m=np.ones(2)), "need 6 rows"),
    ],
)
def test_a_faulty_near_field_channel_model(change, message):
    class Model(ScatteringClusters):
        def drop(self, config, rng):
            return change(super().drop(config, rng))

    with pytest.raises(MumimoError, match=message):
        run_first_step(NEAR_FIELD, channel_model=Model)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda probe: probe([10**6]), "got codeword 1000000"),
        (lambda probe: probe([0.5]), "integer codeword indices"),
        (lambda probe: Beams(np.zeros((1, 6), int), np.ones((1, 6, 6))), "different codeword"),
        (lambda probe: Beams(np.arange(6)[None] + 10**6, np.ones((1, 6, 6))), "of the codebook"),
        (lambda probe: Beams(np.arange(6)[None], np.full((1, 6, 6), np.nan)), "finite estimate"),
        (lambda probe: Beams(np.arange(6), np.ones((6, 6))), r"codewords \(1, 6\)"),
    ],
)
def test_a_faulty_beam_trainer(select, message):
    class Trainer(BeamTrainer):
        def select(self, probe, scheduled):
            return select(probe)

    with pytest.raises(MumimoError, match=message):
        run_first_step(NEAR_FIELD, beam_training=Trainer)


def test_frameskip_is_declined_in_the_words_that_torchrl_waits_for(env_id):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as error:
        gym.make(env_id, frameskip=1)
    assert isinstance(error.value, MumimoError)
