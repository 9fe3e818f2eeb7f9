"""`mumimo-eval reproduce`: its sweep files, and the analysis that is not a sweep."""

import csv
import itertools
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_eval.cli import main
from mumimo_eval.commands import reproduce
from mumimo_eval.commands.reproduce import SWEEP_FILES
from mumimo_eval.papers import codebook, regret
from mumimo_eval.sweeps import Sweep, plan_sweep, read_sweep
from support import NEAR_FIELD, RAYLEIGH, get_small_options


@cache
def plan_file(name, quick):
    return plan_sweep(read_sweep(SWEEP_FILES[name], quick=quick))


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("name", SWEEP_FILES)
def test_every_pretrained_sweep_is_valid(name, quick):
    sweep = read_sweep(SWEEP_FILES[name], quick=quick)
    points = plan_file(name, quick and not sweep.train)  # --quick leaves training out.
    assert {point.label for point in points} == {name.partition("=")[0] for name in sweep.agents}
    assert (sweep.split, sweep.episodes <= 4) == ("test", quick and not sweep.train)


def test_all_networks_get_the_same_steps_and_the_parts_share_their_runs():
    runs = {
        name: {
            cell.job.directory: cell.job.run.description
            for cell in plan_file(name, False)
            if cell.job
        }
        for name in SWEEP_FILES
    }
    assert (
        len(
            {
                run["training"]["steps"]
                for experiment_runs in runs.values()
                for run in experiment_runs.values()
            }
        )
        == 1
    )
    jobs = [cell.job for name in SWEEP_FILES for cell in plan_file(name, False) if cell.job]
    assert not any(job.sources.has_user_code for job in jobs)
    assert runs["mu-mimo-table"].keys() == runs["mu-mimo-learning"].keys()
    seeds = Counter(
        (run["env_id"], run["options"]["num_users"]) for run in runs["mu-mimo-table"].values()
    )
    assert seeds.pop((RAYLEIGH, 40)) == 3 * 4
    assert list(seeds.values()) == [4, 4, 4]


def test_quick_never_trains(user_directory, capsys):
    main(["reproduce", "mu-mimo-learning", "mu-mimo-pen", "mu-mimo-alg", "--quick"])
    assert capsys.readouterr().out.count("is left out") == 3
    assert not Path("runs/papers-quick/trained").exists()


def test_without_drops_an_agents_training_and_figures_that_need_it():
    sweep = read_sweep(SWEEP_FILES["mu-mimo-algorithms"])
    fewer = reproduce._remove_agents(sweep, ["conformer PPO"])
    assert fewer.trained == ("conformer A2C",)
    baselines = reproduce._remove_agents(sweep, ["conformer"])
    assert (baselines.agents, baselines.train) == (("pf",), ())
    assert [figure.kind for figure in baselines.figures] == ["bars"]


def test_a_quick_part_gives_its_figures_and_regret_adds_up(user_directory):
    without = ["--without", "icsig", "opportunistic", "oracle", "random"]
    main(["reproduce", "near-field-co", "--quick", "--workers", "0", *without])
    out = Path("runs/papers-quick")
    names = ["fig3-beam-gain", "fig4-coherence", "fig5-convergence", "regret"]
    for ending in ("png", "pdf"):
        assert sorted(p.stem for p in out.glob(f"*.{ending}")) == [f"near-field-{n}" for n in names]
    with (out / "near-field-convergence.csv").open() as file:
        means = {
            r["agent"]: float(r["mean"]) for r in csv.DictReader(file) if r["metric"] == "reward"
        }
    with (out / "near-field-regret.csv").open() as file:
        rows = list(csv.DictReader(file))
    oracle = np.mean([float(row["rate"]) for row in rows if row["agent"] == regret.ORACLE])
    final = {row["agent"]: float(row["regret"]) for row in rows if row["block"] == "250"}
    assert set(means) >= {"us-nfbt", "tpbt"}
    for agent, mean in means.items():
        assert final[agent] == pytest.approx(250 * (oracle - mean), rel=1e-3)
        assert final[agent] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["near-feld"], "Unknown part"),
        (["--without", "confomer"], "Did you mean 'conformer'"),
        (["near-field-codebook", "--out", "."], "did not write"),
    ],
)
def test_a_mistake_writes_nothing(words, message, user_directory, capsys):
    Path("mine.txt").touch()
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", *words])
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["mine.txt"]


def test_a_near_path_spreads_over_the_angle_that_the_array_subtends():
    config = NearFieldConfig()
    _, far = codebook.compute_dft_gains(config, np.inf)
    assert far.max() == pytest.approx(1, abs=1e-5)
    offsets, near = codebook.compute_dft_gains(config, 1.0)
    assert near.sum() == pytest.approx(1, abs=1e-4)
    aperture_m = config.num_antennas * config.wavelength_m / 2
    assert np.ptp(offsets[near > near.max() / 4]) == pytest.approx(aperture_m / 1.0, rel=0.1)


@pytest.mark.parametrize("beta", [0.4, 1.2, 1.6, 2.2, 3.0])
def test_ring_coherence_is_the_fresnel_formula(beta):
    measured = codebook.compute_ring_coherence(NearFieldConfig(), beta)
    assert measured == pytest.approx(codebook.compute_fresnel_limit(beta), abs=0.01)


def test_the_oracles_statistics_are_those_of_the_simulators_episode():
    env = make_batch(
        NEAR_FIELD,
        1,
        get_small_options(NEAR_FIELD, beam_training="full-csi", horizon=600, battery_j=None),
    )
    env.reset(seed=[3], options={"split": "test", "episode": [2]})
    for _ in range(600):
        observation, *_ = env.step(np.zeros((1, 6), dtype=int))
    gains = (abs(regret.get_true_responses(env.config, Episode(3, "test", 2))) ** 2).sum(axis=1)
    np.testing.assert_allclose(observation["beam_power"][0], gains[:, :32] + 1, rtol=0.2)


def test_no_other_fixed_group_beats_the_oracles_in_the_simulator():
    options = get_small_options(
        NEAR_FIELD, num_users=4, max_scheduled=2, horizon=300, battery_j=None
    )
    best = regret.measure_oracle_rewards(Sweep(env=NEAR_FIELD, set=options, episodes=1)).mean()
    config = make_batch(NEAR_FIELD, 1, options).config
    strongest = (
        (abs(regret.get_true_responses(config, Episode(0, "test"))) ** 2).sum(axis=1).argmax(1)
    )
    groups = np.array([g for g in itertools.product([0, 1], repeat=4) if 1 <= sum(g) <= 2])
    trainer = regret.FixedBeams(np.where(groups, strongest, -1))
    env = make_batch(NEAR_FIELD, len(groups), options | {"beam_training": trainer})
    env.reset(seed=[0] * len(groups), options={"split": "test"})
    baselines = np.mean([env.step(groups)[1] for _ in range(300)], axis=0)
    assert best == pytest.approx(baselines.max())
