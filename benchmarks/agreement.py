"""Measures our scores beside those of an independent plain implementation of the same equations.

Run it as `python -m benchmarks.agreement`. It writes docs/results/agreement.csv.
"""

import argparse
import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.tables import save_table
from mumimo_agents import Scheme
from mumimo_eval import Result, evaluate
from mumimo_eval.scoring.statistics import estimate_mean
from tests.reference import mu_mimo as plain_mu_mimo
from tests.reference import near_field as plain_near_field

NEAR_FIELD, RAYLEIGH, RAY_DOPPLER = "NearFieldXLMIMO-v0", "RayleighMUMIMO-v0", "RayDopplerMUMIMO-v0"
Settings = tuple[tuple[str, Any], ...]


class Run(NamedTuple):
    env_id: str
    agent: str
    group_size: int | None = None
    options: Settings = ()
    alpha: float | None = None

    def __str__(self) -> str:
        size = f", {self.group_size} users" if self.group_size and self.env_id != NEAR_FIELD else ""
        return self.agent + size + "".join(f", {k}={v}" for k, v in self.options)


class Expected(NamedTuple):
    """The other implementation's figures for one run, as it printed them."""

    run: Run
    reward: str
    half_width: float | None = None  #: Of the reward's 95% interval, where that is known.
    sum_rate: str | None = None
    fairness: str | None = None


#: Behind each near-field figure. Assumed for the four MU-MIMO figures that have no interval.
THEIR_EPISODES = 60

# Mean reward at −5, 5 and 20 dB.
NEAR_FIELD_REWARDS: dict[Settings, dict[str, str]] = {
    (): {"us-nfbt": "1.8 11.9 49.7", "tpbt": "4.6 21.8 43.9", "icsig": "8.0 28.0 49.4"},
    (("battery_j", None),): {"us-nfbt": "10.2 24.3 50.0", "tpbt": "12.1 24.9 43.9"},
    (("precoder", "none"),): {
        "us-nfbt": "8.1 27.0 53.5",
        "tpbt": "8.8 32.1 47.0",
        "icsig": "19.8 37.5 51.2",
    },
}


def near_field(agent: str, *options: tuple[str, Any]) -> Run:
    return Run(NEAR_FIELD, agent, None if agent == "icsig" else 5, options)


def list_expectations() -> Iterator[Expected]:
    for options, by_agent in NEAR_FIELD_REWARDS.items():
        for agent, rewards in by_agent.items():
            for snr_db, reward in zip((-5, 5, 20), rewards.split(), strict=True):
                yield Expected(near_field(agent, *options, ("snr_db", snr_db)), reward)
    yield Expected(near_field("us-nfbt", ("num_clusters", 3)), "41.7", 0.7)
    yield Expected(near_field("tpbt", ("num_clusters", 3)), "40.3", 0.3)

    mrc, analog = (("beamformer", "mrc"),), (("beamformer", "analog-mrc"),)
    yield Expected(Run(RAYLEIGH, "random", 12), "60.9", 0.6, "72.3", "0.87")
    yield Expected(Run(RAYLEIGH, "greedy"), "90", 2, "137", "0.69")
    yield Expected(Run(RAYLEIGH, "pf"), "111", 2, "125", "0.91")
    yield Expected(Run(RAYLEIGH, "pf", None, mrc), "17.3", 0.1, "18.5", "0.96")
    yield Expected(Run(RAYLEIGH, "pf", None, analog), "15.0", 0.1, "16.1", "0.96")
    yield Expected(Run(RAYLEIGH, "pf-top-k", 12), "99.7", 0.9)
    yield Expected(Run(RAYLEIGH, "sus", 16, alpha=0.95), "84")
    yield Expected(Run(RAY_DOPPLER, "random", 12), "39.9", 1.2, "54.3", "0.75")
    yield Expected(Run(RAY_DOPPLER, "greedy"), "82", 3, "132", "0.65")
    yield Expected(Run(RAY_DOPPLER, "pf"), "97", 4, "120", "0.83")
    yield Expected(Run(RAY_DOPPLER, "pf", None, mrc), "24.2", 0.2, "26.3", "0.94")
    yield Expected(Run(RAY_DOPPLER, "pf", None, analog), "20.7", 0.2, "22.4", "0.95")
    yield Expected(Run(RAY_DOPPLER, "pf-top-k", 6), "57")
    yield Expected(Run(RAY_DOPPLER, "pf-top-k", 12), "5")
    yield Expected(Run(RAY_DOPPLER, "sus", 16, alpha=0.85), "72")


