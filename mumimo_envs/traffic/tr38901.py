"""3GPP TR 38.901 channels from Sionna, which is an extra. It and torch load on the first reset.

Sionna computes a whole episode at once, at a cost in proportion to the time samples. A channel has
no frequency above the Doppler frequency, so it is sampled at four times that and interpolated.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.core.memory import require_memory
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.traffic.config import INTERPOLATION_TAPS, TrafficConfig
from mumimo_envs.traffic.geometry import draw_positions, draw_snrs

_KAISER_BETA = 6.2  # With eight taps and twofold oversampling, the error is below −55 dB.
#: Sionna holds about three arrays of 24 clusters × 20 rays for each user, antenna and sample.
_WORK_BYTES_PER_VALUE = 3 * 24 * 20 * 8
#: Every agent of a comparison plays the same drops, so the last few small ones are kept.
_CACHED_DROPS, _MAX_CACHED_BYTES = 64, 2**22
_URBAN_MODELS = ("UMa", "UMi")
_CALIBRATION_SHAPE = (32, 32)  # Drops, and users in each.


@dataclass(frozen=True)
class Radio:
    """The options that Sionna's channels depend on, as a key of the caches."""

    model: str
    carrier_hz: float
    antenna_rows: int
    antenna_columns: int
    polarisations: int
    subband_count: int
    subband_hz: float
    sample_count: int
    sample_hz: float
    delay_spread_s: float
    indoor_share: float
    #: The inner and the outer radius in metres, and the sector's width in degrees.
    sector: tuple[float, float, float]
    speed_m_s: float

    def make_reference(self) -> Radio:
        """Return the same cell with one antenna position, at one instant."""
        array = replace(self, antenna_rows=1, antenna_columns=1, subband_count=8, subband_hz=5e6)
        return replace(array, sample_count=1, sample_hz=1.0, speed_m_s=0.0)


class BaseStations(NamedTuple):
    """Each has (base stations,) entries. Positions are complex metres."""

    positions_m: Array
    #: Where the users receive them from: under wrap-around, the nearest images.
    images_m: Array
    #: In radians.
    boresights: Array
    #: The arrays tilt down to the ground at this distance.
    tilt_distance_m: float


class _SionnaSource(ABC):
    """A `WidebandSource`. Each user has one vertical, omnidirectional antenna."""

    model: ClassVar[str]

    def reset(self, config: TrafficConfig, streams: Streams) -> None:
        """Sample one drop for each row."""
        radio = self._plan_samples(config, config.num_users)
        entries = radio.sample_count * config.num_users * config.num_subbands * config.num_antennas
        sample = _sample_cached if 8 * entries <= _MAX_CACHED_BYTES else _sample_drops
        shape, seeds = (1, config.num_users), streams.each(lambda rng: rng.integers(2**63))
        self._samples = np.stack([sample(radio, shape, seed) for seed in seeds.tolist()], axis=1)
        self._samples *= np.sqrt(self._compute_power_scale(config, radio, seeds.tolist()))

    def _plan_samples(self, config: TrafficConfig, link_count: int) -> Radio:
        """Check that Sionna can compute `link_count` channels in one call, and fix their times."""
        if find_spec("sionna") is None:
            raise MumimoError(
                f"channel_model={config.channel_model} needs the sionna extra: run pip install "
                '".[sionna]" in the clone.'
            )
        self._stride, sample_count = config.plan_channel_samples()
        self._delay = config.csi_delay
        require_memory(
            _WORK_BYTES_PER_VALUE * link_count * config.num_antennas * sample_count,
            f"Sionna's rays at {sample_count:,} times",
            "Use a shorter horizon, a lower speed_kmh, or fewer users or antennas.",
        )
        return Radio(
            self.model,
            config.carrier_ghz * 1e9,
            config.antenna_rows,
            config.num_antennas // (config.antenna_rows * config.polarisations),
            config.polarisations,
            config.num_subbands,
            config.subband_mhz * 1e6,
            sample_count,
            1e3 / (self._stride * config.slot_ms),
            config.delay_spread_ns * 1e-9,
            config.indoor_share,
            config.sector,
            config.speed_kmh / 3.6,
        )

    @abstractmethod
    def _compute_power_scale(
        self, config: TrafficConfig, radio: Radio, seeds: list[int]
    ) -> Array | float:
        """What turns Sionna's power gains into SNRs: one number, or (rows, users, 1, 1)."""

    def at(self, slot: int, users: Array) -> Array:
        """Interpolate between the samples."""
        return interpolate(*self._find_taps(slot))

    def _find_taps(self, slot: int) -> tuple[Array, Array]:
        """The nearest samples, and their weights under a Kaiser-windowed sinc.

        Slot −`csi_delay` is sample `half` − 1.
        """
        half = INTERPOLATION_TAPS // 2
        first, fraction = divmod((slot + self._delay) / self._stride, 1)
        offsets = np.arange(1 - half, half + 1) - fraction
        weights = np.sinc(offsets) * np.i0(_KAISER_BETA * np.sqrt(1 - (offsets / half) ** 2))
        nearest = self._samples[int(first) : int(first) + INTERPOLATION_TAPS]
        return nearest, (weights / weights.sum()).astype(np.float32)


