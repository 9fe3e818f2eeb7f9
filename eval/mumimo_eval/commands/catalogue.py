"""List the environments and their options, the agents, and the replaceable parts."""

import argparse
import dataclasses
import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_args

import gymnasium
from rich import box
from rich.table import Column, Table

from mumimo_agents import get_schemes
from mumimo_agents.systems import get_profile
from mumimo_envs import list_env_ids
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.options import NOT_APPLICABLE, get_field_defaults
from mumimo_eval.runtime.terminal import make_console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are no flags.

    Args:
        parser: The command's parser.
    """


def run(arguments: argparse.Namespace) -> None:
    """Print three tables.

    Args:
        arguments: The parsed command line.
    """
    environments = []
    agents: dict[tuple[str, str, str], dict[str, None]] = {}
    components: dict[tuple[str, str, str], dict[str, None]] = {}
    for env_id in list_env_ids():
        overrides = dict(gymnasium.spec(env_id).kwargs)
        system = resolve_component(overrides.pop("system"), {}, "system")
        home = {get_profile(system.config_type).name: None}
        environments.append((env_id, _format_defaults(system.config_type, overrides)))
        for name, scheme in get_schemes(system).items():
            agent = resolve_component(scheme.agent, {}, "agent")
            notes = [
                _format_defaults(agent, {}),
                *(f"overrides {k}={v}" for k, v in scheme.options.items()),
            ]
            notes += [f"needs {key}" for key in getattr(agent, "needs", ()) if not scheme.options]
            entry = (name, _get_summary(agent), "; ".join(filter(None, notes)))
            agents.setdefault(entry, {}).update(home)
        for option, choices in system.parts.items():
            for name in choices:
                component, keys = resolve_component(name, choices, option), ()
                with suppress(AttributeError, TypeError):  # It adds none, or needs arguments.
                    keys = component().observation_spaces(system.config_type(**overrides))
                entry = (f"{option} {name}", _get_summary(component), ", ".join(keys))
                components.setdefault(entry, {}).update(home)
    _print(("environment", "options and defaults"), environments)
    for first, last, entries in (
        ("agent", "parameters; what it overrides or needs", agents),
        ("component", "adds to the observation", components),
    ):
        rows = ((name, ", ".join(homes), *rest) for (name, *rest), homes in entries.items())
        _print((first, "serves", "what it does", last), rows)


def _print(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    columns = (Column(text, overflow="fold", no_wrap=text == headings[0]) for text in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    make_console().print(table)


def _get_summary(cls: type) -> str:
    return (inspect.getdoc(cls) or "").partition("\n")[0].replace("`", "")


def _format_defaults(cls: type, overrides: dict[str, Any]) -> str:
    if not dataclasses.is_dataclass(cls):
        return ""
    names = [f.name for f in dataclasses.fields(cls) if NOT_APPLICABLE not in get_args(f.type)]
    values = get_field_defaults(cls) | overrides
    return " ".join(f"{k}={str(values.get(k, '(required)')).replace(' ', '')}" for k in names)
