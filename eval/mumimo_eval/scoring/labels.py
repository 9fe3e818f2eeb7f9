"""Agents' labels, which become directory names, CSV cells and `--set` prefixes."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mumimo_agents import Scheme, list_agent_names
from mumimo_envs.core.components import format_component
from mumimo_envs.errors import MumimoError

_LABEL = re.compile(r"\w(?:[\w .+-]{0,98}[\w+-])?")


def get_run_directory(spec: Any) -> Path | None:
    """The directory that an agent stands for, if any. A registered name outranks a directory's."""
    if isinstance(spec, Scheme):
        return get_run_directory(spec.agent)
    named = isinstance(spec, os.PathLike) or (
        isinstance(spec, str) and spec not in list_agent_names()
    )
    return Path(spec) if named and spec and Path(spec).is_dir() else None


def make_label(spec: Any) -> str:
    """A name as typed, a run directory's name, or an object's, with unsafe characters replaced."""
    if isinstance(spec, Scheme):
        return make_label(spec.agent)
    if isinstance(spec, str | os.PathLike) and Path(spec).is_dir():
        name = Path(spec).resolve().name
    else:
        name = re.split("[:.]", format_component(spec))[-1]
    name = unicodedata.normalize("NFC", name)  # macOS decomposes the accents in file names.
    words = (name[slice(*m.span())] for m in re.finditer(r"[\w .+-]+", mask_combining_marks(name)))
    return re.sub(r"^\W+|[ .]+$", "", " ".join(words)[:100]) or "agent"


def mask_combining_marks(text: str) -> str:
    """Replace each accent or vowel sign after the first character by `_`, which `\\w` matches."""
    return text[:1] + "".join("_" if unicodedata.category(c)[0] == "M" else c for c in text[1:])


def label_agents(pairs: Iterable[tuple[str | None, Any]]) -> dict[str, Any]:
    """Agents by label, from (label or None, agent) pairs. Labels must be safe and distinct."""
    agents: dict[str, Any] = {}
    for explicit, spec in pairs:
        label = make_label(spec) if explicit is None else explicit
        if not isinstance(label, str) or not _LABEL.fullmatch(mask_combining_marks(label)):
            raise MumimoError(
                f"The label {label!r} must be text that starts with a letter or digit, and holds "
                "up to 100 letters, digits, spaces and . _ + -"
            )
        *previous, current = (unicodedata.normalize("NFC", k).casefold() for k in (*agents, label))
        if current in previous:
            raise MumimoError(f"Two agents are labelled {label!r}. Name one, as in other={label}.")
        agents[label] = spec
    if not agents:
        raise MumimoError("Name at least one agent.")
    return agents


def split_label(text: str) -> tuple[str | None, str]:
    """`label=agent` as a pair. A directory whose own name holds "=" has no label."""
    label, equals, spec = text.partition("=")
    return (label, spec) if equals and not Path(text).is_dir() else (None, text)


@contextmanager
def add_error_context(label: str) -> Iterator[None]:
    """Name the agent `label` in any error that checking it raises."""
    try:
        yield
    except MumimoError as error:
        message = str(error).replace("--set LABEL.", f"--set {label}.")
        raise MumimoError(f"{label}: {message}") from None
    except Exception as error:
        error.add_note(f"This came from checking the agent {label!r}. Nothing was scored.")
        raise
