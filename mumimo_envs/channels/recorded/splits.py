"""Dividing a recording between training, validation and test episodes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.channels.recorded.scenes import Scenes
from mumimo_envs.core.streams import SPLITS
from mumimo_envs.errors import MumimoError, make_unknown_name_error

#: The value of `split_by` that gives every split the whole recording.
OFF = "off"
#: For each axis that is cut, the indices at which the validation part and the test part begin.
Cuts = dict[str, tuple[int, int]]


class Partition(NamedTuple):
    """Where one split's episodes may come from. Each of its scenes has enough complete users."""

    scenes: Array
    users: range
    steps: range

    def overlaps(self, other: Partition) -> bool:
        """Whether the two hold any channel in common."""
        spans = ((self.users, other.users), (self.steps, other.steps))
        meet = all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in spans)
        return meet and bool(np.isin(self.scenes, other.scenes).any())


class Division(NamedTuple):
    """The cuts, of which there are none if the splits share everything, and each split's part."""

    cuts: Cuts
    partitions: dict[str, Partition]


def split_recording(
    scenes: Scenes,
    num_users: int,
    horizon: int,
    split_by: str | None,
    split_at: Sequence[int] | None,
) -> Division:
    """Cut the axes of `split_by` or, without it, the first that gives each part an episode."""
    lengths = scenes.recording.lengths
    # Drops are independent. Users and times are less so, and subcarriers least of all.
    others = sorted(scenes.axes, key=lambda name: -lengths[name])
    axes = [a for a in dict.fromkeys(["drop", "user", "time", *others]) if a in lengths]
    named = [] if split_by in (None, OFF) else split_axes(str(split_by))
    for axis in named:
        if axis not in axes:
            raise make_unknown_name_error("split_by", axis, [*axes, OFF])
    if split_at is not None and (not named or len(split_at) != 2 * len(named)):
        raise MumimoError(
            f"split_at={split_at} needs two indices for each axis of split_by={split_by!r}: where "
            "the validation part and the test part begin."
        )
    for chosen in [*([axis] for axis in axes), []] if split_by is None else [named]:
        if split_at is None:
            cuts = {axis: _make_default_cut(scenes, axis, num_users, horizon) for axis in chosen}
        else:
            cuts = {axis: (split_at[2 * i], split_at[2 * i + 1]) for i, axis in enumerate(chosen)}
        partitions = {
            s: _make_partition(scenes, cuts, i, num_users, horizon) for i, s in enumerate(SPLITS)
        }
        if all(len(partition.scenes) for partition in partitions.values()):
            return Division(cuts, partitions)
    at = "" if split_at is None else f" with split_at={split_at}"
    raise MumimoError(
        f"split_by={split_by!r}{at} cannot give three parts that each hold an episode of "
        f"num_users={num_users} and horizon={horizon}: that axis has length "
        f"{' and '.join(str(lengths[axis]) for axis in named)}. Lower those, or leave split_by out."
    )


def make_cut_options(cuts: Cuts) -> dict[str, Any]:
    """The options that give these cuts at any size of episode."""
    indices = [index for cut in cuts.values() for index in cut]
    return {"split_by": ",".join(cuts) or OFF, "split_at": indices or None}


def split_axes(split_by: str) -> list[str]:
    """The names in a value such as "user,time"."""
    return list(dict.fromkeys(word.strip().lower() for word in split_by.split(",")))


def count_pool_sizes(scenes: Scenes, partition: Partition) -> Array:
    """How many users an episode may draw from, in each scene of the part."""
    return scenes.complete[partition.scenes, partition.users.start : partition.users.stop].sum(
        axis=1
    )


def count_episodes(scenes: Scenes, partition: Partition, num_users: int, horizon: int) -> int:
    """How many different episodes the part holds."""
    pools = np.bincount(count_pool_sizes(scenes, partition))
    groups = sum(int(pools[n]) * math.comb(int(n), num_users) for n in np.flatnonzero(pools))
    return groups * max(len(partition.steps) - horizon + 1, 1)


def get_scene_indices(scenes: Scenes, axis: str) -> Array:
    """Each scene's index along one of the scene axes."""
    indices = np.unravel_index(np.arange(len(scenes.complete)), tuple(scenes.axes.values()))
    return indices[list(scenes.axes).index(axis)]


def _make_default_cut(scenes: Scenes, axis: str, num_users: int, horizon: int) -> tuple[int, int]:
    """The first 60%, the next 20% and the last 20%, or nearer thirds to give each an episode.

    Blocks, because neighbours in a recording are alike: dealing them out would leak.
    """
    if axis == "time":
        present, min_length = np.arange(scenes.steps), horizon
    elif axis == "user":
        present, min_length = np.flatnonzero(scenes.complete.any(axis=0)), num_users
    else:
        present, min_length = (
            np.unique(get_scene_indices(scenes, axis)[scenes.complete.any(axis=1)]),
            1,
        )
    held_out = max(-(-len(present) // 5), min_length)
    if len(present) - 2 * held_out < min_length:
        return 0, 0
    return int(present[-2 * held_out]), int(present[-held_out])


def _make_partition(
    scenes: Scenes, cuts: Cuts, split: int, num_users: int, horizon: int
) -> Partition:
    """What lies in the split's block of every axis that is cut."""
    spans = {"user": range(scenes.users), "time": range(scenes.steps)}
    inside = np.ones(len(scenes.complete), dtype=np.bool_)
    for axis, edges in cuts.items():
        start, stop = (0, *edges, scenes.recording.lengths[axis])[split : split + 2]
        if axis in spans:
            spans[axis] = spans[axis][start:stop]
        else:
            inside &= np.isin(get_scene_indices(scenes, axis), range(scenes.axes[axis])[start:stop])
    inside &= "time" not in cuts or len(spans["time"]) >= horizon
    partition = Partition(np.flatnonzero(inside), spans["user"], spans["time"])
    return partition._replace(
        scenes=partition.scenes[count_pool_sizes(scenes, partition) >= num_users]
    )
