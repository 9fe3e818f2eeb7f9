"""What a network sees of the MU-MIMO cell. It gives each user a weight for the shared search."""

import math

import numpy as np

from mumimo_agents.graphs import Graph, Nodes
from mumimo_envs.arrays import Array, Arrays, as_complex
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Count, parameters
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.phy.group_search import search_greedy_groups
from mumimo_envs.phy.series import log

_f = np.float32


@parameters
class MuMimoGraph(Graph[MuMimoConfig]):
    """The edge between users i and j is their correlation, `|hᵢᴴhⱼ|² / (‖hᵢ‖²‖hⱼ‖²)`.

    Below, x is a user's average rate over the mean of all users', and its level is ln(1 + ‖h‖²).

    Each user's edges are scaled to sum to 1. Its weight in the search is max(1 + output, 0.01). The
    features are:

    - `level`, `luck`: the level less the users' mean, and ln of the level over its mean so far.
    - `share`, `log_share`: x/mean(x²), and ln(x + 0.1).
    - `progress`, `opening`: the share of the episode that is gone, and a number that falls from 1
      as the users' totals grow. Five more features are their products with those above.
    - `crowding`: ln of the user's mean correlation with the others.
    - `unfairness`, `mean_level`, `users_per_antenna`: ln mean(x²), the users' mean level, and
      ln(users/antennas).
    - `matched_filter`: whether the beamformer is `mrc` or `analog-mrc`.
    """

    features = (
        "level",  # Less the users' mean.
        "luck",  # ln of the level over its mean in the episode so far.
        "share",  # x / mean(x²).
        "log_share",
        # Products, which the direct term could not form.
        "share_by_progress",
        "share_by_progress_squared",
        "share_by_opening",
        "luck_by_progress",
        "level_by_opening",
        "crowding",  # ln of the mean correlation with the others, against Rayleigh's.
        "progress",
        "opening",  # Falls from 1 as the users' totals grow beyond one service each.
        "unfairness",  # ln mean(x²).
        "mean_level",
        "users_per_antenna",
        "matched_filter",  # Whether the beamformer leaves interference as it is.
    )
    keys = ("channel", "average_rate", "violations")
    has_edges = True
    #: The search's passes. None: as many as `jain-search` makes.
    starts: Count | None = None
    #: Whether the search also replaces members of its better groups.
    swaps: bool = True

    def reset(self, config: MuMimoConfig, rows: int) -> None:
        """Forget the users' levels."""
        super().reset(config, rows)
        users, antennas = config.num_users, config.num_antennas
        self._mean_level, self._steps = np.zeros((rows, users), dtype=_f), 0
        # Kept between steps, as fresh pages of memory would cost more than the arithmetic.
        self._turned = np.empty((rows, 2 * antennas, users), dtype=_f)
        self._products = np.empty((rows, users, users), dtype=_f)
        load = math.log(users / antennas) - 1
        self._cell = np.array([load, 1 if config.beamformer.endswith("mrc") else -1], dtype=_f)

    def read(self, observation: Arrays) -> Nodes:
        """One real matrix product gives S = Re G + Im G, where G holds all inner products.

        Re G is symmetric and Im G antisymmetric, so `|Gᵢⱼ|² = (Sᵢⱼ² + Sⱼᵢ²) / 2`.
        """
        channel = np.ascontiguousarray(observation["channel"], dtype=_f)
        row_count, users, length = channel.shape
        self._steps += 1
        features = np.empty((row_count, len(self.features), users), dtype=_f)
        edges = np.empty((row_count, users, users), dtype=_f)
        _rotate_channels(channel, self._turned)
        np.matmul(channel, self._turned, out=self._products)
        _fill_edges(self._products, length // 2, edges, features)
        _fill_features(
            np.asarray(observation["average_rate"], dtype=_f),
            np.asarray(observation["progress"], dtype=_f),
            self._cell,
            self._steps,
            self._mean_level,
            features,
        )
        return Nodes(features, edges)

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """Search for the group with the largest Σ weight × rate."""
        config = self.config
        weights = np.maximum(1 + outputs[:, 0], 0.01)
        channel = as_complex(observation["channel"])
        beamformer, limit = config.beamformer, config.user_limit
        return search_greedy_groups(channel, weights, beamformer, limit, self.starts, self.swaps)


_LEVEL, _LUCK, _SHARE, _LOG_SHARE, _FIRST_PRODUCT = range(5)
_CROWDING = MuMimoGraph.features.index("crowding")


@kernel
def _rotate_channels(channel: Array, turned: Array) -> None:
    """The columns of `turned` become each user's (1 + j)·h, with its parts interleaved."""
    row_count, users, length = channel.shape
    for row in range(row_count):
        for m in range(0, length, 2):
            for k in range(users):
                re, im = channel[row, k, m], channel[row, k, m + 1]
                turned[row, m, k], turned[row, m + 1, k] = re - im, re + im


@kernel
def _fill_edges(products: Array, antennas: int, edges: Array, features: Array) -> None:
    """Correlations with columns that sum to 1, and the level and crowding that come with them."""
    row_count, users, _ = edges.shape
    inverse_norm, total = np.empty(users, dtype=_f), np.empty(users, dtype=_f)
    for row in range(row_count):
        for k in range(users):
            power = products[row, k, k]
            features[row, _LEVEL, k] = log(_f(1) + power)
            inverse_norm[k], total[k] = _f(1) / math.sqrt(power + _f(1e-30)), 0
        for j in range(users):
            sums, edge, scale_j = products[row], edges[row, j], inverse_norm[j] * _f(0.5**0.5)
            for i in range(users):  # Apart from the arithmetic, which can then be vectorised.
                edge[i] = sums[i, j]
            for i in range(users):
                scale = scale_j * inverse_norm[i] if i != j else _f(0)
                edge[i] = (sums[j, i] * scale) ** 2 + (edge[i] * scale) ** 2
                total[i] += edge[i]
        for k in range(users):
            features[row, _CROWDING, k] = log(total[k] * _f(antennas / users) + _f(0.1))
            total[k] = _f(1) / (total[k] + _f(1e-9))
        for j in range(users):
            edge = edges[row, j]
            for i in range(users):
                edge[i] *= total[i]


@kernel
def _fill_features(
    average_rate: Array, progress: Array, cell: Array, steps: int, average: Array, features: Array
) -> None:
    """All but the crowding. The levels are centred in place, and `average` takes them in."""
    row_count, users = average_rate.shape
    for row in range(row_count):
        out, rate, time = features[row], average_rate[row], _f(2) * progress[row, 0] - _f(1)
        mean_level = mean_rate = mean_square = _f(0)
        for k in range(users):
            mean_level += out[_LEVEL, k] / _f(users)
            mean_rate += (rate[k] + _f(1e-6)) / _f(users)
            mean_square += (rate[k] + _f(1e-6)) ** 2 / _f(users)
        unfairness = mean_square / mean_rate**2
        opening = mean_level / (mean_level + _f(steps - 1) * mean_rate / _f(2) + _f(1e-9))
        for k in range(users):
            level = out[_LEVEL, k]
            average[row, k] += (level - average[row, k]) / _f(steps)
            out[_LUCK, k] = _f(2) * log((level + _f(0.5)) / (average[row, k] + _f(0.5)))
            out[_LEVEL, k] = (level - mean_level) / _f(2)
        for k in range(users):
            x = (rate[k] + _f(1e-6)) / mean_rate
            out[_SHARE, k] = _f(2) * min(x / unfairness, _f(3)) - _f(2)
            out[_LOG_SHARE, k] = log(x + _f(0.1))
        sources = (_SHARE, _SHARE, _SHARE, _LUCK, _LEVEL)
        factors = (time, _f(2) * time**2 - _f(0.7), opening, time, opening)
        for index in range(len(sources)):
            source, product, factor = (
                out[sources[index]],
                out[_FIRST_PRODUCT + index],
                factors[index],
            )
            for k in range(users):
                product[k] = source[k] * factor
        common = (
            time,
            opening,
            log(unfairness),
            mean_level / _f(3) - _f(1.5),
            cell[0],
            cell[1],
        )
        for index in range(len(common)):
            for k in range(users):
                out[_CROWDING + 1 + index, k] = common[index]
