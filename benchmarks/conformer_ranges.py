"""Measures where the pretrained `conformer` and `ia-conformer` are good.

Run `python -m benchmarks.conformer_ranges`. It measures the points that ranges.csv lacks, on
validation episodes. Delete that file to measure them all again.
"""

import csv
import itertools
import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks.conformer import DOPPLER, NEAR_FIELD, RAYLEIGH, compute_ratio
from benchmarks.tables import RESULTS_DIRECTORY
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_eval import evaluate
from mumimo_eval.runtime.files import write_csv

EPISODES = 4


class Point(NamedTuple):
    """One set of weights on one configuration."""

    agent: str
    weights: str
    env: str
    options: dict[str, Any]


def _make_grid(**values: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def _list_cell_points() -> Iterator[Point]:
    """`pf` starts slowly, so short episodes flatter a network: most points have all 600 steps."""
    for env, weights in ((RAYLEIGH, "rayleigh"), (DOPPLER, "ray-doppler")):
        sizes = _make_grid(num_users=(30, 70), snr_db=(-5, 20))
        for options in [*sizes, {"num_users": 12}, {"num_users": 20}, {"horizon": 50}]:
            yield Point("conformer", weights, env, options)
        for beamformer in BEAMFORMERS:
            antennas = (8, 16, 32) if beamformer.endswith("mrc") else (8, 32)
            sizes = _make_grid(num_antennas=antennas, num_users=(20, 70), snr_db=(-5, 20))
            for options in [*sizes, {"num_antennas": 4}, {"horizon": 50}]:
                yield Point("ia-conformer", beamformer, env, {"beamformer": beamformer, **options})


def _list_array_points() -> Iterator[Point]:
    for options in [
        *_make_grid(num_users=(6, 9, 14), snr_db=(-5, 5, 20)),
        *_make_grid(kl_exploration=(0,), kl_keep_ratio=(0.1, 0.5), snr_db=(5, 20)),
        *_make_grid(horizon=(50, 500), snr_db=(5, 20)),
    ]:
        yield Point("conformer", "near-field", NEAR_FIELD, options)
    sizes = _make_grid(num_antennas=(128, 256), num_users=(6, 14), snr_db=(-5, 20))
    for options in [*sizes, {"horizon": 50}, {"horizon": 500}]:
        yield Point("ia-conformer", "near-field", NEAR_FIELD, options)


def _get_baselines(point: Point) -> tuple[str, ...]:
    if point.env != NEAR_FIELD:
        return ("pf",)
    return ("ea-ucb", "random") if point.agent == "conformer" else ("opportunistic",)


def measure(point: Point) -> dict[str, Any]:
    """The weights' mean reward over that of the best of their baselines."""
    score = partial(
        evaluate, point.env, episodes=EPISODES, split="validation", env_kwargs=point.options
    )
    baselines = {name: score(name) for name in _get_baselines(point)}
    best = max(baselines, key=lambda name: baselines[name]["reward"].mean)
    result = score(point.agent, agent_kwargs={"weights": point.weights})
    blind = score("random")["reward"].mean
    return {
        "rival": best,
        **compute_ratio(result, baselines[best]),
        "random_reward": round(blind, 4),
    }


def main() -> None:
    """Save the table after every point."""
    path = RESULTS_DIRECTORY / "conformer" / "ranges.csv"
    rows: list[Any] = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    for point in (*_list_cell_points(), *_list_array_points()):
        names = point._asdict() | {"options": json.dumps(point.options)}
        if not any(names.items() <= row.items() for row in rows):
            rows.append(names | measure(point))
            write_csv(path, rows)


if __name__ == "__main__":
    main()
