"""Scores the traffic schedulers on test episodes, for docs/results/traffic.md.

Run it as `python -m benchmarks.traffic STUDY ...`. Each study writes the CSV file of its name.
"""

from bisect import bisect
from functools import cache, partial
from typing import Any

from benchmarks.tables import Rows, label_by_name, run_studies, score_losses
from mumimo_agents import Scheme
from mumimo_agents.systems.traffic import PUBLISHED
from mumimo_train.cli import main as mumimo_train

ENV_ID = "TrafficMUMIMO-v1"
score_agents = partial(score_losses, ENV_ID)
HEURISTICS = ("slack-aware", *PUBLISHED, "round-robin", "random")
#: The search of the independent simulator, and its variants of `edf` with their reported losses.
PLAIN_SEARCH = {
    **{"gap_db": 1.46, "headroom": 1.5, "group_size": 8, "skip_factor": 0, "rate_exponent": 0},
    **{"retransmission_weight": 4, "redundancy": 0.3, "early_backoff_db": 0, "late_backoff_db": 0},
}
SKIPPING = {"skip_factor": 2, "rate_exponent": 1}
INDEPENDENT: dict[str, tuple[dict[str, Any], dict[str, Any], str]] = {
    "Defaults": ({}, {}, "0.037 ± 0.005"),
    "`max_transmissions=1`": ({}, {"max_transmissions": 1}, "0.051 ± 0.006"),
    "`tdd_pattern=D`": ({}, {"tdd_pattern": "D"}, "0.007 ± 0.002"),
    "25 dB": ({}, {"snr_db": 25}, "0.0002"),
    "45 dB": ({}, {"snr_db": 45}, "0.0002"),
    "Skipping, and a weight of 1/rate": (SKIPPING, {}, "0.019 ± 0.003"),
}
#: More users than the default lose more packets, which gives the gradient more signal.
PPO_RUNS = {
    "`graph-conformer`, from scratch": "--algo ppo --steps 7200000 --set reward=losses "
    "num_users=28 policy.corrects_rule=false train.validations=6 train.baselines=edf",
    "`gnn`, from the first stage": "--algo ppo --policy gnn --steps 6400000 --set reward=losses "
    "num_users=28 train.learning_rate=0.002 train.baselines=slack-aware",
}
#: Cases at the edges of the pretrained range and beyond, which the standard scenarios leave out.
EDGES: dict[str, dict[str, Any]] = {
    "8 users": {"num_users": 8, "offered_mbps": 20},
    "36 users": {"num_users": 36},
    "36 users, 25 dB": {"num_users": 36, "snr_db": 25},
    "48 users": {"num_users": 48},
    "5 dB": {"snr_db": 5},
    "48 users, 25 dB": {"num_users": 48, "snr_db": 25},
    "0 km/h": {"speed_kmh": 0},
    "linear": {"speed_kmh": 10, "csi_predictor": "linear"},
    "umi": {"channel_model": "umi"},
    "cdl-c": {"channel_model": "cdl-c"},
    "xr and ftp": {"traffic": ["xr", "xr", "ftp"], "horizon": 2000},
}


def measure_defaults() -> Rows:
    """Every scheduler at the default options."""
    return score_agents(label_by_name("slack-aware", "gnn", *HEURISTICS), 128, "defaults")


def measure_ppo() -> Rows:
    """Train or resume each of `PPO_RUNS`, and score it as `measure_defaults` does."""
    agents = label_by_name("slack-aware")
    for index, (label, arguments) in enumerate(PPO_RUNS.items()):
        agents[label] = f"runs/traffic/ppo-{index}"
        mumimo_train([ENV_ID, *arguments.split(), "--out", agents[label], "--resume"])
    return score_agents(agents, 128, "defaults")


def measure_capacity() -> Rows:
    """The most users, in steps of 2, of whom 90% are satisfied. A user has 234 frames."""
    user_counts = range(10, 40, 2)
    for name in ("gnn", "slack-aware", "edf", "srpt", "m-lwdf", "pf"):

        @cache
        def score_load(count: int, name: str = name) -> dict[str, Any]:
            return next(score_agents({name: name}, 16, count, num_users=count, horizon=8000))

        index = bisect(user_counts, False, key=lambda n: score_load(n)["satisfied_share"] < 0.9)
        if not 0 < index < len(user_counts):
            raise ValueError(f"The capacity of {name} is outside {user_counts}.")
        yield score_load(user_counts[index - 1])


def measure_edges() -> Rows:
    """The pretrained network away from its training mix."""
    agents = label_by_name("slack-aware", "edf") | {"gnn": Scheme("gnn", {"weights": "mixed"})}
    for case, options in EDGES.items():
        yield from score_agents(agents, 32, case, **{"horizon": 1000} | options)


def measure_independent() -> Rows:
    """Variants of an untuned `edf`, beside an independent simulator."""
    for case, (parameters, options, expected) in INDEPENDENT.items():
        agents = {"edf": Scheme("edf", PLAIN_SEARCH | parameters)}
        yield next(score_agents(agents, 64, case, horizon=700, **options)) | {"other": expected}


def measure_speed() -> Rows:
    """Block errors under full buffers and no MCS backoff, against the users' speed."""
    agents = label_by_name("pf", "round-robin")
    for speed_kmh in (0, 3, 10, 20, 30):
        yield from score_agents(agents, 8, speed_kmh, traffic="full-buffer", speed_kmh=speed_kmh)


def measure_snr() -> Rows:
    """The loss against the SNR."""
    agents = label_by_name(*HEURISTICS, "gnn")
    for snr_db in range(5, 46, 10):
        yield from score_agents(agents, 16, snr_db, snr_db=snr_db, horizon=1000)


def measure_length() -> Rows:
    """The loss in short and long episodes of the same users."""
    for horizon in (1000, 8000):
        yield from score_agents(label_by_name("edf", "slack-aware"), 24, horizon, horizon=horizon)


if __name__ == "__main__":
    run_studies(
        "traffic",
        __doc__,
        [
            *(measure_defaults, measure_ppo, measure_capacity, measure_edges),
            *(measure_independent, measure_speed, measure_snr, measure_length),
        ],
    )
