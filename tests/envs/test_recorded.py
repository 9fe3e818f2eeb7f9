"""Episodes on a recording: axes, sizes, scaling, splits, notices and the harness."""

import copy
import itertools
import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy.io import savemat

from mumimo_envs.arrays import as_complex
from mumimo_envs.channels.recorded import loading, notices
from mumimo_envs.core.json_data import serialize_fields
from mumimo_envs.core.streams import SPLITS
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval import compare, evaluate
from mumimo_eval.cli import main
from reference.mu_mimo import compute_rates
from support import RECORDED, assert_same, draw_complex_normal

AXES = "time,user,antenna"


@pytest.fixture(autouse=True)
def fresh_process():
    loading._cache.clear()
    notices._log_once.cache_clear()


def make_noise(*shape):
    return draw_complex_normal(np.random.default_rng(1), *shape)


def make(channels, axes=AXES, **options):
    return gym.make(RECORDED, channels=channels, axes=axes, **options).unwrapped


def make_numbered_channels(*shape):
    """Channels whose values are their own position, from 1, for use with `tx_snr_db=0`."""
    return np.arange(1, np.prod(shape) + 1).reshape(shape) + 0j


def collect_visits(channels, axes, split="test", row_count=200, **options):
    """The (rows, steps, users, antennas) indices replayed on each axis of numbered channels."""
    envs = gym.make_vec(RECORDED, row_count, channels=channels, axes=axes, tx_snr_db=0, **options)
    observed = [envs.reset(seed=0, options={"split": split})[0]["channel"]]
    idle = np.zeros(envs.action_space.shape)
    observed += [envs.step(idle)[0]["channel"] for _ in range(envs.config.horizon - 1)]
    positions = np.rint(as_complex(np.stack(observed, axis=1)).real).astype(int) - 1
    return dict(zip(axes.split(","), np.unravel_index(positions, channels.shape), strict=True))


def test_sizes_come_from_the_recording():
    for shape, sizes in (((7, 3, 5), (7, 3, 5)), ((700, 50, 2), (600, 40, 2))):
        config = make(make_noise(*shape)).config
        assert isinstance(config, MuMimoConfig)
        assert (config.horizon, config.num_users, config.num_antennas) == sizes
    assert make(make_noise(700, 2, 2), horizon=700).config.horizon == 700
    assert make(make_noise(3, 2), "user,antenna").config.horizon == 600


def test_the_order_of_the_axes_does_not_change_an_episode():
    channels, names = make_noise(3, 2, 4, 6, 2), ["drop", "subcarrier", "time", "user", "antenna"]
    first = make(channels, names, num_users=3, horizon=2).reset(seed=3)
    for order in list(itertools.permutations(range(5)))[::7]:
        env = make(channels.transpose(order), [names[i] for i in order], num_users=3, horizon=2)
        assert_same(env.reset(seed=3), first, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes", "sizes"),
    [
        ((1, 6, 1, 4), "user,antenna", (6, 4)),
        ((6, 1, 4, 3), "user,rx,antenna,subcarrier", (6, 4)),
        ((6, 1, 4, 3), " User, antenna ,subcarrier", (6, 4)),
        ((1, 1, 6, 4), "drop,user,antenna", (6, 4)),
        ((5, 6, 1), "time,user", (6, 1)),
    ],
)
def test_axes_of_length_one_may_be_left_out(shape, axes, sizes):
    config = make(make_noise(*shape), axes).config
    assert (config.num_users, config.num_antennas) == sizes


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((5, 3, 4), {"axes": None}, r'\(5, 3, 4\).*for example axes="time,user,antenna"'),
        ((5, 3, 4), {"axes": "user,antenna"}, "has 2 name"),
        ((3, 4), {}, "has 3 name"),
        ((1, 3, 1, 4), {}, "could mean several"),
        ((5, 3, 4), {"axes": "times,user,antenna"}, "'times' but no 'time'"),
        ((5, 3, 4), {"axes": "tme,user,antenna"}, "'tme' but no 'time'"),
        ((5, 3, 4), {"axes": "user,antenna,antenna"}, "different names"),
        ((1, 3, 4), {"axes": "position,antenna"}, "which axis is 'user'"),
        ((3, 4, 2), {"axes": "user,antenna,complex"}, "is complex, so it has no complex axis"),
        ((5, 3, 4), {"variable": "H"}, "Leave `variable` out"),
        ((5, 3, 4), {"num_users": 4}, "has 3 complete users"),
        ((5, 3, 4), {"num_antennas": 2}, "has 4 antennas"),
        ((5, 3, 4), {"horizon": 6}, "has 5 time steps"),
        ((1, 3, 4), {"csi_delay": 1}, "no time axis"),
        ((5, 3, 4), {"channel_model": "rayleigh"}, "channel_model='rayleigh' does not fit"),
        ((5, 3, 4), {"tx_snr_db": 0, "snr_db": 30}, "only one of the two"),
        ((5, 3, 4), {"tx_snr_db": 150}, "beyond ±100 dB"),
        ((5, 3, 4), {"split_by": "drop"}, "Choose from: off, time, user"),
        ((5, 3, 4), {"split_by": "time"}, "cannot give three parts"),
        ((5, 3, 4), {"checksum": "old"}, "holds other channels"),
        ((5, 3, 4), {"chanels": 1}, "Did you mean 'channels'"),
    ],
)
def test_options_that_do_not_fit_are_refused(shape, options, cause):
    with pytest.raises(MumimoError, match=cause):
        make(make_noise(*shape), **options)


