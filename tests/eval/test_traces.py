"""Traces and their distributions. The simulators' reference tests check each column's values."""

import json
import shlex
import tracemalloc
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import mumimo_envs
from doc_examples import find_code_blocks, read_page
from mumimo_agents import Agent
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.traces import Histogram, TraceColumn
from mumimo_envs.errors import MumimoError
from mumimo_envs.testing import assert_same
from mumimo_envs.wrappers import ScaledFeatures
from mumimo_eval import evaluate, trace
from mumimo_eval.cli import main
from mumimo_eval.reports.panels import Curve, draw_cdf
from mumimo_eval.scoring.rollout import make_evaluator
from mumimo_eval.scoring.scores import Distribution, ScoredPoint, Scores
from mumimo_eval.scoring.statistics import SampleClusters, estimate_mean
from mumimo_eval.sweeps import Sweep, plan_sweep
from mumimo_eval.traces import distributions
from mumimo_eval.traces.distributions import (
    DistributionRecorder,
    estimate_cdf,
    list_distributions,
    round_up,
)
from outside.my_subbands import SUBBANDS, SubbandSimulator
from support import (
    MULTI_CELL,
    RAYLEIGH,
    RECORDED,
    TRACKING,
    TRAFFIC_V1,
    get_small_options,
    make_small,
)

TRAFFIC_OPTIONS = get_small_options(TRAFFIC_V1, horizon=60, offered_mbps=20)


def get_flags(options):
    return ["--no-tune", "--set", *(f"{key}={value}" for key, value in options.items())]


def count_values(env, names, episodes, agent="random", **options):
    recorder = DistributionRecorder(names)
    result = make_evaluator(env, agent, options).run(episodes, 0, recorder=recorder)
    return ScoredPoint("agent", {}, {None: replace(result, distributions=recorder.distributions)})


def test_a_trace_is_the_episode_that_evaluate_runs(env_id):
    settings = {"seed": 3, "split": "validation", "env_kwargs": get_small_options(env_id)}
    result = evaluate(env_id, "random", episodes=3, **settings)
    table = trace(env_id, "random", 2, **settings)
    steps, users = result.options["horizon"], result.user_rates.shape[1]
    assert table[["step", "user"]].to_numpy().tolist() == [
        [step + 1, user] for step in range(steps) for user in range(users)
    ]
    assert table["reward"].mean() == pytest.approx(result.episodes["reward"][2], rel=1e-4)
    assert np.allclose(table.groupby("user")["rate"].mean(), result.user_rates[2], rtol=1e-4)
    assert table["sinr_db"].notna().equals(table["scheduled"]) and table["scheduled"].any()


def test_the_columns_give_the_episodes_metrics():
    options = TRAFFIC_OPTIONS | {"max_transmissions": 1}
    table = trace(TRAFFIC_V1, "random", env_kwargs=options)
    result = evaluate(TRAFFIC_V1, "random", episodes=1, env_kwargs=options)
    assert 0 < table["block_failed"].mean() == pytest.approx(result["block_errors"].mean)
    assert table["subbands"].sum() / (60 * 3) == pytest.approx(result["layers"].mean)

    options = get_small_options(TRACKING, battery_j=30)
    table = trace(TRACKING, "kalman", env_kwargs=options).set_index("step")
    result = evaluate(TRACKING, "kalman", episodes=1, env_kwargs=options)
    gains = (10 ** (table["beam_gain_db"] / 10)).groupby("step").mean()
    assert gains.mean() == pytest.approx(result["beam_gain"].mean, rel=1e-5)
    spent_j = -np.diff(table["battery_j"].groupby("step").sum())
    assert spent_j == pytest.approx(result.curves["energy_j"][:-1])


class InputRecorder(Agent):
    def __init__(self, inputs):
        self.append_input = lambda item: inputs.append(item)  # A copy of the agent shares it.

    def act(self, observation):
        return np.ones(observation["last_rate"].shape, np.bool_)

    def observe(self, observation, reward, info):
        self.append_input((observation, reward, info))


