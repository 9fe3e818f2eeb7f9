"""The `moving` channel model: walking users, a direct path that can be blocked, and scatterers."""

import math
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import dual_use, inline, kernel
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.channel import Drop
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.steering import spherical_steering

#: A user that would spend more than this share of its blocks turning back is reflected instead.
_MAX_STOPPED_SHARE = 0.02


class MovingUsers:
    """h = √(snr·N) · (r₀/r) · (a · exp(−j2πr/λ) · b(θ, r) + Σₗ s · gₗ · b(θₗ, rₗ)).

    a is 1, or `blockage_loss_db` down while the user is blocked. The scatterers stay put, each
    `scatter_loss_db` down, with gₗ ~ CN(0, 1) new in each block. Places are (rows, users) complex
    x + jy in metres, with the array along y. For another kind of motion, override `walk`.
    """

    def drop(self, config: NearFieldConfig, rng: np.random.Generator) -> Drop:
        """Place each user, and then its scatterers, uniformly in distance and angle.

        Args:
            config: The environment's options.
            rng: The episode's generator.
        """
        shape, antennas = (config.num_users, 1 + config.num_scatterers), config.num_antennas
        distance_m = rng.uniform(*config.distance_range_m, shape)
        angle_rad = rng.uniform(*config.angle_range_rad, shape)
        paths = spherical_steering(np.sin(angle_rad), distance_m, antennas, config.wavelength_m)
        return Drop(antennas**0.5 * paths, angle_rad[:, :1], distance_m[:, :1])

    def start(self, config: NearFieldConfig, streams: Streams, places: Array) -> None:
        """Draw headings and speeds, and start the blockage in its steady state.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
            places: (rows, users) complex positions x + jy, in metres.
        """
        self.config, self.streams, self.places = config, streams, places
        heading, speed, blockage = streams.uniform(3, config.num_users).swapaxes(0, 1)
        self.heading_rad = 2 * np.pi * heading
        self.speed_mps = (
            config.min_speed_mps + (config.max_speed_mps - config.min_speed_mps) * speed
        )
        if config.speed_mps is not None:
            self.speed_mps[:] = config.speed_mps
        #: (rows, users) mask, which the picture and `info["blocked"]` show.
        self.blocked = blockage < config.blocked_s / (config.blocked_s + config.clear_s)
        # Stays shorter than a block are stretched together, which keeps the share of each.
        block_s = min(config.block_s, config.clear_s, config.blocked_s)
        self._blocking = block_s / config.clear_s
        self._clearing = block_s / config.blocked_s if config.blocked_s else 1.0
        (near, far), (left, right) = config.distance_range_m, config.angle_range_rad
        self._region = float(near), float(far), left, right
        area = (far**2 - near**2) * (right - left) / 2
        perimeter = 2 * (far - near) + (far + near) * (right - left)
        # The mean path between two boundaries is π·area/perimeter (Cauchy's formula).
        self._max_stopping_step_m = _MAX_STOPPED_SHARE * np.pi * area / (perimeter or 1)
        if self.speed_mps.any() and not area:
            raise MumimoError(
                "Moving users need room: give cluster_distances_m and cluster_angles_deg two "
                "different values each, which bound the region."
            )

    def move(self) -> Array:
        """Walk for one block, and take a step of the two-state Markov chain of blockage."""
        self.places = np.asarray(self.walk(self.places))
        samples = self.streams.uniform(self.config.num_users)
        self.blocked = self.blocked.copy()
        _step_blockage(samples, self._blocking, self._clearing, self.blocked)
        return self.places

    def walk(self, places: Array) -> Array:
        """Turn a little and go on. A user who would leave the region turns back instead.

        That costs it a block of motion, so where boundaries are frequent it is reflected.

        Args:
            places: (rows, users) complex positions x + jy, in metres.
        """
        config, block_s = self.config, self.config.block_s
        turns = self.streams.complex_normal(config.num_users)  # The real part's variance is ½.
        turn_rad = math.radians(config.turn_deg) * (2 * block_s) ** 0.5
        moved, reflected = np.array(places, complex), np.empty(turns.shape, np.bool_)
        motion = self.heading_rad, self.speed_mps, block_s, turns, turn_rad
        if _step_users(*motion, self._region, self._max_stopping_step_m, moved, reflected):
            step_m = self.speed_mps[reflected] * block_s
            moved[reflected], self.heading_rad[reflected] = _reflect_steps(
                config, moved[reflected], self.heading_rad[reflected], step_m
            )
        return moved

    def inside(self, places: Array) -> Array:
        """Mask of the places that lie in the region.

        Args:
            places: (rows, users) complex positions x + jy, in metres.
        """
        return _is_inside(places, self._region)

    def gains(self, streams: Streams, users: int, paths: int) -> Array:
        """The direct path's loss and phase, then the scatterers' fading.

        Args:
            streams: A random generator for each row.
            users: The number of users.
            paths: The number of paths of each user.
        """
        config, gains = self.config, streams.complex_normal(users, paths)
        amplitudes = 10 ** (-config.scatter_loss_db / 20), 10 ** (-config.blockage_loss_db / 20)
        lengths_m = config.wavelength_m, config.reference_distance_m
        _scale_gains(self.places, self.blocked, *amplitudes, *lengths_m, gains)
        return gains


