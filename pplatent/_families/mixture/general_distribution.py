"""The likelihood of a mixture of any emissions, as a PyMC random variable."""

import json
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._data.table import Table
from pplatent._families.mixture.distribution import log_sum
from pplatent._families.mixture.emissions.emission import Emission, simulated_rows
from pplatent._families.mixture.emissions.registry import emissions_of
from pplatent._numerics.arrays import Floats
from pplatent._pymc.bridge import (
    RVWithOptions,
    Tensor,
    constant_value,
    normalize_rng_param,
    normalize_size_param,
    register_logp,
    register_support_point,
)
from pplatent._pymc.ops import PythonOp


def _emissions(options: dict[str, Any]) -> list[Emission]:
    """On no rows, since neither a density nor a draw needs any."""
    size = len(options["likelihood"])
    return emissions_of(Table(np.zeros((0, size)), np.arange(size)), options)


def variables_of(options: dict[str, Any]) -> list[str]:
    return ["weights", *(name for emission in _emissions(options) for name in emission.names)]


class _Draw(PythonOp):
    """Rows from a seed, their number and the parameters."""

    __props__ = ("options",)

    def __init__(self, options: str) -> None:
        self.options = options

    def shape_from(self, seed: Any, count: Any, *parameters: Any) -> tuple[Any, ...]:
        return count, len(json.loads(self.options)["likelihood"])

    def compute(self, seed: Any, count: Any, *parameters: Any) -> Floats:
        options, rng = json.loads(self.options), np.random.default_rng(int(seed))
        values = {name: one[None] for name, one in zip(variables_of(options), parameters)}
        return simulated_rows(_emissions(options), values, np.zeros(int(count), np.int64), rng)


class MixtureRV(RVWithOptions):
    """Its parameters are the rows' weights (N), and then the variables of `variables_of`."""

    name = "mixture"
    _print_name = ("Mixture", "\\operatorname{Mixture}")

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        row_weights, *given = parameters
        after, seed = pt.random.integers(0, 2**62, rng=rng, return_next_rng=True)
        draw = _Draw(json.dumps(options))(seed, row_weights.shape[0], *given)
        draw = pt.specify_shape(draw, (row_weights.type.shape[0], len(options["likelihood"])))
        cores = ",".join(
            f"({','.join(f'n{i}_{axis}' for axis in range(own.ndim))})"
            for i, own in enumerate(given)
        )
        return cls.row([rng, size, *parameters], [after, draw], f"(),{cores}", options)


@register_support_point(MixtureRV)
def _support_point(op: MixtureRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(variable)


@register_logp(MixtureRV)
def _logp(op: MixtureRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, row_weights, *given = inputs
    named, data = dict(zip(variables_of(op.options), given, strict=True)), constant_value(values[0])
    densities = sum(
        e.log_density(
            values[0][:, e.columns] if data is None else pt.constant(data[:, e.columns]), named
        )
        for e in _emissions(op.options)
    )
    return row_weights * log_sum(named["weights"], densities)