def interpolate(samples: Array, weights: Array) -> Array:
    """Return the weighted sum of complex64 `samples` over their first axis."""
    return np.tensordot(weights, samples.view(np.float32), 1).view(np.complex64)


class UrbanMacro(_SionnaSource):
    """TR 38.901's urban macro cell, with its path loss, line-of-sight states and indoor users.

    One factor scales all drops, so that the median user has `snr_db`.
    """

    model = "UMa"

    def _compute_power_scale(self, config: TrafficConfig, radio: Radio, seeds: list[int]) -> float:
        return config.snr / float(np.median(_measure_gains(radio.make_reference())))


class UrbanMicro(UrbanMacro):
    """The same for TR 38.901's urban micro cell, a street canyon."""

    model = "UMi"


class _ClusteredDelayLine(_SionnaSource):
    """The clusters are turned to each user's direction. Large-scale gains are as under `rays`."""

    def _compute_power_scale(self, config: TrafficConfig, radio: Radio, seeds: list[int]) -> Array:
        streams = Streams.of([Episode(seed) for seed in seeds], "drop")  # As in `_sample_drops`.
        distance_m, _ = draw_positions(radio.sector, config.num_users, streams)
        # The mean is 1 for vertical elements. For slanted ones it depends on the model.
        mean_gain = _measure_gains(radio.make_reference()).mean()
        return draw_snrs(config, distance_m, streams)[..., None] / mean_gain


class CdlA(_ClusteredDelayLine):
    """TR 38.901's clustered delay line A, without line of sight."""

    model = "A"


class CdlB(_ClusteredDelayLine):
    """TR 38.901's clustered delay line B, without line of sight."""

    model = "B"


class CdlC(_ClusteredDelayLine):
    """TR 38.901's clustered delay line C, without line of sight."""

    model = "C"


class CdlD(_ClusteredDelayLine):
    """TR 38.901's clustered delay line D, with line of sight."""

    model = "D"


class CdlE(_ClusteredDelayLine):
    """TR 38.901's clustered delay line E, with line of sight."""

    model = "E"


@lru_cache
def _measure_gains(radio: Radio) -> Array:
    """The power gains of many users, who are the same in every episode."""
    return power(_sample_drops(radio, _CALIBRATION_SHAPE, 0)).mean(axis=(0, 2, 3))


def _sample_drops(radio: Radio, shape: tuple[int, int], seed: int) -> Array:
    """(samples, drops · users, subbands, antennas), for a `shape` of (drops, users)."""
    streams, user_count = Streams.of([Episode(seed)], "drop"), math.prod(shape)
    distance_m, direction = (x.ravel() for x in draw_positions(radio.sector, user_count, streams))
    rng = streams.spawn().generators[0]
    velocities = draw_velocities(radio, user_count, rng)
    if radio.model in _URBAN_MODELS:
        positions_m, origin = (distance_m * np.exp(1j * direction)).reshape(shape), np.zeros(1)
        station = BaseStations(origin, origin, origin, (radio.sector[0] + radio.sector[1]) / 2)
        topology = make_topology(radio, positions_m, velocities, rng, station)
        return sample_urban(radio, topology, seed)
    with _isolate_sionna(seed) as (_, tr38901):
        model = tr38901.CDL(
            *(radio.model, radio.delay_spread_s, radio.carrier_hz),
            bs_orientation=np.outer(direction, [-1, 0, 0]),
            ut_velocity=velocities,
            **_make_arrays(radio, tr38901),
        )
        return _sum_paths(radio, *model(user_count, radio.sample_count, radio.sample_hz))


