"""What the networks see of the tracking system."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from mumimo_agents.neural.tokens import RATE_SCALE, Parts, Tokenizer, as_complex
from mumimo_agents.systems.tracking.graph import TrackingGraph
from mumimo_envs.near_field.battery import spare_j
from mumimo_envs.near_field.config import NearFieldConfig

_LAGS = 16


def _read(observation: Mapping[str, Tensor], config: NearFieldConfig) -> Parts:
    """Under a trainer that is no tracker, a user is where its strongest DFT beam has been."""
    antennas = config.num_antennas
    if "angle_rad" in observation:
        observed, sine = observation, observation["angle_rad"].sin()
    else:
        strongest, beam = observation["beam_power"].max(dim=-1)
        sine, nothing = (2 * beam + 1 - antennas) / antennas, torch.zeros_like(strongest)
        observed = dict.fromkeys(TrackingGraph.keys, nothing) | {"clear_power": strongest}
    rate = torch.log2(1 + observed["clear_power"])
    features = [
        observation["eligible"],
        spare_j(config, observation["battery"]) / config.capacity_j,
        (rate - config.peak_rate) * (4 * RATE_SCALE),
        rate - rate.mean(dim=1, keepdim=True),
        2.0 * (observed["misses"] > 0) - 1,
        torch.log1p(observed["misses"]),
        torch.log1p(observed["heard_age"]) - 1,
        torch.log1p(observed["search_age"]) / 2 - 1.5,
        torch.log((observed["angle_std_rad"] * antennas / 2).clamp(0.03, 10)) + 1,
        torch.log(observed["sinr_change"].clamp(0.1, 2)),
        2 * observation["distance"] - 1,
    ]
    # Two users' directions are alike only if their angles are within a few beams.
    lags = torch.arange(1, _LAGS + 1, device=sine.device) ** 2 * (antennas / (2 * _LAGS**2))
    phases = math.pi * sine[..., None] * lags
    channel = as_complex(observation["beam_channel"]) if "beam_channel" in observation else None
    return Parts(features, torch.complex(phases.cos(), phases.sin()) / _LAGS**0.5, channel)


TOKENS = Tokenizer(
    read=_read,
    count=11,
    directions=lambda config: _LAGS,
    keys=TrackingGraph.keys,
)
