"""Checked sizes for the networks' constructors."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, InstanceOf, validate_call

from mumimo_agents.neural.task import Task

Width = Annotated[int, Field(ge=2, le=2048)]
Few = Annotated[int, Field(ge=1, le=32)]
Logit = Annotated[float, Field(ge=-100, le=100)]
AnyTask = InstanceOf[Task]


def validate_arguments[F: Callable[..., Any]](constructor: F) -> F:
    """Check a constructor's arguments against their annotations."""
    return validate_call(constructor)
