"""A sweep's `[[train]]` blocks, and its figures of learning curves."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from filelock import FileLock
from scipy import stats

from doc_examples import find_code_blocks
from mumimo_agents.neural.policies.cnn import Cnn
from mumimo_agents.runs.weights_file import read_weights
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from mumimo_eval.commands import scenarios
from mumimo_eval.reports import plotting
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.sweeps import Sweep, figures, plan_sweep, read_sweep, run_sweep
from mumimo_train import sweep_runs, train, training
from support import (
    NEAR_FIELD,
    RAYLEIGH,
    RECORDED,
    draw_complex_normal,
    get_small_options,
    read_rows,
)
from training_support import QUICK

SMALL = get_small_options(RAYLEIGH)
SETTINGS = {f"train.{key}": value for key, value in QUICK.items()}
CNN = {"agents": ["cnn"], "algo": "a2c", "set": SETTINGS}
CURVES = {"name": "f", "kind": "training"}
USER_NETWORK = """
from mumimo_agents.neural.policies.cnn import Cnn

class Mine(Cnn):
    pass
"""

pytestmark = pytest.mark.usefixtures("user_directory")


@pytest.fixture(autouse=True)
def drawn(monkeypatch, skip_rendering):
    """The last figure's panels and small print, without rendering it."""
    by_name = {}

    @contextmanager
    def keep(stem, count, columns, title, note, width):
        by_name.update(panels=plotting.Figure().subplots(1, count, squeeze=False)[0], note=note)
        yield by_name["panels"]
        plotting.Figure().savefig(f"{stem}.png")

    monkeypatch.setattr(figures, "open_figure", keep)
    return by_name


@pytest.fixture
def started(monkeypatch):
    """The directory of each run that a sweep trains."""
    directories = []

    def record_training(run, directory, **keywords):
        directories.append(directory)
        return training.train_run(run, directory, **keywords)

    monkeypatch.setattr(sweep_runs, "train_run", record_training)
    return directories


def run_small_sweep(out="out", trained=None, reuse=False, **settings):
    defaults = {
        "env": RAYLEIGH,
        "agents": ["pf", "cnn"],
        "episodes": 3,
        "tune": False,
        "figure": {"name": "f"},
    }
    settings = defaults | {"train": [CNN], "set": SMALL} | settings
    return run_sweep(Sweep(**settings), out, Runner(workers=0), trained=trained, reuse=reuse)


def train_directly(directory, seed=0, **options):
    return train(RAYLEIGH, "a2c", "cnn", directory, seed=seed, env_kwargs=SMALL | options, **QUICK)


def test_each_point_scores_the_run_that_mumimo_train_would_give(drawn):
    more = {"where": {"num_users": 7}, "seeds": [0, 1, 2]}
    options = {key: value for key, value in SMALL.items() if key != "num_users"}
    run_small_sweep(set=options, grid={"num_users": [5, 7]}, train=[CNN, more], figure=CURVES)
    runs = [train_directly(f"seed-{seed}", seed, num_users=7) for seed in range(3)]
    there = SMALL | {"num_users": 7}
    means = [evaluate(RAYLEIGH, run, episodes=3, env_kwargs=there)["reward"].mean for run in runs]
    one, three = read_rows("out/summary.csv", agent="cnn", metric="reward")
    assert (one["over"], three["over"], three["samples"]) == ("episodes", "seeds", "3")
    assert float(three["mean"]) == pytest.approx(np.mean(means), rel=1e-5)

    curves = np.array(
        [[float(row["reward"]) for row in read_rows(run / "curve.csv")] for run in runs]
    )
    saved = read_rows("out/curves.csv", agent="cnn", num_users="7", training_seed="1")
    assert [int(row["step"]) for row in saved] == [0, 32, 64, 96]
    np.testing.assert_allclose([float(row["reward"]) for row in saved], curves[1], rtol=1e-5)
    titles = [panel.get_title() for panel in drawn["panels"]]
    assert titles == ["num_users = 5\n1 training seed", "num_users = 7\n3 training seeds"]
    flat, curve = drawn["panels"][1].lines
    np.testing.assert_allclose(curve.get_ydata(), curves.mean(axis=0))
    top = curves.mean(axis=0) + stats.t.ppf(0.975, 2) * stats.sem(curves)
    (band,) = drawn["panels"][1].collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max())
    pf = evaluate(RAYLEIGH, "pf", episodes=2, split="validation", env_kwargs=there)
    assert flat.get_ydata()[0] == pytest.approx(pf["reward"].mean)


