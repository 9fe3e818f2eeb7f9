"""NetCDF's conventions for missing and packed values, which HDF5 files follow too.

They are defined for real numbers. In complex values and I/Q records they apply to each part, as
they would if the two parts were variables of their own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.variable import split_complex
from mumimo_envs.errors import MumimoError

ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
#: What `unpack` adds for each value, at most: a complex128 copy and three masks.
UNPACKING_BYTES = 19


def unpack(stored: Array, attributes: Mapping[str, Any]) -> Array:
    """stored · `scale_factor` + `add_offset`, with NaN for `_FillValue` and `missing_value`."""
    if not attributes:
        return stored
    components = _split_components(stored)
    values = np.empty(stored.shape, dtype=np.float64 if len(components) == 1 else np.complex128)
    unsigned = np.asarray(attributes.get("_Unsigned", ""), dtype=str).item().lower() == "true"
    scales = _get_per_component(attributes, "scale_factor", 1, len(components))
    offsets = _get_per_component(attributes, "add_offset", 0, len(components))
    for component, target, scale, offset in zip(
        components, _split_components(values), scales, offsets, strict=True
    ):
        target[...] = (
            component.view(component.dtype.str.replace("i", "u")) if unsigned else component
        )
        target *= scale
        target += offset
    for key in ("_FillValue", "missing_value"):
        markers = np.ravel(attributes.get(key, ()))
        if markers.dtype.kind not in "SUO":  # Those are remarks, such as "none".
            for index in range(len(markers)):
                values[_find_marked(components, _split_components(markers[index : index + 1]))] = (
                    np.nan
                )
    return values


def _split_components(values: Array) -> tuple[Array, ...]:
    return (values,) if values.dtype.kind in "iuf" else split_complex(values)


def _get_per_component(
    attributes: Mapping[str, Any], key: str, default: int, component_count: int
) -> Array:
    """One number serves both parts. Two numbers, or a complex offset, give each its own."""
    attribute = np.ravel(attributes.get(key, default))
    numbers = np.concatenate(_split_components(attribute)) if key == "add_offset" else attribute
    if numbers.dtype.kind not in "iuf" or len(numbers) not in (1, component_count):
        raise MumimoError(f"The attribute {key} must be one real number, not {attribute}.")
    return np.broadcast_to(numbers, component_count)


def _find_marked(components: tuple[Array, ...], marker: tuple[Array, ...]) -> Array:
    """A real marker may stand in either part. A complex one must match in both."""

    def is_equal(component: Array, value: Array) -> Array:
        # A marker is often written in double precision beside single-precision values.
        return (
            component
            == (value.astype(component.dtype) if component.dtype.kind == "f" else value)[0]
        )

    real, imaginary = is_equal(components[0], marker[0]), is_equal(components[-1], marker[-1])
    return real | imaginary if len(marker) == 1 else real & imaginary
