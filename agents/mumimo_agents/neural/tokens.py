"""Tokens: what a network sees of each user. A system says how its observation becomes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

RATE_SCALE = 1 / 8  # Rates are up to about 16 bit/s/Hz.


class Tokens(NamedTuple):
    """What an encoder reads, under either value of `policy.features`.

    Where an action has several resources, such as subbands, each one of each episode is a row.
    """

    #: (rows, users, Task.features): numbers near unit size, whatever the user's phase or index.
    features: Tensor
    #: (rows, users, Task.directions) complex: the channel's direction, with norm up to 1.
    direction: Tensor
    #: (rows, users) mask.
    eligible: Tensor
    #: (rows, users, n) complex, in noise amplitudes. None if the station has no estimate.
    channel: Tensor | None
    #: (episodes, 1): the steps until the horizon, for the critic.
    steps_left: Tensor
    #: (rows, users, users): [i, j] is the weight of j in i's neighbourhood. None: no edges.
    edges: Tensor | None = None
    #: (rows, users) uniform numbers that decide a sampled group. None: torch's own generator.
    uniform_samples: Tensor | None = None


class Parts(NamedTuple):
    """A system's share of the tokens. Whatever differs by resource has that axis after the rows."""

    #: Each is (rows, 1), (rows, users) or (rows, resources, users).
    features: Sequence[Tensor] = ()
    #: (rows, users, n) or (rows, resources, users, n) complex, with a norm of at most 1.
    direction: Tensor | None = None
    #: The channel estimate in noise amplitudes, in the same form.
    channel: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """What a system's `Profile.tokens` names. The defaults are those of a system that has none.

    Every token starts with the progress, log(1 + steps) and the user's last rate. The features of
    `read` follow, and then those of the keys that are not in `keys` (see extra_keys.py).
    """

    #: `(observation, config)`, with the observation as tensors.
    read: Callable[[Mapping[str, Tensor], Any], Parts] = lambda observation, config: Parts()
    #: How many features `read` gives.
    count: int = 0
    #: The length of its direction under a config.
    directions: Callable[[Any], int] = lambda config: 0
    #: The observation keys that `read` uses, or leaves out on purpose.
    keys: tuple[str, ...] = ()
    #: The receiver under which `ia-conformer` reckons a group's rates from the channel.
    beamformer: Callable[[Any], str] = lambda config: "mmse"
    #: Stored with weights. Features that change get a new version.
    version: int = 1
    #: The previous version, which stored weights may need.
    former: Tokenizer | None = None


def as_complex(interleaved: Tensor) -> Tensor:
    """(..., 2n) real and imaginary parts as (..., n) complex numbers."""
    return torch.view_as_complex(interleaved.contiguous().unflatten(-1, (-1, 2)))


def flatten_tokens(tokens: Tokens) -> Tensor:
    """(rows, users, features + 2·directions): the features, then the direction."""
    return torch.cat([tokens.features, torch.view_as_real(tokens.direction).flatten(2)], dim=2)
