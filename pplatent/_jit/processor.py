"""The registers and the cache of the processor that numba compiles for."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# AVX-512 has room for sixteen values of `lanes`. Other processors have room for four to eight.
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES
DOUBLES_IN_A_CACHE_LINE = 8


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start to fetch `array.flat[offset]` into the cache. It may lie beyond the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, word = context.make_array(array)(context, builder, values[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # data to read, soon
        return context.get_dummy_value()

    return types.none(array, types.intp), generate