def test_an_agent_sees_the_same_with_and_without_a_trace():
    traced, scored, options = [], [], get_small_options(TRAFFIC_V1)
    trace(TRAFFIC_V1, InputRecorder(traced), env_kwargs=options)
    evaluate(TRAFFIC_V1, InputRecorder(scored), episodes=1, env_kwargs=options)
    assert len(traced) >= 8
    assert_same(traced, scored)


class TracedSubbands(SubbandSimulator):
    def trace_state(self):
        return {"best_snr": self.snr.max(axis=2)}

    def read_histograms(self):
        return {"length": Histogram(np.array([self.steps]), np.ones((self.rows, 1), int))}


@pytest.fixture
def users_system():
    declared = {
        "trace_columns": {"best_snr": TraceColumn("SNR")},
        "histograms": {"length": "steps"},
    }
    mumimo_envs.register("Traced-v0", replace(SUBBANDS, simulator=TracedSubbands, **declared))
    yield "Traced-v0"
    del gym.registry["Traced-v0"]


def test_a_users_system_declares_columns_which_are_computed_only_on_request(
    users_system, monkeypatch
):
    env, observed = gym.make(users_system), []

    def serve_nobody(observation):
        observed.append(observation["snr"].max(axis=1))
        return np.zeros(12, int)

    table = trace(lambda: env, serve_nobody)
    assert np.allclose(table["best_snr"], np.ravel(observed[-20:]))
    monkeypatch.setattr(TracedSubbands, "trace_state", None)
    assert evaluate(lambda: env, serve_nobody, episodes=1)["reward"].mean == 0


class RepeatedAction(gym.Wrapper):
    def step(self, action):
        first_reward = self.env.step(action)[1]
        observation, reward, *rest = self.env.step(action)
        return observation, first_reward + reward, *rest


class SplitStep(gym.Wrapper):
    """Only every second step reaches the simulator. The others earn 1."""

    def reset(self, **keywords):
        self.is_pending, self.last = False, self.env.reset(**keywords)
        return self.last

    def step(self, action):
        self.is_pending = not self.is_pending
        return (self.last[0], 1, False, False, {}) if self.is_pending else self.env.step(action)


@pytest.mark.parametrize("wrapper", [RepeatedAction, SplitStep, ScaledFeatures])
def test_a_wrapper_neither_loses_nor_repeats_a_step(wrapper):
    def serve_two(observation):
        return np.arange(6) < 2

    bare = trace(RAYLEIGH, serve_two, 1, env_kwargs=get_small_options(RAYLEIGH))
    wrapped = trace(lambda: wrapper(make_small(RAYLEIGH)), serve_two, 1)
    pandas.testing.assert_frame_equal(wrapped.drop(columns="reward"), bare.drop(columns="reward"))
    assert wrapped["reward"].mean() == pytest.approx(bare["reward"].mean() + (wrapper is SplitStep))


def test_a_foreign_environment_has_a_row_for_each_step(user_directory, skip_rendering):
    table = trace("FrozenLake-v1", "random", 1)
    length = evaluate("FrozenLake-v1", "random", episodes=2).episodes["episode_length"][1]
    assert list(table) == ["step", "reward", "prob"] and len(table) == length
    assert np.allclose(table["prob"], 1 / 3)
    main(["trace", "FrozenLake-v1", "--out", "out"])
    assert (user_directory / "out/timeline.png").exists()
    assert not (user_directory / "out/animation.gif").exists()


def test_the_command_saves_agents_side_by_side(user_directory, capsys):
    flags = ["--episode", "1", "--steps", "3", "40", "--frames", "2", "--columns", "mcs"]
    main(["trace", TRAFFIC_V1, "--agents", "a=random", "pf", *flags, *get_flags(TRAFFIC_OPTIONS)])
    assert "test episode 1 of seed 0" in capsys.readouterr().out
    directory = user_directory / "runs/trace-1"
    table = pandas.read_csv(directory / "trace.csv").set_index("agent")
    for label, agent in (("a", "random"), ("pf", "pf")):
        expected = trace(TRAFFIC_V1, agent, 1, env_kwargs=TRAFFIC_OPTIONS)
        saved = table.loc[label].reset_index(drop=True)
        pandas.testing.assert_frame_equal(saved, expected, check_dtype=False)
    with Image.open(directory / "animation.gif") as animation:
        left, right = np.hsplit(np.array(animation.convert("RGB"))[40:], 2)
        assert animation.n_frames == 2 and left.shape[1] == 960 and (left != right).any()
    assert json.loads((directory / "trace.json").read_text())["episode"] == 1
    assert (directory / "timeline.pdf").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--columns", "sinr"], "Did you mean 'sinr_db'"),
        (["--steps", "5", "9"], "LAST <= 8"),
        (["--frames", "-1"], "from 0 to 500"),
        (["--episode", "-1"], "episode index"),
        (["--agents", "pf", "edf"], "edf: "),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_directory(flags, message, user_directory, capsys):
    with pytest.raises(SystemExit):
        main(["trace", RAYLEIGH, *flags, *get_flags(get_small_options(RAYLEIGH))])
    assert message in capsys.readouterr().err and not list(user_directory.iterdir())


