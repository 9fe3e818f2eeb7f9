"""Adam for an actor and a critic that have their own learning rates and gradient limits."""

from typing import Any

import torch
from torch import nn

from mumimo_envs.errors import MumimoError


class DivergedError(MumimoError):
    """The loss or its gradient stopped being finite."""


def make_optimizer(
    actor: nn.Module, critic: nn.Module, learning_rate: float, critic_ratio: float, max_norm: float
) -> torch.optim.Optimizer:
    """Return Adam with a group for the actor's encoder, any `head_parameters`, and the critic.

    SB3 gives every group one rate and clips them together. Before each step, a hook scales the
    critic's rate, and the encoder's by its group's `rate_ratio` if there is a head beside it. It
    also clips the actor and the critic apart.
    """
    encoder: list[nn.Parameter] = []
    head: list[nn.Parameter] = []
    for name, weight in actor.named_parameters():
        (head if name.startswith("head_parameters.") else encoder).append(weight)
    groups = [{"params": weights} for weights in (encoder, head, [*critic.parameters()]) if weights]
    optimizer = torch.optim.Adam(groups, lr=learning_rate, fused=True)

    def prepare_step(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        *actor_groups, critic_group = optimizer.param_groups
        critic_group["lr"] = actor_groups[-1]["lr"] * critic_ratio
        actor_groups[0]["lr"] = actor_groups[-1]["lr"] * actor_groups[0].get("rate_ratio", 1.0)
        for module in (actor, critic):
            if not nn.utils.clip_grad_norm_(module.parameters(), max_norm, foreach=True).isfinite():
                raise DivergedError("The loss is not finite. Try a lower train.learning_rate.")

    optimizer.register_step_pre_hook(prepare_step)
    return optimizer
