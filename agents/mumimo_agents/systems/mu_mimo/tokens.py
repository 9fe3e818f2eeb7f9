"""What the networks see of the MU-MIMO cell."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from mumimo_agents.neural.tokens import RATE_SCALE, Parts, Tokenizer, as_complex
from mumimo_envs.mu_mimo.config import MuMimoConfig


def _read(observation: Mapping[str, Tensor], config: MuMimoConfig) -> Parts:
    """Gains span 50 dB, so every power enters as a logarithm."""
    norm = torch.linalg.vector_norm(observation["channel"], dim=-1)
    direction = observation["channel"] / (norm[..., None] + 1e-20)
    alone = torch.log2(1 + norm**2)  # The rate if served alone.
    mean_alone = alone.mean(dim=1, keepdim=True)
    average = observation["average_rate"] + 1e-6
    share = average / average.mean(dim=1, keepdim=True)
    unfairness = (share**2).mean(dim=1, keepdim=True)  # 1 / Jain's index.
    features = [
        alone * (2 * RATE_SCALE) - 2,
        (alone - mean_alone) / 3,
        mean_alone * (2 * RATE_SCALE) - 2,
        2 * (share / unfairness).clamp(max=4) - 2,
        2 * torch.log(share + 0.1),
        2 * torch.log(unfairness),
        torch.log(average.sum(dim=1, keepdim=True) / config.user_limit + 0.1) - 1,
        torch.full_like(unfairness, math.log(config.num_users / config.user_limit) - 1),
        observation["violations"],
    ]
    return Parts(features, as_complex(direction), as_complex(observation["channel"]))


TOKENS = Tokenizer(
    read=_read,
    count=9,
    directions=lambda config: config.num_antennas,
    keys=("channel", "average_rate", "violations"),
    beamformer=lambda config: config.beamformer,
)
