"""What the user should know about a recording. Each notice is logged once in a process."""

import logging
from collections.abc import Iterator
from functools import cache

import numpy as np

from mumimo_envs.channels.recorded.clusters import RecordingClusters
from mumimo_envs.channels.recorded.fitting import Fit
from mumimo_envs.channels.recorded.scenes import SUBCARRIER, find_occupied_subcarriers
from mumimo_envs.channels.recorded.splits import count_episodes, get_scene_indices

_FEW_EPISODES = 100


def report_recording(fit: Fit, test_units: RecordingClusters) -> None:
    """Say how the recording was understood, what is left out, and how it is split."""
    recording = fit.scenes.recording
    for notice in (
        *_describe_reading(fit),
        f"{_split(fit)} {_describe_intervals(fit, test_units)}",
    ):
        _log_once(recording.origin.source, recording.checksum, notice)


@cache
def _log_once(source: str, checksum: str, notice: str) -> None:
    # As a warning, it reaches standard error even where logging was never set up.
    logging.getLogger("mumimo_envs.recorded").warning("%s", notice)


def _describe_reading(fit: Fit) -> Iterator[str]:
    scenes, recording, num_users = fit.scenes, fit.scenes.recording, fit.config.num_users
    layout = ", ".join(f"{name}={length}" for name, length in recording.lengths.items())
    fixed = "" if scenes.steps > 1 else " With no time axis, channels stay fixed within an episode."
    yield f"Read {recording.origin} as ({layout}).{fixed}"
    subbands, occupied = scenes.subbands.shape[1], find_occupied_subcarriers(recording)
    if empty_count := recording.lengths.get(SUBCARRIER, 1) - len(occupied):
        yield f"Left out {empty_count} empty subcarrier(s), such as guard bands and DC."
    if SUBCARRIER not in scenes.axes and len(occupied) > subbands:
        yield f"Each of {subbands} subband(s) takes the middle one of its share of the subcarriers."

    complete, energy = scenes.complete, scenes.energy
    if SUBCARRIER in scenes.axes:
        is_occupied = np.isin(get_scene_indices(scenes, SUBCARRIER), occupied)
        complete, energy = complete[is_occupied], energy[is_occupied]
    scene, count = " and ".join(scenes.axes), len(complete)
    everyone = f"{complete.size} users" + f" (counted in each {scene})" * (count > 1)
    if missing := int((~complete).sum()):
        yield f"Left out {missing} of {everyone} for missing values."
    if silent := int((complete & (energy == 0)).sum()):
        yield f"{silent} of {everyone} have all-zero channels. They take part, at rate 0."
    if short := int((complete.sum(axis=1) < num_users).sum()):
        yield (
            f"Left out {short} of {count} values of {scene}, which have fewer than "
            f"num_users={num_users} complete users."
        )


def _split(fit: Fit) -> str:
    cuts = fit.division.cuts
    sizes = f"With num_users={fit.config.num_users} and horizon={fit.config.horizon}"
    if not cuts:
        return (
            f"{sizes}, training, validation and test episodes share the same channels, so a "
            "trained or tuned agent's test score is not held out. Disjoint parts need 3 drops, or "
            "3 times num_users users, or 3 times horizon time steps."
        )
    edges = " and ".join(
        f"{axis} (validation from index {v}, test from {t})" for axis, (v, t) in cuts.items()
    )
    alike = cuts.keys().isdisjoint({"drop", "user", "time"})
    caveat = " The parts hold the same users at the same times, and may be alike." * alike
    return f"{sizes}, training, validation and test parts are disjoint along {edges}.{caveat}"


def _describe_intervals(fit: Fit, units: RecordingClusters) -> str:
    config = fit.config
    count = count_episodes(
        fit.scenes, fit.division.partitions["test"], config.num_users, config.horizon
    )
    few = f"It holds only {count} different episode(s). " * (count < _FEW_EPISODES)
    if units.number == 1:
        return (
            f"The test part is a single sample, so scores get no confidence interval. {few}An "
            "interval needs 2 test drops or, with no drops, 2 times num_users unlike test users. "
            "2 times horizon test steps will do if users have no lasting differences in gain."
        )
    over = {
        "drop": f"its {units.number} drops",
        "user": "its users, allowing for those that episodes share",
        "time": f"its {units.number} blocks of time",
    }
    return f"The test part gives confidence intervals over {over[str(units.kind)]}. {few}".strip()
