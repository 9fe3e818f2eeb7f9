"""Which environments our networks can train on, and the batches that learners play."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, MultiDiscrete
from gymnasium.vector import AutoresetMode

from mumimo_agents.action_layout import ActionLayout
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.make import (
    Batch,
    Environment,
    is_native,
    make_batch,
    make_cell_batch,
    resolve_env_id,
    system_and_config,
)
from mumimo_envs.core.unwrapping import get_native_env, get_spaces
from mumimo_envs.errors import MumimoError
from mumimo_train.settings import Run

_PROBE_STEPS = 200


def make_trainable_batch(env: Environment, options: Mapping[str, Any]) -> Batch:
    """One episode, with a row for each cell, if our networks can read and act in it."""
    batch = make_cell_batch(env, 1, options)
    if is_native(batch):
        return batch
    space, inner = batch.single_observation_space, get_native_env(batch)
    if batch.system is None:
        obstacle = "it is no scheduling system"
    elif batch.single_action_space != MultiDiscrete(batch.config.action_choices.ravel()):
        obstacle = "a wrapper has changed its action"
    elif not (isinstance(space, Dict) and set(get_spaces(inner)[0]) <= set(space)):  # type: ignore[call-overload]
        obstacle = "a wrapper has removed part of its observation"
    else:
        return batch
    policy = "MultiInputPolicy" if isinstance(space, Dict) else "MlpPolicy"
    raise MumimoError(
        f"Our networks cannot train on {resolve_env_id(env)}: {obstacle}. Use Stable-Baselines3's "
        f'own, as in model = PPO("{policy}", env).learn(100_000), and pass that model to '
        "mumimo_eval.evaluate."
    )


def get_fairness_credit(batch: Batch) -> Callable[[Any, Arrays, Array], Array] | None:
    """The system's fairness credit, unless an option or a wrapper may have changed the reward."""
    if is_native(batch) and batch.config.reward is None:
        return batch.system.fairness_credit
    return None


def make_episode_batches(
    run: Run, row_count: int, longest: int | None, **cell_settings: Any
) -> list[Batch]:
    """A batch of each variant that does not reset itself, with a horizon of at most `longest`.

    No episode is cut below its config's `settling_steps`. A user's function may take no horizon,
    and its episodes are then played whole. `cell_settings` are those of `make_cell_batch`.
    """
    batches = []
    for options in run.variants():
        cut = system_and_config(run.env, options)[1].shortened(longest) if longest else {}
        if callable(run.env) and not _accepts_option(run.env, options | cut):
            logging.getLogger("mumimo_train").warning(
                "%s does not take %s, so training plays whole episodes.", run.env_id, ", ".join(cut)
            )
            cut = {}
        batches.append(make_cell_batch(run.env, row_count, options | cut, **cell_settings))
    return batches


def _accepts_option(function: Callable[..., Any], keywords: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(**keywords)
    except TypeError:
        return False
    return True


def compute_default_scale(config: SystemConfig) -> float:
    """1 / (user limit × peak rate), which brings a sum rate to about 1."""
    return 1 / (config.user_limit * max(config.peak_rate, 0.1))


def measure_reward_scale(run: Run) -> float | None:
    """What brings a wrapper's rewards to about 1, whatever their unit. None without a wrapper."""
    batch = make_batch(run.env, 1, run.variants()[0], AutoresetMode.SAME_STEP)
    if is_native(batch):
        return None
    layout, generator = ActionLayout.of(batch.config), np.random.default_rng(0)
    batch.reset(seed=0)
    choices = generator.integers(layout.space.nvec, size=(_PROBE_STEPS, len(layout.space.nvec)))
    actions = np.tile(layout.to_action(choices), batch.config.num_cells)
    size = np.mean([abs(batch.step(action[None])[1]) for action in actions])
    return float(1 / size) if size else None
