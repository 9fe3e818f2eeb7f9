"""A recording as one system sees it: on one subcarrier at a time, or on several subbands."""

from dataclasses import dataclass

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.recording import Recording

SUBCARRIER = "subcarrier"
# Below this share of its strongest subcarrier, a user's energy is taken for an FFT's rounding.
_MIN_RELATIVE_ENERGY = 1e-8


@dataclass(frozen=True, eq=False)
class Scenes:
    """An episode stays within one scene, such as a drop."""

    recording: Recording
    #: The lengths of the axes that scenes run over, the slowest first.
    axes: dict[str, int]
    #: (scenes, subbands): where each subband lies along the first axis of `recording.channels`.
    subbands: Array
    #: (scenes, users): who has no missing value on any subband, and each user's energy.
    complete: Array
    energy: Array

    @property
    def steps(self) -> int:
        """The length of the time axis."""
        return int(self.recording.channels.shape[1])

    @property
    def users(self) -> int:
        """The length of the user axis."""
        return int(self.recording.channels.shape[2])


def find_occupied_subcarriers(recording: Recording) -> Array:
    """Indices of the subcarriers on which some user has a signal: no empty guard or DC carrier."""
    energy = recording.energy[_index_by_subcarrier(recording)]
    has_signal = energy > _MIN_RELATIVE_ENERGY * energy.max(axis=1, keepdims=True)
    return np.flatnonzero(has_signal.any(axis=(0, 2)))


def make_scenes(recording: Recording, num_subbands: int | None) -> Scenes:
    """Each subband takes the middle subcarrier of an equal share of the occupied ones.

    With `num_subbands` None, each subcarrier is a scene of its own, and an empty one has no users.
    """
    axes, indices = recording.scene_axes, _index_by_subcarrier(recording)
    occupied = indices[:, find_occupied_subcarriers(recording)]
    if num_subbands is not None and SUBCARRIER in axes:
        del axes[SUBCARRIER]
        middles = (2 * np.arange(num_subbands) + 1) * occupied.shape[1] // (2 * num_subbands)
        subbands = np.ascontiguousarray(occupied[:, middles])
    else:
        subbands = np.arange(indices.size)[:, None]
    complete = recording.complete[subbands] & np.isin(subbands, occupied)[..., None]
    energy = recording.energy[subbands].sum(axis=1)
    return Scenes(recording, axes, subbands, complete.all(axis=1), energy)


def _index_by_subcarrier(recording: Recording) -> Array:
    """(other scene axes, subcarriers) indices into the first axis of `recording.channels`."""
    axes = recording.scene_axes
    subcarrier_count = axes.setdefault(SUBCARRIER, 1)
    indices = np.arange(len(recording.channels)).reshape(tuple(axes.values()))
    return np.moveaxis(indices, list(axes).index(SUBCARRIER), -1).reshape(-1, subcarrier_count)
