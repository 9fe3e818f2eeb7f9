"""Keeping test episodes away from the channels that a run was trained or validated on.

A run stores its resolved config, from which its parts follow. On a recording with the same
checksum, parts are compared by position. On any other they are compared by value, which finds a
slice, a rescaled copy or other names for the axes, provided that the run's data can still be read.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mumimo_envs.arrays import Array, power
from mumimo_envs.channels.recorded.axes import COMPLEX, EPISODE_AXES, parse_axes
from mumimo_envs.channels.recorded.fitting import get_recording, lay_out
from mumimo_envs.channels.recorded.loading import find_loaded_recording, load_recording
from mumimo_envs.channels.recorded.recording import Recording
from mumimo_envs.channels.recorded.scenes import Scenes
from mumimo_envs.channels.recorded.splits import (
    OFF,
    Cuts,
    Division,
    Partition,
    make_cut_options,
    split_axes,
)
from mumimo_envs.errors import MumimoError

_SAMPLED = 4096  # Test vectors that are looked for: enough to find an overlap of 0.1%.
_ANTENNAS = 4  # Enough entries to tell two vectors apart.
_SAME = 1e-6  # Between unit vectors: several times the rounding of complex64.
_CHUNK = 2**16
_WAY_OUT = f"To score it all the same, as not held out, set split_by={OFF}."
_verdicts: dict[str, bool] = {}


class _TrainingData(NamedTuple):
    """One setting that a run was trained on."""

    options: Mapping[str, Any]
    scenes: Scenes
    division: Division

    @property
    def partitions(self) -> list[Partition]:
        """Validation counts, since it chose the checkpoint."""
        return [self.division.partitions["train"], self.division.partitions["validation"]]


def held_out_options(
    config: Any, trained_on: Sequence[Mapping[str, Any]], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """No options if the test part is unseen, and else the split that the runs share."""
    runs = [options for options in trained_on if "checksum" in options]
    if not runs or overrides.get("split_by") == OFF:
        return {}
    recording = get_recording(config)
    used = [entry for options in runs for entry in _find_training_data(options, config, recording)]
    scenes, division = lay_out(recording, vars(config))
    leaking = [entry for entry in used if _has_leak(entry, scenes, division.partitions["test"])]
    if not leaking or (not any(entry.division.cuts for entry in leaking) and not division.cuts):
        return {}  # With no split on either side, a notice says that nothing is held out.
    same = [entry for entry in used if entry.scenes.recording is recording]
    cuts = _intersect_cuts([*leaking, *same])
    split_options = make_cut_options(cuts)
    problem = (
        f"The test episodes would come from channels that the run has seen: it was trained on "
        f"{_describe(leaking[0].options)}."
    )
    if not all(entry.division.cuts for entry in leaking):
        raise MumimoError(f"{problem} It has no held-out part. {_WAY_OUT}")
    try:
        test = lay_out(recording, vars(config) | split_options)[1].partitions["test"]
    except MumimoError:
        test = None
    if test is None or any(_has_leak(entry, scenes, test) for entry in used):
        raise MumimoError(
            f"{problem} Its held-out part gives no unseen episode of num_users={config.num_users} "
            f"and horizon={config.horizon} here. Score it on that data with those sizes or "
            f"smaller ones, or on new data. {_WAY_OUT}"
        )
    if "split_at" in overrides or (
        overrides.get("split_by") and division.cuts.keys() != cuts.keys()
    ):
        raise MumimoError(
            f"{problem} Its held-out part is split_by={split_options['split_by']} "
            f"split_at={','.join(map(str, split_options['split_at']))}. Set those two. {_WAY_OUT}"
        )
    return split_options


def _describe(options: Mapping[str, Any]) -> str:
    keys = ("channels", "axes", "num_users", "horizon", "split_by")
    return " ".join(f"{key}={options[key]}" for key in keys)


def _intersect_cuts(used: Sequence[_TrainingData]) -> Cuts:
    """Cuts whose test part lies within every one's."""
    cuts: Cuts = {}
    for entry in used:
        for axis, (validation, test) in entry.division.cuts.items():
            previous = cuts.get(axis, (validation, test))
            cuts[axis] = min(previous[0], validation), max(previous[1], test)
    return cuts


