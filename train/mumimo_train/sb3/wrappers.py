"""`VecEnv` wrappers for training. Both go on what `make_vec_env` returns."""

from typing import Any, cast

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from mumimo_agents import Agent
from mumimo_agents.action_layout import ActionLayout
from mumimo_envs.arrays import Array
from mumimo_envs.core.actions import as_action
from mumimo_envs.errors import MumimoError
from mumimo_train.environments import compute_default_scale, get_fairness_credit
from mumimo_train.sb3.vec_env import BatchVecEnv


class OrderedPicks(VecEnvWrapper):
    """The action becomes a list of users in the order of picking, ended by the user count.

    A pointer policy's probability depends on that order, so the rollout buffer has to keep it.
    Picks past the user limit are dropped, unless `respect_limit` is False. `ActionLayout` gives
    the form for systems with several entries for each user.

    Args:
        venv: What `make_vec_env` returns, under any wrappers.
        respect_limit: False lets the policy request more users than can be served.
    """

    def __init__(self, venv: VecEnv, respect_limit: bool = True) -> None:
        self._layout = ActionLayout.of(venv.get_attr("config", 0)[0], respect_limit)
        space = self._layout.space
        super().__init__(venv, action_space=space)
        self._counts = space.nvec

    def reset(self) -> Any:
        """Pass the call on."""
        return self.venv.reset()

    def step_async(self, actions: Array) -> None:
        """Turn the picks into requests."""
        choices = as_action(actions, (self.num_envs, len(self._counts)))
        if choices.min() < 0 or (choices >= self._counts).any():
            raise MumimoError(f"Picks must be users from 0 up, or {self._layout.users} to stop.")
        self.venv.step_async(self._layout.to_action(choices))

    def step_wait(self) -> VecEnvStepReturn:
        """Pass the call on."""
        return self.venv.step_wait()


class TrainingReward(VecEnvWrapper):
    """Adds the system's reward shaping, where it applies, and scales the reward.

    Put it outside `VecMonitor`, so that episode returns stay the environment's own.

    Args:
        venv: What `make_vec_env` returns, under any wrappers.
        shaping: The weight of the shaping term.
        scale: None: 1 / (user limit × peak rate), which brings a sum rate to about 1.
    """

    def __init__(self, venv: VecEnv, shaping: float = 1.0, scale: float | None = None) -> None:
        super().__init__(venv)
        self._source = cast(BatchVecEnv, venv.unwrapped)
        base_batch: Any = self._source.batch.unwrapped
        self._credit = get_fairness_credit(base_batch) if shaping else None
        self._shaping = shaping
        self._scale = scale or np.array(
            [compute_default_scale(config) for config in venv.get_attr("config")]
        )

    def wrap_agent(self, agent: Agent) -> Agent:
        """Return `agent`: only the reward changes, so a model is scored without this wrapper."""
        return agent

    def reset(self) -> Any:
        """Pass the call on."""
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        """Replace the rewards."""
        before = self._source.get_system_observation()
        observation, rewards, dones, infos = self.venv.step_wait()
        if self._credit:
            fairness = np.array([[info["fairness"]] for info in infos])
            credit = self._credit(self._source.batch.config, before, fairness)[:, 0]
            rewards = rewards + self._shaping * credit
        return observation, (rewards * self._scale).astype(np.float32), dones, infos
