"""PyTensor Ops that a kernel or NumPy computes, under every backend."""

from collections.abc import Callable
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import (
    numba_funcify,
    numba_njit,
    register_funcify_default_op_cache_key,
)
from pytensor.link.utils import compile_function_src

from pplatent._jit.numba import kernel_version
from pplatent._pymc.bridge import Tensor


class KernelOp(Op):
    """`compute` is an allocating kernel of C-ordered arrays, which returns a tuple of new ones.

    Under numba's backend it runs without the GIL.
    """

    __props__ = ()
    compute: ClassVar[Callable[..., Any]]

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        """Tensors with the outputs' types and shapes."""
        raise NotImplementedError

    def make_node(self, *given: Any) -> Any:
        inputs = [pt.as_tensor(value) for value in given]
        return Apply(self, inputs, [like.type() for like in self.outputs_like(*inputs)])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        node = arguments[-2]
        return [tuple(like.shape) for like in self.outputs_like(*node.inputs)]

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        values = type(self).compute(*(np.array(value, order="C") for value in inputs))
        for storage, value in zip(outputs, values, strict=True):
            storage[0] = value


@register_funcify_default_op_cache_key(KernelOp)
def _compile(op: KernelOp, node: Any, **kwargs: Any) -> Any:
    # Copies are C-ordered and writeable, so one compiled kernel serves every graph.
    names = [f"x{i}" for i in range(len(node.inputs))]
    call = f"compute({', '.join(f'{name}.copy()' for name in names)})"
    source = f"def run({', '.join(names)}): return {call}{'[0]' * (len(node.outputs) == 1)}"
    function = compile_function_src(source, "run", {**globals(), "compute": type(op).compute})
    return numba_njit(function), kernel_version(type(op).compute)


class PythonOp(Op):
    """One array of doubles from NumPy code, for work too rare to be worth compiling."""

    def compute(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def shape_from(self, *inputs: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def make_node(self, *inputs: Tensor) -> Any:
        shape = (None,) * len(self.shape_from(*inputs))
        return Apply(self, list(inputs), [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [self.shape_from(*arguments[-2].inputs)]

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.compute(*map(np.asarray, inputs))


@numba_funcify.register(PythonOp)
def _call_python(op: PythonOp, node: Any, **kwargs: Any) -> Any:
    """PyTensor would do the same, with a warning that users could not act on."""
    kind = numba.types.Array(numba.float64, node.outputs[0].ndim, "C")

    def compute(inputs: Any) -> Any:
        return np.array(op.compute(*map(np.asarray, inputs)), order="C")

    def run(*inputs: Any) -> Any:
        with numba.objmode(value=kind):
            value = compute(inputs)
        return value

    return numba_njit(run)


def is_constant(variable: Tensor) -> bool:
    return all(isinstance(given, Constant) for given in graph_inputs([variable]))


def no_gradient() -> Tensor:
    return DisconnectedType()()
