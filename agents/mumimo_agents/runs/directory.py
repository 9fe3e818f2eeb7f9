"""A run directory's checkpoints and their descriptions."""

import csv
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mumimo_agents.runs.migrations import parse_description
from mumimo_envs.errors import MumimoError, make_unknown_name_error

CHECKPOINTS = ("best", "last")


def get_checkpoint_path(directory: Path, checkpoint: str) -> Path:
    """Return the file that holds a run's `"best"` or `"last"` weights.

    Args:
        directory: The run directory.
        checkpoint: `best` or `last`.
    """
    if checkpoint not in CHECKPOINTS:
        raise make_unknown_name_error("checkpoint", checkpoint, CHECKPOINTS)
    return directory / f"{checkpoint}.safetensors"


def parse_metadata(contents: bytes) -> dict[str, str]:
    """Return a safetensors file's text entries. Its header is JSON, after 8 bytes of length."""
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    return header.get("__metadata__") or {}


def read_description(directory: Path) -> dict[str, Any]:
    """Return a run's settings and `progress`, from its latest checkpoint with a readable header.

    Args:
        directory: The run directory.
    """
    paths = [get_checkpoint_path(directory, checkpoint) for checkpoint in reversed(CHECKPOINTS)]
    for path in paths:
        if description := _read_header(path):
            return description
    if damaged := [path for path in paths if path.is_file()]:
        raise MumimoError(f"{damaged[-1]} is damaged. Restore it, or train again.")
    raise MumimoError(f"{directory} is not a directory from mumimo-train: it holds no checkpoint.")


def is_finished(directory: Path) -> bool:
    """Whether the run has taken all its steps. One that is still training has not.

    Args:
        directory: The run directory.
    """
    if last := _read_header(get_checkpoint_path(directory, "last")):
        return bool(last["progress"]["steps"] >= last["training"]["steps"])
    # The best checkpoint may be from any round, but the curve goes to the end.
    if best := _read_header(get_checkpoint_path(directory, "best")):
        steps = best["progress"]["steps"]
        with suppress(OSError, ValueError, KeyError, TypeError):
            lines = (directory / "curve.csv").read_text("utf-8-sig").splitlines()
            steps = max(steps, *(int(row["step"]) for row in csv.DictReader(lines)))
        return bool(steps >= best["training"]["steps"])
    return False


def _read_header(path: Path) -> dict[str, Any] | None:
    try:
        return parse_description(parse_metadata(path.read_bytes()))
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None
