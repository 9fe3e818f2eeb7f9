"""`evaluate` and `compare`: metrics, intervals, and the files that they write."""

import csv
import gc
import io
import json
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from mumimo_agents import Agent, Scheme
from mumimo_envs.errors import MumimoError
from mumimo_eval import compare, evaluate
from mumimo_eval.reports.tensorboard_writer import name_chart
from mumimo_eval.runtime.files import lock_directory
from mumimo_eval.runtime.overrides import group_settings, parse_pairs
from mumimo_eval.scoring import rollout, tuning
from mumimo_eval.scoring.comparison import IncompleteError
from mumimo_eval.scoring.statistics import SampleClusters, estimate_mean
from support import NEAR_FIELD, RAYLEIGH, TRACKING, TRAFFIC_V1, get_small_options, make_small

SMALL = get_small_options(RAYLEIGH)


def request_varying_users(observation):
    """Asks for one to six users, so that it sometimes breaks the limit."""
    return np.arange(6) <= round(observation["progress"][0] * 8) % 6


def run_reference_loop(env_id, episode, **options):
    """Each step's reward, info and next observation, from a loop over `gym.make`."""
    env, steps = make_small(env_id, **options), []
    observation, _ = env.reset(seed=7, options={"split": "test", "episode": episode})
    for _ in range(8):
        entries = 1 if env_id in (TRACKING, TRAFFIC_V1) else env.action_space.shape[0] // 6
        observation, reward, _, _, info = env.step(
            request_varying_users(observation).repeat(entries)
        )
        steps.append({"reward": reward, **info, **observation})
    return {key: np.array([step[key] for step in steps]) for key in steps[0]}


def test_metrics_equal_those_of_a_loop_by_hand(env_id):
    result = evaluate(
        env_id, request_varying_users, episodes=3, seed=7, env_kwargs=get_small_options(env_id)
    )
    runs = [run_reference_loop(env_id, episode) for episode in range(3)]
    for episode, run in enumerate(runs):
        rates = run["rates"].mean(axis=0)
        expected = {
            "reward": run["reward"].mean(),
            "sum_rate": rates.sum(),
            "fairness": rates.sum() ** 2 / (6 * np.sum(rates**2)),
            "user_rate_p5": np.sort(rates)[:2] @ [0.75, 0.25],
            "violations": run["violation"].mean(),
        }
        assert {m: result.episodes[m][episode] for m in expected} == pytest.approx(expected, 1e-5)
        np.testing.assert_allclose(result.user_rates[episode], rates, rtol=1e-5)
    curve = np.mean([run["reward"] for run in runs], axis=0)
    np.testing.assert_allclose(result.curves["reward"], curve, rtol=1e-5)


@pytest.mark.parametrize("battery_j", [10.6, 30])
def test_near_field_metrics(battery_j):
    options = get_small_options(NEAR_FIELD, battery_j=battery_j)
    result = evaluate(NEAR_FIELD, request_varying_users, episodes=1, seed=7, env_kwargs=options)
    run = run_reference_loop(NEAR_FIELD, 0, battery_j=battery_j)
    flat = np.flatnonzero(run["battery"].min(axis=1) < 10)
    assert bool(len(flat)) == (battery_j < 30)
    # A block moves 1.5 Mbit, or its share of that if the rate is below the outage rate of 1.
    mbit = 1.5 * np.minimum(run["rates"], 1).sum()
    expected = {
        "pilots": run["pilots"].mean(),
        "feedback": run["feedback"].mean(),
        "mbit_per_joule": mbit / (battery_j - run["battery"][-1]).sum(),
        "first_depleted_block": flat[0] + 1 if len(flat) else 8,
    }
    assert {metric: result[metric].mean for metric in expected} == pytest.approx(expected, 1e-4)


def test_decision_time_counts_act_alone_and_is_shared_between_rows(monkeypatch):
    now = [0.0]

    class Clock:
        perf_counter = staticmethod(lambda: now[0])

    class Slow(Agent):
        def act(self, observation):
            now[0] += 12e-6
            return np.zeros(observation["last_rate"].shape)

        def observe(self, observation, reward, info):
            now[0] += 1

    monkeypatch.setattr("mumimo_eval.scoring.episodes.time", Clock)
    assert evaluate(RAYLEIGH, Slow, episodes=4, env_kwargs=SMALL)["decision_us"].mean == (
        pytest.approx(3)
    )


