"""PyTensor graphs as functions of one flat vector, callable from kernels without the GIL."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba.core.errors import NumbaError
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import disconnected_grad
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from pplatent._pymc.bridge import Tensor, constant_value, distribution_parameters, shape_of
from pplatent._warning_filters import thread_filter

__all__ = ["rewrite_pregrad"]

_MATRIX_OPS = {"Dot", "Blockwise", "Cholesky", "Solve", "SolveTriangular", "Scan"}
_COST_OF_AN_ENTRY, _COST_OF_A_NODE = 2, 20

UNCOMPILABLE = (NotImplementedError, NumbaError)


def flat_input(
    variables: Mapping[Tensor, tuple[int, ...]], size: int
) -> tuple[Tensor, dict[Tensor, Tensor]]:
    """A float vector, and the piece of it that stands for each variable of the given shape."""
    vector = pt.dvector("position", shape=(size,))
    pieces, start = {}, 0
    for variable, shape in variables.items():
        piece = vector[start : start + math.prod(shape)].reshape(shape) if shape else vector[start]
        if not variable.dtype.startswith("float"):
            piece = disconnected_grad(piece)
        pieces[variable] = piece.astype(variable.dtype)
        start += math.prod(shape)
    return vector, pieces


def _shared(graphs: Sequence[Tensor]) -> list[Tensor]:
    inputs = graph_inputs(graphs)
    return [v for v in inputs if isinstance(v, SharedVariable) and hasattr(v.type, "dtype")]


class Snapshot:
    """What a model's density and starting point rest on: its variables, and all `set_data` sets."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._parts, self._data = self._read()

    def _read(self) -> tuple[list[Any], list[np.ndarray]]:
        model = self._model
        values = [model.rvs_to_values[variable] for variable in model.basic_RVs]
        terms = [*model.basic_RVs, *model.potentials, *values]
        settings = [*model.rvs_to_transforms.values(), *model.rvs_to_initial_values.values()]
        return terms + settings, [variable.get_value() for variable in _shared(terms)]

    def is_current(self) -> bool:
        parts, data = self._read()
        same_data = (np.array_equal(a, b, equal_nan=True) for a, b in zip(data, self._data))
        return list(map(id, parts)) == list(map(id, self._parts)) and all(same_data)


def finite_range(variable: Tensor) -> tuple[Any, Any] | None:
    """The lowest and highest values of a discrete variable, if they are fixed."""
    op = variable.owner.op
    if isinstance(op, pm.Bernoulli):
        return 0, 1
    if not isinstance(op, (pm.Categorical, pm.DiscreteUniform, pm.Binomial, pm.BetaBinomial)):
        return None  # some others, such as Truncated, cannot even list their parameters
    given = distribution_parameters(variable)
    if isinstance(op, pm.Categorical):
        return 0, shape_of(given[0])[-1] - 1
    if isinstance(op, pm.DiscreteUniform):
        bounds = constant_value(given[0]), constant_value(given[1])
    else:
        bounds = np.array(0), constant_value(given[0])
    return None if any(bound is None for bound in bounds) else bounds


