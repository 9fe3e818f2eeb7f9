"""Kernels that draw a whole batch's random numbers from its NumPy generators."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel
from mumimo_envs.phy.series import log, phasor

_f = np.float32
_BLOCK = 1024  # Raw words handled at a time: they stay in the first-level cache.


@intrinsic  # type: ignore[untyped-decorator]
def _next_uint64(context: Any, function: Any, state: Any) -> Any:
    """Call a NumPy bit generator through the addresses in its `ctypes` interface."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        prototype = ir.FunctionType(ir.IntType(64), [pointer]).as_pointer()
        callee = builder.inttoptr(arguments[0], prototype)
        return builder.call(callee, [builder.inttoptr(arguments[1], pointer)])

    return types.uint64(types.intp, types.intp), emit


@kernel
def fill_uniform(first: int, last: int, function: int, states: Array, out: Array) -> None:
    """Fill (rows, n) with what `Generator.random` would give."""
    for row in range(first, last):
        for i in range(out.shape[1]):
            out[row, i] = np.int64(_next_uint64(function, states[row]) >> np.uint64(11)) * 2.0**-53


@kernel
def draw_complex_normal(function: int, state: int, out: Array) -> None:
    """Fill (n,) complex64 from one generator of `Streams.addresses`.

    Box–Muller: √(−ln u)·exp(j2πv), with u and v the two halves of one random word.
    """
    words = np.empty(min(_BLOCK, len(out) + 63), dtype=np.uint64)
    halves, values, floats = words.view(np.int32), words.view(np.float32), out.view(np.float32)
    for start in range(0, len(out), _BLOCK):
        count = min(_BLOCK, len(out) - start)
        for i in range(count):
            words[i] = _next_uint64(function, state)
        block = floats[2 * start : 2 * (start + count)]
        # Whole vectors only: a scalar tail could round differently, and then a value would
        # depend on how many were drawn with it.
        for i in range((count + 63) // 64 * 64):
            u = (abs(_f(halves[2 * i])) + _f(0.5)) * _f(2.0**-31)
            radius = np.sqrt(abs(log(u)))
            cos, sin = phasor(_f(halves[2 * i + 1]) * _f(2.0**-32))
            halves[2 * i] = _f(radius * cos).view(np.int32)
            halves[2 * i + 1] = _f(radius * sin).view(np.int32)
        for i in range(2 * count):
            block[i] = values[i]


@kernel
def fill_complex_normal(
    first: int, last: int, function: int, states: Array, scale: Array, out: Array
) -> None:
    """Fill (rows, n) complex64. The m columns of `scale`, if any, scale m equal runs of a row."""
    for row in range(first, last):
        draw_complex_normal(function, states[row], out[row])
        if scale.shape[1]:
            runs = out[row].view(np.float32).reshape(scale.shape[1], -1)
            for run in range(runs.shape[0]):
                factor = scale[row, run]
                for i in range(runs.shape[1]):
                    runs[run, i] *= factor
