"""Looking inside a stack of wrappers, single or vector. This loads no simulator."""

from typing import Any

from gymnasium import Space, Wrapper
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from mumimo_envs.core.system import System


def get_native_env(env: Any) -> Any:
    """The scheduling environment under all wrappers, or None if `env` is a foreign one."""
    base_env = getattr(env.unwrapped, "native_env", env.unwrapped)  # A batch names its first row's.
    return base_env if isinstance(getattr(base_env, "system", None), System) else None


def list_wrappers(env: Any) -> list[Any]:
    """The wrappers of an environment or a batch, outermost first, without Gymnasium's checks."""
    if not isinstance(env, Wrapper | VectorWrapper):
        return list(getattr(env, "row_wrappers", ()))
    is_check = type(env) in (OrderEnforcing, PassiveEnvChecker)
    return ([] if is_check else [env]) + list_wrappers(env.env)


def list_wrapper_types(env: Any) -> list[type]:
    """The classes of its wrappers, and of the single wrappers that its vector wrappers replace."""
    return [*map(type, list_wrappers(env)), *getattr(env.unwrapped, "replaced_wrapper_types", ())]


def get_vector_attr(env: Any, name: str) -> Any:
    """The attribute of the outermost layer that has it, like a single `get_wrapper_attr`."""
    while hasattr(env, "env") and not hasattr(env, name):  # A `WrappedBatch` has `env` too.
        env = env.env
    return getattr(env, name)


def get_spaces(env: Any) -> tuple[Space[Any], Space[Any]]:
    """The observation space and the action space of one episode."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space
