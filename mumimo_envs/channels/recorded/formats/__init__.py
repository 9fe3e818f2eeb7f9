"""The file formats. Each module lists a file's variables and leaves the values to its library."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from mumimo_envs.channels.recorded.formats import matlab, netcdf, numpy_files
from mumimo_envs.channels.recorded.formats.conversions import explain_unreadable, is_torch_archive
from mumimo_envs.channels.recorded.variable import Variable, describe_contents
from mumimo_envs.errors import MumimoError

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def list_variables(path: Path) -> list[Variable]:
    """Everything in the file. Its first bytes tell the format: .mat and .nc each stand for two."""
    variables: list[Variable] = []
    with translate_read_errors(str(path), variables):
        for variable in _scan(path):
            variables.append(variable)  # One by one, so that damage leaves a list to show.
    return variables


@contextmanager
def translate_read_errors(source: str, variables: Sequence[Variable]) -> Iterator[None]:
    """Turn a library's failure into an error that lists the variables found so far."""
    try:
        yield
    except MumimoError, MemoryError:
        raise
    except (PermissionError, BlockingIOError) as error:
        raise MumimoError(
            f"Cannot open {source}: {error}. Check its permissions, and close any program that "
            "is writing to it."
        ) from None
    except Exception as error:  # On damaged bytes, these libraries raise a dozen kinds.
        raise MumimoError(
            f"{source} is truncated or damaged ({error}). Copy or save it again. "
            + describe_contents(variables)
        ) from None


def _scan(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        head = file.read(matlab.HEADER_BYTES)
    if head.startswith(b"\x93NUMPY"):
        return numpy_files.scan_npy(path)
    if head.startswith(b"PK") and not is_torch_archive(path):
        return numpy_files.scan_npz(path)
    if head.startswith((b"CDF\x01", b"CDF\x02")):
        return netcdf.scan_file(path)
    if head.endswith(matlab.SIGNATURES):
        return matlab.scan_file(path)
    if head.startswith(b"MATLAB 7.3") or _has_hdf5_signature(path):
        return _scan_hdf5(path, from_matlab=head.startswith(b"MATLAB"))
    raise MumimoError(explain_unreadable(path, head))


def _has_hdf5_signature(path: Path) -> bool:
    """The signature is at offset 0, or follows a user block of 512, 1024, 2048... bytes."""
    with path.open("rb") as file:
        for offset in (0, *(2**n for n in range(9, path.stat().st_size.bit_length()))):
            file.seek(offset)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return True
    return False


def _scan_hdf5(path: Path, from_matlab: bool) -> Iterator[Variable]:
    """h5py is optional, because it has no wheel for every supported Python version."""
    if find_spec("h5py") is None:
        raise MumimoError(
            f"{path} is an HDF5 file (as MATLAB v7.3 and NetCDF-4 files are), and h5py is not "
            "installed. Run `pip install h5py`. If it has no wheel for your Python, use Python "
            "3.14, or save the channels as .npy, .npz or with MATLAB's `save -v7`."
        )
    from mumimo_envs.channels.recorded.formats import hdf5

    return hdf5.scan_file(path, from_matlab)
