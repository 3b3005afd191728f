"""Let an observed variable's posterior predictive draws know its data."""

from collections.abc import Callable, Sequence
from typing import Any

import pymc as pm
from pytensor.compile import optdb
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter

from pplatent._pymc.bridge import Tensor, constant_value, without_shape_checks

# PyTensor replaces a symbolic random variable by its inner graph at -0.01.
_BEFORE_INLINING = -0.02


def register_posterior_predictive(kind: type, draw: Callable[..., Sequence[Tensor] | None]) -> None:
    """`draw(op, data, rng, *parameters)` gives the next rng and a draw, or None for the usual ones.

    A variable that integrates an unknown out needs that unknown's posterior for the posterior
    predictive, and its prior for the prior predictive. PyMC compiles both from one graph. They
    differ only in that the first takes the parameters as arguments, and the second draws them.
    """

    @node_rewriter([kind])
    def given_data(fgraph: Any, node: Any) -> list[Tensor] | None:
        rng, _, *parameters = node.inputs
        arguments = {given for given in fgraph.inputs if not isinstance(given, SharedVariable)}
        model = pm.Model.get_context(error_if_none=False)
        if model is None or arguments.isdisjoint(map(without_shape_checks, parameters)):
            return None
        own = [rv for rv in model.observed_RVs if rv.owner.op is node.op]
        data = constant_value(model.rvs_to_values[own[0]]) if len(own) == 1 else None
        outputs = None if data is None else draw(node.op, data, rng, *parameters)
        return None if outputs is None else list(outputs)

    rewriter = dfs_rewriter(given_data, ignore_newtrees=True)
    name = f"posterior_predictive_of_{kind.__name__}"
    optdb.register(name, rewriter, "fast_compile", "fast_run", position=_BEFORE_INLINING)
