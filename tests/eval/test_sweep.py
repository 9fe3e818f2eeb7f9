"""`mumimo-eval sweep` in one process: numbers, files, reuse, tuning, seeds and sweep files."""

import dataclasses
import json
import re
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from doc_examples import find_code_blocks, read_page
from mumimo_agents import Scheme, find_scheme, get_schemes
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.metrics import COMMON_METRICS
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from mumimo_eval.reports import plotting
from mumimo_eval.reports.tensorboard_writer import name_chart
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.scoring import rollout
from mumimo_eval.scoring.labels import make_label
from mumimo_eval.scoring.tuning import tune_for_scoring
from mumimo_eval.sweeps import (
    Figure,
    Sweep,
    Train,
    agent_groups,
    evaluation_job,
    figures,
    plan,
    read_sweep,
    run_sweep,
    sources,
)
from mumimo_eval.sweeps.agent_groups import group_agents
from support import (
    NEAR_FIELD,
    RAY_DOPPLER,
    RAYLEIGH,
    RECORDED,
    TRAFFIC,
    draw_complex_normal,
    get_small_options,
    read_rows,
)

SAVE_FIGURE = plotting.Figure.savefig
SMALL = get_small_options(RAYLEIGH)
SMALL_FLAGS = ["--set", *(f"{key}={value}" for key, value in SMALL.items())]
FIRST_USERS = """
import numpy as np
from my_numbers import COUNT

def first(observation):
    return np.arange(len(observation["last_rate"])) < COUNT
"""

pytestmark = pytest.mark.usefixtures("user_directory")


@pytest.fixture(autouse=True)
def drawn(monkeypatch, skip_rendering):
    """Each figure's panels by name. Rendering is slow, so a test must ask for it: `rendered`."""
    panels = {}

    @contextmanager
    def keep(stem, count, *_):
        panels[stem.name] = plotting.Figure().subplots(1, count, squeeze=False)[0]
        yield panels[stem.name]
        plotting.Figure().savefig(f"{stem}.png")

    monkeypatch.setattr(figures, "open_figure", keep)
    return panels


@pytest.fixture
def rendered(drawn, monkeypatch):
    monkeypatch.setattr(figures, "open_figure", plotting.open_figure)
    monkeypatch.setattr(plotting.Figure, "savefig", SAVE_FIGURE)


@pytest.fixture
def stand_in_runs(monkeypatch):
    """A directory's "weights" are a group size, and it is finished unless it has a file `busy`."""

    def find(spec, system):
        if directory := rollout.get_run_directory(spec):
            spec = Scheme(
                "random", {"group_size": int((directory / "best.safetensors").read_text())}
            )
        return find_scheme(spec, system)

    for module in (evaluation_job, plan, rollout):
        monkeypatch.setattr(module, "find_scheme", find)
    monkeypatch.setattr(
        agent_groups, "read_description", lambda run: json.loads((run / "run.json").read_bytes())
    )
    for module in (agent_groups, rollout):
        monkeypatch.setattr(
            module, "is_finished", lambda directory: not (directory / "busy").exists()
        )


def get_first_rewards(report, index=0):
    return list(report.points[index].first.episodes["reward"])


def run_small_sweep(out="out", reuse=False, **settings):
    defaults = {"env": RAYLEIGH, "agents": ["pf"], "episodes": 3, "figure": {"name": "f"}}
    defaults["tune"] = False
    settings = defaults | settings | {"set": SMALL | settings.get("set", {})}
    return run_sweep(Sweep(**settings), out, Runner(workers=0), reuse=reuse)


def run_command(*words):
    main(["sweep", *words, "--workers", "0", "--out", "out", "--metrics", "reward", "--no-tune"])


def get_reward(agent, episodes=3, split="test", **options):
    result = evaluate(RAYLEIGH, agent, episodes=episodes, split=split, env_kwargs=SMALL | options)
    return result.episodes["reward"]


def forget_user_modules():
    for name in ("mine", "my_numbers"):
        sys.modules.pop(name, None)


