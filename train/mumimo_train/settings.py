"""Everything that defines a training run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from mumimo_agents.neural import Inputs, Network, Task
from mumimo_agents.neural.policies import make_network
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.make import Environment, resolve_env_id
from mumimo_envs.core.options import Count, options


@options
class Training:
    """The `train.*` settings of every learner. Each adds its own in a subclass.

    Tuned values belong in `presets/defaults.toml` or a system's `training.toml`. A new field's
    default must leave training as it was, because stored runs resume with it.
    """

    #: Environment steps, summed over the parallel environments.
    steps: Annotated[int, Field(ge=1)] = 500_000
    #: Parallel environments, shared between the variants of a mix.
    num_envs: Annotated[int, Field(ge=1, le=65_536)] = 32
    #: How often the network is scored, at most once a round.
    validations: Count = 8
    #: Episodes in each validation.
    validation_episodes: Count = 8
    #: Agents that are scored beside the network, as `pf,sus` or `[]`. None: the system's.
    baselines: tuple[str, ...] | str | None = None
    #: Where torch runs.
    device: Literal["cpu", "cuda"] = "cpu"
    #: Torch's threads. One is as fast as two for networks this small.
    threads: Annotated[int, Field(ge=1, le=256)] = 1


@dataclass(frozen=True)
class Run:
    """A run, with its presets applied."""

    env: Environment
    #: Each is a name, `module:Class` or class.
    algo: Any
    policy: Any
    seed: int
    #: An instance of the learner's `settings_type`.
    training: Any
    options: dict[str, Any] = field(default_factory=dict)
    policy_options: dict[str, Any] = field(default_factory=dict)
    #: Overrides of `options` to train on together. Empty: `options` alone.
    mix: list[dict[str, Any]] = field(default_factory=list)
    #: What the network reads. Build it for `Task(config, inputs=run.inputs)`.
    inputs: Inputs = field(default_factory=Inputs)

    @property
    def env_id(self) -> str:
        """The environment's name in tables and files."""
        return resolve_env_id(self.env)

    def variants(self) -> list[dict[str, Any]]:
        """The options of each environment that the run trains and validates on."""
        return [self.options | overrides for overrides in self.mix or [{}]]

    def make_network(self, config: SystemConfig, **task_fields: Any) -> Network:
        """Build the policy for `config`, with fresh weights."""
        task = Task(config, inputs=self.inputs, **task_fields)
        return make_network(self.policy, task, self.policy_options)

    def can_share_weights(self, configs: Iterable[SystemConfig], **task_fields: Any) -> bool:
        """Whether one set of the policy's weights fits all `configs`."""
        with torch.random.fork_rng(devices=[]):  # These networks must not use up the run's draws.
            states = [self.make_network(config, **task_fields).state_dict() for config in configs]
        return len({tuple(tensor.shape for tensor in state.values()) for state in states}) == 1


def transform_mix(
    options: dict[str, Any],
    mix: list[dict[str, Any]],
    transform: Callable[[dict[str, Any]], dict[str, Any]],
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The `options` and `mix` whose variants are the `transform` of the present variants."""
    base = transform(options)
    return base, [
        overrides
        | {
            key: value
            for key, value in transform(options | overrides).items()
            if key in overrides or value is not base.get(key)
        }
        for overrides in mix
    ]
