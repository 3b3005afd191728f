"""Sixteen doubles as one value in a kernel, which LLVM maps to the processor's vector registers.

Kernels put one row of data in each lane. Arithmetic works between lanes, and with a float on
either side. Unlike an auto-vectorised loop, a running sum stays in registers whatever the number
of columns is.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_WORDS = ir.VectorType(ir.IntType(64), LANES)
_FUSE = ("contract",)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _DOUBLES)


def _doubles(value: float) -> Any:
    return ir.Constant(_DOUBLES, [value] * LANES)


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * LANES)


def _pick(builder: Any, vector: Any, positions: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
    return builder.shuffle_vector(vector, vector, mask)


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_doubles(0.0), scalar, ir.IntType(32)(0))
    return _pick(builder, first, [0] * LANES)


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Give an intrinsic's signature and code, broadcasting any scalar operands."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_as_lanes(context, builder, v, k) for v, k in zip(values, kinds, strict=True))
        return emit(builder, *operands)

    return _lanes(*kinds), generate


def _define_operator(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def emit(builder: Any, a: Any, b: Any) -> Any:
            return getattr(builder, instruction)(a, b, flags=_FUSE)

        return _elementwise(emit, left, right)

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _lanes in (left, right) else None

    for python_operator in operators:
        overload(python_operator)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    element = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(element, _DOUBLES.as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Read consecutive doubles from `array[index]` on, without a bounds check."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values), align=8)

    return _lanes(array, index), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write consecutive doubles from `array[index]` on, without a bounds check."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, index, _lanes), generate


@intrinsic
def spread(typing_context: Any, value: Any) -> Any:
    """Put one number in every lane."""
    return _elementwise(lambda builder, lanes: lanes, value)


@intrinsic
def total(typing_context: Any, value: Any) -> Any:
    """Sum the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, width = values[0], LANES
        while width > 1:
            width //= 2
            low, high = list(range(width)), list(range(width, 2 * width))
            vector = builder.fadd(_pick(builder, vector, low), _pick(builder, vector, high))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_lanes), generate


@intrinsic
def where_less(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Give `then if left < right else otherwise` in each lane."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _elementwise(emit, left, right, then, otherwise)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule in x^2 on pairs of terms, which halves the chain of dependent operations."""
    square, value = builder.fmul(x, x), None
    for low, high in reversed(list(itertools.batched(coefficients, 2))):
        pair = _multiply_add(builder, _doubles(high), x, _doubles(low))
        value = pair if value is None else _multiply_add(builder, value, square, pair)
    return value


@intrinsic
def exp(typing_context: Any, value: Any) -> Any:
    """exp(x) for x < 709, to rounding error; zero below -300, so that no product is subnormal.

    exp(x) = 2^n exp(r) with n = round(x / log 2), and exp(r) from its Taylor series.
    """

    def emit(builder: Any, x: Any) -> Any:
        # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
        rounder = _doubles(1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS)
        shifted = _multiply_add(builder, x, _doubles(1 / math.log(2)), rounder)
        n = builder.fsub(shifted, rounder)
        r = _multiply_add(builder, n, _doubles(-_LOG2_HIGH), x)
        r = _multiply_add(builder, n, _doubles(-_LOG2_LOW), r)
        series = _polynomial(builder, r, [1 / math.factorial(i) for i in range(14)])
        power = builder.shl(builder.bitcast(shifted, _WORDS), _words(_MANTISSA_BITS))
        result = builder.fmul(series, builder.bitcast(power, _DOUBLES))
        return builder.select(builder.fcmp_ordered("<", x, _doubles(-300.0)), _doubles(0.0), result)

    return _elementwise(emit, value)


@intrinsic
def log(typing_context: Any, value: Any) -> Any:
    """log(x) for positive normal x, to rounding error; NaN stays NaN.

    x = 2^n m with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)) from its series.
    """

    def emit(builder: Any, x: Any) -> Any:
        shift = _words(_MANTISSA_BITS)
        scaled = builder.bitcast(builder.fmul(x, _doubles(math.sqrt(2))), _WORDS)
        biased = builder.lshr(scaled, shift)
        inverse_power = builder.shl(builder.sub(_words(2 * _EXPONENT_BIAS), biased), shift)
        m = builder.fmul(x, builder.bitcast(inverse_power, _DOUBLES))
        # Placed under the exponent of 2^52, a small integer reads as a double.
        large = _doubles(2.0**_MANTISSA_BITS)
        n = builder.bitcast(builder.or_(biased, builder.bitcast(large, _WORDS)), _DOUBLES)
        n = builder.fsub(n, _doubles(2.0**_MANTISSA_BITS + _EXPONENT_BIAS))
        s = builder.fdiv(builder.fsub(m, _doubles(1.0)), builder.fadd(m, _doubles(1.0)))
        series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * i + 1) for i in range(10)])
        return _multiply_add(builder, n, _doubles(math.log(2)), builder.fmul(s, series))

    return _elementwise(emit, value)


@intrinsic
def uniforms(typing_context: Any, key: Any, start: Any) -> Any:
    """Entries `start` onwards of the stream of uniforms on [0, 1) that a random float selects.

    The stream is SplitMix64's (Steele, Lea and Flood), whose entries can be computed side by side.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, increment = ir.IntType(64), 0x9E3779B97F4A7C15
        origin = builder.add(
            builder.bitcast(values[0], word), builder.mul(values[1], word(increment))
        )
        state = _pick(builder, builder.insert_element(_words(0), origin, word(0)), [0] * LANES)
        offsets = ir.Constant(_WORDS, [i * increment % 2**64 for i in range(LANES)])
        state = builder.add(state, offsets)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = builder.xor(state, builder.lshr(state, _words(shift)))
            state = builder.mul(state, _words(factor))
        state = builder.xor(state, builder.lshr(state, _words(31)))
        one = _doubles(1.0)
        fraction = builder.lshr(state, _words(64 - _MANTISSA_BITS))
        above_one = builder.bitcast(builder.or_(fraction, builder.bitcast(one, _WORDS)), _DOUBLES)
        return builder.fsub(above_one, one)

    return _lanes(types.float64, types.int64), generate


@intrinsic
def sqrt(typing_context: Any, value: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return _elementwise(emit, value)


def _taylor(name: str, first_power: int) -> Any:
    coefficients = [(-1) ** i / math.factorial(2 * i + first_power) for i in range(12)]

    def series(typing_context: Any, value: Any) -> Any:
        def emit(builder: Any, x: Any) -> Any:
            even = _polynomial(builder, builder.fmul(x, x), coefficients)
            return builder.fmul(even, x) if first_power else even

        return _elementwise(emit, value)

    series.__name__ = series.__qualname__ = name
    return intrinsic(series)


# To rounding error within a quarter turn of zero.
cos, sin = _taylor("cos", 0), _taylor("sin", 1)
