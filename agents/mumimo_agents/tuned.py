"""Baselines' default parameters, which `benchmarks/tune.py` chose on validation episodes.

Each system keeps its own table, named by its `Profile.tuned`. The table is a JSON list of
`{"options": {...}, "values": {agent's tuned_as: {parameter: value}}}`, where `options` are those
that differed from the config's defaults. An entry with an `env` id is for that id's
config class and defaults. An agent takes the entry whose options are nearest.
"""

import dataclasses
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np

from mumimo_agents.agent import Agent
from mumimo_agents.scheme import Scheme
from mumimo_agents.systems import PROFILES, get_profile
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import Count, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError

_MAX_GROUP_SIZES = 16


class TunedAgent(Agent):
    """A heuristic whose hyperparameters take their stored values where they are None."""

    #: Each one's value where none is stored, and the candidates that tuning tries.
    hyperparameters: ClassVar[dict[str, tuple[float, Sequence[float]]]] = {}

    def tunable(self, config: SystemConfig) -> dict[str, Sequence[Any]]:
        """Return the candidates of each hyperparameter."""
        return {name: candidates for name, (_, candidates) in self.hyperparameters.items()}

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Resolve each hyperparameter into `values`."""
        super().reset(config, streams)
        self.values, stored = dict[str, float](), _find_nearest(self, config)[1]
        for name, (fallback, _) in self.hyperparameters.items():
            value = getattr(self, name)
            self.values[name] = stored.get(name, fallback) if value is None else value


@parameters
class SizedAgent(TunedAgent):
    """A heuristic that selects at most `size` users, on each resource."""

    #: None: the stored size, scaled to the array, or else the user limit.
    group_size: Count | None = None

    def tunable(self, config: SystemConfig) -> dict[str, Sequence[Any]]:
        """Add the group sizes. A large limit is covered evenly, and closely at the start."""
        limit = config.user_limit
        spread = np.linspace(0, limit, _MAX_GROUP_SIZES + 1)[1:].round().astype(int).tolist()
        sizes = sorted({*range(1, min(limit, 4) + 1), *spread} - {0})
        return super().tunable(config) | {"group_size": sizes}

    def reset(self, config: SystemConfig, streams: Streams) -> None:
        """Resolve `size`. A group that filled the limit where it was tuned fills it everywhere."""
        super().reset(config, streams)
        tuned_on, stored = _find_nearest(self, config)
        if self.group_size is not None:
            self.size = min(self.group_size, config.num_users)
        elif tuned_on and stored.get("group_size") not in (None, tuned_on.user_limit):
            scaled = round(stored["group_size"] * config.num_antennas / tuned_on.num_antennas)
            self.size = min(max(scaled, 1), config.user_limit)
        else:
            self.size = config.user_limit
        if self.size > config.user_limit:
            raise MumimoError(
                f"group_size={self.group_size} is above the limit of {config.user_limit} "
                "served users."
            )


def has_stored_values(scheme: Scheme, config: SystemConfig) -> bool:
    """Whether the scheme's defaults were tuned on this very config, its own options included.

    Parameters that are tuned together no longer suit each other once the user sets one.
    """
    agent = scheme.make_agent()
    tuned_on, _ = _find_nearest(agent, config)
    if not tuned_on or type(tuned_on) is not type(config) or _count_differences(tuned_on, config):
        return False
    return all(scheme.parameters.get(name) is None for name in agent.tunable(config))


def _find_nearest(agent: Agent, config: SystemConfig) -> tuple[SystemConfig | None, dict[str, Any]]:
    """The stored config most like this one, and the agent's values. The first wins a tie."""
    profile, name = get_profile(config), agent.tuned_as
    if profile.tuned is None or name is None:
        return None, {}
    config_type = next(kind for kind in type(config).__mro__ if PROFILES.get(kind) is profile)
    table = _read_table(profile.tuned, config_type)
    usable = [
        (c, values[name]) for c, values in table if name in values and isinstance(config, type(c))
    ]
    entries = [entry for entry in usable if type(entry[0]) is type(config)] or usable
    return min(entries, key=lambda entry: _count_differences(entry[0], config), default=(None, {}))


def _count_differences(tuned_on: SystemConfig, config: SystemConfig) -> int:
    names = (field.name for field in dataclasses.fields(tuned_on))
    return sum(getattr(tuned_on, name) != getattr(config, name) for name in names)


@cache
def _read_table(path: Path, config_type: type) -> list[tuple[SystemConfig, dict[str, Any]]]:
    return [
        (make_entry_config(row, config_type), row["values"])
        for row in json.loads(path.read_bytes())
    ]


def make_entry_config(entry: dict[str, Any], config_type: type[SystemConfig]) -> SystemConfig:
    """Return the config that an entry of the table of `config_type` was tuned on."""
    if "env" not in entry:
        return config_type(**entry["options"])
    options = gymnasium.spec(entry["env"]).kwargs | entry["options"]
    return resolve_component(options.pop("system"), {}, "system").configure(options)
