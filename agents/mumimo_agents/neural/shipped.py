"""Pretrained weights. They run only where they were measured to be good."""

import dataclasses
import json
import os
import shlex
import subprocess
import tomllib
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from mumimo_agents.agent import UnmeasuredError
from mumimo_agents.neural.network import Network
from mumimo_agents.neural.stored import StoredNetwork, load_network
from mumimo_agents.runs.weights_file import Weights, read_weights
from mumimo_agents.systems import PROFILES
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.json_data import as_json, serialize_fields
from mumimo_envs.core.options import get_field_defaults
from mumimo_envs.core.registration import list_env_ids
from mumimo_envs.errors import make_unknown_name_error


@dataclasses.dataclass(frozen=True)
class Between:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"from {self.low:g} to {self.high:g}"


class _Anything:
    def __contains__(self, value: object) -> bool:
        return True


#: For an option that cannot change how good the weights are.
ANY = _Anything()
#: The values of each option: a `Between`, a list or `ANY`. The rest must be as in training.
Range = Mapping[str, Container[Any]]


class Shipped(StoredNetwork):
    """Takes the first weights that have a measured range that holds the configuration.

    Args:
        weights: The name of weights to use even outside their ranges. None: choose by the options.
        **policy_options: The `policy.` settings, such as `starts`.
    """

    #: The network's name. Its files are `folder`/`policy`-`name`.safetensors.
    policy: str
    folder: Path
    #: The ranges on which each set of weights, by its name, was measured to be good.
    measured: Mapping[str, Sequence[Range]]

    def __init__(self, weights: str | None = None, **policy_options: Any) -> None:
        if weights is not None and weights not in list(self.measured):
            raise make_unknown_name_error(f"weights of {self.policy}", weights, self.measured)
        self.weights, self._policy_options = weights, policy_options
        self._files: dict[str, Weights] = {}

    def get_path(self, name: str) -> Path:
        """Return the file of the weights with this name.

        Args:
            name: A key of `measured`.
        """
        return self.folder / f"{self.policy}-{name}.safetensors"

    def load(self, config: SystemConfig) -> Network:
        """The named weights, or those that were measured on this configuration."""
        name = self.weights or self.choose(config)
        return load_network(
            self.get_path(name), config, None, self._read(name), **self._policy_options
        )

    def choose(self, config: SystemConfig) -> str:
        """The name of the weights for `config`. If there are none, the error says what to do."""
        # An option that is newer than some weights had its default when they were trained.
        options, defaults = serialize_fields(config), as_json(get_field_defaults(config))
        misses = []
        for name, ranges in self.measured.items():
            trained = defaults | self._read(name)[1]["options"]
            for bounds in ranges:
                allowed = {key: bounds.get(key, [trained.get(key)]) for key in options}
                outside = {k: values for k, values in allowed.items() if options[k] not in values}
                if not outside:
                    return name
                misses.append((name, outside))
        name, outside = min(misses, key=lambda miss: len(miss[1]))
        key, values = next(iter(outside.items()))
        good = " or ".join(map(str, values)) if isinstance(values, list | tuple) else values
        raise UnmeasuredError(
            f"The pretrained {self.policy} was not measured to be good with "
            f"{key}={options[key]}: its nearest range has {key} {good}. To run it anyway, name "
            f"its weights, as in --set {self.policy}.weights={name}. Or train your own, and pass "
            f"its directory as the agent: {_format_training_command(self.policy, config)}"
        )

    def _read(self, name: str) -> Weights:
        if name not in self._files:
            self._files[name] = read_weights(self.get_path(name))
        return self._files[name]


class Pretrained(Shipped):
    """A pretrained network, with the weights whose measured range holds the configuration.

    A system lists the weights and their ranges in the file that `Profile.weights` names.
    """

    def __init__(
        self, profile: str, policy: str, weights: str | None = None, **policy_options: Any
    ) -> None:
        table = {entry.name: entry.weights for entry in PROFILES.values()}[profile]
        assert table is not None
        self.policy, self.folder = policy, table.with_name("weights")
        self.measured = {
            name: [{key: _parse_values(v) for key, v in entry.items()} for entry in ranges]
            for name, ranges in tomllib.loads(table.read_text("utf-8"))[policy].items()
        }
        super().__init__(weights, **policy_options)


def _parse_values(values: Any) -> Container[Any]:
    """Convert `{ min = 1, max = 2 }` or `"any"`. A list stays as it is."""
    if isinstance(values, dict):
        return Between(values["min"], values["max"])
    return ANY if values == "any" else values


def _format_training_command(policy: str, config: SystemConfig) -> str:
    """On the registered environment that reaches `config` with the fewest settings."""
    commands = []
    for env_id in list_env_ids():
        keywords = dict(gymnasium.spec(env_id).kwargs)
        if resolve_component(keywords.pop("system"), {}, "system").config_type is type(config):
            defaults = as_json(get_field_defaults(config)) | as_json(keywords)
            settings = [
                f"{key}={value if isinstance(value, str) else json.dumps(value)}"
                for key, value in config.recover_keywords(serialize_fields(config)).items()
                if key not in defaults or value != defaults[key]
            ]
            flags = ["--set", *settings] if settings else []
            commands.append(["mumimo-train", env_id, "--policy", policy, *flags])
    command = min(commands, key=len, default=["mumimo-train", "YOUR_ID", "--policy", policy])
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
