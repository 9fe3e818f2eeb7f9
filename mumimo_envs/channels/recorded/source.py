"""The channel source that plays a recording back."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.channels.recorded.clusters import get_cluster_ids, make_clusters
from mumimo_envs.channels.recorded.fitting import Fit
from mumimo_envs.channels.recorded.splits import Partition
from mumimo_envs.core.streams import Streams


class RecordedChannels:
    """Each episode draws a scene, its users and a first step from its split's part."""

    def __init__(self, fit: Fit) -> None:
        self._scenes, self._partitions = fit.scenes, fit.division.partitions
        sizes = fit.config.num_users, fit.config.horizon
        self.units = {
            name: make_clusters(fit.scenes, p, *sizes) for name, p in self._partitions.items()
        }

    def reset(self, config: Any, streams: Streams) -> None:
        """Place each row's episode in the recording."""
        partition, units = self._partitions[streams.split], self.units[streams.split]
        positions = np.array(
            [self._draw_position(config, partition, rng) for rng in streams.generators]
        )
        self._subbands = self._scenes.subbands[positions[:, 0], None]
        self._first_steps, self._users = positions[:, 1, None, None], positions[:, 2:, None]
        self._amplitude = np.float32(np.sqrt(config.snr))
        self._step_count = 0
        uniform_samples = streams.uniform()
        #: Each row's independent unit, and the correlation between units.
        self.unit_info: Arrays = {
            "independent_unit": get_cluster_ids(
                units, self._scenes, partition, positions, config.horizon, uniform_samples
            ),
            "unit_correlation": np.full(streams.rows, units.correlation),
        }

    def at(self, slot: int, users: Array | None = None) -> Array:
        """All users' (rows, users, subbands, antennas) channels in one step of the episode.

        Before the episode they are those of its first step: earlier ones may be another split's.
        """
        steps = self._first_steps + (max(slot, 0) if self._scenes.steps > 1 else 0)
        channels = self._scenes.recording.channels[self._subbands, steps, self._users]
        channels *= self._amplitude
        return channels

    def next(self) -> Array:
        """The coming step's (rows, users, antennas) channels, for a system without subbands."""
        self._step_count += 1
        return self.at(self._step_count - 1)[:, :, 0]

    def _draw_position(
        self, config: Any, partition: Partition, rng: np.random.Generator
    ) -> list[int]:
        """The scene, the first step, and then the users: in the file's order if all take part."""
        scene = rng.choice(partition.scenes)
        step = partition.steps.start + rng.integers(
            max(len(partition.steps) - config.horizon, 0) + 1
        )
        first = partition.users.start
        users = first + np.flatnonzero(self._scenes.complete[scene, first : partition.users.stop])
        if len(users) > config.num_users:
            users = rng.choice(users, config.num_users, replace=False)
        return [scene, int(step), *users]
