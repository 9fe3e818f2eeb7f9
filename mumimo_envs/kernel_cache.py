"""An on-disk cache of compiled kernels that is never stale.

numba freezes every global that a kernel reads into its machine code, but checks only the kernel's
own file for edits. This cache checks everything that the kernel reaches.
"""

import hashlib
import inspect
import linecache
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_DIGEST_BYTES = 32
#: Their versions stand for their code.
_LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Replaces the cache of a numba dispatcher.

    Args:
        function: The kernel's Python function.
        flags: Its compiler options.
    """

    def __init__(self, function: FunctionType, flags: object) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(
            Path(self.cache_path) / self._impl.filename_base, function, flags
        )


class _CacheFiles:
    """One file for each signature and processor: a digest, and then numba's pickle.

    The digest covers the kernel's dependencies and the pickle, so a stale file and a damaged one
    are both cache misses. There is no index file for concurrent processes to race on.
    """

    def __init__(self, stem: Path, function: FunctionType, flags: object) -> None:
        self._stem, self._function, self._flags = stem, function, flags

    def load(self, key: Any) -> Any:
        try:
            contents = self._get_path(key).read_bytes()
        except OSError:
            return None
        digest, payload = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
        return pickle.loads(payload) if digest == self._compute_digest(payload) else None

    def save(self, key: Any, compiled: Any) -> None:
        path, payload = self._get_path(key), dumps(compiled)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with suppress(OSError):  # A full disk only costs the next process a compilation.
            temporary.write_bytes(self._compute_digest(payload) + payload)
            temporary.replace(path)
        temporary.unlink(missing_ok=True)

    def _get_path(self, key: Any) -> Path:
        return Path(f"{self._stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _compute_digest(self, payload: bytes) -> bytes:
        digest = hashlib.sha256(repr((numba.__version__, np.__version__, self._flags)).encode())
        for dependency in _serialize_dependencies(self._function, (), set()):
            digest.update(dependency)
        digest.update(payload)
        return digest.digest()


def _serialize_dependencies(
    value: Any, attribute_names: tuple[str, ...], visited: set[Any]
) -> Iterator[bytes]:
    """Yield a constant's value, or a function's source file and the globals that it reads.

    If `value` is a module, the calling code may read any of `attribute_names` from it.
    """
    # A numba dispatcher or intrinsic wraps a Python function.
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, FunctionType | type | ModuleType):
        module = inspect.getmodule(value)
        key = (value, attribute_names) if value is module else value
        if key in visited or (module and module.__name__.partition(".")[0] in _LIBRARIES):
            return
        visited.add(key)
    if isinstance(value, FunctionType):
        # The file covers operators that it registers with numba, and the bytecode covers a file
        # that was edited after its import.
        yield _hash_file(value.__code__.co_filename)
        blocks = list(_walk_code(value.__code__))
        for code in blocks:
            literals = [
                constant for constant in code.co_consts if not isinstance(constant, CodeType)
            ]
            yield code.co_code + repr((code.co_names, literals)).encode()
        names = tuple(name for code in blocks for name in code.co_names)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        children = [value.__globals__[name] for name in names if name in value.__globals__]
        for child in (*children, *cells, *(value.__defaults__ or ())):
            yield from _serialize_dependencies(child, names, visited)
    elif isinstance(value, ModuleType):
        for name in filter(vars(value).__contains__, attribute_names):
            yield from _serialize_dependencies(vars(value)[name], attribute_names, visited)
    elif isinstance(value, type):
        yield _hash_file(inspect.getfile(value))
    elif isinstance(value, tuple):
        for item in value:
            yield from _serialize_dependencies(item, attribute_names, visited)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    else:
        yield repr(value).encode()


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256("".join(linecache.getlines(path)).encode()).digest()
