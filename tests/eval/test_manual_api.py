"""The API reference has every public name, and their docstrings describe every parameter."""

import dataclasses
import inspect
import pkgutil
import re
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import pytest

from doc_examples import ROOT, read_page
from mumimo_envs.core.adapter import Adapter
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.scoring.scores import Scores

NAMES = re.findall(r"^ +~?(mumimo_[\w.]+)$", read_page("api"), flags=re.MULTILINE)
PUBLIC = [pkgutil.resolve_name(name) for name in NAMES]
#: The reference shows these classes' members on the pages of their subclasses.
SHOWN_BASES = [Adapter, ResultTable, Scores]


def get_docstring(value):
    """A dataclass or named tuple that has none gets its signature as its `__doc__`."""
    text = value.__doc__ or ""
    return "" if text.startswith(f"{value.__name__}(") else text


def is_described(name, text):
    """Whether `text` has an entry for `name`, as under `Args:`, or gives it in backticks."""
    return re.search(rf"`{name}\b|^ *\**{name}:", text, flags=re.MULTILINE)


def find_undocumented_parameters(function, class_text=None):
    """A constructor's parameters belong in `class_text`, which is what the reference shows."""
    text = class_text or get_docstring(function)
    names = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    missing = [n for n in names if n not in ("self", "cls") and not is_described(n, text)]
    return [f"{function.__qualname__}({name})" for name in missing] if text else [repr(function)]


def find_undocumented_members(cls):
    """A member that overrides another is documented by its base class."""
    text, source = get_docstring(cls), inspect.getsource(cls)
    missing = [] if text else [cls.__qualname__]
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    for name in getattr(cls, "_fields", [field.name for field in fields]):
        is_inherited = any(
            name in getattr(base, "__dataclass_fields__", ()) for base in cls.__bases__
        )
        has_comment = re.search(rf"#:.*\n +{name}:|^ +{name}:.*#:", source, re.M)
        if not (is_inherited or has_comment or is_described(name, text)):
            missing.append(f"{cls.__qualname__}.{name}")
    for name in re.findall(r"^    def (__init__|__call__|[a-z]\w*)\(", source, re.M):
        member = getattr(cls, name)
        if name == "__init__":
            missing += find_undocumented_parameters(member, text)
        elif callable(member) and not any(name in vars(base) for base in cls.__mro__[1:]):
            missing += find_undocumented_parameters(member)
    return missing


def find_undocumented(value):
    is_class = inspect.isclass(value)
    return find_undocumented_members(value) if is_class else find_undocumented_parameters(value)


def test_every_parameter_of_a_public_callable_is_documented():
    assert len(PUBLIC) > 100
    assert [name for value in PUBLIC + SHOWN_BASES for name in find_undocumented(value)] == []


def test_an_undocumented_parameter_is_reported():
    def scale(values, factor, offset):
        """Multiply `values` by a factor.

        Args:
            offset: What to add.
        """

    assert [name.rpartition(".")[2] for name in find_undocumented(scale)] == ["scale(factor)"]


def list_exported_names():
    """The `__all__` of every package, but for `links`, which only the simulator imports."""
    for top in map(import_module, ("mumimo_envs", "mumimo_agents", "mumimo_eval", "mumimo_train")):
        directory = Path(top.__file__).parent
        for path in directory.rglob("__init__.py"):
            if "__all__" in path.read_text(encoding="utf-8") and path.parent.name != "links":
                package = ".".join(path.parent.relative_to(directory.parent).parts)
                yield from (f"{package}.{name}" for name in import_module(package).__all__)


def list_names_in_examples():
    for page in (ROOT / "docs").rglob("*.md"):
        imports = re.findall(r"^from (mumimo_\S+) import (.*)", page.read_text("utf-8"), re.M)
        yield from (f"{module}.{name}" for module, line in imports for name in line.split(", "))


@pytest.mark.parametrize("list_names", [list_exported_names, list_names_in_examples])
def test_the_reference_has_every_public_class_and_function(list_names):
    values = {name: pkgutil.resolve_name(name) for name in list_names()}
    callables = {k: v for k, v in values.items() if inspect.isclass(v) or inspect.isfunction(v)}
    assert callables and [name for name, value in callables.items() if value not in PUBLIC] == []