def test_the_files_hold_what_evaluate_gives(capsys, rendered):
    grid = ["--grid", "snr_db=-5,10", "sus.alpha=0.2,0.9"]
    run_command(RAYLEIGH, "--agents", "pf", "sus", *grid, *SMALL_FLAGS, "--episodes", "3")
    assert "6 scored, 0 reused, 0 failed" in capsys.readouterr().out
    pf, sus = get_reward("pf", snr_db=10), get_reward(Scheme("sus", {"alpha": 0.2}), snr_db=10)
    at = {"agent": "sus", "snr_db": "10", "sus.alpha": "0.2"}
    assert [float(r["reward"]) for r in read_rows("out/episodes.csv", **at)] == list(sus)
    (line,) = read_rows("out/summary.csv", metric="reward", **at)
    for mean, width, samples in (
        ("mean", "ci95", sus),
        ("difference", "difference_ci95", sus - pf),
    ):
        low, high = stats.ttest_1samp(samples, 0).confidence_interval()
        assert float(line[mean]) == pytest.approx((low + high) / 2, rel=1e-5)
        assert float(line[width]) == pytest.approx((high - low) / 2, rel=1e-5)
    tag = f"1 who wins/{name_chart(RAYLEIGH, SMALL)} by snr_db: reward"
    events = EventAccumulator("out/tensorboard/pf").Reload().Scalars(tag)
    assert [event.step for event in events] == [-5, 10]
    assert events[1].value == pytest.approx(pf.mean())
    (image,) = EventAccumulator("out/tensorboard").Reload().Images("1 who wins/3 reward")
    assert image.encoded_image_string == Path("out/reward.png").read_bytes()
    assert Path("out/reward.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/reward.pdf").read_bytes().startswith(b"%PDF")

    Path("out/notes.png").write_text("mine")
    run_small_sweep(figure={"name": "bars", "title": r"$\bad$"})
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["bars.png", "notes.png"]
    assert [path.name for path in Path("out/tensorboard").glob("*/")] == ["pf"]


def test_each_kind_of_figure_draws_its_numbers(drawn):
    one = {"snr_db": 10, "beamformer": "mrc"}
    run_small_sweep(
        grid={"snr_db": [10, 0], "beamformer": ["zf", "mrc"]},
        figure=[
            {"name": "means"},
            {"name": "names", "x": "beamformer", "where": {"snr_db": 10}},
            *({"name": kind, "kind": kind, "where": one} for kind in ("cdf", "steps", "bars")),
        ],
    )
    result = evaluate(RAYLEIGH, "pf", episodes=3, env_kwargs=SMALL | one)
    mean, width = result["reward"]
    assert [axes.get_title() for axes in drawn["means"]] == ["beamformer = zf", "beamformer = mrc"]
    assert drawn["means"][1].lines[0].get_xydata()[1] == pytest.approx([10, mean])
    outline = drawn["means"][1].collections[0].get_paths()[0].vertices
    assert np.ptp(outline[outline[:, 0] == 10, 1]) == pytest.approx(2 * width)
    assert drawn["names"][0].lines[0].get_ydata()[1] == pytest.approx(mean)
    assert drawn["bars"][0].patches[0].get_width() == pytest.approx(mean)
    assert drawn["steps"][0].lines[0].get_ydata() == pytest.approx(result.curves["reward"])
    rates, shares = drawn["cdf"][0].lines[0].get_data()
    assert shares == pytest.approx([(result.user_rates <= rate).mean() for rate in rates])


def test_a_cdf_of_a_metric_is_over_the_episodes(drawn):
    report = run_small_sweep(episodes=5, figure={"name": "f", "kind": "cdf", "metrics": "fairness"})
    values = report.points[0].first.episodes["fairness"]
    levels, shares = drawn["f"][0].lines[0].get_data()
    assert (levels[0], levels[-1]) == (values.min(), values.max())
    assert shares == pytest.approx([(values <= level).mean() for level in levels])
    assert "fairness" in drawn["f"][0].get_xlabel() and "episodes" in drawn["f"][0].get_ylabel()


