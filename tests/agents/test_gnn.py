"""The graph network: its arithmetic, its symmetries, and each system's graph."""

import tracemalloc

import numpy as np
import pytest
import torch

from doc_examples import find_code_blocks
from mumimo_agents.graphs import Nodes
from mumimo_agents.neural import Task
from mumimo_agents.neural.inputs import Inputs
from mumimo_agents.neural.policies import make_network
from mumimo_agents.neural.policies.gnn import Gnn
from mumimo_agents.systems.near_field import graph as near_field_graph
from mumimo_envs.arrays import as_complex, as_interleaved
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval import evaluate
from support import NEAR_FIELD, RAYLEIGH, get_small_options


def make_random_gnn(batch, **options):
    space = batch.single_observation_space
    torch.manual_seed(0)
    inputs = Inputs.of(batch.config, space)
    network = Gnn(Task(batch.config, inputs=inputs), **options)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return network


def run_episode(network, batch, steps, seed=0):
    """The agent, its actions and the last observation."""
    agent, actions = network.agent(), []
    observation, _ = batch.reset(seed=seed)
    agent.attach(batch.config, batch.single_observation_space, batch.single_action_space)
    agent.reset(batch.config, Streams.of([Episode(0)] * batch.num_envs, "agent"))
    for _ in range(steps):
        actions.append(agent.decide(observation))
        observation, reward, _, _, info = batch.step(actions[-1])
        agent.observe(observation, reward, batch.system.visible(info))
        assert not info["violation"].any()
    return agent, np.array(actions), observation


def export_weights(network):
    return {name.partition(".")[2]: v.numpy() for name, v in network.state_dict().items()}


def run_node_by_node(w, x, edges, active):
    hidden = [np.tanh(w["input"] @ column + w["input_bias"][:, 0]) for column in x.T]
    for layer in range(2):
        mean = np.mean([h for h, counts in zip(hidden, active, strict=True) if counts], axis=0)
        hidden = [
            np.tanh(
                w[f"own_{layer}"] @ state
                + w[f"mean_{layer}"] @ mean
                + w[f"edges_{layer}"] @ sum(edges[j, i] * h for j, h in enumerate(hidden))
                + w[f"bias_{layer}"][:, 0]
            )
            for i, state in enumerate(hidden)
        ]
    return w["output"] @ np.array(hidden).T + w["output_direct"] @ x + w["output_bias"]


def test_numpy_torch_and_a_population_agree_with_a_plain_version():
    network = make_random_gnn(
        make_batch(RAYLEIGH, 1, get_small_options(RAYLEIGH, num_users=5)), layers=2
    )
    rng, weights = np.random.default_rng(0), export_weights(network)
    x = rng.normal(size=(3, weights["input"].shape[1], 5)).astype(np.float32)
    edges, active = rng.random((3, 5, 5), dtype=np.float32), rng.random((3, 5)) < 0.7
    expected = np.array(
        [run_node_by_node(weights, *row) for row in zip(x, edges, active, strict=True)]
    )
    outputs = network.compute_numpy_outputs(weights, Nodes(x, edges, active))
    assert outputs == pytest.approx(expected, abs=1e-5)
    inputs = Nodes(x, edges, active).as_observation("graph.") | {"progress": np.zeros((3, 1))}
    outputs = network.compute_outputs(network.read_tokens(inputs))
    assert outputs.numpy(force=True) == pytest.approx(expected, abs=1e-5)
    outputs.sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())

    population = {name: np.stack([0 * w, w, -w]) for name, w in weights.items()}
    members = network.compute_numpy_outputs(population, Nodes(x, edges, active))
    assert not members[0].any()
    assert members[1] == pytest.approx(expected[1], abs=1e-5)


def test_mu_mimo_edges_are_the_channels_correlations():
    batch = make_batch("RayDopplerMUMIMO-v0", 2, {"num_users": 7, "num_antennas": 3})
    agent, _, observation = run_episode(make_random_gnn(batch), batch, 3)
    features, edges, _ = agent.graph.read(observation)
    channel = as_complex(observation["channel"]).astype(complex)
    norm = np.linalg.norm(channel, axis=2)
    unit = channel / norm[..., None]
    correlation = np.abs(unit @ unit.conj().swapaxes(1, 2)) ** 2 * (1 - np.eye(7))
    assert edges == pytest.approx(correlation / correlation.sum(axis=1, keepdims=True), abs=1e-5)
    named = dict(zip(agent.graph.features, features.swapaxes(0, 1), strict=True))
    level = np.log1p(norm**2)
    x = observation["average_rate"] / observation["average_rate"].mean(axis=1, keepdims=True)
    assert named["level"] == pytest.approx((level - level.mean(axis=1)[:, None]) / 2, abs=1e-4)
    assert named["log_share"] == pytest.approx(np.log(x + 0.1), abs=1e-4)
    assert named["unfairness"][:, 0] == pytest.approx(np.log((x**2).mean(axis=1)), abs=1e-4)
    assert named["crowding"] == pytest.approx(np.log(correlation.sum(1) * 3 / 7 + 0.1), abs=1e-4)


