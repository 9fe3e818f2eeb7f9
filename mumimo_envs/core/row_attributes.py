"""Gymnasium's access to the environments of a vector environment, which skrl and others use."""

from typing import Any

from mumimo_envs.core.unwrapping import get_vector_attr
from mumimo_envs.errors import MumimoError


def call_rows(env: Any, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """For each row of one simulator, what a single environment's method returns, or its attribute.

    A method of the whole batch, such as `reconfigure`, is called once.
    """
    rows = range(env.num_envs)
    if name in ("reset", "step"):
        raise MumimoError(f"All rows share one simulator: use env.{name}(), not env.call().")
    if name in ("observation_space", "action_space"):
        name = f"single_{name}"
    if name == "picture":
        return tuple(map(env.unwrapped.picture, rows))
    value = get_vector_attr(env, "episodes" if name == "episode" else name)
    value = value(*args, **kwargs) if callable(value) else value
    is_per_row = name in ("action_masks", "render", "episode") and value is not None
    return tuple(value) if is_per_row or type(value) is _RowValues else (value,) * len(rows)


class RowAttributes:
    """`call`, `get_attr` and `set_attr` of `SyncVectorEnv`, for rows that share one simulator."""

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """For each row, what a single environment's method returns, or its attribute."""
        return call_rows(self, name, *args, **kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """The attribute `name` of each row."""
        return self.call(name)

    def set_attr(self: Any, name: str, values: Any) -> None:
        """Set one value for all rows, or a list or tuple with a value for each."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise MumimoError(f"Got {len(values)} values of {name} for {self.num_envs} rows.")
        if all(value is values[0] for value in values):
            setattr(self.unwrapped, name, values[0])
        else:
            setattr(self.unwrapped, name, _RowValues(values))


class _RowValues(tuple[Any, ...]):
    """An attribute that `set_attr` gave a value for each row."""

    __slots__ = ()