def test_only_limits_an_agent_and_environments_are_an_axis():
    report = run_small_sweep(
        env=[RAYLEIGH, RAY_DOPPLER],
        agents=["pf", "sus"],
        grid={"beamformer": ["zf", "mrc"]},
        only={"sus.beamformer": "zf"},
    )
    sus = [(p.first.env_id, p.at["beamformer"]) for p in report.points if p.label == "sus"]
    assert (report.scored, sus) == (6, [(RAYLEIGH, "zf"), (RAY_DOPPLER, "zf")])


def test_a_failed_cell_is_reported_and_the_rest_are_kept(capsys, drawn):
    words = [RAYLEIGH, "--agents", "pf", "random", *SMALL_FLAGS, "--episodes", "2", "--grid"]
    with pytest.raises(SystemExit, match="1"):
        run_command(*words, "random.group_size=2,5")
    assert "random.group_size=5: group_size=5 is above the limit" in capsys.readouterr().err
    assert "group_size=5" in Path("out/failures.txt").read_text()
    assert len(read_rows("out/summary.csv", metric="reward")) == 2
    flat, gap = (line.get_ydata() for line in drawn["reward"][0].lines)
    assert flat[0] == flat[1]
    assert list(np.isnan(gap)) == [False, True]
    run_command(*words, "random.group_size=2,3")
    assert "1 scored, 2 reused, 0 failed" in capsys.readouterr().out
    assert not Path("out/failures.txt").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"set": {"snr_db": 6}},
        {"set": {"sus.alpha": 0.3}},
        {"agents": ["sus=pf"]},
        {"env": RAY_DOPPLER},
        {"episodes": 4},
        {"seed": 1},
        {"split": "validation"},
        {"tune": True, "tune_episodes": 1},
    ],
)
def test_a_changed_setting_is_scored_again(change):
    run_small_sweep(agents=["sus"])
    assert run_small_sweep(**{"agents": ["sus"]} | change).reused == 0
    assert run_small_sweep(agents=["relabelled=sus"]).reused == 1


@pytest.mark.parametrize("damage", ["cut", "shortened", "edited", "no table"])
def test_a_damaged_cell_is_scored_again(damage):
    run_small_sweep()
    (path,) = Path("out/cells").iterdir()
    saved = json.loads(path.read_bytes())
    saved["result"]["episodes"]["reward"][2:] = [] if damage == "shortened" else [99.0]
    text = json.dumps(saved)
    path.write_text({"cut": text[:200], "no table": "3"}.get(damage, text))
    assert run_small_sweep().scored == 1


@pytest.mark.parametrize(
    ("channels", "axes"), [("data/h.npy", ""), ("data/*.npy", "drop,"), ("data", "drop,")]
)
def test_an_edited_channel_file_is_scored_again(channels, axes):
    options = {"channels": channels, "axes": f"{axes}time,user,antenna"}
    Path("data").mkdir()
    reports = []
    for seed in (0, 0, 1):
        np.save("data/h.npy", draw_complex_normal(np.random.default_rng(seed), 200, 60, 4))
        reports.append(run_small_sweep(env=RECORDED, set=options))
    assert [report.reused for report in reports] == [0, 1, 0]
    assert (
        get_first_rewards(reports[0])
        == get_first_rewards(reports[1])
        != get_first_rewards(reports[2])
    )


def test_user_code_is_reused_only_on_request_and_after_a_replay():
    def read_count(observation):
        return np.arange(6) < int(Path("count.txt").read_text())

    counts = []
    for count, reuse in ((1, False), (1, False), (1, True), (2, True), (2, True)):
        Path("count.txt").write_text(str(count))
        report = run_small_sweep(agents={"mine": read_count, "pf": "pf"}, reuse=reuse)
        assert get_first_rewards(report) == list(get_reward(read_count))
        counts.append((report.scored, report.reused))
    assert counts == [(2, 0), (1, 1), (0, 2), (1, 1), (0, 2)]


def test_no_built_in_agent_counts_as_user_code(env_id):
    names = get_schemes(system_and_config(env_id, get_small_options(env_id))[0])
    cells = plan.plan_sweep(
        Sweep(env=env_id, agents=[*names], set=get_small_options(env_id)), strict=False
    )
    assert len(cells) > 4
    assert [cell.label for cell in cells if cell.find_sources().has_user_code] == []