@cache
def measure(run: Run, episodes: int) -> Result:
    parameters = {"group_size": run.group_size, "alpha": run.alpha}
    agent = Scheme(run.agent, {name: value for name, value in parameters.items() if value})
    return evaluate(run.env_id, agent, episodes=episodes, env_kwargs=dict(run.options))


def distance(expected: Expected, result: Result, metric: str) -> float:
    """Ours less theirs, over the combined standard error of the two means and of their rounding.

    Their episodes are taken to vary as ours do, and a reward's interval tells how many there were.
    """
    figure, samples = getattr(expected, metric), result.episodes[metric]
    theirs: float = THEIR_EPISODES
    if expected.half_width:
        theirs = (1.96 * result.episodes["reward"].std(ddof=1) / expected.half_width) ** 2
    last_digit = 10.0 ** -len(figure.partition(".")[2])
    variance = samples.var(ddof=1) * (1 / len(samples) + 1 / theirs) + last_digit**2 / 12
    return float(samples.mean() - float(figure)) / math.sqrt(variance)


def measure_agreement(episodes: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each of the other implementation's figures."""
    for expected in list_expectations():
        result = measure(expected.run, episodes)
        for metric in ("reward", "sum_rate", "fairness"):
            if figure := getattr(expected, metric):
                half_width = expected.half_width if metric == "reward" else None
                mean, ci95 = np.round(result[metric], 3 if metric == "fairness" else 2)
                yield (
                    {"env": expected.run.env_id, "run": str(expected.run), "metric": metric}
                    | {"independent": figure, "independent_ci95": half_width, "mean": mean}
                    | {"ci95": ci95, "distance": round(distance(expected, result, metric), 1)}
                )


class PlainRayleigh:
    """The tests' plain Rayleigh channels, as a channel source."""

    def reset(self, config: Any, streams: Any) -> None:
        self.rows = [
            plain_mu_mimo.generate_rayleigh_channels(r, config.horizon) for r in streams.generators
        ]

    def next(self) -> Any:
        return np.array([next(row) for row in self.rows])


def compute_reference_reward(rng: np.random.Generator, codebook: Any, blocks: int = 15) -> float:
    """One drop with no precoder, in the tests' plain version.

    Nine users have distinct angles, so the clique is the five strongest. At 20 dB no battery runs
    out and nothing is learnt, so a few blocks have the mean of a whole episode.
    """
    plain = plain_near_field
    settings = plain.Settings(beam_training="full-csi", precoder="none")
    paths, _ = plain.drop(rng, settings)
    episode = plain.Episode(
        settings, codebook, lambda u, c: plain.draw_complex_normal(rng, len(u), len(c))
    )
    total = 0.0
    for _ in range(blocks):
        episode.begin(plain.fade(rng, paths))
        strongest = np.argsort(-np.linalg.norm(episode.estimate, axis=1))[:5]
        total += episode.serve(np.sort(strongest))[2].sum()
    return total / blocks


def print_recheck() -> None:
    """A third opinion on the two figures that are furthest away."""
    greedy = evaluate(RAYLEIGH, "greedy", episodes=384, env_kwargs={"channel_model": PlainRayleigh})
    print(
        f"Fairness of greedy on 384 episodes of plain Rayleigh channels: {greedy['fairness']:.3f}"
    )
    rng, codebook = np.random.default_rng(0), plain_near_field.make_polar_codebook(256, 0.003)
    rewards = [compute_reference_reward(rng, codebook) for _ in range(500)]
    print(f"Reward of plain icsig with no precoder on 500 drops: {estimate_mean(rewards):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=192, help="default: %(default)s")
    parser.add_argument("--recheck", action="store_true", help=print_recheck.__doc__)
    arguments = parser.parse_args()
    if arguments.recheck:
        print_recheck()
    else:
        save_table("agreement.csv", measure_agreement(arguments.episodes))


if __name__ == "__main__":
    main()
