"""A logarithm and a phasor for kernels, accurate to float32 rounding.

libm's log, sin and cos do not vectorise under numba, and these short series do.
"""

from typing import Any

import numpy as np

from mumimo_envs.compiled import inline

_f = np.float32


@inline
def log(x: Any) -> Any:
    """ln x = e ln 2 + 2 atanh((m − 1)/(m + 1)), where x = m·2^e and m is in [√½, √2)."""
    bits = _f(x).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    s = (mantissa - _f(1)) / (mantissa + _f(1))
    z = s * s
    series = _f(2) + z * (_f(2 / 3) + z * (_f(2 / 5) + z * (_f(2 / 7) + z * _f(2 / 9))))
    return _f(np.int32(exponent)) * _f(np.log(2.0)) + s * series


@inline
def phasor(turns: Any) -> tuple[Any, Any]:
    """(cos, sin) of 2π·turns for |turns| ≤ ½, by doubling the half angle's Taylor series."""
    x = _f(np.pi) * turns
    z = x * x
    sin = _f(-1 / 5040) + z * (_f(1 / 362880) + z * _f(-1 / 39916800))
    sin = x * (_f(1) + z * (_f(-1 / 6) + z * (_f(1 / 120) + z * sin)))
    cos = _f(1 / 40320) + z * (_f(-1 / 3628800) + z * _f(1 / 479001600))
    cos = _f(1) + z * (_f(-1 / 2) + z * (_f(1 / 24) + z * (_f(-1 / 720) + z * cos)))
    return cos * cos - sin * sin, _f(2) * sin * cos