VOICE = """
from mumimo_envs.traffic.generators import TRAFFIC_GENERATORS
from mumimo_envs.core.components import resolve_component

class Voice(resolve_component("xr", TRAFFIC_GENERATORS, "")):
    def reset(self, config, users, offered_mbps, rng):
        super().reset(config, users, offered_mbps * {}, rng)
"""


@pytest.mark.parametrize("flags", [[], ["--reuse"]])
def test_an_edited_module_in_a_comma_list_is_scored_again(flags, capsys):
    options = get_small_options(TRAFFIC, traffic="xr,mine:Voice")
    for factor in (1, 0.25):
        Path("mine.py").write_text(VOICE.format(factor))
        forget_user_modules()
        settings = [f"{key}={value}" for key, value in options.items()]
        run_command(TRAFFIC, "--agents", "pf", "--episodes", "2", "--set", *settings, *flags)
    printed = capsys.readouterr().out
    assert printed.count("1 scored, 0 reused") == 2 and ("--reuse" in printed) == (not flags)
    expected = evaluate(TRAFFIC, "pf", episodes=2, env_kwargs=options).episodes["reward"]
    assert [float(row["reward"]) for row in read_rows("out/episodes.csv")] == list(expected)


class Gain:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, config, outcome):
        return self.factor * outcome.rates.sum(axis=-1)


@pytest.mark.parametrize(
    "make_reward",
    [Gain, lambda g: partial(Gain.__call__, Gain(g)), lambda g: lambda *step: Gain(g)(*step)],
    ids=["instance", "partial", "closure"],
)
def test_objects_of_one_class_are_different_points_and_are_never_paired(make_reward, drawn):
    report = run_small_sweep(grid={"reward": [make_reward(1), make_reward(10)]})
    low, high = (point.first for point in report.points)
    np.testing.assert_allclose(high.episodes["reward"], 10 * low.episodes["reward"], rtol=1e-6)
    assert len(set(report.to_frame().reward_option)) == 2
    assert drawn["f"][0].lines[0].get_ydata() == pytest.approx(
        [r["reward"].mean for r in (low, high)]
    )
    with pytest.raises(MumimoError, match="differ in reward"):
        high.minus(low)
    again = evaluate(RAYLEIGH, "pf", episodes=3, env_kwargs=SMALL | {"reward": make_reward(10)})
    assert again.minus(high)["reward"].mean == 0


def test_environment_functions_of_one_name_are_different_points():
    def make_scaled(factor, **options):
        return gym.wrappers.TransformReward(gym.make(RAYLEIGH, **options), lambda r: factor * r)

    low, high = (
        p.first for p in run_small_sweep(env=[partial(make_scaled, g) for g in (1, 10)]).points
    )
    assert high["reward"].mean == pytest.approx(10 * low["reward"].mean)
    with pytest.raises(MumimoError, match="differ in env_id"):
        high.minus(low)


USER_ENVIRONMENT = """
import gymnasium as gym

class Costly(gym.Wrapper):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {{"cost": {}}}

gym.register("Costly-v0", lambda **options: Costly(gym.make("RayleighMUMIMO-v0", **options)))
"""


def test_a_modules_environment_is_user_code_and_its_info_can_be_drawn(monkeypatch, drawn):
    monkeypatch.syspath_prepend(Path.cwd())
    for cost in (1, 22):
        Path("mine.py").write_text(USER_ENVIRONMENT.format(cost))
        forget_user_modules()
        settings = {"env": "mine:Costly-v0", "grid": {"snr_db": [0, 5]}}
        assert run_small_sweep(**settings, figure={"name": "f", "metrics": "cost"}).scored == 2
        assert list(drawn["f"][0].lines[0].get_ydata()) == [cost, cost]
        if cost == 22:
            with pytest.raises(MumimoError, match="Did you mean 'cost'"):
                run_small_sweep(**settings, figure={"name": "f", "metrics": "cots"})
        del gym.registry["Costly-v0"]
    forget_user_modules()


