"""A system's declaration: all that the adapters, the harness and the trainers know of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.cells import CELL_PREFIX
from mumimo_envs.core.components import import_object, resolve_component
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.metrics import COMMON_METRICS, Metric
from mumimo_envs.core.options import build
from mumimo_envs.core.traces import TraceColumn

#: Loaded by name, as simulators are, so that agents can import this module.
_NETWORK_SIMULATOR = "mumimo_envs.core.network_simulator:NetworkSimulator"


class GroupScores(NamedTuple):
    """What serving each group would give in the coming step: (rows, groups)."""

    reward: Array
    fairness: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class System:
    """Register one with `mumimo_envs.register`, and test it with `testing.check_system`."""

    #: Its fields are the options, and its `action_choices` the action space.
    config_type: type[SystemConfig]
    #: A `Simulator` class, or its `module:Class` so that it is loaded only when needed.
    simulator: Any
    #: What to report, by name. Any other number in `info` is reported as its mean.
    metrics: Mapping[str, Metric] = field(default_factory=COMMON_METRICS.copy)
    #: The options that belong to the station's method and leave the channels alone. Only these
    #: may differ between the agents of a comparison.
    scheme_options: tuple[str, ...] = ()
    #: `info` keys that no station could know. They are measured, and shown to no agent.
    hidden_info: tuple[str, ...] = ()
    #: What the simulator's `trace_state` and `trace_service` return, for `mumimo_eval.trace`.
    trace_columns: Mapping[str, TraceColumn] = field(default_factory=dict)
    #: The axis label of each key of the simulator's `read_histograms`, for a sweep's CDFs.
    histograms: Mapping[str, str] = field(default_factory=dict)
    #: True if nothing depends on the clock, so that an episode ends `truncated`.
    truncates: bool = False
    #: The built-in choices of each replaceable part, by the option that names it.
    parts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: `(config, observation, (rows, groups, users) masks)`, if an observation decides the reward.
    score_groups: Callable[[Any, Arrays, Array], GroupScores] | None = None
    #: `(config, observation, (rows, groups) Jain's index after the step)`: what that change in
    #: fairness is worth later. Learners add it to the system's own reward, in place of a discount.
    fairness_credit: Callable[[Any, Arrays, Array], Array] | None = None

    def configure(self, options: Mapping[str, Any]) -> Any:
        """The config that an environment with these options has. No simulator is built.

        Args:
            options: The environment's options.
        """
        return build(self.config_type, options, "option").resolved()

    def simulate(self, options: Mapping[str, Any], rows: int) -> Any:
        """A simulator of `rows` parallel episodes.

        Args:
            options: The environment's options.
            rows: The number of episodes in the batch.
        """
        simulator_type = resolve_component(self.simulator, {}, "simulator")
        config = build(self.config_type, options, "option")
        simulator = simulator_type(config, rows * config.num_cells)
        if config.num_cells == 1:
            return simulator
        return import_object(_NETWORK_SIMULATOR)(simulator)

    def visible(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """`info` as an agent may see it."""
        return {
            key: value
            for key, value in info.items()
            if (name := key.removeprefix("_")) not in self.hidden_info
            and name.removeprefix(CELL_PREFIX) not in self.hidden_info
        }

    def __deepcopy__(self, memo: Any) -> Self:
        """`gym.make` copies its keywords, and a declaration is shared."""
        return self
