"""How a system declares what a trace shows of each user. None of it reaches an agent."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.errors import MumimoError


class TraceColumn(NamedTuple):
    """One number for each step and user, which is NaN where it does not apply.

    Attributes:
        axis_label: For a figure's axis, with the unit.
        in_timeline: Whether the timeline figure shows the column by default.
    """

    axis_label: str
    in_timeline: bool = False


class Histogram(NamedTuple):
    """How often each value occurred.

    Attributes:
        values: (bins,), ascending. They may be infinite.
        counts: (rows, bins) integers, with a row for each episode of the batch.
    """

    values: Array
    counts: Array


#: What `Simulator` itself supplies, for every system.
COMMON_COLUMNS = {
    "scheduled": TraceColumn("scheduled"),
    "rate": TraceColumn("rate (bit/s/Hz)", in_timeline=True),
}
SINR_COLUMN = {"sinr_db": TraceColumn("SINR (dB)", in_timeline=True)}


def validate_shapes(arrays: Arrays, shapes: Mapping[str, tuple[int, ...]], field: str) -> None:
    """Raise unless a simulator's `arrays` have the `shapes` that `System.<field>` implies."""
    actual = {name: np.shape(values) for name, values in arrays.items()}
    if reserved := [name for name in ("agent", "step", "user", "reward") if name in shapes]:
        raise MumimoError(f"System.{field} cannot declare {reserved[0]!r}: every trace has it.")
    for name in {**actual, **shapes}:
        if actual.get(name) != shapes.get(name):
            declared = f"declares {name!r}, of shape {shapes[name]}" if name in shapes else ""
            returned = f"it with shape {actual[name]}" if name in actual else "no such array"
            raise MumimoError(
                f"System.{field} {declared or f'does not declare {name!r}'}, but the simulator "
                f"returned {returned}."
            )


def convert_to_db(power_ratios: Array, mask: Array | bool = True) -> Array:
    """10·log₁₀ of `power_ratios` where `mask` is set, and NaN elsewhere. A ratio of 0 is −inf."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.where(mask, power_ratios, np.nan), dtype=np.float64)
