"""Trains encoders under each algorithm with the default settings: `python -m benchmarks.networks`.

Runs go to runs/networks/, where they resume, and the table to docs/results/learned/algorithms.csv.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.tables import save_table
from mumimo_agents.runs import is_finished, read_description
from mumimo_eval import Result, evaluate
from mumimo_train import train

RUNS = Path("runs/networks")
GUIDE = Path(__file__).parents[1] / "docs" / "guides" / "training.md"
#: The best heuristic with the same beam trainer, and the count of test episodes.
BASELINES = {
    "RayleighMUMIMO-v0": ("jain-search", 16),
    "RayDopplerMUMIMO-v0": ("jain-search", 16),
    "NearFieldXLMIMO-v0": ("staggered", 128),
    "NearFieldTracking-v0": ("kalman", 64),
}
OWN = "my_network:MyNetwork"
#: The policy, the algorithm, the count of seeds, and the environments.
CASES = [
    ("graph-conformer", "ppo", 3, [*BASELINES]),
    ("graph-conformer", "a2c", 3, [*BASELINES][:3]),
    ("gnn", "sac", 3, [*BASELINES][:3]),
    (OWN, "ppo", 1, ["RayDopplerMUMIMO-v0"]),
]


def write_manual_network() -> None:
    """Save the training guide's network where `OWN` finds it."""
    RUNS.mkdir(parents=True, exist_ok=True)
    code = re.search(r"# my_network.py\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    assert code is not None
    (RUNS / "my_network.py").write_text(code[1], "utf-8")
    sys.path.append(str(RUNS))


def measure_case(
    env: str, policy: str, algo: str, seed_count: int, reference: Result
) -> list[dict[str, Any]]:
    """Train a run for each seed, and return a row for each, with its ratio to `reference`."""
    label, scale = policy.rpartition(":")[2], reference["reward"].mean
    rows, shares, minutes = [], [], []
    for seed in range(seed_count):
        run = RUNS / f"{env}_{label}_{algo}_{seed}"
        if not is_finished(run):
            train(env, algo, policy, run, seed=seed, resume=True, baselines=())
        best, last = (
            evaluate(env, run, episodes=BASELINES[env][1], agent_kwargs=keywords)
            for keywords in ({"policy": policy, "checkpoint": c} for c in ("best", "last"))
        )
        lead = best.minus(reference)["reward"]
        rows.append(
            {"env": env, "policy": label, "algo": algo, "seed": seed}
            | {"reward": f"{best['reward'].mean:.1f}", "ratio": f"{1 + lead.mean / scale:.3f}"}
            | {"ratio_ci95": f"{lead.half_width / scale:.3f}"}
        )
        shares.append(last["reward"].mean / best["reward"].mean)
        minutes.append(read_description(run)["progress"]["cpu_seconds"] / 60)
    worst = {"min_last_over_best": f"{min(shares):.3f}", "max_cpu_minutes": f"{max(minutes):.1f}"}
    return [row | worst for row in rows]


def measure_cases() -> Iterator[dict[str, Any]]:
    """Yield the rows of every environment and case."""
    for env, (heuristic, episodes) in BASELINES.items():
        reference = evaluate(env, heuristic, episodes=episodes)
        for policy, algo, seed_count, envs in CASES:
            if env in envs:
                yield from measure_case(env, policy, algo, seed_count, reference)


if __name__ == "__main__":
    write_manual_network()
    save_table("learned/algorithms.csv", measure_cases())
