"""Channels whose paths last an episode."""

from typing import Any

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beams import BeamSet
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.links.base import Links
from mumimo_envs.phy.codebooks import compute_dft_responses
from mumimo_envs.phy.steering import inner, quarter_turn, steer


class FixedLinks(Links):
    """Each path is projected onto a codeword once. A probe then costs one product a path.

    A small codebook is projected onto whole. Of a large one only the DFT beams are, and any other
    codeword when a user first hears it, so that the cost follows what is probed.
    """

    def __init__(self, config: NearFieldConfig, model: Any, streams: Streams) -> None:
        super().__init__(config, model, streams)
        book, (row_count, users, paths, antennas) = self._codebook, self._paths.shape
        self._late = not book.is_small
        if self._late:
            self._projections = compute_dft_responses(self._paths.conj())
            # Entries fill from the front, so memory is taken only as codewords turn up.
            self._entries = np.empty((row_count, book.size, users, paths), dtype=np.complex64)
            self._known = np.zeros((row_count, book.size, users), dtype=np.bool_)
            #: Each codeword's entry, or 0 if it has none. Column 0 is free, and holds the count.
            self._entry_of = np.zeros((row_count, book.size), dtype=np.int32)
        else:
            self._projections = np.empty((row_count, users, paths, book.size), dtype=np.complex64)
            for row, out in zip(self._paths, self._projections, strict=True):
                conjugates = row.conj().reshape(-1, antennas)
                np.matmul(conjugates, book.get_matrix().T, out=out.reshape(-1, book.size))

    def advance(self) -> None:
        super().advance()
        self._channel: Array | None = None

    def channel(self) -> Array:
        if self._channel is None:
            self._channel = (self._gains[:, :, None, :] @ self._paths)[:, :, 0]
        return self._channel

    def compute_responses(self, receiver_mask: Array, beams: BeamSet) -> Array:
        if not beams.are_codewords:
            return self._compute_directly(receiver_mask, beams)
        codewords, (row_count, user_count, mask_width) = beams.numbers, receiver_mask.shape
        everyone_hears_all = mask_width == 1
        users = receiver_mask if everyone_hears_all else np.atleast_3d(receiver_mask.any(axis=2))
        out = np.empty((row_count, user_count, codewords.shape[1]), np.complex64)
        _fill_responses(self._projections, self._gains, users, codewords, out)
        if self._late:
            book, paths = self._codebook, self._paths.view(np.float32)
            store = self._entries, self._known, self._entry_of
            arguments = paths, self._gains, users, codewords, book.ring_scale_m, book.wavelength_m
            run_over_rows(_fill_ring_responses, row_count, 0.01 * out.size, *store, *arguments, out)
        return out if everyone_hears_all else out * receiver_mask


@inline
def _run_length(codewords: Array, start: int, size: int) -> int:
    end, stop = start + 1, min(len(codewords), start + size - codewords[start])
    while end < stop and codewords[end] == codewords[end - 1] + 1:
        end += 1
    return end - start


@kernel
def _fill_responses(
    projections: Array, gains: Array, users: Array, codewords: Array, out: Array
) -> None:
    row_count, count, paths, size = projections.shape
    out.fill(0)
    for row in range(row_count):
        start = 0
        while start < codewords.shape[1]:
            first = codewords[row, start]
            if not 0 <= first < size:
                start += 1
                continue
            length = _run_length(codewords[row], start, size)  # A sweep is a run, and vectorises.
            source, target = np.uint64(first), np.uint64(start)
            for k in range(count):
                if users[row, k, 0] and length < 8:
                    for i in range(np.uint64(length)):
                        total = np.complex64(0)
                        for p in range(paths):
                            total += (
                                gains[row, k, p].conjugate() * projections[row, k, p, source + i]
                            )
                        out[row, k, target + i] = total
                elif users[row, k, 0]:
                    for p in range(paths):
                        gain = gains[row, k, p].conjugate()
                        for i in range(np.uint64(length)):
                            out[row, k, target + i] += gain * projections[row, k, p, source + i]
            start += length


@kernel
def _fill_ring_responses(
    first: int,
    last: int,
    entries: Array,
    known: Array,
    entry_of: Array,
    paths: Array,
    gains: Array,
    users: Array,
    codewords: Array,
    ring_scale_m: float,
    wavelength_m: float,
    out: Array,
) -> None:
    """Fill in the responses to codewords beyond ring 0, projecting what is not yet `known`."""
    antennas = paths.shape[3] // 2
    beam, turned = np.empty(2 * antennas, np.float32), np.empty(2 * antennas, np.float32)
    for row in range(first, last):
        listeners: Array = np.flatnonzero(users[row])
        for i in range(codewords.shape[1]):
            codeword = codewords[row, i]
            if codeword < antennas:
                continue
            if not entry_of[row, codeword]:
                entry_of[row, 0] += 1
                entry_of[row, codeword] = entry_of[row, 0]
            entry, steered = entry_of[row, codeword], False
            for k in listeners:
                if not known[row, entry, k]:
                    if not steered:
                        sine = (2 * (codeword % antennas) + 1 - antennas) / antennas
                        nearness = codeword // antennas / (ring_scale_m * (1 - sine**2))
                        steer(sine, nearness, 1.0, wavelength_m, beam)
                        quarter_turn(beam, turned)
                    for p in range(paths.shape[2]):
                        entries[row, entry, k, p] = inner(paths[row, k, p], beam, turned)
                    known[row, entry, k] = steered = True
                total = np.complex64(0)
                for p in range(paths.shape[2]):
                    total += gains[row, k, p].conjugate() * entries[row, entry, k, p]
                out[row, k, i] = total