def test_renumbering_users_and_turning_their_phases_changes_no_output():
    batch = make_batch(RAYLEIGH, 2, get_small_options(RAYLEIGH))
    agent, _, observation = run_episode(make_random_gnn(batch), batch, 3)
    rng, users = np.random.default_rng(0), batch.config.num_users
    order, phases = rng.permutation(users), np.exp(2j * np.pi * rng.random((users, 1)))
    moved = {k: v[:, order] if v.shape[1] == users else v for k, v in observation.items()}
    moved["channel"] = as_interleaved(as_complex(moved["channel"]) * phases)

    def outputs(observed):
        agent.graph.reset(batch.config, 2)
        return agent.network.compute_numpy_outputs(agent.weights, agent.graph.read(observed))

    assert outputs(moved) == pytest.approx(outputs(observation)[..., order], abs=1e-4)


@pytest.mark.parametrize("scale", [0, 1e-15, 1e12])
def test_silent_and_extreme_channels_give_finite_nodes(scale):
    batch = make_batch(RAYLEIGH, 1, get_small_options(RAYLEIGH))
    agent, _, observation = run_episode(make_random_gnn(batch), batch, 1)
    observation["channel"][:, :2] *= scale
    features, edges, _ = agent.graph.read(observation)
    assert np.isfinite(features).all()
    assert np.isfinite(edges).all()


def test_an_episode_is_run_alike_alone_in_a_batch_and_after_another(env_id):
    alone, together = (make_batch(env_id, rows, get_small_options(env_id)) for rows in (1, 3))
    network = make_random_gnn(alone)
    network.head_parameters.output_direct.data /= (
        10  # Or a graph of many features may serve nobody.
    )
    agent, actions, _ = run_episode(network, together, 5, seed=4)
    assert actions.any()
    network.agent = lambda: agent  # Its memory of the first episodes must be gone.
    np.testing.assert_array_equal(run_episode(network, alone, 5, seed=6)[1][:, 0], actions[:, 2])


@pytest.mark.parametrize("users", [1, 2, 30])
def test_one_set_of_weights_fits_any_size(users):
    network = make_random_gnn(make_batch(RAYLEIGH, 1, get_small_options(RAYLEIGH)))
    batch = make_batch(RAYLEIGH, 2, {"num_users": users, "num_antennas": 3})
    assert run_episode(network, batch, 2)[1].any(axis=2).all()


def test_the_near_field_graph_counts_services_and_names_one_newcomer():
    batch = make_batch(
        NEAR_FIELD, 2, get_small_options(NEAR_FIELD) | {"num_users": 6, "max_scheduled": 2}
    )
    graph = make_random_gnn(batch).task.make_graph()
    graph.reset(batch.config, 2)
    batch.reset(seed=0)
    for served in ([0, 2], [0, 2], [0, 3]):
        observation, *_ = batch.step(np.tile(np.isin(range(6), served), (2, 1)))
        named = dict(zip(graph.features, graph.read(observation).features[0], strict=True))
    assert named["next_unheard"].nonzero()[0].tolist() == [1]
    assert (named["served_share"] + 1) / 2 * 3 == pytest.approx([3, 0, 2, 1, 0, 0], abs=1e-5)


def test_the_declared_memory_covers_a_decision():
    batch = make_batch(RAYLEIGH, 4, {"num_users": 150, "num_antennas": 8})
    agent, _, observation = run_episode(make_random_gnn(batch), batch, 1)
    tracemalloc.start()
    agent.graph.reset(batch.config, 4)
    agent.act(observation)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < agent.memory_bytes(batch.config, 4) < 4 * peak


def test_an_unknown_option_is_named():
    with pytest.raises(MumimoError, match="widht"):
        make_network("gnn", Task(MuMimoConfig()), {"widht": 4})


def test_the_pretrained_weights_for_mrc_are_level_with_jain_search():
    options = {"num_users": 12, "num_antennas": 4, "horizon": 200, "beamformer": "mrc"}
    rule, network, hurried = (
        evaluate(RAYLEIGH, name, episodes=8, env_kwargs=options, agent_kwargs=more)["reward"].mean
        for name, more in [("jain-search", {}), ("gnn", {}), ("gnn", {"starts": 1, "swaps": False})]
    )
    assert network > 0.99 * rule
    assert hurried < network


def test_the_pretrained_weights_run_outside_their_range_only_by_name():
    options = {"num_users": 3, "horizon": 100}
    with pytest.raises(MumimoError, match=r"num_users=3.*gnn\.weights=nulling"):
        evaluate(RAYLEIGH, "gnn", episodes=1, env_kwargs=options)
    named = {"weights": "mu-mimo"}
    assert (
        evaluate(RAYLEIGH, "gnn", episodes=1, env_kwargs=options, agent_kwargs=named)["reward"].mean
        > 0
    )


def test_the_manuals_graph_runs(monkeypatch):
    names = {}
    exec(find_code_blocks("reference/gnn", "python")[0], names)
    monkeypatch.setattr(near_field_graph, "NearFieldGraph", names["MyGraph"])
    batch = make_batch(NEAR_FIELD, 2, get_small_options(NEAR_FIELD))
    agent, actions, _ = run_episode(make_random_gnn(batch), batch, 3)
    assert agent.graph.features[:2] == ("log_average", "served_last")
    assert (actions.sum(axis=2) == batch.config.user_limit).all()