def substitute(graphs: Sequence[Tensor], pieces: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Put in the pieces, and the present values of shared data."""
    frozen = {v: v.type.filter_variable(pt.constant(v.get_value())) for v in _shared(graphs)}
    # graph_replace leaves an output alone if it is itself among the variables to replace.
    wrapped = [pt.as_tensor(graph).copy() for graph in graphs]
    return list(graph_replace(wrapped, {**frozen, **pieces}, strict=False))


def shapes_at(graphs: Sequence[Tensor], vector: Tensor, value: np.ndarray) -> list[tuple[int, ...]]:
    function = pm.compile([vector], graphs, mode="FAST_COMPILE", on_unused_input="ignore")
    return [np.shape(result) for result in function(value)]


def cost_at(graph: Tensor, vector: Tensor, value: np.ndarray) -> float:
    """Roughly, its multiplications: one for each entry that it makes, or more in matrix algebra."""
    made = [
        variable
        for variable in ancestors([graph])
        if variable.owner and isinstance(variable.type, pt.TensorType)
    ]
    varying = {vector}
    for node in toposort([graph]):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    made = [variable for variable in made if variable in varying]
    matrices = [v for v in made if type(v.owner.op).__name__ in _MATRIX_OPS]
    with np.errstate(all="ignore"), thread_filter("ignore"):
        shapes = shapes_at([*made, *(v.owner.inputs[0] for v in matrices)], vector, value)
    sizes = dict(zip(made, map(math.prod, shapes), strict=False))
    inner = zip(matrices, shapes[len(made) :], strict=True)
    algebra = sum(sizes[v] * (shape[-1] if shape else 1) for v, shape in inner)
    return float(_COST_OF_AN_ENTRY * sum(sizes.values()) + _COST_OF_A_NODE * len(made) + algebra)


def initial_point(model: pm.Model, with_initvals: bool = True) -> dict[str, np.ndarray]:
    """`model.initial_point()`, without the seconds that compiling it would take."""
    return initial_points(model, model.rvs_to_initial_values if with_initvals else {}, 1)[0]


def initial_points(
    model: pm.Model, strategies: Mapping[Tensor, Any], count: int
) -> list[dict[str, np.ndarray]]:
    """They differ where a variable's strategy is "prior", but are the same at every call."""
    graph = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=strategies,
        return_transformed=True,
    )
    draw = pm.compile([], graph, random_seed=0, mode="FAST_COMPILE")
    names = [variable.name for variable in model.free_RVs]
    return [dict(zip(names, map(np.array, draw()), strict=True)) for _ in range(count)]


def is_noisy(graph: Tensor) -> bool:
    return any(isinstance(given.type, RandomType) for given in graph_inputs([graph]))


def _outputs(value: Tensor, out: Tensor) -> list[Tensor]:
    return [pt.as_tensor(value).astype("float64"), pt.as_tensor(out).astype("float64").ravel()]


def python_entry(vector: Tensor, value: Tensor, out: Tensor) -> Callable[..., float]:
    """`value = entry(vector, out)` for any graph at all."""
    mode = Mode("py", "stabilize")
    function = pm.compile([vector], _outputs(value, out), mode=mode, on_unused_input="ignore")

    def entry(given: np.ndarray, written: np.ndarray) -> float:
        try:
            with np.errstate(all="ignore"):
                result, values = function(given.copy())
        except (ArithmeticError, IndexError, ValueError):
            return math.nan
        written[: len(values)] = values
        return float(result)

    return entry


def compiled_entry(vector: Tensor, value: Tensor, out: Tensor) -> Callable[..., float]:
    """A kernel `value = entry(state, vector, out)`; raises one of UNCOMPILABLE if it needs Python.

    A point at which the graph raises, as linear algebra may, gets the value NaN.
    """
    try:
        with thread_filter("ignore"), thread_filter("error", "Numba will use object mode"):
            compiled = pm.compile(
                [vector], _outputs(value, out), mode="NUMBA", on_unused_input="ignore"
            )
    except UserWarning as warning:
        raise NotImplementedError("An Op has no numba implementation.") from warning
    function = compiled.vm.jit_fn

    def entry(state: Any, given: Any, written: Any) -> float:
        try:
            result, values = function(given)
        except Exception:
            return math.nan
        for i in range(len(values)):
            written[i] = values[i]
        return result.item()

    return numba.njit(entry, nogil=True, no_cfunc_wrapper=True)


def in_values(
    model: pm.Model,
    terms: Sequence[Tensor],
    given: Mapping[Tensor, Tensor],
    jacobian: bool,
    more: Sequence[Tensor] = (),
) -> tuple[Tensor, list[Tensor]]:
    """The logp of some variables and potentials, and the values of the free variables and `more`.

    The `given` variables stand at those tensors, untransformed, and the others at their value
    variables.
    """
    maps: dict[str, Any] = {
        "rvs_to_values": {**model.rvs_to_values, **given},
        "rvs_to_transforms": {**model.rvs_to_transforms, **dict.fromkeys(given)},
    }
    random = [term for term in terms if term not in model.potentials]
    logps = transformed_conditional_logp(random, jacobian=jacobian, **maps) if random else []
    logps += replace_rvs_by_values([term for term in terms if term not in random], **maps)
    total = sum(
        (pt.as_tensor(logp, allow_xtensor_conversion=True).sum() for logp in logps), pt.zeros(())
    )
    return total, replace_rvs_by_values([*model.free_RVs, *more], **maps)
