"""Exhaustive search of the polar codebook."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Probe
from mumimo_envs.near_field.beam_training.selection import serve_best
from mumimo_envs.near_field.config import NearFieldConfig


class Exhaustive(BeamTrainer):
    """Probe every polar codeword and serve each user's strongest."""

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """The whole codebook."""
        return config.num_codewords, config.num_codewords

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Sweep the codebook."""
        return serve_best(probe(np.arange(self.config.num_codewords)), scheduled)