def test_an_option_in_a_block_trains_one_run_for_a_whole_axis(started, drawn):
    block = CNN | {"set": SETTINGS | {"snr_db": 0}}
    report = run_small_sweep(grid={"snr_db": [0, 10]}, train=[block], figure=CURVES)
    assert (len(started), report.scored) == (1, 4)
    assert json.loads((started[0] / "run.json").read_text())["options"]["snr_db"] == 0
    # Its curve says nothing about 10 dB, so there it is a flat line like any other agent's.
    assert [len(read_rows("out/curves.csv", agent="cnn", snr_db=snr)) for snr in ("0", "10")] == [
        4,
        1,
    ]
    assert re.search("cnn, with algo = a2c, .*snr_db = 0", drawn["note"])


def test_training_settings_can_be_set_and_swept_like_any_other(drawn):
    run_small_sweep(set=SMALL | {"train.steps": 64}, grid={"policy.width": [4, 8]}, figure=CURVES)
    runs = [
        json.loads(Path(row["folder"], "run.json").read_text()) for row in read_rows("out/runs.csv")
    ]
    assert [(run["training"]["steps"], run["policy_options"]["width"]) for run in runs] == [
        (64, 4),
        (64, 8),
    ]
    (panel,) = drawn["panels"]
    assert [line.get_label() for line in panel.lines] == ["pf", "cnn, width = 4", "cnn, width = 8"]


def test_an_agents_precoder_is_the_one_that_it_trains_with():
    grid = {"cnn.precoder": ["zf", "rzf"]}
    report = run_small_sweep(
        env=NEAR_FIELD, agents=["cnn"], set=get_small_options(NEAR_FIELD), grid=grid, figure=CURVES
    )
    assert (report.scored, report.failures) == (2, [])
    assert len(read_rows("out/curves.csv")) == 2 * 4
    runs = [
        json.loads(Path(row["folder"], "run.json").read_text()) for row in read_rows("out/runs.csv")
    ]
    assert [run["options"]["precoder"] for run in runs] == ["zf", "rzf"]


def test_a_run_that_another_sweep_is_training_is_waited_for(started):
    job = plan_sweep(Sweep(env=RAYLEIGH, agents=["cnn"], set=SMALL, train=[CNN]))[0].job
    job.directory.parent.mkdir(parents=True)
    with ThreadPoolExecutor(1) as pool:
        with FileLock(job.directory.with_name(".seed-0.lock")):
            waiting = pool.submit(job.train)
            job.run.train(job.directory)
        assert waiting.result() == job.directory
    assert len(started) == 1


def test_the_small_print_says_where_training_differs(drawn):
    wider = {"where": {"snr_db": 10}, "set": {"policy.width": 8}}
    run_small_sweep(grid={"snr_db": [0, 10]}, train=[CNN, wider])
    assert "For cnn at snr_db = 10: policy.width = 8." in drawn["note"]
    assert drawn["note"].count("algo = a2c") == 1


def test_a_presets_mix_overrides_the_grid(started):
    Path("both.toml").write_text("[[mix]]\nsnr_db = 0\n[[mix]]\nsnr_db = 10\n")
    report = run_small_sweep(grid={"snr_db": [0, 5]}, train=[CNN | {"preset": "both.toml"}])
    assert (len(started), report.scored) == (1, 4)


