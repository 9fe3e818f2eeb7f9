"""What the `Env` and the `VectorEnv` share: a system, its simulator and a frozen config."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mumimo_envs.arrays import Arrays
from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.simulator import Simulator
from mumimo_envs.core.streams import Episode
from mumimo_envs.core.system import System
from mumimo_envs.core.traces import COMMON_COLUMNS, Histogram, validate_shapes
from mumimo_envs.errors import MumimoError, make_unknown_name_error

RENDERING = {"render_modes": ["rgb_array"], "render_fps": 4}


class Adapter:
    """Holds a simulator for Gymnasium.

    Args:
        system: A `System`, or its `module:object`.
        rows: The number of episodes in the batch.
        render_mode: `rgb_array` or None.
        options: The environment's options.
    """

    np_random: Any
    np_random_seed: Any

    def __init__(
        self, system: Any, rows: int, render_mode: str | None, options: Mapping[str, Any]
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise make_unknown_name_error("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self.system: System = resolve_component(system, {}, "system")
        #: The keywords that the next episode's config is built from.
        self.options = dict(options)
        self._simulator: Simulator[Any] = self.system.simulate(options, rows)
        self._next_simulator = self._simulator
        self._episodes: list[Episode] = []
        self._frozen = {"config", *(field.name for field in dataclasses.fields(self.config))}

    @property
    def config(self) -> Any:
        """The system's options, as the current episode has them."""
        return self._simulator.config

    def reconfigure(self, **options: Any) -> None:
        """Change options from the next episode on, as a curriculum does. The spaces must stay.

        Args:
            **options: The options to change.
        """
        options, previous = self.options | options, self._simulator
        simulator = self.system.simulate(options, previous.rows)
        if (simulator.action_space, simulator.observation_space()) != (
            previous.action_space,
            previous.observation_space(),
        ):
            raise MumimoError(
                "These options would change the action or observation space. Make a new "
                "environment with them."
            )
        simulator.traced_steps = previous.traced_steps
        self.options, self._next_simulator = options, simulator
        if not self._episodes:  # Wrappers and agents read `config` before the first reset.
            self._simulator = simulator

    def set_tracing(self, is_tracing: bool) -> None:
        """Make the following steps keep what `pop_trace` returns, or stop doing so.

        Args:
            is_tracing: True to start, and False to stop.
        """
        traced_steps: list[Arrays] | None = [] if is_tracing else None
        self._simulator.traced_steps = self._next_simulator.traced_steps = traced_steps

    def pop_trace(self) -> list[Arrays]:
        """The traced steps since the last call or reset, each as (rows, users) by column.

        No base station could know all of it, so it must not reach an agent.
        """
        pending = self._simulator.traced_steps or []
        steps, pending[:] = pending.copy(), []
        names, row_count = COMMON_COLUMNS | dict(self.system.trace_columns), self._simulator.rows
        shape = (row_count * self.config.num_cells, self.config.num_users)
        for columns in steps:
            validate_shapes(columns, dict.fromkeys(names, shape), "trace_columns")
        # A network's users are numbered cell by cell.
        return [{k: np.reshape(v, (row_count, -1)) for k, v in step.items()} for step in steps]

    def read_histograms(self) -> dict[str, Histogram]:
        """The `System.histograms` of the current episodes, with (rows, bins) counts."""
        histograms, row_count = self._simulator.read_histograms(), self._simulator.rows
        bin_counts = {name: np.size(values) for name, (values, _) in histograms.items()}
        shapes = {name: (row_count, bin_counts.get(name, 0)) for name in self.system.histograms}
        validate_shapes({k: counts for k, (_, counts) in histograms.items()}, shapes, "histograms")
        return histograms

    def __setattr__(self, name: str, value: Any) -> None:
        if name in getattr(self, "_frozen", ()):
            raise MumimoError(
                f"Assigning {name} would not reach the simulator. To change options from the next "
                "episode on, call env.unwrapped.reconfigure(snr_db=10), with the ones to change."
            )
        super().__setattr__(name, value)

    def _get_default_seed(self) -> int:
        """Gymnasium's own seed, so that `reset(seed=env.np_random_seed)` replays the episode."""
        seed = self.np_random_seed  # −1 once a user has assigned a generator.
        return seed if seed >= 0 else int(self.np_random.integers(2**63))