def test_values_are_rounded_up_to_three_digits():
    exact = [0, 1.1, 12.5, 0.07, -0.29, 999, 4.35e7, np.inf, -np.inf]
    assert round_up(np.array(exact)).tolist() == exact
    assert round_up(np.array([1.231, -1.239, 1001, 999.5])).tolist() == [1.24, -1.23, 1010, 1000]


def test_a_counted_cdf_is_that_of_the_traces_with_an_interval_over_episodes(monkeypatch):
    monkeypatch.setattr(distributions, "_BUFFERED_SAMPLES", 100)
    monkeypatch.setattr("mumimo_eval.scoring.rollout._MAX_BATCH_SIZE", 2)
    options = get_small_options(RAYLEIGH, horizon=150, beamformer="mmse")
    point = count_values(RAYLEIGH, ["sinr_db", "rate"], 5, **options)
    tables = [trace(RAYLEIGH, "random", index, env_kwargs=options) for index in range(5)]
    for name in ("sinr_db", "rate"):
        values, shares, half_widths = estimate_cdf(point, name)
        below = np.array([(table[name].to_numpy()[:, None] <= values).sum(0) for table in tables])
        assert shares == pytest.approx(below.sum(axis=0) / sum(t[name].count() for t in tables))
        assert 100 < len(values) <= 401 and shares[-1] == pytest.approx(1)
    # Every episode has as many rates, so the interval is that of the episodes' shares.
    assert half_widths == pytest.approx(stats.t.ppf(0.975, 4) * stats.sem(below / 900), abs=1e-9)


def test_a_recordings_interval_is_over_its_units():
    point = count_values(RECORDED, ["rate"], 20, **get_small_options(RECORDED))
    counts = point.first.distributions["rate"].counts
    assert counts.sum(axis=1).tolist() == list(
        48 * np.bincount(point.first.units.ids % 16, None, 16)
    )
    # Two correlated units in each group: the variance is what it is over all 32.
    rng, units = np.random.default_rng(0), SampleClusters(np.arange(32), 0.1)
    merged, samples = distributions._merge_units(units), rng.normal(size=(400, 32))
    widths = [
        (estimate_mean(row, units)[1], estimate_mean(row.reshape(2, 16).mean(axis=0), merged)[1])
        for row in samples
    ]
    variances = np.mean(np.square(widths / stats.t.ppf(0.975, [31, 15])), axis=0)
    assert variances[1] == pytest.approx(variances[0], rel=0.05)


class EarlyEnd(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        is_cut = round(observation["progress"][0] * 20) == self.unwrapped.episode.index + 1
        return observation, reward, terminated, is_cut, info


@pytest.mark.parametrize("is_shared", [False, True])
def test_each_episode_is_counted_once_and_only_until_it_ends(users_system, is_shared):
    def make_env():
        return EarlyEnd(gym.make(users_system))

    factory = partial(lambda env: env, make_env()) if is_shared else make_env
    counted = count_values(factory, ["length", "best_snr"], 3).first.distributions
    assert counted["length"].values.tolist() == [1, 2, 3]
    assert counted["length"].counts.tolist() == np.eye(16, 3).tolist()
    assert counted["best_snr"].counts.sum(axis=1)[:4].tolist() == [4, 8, 12, 0]


def test_memory_does_not_grow_with_the_number_of_samples():
    counter, rng, peaks = distributions._Counter("SINR", None), np.random.default_rng(0), []
    tracemalloc.start()
    for _ in range(2):
        tracemalloc.reset_peak()
        for _ in range(12):
            counter.add(rng.normal(15, 8, (16, 2048)), np.arange(16)[:, None])
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] and counter.count().counts.sum() == 24 * 16 * 2048


