"""Running a different set of weights in each row of a batch, for evolution strategies."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from mumimo_agents.neural import Network
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_agents.neural.portable import NumpyAgent, has_numpy_export
from mumimo_envs.arrays import Array, Arrays


def make_population_agent(
    network: Network, members: Mapping[str, Tensor], **task_overrides: Any
) -> NetworkAgent:
    """Return an agent whose row i runs `network` with the parameters `members[name][i]`."""
    agent_type = NumpyAgent if has_numpy_export(network) else _TorchPopulation
    agent = agent_type(network, **task_overrides)
    agent.members = members
    return agent


class _Caller(nn.Module):
    """`functional_call` runs only `forward`, and this makes that any method of the network."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(*arguments)


class _TorchPopulation(NetworkAgent):
    network: Network
    members: Mapping[str, Tensor]
    _can_vectorize = True

    @torch.no_grad()
    def choose(self, inputs: Arrays) -> Array:
        if self.task.head == "search" and self._can_vectorize:
            try:
                return self._choose_vectorized(inputs)
            except RuntimeError:  # vmap refuses nn.LSTM, and branches that depend on the data.
                self._can_vectorize = False
        layout, choices = self.task.layout, []
        samples = self.streams.uniform(1, layout.resources, layout.users)
        for row in range(self.streams.rows):
            member = {name: values[row] for name, values in self.members.items()}
            row_inputs = {key: values[row : row + 1] for key, values in inputs.items()}
            row_samples = samples[row] if self.network.sample else None
            choices.append(self._call(member, self.network.choose, row_inputs, row_samples))
        return np.concatenate(choices)

    def _choose_vectorized(self, inputs: Arrays) -> Array:
        tokens = self.network.read_tokens(inputs)
        fields = {
            name: values.unflatten(0, (self.streams.rows, len(values) // self.streams.rows))
            for name, values in tokens._asdict().items()
            if values is not None
        }

        def run_member(member: Mapping[str, Tensor], fields: dict[str, Tensor]) -> Tensor:
            return self._call(member, self.network.compute_outputs, tokens._replace(**fields))[0]

        with sdpa_kernel(SDPBackend.MATH):  # The fused kernel has no batching rule.
            return torch.vmap(run_member)(self.members, fields).numpy()

    def _call(self, member: Mapping[str, Tensor], *arguments: Any) -> Any:
        parameters = {f"network.{name}": values for name, values in member.items()}
        return functional_call(_Caller(self.network), parameters, arguments)
