"""The `beam_channel` observation, which `survey` and `oracle-csi` share.

Entry (i, j) estimates hᵢᴴdⱼ in noise amplitudes, where dⱼ is user j's strongest codeword in this
block. Two users with the same strongest codeword have equal columns. The rows and columns of
users who are not eligible are 0.
"""

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays, as_interleaved, power
from mumimo_envs.core import spaces


def make_beam_channel_space(users: int) -> dict[str, Box]:
    """The key, with one episode's space."""
    return {"beam_channel": spaces.complex_matrix(users, users)}


def make_beam_channel(responses: Array, eligible: Array) -> Arrays:
    """The key, from (rows, users, codewords) estimates of hᴴd that are 0 for ineligible users."""
    strongest = np.where(eligible, power(responses).argmax(axis=2), -1)
    return {"beam_channel": as_interleaved(select_responses(responses, strongest))}


def select_responses(responses: Array, beams: Array) -> Array:
    """(rows, users, users): the columns that the (rows, users) `beams` name, and 0 for a −1."""
    selected = responses[np.arange(len(beams))[:, None], :, beams] * (beams >= 0)[:, :, None]
    return selected.swapaxes(1, 2)