def test_runs_are_shared_and_kept_but_never_stale(started):
    run_small_sweep("a", "store")
    assert run_small_sweep("a", "store").reused == 2
    run_small_sweep("b", "store", agents=["other=cnn"], train=[CNN | {"agents": ["other"]}])
    assert len(started) == 1
    assert run_small_sweep("a", "store", train=[CNN, {"steps": 64}]).scored == 1
    assert run_small_sweep("a", "store", set=SMALL | {"snr_db": 0}).scored == 2
    assert len({*started}) == 3
    assert read_weights(started[1] / "last.safetensors")[1]["progress"]["steps"] == 64


def test_a_run_that_fails_costs_its_own_cells_and_then_resumes(started, monkeypatch):
    whole_round = training._train_round

    def fails_midway(learner, progress, *rest):
        if learner.run.seed == 1 and progress.rounds == 1:
            raise OSError("The disk is full.")
        whole_round(learner, progress, *rest)

    blocks = [CNN | {"seeds": [0, 1]}]
    with monkeypatch.context() as patch:
        patch.setattr(training, "_train_round", fails_midway)
        report = run_small_sweep(train=blocks)
    assert [failure[:2] for failure in report.failures] == [
        ("cnn, training seed 1", "The disk is full.")
    ]
    assert report.scored == 2
    report = run_small_sweep(train=blocks)
    assert (report.scored, report.reused, report.failures, len(started)) == (1, 2, [], 3)
    unbroken = train_directly("unbroken", seed=1)
    assert (started[2] / "curve.csv").read_text() == (unbroken / "curve.csv").read_text()


def test_run_directories_have_curves_if_they_validated_alike():
    train_directly("mine")
    run_small_sweep(agents=["pf", "mine"], train=[], figure=CURVES)
    assert len(read_rows("out/curves.csv", agent="mine")) == 4
    other = CNN | {"set": SETTINGS | {"train.validation_episodes": 3}}
    with pytest.raises(MumimoError, match="validate on 2 and 3 episodes"):
        run_small_sweep(agents=["mine", "cnn"], train=[other], figure=CURVES)


def test_a_saved_curve_may_have_a_byte_order_mark_but_no_damage():
    curve = train_directly("mine") / "curve.csv"
    curve.write_bytes(b"\xef\xbb\xbf" + curve.read_bytes().replace(b"\n", b"\r\n"))
    assert not run_small_sweep(agents=["mine"], train=[], figure=CURVES).failures
    assert [row["step"] for row in read_rows("out/curves.csv")] == ["0", "32", "64", "96"]
    curve.write_text("reward\n1\n")
    (failure,) = run_small_sweep("new", agents=["mine"], train=[], figure=CURVES).failures
    assert "curve.csv is damaged" in failure.error


def test_on_a_recording_all_agents_are_scored_on_what_no_run_has_seen():
    np.save("h.npy", draw_complex_normal(np.random.default_rng(0), 30, 10, 4))
    scored = {"channels": "h.npy", "axes": "time,user,antenna", "horizon": 6, "num_users": 2}
    assert system_and_config(RECORDED, scored)[1].split_by == "user"
    block = CNN | {"set": SETTINGS | {"num_users": 4}}
    report = run_small_sweep(env=RECORDED, set=scored, train=[block])
    assert [point.first.options["split_by"] for point in report.points] == ["time", "time"]


def test_a_network_and_an_environment_that_no_file_holds_are_trained(started):
    class Mine(Cnn):
        pass

    settings = {"env": lambda **options: gym.Wrapper(gym.make(RAYLEIGH, **options))}
    report = run_small_sweep(**settings, agents={"cnn": Mine}, figure=CURVES)
    assert (report.scored, report.failures, len(read_rows("out/curves.csv"))) == (1, [], 4)
    again = run_small_sweep(**settings, agents={"cnn": Mine}, figure=CURVES, reuse=True)
    assert (again.failures, len(set(started))) == ([], 1)


