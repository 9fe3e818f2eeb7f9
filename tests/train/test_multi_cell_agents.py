"""Scoring and training on a network: one copy of an agent for each cell, or a central agent."""

import hashlib
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from mumimo_agents import Agent, Player, Scheme
from mumimo_agents.graphs import GraphWrapper
from mumimo_agents.neural import NodeNetwork
from mumimo_agents.systems.traffic import SCHEMES
from mumimo_agents.systems.traffic.slack_aware import get_rule_path, load_rule
from mumimo_agents.tuned import has_stored_values
from mumimo_envs import wrappers
from mumimo_envs.core.cell_batch import CellBatch
from mumimo_envs.core.make import make_batch
from mumimo_envs.errors import MumimoError
from mumimo_eval import compare, evaluate, trace
from mumimo_eval.cli import main
from mumimo_train import make_vec_env, train
from mumimo_train.algorithms.evolution import EvolutionLearner
from mumimo_train.resolve import resolve
from support import MULTI_CELL, TRAFFIC_V1, assert_same, get_small_options, make_small, read_rows

OPTIONS = get_small_options(MULTI_CELL, horizon=12, delay_budget_ms=2)
SCORED = {"episodes": 2, "env_kwargs": OPTIONS}
QUICK = {"steps": 100, "num_envs": 4, "validations": 1, "validation_episodes": 1, "baselines": []}
FIRST_USERS = np.arange(6) < 2


class Recorder(Agent):
    """Serves two users in cell 0 and the mask `others` elsewhere, and records its inputs."""

    def __init__(self, others):
        self.others, self.inputs = others, []

    def __deepcopy__(self, memo):
        return self

    def act(self, observation):
        self.inputs.append([observation, self.action_masks(), self.streams.uniform(1)])
        return np.array([FIRST_USERS, self.others, self.others])

    def observe(self, observation, reward, info):
        self.inputs.append([observation, reward, info])


def record_cell(cell, others, **options):
    recorder = Recorder(others)
    evaluate(MULTI_CELL, recorder, episodes=1, env_kwargs=OPTIONS | options)
    return [
        [{k: v[cell] for k, v in x.items()} if isinstance(x, dict) else x[cell] for x in inputs]
        for inputs in recorder.inputs[-24:]
    ]


def test_a_copy_sees_nothing_of_another_cell_but_its_interference():
    busy, idle, isolated = np.ones(6, bool), np.zeros(6, bool), {"inter_cell_interference": False}
    inputs = record_cell(0, busy, **isolated)
    assert_same(inputs, record_cell(0, idle, **isolated))
    assert set(inputs[-1][2]) == {"scheduled", "violation", "layers"}
    assert inputs[0][2] != record_cell(1, busy)[0][2]  # Each has its own random stream.
    assert record_cell(0, busy)[-1][0]["interference"].any()
    assert not record_cell(0, idle)[-1][0]["interference"].any()
    # Its reward is its own cell's, and arrives with the acknowledgements.
    env = gym.make(MULTI_CELL, **OPTIONS, **isolated)
    env.reset(seed=0, options={"split": "test"})
    rewards = [env.step([FIRST_USERS, busy, busy])[4]["cell_reward"][0] for _ in range(12)]
    due_steps = [env.unwrapped.config.get_feedback_step(step) for step in range(12)]
    expected = np.bincount(due_steps, rewards)[1:13]
    assert expected.any()
    assert_same([reward for _, reward, _ in inputs[1::2]], expected, 1e-12)


def serve_longest_queues(observation):
    return observation["queue_bits"] >= np.sort(observation["queue_bits"])[..., -2:-1]


def serve_centrally(observation):
    assert observation["queue_bits"].shape == (3, 6)
    return serve_longest_queues(observation)


serve_centrally.is_central = True


class CentralAgent(Agent):
    is_central = True

    def act(self, observation):
        return serve_longest_queues(observation)


def test_central_and_per_cell_agents_share_a_table_that_names_their_kinds(tmp_path):
    agents = {"cell": serve_longest_queues, "function": serve_centrally, "class": CentralAgent}
    comparison = compare(MULTI_CELL, agents, **SCORED)
    rewards = [result.episodes["reward"] for result in comparison.results.values()]
    assert rewards[0].all() and (np.array(rewards) == rewards[0]).all()
    kinds = ["per cell", "central", "central"]
    assert [row["kind"] for row in comparison.make_table().rows] == kinds
    assert comparison.to_frame()["agent_kind"].tolist()[::2] == kinds
    single = evaluate(TRAFFIC_V1, "edf", episodes=1, env_kwargs=get_small_options(TRAFFIC_V1))
    assert "agent_kind" not in single.to_frame()


