"""`mumimo-eval compare` and `mumimo-eval list`, as a user types them."""

import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from doc_examples import ROOT
from mumimo_agents import list_agent_names
from mumimo_agents.classical.blind import Random
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_eval import compare, evaluate
from mumimo_eval.cli import main
from mumimo_eval.runtime import terminal
from support import ENV_IDS, NEAR_FIELD, RAY_DOPPLER, RAYLEIGH, TRACKING, get_small_options

pytestmark = pytest.mark.usefixtures("user_directory", "skip_rendering")


def run(line):
    main(["compare", *shlex.split(line)])


def read_rewards(directory):
    by_agent = {}
    for row in csv.DictReader(Path(directory, "episodes.csv").read_text().splitlines()):
        by_agent.setdefault(row["agent"], []).append(float(row["reward"]))
    return by_agent


def read_contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("env_id", "first"), [(NEAR_FIELD, "us-nfbt"), (RAY_DOPPLER, "pf")])
def test_the_usual_baselines_run_when_none_is_named(capsys, env_id, first):
    run(f"{env_id} --episodes 2 --no-tune --set horizon=3")
    (directory,) = Path("runs").iterdir()
    printed = capsys.readouterr().out
    assert next(iter(read_rewards(directory))) == first and "random" in read_rewards(directory)
    assert f"Paired difference from {first}" in printed and f"--logdir {directory}" in printed
    assert max(map(len, printed.splitlines()[:-1])) <= 80 and directory.name == "compare-1"


def test_settings_reach_the_environment_and_the_right_agent(capsys):
    run(
        f"{RAYLEIGH} --agents sus wide=sus --episodes 2 --seed 5 --split validation --out out "
        "--no-tune --reference wide --set horizon=4 sus.alpha=0.2 end_penalty=false "
        "--set wide.alpha=0.9"
    )
    shared = {"episodes": 2, "seed": 5, "split": "validation", "env_kwargs": {"horizon": 4}}
    for label, alpha in (("sus", 0.2), ("wide", 0.9)):
        result = evaluate(RAYLEIGH, "sus", agent_kwargs={"alpha": alpha}, **shared)
        assert read_rewards("out")[label] == list(result.episodes["reward"])
    assert "Paired difference from wide" in capsys.readouterr().out


def test_none_is_a_precoder_and_also_no_battery():
    run(
        f"{NEAR_FIELD} --agents ucb --episodes 1 --out out --set horizon=2 battery_j=none "
        "ucb.precoder=None ucb.beam_training=two-phase cluster_distances_m=8,10 concentrations=4"
    )
    options = json.loads(Path("out/comparison.json").read_bytes())["agents"]["ucb"]["options"]
    keys = ("battery_j", "precoder", "beam_training", "cluster_distances_m", "concentrations")
    assert [options[key] for key in keys] == [None, "none", "two-phase", [8, 10], [4]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("RayleighMUMIMO", "Did you mean 'RayleighMUMIMO-v0'"),
        (f"{RAYLEIGH} --set snr=5", "Did you mean 'snr_db'"),
        (f"{RAYLEIGH} --set num_users=0", "num_users=0"),
        (f"{RAYLEIGH} --set snr_db=nan", "snr_db='nan'"),
        (f"{RAYLEIGH} --set snr_db", "KEY=VALUE"),
        (f"{RAYLEIGH} --set snr_db=1 snr_db=2", "twice"),
        (f"{RAYLEIGH} --set num_users=1000000 num_antennas=1000000", "GiB"),
        (f"{RAYLEIGH} --set suss.alpha=0.2", "Did you mean 'sus'"),
        (f"{RAYLEIGH} --set sus.alpha=wide", "sus: Bad agent parameter alpha='wide'"),
        (f"{RAYLEIGH} --set pf.snr_db=3", "pf: Unknown agent parameter 'snr_db'"),
        (f"{RAYLEIGH} --agents gredy", "Did you mean 'greedy'"),
        (f"{RAYLEIGH} --agents pf icsig", "icsig: This agent serves near-field"),
        (f"{RAYLEIGH} --agents optimal", "too many"),
        (f"{RAYLEIGH} --agents runs/missing", "no run directory"),
        (f"{RAYLEIGH} --agents mine.py:act", "without '.py'"),
        (f"{RAYLEIGH} --agents mine:", "module:object"),
        (f"{RAYLEIGH} --agents math:pi", "is no agent"),
        (f"{RAYLEIGH} --episodes 0", "episodes must be"),
        (f"{RAYLEIGH} --seed -1", "seed must be"),
        (f"{NEAR_FIELD} --set max_scheduled=300", "cannot exceed num_antennas=256"),
        (f"{NEAR_FIELD} --agents pf", "pf: This agent serves mu-mimo"),
        (f"{NEAR_FIELD} --agents tpbt --set beam_training=exhaustive", "conflicts with"),
    ],
)
def test_bad_input_ends_in_one_line_and_writes_nothing(capsys, line, message):
    with pytest.raises(SystemExit) as exit_:
        run(f"{line} --out out")
    printed = capsys.readouterr()
    assert exit_.value.code == 2 and printed.out == ""
    assert printed.err.startswith("error: ") and printed.err.count("\n") == 1
    assert message in printed.err
    assert not list(Path().iterdir())


