"""numba's internals: the kernel decorator, and calls through code addresses."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pplatent._jit.fingerprint import fingerprint
from pplatent._jit.linking import Kernel

# Only a*b+c may fuse. Reordering sums would undo the centring of columns with large offsets.
_FAST_MATH = {"contract"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that allocates nothing, counts no references and frees the GIL."""
    return _compiled(function, allocates=False)


def inlined_kernel[F: Callable[..., Any]](function: F) -> F:
    """A kernel that is copied into each caller, whose constant sizes then unroll its loops."""
    return _compiled(function, allocates=False, forceinline=True)


def allocating_kernel[F: Callable[..., Any]](function: F) -> F:
    """A kernel that makes its own arrays, as one that PyTensor calls must."""
    return _compiled(function, allocates=True)


def kernel_version(dispatcher: Any) -> int:
    """Changes with the kernel, for caches of code that has it linked in."""
    return int(fingerprint(dispatcher.py_func)[:12], 16)


def _compiled[F: Callable[..., Any]](function: F, allocates: bool, **more: bool) -> F:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "pplatent needs numba's compiler, which NUMBA_DISABLE_JIT turns off: its kernels have "
            "no form that Python can run. Unset that variable, or set it to 0, and restart Python."
        )
    options = {
        "nopython": True,
        "nogil": True,
        "fastmath": _FAST_MATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "_nrt": allocates,
    }
    return cast(F, Kernel(function, options | more))


@cache
def code_address(dispatcher: Any, argument_types: tuple[types.Type, ...]) -> int:
    """Compile a kernel that returns a float, and give the address that `call_address` takes."""
    dispatcher = getattr(dispatcher, "addressed", dispatcher)  # graphs are plain numba functions
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    if compiled.signature.return_type != types.float64:
        raise TypeError(f"{dispatcher.__name__} must return a float.")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_address(typing_context: Any, code: Any, state: Any, arguments: Any) -> Any:
    """Call the kernel at `code` with the struct at `state`, then `arguments`. Errors propagate."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        argument_types = (types.voidptr, *arguments)
        function_type = convention.get_function_type(types.float64, argument_types)
        status, result = convention.call_function(
            builder,
            builder.inttoptr(values[0], function_type.as_pointer()),
            types.float64,
            argument_types,
            [
                builder.inttoptr(values[1], cgutils.voidptr_t),
                *cgutils.unpack_tuple(builder, values[2]),
            ],
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.int64, types.int64, arguments), generate
