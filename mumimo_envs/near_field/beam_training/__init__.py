"""Beam trainers, and the pieces for writing one. To add one, write a file and list it here."""

from mumimo_envs.near_field.beam_training.protocol import (
    Beams,
    BeamTrainer,
    Focus,
    Measurement,
    Probe,
)
from mumimo_envs.near_field.beam_training.selection import indices_of, serve_best
from mumimo_envs.near_field.beam_training.tracking.tracker import Tracker

BEAM_TRAINERS = {
    "kl-ucb": f"{__name__}.kl_ucb:KlUcb",
    "two-phase": f"{__name__}.two_phase:TwoPhase",
    "exhaustive": f"{__name__}.exhaustive:Exhaustive",
    "full-csi": f"{__name__}.full_csi:FullCsi",
    "survey": f"{__name__}.survey.trainer:Survey",
    "oracle-csi": f"{__name__}.full_csi:OracleCsi",
    "oracle-matched": f"{__name__}.full_csi:OracleMatched",
    "discounted-kl-ucb": f"{__name__}.kl_ucb:DiscountedKlUcb",
    "hierarchical": f"{__name__}.tracking.hierarchical:Hierarchical",
    "neighbour": f"{__name__}.tracking.neighbour:Neighbour",
    "kalman": f"{__name__}.tracking.kalman:Kalman",
    "predictive": f"{__name__}.tracking.predictive:Predictive",
}

__all__ = [
    "BEAM_TRAINERS",
    "BeamTrainer",
    "Beams",
    "Focus",
    "Measurement",
    "Probe",
    "Tracker",
    "indices_of",
    "serve_best",
]
