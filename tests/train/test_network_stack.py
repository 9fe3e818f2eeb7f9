"""Any network trains with any algorithm on any system, or is refused with the reason."""

import itertools
import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from doc_examples import find_python_blocks, read_page
from mumimo_agents.neural import Inputs, NodeNetwork, ScoringNetwork, Task
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_agents.neural.features import make_example_tokens
from mumimo_agents.neural.heads import HEADS
from mumimo_agents.neural.policies import POLICIES, make_network
from mumimo_agents.neural.policies.gnn import Gnn
from mumimo_agents.neural.stored import load_network
from mumimo_agents.runs.weights_file import read_weights
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval import compare, evaluate
from mumimo_eval.scoring.episodes import run_episodes
from mumimo_train import train
from mumimo_train.algorithms import LEARNERS, get_learner_class
from mumimo_train.cli import main
from mumimo_train.collector import Trajectory
from mumimo_train.exploration import SearchNoise
from mumimo_train.population import make_population_agent
from mumimo_train.resolve import resolve
from mumimo_train.sb3.buffers import ReplayBuffer, compute_advantages
from network_support import make_perturbed_network
from support import NEAR_FIELD, RAYLEIGH, TRACKING, TRAFFIC, get_small_options, read_rows

QUEUES, SUBBANDS = "outside.my_queues:Queues-v0", "outside.my_subbands:Subbands-v0"
SYSTEMS = {
    RAYLEIGH: get_small_options(RAYLEIGH, horizon=3),
    NEAR_FIELD: get_small_options(NEAR_FIELD, horizon=3, beam_training="survey"),
    TRACKING: get_small_options(TRACKING, horizon=3),
    TRAFFIC: get_small_options(TRAFFIC, horizon=3),
    QUEUES: get_small_options(RAYLEIGH, horizon=3),
    SUBBANDS: {"horizon": 3},
}
BRIEF = {"validations": 1, "validation_episodes": 2, "baselines": ()}


def load_manual_network():
    scope = {}
    exec(next(b for b in find_python_blocks("guides/training") if "(NodeNetwork)" in b), scope)
    return scope["MyNetwork"]


MyNetwork = load_manual_network()


def read_manual_table():
    """The heads that each algorithm trains, from the manual."""
    cells = re.findall(
        r"^\| `(\w+)` \| (.*?) \| (.*?) \| (.*?) \|$", read_page("reference/networks"), re.M
    )
    return {algo: dict(zip(HEADS, row, strict=True)) for algo, *row in cells if algo in LEARNERS}


def train_one_round(env_id, algo, policy, **policy_options):
    torch.manual_seed(0)
    settings = {"num_envs": 4, "batch_size": 6, "epochs": 1}
    flags = {"env": SYSTEMS[env_id], "policy": policy_options, "train": settings}
    learner = get_learner_class(algo)(resolve(env_id, algo, policy, 0, None, flags))
    steps, statistics = learner.train_round(0, 12, lambda steps: None)
    assert steps == 12 and np.isfinite(statistics.get("train/loss", 0))
    parameters = list(learner.network.parameters())
    assert any(tensor.grad is not None for tensor in parameters)
    assert all(tensor.isfinite().all() for tensor in parameters)


@pytest.mark.parametrize("policy", [*POLICIES, MyNetwork])
@pytest.mark.parametrize("env_id", SYSTEMS)
def test_the_manuals_table_of_algorithms_policies_and_systems(env_id, policy):
    """Across the six systems, each algorithm and policy meet every head and feature set."""
    table, variants = read_manual_table(), list(itertools.product(HEADS, ["graph", "tokens"]))
    assert set(table) == set(LEARNERS)
    for index, algo in enumerate(LEARNERS):
        offset = [*SYSTEMS].index(env_id) + [*POLICIES, MyNetwork].index(policy) + index
        head, features = variants[offset % len(variants)]
        reasons = {
            "it needs policy.head=": table[algo][head] == "no",
            "cannot score groups": table[algo][head] == "MU-MIMO" and env_id != RAYLEIGH,
            "needs a channel estimate": policy == "ia-conformer" and env_id in (SUBBANDS, TRACKING),
        }
        reason = next((text for text, applies in reasons.items() if applies), None)
        with pytest.raises(MumimoError, match=reason) if reason else nullcontext():
            train_one_round(env_id, algo, policy, head=head, features=features)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "es"])
