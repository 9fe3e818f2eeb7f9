"""Near-field channel models: paths that last an episode, with new gains each block."""

from typing import NamedTuple, Protocol

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.steering import spherical_steering


class Drop(NamedTuple):
    """One episode's geometry. User k's channel in a block is Σₗ gainₖₗ · paths[k, l]."""

    #: (users, paths, antennas) complex. `snr_db` has its usual meaning if E‖h‖² averages N.
    paths: Array
    #: (users, clusters): the angle of each user's clusters from broadside.
    angle_rad: Array
    #: (users, clusters): their distances, whose mean is observed.
    distance_m: Array


class ChannelModel(Protocol):
    """What the near-field simulator asks of a channel model."""

    def drop(self, config: NearFieldConfig, rng: np.random.Generator) -> Drop:
        """Draw one episode's geometry, from `rng` alone.

        Args:
            config: The environment's options.
            rng: The episode's generator.
        """

    def gains(self, streams: Streams, users: int, paths: int) -> Array:
        """Draw one block's path gains for a batch: (streams.rows, users, paths) complex.

        Args:
            streams: A random generator for each row.
            users: The number of users.
            paths: The number of paths of each user.
        """


class MovingChannelModel(ChannelModel, Protocol):
    """A model with these two methods as well moves each user's first place and first path.

    That path is then √N·b(θ, r) at wherever the user is, and `gains` gives it any loss and phase.
    Places are (rows, users) complex x + jy in metres, with the array along y.
    """

    def start(self, config: NearFieldConfig, streams: Streams, places: Array) -> None:
        """Start a batch with the users where `drop` put them.

        Args:
            config: The environment's options.
            streams: A random generator for each row.
            places: (rows, users) complex positions x + jy, in metres.
        """

    def move(self) -> Array:
        """The places in the next block. It is called before `gains`, from the second block on."""


class ScatteringClusters:
    """Eq. 1 of the paper: rings of scatterers, with Rayleigh fading on each path."""

    def drop(self, config: NearFieldConfig, rng: np.random.Generator) -> Drop:
        """Deal out the angles, and place each cluster's scatterers on a ring about its centre."""
        users, clusters = config.num_users, config.num_clusters
        angles = np.radians(config.cluster_angles_deg)
        decks = np.tile(angles, (clusters, -(-users // len(angles)), 1))
        angle = rng.permuted(decks, axis=2).reshape(clusters, -1)[:, :users].T
        distance_m = rng.choice(config.cluster_distances_m, (users, clusters))
        concentration = rng.choice(config.concentrations, (users, clusters, 1))
        direction = rng.uniform(-np.pi, np.pi, (users, clusters, 1))
        bearing = rng.vonmises(
            direction, concentration, (users, clusters, config.paths_per_cluster)
        )
        # Places are x + jy, with the array along y.
        centre = (distance_m * np.exp(1j * angle))[..., None]
        position = (centre + config.scatter_radius_m * np.exp(1j * bearing)).reshape(users, -1)
        range_m = np.abs(position)
        amplitude = rng.uniform(0, 1, position.shape) / range_m
        amplitude *= np.sqrt(config.num_antennas * users / np.sum(amplitude**2))
        steering = spherical_steering(
            position.imag / range_m, range_m, config.num_antennas, config.wavelength_m
        )
        return Drop(amplitude[..., None].astype(np.float32) * steering, angle, distance_m)

    def gains(self, streams: Streams, users: int, paths: int) -> Array:
        """A new CN(0, 1) gain on every path."""
        return streams.complex_normal(users, paths)


CHANNEL_MODELS = {
    "clusters": ScatteringClusters,
    "moving": "mumimo_envs.near_field.mobility:MovingUsers",
}