NOTEBOOK = """
import gymnasium as gym, numpy as np
from mumimo_agents import Agent

COUNT = {count}

class Mine(Agent):
    def act(self, observation):
        return np.tile(helper(), (self.streams.rows, 1))

def helper():
    return np.arange(6) < COUNT

def make(**options):
    return gym.Wrapper(gym.make("Notebook-v0", **options))
"""


def test_what_a_notebook_defines_is_swept_in_workers_and_never_stale(monkeypatch):
    spec = dataclasses.replace(gym.spec(RAYLEIGH), id="Notebook-v0")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    reports = []
    for count, workers in ((1, 1), (1, 0), (2, 0)):
        exec(NOTEBOOK.format(count=count), cells := {"__name__": "__main__"})
        agents = {"mine": cells["Mine"]}
        study = Sweep(env=cells["make"], agents=agents, set=SMALL, episodes=3, grid={"snr_db": [0]})
        with Runner(workers) as runner:
            reports.append(run_sweep(study, "out", runner, reuse=True))
    assert [report.reused for report in reports] == [0, 1, 0]
    for report, count in ((reports[0], 1), (reports[2], 2)):
        expected = get_reward(lambda _, count=count: np.arange(6) < count, snr_db=0)
        np.testing.assert_allclose(report.to_frame().query("snr_db == 0").reward, expected, 1e-6)
    assert f"mine & 0 & {expected.mean():.2f}" in reports[2].to_latex()


