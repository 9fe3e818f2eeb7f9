"""Two-phase near-field beam training (Zhang, Wu and You, 2022)."""

import numpy as np

from mumimo_envs.arrays import Array, power
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Probe
from mumimo_envs.near_field.beam_training.selection import indices_of, serve_best
from mumimo_envs.near_field.config import NearFieldConfig


class TwoPhase(BeamTrainer):
    """Find the angle with the DFT beams, then the distance with that angle's rings."""

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """The sweep, and the rings of one user's three angles."""
        pilots = config.num_antennas + min(3, config.num_antennas) * config.num_rings
        return pilots, pilots

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """A near-field path spreads over several DFT beams, and its angle is the middle one."""
        antennas = self.config.num_antennas
        rows, users = scheduled.nonzero()
        received = power(probe(np.arange(antennas)).values[rows, users])
        rank = np.cumsum(received > received.max(axis=1, keepdims=True) / 2, axis=1)
        # Of two middle beams take the lower: their average could lie between two clusters.
        middle = np.argmax(rank >= (rank[:, -1:] + 1) // 2, axis=1)
        angles = np.zeros((len(scheduled), antennas), dtype=np.bool_)
        for side in (-1, 0, 1):
            angles[rows, np.clip(middle + side, 0, antennas - 1)] = True
        angle_indices = indices_of(angles)[:, None, :]
        rings = np.arange(0, self.config.num_codewords, antennas)[:, None]
        codewords = np.where(angle_indices >= 0, angle_indices + rings, -1).reshape(
            len(angle_indices), -1
        )
        return serve_best(probe(codewords), scheduled)
