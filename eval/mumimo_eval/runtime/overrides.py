"""The one language of settings: `--set`, `--grid`, sweep files and training presets.

A name is an option of the environment (`snr_db`), or has an owner (`sus.alpha`, `train.steps`).
"""

import ast
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mumimo_envs.core.json_data import as_json
from mumimo_envs.errors import MumimoError

#: `train.steps` and `policy.width` are settings of training.
TRAINING_OWNERS = ("train", "policy")
MAX_POINTS = 20_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NONE_IS_A_NAME = ("precoder",)
#: What a word processor or a PDF makes of a minus sign.
_DASHES = str.maketrans(dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014\uff0d", "-"))
_NUMBER = r"[-+]?\d*\.?\d+"


def get_owner(name: str) -> str:
    """`sus` for `sus.alpha`, and "" for an option of the environment.

    One key of an option that is a table belongs to that option's owner: `kalman` for
    `kalman.beam_training_options.served_std`.

    Args:
        name: A setting's name.
    """
    prefix = name.rpartition(".")[0]
    return prefix.rpartition(".")[0] if re.search(r"\.\w+_options$", prefix) else prefix


def group_settings(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`{"sus.alpha": 1}` as `{"sus": {"alpha": 1}, "": {}}`.

    Args:
        settings: Values by name, with any owner as a prefix.
    """
    tables: dict[str, dict[str, Any]] = {"": {}}
    for name, value in settings.items():
        tables.setdefault(get_owner(name), {})[name[len(get_owner(name)) :].removeprefix(".")] = (
            value
        )
    return tables


def as_list(value: Any) -> Any:
    """A list as it is, and anything else as a list of one.

    Args:
        value: A tuple or a range counts as a list.
    """
    return value if isinstance(value, list | tuple | range) else [value]


def parse_value(name: str, text: str) -> Any:
    """A Python literal, true, false or none; anything else is text.

    Args:
        name: The setting's, since "none" is the name of a precoder.
        text: What the user typed.
    """
    if (word := text.lower()) in _WORDS:
        named = word == "none" and name.rpartition(".")[2] in _NONE_IS_A_NAME
        return word if named else _WORDS[word]
    for spelling in (text, text.translate(_DASHES)):
        try:
            with warnings.catch_warnings(action="ignore"):  # Text such as "1x" warns as it fails.
                return ast.literal_eval(spelling)
        except ValueError, SyntaxError, TypeError:
            continue
    return text


def parse_pairs(items: Iterable[str]) -> dict[str, Any]:
    """`--set` items by name.

    Args:
        items: Each is NAME=VALUE.
    """
    return {name: parse_value(name, text) for name, text in _split_items(items, "--set").items()}


def parse_grid(items: Iterable[str]) -> dict[str, list[Any]]:
    """`name=a,b,c` items by name. Commas in brackets or quotes belong to a value.

    Args:
        items: One for each axis.
    """
    grid = {}
    for name, text in _split_items(items, "--grid").items():
        values, depth = [""], 0
        for piece in re.findall(r"""'[^']*'|"[^"]*"|.""", text):
            depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
            if piece == "," and not depth:
                values.append("")
            else:
                values[-1] += piece
        grid[name] = [parse_value(name, value.strip()) for value in values if value.strip()]
    return grid


def parse_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """A TOML table by name, as `parse_pairs` gives it. Its text means what it does after `--set`.

    TOML reads `sus.alpha = 0.4` as a table `sus`. An option's own table stays whole.

    Args:
        table: As `tomllib` read it.
    """
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict) and not name.endswith("_options"):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return {name: _parse_if_text(name, value) for name, value in flat.items()}


def expand_grid(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the values, the last name varying fastest. No names give one point.

    Args:
        grid: The distinct values of each axis.
    """
    if (size := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise MumimoError(f"The grid has {size:,} points, over {MAX_POINTS:,}. Split it.")
    for name, values in grid.items():
        if not values:
            raise MumimoError(f"The grid gives no value for {name}.")
        counts = Counter(v if isinstance(v, int | float) else repr(as_json(v)) for v in values)
        if twice := [value for value, count in counts.items() if count > 1]:
            raise MumimoError(f"The grid gives {name}={twice[0]} twice. Keep one.")
        for value in (value for value in values if isinstance(value, str)):
            _validate_no_range(name, value.translate(_DASHES))
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]


def format_value(value: Any) -> str:
    """A value as a user would type it.

    Args:
        value: A setting's value, which may be an object.
    """
    return "none" if value is None else str(as_json(value))


def format_settings(settings: Mapping[str, Any], equals: str = " = ", comma: str = ", ") -> str:
    """Settings for a reader. An environment's id needs no name before it.

    Args:
        settings: Values by name.
        equals: The text between a name and its value.
        comma: The text between settings.
    """
    return comma.join(
        format_value(value) if name == "env" else f"{name}{equals}{format_value(value)}"
        for name, value in settings.items()
    )


def _parse_if_text(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_parse_if_text(name, item) for item in value]
    return parse_value(name, value) if isinstance(value, str) else value


def _validate_no_range(name: str, text: str) -> None:
    """MATLAB puts the step in the middle and Python last, so a range is ambiguous."""
    if match := re.fullmatch(rf"({_NUMBER})(?::({_NUMBER}))?:({_NUMBER})", text):
        first, step, last = (float(number or 1) for number in match.groups())
        values = [f"{first + i * step:g}" for i in range(40) if first + i * step <= last + 1e-9]
        example = ",".join(values) if 1 < len(values) < 40 else "0,5,10"
        raise MumimoError(f"A grid takes no range such as {text}. List it: {name}={example}")


def _split_items(items: Iterable[str], flag: str) -> dict[str, str]:
    texts = {}
    for item in items:
        name, equals, text = (token.strip() for token in item.partition("="))
        if not equals or not name.rpartition(".")[2]:
            raise MumimoError(f"{flag} takes KEY=VALUE, with no space at '=' or ',', not {item!r}.")
        if name in texts:
            raise MumimoError(f"{flag} gives {name} twice. Keep one.")
        texts[name] = text
    return texts