@pytest.mark.parametrize(
    ("name", "reused"),
    [("tuned.json", 0), ("shipped.safetensors", 0), ("agent.py", 0), ("reports/figure.py", 1)],
)
def test_a_change_to_our_own_package_is_scored_again(name, reused, monkeypatch):
    Path("package/reports").mkdir(parents=True)
    Path("package/__init__.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sources, "_PACKAGES", ("package", "mumimo_envs", "mumimo_agents"))
    monkeypatch.setattr(sources, "_hash_packages", sources._hash_packages.__wrapped__)
    for content in ("1", "2"):
        Path("package", name).write_text(content)
        report = run_small_sweep()
    assert report.reused == reused


def test_a_worker_with_other_code_gives_no_result(monkeypatch):
    digests = iter(["the command's", "the worker's"])
    monkeypatch.setattr(sources, "_hash_packages", lambda: next(digests))
    assert "differs on the worker" in run_small_sweep().failures[0].error
    assert not list(Path("out/cells").iterdir())


def run_directory(name, seed, size=1, **settings):
    directory = Path(name)
    directory.mkdir(parents=True, exist_ok=True)
    run = {"format_version": 1, "env_id": RAYLEIGH, "seed": seed, "options": {}, "algo": "ppo"}
    run |= {"policy": "mlp", "policy_options": {}, "training": {"steps": 10}} | settings
    (directory / "run.json").write_text(json.dumps(run))
    (directory / "best.safetensors").write_text(str(size))


def test_training_seeds_are_one_curve_and_new_weights_are_scored_again(stand_in_runs):
    for seed in range(3):
        run_directory(f"net-seed{seed}", seed, size=seed + 1)
    run_small_sweep(agents=["pf", "net-*"])
    means = [get_reward(Scheme("random", {"group_size": size})).mean() for size in (1, 2, 3)]
    (line,) = read_rows("out/summary.csv", agent="net", metric="reward")
    assert (line["samples"], line["over"]) == ("3", "seeds")
    assert float(line["mean"]) == pytest.approx(np.mean(means), rel=1e-5)
    assert float(line["ci95"]) == pytest.approx(4.30265 * stats.sem(means), rel=1e-5)
    assert float(line["difference"]) == pytest.approx(
        np.mean(means) - get_reward("pf").mean(), 1e-5
    )
    assert len(read_rows("out/episodes.csv", agent="net", training_seed="2")) == 3
    Path("net-seed1/best.safetensors").write_text("4")
    Path("net-seed2/curve.csv").write_text("step\n")
    assert run_small_sweep(agents=["pf", "net-*"]).scored == 1


def test_an_unfinished_run_is_scored_only_by_name_and_is_marked(stand_in_runs, capsys, drawn):
    for seed in range(3):
        run_directory(f"net/seed-{seed}", seed)
    Path("net/seed-2/busy").touch()
    (point,) = run_small_sweep(agents=["net/seed-*"]).points
    assert list(point.scores) == [0, 1] and "seed-2 is unfinished" in capsys.readouterr().err
    report = run_small_sweep(agents=[f"net/seed-{seed}" for seed in range(3)])
    names = ["net", "seed-2 (unfinished)"]
    for table in ("summary", "episodes", "runs"):
        assert list(dict.fromkeys(row["agent"] for row in read_rows(f"out/{table}.csv"))) == names
    assert [label.get_text() for label in drawn["f"][0].get_yticklabels()] == names
    alone = evaluate(RAYLEIGH, "net/seed-2", episodes=1, env_kwargs=SMALL)
    assert all(names[1] in text for text in (str(report), report.to_latex(), str(alone)))


def test_a_unicode_minus_is_understood_and_an_underscore_stays_in_the_legend(drawn):
    run_command(RAYLEIGH, "--agents", "_old=pf", *SMALL_FLAGS, "--grid", "snr_db=\u22125,0")
    assert list(drawn["reward"][0].lines[0].get_xdata()) == [-5, 0]
    assert drawn["reward"][0].get_legend_handles_labels()[1] == [" _old"]


def test_runs_go_together_only_if_nothing_but_the_seed_differs(stand_in_runs):
    for seed in (10, 11):
        run_directory(f"ppo/seed-{seed}", seed)
        run_directory(f"a2c_s{seed}", seed, algo="a2c")

    def sizes(*names):
        return {label: len(members) for label, members in group_agents(names).items()}

    assert sizes("ppo/*", "a2c_s10", "pf", "a2c_s11") == {"ppo": 2, "a2c": 2, "pf": 1}
    run_directory("mixed", 12, mix={"snr_db": [0, 10]})
    assert sizes("ppo/*", "mixed") == {"ppo": 2, "mixed": 1}
    for seed, factor in enumerate((1, 1, 10)):
        run_directory(f"gain/seed-{seed}", seed, options=as_json({"reward": Gain(factor)}))
    assert sizes("gain/*") == {"gain": 2, "seed-2": 1}
    assert sizes("x=a2c_s10", "y=a2c_s11", "z=ppo/*") == {"x": 1, "y": 1, "z": 2}
    with pytest.raises(MumimoError, match="training seed and nothing else"):
        sizes("x=a2c_s10", "x=ppo/seed-11")


def test_tuning_picks_the_best_on_validation_and_scores_it_on_test():
    agents = ["random", "given=random", "pf"]
    grid = {"snr_db": [-20, 40]}
    report = run_small_sweep(
        agents=agents, grid=grid, set={"given.group_size": 1}, tune=True, tune_episodes=4
    )
    sizes = {size: Scheme("random", {"group_size": size}) for size in (1, 2, 3, 4)}
    best = [
        max(sizes, key=lambda size: get_reward(sizes[size], 4, "validation", snr_db=snr_db).mean())
        for snr_db in grid["snr_db"]
    ]
    assert best[0] != best[1]
    tuned = [r["tuned"] for r in read_rows("out/summary.csv", metric="reward")]
    assert tuned == [f"group_size={size}" for size in best] + [""] * 4
    assert get_first_rewards(report, 1) == list(get_reward(sizes[best[1]], snr_db=40))


def test_tuning_covers_alpha_and_the_clique_threshold():
    chosen = tune_for_scoring(RAYLEIGH, "sus", [SMALL], True, 4, (4, 0, "test"))
    scores = [
        get_reward(Scheme("sus", p), 4, "validation").mean() for p in (chosen, {"alpha": 0.05})
    ]
    assert scores[0] > scores[1]
    # With two angles for six users, a threshold of 1 serves users whom no precoder can separate.
    crowded = get_small_options(NEAR_FIELD, cluster_angles_deg=(-30, 30), cluster_distances_m=14)
    chosen = tune_for_scoring(NEAR_FIELD, "icsig", [crowded], True, 2, (2, 0, "test"))
    assert chosen["threshold"] < 1


FILE = """env = "NearFieldXLMIMO-v0"
agents = ["icsig", "u.2=ucb"]
[set]
precoder = "none"
"u.2.group_size" = 2
beam_training_options = { width = 3 }
[grid]
battery_j = [30, "none"]
icsig.threshold = [0.1, 0.2]
[quick]
episodes = 2
set.battery_j = 20
"""


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE.replace("\n", "\r\n")])
def test_a_file_means_what_the_flags_do(saved):
    Path("s.toml").write_bytes(saved.encode())
    read = read_sweep("s.toml")
    assert read.grid == {"battery_j": [30, None], "icsig.threshold": [0.1, 0.2]}
    options = {"width": 3}
    assert read.set == {"precoder": "none", "u.2.group_size": 2, "beam_training_options": options}
    changed = read_sweep("s.toml", {"seed": 4, "set": {"icsig.threshold": 0.3}}, quick=True)
    assert (changed.episodes, changed.seed, changed.grid) == (2, 4, {})
    assert (changed.set["battery_j"], changed.set["icsig.threshold"]) == (20, 0.3)


