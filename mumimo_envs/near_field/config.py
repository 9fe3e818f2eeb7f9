"""Options of the near-field environments."""

import math
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mumimo_envs.arrays import Array
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import (
    Count,
    Decibels,
    Fraction,
    Gigahertz,
    Megahertz,
    Natural,
    NonNegative,
    Positive,
    Several,
    make_upper_bound,
    options,
)
from mumimo_envs.errors import MumimoError, UnusedOptionError
from mumimo_envs.phy import codebooks
from mumimo_envs.phy.precoding import Precoder
from mumimo_envs.phy.steering import SPEED_OF_LIGHT_M_S

Angle = Annotated[float, Field(ge=-90, le=90)]
#: The charge of a battery that never drains, as it is observed.
NOMINAL_BATTERY_J = 30.0
Speed = Annotated[NonNegative, make_upper_bound(1000, "m/s")]
#: The options that only one built-in channel model reads.
_MODEL_OPTIONS = {
    "clusters": ("num_clusters", "paths_per_cluster", "scatter_radius_m", "concentrations"),
    "moving": (
        *("min_speed_mps", "max_speed_mps", "speed_mps", "turn_deg", "reference_distance_m"),
        *("num_scatterers", "scatter_loss_db", "blockage_loss_db", "clear_s", "blocked_s"),
    ),
}