@pytest.mark.parametrize(
    ("channels", "axes", "cause"),
    [
        (None, AXES, "path of a file or an array"),
        ({"H": 1j}, AXES, "path of a file or an array"),
        ([[1j], [1j, 2j]], AXES, "one NumPy array"),
        (np.ones((3, 4, 2)), AXES, "is real"),
        (np.ones((3, 4, 3)), "user,antenna,complex", "must have length 2"),
        (np.full((3, 4, 2), np.nan + 0j), AXES, "Every user"),
    ],
)
def test_arrays_that_are_no_channel_are_refused(channels, axes, cause):
    with pytest.raises(MumimoError, match=cause):
        make(channels, axes)


def test_every_inherited_option_has_an_effect_or_is_refused():
    """A new option of the MU-MIMO cell must be put on one side or the other."""
    effective = {"num_users", "num_antennas", "snr_db", "horizon", "channel_model", "reward"}
    prefixes = ("beamformer", "csi_", "fair_penalty", "end_penalty")
    for name, default in serialize_fields(MuMimoConfig()).items():
        if name not in effective and not name.startswith(prefixes):
            with pytest.raises(MumimoError, match=f"{name}=.*no effect on a recording"):
                make(make_noise(5, 3, 4), **{name: default})
    with pytest.raises(MumimoError, match="'channels' has no default"):
        gym.make(RECORDED)


@pytest.mark.parametrize("beamformer", ["zf", "mmse", "mrc", "analog-mrc"])
def test_rates_are_those_of_the_scaled_recording(beamformer):
    channels = make_noise(4, 6, 4) * np.array([1, 30, 0, 0.1, 3, 5])[:, None] * 1e-7
    power = np.mean(np.abs(channels) ** 2, axis=(0, 2))
    scaled = channels * np.sqrt(10**1.2 / np.median(power[power > 0]))
    env = make(channels, snr_db=12, beamformer=beamformer)
    env.reset(seed=0)
    served = np.array([1, 1, 1, 0, 1, 0], dtype=bool)
    for step in scaled:
        got = env.step(served)[4]["rates"]
        np.testing.assert_allclose(
            got, compute_rates(step, served, beamformer), rtol=1e-4, atol=1e-6
        )
        assert got[2] == 0 and got[1] > 0


