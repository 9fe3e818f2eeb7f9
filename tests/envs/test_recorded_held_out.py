"""A run is never tested on channels that it saw."""

import json

import gymnasium as gym
import numpy as np
import pytest

from mumimo_envs.arrays import as_complex
from mumimo_envs.channels.recorded import loading, notices
from mumimo_envs.core.json_data import serialize_fields
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval import compare, evaluate
from mumimo_train import train
from support import RECORDED, draw_complex_normal
from training_support import QUICK

AXES = "time,user,antenna"
H = draw_complex_normal(np.random.default_rng(0), 30, 10, 4)
BY_TIME = {"channels": H, "axes": AXES, "num_users": 4, "horizon": 6}
BY_USER = BY_TIME | {"num_users": 2}


def make_stored_settings(options):
    """A run's settings, with only the keys that format version 1 began with."""
    fields = serialize_fields(system_and_config(RECORDED, options)[1])
    return json.loads(json.dumps({k: v for k, v in fields.items() if k != "split_at"}))


def make_held_out_options(options, *runs):
    config = system_and_config(RECORDED, options)[1]
    return options | config.held_out_options(runs, options)


def collect_vectors(options, *splits):
    """Every channel vector that many episodes play, in a form that no scale changes."""
    envs, observed = gym.make_vec(RECORDED, 60, **options), []
    for split in splits:
        observed.append(envs.reset(seed=0, options={"split": split})[0]["channel"])
        idle = np.zeros(envs.action_space.shape)
        observed += [envs.step(idle)[0]["channel"] for _ in range(envs.config.horizon - 1)]
    return set(map(tuple, np.angle(as_complex(np.array(observed))).reshape(-1, 4).round(2)))


def test_whatever_the_sizes_and_splits_a_run_is_scored_on_new_channels_or_refused():
    sizes = [{"num_users": k, "horizon": h} for k, h in ((2, 6), (3, 2), (4, 6), (4, 9))]
    settings = [BY_TIME | size for size in sizes] + [BY_USER | {"split_by": "time"}]
    outcomes = []
    for trained in settings:
        used, run = collect_vectors(trained, "train", "validation"), make_stored_settings(trained)
        for scored in settings:
            try:
                options = make_held_out_options(scored, run)
            except MumimoError:
                outcomes.append("refused")
                assert used & collect_vectors(scored, "test")
                continue
            outcomes.append("kept" if options.keys() == scored.keys() else "moved")
            assert not used & collect_vectors(options, "test")
            assert not collect_vectors(options, "validation") & collect_vectors(options, "test")
    assert outcomes[::6] == ["kept"] * 5 and {"refused", "moved"} <= set(outcomes)


def test_fewer_users_are_scored_on_the_runs_own_part_and_the_notice_says_so(caplog):
    options = make_held_out_options(BY_USER, make_stored_settings(BY_TIME))
    assert (options["split_by"], options["split_at"]) == ("time", [18, 24])
    notices._log_once.cache_clear()
    gym.make(RECORDED, **options)
    assert "disjoint along time (validation from index 18, test from 24)" in caplog.text


def test_a_mix_is_scored_on_what_none_of_its_members_saw():
    options = make_held_out_options(
        BY_USER, make_stored_settings(BY_TIME), make_stored_settings(BY_USER)
    )
    used = collect_vectors(BY_TIME, "train", "validation") | collect_vectors(
        BY_USER, "train", "validation"
    )
    assert options["split_by"] == "time,user" and not used & collect_vectors(options, "test")
    with pytest.raises(MumimoError, match="gives no unseen episode of num_users=4"):
        make_held_out_options(BY_TIME, make_stored_settings(BY_TIME), make_stored_settings(BY_USER))


def test_a_config_that_is_already_fixed_is_refused_with_the_options_to_set():
    run = make_stored_settings(BY_TIME)
    with pytest.raises(MumimoError, match="split_by=time split_at=18,24"):
        make_held_out_options(BY_USER | {"split_by": "user"}, run)
    config = system_and_config(RECORDED, BY_USER | {"split_by": "time", "horizon": 9})[1]
    with pytest.raises(MumimoError, match="has seen"):
        config.held_out_options([run], serialize_fields(config))
    config = system_and_config(RECORDED, make_held_out_options(BY_USER, run))[1]
    assert config.held_out_options([run], serialize_fields(config)) == {}


