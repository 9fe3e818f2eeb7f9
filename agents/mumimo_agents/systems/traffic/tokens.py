"""What the torch networks see of the traffic cell. Each subband is one row of tokens.

`LINK_KEYS` are not among the tokenizer's keys, so a network that is built with them gets each as
generic features too, and the stored weights of either kind keep their size.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from mumimo_agents.neural.tokens import RATE_SCALE, Parts, Tokenizer, as_complex
from mumimo_agents.systems.traffic.graph import TrafficGraph
from mumimo_envs.traffic.config import TrafficConfig


def _read(observation: Mapping[str, Tensor], config: TrafficConfig) -> Parts:
    """Bits count in what one slot carries at 1 bit a symbol, so that any bandwidth looks alike."""
    channel = observation["channel"].transpose(1, 2)
    norm = torch.linalg.vector_norm(channel, dim=-1)
    offset_db = shared_offset_db = observation["offset_db"][:, None]
    if config.has_link_state:  # All that link adaptation takes off, alone and in a full group.
        noise = 1 + observation["interference"][:, None]
        leaked = observation["leakage"][:, None] * norm**2 * (1 - 1 / config.user_limit)
        offset_db, shared_offset_db = (offset_db + 10 * x.log10() for x in (noise, noise + leaked))
    alone = torch.log2(1 + norm**2 * 10 ** (-offset_db / 10))
    mean_rate = alone.mean(dim=1)
    slot_bits = config.subband_symbols * config.num_subbands
    waiting, slack = observation["eligible"], observation["head_slack"].clamp(min=1)
    need = observation["head_bits"] / (slot_bits * mean_rate.clamp(0.1, 7.4))
    pace = (need / slack).clamp(max=2)
    features = [
        alone * (2 * RATE_SCALE) - 2,
        alone - mean_rate[:, None],
        torch.log(slack / (slack + observation["head_wait"])).clamp(min=-4) + 0.5,
        (slack <= config.ack_delay) * waiting,
        torch.log(need + 0.1).clamp(max=4),
        torch.log(pace + 0.02) + 2,
        torch.log(pace.sum(dim=1, keepdim=True) + 0.3) - 0.5,
        torch.log(observation["queue_bits"] / slot_bits + 1).clamp(max=8) / 2 - 1,
        torch.log(observation["recent_bits"] / slot_bits + 0.05) + 1,
        shared_offset_db / 5 - 1,
        2 * (observation["csi_age"] - config.csi_delay) / config.csi_period - 1,
    ]
    return Parts(features, as_complex(channel / (norm[..., None] + 1e-20)), as_complex(channel))


TOKENS = Tokenizer(
    read=_read,
    count=11,
    directions=lambda config: config.num_antennas,
    keys=TrafficGraph.keys,
    beamformer=lambda config: "zf",
)