def test_absolute_gains_are_kept_and_give_the_median_snr():
    channels = make_noise(1, 5, 4) * 1e-6
    env = make(channels, tx_snr_db=130)
    observed = as_complex(env.reset(seed=0)[0]["channel"])
    np.testing.assert_allclose(observed, channels[0] * 10**6.5, rtol=1e-5)
    median = np.median(np.mean(np.abs(observed) ** 2, axis=1))
    assert env.config.snr_db == pytest.approx(10 * np.log10(median), abs=1e-4)


def test_zero_channels_take_part_at_rate_zero_unless_nothing_else_could_score(caplog):
    channels = make_noise(2, 9, 4)
    channels[:, 6:] = 0
    env = make(channels, csi_error_db=-10)
    env.reset(seed=0)
    assert env.step(np.arange(9) >= 6)[1] == 0
    assert "3 of 9 users have all-zero channels" in caplog.text
    with pytest.raises(MumimoError, match=r"Every channel in the test part .* is zero"):
        make(channels, num_users=3)
    with pytest.raises(MumimoError, match=r"Every channel of .* is zero"):
        make(0 * channels)


def test_an_episode_is_consecutive_steps_of_distinct_users_in_one_scene():
    axes = "user,subcarrier,antenna,time"
    observed = collect_visits(make_numbered_channels(6, 2, 3, 9), axes, num_users=4, horizon=5)
    assert (np.diff(observed["time"], axis=1) == 1).all()
    assert set(observed["time"][:, 0].flat) == set(range(5))
    assert (observed["antenna"] == np.arange(3)).all()
    assert (observed["subcarrier"] == observed["subcarrier"][:, :1, :1, :1]).all()
    assert set(observed["subcarrier"].flat) == {0, 1}
    assert (observed["user"] == observed["user"][:, :1, :, :1]).all()
    groups = {frozenset(users) for users in observed["user"][:, 0, :, 0]}
    assert groups == set(map(frozenset, itertools.combinations(range(6), 4)))


def test_with_no_time_axis_the_channels_stay_fixed(caplog):
    users = collect_visits(make_numbered_channels(3, 50), "antenna,user", num_users=4, horizon=3)[
        "user"
    ]
    assert (users == users[:, :1]).all() and (users != users[:1]).any()
    assert "channels stay fixed within an episode" in caplog.text


@pytest.mark.parametrize(
    ("shape", "axes", "options", "axis", "edges"),
    [
        ((10, 20, 2, 2), "drop,user,time,antenna", {}, "drop", (6, 8, 10)),
        ((2, 20, 30, 2), "drop,user,time,antenna", {}, "user", (12, 16, 20)),
        ((2, 20, 30, 2), "drop,user,time,antenna", {"split_by": "time"}, "time", (18, 24, 30)),
        ((9, 7, 2, 2), "subcarrier,user,time,antenna", {}, "user", (3, 5, 7)),
        ((9, 5, 6, 2), "subcarrier,user,time,antenna", {}, "time", (2, 4, 6)),
        ((5, 2, 3, 2), "subcarrier,rx,user,antenna", {}, "subcarrier", (3, 4, 5)),
    ],
)
def test_splits_are_disjoint_blocks_that_cover_the_axis(shape, axes, options, axis, edges, caplog):
    for split, start, stop in zip(SPLITS, (0, *edges), edges, strict=False):
        observed = collect_visits(
            make_numbered_channels(*shape), axes, split, num_users=2, horizon=2, **options
        )
        assert set(observed[axis].flat) == set(range(start, stop))
    assert f"disjoint along {axis}" in caplog.text
    assert ("may be alike" in caplog.text) == (axis == "subcarrier")
    assert "share the same channels" not in caplog.text


def test_a_recording_too_small_to_split_says_so(caplog):
    make(make_noise(5, 4, 2), num_users=3, horizon=4)
    assert "share the same channels" in caplog.text
    assert "only 8 different episode" in caplog.text  # 4 groups of users, 2 first steps.