def test_seen_channels_are_scored_only_where_nothing_claims_to_be_held_out():
    whole = BY_TIME | {"horizon": 30}
    with pytest.raises(MumimoError, match="no held-out part"):
        make_held_out_options(BY_USER, make_stored_settings(whole))
    with pytest.raises(MumimoError, match="set split_by=off"):
        make_held_out_options(whole, make_stored_settings(BY_TIME))
    assert make_held_out_options(whole, make_stored_settings(whole)).keys() == whole.keys()
    assert (
        make_held_out_options(whole | {"split_by": "off"}, make_stored_settings(BY_TIME))[
            "split_by"
        ]
        == "off"
    )


def clear_caches():
    loading._cache.clear()
    loading._in_memory.clear()


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "h.npy", H)
    options = make_stored_settings(BY_TIME | {"channels": tmp_path / "h.npy"})
    clear_caches()
    return options


def test_a_copy_in_another_order_is_recognised_after_the_original_is_gone(run, tmp_path):
    (tmp_path / "h.npy").unlink()
    copy = BY_USER | {"channels": H.T.astype(complex), "axes": "antenna,user,time"}
    assert make_held_out_options(copy, run)["split_at"] == [18, 24]
    np.save(tmp_path / "moved.npy", H)
    swapped = {"channels": tmp_path / "moved.npy", "axes": "user,time,antenna", "horizon": 2}
    clear_caches()
    with pytest.raises(MumimoError, match="has seen"):
        make_held_out_options(swapped | {"num_users": 11}, run)


@pytest.mark.parametrize("change", [lambda h: h * 3e-7, np.conj, lambda h: h[:, :9, :3]])
def test_an_altered_copy_is_scored_on_the_runs_own_part(run, change):
    assert make_held_out_options(BY_USER | {"channels": change(H)}, run)["split_at"] == [18, 24]


@pytest.mark.parametrize("channels", [H[:24], H[::-1]])
def test_a_slice_or_reordering_of_seen_channels_is_refused(run, channels):
    with pytest.raises(MumimoError, match="has seen"):
        make_held_out_options(BY_TIME | {"channels": channels}, run)


@pytest.mark.parametrize(
    "channels", [H[24:], draw_complex_normal(np.random.default_rng(1), 30, 10, 4)]
)
def test_new_channels_are_left_alone(run, channels):
    options = BY_USER | {"channels": channels}
    assert make_held_out_options(options, run, {"num_users": 40}).keys() == options.keys()


def test_renaming_the_axis_that_was_cut_is_refused():
    drops = {"channels": H, "axes": "drop,user,antenna", "num_users": 2, "horizon": 1}
    with pytest.raises(MumimoError, match="the same names"):
        make_held_out_options(drops | {"axes": "site,user,antenna"}, make_stored_settings(drops))


def test_a_trained_run_and_its_baselines_are_scored_on_its_own_part(tmp_path):
    np.save(tmp_path / "h.npy", H)
    channels = {"channels": str(tmp_path / "h.npy")}
    run = train(RECORDED, "ppo", "cnn", tmp_path / "run", env_kwargs=BY_TIME | channels, **QUICK)
    results = compare(RECORDED, {"run": run, "pf": "pf"}, episodes=2, env_kwargs=BY_USER | channels)
    for label in ("run", "pf"):
        options = results[label].options
        assert (options["split_by"], options["split_at"]) == ("time", [18, 24])
    with pytest.raises(MumimoError, match="has seen"):
        evaluate(RECORDED, run, env_kwargs=BY_TIME | channels | {"horizon": 9})


def test_shorter_training_episodes_stay_within_the_parts_of_the_full_ones():
    options = {"channels": H.reshape(5, 6, 10, 4), "axes": "subcarrier,time,user,antenna"}
    test = collect_vectors(options, "test")
    assert test & collect_vectors(options | {"horizon": 2}, "train")
    config = system_and_config(RECORDED, options)[1]
    assert not test & collect_vectors(options | config.shortened(2), "train", "validation")
    assert config.shortened(100)["horizon"] == 6


def test_a_mix_that_stored_no_split_for_its_members_has_them_worked_out(run):
    guesses = [run, run | {"num_users": 2, "split_by": None, "checksum": None}]
    guesses.append(run | {"split_by": "user"})  # Its 4 users do not fit three times.
    assert make_held_out_options(BY_USER, *guesses)["split_by"] == "time,user"
