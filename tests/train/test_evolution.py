"""`--algo es`: that it learns on any system, and that its pairs are pairs."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from mumimo_agents.extra_keys import ExtraKeys
from mumimo_agents.graphs.generic import GenericGraph
from mumimo_agents.runs.weights_file import read_weights
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from mumimo_train import train
from mumimo_train.algorithms.evolution import EvolutionLearner
from mumimo_train.resolve import resolve
from outside.my_subbands import best_on_each
from support import RAYLEIGH, get_small_options

SUBBANDS, QUEUES = "outside.my_subbands:Subbands-v0", "outside.my_queues:Queues-v0"
BRIEF = {"validations": 1, "validation_episodes": 2, "baselines": ()}


def make_learner(env, preset=None, options=None, **settings):
    torch.manual_seed(0)
    flags = {"env": get_small_options(RAYLEIGH) if options is None else options, "train": settings}
    return EvolutionLearner(resolve(env, "es", "gnn", 0, preset, flags))


def train_one_round(es):
    return es.train_round(0, 1, lambda steps: None)[0]


def test_it_finds_the_best_rule_of_a_system_that_has_no_graph(tmp_path):
    run = train(SUBBANDS, "es", "gnn", tmp_path, steps=12_000, num_envs=16, **BRIEF)
    larger = {"num_users": 9, "num_subbands": 5}
    best, learned = (
        evaluate(SUBBANDS, agent, episodes=8, env_kwargs=larger)["reward"].mean
        for agent in (best_on_each, run)
    )
    assert learned > 0.97 * best


def test_a_wrappers_key_is_a_feature_and_is_needed_again(tmp_path):
    options = get_small_options(RAYLEIGH)
    run = train(QUEUES, "es", "gnn", tmp_path, env_kwargs=options, steps=64, num_envs=4, **BRIEF)
    bare = make_learner(RAYLEIGH).network.head_parameters.output_direct.shape[1]
    direct = read_weights(run / "last.safetensors")[0]["network.head_parameters.output_direct"]
    assert direct[:, bare:].numel() and direct[:, bare:].all()
    assert evaluate(QUEUES, run, episodes=2, env_kwargs=options)["sum_rate"].mean > 0
    with pytest.raises(MumimoError, match="'queue'"):
        evaluate(RAYLEIGH, run, episodes=2, env_kwargs=options)


@pytest.mark.parametrize("env", [RAYLEIGH, QUEUES])
def test_a_pair_shares_its_episode_and_pairs_differ(env):
    es = make_learner(env, num_envs=6, horizon=5)
    returns, steps = es.run_population(es.batches[0], es.network.state_dict(), lambda steps: None)
    assert steps == 30
    assert returns[:3].tolist() == returns[3:].tolist()
    assert len(set(returns)) == 3


def test_the_rewards_unit_changes_no_step_and_a_constant_one_moves_nothing():
    def trained(change):
        def make(**options):
            return gym.wrappers.TransformReward(gym.make(RAYLEIGH, **options), change)

        es = make_learner(make, num_envs=4, horizon=6, noise=0.5)
        train_one_round(es)
        return es.network.head_parameters.output_direct.numpy(force=True)

    assert trained(lambda r: r).all()
    assert trained(lambda r: 1e-9 * r) == pytest.approx(trained(lambda r: r + 50))
    assert not trained(lambda r: 1.0).any()
    with pytest.raises(MumimoError, match="not finite"):
        trained(lambda r: np.nan)


def test_a_mix_may_vary_sizes_and_a_generation_may_run_part_of_it(tmp_path):
    preset = tmp_path / "mix.toml"
    preset.write_text("".join(f"[[mix]]\nnum_users = {n}\nnum_antennas = {n}\n" for n in (2, 3, 5)))
    assert train_one_round(make_learner(RAYLEIGH, preset, {}, num_envs=12, horizon=3)) == 36
    es = make_learner(RAYLEIGH, preset, {}, num_envs=12, horizon=3, variants=2)
    assert train_one_round(es) == 36
    assert sum(batch._simulator.started for batch in es.batches) == 2


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    def run(directory, **more):
        settings = {"steps": 96, "num_envs": 4, "horizon": 8, "noise": 0.5, **BRIEF, **more}
        train(
            RAYLEIGH,
            "es",
            "gnn",
            tmp_path / directory,
            env_kwargs=get_small_options(RAYLEIGH),
            **settings,
        )
        return read_weights(tmp_path / directory / "last.safetensors")[0]

    def fail_late(self, steps_done, *arguments, whole=EvolutionLearner.train_round):
        if steps_done >= 64:
            raise OSError("The power is out.")
        return whole(self, steps_done, *arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(EvolutionLearner, "train_round", fail_late)
        run("broken")
    torch.testing.assert_close(run("broken", resume=True), run("whole"), rtol=0, atol=0)


def make_distilling_learner(policy="graph-conformer", policy_options=None, **settings):
    torch.manual_seed(0)
    settings = {"distill_from": "gnn", "distill_steps": 3200, "num_envs": 16} | settings
    options = {"num_users": 8, "num_antennas": 4, "horizon": 100}
    flags = {"env": options, "train": settings, "policy": policy_options or {}}
    return EvolutionLearner(resolve(RAYLEIGH, "es", policy, 0, None, flags)), options


def test_a_teacher_is_fitted_before_the_first_generation():
    es, options = make_distilling_learner()
    first, second = (es.train_round(steps, 1, lambda steps: None) for steps in (0, 1600))
    assert first[0] == 1600 and second[1]["train/loss"] < 0.5 * first[1]["train/loss"]
    teacher, student = (
        evaluate(RAYLEIGH, agent, episodes=4, env_kwargs=options)["reward"].mean
        for agent in ("gnn", es.network.agent())
    )
    assert student > 0.98 * teacher
    assert "train/population_reward" in es.train_round(3200, 1, lambda steps: None)[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distill_from": "pf"}, "train.distill_from=pf.*pretrained network or a run"),
        ({"distill_from": "ia-conformer", "distill_options": {"weights": "zf"}}, "search head"),
        ({"policy_options": {"features": "tokens"}}, "same graph features"),
        ({"distill_steps": 0}, "together"),
    ],
)
def test_a_teacher_must_share_the_policys_features_and_head(settings, message):
    with pytest.raises(MumimoError, match=message):
        make_distilling_learner(**settings)


def test_the_generic_graph_sets_columns_with_more_than_two_choices():
    class Efforts(SystemConfig):
        action_choices = np.tile([2, 3], (3, 1))

    config = Efforts(num_users=3, num_antennas=2, snr_db=0, horizon=1)
    graph = GenericGraph(config, ExtraKeys())
    graph.reset(config, 1)
    outputs = np.array([[[0.5, -2.0, 3.0], [-5.0, 0.1, 0.8]]])
    action = graph.act({"last_rate": np.zeros((1, 3))}, outputs)
    assert action.tolist() == [[1, 0, 0, 1, 1, 2]]


@pytest.mark.parametrize(("traffic", "expected"), [("xr", 250), ("ftp", 1400)])
def test_training_episodes_outlast_the_delay_budget(traffic, expected):
    flags = {"env": {"traffic": traffic}, "train": {"num_envs": 2, "horizon": 250}}
    (batch,) = EvolutionLearner(resolve("TrafficMUMIMO-v1", "es", "gnn", 0, None, flags)).batches
    assert batch.config.horizon == expected
