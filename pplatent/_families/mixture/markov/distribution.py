"""The hidden Markov likelihood as a PyMC distribution, with the states summed out."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._arguments import one_of
from pplatent._blocks.likelihoods import OverSteps, checked_parameters, step_counts
from pplatent._data.mixed import GAUSSIAN
from pplatent._data.table import Table
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.general_distribution import emission_inputs, kinds_and_levels
from pplatent._families.mixture.markov.ops import ForwardBackward
from pplatent._families.mixture.markov.passes import LEARNED, STATIONARY, UNIFORM
from pplatent._families.mixture.markov.regression import (
    AR,
    TERMS,
    RegressionEmission,
    markov_emissions,
    step_numbers,
    terms_of,
)
from pplatent._families.mixture.markov.simulation import INITIAL, TRANSITION, simulated_series
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import PythonOp

EXOG = "exog"
# What the variable's options hold beyond its family's.
LENGTHS, FIRST_STEPS = "lengths", "first_steps"


def _emissions(options: dict[str, Any]) -> list[Emission]:
    """On two made-up rows, since neither a density nor a draw depends on any."""
    size = len(options["likelihood"])
    return markov_emissions(Table(np.outer([0.0, 1.0], np.ones(size)), np.arange(size)), options)


def _starts(options: dict[str, Any]) -> Ints:
    return np.r_[0, np.cumsum(options[LENGTHS])].astype(np.int64)


def inputs_of(options: dict[str, Any]) -> list[str]:
    own = [TRANSITION] + [INITIAL] * (options[INITIAL] == LEARNED)
    own += [name for emission in _emissions(options) for name in emission.names]
    return own + [EXOG] * bool(options["regressors"])


class _Draw(PythonOp):
    """The series, from a seed and the inputs."""

    __props__ = ("options",)

    def __init__(self, options: str) -> None:
        self.options = options

    def shape_from(self, *inputs: Any) -> tuple[Any, ...]:
        options = json.loads(self.options)
        return sum(options[LENGTHS]), len(options["likelihood"])

    def compute(self, seed: Any, *inputs: Any) -> Floats:
        options, rng = json.loads(self.options), np.random.default_rng(int(seed))
        draws = {name: one[None] for name, one in zip(inputs_of(options), inputs, strict=True)}
        starts, emissions = _starts(options), _emissions(options)
        exog = draws.pop(EXOG, np.zeros((1, starts[-1], 0)))[0]
        first = np.array(options[FIRST_STEPS], float).reshape(-1, len(emissions[0].columns))
        return np.asarray(simulated_series(emissions, draws, starts, exog, first, rng)[0])


class HiddenMarkovRV(bridge.RVWithOptions):
    """Its parameters are the variables of `inputs_of`."""

    name = "hidden_markov"
    support = "(t,d)"
    _print_name = ("HiddenMarkov", "\\operatorname{HiddenMarkov}")

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        OverSteps.refuse_batches(size)
        after, seed = pt.random.integers(0, 2**62, rng=rng, return_next_rng=True)
        op = _Draw(json.dumps(options))
        draw = pt.specify_shape(op(seed, *parameters), op.shape_from())
        return cls.row(
            [rng, size, *parameters], [after, draw], bridge.core_shapes(parameters), options
        )


class HiddenMarkov(OverSteps):
    """A series (T, D) whose rows come from K components that follow a Markov chain.

    It is the likelihood of `hidden_markov`. Cells are given as for `Mixture`. The log density is
    one number, for all the steps.

    Parameters
    ----------
    transition
        (K, K). Row i is the law of the next component, after component i.
    likelihood, covariance_type, n_levels
        As for `Mixture`.
    initial
        The law (K) of each series' first component, or "stationary" or "uniform".
    exog
        Regressors (T, E) for the Gaussian columns.
    lengths
        As for `StateSpace`.
    **parameters
        Those that the columns need, as for `Mixture`. With `exog` they include `coefficients`
        (K, D, E), and they may include `ar` (K, lags, D, D). The `means` are then the intercepts,
        and random draws set out from zeros.
    """

    rv_type = HiddenMarkovRV
    rv_op = HiddenMarkovRV.rv_op

    @classmethod
    def dist(
        cls,
        transition: Any,
        likelihood: Sequence[str],
        covariance_type: str = "full",
        n_levels: Sequence[int] = (),
        initial: Any = STATIONARY,
        exog: Any = None,
        *,
        lengths: Any = None,
        **parameters: Any,
    ) -> Tensor:
        is_named, counts = isinstance(initial, str), step_counts(lengths)
        given = {TRANSITION: (transition, "(k,k)")} | (
            {} if is_named else {INITIAL: (initial, "(k)")}
        )
        chain = checked_parameters(given, "K components")
        if chain[0].ndim != 2 or chain[-1].ndim > 1 + is_named:
            raise ValueError(
                "`transition` must be (K, K) and `initial` (K): they cannot change over time."
            )
        known = [] if exog is None else [pt.as_tensor(exog).astype("float64")]
        shape = bridge.shape_of(known[0]) if known else (counts.sum(), 0)
        if len(shape) != 2 or shape[0] != counts.sum():
            raise ValueError(
                f"`exog` must have the shape ({counts.sum()}, regressors), not {shape}."
            )
        options = kinds_and_levels(likelihood, n_levels)
        order = (*bridge.shape_of(pt.as_tensor(parameters[AR])), 1, 1)[1] if AR in parameters else 0
        size = options["likelihood"].count(GAUSSIAN)
        if (order or known) and not size:
            raise ValueError('`ar` and `exog` need a column whose likelihood is "gaussian".')
        options |= {
            "n_components": bridge.shape_of(chain[0])[0],
            "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
            INITIAL: one_of(INITIAL, initial, (STATIONARY, UNIFORM)) if is_named else LEARNED,
            AR: order,
            "regressors": list(range(shape[1])),
            "centres": [0.0] * (order * size + shape[1]),
            "spreads": [1.0] * (order * size + shape[1]),
            LENGTHS: counts.tolist(),
            FIRST_STEPS: [0.0] * int(np.minimum(counts, order).sum() * size),
        }
        own = emission_inputs(_emissions(options), parameters)
        return super().dist([*chain, *own, *known], options=options, **parameters)


@bridge.register_support_point(HiddenMarkovRV)
def _support_point(op: HiddenMarkovRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(variable)


@bridge.register_logp(HiddenMarkovRV)
def _logp(op: HiddenMarkovRV, values: Any, rng: Any, size: Any, *given: Tensor, **_: Any) -> Tensor:
    options, starts, data = op.options, _starts(op.options), bridge.constant_value(values[0])
    named, logs = dict(zip(inputs_of(options), given, strict=True)), 0.0
    for emission in _emissions(options):
        own = (
            values[0][:, emission.columns]
            if data is None
            else pt.constant(data[:, emission.columns])
        )
        if isinstance(emission, RegressionEmission):
            named[TERMS], is_unknown = _terms(own, named.get(EXOG), starts, options)
            logs += pt.where(is_unknown[:, None], 0.0, emission.log_density(own, named))
        else:
            logs += emission.log_density(own, named)
    transition, count = named[TRANSITION], options["n_components"]
    initial = named.get(INITIAL, pt.full(count, 1 / count, "float64"))
    if options[INITIAL] == STATIONARY:
        initial = pt.maximum(
            pt.linalg.solve((np.eye(count) - transition + 1).T, np.ones(count)), 0.0
        )
    value = ForwardBackward()(
        pt.broadcast_to(logs, (starts[-1], count)), transition, initial, starts
    )[0]
    sums = pt.concatenate([transition.sum(axis=1), initial.sum()[None]])
    conditions = (transition >= 0).all(), (initial >= 0).all(), pt.isclose(sums, 1.0).all()
    return bridge.check_parameters(value, *conditions, msg="probabilities >= 0 that sum to 1")


def _terms(cells: Tensor, exog: Tensor | None, starts: Ints, options: dict[str, Any]) -> Any:
    """As `with_terms`: the centred terms, and the steps at which they are unknown and so zero."""
    order, none = options[AR], np.zeros((starts[-1], 0))
    if (data := bridge.constant_value(cells)) is None:
        lags = [pt.roll(cells, lag, 0) for lag in range(1, order + 1)]
    else:
        lags = [pt.constant(terms_of(data, none, starts, order))]
    terms = pt.concatenate(lags + [exog] * (exog is not None), axis=1) - np.array(
        options["centres"]
    )
    is_unknown = pt.isnan(terms).any(axis=1) | (step_numbers(starts) < order)
    return pt.where(is_unknown[:, None], 0.0, terms), is_unknown