def test_a_run_on_user_code_is_trained_again_beside_the_stored_one():
    def make_scaled(**options):
        factor = float(Path("factor.txt").read_text())
        return gym.wrappers.TransformReward(gym.make(RAYLEIGH, **options), lambda r: factor * r)

    directories, stored = [], {}
    for factor, reuse in ((10, False), (1, False), (10, True), (2, True)):
        Path("factor.txt").write_text(str(factor))
        (point,) = run_small_sweep(env=make_scaled, agents=["cnn"], reuse=reuse).points
        directories.append(point.first.run_folder)
        stored.setdefault(directories[-1], read_rows(Path(directories[-1], "curve.csv")))
    assert [directories.index(directory) for directory in directories] == [0, 1, 0, 3]
    assert stored == {directory: read_rows(Path(directory, "curve.csv")) for directory in stored}
    high, low, _ = (float(curve[0]["reward"]) for curve in stored.values())
    assert high == pytest.approx(10 * low)


def test_every_output_shows_the_options_that_a_run_overrides(drawn, capsys, monkeypatch):
    options, shown = get_small_options(NEAR_FIELD), "beam_training=oracle-csi"
    oracle = options | {"beam_training": "oracle-csi"}
    train(NEAR_FIELD, "a2c", "cnn", "mine", env_kwargs=oracle, **QUICK)
    figure = {"name": "f", "caption": False}
    report = run_small_sweep(
        env=NEAR_FIELD, agents=["ucb", "mine"], set=options, train=[], figure=figure
    )
    alone = evaluate(NEAR_FIELD, "mine", episodes=1, env_kwargs=options)
    for table in (report, alone):
        assert shown in str(table) and f"<td>mine ({shown})</td>" in table._repr_html_()
        assert r"mine (beam\_training=oracle-csi) &" in table.to_latex()
    assert drawn["panels"][0].get_yticklabels()[1].get_text() == f"mine\n({shown})"
    for name in ("episodes", "summary", "runs"):
        assert {row["overrides"] for row in read_rows(f"out/{name}.csv", agent="mine")} == {shown}
    assert json.loads(Path("out/sweep.json").read_bytes())["overrides"] == [
        {"agent": "mine", "at": {}, "options": {"beam_training": "oracle-csi"}}
    ]

    (directory := Path("v1", NEAR_FIELD)).mkdir(parents=True)
    lines = [f'env = "{NEAR_FIELD}"', 'agents = "ucb"', "episodes = 1", 'figure.name = "f"']
    lines += [f"set.{key} = {value}" for key, value in options.items()]
    (directory / "1-default.toml").write_text("\n".join(lines))
    monkeypatch.setattr(scenarios, "DIRECTORY", Path())
    main(["scenarios", NEAR_FIELD, "--agents", "mine", "--workers", "0", "--out", "table"])
    assert f"mine ({shown})" in capsys.readouterr().out
    assert r"| mine (beam\_training=oracle-csi) |" in Path("table/scenarios.md").read_text()
    assert {row["overrides"] for row in read_rows("table/scenarios.csv", agent="mine")} == {shown}


def test_a_directory_does_not_shadow_the_policy_of_its_name(started):
    Path("cnn").mkdir()
    assert (run_small_sweep().scored, len(started)) == (2, 1)


def test_a_file_trains_your_own_network_in_workers_once_allowed(capsys):
    Path("sweep_nets.py").write_text(USER_NETWORK)
    options = "\n".join(f"{key} = {value}" for key, value in SMALL.items())
    settings = "\n".join(f"set.{key} = {json.dumps(value)}" for key, value in SETTINGS.items())
    Path("s.toml").write_text(
        f'env = "{RAYLEIGH}"\nagents = ["mine=sweep_nets:Mine"]\nepisodes = 2\n[set]\n{options}\n'
        f'[[train]]\nagents = "mine"\n{settings}\n'
    )
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "s.toml"])
    assert "--allow sweep_nets:Mine" in capsys.readouterr().err
    main(["sweep", "s.toml", "--allow", "sweep_nets:Mine", "--workers", "1"])
    assert "training 1 of 1 runs" in capsys.readouterr().out
    again = ["--workers", "0", "--episodes", "3", "--reuse"]
    main(["sweep", "s.toml", "--allow", "sweep_nets:Mine", *again])
    assert "1 scored" in capsys.readouterr().out and len([*Path("runs/trained").iterdir()]) == 1