_sample_cached = lru_cache(_CACHED_DROPS)(_sample_drops)


def sample_urban(radio: Radio, topology: dict[str, Array], seed: int) -> Array:
    """(samples, drops · users · base stations, subbands, antennas), for a `make_topology`."""
    with _isolate_sionna(seed) as (torch, tr38901):
        model = getattr(tr38901, radio.model)(
            radio.carrier_hz, "low", direction="downlink", **_make_arrays(radio, tr38901)
        )
        model.set_topology(**{name: torch.tensor(array) for name, array in topology.items()})
        return _sum_paths(radio, *model(radio.sample_count, radio.sample_hz))


def _make_arrays(radio: Radio, tr38901: Any) -> dict[str, Any]:
    return {
        "ut_array": tr38901.AntennaArray(1, 1, "single", "V", "omni", radio.carrier_hz),
        "bs_array": tr38901.AntennaArray(
            *(radio.antenna_rows, radio.antenna_columns),
            *(("single", "V") if radio.polarisations == 1 else ("dual", "cross")),
            *("38.901" if radio.model in _URBAN_MODELS else "omni", radio.carrier_hz),
        ),
    }


def _sum_paths(radio: Radio, paths: Any, delays: Any) -> Array:
    # From (drop, user, its antenna, station, antenna, path, time) and (drop, user, station, path).
    paths, delays = paths[:, :, 0].flatten(0, 2).numpy(), delays.flatten(0, 2).numpy()
    frequencies = radio.subband_hz * (
        np.arange(radio.subband_count) - (radio.subband_count - 1) / 2
    )
    tones = np.exp(-2j * np.pi * delays[:, None] * frequencies[:, None]).astype(np.complex64)
    responses = (tones[:, None] @ paths).transpose(3, 0, 2, 1)
    return np.ascontiguousarray(responses.conj())  # Here a user receives hᴴw, and there hᵀw.


def draw_velocities(radio: Radio, user_count: int, rng: np.random.Generator) -> Array:
    """(users, 3) metres a second, in uniform horizontal directions."""
    return _add_height(radio.speed_m_s * np.exp(2j * np.pi * rng.random(user_count)), 0)


def make_topology(
    radio: Radio,
    positions_m: Array,
    velocities: Array,
    rng: np.random.Generator,
    stations: BaseStations,
) -> dict[str, Array]:
    """The arguments of `set_topology`, for (drops, users) complex positions and table 7.2-1."""
    shape, station_height_m = positions_m.shape, 25 if radio.model == "UMa" else 10
    is_indoor = rng.random(shape) < radio.indoor_share
    floors = rng.integers(rng.integers(4, 9, shape)) * is_indoor
    tilt = math.atan2(station_height_m, stations.tilt_distance_m)
    orientations = np.column_stack(np.broadcast_arrays(stations.boresights, tilt, 0))
    images_m = np.tile(stations.images_m[:, None], (shape[0], 1, shape[1]))
    vectors = {
        "ut_loc": _add_height(positions_m, 1.5 + 3 * floors),
        "ut_orientations": np.zeros((*shape, 3)),
        "ut_velocities": velocities.reshape(*shape, 3),
        "bs_loc": _add_height(np.tile(stations.positions_m, (shape[0], 1)), station_height_m),
        "bs_virtual_loc": _add_height(images_m, station_height_m),
        "bs_orientations": np.tile(orientations, (shape[0], 1, 1)),
    }
    return {name: array.astype(np.float32) for name, array in vectors.items()} | {
        "in_state": is_indoor
    }


def _add_height(points: Array, height: Array | float) -> Array:
    return np.stack(np.broadcast_arrays(points.real, points.imag, height), axis=-1)


@contextmanager
def _isolate_sionna(seed: int) -> Iterator[tuple[Any, Any]]:
    """Yield torch and Sionna's models, seeded and on the CPU, and then restore their global state.

    Importing Sionna reseeds torch's own generators, which a training run may be using.
    """
    import torch

    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        from sionna.phy import config
        from sionna.phy.channel import tr38901

        generator = config.torch_rng("cpu")
        device, precision, state = config.device, config.precision, generator.get_state()
        config.device, config.precision = "cpu", "single"
        generator.manual_seed(seed)
        try:
            yield torch, tr38901
        finally:
            config.device, config.precision = device, precision
            generator.set_state(state)
