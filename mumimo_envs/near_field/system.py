"""What the near-field system declares."""

from dataclasses import replace

import numpy as np

from mumimo_envs.core.metrics import COMMON_METRICS, EpisodeRecord, Mean, Metric
from mumimo_envs.core.system import System
from mumimo_envs.core.traces import SINR_COLUMN, TraceColumn
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_envs.near_field.channel import CHANNEL_MODELS
from mumimo_envs.near_field.config import NearFieldConfig, TrackingConfig


def _compute_mbit_per_joule(record: EpisodeRecord) -> float:
    return record.steps["bits"].sum() / (record.steps["energy_j"].sum() or 1) / 1e6


def _find_first_depletion(record: EpisodeRecord) -> float:
    """An episode in which every battery lasts counts as its length."""
    depleted = record.steps["eligible_users"] < len(record.user_rates)
    return float(np.argmax(depleted) + 1 if depleted.any() else len(depleted))


def _compute_beam_gain(record: EpisodeRecord) -> float:
    """Blocks that served nobody have a gain of 0, and are left out."""
    gains = record.steps["beam_gain"]
    return gains.sum() / max(np.count_nonzero(gains), 1)


NEAR_FIELD = System(
    config_type=NearFieldConfig,
    simulator="mumimo_envs.near_field.simulator:NearFieldSimulator",
    metrics=COMMON_METRICS
    | {
        "pilots": Metric("pilots", 1, Mean("pilots"), "pilot symbols per block"),
        "feedback": Metric("feedback", 0, Mean("feedback"), "values reported per block"),
        "mbit_per_joule": Metric(
            "Mbit/J", 2, _compute_mbit_per_joule, "energy efficiency (Mbit/J)"
        ),
        "first_depleted_block": Metric(
            "first flat battery", 0, _find_first_depletion, "block of the first flat battery"
        ),
        "energy_j": Metric("energy per block (J)", 3, Mean("energy_j"), in_tables=False),
        "bits": Metric("bits per block", 0, Mean("bits"), in_tables=False),
        "eligible_users": Metric("eligible users", 1, Mean("eligible_users"), in_tables=False),
    },
    scheme_options=(
        "beam_training",
        "beam_training_options",
        "precoder",
        "kl_exploration",
        "kl_keep_ratio",
    ),
    trace_columns={
        **SINR_COLUMN,
        "beam": TraceColumn("codeword index"),
        "beam_angle_deg": TraceColumn("beam angle (degrees)"),
        "beam_distance_m": TraceColumn("beam focal distance (m)"),
        "beam_gain_db": TraceColumn("beam gain (dB)", in_timeline=True),
        "battery_j": TraceColumn("battery (J)", in_timeline=True),
    },
    parts={"beam_training": BEAM_TRAINERS, "channel_model": CHANNEL_MODELS},
)

# Batteries are off by default, so their metrics stay out of the tables.
_BATTERY_METRICS = ("mbit_per_joule", "first_depleted_block")

TRACKING = replace(
    NEAR_FIELD,
    config_type=TrackingConfig,
    simulator="mumimo_envs.near_field.tracking:TrackingSimulator",
    metrics={
        **NEAR_FIELD.metrics,
        **{key: NEAR_FIELD.metrics[key]._replace(in_tables=False) for key in _BATTERY_METRICS},
        "beam_gain": Metric("beam gain", 3, _compute_beam_gain, "share of the best beam's power"),
    },
    trace_columns={
        **NEAR_FIELD.trace_columns,
        "battery_j": NEAR_FIELD.trace_columns["battery_j"]._replace(in_timeline=False),
        "angle_deg": TraceColumn("user angle (degrees)"),
        "distance_m": TraceColumn("user distance (m)"),
        "blocked": TraceColumn("blocked", in_timeline=True),
        "effort": TraceColumn("tracking effort", in_timeline=True),
    },
    hidden_info=("beam_gain", "blocked", "positions_m"),
)
