"""Options of the traffic environment."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from mumimo_envs.arrays import Array
from mumimo_envs.channels.csi import count_csi_matrices
from mumimo_envs.channels.predictors import PredictorOption
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import (
    Count,
    Decibels,
    Fraction,
    Gigahertz,
    Megahertz,
    NonNegative,
    Positive,
    Several,
    make_upper_bound,
    options,
)
from mumimo_envs.errors import MumimoError, UnusedOptionError
from mumimo_envs.phy.steering import SPEED_OF_LIGHT_M_S
from mumimo_envs.traffic.tdd import TddFrame, get_tdd_frame

#: Packets and the receivers' random numbers are drawn for this many slots at a time.
WINDOW_SLOTS = 256
#: What a full buffer shows as its bits and as its slack.
ENDLESS_BITS, ENDLESS_SLACK = 10**12, 10**8
#: The observation keys that a config adds if it `has_link_state`.
LINK_KEYS = ("retransmission_bits", "leakage", "interference", "data_symbols")
#: In the default cell, a tenth of the users have at least this many times `snr`: 14 dB.
_STRONG_USER_GAIN = 25
#: The share of a subband's time × bandwidth that is data symbols, as in 5G NR: the cyclic prefix
#: leaves 14/15, and control and reference signals leave 12 of 14 symbols.
_DATA_SHARE = 0.8
_MIN_SYMBOLS, _MAX_SYMBOLS = 8, 10**9
#: The default of a field that is filled in from other fields.
_DERIVED: Any = None
#: The options that each built-in kind of traffic reads. A user's own generator may read any.
_OPTIONS_BY_KIND = {
    "xr": (
        *("offered_mbps", "delay_budget_ms", "frames_per_second", "jitter_ms", "max_jitter_ms"),
        *("size_spread", "max_size_spread"),
    ),
    "ftp": ("offered_mbps", "delay_budget_ms", "file_megabytes"),
    "full-buffer": (),
}
_GAIN_OPTIONS = ("reference_distance_m", "path_loss_exponent", "shadowing_db")
_ARRAY_OPTIONS = ("antenna_rows", "polarisations")
_URBAN_MODELS = ("uma", "umi")
_CDL_MODELS = ("cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e")
#: The same for the channel models, of the options that not all of them read.
_OPTIONS_BY_CHANNEL_MODEL = {
    "rays": (*_GAIN_OPTIONS, "num_paths", "angle_spread_deg", "delay_spread_ns"),
    **dict.fromkeys(_URBAN_MODELS, (*_ARRAY_OPTIONS, "indoor_share")),
    **dict.fromkeys(_CDL_MODELS, (*_ARRAY_OPTIONS, *_GAIN_OPTIONS, "delay_spread_ns")),
}
#: Sionna's channels are interpolated from this many samples.
INTERPOLATION_TAPS = 8


def _parse_kinds(value: Any) -> Any:
    """Several kinds of traffic, from a list or from names between commas. One stays as it is."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if not isinstance(value, list | tuple):
        return value
    if not value:
        raise ValueError("Name at least one kind")
    return value[0] if len(value) == 1 else tuple(value)


def _validate_pattern(pattern: str) -> str:
    if not set(pattern) <= set("DSU"):
        raise ValueError("Its letters are D (downlink), S (special) and U (uplink), as in DDDSU")
    if not set(pattern) & set("DS"):
        raise ValueError("It has no downlink slot. Include a D or an S, as in DDDSU")
    return pattern


def _validate_backoff_levels(levels: tuple[float, ...] | None) -> tuple[float, ...] | None:
    if levels and (0 not in levels or len(set(levels)) < max(len(levels), 2)):
        raise ValueError("Give 0 and at least one other level, each once. None is no choice")
    return levels


TddPattern = Annotated[str, Field(max_length=1000), AfterValidator(_validate_pattern)]
BackoffLevels = Annotated[Several[Decibels] | None, AfterValidator(_validate_backoff_levels)]
Radius = Annotated[float, Field(ge=0.1, le=1e4)]
Milliseconds = Annotated[Positive, make_upper_bound(60_000, "ms")]
Mbps = Annotated[NonNegative, make_upper_bound(100_000, "Mbit/s")]


