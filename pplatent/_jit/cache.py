"""Where compiled kernels are kept on disk, and under what names."""

import hashlib
import re
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import (
    Cache,
    CacheImpl,
    CompileResultCacheImpl,
    IndexDataCacheFile,
    UserWideCacheLocator,
)

from pplatent._jit.fingerprint import fingerprint


def disk_cache(
    function: Any, options: dict[str, Any], role: str, form: type = CompileResultCacheImpl
) -> Cache:
    """`role` tells apart a kernel's compiled forms, and `form` says how one is written."""
    cache = type("KernelCache", (Cache,), {"_impl_class": form})(function)
    cache._cache_file = _CacheFiles(cache.cache_path, function, options, role)
    return cache


class _CacheFiles(IndexDataCacheFile):
    """One file for each signature, named after what went into it, so there is no index to trust."""

    def __init__(self, folder: str, function: Any, options: dict[str, Any], role: str) -> None:
        stem = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}.{role}"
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
