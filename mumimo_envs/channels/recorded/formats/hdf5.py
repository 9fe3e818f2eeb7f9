"""HDF5 through h5py, and the two formats built on it: MATLAB v7.3 and NetCDF-4."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.formats import matlab
from mumimo_envs.channels.recorded.formats.packing import ATTRIBUTES, UNPACKING_BYTES, unpack
from mumimo_envs.channels.recorded.nesting import Cells, Container, Node, Struct
from mumimo_envs.channels.recorded.variable import Variable


def scan_file(path: Path, from_matlab: bool) -> Iterator[Variable]:
    """Each dataset, as group/name or, for MATLAB, struct.field. No other file is ever opened."""
    with h5py.File(path, "r") as file:
        if from_matlab:
            for name in file:
                if not name.startswith("#"):  # The insides of cells and objects.
                    yield from _list_matlab_variables(path, file, name, name)
            return
        keys: list[str] = []
        file.visititems_links(lambda key, link: keys.append(key))
        for key in keys:
            if link := _describe_link(file, key):
                yield replace(link, name=key)
            elif isinstance(file[key], h5py.Dataset):
                yield _make_lazy_variable(path, key, key, _make_variable(file[key], False))


def _describe_link(group: Any, key: str) -> Variable | None:
    link = group.get(key, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        return Variable("", (), f"link to {link.path} in {link.filename}: open that file")
    if isinstance(link, h5py.SoftLink):
        return Variable("", (), f"link to {link.path}: name that variable")
    return None


def _make_lazy_variable(path: Path, key: str, name: str, variable: Variable) -> Variable:
    """The variable under its name, to be read after the file has been closed."""

    def read() -> Array:
        with h5py.File(path, "r") as file:
            return _make_variable(file[key], variable.from_matlab).values()

    return replace(variable, name=name, read=variable.read and read)


def _list_matlab_variables(path: Path, file: Any, key: str, name: str) -> Iterator[Variable]:
    node = _read_member(file, key)
    if isinstance(node, Struct):
        for field in node.fields:
            yield from _list_matlab_variables(path, file, f"{key}/{field}", f"{name}.{field}")
    elif isinstance(node, Cells):
        kind = matlab.describe("cell" if isinstance(file[key], h5py.Dataset) else "struct")
        yield Container(name, node.shape, kind, opened=partial(_open_file, path, key))
    else:
        yield _make_lazy_variable(path, key, name, node)


@contextmanager
def _open_file(path: Path, key: str) -> Iterator[Node]:
    with h5py.File(path, "r") as file:
        yield _make_node(file[key])


def _read_member(group: Any, key: str) -> Node:
    return _describe_link(group, key) or _make_node(group[key])


def _make_node(entry: Any) -> Node:
    """A cell is a dataset of references. A struct array has one, of no class, for each field."""
    if isinstance(entry, h5py.Dataset):
        if _get_matlab_class(entry) != "cell" or entry.attrs.get("MATLAB_empty"):
            return _make_variable(entry, True)
        file, references = entry.file, entry[...].ravel()
        return Cells(entry.shape[::-1], lambda index: _make_node(file[references[index]]))
    if "MATLAB_sparse" in entry.attrs:
        shape = (int(entry.attrs["MATLAB_sparse"]), len(entry["jc"]) - 1)
        return Variable("", shape, matlab.describe("sparse"))
    fields = list(entry)
    if not fields or not all(_is_column(entry, field) for field in fields):
        return Struct(fields, partial(_read_member, entry))
    file, columns = entry.file, {field: entry[field][...].ravel() for field in fields}
    return Cells(
        entry[fields[0]].shape[::-1],
        lambda index: Struct(fields, lambda field: _make_node(file[columns[field][index]])),
    )


def _is_column(group: Any, field: str) -> bool:
    if _describe_link(group, field) or "MATLAB_class" in (member := group[field]).attrs:
        return False
    return isinstance(member, h5py.Dataset) and h5py.check_ref_dtype(member.dtype) is not None


def _get_matlab_class(dataset: Any) -> str:
    return str(np.asarray(dataset.attrs.get("MATLAB_class", "double"), dtype=str).item())


def _make_variable(dataset: Any, from_matlab: bool) -> Variable:
    """A variable with no name yet, which can be read while its file is open."""
    # MATLAB stores columns first, so HDF5 sees its axes in reverse.
    shape = (dataset.shape or ())[:: -1 if from_matlab else 1]
    present = set(dataset.attrs)
    if dataset.shape is None or ("MATLAB_empty" in present and dataset.attrs["MATLAB_empty"]):
        return Variable("", (0,), "empty")
    if (matlab_class := _get_matlab_class(dataset)) not in matlab.NUMBER_BYTES:
        opaque = "MATLAB_object_decode" in present  # Then the shape is that of a handle.
        return Variable("", () if opaque else shape, matlab.describe(matlab_class))
    if dataset.is_virtual or dataset.external:
        return Variable("", shape, "stored in other files: copy the values into one")
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        if not h5py.h5z.filter_avail(code := properties.get_filter(index)[0]):
            return Variable("", shape, f"needs HDF5 filter {code}: import hdf5plugin, or use gzip")
    attributes = {key: dataset.attrs[key] for key in ATTRIBUTES if key in present}
    # What was never written reads as the fill value. But HDF5's default, 0, is a valid channel,
    # and NetCDF's default for 8-bit integers is a valid sample.
    sized = dataset.dtype.itemsize > 1 and not dataset.dtype.hasobject
    if sized and any(np.asarray(dataset.fillvalue).tobytes()):
        attributes.setdefault("_FillValue", dataset.fillvalue)

    def read() -> Array:
        values = unpack(dataset[...], attributes)
        return values.T if from_matlab else values

    extra_bytes = UNPACKING_BYTES if attributes else 0
    return Variable.of(
        "", shape, dataset.dtype, read, extra_bytes=extra_bytes, from_matlab=from_matlab
    )
