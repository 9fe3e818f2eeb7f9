"""Settings as plain JSON data, for saving and comparing them."""

import dataclasses
import hashlib
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial, reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from mumimo_envs.core.components import format_component
from mumimo_envs.core.stateless import list_instructions

#: An object's state is written out up to this many characters, and as a digest beyond.
_MAX_STATE_LENGTH = 60


def as_json(value: Any) -> Any:
    """Convert `value` to JSON data, which differs wherever two values behave differently.

    An array becomes its digest, and a class or function that its name identifies becomes
    `module:name`. Any other object, such as an instance, a `partial`, a lambda or a closure,
    becomes `module:name(state)`, for example `my_rewards:Gain(factor=10)`. The text is the same in
    every process, and for a copy of the object.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return as_json(value.tolist())
        return f"array {value.shape} {_hash(np.ascontiguousarray(value).data)}"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return _Describer().describe(value)


def serialize_fields(settings: Any) -> dict[str, Any]:
    """A dataclass instance's fields as plain data."""
    return {f.name: as_json(getattr(settings, f.name)) for f in dataclasses.fields(settings)}


def matches_stored(stored: Any, current: Any) -> bool:
    """Whether the `as_json` data `current` is the setting that a file holds as `stored`.

    Releases up to 0.2.0 stored an object without its state, so `module:name` matches any
    `module:name(state)`.
    """
    if isinstance(stored, dict) and isinstance(current, dict) and stored.keys() == current.keys():
        return all(matches_stored(stored[key], current[key]) for key in stored)
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        return all(map(matches_stored, stored, current))
    if isinstance(stored, str) and isinstance(current, str) and ":" in stored:
        return stored in (current, current.partition("(")[0])
    return bool(stored == current)


class _Describer:
    """Describes an object by the state that pickle would copy, without memory addresses."""

    def __init__(self) -> None:
        #: By `id`. It ends cycles, and keeps each object alive so that no `id` is used twice.
        self._visited: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any) -> str:
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "..."
            self._visited[id(value)] = value, self._format(value)
        return self._visited[id(value)][1]

    def _format(self, value: Any) -> str:
        if value is None or type(value) in (str, bytes, bool, int, float):
            return repr(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return str(as_json(value))
        if isinstance(value, ModuleType):
            return value.__name__
        if _is_identified_by_name(value):
            return format_component(value)
        positional, named = _get_state(value)
        items = [self.describe(item) for item in positional]
        if isinstance(value, set | frozenset):  # Their order changes from process to process.
            items.sort()
        items += [f"{key}={self.describe(item)}" for key, item in named.items()]
        state = ", ".join(items)
        # Only the outermost name keeps its colon, at which callers split it.
        state = f"#{_hash(state)}" if len(state) > _MAX_STATE_LENGTH else state.replace(":", ".")
        return (
            f"[{state}]" if type(value) in (list, tuple) else f"{format_component(value)}({state})"
        )


def _is_identified_by_name(value: Any) -> bool:
    """True for a top-level class, and for a function that can be imported by its name."""
    if isinstance(value, type):
        return "<locals>" not in value.__qualname__
    module, _, name = format_component(value).partition(":")
    scope = None if module == "__main__" else sys.modules.get(module)
    return reduce(lambda owner, key: getattr(owner, key, None), name.split("."), scope) is value


def _get_state(value: Any) -> tuple[list[Any], Mapping[Any, Any]]:
    """The unnamed and the named values that determine how `value` behaves."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value), {}
    if type(value) is dict:
        return list(value.items()), {}
    if isinstance(value, partial):
        return [value.func, *value.args], value.keywords
    if isinstance(value, FunctionType):
        return _get_function_state(value)
    if isinstance(value, CodeType):
        return [_hash(value.co_code), value.co_consts, value.co_names], {}
    if isinstance(value, type):  # Interpreters and libraries add attributes with underscores.
        members = vars(value).items()
        attributes = {k: v for k, v in members if k[0] != "_" or isinstance(v, FunctionType)}
        return list(value.__bases__), attributes
    if isinstance(value, property):
        return [value.fget], {}
    if callable(value) and hasattr(value, "__wrapped__"):  # Such as `functools.cache` or numba.
        return [value.__wrapped__], {}
    if hasattr(type(value), "tolist"):  # A torch tensor's pickle holds its memory address.
        array = np.array(value.tolist())
        return [array.tolist() if array.dtype == object else array], {}
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # A lock or an open file cannot be pickled, and `__reduce__` is any code.
        return [re.sub(r"0x[0-9a-f]+", "", repr(value), flags=re.IGNORECASE)], {}
    if isinstance(reduced, str):  # The name of a singleton.
        return [reduced], {}
    _, arguments, state, items, pairs = (reduced + (None,) * 3)[:5]
    if arguments and arguments[0] is type(value) and _is_identified_by_name(type(value)):
        arguments = arguments[1:]
    contents = [*arguments, *(items or ()), *(pairs or ())]
    return (contents, state or {}) if isinstance(state, dict | None) else ([*contents, state], {})


def _get_function_state(function: FunctionType) -> tuple[list[Any], dict[str, Any]]:
    """A digest of its code, its defaults, and the closure variables and globals that it reads."""
    code, scope = function.__code__, function.__globals__
    names = [name for op, name in list_instructions(code) if op in ("LOAD_GLOBAL", "LOAD_NAME")]
    variables = {name: scope[name] for name in names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The enclosing function has not assigned it yet.
            variables[name] = cell.cell_contents
    code_digest = _hash(_Describer().describe(code))[:8]
    return [code_digest, *(function.__defaults__ or ())], variables | (
        function.__kwdefaults__ or {}
    )


def _hash(data: str | bytes | memoryview) -> str:
    encoded = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.sha256(encoded).hexdigest()[:16]
