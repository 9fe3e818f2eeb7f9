"""Helpers for the tests of networks."""

import torch

from mumimo_agents.neural.policies import make_network


def make_perturbed_network(policy, task, noise=0.05, **options):
    """A network whose zero-initialised layers take part too."""
    torch.manual_seed(0)
    network = make_network(policy, task, options)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += noise * torch.randn_like(parameter)
    return network


@torch.no_grad()
def sample_group(network, tokens, sample_count=1, greedy=False):
    encoded = network.compute_embeddings(tokens)
    return network.head_distribution.sample_group(
        encoded, tokens, network.task, sample_count, greedy
    )


def score_group(network, tokens, indices):
    return network.head_distribution.score_group(
        network.compute_embeddings(tokens), tokens, network.task, indices
    )


def choose_action(network, observation):
    return network.task.layout.to_action(network.choose(observation))
