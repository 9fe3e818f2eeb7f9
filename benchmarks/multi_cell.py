"""Scores and checks on many cells, for docs/results/multi-cell.md.

Run it as `python -m benchmarks.multi_cell STUDY ...`. Each study writes the CSV file of its name.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks.tables import Rows, label_by_name, run_studies, score_losses
from benchmarks.traffic import PLAIN_SEARCH
from mumimo_agents import Scheme
from mumimo_agents.systems.traffic.slack_aware import get_rule_path, load_rule
from mumimo_envs.arrays import Array
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.streams import CellEpisode, Episode, Streams
from mumimo_envs.traffic.multi_cell.channel import NetworkRays
from mumimo_envs.traffic.multi_cell.interference import NetworkChannels
from mumimo_envs.traffic.multi_cell.simulator import MultiCellSimulator
from mumimo_envs.traffic.multi_cell.system import MULTI_CELL
from mumimo_eval import evaluate
from mumimo_train.cli import main as mumimo_train

ENV = "MultiCellMUMIMO-v0"
score_agents = partial(score_losses, ENV)
#: An independent simulator's SINR percentiles 5, 50 and 95 in dB, by number of sites.
INDEPENDENT_SINRS = {3: "−1.6, 5.2, 20.5", 19: "−4.1, 2.4, 16.7"}
WEIGHTED = {"rate_exponent": 1, "skip_factor": 1}
#: Its variants of `edf`, and their losses with one standard error.
INDEPENDENT_LOSSES: dict[str, tuple[dict[str, Any], str]] = {
    "`edf`": ({}, "0.088 ± 0.007"),
    "Skipping, and a weight of 1/rate": (WEIGHTED, "0.065 ± 0.005"),
    "An early backoff of −3 dB too": (
        WEIGHTED | {"early_backoff_db": -3, "early_slots": 4},
        "0.055 ± 0.004",
    ),
}


def measure_transfer() -> Rows:
    """Each layout, with `gnn` as pretrained, and as trained here on its own cell's reward."""
    directory = "runs/multi-cell/weight-0"
    arguments = "--policy gnn --preset multi-cell-mixed --set train.neighbour_weight=0 --resume"
    mumimo_train([ENV, "--out", directory, *arguments.split()])
    first_stage = load_rule(get_rule_path(system_and_config(ENV, {})[1], "start"))
    agents = label_by_name("slack-aware", "gnn", "edf") | {
        "selfish gnn": Scheme(directory, {"checkpoint": "last"}),
        "first stage": Scheme("slack-aware", {"rule": first_stage}),
    }
    for site_count, episodes in {3: 64, 7: 24, 19: 8}.items():
        yield from score_agents(agents, episodes, site_count, num_sites=site_count, horizon=700)


def measure_geometry() -> Rows:
    """The SINRs of about 20,000 users, with every cell at full power and no beams."""
    for site_count, expected in INDEPENDENT_SINRS.items():
        config = system_and_config(ENV, {"num_sites": site_count})[1]
        episodes = [Episode(0, "test", index) for index in range(840 // site_count)]
        snrs = NetworkRays().drop_users(config, Streams.of(episodes, "channel")).snrs
        sinrs_db = 10 * np.log10(snrs.max(axis=2) / (1 + snrs.sum(axis=2) - snrs.max(axis=2)))
        percentiles = {f"p{rank}": np.percentile(sinrs_db, rank).round(2) for rank in (5, 50, 95)}
        yield {"sites": site_count, **percentiles, "other": expected}


def measure_independent() -> Rows:
    """Variants of an untuned `edf`, beside an independent simulator."""
    for case, (parameters, expected) in INDEPENDENT_LOSSES.items():
        agents = {"edf": Scheme("edf", PLAIN_SEARCH | parameters)}
        yield next(score_agents(agents, 96, case, horizon=700)) | {"other": expected}


def compute_sinr_errors(site_count: int, counts: tuple[int, ...]) -> dict[int, Array]:
    """By `exact_interferers`: each SINR that `edf` gets, less the exact one, in dB."""
    errors_db: dict[int, list[Array]] = {count: [] for count in counts}

    class Comparing(MultiCellSimulator):
        def start(self, episodes: list[CellEpisode]) -> None:
            super().start(episodes)
            self.approximations = {count: NetworkChannels(NetworkRays()) for count in counts}
            for count, channels in self.approximations.items():
                config = replace(self.config, exact_interferers=count)
                channels.reset(config, Streams.of(episodes, "channel"))

        def _transmit(self, served: Array, channel: Array) -> tuple[Array, Array]:
            layers, powers = super()._transmit(served, channel), self._powers[served]
            floor = 1 + powers["other_beams"]
            for count, channels in self.approximations.items() if self.steps % 20 == 12 else ():
                other_cells = channels.compute_interference(self.steps, served, *layers)[served]
                ratios = (floor + powers["other_cells"]) / (floor + other_cells)
                errors_db[count].append(10 * np.log10(ratios))
            return layers

    def make_env() -> Any:
        options = {"num_sites": site_count, "exact_interferers": 56, "horizon": 300}
        return gymnasium.make(ENV, system=replace(MULTI_CELL, simulator=Comparing), **options)

    evaluate(make_env, "edf", episodes=2)
    return {count: np.concatenate(values) for count, values in errors_db.items()}


def measure_interferers() -> Rows:
    """The SINR error of replacing all but `exact_interferers` cells by their large-scale gain."""
    for site_count in (7, 19):
        for count, errors_db in compute_sinr_errors(site_count, (8, 11, 20)).items():
            statistics = {"mean_db": errors_db.mean().round(3), "std_db": errors_db.std().round(3)}
            yield {"sites": site_count, "exact_interferers": count, **statistics}


if __name__ == "__main__":
    studies = [measure_transfer, measure_geometry, measure_independent, measure_interferers]
    run_studies("multi-cell", __doc__, studies)
