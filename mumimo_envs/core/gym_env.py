"""The `gymnasium.Env` of every system: a batch of one."""

from typing import Any

import gymnasium
import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.actions import as_action
from mumimo_envs.core.adapter import RENDERING, Adapter
from mumimo_envs.core.episodes import choose_episodes
from mumimo_envs.core.streams import Episode


class SchedulingEnv(Adapter, gymnasium.Env[Arrays, Array]):
    """Choose which users to serve, step after step.

    Action: a `MultiDiscrete`, user by user, where 1 asks to serve that user. With more requests
    than the limit, a random subset is served and `info["violation"]` is set.
    Observation: a `Dict` of float32 boxes with one row per user.
    Ending: after `horizon` steps.
    Keywords: the fields of the system's config, which is kept as `config`. The simulator classes
    describe each system's observation and reward.

    Args:
        system: A `System`, or its `module:object`.
        render_mode: `rgb_array` or None.
        **options: The environment's options.
    """

    metadata = RENDERING

    def __init__(self, system: Any, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(system, 1, render_mode, options)
        self.action_space = self._simulator.action_space
        self.observation_space = self._simulator.observation_space()
        self._ordered: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        """Start an episode. `options` may name its `split` and its `episode` index."""
        if self._ordered is None:
            self._episodes = choose_episodes(
                1, self._episodes, seed, options, self._get_default_seed
            )
        else:
            self._episodes, self._ordered = [self._ordered], None
        # A wrapper that draws from `np_random` then has the episode's own random numbers.
        # Gymnasium's checker can compare only the default kind of generator.
        self._np_random = np.random.default_rng(self.episode_generator("np_random").integers(2**63))
        self._np_random_seed = int(self._episodes[0].seed)
        self._simulator = simulator = self._next_simulator
        observation = simulator.reset(self._episodes)
        return {key: value[0] for key, value in observation.items()}, _get_first_row(
            simulator.reset_info()
        )

    def step(self, action: Array) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        """Serve the requested users on the channel of the last observation."""
        simulator, truncates = self._simulator, self.system.truncates
        action = as_action(action, *simulator.action_shapes)
        observation, reward, info = simulator.step(action.reshape(1, -1))
        ended = simulator.steps == simulator.config.horizon
        return (
            {key: value[0] for key, value in observation.items()},
            reward.item(),
            ended and not truncates,
            ended and truncates,
            _get_first_row(info),
        )

    @property
    def episode(self) -> Episode:
        """The name of the current episode."""
        if not self._episodes:
            raise gymnasium.error.ResetNeeded("There is no episode yet. Call reset() first.")
        return self._episodes[0]

    def episode_generator(self, purpose: str) -> np.random.Generator:
        """A new generator for a wrapper, fixed by the current episode and `purpose` alone."""
        return self.episode.generator(f"wrapper/{purpose}")

    def order_episode(self, episode: Episode) -> None:
        """Make the next reset start `episode`, whatever the wrappers pass on to it."""
        self._ordered = episode

    def action_masks(self) -> Array:
        """For MaskablePPO: which values of each entry of the action are allowed, flattened."""
        return self._simulator.action_masks()[0]

    def picture(self) -> Array:
        """An RGB picture of the last step, whatever the `render_mode`."""
        return self._simulator.picture(0)

    def render(self) -> Any:
        """An RGB picture of the last step, if `render_mode` is "rgb_array"."""
        return self.picture() if self.render_mode else None


def _get_first_row(info: Arrays) -> dict[str, Any]:
    return {key: value.item() if value.ndim == 1 else value[0] for key, value in info.items()}
