"""Proving that a function keeps no state, so that several episodes may call it in turn."""

import builtins
import dis
import math
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

_BUILTINS = (
    "abs all any bool dict enumerate float int len list max min range round set sorted sum zip"
)
_STATELESS_IDS = {id(math), id(np), *(id(vars(builtins)[name]) for name in _BUILTINS.split())}
_WRITE_OPERATIONS = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME")


def is_stateless(value: Any, callers: tuple[Any, ...] = ()) -> bool:
    """True only if `value` reaches nothing but constants, NumPy, `math` and functions like it.

    Whatever is not listed here counts as state, which costs speed and never changes a score.
    """
    if type(value) is partial:
        value = (value.func, *value.args, *value.keywords.values())
    if type(value) is tuple:
        return all(is_stateless(item, callers) for item in value)
    if type(value) is not FunctionType:
        is_constant = type(value) in (bool, int, float, str, np.ufunc) or value is None
        return is_constant or isinstance(value, np.number) or id(value) in _STATELESS_IDS
    code = value.__code__
    cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
    reached = [*closure.values(), value.__defaults__, *(value.__kwdefaults__ or {}).values()]
    for operation, name in list_instructions(code):
        if operation in _WRITE_OPERATIONS or (operation == "STORE_DEREF" and name in closure):
            return False
        if operation == "LOAD_ATTR" and name.startswith(("_", "random")):
            return False
        if operation == "LOAD_GLOBAL":
            reached.append(value.__globals__.get(name, vars(builtins).get(name)))
    has_attributes = vars(value).keys() - {"is_central"}
    return not has_attributes and (value in callers or is_stateless((*reached,), (*callers, value)))


def list_instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """The name and the argument of each operation in `code` and in the functions inside it."""
    for instruction in dis.get_instructions(code):
        yield instruction.opname, instruction.argval
        if isinstance(instruction.argval, CodeType):
            yield from list_instructions(instruction.argval)
