"""The manual's examples run as printed, and its tables miss nothing."""

import csv
import dataclasses
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from doc_examples import find_code_blocks, find_python_blocks, read_page
from mumimo_envs.arrays import as_complex, power
from mumimo_envs.core.make import system_and_config
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from support import NEAR_FIELD, RAYLEIGH, TRACKING, TRAFFIC

PAGES = ("extending", "agents", "evaluation")
COMMANDS = [command.strip() for page in PAGES for command in find_code_blocks(page, "sh")]


@pytest.fixture(autouse=True)
def examples(user_directory):
    """Saves each block of the page on extending under the name on its first line."""
    for block in find_python_blocks("extending"):
        Path(block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    sys.path.append(str(user_directory))


@pytest.mark.parametrize("command", COMMANDS, ids=range(len(COMMANDS)))
def test_commands(command, skip_rendering):
    program, *arguments = shlex.split(command)
    assert program == "mumimo-eval"
    main([*arguments, "--episodes", "2", "--set", "horizon=12", "--out", "out"])
    rows = list(csv.DictReader(Path("out/episodes.csv").read_text().splitlines()))
    assert len(rows) == 2 * (arguments.index("--set") - arguments.index("--agents") - 1)
    assert all(float(row["reward"]) > 1 and float(row["violations"]) == 0 for row in rows)


def test_the_study_in_python():
    results = runpy.run_path("my_study.py")["results"]
    mine, tpbt = results["mine"], results["tpbt"]
    assert 128 < mine["pilots"].mean <= 128 + 5 * 3 * 4 < tpbt["pilots"].mean
    assert mine["reward"].mean > 0.8 * tpbt["reward"].mean
    assert mine["fairness"].mean > 0.95


def test_the_example_reward_adds_up_to_the_log_utility():
    options = {"reward": "my_reward:log_utility", "horizon": 10}
    result = evaluate(RAYLEIGH, "my_function:strongest", episodes=2, env_kwargs=options)
    utility = np.log1p(10 * result.user_rates).sum(axis=1)
    np.testing.assert_allclose(10 * result.episodes["reward"], utility)


def test_the_example_fading_has_its_power_and_correlation():
    env = gym.make(RAYLEIGH, channel_model="my_fading:GaussMarkov", num_users=500, snr_db=10)
    first = as_complex(env.reset(seed=0)[0]["channel"])
    second = as_complex(env.step(np.zeros(500))[0]["channel"])
    assert power(second).mean() == pytest.approx(10, rel=0.05)
    assert np.vdot(first, second) / power(first).sum() == pytest.approx(0.95, abs=0.02)


def test_line_of_sight_users_have_the_whole_array_gain():
    env = gym.make(NEAR_FIELD, channel_model="my_geometry:LineOfSight", beam_training="oracle-csi")
    channel = as_complex(env.reset(seed=0)[0]["channel"])
    np.testing.assert_allclose(power(channel), 100, rtol=1e-3)


@pytest.mark.parametrize("page", ["environments", "evaluation"])
def test_python_blocks_run_in_order(page):
    names = {}
    for block in find_python_blocks(page):
        exec(block, names)
    assert {"environments": "envs", "evaluation": "both"}[page] in names


@pytest.mark.parametrize(
    ("env_id", "pages"),
    [
        (RAYLEIGH, ["mu-mimo"]),
        (NEAR_FIELD, ["near-field", "reference/tracking"]),
        (TRACKING, ["near-field", "reference/tracking"]),
        (TRAFFIC, ["reference/traffic", "mu-mimo"]),
    ],
)
def test_every_option_and_metric_is_documented(env_id, pages):
    system, config = system_and_config(env_id, {})
    names = [*(field.name for field in dataclasses.fields(config)), *system.metrics]
    text = "".join(map(read_page, [*pages, "scoring"]))
    assert [name for name in names if f"`{name}`" not in text] == []
