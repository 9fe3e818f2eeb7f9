"""Interrupted, damaged and diverging runs."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from mumimo_agents.neural.policies.cnn import Cnn
from mumimo_agents.runs.weights_file import read_weights
from mumimo_envs.channels.predictors.__init__ import CSI_PREDICTORS
from mumimo_envs.core import json_data
from mumimo_envs.core.components import format_component, resolve_component
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_train import checkpoints, train
from mumimo_train.cli import main
from support import RAYLEIGH, get_small_options, read_rows
from training_support import QUICK, QUICK_FLAGS


def train_quickly(directory, algo="ppo", policy="cnn", **changes):
    keywords = {"env_kwargs": get_small_options(RAYLEIGH), **QUICK, **changes}
    return train(RAYLEIGH, algo, policy, directory, **keywords)


def assert_same_run(one, other):
    for name in ("last.safetensors", "best.safetensors"):
        mine, theirs = (read_weights(directory / name)[0] for directory in (one, other))
        torch.testing.assert_close(mine, theirs, rtol=0, atol=0)
    assert (one / "curve.csv").read_text() == (other / "curve.csv").read_text()


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo"},
        {"algo": "a2c", "rollout_steps": 3},
        {"algo": "group", "policy": "ia-conformer", "teacher": "pf", "teacher_steps": 32},
        {"algo": "sac", "policy": "gnn"},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_run_stopped_before_any_checkpoint_write_resumes_exactly(settings, tmp_path, monkeypatch):
    unbroken, write = train_quickly(tmp_path / "unbroken", **settings), checkpoints.write_bytes
    for fatal in itertools.count():
        calls = itertools.count()

        def fail_write(path, data, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                raise Killed
            write(path, data)

        monkeypatch.setattr(checkpoints, "write_bytes", fail_write)
        try:
            train_quickly(tmp_path / str(fatal), **settings)
            break
        except Killed:
            assert_same_run(train_quickly(tmp_path / str(fatal), resume=True, **settings), unbroken)
    assert fatal >= 6


def test_kill_9_then_resume_ends_with_the_same_weights(tmp_path):
    flags = [RAYLEIGH, *(f.replace("steps=96", "steps=320") for f in QUICK_FLAGS), "--out"]
    launch = [sys.executable, "-c", "from mumimo_train.cli import main; main()"]
    last = tmp_path / "killed" / "last.safetensors"
    with subprocess.Popen([*launch, *flags, last.parent], stderr=subprocess.DEVNULL) as process:
        while not last.exists() or read_weights(last)[1]["progress"]["steps"] < 64:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert read_weights(last)[1]["progress"]["steps"] < 320
    main([*flags, str(last.parent), "--resume"])
    main([*flags, str(tmp_path / "unbroken")])
    assert_same_run(last.parent, tmp_path / "unbroken")


class Troubled(Cnn):
    """Calls `trouble` during its third update, which is in the second round."""

    trouble = None

    def scores(self, tokens):
        scores = super().scores(tokens)
        is_update = scores.requires_grad and len(scores) > 1  # Counting FLOPs takes one row.
        self.updates = getattr(self, "updates", 0) + is_update
        is_due = Troubled.trouble and is_update and self.updates == 3
        return Troubled.trouble(scores) if is_due else scores


def test_ctrl_c_saves_the_round_and_resumes_exactly(tmp_path, monkeypatch):
    def interrupt(score):
        os.kill(os.getpid(), signal.SIGINT)
        return score

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Troubled, "trouble", interrupt)
        train_quickly(tmp_path / "run", policy=Troubled)
    assert read_weights(tmp_path / "run" / "last.safetensors")[1]["progress"]["steps"] == 64
    train_quickly(tmp_path / "run", policy=Troubled, resume=True)
    assert_same_run(tmp_path / "run", train_quickly(tmp_path / "unbroken", policy=Troubled))


@pytest.mark.parametrize("algo", ["a2c", "ppo", "group"])
def test_a_non_finite_loss_keeps_the_last_good_checkpoint(algo, tmp_path, monkeypatch):
    def poison(score):
        return score + (score - score.detach()).sqrt()  # Its gradient is infinite.

    monkeypatch.setattr(Troubled, "trouble", poison)
    with pytest.raises(MumimoError, match=r"not finite.*up to step 32 are kept"):
        train_quickly(tmp_path / "run", algo, Troubled)
    tensors, saved = read_weights(tmp_path / "run" / "last.safetensors")
    assert saved["progress"]["steps"] == 32
    assert all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda _: b""],
)
def test_a_damaged_checkpoint_is_named(damage, tmp_path):
    run = train_quickly(tmp_path / "run")
    for path in run.glob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(MumimoError, match=r"last\.safetensors is damaged"):
        train_quickly(run, resume=True)
    with pytest.raises(MumimoError, match=r"best\.safetensors is damaged"):
        evaluate(RAYLEIGH, run)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "already holds files"),
        ({"resume": True, "seed": 1}, "seed=0, not 1"),
        ({"resume": True, "algo": "a2c"}, "algo='ppo', not 'a2c'"),
        ({"resume": True, "steps": 64}, "train.steps=96, not 64"),
        ({"resume": True, "policy_kwargs": {"kernel": 5}}, "policy.kernel"),
        (
            {"resume": True, "env_kwargs": get_small_options(RAYLEIGH, snr_db=0)},
            "snr_db=5.0, not 0.0",
        ),
    ],
)
def test_other_settings_never_touch_a_run(changes, message, tmp_path):
    run = train_quickly(tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}
    with pytest.raises(MumimoError, match=message):
        train_quickly(run, **changes)
    assert before == {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("corrupt", ["truncate best", "delete best", "delete run.json"])
def test_resuming_mends_the_files_that_last_can_replace(corrupt, tmp_path):
    whole = train_quickly(tmp_path / "whole", learning_rate=1.0, final_rate_share=1.0, steps=192)
    rewards = [float(row["reward"]) for row in read_rows(whole / "curve.csv")]
    assert max(rewards) > rewards[-1]  # So the best weights are not the last.
    run = shutil.copytree(whole, tmp_path / "run")
    path = run / ("run.json" if "json" in corrupt else "best.safetensors")
    path.write_bytes(path.read_bytes()[:-9]) if "truncate" in corrupt else path.unlink()
    (run / "curve.csv").write_text((run / "curve.csv").read_text(), encoding="utf-8-sig")
    main([RAYLEIGH, "--out", str(run), "--resume"])
    assert_same_run(run, whole)
    assert (run / "run.json").read_bytes() == (whole / "run.json").read_bytes()


def test_a_released_run_whose_best_is_lost_is_not_called_whole(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/v1/interrupted", tmp_path / "run")
    with pytest.raises(MumimoError, match=r"csi_predictor='none', not"):
        train(RAYLEIGH, out=run, resume=True, env_kwargs={"csi_predictor": "linear"})
    (run / "best.safetensors").write_bytes(b"")
    with pytest.raises(MumimoError, match=r"best\.safetensors is damaged or missing"):
        train(RAYLEIGH, out=run, resume=True)


def test_every_system_resumes_from_its_stored_options(env_id, tmp_path):
    options = get_small_options(env_id)
    run = train(env_id, "a2c", "cnn", tmp_path / "run", env_kwargs=options, **QUICK | {"steps": 32})
    arrays = {key: value for key, value in options.items() if key == "channels"}
    train(env_id, out=run, resume=True, steps=64, env_kwargs=arrays)
    assert read_rows(run / "curve.csv")[-1]["step"] == "64"


def test_a_finished_run_can_be_lengthened(tmp_path):
    run = train_quickly(train_quickly(tmp_path / "run"), resume=True, steps=128)
    assert read_weights(run / "last.safetensors")[1]["progress"]["steps"] == 128


class ScaledReward(gym.RewardWrapper):
    factor = 10.0

    def reward(self, reward):
        return ScaledReward.factor * reward


def make_scaled(**options):
    return ScaledReward(gym.make(RAYLEIGH, **options))


@pytest.mark.parametrize(
    ("factor", "platform", "is_refused"),
    [(1, None, True), (10.01, None, True), (1, "other", True), (10.0005, "other", False)],
)
def test_an_edited_wrapper_is_refused_but_another_platforms_rounding_is_not(
    factor, platform, is_refused, tmp_path, monkeypatch
):
    run = train(
        make_scaled, "ppo", "cnn", tmp_path, env_kwargs=get_small_options(RAYLEIGH), **QUICK
    )
    before = (run / "last.safetensors").read_bytes()
    monkeypatch.setattr(ScaledReward, "factor", factor)
    if platform:
        monkeypatch.setattr("mumimo_train.validation.get_host_cpu_name", lambda: platform)
    with pytest.raises(MumimoError, match="has changed") if is_refused else nullcontext():
        train(make_scaled, out=run, resume=True, steps=128)
    assert ((run / "last.safetensors").read_bytes() == before) == is_refused


class Gain:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, config, outcome):
        return self.factor * outcome.rates.sum(axis=-1)


def test_a_run_is_not_resumed_with_another_object_of_the_same_class(tmp_path):
    train_quickly(tmp_path, env_kwargs=get_small_options(RAYLEIGH, reward=Gain(10)), steps=32)
    with pytest.raises(MumimoError, match=r"Gain\(factor=10\)', not '.*Gain\(factor=1\)"):
        train_quickly(tmp_path, env_kwargs=get_small_options(RAYLEIGH, reward=Gain(1)), resume=True)


def test_objects_that_release_0_2_stored_by_name_alone_can_be_named_again(tmp_path, monkeypatch):
    options = get_small_options(RAYLEIGH, reward=Gain(10), csi_delay=1)
    components = {"csi_predictor": resolve_component("linear", CSI_PREDICTORS, "predictor")()}
    with monkeypatch.context() as patch:
        patch.setattr(json_data._Describer, "describe", lambda self, value: format_component(value))
        train_quickly(tmp_path, env_kwargs=options | components, steps=32)
    assert read_weights(tmp_path / "last.safetensors")[1]["options"]["reward"].endswith(":Gain")
    assert (
        evaluate(RAYLEIGH, tmp_path, episodes=1, env_kwargs=options | components)["reward"].mean > 0
    )
    train_quickly(tmp_path, env_kwargs=options | components, steps=64, resume=True)
    assert read_rows(tmp_path / "curve.csv")[-1]["step"] == "64"