@options
class TrafficConfig(SystemConfig):
    """One downlink cell in which packets arrive, wait and expire. A step is a slot.

    The defaults are those of `TrafficMUMIMO-v0`. Later ids register other values.
    """

    num_users: Count = 32
    num_antennas: Count = 16
    #: Subbands, each scheduled by itself.
    num_subbands: Count = 8
    #: The most users on one subband.
    max_layers: Count = 8
    #: Slots in an episode, the warm-up included.
    horizon: Count = 2000
    #: A slot's length.
    slot_ms: Annotated[Milliseconds, Field(ge=1e-3)] = 0.5
    #: By default 13 resource blocks at 30 kHz.
    subband_mhz: Megahertz = 4.68
    #: Data symbols of a subband in a D slot. None: 800 × `slot_ms` × `subband_mhz`.
    subband_symbols: Annotated[int, Field(ge=_MIN_SYMBOLS, le=_MAX_SYMBOLS)] = _DERIVED
    #: The repeating downlink (D), special (S) and uplink (U) slots.
    tdd_pattern: TddPattern = "D"
    #: The share of `subband_symbols` that an S slot has.
    special_slot_share: Fraction = 8 / 12
    #: The metrics leave out packets and blocks from before this time.
    warmup_ms: Annotated[NonNegative, make_upper_bound(10**9, "ms")] = 0.0

    #: Per antenna and subband, at full power and `reference_distance_m`, before shadowing.
    snr_db: Decibels = 15.0
    #: `rays`, `uma`, `umi`, `cdl-a` to `cdl-e`, or your own.
    channel_model: Any = "rays"
    #: The inner edge of the cell.
    min_distance_m: Radius = 35.0
    #: Its outer edge.
    cell_radius_m: Radius = 250.0
    #: The sector's width, centred on the array's broadside.
    sector_deg: Annotated[float, Field(ge=0, le=360)] = 120.0
    #: Where the path loss is 0 dB.
    reference_distance_m: Radius = 178.5
    #: Of the large-scale gain.
    path_loss_exponent: Annotated[float, Field(ge=0, le=6)] = 3.5
    #: Standard deviation of the shadowing.
    shadowing_db: Annotated[float, Field(ge=0, le=20)] = 6.0
    #: L.
    num_paths: Count = 20
    #: Standard deviation of θ.
    angle_spread_deg: NonNegative = 15.0
    #: Mean of τ.
    delay_spread_ns: NonNegative = 100.0
    #: Every user's speed.
    speed_kmh: Annotated[NonNegative, make_upper_bound(30_000, "km/h")] = 3.0
    #: The carrier frequency.
    carrier_ghz: Gigahertz = 3.5
    #: Sionna's models: `num_antennas` is rows × columns × polarisations.
    antenna_rows: Count = 1
    #: Sionna's models: 2 is ±45°.
    polarisations: Annotated[int, Field(ge=1, le=2)] = 1
    #: The probability that a user of `uma` or `umi` is indoors.
    indoor_share: Fraction = 0.8

    #: Slots between soundings.
    csi_period: Count = 10
    #: Slots until a sounding reaches the base station.
    csi_delay: Annotated[int, Field(ge=0, le=1_000_000)] = 2
    #: Power of a sounding's error relative to the channel's. None: no error.
    csi_error_db: Decibels | None = -20.0
    #: `none`, `linear` or your own.
    csi_predictor: PredictorOption = "none"
    #: `zf`, `rzf`, `mrt` or your own.
    precoder: Any = "zf"

    #: The fewest slots until a block's acknowledgement.
    ack_delay: Annotated[int, Field(ge=1, le=1000)] = 4
    #: How often a block is sent before its bits return to the queue. 1 is no HARQ.
    max_transmissions: Annotated[int, Field(ge=1, le=100)] = 1
    #: `nominal` takes the estimate as exact. `measured` adds the interference that users report.
    link_adaptation: Literal["nominal", "measured"] = "nominal"
    #: The minimum weight of a report in `leakage` and `interference`.
    measurement_weight: Fraction = 0.2
    #: The action's MCS backoffs, which must include 0. None: it has no such entry.
    backoff_levels_db: BackoffLevels = None
    #: The block error rate that link adaptation aims at.
    target_block_errors: Annotated[float, Field(gt=0, lt=1)] = 0.1
    #: What a failure adds to the user's offset.
    offset_step_db: Annotated[float, Field(ge=0, le=20)] = 0.5
    #: The offset's bound.
    max_offset_db: Annotated[float, Field(ge=0, le=100)] = 20.0
    #: The weight of the newest slot in `recent_bits`.
    recent_weight: Fraction = 0.01

    #: `xr`, `ftp`, `full-buffer` or your own, or a list of them.
    traffic: Annotated[Any, BeforeValidator(_parse_kinds)] = "xr"
    #: Each user's mean load.
    offered_mbps: Mbps | tuple[Mbps, ...] = 15.0
    #: Rounded down to slots. None: each kind's own.
    delay_budget_ms: Milliseconds | tuple[Milliseconds | None, ...] | None = None
    #: `xr`: the frame rate.
    frames_per_second: Positive = 60.0
    #: `xr`: standard deviation of a frame's time.
    jitter_ms: NonNegative = 2.0
    #: `xr`: the bound on that deviation.
    max_jitter_ms: Annotated[NonNegative, make_upper_bound(1000, "ms")] = 4.0
    #: `xr`: standard deviation of a frame's size, over its mean.
    size_spread: Fraction = 0.105
    #: `xr`: the bound on that deviation.
    max_size_spread: Fraction = 0.5
    #: `ftp`: a file's size.
    file_megabytes: Annotated[Positive, make_upper_bound(100_000, "megabytes")] = 0.5

    def __post_init__(self) -> None:
        self._check_geometry()
        self._resolve_subband_symbols()
        self._validate_traffic()
        self._validate_link()

    @classmethod
    def recover_keywords(cls, stored_options: Mapping[str, Any]) -> dict[str, Any]:
        """Reset unused options, and drop a `subband_symbols` that is derived or does not fit."""
        keywords = {**stored_options, **_find_unused_options(stored_options)}
        derived, limit = _count_symbols(keywords["slot_ms"], keywords["subband_mhz"])
        symbols = keywords.pop("subband_symbols", derived)
        if symbols != derived and symbols <= limit:
            keywords["subband_symbols"] = symbols
        return keywords

    def _resolve_subband_symbols(self) -> None:
        derived, limit = _count_symbols(self.slot_ms, self.subband_mhz)
        resource = f"slot_ms={self.slot_ms:g} and subband_mhz={self.subband_mhz:g}"
        if self.subband_symbols is _DERIVED:
            if not _MIN_SYMBOLS <= derived <= _MAX_SYMBOLS:
                raise MumimoError(
                    f"{resource} give a subband {derived:,} data symbols in a slot. It must have "
                    f"from {_MIN_SYMBOLS} to {_MAX_SYMBOLS:,}."
                )
            object.__setattr__(self, "subband_symbols", derived)  # The dataclass is frozen.
        elif self.subband_symbols > limit:
            raise MumimoError(
                f"subband_symbols={self.subband_symbols} does not fit in {resource}, which hold at "
                f"most {limit} symbols. Leave it out, and it is {derived}."
            )

    def _validate_traffic(self) -> None:
        kinds = [kind for kind, _, _ in self.list_traffic_kinds()]
        if self.num_users and self.num_users < len(kinds):  # A recording fills in num_users later.
            raise MumimoError(
                f"traffic has {len(kinds)} kinds, so with num_users={self.num_users} some have no "
                "user. Name fewer kinds."
            )
        if unused := _find_unused_options(vars(self)):
            name, value = next(iter(unused.items()))
            owner = "traffic" if name in _list_options(_OPTIONS_BY_KIND) else "channel_model"
            raise UnusedOptionError(
                f"{name}={getattr(self, name)} would be ignored by {owner}={getattr(self, owner)}. "
                + (f"Write {value}." if isinstance(value, tuple) else "Leave it out."),
                unused,
            )

    def _validate_link(self) -> None:
        if "S" in self.tdd_pattern and self._special_symbols < _MIN_SYMBOLS:
            raise MumimoError(
                f"special_slot_share={self.special_slot_share:g} of subband_symbols="
                f"{self.subband_symbols} leaves an S slot {self._special_symbols} data symbols. "
                f"It needs at least {_MIN_SYMBOLS}."
            )
        sizes = (self.snr_db, self.num_users, self.num_antennas)
        is_resolved = None not in sizes  # A recording fills them in later.
        # Version 0's link is not refused, because its episodes are fixed at every SNR.
        if self.link_adaptation == "nominal" and self.has_link_state and is_resolved:
            error_db = self._estimate_nominal_error_db()
            if error_db > self.max_offset_db:
                raise MumimoError(
                    f"link_adaptation=nominal would overestimate strong users' SINRs by about "
                    f"{error_db:.0f} dB with snr_db={self.snr_db:g} and this CSI, which is more "
                    f"than max_offset_db={self.max_offset_db:g} can correct. Use "
                    "link_adaptation=measured."
                )

    def _estimate_nominal_error_db(self) -> float:
        """The interference that the estimate's error and mean age bring to a strong user."""
        is_held = self.csi_predictor == "none" and self.speed_kmh is not None
        age_s = 1e-3 * self.slot_ms * (self.csi_delay + (self.csi_period - 1) / 2)
        drift = 2 * (math.pi * self.doppler_hz * age_s) ** 2 if is_held else 0  # About 1 − J₀².
        leaked_share = min(self.csi_error + drift, 1) * (1 - 1 / self.user_limit)
        return 10 * math.log10(1 + _STRONG_USER_GAIN * self.snr * leaked_share)

    def _check_geometry(self) -> None:
        if self.min_distance_m >= self.cell_radius_m:
            raise MumimoError(
                f"min_distance_m={self.min_distance_m} must be below "
                f"cell_radius_m={self.cell_radius_m}."
            )
        self._validate_channel_model(self.cell_radius_m, "cell_radius_m")

    def _validate_channel_model(self, max_distance_m: float, distance_name: str) -> None:
        if self.num_antennas % (self.antenna_rows * self.polarisations):
            raise MumimoError(
                f"num_antennas={self.num_antennas} must be a multiple of antenna_rows="
                f"{self.antenna_rows} × polarisations={self.polarisations}."
            )
        is_in_range = self.min_distance_m >= 10 and max_distance_m <= 5000
        if self._has_channel_model(_URBAN_MODELS) and not (
            is_in_range and 0.5 <= self.carrier_ghz <= 100
        ):
            raise MumimoError(
                f"channel_model={self.channel_model} is defined for min_distance_m from 10, "
                f"{distance_name} up to 5000, and carrier_ghz from 0.5 to 100."
            )

    def _has_channel_model(self, names: tuple[str, ...]) -> bool:
        return isinstance(self.channel_model, str) and self.channel_model in names

    def plan_channel_samples(self) -> tuple[float, int]:
        """Return the slots between Sionna's samples, four to a Doppler cycle, and their count."""
        turns_per_slot = self.doppler_hz * self.slot_ms * 1e-3
        stride = max(1 / max(4 * turns_per_slot, 1e-7), 1)
        return stride, int((self.horizon + self.csi_delay) / stride) + INTERPOLATION_TAPS

    @property
    def sector(self) -> tuple[float, float, float]:
        """Where users stand: `min_distance_m`, `cell_radius_m` and `sector_deg`."""
        return self.min_distance_m, self.cell_radius_m, self.sector_deg

    def list_traffic_kinds(self) -> list[tuple[Any, float, float | None]]:
        """Each kind of traffic, with its `offered_mbps` and its `delay_budget_ms`."""
        kinds = self.traffic if isinstance(self.traffic, tuple) else (self.traffic,)
        columns: list[Any] = [kinds]
        for name in ("offered_mbps", "delay_budget_ms"):
            value = getattr(self, name)
            columns.append(value if isinstance(value, tuple) else [value] * len(kinds))
            if len(columns[-1]) != len(kinds):
                raise MumimoError(
                    f"{name} has {len(value)} values, and there are {len(kinds)} kind(s) of "
                    "traffic. Give one value, or one for each kind."
                )
        return list(zip(*columns, strict=True))

    @property
    def settling_steps(self) -> int:
        """The warm-up and two delay budgets. Other kinds than these two count as having `ftp`'s."""
        budgets_ms = [
            budget_ms or (10 if kind in ("xr", "full-buffer") else 300)
            for kind, _, budget_ms in self.list_traffic_kinds()
        ]
        return self.warmup_slots + math.ceil(2 * max(budgets_ms) / self.slot_ms)

    @property
    def action_choices(self) -> Array:
        """For each user, a bit for each subband and then any index into `backoff_levels_db`."""
        backoff = [len(self.backoff_levels_db)] if self.backoff_levels_db else []
        return np.tile([2] * self.num_subbands + backoff, (self.num_users, 1))

    @property
    def default_levels(self) -> tuple[int, ...]:
        """An action that only picks users has a backoff of 0 dB."""
        return (self.backoff_levels_db.index(0),) if self.backoff_levels_db else ()

    @property
    def has_link_state(self) -> bool:
        """Whether there is TDD, HARQ, measured interference or a backoff, and so `LINK_KEYS`.

        The keys come together, so that switching one of these off keeps the observation space.
        """
        return (
            set(self.tdd_pattern) != {"D"}
            or self.max_transmissions > 1
            or self.link_adaptation == "measured"
            or self.backoff_levels_db is not None
        )

    @property
    def tdd_frame(self) -> TddFrame:
        """Each slot's data symbols and acknowledgement."""
        symbols = (self.subband_symbols, self._special_symbols)
        return get_tdd_frame(self.tdd_pattern, *symbols, self.ack_delay)

    @property
    def _special_symbols(self) -> int:
        return int(self.special_slot_share * self.subband_symbols + 1e-6)

    @property
    def warmup_slots(self) -> int:
        """The first slot that starts at or after `warmup_ms`."""
        return math.ceil(self.warmup_ms / self.slot_ms - 1e-9)

    @property
    def csi_error(self) -> float:
        """`csi_error_db` as a power ratio."""
        return 0.0 if self.csi_error_db is None else 10 ** (self.csi_error_db / 10)

    @property
    def doppler_hz(self) -> float:
        """The speed over the wavelength."""
        return self.speed_kmh / 3.6 * self.carrier_ghz * 1e9 / SPEED_OF_LIGHT_M_S

    def get_feedback_step(self, step: int) -> int:
        """A slot's reward is known once its blocks, and all earlier ones, are acknowledged."""
        return self.tdd_frame.get_ack_slot(step)

    @property
    def user_limit(self) -> int:
        """The most users on one subband."""
        return min(self.num_users, self.num_antennas, self.max_layers)

    @property
    def slot_hertz_seconds(self) -> float:
        """A slot's length times the bandwidth. Bits over this are bit/s/Hz."""
        return 1e3 * self.slot_ms * self.subband_mhz * self.num_subbands

    def memory_bytes(self, rows: int) -> int:
        """Channels and their spaces, rays, blocks in flight, and the packets that can be open."""
        antennas, subbands = (8 * math.ceil(n / 8) for n in (self.num_antennas, self.num_subbands))
        entries = antennas * self.num_subbands
        channels = 8 * entries * (10 + count_csi_matrices(self.csi_predictor, entries))
        rays = self._estimate_sample_bytes() or 32 * (self.num_paths or 0) * (antennas + subbands)
        packets = 0.0
        for kind, offered_mbps, budget_ms in self.list_traffic_kinds():
            rates = {"xr": self.frames_per_second, "ftp": offered_mbps / (8 * self.file_megabytes)}
            span_ms = (budget_ms or 300) + WINDOW_SLOTS * self.slot_ms + 2 * self.max_jitter_ms
            if isinstance(kind, str):
                packets = max(packets, rates.get(kind, 0) * span_ms / 1e3)
        processes = self.tdd_frame.max_ack_delay
        queue = (packets + 16) * (200 + 32 * processes)
        links = self.num_subbands * (48 + 16 * processes * self.max_transmissions)
        return int(rows * self.num_users * (channels + rays + queue + links + 16 * WINDOW_SLOTS))

    def _estimate_sample_bytes(self) -> int:
        """Two copies of Sionna's samples of one channel, or 0 under another model."""
        if not self._has_channel_model((*_URBAN_MODELS, *_CDL_MODELS)):
            return 0
        return 16 * self.num_antennas * self.num_subbands * self.plan_channel_samples()[1]


