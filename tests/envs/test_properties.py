"""What holds for the papers' systems, under seeded random options and actions."""

import numpy as np
import pytest

from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_envs.near_field.channel import ScatteringClusters
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_envs.phy.precoding import PRECODERS
from support import (
    MU_MIMO_IDS,
    NEAR_FIELD,
    RAYLEIGH,
    RECORDED,
    draw_actions,
    draw_complex_normal,
    make_small,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SIZES = {
    "one user": (1, 8),
    "one antenna": (5, 1),
    "one of each": (1, 1),
    "fewer users than antennas": (3, 33),
    "more users than antennas": (13, 7),
}


def draw_options(env_id, rng, antennas):
    def draw_value(*values):
        return values[rng.integers(len(values))]

    options = {"snr_db": draw_value(-30, 60, rng.uniform(-30, 60)), "horizon": draw_value(1, 7, 12)}
    if env_id == NEAR_FIELD:
        trainer = draw_value(*BEAM_TRAINERS)
        shortest = antennas + 1 if trainer == "survey" else 1  # It refuses a sweep that cannot fit.
        return options | {
            "max_scheduled": int(rng.integers(antennas)) + 1,
            "beam_training": trainer,
            "precoder": draw_value(*PRECODERS),
            "num_clusters": draw_value(1, 3),
            "carrier_ghz": draw_value(1, 100),
            "scatter_radius_m": draw_value(0, 0.1, 5),
            "cluster_angles_deg": draw_value(0, (-90, 90), (-60, 0, 15)),
            "cluster_distances_m": draw_value(8, (6, 14)),
            "battery_j": draw_value(None, 10.1, 30),
            "battery_threshold_j": draw_value(0, 10),
            "outage_rate": draw_value(0, 1),
            "block_symbols": draw_value(shortest, 40, 1386, 1386),
            "delay_symbols": draw_value(0, 0, 30),
            "feedback_symbols": draw_value(0, 0, 0.5),
            "kl_keep_ratio": draw_value(0, 0.5, 1),
            "kl_exploration": draw_value(0, 3),
        }
    options |= {
        "beamformer": draw_value(*BEAMFORMERS),
        "fair_penalty": draw_value(False, True),
        "end_penalty": draw_value(False, True),
        "csi_delay": draw_value(0, 0, 2, 50),
        "csi_error_db": draw_value(None, None, -20, 10),
    }
    if env_id != RECORDED:
        options |= {"min_move_m": draw_value(-500, -5, 0), "max_move_m": draw_value(0, 10, 500)}
    if "Doppler" in env_id:  # One path, or no spread, makes the channels nearly dependent.
        options |= {"num_paths": draw_value(1, 3, 20), "angle_spread_deg": draw_value(0, 10)}
    return options


def assert_sound_episode(env, seed):
    """Plays an episode of random actions. Returns the infos."""
    config, infos = env.unwrapped.config, []
    observation, _ = env.reset(seed=seed)
    assert observation in env.observation_space, config
    actions = draw_actions(config.horizon, config.num_users, seed=seed)
    actions[1::5], actions[2::5] = 1, 0
    for step, action in enumerate(actions, start=1):
        before = observation
        asked = action * before.get("eligible", 1) > 0
        observation, reward, terminated, truncated, info = env.step(action)
        served = info["scheduled"]
        assert observation in env.observation_space, config
        assert all(np.isfinite(value).all() and np.min(value) >= 0 for value in info.values()), (
            config
        )
        assert type(reward) is float and 0 <= reward <= info["sum_rate"] + 1e-9, config
        assert terminated is (step == config.horizon) and truncated is False
        assert not (served & ~asked).any() and served.sum() <= config.user_limit, config
        assert info["violation"] == (asked.sum() > config.user_limit), config
        assert not info["rates"][~served].any() and not observation["last_rate"][~served].any()
        assert (info["rates"] <= observation["last_rate"] + 1e-5).all() and info["fairness"] <= 1
        if "battery" in observation:
            drain = before["battery"] - observation["battery"]
            assert (drain >= 0).all() and not drain[~served].any(), config
            assert (observation["eligible"] <= before["eligible"]).all(), config
            assert info["pilots"] <= config.block_symbols, config
        infos.append(info)
    return infos


@pytest.mark.parametrize("env_id", [NEAR_FIELD, *MU_MIMO_IDS])
@pytest.mark.parametrize(("users", "antennas"), SIZES.values(), ids=SIZES)
def test_results_are_finite_and_inside_the_spaces(env_id, users, antennas):
    rng = np.random.default_rng([users, antennas])
    run_count, required_count = 0, 40 if env_id == NEAR_FIELD else 15
    while run_count < required_count:
        options = draw_options(env_id, rng, antennas)
        try:
            env = make_small(env_id, num_users=users, num_antennas=antennas, **options)
        except MumimoError as error:
            assert "only score 0" in str(error)
            continue
        assert_sound_episode(env, run_count)
        run_count += 1


class TwinsAndZeros:
    """Users 0 to 2 share one channel, and user 3 has none."""

    def reset(self, config, streams):
        self.config, self.rng = config, streams.generators[0]

    def next(self):
        channel = draw_complex_normal(self.rng, 1, self.config.num_users, self.config.num_antennas)
        channel[:, 1:3], channel[:, 3] = channel[:, :1], 0
        return channel * self.config.snr**0.5


@pytest.mark.parametrize("snr_db", [-30, 60])
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_duplicate_and_zero_channels(beamformer, snr_db):
    options = {"beamformer": beamformer, "snr_db": snr_db, "horizon": 20}
    for info in assert_sound_episode(
        make_small(RAYLEIGH, channel_model=TwinsAndZeros, **options), 0
    ):
        assert info["rates"][3] == 0
        if info["scheduled"][:3].sum() > 1:  # Each hears the other as loudly as itself.
            assert info["rates"][:3].max() <= (0 if beamformer == "zf" else 1 + 1e-9)


class NearFieldTwinsAndZeros(ScatteringClusters):
    def drop(self, config, rng):
        drop = super().drop(config, rng)
        drop.paths[1:3], drop.paths[3] = drop.paths[0], 0
        return drop

    def gains(self, streams, users, paths):
        return streams.complex_normal(1, paths).repeat(users, axis=1)


@pytest.mark.parametrize("snr_db", [-30, 60])
@pytest.mark.parametrize("precoder", PRECODERS)
@pytest.mark.parametrize("trainer", BEAM_TRAINERS)
def test_duplicate_and_zero_near_field_channels(trainer, precoder, snr_db):
    options = {"beam_training": trainer, "precoder": precoder, "snr_db": snr_db}
    env = make_small(NEAR_FIELD, channel_model=NearFieldTwinsAndZeros, **options)
    for info in assert_sound_episode(env, 0):
        assert info["rates"][3] == 0
        assert (
            info["rates"][:3] > 1 + 1e-3
        ).sum() <= 1  # Only one twin can be heard over the rest.


@pytest.mark.parametrize("trainer", BEAM_TRAINERS)
def test_an_episode_runs_on_at_no_reward_once_all_batteries_are_spent(trainer):
    env = make_small(NEAR_FIELD, beam_training=trainer, battery_j=10.01, horizon=25)
    last = assert_sound_episode(env, 0)[-1]
    assert not env.unwrapped.action_masks()[1::2].any()
    assert last["sum_rate"] == last["pilots"] == last["feedback"] == last["energy_j"] == 0
    assert last["fairness"] > 0


def test_a_request_for_a_spent_user_is_dropped_before_the_limit_applies():
    env = make_small(NEAR_FIELD, battery_j=10.01)
    env.reset(seed=0)
    env.step(np.array([1, 1, 0, 0, 0, 0]))
    info = env.step(np.ones(6))[4]
    assert info["scheduled"].tolist() == [0, 0, 1, 1, 1, 1] and not info["violation"]
