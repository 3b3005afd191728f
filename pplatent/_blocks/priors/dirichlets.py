"""Several independent Dirichlet distributions as one PyMC variable."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.parameter import Goal, Numbers, Parameter
from pplatent._blocks.priors.kinds import KINDS, Density, Kind, dirichlet_density
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class DirichletsRV(bridge.SymbolicRandomVariable):
    name = "dirichlets"
    extended_signature = "[rng],[size],(l),(l)->[rng],(l)"
    _print_name = ("Dirichlets", "\\operatorname{Dirichlets}")

    @classmethod
    def rv_op(cls, a: Tensor, column: Tensor, *, size: Any = None, rng: Any = None) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        shape = tuple((a + column).shape) if bridge.rv_size_is_none(size) else (*size, a.shape[-1])
        after, gammas = pt.random.gamma(a, scale=1.0, size=shape, rng=rng, return_next_rng=True)
        draw = gammas / _by_column(gammas, column)
        return cls([rng, size, a, column], [after, draw])(rng, size, a, column)


def _by_column(values: Tensor, column: Tensor) -> Tensor:
    """For each category, the sum over its column's."""
    return (values[..., None, :] * pt.eq(column[..., None], column[..., None, :])).sum(axis=-1)


class Dirichlets(bridge.Continuous):
    """Independent Dirichlet distributions, end to end: the prior of a mixture's `probabilities`.

    Parameters
    ----------
    a
        The concentration of each category, (..., L).
    column
        The number, from 1, of the column that each category belongs to, in rising order.
    """

    rv_type = DirichletsRV
    rv_op = DirichletsRV.rv_op

    @classmethod
    def dist(cls, a: Any, column: Any, **kwargs: Any) -> Tensor:
        a, column = np.broadcast_arrays(np.asarray(a, np.float64), np.asarray(column, np.float64))
        return super().dist([pt.constant(a.copy()), pt.constant(column.copy())], **kwargs)

    def support_point(rv: Tensor, size: Tensor, a: Tensor, column: Tensor) -> Tensor:
        return pt.zeros_like(rv) + a / _by_column(a, column)

    def logp(value: Tensor, a: Tensor, column: Tensor) -> Tensor:
        constants = pt.gammaln(_by_column(a, column)) / _by_column(pt.ones_like(a), column)
        density = (
            constants - pt.gammaln(a) + pt.switch(pt.eq(a, 1), 0, (a - 1) * pt.log(value))
        ).sum(axis=-1)
        return pt.switch((value >= 0).all(axis=-1), density, -math.inf)


@bridge.register_default_transform(DirichletsRV)
def _transform(op: DirichletsRV, variable: Tensor) -> Simplex:
    column = np.asarray(bridge.constant_value(variable.owner.inputs[-1]))
    return Simplex(np.unique_counts(column.reshape(-1, column.shape[-1])[0]).counts.tolist())


def _prior_density(parameter: Parameter, numbers: Numbers, goal: Goal | None) -> Density:
    firsts = np.cumsum(parameter.transform.unit) - parameter.transform.unit
    return dirichlet_density(numbers["a"], np.add.reduceat(numbers["a"], firsts, axis=-1))


KINDS[Dirichlets] = Kind({"a": 1, "column": 1}, _prior_density)
