"""The registry of learners, and how recipes, defaults and stored runs complete a command."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from doc_examples import find_python_blocks
from mumimo_agents.runs.weights_file import read_weights
from mumimo_agents.systems import PROFILES
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval import compare, evaluate
from mumimo_train import resolve as resolving
from mumimo_train import train
from mumimo_train.cli import main
from mumimo_train.presets.files import Preset, list_presets
from mumimo_train.resolve import resolve
from support import NEAR_FIELD, RAYLEIGH, get_small_options, read_rows
from training_support import QUICK

STORED = Path(__file__).parents[1] / "stored" / "v1"


@pytest.mark.parametrize(
    ("algo", "policy", "settings", "expected"),
    [
        (None, None, {}, ("es", "gnn")),
        (None, None, {"steps": 9}, ("es", "gnn")),
        (None, "gnn", {}, ("es", "gnn")),
        (None, "conformer", {}, ("ppo", "conformer")),
        ("a2c", None, {}, ("a2c", "graph-conformer")),
        ("sac", None, {}, ("sac", "gnn")),
        ("group", "cnn", {"rollout_steps": 4}, ("group", "cnn")),
    ],
)
def test_what_is_not_named_is_chosen_to_fit(algo, policy, settings, expected, monkeypatch):
    profile = replace(PROFILES[MuMimoConfig], recipe=("es", "gnn"))
    monkeypatch.setitem(PROFILES, MuMimoConfig, profile)
    run = resolve(RAYLEIGH, algo, policy, 0, None, {"train": settings})
    assert (run.algo, run.policy) == expected


@pytest.mark.parametrize("key", ["gamma", "clip_range", "groups"])
def test_a_setting_never_changes_the_algorithm(key):
    with pytest.raises(MumimoError, match=f"es, has no train.{key}. .* --algo (ppo|group)"):
        resolve(RAYLEIGH, None, None, 0, None, {"train": {key: 0.5}})


def test_fewer_validations_than_requested_are_reported(tmp_path, caplog):
    settings = QUICK | {"steps": 32, "env_kwargs": get_small_options(RAYLEIGH)}
    run = train(RAYLEIGH, "ppo", "cnn", tmp_path / "short", **settings)
    assert len(read_rows(run / "curve.csv")) == 2 and "train.validations=3 gave 1" in caplog.text
    caplog.clear()
    run = train(RAYLEIGH, "ppo", "cnn", tmp_path / "long", **settings | {"steps": 96})
    assert len(read_rows(run / "curve.csv")) == 4 and not caplog.text


def test_another_learners_setting_is_named_as_unused(caplog):
    assert resolve(RAYLEIGH, "a2c", "cnn", 0, None, {"train": {"tau": 1}}).algo == "a2c"
    assert "a2c has no train.tau" in caplog.text


def test_the_released_presets_still_choose_ppo():
    assert {"paper", "mixed", "near-field-mixed", "equal-steps"} <= set(list_presets())
    assert resolve(RAYLEIGH, None, None, 0, "paper", {}).training.epsilon == 0.1
    assert resolve(NEAR_FIELD, None, None, 0, "near-field-mixed", {}).algo == "ppo"


def test_only_a_reward_with_the_credit_goes_undiscounted():
    def gamma(env_id, **options):
        return resolve(env_id, "ppo", "cnn", 0, None, {"env": options}).training.gamma

    assert gamma(RAYLEIGH) == 0
    assert gamma(RAYLEIGH, reward=lambda config, outcome: outcome.sum_rate) > 0.5
    assert gamma("outside.my_queues:Queues-v0") > 0.5


@pytest.fixture
def other_defaults(monkeypatch):
    tables = {"train": {"learning_rate": 0.5}, "policy": {"kernel": 5}, "env": {"snr_db": -9}}
    changed = [Preset(Path(), [tables], [])]
    return lambda: monkeypatch.setattr(resolving, "read_defaults", lambda profile: changed)


def test_a_released_run_resumes_with_its_own_settings_from_the_bare_command(
    other_defaults, tmp_path
):
    run = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    other_defaults()
    main([RAYLEIGH, "--out", str(run), "--resume"])
    result = evaluate(
        RAYLEIGH,
        run,
        episodes=3,
        env_kwargs=get_small_options(RAYLEIGH),
        agent_kwargs={"checkpoint": "last"},
    )
    released = json.loads((STORED / "rewards.json").read_bytes())["interrupted"]
    assert list(result.episodes["reward"]) == pytest.approx(released, rel=1e-4)


def test_a_released_near_field_run_can_be_lengthened(tmp_path):
    run = shutil.copytree(STORED / "near-field", tmp_path / "run")
    main([NEAR_FIELD, "--out", str(run), "--resume", "--steps", "128"])
    assert read_rows(run / "curve.csv")[-1]["step"] == "128"


def test_a_seed_and_a_mix_are_kept_on_resuming(other_defaults, tmp_path):
    (tmp_path / "mix.toml").write_text("[[mix]]\nsnr_db = 0\n[[mix]]\nsnr_db = 9\n")
    first = {"preset": tmp_path / "mix.toml", "env_kwargs": get_small_options(RAYLEIGH), "seed": 7}
    run = train(RAYLEIGH, "a2c", "cnn", tmp_path / "run", **first, **QUICK)
    before = json.loads((run / "run.json").read_bytes())
    other_defaults()
    train(RAYLEIGH, out=run, resume=True, steps=128)
    before["training"]["steps"] = 128
    assert json.loads((run / "run.json").read_bytes()) == before


def test_a_users_learner_trains_and_resumes_only_when_named(user_directory):
    (code,) = (block for block in find_python_blocks("reference/training") if "(Learner)" in block)
    (user_directory / "my_learners.py").write_text(code)
    flags = [
        RAYLEIGH,
        "--set",
        *(f"{key}={value}" for key, value in get_small_options(RAYLEIGH).items()),
    ]
    flags += ["train.baselines=[]", "train.num_envs=4", "train.noise=0.2", "--out", "run"]
    named = ["--algo", "my_learners:HillClimber"]
    main([*flags, *named, "--steps", "256"])
    with pytest.raises(MumimoError, match="Add --algo my_learners:HillClimber"):
        train(RAYLEIGH, out="run", resume=True)
    main([RAYLEIGH, "--out", "run", *named, "--resume", "--steps", "1024"])
    tensors, saved = read_weights(Path("run/last.safetensors"))
    assert saved["training"]["noise"] == 0.2 and saved["progress"]["steps"] == 1024
    assert torch.any(tensors["network.head_parameters.output_bias"] != 0)


def test_sac_learns_a_toy_task(tmp_path):
    env_id = "outside.my_subbands:Subbands-v0"
    settings = {"steps": 640, "batch_size": 64, "gamma": 0, "learning_rate": 1e-2, "epochs": 6}
    run = train(env_id, "sac", out=tmp_path / "run", validations=1, baselines=(), **settings)
    scores = compare(env_id, ["random", "outside.my_subbands:best_on_each", run]).results
    random_reward, best, learned = (result["reward"].mean for result in scores.values())
    assert learned > random_reward + 0.8 * (best - random_reward)
