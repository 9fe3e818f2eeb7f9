"""Reading a sweep from TOML. A file never causes an import."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any

from mumimo_envs.core.components import find_import_paths, is_import_path
from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import read_toml
from mumimo_eval.runtime.overrides import as_list, parse_table
from mumimo_eval.scoring.labels import add_error_context, split_label
from mumimo_eval.sweeps.settings import Figure, Sweep, Train

_TOP_KEYS = {field.name for field in dataclasses.fields(Sweep)} - {"width", "caption"}


def read_sweep(
    path: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
    quick: bool = False,
) -> Sweep:
    """Return the sweep in a TOML file.

    Args:
        path: The file.
        changes: Keys that replace the file's.
        allow: Each `module:object` that the file may import, beside those in `changes`.
        quick: Whether the file's `[quick]` table applies.
    """
    content, changes = read_toml(path), changes or {}
    with add_error_context(str(path)):
        if "env" not in content:
            raise MumimoError('It names no environment. Begin it with env = "RayleighMUMIMO-v0".')
        shortcuts = content.pop("quick", {})
        settings = _merge(_parse_block(content), _parse_block(shortcuts, "quick") if quick else {})
        settings = _merge(settings, changes)
        if refused := sorted(_find_imports(settings) - _find_imports(changes) - set(allow)):
            raise MumimoError(
                f"It names {refused[0]}, and importing that runs its code. If you trust it, add "
                f"--allow {' '.join(refused)}"
            )
        return build(Sweep, settings, "sweep key")


def _find_imports(settings: Mapping[str, Any]) -> set[str]:
    agents = [split_label(str(name))[1] for name in as_list(settings.get("agents", []))]
    training = [(block.algo, block.set) for block in as_list(settings.get("train", []))]
    named = find_import_paths([agents, settings.get("set"), settings.get("grid"), training])
    environments = (str(env).removeprefix("mumimo_envs:") for env in as_list(settings.get("env")))
    return named | set(filter(is_import_path, environments))


def _parse_block(block: Any, name: str = "") -> dict[str, Any]:
    """Convert a TOML table, and those in it, to the form that the flags give."""
    if not isinstance(block, dict):
        raise MumimoError(f"{name} must be a table: write [{name}] on a line above its keys.")
    if name in ("set", "grid", "only", "where"):
        table = parse_table(block)
        if name != "where" and (misplaced := sorted(table.keys() & _TOP_KEYS)):
            raise MumimoError(f"{misplaced[0]} is under [{name}]. Move it above the first [table].")
        return table
    if name == "[figure]" and "name" not in block:
        raise MumimoError('Each [[figure]] needs a name for its files, such as name = "rate".')
    parsed = dict(block)
    for key in block.keys() & {"set", "grid", "only", "where"}:
        parsed[key] = _parse_block(block[key], key)
    for key, kind in (("figure", Figure), ("train", Train)):
        if key in block:
            tables = [_parse_block(table, f"[{key}]") for table in as_list(block[key])]
            parsed[key] = [build(kind, table, f"{key} key") for table in tables]
    return parsed


def _merge(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, and a key may move between `set` and `grid`."""
    merged = {**settings, **changes}
    for name, other in (("set", "grid"), ("grid", "set"), ("only", "")):
        table = {k: v for k, v in settings.get(name, {}).items() if k not in changes.get(other, {})}
        merged[name] = table | changes.get(name, {})
    return merged
