"""Where the cell's channels come from."""

from typing import Protocol

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import run_over_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.phy.lanes import pad_to_lanes
from mumimo_envs.phy.steering import make_planar_steering
from mumimo_envs.phy.wideband import sum_wideband_rays
from mumimo_envs.traffic import tr38901
from mumimo_envs.traffic.config import TrafficConfig
from mumimo_envs.traffic.geometry import draw_positions, draw_snrs


class WidebandSource(Protocol):
    """The channels of a batch of episodes, on every subband."""

    def reset(self, config: TrafficConfig, streams: Streams) -> None:
        """Start `streams.rows` episodes. Draw only from `streams`, so that a seed fixes them."""

    def at(self, slot: int, users: Array) -> Array:
        """A slot's channels: (rows, users, subbands, antennas) complex, in noise amplitudes.

        Slots run from −`csi_delay` to `horizon` − 1. They come out of order, and some come twice.
        Only the users in the (rows, users) mask are read, so the others' may be left undone.
        """


class Rays:
    """Users stand in a sector, and each is reached by a few rays whose phases turn.

    h[b, m](t) = √(snr·β/L) · Σₗ gₗ · exp(j2π(f_D·cos ψₗ·t − b·Δf·τₗ)) · exp(jπ·m·sin θₗ), with
    gₗ ~ CN(0, 1), uniform ψₗ, exponential delays τₗ, and θₗ Laplacian about the user's direction.
    β is log-normal shadowing times (distance / reference)^−exponent.
    """

    def reset(self, config: TrafficConfig, streams: Streams) -> None:
        """Place the users, and draw their rays."""
        users, rays, antennas = config.num_users, config.num_paths, config.num_antennas
        distance_m, direction = draw_positions(config.sector, users, streams)
        snr = draw_snrs(config, distance_m, streams)

        sine, turns_per_subband, self._turns_per_slot, gains = draw_rays(config, direction, streams)
        # Both responses below have unit norm, and count phase from their middle. The phase of gₗ
        # is uniform, so that changes nothing.
        power = snr * antennas * config.num_subbands / rays
        gains = gains * np.sqrt(power, dtype=np.float32)
        tones = make_planar_steering(2 * turns_per_subband, config.num_subbands)
        self._across_subbands = pad_to_lanes(gains[..., None] * tones)
        self._across_antennas = pad_to_lanes(make_planar_steering(sine, antennas))

        shape = (streams.rows, users, config.num_subbands, self._across_antennas.shape[3])
        self._channel, self._antennas = np.zeros(shape, dtype=np.float32), antennas

    def at(self, slot: int, users: Array) -> Array:
        """Add up these users' rays. The array is reused by the next call."""
        rays = (self._across_antennas, self._across_subbands, self._turns_per_slot)
        cost = self._channel.size * 4e-4
        run_over_rows(sum_wideband_rays, len(users), cost, *rays, slot, users, self._channel)
        return self._channel.view(np.complex64)[..., : self._antennas]


def draw_rays(
    config: TrafficConfig, direction: Array, streams: Streams
) -> tuple[Array, Array, Array, Array]:
    """Draw rays about (rows, links, 1) directions in radians.

    Returns sin θₗ, the turns of the phase for each subband and for each slot, and gₗ. Each is
    (rows, links, rays).
    """
    shape = (direction.shape[1], config.num_paths)
    scale = np.radians(config.angle_spread_deg) / np.sqrt(2)  # A Laplacian's std is √2·scale.
    angle = direction + streams.each(lambda rng: rng.laplace(0, scale, shape))
    delay_ns = streams.each(lambda rng: rng.exponential(config.delay_spread_ns, shape))
    heading = 2 * np.pi * streams.uniform(*shape)
    return (
        np.sin(angle),
        -1e-3 * delay_ns * config.subband_mhz,
        config.doppler_hz * 1e-3 * config.slot_ms * np.cos(heading),
        streams.complex_normal(*shape),
    )


CHANNEL_SOURCES = {
    "rays": Rays,
    "uma": tr38901.UrbanMacro,
    "umi": tr38901.UrbanMicro,
    "cdl-a": tr38901.CdlA,
    "cdl-b": tr38901.CdlB,
    "cdl-c": tr38901.CdlC,
    "cdl-d": tr38901.CdlD,
    "cdl-e": tr38901.CdlE,
}