def _find_training_data(
    options: Mapping[str, Any], config: Any, here: Recording
) -> Iterator[_TrainingData]:
    """The run's parts, unless its data is gone and is not the data here.

    A mix of format version 1 stored no split for each member, so `options` may be one of several
    guesses, with no `split_by` or `checksum`. A guess that gives no episodes was not trained on.
    """
    if (recording := _find(options, config, here)) is None:
        return
    if recording is here:
        _check_axis_names(options, here)
    with suppress(MumimoError):
        yield _TrainingData(options, *lay_out(recording, options))


def _find(options: Mapping[str, Any], config: Any, here: Recording) -> Recording | None:
    checksum = options["checksum"]
    if checksum == here.checksum:
        return here
    if in_memory := find_loaded_recording(checksum, options["axes"]):
        return in_memory
    for channels in (options["channels"], config.channels):  # It may have been moved here.
        with suppress(MumimoError):
            in_memory = load_recording(channels, options["variable"], options["axes"])
            if checksum in (None, in_memory.checksum):
                return here if in_memory.checksum == here.checksum else in_memory
    return None


def _check_axis_names(options: Mapping[str, Any], here: Recording) -> None:
    """The checksum covers the order of the scenes, but not the names of their axes."""
    names = sorted(set(parse_axes(options["axes"])) - {*EPISODE_AXES, COMPLEX})
    for axis in set(split_axes(options["split_by"] or OFF)) & set(names):
        if list(here.scene_axes)[names.index(axis) :][:1] != [axis]:
            raise MumimoError(
                f"The run was trained on these channels with {_describe(options)}. Give the axes "
                f"the same names, so that its held-out part can be found. {_WAY_OUT}"
            )


def _has_leak(used: _TrainingData, scenes: Scenes, test: Partition) -> bool:
    if used.scenes.recording is scenes.recording:
        return any(test.overlaps(partition) for partition in used.partitions)
    subbands = scenes.subbands[test.scenes].tobytes()
    key = repr((used.options, scenes.recording.checksum, hash(subbands), test.users, test.steps))
    if key not in _verdicts:  # It is asked again for each batch of episodes.
        _verdicts[key] = _share_vectors(used, scenes, test)
    return _verdicts[key]


def _share_vectors(used: _TrainingData, scenes: Scenes, test: Partition) -> bool:
    """Whether a channel vector of the test part is one of the run's, up to scale and rounding."""
    antennas = min(_ANTENNAS, *(s.recording.channels.shape[3] for s in (used.scenes, scenes)))
    if antennas == 1:  # A lone phase would match by chance.
        return False
    count = _count(scenes, test)
    indices = np.random.default_rng(0).choice(count, min(count, _SAMPLED), replace=False)
    sample = _sample_directions(scenes, test, indices, antennas)
    # MATLAB's H' conjugates as it transposes.
    tree = KDTree(np.concatenate([sample, sample.conj()]).view(np.float64))
    for partition in used.partitions:
        count = _count(used.scenes, partition)
        for first in range(0, count, _CHUNK):
            indices = np.arange(first, min(first + _CHUNK, count))
            vectors = _sample_directions(used.scenes, partition, indices, antennas).view(np.float64)
            if np.isfinite(tree.query(vectors, distance_upper_bound=_SAME)[0]).any():
                return True
    return False


def _count(scenes: Scenes, partition: Partition) -> int:
    return scenes.subbands[partition.scenes].size * len(partition.steps) * len(partition.users)


def _sample_directions(
    scenes: Scenes, partition: Partition, indices: Array, antennas: int
) -> Array:
    """Some of the part's vectors at length 1. Those with an entry of 0 say too little."""
    scene_indices = scenes.subbands[partition.scenes].ravel()
    scene, step, user = np.unravel_index(
        indices, (len(scene_indices), len(partition.steps), len(partition.users))
    )
    where = (
        scene_indices[scene],
        step + partition.steps.start,
        user + partition.users.start,
        slice(antennas),
    )
    vectors = scenes.recording.channels[where].astype(np.complex128)
    vectors = vectors[vectors.all(axis=1)]
    return vectors / np.sqrt(power(vectors).sum(axis=1, keepdims=True))
