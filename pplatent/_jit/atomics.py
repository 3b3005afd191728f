"""Counters that threads share. What a thread wrote before changing one, the next reader sees."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_ORDER = "seq_cst"


def _entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, kind, array, [values[1]])


@intrinsic
def read(typing_context: Any, counters: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_entry(context, builder, signature, values), _ORDER, 8)

    return types.int64(counters, types.intp), generate


def _changing(operation: str) -> Any:
    def change(typing_context: Any, counters: Any, at: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            entry = _entry(context, builder, signature, values)
            return builder.atomic_rmw(operation, entry, values[2], _ORDER)

        return types.int64(counters, types.intp, types.int64), generate

    return intrinsic(change)


# Each returns the value that it found.
add, replace = _changing("add"), _changing("xchg")
