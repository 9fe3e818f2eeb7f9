"""What turns a system's simulator into one that plays a recording."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.channels.recorded.fitting import fit_recording
from mumimo_envs.channels.recorded.notices import report_recording
from mumimo_envs.channels.recorded.source import RecordedChannels
from mumimo_envs.core.simulator import Simulator


class RecordingPlayback(Simulator[Any]):
    """List it before a simulator whose constructor takes `(config, rows, source)`.

    The recorded system adds `config.UNIT_KEYS` to its `hidden_info`.
    """

    def __init__(self, config: Any, rows: int) -> None:
        fit = fit_recording(config)
        self._recorded = RecordedChannels(fit)
        super().__init__(fit.config, rows, self._recorded)  # type: ignore[call-arg]
        report_recording(fit, self._recorded.units["test"])

    def step(self, action: Array) -> tuple[Arrays, Array, Arrays]:
        """The system's step, with each episode's unit for the confidence intervals."""
        observation, reward, info = super().step(action)
        for key, values in self._recorded.unit_info.items():
            info[key] = values.copy()
        return observation, reward, info

    def blank_info(self) -> Arrays:
        """The system's keys, and those of the units."""
        return super().blank_info() | {
            "independent_unit": np.zeros(self.rows, dtype=np.int64),
            "unit_correlation": np.zeros(self.rows),
        }
