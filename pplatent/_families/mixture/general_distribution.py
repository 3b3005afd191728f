"""The likelihood of a mixture of any emissions, as a PyMC distribution."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import softmax

from pplatent._arguments import one_of, quoted, whole_number
from pplatent._blocks.likelihoods import checked_parameters
from pplatent._data.covariates import COVARIATES
from pplatent._data.table import Table
from pplatent._families.mixture.distribution import log_sum
from pplatent._families.mixture.emissions.emission import Emission, simulated_rows
from pplatent._families.mixture.emissions.logit import COEFFICIENTS
from pplatent._families.mixture.emissions.registry import EMISSIONS, emissions_of
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import PythonOp


def _emissions(options: dict[str, Any]) -> list[Emission]:
    """On two made-up rows, since neither a density nor a draw depends on any."""
    size = len(options["likelihood"])
    return emissions_of(Table(np.outer([0.0, 1.0], np.ones(size)), np.arange(size)), options)


def inputs_of(options: dict[str, Any]) -> list[str]:
    first = COVARIATES if COVARIATES in options else "weights"
    return [first, *(name for emission in _emissions(options) for name in emission.names)]


class _Draw(PythonOp):
    """Rows from a seed, their number and the inputs."""

    __props__ = ("options",)

    def __init__(self, options: str) -> None:
        self.options = options

    def shape_from(self, seed: Any, count: Any, *inputs: Any) -> tuple[Any, ...]:
        return count, len(json.loads(self.options)["likelihood"])

    def compute(self, seed: Any, count: Any, *inputs: Any) -> Floats:
        options, rng = json.loads(self.options), np.random.default_rng(int(seed))
        values = {name: one[None] for name, one in zip(inputs_of(options), inputs, strict=True)}
        chances = inputs[0]
        if COVARIATES in options:
            chances = softmax(chances @ values[COEFFICIENTS][0].T, axis=1)
        chances = np.broadcast_to(chances, (int(count), chances.shape[-1]))
        chosen = np.zeros(int(count), np.int64)
        return simulated_rows(_emissions(options), values, chosen, chances, rng)


class MixtureRV(bridge.RVWithOptions):
    """Its parameters are the rows' weights (N), and then the variables of `inputs_of`."""

    name = "mixture"
    _print_name = ("Mixture", "\\operatorname{Mixture}")

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        row_weights, first, *others = parameters
        rows = row_weights + first[..., 0]
        if not bridge.rv_size_is_none(size):
            rows = pt.zeros(tuple(size))
        if rows.ndim > 1:
            raise ValueError("A `Mixture` is one row or one table, with no further leading axes.")
        after, seed = pt.random.integers(0, 2**62, rng=rng, return_next_rng=True)
        draw = _Draw(json.dumps(options))(seed, rows.size, first, *others)
        length = rows.type.shape[0] if rows.ndim else 1
        draw = pt.specify_shape(draw, (length, len(options["likelihood"])))
        outputs = [after, draw if rows.ndim else draw[0]]
        return cls.row(
            [rng, size, *parameters], outputs, f"(),(k),{bridge.core_shapes(others)}", options
        )


class Mixture(bridge.Continuous):
    """A mixture of K components over rows whose columns are of several kinds, as in `mixture`.

    A discrete cell is its level's number, from 0. To integrate out missing cells, pass
    ``observed=pytensor.tensor.constant(values)`` with NaN in them.

    Parameters
    ----------
    weights
        (K), or (N, K) to give each row its own.
    likelihood
        The kind of each column, as `mixture` names them.
    n_levels
        How many levels each "categorical" column has.
    row_weights
        Multiplies each row's log density. It does not affect random draws.
    **parameters
        Those that the columns need, with the names and shapes that they have in `mixture`: such as
        `means`, `covariances`, `df`, `rates`, `dispersion` and `probabilities`.
    """

    rv_type = MixtureRV
    rv_op = MixtureRV.rv_op

    @classmethod
    def dist(
        cls,
        weights: Any,
        likelihood: Sequence[str],
        covariance_type: str = "full",
        n_levels: Sequence[int] = (),
        row_weights: Any = 1.0,
        **parameters: Any,
    ) -> Tensor:
        given = {"row_weights": (row_weights, "()"), "weights": (weights, "(k)")}
        row_weights, weights = checked_parameters(given, "K components")
        options = {
            "n_components": bridge.shape_of(weights)[-1],
            "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
            **kinds_and_levels(likelihood, n_levels),
        }
        own = emission_inputs(_emissions(options), parameters)
        return super().dist([row_weights, weights, *own], options=options, **parameters)


def emission_inputs(emissions: Sequence[Emission], given: dict[str, Any]) -> list[Tensor]:
    """It takes them out of a user's keyword arguments."""
    wanted, own = {name: part for e in emissions for name, part in e.parameters.items()}, []
    for name, part in wanted.items():
        if name not in given:
            raise TypeError(f"These columns need the parameters {quoted(wanted)}.")
        own.append(pt.as_tensor(given.pop(name)).astype("float64"))
        if (shape := bridge.shape_of(own[-1])) != part.shape:
            raise ValueError(f"`{name}` must have the shape {part.shape}, not {shape}.")
    return own


def kinds_and_levels(likelihood: Sequence[str], n_levels: Sequence[int]) -> dict[str, Any]:
    if isinstance(likelihood, str):
        raise TypeError("`likelihood` must list one kind for each column.")
    known = [name for emission in EMISSIONS for name in emission.likelihoods]
    kinds = [one_of("likelihood", kind, known) for kind in likelihood]
    if len(n_levels) != kinds.count("categorical"):
        raise ValueError('`n_levels` must have one number for each "categorical" column.')
    counts = (whole_number("n_levels", count, 2) for count in n_levels)
    sizes = [next(counts) if kind == "categorical" else 2 * (kind == "bernoulli") for kind in kinds]
    return {"likelihood": kinds, "levels": [list(range(size)) for size in sizes]}


@bridge.register_support_point(MixtureRV)
def _support_point(op: MixtureRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(variable)


@bridge.register_logp(MixtureRV)
def _logp(op: MixtureRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    (_, _, row_weights, *given), rows = inputs, values[0]
    named, data = dict(zip(inputs_of(op.options), given, strict=True)), bridge.constant_value(rows)
    densities = 0.0
    for emission in _emissions(op.options):
        own = (
            rows[..., emission.columns]
            if data is None
            else pt.constant(data[..., emission.columns])
        )
        densities += emission.log_density(own, named)
    return row_weights * log_sum(named.get("weights", pt.ones(())), densities)
