"""Steering vectors of a uniform linear array with half-wavelength spacing."""

import numpy as np
from numpy.typing import ArrayLike

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.phy.series import phasor

SPEED_OF_LIGHT_M_S = 3e8  # As in the papers, which makes the wavelength 3 mm at 100 GHz.
_f, _u = np.float32, np.uint64  # An unsigned index needs no test for wrapping round.


def make_element_offsets(num_antennas: int) -> Array:
    """δₙ = n − (N − 1)/2: each element's place, in spacings from the centre."""
    return np.arange(num_antennas) - (num_antennas - 1) / 2


def make_planar_steering(sine: ArrayLike, num_antennas: int) -> Array:
    """Far field: aₙ = exp(+jπθδₙ)/√N, with θ the sine of the angle. Shape (..., N), complex64."""
    turns = np.asarray(sine)[..., None] * (make_element_offsets(num_antennas) / 2)
    # Whole turns go first, so float32 is enough.
    angle = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    out = np.empty(turns.shape, dtype=np.complex64)
    norm = np.float32(num_antennas**-0.5)
    out.real, out.imag = np.cos(angle) * norm, np.sin(angle) * norm
    return out


def spherical_steering(
    sine: ArrayLike,
    distance_m: ArrayLike,
    num_antennas: int,
    wavelength_m: float,
    aperture: ArrayLike = 1.0,
) -> Array:
    """Near field: bₙ = exp(−j2π(rₙ − r)/λ)/√N. Shape (..., N), complex64, with unit norm.

    rₙ = √(r² + yₙ² − 2·r·yₙ·θ) is the exact distance to the element at yₙ = δₙλ/2. As r grows
    this tends to `make_planar_steering`, and an infinite r gives it exactly. An `aperture` below 1
    uses only that share of the elements, about the centre, for a beam that much wider.

    Args:
        sine: The sine of the angle from broadside.
        distance_m: The distance from the array's centre.
        num_antennas: N.
        wavelength_m: λ.
        aperture: The share of the elements that send. It broadcasts with `sine` and `distance_m`.
    """
    points = np.array(np.broadcast_arrays(sine, distance_m, aperture), dtype=np.float64)
    out = np.empty((*points.shape[1:], num_antennas), dtype=np.complex64)
    flat = out.view(np.float32).reshape(-1, 2 * num_antennas)
    _steer_all(points.reshape(3, -1), float(wavelength_m), flat)
    return out


@kernel
def _steer_all(points: Array, wavelength_m: float, out: Array) -> None:
    for i in range(len(out)):
        steer(points[0, i], 1 / points[1, i], points[2, i], wavelength_m, out[i])


@kernel
def steer(sine: float, nearness: float, aperture: float, wavelength_m: float, out: Array) -> None:
    """out ← one `spherical_steering` vector, as 2N interleaved float32. `nearness` is 1/r."""
    antennas = len(out) // 2
    unused = min(int((1 - aperture) * antennas / 2), (antennas - 1) // 2)  # At each end.
    if unused:
        out[:] = 0
    norm, centre = _f((antennas - 2 * unused) ** -0.5), (antennas - 1) / 2
    for n in range(_u(unused), _u(antennas - unused)):
        y = (np.int32(n) - centre) * (wavelength_m / 2)
        # (rₙ² − r²)/r, so that rₙ − r comes without subtracting two large numbers.
        excess = y * (y * nearness - 2 * sine)
        turns = excess / ((1 + np.sqrt(abs(1 + excess * nearness))) * -wavelength_m)
        cos, sin = phasor(_f(turns - np.rint(turns)))
        out[_u(2) * n], out[_u(2) * n + _u(1)] = norm * cos, norm * sin


@inline
def quarter_turn(vector: Array, out: Array) -> None:
    """out ← −j · vector, both interleaved, for `inner`."""
    for n in range(len(vector) // 2):
        out[2 * n], out[2 * n + 1] = vector[2 * n + 1], -vector[2 * n]


@inline
def inner(left: Array, right: Array, turned: Array) -> complex:
    """leftᴴ·right for interleaved vectors. With right's `quarter_turn`, it is two real sums."""
    real = imag = _f(0)
    for n in range(len(left)):
        real += left[n] * right[n]
        imag += left[n] * turned[n]
    return complex(real, imag)
