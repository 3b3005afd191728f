"""The prior densities of a model's variables, as a function of many draws at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.scan.op import Scan

from pplatent._pymc.batches import loops_in_python
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.graphs import substitute
from pplatent._warning_filters import thread_filter

# Python goes through this many values one by one in about the time that compiling takes.
_MOST_VALUES_LOOPED_OVER = 2_000_000

type Densities = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]


def prior_function(
    model: pm.Model, names: Sequence[str], example: Mapping[str, np.ndarray]
) -> Densities:
    """Draws by name (S, ...) -> the summed logp (S) of each named variable.

    `pm.stats.compute_log_prior` compiles for seconds. Here NumPy does the work, unless it cannot,
    or would have to loop over a long recursion or over too many values of draws like `example`.
    """
    inputs, logps = _graphs(model, names)
    try:
        together, looped = _vectorised(inputs, logps)
        together({name: draws[:2] for name, draws in example.items()})
    except (
        Exception
    ):  # a user's Op may have no batched form, or none in Python, and fail in any way
        return _draw_by_draw(inputs, logps)
    has_scan = any(isinstance(getattr(op, "core_op", op), Scan) for op in looped)
    is_large = sum(example[v.name].size for v in inputs) > _MOST_VALUES_LOOPED_OVER
    return _draw_by_draw(inputs, logps) if has_scan or (looped and is_large) else together


def _vectorised(inputs: list[Tensor], logps: list[Tensor]) -> tuple[Densities, list[Any]]:
    """The function, and those of its Ops that are loops in Python."""
    stacked = [pt.tensor(v.name, dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    outputs = vectorize_graph(logps, dict(zip(inputs, stacked, strict=True)))
    function = pytensor.function(stacked, outputs, mode=Mode("py", "stabilize"))

    def evaluate(draws: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # both branches of a switch are evaluated
            found = function(*(draws[v.name].astype(v.dtype) for v in inputs))
        return [np.broadcast_to(logp, len(next(iter(draws.values())))) for logp in found]

    ops = (node.op for node in function.maker.fgraph.apply_nodes)
    return evaluate, [op for op in ops if loops_in_python(op)]


def _graphs(model: pm.Model, names: Sequence[str]) -> tuple[list[Tensor], list[Tensor]]:
    given = {rv: model.rvs_to_values[rv].type(rv.name) for rv in model.free_RVs}
    given |= {rv: rv.type(rv.name) for rv in given if model.rvs_to_transforms[rv] is not None}
    terms = transformed_conditional_logp(
        [model[name] for name in names],
        rvs_to_values=model.rvs_to_values | given,
        rvs_to_transforms=dict.fromkeys(model.basic_RVs),
    )
    sums = [pt.as_tensor(term, allow_xtensor_conversion=True).sum() for term in terms]
    # Draws of the posterior pass these checks, and each would be a loop.
    unchecked = dfs_rewriter(local_remove_check_parameter)
    logps: Any = rewrite_graph(substitute(sums, {}), ("lower_xtensor",), unchecked, clone=False)
    used = set(graph_inputs(logps))
    return [variable for variable in given.values() if variable in used], list(logps)


def _draw_by_draw(inputs: list[Tensor], logps: list[Tensor]) -> Densities:
    with thread_filter("ignore"):  # remarks on numba's cache and object mode
        function = pm.compile(inputs, logps)

    def evaluate(draws: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        columns = [draws[v.name].astype(v.dtype) for v in inputs]
        with thread_filter("ignore"):
            return list(np.array([function(*draw) for draw in zip(*columns, strict=True)]).T)

    return evaluate
