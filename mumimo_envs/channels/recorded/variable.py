"""What a file says about one of its variables, before any value is read."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.memory import require_memory
from mumimo_envs.errors import MumimoError

_COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))
_MAX_LISTED = 60


@dataclass(frozen=True)
class Variable:
    """A name, a shape and a way to fetch the values."""

    #: Empty for the one array of a .npy file.
    name: str
    shape: tuple[int, ...]
    #: What it holds, in the words of an error message.
    kind: str
    #: None if it cannot be read as numbers.
    read: Callable[[], Array] | None = None
    is_complex: bool = False
    #: The memory that reading takes for each value, working copies included.
    value_bytes: int = 0
    #: MATLAB drops trailing axes of length 1, so the user may name more axes than it shows.
    from_matlab: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        read: Callable[[], Array],
        *,
        extra_bytes: int = 0,
        from_matlab: bool = False,
    ) -> Self:
        """The variable for values of any NumPy type."""
        is_complex = dtype.kind == "c" or _find_complex_fields(dtype) is not None
        if not is_complex and dtype.kind not in "iuf":
            others = {"O": "objects, which are never loaded", "S": "text", "U": "text"}
            return cls(name, shape, others.get(dtype.kind, f"{dtype}, not a number type"))
        kind = "complex" if is_complex else "real"
        return cls(name, shape, kind, read, is_complex, dtype.itemsize + extra_bytes, from_matlab)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def require_numbers(self) -> None:
        """Refuse a variable that is empty, or holds anything else."""
        if self.read is None or self.size == 0:
            reason = self.kind if self.read is None else "empty"
            raise MumimoError(f"{self.name or 'the array'} gives no numbers ({reason}).")

    def values(self) -> Array:
        """Read the numbers."""
        assert self.read is not None
        return self.read()

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {self.kind}".lstrip()


def stack(
    name: str, pieces: Sequence[Variable], advice: str, axes: tuple[int, ...] | None = None
) -> Variable:
    """The pieces as one variable, along a new first axis or along several `axes`.

    `advice` follows the error for unequal shapes, with the first piece's name for any {}.
    """
    if not pieces:
        return Variable(name, (0,), "empty")
    first = pieces[0]
    for piece in pieces:
        piece.require_numbers()
        if piece.shape != first.shape:
            raise MumimoError(
                f"{piece.name} has shape {piece.shape} and {first.name} has {first.shape}, so "
                f"they do not stack. {advice.format(first.name)}"
            )
    shape = (*(axes or [len(pieces)]), *first.shape)
    # Any, because MATLAB saves a channel of zeros as real.
    dtype = np.dtype("c16" if any(piece.is_complex for piece in pieces) else "f8")

    def read() -> Array:
        stacked = np.empty((len(pieces), *first.shape), dtype)
        for index, piece in enumerate(pieces):
            if piece.is_complex:
                stacked.real[index], stacked.imag[index] = split_complex(piece.values())
            else:
                stacked[index] = piece.values()
        return stacked.reshape(shape)

    working = -(-max(piece.value_bytes for piece in pieces) // len(pieces))
    return Variable.of(name, shape, dtype, read, extra_bytes=working, from_matlab=first.from_matlab)


def split_complex(values: Array) -> tuple[Array, Array]:
    """Views of the two parts of complex values, or of records such as MATLAB's (real, imag)."""
    fields = _find_complex_fields(values.dtype)
    return (values.real, values.imag) if fields is None else (values[fields[0]], values[fields[1]])


def _find_complex_fields(dtype: np.dtype[Any]) -> tuple[str, str] | None:
    names = {name.lower(): name for name in dtype.names or ()}
    for real, imaginary in _COMPLEX_FIELDS:
        if set(names) == {real, imaginary} and all(dtype[n].kind in "iuf" for n in names.values()):
            return names[real], names[imaginary]
    return None


def describe_contents(variables: Iterable[Variable]) -> str:
    """The end of an error message: what is there, the likeliest channels first."""
    ranked = sorted(variables, key=lambda v: (not v.is_complex, -v.size, v.name.count(".")))
    lines = [f"\n  {variable}" for variable in ranked[:_MAX_LISTED]]
    if len(ranked) > _MAX_LISTED:
        lines.append(f"\n  and {len(ranked) - _MAX_LISTED} smaller ones")
    return f"It holds:{''.join(lines)}" if lines else "No variable can be listed."


def check_memory(what: str, needed: int) -> None:
    """Refuse to read `what` if it would take more bytes than are free."""
    require_memory(needed, f"Reading {what}", "Save a part of it, such as fewer subcarriers.")
