"""A recording in memory: its channels in one layout and one unit, and who can be used."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.axes import EPISODE_AXES
from mumimo_envs.errors import MumimoError

#: What `make_recording` needs beside its input, for each channel entry and each user of a scene.
ENTRY_BYTES, USER_BYTES = 8, 64
# No channel is this many times the median one, and the simulator's float32 could not square it.
_WILD = 1e12


class Origin(NamedTuple):
    """Where a recording was read from."""

    #: For a config: the absolute path, pattern or list of paths, or the array's shape and digest.
    channels: str | tuple[str, ...]
    #: The variables that were read, if they have a name.
    variable: str | None
    #: The files or the array, in the words of a message.
    source: str

    def __str__(self) -> str:
        return f"{self.variable} in {self.source}" if self.variable else self.source


@dataclass(frozen=True, eq=False)
class Recording:
    """A scene is one combination of the axes that give separate episodes, such as a drop."""

    origin: Origin
    #: Each axis's length, in the file's order.
    lengths: dict[str, int]
    #: (scenes, time, users, antennas) complex64, scaled to a median user's power of 1 an entry.
    channels: Array
    #: (scenes, users): who has no missing value, and each user's Σ|h|².
    complete: Array
    energy: Array
    #: The median user's mean |h|², in the file's own units.
    median_gain_db: float
    checksum: str

    @property
    def scene_axes(self) -> dict[str, int]:
        """The lengths of the axes that scenes run over, the slowest first."""
        return _list_scene_axes(self.lengths)

    def __deepcopy__(self, memo: Any) -> Self:
        """Nothing here changes, so environments share it."""
        return self


def make_recording(
    origin: Origin, real: Array, imaginary: Array, lengths: dict[str, int]
) -> Recording:
    """Arrange and scale two real arrays, whose axes are those of `lengths`."""
    components = [_arrange_axes(component, lengths) for component in (real, imaginary)]
    # Each user's largest magnitude, which is not finite if any of its values is not.
    extremes = [f(component, axis=(-3, -1)) for component in components for f in (np.max, np.min)]
    peaks = np.abs(np.array(extremes, dtype=np.float64)).max(axis=0)
    peaks = peaks.reshape(-1, peaks.shape[-1])
    complete = np.isfinite(peaks)
    if not complete.any():
        raise MumimoError(
            f"Every user in {origin.source} has a missing value (NaN, infinity or a fill value). "
            "If a whole antenna or time step is missing, remove it from the array."
        )
    has_signal = complete & (peaks > 0)
    if not has_signal.any():
        raise MumimoError(f"Every channel of {origin} is zero, so every rate would be 0.")
    typical = float(np.median(peaks[has_signal]))
    if (largest := float(peaks[complete].max())) > _WILD * typical:
        raise MumimoError(
            f"{origin.source} holds a value of size {largest:.3g}, where a typical user's "
            f"largest is {typical:.3g}. If it marks missing data, write NaN in its place."
        )
    # Raw gains can underflow in float32, or when squared: bring them near 1 first.
    channels: Array = np.empty(components[0].shape, dtype=np.complex64)
    with np.errstate(over="ignore", invalid="ignore"):  # Only among users who are left out.
        for component, target in zip(components, (channels.real, channels.imag), strict=True):
            np.divide(component, typical, out=target, dtype=np.float64, casting="same_kind")
    channels = channels.reshape(-1, *channels.shape[-3:])
    channels.swapaxes(1, 2)[~complete] = 0
    floats = channels.view(np.float32)
    energy = np.einsum("stua,stua->su", floats, floats, dtype=np.float64)
    entries = channels.shape[1] * channels.shape[3]
    median = float(np.median(energy[has_signal])) / entries
    floats *= np.float32(median**-0.5)
    channels.flags.writeable = False
    gain_db = 20 * math.log10(typical) + 10 * math.log10(median)
    digest = hashlib.sha256(channels.data)
    digest.update(str(channels.shape).encode() + complete.tobytes())
    checksum = f"sha256-{digest.hexdigest()[:16]}"
    return Recording(origin, lengths, channels, complete, energy, gain_db, checksum)


def _list_scene_axes(lengths: dict[str, int]) -> dict[str, int]:
    """Sorted by name, so that the order of a file's axes does not change the episodes."""
    return {name: lengths[name] for name in sorted(lengths) if name not in EPISODE_AXES}


def _arrange_axes(component: Array, lengths: dict[str, int]) -> Array:
    """A view with axes (*scene axes, time, user, antenna)."""
    lengths = lengths | {name: 1 for name in EPISODE_AXES if name not in lengths}
    order = [list(lengths).index(name) for name in (*_list_scene_axes(lengths), *EPISODE_AXES)]
    return component.reshape(*lengths.values()).transpose(order)
