"""A small model with two components for each kind of family, fitted once."""

from functools import cache, partial

import numpy as np
import pandas as pd

import pplatent as ppl
from tests.harness.running import QUIET, UNCHECKED, sample

_rng, _N = np.random.default_rng(0), 240
_sources = np.c_[_rng.laplace(size=_N), _rng.uniform(-2, 2, _N)]
_values = _sources @ [[1, 0.9, 0.8, 0.1, 0, 0.3], [0.1, 0.3, 0, 1, 0.9, -0.8]]
_values += _rng.normal(0, 0.45, (_N, 6))
ROWS = pd.DataFrame(_values * [1, 10, 0.1, 1, 1, 100] + [0, 50, 0, 0, 5, 0], columns=list("abcdef"))
HEAVY = (ROWS - ROWS.mean()) / np.sqrt(_rng.chisquare(4, (_N, 1)) / 4)
APART = np.outer(_sources[:, 1] > 0, [3, 0, 0.2, 0, -2, 0])
GROUP = pd.Series(np.where(_sources[:, 0] + _rng.normal(size=_N) > 0, "p", "q"), name="g")


def graded(column, count=3):
    return pd.qcut(column, count, ["low", "mid", "high", "top"][:count])


ITEMS = ROWS.apply(graded)
MIXED = ROWS.assign(c=ROWS["c"] > 0, e=ITEMS["e"])
COUNTED = MIXED.assign(f=_rng.poisson(np.exp(1 + _values[:, 0].clip(-2, 2) / 2)).astype(float))
SERIES = ROWS.ewm(alpha=0.4).mean().iloc[:120, [0, 1, 3, 5]] + _rng.normal(
    0, [0.2, 2, 0.2, 20], (120, 4)
)
WALK = pd.DataFrame({"a": _rng.normal(0, 0.5, 120).cumsum() + _rng.standard_t(3, 120)})
FACTORS = {"first": list("abc"), "second": list("def")}

_TABLES = {
    "gaussian_mixture": partial(ppl.gaussian_mixture, ROWS + APART, 2),
    "tied mixture": partial(ppl.gaussian_mixture, ROWS, 2, "tied"),
    "Student mixture": partial(ppl.mixture, HEAVY + 2 * APART, 2, "student_t"),
    "spherical Student mixture": partial(
        ppl.mixture, HEAVY[["a", "d", "e"]], 2, "student_t", "spherical"
    ),
    "mixed mixture": partial(ppl.mixture, COUNTED, 2, {"f": "negative_binomial"}, covariates=GROUP),
    "latent classes": partial(ppl.mixture, ITEMS, 2),
    "ppca": partial(ppl.ppca, ROWS / ROWS.std(), 2),
    "factor_analysis": partial(ppl.factor_analysis, ROWS, 2, "promax"),
    "Student factors": partial(ppl.factor_analysis, HEAVY, 2, likelihood="student_t"),
    "ordinal factors": partial(ppl.factor_analysis, MIXED, 2),
    "confirmatory": partial(
        ppl.confirmatory_factor, ROWS, FACTORS, [("b", "d")], GROUP, ["loadings", "intercept"]
    ),
    "ordinal confirmatory": partial(ppl.confirmatory_factor, ITEMS, FACTORS),
    "ica": partial(ppl.ica, ROWS[["a", "d", "e"]], 2, source=["student_t", "quartic"]),
    "noisy ica": partial(ppl.ica, ROWS, 2, source=["laplace", "quartic"], noise=True),
    "neural": partial(ppl.neural_latent, MIXED, 2, hidden=4),
}
_SERIES = {
    "dynamic_factor": partial(ppl.dynamic_factor, SERIES, 2),
    "state_space": partial(ppl.state_space, SERIES, 2, obs_cov="full"),
    "hidden_markov": partial(ppl.hidden_markov, MIXED[["a", "d", "e"]], 2),
    "structural": partial(ppl.structural, WALK, "slope"),
    "Student structural": partial(ppl.structural, WALK, noise="student_t"),
}
TABLES, IN_TIME, ALL = list(_TABLES), list(_SERIES), [*_TABLES, *_SERIES]


@cache
def model_of(name):
    return (_TABLES | _SERIES)[name]()


def data_of(name):
    """With any covariates or groups."""
    data = (_TABLES | _SERIES)[name].args[0]
    return data.join(GROUP) if name in ("mixed mixture", "confirmatory") else data


@cache
def result_of(name):
    """A few draws; of the network, a fit. Tests must not change it."""
    if name == "neural":
        return ppl.fit(model_of(name), "vb", n_init=1, max_iter=150, **UNCHECKED)
    return sample(model_of(name), draws=20, tune=100, chains=1)


def truth_of(name):
    """One draw, which as a result is a model whose parameters are known."""
    result = result_of(name)
    return result if name == "neural" else result.isel(draw=[-1])


def simulated(name, size):
    """From that model: a table, or a list of series."""
    truth = truth_of(name)
    drawn = ppl.simulate(truth, size, **QUIET)
    if name in IN_TIME:
        return [series.to_pandas().infer_objects() for series in drawn]
    if "g" not in data_of(name):
        return drawn.to_pandas().infer_objects()
    # `simulate` does not say which group a row is of, so every fitted row is put in the second.
    truth = truth.copy(deep=True)
    truth["constant_data"]["covariates"].values[:] = 1.0
    label = str(truth["constant_data"]["covariate"].values[1])[-1]
    return ppl.simulate(truth, size, **QUIET).to_pandas().infer_objects().assign(g=label)


def with_gaps(table, share, rng):
    return table.mask((rng.random(table.shape) < share) & (table.columns != "g"))
