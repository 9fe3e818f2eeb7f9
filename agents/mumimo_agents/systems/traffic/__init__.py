"""Agents for the traffic cell."""

from mumimo_agents.scheme import make_scheme
from mumimo_agents.systems.profile import make_pretrained_scheme, register_built_in
from mumimo_envs.traffic.config import TrafficConfig

#: The schedulers of the literature, and their classes in published.py.
PUBLISHED = {
    "edf": "EarliestDeadline",
    "srpt": "ShortestRemaining",
    "exp-pf": "Exponential",
    "m-lwdf": "LargestWeightedDelay",
    "log-rule": "Logarithmic",
    "max-weight": "MaxWeight",
    "pf": "ProportionalFair",
    "greedy": "Greedy",
}
SCHEMES = {
    **{name: make_scheme(f"systems.traffic.published:{kind}") for name, kind in PUBLISHED.items()},
    "slack-aware": make_scheme("systems.traffic.slack_aware:SlackAware"),
    "gnn": make_pretrained_scheme("traffic", "gnn"),
}

register_built_in(
    TrafficConfig,
    "traffic",
    schemes=SCHEMES,
    lineup=("edf", "slack-aware", "srpt", "m-lwdf", "pf", "round-robin"),
    rivals=("slack-aware", "edf", "pf"),
    graph="TrafficGraph",
)
