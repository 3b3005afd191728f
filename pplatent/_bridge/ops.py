"""PyTensor Ops that a kernel computes, under every backend and without the GIL under numba's."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.link.utils import compile_function_src

from pplatent._bridge.numba import kernel_version
from pplatent._bridge.pymc import Tensor


class KernelOp(Op):
    """`compute` is an allocating kernel of C-ordered arrays, which returns a tuple of new ones."""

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


def is_constant(variable: Tensor) -> bool:
    return all(isinstance(given, Constant) for given in graph_inputs([variable]))


def no_gradient() -> Tensor:
    return DisconnectedType()()
