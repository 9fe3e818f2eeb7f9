"""`graph-conformer` against a node-by-node version, and its symmetries."""

import numpy as np
import pytest
import torch

from mumimo_agents.graphs import Nodes
from mumimo_agents.neural import Task
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval.scoring.episodes import run_episodes
from network_support import make_perturbed_network
from support import NEAR_FIELD, get_small_options

HEADS, LAYERS, WIDTH, USERS = 2, 2, 6, 5


def normalize(x):
    return x / np.sqrt(np.mean(x**2) + 1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish(x):
    return x * sigmoid(x)


def run_block(w, states, edges, active):
    states = [x + w["first_out"] @ swish(w["first_in"] @ normalize(x)) / 2 for x in states]
    keys = np.array([normalize(x) for x in states])
    for i, key in enumerate(keys):
        query, attended = w["query"] @ key, []
        for head, channels in enumerate(np.split(np.arange(WIDTH), HEADS)):
            scores = keys[:, channels] @ query[channels] / np.sqrt(len(channels))
            shares = np.exp(scores + w["edge_bias"].ravel()[head] * USERS * edges[:, i]) * active
            attended += list(shares @ keys[:, channels] / shares.sum())
        states[i] = states[i] + w["mix"] @ attended
    gated = [w["signal"] @ normalize(x) * sigmoid(w["gate"] @ normalize(x)) for x in states]
    for i, own in enumerate(gated):
        neighbours = sum(edges[j, i] * other for j, other in enumerate(gated))
        convolved = w["own_tap"][:, 0] * own + w["edge_tap"][:, 0] * neighbours
        states[i] = states[i] + w["convolution_out"] @ swish(convolved)
    return [
        normalize(x + w["second_out"] @ swish(w["second_in"] @ normalize(x)) / 2) for x in states
    ]


def run_node_by_node(weights, features, edges, active):
    states = [weights["input"] @ x + weights["input_bias"][:, 0] for x in features.T]
    for layer in range(LAYERS):
        block = {name.removesuffix(f"_{layer}"): values for name, values in weights.items()}
        states = run_block(block, states, edges, active)
    direct = weights["output_direct"] @ features + weights["output_bias"]
    return weights["output"] @ np.array(states).T + direct


@pytest.fixture(scope="module")
def network():
    task = Task(MuMimoConfig(num_users=USERS))
    sizes = {"width": WIDTH, "heads": HEADS, "layers": LAYERS}
    return make_perturbed_network("graph-conformer", task, noise=0.3, **sizes)


@pytest.fixture(scope="module")
def nodes(network):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3, network.task.features, USERS)).astype(np.float32)
    active = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]], bool)
    return Nodes(features, rng.random((3, USERS, USERS), dtype=np.float32), active)


def compute_torch_outputs(network, nodes):
    inputs = nodes.as_observation("graph.") | {"progress": np.zeros((3, 1))}
    return network.compute_outputs(network.read_tokens(inputs))


def test_numpy_torch_and_a_population_agree_with_a_plain_version(network, nodes):
    weights = {name.partition(".")[2]: v.numpy() for name, v in network.state_dict().items()}
    expected = np.array([run_node_by_node(weights, *row) for row in zip(*nodes, strict=True)])
    outputs = network.compute_numpy_outputs(weights, nodes)
    assert outputs.dtype == np.float32
    assert outputs == pytest.approx(expected, abs=1e-4)
    alone = network.compute_numpy_outputs(weights, Nodes(*(values[1:2] for values in nodes)))
    np.testing.assert_array_equal(alone, outputs[1:2])
    outputs = compute_torch_outputs(network, nodes)
    assert outputs.numpy(force=True) == pytest.approx(expected, abs=1e-4)
    outputs.sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())

    population = {name: np.stack([w / 2, w, -w]) for name, w in weights.items()}
    for row, outputs in enumerate(network.compute_numpy_outputs(population, nodes)):
        member = {name: values[row] for name, values in population.items()}
        expected = run_node_by_node(member, *(values[row] for values in nodes))
        assert outputs == pytest.approx(expected, abs=1e-4)


def test_outputs_do_not_depend_on_the_order_of_users(network, nodes):
    order, (features, edges, active) = [3, 0, 4, 1, 2], nodes
    permuted = Nodes(features[..., order], edges[:, order][..., order], active[:, order])
    torch.testing.assert_close(
        compute_torch_outputs(network, permuted), compute_torch_outputs(network, nodes)[..., order]
    )


def test_rounding_in_torch_does_not_break_ties_between_users():
    batch = make_batch(NEAR_FIELD, 3, get_small_options(NEAR_FIELD, num_users=9))
    agent = NetworkAgent(make_perturbed_network("graph-conformer", Task(batch.config)))
    agent.choose = lambda inputs: 1 + 2e-7 * np.random.default_rng(0).normal(size=(3, 1, 9))
    step = next(run_episodes(batch, agent, [Episode(seed) for seed in range(3)]))
    assert (step.info["scheduled"] == (np.arange(9) < batch.config.user_limit)).all()


@pytest.mark.parametrize("policy", ["gnn", "graph-conformer"])
def test_outputs_that_are_not_finite_are_refused_in_numpy_too(policy):
    batch = make_batch(NEAR_FIELD, 1, get_small_options(NEAR_FIELD))
    network = make_perturbed_network(policy, Task(batch.config))
    network.head_parameters.output_bias.data.fill_(np.nan)
    with pytest.raises(MumimoError, match="not finite"):
        next(run_episodes(batch, network.agent(), [Episode(0)]))
