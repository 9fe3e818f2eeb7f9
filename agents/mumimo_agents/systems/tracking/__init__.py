"""Agents for the near-field system with moving users."""

from mumimo_agents.scheme import make_scheme
from mumimo_agents.systems import near_field
from mumimo_agents.systems.profile import make_pretrained_scheme, register_built_in
from mumimo_envs.near_field.config import TrackingConfig

_SPACED = "systems.tracking.groups:Spaced"
_UNCHANGED = ("ea-ucb", "clique", "battery-aware", "us-nfbt", "tpbt", "icsig", "opportunistic")

#: These values, and the defaults of the trainers, come from `benchmarks/tracking.py`.
SCHEMES = {name: near_field.SCHEMES[name] for name in _UNCHANGED} | {
    "spaced": make_scheme(_SPACED),
    "discounted-nfbt": make_scheme(
        "systems.tracking.discounted:DiscountedUcb",
        tunable_options={"kl_keep_ratio": (0.35,), "kl_exploration": (0,)},
        beam_training="discounted-kl-ucb",
    ),
    "hierarchical": make_scheme(_SPACED, beam_training="hierarchical").with_settings(
        {"staleness": 0.03}
    ),
    "neighbour": make_scheme(_SPACED, beam_training="neighbour").with_settings({"hope": 0.08}),
    "kalman": make_scheme(_SPACED, beam_training="kalman"),
    **{
        name: make_pretrained_scheme("tracking", name, beam_training="kalman")
        for name in ("gnn", "graph-conformer")
    },
    "predictive": make_scheme(_SPACED, beam_training="predictive", precoder="rzf"),
    "oracle": make_scheme(
        "systems.tracking.oracle:MatchedGreedy", beam_training="oracle-matched", precoder="rzf"
    ),
}

register_built_in(
    TrackingConfig,
    "tracking",
    schemes=SCHEMES,
    lineup=("kalman", "predictive", "gnn", "neighbour", "hierarchical", "oracle"),
    rivals=("spaced", "random"),
    graph="TrackingGraph",
    tuned=None,
)
