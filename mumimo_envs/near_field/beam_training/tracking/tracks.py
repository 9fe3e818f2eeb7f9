"""What a tracker believes about each user, and the constant-velocity filter that updates it.

Time is in blocks, and powers are in units of the noise power. Two measures of a pointing error
recur. With x from −1 to 1 along the array, a beam's phase is about π(u·x − v·x²), where
u = sine · N/2 counts *beams* and the *bend* is v = (1 − sine²) · N²λ/(16r). Small errors cost
π²(Δu²/3 + 4Δv²/45) of the power.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.near_field.config import NearFieldConfig

#: One coordinate and its change in a block, with their covariance.
_AXIS = np.dtype([(name, float) for name in ("value", "rate", "var", "cov", "rate_var")])
TRACK = np.dtype(
    [
        ("sine", _AXIS),
        ("nearness", _AXIS),  # 1/r, in which the bend is linear.
        ("pace2", float),  # The square of the metres that the user seems to cover in a block.
        ("clear_power", float),  # On its best beam when it was last found, smoothed. 0: never.
        ("heard_power", float),  # The same from the last probe alone, found or not.
        ("age", float),  # Blocks since that probe.
        ("misses", float),  # Failures to find the user, in a row.
        ("mean_sinr", float),  # While it is being served, smoothed.
        ("sinr_change", float),  # The last SINR over that, and 1 after a probe.
    ]
)
#: A beam that hears less than this share of what it should has missed. Scatterers are weaker.
GATE = 0.22
_FIRST_SPEED_MPS, _MIN_SPEED_MPS = 6.0, 1.0
_OUTLIER_VARIANCES = (
    9.0  # A measurement this many variances from its prediction means a sharp turn.
)


class Cell(NamedTuple):
    """All that a tracker takes from the config: the array, its coverage and its link budget."""

    beams_per_sine: float
    bend_m: float
    wavelength_m: float
    min_sine: float
    max_sine: float
    min_nearness: float
    max_nearness: float
    #: The power of a clear direct path at the far edge.
    faintest: float
    block_s: float

    @classmethod
    def of(cls, config: NearFieldConfig) -> Self:
        """No speed, turning rate or blockage statistic is read."""
        antennas, (near_m, far_m) = config.num_antennas, config.distance_range_m
        left, right = config.angle_range_rad
        faintest = config.snr * antennas * (config.reference_distance_m / far_m) ** 2
        array = antennas / 2, antennas**2 * config.wavelength_m / 16, config.wavelength_m
        region = math.sin(left), math.sin(right), 1 / far_m, 1 / near_m
        return cls(*array, *region, faintest, config.block_s)


def make_tracks(cell: Cell, row_count: int, users: int) -> Array:
    """(rows, users) tracks of users who may be anywhere in the cell."""
    tracks = np.zeros((row_count, users), dtype=TRACK)
    pace2 = tracks["pace2"] = (_FIRST_SPEED_MPS * cell.block_s) ** 2
    nearness = 2 / (1 / cell.min_nearness + 1 / cell.max_nearness)
    for axis, value, span, per_metre in (
        (
            "sine",
            (cell.min_sine + cell.max_sine) / 2,
            cell.max_sine - cell.min_sine,
            nearness,
        ),
        ("nearness", nearness, cell.max_nearness - cell.min_nearness, nearness**2),
    ):
        tracks[axis]["value"], tracks[axis]["var"] = value, span**2 / 12 + 1e-12
        tracks[axis]["rate_var"] = pace2 * per_metre**2
    tracks["misses"] = tracks["sinr_change"] = 1
    return tracks


@inline
def compute_bend_factor(track: Any, cell: Cell) -> float:
    """v · r at the track's angle."""
    return cell.bend_m * (1 - track.sine.value**2)


@inline
def compute_spreads(track: Any, cell: Cell) -> tuple[float, float]:
    """The standard deviations of u and v."""
    bend = math.sqrt(track.nearness.var) * compute_bend_factor(track, cell)
    return math.sqrt(track.sine.var) * cell.beams_per_sine, bend


@inline
def predict_power(track: Any, cell: Cell) -> float:
    """What the user's best beam should give if it is not blocked."""
    return max(track.clear_power, cell.faintest)


@inline
def _advance(axis: Any, noise: float, lower: float, upper: float) -> None:
    axis.value = min(max(axis.value + axis.rate, lower), upper)
    if axis.var < (upper - lower) ** 2:
        axis.var += 2 * axis.cov + axis.rate_var + noise
        axis.cov += axis.rate_var + noise
        axis.rate_var += noise


