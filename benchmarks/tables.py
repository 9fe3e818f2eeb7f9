"""Saving a measurement where `python docs/generate.py` reads it."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_eval import evaluate
from mumimo_eval.runtime.files import write_csv
from mumimo_eval.scoring.statistics import Interval, estimate_mean

RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"
TRAFFIC_METRICS = ("lost_share", "satisfied_share", "delay_ms", "block_errors")
type Rows = Iterator[dict[str, Any]]


def label_by_name(*names: str) -> dict[str, Any]:
    """Return built-in agents under their own names."""
    return {name: name for name in names}


def estimate_ratio(values: Array, reference: Array) -> Interval:
    """The ratio of two paired means, with a 95% interval by the delta method. NaN if over 0."""
    scale = reference.mean() or float("nan")
    ratio = values.mean() / scale
    return Interval(ratio, estimate_mean(values - ratio * reference).half_width / scale)


def score_losses(
    env_id: str, agents: Mapping[str, Any], episodes: int, case: Any, **options: Any
) -> Rows:
    """Yield each agent's traffic metrics, and its loss over that of the first."""
    reference = None
    for label, agent in agents.items():
        scores = evaluate(env_id, agent, episodes=episodes, env_kwargs=options).episodes
        reference = scores["lost_share"] if reference is None else reference
        intervals = {metric: estimate_mean(scores[metric]) for metric in TRAFFIC_METRICS}
        intervals["ratio"] = estimate_ratio(scores["lost_share"], reference)
        row = {"case": case, "agent": label}
        for name, interval in intervals.items():
            row[name], row[f"{name}_ci95"] = np.round(interval, 5).tolist()
        yield row


def save_table(name: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Print each row as it is measured, and then write the CSV file docs/results/`name`."""
    measured = []
    for row in rows:
        print(*row.values(), sep=", ", flush=True)
        measured.append(row)
    write_csv(RESULTS_DIRECTORY / name, measured)


def run_studies(
    directory: str, description: str, studies: Iterable[Callable[[], Iterable[Mapping[str, Any]]]]
) -> None:
    """Run the `measure_NAME` functions that the command line names, into `directory`/NAME.csv."""
    by_name = {study.__name__.removeprefix("measure_"): study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", choices=by_name, help="default: all")
    for name in parser.parse_args().studies or by_name:
        save_table(f"{directory}/{name}.csv", by_name[name]())
