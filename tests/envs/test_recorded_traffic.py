"""Recordings with a subcarrier axis under the traffic simulator."""

import shlex

import gymnasium as gym
import numpy as np
import pytest

from doc_examples import find_code_blocks
from mumimo_envs.arrays import as_complex
from mumimo_envs.core.json_data import serialize_fields
from mumimo_envs.core.streams import SPLITS
from mumimo_envs.errors import MumimoError
from mumimo_eval.cli import main
from support import RECORDED, TRAFFIC, assert_same, draw_actions, draw_complex_normal

AXES = "time,user,subcarrier,antenna"
EXACT = {"csi_period": 1, "csi_delay": 0, "csi_error_db": None}
BUSY = {"frames_per_second": 2000, "offered_mbps": 10}


def make_noise(*shape):
    return draw_complex_normal(np.random.default_rng(2), *shape)


def make(channels, axes=AXES, **options):
    return gym.make("RecordedTrafficMUMIMO-v0", channels=channels, axes=axes, **options).unwrapped


def observe_channels(env, split):
    observations = [env.reset(seed=0, options={"split": split})[0]["channel"]]
    idle = np.zeros(env.action_space.shape)
    observations += [env.step(idle)[0]["channel"] for _ in range(env.config.horizon - 1)]
    return as_complex(np.array(observations))


def test_a_recording_runs_as_a_source_with_the_same_channels_does():
    channels = 5 * make_noise(30, 6, 3, 4)

    class Source:
        def reset(self, config, streams):
            pass

        def at(self, slot, users):
            return channels[None, max(slot, 0)]

    sizes = {"num_users": 6, "num_subbands": 3, "num_antennas": 4, "horizon": 30}
    recorded = make(channels, tx_snr_db=0, split_by="off", **BUSY)
    plain = gym.make(TRAFFIC, channel_model=Source(), **sizes, **BUSY).unwrapped
    assert_same(recorded.reset(seed=1)[0], plain.reset(seed=1)[0], rtol=1e-5)
    earned = 0
    for action in draw_actions(30, 18):
        step = recorded.step(action)
        assert_same(step[:4], plain.step(action)[:4], rtol=1e-5)
        earned += step[1]
    assert earned > 0


def test_each_subband_takes_the_middle_of_its_share_of_the_subcarriers():
    channels = make_noise(3, 2, 24, 4)
    env = make(channels.transpose(2, 3, 0, 1), "subcarrier,antenna,time,user", tx_snr_db=0, **EXACT)
    np.testing.assert_allclose(observe_channels(env, "test"), channels[:, :, 1::3], rtol=1e-5)
    channels[1, 0, 4, 2] = np.nan
    assert make(channels).config.num_users == 1


WIFI_OCCUPIED = np.r_[6:32, 33:59]  # 802.11a: 52 of 64, between two guard bands and DC.


def make_wifi_channels(fill):
    """(time, user, subcarrier, antenna), with each occupied subcarrier's index as its value."""
    channels = np.full((2, 3, 64, 2), fill, complex)
    channels[:, :, WIFI_OCCUPIED] = WIFI_OCCUPIED[:, None]
    return channels


@pytest.mark.parametrize("fill", [0, np.nan, 1e-12])
@pytest.mark.parametrize("num_subbands", [1, 4, 52])
def test_empty_subcarriers_are_no_subbands(fill, num_subbands):
    env = make(make_wifi_channels(fill), num_subbands=num_subbands, tx_snr_db=0, **EXACT)
    expected = [share[len(share) // 2] for share in np.split(WIFI_OCCUPIED, num_subbands)]
    np.testing.assert_allclose(observe_channels(env, "test")[0, 0, :, 0], expected, rtol=1e-5)


def test_only_occupied_subcarriers_count_towards_num_subbands(caplog):
    assert make(make_wifi_channels(0)[:, :, :9]).config.num_subbands == 3
    assert "Left out 6 empty subcarrier(s)" in caplog.text
    with pytest.raises(MumimoError, match="52 subcarriers that are not empty"):
        make(make_wifi_channels(0), num_subbands=53)


def test_without_subbands_no_episode_runs_an_empty_subcarrier(caplog):
    envs = gym.make_vec(RECORDED, 300, channels=make_wifi_channels(0), axes=AXES, tx_snr_db=0)
    channels_by_split = [
        envs.reset(seed=0, options={"split": s})[0]["channel"][:, 0, 0] for s in SPLITS
    ]
    assert set(np.rint(channels_by_split).flat) == set(WIFI_OCCUPIED)
    assert "missing values" not in caplog.text


def test_sizes_follow_the_file_and_subcarriers_are_never_split():
    config = make(make_noise(5, 40, 4, 2)).config
    assert (config.horizon, config.num_users, config.num_subbands) == (5, 32, 4)
    assert (config.snr_db, config.split_by) == (15, "off")
    assert make(make_noise(3, 2), "user,antenna", num_subbands=1).config.horizon == 2000


def test_a_late_sounding_never_comes_from_the_part_before():
    channels = np.arange(1, 13)[:, None, None, None] * np.ones((2, 2, 2), complex)
    env = make(channels, tx_snr_db=0, horizon=4, **EXACT | {"csi_delay": 2})
    np.testing.assert_allclose(observe_channels(env, "test")[:, 0, 0, 0], [9, 9, 9, 10], rtol=1e-5)


def test_a_run_keeps_its_held_out_part():
    channels, sizes = make_noise(30, 10, 4, 4), {"horizon": 6, "num_users": 4}
    trained = serialize_fields(make(channels, **sizes).config)
    config = make(channels, horizon=6, num_users=2, num_subbands=2).config
    assert config.split_by == "user"
    assert config.held_out_options([trained], {}) == {"split_by": "time", "split_at": [18, 24]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": "time,user,tone,antenna"}, "an axis named subcarrier"),
        ({"num_subbands": 5}, "has 4 subcarriers"),
        ({"split_by": "subcarrier"}, "Choose from: off, time, user"),
        ({"speed_kmh": 3}, "no effect on a recording"),
        ({"offered_mbps": (1, 2)}, "has 2 values"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause):
    with pytest.raises(MumimoError, match=cause):
        make(make_noise(5, 3, 4, 2), **options)


def test_a_csi_delay_is_refused_without_a_time_axis():
    with pytest.raises(MumimoError, match="a delay would change nothing"):
        make(make_noise(3, 4, 2), "user,subcarrier,antenna", csi_delay=20)


@pytest.mark.usefixtures("skip_rendering")
def test_the_guide_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = {}
    for block in find_code_blocks("guides/recorded-channels", "python"):
        exec(block, page)
    assert page["env"].reset(seed=0)[0]["channel"].shape == (6, 8, 16)
    compare = shlex.split(find_code_blocks("guides/recorded-channels", "sh")[0].splitlines()[0])
    main([*compare[1:], "--agents", "random", "--episodes", "8", "--out", "out"])
    assert "±" in capsys.readouterr().out


@pytest.mark.parametrize(("version", "users"), [(0, 32), (1, 24)])
def test_the_default_number_of_users_is_the_simulated_cells(version, users):
    channels = draw_complex_normal(np.random.default_rng(0), 10, 40, 2, 4)
    options = {"channels": channels, "axes": "time,user,subcarrier,antenna", "split_by": "off"}
    env = gym.make(f"RecordedTrafficMUMIMO-v{version}", **options)
    assert env.unwrapped.config.num_users == users