def test_a_block_in_a_file_causes_no_import():
    Path("s.toml").write_text(
        f'env = "{RAYLEIGH}"\nagents = ["cnn"]\n'
        '[[train]]\nagents = ["cnn"]\nset.train.teacher = "theirs:act"\n'
    )
    with pytest.raises(MumimoError, match="--allow theirs:act"):
        read_sweep("s.toml")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": [{"algo": "ppo"}]}, "whom to train"),
        ({"train": [{"agents": ["cnm"]}], "agents": ["pf"]}, "label in [[train]]: 'cnm'"),
        ({"train": [{"agents": ["pf"]}]}, "pf: Unknown policy"),
        ({"train": [CNN | {"algo": "a2cc"}]}, "Did you mean 'a2c'"),
        ({"train": [CNN | {"preset": "papr"}]}, "Did you mean 'paper'"),
        ({"train": [CNN | {"seeds": [1, 1]}]}, "repeats a seed"),
        ({"train": [CNN | {"steps": 5}]}, "both steps and train.steps"),
        ({"train": [CNN | {"set": {"policy.widht": 4}}]}, "Did you mean 'width'"),
        ({"train": [CNN | {"set": {"train.gama": 0}}]}, "Did you mean 'gamma'"),
        ({"train": [CNN | {"where": {"snr_db": 5}}]}, "Unknown key of the grid"),
        ({"set": {"cnn.checkpont": "last"}}, "Did you mean 'checkpoint'"),
        ({"figure": {"name": "f", "agents": ["sus"]}}, "label in [[figure]]: 'sus'"),
        ({"figure": CURVES | {"metrics": "decision_us"}}, "Unknown metric"),
        ({"figure": CURVES, "train": [], "agents": ["pf"]}, "would have no curve"),
        ({"figure": CURVES, "train": [CNN | {"set": {"snr_db": 0}}]}, "would have no curve"),
        ({"set": {"cnn.checkpoint": "lastt"}}, "Did you mean 'last'"),
        ({"train": [CNN | {"set": {"num_antennas": 8}}]}, "would not fit"),
        ({"train": [CNN | {"seeds": 3}]}, "valid tuple"),
        (
            {"grid": {"snr_db": [0, 5]}, "train": [CNN | {"where": {"snr_db": 5}}]},
            "how to train cnn at {'snr_db': 0}",
        ),
        (
            {
                "env": NEAR_FIELD,
                "agents": ["cnn"],
                "set": {"precoder": "rzf"},
                "train": [CNN | {"set": {"precoder": "zf"}}],
            },
            "conflicts with 'rzf'",
        ),
    ],
)
def test_a_mistake_is_found_before_anything_trains(settings, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        run_small_sweep(**settings)
    assert not Path("out").exists()


def test_the_manuals_file_plans_the_runs_that_it_describes():
    (text,) = [block for block in find_code_blocks("sweeps.md", "toml") if "[[train]]" in block]
    Path("study.toml").write_text(text)
    plan = plan_sweep(read_sweep("study.toml"))
    runs = {cell.job.directory: cell.job.run.description for cell in plan if cell.job}
    assert len(runs) == 2 * (3 + 1)
    assert {run["options"]["snr_db"] for run in runs.values()} == {5}


def test_a_sweep_trains_gnn_with_es_and_mends_its_best_checkpoint():
    settings = {"train.num_envs": 2, "train.validation_episodes": 2, "train.baselines": []}
    block = {"agents": ["gnn"], "steps": 32, "seeds": [0, 1], "set": settings}
    first = run_small_sweep(agents=["pf", "gnn"], train=[block]).to_frame()
    best, other = sorted(Path("out/trained").glob("gnn-es-*/seed-*/best.safetensors"))
    by_hand = evaluate(RAYLEIGH, best.parent, episodes=3, env_kwargs=SMALL).episodes["reward"]
    np.testing.assert_allclose(first.query("training_seed == 0").reward, by_hand)

    best.write_bytes(best.read_bytes()[:100])
    other.unlink()
    again = run_small_sweep(agents=["pf", "gnn"], train=[block])
    assert not again.failures and list(again.to_frame().reward) == list(first.reward)
