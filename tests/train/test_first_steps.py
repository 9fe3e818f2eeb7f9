"""The README, the tutorial and the guide to changing the problem run as printed, only shorter."""

import json
import pkgutil
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from doc_examples import ROOT, find_code_blocks, find_python_blocks
from mumimo_eval import cli as eval_cli
from mumimo_eval.runtime.jobs import Runner
from mumimo_train import cli as train_cli
from support import read_rows

pytestmark = pytest.mark.usefixtures("user_directory")
SHORT = ["--set", "horizon=12"]


def run_commands(page):
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "mumimo-train":
            train_cli.main([*arguments, "--steps", "768", *SHORT, "train.validation_episodes=2"])
        elif program == "mumimo-eval":
            eval_cli.main([*arguments, "--episodes", "2", "--no-tune", *SHORT])
        elif program == "python":
            exec(arguments[1], {})
        else:
            assert program == "tensorboard" and list(Path(arguments[1]).rglob("events.out.*"))


def run_python(page):
    names = {}
    for block in find_python_blocks(page):
        exec(block, names)
    return names


def list_scored_agents():
    return {row["agent"] for path in Path("runs").glob("*/summary.csv") for row in read_rows(path)}


def test_the_readme(skip_rendering):
    assert run_python("README")["info"]["scheduled"].shape == (9,)
    run_commands("README")
    assert list_scored_agents() == {"us-nfbt", "staggered", "random", "first"}


def override_keywords(function, overrides):
    return lambda *arguments, **keywords: function(*arguments, **keywords | overrides)


def test_the_tutorials_notebook(monkeypatch):
    short = {"horizon": 12}
    brief = {"steps": 384, "validations": 1, "validation_episodes": 2, "baselines": ()}
    for name, keywords in {
        "mumimo_train.train": {"env_kwargs": short, **brief},
        "mumimo_eval.sweeps.Sweep": {"set": short, "tune": False, "episodes": 2},
        "mumimo_eval.sweeps.run_sweep": {"runner": Runner(0)},
        "mumimo_eval.compare": {"env_kwargs": {"horizon": 100}, "tune": False, "episodes": 2},
    }.items():
        monkeypatch.setattr(name, override_keywords(pkgutil.resolve_name(name), keywords))
    names = {}
    for cell in json.loads((ROOT / "docs" / "tutorial.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["results"]["pf"]["reward"].mean > names["results"]["strongest"]["reward"].mean > 10
    assert len(read_rows("runs/snr/summary.csv", agent="mine", metric="reward")) == 3
    assert Path("runs/snr/reward.pdf").is_file()


def test_the_guide_to_changing_the_problem(user_directory, monkeypatch, skip_rendering):
    for block in find_python_blocks("your-own-problem"):
        Path(block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    sys.path.append(str(user_directory))
    for env_id in ("Queues-v0", "Subbands-v0"):  # Other tests may have registered their copies.
        monkeypatch.setitem(gym.registry, env_id, None)
        del gym.registry[env_id]
    run_commands("your-own-problem")
    assert list_scored_agents() == {"pf", "longest_queues", "random", "best_on_each"}
    assert "backlog" in read_rows("runs/queues/curve.csv")[0]
    assert runpy.run_path("my_curriculum.py")["env"].unwrapped.config.snr_db == 0
