"""`slack-aware`: the best rule that we could write by hand."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from mumimo_agents.agent import Agent
from mumimo_agents.systems.traffic.features import FEATURES, TERMS, TrafficFeatures
from mumimo_agents.systems.traffic.published import WeightedRule
from mumimo_envs.arrays import Array, Arrays
from mumimo_envs.core.options import parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import make_unknown_name_error
from mumimo_envs.traffic.config import TrafficConfig

#: {term: {feature or "constant": coefficient}}. `python -m benchmarks.tune_slack_aware` writes it.
Rule = Mapping[str, Mapping[str, float]]
_COLUMNS = (*FEATURES, "constant")


def get_rule_path(config: TrafficConfig, prefix: str = "slack_aware") -> Path:
    """Return the file of the coefficients for this config's link and neighbours.

    Those with the `prefix` "start" are the earlier stage of the tuning that networks correct.
    Stored networks depend on them, so they never change. Without link state there is one stage.
    """
    suffix = "multi_cell" if config.num_cells > 1 else "link_state"
    name = f"{prefix}_{suffix}.json" if config.has_link_state else "slack_aware.json"
    return Path(__file__).with_name(name)


@cache
def load_rule(path: Path) -> Rule:
    """Load the coefficients in a file."""
    return json.loads(path.read_bytes())


def make_rule_matrix(rule: Rule) -> Array:
    """(TERMS, FEATURES + 1) float32, with the constants last and 0 for whatever is not named."""
    matrix = np.zeros((len(TERMS), len(_COLUMNS)), dtype=np.float32)
    for term, coefficients in rule.items():
        if term not in TERMS:
            raise make_unknown_name_error("term", term, TERMS)
        for feature, value in coefficients.items():
            if feature not in _COLUMNS:
                raise make_unknown_name_error("feature", feature, _COLUMNS)
            matrix[TERMS.index(term), _COLUMNS.index(feature)] = value
    return matrix


def compute_terms(matrix: Array, features: Array) -> Array:
    """(rows, TERMS, users), from one matrix or from one for each row."""
    return matrix[..., :-1] @ features + matrix[..., -1:]


@parameters
class SlackAware(Agent[TrafficConfig]):
    """Each term of the search is a weighted sum of a few of the user's features.

    It favours packets with little slack, less so under load, and users whose bits are slow. It
    gives up on a packet that is too far behind, sooner under load. It keeps users apart where a
    stale estimate would make their blocks fail, and leaves spare room in a packet's last blocks.
    Where the action allows, it also sets a retransmission's redundancy, and the MCS backoff.
    """

    needs, needs_options = WeightedRule.needs, WeightedRule.needs_options
    #: Terms that replace the tuned ones, such as {"give_up": {"constant": -9}} for never.
    rule: dict[str, dict[str, float]] | None = None

    def __post_init__(self) -> None:
        make_rule_matrix(self.rule or {})  # Refuses unknown names.

    def memory_bytes(self, config: TrafficConfig, rows: int) -> int:
        """What it remembers of the channels."""
        return TrafficFeatures.memory_bytes(config, rows)

    def reset(self, config: TrafficConfig, streams: Streams) -> None:
        """Forget the last episode."""
        super().reset(config, streams)
        self._traffic = TrafficFeatures(config, streams.rows)
        self.matrix = make_rule_matrix({**load_rule(get_rule_path(config)), **(self.rule or {})})

    def act(self, observation: Arrays) -> Array:
        """The (rows, users, entries) action."""
        features = self._traffic.read(observation)
        return self._traffic.act(compute_terms(self.matrix, features))
