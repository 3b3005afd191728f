"""Short vectors on a kernel's stack, which the compiler can keep in registers."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


@intrinsic
def local_vector(typing_context: Any, like: Any, otherwise: Any) -> Any:
    """Uninitialised doubles, as many as the tuple `like` has. For an array, it is `otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not isinstance(like, types.BaseTuple):
            return values[1]
        array, word = (
            context.make_array(otherwise)(context, builder),
            context.get_value_type(types.intp),
        )
        data = cgutils.alloca_once(builder, context.get_data_type(types.float64), len(like))
        populate_array(array, data, [word(len(like))], [word(8)], word(8), meminfo=None)
        return array._getvalue()

    return otherwise(like, otherwise), generate
