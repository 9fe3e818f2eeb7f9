"""MATLAB's v5 format, which `save -v6` and `save -v7` write, through SciPy.

`whosmat` does not say which variables are complex or how far a struct inflates, and on a whole
file it fails at the first string or table. So it gets one variable at a time, and those two facts
come from the variable's first bytes.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.nesting import Cells, Container, Node, Struct
from mumimo_envs.channels.recorded.variable import Variable, check_memory

HEADER_BYTES = 128
#: The end of the header: version 1.0 and the byte order.
SIGNATURES = (b"\x00\x01IM", b"\x01\x00MI")
NUMBER_BYTES = {"double": 8, "single": 4} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}

_COMPRESSED, _OPAQUE_CLASS, _COMPLEX_FLAG = 15, 17, 0x800
_START_BYTES = 4096  # Ample for a variable's flags, dimensions and name.
_OBJECT = "MATLAB string, table or other object"
_ADVICE = {
    "cell": "cell array",
    "sparse": "sparse: save full() of it",
    "struct": "struct array",
    "char": "text",
}


def describe(matlab_class: str) -> str:
    """The words for a class that is not a plain array of numbers."""
    return _ADVICE.get(matlab_class, f"MATLAB {matlab_class}")


def scan_file(path: Path) -> Iterator[Variable]:
    """Each variable, and each field of a struct as struct.field."""
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        order = "<" if header.endswith(b"IM") else ">"
        while tag := file.read(8):
            element_type, stored_bytes = struct.unpack(f"{order}II", tag)
            end = file.tell() + stored_bytes
            start = file.read(min(stored_bytes, _START_BYTES))
            if element_type == _COMPRESSED:
                start = zlib.decompressobj().decompress(start, _START_BYTES)
            else:
                start = tag + start
            inflated_bytes, flags = struct.unpack_from(f"{order}4xI8xI", start)
            if flags & 0xFF == _OPAQUE_CLASS:
                yield Variable("", (), _OBJECT)
            else:
                name, shape, matlab_class = whosmat(cast(Any, io.BytesIO(header + start)))[0]
                if matlab_class == "struct" and shape == (1, 1) and end <= file_bytes:
                    yield from _list_fields(name, _read_nested(path, name, inflated_bytes))
                elif matlab_class in ("cell", "struct"):
                    yield _make_container(path, name, shape, describe(matlab_class), inflated_bytes)
                elif name != "__function_workspace__":
                    yield _make_variable(
                        path, name, shape, matlab_class, bool(flags & _COMPLEX_FLAG)
                    )
            if end > file_bytes:
                raise EOFError(f"{end - file_bytes:,} bytes or more are missing")
            file.seek(end)


def _make_variable(
    path: Path, name: str, shape: tuple[int, ...], matlab_class: str, is_complex: bool
) -> Variable:
    shape = tuple(map(int, shape))
    if matlab_class not in NUMBER_BYTES:
        return Variable(name, shape, describe(matlab_class))
    # SciPy reads the two parts, and then joins them.
    dtype = np.dtype("c16" if is_complex else "f8")
    read = partial(_read, path, name)
    working = 2 * NUMBER_BYTES[matlab_class]
    return Variable.of(name, shape, dtype, read, extra_bytes=working, from_matlab=True)


def _make_container(
    path: Path, name: str, shape: tuple[int, ...], kind: str, size: int
) -> Variable:
    """SciPy can only read a cell or struct whole, so that is done once, when it is first needed."""

    @cache
    def read_node() -> Node:
        return _make_node(_read_nested(path, name, size))

    return Container(name, tuple(map(int, shape)), kind, opened=lambda: nullcontext(read_node()))


def _list_fields(name: str, value: Any) -> Iterator[Variable]:
    node = _make_node(value)
    if isinstance(node, Struct):
        for field in node.fields:
            yield from _list_fields(f"{name}.{field}", value[0, 0][field])
    elif isinstance(node, Cells):
        kind = describe("struct" if value.dtype.names else "cell")
        yield Container(name, node.shape, kind, opened=lambda: nullcontext(node))
    else:
        yield replace(node, name=name)


def _make_node(value: Any) -> Node:
    """SciPy gives a cell as an array of objects, and a struct as one of records."""
    if issparse(value):
        return Variable("", cast(Any, value).shape, describe("sparse"))
    if type(value) is not np.ndarray:
        return Variable("", (), _OBJECT)
    if not value.dtype.hasobject:
        return Variable.of("", value.shape, value.dtype, lambda: value, from_matlab=True)
    elements, fields = value.ravel(order="F"), value.dtype.names
    if fields is None:
        return Cells(value.shape, lambda index: _make_node(elements[index]))

    def make_element(index: int) -> Struct:
        return Struct(fields, lambda field: _make_node(elements[index][field]))

    return make_element(0) if value.shape == (1, 1) else Cells(value.shape, make_element)


def _read_nested(path: Path, name: str, inflated_bytes: int) -> Array:
    check_memory(f"{name} in {path}", 3 * inflated_bytes)
    return _read(path, name)


def _read(path: Path, name: str) -> Array:
    return loadmat(str(path), appendmat=False, variable_names=[name])[name]
