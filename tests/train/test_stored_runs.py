"""What release 022b133 stored, in format version 1, still opens and resumes. Never edit it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from mumimo_train import train
from support import NEAR_FIELD, RAYLEIGH, get_small_options, read_rows
from training_support import QUICK

STORED = Path(__file__).parents[1] / "stored" / "v1"
#: What each run's last checkpoint scored in that release; for "interrupted", once it had finished.
REWARDS = json.loads((STORED / "rewards.json").read_bytes())


@pytest.fixture(autouse=True)
def stored_copy(user_directory):
    shutil.copytree(STORED, user_directory, dirs_exist_ok=True)


def assert_scores_as_released(env_id, run):
    settings = {"env_kwargs": get_small_options(env_id), "agent_kwargs": {"checkpoint": "last"}}
    result = evaluate(env_id, run, episodes=3, **settings)
    np.testing.assert_allclose(result.episodes["reward"], REWARDS[run], rtol=1e-4)


@pytest.mark.parametrize(("env_id", "run"), [(RAYLEIGH, "finished"), (NEAR_FIELD, "near-field")])
def test_a_finished_run_scores_as_it_did(env_id, run):
    assert_scores_as_released(env_id, run)


def test_an_interrupted_run_ends_as_it_would_have():
    before = read_rows("interrupted/curve.csv")
    settings = {"env_kwargs": get_small_options(RAYLEIGH), "policy_kwargs": {"width": 4}, **QUICK}
    train(RAYLEIGH, "ppo", "cnn", "interrupted", resume=True, **settings)
    *earlier, last = read_rows("interrupted/curve.csv")
    assert earlier == before and last["step"] == "96"
    assert_scores_as_released(RAYLEIGH, "interrupted")


def test_a_policy_option_that_a_run_lacks_stood_at_its_default():
    train(NEAR_FIELD, out="near-field", resume=True, policy_kwargs={"candidate_rates": False})
    assert_scores_as_released(NEAR_FIELD, "near-field")
    with pytest.raises(MumimoError, match=r"policy\.heads=2, not 1"):
        train(NEAR_FIELD, out="near-field", resume=True, policy_kwargs={"heads": 1})


@pytest.mark.usefixtures("skip_rendering")
def test_a_sweep_resumes_to_the_same_scores_and_loses_no_file():
    def rewards():
        scored = [row for row in read_rows("sweep/episodes.csv") if row["agent"] == "pf"]
        return [float(row["reward"]) for row in scored]

    before, files = rewards(), [*Path("sweep/cells").iterdir(), *Path("sweep/trained").rglob("*")]
    main(["sweep", "study.toml", "--out", "sweep", "--workers", "0"])
    np.testing.assert_allclose(rewards(), before, rtol=1e-4)
    assert len(before) == 6 and all(file.exists() for file in files)
    assert {row["agent"] for row in read_rows("sweep/summary.csv")} == {"pf", "sus", "net"}
