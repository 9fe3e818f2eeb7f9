"""What the networks see of the near-field system."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from mumimo_agents.neural.tokens import RATE_SCALE, Parts, Tokenizer, as_complex
from mumimo_agents.systems.near_field.graph import NearFieldGraph
from mumimo_envs.near_field import battery
from mumimo_envs.near_field.config import NearFieldConfig

_LAGS = 16


@lru_cache(maxsize=4)
def _make_lag_basis(antennas: int, device: torch.device) -> Tensor:
    """(beams, 2·lags): turns a power profile over the DFT beams into spatial correlations."""
    with torch.inference_mode(False):  # It is cached, so it must also serve in training.
        sines = (2 * torch.arange(antennas, device=device) + 1 - antennas) / antennas
        phases = math.pi * sines[:, None] * torch.arange(1, _LAGS + 1, device=device)
        return torch.stack([phases.cos(), phases.sin()], dim=-1).flatten(1)


def _estimate_direction(profile: Tensor, strongest: Tensor) -> Tensor:
    """The first spatial correlations of each user's channel, from its power on the DFT beams."""
    peaks = (profile / (strongest[..., None] + 1e-9)).clamp(min=1e-9) ** 2  # Mutes the noise floor.
    correlations = peaks @ _make_lag_basis(profile.shape[2], profile.device)
    return as_complex(correlations / (_LAGS**0.5 * peaks.sum(dim=-1, keepdim=True) + 1e-6))


def _estimate(observation: Mapping[str, Tensor]) -> tuple[Tensor | None, Tensor]:
    """This block's channel estimate, if the beam trainer gives one, and each user's power in it."""
    if "beam_channel" in observation:
        channel = as_complex(observation["beam_channel"])
        return channel, channel.diagonal(dim1=1, dim2=2).abs() ** 2
    if "channel" in observation:
        return as_complex(observation["channel"]), observation["channel"].square().sum(dim=-1)
    return None, torch.zeros_like(observation["last_rate"])


def _fill_unmeasured(rates: Tensor) -> Tensor:
    """Users with no rate yet are taken to match the best, so that they get a chance."""
    return torch.where(rates > 0, rates, rates.amax(dim=1, keepdim=True))


def _centre_rates(rates: Tensor) -> Tensor:
    """Each known rate less their mean. Users differ by little, next to what the SNR does."""
    known = rates > 0
    mean = rates.sum(dim=1, keepdim=True) / known.sum(dim=1, keepdim=True).clamp(min=1)
    return (rates - mean).clamp(-4, 4) * known


def _read(observation: Mapping[str, Tensor], config: NearFieldConfig, history: bool) -> Parts:
    """Batteries and rates and, with `history`, how each user has fared beside the others."""
    profile, charge_j = observation["beam_power"], observation["battery"]
    strongest, progress = profile.amax(dim=-1), observation["progress"]
    channel, power_now = _estimate(observation)
    break_even = battery.break_even_rate(config, charge_j, (1 - progress) * config.horizon + 1)
    summed = observation["average_rate"] * progress * config.horizon
    when_served = battery.rate_when_served(config, charge_j, summed)
    peak_rate, rate_now = torch.log2(1 + strongest), torch.log2(1 + power_now)
    typical_rate = _fill_unmeasured(peak_rate)
    # How well a user's beams are known: noise clipped at its mean averages 0.63 after one sweep,
    # and nears 1 after many.
    floor = profile.clamp(max=1).mean(dim=-1)
    features = [
        observation["eligible"],
        battery.spare_j(config, charge_j) * (2 / config.capacity_j),
        torch.log(break_even.clamp(1, 1000)) - 2,
        (10 * (floor - 0.63)).clamp(min=-1.5),
        observation["average_rate"] * RATE_SCALE,
        _fill_unmeasured(when_served) * (4 * RATE_SCALE) - 3,
        typical_rate * (2 * RATE_SCALE) - 2,
        rate_now * (2 * RATE_SCALE) - 2,
        (rate_now - typical_rate) / 2 * (power_now > 0),
    ]
    if history:
        # The observation has no count of services, but the rates and the battery imply it.
        services = summed / torch.where(when_served > 0, when_served, peak_rate).clamp(min=0.1)
        unheard, blocks = strongest == 0, progress * config.horizon
        features += [
            8 / (4 + blocks),  # The first few blocks decide how well the beams are learned.
            2.0 * unheard,
            2.0 * (unheard & (unheard.cumsum(dim=1) == 1)),  # So that just one can be let in.
            _centre_rates(peak_rate),
            _centre_rates(when_served),
            2.0 * (observation["last_rate"] > 0) - 1,
            2 / (1 + services),
            2 * (services / blocks.clamp(min=1)).clamp(max=1) - 1,
        ]
    return Parts(features, _estimate_direction(profile, strongest), channel)


_VERSION_1 = Tokenizer(
    read=partial(_read, history=False),
    count=9,
    directions=lambda config: _LAGS,
    keys=NearFieldGraph.keys,
)
TOKENS = replace(
    _VERSION_1, read=partial(_read, history=True), count=17, version=2, former=_VERSION_1
)
