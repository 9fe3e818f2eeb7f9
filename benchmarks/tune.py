"""Tune the baselines' defaults on validation episodes, and rewrite each system's `tuned.json`.

Run `python benchmarks/tune.py`, or name some agents as the tables do. It searches as `compare`
does, for each agent under each set of options that a table lists. An entry's `also_under` lists
further changes to those options that its values must suit too. `--env ID` tunes only the entry at
that id's defaults.
"""

import argparse
import json
import sys
from typing import Any, NamedTuple

import gymnasium

from mumimo_agents import get_schemes
from mumimo_agents.systems import PROFILES
from mumimo_agents.tuned import make_entry_config
from mumimo_envs import list_env_ids
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.system import System
from mumimo_eval.runtime.files import write_json
from mumimo_eval.runtime.jobs import Runner
from mumimo_eval.scoring.tuning import tune_for_scoring


class Search(NamedTuple):
    """An agent to tune, for its mean score over `conditions`."""

    env_id: str
    agent: str
    conditions: list[dict[str, Any]]
    episodes: int
    seed: int = 0


def find_environment(config_type: type) -> tuple[str, System]:
    """The first registered environment with this config class."""
    systems = {
        e: resolve_component(gymnasium.spec(e).kwargs["system"], {}, "system")
        for e in list_env_ids()
    }
    return next((e, system) for e, system in systems.items() if system.config_type is config_type)


def find_entry_scheme(tuned_as: str, system: System, config: SystemConfig) -> str:
    """The scheme that an entry is reported in: of those that fit, the one that brings most."""
    fitting = {
        name: len(scheme.options)
        for name, scheme in get_schemes(system).items()
        if resolve_component(scheme.agent, {}, "agent").tuned_as == tuned_as
        and all(getattr(config, key) == value for key, value in scheme.options.items())
        and not scheme.tunable_options
    }
    return max(fitting, key=fitting.__getitem__, default=tuned_as)


def tune_values(search: Search) -> dict[str, Any]:
    """The tuned parameters. A scheme keeps its own options' defaults, so those are only printed."""
    env_id, agent, conditions, episodes, seed = search
    scored = (episodes, seed, "test")
    chosen = tune_for_scoring(env_id, agent, conditions, True, episodes, scored) or {}
    print(env_id, agent, conditions[0], chosen, flush=True)
    return chosen


def main() -> None:
    """Run every search, and write a system's table only if all of its searches succeed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", help="default: all")
    parser.add_argument("--env", help="default: every entry of every table")
    parser.add_argument("--episodes", type=int, default=32, help="default: %(default)s")
    parser.add_argument("--horizon", type=int, help="default: the environment's")
    parser.add_argument("--workers", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    selected_config = arguments.env and system_and_config(arguments.env, {})[1]
    cut = {"horizon": arguments.horizon} if arguments.horizon else {}
    for config_type, profile in PROFILES.items():
        if profile.tuned is None:
            continue
        table, (env_id, system) = (
            json.loads(profile.tuned.read_bytes()),
            find_environment(config_type),
        )
        jobs = {
            (index, name): Search(
                entry.get("env", env_id),
                find_entry_scheme(name, system, make_entry_config(entry, config_type)),
                [entry["options"] | more | cut for more in [{}, *entry.get("also_under", ())]],
                arguments.episodes,
            )
            for index, entry in enumerate(table)
            if selected_config in (None, make_entry_config(entry, config_type))
            for name, values in entry["values"].items()
            if values and name in (arguments.agents or [name])
        }
        with Runner(arguments.workers) as runner:
            ends = list(runner.run(tune_values, jobs, progress=profile.name))
        for end in ends:
            if end.error:
                sys.exit(f"{jobs[end.key]}: {end.error}\n{end.details}")
            index, name = end.key
            values = table[index]["values"][name]
            values |= {key: value for key, value in end.value.items() if key in values}
        if jobs:
            write_json(profile.tuned, table)
            print(f"Wrote {profile.tuned}.")


if __name__ == "__main__":
    main()
