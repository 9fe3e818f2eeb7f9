"""Taking over a channel array that a user's code has made."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.errors import MumimoError


def validate_channel(channel_like: Any, shape: tuple[int, ...], axes: str, maker: str) -> Array:
    """A private complex64 copy, so that `maker` cannot change it later."""
    with np.errstate(over="ignore"):
        channel = np.array(channel_like, dtype=np.complex64, order="C")
    if channel.shape != shape:
        raise MumimoError(f"The {maker} must return ({axes}) = {shape}, not {channel.shape}.")
    if not np.abs(channel.view(np.float32)).max() < 1e18:  # float32 could not square more.
        raise MumimoError(f"The {maker} gave a NaN, or an amplitude above 1e18.")
    return channel
