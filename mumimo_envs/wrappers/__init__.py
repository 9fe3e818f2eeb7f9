"""Wrappers that give any system the flat observation and the action of off-the-shelf algorithms.

They leave the reward, `info` and the episodes alone. `wrappers.vector` has the same four for
`gym.make_vec`.
"""

from mumimo_envs.wrappers import vector
from mumimo_envs.wrappers.single import BinaryAction, PriorityAction, ScaledFeatures, SubsetAction

__all__ = ["BinaryAction", "PriorityAction", "ScaledFeatures", "SubsetAction", "vector"]
BUILT_IN_TYPES: list[type] = [
    *(BinaryAction, PriorityAction, ScaledFeatures, SubsetAction, vector.Recoded),
    *(vector.BinaryAction, vector.PriorityAction, vector.ScaledFeatures, vector.SubsetAction),
]


def is_built_in(wrapper: object) -> bool:
    """Whether its `make_recoding` is all that `wrapper` does. A user's subclass may do more."""
    return type(wrapper) in BUILT_IN_TYPES
