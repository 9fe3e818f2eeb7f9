"""Sending pilots: the only way in which a beam trainer learns, and where its cost is counted."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel, run_over_rows
from mumimo_envs.core.draws import draw_complex_normal
from mumimo_envs.core.streams import Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.mean_power import MeanPower, update_means
from mumimo_envs.near_field.beam_training.protocol import AnyBeams, Measurement, Probe
from mumimo_envs.near_field.beams import BeamSet, read_beams
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.links import Links


class Pilots:
    """Counts the pilots and reports of a block, and keeps the mean power on each DFT beam."""

    def __init__(self, config: NearFieldConfig, links: Links, noise: Streams, oracle: bool) -> None:
        self._links, self._noise, self._oracle = links, noise, oracle
        self._codebook, self._block_symbols = config.polar, config.block_symbols
        self.beam_power = MeanPower(noise.rows, config.num_users, config.num_antennas)
        self.start_block()

    def start_block(self) -> None:
        """Start the counts again."""
        #: (2, rows): the pilots sent and the values reported.
        self.counts = np.zeros((2, self._noise.rows), np.int64)

    def probe_for(self, allowed: Array) -> Probe:
        """What a trainer calls to reach the (rows, users) mask."""
        return partial(self._probe, allowed)

    def _probe(
        self, allowed: Array, beams: AnyBeams, listeners: ArrayLike | None = None
    ) -> Measurement:
        requested = read_beams(beams, len(allowed), self._codebook, "probe()")
        if listeners is None:
            return self.send(allowed[:, :, None], requested)
        mask, shape = np.asarray(listeners), (*allowed.shape, requested.numbers.shape[1])
        if mask.dtype != np.bool_ or mask.shape not in (shape, shape[:2]):
            raise MumimoError(
                f"probe() takes as listeners a boolean mask of shape {shape[:2]} or {shape}, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        return self.send(
            np.logical_and(np.atleast_3d(mask), allowed[:, :, None], order="C"), requested
        )

    def send(self, receiver_mask: Array, beams: BeamSet) -> Measurement:
        """Send each beam once. The (rows, users, 1 or n) mask hears hᴴd plus CN(0, 1) noise.

        In `beams.numbers`, those that are not sent become −1.
        """
        sent, is_oracle = beams.numbers, self._oracle
        counts = np.zeros_like(self.counts) if is_oracle else self.counts
        _fit(sent, receiver_mask, sent.shape[1] if is_oracle else self._block_symbols, counts)
        values = self._links.compute_responses(receiver_mask, beams)
        function, states = self._noise.addresses
        run_over_rows(
            _receive,
            len(sent),
            1e-3 * values.size,
            values,
            receiver_mask,
            sent,
            not is_oracle,
            function,
            states,
            beams.are_codewords,
            self.beam_power.means,
            self.beam_power.counts,
        )
        return Measurement(sent, values)


@kernel
def _fit(sent: Array, receiver_mask: Array, symbols: int, counts: Array) -> None:
    """Replace with −1 the probes that do not fit in the block, and count the others' values."""
    for row in range(len(sent)):
        count, values, listeners = counts[0, row], 0, 0
        for i in range(sent.shape[1]):
            if i < receiver_mask.shape[2]:
                listeners = 0
                for k in range(receiver_mask.shape[1]):
                    listeners += receiver_mask[row, k, i]
            if sent[row, i] >= 0 and count < symbols and listeners > 0:
                count, values = count + 1, values + listeners
            else:
                sent[row, i] = -1
        counts[0, row], counts[1, row] = count, counts[1, row] + values


@kernel
def _receive(
    first: int,
    last: int,
    values: Array,
    receiver_mask: Array,
    sent: Array,
    is_noisy: bool,
    function: int,
    states: Array,
    is_averaged: bool,
    means: Array,
    counts: Array,
) -> None:
    """Add noise to the `values` that are received, and then add their power to the `means`."""
    users, width = values.shape[1:]
    hears_all = receiver_mask.shape[2] == 1
    indices, noise = np.empty(users * width, np.uint32), np.empty(users * width, np.complex64)
    for row in range(first, last if is_noisy else first):
        count = 0
        for k in range(users):
            if not hears_all or receiver_mask[row, k, 0]:
                for i in range(width):
                    if sent[row, i] >= 0 and (hears_all or receiver_mask[row, k, i]):
                        indices[count] = k * width + i
                        count += 1
        draw_complex_normal(function, states[row], noise[:count])
        row_values = values[row].reshape(-1)
        for i in range(count):
            row_values[indices[i]] += noise[i]
    if is_averaged:
        rows = slice(first, last)
        update_means(means[rows], counts[rows], receiver_mask[rows], sent[rows], values[rows])
