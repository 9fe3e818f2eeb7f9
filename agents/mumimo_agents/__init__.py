"""Schedulers behind one protocol and one registry. Only `neural` loads torch."""

from mumimo_agents.agent import Agent
from mumimo_agents.classical.greedy import WeightedSearch
from mumimo_agents.player import Player
from mumimo_agents.registry import find_scheme, get_schemes, list_agent_names
from mumimo_agents.scheme import Scheme

__all__ = [
    "Agent",
    "Player",
    "Scheme",
    "WeightedSearch",
    "find_scheme",
    "get_schemes",
    "list_agent_names",
]
