"""NumPy's .npy and .npz."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from numpy.lib import format as npy

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.variable import Variable


def scan_npy(path: Path) -> Iterator[Variable]:
    """The file's one array, which has no name."""
    yield _make_variable("", lambda: path.open("rb"))


def scan_npz(path: Path) -> Iterator[Variable]:
    """Each array of the archive, from its header alone: nothing else is inflated."""
    with ZipFile(path) as archive:
        members = archive.namelist()
    for member in members:
        if member.endswith(".npy"):
            yield _make_variable(member.removesuffix(".npy"), partial(_open_member, path, member))
        else:
            yield Variable(member, (), "not a NumPy array")


@contextmanager
def _open_member(path: Path, member: str) -> Iterator[IO[bytes]]:
    with ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _make_variable(name: str, opened: Callable[[], AbstractContextManager[IO[bytes]]]) -> Variable:
    def read() -> Array:
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    with opened() as file:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return Variable.of(name, shape, dtype, read)
