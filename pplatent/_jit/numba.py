"""numba's internals: the kernel decorator, its cache, and calls through code addresses."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.core import cgutils
from numba.core.caching import CacheImpl, IndexDataCacheFile, UserWideCacheLocator
from numba.extending import intrinsic

from pplatent._jit.fingerprint import fingerprint

# Only a*b+c may fuse. Reordering sums would undo the centring of columns with large offsets.
_FAST_MATH = {"contract"}


class _CacheFiles(IndexDataCacheFile):
    """One file for each signature, named after what went into it, so there is no index to trust."""

    def __init__(self, folder: str, function: Any, options: dict[str, Any]) -> None:
        stem = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        super().__init__(folder, re.sub(r"[<>]", "", stem), None)
        self._function, self._options = function, options

    def _name(self, key: Any) -> tuple[str, str]:
        signature, machine, _ = key
        arguments = getattr(signature, "args", signature)
        variant = repr((tuple(arguments), machine, sys.version, numba.__version__))
        stem = self._index_name.removesuffix("nbi") + _short_digest(variant)
        content = fingerprint(self._function, arguments) + repr(self._options)
        return stem, f"{stem}.{_short_digest(content)}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key)[1])
        except (FileNotFoundError, ImportError, AttributeError):  # or it names code that has moved
            return None

    def save(self, key: Any, data: Any) -> None:
        stem, name = self._name(key)
        for outdated in Path(self._cache_path).glob(f"{stem}.*.nbc"):
            outdated.unlink(missing_ok=True)
        self._save_data(name, data)


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _BesidePyTensor(UserWideCacheLocator):
    """For a read-only install with no home to write to. PyTensor cannot run without its folder."""

    def get_cache_path(self) -> str:
        from pytensor import config

        folder = self.get_suitable_cache_subpath(self._py_file)
        return str(config.base_compiledir / "numba" / folder)


CacheImpl._locator_classes.append(_BesidePyTensor)  # last, so it serves only where numba gives up


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that allocates nothing, counts no references and frees the GIL."""
    return _compiled(function, allocates=False)


def allocating_kernel[F: Callable[..., Any]](function: F) -> F:
    """A kernel that makes its own arrays, as one that PyTensor calls must."""
    return _compiled(function, allocates=True)


def kernel_version(dispatcher: Any) -> int:
    """Changes with the kernel, for caches of code that has it linked in."""
    return int(fingerprint(dispatcher.py_func)[:12], 16)


def _compiled[F: Callable[..., Any]](function: F, allocates: bool) -> F:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "pplatent needs numba's compiler, which NUMBA_DISABLE_JIT turns off: its kernels have "
            "no form that Python can run. Unset that variable, or set it to 0, and restart Python."
        )
    options = {
        "nogil": True,
        "fastmath": _FAST_MATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "_nrt": allocates,
    }
    dispatcher = numba.njit(function, cache=True, **options)
    dispatcher._cache._cache_file = _CacheFiles(dispatcher._cache.cache_path, function, options)
    return cast(F, dispatcher)


@cache
def code_address(dispatcher: Any, argument_types: tuple[types.Type, ...]) -> int:
    """Compile a kernel that returns a float, and give the address that `call_address` takes."""
    if argument_types not in dispatcher.overloads:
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
