"""The pretrained node networks and their scores: `python -m benchmarks.learned PART...`.

train      Train each pretrained file into runs/learned/, where it resumes, and install it.
scenarios  Both networks against the heuristics in each standard scenario.
between    The same at random configurations from the ranges that both accept.
cells      `ia-conformer` and `pf` against `jain-search` under each MU-MIMO beamformer.
edges      The MU-MIMO weights `mu-mimo` of `gnn` at the edges of their range.
bare       What `mumimo-train ENV_ID` learns.

Each measurement is printed, and written to docs/results/learned/PART.csv.
"""

import argparse
import json
import math
import shutil
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pandas import read_csv

from benchmarks.tables import estimate_ratio, save_table
from mumimo_agents import Scheme
from mumimo_agents.neural import Task
from mumimo_agents.neural.policies.gnn import Gnn
from mumimo_agents.neural.shipped import Between, Pretrained, Range
from mumimo_agents.runs import read_description
from mumimo_envs.arrays import Array
from mumimo_envs.core.make import system_and_config
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_eval import compare
from mumimo_eval.cli import main as mumimo_eval
from mumimo_eval.commands.scenarios import DIRECTORY as SCENARIOS_DIRECTORY
from mumimo_eval.scoring.statistics import estimate_mean
from mumimo_eval.sweeps import read_sweep
from mumimo_train.cli import main as mumimo_train

RAYLEIGH, DOPPLER = "RayleighMUMIMO-v0", "RayDopplerMUMIMO-v0"
NEAR_FIELD, TRACKING = "NearFieldXLMIMO-v0", "NearFieldTracking-v0"
RUNS_DIRECTORY = Path("runs/learned")
NETWORKS = {name: name for name in ("gnn", "graph-conformer")}
SYSTEMS = {"near-field": NEAR_FIELD, "tracking": TRACKING, "mu-mimo": RAYLEIGH}
#: The heuristics with the networks' beam trainer, and the test episodes of a random configuration.
BASELINES = {
    NEAR_FIELD: (["staggered", "us-nfbt"], 96),
    TRACKING: (["kalman"], 32),
    **dict.fromkeys((RAYLEIGH, DOPPLER), (["jain-search"], 4)),
}
#: Each file's system, policy, name and preset. A teacher comes before the files distilled from it.
FILES = [
    ("mu-mimo", "gnn", "mu-mimo", "gnn-mixed"),
    ("mu-mimo", "gnn", "matched", "gnn-matched"),
    ("mu-mimo", "gnn", "nulling", "gnn-nulling"),
    ("near-field", "gnn", "mixed", "pretrained-near-field"),
    ("tracking", "gnn", "mixed", "pretrained-tracking"),
    *((system, "graph-conformer", "mixed", f"pretrained-{system}") for system in SYSTEMS),
]
DRAW_COUNT = 8
type Rows = Iterator[dict[str, Any]]


def train_files() -> None:
    """Install each run's best checkpoint in the package, and print its row of pretrained.csv."""
    for system, policy, name, preset in FILES:
        run = RUNS_DIRECTORY / f"{system}-{policy}-{name}"
        arguments = [SYSTEMS[system], "--policy", policy, "--preset", preset]
        mumimo_train([*arguments, "--out", str(run), "--resume"])
        shutil.copyfile(run / "best.safetensors", Pretrained(system, policy).get_path(name))
        progress = read_description(run)["progress"]
        print(name, *arguments, f"{progress['cpu_seconds'] / 60:.1f} CPU minutes")


def make_rows(
    env_id: str, options: Mapping[str, Any], rewards: Mapping[str, Array], heuristics: list[str]
) -> Rows:
    """Yield each agent's ratio to the best heuristic, with a paired interval (delta method)."""
    reference = max((rewards[name] for name in heuristics), key=np.mean)
    for label, values in rewards.items():
        numbers = np.round([*estimate_mean(values), *estimate_ratio(values, reference)], 4).tolist()
        row = {"env": env_id, "options": json.dumps(options), "episodes": len(values)}
        columns = ("agent", "reward", "ci95", "ratio", "ratio_ci95")
        yield row | dict(zip(columns, [label, *numbers], strict=True))


def compare_agents(
    env_id: str,
    heuristics: list[str],
    others: Mapping[str, Any],
    episodes: int,
    options: Mapping[str, Any],
    tune: bool | None = False,
) -> Rows:
    """Score the agents on test episodes. `tune=None` tunes where no stored values apply."""
    agents = {name: name for name in heuristics} | dict(others)
    results = compare(env_id, agents, episodes=episodes, env_kwargs=options, tune=tune).results
    rewards = {label: result.episodes["reward"] for label, result in results.items()}
    return make_rows(env_id, options, rewards, heuristics)


