"""Sixteen float32 values that a kernel handles as one number.

numba vectorises only long loops, and a channel vector or a list of candidates is short. `Lanes`
are LLVM's own vectors, which it maps to whatever registers the processor has. They take + − × ÷,
with each other or with a plain number. Nothing here checks an array's bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline

LANES = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FAST = ("contract", "nsz")  # Lets a product and a sum fuse.


def pad_count(count: int) -> int:
    """`count` rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def pad_to_lanes(vectors: Array) -> Array:
    """(..., n) complex as contiguous interleaved float32, with zeros up to a multiple of LANES."""
    floats = np.ascontiguousarray(vectors, dtype=np.complex64).view(np.float32)
    if (width := floats.shape[-1]) % LANES == 0:
        return floats
    wider = np.zeros((*floats.shape[:-1], pad_count(width)), dtype=np.float32)
    wider[..., :width] = floats
    return wider


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _make_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors. A plain number fills all the lanes."""

    def vector(kind: Any, value: Any) -> Any:
        if kind == _LANES:
            return value
        single = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(_FLOATS(ir.Undefined), single, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(0))

    return list(map(vector, signature.args, values))


def _declare(name: Any, result: Any, emit: Callable[..., Any], *kinds: tuple[Any, ...]) -> None:
    """Make the function or operator `name` compile to `emit(builder, *vectors)`."""
    for signature in kinds:
        lower_builtin(name, *signature)(lambda *call: emit(call[1], *_make_vectors(*call)))

    def infer_type(*argument_types: Any) -> Any:
        return (
            result
            if any(all(map(isinstance, argument_types, signature)) for signature in kinds)
            else None
        )

    typer: Any = (
        (lambda x: infer_type(x)) if len(kinds[0]) == 1 else (lambda x, y: infer_type(x, y))
    )
    type_callable(name)(lambda context: typer)


_ONE = ((_LanesType,),)
_TWO = ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType))


def _define_operation(kinds: Any, result: Any = _LANES) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that kernels call, without the builder."""

    def declare(emit: Callable[..., Any]) -> Any:
        _declare(emit, result, emit, *kinds)
        return emit

    return declare


def _make_arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FAST)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _declare(_operator, _LANES, _make_arithmetic(_instruction), *_TWO)


@_define_operation([(types.Number,)])
def spread(builder: Any, x: Any) -> Any:
    """`spread(x)`: the number x in every lane."""
    return x


@_define_operation(_TWO)
def lesser(builder: Any, x: Any, y: Any) -> Any:
    """`lesser(x, y)`: the minimum, lane by lane. It is y where x is NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@_define_operation(_TWO)
def greater(builder: Any, x: Any, y: Any) -> Any:
    """`greater(x, y)`: the maximum, lane by lane. It is y where x is NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_define_operation(_ONE, types.float32)
def total(builder: Any, x: Any) -> Any:
    """`total(x)`: the sum of the lanes."""
    for half in (8, 4, 2, 1):
        moved = builder.shuffle_vector(x, x, _INTEGERS([i ^ half for i in range(LANES)]))
        x = builder.fadd(x, moved)
    return builder.extract_element(x, ir.IntType(32)(0))


@_define_operation(_ONE)
def times_j(builder: Any, x: Any) -> Any:
    """`times_j(x)`: j·x, for eight complex numbers with their two parts interleaved."""
    order = [i - 1 if i % 2 else LANES + i + 1 for i in range(LANES)]
    return builder.shuffle_vector(x, builder.fneg(x), _INTEGERS(order))


@_define_operation(_ONE)
def mirror(builder: Any, x: Any) -> Any:
    """`mirror(x)`: the conjugates of eight interleaved complex numbers, in reverse order."""
    order = [2 * LANES - i if i % 2 else LANES - 2 - i for i in range(LANES)]
    return builder.shuffle_vector(x, builder.fneg(x), _INTEGERS(order))


@_define_operation(_ONE)
def _round(builder: Any, x: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS])
    rint = cgutils.get_or_insert_function(builder.module, signature, f"llvm.rint.v{LANES}f32")
    return builder.call(rint, [x])


@inline
def cos_turns(turns: Any) -> Any:
    """cos(2π·turns), within 2e-6. The polynomial is a least-squares fit on Chebyshev nodes."""
    x = turns - _round(turns)
    z = x * x
    series = 64.9286574 + z * (-85.2716215 + z * (58.7904921 + z * -21.0711056))
    return 0.999999211 + z * (-19.7389804 + z * series)


@_define_operation(_ONE)
def _exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _INTEGERS), _INTEGERS(23))
    return builder.sitofp(builder.sub(biased, _INTEGERS(127)), _FLOATS)


@_define_operation(_ONE)
def _mantissa(builder: Any, x: Any) -> Any:
    fraction = builder.and_(builder.bitcast(x, _INTEGERS), _INTEGERS(0x007FFFFF))
    return builder.bitcast(builder.or_(fraction, _INTEGERS(0x3F800000)), _FLOATS)


@inline
def log2(x: Any) -> Any:
    """log₂ x for x ≥ 1, within 3e-5. The polynomial is a least-squares fit of log₂(1 + u)."""
    u = _mantissa(x) - 1
    series = 1.44182512 + u * (-0.70867494 + u * (0.41539777 + u * (-0.19439043 + u * 0.04587075)))
    return _exponent(x) + u * series


def _get_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index_kind = signature.args[:2]
    index = [
        context.cast(builder, value, index_type, types.intp)
        for value, index_type in zip(
            cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True
        )
    ]
    array = context.make_array(kind)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(item, _FLOATS.as_pointer())


def _fits(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index)


@intrinsic  # type: ignore[untyped-decorator]
def load(context: Any, array: Any, index: Any) -> Any:
    """`load(array, (i, j))`: the LANES values of a contiguous float32 array from [i, j] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, values), align=4)

    return (_LANES(array, index), emit) if _fits(array, index) else None


@intrinsic  # type: ignore[untyped-decorator]
def store(context: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`store(array, (i, j), lanes)`: the reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _get_pointer(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return (types.none(array, index, lanes), emit) if _fits(array, index) else None