def test_intervals_are_students_t():
    samples = np.random.default_rng(0).normal(size=7)
    low, high = stats.ttest_1samp(samples, 0).confidence_interval(0.95)
    assert estimate_mean(samples) == pytest.approx((samples.mean(), (high - low) / 2))
    assert f"{estimate_mean([1, 2, 3]):+.1f}" == "+2.0 ± 2.5"
    assert str(estimate_mean([4])) == "4" and np.isnan(estimate_mean([4]).half_width)


def test_differences_are_paired():
    both = compare(RAYLEIGH, ["pf", "greedy"], episodes=9, env_kwargs=SMALL)
    pf, greedy = both["pf"], both["greedy"]
    test = stats.ttest_rel(greedy.episodes["reward"], pf.episodes["reward"]).confidence_interval()
    difference = greedy.minus(pf)["reward"]
    assert difference == pytest.approx(((test.high + test.low) / 2, (test.high - test.low) / 2))
    assert f"{difference:+.2f}" in str(both) and f"{pf['reward']:.2f}" in str(both)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"seed": 1}, "seed"),
        ({"split": "validation"}, "split"),
        ({"episodes": 3}, "episodes"),
        ({"env_kwargs": SMALL | {"snr_db": 0}}, "snr_db"),
    ],
)
def test_results_on_other_episodes_are_not_paired(change, name):
    base = {"episodes": 2, "env_kwargs": SMALL}
    one, other = evaluate(RAYLEIGH, "pf", **base), evaluate(RAYLEIGH, "pf", **base | change)
    assert one["reward"] != other["reward"]
    with pytest.raises(MumimoError, match=f"not paired: they differ in {name}"):
        one.minus(other)


def test_splitting_episodes_into_batches_changes_nothing(monkeypatch):
    whole = evaluate(RAYLEIGH, "thompson", episodes=7, env_kwargs=SMALL)
    monkeypatch.setattr(rollout, "_MAX_BATCH_SIZE", 3)
    in_batches = evaluate(RAYLEIGH, "thompson", episodes=7, env_kwargs=SMALL)
    np.testing.assert_array_equal(in_batches.user_rates, whole.user_rates)
    np.testing.assert_allclose(in_batches.curves["fairness"], whole.curves["fairness"])


