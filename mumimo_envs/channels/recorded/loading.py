"""From the options `channels`, `variable` and `axes` to a recording, read once in a process."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.axes import COMPLEX, get_axis_lengths, parse_axes
from mumimo_envs.channels.recorded.choice import Choice, choose, format_choice
from mumimo_envs.channels.recorded.formats import list_variables, translate_read_errors
from mumimo_envs.channels.recorded.paths import Files, find_files, is_file_source
from mumimo_envs.channels.recorded.recording import (
    ENTRY_BYTES,
    USER_BYTES,
    Origin,
    Recording,
    make_recording,
)
from mumimo_envs.channels.recorded.variable import (
    Variable,
    check_memory,
    split_complex,
    stack,
)
from mumimo_envs.core.json_data import as_json
from mumimo_envs.errors import MumimoError

_MAX_CACHED = 4
_cache: dict[Hashable, Recording] = {}  # The most recently used comes last.
_in_memory: WeakValueDictionary[Hashable, Recording] = WeakValueDictionary()
_FEWER_FILES = "To leave files out, give a pattern such as user_*.mat."


def load_recording(channels: Any, variable: str | None, axes: str | None) -> Recording:
    """The recording in some files or an array. It is read again only once that has changed."""
    names = () if axes is None else parse_axes(axes)
    identity: Hashable
    find: Callable[[], tuple[Origin, Choice]]
    if is_file_source(channels):
        files = find_files(channels)
        identity = (files.absolute, *map(_get_file_state, files.paths))
        find = partial(_select_in_files, files, variable, COMPLEX in names)
    else:
        array = _as_array(channels)
        identity = (digest := as_json(array), array.dtype)
        find = partial(_select_in_array, array, digest, variable, COMPLEX in names)
    key = (identity, variable, names)
    _cache[key] = recording = _cache.pop(key, None) or _read(*find(), names)
    _in_memory[recording.checksum, axes] = recording
    for stale in list(_cache)[:-_MAX_CACHED]:
        _cache.pop(stale, None)
    return recording


def find_loaded_recording(checksum: str | None, axes: str | None) -> Recording | None:
    """The recording of a resolved config, which for an array has kept no way back to it."""
    return _in_memory.get((checksum, axes))


def _get_file_state(path: Path) -> Hashable:
    stat = path.stat()
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _as_array(source: Any) -> Array:
    try:
        array = np.asarray(source)
    except (ValueError, TypeError, RuntimeError) as error:  # Ragged lists; tensors on a GPU.
        raise MumimoError(f"channels cannot be made into one NumPy array: {error}") from None
    if array.ndim == 0 or array.dtype.kind not in "iufcV" or array.dtype.hasobject:
        raise MumimoError(
            "channels must be the path of a file or an array of numbers, not "
            f"{type(source).__name__} of shape {array.shape} and type {array.dtype}."
        )
    if not array.flags.c_contiguous:  # Its digest is taken from a copy.
        check_memory(f"an array of shape {array.shape}", array.nbytes)
    return np.where(source.mask, np.nan, array) if np.ma.is_masked(source) else array


def _select_in_array(
    array: Array, digest: str, requested: str | None, complex_axis: bool
) -> tuple[Origin, Choice]:
    variable = Variable.of("", array.shape, array.dtype, lambda: array)
    return Origin(digest, None, digest), choose(digest, [variable], requested, complex_axis)


def _select_in_files(
    files: Files, requested: str | None, complex_axis: bool
) -> tuple[Origin, Choice]:
    choices = []
    for path in files.paths:
        try:
            choices.append(_select_in_file(path, requested, complex_axis))
        except MumimoError as error:
            raise MumimoError(f"{error}\n{_FEWER_FILES}" if files.stacked else str(error)) from None
    names = {format_choice(choice) for choice in choices}
    # Each file may call its one channel by another name.
    origin = Origin(files.absolute, (names.pop() or None) if len(names) == 1 else None, str(files))
    if not files.stacked:
        return origin, choices[0]
    if len({len(choice) for choice in choices}) > 1:
        raise MumimoError(f"Only some of {files} hold a pair of real variables. {_FEWER_FILES}")
    labelled = [
        [replace(component, name=str(path)) for component in choice]
        for path, choice in zip(files.paths, choices, strict=True)
    ]
    return origin, tuple(
        stack("", components, _FEWER_FILES) for components in zip(*labelled, strict=True)
    )


def _select_in_file(path: Path, requested: str | None, complex_axis: bool) -> Choice:
    """The file's channel, whose readers name this file if they meet damage."""
    variables = list_variables(path)
    guard = translate_read_errors(str(path), variables)
    choice: Choice = guard(choose)(str(path), variables, requested, complex_axis)
    return tuple(replace(component, read=guard(component.values)) for component in choice)


def _read(origin: Origin, choice: Choice, names: tuple[str, ...]) -> Recording:
    lengths = get_axis_lengths(names, choice[0], str(origin))
    entries = math.prod(n for axis, n in lengths.items() if axis != COMPLEX)
    users = entries // (lengths.get("time", 1) * lengths.get("antenna", 1))
    stored = sum(variable.size * variable.value_bytes for variable in choice)
    needed = stored + entries * ENTRY_BYTES + users * USER_BYTES
    check_memory(f"{origin}, of shape {choice[0].shape},", needed)
    arrays = [variable.values().reshape(*lengths.values()) for variable in choice]
    if lengths.pop(COMPLEX, None):
        real, imaginary = np.moveaxis(arrays[0], names.index(COMPLEX), 0)
    else:
        real, imaginary = arrays if len(arrays) == 2 else split_complex(arrays[0])
    return make_recording(origin, real, imaginary, lengths)
