"""Multi-user MIMO environments. Importing this package only registers their ids."""

from mumimo_envs import mu_mimo, near_field, traffic  # noqa: F401 (Each registers its own.)
from mumimo_envs.core.registration import list_env_ids, parallel_env, register

__all__ = ["list_env_ids", "parallel_env", "register"]
