"""A network of traffic cells beside Sionna's system level, and its cost as it grows.

Sionna does only precoding, SINRs, link adaptation and block errors, on channels that are given.
"""

import tracemalloc
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sionna.phy.mimo import StreamManagement, rzf_precoding_matrix
from sionna.phy.ofdm import LMMSEPostEqualizationSINR, ResourceGrid, RZFPrecodedChannel
from sionna.sys import PHYAbstraction

from benchmarks.speed.timing import Work, limit_cores, make_peer_row, measure_rates
from benchmarks.speed.traffic import make_link_workload, make_simulator_workload
from benchmarks.tables import save_table
from mumimo_agents import find_scheme
from mumimo_agents.per_cell import adapt_to_cells
from mumimo_envs.core.streams import Episode
from mumimo_eval import evaluate
from mumimo_eval.scoring.episodes import run_episodes

ENV = "MultiCellMUMIMO-v0"
CELLS, USERS, ANTENNAS, SUBBANDS, LAYERS = 21, 8, 16, 8, 2  # `edf` has about two layers here.
SLOTS = 500


def make_block_sinrs(batch: int) -> Callable[[], torch.Tensor]:
    """The SINRs as Sionna's system-level tutorial computes them, for the scheduled users only."""
    grid = ResourceGrid(1, SUBBANDS, 4.68e6, num_tx=CELLS, num_streams_per_tx=LAYERS)
    streams = StreamManagement(np.eye(CELLS, dtype=int).repeat(LAYERS, axis=0), LAYERS)
    precode, equalize = RZFPrecodedChannel(grid, streams), LMMSEPostEqualizationSINR(grid, streams)
    channel = torch.randn(
        batch, CELLS * LAYERS, 1, CELLS, ANTENNAS, 1, SUBBANDS, dtype=torch.cfloat
    )
    powers = torch.full((batch, CELLS, LAYERS, 1, SUBBANDS), 1 / LAYERS)

    def compute_sinrs() -> torch.Tensor:
        sinrs = equalize(precode(channel, powers, alpha=0.01), 0.01)
        return sinrs.reshape(batch, SUBBANDS, CELLS, LAYERS).transpose(1, 2).flatten(0, 1)

    return compute_sinrs


def make_matmul_sinrs(batch: int) -> Callable[[], torch.Tensor]:
    """The same from Sionna's precoding matrices and one batched product, which we wrote."""
    channel = torch.randn(batch, CELLS, SUBBANDS, CELLS * LAYERS, ANTENNAS, dtype=torch.cfloat)
    estimate = torch.randn(batch, CELLS, SUBBANDS, LAYERS, ANTENNAS, dtype=torch.cfloat)

    def compute_sinrs() -> torch.Tensor:
        amplitudes = channel @ rzf_precoding_matrix(estimate)
        received = (amplitudes.real.square() + amplitudes.imag.square()).unflatten(3, (CELLS, -1))
        signal = received.diagonal(dim1=1, dim2=3).diagonal(dim1=2, dim2=3)
        return (signal / (0.01 + received.sum((1, 5)) - signal)).transpose(1, 2).flatten(0, 1)

    return compute_sinrs


def make_network_workload(network_count: int, **options: Any) -> Work:
    """Whole episodes of `edf`'s actions. Only downlink slots count as work."""
    env: Any = gym.make_vec(ENV, network_count, horizon=SLOTS, **options)
    agent = adapt_to_cells(find_scheme("edf", env.system).make_agent(), env.config, env)
    steps = run_episodes(env, agent, [Episode(seed) for seed in range(network_count)])
    return make_simulator_workload(env, [step.action.astype(np.int8) for step in steps])


def main() -> None:
    """Save the tables."""
    phy = PHYAbstraction()
    sionna = {"Sionna": make_block_sinrs, "Sionna with our matrix product": make_matmul_sinrs}
    with limit_cores(1):
        works: dict[Any, Work] = {
            (name, batch): make_link_workload(batch, phy, USERS, make_sinrs(batch))
            for name, make_sinrs in sionna.items()
            for batch in (4, 16, 64)
        }
        works["ours", 21] = make_network_workload(6, num_sites=7)
        works["ours", 9] = make_network_workload(13, num_users=10)
        works["ours", 57] = make_network_workload(2, num_sites=19, num_users=10)
        rates = measure_rates(works, rounds=3, seconds=0.15)
        tracemalloc.start()
        evaluate(ENV, "edf", episodes=1, env_kwargs={"num_sites": 19, "num_users": 10})
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    best = {name: max(v for (n, _), v in rates.items() if n == name) for name in sionna}
    save_table(
        "speed/peers-multi-cell.csv",
        (make_peer_row("21 cells", name, 1, rates["ours", 21], best[name]) for name in sionna),
    )
    sizes = {f"us_among_{count}": round(1e6 / (count * rates["ours", count])) for count in (9, 57)}
    save_table("speed/cells.csv", [sizes | {"peak_mb": round(peak_bytes / 1e6)}])
