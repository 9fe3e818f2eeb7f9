"""The traffic cell beside Sionna's system level, its schedulers' decisions, and a large cell."""

import itertools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sionna.phy.mimo import rzf_precoding_matrix
from sionna.sys import EESM, OuterLoopLinkAdaptation, PHYAbstraction

from benchmarks.speed.timing import Work, limit_cores, make_peer_row, measure_rates
from benchmarks.tables import save_table
from mumimo_agents import Agent, find_scheme
from mumimo_envs.core.streams import Episode, Streams

TRAFFIC = "TrafficMUMIMO-v1"
LARGE = {"num_users": 200, "num_antennas": 64, "num_subbands": 34, "max_layers": 16}
USERS, ANTENNAS, SUBBANDS, LAYERS = 32, 16, 8, 4  # `edf` has about four layers at the defaults.


def make_sionna_workload(batch: int, phy: PHYAbstraction) -> Work:
    """Only precoding, SINRs, link adaptation and block errors, on channels that are given."""
    shape = (batch, SUBBANDS, LAYERS, ANTENNAS)
    channel = 4 * torch.randn(shape, dtype=torch.complex64)
    estimate = channel + 0.4 * torch.randn(shape, dtype=torch.complex64)

    def compute_sinrs() -> torch.Tensor:
        received = (channel @ rzf_precoding_matrix(estimate)).abs().square()
        signal = received.diagonal(dim1=2, dim2=3)
        return signal / (LAYERS + received.sum(3) - signal)

    return make_link_workload(batch, phy, USERS, compute_sinrs)


def make_link_workload(
    batch: int, phy: PHYAbstraction, user_count: int, compute_sinrs: Callable[[], torch.Tensor]
) -> Work:
    """Link adaptation and block errors on (cells, subbands, layers) SINRs, for `batch` slots."""
    row_count, subbands, layers = compute_sinrs().shape
    zeros = torch.zeros(row_count, subbands, user_count)
    members = torch.rand_like(zeros).argsort()[..., :layers]
    symbols = 1872 * zeros.scatter(2, members, 1).sum(1).int()
    adaptation, eesm = OuterLoopLinkAdaptation(phy, user_count, batch_size=row_count), EESM()
    table = {"mcs_table_index": 2, "mcs_category": 1}
    last: dict[str, Any] = {}

    @torch.no_grad()
    def run_workload() -> int:
        grid = zeros.scatter(2, members, compute_sinrs())[:, None, ..., None]
        mcs = adaptation(symbols, **last, **table)
        sinr_eff = eesm(grid, mcs, 2)
        feedback = phy(mcs, sinr_eff=sinr_eff, num_allocated_re=symbols, **table)[1]
        last.update(harq_feedback=feedback, sinr_eff=sinr_eff)
        return batch

    return run_workload


def start(name: str, env: Any) -> Agent:
    """An agent at the start of a batch's episodes. `gnn` runs outside its measured range too."""
    scheme = find_scheme(name, env.system)
    agent = scheme.with_settings({"weights": "mixed"} if name == "gnn" else {}).make_agent()
    agent.attach(env.config, env.single_observation_space, env.single_action_space)
    agent.reset(env.config, Streams.of([Episode(i) for i in range(env.num_envs)], "agent"))
    return agent


def record_episode(row_count: int, slots: int, **options: Any) -> tuple[Any, list[Any], list[Any]]:
    """A batch, what `edf` did in each slot, and what it saw in the last ten: one sounding's."""
    env = gym.make_vec(TRAFFIC, row_count, horizon=slots, warmup_ms=0, **options)
    agent, actions, observations = start("edf", env), [], [env.reset(seed=0)[0]]
    for _ in range(slots):
        observations = observations[-10:]
        actions.append(agent.decide(observations[-1]).astype(np.int64))
        observations.append(env.step(actions[-1])[0])
    return env, actions, observations[:-1]


def make_simulator_workload(env: Any, actions: list[Any], single: bool = False) -> Work:
    """Whole episodes with the reset, in which the queues are as full as `edf` leaves them.

    Only downlink slots count as work, so they bear the cost of the uplink slots too.
    """
    get_symbols = env.config.tdd_frame.get_data_symbols
    downlink_count = env.num_envs * sum(get_symbols(slot) > 0 for slot in range(len(actions)))
    if single:
        env, actions = (
            gym.make(TRAFFIC, horizon=len(actions), warmup_ms=0),
            [action[0] for action in actions],
        )

    def run_workload() -> int:
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        return downlink_count

    return run_workload


def make_decision_workload(name: str, env: Any, observations: list[Any]) -> Work:
    """Decisions for all subbands, on the same observations for each agent."""
    agent = start(name, env)
    return lambda: env.num_envs * len([agent.decide(observation) for observation in observations])


def main() -> None:
    """Save the tables."""
    phy, agents = PHYAbstraction(), ("edf", "slack-aware", "gnn")
    recordings = {
        "One episode": record_episode(1, 500),
        "In a batch of 16": record_episode(16, 500),
        "200 users, 64 antennas, 34 subbands": record_episode(1, 100, **LARGE),
    }
    works: dict[Any, Work] = {
        ("sionna", batch): make_sionna_workload(batch, phy) for batch in (1, 64, 256, 1024)
    }
    for size, (env, actions, observations) in recordings.items():
        works["simulator", size] = make_simulator_workload(env, actions, size == "One episode")
        works |= {(name, size): make_decision_workload(name, env, observations) for name in agents}
    with limit_cores(1):
        rates = measure_rates(works, rounds=3, seconds=0.15)
    best = max(value for (name, _), value in rates.items() if name == "sionna")
    batched, single = rates["simulator", "In a batch of 16"], rates["simulator", "One episode"]
    save_table(
        "speed/peers-traffic.csv",
        [
            make_peer_row("Traffic, make_vec", "Sionna", 1, batched, best),
            make_peer_row("Traffic, gym.make", "Sionna at batch 1", 1, single, rates["sionna", 1]),
        ],
    )
    save_table(
        "speed/traffic.csv",
        (
            {"size": size, "work": name, "us": round(1e6 / rates[name, size], 1)}
            for size, name in itertools.product(recordings, ("simulator", *agents))
        ),
    )
