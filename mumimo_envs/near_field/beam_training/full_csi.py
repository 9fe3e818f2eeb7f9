"""Estimating every user's whole channel before scheduling."""

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays, as_interleaved
from mumimo_envs.core import spaces
from mumimo_envs.near_field.beam_training.beam_channel import (
    make_beam_channel,
    make_beam_channel_space,
)
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Measurement, Probe
from mumimo_envs.near_field.beam_training.selection import serve_best
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.codebooks import compute_dft_responses


class FullCsi(BeamTrainer):
    """Sweep the DFT beams. They are an orthonormal basis, so ĥ = Σᵢ yᵢ*·dᵢ is least squares."""

    def observation_spaces(self, config: NearFieldConfig) -> dict[str, Box]:
        """`channel`: the estimate, and 0 for users who are not eligible."""
        return {"channel": spaces.complex_matrix(config.num_users, config.num_antennas)}

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """The sweep, which everyone reports."""
        return config.num_antennas, config.num_antennas * config.num_users

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Estimate every eligible user's channel."""
        self._channel = compute_dft_responses(
            probe(np.arange(self.config.num_antennas)).values.conj()
        )
        return {"channel": as_interleaved(self._channel)}

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Predict what every codeword would give, with no more pilots."""
        values = self._get_responses(scheduled)
        everything = np.tile(np.arange(values.shape[2]), (len(scheduled), 1))
        return serve_best(Measurement(everything, values), scheduled)

    def _get_responses(self, users: Array) -> Array:
        """ĥᴴd for the (rows, users) mask and every codeword, and 0 for the other users."""
        codebook = self.config.polar
        values = np.zeros((*users.shape, codebook.size), dtype=np.complex64)
        values[users] = codebook.compute_responses(self._channel[users].conj())
        return values


class OracleCsi(FullCsi):
    """`full-csi` without noise or pilots: an upper bound, not a method."""

    oracle = True

    def observation_spaces(self, config: NearFieldConfig) -> dict[str, Box]:
        """Also `beam_channel`, which is exact here."""
        return super().observation_spaces(config) | make_beam_channel_space(config.num_users)

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Find every eligible user's channel, and its response to each one's strongest codeword."""
        keys = super().survey(probe, eligible)
        self._values = super()._get_responses(eligible)
        return keys | make_beam_channel(self._values, eligible)

    def _get_responses(self, users: Array) -> Array:
        return self._values * users[:, :, None]


class OracleMatched(FullCsi):
    """Knows h without pilots, and serves each user with its matched beam, h/‖h‖."""

    oracle = True

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """The effective channel is the channels' Gram matrix, column by column over the norms."""
        gram = self._channel.conj() @ self._channel.swapaxes(1, 2)
        norms = np.sqrt(np.einsum("rkk->rk", gram).real)
        return Beams(self._channel, gram / np.maximum(norms, 1e-30)[:, None, :])
