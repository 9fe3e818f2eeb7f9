"""Training with incompatible settings, and run directories that change under a reader."""

import json
import os
import shutil

import pytest
import torch
from torch import nn

from mumimo_agents.neural import ScoringNetwork
from mumimo_envs.errors import MumimoError
from mumimo_eval import compare, evaluate
from mumimo_eval.scoring.rollout import make_evaluator
from mumimo_train import train
from mumimo_train.cli import main
from mumimo_train.resolve import resolve
from support import NEAR_FIELD, RAYLEIGH, get_small_options
from training_support import QUICK, QUICK_FLAGS


def train_one_round(directory, policy="cnn", env_id=RAYLEIGH, **changes):
    keywords = {"env_kwargs": get_small_options(env_id), **QUICK, "steps": 32, **changes}
    return train(env_id, "ppo", policy, directory, **keywords)


@pytest.mark.parametrize(("policy", "size"), [("mlp", "num_users"), ("conformer", "num_antennas")])
def test_a_mix_of_sizes_that_no_one_network_fits_is_refused(policy, size, tmp_path):
    preset = tmp_path / "mix.toml"
    preset.write_text(f"[[mix]]\n{size} = 4\n[[mix]]\n{size} = 6\n")
    with pytest.raises(MumimoError, match=f"{policy} fit one size"):
        train(RAYLEIGH, "group", policy, tmp_path / "run", preset=preset, **QUICK)
    assert not (tmp_path / "run").exists()


def test_a_teacher_must_fit_the_runs_own_beam_trainer(tmp_path):
    with pytest.raises(MumimoError, match=r"teacher opportunistic.*beam_channel"):
        train_one_round(
            tmp_path / "run", env_id=NEAR_FIELD, teacher="opportunistic", teacher_steps=32
        )
    assert not (tmp_path / "run").exists()


def test_a_preset_says_none_as_text(tmp_path):
    preset = tmp_path / "mine.toml"
    preset.write_text('[env]\nbattery_j = "none"\nprecoder = "none"\n')
    run = resolve(NEAR_FIELD, "ppo", "cnn", 0, preset, {})
    assert run.options == {"battery_j": None, "precoder": "none"}


class Tied(ScoringNetwork):
    def __init__(self, task):
        super().__init__(task)
        layer = nn.Linear(task.features, task.features)
        self.net = nn.Sequential(layer, nn.ReLU(), layer, nn.Linear(task.features, 1))

    def scores(self, tokens):
        return self.net(tokens.features)[..., 0]


def test_a_network_with_tied_layers_is_saved_and_loaded_only_when_named(tmp_path):
    run, keywords = (
        train_one_round(tmp_path / "run", Tied),
        {"env_kwargs": get_small_options(RAYLEIGH)},
    )
    result = evaluate(RAYLEIGH, run, episodes=1, agent_kwargs={"policy": Tied}, **keywords)
    assert result["reward"].mean > 0
    with pytest.raises(MumimoError, match="Unknown policy ''"):
        evaluate(RAYLEIGH, run, agent_kwargs={"policy": ""}, **keywords)


def test_resuming_without_the_last_checkpoint_keeps_the_best(tmp_path):
    run = train_one_round(tmp_path / "run")
    (run / "last.safetensors").unlink()
    best = (run / "best.safetensors").read_bytes()
    with pytest.raises(MumimoError, match=r"last\.safetensors is missing"):
        train_one_round(run, resume=True, seed=1)
    assert (run / "best.safetensors").read_bytes() == best


def test_a_trial_keeps_its_weights_while_the_run_trains_on(tmp_path):
    run, other = train_one_round(tmp_path / "run"), train_one_round(tmp_path / "other", seed=1)
    evaluator = make_evaluator(RAYLEIGH, run, get_small_options(RAYLEIGH))
    before = evaluator.agent.network.state_dict()
    shutil.copy(other / "best.safetensors", run)
    evaluator.run(1, 0)
    torch.testing.assert_close(evaluator.agent.network.state_dict(), before, rtol=0, atol=0)


def test_a_run_whose_name_is_not_utf_8_can_be_compared(tmp_path):
    run = train_one_round(tmp_path / "run")
    try:
        run = run.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    except OSError, UnicodeError:
        pytest.skip("This file system takes only Unicode names.")
    compare(
        RAYLEIGH, [run], episodes=1, env_kwargs=get_small_options(RAYLEIGH), out=tmp_path / "out"
    )
    saved = json.loads((tmp_path / "out" / "comparison.json").read_bytes())
    assert saved["agents"]["caf"]["parameters"]["folder"] == str(run)


def test_a_failed_write_in_one_of_several_runs_gives_no_traceback(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        main([RAYLEIGH, *QUICK_FLAGS, "--seeds", "0", "--workers", "0", f"--out={tmp_path}/file"])
    error = capsys.readouterr().err
    assert "1 of 1 runs failed" in error and "Traceback" not in error