@pytest.mark.parametrize("env_id", [NEAR_FIELD, RAYLEIGH])
def test_memory_grows_only_by_the_results_of_more_episodes(env_id):
    class Tidy(FirstFew):
        def reset(self, config, streams):
            super().reset(config, streams)
            gc.collect()  # Garbage that is merely waiting is not growth.

    def measure_peak(episodes):
        gc.freeze()
        tracemalloc.start()
        try:
            evaluate(
                env_id, Tidy, episodes=episodes, env_kwargs=get_small_options(env_id, horizon=20)
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.unfreeze()

    measure_peak(1)  # Imports and caches.
    few, many = measure_peak(128), measure_peak(384)
    assert (
        many - few < (384 - 128) * 400
    )  # Keeping an episode's steps would take 960 bytes or more.


class FirstFew(Agent):
    def __init__(self, count=2):
        self.count = count

    def act(self, observation):
        return np.tile(np.arange(6) < self.count, (self.streams.rows, 1))


class DuckTypedAgent:
    def act(self, observation):
        return np.tile(np.arange(6) < 3, (len(observation["last_rate"]), 1))


def request_first_users(observation, count=3):
    return [user < count for user in range(6)]


def test_every_form_of_agent_is_accepted():
    agents = {
        "class": Scheme(FirstFew, {"count": 3}),
        "object": FirstFew(3),
        "duck": DuckTypedAgent,
        "function": request_first_users,
        "lambda": lambda observation: [1, 1, 1, 0, 0, 0],
        "other": Scheme(request_first_users, {"count": 2}),
    }
    results = compare(RAYLEIGH, agents, episodes=2, env_kwargs=SMALL).results
    served = {label: set(result.curves["served_users"]) for label, result in results.items()}
    assert served == {label: {3} for label in agents} | {"other": {2}}
    assert not hasattr(agents["object"], "streams")  # The caller's object is left as it was.


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compare") / "résultats à voir"
    agents = {
        "us-nfbt": "us-nfbt",
        "tpbt_2": Scheme("tpbt", {"group_size": 2}, {"precoder": "rzf"}),
    }
    options = get_small_options(NEAR_FIELD)
    return directory, compare(
        NEAR_FIELD, agents, episodes=3, seed=4, env_kwargs=options, out=directory, width=3.5
    )


def test_csv_files_hold_the_results_exactly(saved):
    directory, comparison = saved
    rows = read_csv(directory / "episodes.csv")
    keys = [(row.pop("agent"), int(row.pop("episode"))) for row in rows]
    assert keys == [(label, episode) for label in ("us-nfbt", "tpbt_2") for episode in range(3)]
    for (label, episode), row in zip(keys, rows, strict=True):
        expected = {m: values[episode] for m, values in comparison[label].episodes.items()}
        assert {metric: float(text) for metric, text in row.items()} == expected
    summary = read_csv(directory / "summary.csv")
    assert len(summary) == 2 * len(rows[0])
    for row in summary:
        result, metric = comparison[row.pop("agent")], row.pop("metric")
        expected = [*result[metric], *result.minus(comparison["us-nfbt"])[metric]]
        assert [float(text) for text in row.values()] == expected


def test_the_saved_settings_repeat_the_run(saved):
    directory, comparison = saved
    settings = json.loads((directory / "comparison.json").read_text(encoding="utf-8"))
    assert (settings["format_version"], settings["reference"]) == (1, "us-nfbt")
    entry = settings["agents"]["tpbt_2"]
    again = evaluate(
        settings["env_id"],
        entry["agent"],
        **{key: settings[key] for key in ("episodes", "seed", "split")},
        env_kwargs=entry["options"],
        agent_kwargs=entry["parameters"],
    )
    np.testing.assert_array_equal(again.user_rates, comparison["tpbt_2"].user_rates)


def test_the_figure_has_the_width_that_was_asked_for(saved):
    assert imread(saved[0] / "comparison.png").shape[1] == 3.5 * 300
    assert b"/MediaBox [ 0 0 252 " in (saved[0] / "comparison.pdf").read_bytes()


def read_hparams_row(run):
    content = run.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    return metadata.parse_session_start_info_plugin_data(content)


def test_tensorboard_runs_share_their_tags_and_hold_the_results(saved):
    directory, comparison = saved
    runs = {p.name: EventAccumulator(str(p)).Reload() for p in directory.iterdir() if p.is_dir()}
    assert runs.keys() == comparison.results.keys()
    assert runs["us-nfbt"].Tags()["scalars"] == runs["tpbt_2"].Tags()["scalars"]
    chart = name_chart(NEAR_FIELD, get_small_options(NEAR_FIELD))
    for label, run in runs.items():
        result = comparison[label]
        for point in run.Scalars(f"{chart} on test/reward"):
            assert point.value == pytest.approx(result.episodes["reward"][: point.step].mean())
        curve = run.Scalars(f"{chart} within an episode/reward")
        assert [point.step for point in curve] == list(range(1, 9))
        np.testing.assert_allclose([p.value for p in curve], result.curves["reward"], rtol=1e-6)
        pilots = run.Scalars(f"{chart} on test/pilots")[-1]
        assert pilots.value == pytest.approx(result["pilots"].mean)
        (picture,) = run.Images(f"{chart} within an episode/half_time")
        assert imread(io.BytesIO(picture.encoded_image_string)).shape[:2] == (480, 960)
        assert read_hparams_row(run).hparams["reward"].number_value == result["reward"].mean
    assert "precoder=rzf" in read_hparams_row(runs["tpbt_2"]).hparams["settings"].string_value
    assert len({read_hparams_row(run).group_name for run in runs.values()}) == 2
    summary = EventAccumulator(str(directory)).Reload()
    (ranking,) = summary.Tags()["images"]
    assert ranking == f"1 who wins/1 test: {chart}" < min(runs["us-nfbt"].Tags()["scalars"])
    (table,) = summary.Tensors(f"{chart}/table")
    text = table.tensor_proto.string_val[0].decode()
    assert f"{comparison['tpbt_2']['reward']:.2f}" in text and r"tpbt\_2" in text


def test_other_options_or_environments_never_share_a_chart():
    long = "x" * 40
    settings = [{}, {"snr_db": 0}, {"snr_db": 5}, {"file": f"a/{long}"}, {"file": f"b/{long}"}]
    names = {name_chart(env, options) for env in (RAYLEIGH, NEAR_FIELD) for options in settings}
    assert len(names) == 10 and not any("/" in name for name in names)


def test_results_are_frames_latex_and_notebook_tables(saved):
    comparison, result = saved[1], saved[1]["tpbt_2"]
    frame = comparison.to_frame().set_index(["agent", "episode"])
    assert len(frame) == 6 and frame.reward["tpbt_2", 1] == result.episodes["reward"][1]
    assert list(result.to_frame().fairness) == list(result.episodes["fairness"])
    mean, width = result["reward"]
    for shown in (comparison, result):
        assert rf"tpbt\_2 & {mean:.2f} $\pm$ {width:.2f}" in shown.to_latex()
        assert r"5\% user rate" in shown.to_latex() and shown.to_latex().isascii()
        assert f"<td>{mean:.2f} ± {width:.2f}</td>" in shown._repr_html_()


def test_a_table_fits_80_columns_and_leaves_out_what_says_nothing(saved):
    text = str(saved[1])
    assert max(map(len, text.splitlines())) <= 80
    assert "pilots" in text and "precoder=rzf" in text
    assert not any(heading in text for heading in ("violations", "sum rate", "flat battery"))


def test_baselines_are_tuned_where_their_stored_values_do_not_apply():
    options = SMALL | {"snr_db": 60}
    tuned, untuned = (
        compare(RAYLEIGH, ["random", "pf"], episodes=16, env_kwargs=options, tune=tune)
        for tune in (None, False)
    )
    chosen = tuned["random"].tuned
    assert f"tuned to group_size={chosen['group_size']}" in str(tuned) and "tuned" not in str(
        untuned
    )
    assert tuned["random"].minus(untuned["random"])["reward"].mean > 0
    again = evaluate(RAYLEIGH, "random", episodes=16, env_kwargs=options, agent_kwargs=chosen)
    assert again["reward"] == tuned["random"]["reward"]
    assert compare(RAYLEIGH, ["random"], episodes=2)["random"].tuned is None


def test_tuning_runs_whole_episodes_where_shortened_ones_tie(monkeypatch):
    class TunableCount(FirstFew):
        def tunable(self, config):
            return {"count": [0, 1, 2, 3, 4]}

    def late_reward(config, outcome):
        return (outcome.scheduled.sum(axis=1) == 4) * (outcome.step > 4)

    monkeypatch.setattr(tuning, "_QUICK_STEPS", 4)
    options = SMALL | {"reward": late_reward}
    result = compare(RAYLEIGH, {"mine": TunableCount}, episodes=2, env_kwargs=options)["mine"]
    assert result.tuned == {"count": 4} and result["reward"].mean == 0.5


@pytest.mark.parametrize(("traffic", "expected"), [("xr", 600), ("xr,ftp", 1400)])
def test_tuning_leaves_time_for_deadlines_to_pass(monkeypatch, traffic, expected):
    horizons = []
    monkeypatch.setattr(tuning._Search, "scores", lambda *_: np.zeros(2))
    monkeypatch.setattr(
        tuning._Search, "best", lambda search, *_, **__: horizons.append(search.config.horizon)
    )
    options = {"traffic": traffic, "num_users": 2}
    tuning.tune_for_scoring(TRAFFIC_V1, "edf", [options], None, 2, (2, 0, "test"))
    assert horizons == [expected]


def test_one_key_of_an_options_table_is_set_by_its_dotted_name():
    settings = group_settings(parse_pairs(["k.1.beam_training_options.served_std=0.2"]))["k.1"]
    options = get_small_options(TRACKING, horizon=2)
    result = evaluate(TRACKING, "kalman", episodes=1, env_kwargs=options, agent_kwargs=settings)
    assert result.options["beam_training_options"] == {"served_std": 0.2}


@pytest.mark.usefixtures("skip_rendering")
def test_an_agent_that_fails_in_mid_episode_is_named_and_costs_no_other(tmp_path):
    def brittle(observation):
        return [1 // int(observation["progress"][0] < 0.5)] * 6

    agents = {"late": brittle, "pf": "pf", "greedy": "greedy"}
    with pytest.raises(IncompleteError, match="late: ZeroDivisionError") as error:
        compare(RAYLEIGH, agents, episodes=2, env_kwargs=SMALL, out=tmp_path)
    assert list(error.value.comparison.results) == ["pf", "greedy"]
    assert {row["agent"] for row in read_csv(tmp_path / "episodes.csv")} == {"pf", "greedy"}
    assert "in brittle" in (tmp_path / "failures.txt").read_text()


def test_an_interval_over_units_is_that_of_their_means():
    samples, ids = np.random.default_rng(0).normal(size=12), np.arange(12) % 4 * 7
    means = samples.reshape(3, 4).mean(axis=0)
    assert estimate_mean(samples, SampleClusters(ids)) == pytest.approx(estimate_mean(means))
    wider = estimate_mean(samples, SampleClusters(ids, correlation=0.2)).half_width
    assert wider == pytest.approx(estimate_mean(means).half_width * 2**0.5)
    assert np.isnan(estimate_mean(samples, SampleClusters(ids * 0)).half_width)


@pytest.mark.parametrize("drops", [1, 3])
def test_every_table_takes_its_intervals_over_units(drops, tmp_path):
    class Drops(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.drop = seed % drops
            return super().reset(seed=seed, options=options)

        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"independent_unit": self.drop}

    both = compare(lambda: Drops(make_small(RAYLEIGH)), ["pf", "greedy"], episodes=9, tune=False)
    pf, greedy = both["pf"], both["greedy"]
    row = both.summary_frame().set_index(["agent", "metric"]).loc["greedy", "reward"]
    gains = greedy.episodes["reward"] - pf.episodes["reward"]
    expected = [estimate_mean(v, pf.units).half_width for v in (greedy.episodes["reward"], gains)]
    np.testing.assert_allclose([row.ci95, row.difference_ci95], expected)
    assert (row.samples, row.over) == (drops, "units") and ("±" in str(both)) == (drops > 1)
    ratio = row.ci95 / estimate_mean(greedy.episodes["reward"]).half_width  # Over episodes.
    assert np.isnan(ratio) if drops == 1 else abs(ratio - 1) > 0.01


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"agents": ["pff"]}, "Unknown agent 'pff'. Did you mean 'pf'"),
        ({"agents": "pf"}, "must be a list"),
        ({"agents": request_varying_users}, "must be a list"),
        ({"agents": []}, "at least one agent"),
        ({"agents": ["pf", "pf"]}, "Two agents are labelled 'pf'"),
        ({"agents": {"../up": "pf"}}, "The label '../up'"),
        ({"agents": {"=1+1": "pf"}}, "The label '=1"),
        ({"agents": {0.5: "pf"}}, "The label 0.5 must be text"),
        ({"agents": [3]}, "is no agent"),
        ({"agents": [lambda observation: [1]]}, "each of the 6 users"),
        ({"agents": [Scheme("sus", {"alfa": 1})]}, "sus: .*Did you mean 'alpha'"),
        ({"agents": [Scheme("sus", {"alpha": 2})]}, "alpha=2"),
        ({"agents": [Scheme("random", {"group_size": 5})]}, "above the limit of 4"),
        ({"agents": ["pf", "optimal"], "env_kwargs": {}}, "optimal: .*too many.*num_users=12"),
        ({"env_id": NEAR_FIELD, "agents": ["clique"]}, "reads the observation 'channel'"),
        ({"env_id": "Rayleigh"}, "Unknown environment"),
        ({"env_kwargs": {"max_episode_steps": 5}}, "set horizon"),
        ({"env_kwargs": {"channel_model": "raleigh"}}, "Did you mean 'rayleigh'"),
        ({"width": 0}, "from 2 to 30 inches"),
        ({"episodes": 0}, "episodes must be from 1"),
        ({"seed": -1}, "seed must be"),
        ({"split": "testing"}, "Did you mean 'test'"),
        ({"reference": "sus"}, "Unknown reference agent"),
    ],
)
def test_a_bad_comparison_is_refused_and_leaves_nothing(tmp_path, keywords, message):
    keywords = {"env_id": RAYLEIGH, "agents": ["pf"], **keywords}
    keywords.setdefault("env_kwargs", get_small_options(keywords["env_id"]))
    with pytest.raises(MumimoError, match=message):
        compare(**keywords, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_directory_that_another_run_is_writing_is_refused(tmp_path):
    with lock_directory(tmp_path), pytest.raises(MumimoError, match="Another run is writing"):
        compare(RAYLEIGH, ["pf"], env_kwargs=SMALL, out=tmp_path)