def _count_symbols(slot_ms: float, subband_mhz: float) -> tuple[int, int]:
    """A subband's data symbols in a slot by default, and at most: its time × bandwidth."""
    time_bandwidth = 1e3 * slot_ms * subband_mhz + 1e-6  # So that rounding loses no symbol.
    return int(_DATA_SHARE * time_bandwidth), int(time_bandwidth)


def _list_options(options_by_name: Mapping[str, tuple[str, ...]]) -> list[str]:
    return list(dict.fromkeys(name for names in options_by_name.values() for name in names))


def _find_unused_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """An accepted value for each option that is set, though no chosen component reads it."""
    traffic = _parse_kinds(values["traffic"])
    kinds = traffic if isinstance(traffic, tuple) else (traffic,)
    return _find_unread_options(values, kinds, _OPTIONS_BY_KIND) | _find_unread_options(
        values, (values["channel_model"],), _OPTIONS_BY_CHANNEL_MODEL
    )


def _find_unread_options(
    values: Mapping[str, Any],
    kinds: tuple[Any, ...],
    options_by_kind: Mapping[str, tuple[str, ...]],
) -> dict[str, Any]:
    replacements = {}
    for name in _list_options(options_by_kind):
        default = getattr(TrafficConfig, name)
        value = values.get(name, default)  # A stored config may be older than the option.
        is_read = [
            not isinstance(kind, str) or name in options_by_kind.get(kind, [name]) for kind in kinds
        ]
        if isinstance(value, list | tuple):  # One for each kind, so the others need a placeholder.
            placeholder = None if default is None else 0.0
            accepted = tuple(
                entry if read or entry == default else placeholder
                for entry, read in zip(value, is_read, strict=True)
            )
            if accepted != tuple(value):
                replacements[name] = accepted
        elif value != default and not any(is_read):
            replacements[name] = default
    return replacements