def test_a_users_network_learns_a_toy_task_and_scores_as_it_validated(algo, tmp_path):
    settings = {"es": {"steps": 3840, "num_envs": 32}, "sac": {"steps": 640, "epochs": 4}}
    settings = settings.get(algo, {"steps": 2560, "rollout_steps": 4, "paired": True})
    settings |= {} if algo == "es" else {"gamma": 0, "learning_rate": 1e-2, "batch_size": 64}
    run = train(SUBBANDS, algo, MyNetwork, tmp_path, **BRIEF, **settings)
    named = {"agent_kwargs": {"policy": MyNetwork}, "split": "validation"}
    best = max(float(row["reward"]) for row in read_rows(run / "curve.csv"))
    assert evaluate(SUBBANDS, run, episodes=2, **named)["reward"].mean == pytest.approx(best)
    random_reward, optimum = (
        evaluate(SUBBANDS, agent, episodes=2, split="validation")["reward"].mean
        for agent in ("random", "outside.my_subbands:best_on_each")
    )
    assert best > random_reward + 0.8 * (optimum - random_reward)


class Inverted(Gnn):
    def forward(self, features, edges, active):
        Inverted.call_count += 1
        return -super().forward(features, edges, active)


def test_a_subclass_of_gnn_is_trained_and_scored_through_its_own_forward(tmp_path):
    Inverted.call_count, options = 0, get_small_options(RAYLEIGH)
    weights = [
        read_weights(
            train(RAYLEIGH, "es", policy, tmp_path / name, env_kwargs=options, **BRIEF, **settings)
            / "last.safetensors"
        )[0]["network.head_parameters.output"]
        for settings in [{"steps": 64, "num_envs": 8, "noise": 1.0, "encoder_scale": 1.0}]
        for name, policy in (("own", Inverted), ("built-in", "gnn"))
    ]
    assert not torch.equal(*weights)
    Inverted.call_count, named = 0, {"policy": Inverted}
    evaluate(RAYLEIGH, tmp_path / "own", episodes=1, env_kwargs=options, agent_kwargs=named)
    assert Inverted.call_count >= options["horizon"]


def list_actions(batch, agent, seeds):
    episodes = [Episode(seed) for seed in seeds]
    return np.array([step.action for step in run_episodes(batch, agent, episodes)])


def make_task(batch):
    return Task(batch.config, inputs=Inputs.of(batch.config, batch.single_observation_space))


def test_the_numpy_export_of_gnn_acts_as_the_module_does(env_id):
    batch = make_batch(env_id, 3, get_small_options(env_id))
    network = make_perturbed_network("gnn", make_task(batch), noise=0.1, layers=2)
    assert type(network.agent()) is not NetworkAgent
    actions = [list_actions(batch, a, [1, 2, 3]) for a in (network.agent(), NetworkAgent(network))]
    assert actions[0].any()
    np.testing.assert_array_equal(*actions)


@pytest.mark.parametrize(
    ("policy", "head"),
    [("gnn", "search"), (MyNetwork, "search"), ("pointer", "search"), ("cnn", "bernoulli")],
)
def test_each_member_of_a_population_acts_as_its_own_network(policy, head):
    batch, single = (make_batch(TRAFFIC, count, get_small_options(TRAFFIC)) for count in (2, 1))
    networks = [make_perturbed_network(policy, make_task(batch), n, head=head) for n in (0.1, -0.2)]
    members = torch.func.stack_module_state(networks)[0]
    together = list_actions(batch, make_population_agent(networks[0], members), [5, 5])
    assert (together[:, 0] != together[:, 1]).any()
    for row, network in enumerate(networks):
        alone = list_actions(single, network.agent(), [5])
        np.testing.assert_array_equal(together[:, row], alone[:, 0])


@pytest.mark.parametrize("features", ["graph", "tokens"])
@pytest.mark.parametrize("env_id", [TRACKING, TRAFFIC, SUBBANDS])
def test_the_search_heads_density_is_a_gaussians_over_the_eligible_nodes(env_id, features):
    batch = make_batch(env_id, 2, SYSTEMS[env_id])
    agent = make_perturbed_network(MyNetwork, make_task(batch), features=features).agent()
    observation = list(run_episodes(batch, agent, [Episode(0), Episode(1)]))[-1].observation
    network, inputs = agent.network, agent.read_inputs(observation)
    tokens = network.read_tokens(inputs)
    choices, sampled = network.sample_choices(tokens)
    gaussian = torch.distributions.Normal(network.compute_outputs(tokens), network.task.noise)
    active = torch.as_tensor(inputs["graph.active"])[:, None]
    expected = [
        (v * active).sum(dim=(1, 2)) for v in (gaussian.log_prob(choices), gaussian.entropy())
    ]
    torch.testing.assert_close([*network.score_choices(tokens, choices)], expected)
    torch.testing.assert_close(sampled, expected[0])


