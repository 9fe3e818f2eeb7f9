"""Our batches as an SB3 `VecEnv`."""

import inspect
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.make import Batch, Environment, make_batch
from mumimo_envs.core.row_attributes import call_rows
from mumimo_envs.core.sequential_env import SequentialVectorEnv
from mumimo_envs.core.unwrapping import get_spaces, get_vector_attr, list_wrappers
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers.vector import Recoded


class BatchVecEnv(VecEnv):
    """A batch that resets in the same step."""

    _observation: Any

    def __init__(self, batch: Batch) -> None:
        self.batch, self.envs = batch, [batch]  # Whoever looks for wrappers reads `envs`.
        super().__init__(batch.num_envs, *get_spaces(batch))

    def reset(self) -> Any:
        """Start new episodes, under the seeds and options that were set since the last reset."""
        if any(options != self._options[0] for options in self._options):
            raise MumimoError("All rows reset together, so they need the same reset options.")
        self._observation, info = self.batch.reset(seed=self._seeds, options=self._options[0])
        self.reset_infos = self._split_info(info)
        self._reset_seeds()
        self._reset_options()
        return self._observation

    def step_async(self, actions: Array) -> None:
        """Keep the actions for `step_wait`."""
        if len(actions) != self.num_envs:
            raise MumimoError(f"Give {self.num_envs} actions, one a row, not {len(actions)}.")
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step the batch. The first `info` of a new episode goes to `reset_infos`."""
        self._observation, rewards, terminated, truncated, info = self.batch.step(self._actions)
        dones, infos = terminated | truncated, self._split_info(info)
        final_infos = self._split_info(info["final_info"]) if dones.any() else []
        for row, is_cut in enumerate((truncated & ~terminated).tolist()):
            if dones[row]:
                self.reset_infos[row], infos[row] = infos[row], final_infos[row]
                infos[row]["terminal_observation"] = info["final_obs"][row]
            infos[row]["TimeLimit.truncated"] = is_cut
        return self._observation, rewards.astype(np.float32), dones, infos

    def get_system_observation(self) -> Arrays:
        """The last observation, as it was before any of our vector wrappers."""
        layers = [layer for layer in list_wrappers(self.batch) if isinstance(layer, Recoded)]
        return layers[-1].source if layers else self._observation

    def action_masks(self) -> Array:
        """For each row, which values of the action are allowed."""
        return self.batch.action_masks()

    def close(self) -> None:
        """Close the batch."""
        self.batch.close()

    def get_images(self) -> list[Any]:
        """What each row renders."""
        return list(self.batch.render() or [None] * self.num_envs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The attribute of each row's environment, or of the batch that holds all rows."""
        rows = self._get_indices(indices)
        if isinstance(self.batch, SequentialVectorEnv):
            return [self.batch.envs[row].get_wrapper_attr(attr_name) for row in rows]
        return [get_vector_attr(self.batch, attr_name) for _ in rows]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Refused, because rows share one simulator and its configuration is frozen."""
        raise MumimoError(
            f"Cannot set {attr_name} on a running batch. To change options from the next episode "
            "on, call env.env_method('reconfigure', snr_db=10), with the ones to change."
        )

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call each row's method. Rows that share a simulator take such calls only all at once."""
        rows = list(self._get_indices(indices))
        if isinstance(self.batch, SequentialVectorEnv):
            return [method(*args, **kwargs) for method in self.get_attr(method_name, rows)]
        if len(rows) < self.num_envs and method_name != "action_masks":
            raise MumimoError(f"Rows share one simulator: call {method_name}() without indices.")
        results = call_rows(self.batch, method_name, *args, **kwargs)
        return [results[row] for row in rows]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        """SB3 asks this about its `Monitor`, for which `VecMonitor` stands."""
        return [False for _ in self._get_indices(indices)]

    def _split_info(self, info: Arrays) -> list[dict[str, Any]]:
        """Gymnasium's dict of arrays as SB3's list of dicts."""
        keys = [key for key in info if not key.startswith(("_", "final_obs", "final_info"))]
        columns = (info[key].tolist() if info[key].ndim == 1 else info[key] for key in keys)
        rows = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
        for key in keys:
            if not (present := info[f"_{key}"]).all():
                for row in np.flatnonzero(~present).tolist():
                    del rows[row][key]
        return rows or [{} for _ in range(self.num_envs)]


class _Monitor(VecMonitor):
    """SB3's wrappers keep a table of their class's members, which cannot be pickled."""

    @property
    def reset_infos(self) -> list[dict[str, Any]]:
        """SB3's wrappers each keep a list of their own, which nothing fills."""
        return self.venv.reset_infos

    @reset_infos.setter
    def reset_infos(self, value: list[dict[str, Any]]) -> None:
        self.venv.reset_infos = value

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "class_attributes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, class_attributes=dict(inspect.getmembers(type(self))))


def make_vec_env(
    env_id: Environment,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> VecEnv:
    """Return an SB3 `VecEnv` under `VecMonitor`.

    Rows share one simulator, unless that would leave out a wrapper. To change options from the next
    episode on, call `env_method("reconfigure", snr_db=10)`.

    Args:
        env_id: A registered id, `module:id`, or a function that makes the environment.
        n_envs: The number of rows.
        seed: Row i runs what `gym.make` does under `seed` + i.
        max_episode_steps: Truncates episodes, without changing `horizon`.
        render_mode: `rgb_array` or None.
        **options: The environment's options.
    """
    mode = AutoresetMode.SAME_STEP
    batch = make_batch(env_id, n_envs, options, mode, max_episode_steps, render_mode)
    env = _Monitor(BatchVecEnv(batch))
    if seed is not None:
        env.seed(seed)
    return env
