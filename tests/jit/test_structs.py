"""Structs and callbacks rest on numba's array layout and calling convention."""

import copy
import gc

import numba
import numpy as np
import pytest

from pplatent._jit.structs import Struct, keep_alive
from pplatent._numerics.callbacks import Function


class Inner(Struct):
    matrix: np.ndarray
    factor: float

    @numba.njit
    def row_sum(self, row):
        return self.factor * self.matrix[row].sum()


class Outer(Struct):
    calls: int
    inner: Inner
    active: bool

    @numba.njit
    def run(self, given, out):
        if given[0] < 0:
            raise ValueError("negative")
        self.calls += 1
        self.inner.matrix[0, 0] = given[0]
        out[0] = self.inner.row_sum(1) if self.active else 0.0
        return self.inner.row_sum(0)


def nested(dtype=np.float64):
    return Outer(0, Inner(np.arange(6, dtype=dtype).reshape(2, 3), 0.5), True)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_kernels_share_arrays_and_scalars_with_python(dtype):
    outer, out = nested(dtype), np.empty(1)
    assert outer.run(np.array([7.0]), out) == 5 and out[0] == 6
    assert outer.inner.matrix[0, 0] == 7 and outer.peek("calls") == 1
    outer.inner.poke("factor", -2.0)
    assert outer.run(np.array([7.0]), out) == -20


def test_a_callback_keeps_its_struct_alive_and_passes_errors_on():
    function = Function.bind(Outer.run, nested())
    gc.collect()
    values, out = function.map(np.array([[1.0], [3.0]]), 1)
    assert values.tolist() == [2, 3] and out.tolist() == [[6], [6]]
    with pytest.raises(ValueError, match="negative"):
        function(-np.ones(1), np.empty(1))


def test_reading_a_field_of_a_built_struct_leaves_its_array_alive():
    build = Inner.builder()

    @numba.njit
    def read_then_allocate():
        fields = np.ones((2, 3)), 1.0
        inner, rows = build(fields), 0
        for _ in range(20):
            rows += len(inner.matrix)
        others = [np.zeros((2, 3)) for _ in range(20)]  # these would reuse freed memory
        total = inner.row_sum(1)
        keep_alive(fields)
        return rows, total, len(others)

    assert read_then_allocate() == (40, 3, 20)


def test_what_would_leave_a_dangling_address_is_refused():
    with pytest.raises(ValueError, match="C-contiguous"):
        Inner(np.ones((2, 3)).T, 1.0)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(nested())


@pytest.mark.parametrize("name", ["matrix", "factor"])
def test_python_cannot_replace_a_field_behind_the_kernels(name):
    inner = nested().inner
    with pytest.raises(AttributeError, match=f"Inner.{name} cannot be replaced"):
        setattr(inner, name, getattr(inner, name) * 2)
    with pytest.raises(AttributeError, match="cannot be replaced"):
        delattr(inner, name)
    with pytest.raises(TypeError, match="not a scalar"):
        inner.poke("matrix", 1.0)
    assert inner.row_sum(1) == inner.factor * inner.matrix[1].sum() == 6


def test_a_kernel_cannot_leave_its_own_array_in_a_struct():
    @numba.njit
    def replace(inner):
        inner.matrix = np.ones((2, 3))

    with pytest.raises(numba.TypingError, match="owns no memory"):
        replace(nested().inner)
