"""Rewrite the manual's generated tables, and the tutorial's notebook: `python docs/generate.py`.

A table follows a one-line comment that says how to make it. CONTRIBUTING.md gives the syntax.
"""

import csv
import dataclasses
import inspect
import json
import pkgutil
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

import gymnasium

from mumimo_envs.core.components import resolve_component
from mumimo_envs.core.options import get_field_defaults

ROOT = Path(__file__).resolve().parents[1]
#: A marker's line, its kind and its arguments, and then the table that was generated last.
BLOCK = re.compile(r"^(<!-- (table|options) (.*) -->\n)(?:\|.*\n)*", re.MULTILINE)
#: The cells of one row, by heading.
type Row = dict[str, str]


class _EmptyValueError(Exception):
    """A template reads an empty CSV value, so its cell stays empty."""


class _CsvValue(str):
    """Text that is formatted as a number if the template has a format, as in `{mean:.1f}`."""

    def __format__(self, format_spec: str) -> str:
        if not self:
            raise _EmptyValueError
        return format(float(self), format_spec) if format_spec else str(self)


def _fill_template(template: str, record: Row) -> str:
    try:
        return template.format_map({name: _CsvValue(value) for name, value in record.items()})
    except _EmptyValueError:
        return ""


def select_records(records: list[Row], filters: Sequence[str]) -> list[Row]:
    """Keep the records that match every `column=value|value`, in the order of those values."""
    for text in reversed(filters):  # The first filter is applied last, so it sorts first.
        name, _, listed = text.partition("=")
        values = listed.split("|")
        if missing := set(values) - {record[name] for record in records}:
            raise ValueError(f"No record has {name}={missing.pop()!r}.")
        records = [record for value in values for record in records if record[name] == value]
    return records


def make_result_rows(directory: Path, pattern: str, *arguments: str) -> list[Row]:
    """Pivot the CSV files that match `pattern`. An argument is a filter or `heading: template`."""
    columns = [text.split(": ", 1) for text in arguments if ": " in text]
    records = [
        record
        for path in sorted(directory.glob(pattern))
        for record in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    ]
    if not records:
        raise ValueError(f"{pattern!r} matches no CSV file with records in {directory}.")
    records = select_records(records, [text for text in arguments if ": " not in text])
    rows: dict[tuple[str, ...], Row] = {}
    for heading, template in columns:
        for record in records:
            key = tuple(_fill_template(cell, record) for name, cell in columns if "{" not in name)
            name, cell = _fill_template(heading, record), _fill_template(template, record)
            if (previous := rows.setdefault(key, {}).setdefault(name, cell)) != cell:
                raise ValueError(f"Row {key} has both {previous!r} and {cell!r} under {name!r}.")
    return list(rows.values())


def read_field_comments(dataclass: type) -> dict[str, str]:
    """Return the `#:` comment above each field. A subclass's comment replaces its base's."""
    return {
        name: " ".join(comment.replace("#:", "").split())
        for base in reversed(dataclass.__mro__)
        if dataclasses.is_dataclass(base)
        for comment, name in re.findall(r"((?: +#:.*\n)+) +(\w+):", inspect.getsource(base))
    }


def _list_type_names(annotation: Any) -> list[str]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(alias := origin or annotation, TypeAliasType):
        return _list_type_names(alias.__value__)
    if origin is Annotated:
        return _list_type_names(arguments[0])
    if origin is Literal:
        return [f"`{value}`" for value in arguments]
    if origin in (None, tuple, dict):
        return [(origin or annotation).__name__.lower().replace("nonetype", "None")]
    return [name for member in arguments for name in _list_type_names(member)]


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe_options(source: str) -> dict[str, Row]:
    """Return the cells of each option of an environment id, or of a `module:Class`."""
    if ":" in source:
        config_type, overrides = pkgutil.resolve_name(source), {}
    else:
        overrides = gymnasium.spec(source).kwargs
        config_type = resolve_component(overrides["system"], {}, "system").config_type
    defaults = get_field_defaults(config_type) | overrides
    comments = read_field_comments(config_type)
    return {
        field.name: {
            "Type": ", ".join(_list_type_names(field.type)),
            "Default": f"`{_format_value(defaults.get(field.name, 'required'))}`",
            "Meaning": comments.get(field.name, ""),
        }
        for field in dataclasses.fields(config_type)
    }


def make_option_rows(source: str, *arguments: str) -> Iterator[Row]:
    """Yield a row for each option. `base=SOURCE` and `hide=HEADING|HEADING` leave cells out."""
    settings = dict(text.split("=", 1) for text in arguments)
    base = describe_options(settings["base"]) if "base" in settings else {}
    hidden = settings.get("hide", "").split("|")
    for name, cells in describe_options(source).items():
        changed = {
            heading: cell
            for heading, cell in cells.items()
            if heading not in hidden and cell != base.get(name, {}).get(heading)
        }
        if changed.get("Meaning") == "":
            raise ValueError(f"The option {name!r} of {source} has no `#:` comment.")
        if changed:
            yield {"Option": f"`{name}`"} | changed


def format_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table with every heading that a row has."""
    # The fullest row comes first, so that a gap in an earlier row does not reorder the columns.
    headings = list(dict.fromkeys(name for row in (max(rows, key=len), *rows) for name in row))
    lines = [headings, *([row.get(name, "") for name in headings] for row in rows)]
    header, *body = (" | ".join(cell.replace("|", r"\|") for cell in line) for line in lines)
    return "".join(
        [f"| {header} |\n", "|---" * len(headings), "|\n", *map("| {} |\n".format, body)]
    )


def render_page(page: Path) -> str:
    """Return the text of `page`, with every marked table generated afresh."""

    def render_block(block: re.Match[str]) -> str:
        marker, kind, arguments = block[1], block[2], shlex.split(block[3])
        try:
            if kind == "table":
                return marker + format_table(make_result_rows(page.parent, *arguments))
            return marker + format_table(list(make_option_rows(*arguments)))
        except (KeyError, ValueError) as error:
            error.add_note(f"In {page}: {marker}")
            raise

    return BLOCK.sub(render_block, page.read_text(encoding="utf-8"))


def make_notebook(markdown: str) -> str:
    """Return a Jupyter notebook with a code cell for each Python block of `markdown`."""
    parts = re.split(r"^```python\n(.*?)^```$", markdown, flags=re.DOTALL | re.MULTILINE)
    kinds = {"cell_type": "markdown"}, {"cell_type": "code", "execution_count": None, "outputs": []}
    cells = [
        kinds[index % 2] | {"metadata": {}, "source": part.strip().splitlines(keepends=True)}
        for index, part in enumerate(parts)
        if part.strip()
    ]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def render_files() -> dict[Path, str]:
    """Return the current text of every page and of the notebook, by path."""
    texts = {page: render_page(page) for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))}
    tutorial = ROOT / "docs" / "tutorial.md"
    return texts | {tutorial.with_suffix(".ipynb"): make_notebook(texts[tutorial])}


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, encoding="utf-8")