@options
class NearFieldConfig(SystemConfig):
    """The paper's Table 1. A step is a coherence block; an episode has constant statistics."""

    num_users: Count = 9
    #: N.
    num_antennas: Count = 256
    #: 1/σ², the mean SNR before array gain.
    snr_db: Decibels = 20.0
    #: Blocks in an episode.
    horizon: Count = 250
    #: The limit on served users, at most N.
    max_scheduled: Count = 5
    #: The carrier frequency.
    carrier_ghz: Gigahertz = 100.0

    #: `clusters`, `moving` or your own.
    channel_model: Any = "clusters"
    #: Clusters of each user.
    num_clusters: Count = 1
    #: Scatterers in a cluster.
    paths_per_cluster: Count = 5
    #: The radius of a cluster's ring.
    scatter_radius_m: NonNegative = 0.1
    #: The clusters' angles. Moving users stay within their range.
    cluster_angles_deg: Several[Angle] = (-60, -45, -30, -15, 0, 15, 30, 45, 60)
    #: The same for distances.
    cluster_distances_m: Several[Positive] = (6, 8, 10, 12, 14)
    #: Of the von Mises distribution.
    concentrations: Several[NonNegative] = (0, 4, 8)

    #: `moving`: each user keeps a speed drawn uniformly from this up.
    min_speed_mps: Speed = 1.0
    #: `moving`: the highest speed.
    max_speed_mps: Speed = 5.0
    #: `moving`: one speed for every user, in place of that range.
    speed_mps: Speed | None = None
    #: `moving`: standard deviation of a heading's change over one second.
    turn_deg: NonNegative = 60.0
    #: `moving`: where a clear direct path has `snr_db`.
    reference_distance_m: Positive = 10.0
    #: `moving`: scatterers of each user.
    num_scatterers: Annotated[Natural, Field(le=1000)] = 2
    #: `moving`: how far each is below the direct path.
    scatter_loss_db: Annotated[float, Field(ge=0, le=200)] = 13.0
    #: `moving`: what blockage takes from the direct path.
    blockage_loss_db: Annotated[float, Field(ge=0, le=200)] = 30.0
    #: `moving`: mean time between blockages.
    clear_s: Positive = 1.0
    #: `moving`: mean length of a blockage. 0 blocks nobody.
    blocked_s: NonNegative = 0.1

    #: The beam trainer.
    beam_training: Any = "kl-ucb"
    #: Keywords for its class.
    beam_training_options: dict[str, Any] = field(default_factory=dict)
    #: The precoder.
    precoder: Precoder = "zf"
    #: β: larger values space the polar codebook's rings further apart.
    codebook_beta: Positive = 1.2
    #: c of `kl-ucb`.
    kl_exploration: NonNegative = 3.0
    #: ρ of `kl-ucb`.
    kl_keep_ratio: Fraction = 0.5

    #: Symbols in a block, for pilots and data together.
    block_symbols: Count = 1386
    #: Sets how long a block lasts.
    symbols_per_ms: Positive = 112.0
    #: Processing delay in each block.
    delay_symbols: NonNegative = 0.0
    #: Symbols charged for each value that a user reports.
    feedback_symbols: NonNegative = 0.0

    #: The initial charge. None never drains, and is observed as 30.
    battery_j: Positive | None = NOMINAL_BATTERY_J
    #: A user with less charge is not eligible.
    battery_threshold_j: NonNegative = 10.0
    #: The circuits' power.
    circuit_power_dbm: Decibels = 44.0
    #: The amplifier draws 1 W over this.
    amplifier_efficiency: Annotated[float, Field(ge=1e-6, le=1)] = 1 / 3
    #: Used for the energy only.
    bandwidth_mhz: Megahertz = 63.0
    #: What a served user receives in a block.
    data_mbit: Annotated[Positive, make_upper_bound(10_000, "Mbit")] = 1.5
    #: The lowest rate at which energy is computed. 0 gives Eq. 6 as printed.
    outage_rate: NonNegative = 1.0

    def __post_init__(self) -> None:
        if self.max_scheduled > self.num_antennas:
            raise MumimoError(
                f"max_scheduled={self.max_scheduled} cannot exceed "
                f"num_antennas={self.num_antennas}. Lower the limit or add antennas."
            )
        if self.scatter_radius_m >= min(self.cluster_distances_m):
            raise MumimoError(
                f"scatter_radius_m={self.scatter_radius_m} must be below the nearest of "
                f"cluster_distances_m={self.cluster_distances_m}."
            )
        if self.capacity_j < self.battery_threshold_j and self.battery_j is not None:
            raise MumimoError(
                f"battery_j={self.battery_j:g} can only score 0: a user is served only from "
                f"battery_threshold_j={self.battery_threshold_j:g} up. Raise the one or lower the "
                "other. battery_j=none never drains."
            )
        if self.delay_symbols >= self.block_symbols:
            raise MumimoError(
                f"delay_symbols={self.delay_symbols:g} can only score 0: it leaves no time for "
                f"data in block_symbols={self.block_symbols}."
            )
        if self.min_speed_mps > self.max_speed_mps:
            raise MumimoError(
                f"min_speed_mps={self.min_speed_mps:g} cannot exceed "
                f"max_speed_mps={self.max_speed_mps:g}. speed_mps gives everyone one speed."
            )
        self._validate_mobility_options()

    def _validate_mobility_options(self) -> None:
        """A speed that moves nobody would give a static channel's scores under its name."""
        if not isinstance(self.channel_model, str) or self.channel_model not in _MODEL_OPTIONS:
            return
        for model, names in _MODEL_OPTIONS.items():
            defaults = {name: getattr(NearFieldConfig, name) for name in names}
            unused = {k: default for k, default in defaults.items() if getattr(self, k) != default}
            if unused and model != self.channel_model:
                raise UnusedOptionError(
                    f"{next(iter(unused))} belongs to channel_model={model}, and would have no "
                    f"effect on channel_model={self.channel_model}.",
                    unused,
                )

    @property
    def user_limit(self) -> int:
        """The most users that one block can serve."""
        return min(self.num_users, self.max_scheduled)

    @property
    def wavelength_m(self) -> float:
        """λ of the carrier."""
        return SPEED_OF_LIGHT_M_S / (self.carrier_ghz * 1e9)

    @property
    def block_s(self) -> float:
        """A block's length in seconds."""
        return self.block_symbols / (1000 * self.symbols_per_ms)

    @property
    def distance_range_m(self) -> tuple[float, float]:
        """The nearest and the furthest that users are."""
        return min(self.cluster_distances_m), max(self.cluster_distances_m)

    @property
    def angle_range_rad(self) -> tuple[float, float]:
        """The sector that users are in."""
        return math.radians(min(self.cluster_angles_deg)), math.radians(
            max(self.cluster_angles_deg)
        )

    @property
    def num_rings(self) -> int:
        """Distances at each angle of the polar codebook, the far field included."""
        nearest_m = min(self.cluster_distances_m)
        return codebooks.count_rings(
            self.num_antennas, self.wavelength_m, self.codebook_beta, nearest_m
        )

    @property
    def num_codewords(self) -> int:
        """The size of the polar codebook."""
        return self.num_rings * self.num_antennas

    @property
    def codebook(self) -> Array:
        """(num_codewords, num_antennas). Row `ring * N + angle`; the first N are the DFT beams."""
        return self.polar.get_matrix()

    @property
    def polar(self) -> codebooks.PolarCodebook:
        """The codebook by its formula, which serves large arrays without building all of it."""
        return codebooks.PolarCodebook(
            self.num_antennas, self.wavelength_m, self.codebook_beta, self.num_rings
        )

    @property
    def capacity_j(self) -> float:
        """A full battery's charge, as it is observed."""
        return self.battery_j or NOMINAL_BATTERY_J

    @property
    def power_w(self) -> float:
        """What serving one user draws: a unit-norm beam through the amplifier, plus circuits."""
        return 1 / self.amplifier_efficiency + 10 ** (self.circuit_power_dbm / 10) / 1000

    @property
    def block_energy_j(self) -> float:
        """The energy of one block's data at a rate of 1 bit/s/Hz."""
        return self.power_w * self.data_mbit / self.bandwidth_mhz

    def memory_bytes(self, rows: int) -> int:
        """Each path, its response to each codeword, and a trainer's statistics.

        A trainer that needs the whole of a large codebook checks for that room itself.
        """
        users, antennas, codewords = self.num_users, self.num_antennas, self.num_codewords
        paths = self.num_clusters * self.paths_per_cluster * (codewords + antennas)
        if self.channel_model == "moving":
            paths = (self.num_scatterers + 4) * antennas
        shared = 8 * antennas * codewords * self.polar.is_small + 8 * users * paths
        trainer = 4 * codewords + 16 * min(12 * users, codewords) + 24 * antennas + 4 * users
        return shared + rows * 8 * users * (paths + trainer)


@options
class TrackingConfig(NearFieldConfig):
    """Moving users in short blocks, and an agent that also decides where pilots go."""

    snr_db: Decibels = -5.0
    horizon: Count = 500
    channel_model: Any = "moving"
    beam_training: Any = "kalman"
    precoder: Precoder = "none"
    block_symbols: Count = 448
    battery_j: Positive | None = None

    @property
    def action_choices(self) -> Array:
        """For each user: whether to serve it, and an effort of 0, 1 or 2."""
        return np.tile([2, 3], (self.num_users, 1))
