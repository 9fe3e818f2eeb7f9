"""Validated dataclasses, and building them from a user's keywords."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, dataclass_transform, get_args

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from mumimo_envs.errors import MumimoError, UnusedOptionError, make_unknown_name_error


def make_upper_bound(limit: float, unit: str) -> Any:
    """A bound that only a value in a smaller unit breaks, such as hertz typed for gigahertz."""

    def check(value: float) -> float:
        if value > limit:
            raise ValueError(f"It is in {unit}, and at most {limit:,g}")
        return value

    return AfterValidator(check)


#: Marks the type of an inherited option that a subclass refuses, so that listings leave it out.
NOT_APPLICABLE = "not applicable"
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(ge=1e-12, le=1e15)]
NonNegative = Annotated[float, Field(ge=0, le=1e15)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[float, Field(ge=-100, le=100)]
Gigahertz = Annotated[Positive, make_upper_bound(1000, "GHz")]
Megahertz = Annotated[Positive, make_upper_bound(100_000, "MHz")]
#: One value or several, so that `cluster_distances_m=8` needs no trailing comma.
type Several[T] = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value),
    Field(min_length=1),
]

_NOT_A_SWITCH = "It takes a number, not true or false. To turn it off, where it can be, write none"
_dataclass: Any = pydantic.dataclasses.dataclass
_RULES = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that checks its fields against their annotations."""
    return _dataclass(_add_boolean_check(cls), frozen=True, kw_only=True, config=_RULES)


@dataclass_transform(kw_only_default=True, eq_default=False)
def parameters[T](cls: type[T]) -> type[T]:
    """Like `options`, for an object that also keeps state: an agent or a beam trainer."""
    return _dataclass(_add_boolean_check(cls), eq=False, kw_only=True, config=_RULES)


def get_field_defaults(dataclass: Any) -> dict[str, Any]:
    """The default of each field of a dataclass or its instance. Required fields are left out."""
    missing = dataclasses.MISSING
    return {
        field.name: field.default if field.default_factory is missing else field.default_factory()
        for field in dataclasses.fields(dataclass)
        if field.default is not missing or field.default_factory is not missing
    }


def _add_boolean_check[T](cls: type[T]) -> type[T]:
    def check(owner: Any, value: Any, about: pydantic.ValidationInfo) -> Any:
        if _is_misplaced_boolean(value, owner.__pydantic_fields__[about.field_name].annotation):
            raise ValueError(_NOT_A_SWITCH)
        return value

    validator = pydantic.field_validator("*", mode="before")(classmethod(check))
    setattr(cls, "_refuse_booleans", validator)  # noqa: B010
    return cls


def _is_misplaced_boolean(value: Any, annotation: Any) -> bool:
    """Python and pydantic read False as 0, where people mean "off"."""
    items = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, bool | np.bool_) for item in items):
        return False
    types = [annotation]
    for member in types:
        types += get_args(member)
    return bool not in types and (int in types or float in types)


class _FrameskipError(MumimoError, TypeError):
    """TorchRL offers every environment `frameskip`, and takes only Python's own words for a no."""


def validate_booleans(function: Callable[..., Any], keywords: Mapping[str, Any], what: str) -> None:
    """Refuse true or false for a parameter whose annotation, or else default, is a number."""
    if not any(_is_misplaced_boolean(value, int) for value in keywords.values()):
        return  # Reading a signature takes far longer.
    for name, p in inspect.signature(function).parameters.items():
        kind = type(p.default) if p.annotation is p.empty else p.annotation
        if _is_misplaced_boolean(keywords.get(name), kind):
            raise MumimoError(f"Bad {what} {name}={keywords[name]!r}. {_NOT_A_SWITCH}.")


def validate_keywords(factory: Callable[..., Any], keywords: Mapping[str, Any], what: str) -> None:
    """Raise an error that names `what` unless the signature of `factory` accepts `keywords`."""
    if not keywords and isinstance(factory, type) and _has_default_constructor(factory):
        return  # `inspect` would parse the signature of `object` from its docstring, in 1 ms.
    accepted = inspect.signature(factory).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in accepted.values()):
        for name in keywords:
            if name == "frameskip" and name not in accepted:
                raise _FrameskipError("Got an unexpected keyword argument 'frameskip'. Drop it.")
            if name not in accepted:
                raise make_unknown_name_error(what, name, accepted)
    for name, p in accepted.items():
        variadic = p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        if p.default is p.empty and not variadic and name not in keywords:
            raise MumimoError(f"The {what} {name!r} has no default. Give it a value.")
    validate_booleans(factory, keywords, what)


def _has_default_constructor(cls: Any) -> bool:
    return cls.__init__ is object.__init__ and cls.__new__ is object.__new__


def build[T](factory: Callable[..., T], keywords: Mapping[str, Any], what: str) -> T:
    """Call `factory(**keywords)`, turning a bad keyword into an error that names `what`."""
    validate_keywords(factory, keywords, what)
    try:
        return factory(**keywords)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), UnusedOptionError):
            raise cause from None
        message = problem["msg"].removeprefix("Value error, ")
        if problem["loc"]:
            message = f"Bad {what} {problem['loc'][0]}={problem['input']!r}. {message.rstrip('.')}."
        raise MumimoError(message) from None
