"""Regret against an oracle that knows the true statistics, and never changes users or beams."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pandas import DataFrame, concat
from scipy.optimize import linear_sum_assignment

from mumimo_envs.arrays import Array, power
from mumimo_envs.core.make import make_batch, system_and_config
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.near_field.beam_training import Beams, BeamTrainer, Probe
from mumimo_envs.near_field.channel import ScatteringClusters
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.precoding import compute_downlink_rates
from mumimo_eval.reports.plotting import draw_band, make_style, open_figure
from mumimo_eval.runtime.files import write_frame
from mumimo_eval.scoring.scores import ScoredPoint
from mumimo_eval.scoring.statistics import estimate_means
from mumimo_eval.sweeps import Sweep
from mumimo_eval.sweeps.figures import format_caption

ORACLE = "fixed oracle"
_FADING_DRAWS = 256
_WINDOW = 10
_COLUMNS = ("agent", "block", "rate", "rate_ci95", "regret", "regret_ci95")


class FixedBeams(BeamTrainer):
    """Serves given (rows, users) codewords. One pilot on each gives the precoder its estimate."""

    def __init__(self, codewords: Array) -> None:
        self._codewords = codewords

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Probe j is user j's codeword, so the measurements are the effective channel."""
        return Beams(self._codewords, probe(self._codewords).values)


def get_true_responses(config: NearFieldConfig, episode: Episode) -> Array:
    """(users, paths, codewords): each path's hᴴd in this episode, over the noise amplitude."""
    paths = ScatteringClusters().drop(config, episode.generator("channel")).paths
    return paths.conj() @ config.codebook.T * config.snr**0.5


def find_best_fixed_choice(config: NearFieldConfig, episode: Episode) -> Array:
    """(users,) codewords, with −1 for those left out.

    Each user gets its own codeword of highest mean gain dᴴRd. Every group within the limit is
    then tried, on fading and pilot noise that are not the episode's, so there is no hindsight.
    """
    responses, users = get_true_responses(config, episode), config.num_users
    _, strongest = linear_sum_assignment(power(responses).sum(axis=1), maximize=True)
    draws = Streams.of([episode], "regret")
    gains = draws.complex_normal(_FADING_DRAWS, *responses.shape[:2])[0]
    effective = np.einsum("dkp,kpj->dkj", gains, responses[:, :, strongest]).astype(np.complex64)
    estimate = effective + draws.complex_normal(*effective.shape)[0]

    def make_choice(group: Sequence[int]) -> Array:
        return np.where(np.isin(np.arange(users), group), strongest, -1)

    def compute_mean_rate(group: Sequence[int]) -> float:
        codewords = np.tile(make_choice(group), (_FADING_DRAWS, 1))
        rates = compute_downlink_rates(
            effective, estimate, codewords, config.codebook, config.precoder
        )
        return float(rates.sum(axis=1).mean() * (1 - len(group) / config.block_symbols))

    sizes = range(1, config.user_limit + 1)
    groups = (group for size in sizes for group in itertools.combinations(range(users), size))
    return make_choice(max(groups, key=compute_mean_rate))


def measure_oracle_rewards(sweep: Sweep) -> Array:
    """(episodes, horizon): what the fixed choice earns in the simulator, on the same episodes."""
    config: NearFieldConfig = system_and_config(sweep.env[0], sweep.set)[1]
    episodes = [Episode(sweep.seed, sweep.split, index) for index in range(sweep.episodes)]
    codewords = np.array([find_best_fixed_choice(config, episode) for episode in episodes])
    options = sweep.set | {"beam_training": FixedBeams(codewords)}
    env = make_batch(sweep.env[0], len(episodes), options)
    names = {"split": sweep.split, "episode": list(range(len(episodes)))}
    env.reset(seed=[sweep.seed] * len(episodes), options=names)
    return np.array([env.step(codewords >= 0)[1] for _ in range(config.horizon)]).T


def save_regret(directory: Path, sweep: Sweep, points: Sequence[ScoredPoint]) -> None:
    """Each agent's rate and cumulative regret, in windows of ten blocks."""
    oracle = measure_oracle_rewards(sweep)
    rewards = {point.label: point.scores[None].step_rewards for point in points} | {ORACLE: oracle}
    ends = np.arange(_WINDOW, oracle.shape[1] + 1, _WINDOW)
    stem, rows = directory / "near-field-regret", []
    title = "Regret against the best fixed users and codewords for the true statistics"
    with open_figure(stem, 2, 2, title, format_caption(sweep, points, {})) as (left, right):
        for index, (label, values) in enumerate(rewards.items()):
            look = make_style(index, markers=False)
            if label == ORACLE:
                look |= {"color": "#555555", "linestyle": "--"}
            rate = estimate_means(
                values[:, : ends[-1]].reshape(len(values), -1, _WINDOW).mean(axis=2)
            )
            regret = estimate_means(np.cumsum(oracle - values, axis=1)[:, ends - 1])
            draw_band(left, ends, *rate, label=label, **look)
            draw_band(right, ends, *regret, **look)
            columns = zip(_COLUMNS, (label, ends, *rate, *regret), strict=True)
            rows.append(DataFrame(dict(columns)))
        left.set(xlabel="block", ylabel=f"sum rate in the last {_WINDOW} blocks (bit/s/Hz)")
        right.set(xlabel="block", ylabel="cumulative regret (bit/s/Hz × blocks)")
    write_frame(stem.with_suffix(".csv"), concat(rows), "nan", digits=6)
