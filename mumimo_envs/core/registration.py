"""Giving a system a Gymnasium id. This loads nothing but Gymnasium."""

import importlib
from importlib.util import find_spec
from typing import Any

import gymnasium

from mumimo_envs.errors import MumimoError

ENTRY_POINT = "mumimo_envs.core.gym_env:SchedulingEnv"
VECTOR_ENTRY_POINT = "mumimo_envs.core.vector_env:SchedulingVectorEnv"


def register(env_id: str, system: Any, **defaults: Any) -> None:
    """Register a `System`, or its `module:object`, with the defaults of its options.

    Args:
        env_id: A Gymnasium id, such as `Subbands-v0`.
        system: The declaration.
        **defaults: Options that replace the config's defaults under this id.
    """
    gymnasium.register(
        env_id,
        entry_point=ENTRY_POINT,
        vector_entry_point=VECTOR_ENTRY_POINT,
        kwargs={"system": system, **defaults},
    )


def parallel_env(
    env_id: Any, *, neighbour_weight: float = 0.0, render_mode: str | None = None, **options: Any
) -> Any:
    """Make a PettingZoo `ParallelEnv` with an agent for each cell. It needs the `pettingzoo` extra.

    Args:
        env_id: The id of an environment with several cells, or a function that makes one, with
            any wrappers.
        neighbour_weight: The weight of each other cell's reward in an agent's, relative to its own
            cell's. 0 gives its own cell's reward, and 1 the network's.
        render_mode: None or "rgb_array".
        options: As for `gym.make`.
    """
    if find_spec("pettingzoo") is None:
        raise MumimoError(
            'parallel_env needs the pettingzoo extra: run pip install ".[pettingzoo]" in the clone.'
        )
    module = importlib.import_module("mumimo_envs.core.parallel")
    return module.CellParallelEnv(env_id, neighbour_weight, render_mode, options)


def list_env_ids() -> list[str]:
    """The ids of every registered environment that runs on this package's adapters."""
    return [key for key, spec in gymnasium.registry.items() if spec.entry_point == ENTRY_POINT]
