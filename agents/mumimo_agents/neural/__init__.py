"""Neural schedulers. A policy is features + encoder + action head."""

import sys

from mumimo_agents import extra_keys
from mumimo_agents.neural.decoders.attention import AttentionDecoder
from mumimo_agents.neural.inputs import Inputs
from mumimo_agents.neural.network import Network, NodeNetwork, ScoringNetwork, SequenceNetwork
from mumimo_agents.neural.task import Task
from mumimo_agents.neural.tokens import Parts, Tokenizer, Tokens

# What `SchedulingPolicy.save` wrote in 0.2.0 is a pickle that names this module by its path then.
sys.modules[f"{__name__}.extra_keys"] = extra_keys

__all__ = [
    "AttentionDecoder",
    "Inputs",
    "Network",
    "NodeNetwork",
    "Parts",
    "ScoringNetwork",
    "SequenceNetwork",
    "Task",
    "Tokenizer",
    "Tokens",
]
