"""What a network sees of the tracking system. It chooses whom to serve, and everyone's effort."""

import numpy as np

from mumimo_agents.graphs import Graph, Nodes
from mumimo_agents.systems.near_field.graph import NearFieldGraph
from mumimo_agents.systems.tracking.groups import compute_beam_overlaps, select_spaced_group
from mumimo_envs.arrays import Array, Arrays, eligible_users
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.tracking.tracker import SEARCH, TRACKER_KEYS, UPDATE
from mumimo_envs.near_field.config import TrackingConfig


class TrackingGraph(Graph[TrackingConfig]):
    """Edges join users whose beams overlap. The features of found and lost users are kept apart.

    The outputs are: the logarithm of a factor on the user's power in the search for a group; the
    wish to update it, if it is served and if it is not; and the wish to search for it. An untrained
    network updates everyone in every block, and searches for a lost user every 20 blocks.
    """

    features = (
        "lost",
        "never_found",
        "advantage",  # Its rate alone, less that of the weakest that would be served.
        "too_few",  # Fewer users are heard than can be served.
        "served_last",
        "angle_doubt",  # The angle's standard deviation in beams, as a logarithm.
        "age",
        "sinr_dip",
        "crowding",  # Its overlap with the users served last.
        "snr",
        "lost_angle_doubt",
        "lost_age",
        "lost_misses",
        "lost_search_age",
        "lost_advantage",
        "lost_by_sinr",  # Its SINR fell away, and no probe has looked since.
    )
    keys = (*NearFieldGraph.keys, *TRACKER_KEYS)
    outputs = 4
    has_edges = True

    def read(self, observation: Arrays) -> Nodes:
        """Spreads and ages enter as logarithms, so that a threshold on one is a linear rule."""
        if "angle_rad" not in observation:
            raise MumimoError(
                "The graph needs a tracker's estimates here, as beam_training=kalman gives."
            )
        config, eligible = self.config, eligible_users(observation)
        lost, served = observation["misses"] > 0, observation["last_rate"] > 0
        tracked, known = ~lost, observation["clear_power"] > 0
        rate = np.log2(1 + observation["clear_power"])
        weakest = np.sort(rate * (tracked & eligible), axis=1)[:, -config.user_limit, None]
        advantage = ((rate - weakest) * known).clip(-2, 2)
        spread = observation["angle_std_rad"] * np.cos(observation["angle_rad"])
        doubt = np.log((spread * (config.num_antennas / 2)).clip(0.03, 10)) + 1.5
        age, change = np.log1p(observation["heard_age"]) - 1, observation["sinr_change"]
        self._overlaps = compute_beam_overlaps(observation, config)
        self._overdue = np.where(lost, np.log(observation["search_age"].clip(1, 400) / 20), -3)
        columns = (
            lost,
            ~known,
            tracked * advantage,
            weakest == 0,
            served - 0.5,
            tracked * 2 * doubt,
            tracked * age,
            tracked * 3 * np.log(change.clip(0.3, 1.2)),
            np.log1p(30 * np.einsum("rij,rj->ri", self._overlaps, served.astype(np.float32))),
            (rate - 6) / 3 * known,
            lost * (doubt - 2),
            lost * age,
            lost * np.log(observation["misses"].clip(1, 30) / 3),
            lost * self._overdue,
            lost * advantage,
            lost & (change < 0.5),
        )
        features = np.empty((self.rows, len(columns), config.num_users), dtype=np.float32)
        for index, column in enumerate(columns):
            features[:, index] = column
        return Nodes(features, self._overlaps, eligible)

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """A sweep costs the same however many listen, so every lost user joins any search."""
        weight, if_served, if_idle, search = outputs.swapaxes(0, 1)
        lost, eligible = observation["misses"] > 0, eligible_users(observation)
        powers = np.maximum(observation["clear_power"], 1) * np.where(lost, 0.02, 1) * eligible
        powers *= np.exp(0.25 * weight.clip(-40, 40))
        served = select_spaced_group(powers, self._overlaps, self.config)
        sought = (search + self._overdue > 0) & eligible
        sought |= lost & sought.any(axis=1, keepdims=True)
        effort = np.where(sought, SEARCH, UPDATE * (np.where(served, if_served, if_idle) >= 0))
        return np.stack([served, effort], axis=2)
