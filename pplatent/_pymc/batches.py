"""PyTensor graphs as functions of whole batches of rows."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.scalar import Add, Cast, Mul
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import SpecifyShape


def loops_in_python(op: Any) -> bool:
    if isinstance(op, Elemwise):
        return not (getattr(op.scalar_op, "nfunc_spec", None) or isinstance(op.scalar_op, Cast))
    return isinstance(op, (Blockwise, Scan))


def batch_function(inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
    """NumPy runs the graph if it can, and otherwise PyTensor's default backend.

    On a batch, NumPy's vectorised tanh and exp beat numba's scalar ones, with nothing to compile.
    """
    options = {"on_unused_input": "ignore", "trust_input": True}
    function: Any = pytensor.function(inputs, outputs, mode=Mode("py", "stabilize"), **options)
    if any(loops_in_python(node.op) for node in function.maker.fgraph.apply_nodes):
        function = pytensor.function(inputs, outputs, **options)
    called: Callable[..., Any] = function
    return called


def numpy_function(inputs: list[Any], outputs: list[Any]) -> Callable[..., list[Any]]:
    """A graph of doubles as a bare list of NumPy calls, for small batches and many of them.

    PyTensor's own checks around each call would take longer than the arithmetic.
    """
    graph = FunctionGraph(inputs, outputs, clone=True)
    Mode("py", "stabilize").excluding("local_log_sum_exp").optimizer.rewrite(
        graph
    )  # SciPy's is slow
    places = {
        variable: at for at, variable in enumerate(dict.fromkeys([*graph.inputs, *graph.variables]))
    }
    blank = [getattr(variable, "data", None) for variable in places]
    steps = [
        (_call(node), [places[given] for given in node.inputs], places[node.out])
        for node in graph.toposort()
    ]
    wanted = [places[variable] for variable in graph.outputs]

    def run(*given: Any) -> list[Any]:
        values = [*given, *blank[len(given) :]]
        for call, sources, target in steps:
            values[target] = call(*[values[at] for at in sources])
        return [values[at] for at in wanted]

    return run


def _call(node: Any) -> Callable[..., Any]:
    op = node.op
    if isinstance(op, Elemwise) and node.out.dtype == "float64":
        spec = getattr(op.scalar_op, "nfunc_spec", None)
        if isinstance(op.scalar_op, Add | Mul):
            pairwise = np.add if isinstance(op.scalar_op, Add) else np.multiply
            return lambda *terms: reduce(pairwise, terms)
        if spec and spec[1] == len(node.inputs) and hasattr(np, spec[0]):
            return cast(Callable[..., Any], getattr(np, spec[0]))
    if isinstance(op, SpecifyShape):
        return lambda value, *shape: value
    if isinstance(op, Dot):
        return np.matmul
    if isinstance(op, Sum):
        return partial(np.add.reduce, axis=op.axis)

    def perform(*given: Any) -> Any:
        storage: list[list[Any]] = [[None]]
        op.perform(node, [np.asarray(v) if np.isscalar(v) else v for v in given], storage)
        return storage[0][0]

    return perform
