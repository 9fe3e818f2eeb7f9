"""Reading settings, and writing results so that nothing is overwritten or left half written."""

import csv
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.locks import try_lock, validate_leases

if TYPE_CHECKING:
    from pandas import DataFrame

LOCK_FILE = ".lock"
#: The settings and the learning curve in a training run's directory.
RUN_FILE = "run.json"
CURVE_FILE = "curve.csv"
MAX_TOML_BYTES = 2**20
_PARTIAL = ".partial"
#: A spreadsheet's formula, or one of the words that pandas and R read as a missing value.
_NOT_TEXT = re.compile(r"\s*[=+@-]|(#?N/?A|#N/A N/A|n/a|<NA>|NaN|nan|NULL|null|None|1\.#\w+)$")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A user's TOML file as plain data. Whatever is wrong with it becomes one `MumimoError`.

    Args:
        path: A UTF-8 file of at most `MAX_TOML_BYTES`.
    """
    path = Path(path)
    if not path.is_file():
        raise MumimoError(f"There is no file at {path}.")
    if path.stat().st_size > MAX_TOML_BYTES:
        raise MumimoError(f"{path} is over 1 MiB, which no settings file is. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MumimoError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # The line is shown escaped, so that a pasted no-break space or curly quote is seen.
        location = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[: int(location[1]) if location else None][-1]
        raise MumimoError(
            f"{path} is not valid TOML: {error}, in {line[:100]!a}. Write KEY = VALUE with plain "
            "spaces, text in straight quotes, and a path with backslashes in 'single' ones."
        ) from None


def write_bytes(path: Path, data: bytes) -> None:
    """Write under a temporary name, then rename: a reader sees the old file or the new one.

    Args:
        path: The file.
        data: Its whole contents.
    """
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}{_PARTIAL}")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        validate_leases()
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8. A file name that is not UTF-8 gets escapes, which JSON reads back.

    Args:
        path: The file.
        text: Its whole contents.
    """
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, data: Any) -> None:
    """Write indented UTF-8 JSON.

    Args:
        path: The file.
        data: Plain data.
    """
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows that all have the first one's keys.

    Args:
        path: The file.
        rows: At least one, each by column name.
    """
    text, rows = io.StringIO(), list(rows)
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def write_frame(path: Path, frame: DataFrame, missing: str = "", digits: int | None = None) -> None:
    """Write a table as CSV, with a `'` before any text that a reader would not keep as text.

    Args:
        path: The file.
        frame: The table. Its index is left out.
        missing: The text for a NaN.
        digits: Significant digits of floats. None: all.
    """

    def escape(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _NOT_TEXT.match(value) else value

    texts = frame.select_dtypes(exclude=["number", "bool"])
    frame = frame.assign(**{str(k): texts[k].map(escape) for k in texts}).rename(columns=escape)
    rounding = f"%.{digits}g" if digits else None
    text = frame.to_csv(index=False, na_rep=missing, float_format=rounding, lineterminator="\n")
    write_text(path, text)


def hash_data(data: Any) -> str:
    """A short name for plain data.

    Args:
        data: Whatever JSON can hold. The order of keys does not matter.
    """
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:24]


def get_versions() -> dict[str, str]:
    """The versions that a result depends on."""
    names = ("mumimo", "numpy", "numba", "gymnasium", "torch", "stable-baselines3")
    return {"python": python_version()} | {name: version(name) for name in names}


@contextmanager
def choose_directory(requested: Path | None, name: str) -> Iterator[Path]:
    """`requested`, or else a new `runs/NAME-N`. It is short, as TensorBoard names runs by path.

    Args:
        requested: The user's `--out`, if any.
        name: The start of a new directory's name. It is removed again if it stays empty.
    """
    if requested is not None:
        yield requested
        return
    if Path("runs").is_file():
        raise MumimoError("runs is a file here. Name an output directory with --out.")
    used = (re.fullmatch(rf"{re.escape(name)}-(\d{{1,6}})", p.name) for p in Path("runs").glob("*"))
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(max((int(match[1]) for match in used if match), default=0) + 1):
        with suppress(FileExistsError):  # Another command got there first.
            (directory := Path("runs", f"{name}-{number}")).mkdir(parents=True)
            break
    try:
        yield directory
    finally:
        if directory.is_dir() and not holds_files(directory):
            shutil.rmtree(directory, ignore_errors=True)
            with suppress(OSError):
                directory.parent.rmdir()


def holds_files(directory: Path) -> bool:
    """Whether the directory holds more than a lock and the leftovers of a killed write.

    Args:
        directory: One that exists.
    """
    names = (path.name for path in directory.iterdir())
    return any(not name.startswith(LOCK_FILE) and not name.endswith(_PARTIAL) for name in names)


@contextmanager
def lock_directory(directory: Path, if_not_empty: str = "") -> Iterator[Path]:
    """Create and lock `directory`. If it holds files, refuse it with the message `if_not_empty`."""

    def validate_empty() -> None:
        if if_not_empty and directory.is_dir() and holds_files(directory):
            raise MumimoError(f"{directory} {if_not_empty}")

    if directory.exists() and not directory.is_dir():
        raise MumimoError(f"{directory} is a file. Choose a directory for the output.")
    validate_empty()  # Before locking too, so that no lock file is left among a user's files.
    created = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    if not (lock := try_lock(directory / LOCK_FILE)):
        raise MumimoError(f"Another run is writing to {directory}. Choose another directory.")
    try:
        validate_empty()
        yield directory
    finally:
        lock.release()
        # A lease that remains is another process's.
        if created and not holds_files(directory) and not any(directory.glob("*.lease")):
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def lock_output(directory: Path, marker: str) -> Iterator[Path]:
    """`lock_directory`, for a directory that is new or that the same command has marked before.

    Args:
        directory: The output directory.
        marker: The name of the file that marks it as this command's.
    """
    reason = "holds files that this command did not write. Choose a new directory."
    with lock_directory(directory, "" if (directory / marker).exists() else reason):
        (directory / marker).touch()
        yield directory


def lock_new_run(directory: Path, advice: str = "") -> AbstractContextManager[Path]:
    """`lock_directory`, for a directory that must be new or empty.

    Args:
        directory: The output directory.
        advice: Appended to the error if it holds files.
    """
    reason = (
        "already holds files, and nothing is overwritten. Choose a new or empty output directory"
    )
    return lock_directory(directory, f"{reason}{advice}.")