@dual_use
def _is_inside(positions: Any, region: tuple[float, float, float, float]) -> Any:
    near, far, left, right = region
    distance_m, angle = abs(positions), np.arctan2(positions.imag, positions.real)
    return (near <= distance_m) & (distance_m <= far) & (left <= angle) & (angle <= right)


@inline
def _check_shapes(expected: tuple[int, ...], shapes: tuple[tuple[int, ...], ...]) -> None:
    """A subclass may replace these arrays, and kernels do not check their indices."""
    for shape in shapes:
        if shape != expected:
            raise MumimoError("places, heading_rad, speed_mps and blocked must be (rows, users).")


@kernel
def _step_users(
    heading_rad: Array,
    speed_mps: Array,
    block_s: float,
    turns: Array,
    turn_rad: float,
    region: tuple[float, float, float, float],
    max_stopping_step_m: float,
    positions: Array,
    reflected: Array,
) -> bool:
    """Turn and move in place, but mark those to be `reflected`. True if there are any."""
    row_count, users = turns.shape
    _check_shapes((row_count, users), (heading_rad.shape, speed_mps.shape, positions.shape))
    any_reflected = False
    for row in range(row_count):
        for k in range(users):
            heading = heading_rad[row, k] + turn_rad * turns[row, k].real
            step_m = speed_mps[row, k] * block_s
            moved = positions[row, k] + step_m * complex(math.cos(heading), math.sin(heading))
            is_inside = _is_inside(moved, region)
            reflected[row, k] = not is_inside and step_m > max_stopping_step_m
            any_reflected |= reflected[row, k]
            if is_inside:
                positions[row, k] = moved
            elif not reflected[row, k]:
                heading += np.pi
            heading_rad[row, k] = heading
    return any_reflected


@kernel
def _step_blockage(samples: Array, blocking: float, clearing: float, blocked: Array) -> None:
    _check_shapes(samples.shape, (blocked.shape,))
    for row in range(len(samples)):
        for k in range(samples.shape[1]):
            sample = samples[row, k]
            blocked[row, k] = sample >= clearing if blocked[row, k] else sample < blocking


@kernel
def _scale_gains(
    positions: Array,
    blocked: Array,
    scatter_amplitude: float,
    blocked_amplitude: float,
    wavelength_m: float,
    reference_distance_m: float,
    gains: Array,
) -> None:
    """Turn CN(0, 1) values into the paths' gains, in place."""
    _check_shapes(gains.shape[:2], (positions.shape, blocked.shape))
    for row in range(len(gains)):
        for k in range(gains.shape[1]):
            distance_m = abs(positions[row, k])
            path_amplitude = reference_distance_m / distance_m
            phase = np.float32(distance_m / wavelength_m % 1 * (-2 * np.pi))
            direct = path_amplitude * (blocked_amplitude if blocked[row, k] else 1.0)
            gains[row, k, 0] = direct * complex(math.cos(phase), math.sin(phase))
            for path in range(1, gains.shape[2]):
                gains[row, k, path] *= scatter_amplitude * path_amplitude


def _reflect_steps(
    config: NearFieldConfig, positions: Array, heading_rad: Array, step_m: Array
) -> tuple[Array, Array]:
    """The positions and headings after steps that meet the region's boundary. All are (n,).

    log(position) = ln r + jθ keeps angles, and makes the region a rectangle. The motion across
    its short side is mirrored, and the rest of `step_m` goes along its long side.
    """
    low, high = np.transpose([np.log(config.distance_range_m), config.angle_range_rad])
    size, length = high - low, step_m / np.abs(positions)
    short, long = size.argsort()
    if size[long] < 2 * step_m.max() / config.distance_range_m[0]:
        raise MumimoError(
            f"Users move up to {step_m.max():.3g} m in a block, and the region needs room for two "
            "such steps. Widen cluster_distances_m or cluster_angles_deg, or lower the speed."
        )
    start = np.array([np.log(np.abs(positions)), np.angle(positions)]) - low[:, None]
    bearing = heading_rad - np.angle(positions)
    direction, end = np.array([np.cos(bearing), np.sin(bearing)]), np.empty_like(start)

    crossings, remainder = np.divmod(start[short] + length * direction[short], size[short])
    end[short] = np.where(crossings % 2, size[short] - remainder, remainder)
    direction[short] *= (-1) ** crossings

    along = np.sqrt(np.maximum(length**2 - (end[short] - start[short]) ** 2, 0))
    ahead = start[long] + np.copysign(along, direction[long])
    direction[long] *= np.where((ahead < 0) | (ahead > size[long]), -1, 1)
    end[long] = start[long] + np.copysign(along, direction[long])

    log_distance, angle = end + low[:, None]
    return np.exp(log_distance + 1j * angle), angle + np.arctan2(direction[1], direction[0])