def test_missing_users_are_left_out_scene_by_scene_and_counted(caplog):
    channels = make_numbered_channels(4, 3, 2)
    channels[0, 0, 1] = channels[1, 1:, 0] = np.nan
    observed = collect_visits(channels, "drop,user,antenna", num_users=2, horizon=1, split_by="off")
    pairs = set(zip(observed["drop"].flat, observed["user"].flat, strict=True))
    assert pairs == {(0, 1), (0, 2), *itertools.product((2, 3), range(3))}
    assert "Left out 3 of 12 users" in caplog.text and "1 of 4 values of drop" in caplog.text


def test_the_config_leads_to_no_channels_and_rebuilds_the_environment(tmp_path):
    channels = make_noise(40, 30, 8)
    assert len(pickle.dumps(make(channels).config)) < channels.nbytes / 20
    np.savez(tmp_path / "h.npz", H=channels)
    env = make(tmp_path / "h.npz", tx_snr_db=3, num_users=5)
    saved = json.loads(json.dumps(serialize_fields(env.config)))
    again = gym.make(RECORDED, **saved).unwrapped
    assert again.config == env.config
    assert_same(again.reset(seed=1), env.reset(seed=1))


def test_a_file_is_read_and_announced_once_until_it_changes(tmp_path, monkeypatch, caplog):
    path, reads = tmp_path / "h.npy", []
    scan = loading.list_variables
    monkeypatch.setattr(loading, "list_variables", lambda p: reads.append(p) or scan(p))
    options = {"episodes": 2, "env_kwargs": {"channels": path, "axes": AXES}}
    np.save(path, make_noise(4, 3, 2))
    before = compare(RECORDED, ["random", "round-robin"], **options)["random"]
    assert len(reads) == 1 and caplog.text.count("Read ") == 1
    np.save(path, make_noise(4, 3, 2).conj())
    with pytest.raises(MumimoError, match="differ in checksum"):
        evaluate(RECORDED, "random", **options).minus(before)
    assert len(reads) == 2


def test_changing_an_array_affects_only_environments_made_afterwards():
    channels = make_noise(4, 3, 2)
    env = make(channels)
    first = env.reset(seed=0)[0]["channel"]
    channels *= -1
    np.testing.assert_array_equal(env.reset(seed=0)[0]["channel"], first)
    np.testing.assert_array_equal(make(channels).reset(seed=0)[0]["channel"], -first)


def test_copies_and_spawned_workers_carry_on_mid_episode(tmp_path):
    np.save(tmp_path / "h.npy", make_noise(30, 9, 4))
    env = make(tmp_path / "h.npy", num_users=3, horizon=5, csi_delay=1, csi_error_db=-10)
    env.reset(seed=2)
    env.step(np.ones(3))
    options = {"channels": tmp_path / "h.npy", "axes": AXES}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        stepped = pool.submit(env.step, np.ones(3)).result()
        future = pool.submit(partial(gym.make, f"mumimo_envs:{RECORDED}", **options)).result()
    assert_same(copy.deepcopy(env).step(np.ones(3)), stepped)
    assert_same(env.step(np.ones(3)), stepped)
    assert_same(future.reset(seed=1), make(**options).reset(seed=1))


@pytest.mark.usefixtures("skip_rendering")
def test_set_passes_the_options_with_their_commas(tmp_path):
    channels = make_noise(4, 3, 5)
    savemat(tmp_path / "é 1.mat", {"A": channels.real, "B": channels.imag})
    settings = [f"channels={tmp_path / 'é 1.mat'}", "variable=A,B", "axes=antenna,user,time"]
    flags = ["--agents", "round-robin", "--episodes", "2", "--out", str(tmp_path / "out")]
    main(["compare", RECORDED, *flags, "--set", *settings])
    saved = json.loads((tmp_path / "out" / "comparison.json").read_bytes())
    options = saved["agents"]["round-robin"]["options"]
    assert (options["variable"], options["num_antennas"], options["horizon"]) == ("A,B", 4, 5)


def test_importing_the_package_loads_no_reader():
    code = "import sys, mumimo_envs; sys.exit(bool({'h5py', 'scipy', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
