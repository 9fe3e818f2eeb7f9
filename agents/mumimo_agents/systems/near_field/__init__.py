"""Agents for the near-field system."""

from mumimo_agents.scheme import make_scheme
from mumimo_agents.systems.profile import make_pretrained_scheme, register_built_in
from mumimo_envs.near_field.config import NearFieldConfig

_BATTERY_AWARE = "systems.near_field.battery_aware:BatteryAware"
# The first of each is the best on validation episodes at the defaults. The paper has 3 and 0.5.
_KL_UCB_CANDIDATES = {
    "kl_exploration": (0.0, 0.5, 3.0),
    "kl_keep_ratio": (0.5, 0.05, 0.1, 0.25, 0.75),
}

SCHEMES = {
    "ea-ucb": make_scheme("bandits.ucb:EnergyAwareUcb"),
    "clique": make_scheme("systems.near_field.clique:Clique"),
    "staggered": make_scheme("systems.near_field.staggered:Staggered"),
    "battery-aware": make_scheme(_BATTERY_AWARE),
    "us-nfbt": make_scheme("bandits.ucb:EnergyAwareUcb", beam_training="kl-ucb"),
    "us-nfbt-tuned": make_scheme(
        "bandits.ucb:EnergyAwareUcb", tunable_options=_KL_UCB_CANDIDATES, beam_training="kl-ucb"
    ),
    "tpbt": make_scheme("bandits.thompson:Thompson", beam_training="two-phase"),
    "icsig": make_scheme("systems.near_field.clique:Clique", beam_training="full-csi"),
    "opportunistic": make_scheme(_BATTERY_AWARE, beam_training="survey", precoder="rzf"),
    "oracle": make_scheme(_BATTERY_AWARE, beam_training="oracle-csi", precoder="rzf"),
    **{
        name: make_pretrained_scheme("near-field", name)
        for name in ("gnn", "graph-conformer", "conformer")
    },
    "ia-conformer": make_pretrained_scheme(
        "near-field", "ia-conformer", beam_training="survey", precoder="rzf"
    ),
}

register_built_in(
    NearFieldConfig,
    "near-field",
    schemes=SCHEMES,
    lineup=("us-nfbt", "us-nfbt-tuned", "tpbt", "icsig", "random"),
    rivals=("staggered", "ea-ucb", "random"),
    graph="NearFieldGraph",
)
