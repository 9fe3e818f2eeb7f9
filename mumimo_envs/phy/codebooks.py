"""The polar codebook. Codeword `ring * N + angle`; ring 0 is the DFT codebook."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.core.memory import require_memory
from mumimo_envs.phy.steering import spherical_steering

_MAX_STORED_BYTES = 2**25


def make_codebook_sines(num_antennas: int) -> Array:
    """θᵢ = (2i − N − 1)/N for i = 1…N."""
    return (2 * np.arange(1, num_antennas + 1) - num_antennas - 1) / num_antennas


def compute_ring_scale_m(num_antennas: int, wavelength_m: float, beta: float) -> float:
    """Z_Δ = N²λ/(8β²). Ring z of angle θ lies at Z_Δ(1 − θ²)/z."""
    return num_antennas**2 * wavelength_m / (8 * beta**2)


def count_rings(num_antennas: int, wavelength_m: float, beta: float, nearest_m: float) -> int:
    """Rings 0 to ceil(Z_Δ / nearest), or ring 0 alone if every user is in the far field."""
    ratio = compute_ring_scale_m(num_antennas, wavelength_m, beta) / nearest_m
    return 1 if ratio < 0.1 else math.ceil(ratio) + 1


def compute_dft_responses(vectors: Array) -> Array:
    """`vectors @ D` along the last axis, by FFT, where D's rows are the DFT beams.

    D is symmetric and unitary, so this takes h* to each hᴴd, and those values' conjugates to h.
    """
    before, after = _make_dft_twiddles(vectors.shape[-1])
    return np.fft.ifft(vectors * before, norm="ortho") * after


@lru_cache(maxsize=4)
def _make_dft_twiddles(num_antennas: int) -> tuple[Array, Array]:
    """Both indices count from the centre c: (i − c)(n − c) = i·n − c·n − c·(i − c)."""
    centre, index = (num_antennas - 1) / 2, np.arange(num_antennas)
    turns = -centre / num_antennas * np.array([index, index - centre])
    before, after = np.exp(2j * np.pi * turns).astype(np.complex64)
    return before, after


@dataclass(frozen=True)
class PolarCodebook:
    """The codebook by its formula. Its size grows as N³, so a large one is never built whole."""

    num_antennas: int
    wavelength_m: float
    beta: float
    rings: int

    @cached_property
    def size(self) -> int:
        """The number of codewords."""
        return self.rings * self.num_antennas

    @cached_property
    def is_small(self) -> bool:
        """Whether it is cheapest to keep every codeword: up to about 512 antennas by default."""
        return 8 * self.size * self.num_antennas <= _MAX_STORED_BYTES

    @property
    def ring_scale_m(self) -> float:
        """Z_Δ."""
        return compute_ring_scale_m(self.num_antennas, self.wavelength_m, self.beta)

    def get_foci(self, codewords: Array) -> tuple[Array, Array]:
        """The sine of the angle and the distance in metres at which each codeword is focused."""
        ring, angle = np.divmod(codewords, self.num_antennas)
        sine = make_codebook_sines(self.num_antennas)[angle]
        with np.errstate(divide="ignore"):
            return sine, self.ring_scale_m * (1 - sine**2) / ring

    def vectors(self, codewords: Array) -> Array:
        """The unit-norm codewords with these indices: (..., N), complex64."""
        return self.get_matrix()[codewords] if self.is_small else _steer(self, codewords)

    def get_matrix(self) -> Array:
        """Every codeword as a row, shared and so read-only."""
        return make_polar_codebook(self.num_antennas, self.wavelength_m, self.beta, self.rings)

    def compute_responses(self, conjugates: Array) -> Array:
        """hᴴd for every codeword: (m, size), from the (m, N) conjugates of channels."""
        if self.is_small:
            return conjugates @ self.get_matrix().T
        (even, odd), antennas = _make_mirrored_halves(self), self.num_antennas
        half, shape = even.shape[1], (len(conjugates), self.rings, even.shape[1])
        front, back = conjugates[:, :half], conjugates[:, ::-1][:, :half]
        shared = ((front + back) @ even.T).reshape(shape)
        opposed = ((front - back) @ odd.T).reshape(shape)
        out = np.empty((len(conjugates), self.rings, antennas), dtype=np.complex64)
        np.add(shared, opposed, out=out[:, :, :half])
        np.subtract(shared, opposed, out=out[:, :, ::-1][:, :, :half])
        return out.reshape(len(conjugates), self.size)


def _steer(book: PolarCodebook, codewords: Array) -> Array:
    return spherical_steering(*book.get_foci(codewords), book.num_antennas, book.wavelength_m)


def _reserve(book: PolarCodebook, bytes_per_entry: int) -> None:
    require_memory(
        bytes_per_entry * book.size * book.num_antennas,
        f"The whole codebook of {book.num_antennas} antennas",
        "Use fewer antennas, or a beam trainer that does not search every codeword.",
    )


@lru_cache(maxsize=2)
def make_polar_codebook(num_antennas: int, wavelength_m: float, beta: float, rings: int) -> Array:
    """Unit-norm codewords as rows: (rings · N, N), complex64, shared and so read-only."""
    book = PolarCodebook(num_antennas, wavelength_m, beta, rings)
    _reserve(book, 8)
    vectors = _steer(book, np.arange(book.size))
    vectors.flags.writeable = False
    return vectors[:]  # A view of a read-only array cannot be made writeable again.


@lru_cache(maxsize=1)
def _make_mirrored_halves(book: PolarCodebook) -> Array:
    """The even and odd parts of the codewords on one side: (2, rings · N/2, N/2).

    The codeword at −θ is the one at θ reversed, so these give both at half the work.
    """
    _reserve(book, 4)
    antennas, half = book.num_antennas, (book.num_antennas + 1) // 2
    halves = np.empty((2, book.rings, half, half), dtype=np.complex64)
    for ring in range(book.rings):
        vectors = book.vectors(ring * antennas + np.arange(half))
        vectors *= 0.5
        front, back = vectors[:, :half], vectors[:, ::-1][:, :half]
        np.add(front, back, out=halves[0, ring])
        np.subtract(front, back, out=halves[1, ring])
    halves[0, :, :, antennas // 2 :] /= 2  # An odd array's middle element is in both halves.
    return halves.reshape(2, -1, half)
