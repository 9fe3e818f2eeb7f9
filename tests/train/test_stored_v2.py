"""What release 0.2.0 stored and shipped still opens, scores and resumes. Never edit it."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from mumimo_agents.extra_keys import ExtraKeys
from mumimo_agents.runs.weights_file import read_weights
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from mumimo_train import OrderedPicks, SchedulingPolicy, make_vec_env, train
from support import RAYLEIGH, get_small_options, read_rows

STORED = Path(__file__).parents[1] / "stored" / "v2"
#: Each run was interrupted halfway. The pins are from before and after the release resumed it.
RUNS = json.loads((STORED / "runs.json").read_bytes())
PRETRAINED = json.loads((STORED / "pretrained.json").read_bytes())


def score_last_checkpoint(env_id, run):
    settings = {"env_kwargs": get_small_options(env_id), "agent_kwargs": {"checkpoint": "last"}}
    return evaluate(env_id, run, episodes=3, **settings).episodes["reward"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_and_resumes_as_in_the_release(name, tmp_path):
    pin, run = RUNS[name], shutil.copytree(STORED / name, tmp_path / name)
    env_id, curve = pin["env_id"], read_rows(run / "curve.csv")
    np.testing.assert_allclose(score_last_checkpoint(env_id, run), pin["stored_rewards"], rtol=1e-4)

    train(env_id, out=run, resume=True)
    for old, new in zip(curve, read_rows(run / "curve.csv"), strict=False):
        assert old == {key: new.get(f"{key}_v1", new[key]) for key in old}
    if name == "es-traffic":  # Its packet metrics were redefined, so the columns must not mix.
        first, *_, last = read_rows(run / "curve.csv")
        assert first["delay_ms"] == last["delay_ms_v1"] != first["delay_ms_v1"]
    before, after = (read_weights(path / "last.safetensors")[0] for path in (STORED / name, run))
    changes = [(after[k] - v).ravel() for k, v in before.items() if k.startswith("network.")]
    distance = np.linalg.norm(np.concatenate(changes))
    assert distance == pytest.approx(pin["resumed_distance"], rel=2e-3)
    rewards = score_last_checkpoint(env_id, run)
    np.testing.assert_allclose(rewards, pin["resumed_rewards"], rtol=1e-3)


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_weights_score_as_in_the_release(name):
    pin = PRETRAINED[name]
    settings = {"env_kwargs": pin["options"], "agent_kwargs": {"weights": pin["weights"]}}
    result = evaluate(pin["env_id"], pin["agent"], episodes=2, **settings)
    np.testing.assert_allclose(result.episodes["reward"], pin["rewards"], rtol=1e-3)


@pytest.mark.usefixtures("skip_rendering")
def test_a_sweep_resumes_to_the_same_scores_and_loses_no_file(user_directory):
    shutil.copy(STORED / "study.toml", user_directory)
    shutil.copytree(STORED / "sweep", user_directory / "sweep")
    before = [float(row["reward"]) for row in read_rows("sweep/episodes.csv")]
    files = [*Path("sweep/cells").iterdir(), *Path("sweep/trained").rglob("*")]
    main(["sweep", "study.toml", "--out", "sweep", "--workers", "0"])
    after = [float(row["reward"]) for row in read_rows("sweep/episodes.csv")]
    np.testing.assert_allclose(after, before, rtol=1e-4)
    assert len(before) == 18 and all(file.exists() for file in files)


def test_what_sb3_saved_of_a_scheduling_policy_still_fits():
    """Its pickle names `ExtraKeys` by the release's path, and its optimiser has two groups."""
    assert pickle.loads(b"cmumimo_agents.neural.extra_keys\nExtraKeys\n.") is ExtraKeys
    env = OrderedPicks(make_vec_env(RAYLEIGH, 1, **get_small_options(RAYLEIGH)))
    spaces, config = (env.observation_space, env.action_space), env.get_attr("config")[0]
    policy = SchedulingPolicy(*spaces, lambda progress: 1e-3, config=config)
    sizes = [len(group["params"]) for group in policy.optimizer.param_groups]
    assert sizes == [len([*module.parameters()]) for module in (policy.network, policy.critic)]
