"""A trainer's beams in any of their three forms, checked before a kernel trusts them."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.protocol import AnyBeams, Focus
from mumimo_envs.phy.codebooks import PolarCodebook
from mumimo_envs.phy.steering import spherical_steering

_INDEX = np.dtype(np.int64)


class BeamSet:
    """(rows, n) beams. They are codewords unless `foci` or `vectors` is given."""

    def __init__(
        self, numbers: Array, foci: Array | None = None, vectors: Array | None = None
    ) -> None:
        #: (rows, n): codeword indices, or else 0…n − 1, and −1 where there is no beam.
        self.numbers = numbers
        #: (3, rows, n): the fields of a `Focus`.
        self.get_foci = foci
        #: (rows, n, antennas) complex64, with unit norms.
        self.vectors = vectors
        self.are_codewords = foci is None and vectors is None

    def list_vectors(self, codebook: PolarCodebook) -> tuple[Array, Array]:
        """Each beam's row in a table of unit-norm vectors, or −1, and that table."""
        if self.are_codewords and codebook.is_small:
            return self.numbers, codebook.get_matrix()
        present = self.numbers >= 0
        if self.vectors is not None:
            table = self.vectors[present]
        elif self.get_foci is not None:
            sine, distance_m, aperture = self.get_foci[:, present]
            array = codebook.num_antennas, codebook.wavelength_m
            table = spherical_steering(sine, distance_m, *array, aperture)
        else:
            table = codebook.vectors(self.numbers[present])
        return np.where(present, present.cumsum().reshape(present.shape) - 1, -1), table


def read_beams(beams: AnyBeams, row_count: int, codebook: PolarCodebook, caller: str) -> BeamSet:
    """What a trainer passed to `probe` or returned from `select`, in arrays of our own."""
    if isinstance(beams, Focus):
        return _read_foci(beams, row_count, caller)
    array = np.asarray(beams)
    kind = array.dtype.kind
    if kind == "c":
        return _read_vectors(array, row_count, codebook.num_antennas, caller)
    if array.ndim == 1:
        array = array[None].repeat(row_count, axis=0)
    if array.ndim != 2 or len(array) != row_count or (kind not in "iu" and array.size):
        raise MumimoError(
            f"{caller} takes integer codeword indices of shape (n,) or ({row_count}, n), a Focus, "
            f"or complex vectors, not {array.dtype} of shape {np.shape(beams)}."
        )
    numbers = array.astype(_INDEX, "C")
    if (largest := _find_max_magnitude(numbers)) >= codebook.size:
        raise MumimoError(f"{caller} got codeword {largest}, past the end of the codebook.")
    return BeamSet(numbers)


@kernel
def _find_max_magnitude(numbers: Array) -> int:
    largest = -1
    for number in numbers.flat:
        largest = max(largest, number)
    return largest


def _read_foci(focus: Focus, row_count: int, caller: str) -> BeamSet:
    try:
        foci = np.empty((3, row_count, (np.broadcast(*focus).shape or (1,))[-1]))
        foci[0], foci[1], foci[2] = focus
    except ValueError, TypeError:
        raise MumimoError(
            f"{caller} takes a Focus of real fields that broadcast to (n,) or ({row_count}, n), "
            f"not fields of shapes {[np.shape(field) for field in focus]}."
        ) from None
    numbers = np.empty(foci.shape[1:], dtype=np.int64)
    if not _number_foci(foci, numbers):
        raise MumimoError(
            f"{caller} got a Focus that is no beam. It needs a finite sine, a distance_m other "
            "than 0 or NaN, and an aperture from 0 to 1."
        )
    return BeamSet(numbers, foci=foci)


@kernel
def _number_foci(foci: Array, numbers: Array) -> bool:
    sound = True
    for row in range(numbers.shape[0]):
        for i in range(numbers.shape[1]):
            sine, distance_m, aperture = foci[0, row, i], foci[1, row, i], foci[2, row, i]
            numbers[row, i] = i if aperture else -1
            if aperture:
                sound &= abs(sine) < 1e12 and abs(distance_m) > 1e-12 and 0 < aperture <= 1
    return sound


def _read_vectors(vectors: Array, row_count: int, antennas: int, caller: str) -> BeamSet:
    if vectors.shape[:-2] not in ((), (row_count,)) or vectors.shape[1:][-1:] != (antennas,):
        raise MumimoError(
            f"{caller} takes vectors of shape (n, {antennas}) or ({row_count}, n, {antennas}), not "
            f"{vectors.shape}."
        )
    unit = np.empty((row_count, *vectors.shape[-2:]), dtype=np.complex64)
    unit[:], numbers = vectors, np.empty(unit.shape[:2], dtype=np.int64)
    if not _normalise(unit.view(np.float32), numbers):
        raise MumimoError(f"{caller} got a vector that holds a NaN or an infinity.")
    return BeamSet(numbers, vectors=unit)


@kernel
def _normalise(vectors: Array, numbers: Array) -> bool:
    for row in range(len(vectors)):
        for i in range(vectors.shape[1]):
            energy = 0.0
            for n in range(vectors.shape[2]):
                energy += np.float64(vectors[row, i, n]) ** 2
            if not energy < np.inf:
                return False
            numbers[row, i], scale = i if energy else -1, 1 / np.sqrt(energy)
            for n in range(vectors.shape[2] if energy else 0):
                vectors[row, i, n] *= scale
    return True
