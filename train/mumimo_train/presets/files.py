"""Reading and checking a preset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mumimo_agents.neural.heads import HEADS
from mumimo_agents.neural.policies import POLICIES
from mumimo_agents.systems import PROFILES, Profile
from mumimo_envs.core.components import find_import_paths, is_import_path
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.runtime.files import read_toml
from mumimo_eval.runtime.overrides import as_list, parse_table
from mumimo_train.algorithms import LEARNERS

TABLES = ("env", "policy", "train")
#: Settings by the table that holds them.
Layer = Mapping[str, Mapping[str, Any]]
_CONDITIONS = ("algo", "network", "head", "system", "credited", "multi_cell")
_DIRECTORY = Path(__file__).parent
_DEFAULTS = _DIRECTORY / "defaults.toml"


@dataclass(frozen=True)
class Preset:
    """A file's own tables, then its `[[when]]` blocks, and the variants of its `[[mix]]`."""

    path: Path
    blocks: list[dict[str, Any]]
    mix: list[dict[str, Any]]

    def layers(self, facts: Mapping[str, Any]) -> list[Layer]:
        """The blocks whose conditions hold. A fact that is not known yet meets none."""
        for block in self.blocks:
            self._check_conditions(block, facts)
        return [
            block
            for block in self.blocks
            if all(facts.get(key) in as_list(block[key]) for key in _CONDITIONS if key in block)
        ]

    def get_default(self, flag: str) -> str | None:
        """Return the `algo` or the `policy` for a command that names none."""
        return self.blocks[0].get(f"default_{flag}") if self.blocks else None

    @property
    def varied(self) -> set[str]:
        """The options that the mix varies."""
        return {key for variant in self.mix for key in variant}

    def _check_conditions(self, block: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
        systems = [profile.name for profile in PROFILES.values()]
        choices = {"algo": LEARNERS, "network": POLICIES, "head": HEADS, "system": systems}
        for key, known in choices.items():
            for value in as_list(block.get(key, [])):
                if value not in [*known, facts.get(key)] and not is_import_path(value):
                    raise make_unknown_name_error(f"{key} in {self.path}:", value, set(known))
        if not isinstance(block.get("credited", True), bool):
            raise MumimoError(f"In {self.path}, credited must be true or false.")


def list_presets() -> list[str]:
    """List the built-in presets."""
    return sorted(path.stem for path in _DIRECTORY.glob("*.toml") if path != _DEFAULTS)


def read_defaults(profile: Profile) -> list[Preset]:
    """Return the tuned settings that a run starts from: every system's, and then this one's."""
    return [read_preset(_DEFAULTS), read_preset(profile.training)]


def read_preset(preset: str | Path | None) -> Preset:
    """A preset by name or path. None and "default" change nothing."""
    if preset in (None, "default"):
        return Preset(_DIRECTORY, [], [])
    path = _DIRECTORY / f"{preset}.toml" if preset in list_presets() else Path(str(preset))
    if not path.is_file():
        raise make_unknown_name_error("preset or TOML file", str(preset), list_presets())
    data = read_toml(path)
    for key in ("when", "mix"):
        if not isinstance(data.setdefault(key, []), list):
            raise MumimoError(f"In {path}, write [[{key}]], with two brackets.")
    defaults = {"default_algo": LEARNERS, "default_policy": POLICIES}
    for key, known in defaults.items():
        if key in data and data[key] not in list(known):
            raise make_unknown_name_error(f"{key} in {path}:", data[key], known)
    blocks = [data, *data["when"]]
    for block in blocks:
        allowed = (*TABLES, *(("when", "mix", *defaults) if block is data else _CONDITIONS))
        for key in _validate_table(block, path):
            if key not in allowed:
                raise make_unknown_name_error(f"key in {path}:", key, allowed)
    for table in [block.get(name, {}) for block in blocks for name in TABLES] + data["mix"]:
        typed = parse_table(_validate_table(table, path))
        table.clear()
        table.update(typed)
        for key, value in typed.items():
            if find_import_paths({key: value}):
                raise MumimoError(
                    f"{path} sets {key}={value!r}. A file never causes an import: use --set."
                )
    return Preset(path, blocks, data["mix"])


def _validate_table(value: Any, path: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise MumimoError(f"In {path}, {value!r} stands where a table of settings belongs.")
    return value
