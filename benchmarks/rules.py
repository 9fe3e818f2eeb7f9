"""Measure the MU-MIMO heuristics into docs/results/heuristics/: `python -m benchmarks.rules`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from benchmarks.tables import estimate_ratio, save_table
from mumimo_agents import Scheme, WeightedSearch
from mumimo_agents.classical.weights import compute_fading_weights
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_eval import evaluate

CHANNELS = {"Rayleigh": "RayleighMUMIMO-v0", "Ray-Doppler": "RayDopplerMUMIMO-v0"}


class FadingOnly(WeightedSearch):
    """The fading weights on the observed average rates, with a cap of 1 and no memory."""

    def weights(self, observation: Arrays) -> Array:
        return compute_fading_weights(observation["average_rate"], observation["progress"])


def measure_rewards(channel: str, beamformer: str, agent: Any, episodes: int, split: str) -> Array:
    options = {"beamformer": beamformer}
    result = evaluate(CHANNELS[channel], agent, episodes=episodes, split=split, env_kwargs=options)
    return result.episodes["reward"]


def measure_ratios(
    agents: Mapping[str, Any], reference: str, beamformers: Sequence[str], *scored: Any
) -> Iterator[dict[str, Any]]:
    """Yield each agent's reward over that of `reference`. `scored` is the episodes and split."""
    for beamformer, channel in product(beamformers, CHANNELS):
        baseline = measure_rewards(channel, beamformer, reference, *scored)
        for label, agent in agents.items():
            rewards = measure_rewards(channel, beamformer, agent, *scored)
            ratio, half_width = estimate_ratio(rewards, baseline)
            row = {"beamformer": beamformer, "channel": channel, "agent": label}
            yield row | {"ratio": f"{ratio:.3f}", "ratio_ci95": f"{half_width:.3f}"}


def main() -> None:
    """Compare the heuristics with `pf`, and variants of `jain-search` with its defaults."""
    names = ("jain-search", "pf-search", "jain-greedy", "pf-top-k", "sus")
    rows = measure_ratios({name: name for name in names}, "pf", BEAMFORMERS, 32, "test")
    save_table("heuristics/ratios.csv", rows)
    variants: dict[str, Any] = {
        f"starts={starts}" + ("" if swaps else ", no swaps"): Scheme(
            "jain-search", {"starts": starts, "swaps": swaps}
        )
        for starts, swaps in [(1, False), (40, False), *product((1, 2, 4, 8, 16, 32, 40), [True])]
    }
    variants["Fading weights alone"] = FadingOnly
    variants["Weights that do not fade"] = Scheme("jain-greedy", {"starts": None, "swaps": True})
    rows = measure_ratios(variants, "jain-search", ("zf", "mrc"), 8, "validation")
    save_table("heuristics/search.csv", rows)


if __name__ == "__main__":
    main()
