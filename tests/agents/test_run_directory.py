"""A run's directory as an agent: what it brings, what it refuses, and whether it is finished."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from mumimo_agents import Scheme, find_scheme
from mumimo_agents.runs import is_finished
from mumimo_agents.runs.weights_file import encode_weights, read_weights
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_train import train
from support import NEAR_FIELD, RAYLEIGH, RECORDED, get_small_options
from training_support import QUICK

STORED = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture(autouse=True)
def stored_runs(user_directory):
    for name in ("finished", "interrupted", "near-field"):
        shutil.copytree(STORED / name, name)


def measure_rewards(env_id, run, options=None, **parameters):
    settings = {
        "env_kwargs": get_small_options(env_id, **options or {}),
        "agent_kwargs": parameters,
    }
    return evaluate(env_id, run, episodes=2, **settings).episodes["reward"]


def redescribe(run, options=None, **entries):
    for path in Path(run).glob("*.safetensors"):
        tensors, description = read_weights(path)
        description["options"] |= options or {}
        path.write_bytes(encode_weights(tensors, description | entries))


def truncate_file(path):
    Path(path).write_bytes(Path(path).read_bytes()[:100])


@pytest.mark.parametrize(("damaged", "sound"), [("best", "last"), ("last", "best")])
def test_one_damaged_checkpoint_does_not_bar_the_other(damaged, sound):
    before = measure_rewards(RAYLEIGH, "finished", checkpoint=sound)
    truncate_file(f"finished/{damaged}.safetensors")
    np.testing.assert_array_equal(measure_rewards(RAYLEIGH, "finished", checkpoint=sound), before)
    with pytest.raises(MumimoError, match=f"{damaged}.safetensors is damaged"):
        measure_rewards(RAYLEIGH, "finished", checkpoint=damaged)


@pytest.mark.parametrize("corrupt", [lambda path: None, truncate_file, Path.unlink])
@pytest.mark.parametrize("checkpoint", ["best", "last"])
def test_either_checkpoint_tells_whether_a_run_is_finished(checkpoint, corrupt):
    for run in ("finished", "interrupted"):
        corrupt(Path(run, f"{checkpoint}.safetensors"))
        assert is_finished(Path(run)) == (run == "finished")


@pytest.mark.parametrize(
    ("env_id", "run", "key", "trained", "overrides"),
    [
        (NEAR_FIELD, "near-field", "kl_exploration", 1.0, 0.0),
        (RAYLEIGH, "finished", "csi_predictor", "none", "linear"),
    ],
)
def test_a_comparisons_setting_replaces_a_runs_default(env_id, run, key, trained, overrides):
    redescribe(run, {key: trained})
    scheme = find_scheme(run, system_and_config(env_id, {})[0])
    assert scheme.env_options({})[key] == trained
    assert scheme.env_options({key: overrides})[key] == overrides


def test_a_run_keeps_its_beam_trainer():
    with pytest.raises(MumimoError, match="sets beam_training="):
        measure_rewards(NEAR_FIELD, "near-field", {"beam_training": "full-csi"})


@pytest.mark.parametrize(
    ("env_id", "run", "entries"),
    [
        (RAYLEIGH, "finished", {"policy": "marker:Thing"}),
        (RAYLEIGH, "finished", {"options": {"csi_predictor": "marker:Thing"}}),
        (NEAR_FIELD, "near-field", {"options": {"beam_training": "marker:Thing"}}),
        (NEAR_FIELD, "near-field", {"options": {"beam_training_options": {"a": "marker:Thing"}}}),
    ],
)
def test_a_class_of_the_users_must_be_named_again(env_id, run, entries, user_directory):
    sys.path.insert(0, str(user_directory))
    Path("marker.py").write_text("Thing = None")
    redescribe(run, **entries)
    with pytest.raises(MumimoError, match="never causes an import"):
        measure_rewards(env_id, run)
    assert "marker" not in sys.modules


def test_a_runs_own_environment_is_never_imported(user_directory):
    sys.path.insert(0, str(user_directory))
    Path("marker.py").write_text("Thing = None")
    before = measure_rewards(RAYLEIGH, "finished")
    redescribe("finished", {"reward": "marker:Thing"}, env_id="marker:Wrapped-v0")
    np.testing.assert_array_equal(measure_rewards(RAYLEIGH, "finished"), before)
    assert "marker" not in sys.modules


def test_a_run_is_not_tested_on_a_recording_that_it_trained_on():
    options = get_small_options(RECORDED, split_by="time")
    run = train(RECORDED, "ppo", "cnn", "recorded", env_kwargs=options, **QUICK | {"steps": 32})
    agent = Scheme(run)
    assert evaluate(RECORDED, agent, episodes=1, env_kwargs=options)["reward"].mean > 0
    with pytest.raises(MumimoError, match="train"):
        evaluate(RECORDED, agent, episodes=1, env_kwargs=options | {"split_by": "user"})