@pytest.mark.parametrize("env_id", [TRAFFIC_V1, MULTI_CELL])
def test_a_sweeps_delay_cdf_agrees_with_the_metrics_and_is_stored(
    env_id, user_directory, capsys, skip_rendering
):
    options = get_small_options(env_id, **TRAFFIC_OPTIONS)
    command = ["sweep", env_id, "--agents", "pf", "--cdf", "packet_delay_ms", "--out", "out"]
    command += ["--episodes", "3", "--workers", "0", *get_flags(options)]
    main(command)
    cdf, episodes = (pandas.read_csv(f"out/{name}.csv") for name in ("cdf", "episodes"))
    lost_share = 1 - cdf["share"].iloc[-1]  # The metric counts a lost packet at its budget, 10 ms.
    mean_ms = cdf["value"] @ np.diff(cdf["share"], prepend=0) + 10 * lost_share
    expected_ms = np.average(episodes["delay_ms"], weights=episodes["counted_packets"])
    assert mean_ms == pytest.approx(expected_ms, rel=1e-5) and 0.01 < lost_share < 0.99
    main(command)
    assert "0 scored, 1 reused" in capsys.readouterr().out
    assert pandas.read_csv("out/cdf.csv").equals(cdf)
    assert (user_directory / "out/cdf-packet_delay_ms.png").exists()


def test_a_networks_distribution_has_every_cell():
    options = get_small_options(MULTI_CELL)
    counts = count_values(MULTI_CELL, ["mcs"], 2, **options).first.distributions["mcs"].counts
    table = trace(MULTI_CELL, "random", 1, env_kwargs=options).dropna()
    assert table["cell"].nunique() == 3
    assert counts[1][counts[1] > 0].tolist() == table["mcs"].value_counts().sort_index().tolist()


def test_the_drawn_cdf_is_a_staircase_from_and_to_the_infinite_shares():
    counts = np.pad([[1, 2, 3, 4]], ((0, 15), (0, 0)))
    counted = {"x": Distribution("x", np.array([-np.inf, 1, 2, np.inf]), counts)}
    result = Scores("E", 0, "test", {}, {}, {}, {}, np.empty((1, 0)), distributions=counted)
    axes = Figure().add_subplot()
    draw_cdf(axes, [Curve("a", 0, 0, [ScoredPoint("a", {}, {None: result})])], "x")
    corners = [[1, 0.1], [1, 0.1], [1, 0.3], [2, 0.3], [2, 0.6], [2, 0.6]]
    assert np.allclose(axes.lines[0].get_xydata(), corners)


def test_the_guide_names_every_column(env_id):
    names = list_distributions(system_and_config(env_id, get_small_options(env_id))[0])
    assert [name for name in names if f"`{name}`" not in read_page("guides/traces")] == []


def test_the_guides_commands_run(user_directory, skip_rendering):
    tracing, sweep = (shlex.split(line)[1:] for line in find_code_blocks("guides/traces", "sh"))
    main([*tracing, "--columns", "effort", *get_flags({"horizon": 30})])
    main([*sweep, "--episodes", "1", "--workers", "0", *get_flags(TRAFFIC_OPTIONS)])
    assert {"animation.gif", "cdf-sinr_db.png"} <= {p.name for p in user_directory.glob("*/*/*")}


def test_a_sweep_counts_only_what_a_cdf_draws():
    def plan(**figure):
        sweep = Sweep(env=RAYLEIGH, agents=["pf", "random"], figure={"name": "f", **figure})
        return [job.distributions for job in plan_sweep(sweep)]

    assert plan(kind="cdf", metrics=["sinr_db", "fairness"], agents="pf") == [("sinr_db",), ()]
    with pytest.raises(MumimoError, match="needs kind='cdf'"):
        plan(metrics="sinr_db")
    with pytest.raises(MumimoError, match="Unknown metric 'mcs'"):
        plan(kind="cdf", metrics="mcs")
