"""Filling in the options that a recording decides, and checking the others against it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mumimo_envs.channels.recorded.loading import find_loaded_recording, load_recording
from mumimo_envs.channels.recorded.recording import Recording
from mumimo_envs.channels.recorded.scenes import (
    SUBCARRIER,
    Scenes,
    find_occupied_subcarriers,
    make_scenes,
)
from mumimo_envs.channels.recorded.splits import Division, make_cut_options, split_recording
from mumimo_envs.core.options import build
from mumimo_envs.errors import MumimoError

_SNR_LIMIT_DB = 100


class Fit(NamedTuple):
    """A `RecordingOptions` config with everything filled in, and where its episodes come from."""

    config: Any
    scenes: Scenes
    division: Division


def fit_recording(config: Any) -> Fit:
    """Load the config's recording, and put its name in place of its values."""
    recording = load_recording(config.channels, config.variable, config.axes)
    fields = vars(config) | _resolve_sizes(config, recording)
    scenes, division = lay_out(recording, fields)
    for split, partition in division.partitions.items():
        if not scenes.energy[partition.scenes, partition.users.start : partition.users.stop].any():
            raise MumimoError(
                f"Every channel in the {split} part of {recording.origin} is zero, so every rate "
                "would be 0. Remove those users, or choose another split_by."
            )
    fields |= {
        "channels": recording.origin.channels,
        "variable": recording.origin.variable,
        "checksum": recording.checksum,
        "snr_db": _compute_median_snr_db(config, recording),
        "split_by": make_cut_options(division.cuts)["split_by"],
    }
    return Fit(build(type(config), fields, "option"), scenes, division)


def get_recording(config: Any) -> Recording:
    """The recording of a resolved config."""
    in_memory = find_loaded_recording(config.checksum, config.axes)
    return in_memory or load_recording(config.channels, config.variable, config.axes)


def split_options(config: Any) -> dict[str, Any]:
    """The options that keep a resolved config's parts where they are."""
    return make_cut_options(lay_out(get_recording(config), vars(config))[1].cuts)


def lay_out(recording: Recording, options: Mapping[str, Any]) -> tuple[Scenes, Division]:
    """The parts that follow from a config's fields, or from those that a run has stored."""
    scenes = make_scenes(recording, options.get("num_subbands"))
    sizes = options["num_users"], options["horizon"]
    return scenes, split_recording(scenes, *sizes, options["split_by"], options.get("split_at"))


def _resolve_sizes(config: Any, recording: Recording) -> dict[str, int]:
    _, steps, _, antennas = recording.channels.shape
    source, defaults = recording.origin.source, config.default_config
    sizes = {"num_antennas": antennas}
    if hasattr(config, "num_subbands"):
        occupied_count = len(find_occupied_subcarriers(recording))
        sizes["num_subbands"] = config.num_subbands or min(defaults.num_subbands, occupied_count)
        _check_subbands(config, recording, occupied_count)
    pools = make_scenes(recording, sizes.get("num_subbands")).complete.sum(axis=1)
    if not pools.any():
        raise MumimoError(
            f"Every user in {source} has a missing value on some subband. Remove the subcarriers "
            "that were not measured."
        )
    median_pool = int(np.quantile(pools[pools > 0], 0.5, method="lower"))
    longest = steps if steps > 1 else math.inf
    sizes["num_users"] = config.num_users or min(defaults.num_users, median_pool)
    sizes["horizon"] = config.horizon or int(min(defaults.horizon, longest))
    problems = {
        "channel_model": (config.channel_model != "recorded", "holds the channels"),
        "num_antennas": (config.num_antennas not in (None, antennas), f"has {antennas} antennas"),
        "num_users": (sizes["num_users"] > pools.max(), f"has {pools.max()} complete users"),
        "horizon": (sizes["horizon"] > longest, f"has {steps} time steps"),
        "checksum": (
            config.checksum not in (None, recording.checksum),
            f"holds other channels, with checksum {recording.checksum}",
        ),
    }
    reasons = {name: reason for name, (wrong, reason) in problems.items() if wrong}
    for name, reason in (reasons | config.find_mismatches(steps)).items():
        raise _make_mismatch_error(config, name, f"{source} {reason}")
    return sizes


def _check_subbands(config: Any, recording: Recording, occupied_count: int) -> None:
    source = recording.origin.source
    if SUBCARRIER not in recording.lengths and config.num_subbands != 1:
        raise MumimoError(
            f"Subbands come from an axis named {SUBCARRIER}, and axes={config.axes!r} has none. "
            f"Name it or, if {source} holds one frequency, set num_subbands=1."
        )
    if (config.num_subbands or 1) > occupied_count:
        reason = f"{source} has {occupied_count} subcarriers that are not empty"
        raise _make_mismatch_error(config, "num_subbands", reason)


def _make_mismatch_error(config: Any, name: str, reason: str) -> MumimoError:
    value = getattr(config, name)
    return MumimoError(f"{name}={value!r} does not fit: {reason}. Change or drop it.")


def _compute_median_snr_db(config: Any, recording: Recording) -> float:
    requested_db: float | None = config.snr_db
    if config.tx_snr_db is None:
        return float(config.default_config.snr_db) if requested_db is None else requested_db
    snr_db: float = config.tx_snr_db + recording.median_gain_db
    outcome = (
        f"tx_snr_db={config.tx_snr_db:g} puts the median user of {recording.origin.source} at "
        f"{snr_db:.1f} dB"
    )
    if abs(snr_db) > _SNR_LIMIT_DB:
        raise MumimoError(
            f"{outcome}, beyond ±{_SNR_LIMIT_DB} dB. It is the transmit power over the noise "
            f"power: {-recording.median_gain_db:.0f} would put that user at 0 dB."
        )
    if requested_db is not None and not math.isclose(requested_db, snr_db, abs_tol=1e-6):
        raise MumimoError(f"{outcome}, not at snr_db={requested_db:g}. Give only one of the two.")
    return snr_db
