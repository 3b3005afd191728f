"""Dataclasses that kernels receive as one pointer.

A sweep takes a few microseconds and touches some thirty arrays. Passing those one by one would
cost more than the sweep, so Python lays them out once in a block of 8-byte words.
"""

import hashlib
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, dataclass_transform

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)


class _StructType(types.Type):
    """numba's view of a struct: each field's type and its offset in words."""

    def __init__(self, owner: type, members: tuple[tuple[str, types.Type, int], ...]) -> None:
        self.owner = owner
        self.members = {name: (kind, offset) for name, kind, offset in members}
        # Symbols are named after their argument types, so each layout needs a name of its own.
        digest = hashlib.sha256(repr((owner, members)).encode()).hexdigest()[:12]
        super().__init__(f"{owner.__name__}_{digest}")


@dataclass_transform(eq_default=False)
class Struct:
    """Base of dataclasses whose fields are C-ordered arrays, floats, ints, bools or structs.

    Python fills the fields once. After that, arrays are shared with the kernels, while scalars
    live in the block: kernels assign to them, and Python uses `peek` and `poke`. A method
    decorated with `kernel` can be called from Python and from other kernels.
    """

    _address: int
    _numba_type_: _StructType
    _words: np.ndarray

    def __init_subclass__(cls) -> None:
        dataclass(eq=False)(cls)

    def __post_init__(self) -> None:
        words: list[int] = []
        kinds = []
        for name, annotation in _annotations(type(self)):
            kind, encoded = _encode(getattr(self, name), annotation)
            kinds.append((name, kind, len(words)))
            words += encoded
        self._words = np.array(words, np.int64)
        self._address = _address_of(self._words)
        self._numba_type_ = _struct_type(type(self), tuple(kinds))

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_change(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._refuse_change(name)
        super().__delattr__(name)

    def _refuse_change(self, name: str) -> None:
        """The kernels would keep the old value, or the address of an array that has been freed."""
        if "_numba_type_" in self.__dict__ and name in self._numba_type_.members:
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be replaced. Use `poke` for a scalar, "
                f"`{name}[...] = values` for an array, or make a new struct."
            )

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied.")

    def _scalar(self, name: str) -> np.ndarray:
        kind, offset = self._numba_type_.members[name]
        if not isinstance(kind, types.Number):
            raise TypeError(f"{type(self).__name__}.{name} is not a scalar.")
        word = self._words[offset : offset + 1]
        return word.view(np.float64) if kind == types.float64 else word

    def peek(self, name: str) -> float:
        """Read a scalar field as the kernels last left it."""
        return float(self._scalar(name)[0])

    def poke(self, name: str, value: float) -> None:
        """Set a scalar field for the kernels."""
        self._scalar(name)[0] = value

    @classmethod
    def builder(cls) -> Any:
        """For a kernel to make this struct from a tuple of its fields.

        The struct lasts until that kernel returns, and owns nothing: pass the tuple to
        `keep_alive` after its last use.
        """

        def build(typing_context: Any, given: Any) -> Any:
            members, size = [], 0
            for (name, _), kind in zip(_annotations(cls), given, strict=True):
                kind = types.int64 if kind == types.boolean else types.unliteral(kind)
                members.append((name, kind, size))
                size += 5 + 2 * kind.ndim if isinstance(kind, types.Array) else 1
            struct = _struct_type(cls, tuple(members))

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                words = cgutils.alloca_once(builder, context.get_data_type(types.int64), size)
                base = builder.bitcast(words, cgutils.voidptr_t)
                parts = cgutils.unpack_tuple(builder, values[0])
                for (name, kind, _), part, own in zip(members, parts, given, strict=True):
                    pointer = _field_pointer(context, builder, struct, base, name)
                    context.pack_value(
                        builder, kind, context.cast(builder, part, own, kind), pointer
                    )
                return base

            return struct(given), generate

        return intrinsic(build)


@intrinsic
def keep_alive(typing_context: Any, arrays: Any) -> Any:
    """numba frees an array after its last mention, which this is."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


_struct_type: Any = cache(_StructType)
_annotations: Any = cache(lambda owner: [(field.name, field.type) for field in fields(owner)])


def _address_of(array: np.ndarray) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


@cache
def _array_type(dtype: np.dtype, ndim: int) -> types.Array:
    return types.Array(numba.from_dtype(dtype), ndim, "C")


def _encode(value: Any, annotation: Any) -> tuple[types.Type, list[int]]:
    if annotation is float:
        return types.float64, [int(np.float64(value).view(np.int64))]
    if annotation in (int, bool):
        return types.int64, [int(value)]
    if isinstance(value, Struct):
        return value._numba_type_, [value._address]
    if not value.flags.c_contiguous:
        raise ValueError("A struct's arrays must be C-contiguous.")
    # numba's array record; the two zeros say that nothing compiled owns the memory.
    header = [0, 0, value.size, value.itemsize, _address_of(value)]
    return _array_type(value.dtype, value.ndim), [*header, *value.shape, *value.strides]


@register_model(_StructType)
class _StructModel(models.OpaqueModel):
    pass


@unbox(_StructType)
def _unbox(kind: _StructType, instance: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(instance, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        if name in kind.members:
            return kind.members[name][0]
        method = numba.typeof(getattr(kind.owner, name))

        class Method(AbstractTemplate):
            key = _method_key(name)

            def generic(self, arguments: Any, keywords: Any) -> Any:
                given = (kind, *map(types.unliteral, arguments))
                return method.get_call_type(self.context, given, keywords).as_method()

        return types.BoundFunction(Method, kind)


@cache
def _method_key(name: str) -> Any:
    """Teach numba to call the structs' methods of this name."""
    key = (_StructType, name)

    @lower_builtin(key, _StructType, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        method = numba.typeof(getattr(signature.args[0].owner, name))
        function = context.get_function(method, signature)
        context.add_linking_libs(function.libs)
        return function(builder, values)

    return key


def _field_pointer(context: Any, builder: Any, kind: _StructType, base: Any, name: str) -> Any:
    member, offset = kind.members[name]
    return cgutils.pointer_add(
        builder, base, 8 * offset, context.get_data_type(member).as_pointer()
    )


@lower_getattr_generic(_StructType)
def _get(context: Any, builder: Any, kind: _StructType, base: Any, name: str) -> Any:
    pointer = _field_pointer(context, builder, kind, base, name)
    member = kind.members[name][0]
    # An allocating kernel releases what it reads, so it must first be given a reference.
    return impl_ret_borrowed(
        context, builder, member, context.unpack_value(builder, member, pointer)
    )


@lower_setattr_generic(_StructType)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, given = signature.args
    if not isinstance(kind.members[name][0], types.Number):
        raise TypingError(
            f"{kind.owner.__name__}.{name} cannot be replaced, since a struct owns no memory. "
            "Copy the values into it."
        )
    value = context.cast(builder, values[1], given, kind.members[name][0])
    builder.store(value, _field_pointer(context, builder, kind, values[0], name))