@kernel
def predict(tracks: Array, cell: Cell, agility: float) -> None:
    """Move the tracks on by a block. Headings are taken to wander by `agility` rad in a second."""
    for track in tracks.reshape(-1):
        if track.clear_power:
            nearness = track.nearness.value
            noise = agility**2 * cell.block_s * track.pace2 / 2 * nearness**2
            _advance(track.sine, noise * (1 - track.sine.value**2), -0.999, 0.999)
            limits = cell.min_nearness / 2, cell.max_nearness * 2
            _advance(track.nearness, noise * nearness**2, *limits)


@inline
def allow_jump(axis: Any, variance: float, blocks_ago: float) -> None:
    """Add the uncertainty of a change in the rate, with that variance, some blocks ago."""
    axis.var += variance * blocks_ago**2
    axis.cov += variance * blocks_ago
    axis.rate_var += variance


@inline
def correct_estimate(axis: Any, error: float, variance: float, age: float) -> None:
    """The Kalman update for a measurement `error` away from the value, `age` after the last."""
    if error**2 > _OUTLIER_VARIANCES * (axis.var + variance):
        allow_jump(axis, (error / (age / 2 + 1)) ** 2, age / 2 + 1)
        axis.rate_var += axis.rate**2
    total = axis.var + variance
    axis.value += axis.var / total * error
    axis.rate += axis.cov / total * error
    axis.rate_var = max(axis.rate_var - axis.cov**2 / total, 0.0)
    axis.var, axis.cov = axis.var * variance / total, axis.cov * variance / total


@inline
def start_afresh(track: Any, cell: Cell, error: float, variance: float, width: float) -> None:
    """Forget the motion of a lost user who turns up `error` from its track, if the track was wrong.

    The filter would take the error for a speed, and then lose the user again at once.
    """
    sine, nearness = track.sine, track.nearness
    if error**2 > min(_OUTLIER_VARIANCES * (sine.var + variance), (4 * width) ** 2):
        nearness.value = min(max(nearness.value, cell.min_nearness), cell.max_nearness)
        sine.rate = sine.cov = nearness.rate = nearness.cov = 0.0
        sine.var, sine.rate_var = 1.0, track.pace2 * nearness.value**2
        nearness.var = (cell.max_nearness - cell.min_nearness) ** 2 / 12 + 1e-12
        nearness.rate_var = track.pace2 * nearness.value**4


@inline
def record_detection(track: Any, cell: Cell, power: float, energy: float) -> None:
    """The user was heard with this total `energy`, from which its best beam would give `power`."""
    sine, nearness = track.sine, track.nearness
    sine.value = min(max(sine.value, -0.999), 0.999)
    nearness.value = min(max(nearness.value, cell.min_nearness / 2), cell.max_nearness * 2)
    trust = energy / (energy + 100) if track.clear_power else 1.0
    track.clear_power += trust * (max(power, 1e-6) - track.clear_power)
    if not track.misses:  # Half of a speed's square lies across the beam, on average.
        across2 = sine.rate**2 / (nearness.value**2 * (1 - min(sine.value**2, 0.9)))
        pace2 = 2 * across2 + (_MIN_SPEED_MPS * cell.block_s) ** 2
        track.pace2 += min(0.01 * track.age, 0.2) * (pace2 - track.pace2)
    track.heard_power, track.sinr_change = power, 1.0
    track.age = track.misses = 0.0


@inline
def record_loss(track: Any, cell: Cell, power: float) -> None:
    """The user was not where it should be. It is blocked, or it has turned sharply."""
    if not track.misses:
        for axis in (track.sine, track.nearness):
            allow_jump(axis, axis.rate**2, track.age / 2 + 1)
        track.sine.var += (0.2 / cell.beams_per_sine) ** 2
    track.misses += 1
    track.heard_power = power


@inline
def record_miss(track: Any, cell: Cell, power: float) -> None:
    """A probe failed to find the user."""
    record_loss(track, cell, power)
    track.clear_power *= max(1 - track.age * cell.block_s / 2, 0.5)  # It may be walking away.
    track.age, track.sinr_change = 0.0, 1.0


@kernel
def record_service(
    tracks: Array, cell: Cell, served: Array, sinrs: Array, search_age: Array
) -> None:
    """End a block. A served user's SINR shows that its beam slipped, failed or recovered."""
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            track, sinr = tracks[row, k], sinrs[row, k]
            if not served[row, k] or not track.clear_power:
                track.mean_sinr = 0.0
            elif track.misses:
                if sinr > GATE * predict_power(track, cell):
                    track.misses, track.heard_power = 0.0, sinr
            else:
                mean_sinr = track.mean_sinr or 0.3 * track.clear_power
                track.sinr_change = sinr / mean_sinr
                if sinr < 0.1 * min(mean_sinr, 30.0):
                    record_loss(track, cell, sinr)
                    track.mean_sinr = 0.0
                else:
                    track.mean_sinr = mean_sinr + (0.3 if track.mean_sinr else 1.0) * (
                        sinr - mean_sinr
                    )
            track.age += 1
            search_age[row, k] += 1
