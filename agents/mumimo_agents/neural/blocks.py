"""The Conformer block (Gulati et al., 2020), for a set of users.

It has no dropout or batch norm, because SB3 collects in eval mode and trains in train mode, and
the two must give the same probabilities.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mumimo_envs.errors import MumimoError


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, length, width) to (batch, heads, length, width / heads)."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def apply_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Attention on split heads, joined again. Plain products beat the fused kernel at our sizes."""
    scores = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
    weights = (scores if bias is None else scores + bias).softmax(dim=3)
    return (weights @ value).transpose(1, 2).flatten(2)


def check_heads(width: int, heads: int) -> None:
    """Refuse a width that the heads cannot share."""
    if width % heads:
        raise MumimoError(f"width={width} must be a multiple of heads={heads}.")


def _make_feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
    )


class _Convolution(nn.Module):
    """Pointwise, gate, three-tap convolution, swish, pointwise.

    The taps run along each user's own embedding. Along users, the result would depend on their
    arbitrary order.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.taps = nn.Parameter(torch.tensor([0.25, 1.0, 0.25]))
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        shifts = torch.stack([torch.ones(width - abs(k)).diag(k) for k in (-1, 0, 1)], dim=2)
        self.shifts: Tensor
        self.register_buffer("shifts", shifts, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # As a banded matrix, since conv1d is many times slower on a single channel.
        return self.out(functional.linear(self.gate(x), self.shifts @ self.taps))


class ConformerBlock(nn.Module):
    """Half feed-forward, self-attention, convolution, half feed-forward, each with a residual."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        check_heads(width, heads)
        self.num_heads = heads
        self.first, self.second = _make_feed_forward(width), _make_feed_forward(width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.convolution = _Convolution(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """x: (rows, users, width). bias: (rows, heads, users, users), added to the attention."""
        x = x.add(self.first(x), alpha=0.5)
        query, key, value = split_heads(self.project(x), 3 * self.num_heads).chunk(3, dim=1)
        x = x + self.mix(apply_attention(query, key, value, bias))
        x = x + self.convolution(x)
        return self.norm(x.add(self.second(x), alpha=0.5))