def test_a_wrong_action_from_a_users_agent_ends_in_one_line(capsys):
    Path("mine.py").write_text("def act(observation):\n    return observation['last_rate'] + 2\n")
    with pytest.raises(SystemExit):
        run(f"{RAYLEIGH} --agents mine:act")
    assert capsys.readouterr().err.startswith("error: act: Each entry of an action must be 0 or 1")


def test_nothing_is_overwritten(capsys):
    line = f"{RAYLEIGH} --agents pf --episodes 1 --set horizon=2 --out"
    run(f"{line} out")
    before = read_contents("out")
    for out, message in (
        ("out", "already holds files"),
        ("out/episodes.csv", "is a file"),
        ("out/episodes.csv/below", "episodes.csv/below"),
    ):
        with pytest.raises(SystemExit):
            run(f"{line} {out} --seed 1")
        assert message in capsys.readouterr().err
    assert read_contents("out") == before


def test_a_printed_command_is_quoted_for_the_platform(monkeypatch):
    for platform, expected in (("linux", "go 'a b'"), ("win32", 'go "a b"')):
        monkeypatch.setattr(terminal, "sys", SimpleNamespace(platform=platform))
        assert terminal.quote_command("go", "a b") == expected


def test_list_names_everything_even_in_a_code_page_without_greek(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    main(["list"])
    sys.stdout.seek(0)
    words = sys.stdout.read().replace("|", " ").split()
    assert {*ENV_IDS, *list_agent_names(), *BEAM_TRAINERS, "snr_db=20.0"} <= set(words)
    assert "cell_radius_m=None" not in words  # A recording has no such option.


USERS_EVAL = """
import pathlib, sys
import train

def first_two(observation):
    files = [module.__file__ for name, module in sys.modules.items() if name.startswith("mumimo_")]
    pathlib.Path("loaded.txt").write_text("\\n".join(files))
    return train.REQUESTS
"""


def test_an_installed_wheel_runs_beside_a_users_own_train_and_eval(tmp_path):
    site, python = tmp_path / "site", [sys.executable, "-m"]
    build = ["build", "--wheel", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run([*python, *build], check=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    install = ["pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([*python, *install], check=True)
    assert not {"agents", "train", "eval", "tests"} & {path.name for path in site.iterdir()}

    # The installed copy loads the kernels that this process has, and so need not compile them.
    expected = evaluate(RAYLEIGH, "random", episodes=2, env_kwargs={"horizon": 3})
    for source in (ROOT / "mumimo_envs").rglob("__pycache__"):
        shutil.copytree(
            source,
            site / source.relative_to(ROOT),
            ignore=shutil.ignore_patterns("*.pyc*", "*.tmp"),
        )

    Path("train.py").write_text("REQUESTS = [1, 1] + [0] * 38\n")
    Path("eval.py").write_text(USERS_EVAL)
    line = (
        f"compare {RAYLEIGH} --agents random eval:first_two --no-tune "
        "--episodes 2 --set horizon=3 --out out"
    )
    (program,) = site.glob("*/mumimo-eval*")
    subprocess.run([program, *line.split()], check=True, env=os.environ | {"PYTHONPATH": str(site)})

    loaded = [Path(file) for file in Path("loaded.txt").read_text().splitlines()]
    packages = {path.relative_to(site).parts[0] for path in loaded}  # Raises for any other copy.
    assert packages == {"mumimo_envs", "mumimo_agents", "mumimo_eval"}
    assert read_rewards("out")["random"] == pytest.approx(expected.episodes["reward"])
    assert min(read_rewards("out")["first_two"]) > 0


def test_a_schemes_trainer_takes_options_given_for_the_environment():
    options = get_small_options(NEAR_FIELD, beam_training_options={"wiener": False})
    result = compare(NEAR_FIELD, ["opportunistic"], episodes=1, env_kwargs=options)["opportunistic"]
    assert result.options["beam_training_options"] == {"wiener": False}


def test_pretrained_weights_leave_the_usual_baselines_outside_their_range(capsys):
    options = " ".join(f"{key}={value}" for key, value in get_small_options(TRACKING).items())
    run(f"{TRACKING} --episodes 2 --no-tune --out usual --set {options}")
    assert "kalman" in read_rewards("usual") and "gnn" not in read_rewards("usual")
    assert "Leaving out gnn" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        run(f"{TRACKING} --agents kalman gnn --set {options}")


def test_each_untuned_agent_is_built_once():
    class Counted(Random):
        built = 0

        def attach(self, *arguments):
            Counted.built += not hasattr(self, "was_attached")
            self.was_attached = True
            super().attach(*arguments)

    agents = dict.fromkeys("abc", Counted)
    compare(RAYLEIGH, agents, episodes=2, env_kwargs=get_small_options(RAYLEIGH), tune=False)
    assert Counted.built == 3