def test_every_agent_is_central_under_a_wrapper_that_mixes_the_cells():
    def make_env(**options):
        return gym.wrappers.FlattenObservation(gym.make(MULTI_CELL, **options))

    result = evaluate(make_env, "random", episodes=1, env_kwargs=OPTIONS)
    assert result.agent_kind == "central" and result.user_rates.reshape(3, 6).any(axis=1).all()


def test_a_sweep_varies_the_sites_and_keeps_the_kinds(tmp_path):
    settings = "".join(f"{key} = {value}\n" for key, value in OPTIONS.items() if key != "num_sites")
    (tmp_path / "sites.toml").write_text(
        f'env = "{MULTI_CELL}"\nagents = ["edf"]\nepisodes = 2\ntune = false\n'
        f"[set]\n{settings}[grid]\nnum_sites = [1, 3]\n"
    )
    main(["sweep", str(tmp_path / "sites.toml"), "--workers", "1", "--out", str(tmp_path / "out")])
    rows = read_rows(tmp_path / "out" / "summary.csv", metric="counted_packets")
    assert [row["agent_kind"] for row in rows] == ["per cell"] * 2
    assert float(rows[1]["mean"]) == pytest.approx(3 * float(rows[0]["mean"]), rel=0.1)


class Undeclared(Agent):
    def act(self, observation):
        return np.ones((1, 18), bool)


def test_an_undeclared_central_agent_is_told_how_to_declare_itself():
    with pytest.raises(MumimoError, match="set is_central = True"):
        evaluate(MULTI_CELL, Undeclared, **SCORED)


CALLS, LOCK = [], threading.Lock()


def count_calls():
    CALLS.append(None)
    return len(CALLS)


def serve_in_turn(observation):
    return np.arange(6) == count_calls() % 6


def test_a_function_with_state_has_that_state_for_each_cell():
    def serve_by_the_clock(observation):
        return np.arange(6) == round(observation["progress"][0] * 12 + 1) % 6

    stateful, stateless = (
        evaluate(MULTI_CELL, f, **SCORED) for f in (serve_in_turn, serve_by_the_clock)
    )
    assert stateless.user_rates.any()
    assert_same(stateful.user_rates, stateless.user_rates)
    with pytest.raises(MumimoError, match="each cell needs its own copy"):
        evaluate(MULTI_CELL, lambda observation: LOCK and FIRST_USERS, **SCORED)


