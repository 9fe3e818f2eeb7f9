"""A scheme: an agent, its parameters, and the environment options that it overrides."""

import copy
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from mumimo_agents.adapters import FunctionAgent, ObjectAgent
from mumimo_agents.agent import Agent
from mumimo_envs.core.components import format_component, resolve_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import build, validate_booleans
from mumimo_envs.errors import MumimoError, make_unknown_name_error


@dataclass(frozen=True)
class Scheme:
    """For example `Scheme("ea-ucb", options={"beam_training": MyTrainer})`."""

    #: A registered name, run directory, `module:object`, class, object, function or SB3 model.
    agent: Any
    #: The agent's keywords.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    #: Environment options, out of the system's `scheme_options`.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Options that tuning may choose, each with its candidates. The first is the default. A name
    #: such as "beam_training_options.stride" stands for one key of an option that is a table.
    tunable_options: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def with_settings(
        self, settings: Mapping[str, Any], option_names: Collection[str] = ()
    ) -> Self:
        """This scheme with more settings. All but `option_names` are the agent's parameters.

        `find_scheme` knows the system, and moves any parameter that is one of its scheme options.

        Args:
            settings: Parameters and options by name.
            option_names: Those names that are options of the environment.
        """
        options = {k: v for k, v in settings.items() if k.partition(".")[0] in option_names}
        parameters = {key: value for key, value in settings.items() if key not in options}
        return replace(
            self, parameters={**self.parameters, **parameters}, options=self._merge_options(options)
        )

    def tunable(
        self, config: SystemConfig | None, given: Mapping[str, Any] | None = None
    ) -> dict[str, list[Any]]:
        """The candidates of each parameter and option that is open to tuning.

        Whatever the scheme, or the environment options `given`, already set is left out.

        Args:
            config: The environment's options.
            given: Options that are already set.
        """
        is_class = inspect.isclass(resolve_component(self.agent, {}, "agent"))
        declared = self.make_agent().tunable(config) if is_class else {}
        parameters = {k: v for k, v in declared.items() if self.parameters.get(k) is None}
        options = self._open_options(self._merge_options(given or {}))
        return {name: list(values) for name, values in (parameters | options).items()}

    def env_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` and the scheme's own options together. They must not conflict."""
        options = self._merge_options(given)
        options |= {name: values[0] for name, values in self._open_options(options).items()}
        for name in [name for name in options if "." in name]:
            table, _, key = name.partition(".")
            options[table] = {**options.get(table, {}), key: options.pop(name)}
        return options

    def _open_options(self, options: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
        """The tunable options that `options` leave unset."""
        tables = {table: keys for table, keys in options.items() if isinstance(keys, Mapping)}
        taken = {*options, *(f"{table}.{key}" for table in tables for key in tables[table])}
        return {name: values for name, values in self.tunable_options.items() if name not in taken}

    def _merge_options(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        for key, value in self.options.items():
            if key in overrides and not is_same_option(overrides[key], value):
                raise MumimoError(
                    f"This scheme sets {key}={value!r}, which conflicts with {overrides[key]!r}. "
                    f"Set {key} for the other agents only, as LABEL.{key}, or use the scheme's "
                    "scheduler on its own."
                )
        return {**self.options, **overrides}

    def make_agent(self) -> Agent:
        """A fresh agent from a scheme that `find_scheme` has resolved."""
        component = resolve_component(self.agent, {}, "agent")
        if inspect.isclass(component):
            component = build(component, self.parameters, "agent parameter")
        elif inspect.isfunction(component) and self.parameters:
            accepted = list(inspect.signature(component).parameters)[1:]
            for name in self.parameters:
                if name not in accepted:
                    raise make_unknown_name_error("agent parameter", name, accepted)
            validate_booleans(component, self.parameters, "agent parameter")
            component = partial(component, **self.parameters)
        elif self.parameters:
            raise MumimoError("An agent that is already built takes no parameters. Pass its class.")
        elif hasattr(component, "act"):
            component = copy.deepcopy(component)
        if hasattr(component, "get_vec_normalize_env"):  # A model of SB3 or sb3-contrib.
            from mumimo_agents.sb3_model import Sb3ModelAgent  # Loads torch.

            return Sb3ModelAgent(component)
        if isinstance(component, Agent):
            return component
        if hasattr(component, "act"):
            return ObjectAgent(component)
        if callable(component):
            return FunctionAgent(component)
        raise MumimoError(f"{self.agent!r} is no agent: it has no act() and is not a function.")


def make_scheme(
    path: str, tunable_options: Mapping[str, Sequence[Any]] | None = None, **options: Any
) -> Scheme:
    """The scheme of the agent at `module:Class` under this package, which is loaded when used."""
    return Scheme(f"mumimo_agents.{path}", options=options, tunable_options=tunable_options or {})


def is_same_option(first: Any, second: Any) -> bool:
    """A class and its `module:object` name are the same option."""
    first, second = (
        format_component(spec) if inspect.isclass(spec) else spec for spec in (first, second)
    )
    return bool(first == second)
