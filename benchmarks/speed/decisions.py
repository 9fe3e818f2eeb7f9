"""The time of one scheduling decision, for the rules and the networks.

Run it as `python -m benchmarks.speed.decisions`. Each agent replays observations from an episode
that it played itself, as its own past decides how long the search takes.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from benchmarks.speed.timing import Work, limit_cores, measure_rates
from benchmarks.tables import save_table
from mumimo_agents.registry import find_scheme
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError

AGENTS = ("pf", "jain-search", "gnn", "graph-conformer", "conformer", "ia-conformer")
CELLS = (("zf", 40), ("zf", 70), ("mrc", 40), ("mrc", 70))
#: The batch sizes, each with the steps that are played and the last ones that are replayed.
_REPLAYS = {1: (60, 30), 32: (24, 2)}


def make_decision_workload(name: str, row_count: int, **options: Any) -> Work | None:
    """Decisions of this agent, or None if it has no weights for these options."""
    batch = make_batch("RayleighMUMIMO-v0", row_count, options)
    agent = find_scheme(name, batch.system).make_agent()
    try:
        agent.attach(batch.config, batch.single_observation_space, batch.single_action_space)
        agent.reset(batch.config, Streams.of([Episode(seed) for seed in range(row_count)], "agent"))
    except MumimoError:
        return None
    step_count, replayed = _REPLAYS[row_count]
    observations = [batch.reset(seed=0)[0]]
    for _ in range(step_count):
        observations.append(batch.step(agent.decide(observations[-1]))[0])

    def run_workload() -> int:
        for observation in observations[-replayed:]:
            agent.decide(observation)
        return replayed * row_count

    return run_workload


def measure_decisions() -> Iterator[dict[str, Any]]:
    """Yield the microseconds of each episode's decision."""
    for (beamformer, user_count), batch_size in product(CELLS, _REPLAYS):
        options = {"beamformer": beamformer, "num_users": user_count}
        workloads = {name: make_decision_workload(name, batch_size, **options) for name in AGENTS}
        accepted = {name: workload for name, workload in workloads.items() if workload}
        for name, rate in measure_rates(accepted, 7, 0.07).items():
            yield options | {"batch_size": batch_size, "agent": name, "us": round(1e6 / rate, 2)}


def main() -> None:
    """Measure on one core."""
    with limit_cores(1):
        save_table("speed/decisions.csv", measure_decisions())


if __name__ == "__main__":
    main()
