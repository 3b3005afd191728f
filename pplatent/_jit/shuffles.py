"""Transposing a small square in registers, which is several times as fast as cell by cell."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SIDE = 8


@intrinsic
def transpose_square(typing_context: Any, source: Any, out: Any, top: Any, left: Any) -> Any:
    """out[left + j, top + i] = source[top + i, left + j] for i, j < SIDE, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def row(argument: int, first: Any, offset: int, column: Any) -> Any:
            kind, index = signature.args[argument], [builder.add(first, first.type(offset)), column]
            array = context.make_array(kind)(context, builder, values[argument])
            cell = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(cell, ir.VectorType(ir.DoubleType(), SIDE).as_pointer())

        rows = [builder.load(row(0, values[2], i, values[3]), align=8) for i in range(SIDE)]
        for bit in (1, 2, 4):  # each round exchanges one bit of the row's and the column's index
            masks = [
                ir.Constant(
                    ir.VectorType(ir.IntType(32), SIDE),
                    [(j & ~bit | own) + SIDE * bool(j & bit) for j in range(SIDE)],
                )
                for own in (0, bit)
            ]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], masks[bool(i & bit)])
                for i in range(SIDE)
            ]
        for j, column in enumerate(rows):
            builder.store(column, row(1, values[3], j, values[2]), align=8)
        return context.get_dummy_value()

    return types.none(source, out, types.intp, types.intp), generate
