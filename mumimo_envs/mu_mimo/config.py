"""Options of the MU-MIMO environments."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field

from mumimo_envs.channels.csi import count_csi_matrices
from mumimo_envs.channels.predictors import PredictorOption
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import (
    Count,
    Decibels,
    Fraction,
    Gigahertz,
    Natural,
    NonNegative,
    make_upper_bound,
    options,
)
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.combining import Beamformer

_HOPELESS_DB = -100

Metres = Annotated[float, Field(ge=-1e4, le=1e4)]
Radius = Annotated[float, Field(ge=0.1, le=1e4)]


@options
class MuMimoConfig(SystemConfig):
    """One cell, uplink, noise power 1. At most `num_antennas` users are served at once."""

    #: The paper also uses 70.
    num_users: Count = 40
    #: M, which is also the limit on served users.
    num_antennas: Count = 16
    #: Per-antenna SNR at `reference_distance_m`, before shadowing.
    snr_db: Decibels = 5.0
    horizon: Count = 600
    #: `rayleigh`, `ray-doppler` or your own.
    channel_model: Any = "rayleigh"
    #: The combiner.
    beamformer: Beamformer = "zf"

    #: The inner edge of the cell.
    min_distance_m: Radius = 10.0
    #: Its outer edge.
    cell_radius_m: Radius = 100.0
    #: The lower bound of one step's move.
    min_move_m: Metres = -5.0
    #: Its upper bound.
    max_move_m: Metres = 10.0
    #: Where the path loss is 0 dB.
    reference_distance_m: Radius = 70.71
    #: Of the large-scale gain.
    path_loss_exponent: Annotated[float, Field(ge=0, le=6)] = 3.5
    #: Standard deviation of the shadowing.
    shadowing_db: Annotated[float, Field(ge=0, le=20)] = 8.0

    #: Ray-Doppler: L.
    num_paths: Count = 20
    #: Ray-Doppler: standard deviation of the angles.
    angle_spread_deg: Annotated[NonNegative, make_upper_bound(360, "degrees")] = 10.0
    #: Ray-Doppler: the carrier frequency.
    carrier_ghz: Gigahertz = 28.0

    #: Whether the fair penalty applies.
    fair_penalty: bool = True
    #: The share of the reward that a step over the limit loses.
    fair_penalty_weight: Annotated[NonNegative, make_upper_bound(1, "shares of the reward")] = 0.2
    #: Whether the end penalty applies.
    end_penalty: bool = True
    #: The share of the episode that passes before the end penalty applies.
    end_penalty_start: Fraction = 0.2

    #: Steps until a sounding reaches the base station.
    csi_delay: Natural = 0
    #: Power of a sounding's error relative to the channel's. None: no error.
    csi_error_db: Decibels | None = None
    #: Turns soundings into an estimate: `none`, `linear` or your own.
    csi_predictor: PredictorOption = "none"
    #: `exact` gives the beamformer the true channel, so that only the scheduler is misled.
    beamformer_csi: Literal["impaired", "exact"] = "impaired"

    def __post_init__(self) -> None:
        if self.min_distance_m >= self.cell_radius_m:
            raise MumimoError(
                f"min_distance_m={self.min_distance_m} must be below "
                f"cell_radius_m={self.cell_radius_m}."
            )
        if self.min_move_m > self.max_move_m:
            raise MumimoError(
                f"min_move_m={self.min_move_m} must not exceed max_move_m={self.max_move_m}."
            )
        nearest = self.min_distance_m / self.reference_distance_m
        best_db = self.snr_db - 10 * self.path_loss_exponent * math.log10(nearest)
        if best_db < _HOPELESS_DB:
            raise MumimoError(
                f"Even a user at min_distance_m={self.min_distance_m:g} has an SNR of "
                f"{best_db:.0f} dB, so every rate would be 0. snr_db={self.snr_db:g} is the SNR at "
                f"reference_distance_m={self.reference_distance_m:g}: raise either."
            )

    @property
    def exact_csi(self) -> bool:
        """Whether the station knows the true channel."""
        on_time = self.csi_delay == 0 and self.csi_error_db is None
        return on_time and self.csi_predictor in ("none", "linear")

    def memory_bytes(self, rows: int) -> int:
        """Channel matrices in flight and their spaces, the CSI history, and any rays."""
        rays = 2 * self.num_paths + 16 if self.channel_model == "ray-doppler" else 0
        entries = max(self.num_antennas, 16)
        csi = min(self.csi_delay, self.horizon) + count_csi_matrices(self.csi_predictor, entries)
        return rows * self.num_users * (8 * entries * (13 + csi + rays) + 200)
