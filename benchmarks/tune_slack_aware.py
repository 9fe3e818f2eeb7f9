"""Tune the coefficients of `slack-aware` on validation episodes, and rewrite its file.

Run it as `python -m benchmarks.tune_slack_aware --env ID`. It starts from the coefficients in that
id's file, and moves only those. The method is that of `mumimo-train --algo es`, on `gnn`'s mix.
On TrafficMUMIMO-v0 stored networks correct that very file, so write elsewhere with `--out`.
"""

import argparse
import time
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from mumimo_agents.systems.traffic.features import TrafficFeatures
from mumimo_agents.systems.traffic.graph import TERM_SCALES
from mumimo_agents.systems.traffic.slack_aware import (
    Rule,
    compute_terms,
    get_rule_path,
    load_rule,
    make_rule_matrix,
)
from mumimo_envs.arrays import Array
from mumimo_envs.core.make import make_cell_batch, system_and_config
from mumimo_eval.runtime.files import write_json

PAIRS = 16
PRESETS = {
    "TrafficMUMIMO-v0": "traffic-mixed",
    "TrafficMUMIMO-v1": "traffic-v1-mixed",
    "MultiCellMUMIMO-v0": "multi-cell-mixed",
}


def measure_losses(batch: Any, matrices: Array, seeds: list[int]) -> Array:
    """Each episode's mean loss in bit/s/Hz, with its own coefficients in all its cells."""
    cell_count = batch.config.num_cells
    matrices, seeds = matrices.repeat(cell_count, axis=0), np.repeat(seeds, cell_count).tolist()
    observation, _ = batch.reset(seed=seeds, options={"split": "validation"})
    traffic_features, losses = TrafficFeatures(batch.config, len(seeds)), np.zeros(len(seeds))
    for _ in range(batch.config.horizon):
        action = traffic_features.act(compute_terms(matrices, traffic_features.read(observation)))
        observation, reward, *_ = batch.step(action.reshape(len(seeds), -1))
        losses -= reward / batch.config.horizon
    return losses.reshape(-1, cell_count).mean(axis=1)


def tune(env_id: str, rule: Rule, generations: int, rate: float, noise: float, seed: int) -> Rule:
    """Antithetic pairs with momentum. The result is the mean of the last third of the steps."""
    preset_path = resources.files("mumimo_train.presets") / f"{PRESETS[env_id]}.toml"
    preset = tomllib.loads(preset_path.read_text())
    mix = [{"horizon": preset["train"].get("horizon")} | member for member in preset["mix"]]
    row_count = 2 * PAIRS * system_and_config(env_id, {})[1].num_cells
    batches = [make_cell_batch(env_id, row_count, options) for options in mix]
    coefficients = [(term, feature) for term in rule for feature in rule[term]]
    # One matrix for each coefficient, which moves it by its term's usual step.
    units = np.array([make_rule_matrix({term: {name: 1}}) for term, name in coefficients])
    matrix, moves, rng = make_rule_matrix(rule), units * TERM_SCALES, np.random.default_rng(seed)
    momentum, path, recent = np.zeros(len(coefficients)), [], []
    for generation in range(generations):
        perturbations = rng.standard_normal((PAIRS, len(coefficients)))
        population = matrix + noise * np.tensordot(
            np.concatenate([perturbations, -perturbations]), moves, 1
        )
        seeds = rng.integers(1, 2**62, PAIRS).tolist() * 2
        lost = measure_losses(batches[generation % len(mix)], population.astype(np.float32), seeds)
        better = lost[PAIRS:] - lost[:PAIRS]
        momentum += 0.3 * (
            better @ perturbations / PAIRS / (np.sqrt(np.mean(better**2)) or 1) - momentum
        )
        step = rate * (1 - 0.9 * generation / generations) * momentum
        matrix = matrix + np.tensordot(step, moves, 1)
        path.append(matrix)
        recent.append(lost.mean())
        if len(recent) == len(mix):
            print(
                f"{generation + 1:4} {time.process_time():5.0f} s", np.round(recent, 3), flush=True
            )
            recent.clear()
    mean = np.mean(path[2 * generations // 3 :], axis=0)
    tuned: dict[str, dict[str, float]] = {term: {} for term in rule}
    for (term, feature), unit in zip(coefficients, units, strict=True):
        tuned[term][feature] = round(float((mean * unit).sum()), 3)
    return tuned


def main() -> None:
    """Tune, and write the file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=PRESETS, default="TrafficMUMIMO-v1")
    parser.add_argument("--generations", type=int, default=304, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=0.12, help="default: %(default)s")
    parser.add_argument("--noise", type=float, default=0.15, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--out", type=Path, help="default: the package's file")
    arguments = parser.parse_args()
    rule_path = get_rule_path(system_and_config(arguments.env, {})[1])
    settings = (arguments.generations, arguments.rate, arguments.noise, arguments.seed)
    output_path = arguments.out or rule_path
    write_json(output_path, tune(arguments.env, load_rule(rule_path), *settings))
    print(f"Wrote {output_path}.")


if __name__ == "__main__":
    main()