def test_advantages_bootstrap_a_truncation_but_not_a_termination():
    # Row 0 runs on, row 1 terminates at step 1, and row 2 is truncated there.
    columns = {
        "value": np.array([[1.0, 1, 1], [2, 2, 2], [4, 4, 4]]),
        "terminated": np.array([[0, 0, 0], [0, 1, 0], [0, 1, 0]], bool),
        "active": np.array([[1, 1, 1], [1, 1, 1], [1, 0, 0]], bool),
    }
    advantages = compute_advantages(np.ones((3, 3)), columns, np.full(3, 8.0), 0.5, 1.0)
    returns = [[1 + 0.5 + 0.25 + 1, 1.5, 1.5 + 1], [1.5 + 2, 1, 1 + 2], [1 + 4, 4, 4]]
    np.testing.assert_allclose(advantages + columns["value"], returns)


class Faulty(NodeNetwork):
    def __init__(self, task, make_layer):
        super().__init__(task)
        self.layer = make_layer(task.features)

    def forward(self, features, edges, active):
        return self.layer(features)


@pytest.mark.parametrize(
    ("make_layer", "message"),
    [
        (lambda n: nn.TransformerEncoderLayer(n, 1, batch_first=True), "dropout=0.0"),
        (lambda n: nn.TransformerEncoderLayer(n, 1, dropout=0.0), "batch_first=True"),
        (lambda n: nn.BatchNorm1d(40), "batch normalisation"),
        (lambda n: nn.Flatten(), r"\(2, 40, 16\), not \(2, 640\)"),
    ],
)
def test_a_network_that_cannot_be_trained_is_refused_when_built(make_layer, message):
    with pytest.raises(MumimoError, match=message):
        make_network(Faulty, Task(MuMimoConfig()), {"make_layer": make_layer})


@pytest.mark.parametrize(
    ("policy", "keywords", "message"),
    [
        ("gnn", {"epsilon": 0.1}, "train.epsilon does not apply to policy.head=search"),
        ("cnn", {"use_sde": True}, "train.use_sde does not apply to policy.head=bernoulli"),
        ("cnn", {"policy_kwargs": {"head": "serch"}}, "Did you mean 'search'"),
        ("cnn", {"policy_kwargs": {"head": "search", "sample": True}}, "policy.sample"),
        ("cnn", {"policy_kwargs": {"starts": 2}}, "starts"),
    ],
)
def test_a_setting_that_the_head_would_ignore_is_refused(policy, keywords, message, tmp_path):
    with pytest.raises(MumimoError, match=message):
        train(RAYLEIGH, "ppo", policy, tmp_path, env_kwargs=get_small_options(RAYLEIGH), **keywords)


def test_tables_show_parameters_and_flops():
    options = get_small_options(RAYLEIGH)
    task = Task(MuMimoConfig(**options))
    agents = {name: make_network(name, task, {}).agent() for name in ("gnn", "mlp", "pointer")}
    table = compare(RAYLEIGH, {"pf": "pf", **agents}, episodes=2, env_kwargs=options, tune=False)
    users, inputs, width = 6, 16, 8
    assert table["gnn"]["parameters"].mean == (inputs + 1) * width + 3 * 64 + 8 + (8 + inputs + 1)
    per_user = inputs * width + 2 * width**2 + users * width + width + inputs
    assert table["gnn"]["flops"].mean == 2 * (users * per_user + width**2)
    assert table["mlp"]["flops"].mean == 2 * 64 * (users * 12 + 64 + users)
    assert table["pointer"]["flops"].mean > 2 * users * 8 * 32**2  # Its encoder's LSTM alone.
    assert re.search(r"^gnn .*& 361 &", table.to_latex(["reward", "parameters", "flops"]), re.M)
    assert "FLOPs" not in repr(table)