@pytest.mark.parametrize(
    "line",
    [
        'agents = ["mine:first"]',
        'agents = "label=mine:first"',
        'set.reward = " mine:first"',
        "set.reward = \"'mine:first'\"",
        'grid.channel_model = ["rayleigh", "mine:first"]',
        'set.pf.beam_training_options = { inner = ["mine:first"] }',
        'set.traffic = "xr,mine:first"',
        'grid.traffic = ["xr", "xr, mine:first"]',
        """train = { agents = "pf", set.train.baselines = "{b'mine:first'}" }""",
        'quick.agents = ["mine:first"]',
        'quick.env = "mine:first-v0"',
    ],
)
def test_a_file_causes_no_import(line, capsys):
    Path("mine.py").write_text("open('imported', 'w')")
    Path("s.toml").write_text(f'env = "{RAYLEIGH}"\n{line}')
    with pytest.raises(SystemExit, match="2"):
        run_command("s.toml", "--quick", "--allow", "mine:other")
    assert "mine:first" in capsys.readouterr().err
    assert not Path("imported").exists()


def test_an_import_named_on_the_command_line_too_is_honoured(capsys):
    Path("mine.py").write_text(FIRST_USERS)
    Path("my_numbers.py").write_text("COUNT = 1")
    Path("s.toml").write_text(f'env = "{RAYLEIGH}"\nagents = ["mine:first"]\nepisodes = 1')
    run_command("s.toml", *SMALL_FLAGS, "--allow", "mine:first")
    assert "1 scored" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("episode = 3", "Did you mean 'episodes'"),
        ("episodes = 0", "episodes=0"),
        ("agents = [“pf”]", "straight quotes"),
        ("seed =\xa01\nepisodes = 2", r"line 2.* in 'seed =\\xa01'"),
        ("[[figure]]", "needs a name"),
        ('agents = ["pff"]', "Did you mean 'pf'"),
        ("grid = [1]", r"write \[grid\]"),
        ("grid.snr = [1, 2]", "Did you mean 'snr_db'"),
        ("grid.sus.alfa = [0.1]", "Did you mean 'alpha'"),
        ("grid.suss.alpha = [0.1]", "Did you mean 'sus'"),
        ("grid.snr_db = [1]\nset.snr_db = 1", "both set and grid"),
        ("grid.snr_db = [1]\nepisodes = 2\n[only]\npf.snr_db = 2", "value of snr_db"),
        ("[grid]\nsnr_db = [1]\nepisodes = 2", "above the first"),
        ("set.snr_db = 2024-01-01", "snr_db"),
        ('grid.beamformer = ["ZF", "mrc"]', "beamformer='ZF'"),
        ('grid.channel_model = ["rayleigh", "raleigh"]', "Did you mean 'rayleigh'"),
        ("grid.sus.alpha = [0.5, 7]", "sus: .*alpha=7"),
        ('set.pf.csi_predictor = "linar"\nset.csi_delay = 1', "pf: .*linar"),
        ('grid.snr_db = "-5:5:20"', "snr_db=-5,0,5,10,15,20"),
        ('[[figure]]\nname = "../up"', "becomes a file's"),
        ('[[figure]]\nname = "f"\nx = "snr_db"', "key of the grid"),
        ('figure = { name = "f", kind = "steps", metrics = "fairness" }', "reward only"),
        ('figure = { name = "f", kind = "bars", x = "snr_db" }', "kind='means' only"),
        ('[[figure]]\nname = "f"\nmetrics = "pilots"', "Unknown metric"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(line, message):
    Path("s.toml").write_text(f'env = "{RAYLEIGH}"\n{line}', encoding="utf-8")
    with pytest.raises(MumimoError, match=message):
        run_sweep(read_sweep("s.toml"), "out", Runner(workers=0))
    assert not Path("out").exists()


def test_another_directory_is_left_alone():
    Path("out").mkdir()
    Path("out/summary.csv").write_text("mine")
    with pytest.raises(MumimoError, match="no sweep's"):
        run_small_sweep()
    assert [(p.name, p.read_text()) for p in Path("out").iterdir()] == [("summary.csv", "mine")]


def test_a_users_text_stays_text(monkeypatch, user_directory):
    Path("noted.py").write_text("def agent(o, note=''): return o['last_rate'] * 0")
    monkeypatch.syspath_prepend(user_directory)
    run_small_sweep(agents=["a=noted:agent"], grid={"snr_db": [0], "a.note": ["=1+1", "../../up"]})
    assert read_rows("out/episodes.csv")[0]["a.note"] == "'=1+1"
    assert {path.parent.parent for path in Path().rglob("events*.row")} == {Path("out/tensorboard")}


def test_labels_keep_their_accents_and_never_read_back_as_missing():
    labels = ["NA", "None", "nan", "cafe\u0301", "\u0939\u093f\u0902\u0926\u0940"]
    run_small_sweep(agents=dict.fromkeys(labels, "pf"), figure={"name": "cafe\u0301"})
    for table in ("episodes", "summary"):
        names = pandas.read_csv(f"out/{table}.csv").agent.unique()
        assert [name.removeprefix("'") for name in names] == labels
    assert [make_label(name) for name in labels[3:]] == ["caf\xe9", labels[4]]
    with pytest.raises(MumimoError, match="Two agents"):
        run_small_sweep(agents={"caf\xe9": "pf", "cafe\u0301": "sus"})


@pytest.mark.parametrize("content", ["", '{"format_version": 1, "fig', "[]", "\0\xff", None])
def test_a_damaged_or_missing_sweep_file_strands_no_result(content):
    expected = get_first_rewards(run_small_sweep())
    path = Path("out/sweep.json")
    path.unlink() if content is None else path.write_text(content, encoding="latin-1")
    report = run_small_sweep()
    assert (report.reused, get_first_rewards(report)) == (1, expected)
    assert json.loads(path.read_bytes())["figures"] == ["f"]


def test_a_directory_of_a_later_format_is_left_alone():
    run_small_sweep()
    Path("out/sweep.json").write_text('{"format_version": 2, "figures": []}')
    with pytest.raises(MumimoError, match="format_version=2"):
        run_small_sweep()
    assert Path("out/summary.csv").exists()


def test_the_guides_examples_run(drawn):
    Path("study.toml").write_text(find_code_blocks("guides/sweeps", "toml")[0])
    main(["sweep", "study.toml", *SMALL_FLAGS, "--episodes", "1", "--workers", "0"])
    assert drawn.keys() == {"rate", "users"}
    (block,) = find_code_blocks("guides/sweeps", "python")
    quick = block.replace("episodes=4", "episodes=1, set={'horizon': 5}")
    names = {"__name__": "__main__", "Runner": Runner}
    exec(quick.replace('"runs/snr"', '"runs/snr", Runner(0)'), names)
    assert (names["report"].scored, names["report"].failures) == (4, [])


def test_every_key_and_common_metric_is_documented():
    keys = [field.name for kind in (Sweep, Figure, Train) for field in dataclasses.fields(kind)]
    text = re.sub(r"[\[\]]", "", read_page("sweep-files") + read_page("scoring"))
    assert [name for name in [*keys, *COMMON_METRICS] if f"`{name}`" not in text] == []
