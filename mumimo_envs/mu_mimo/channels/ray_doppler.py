"""A few rays for each user, whose phases turn as the user moves."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import run_over_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.mu_mimo.channels.moving import MovingUsers
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.phy.rays import RAY_STEPS, RAY_TILE, sum_rays
from mumimo_envs.phy.steering import SPEED_OF_LIGHT_M_S, make_planar_steering


class RayDoppler(MovingUsers):
    """h = √(snr·β·M/L) · Σₗ gₗ·exp(jφₗ)·a(θₗ), with φₗ = 2π·(travel/λ)·cos(arrivalₗ).

    Gains gₗ ~ CN(0, 1) and Laplacian departure and arrival angles last the episode.
    """

    step_multiple = 2 * RAY_STEPS  # Rays are many times a channel's size: reuse them from cache.

    def reset(self, config: MuMimoConfig, streams: Streams) -> None:
        """Draw each user's rays."""
        super().reset(config, streams)
        users, paths, antennas = config.num_users, config.num_paths, config.num_antennas
        scale = np.radians(config.angle_spread_deg) / np.sqrt(2)  # A Laplacian's std is √2·scale.
        gains = streams.complex_normal(users, paths) * np.float32(np.sqrt(antennas / paths))
        tiles = -(-2 * antennas // RAY_TILE)
        rays = np.zeros((users, paths, tiles * RAY_TILE // 2), dtype=np.complex64)
        self._rays = np.empty((streams.rows, users, tiles, paths, RAY_TILE), dtype=np.float32)
        self._turns_per_m = np.empty((streams.rows, users, paths))
        wavelength_m = SPEED_OF_LIGHT_M_S / (config.carrier_ghz * 1e9)
        for row, rng in enumerate(streams.generators):
            means = rng.uniform(0, 2 * np.pi, (2, users, 1))
            departure, arrival = means + rng.laplace(0, scale, (2, users, paths))
            steering = make_planar_steering(np.sin(departure), antennas)
            rays[..., :antennas] = gains[row, ..., None] * steering
            self._rays[row] = rays.view(np.float32).reshape(users, paths, tiles, -1).swapaxes(1, 2)
            self._turns_per_m[row] = np.cos(arrival) / wavelength_m

    def fade(self, amplitude: Array, travel_m: Array) -> Array:
        """Add up the rays at every step's phases."""
        row_count, steps, users = amplitude.shape
        out = np.empty((steps, row_count, users, self.config.num_antennas), dtype=np.complex64)
        cost = out.size * self.config.num_paths * 2e-4
        arguments = (self._rays, self._turns_per_m, travel_m, amplitude, out.view(np.float32))
        run_over_rows(sum_rays, row_count, cost, *arguments)
        return out.swapaxes(0, 1)  # Each step's channels stay contiguous.
