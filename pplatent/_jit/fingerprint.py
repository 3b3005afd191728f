"""A digest of all that goes into a kernel's machine code, to tell when a cached copy is stale.

numba watches only the kernel's own file, but it compiles in the kernels that are called, the
constants that are read and the methods of the structs that are passed.
"""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

_PACKAGE = __name__.partition(".")[0]
_LITERALS = int | float | complex | str | bytes | slice | np.generic | np.dtype | types.Type | None


def fingerprint(function: FunctionType, argument_types: Iterable[types.Type] = ()) -> str:
    """Changes with the bytecode of, or a constant in, anything that the function can reach."""
    digests = {_lowering_digest()}
    names: set[str] = set()
    owners: list[type | ModuleType] = []
    seen: set[int] = set()
    pending = [function, *argument_types]
    while pending:
        while pending:
            part = pending.pop()
            if id(part) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, FunctionType):
                digest, used, reached = _read(part)
                digests.add(digest)
                names |= used
                pending += reached
            elif isinstance(part, types.Type):
                if isinstance(part, types.BaseNamedTuple):  # its name leaves out the fields' names
                    digests.add(_digest((part.name, part.fields)))
                pending += _inside(part)
            else:
                owners.append(part)
        # Bytecode does not say whose attribute it reads, so every owner is asked for every name.
        for owner in owners:
            for name in names & _attributes(owner):
                digest, reached = _read_attribute(owner, name)
                digests.add(digest)
                pending += [part for part in reached if id(part) not in seen]
    return _digest(sorted(digests))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


@cache
def _lowering_digest() -> str:
    """The files that teach numba new types or link kernels, which no kernel names."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    marks = b"\n@register_model", b"\nclass Kernel("
    return _digest([text for text in sources if any(mark in text for mark in marks)])


def _inside(kind: types.Type) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return list(kind)
    if hasattr(kind, "owner"):
        return [kind.owner, *(member for member, _ in kind.members.values())]
    return []


@cache
def _attributes(owner: type | ModuleType) -> frozenset[str]:
    return frozenset(name for name in dir(owner) if not name.startswith("__"))


@cache
def _read_attribute(owner: type | ModuleType, name: str) -> tuple[str, list[Any]]:
    reached: list[Any] = []
    described = _described(inspect.getattr_static(owner, name, None), reached)
    return _digest((owner.__name__, name, described)), reached


@cache
def _read(function: FunctionType) -> tuple[str, frozenset[str], list[Any]]:
    """The function's own digest, the names in it, and the functions and owners that it reaches."""
    codes = list(_nested(function.__code__))
    names = frozenset(name for code in codes for name in code.co_names)
    scope = function.__globals__
    values = [
        [(code.co_code, code.co_exceptiontable, code.co_names, code.co_consts) for code in codes],
        [code.co_varnames[: code.co_argcount] for code in codes],  # callers may use keywords
        [(name, scope[name]) for name in sorted(names & scope.keys())],
        [cell.cell_contents for cell in function.__closure__ or ()],
        function.__defaults__,
        function.__kwdefaults__,
    ]
    reached: list[Any] = []
    described = _described(values, reached)
    return _digest((function.__module__, function.__qualname__, described)), names, reached


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _described(value: Any, reached: list[Any]) -> Any:
    """The value in a form that is the same in every process. Code to follow goes to `reached`."""
    if isinstance(value, _LITERALS):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return [_described(item, reached) for item in value], getattr(value, "_fields", None)
    if isinstance(value, dict):
        return _described(list(value.items()), reached)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, ModuleType):
        reached += [value] * value.__name__.startswith(_PACKAGE)
        # `from numba import types` gives either, by whether its alias has been imported yet.
        return value.__name__.replace("numba.types", "numba.core.types")
    if isinstance(value, Dispatcher):
        return _described(value.py_func, reached), value.targetoptions.get("_nrt")
    value = getattr(value, "_defn", None) or getattr(value, "__wrapped__", value)
    if not isinstance(value, FunctionType | type):
        return getattr(value, "__name__", type(value).__name__)
    if value.__module__.startswith(_PACKAGE):
        reached.append(value)
    return value.__module__, value.__qualname__, getattr(value, "_fields", None)
