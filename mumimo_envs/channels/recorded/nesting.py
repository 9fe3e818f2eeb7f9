"""MATLAB's cells and structs, in any file version, and paths into them such as D{1}.user.channel.

A cell or struct array that the path gives no index for is stacked into leading axes.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.variable import Variable, stack
from mumimo_envs.errors import MumimoError

_STEP = re.compile(r"\.(\w+)|\{([^}]*)\}|\(([^)]*)\)")
_SAMPLED = 8  # A listing looks into this many elements of each cell, which may have 100,000.


@dataclass(frozen=True)
class Struct:
    """One struct, whose fields are fetched on demand."""

    fields: Sequence[str]
    get: Callable[[str], Node]


@dataclass(frozen=True)
class Cells:
    """A cell array or struct array. `get` counts from 0 and down the columns first."""

    shape: tuple[int, ...]
    get: Callable[[int], Node]

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that stacking adds: one for a row or a column of cells."""
        return tuple(length for length in self.shape if length != 1) or (1,)


Node = Variable | Struct | Cells


@dataclass(frozen=True, kw_only=True)
class Container(Variable):
    """A cell array or struct array in a file's listing. It is opened only if it is needed."""

    opened: Callable[[], AbstractContextManager[Node]]

    def select(self, path: str) -> Variable:
        """The numbers at `path`, which starts with this variable's name."""
        rest = path.removeprefix(self.name)

        def read() -> Array:
            with self.opened() as node:
                return _follow_path(node, self.name, rest).values()

        with self.opened() as node:
            selected = _follow_path(node, self.name, rest)
        return replace(selected, name=path, read=selected.read and read)

    def list_contents(self) -> list[Variable]:
        """What paths with no index lead to, going by a few elements. Read them with `select`."""
        with self.opened() as node:
            return list(_list_outline(node, self.name))


def _follow_path(node: Node, name: str, rest: str) -> Variable:
    """Walk the `rest` of a path from the node called `name`."""
    if not rest and isinstance(node, Variable):
        return replace(node, name=name)
    step = _STEP.match(rest)
    if rest and not step:
        raise MumimoError(f"cannot follow {rest!r} after {name}. Write as in D{{1}}.user.channel.")
    field, index = (step[1], step[2] or step[3]) if step else (None, None)
    after = rest[step.end() :] if step else ""
    if isinstance(node, Cells):
        if index is not None and index != ":":
            return _follow_path(
                node.get(_parse_position(node, name, index)), f"{name}{{{index}}}", after
            )
        rest = after if index else rest
        elements = range(math.prod(node.shape))
        pieces = [_follow_path(node.get(i), f"{name}{{{i + 1}}}", rest) for i in elements]
        advice = 'Name one, as in variable="{}", or save them at one size.'
        order = np.arange(len(pieces)).reshape(node.axes, order="F").ravel()
        return stack(name + rest, [pieces[i] for i in order], advice, node.axes)
    if isinstance(node, Struct):
        if field is not None and field in node.fields:
            return _follow_path(node.get(field), f"{name}.{field}", after)
        if index == "1":
            return _follow_path(node, name, after)
        raise MumimoError(f"{name} is a struct. Name one of its fields: {', '.join(node.fields)}.")
    raise MumimoError(f"{name} is no cell or struct ({node.kind}), so it has no {rest}.")


def _parse_position(cells: Cells, name: str, index: str) -> int:
    """MATLAB counts from 1, with one number or with one for each axis."""
    words = index.split(",")
    shape = cells.shape if len(words) > 1 else (math.prod(cells.shape),)
    try:
        subscripts = [int(word) - 1 for word in words]
        return int(np.ravel_multi_index(subscripts, shape, order="F"))
    except ValueError, TypeError:
        raise MumimoError(
            f"{name} has size {cells.shape} and counts from 1, so it has no element {{{index}}}."
        ) from None


def _list_outline(node: Node, name: str) -> Iterator[Variable]:
    if isinstance(node, Variable):
        yield replace(node, name=name)
    elif isinstance(node, Struct):
        for field in node.fields:
            yield from _list_outline(node.get(field), f"{name}.{field}")
    else:
        size, variables = math.prod(node.shape), dict[str, Variable]()
        for index in range(0, size, max(size // _SAMPLED, 1)):
            for variable in _list_outline(node.get(index), name):
                # MATLAB saves a channel of zeros as real.
                if (
                    variable.name not in variables
                    or variable.is_complex > variables[variable.name].is_complex
                ):
                    variables[variable.name] = variable
        yield from (
            replace(variable, shape=node.axes + variable.shape) for variable in variables.values()
        )
