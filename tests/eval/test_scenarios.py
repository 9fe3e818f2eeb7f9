"""`mumimo-eval scenarios`, and the files that it runs."""

import hashlib
import tomllib
from pathlib import Path

import pytest

from mumimo_agents import Scheme, find_scheme
from mumimo_envs.core.make import system_and_config
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from mumimo_eval.commands import scenarios
from mumimo_eval.runtime.overrides import group_settings
from mumimo_eval.scoring.labels import label_agents, split_label
from mumimo_eval.sweeps import figures, read_sweep
from support import COVERED_IDS, ENV_IDS, RAYLEIGH, TRAFFIC_V1, read_rows

FILES = sorted(scenarios.DIRECTORY.glob("v*/*/*.toml"))
PICKY = """
from mumimo_envs.errors import MumimoError

def picky(observation):
    if len(observation["last_rate"]) > 6:
        raise MumimoError("Too many | users.")
    return [1, 1, 0, 0, 0, 0]
"""


def test_every_simulated_environment_has_valid_scenarios():
    simulated = {env_id for env_id in (*ENV_IDS, *COVERED_IDS) if "Recorded" not in env_id}
    assert {path.parent.name for path in FILES} == simulated
    for path in FILES:
        sweep = read_sweep(path)
        settings = group_settings(sweep.set)
        system, _ = system_and_config(path.parent.name, settings[""])
        assert sweep.env == (path.parent.name,) and sweep.figures[0].metrics[0] in system.metrics
        for label, name in label_agents(map(split_label, sweep.agents)).items():
            scheme = find_scheme(Scheme(name, settings.get(label, {})), system)
            system.configure(scheme.env_options(settings[""]))


def test_version_1_never_changes():
    """Papers cite it. A change belongs in the next version's directory."""
    paths = [path for path in FILES if path.parts[-3] == "v1"]
    settings = repr([(path.name, tomllib.loads(path.read_text())) for path in paths])
    assert hashlib.sha256(settings.encode()).hexdigest()[:12] == "aa1aa4e31e10"


@pytest.fixture
def two_small_scenarios(user_directory, monkeypatch, skip_rendering):
    (directory := Path("sets", "v1", RAYLEIGH)).mkdir(parents=True)
    for name, users in (("1-default", 6), ("2-crowded", 7)):
        (directory / f"{name}.toml").write_text(
            f'env = "{RAYLEIGH}"\nagents = ["random", "pf"]\nepisodes = 3\ntune = false\n'
            f'set = {{ num_users = {users}, horizon = 8 }}\nfigure.name = "f"'
        )
    Path("sets", "v2", TRAFFIC_V1).mkdir(parents=True)
    Path("mine.py").write_text(PICKY)
    monkeypatch.setattr(scenarios, "DIRECTORY", Path("sets"))
    monkeypatch.setattr(figures, "draw_figure", lambda *_: [])


def test_an_agent_that_refuses_a_scenario_leaves_a_marked_gap(two_small_scenarios):
    main(["scenarios", RAYLEIGH, "--agents", "mine:picky", "--workers", "0", "--out", "out"])
    settings = {"episodes": 3, "env_kwargs": {"num_users": 6, "horizon": 8}}
    results = {
        name: evaluate(RAYLEIGH, name, **settings) for name in ("random", "pf", "mine:picky")
    }
    *baselines, mine = results.values()
    best = max(baselines, key=lambda result: result["reward"].mean)
    cells = [*(f"{r['reward']:.2f}" for r in results.values()), best.label]
    page = Path("out/scenarios.md").read_text(encoding="utf-8").splitlines()
    assert any("standard scenarios version 1" in line for line in page)
    assert page[2] == "| scenario | random | pf | picky | best baseline | picky vs best |"
    assert page[4] == f"| default | {' | '.join(cells)} | {mine.minus(best)['reward']:+.2f} |"
    assert page[5].count("n/a") == 2 and page[5].count("±") == 2
    assert page[-1] == r"- n/a for picky in crowded: Too many \| users."
    assert len(read_rows("out/scenarios.csv", metric="reward")) == 5


def test_best_baseline_minimises_a_loss_metric(two_small_scenarios):
    path = Path("sets", "v1", RAYLEIGH, "2-crowded.toml")
    path.write_text(path.read_text() + '\nfigure.metrics = "sum_rate"')
    main(["scenarios", RAYLEIGH, "--workers", "0", "--out", "out"])
    least, most = (
        select(rows, key=lambda row: float(row["mean"]))["agent"]
        for select, metric in ((min, "sum_rate"), (max, "reward"))
        for rows in [read_rows("out/scenarios.csv", scenario="crowded", metric=metric)]
    )
    assert least != most
    assert Path("out/scenarios.md").read_text("utf-8").splitlines()[5].endswith(f"| {least} |")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([RAYLEIGH, "--agents", "gredy"], "Did you mean 'greedy'"),
        ([RAYLEIGH, "--set", "snr_db=0"], "The scenarios fix snr_db"),
        ([RAYLEIGH, "--set", "random.group_size=1"], "The scenarios fix random.group_size"),
        ([RAYLEIGH, "--out", "."], "did not write"),
        (["CartPole-v1"], "Unknown environment for the standard scenarios"),
        ([TRAFFIC_V1, "--version", "1"], "Unknown environment for the standard scenarios"),
    ],
)
def test_a_mistake_stops_the_command_at_once(two_small_scenarios, words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["scenarios", *words])
    assert message in capsys.readouterr().err and not Path("runs").exists()
