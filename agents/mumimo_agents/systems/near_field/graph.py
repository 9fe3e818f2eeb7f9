"""What a network sees of the near-field system. It serves the users with the highest scores."""

import numpy as np

from mumimo_agents.graphs import Graph, Nodes
from mumimo_envs.arrays import Array, Arrays, as_complex, eligible_users, power, top_k
from mumimo_envs.near_field.battery import spare_j
from mumimo_envs.near_field.config import NearFieldConfig


class NearFieldGraph(Graph[NearFieldConfig]):
    """Under `kl-ucb` the station knows only whom it has served, so most features are memories.

    The output is a score, and there are no edges. Rates are given less the users' mean.

    - `heard`, `next_unheard`: whether the user has been measured, and whether it is the first by
      index that has not. The second lets a network bring users in one at a time.
    - `noise_floor`: how well the noise in `beam_power` has averaged out.
    - `beam_rate`, `served_rate`, `estimated_rate`: the rate of its strongest beam, its mean rate
      when served, and its rate by this block's estimate, if the trainer gives one.
    - `served_last`, `served_share`, `novelty`: whether it was served in the last block, the share
      of blocks in which it was, and 1/(1 + their count).
    - `spare_charge`: its battery above the threshold.
    - `progress`, `opening`: the share of the episode that is gone, and 1/(4 + blocks gone).
    """

    features = (
        "heard",
        "next_unheard",  # Unheard users look alike, so only this lets one come in alone.
        "noise_floor",  # How well the noise in `beam_power` has averaged out.
        "beam_rate",  # Of the strongest beam.
        "estimated_rate",  # In this block, if the beam trainer surveys everyone.
        "served_rate",
        "served_last",
        "novelty",  # 1 / (1 + times served).
        "served_share",
        "spare_charge",
        "opening",  # 1 / (4 + blocks gone), which tells the first few blocks apart.
        "progress",
    )
    keys = (
        "average_rate",
        "battery",
        "eligible",
        "distance",
        "beam_power",
        "beam_channel",
        "channel",
    )
    is_ranking = True

    def reset(self, config: NearFieldConfig, rows: int) -> None:
        """Nobody has been served."""
        super().reset(config, rows)
        self._times_served = np.zeros((rows, config.num_users), dtype=np.float32)

    def read(self, observation: Arrays) -> Nodes:
        """Rates are given against the mean over the users who have one."""
        config, progress = self.config, observation["progress"]
        served, steps = observation["last_rate"] > 0, progress * config.horizon
        self._times_served += served
        times = self._times_served
        profile = observation["beam_power"]
        strongest, now = profile.max(axis=2), _estimate_power(observation)
        is_measured = strongest > 0
        columns = (
            2.0 * is_measured - 1,
            2.0 * (~is_measured & ((~is_measured).cumsum(axis=1) == 1)),
            # Noise clipped at its mean averages 0.63 after one sweep, and nears 1 after many.
            10 * (np.minimum(profile, 1).mean(axis=2) - 0.75) * is_measured,
            _centre_rates(np.log2(1 + strongest), is_measured),
            0.0 if now is None else _centre_rates(np.log2(1 + now), now > 0),
            _centre_rates(observation["average_rate"] * steps / np.maximum(times, 1), times > 0),
            2.0 * served - 1,
            2 / (1 + times) - 1,
            2 * times / np.maximum(steps, 1) - 1,
            3 * spare_j(config, observation["battery"]) / config.capacity_j - 1,
            8 / (4 + steps),
            2 * progress - 1,
        )
        features = np.empty((self.rows, len(columns), config.num_users), dtype=np.float32)
        for index, column in enumerate(columns):
            features[:, index] = column
        return Nodes(features, None, eligible_users(observation))

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """The highest scores among the eligible users."""
        return top_k(outputs[:, 0], self.config.user_limit, eligible_users(observation))


def _estimate_power(observation: Arrays) -> Array | None:
    """(rows, users): what each user would receive through its own beam, if that is known."""
    if "beam_channel" in observation:
        return power(as_complex(observation["beam_channel"]).diagonal(axis1=1, axis2=2))
    return np.square(observation["channel"]).sum(axis=2) if "channel" in observation else None


def _centre_rates(rates: Array, known: Array) -> Array:
    """Each known rate less the mean of its row's, over 2 bit/s/Hz. An unknown one is 0."""
    count = np.maximum(known.sum(axis=1, keepdims=True), 1)
    return (rates - (rates * known).sum(axis=1, keepdims=True) / count) * known / 2
