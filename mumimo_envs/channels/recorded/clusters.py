"""What a confidence interval on a recording may count as separate evidence.

Episodes from one drop, one set of users or one stretch of time repeat each other, however many
are played. So each episode names its unit, and intervals are computed over units.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

from mumimo_envs.arrays import Array, power
from mumimo_envs.channels.recorded.scenes import Scenes
from mumimo_envs.channels.recorded.splits import Partition, count_pool_sizes, get_scene_indices

_MIN_POSITIONS = 4  # Of a user axis, once alike neighbours have been counted as one.
_BLOCKS, _STEPS = 32, 64  # How much of a recording is looked at to see if its users differ.


class RecordingClusters(NamedTuple):
    """The units of one part."""

    kind: Literal["drop", "user", "time"] | None
    #: How many drops, disjoint sets of users or blocks of time the part holds. 1: no interval.
    number: int
    #: The mean correlation between the scores of different units, which share users or steps.
    correlation: float = 0.0


def make_clusters(
    scenes: Scenes, partition: Partition, num_users: int, horizon: int
) -> RecordingClusters:
    """Drops if the recording has several, and else the users or the time that the part can vary."""
    if scenes.axes.get("drop", 1) > 1:
        return RecordingClusters(
            "drop", len(np.unique(get_scene_indices(scenes, "drop")[partition.scenes]))
        )
    blocks, starts = len(partition.steps) // horizon, len(partition.steps) - horizon
    if scenes.steps == 1:
        blocks = 1
    pool = float(count_pool_sizes(scenes, partition).min())
    if pool >= 2 * num_users:
        # Two episodes share num_users/pool of their users, which bounds their correlation
        # (Hoeffding 1948). Alike neighbours make the pool vary more between recordings.
        run = _run_length(scenes)
        if pool / run < _MIN_POSITIONS:
            return RecordingClusters(None, 1)
        odds = run * num_users / (pool - num_users)
        shared_time = _estimate_overlap(starts / horizon) if blocks > 1 else 0.0
        return RecordingClusters(
            "user", int(pool // num_users), max(odds / (1 + odds), shared_time)
        )
    if blocks > 1 and not _has_distinct_users(scenes, partition, horizon):
        anywhere, in_block = (_estimate_overlap(starts / horizon / n) for n in (1, blocks))
        return RecordingClusters("time", blocks, (blocks * anywhere / in_block - 1) / (blocks - 1))
    return RecordingClusters(None, 1)


def get_cluster_ids(
    units: RecordingClusters,
    scenes: Scenes,
    partition: Partition,
    positions: Array,
    horizon: int,
    uniform_samples: Array,
) -> Array:
    """Each episode's unit, from its (scene, first step) in `positions` and a U[0, 1) lot."""
    if units.kind == "drop":
        return get_scene_indices(scenes, "drop")[positions[:, 0]]
    if units.kind == "time":
        return (
            (positions[:, 1] - partition.steps.start)
            * units.number
            // (len(partition.steps) - horizon + 1)
        )
    # Where users are drawn at random, each episode is a unit of its own.
    return (uniform_samples * (2**31 if units.kind == "user" else 0)).astype(np.int64)


def _estimate_overlap(spread: float) -> float:
    """The mean share of steps that two episodes have in common, if they start within `spread`.

    `spread` is in episode lengths. The share is E max(0, 1 − |a − b|) for uniform a and b.
    """
    return 1 - spread / 3 if spread <= 1 else 1 / spread - 1 / (3 * spread**2)


def _has_distinct_users(scenes: Scenes, partition: Partition, horizon: int) -> bool:
    """Whether users keep gains of their own, so that blocks of time say nothing of other users.

    It is the F test, at 1%, of a two-way analysis of variance of gains in dB by block and user.
    """
    scene, blocks = partition.scenes[0], min(scenes.steps // horizon, _BLOCKS)
    steps = np.arange(blocks)[:, None] * (scenes.steps // blocks) + np.arange(min(horizon, _STEPS))
    channels = scenes.recording.channels[scenes.subbands[scene, 0]]
    energy = np.array([power(channels[block]).sum(axis=(0, 2)) for block in steps], np.float64)
    level = np.log(energy[:, scenes.complete[scene]] + 1e-30)
    level -= level.mean(axis=1, keepdims=True)
    lasting, freedom = level.mean(axis=0), level.shape[1] - 1
    if freedom == 0:
        return True
    ratio = blocks * (blocks - 1) * (lasting**2).sum() / (((level - lasting) ** 2).sum() + 1e-9)
    return bool(fdtrc(freedom, freedom * (blocks - 1), ratio) < 0.01)


def _run_length(scenes: Scenes) -> float:
    """How many neighbouring users are worth one independent user, going by their gains in dB.

    It is 1 + 2·Σ autocorrelation, up to the first lag at which that is not positive.
    """
    energy = scenes.energy.sum(axis=0)[scenes.complete.any(axis=0)]
    level = np.log(np.maximum(energy, energy[energy > 0].min()))
    spectrum = np.fft.rfft(level - level.mean(), 2 * len(level))
    products = np.fft.irfft(np.abs(spectrum) ** 2)[: len(level)]
    positive = np.logical_and.accumulate(products > 1e-9)
    return float(2 * products[positive].sum() / products[0] - 1) if positive[0] else 1.0
