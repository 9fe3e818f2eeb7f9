"""What a network sees and decides in the traffic cell."""

from collections.abc import Collection

import numpy as np

from mumimo_agents.graphs import Graph, Nodes
from mumimo_agents.systems.traffic.features import (
    BASIC_FEATURES,
    LINK_FEATURES,
    TERMS,
    TrafficFeatures,
)
from mumimo_agents.systems.traffic.slack_aware import (
    compute_terms,
    get_rule_path,
    load_rule,
    make_rule_matrix,
)
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.options import parameters
from mumimo_envs.traffic.config import LINK_KEYS, TrafficConfig

#: A fair step in each term. A small change of some goes far.
TERM_SCALES = np.array([1, 0.5, 1, 1, 1, 0.4, 1, 1, 1], dtype=np.float32)[:, None]
# The terms that the outputs correct. The others add little, and every weight adds noise to
# training. A network without `LINK_KEYS` has only the first five.
_CORRECTED = ("weight", "give_up", "headroom", "risk", "edge", "redundancy", "mcs_backoff")
_TO_TERMS = np.diagflat(TERM_SCALES)[:, [TERMS.index(name) for name in _CORRECTED]]
_BASIC_KEYS: tuple[str, ...] = (
    *("channel", "csi_age", "queue_bits", "head_bits", "head_wait", "head_slack"),
    *("recent_bits", "offset_db", "eligible", "average_rate"),
)
#: About the search of an untuned `greedy`: equal weights, no skipping and little regard for risk.
_NEUTRAL_RULE = {
    term: {"constant": constant}
    for term, constant in {"give_up": -0.5, "headroom": 0.5, "risk": -2, "redundancy": -1.2}.items()
}


@parameters
class TrafficGraph(Graph[TrafficConfig]):
    """A node for each user, and edges between users with bits whose directions overlap.

    The outputs are corrections to the terms of `slack-aware` at an early stage of its tuning, so an
    untrained network is that rule.
    """

    # Annotations would make these parameters.
    features, keys, outputs, has_edges = BASIC_FEATURES, _BASIC_KEYS, 5, True
    #: False: the outputs correct a rule that reads no feature, so a network learns from scratch.
    corrects_rule: bool = True

    def adopt_keys(self, names: Collection[str]) -> None:
        """With `LINK_KEYS` come their features, and outputs for the redundancy and the backoff."""
        if all(key in names for key in LINK_KEYS):
            self.features, self.outputs = (*BASIC_FEATURES, *LINK_FEATURES), len(_CORRECTED)
            self.keys = (*self.keys, *LINK_KEYS)

    def memory_bytes(self, config: TrafficConfig, rows: int) -> int:
        """What it remembers of the channels."""
        return TrafficFeatures.memory_bytes(config, rows)

    def reset(self, config: TrafficConfig, rows: int) -> None:
        """Forget the last episode."""
        super().reset(config, rows)
        self._traffic = TrafficFeatures(config, rows)
        rule = load_rule(get_rule_path(config, "start")) if self.corrects_rule else _NEUTRAL_RULE
        self._rule = make_rule_matrix(rule)

    def read(self, observation: Arrays) -> Nodes:
        """An edge's strength is the overlap, as a share of the most that it can be."""
        self._features = self._traffic.read(observation)
        waiting = observation["eligible"]
        edges = self._traffic.statistics.overlap * (waiting / self.config.num_antennas)[..., None]
        return Nodes(self._features[:, : len(self.features)], edges, waiting > 0)

    def act(self, observation: Arrays, outputs: Array) -> Array:
        """The shared search, on the corrected terms."""
        corrections = _TO_TERMS[:, : self.outputs] @ outputs
        return self._traffic.act(compute_terms(self._rule, self._features) + corrections)