@pytest.mark.parametrize("agent", ["slack-aware", "thompson"])
def test_a_player_a_trace_and_any_batch_give_the_same_episode(agent):
    expected = evaluate(MULTI_CELL, agent, **SCORED).user_rates[1]
    table = trace(MULTI_CELL, agent, 1, env_kwargs=OPTIONS)
    assert_same(table.groupby(["cell", "user"])["rate"].mean().to_numpy(), expected, 1e-6)
    assert (table["cell"] == table["user"] // 6).all()
    env, rates = gym.make(MULTI_CELL, **OPTIONS), []
    player = Player(agent, env)
    observation, _ = env.reset(seed=0, options={"split": "test", "episode": 1})
    for _ in range(12):
        observation, reward, _, _, info = env.step(player.act(observation))
        player.observe(observation, reward, info)
        rates.append(info["rates"])
    assert expected.any()
    assert_same(np.mean(rates, axis=0), expected, 1e-6)


def test_the_graph_wrappers_neutral_action_is_slack_aware_in_each_cell():
    def make_env(**options):
        return GraphWrapper(gym.make(MULTI_CELL, **options))

    wrapped = evaluate(make_env, lambda observation: np.zeros(6 * 7), **SCORED)
    assert wrapped.agent_kind == "per cell"
    rule = load_rule(get_rule_path(make_env().unwrapped.config, "start"))
    expected = evaluate(MULTI_CELL, Scheme("slack-aware", {"rule": rule}), **SCORED)
    assert_same(wrapped.user_rates, expected.user_rates)


@pytest.mark.parametrize(("env_id", "kind"), [(MULTI_CELL, "central"), (TRAFFIC_V1, "per cell")])
def test_an_sb3_model_is_of_the_kind_that_it_was_trained_as(env_id, kind):
    def make_env():
        return wrappers.BinaryAction(wrappers.ScaledFeatures(make_small(env_id, horizon=2)))

    model = PPO("MlpPolicy", make_vec_env(make_env, 2), n_steps=3, batch_size=6, n_epochs=1, seed=0)
    result = evaluate(MULTI_CELL, model.learn(6), **SCORED)
    assert result.agent_kind == kind and result["reward"].mean > 0


def test_rules_have_stored_values_for_the_default_network_and_tune_elsewhere():
    assert has_stored_values(SCHEMES["edf"], gym.make(MULTI_CELL).unwrapped.config)
    agent = Scheme("round-robin")
    assert "group_size" in compare(MULTI_CELL, [agent], tune=True, **SCORED).points[0].first.tuned


def test_our_schedulers_beat_edf_on_seven_sites_and_networks_keep_their_rule():
    options = {"num_sites": 7, "horizon": 450}
    edf, *ours = (
        evaluate(MULTI_CELL, name, episodes=4, env_kwargs=options)["lost_share"].mean
        for name in ("edf", "slack-aware", "gnn")
    )
    assert max(ours) < edf
    rule = load_rule(get_rule_path(gym.make(MULTI_CELL).unwrapped.config, "start"))
    assert hashlib.sha256(repr(rule).encode()).hexdigest()[:12] == "cced62b67383"


def test_es_perturbs_less_on_many_cells():
    noises = [
        resolve(env, "es", "gnn", 0, None, {}).training.noise for env in (MULTI_CELL, TRAFFIC_V1)
    ]
    assert noises == [0.04, 0.08]


class MyNetwork(NodeNetwork):
    def __init__(self, task):
        super().__init__(task)
        self.layer = torch.nn.Linear(task.features, task.outputs)

    def forward(self, features, edges, active):
        return self.layer(features)


@pytest.mark.parametrize(
    ("algo", "policy", "neighbour_weight"),
    [
        ("es", "gnn", 1),
        ("es", MyNetwork, 0),
        ("ppo", MyNetwork, 0),
        ("a2c", "mlp", 1),
        ("sac", "gnn", 0.5),
    ],
)
def test_weights_train_on_one_layout_and_run_on_another(algo, policy, neighbour_weight, tmp_path):
    settings = QUICK | {"env_kwargs": OPTIONS, "neighbour_weight": neighbour_weight}
    run = train(MULTI_CELL, algo, policy, tmp_path / "run", **settings)
    parameters = {} if isinstance(policy, str) else {"policy": policy}
    options = OPTIONS | {"num_sites": 7, "horizon": 4}
    result = evaluate(MULTI_CELL, run, episodes=1, env_kwargs=options, agent_kwargs=parameters)
    assert result.user_rates.shape == (1, 126) and result.user_rates.any()


@pytest.mark.parametrize("neighbour_weight", [0, 0.25, 1])
def test_es_correlates_the_cells_perturbations_and_pairs_whole_networks(neighbour_weight):
    flags = {"env": OPTIONS, "train": {"num_envs": 8, "neighbour_weight": neighbour_weight}}
    learner = EvolutionLearner(resolve(MULTI_CELL, "es", "gnn", 0, None, flags))
    (batch,) = learner.batches
    torch.manual_seed(0)
    expected = np.kron(np.eye(2), neighbour_weight + (1 - neighbour_weight) * np.eye(3))
    assert_same(np.cov(learner._draw_noise(batch, (4000,))), expected, 0.06)
    members = {k: w.detach().expand(12, *w.shape) for k, w in learner.network.named_parameters()}
    returns, step_count = learner.run_population(batch, members, lambda steps: None)
    assert step_count == 12 * 12 and (returns[:6] == returns[6:]).all()
    assert len(set(returns)) == (2 if neighbour_weight == 1 else 6)


def test_training_never_ignores_a_wrappers_reward(tmp_path):
    def make_env(**options):
        return gym.wrappers.TransformReward(gym.make(MULTI_CELL, **options), lambda reward: -7.0)

    cells = CellBatch(make_batch(make_env, 2, OPTIONS), neighbour_weight=1)
    cells.reset(seed=0)
    assert cells.step(np.zeros((6, 24), int))[1].tolist() == [-7] * 6
    for env, options in ((make_env, OPTIONS), (TRAFFIC_V1, {})):
        with pytest.raises(MumimoError, match="neighbour_weight=0 needs each cell's own reward"):
            train(env, out=tmp_path / "run", env_kwargs=options, neighbour_weight=0)
