"""NetCDF-3, through SciPy. NetCDF-4 is HDF5."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.formats.packing import ATTRIBUTES, UNPACKING_BYTES, unpack
from mumimo_envs.channels.recorded.variable import Variable

# What the format puts where nothing was written, by type code, unless `_FillValue` is set.
_DEFAULT_FILL = {"h": -32767, "i": -2147483647, "f": 15 * 2.0**119, "d": 15 * 2.0**119}


def scan_file(path: Path) -> Iterator[Variable]:
    """Each variable. The file is mapped, so no values are read."""
    # SciPy stops in the constructor at the first variable that is cut short. Making the object
    # beforehand keeps the ones before it, for the error to list.
    file: Any = netcdf_file.__new__(netcdf_file)
    damage = None
    try:
        file.__init__(path, mmap=True)
    except (ValueError, IndexError, KeyError, TypeError) as error:
        damage = str(error)  # The error itself would hold views of the map, and keep it open.
    with file:
        variables = [
            _make_variable(path, name, entry)
            for name, entry in file.variables.items()
            if entry.data is not None
        ]
    yield from variables
    if damage is not None:
        raise EOFError(damage)


def _make_variable(path: Path, name: str, entry: Any) -> Variable:
    attributes = {key: getattr(entry, key) for key in ATTRIBUTES if hasattr(entry, key)}
    if entry.typecode() in _DEFAULT_FILL:
        attributes.setdefault("_FillValue", _DEFAULT_FILL[entry.typecode()])
    read = partial(_read, path, name, attributes)
    variable = Variable.of(name, entry.shape, entry.data.dtype, read, extra_bytes=UNPACKING_BYTES)
    return replace(variable, kind=f"{variable.kind}, over ({', '.join(entry.dimensions)})")


def _read(path: Path, name: str, attributes: dict[str, Any]) -> Array:
    with netcdf_file(path, mmap=True) as file:
        stored = np.array(file.variables[name].data)
    return unpack(stored, attributes)
