"""From an observation to an encoder's input, for each value of `policy.features`."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mumimo_agents.neural.inputs import count_steps_left
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Tokens

FEATURE_SETS = ("graph", "tokens")


def make_tokens(task: Task, inputs: Mapping[str, Tensor]) -> Tokens:
    """Convert a batch of observations. `NetworkAgent.read_inputs` adds the graph's keys."""
    if task.feature_set != "graph":
        return task.inputs.tokenize(inputs, task.config, task.layout.resources)
    features, edges = inputs["graph.features"], inputs.get("graph.edges")
    if task.row_per_episode:
        steps_left = count_steps_left(inputs["progress"], task.config)
        return Tokens(features, features[..., :0], inputs["graph.active"], None, steps_left, edges)
    resources = task.layout.resources
    tokens = task.inputs.tokenize(inputs, task.config, resources)
    if resources > 1:
        # A graph has a node for each user, or one for each user on each resource.
        features = features.unflatten(1, (-1, task.nodes)).expand(-1, resources, -1, -1)
        position = torch.linspace(-1, 1, resources, device=features.device)[:, None, None]
        features = torch.cat([features, position.expand_as(features[..., :1])], 3).flatten(0, 1)
        edges = None if edges is None else edges.repeat_interleave(resources, dim=0)
    return tokens._replace(features=features, edges=edges)


def make_example_tokens(task: Task, episodes: int) -> Tokens:
    """Return tokens of the task's shapes with fixed pseudo-random values."""
    generator = torch.Generator().manual_seed(0)
    shape = (episodes * task.rows_per_episode, task.nodes)
    lengths = (task.features, task.directions, task.config.num_antennas)
    features, direction, channel = (
        torch.randn(*shape, length, generator=generator, dtype=dtype)
        for length, dtype in zip(lengths, (torch.float32, torch.cfloat, torch.cfloat), strict=True)
    )
    eligible = torch.ones(shape, dtype=torch.bool)
    return Tokens(features, direction, eligible, channel, torch.ones(episodes, 1))
