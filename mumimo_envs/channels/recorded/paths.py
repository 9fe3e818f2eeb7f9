"""Which files the option `channels` names: one file, or a directory, pattern or list of them."""

import glob
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from mumimo_envs.errors import MumimoError

#: In a directory that holds any such files, the others are taken for notes and pictures.
_DATA_SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nc", ".nc4"}


class Files(NamedTuple):
    """Files in the order that they are stacked in."""

    paths: list[Path]
    #: The same choice as `channels`, from any working directory.
    absolute: str | tuple[str, ...]
    #: Whether the files form a first axis. A directory does even if it holds one file.
    stacked: bool

    def __str__(self) -> str:
        if isinstance(self.absolute, str):
            return self.absolute
        return f"{len(self.paths)} files from {self.paths[0]} to {self.paths[-1]}"


def is_file_source(source: Any) -> bool:
    """Whether `source` is a path or a list of paths, and not an array."""
    items = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def find_files(source: Any) -> Files:
    """The files of a path, pattern or list, in natural order: user2 comes before user10."""
    if not isinstance(source, list | tuple):
        text = os.fspath(source)
        if files := _matches(text):
            return files
        if "," not in text or not _matches(text.split(",")[0].strip()):
            raise _make_no_file_error(text)
        source = [word.strip() for word in text.split(",") if word.strip()]
    paths = []
    for text in map(os.fspath, source):
        if not (files := _matches(text)):
            raise _make_no_file_error(text)
        paths += files.paths
    path, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise MumimoError(f"channels names {path} {count} times. Keep one.")
    paths.sort(key=make_natural_sort_key)
    return Files(paths, tuple(map(str, paths)), True)


def find_matching_files(text: str) -> list[Path]:
    """The files that `channels=text` would read, or none. Sweeps watch them for changes."""
    try:
        return find_files(text).paths
    except ValueError, OSError:  # Any option's text comes here, and need not be a path at all.
        return []


# pathlib's versions of these functions raise on an unknown user's ~ and on a long name.
def _matches(text: str) -> Files | None:
    expanded = os.path.expanduser(text)  # noqa: PTH111
    path = Path(os.path.realpath(expanded))
    if os.path.isfile(path):  # noqa: PTH113
        return Files([path], str(path), False)
    if text and os.path.isdir(path):  # noqa: PTH112
        absolute, matches = str(path), _glob_visible(os.path.join(glob.escape(str(path)), "*"))  # noqa: PTH118
        matches = [file for file in matches if file.suffix.lower() in _DATA_SUFFIXES] or matches
    else:
        absolute = os.path.normpath(Path(glob.escape(str(Path.cwd())), expanded))
        matches = _glob_visible(absolute)
    return Files(sorted(matches, key=make_natural_sort_key), absolute, True) if matches else None


def _glob_visible(pattern: str) -> list[Path]:
    """As a shell does, `glob` skips hidden files, such as the ._ files of macOS."""
    return [Path(name) for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]  # noqa: PTH113, PTH207


def make_natural_sort_key(name: str | Path) -> tuple[list[Any], str]:
    """Compare runs of digits as numbers, so that user2 sorts before user10."""
    pieces = re.split(r"(\d+)", str(name).casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], str(name)


def _make_no_file_error(text: str) -> MumimoError:
    resolved = os.path.realpath(os.path.expanduser(text))  # noqa: PTH111
    state = "is a directory with no files" if os.path.isdir(resolved) else "names no file"  # noqa: PTH112
    return MumimoError(
        f"channels={text!r} {state} (looked at {resolved}). Give a file, a directory, "
        "pattern or list of files or, in Python, an array."
    )