def measure_scenarios() -> Rows:
    """Run `mumimo-eval scenarios`. On near-field its 32 episodes cannot resolve 1%, so run more."""
    for env_id in (NEAR_FIELD, TRACKING, RAYLEIGH, DOPPLER):
        directory, (heuristics, episodes) = RUNS_DIRECTORY / env_id, BASELINES[env_id]
        flags = ["--agents", *NETWORKS, "--workers", "0", "--out", str(directory)]
        mumimo_eval(["scenarios", env_id, *flags])
        for path in sorted((SCENARIOS_DIRECTORY / "v1" / env_id).glob("*.toml")):
            scenario, options = path.stem.partition("-")[2], dict(read_sweep(path).set)
            if env_id == NEAR_FIELD:
                rows = compare_agents(env_id, heuristics, NETWORKS, 2 * episodes, options, None)
            else:
                table = read_csv(directory / scenario / "episodes.csv")
                agents = (*heuristics, *NETWORKS)
                rewards = {agent: table.reward[table.agent == agent].values for agent in agents}
                rows = make_rows(env_id, options, rewards, heuristics)
            yield from ({"scenario": scenario} | row for row in rows)


def draw_options(bounds: Range, generator: np.random.Generator) -> dict[str, Any]:
    """Draw a choice from each list, and an integer from each interval: log-uniform, except dB."""
    options = {}
    for key, values in bounds.items():
        if isinstance(values, list):
            options[key] = values[generator.integers(len(values))]
        elif isinstance(values, Between) and key.endswith("_db"):
            options[key] = int(generator.integers(int(values.low), int(values.high), endpoint=True))
        elif isinstance(values, Between):
            logarithms = math.log(values.low - 0.5), math.log(values.high + 0.5)
            options[key] = round(math.exp(generator.uniform(*logarithms)))
    return options


def measure_between() -> Rows:
    """The first range of `graph-conformer` is its widest, and `gnn` accepts it too."""
    for system, env_id in SYSTEMS.items():
        bounds = Pretrained(system, "graph-conformer").measured["mixed"][0]
        (heuristics, episodes), generator = BASELINES[env_id], np.random.default_rng(0)
        for _ in range(DRAW_COUNT):
            options = draw_options(bounds, generator)
            yield from compare_agents(env_id, heuristics, NETWORKS, episodes, options, None)


def measure_cells() -> Rows:
    """The default array, with 40 and 70 users."""
    agents = {name: name for name in ("ia-conformer", "pf")}
    for beamformer, env_id, users in product(BEAMFORMERS, (RAYLEIGH, DOPPLER), (40, 70)):
        options = {"beamformer": beamformer, "num_users": users}
        yield from compare_agents(env_id, ["jain-search"], agents, 16, options)


def measure_edges() -> Rows:
    """Each beamformer is measured on one channel, and the largest cell under only two."""
    channels = {"zf": DOPPLER, "mmse": RAYLEIGH, "mrc": RAYLEIGH, "analog-mrc": DOPPLER}
    edges = [
        ({"num_antennas": 4, "num_users": 8}, 24),
        ({"num_antennas": 4, "num_users": 8, "snr_db": -5}, 24),
        ({"num_antennas": 4, "num_users": 200}, 4),
        ({"num_antennas": 64, "num_users": 8}, 8),
        ({"snr_db": -5}, 6),
        ({"snr_db": 20}, 6),
        ({"horizon": 100}, 24),
        ({"num_antennas": 4, "num_users": 12, "horizon": 2000}, 8),
    ]
    largest = [({"num_antennas": 64, "num_users": 200}, 3)]
    agents = {"gnn": Scheme("gnn", {"weights": "mu-mimo"})}
    for (sizes, episodes), name in [*product(edges, channels), *product(largest, ("zf", "mrc"))]:
        options = {"beamformer": name, **sizes}
        yield from compare_agents(channels[name], ["jain-search"], agents, episodes, options)


def measure_bare() -> Rows:
    """Train three seeds, and score them beside the untrained network."""
    for env_id, options, heuristics, episodes in (
        (NEAR_FIELD, {}, ["staggered", "us-nfbt", "random"], 256),
        (NEAR_FIELD, {"snr_db": 5}, ["staggered", "us-nfbt", "random"], 256),
        (RAYLEIGH, {}, ["jain-search", "pf"], 16),
        (DOPPLER, {}, ["jain-search", "pf"], 16),
    ):
        settings = [f"{key}={value}" for key, value in options.items()]
        directory = RUNS_DIRECTORY / "_".join([env_id, *settings])
        flags = ["--seeds", "0", "1", "2", "--out", str(directory), "--resume"]
        mumimo_train([env_id, *flags, *(f"--set={setting}" for setting in settings)])
        agents: dict[str, Any] = {
            "untrained": Gnn(Task(system_and_config(env_id, options)[1])).agent()
        }
        agents |= {run.name: run for run in sorted(directory.glob("seed-*"))}
        yield from compare_agents(env_id, heuristics, agents, episodes, options)


def main() -> None:
    """Run the named parts, in order."""
    parts = {
        "train": train_files,
        "scenarios": measure_scenarios,
        "between": measure_between,
        "cells": measure_cells,
        "edges": measure_edges,
        "bare": measure_bare,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learned", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        if rows := parts[name]():
            save_table(f"learned/{name}.csv", rows)


if __name__ == "__main__":
    main()
