"""Agents for the uplink MU-MIMO cell."""

from mumimo_agents.scheme import make_scheme
from mumimo_agents.systems.profile import make_pretrained_scheme, register_built_in
from mumimo_envs.mu_mimo.config import MuMimoConfig

SCHEMES = {
    "greedy": make_scheme("classical.greedy:Greedy"),
    "pf": make_scheme("classical.greedy:ProportionalFair"),
    "jain-greedy": make_scheme("classical.greedy:JainGreedy"),
    "pf-search": make_scheme("classical.greedy:ProportionalFairSearch"),
    "jain-search": make_scheme("classical.jain_search:JainSearch"),
    "pf-top-k": make_scheme("classical.pf_top_k:PfTopK"),
    "sus": make_scheme("classical.sus:SemiOrthogonal"),
    "optimal": make_scheme("classical.optimal:Optimal"),
    **{
        name: make_pretrained_scheme("mu-mimo", name)
        for name in ("gnn", "graph-conformer", "conformer", "ia-conformer")
    },
}

register_built_in(
    MuMimoConfig,
    "mu-mimo",
    schemes=SCHEMES,
    lineup=("pf", "jain-search", "greedy", "pf-top-k", "sus", "round-robin", "random"),
    rivals=("jain-search", "pf", "random"),
    graph="MuMimoGraph",
)
