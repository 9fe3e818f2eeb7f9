"""What an agent may learn from a step: only what its base station could know by then."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.cells import CELL_REWARD
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.system import System


class FeedbackFilter:
    """Stands between one batch of episodes and an agent's `observe`.

    `system` and `config` are None for a foreign environment, whose steps pass unchanged.
    """

    def __init__(self, system: System | None, config: SystemConfig | None) -> None:
        self._system, self._config, self._step = system, config, 0
        self._pending: dict[tuple[str, int], Array] = {}

    def filter_step(self, reward: Array, info: Mapping[str, Any]) -> tuple[Array, dict[str, Any]]:
        """Take the next step's (rows,) reward and `info`, and return those that the agent gets.

        That reward is the sum of the ones whose `config.get_feedback_step` has come, or 0 if there
        are none. That `info` has no `hidden_info`, and a network's `cell_reward` is as late.
        """
        if self._system is None or self._config is None:
            return reward, dict(info)
        due_step, visible = self._config.get_feedback_step(self._step), self._system.visible(info)
        self._step += 1
        if CELL_REWARD in visible:
            visible[CELL_REWARD] = self._delay(CELL_REWARD, visible[CELL_REWARD], due_step)
        return self._delay("reward", reward, due_step), visible

    def _delay(self, name: str, values: Array, due_step: int) -> Array:
        pending, now = self._pending, (name, self._step)
        pending[name, due_step] = pending.get((name, due_step), 0) + values
        return pending.pop(now) if now in pending else np.zeros_like(values)
