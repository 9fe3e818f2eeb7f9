"""Finding a replaceable part from its name, from `module:object`, or from the object itself."""

import copy
import importlib
import inspect
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from types import ModuleType
from typing import Any

from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError, make_unknown_name_error

#: Not a Windows drive, a URL, a path, a slice or a range of numbers.
_IMPORT_PATH = re.compile(r"\s*[^\s:/\\\[]+:[^\s\d:/\\+-]")
#: The options that name a file or a variable in one.
_FILE_OPTIONS = ("channels", "variable")


def is_import_path(spec: object) -> bool:
    """Whether `spec` is a `module:object` string, which runs code when it is loaded."""
    return isinstance(spec, str) and ":" in spec


def find_import_paths(value: Any) -> set[str]:
    """Find every `module:object` in a setting: whatever could run code if the setting were used.

    It searches nested tables and lists, and lists between commas such as `xr,my_traffic:Voice`.
    Pass a setting as `{name: value}`, so that a colon in a file or variable name does not count.
    """
    if isinstance(value, bytes):  # pydantic converts bytes to text.
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return {item.strip() for item in value.split(",") if _IMPORT_PATH.match(item)}
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if key not in _FILE_OPTIONS]
    is_collection = isinstance(value, list | tuple | set | frozenset)
    return set().union(*map(find_import_paths, value)) if is_collection else set()


def import_module(name: str, text: str) -> ModuleType:
    """The module that the user named in `text`."""
    try:
        if name.startswith("."):
            raise ModuleNotFoundError("the name is relative")
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise MumimoError(
            f"Cannot import {text!r}: {error}. Name the module without '.py', and run from its "
            "directory or install it."
        ) from None


def import_object(path: str) -> Any:
    """The object that `module:object` names."""
    module_name, _, attribute = path.partition(":")
    if not all(word.isidentifier() for word in f"{module_name}.{attribute}".split(".")):
        raise MumimoError(f"{path!r} is not of the form module:object, such as my_file:MyClass.")
    module = import_module(module_name, path)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        raise make_unknown_name_error(
            f"object in module {module_name}", attribute, public
        ) from None


def resolve_component(spec: Any, built_in: Mapping[str, Any], what: str) -> Any:
    """The class, function or object that `spec` stands for."""
    if isinstance(spec, str) and not is_import_path(spec):
        if spec not in built_in:
            raise MumimoError(
                f"{make_unknown_name_error(what, spec, built_in)} Name your own as module:object."
            )
        spec = built_in[spec]
    return import_object(spec) if is_import_path(spec) else spec


def make_component(
    spec: Any,
    built_in: Mapping[str, Any],
    what: str,
    methods: Sequence[str],
    keywords: Mapping[str, Any] | None = None,
) -> Any:
    """A private instance of the part. Objects are copied, so no two simulators share state."""
    component = resolve_component(spec, built_in, what)
    if inspect.isclass(component):
        component = build(component, keywords or {}, f"{what} parameter")
    elif keywords:
        raise MumimoError(
            f"The {what} {format_component(spec)} is not a class: it takes no parameters."
        )
    else:
        component = copy.deepcopy(component)
    for method in methods:
        if not callable(getattr(component, method, None)):
            raise MumimoError(f"{spec!r} is not a {what}: it has no method {method}().")
    return component


def format_component(spec: Any) -> str:
    """A part's name for tables and saved settings: as typed, or `module:object`."""
    if isinstance(spec, str):
        return spec
    named = spec if hasattr(spec, "__qualname__") else type(spec)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"