@pytest.mark.parametrize(("policy", "env_id"), [(MyNetwork, TRACKING), ("cnn", RAYLEIGH)])
def test_the_exported_encoder_agrees_with_onnxruntime(policy, env_id, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = {"env_kwargs": get_small_options(env_id), "steps": 32, "num_envs": 4, **BRIEF}
    name = f"{__name__}:MyNetwork" if policy is MyNetwork else policy
    run = train(env_id, "ppo", name, tmp_path, **settings)
    main(["export", str(run), "--checkpoint", "last", "--policy", name])
    batch = make_batch(env_id, 3, get_small_options(env_id))
    agent = load_network(run / "last.safetensors", batch.config, name).agent()
    observation = list(run_episodes(batch, agent, [*map(Episode, range(3))]))[-1].observation
    tokens = agent.network.read_tokens(agent.read_inputs(observation))
    fields = tokens._asdict() | {"active": tokens.eligible}
    session = onnxruntime.InferenceSession(run / "encoder.onnx")
    inputs = {tensor.name: fields[tensor.name] for tensor in session.get_inputs()}
    inputs = {
        k: (torch.view_as_real(v) if v.is_complex() else v).numpy() for k, v in inputs.items()
    }
    expected = [agent.network.compute_embeddings(tokens)]
    expected += [agent.network.compute_outputs(tokens).mT] if policy is MyNetwork else []
    assert all(tensor.any() for tensor in expected)
    actual = [*map(torch.as_tensor, session.run(None, inputs))]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


class PerUser(ScoringNetwork):
    """With member names that a user would choose, and dropout."""

    def __init__(self, task):
        super().__init__(task)
        self.head_layers = nn.Sequential(nn.Linear(task.features, 8), nn.Dropout(0.5))
        self.action_head = nn.Linear(8, 1)

    def encode(self, tokens):
        return self.head_layers(tokens.features)

    def scores(self, tokens):
        return self.action_head(self.encode(tokens))[..., 0]


def test_a_scoring_network_acts_by_its_scores_and_validates_as_it_is_scored(tmp_path):
    options = get_small_options(RAYLEIGH)
    run = train(RAYLEIGH, "group", PerUser, tmp_path, env_kwargs=options, steps=256, **BRIEF)
    settings = {"env_kwargs": options, "agent_kwargs": {"policy": PerUser, "checkpoint": "last"}}
    result = evaluate(RAYLEIGH, run, episodes=2, split="validation", **settings)
    assert result["reward"].mean == pytest.approx(float(read_rows(run / "curve.csv")[-1]["reward"]))
    network = PerUser(Task(MuMimoConfig())).eval()
    tokens = make_example_tokens(network.task, 1)
    assert torch.equal(network.compute_embeddings(tokens)[..., 0], network.scores(tokens))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"choose": lambda self: None}, "Mine.choose hides"),
        ({"__init__": lambda self, task: nn.Module.__init__(self)}, r"super\(\).__init__\(task"),
    ],
)
def test_a_class_that_breaks_its_base_is_refused(members, message):
    with pytest.raises(MumimoError, match=message):
        make_network(type("Mine", (PerUser,), members), Task(MuMimoConfig()), {})


@pytest.mark.parametrize("head", HEADS)
def test_outputs_that_are_not_finite_get_no_score(head):
    batch = make_batch(NEAR_FIELD, 1, get_small_options(NEAR_FIELD))
    network = make_network(MyNetwork, make_task(batch), {"head": head})
    network.out.bias.data[0] = torch.nan
    with pytest.raises(MumimoError, match="outputs of MyNetwork are not finite"):
        evaluate(NEAR_FIELD, network.agent(), env_kwargs=get_small_options(NEAR_FIELD))


def test_starts_reach_the_search_head_of_a_network_that_also_takes_them():
    network = make_network("ia-conformer", Task(MuMimoConfig()), {"head": "search", "starts": 4})
    assert network.task.graph_options == {"starts": 4}


def test_n_step_transitions_stop_where_their_episode_ends():
    # Row 0 is truncated after three steps, and row 1 terminates after two.
    columns = {
        "reward": np.array([[1.0, 10], [2, 20], [4, 99]]),
        "terminated": np.array([[0, 0], [0, 1], [0, 1]], bool),
        "active": np.array([[1, 1], [1, 1], [1, 0]], bool),
        "choices": np.zeros((3, 2, 1)),
    }
    trajectory = Trajectory(None, {"index": np.arange(8).reshape(4, 2)}, columns)
    torch.manual_seed(0)
    samples = ReplayBuffer(SimpleNamespace(), [trajectory], 2, 0.5, "cpu").sample(64)
    fields = samples.rewards, samples.dones, samples.discounts
    indices = samples.observations["index"], samples.next_observations["index"]
    assert set(map(tuple, torch.column_stack([*indices, *fields]).tolist())) == {
        (0, 4, 2, 0, 0.25),
        (2, 6, 4, 0, 0.25),
        (4, 6, 4, 0, 0.5),
        (1, 5, 20, 1, 0.25),
        (3, 5, 20, 1, 0.5),
    }


def test_state_dependent_noise_on_a_ranking_has_no_common_part():
    task = MyNetwork.resolve_task(make_task(make_batch(NEAR_FIELD, 1, SYSTEMS[NEAR_FIELD])))
    tokens = make_example_tokens(task, 4)
    tokens.features[2:], tokens.eligible[:, 0] = tokens.features[:2], False
    exploration = SearchNoise(task, is_paired=True, is_state_dependent=True)
    exploration.start_round()
    noise, again = (exploration(0, tokens, (4, 1, task.nodes)) for _ in range(2))
    assert noise[..., 1:].all() and not noise[..., 0].any()
    torch.testing.assert_close(noise.sum(dim=2), torch.zeros(4, 1))
    torch.testing.assert_close(noise[:2], -again[2:])
