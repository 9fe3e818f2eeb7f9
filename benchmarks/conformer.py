"""Trains and measures the networks on tokens, for docs/results/scores.md.

Run `python -m benchmarks.conformer PART...`. Runs go to runs/conformer/ and resume, and each table
is written as a CSV file to docs/results/conformer/.
"""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import estimate_ratio, label_by_name, run_studies
from mumimo_agents.adapters import ObjectAgent
from mumimo_agents.neural.shipped import Pretrained
from mumimo_agents.runs.agent import TrainedRun
from mumimo_agents.runs.weights_file import read_weights
from mumimo_agents.scheme import Scheme
from mumimo_envs.arrays import Array, Arrays, as_complex, as_interleaved
from mumimo_eval import Result, evaluate
from mumimo_train.cli import main as mumimo_train

RAYLEIGH, DOPPLER, NEAR_FIELD = "RayleighMUMIMO-v0", "RayDopplerMUMIMO-v0", "NearFieldXLMIMO-v0"
RUNS = Path("runs/conformer")
Rows = Iterator[dict[str, Any]]

ON_RAYLEIGH = {
    "conformer-paper": "--algo a2c --policy conformer --preset paper --steps 153600",
    **{f"{name}-ppo": f"--algo ppo --policy {name}" for name in ("pointer", "cnn", "mlp")},
    "ia-conformer-ppo": "--algo ppo --policy ia-conformer --steps 153600",
    "ia-conformer-a2c": "--algo a2c --policy ia-conformer --steps 153600",
}


def _get_run_path(name: str, arguments: str) -> Path:
    mumimo_train([*arguments.split(), "--out", str(RUNS / name), "--resume"])
    return RUNS / name


def compute_ratio(result: Result, reference: Result) -> dict[str, float]:
    """The reward, and the ratio of mean rewards with its paired half-width by the delta method."""
    ratio = estimate_ratio(result.episodes["reward"], reference.episodes["reward"])
    numbers = (*result["reward"], *ratio)
    names = ("reward", "ci95", "over_first", "over_first_ci95")
    return dict(zip(names, np.round(numbers, 4), strict=True))


def _make_rows(env: str, agents: Mapping[str, Any], episodes: int, **options: Any) -> Rows:
    """A row for each agent on test episodes, against the first."""
    results: list[Result] = []
    for label, agent in agents.items():
        results.append(result := evaluate(env, agent, episodes=episodes, env_kwargs=options))
        where = {key: result.options.get(key, "") for key in ("beamformer", "num_users", "snr_db")}
        others = {m: round(result[m].mean, 3) for m in ("sum_rate", "fairness", "user_rate_p5")}
        yield {"env": env, **where, "agent": label, **compute_ratio(result, results[0]), **others}


def _read_progress(run: Path, checkpoint: str) -> dict[str, Any]:
    return read_weights(run / f"{checkpoint}.safetensors")[1]["progress"]


def _train_conformer(env: str, algo: str, seed: int, *settings: str) -> Path:
    flags = f"--algo {algo} --policy conformer --seed {seed} --set train.baselines=[]"
    name = "-".join([env, algo, *settings])
    return _get_run_path(f"{name}/seed-{seed}", " ".join([env, flags, *settings]))


class _WithoutDirections(ObjectAgent[Any]):
    """Shows an agent each user's true gain, along a direction that is drawn at random."""

    def act(self, observation: Arrays) -> Array:
        channel = as_complex(observation["channel"])
        noise = self.streams.complex_normal(*channel.shape[1:])
        noise *= (np.linalg.norm(channel, axis=2) / np.linalg.norm(noise, axis=2))[..., None]
        return super().act(observation | {"channel": as_interleaved(noise)})


def measure_defaults() -> Rows:
    """`conformer` on MU-MIMO with its defaults, and without the candidate rates or directions."""
    for env in (RAYLEIGH, DOPPLER):
        agents = label_by_name("pf", "jain-search", "conformer")
        agents["conformer, noise"] = _WithoutDirections(Pretrained("mu-mimo", "conformer"))
        runs = {
            f"{algo} seed {seed}": _train_conformer(env, algo, seed)
            for algo, seed in itertools.product(("ppo", "a2c"), range(3))
        }
        runs["ppo seed 0, no rates"] = _train_conformer(
            env, "ppo", 0, "policy.candidate_rates=false"
        )
        minutes = {}
        for label, run in runs.items():
            best, last = _read_progress(run, "best"), _read_progress(run, "last")
            agents[label], minutes[label] = run, round(last["cpu_seconds"] / 60, 1)
            agents[f"{label}, noise"] = _WithoutDirections(TrainedRun(str(run)))
            if best["steps"] != last["steps"]:
                agents[f"{label}, last"] = Scheme(run, {"checkpoint": "last"})
        for row in _make_rows(env, agents, 32):
            yield row | {"cpu_minutes": minutes.get(row["agent"], "")}


def measure_networks() -> Rows:
    """The other networks and the paper's settings on Rayleigh, beside the baselines."""
    baselines = label_by_name("pf", "pf-top-k", "random")
    runs = {name: _get_run_path(name, f"{RAYLEIGH} {flags}") for name, flags in ON_RAYLEIGH.items()}
    yield from _make_rows(RAYLEIGH, baselines | runs, 32)


if __name__ == "__main__":
    run_studies("conformer", __doc__, [measure_defaults, measure_networks])
