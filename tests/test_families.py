"""The table in docs/families.md is true, and names mean the same in every family."""

import inspect
from functools import cache, partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._optimise.squarem import Optimiser
from pplatent._targets.target import Target
from tests.harness.running import QUIET, UNCHECKED, sample

pytestmark = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")

_rng = np.random.default_rng(0)
_values = _rng.laplace(size=(30, 1)) * [1, 2, -1] + _rng.normal(0, 0.7, (30, 3))
ROWS = pd.DataFrame(_values, pd.RangeIndex(1990, 2020, name="year"), ["a", "b", "c"])

# Each factory, its arguments, and the names that `latents` must give with their dimensions.
SCORES = ["scores", "scores_sd"], ("obs", "component")
SOURCES = ["sources", "sources_sd"], ("obs", "component")
STATES = ["states", "states_sd"], ("time", "state")
ONE = {"n_components": 1}
FAMILIES = {
    "gaussian_mixture": (ppl.gaussian_mixture, {"n_components": 2}, (["membership"], SCORES[1])),
    "mixture": (
        partial(ppl.mixture, likelihood={"b": "student_t", "c": "student_t"}),
        {"n_components": 2},
        (["membership"], SCORES[1]),
    ),
    "hidden_markov": (
        ppl.hidden_markov,
        {"n_components": 2},
        (["membership"], ("time", "component")),
    ),
    "ppca": (ppl.ppca, ONE, SCORES),
    "factor_analysis": (ppl.factor_analysis, ONE, SCORES),
    "factor_analysis, ordinal": (
        partial(ppl.factor_analysis, likelihood={"a": "ordinal"}),
        ONE,
        SCORES,
    ),
    "confirmatory_factor": (
        partial(ppl.confirmatory_factor, factors={"f": list(ROWS)}),
        {"likelihood": "gaussian"},
        SCORES,
    ),
    "ica": (ppl.ica, {"n_components": 3}, SOURCES),
    "ica, noise=True": (partial(ppl.ica, noise=True), ONE, SOURCES),
    "state_space": (partial(ppl.state_space, obs_cov="diag"), {"n_states": 1}, STATES),
    "structural": (ppl.structural, {"trend": "level"}, STATES),
    "dynamic_factor": (ppl.dynamic_factor, ONE, STATES),
    "neural_latent": (partial(ppl.neural_latent, hidden=()), ONE, SCORES),
}


def documented():
    page = (Path(__file__).parents[1] / "docs" / "families.md").read_text(encoding="utf-8")
    lines = [line for line in page.split("\n## ")[0].splitlines() if line.startswith("| ")]
    head, *rows = [[c.strip() for c in line.replace("`", "").split("|")[1:-1]] for line in lines]
    calls = [row for row in rows if not row[0].startswith("**")]
    calls = [[call, *row[1:]] for row in calls for call in row[0].split("; ")]
    return {(family, row[0]): row[i] for i, family in enumerate(head) if i for row in calls}


class Case:
    def __init__(self, name):
        self.factory, self.size, (self.latents, self.latent_dims) = FAMILIES[name]
        own = {"structural": ROWS[["a"]], "mixture": ROWS.assign(a=1.0 * (ROWS["a"] > 0))}
        own["factor_analysis, ordinal"] = own["mixture"]
        self.rows = own.get(name, ROWS)
        self.gapped = self.rows.copy()
        self.gapped.iloc[4, 0] = np.nan
        self.model = self.make(self.rows)
        self.result = self.sample("auto")

    def make(self, data, **options):
        return self.factory(data, **self.size, **options)

    def sample(self, method):
        shallow = {"max_treedepth": 4} if method == "nuts" else {}
        return sample(self.model, method, draws=10, tune=30, chains=1, **shallow)

    def fit(self, method):
        return ppl.fit(self.model, method, n_init=1, max_iter=5, draws=30, **UNCHECKED)

    def by_row(self, answer, names, last=("feature",)):
        """The answer, once it is seen to be laid out as in every other family."""
        rows = self.latent_dims[0]
        assert {answer[name].dims for name in names} == {(rows, *last)}
        assert rows == "time" or list(answer[rows]) == list(ROWS.index)
        assert last != ("feature",) or list(answer["feature"]) == list(self.rows)
        return answer[names]

    def cells(self, query, *arguments, **options):
        answer = query(self.result, *arguments, ci_prob=0.5, **options, **QUIET)
        assert answer.attrs["ci_prob"] == 0.5
        return self.by_row(answer, ["mean", "sd", "lower", "upper"])


def bound(case):
    one = case.result.isel(draw=[0])
    return ppl.elbo(one, ppl.e_step(one))


def rounded(case):
    steps = {name: 1 for name, column in case.rows.items() if column.nunique() > 2}
    return ppl.dequantize(case.rows.round(), steps, **QUIET)


METHODS = ["auto", "gibbs", "metropolis", "langevin", "sir", "nuts", "tempering"]
CALLS = {
    "Missing cells": lambda c: c.make(c.gapped),
    "Text columns": lambda c: c.make(c.rows.assign(a=["low", "high", "middling"] * 10)),
    "Dask data": lambda c: c.make(dd.from_pandas(c.rows, 2)),
    "row_weights=": lambda c: c.make(c.rows, row_weights=[1, 2] * 15),
    "exog=": lambda c: c.make(c.rows, exog=np.cos(np.arange(30))),
    "covariates=": lambda c: c.make(c.rows, covariates=np.cos(np.arange(30))),
    "sparse=True": lambda c: c.make(c.rows, sparse=True),
    "explicit_latents=True": lambda c: c.make(c.rows, explicit_latents=True),
    **{f'sample(model, "{m}")': partial(Case.sample, method=m) for m in METHODS},
    **{f'fit(model, "{m}")': partial(Case.fit, method=m) for m in ["em", "map", "vb"]},
    "fit_stream": lambda c: ppl.fit_stream(c.factory, [c.rows], **c.size, **UNCHECKED),
    "select, by BIC": lambda c: ppl.select(
        c.factory, c.rows, **{n: [v] for n, v in c.size.items()}, fit_options={"n_init": 1}, **QUIET
    )["bic"],
    "latents": lambda c: c.by_row(ppl.latents(c.result, **QUIET), c.latents, c.latent_dims[1:]),
    "impute": lambda c: c.cells(ppl.impute, c.gapped),
    "imputations": lambda c: ppl.imputations(c.result, 2, c.gapped, **QUIET),
    "outliers": lambda c: ppl.outliers(c.result, n_samples=400, **QUIET)["tail_probability"],
    "describe": lambda c: ppl.describe(c.result).table.map(len),
    "relabel": lambda c: ppl.relabel(c.result, {0: "first"}),
    "relabel, with flip=": lambda c: ppl.relabel(c.result, flip=0),
    "reconstruct": lambda c: c.cells(ppl.reconstruct),
    "reconstruct, with exclude=": lambda c: c.cells(ppl.reconstruct, exclude=0),
    "log_density": lambda c: c.by_row(
        ppl.log_density(c.result, **QUIET).to_dataset(), ["log_density"], ()
    ),
    "log_likelihood": lambda c: ppl.log_likelihood(c.result, **QUIET)["log_likelihood"]["x"],
    "discrete_bound": lambda c: ppl.discrete_bound(c.result, rounded(c), 2, **QUIET),
    "simulate": lambda c: ppl.simulate(c.result, 2, **QUIET).sel(feature="a"),
    "diagnose": lambda c: ppl.diagnose(c.result).min_ess_bulk,
    "model_from": lambda c: ppl.model_from(c.result),
    "align, unalign": lambda c: ppl.align(c.model, ppl.unalign(c.result), **UNCHECKED),
    "e_step, elbo": bound,
    "effective_components": lambda c: ppl.effective_components(c.result),
    "modes": lambda c: ppl.modes(c.result)["mass"],
    "coclustering": lambda c: ppl.coclustering(c.result)["together"],
    "profiles": lambda c: ppl.profiles(c.result),
    "factor_table": lambda c: ppl.factor_table(c.result).loadings,
    "fit_indices": lambda c: ppl.fit_indices(c.result, **QUIET),
    "forecast": lambda c: c.cells(ppl.forecast, 2),
    "residuals": lambda c: c.cells(ppl.residuals),
    "forecast_draws": lambda c: ppl.forecast_draws(c.result, 2, 2, **QUIET),
    "regimes": lambda c: ppl.regimes(c.result),
    "state_draws": lambda c: ppl.state_draws(c.result, 2, **QUIET),
    "state_covariances": lambda c: ppl.state_covariances(c.result, **QUIET)["cov"],
    "KalmanFilter.from_result": lambda c: ppl.KalmanFilter.from_result(c.result).mean,
}
# What a refusal must name, where that is not the call itself or its argument.
REFUSALS = {
    "Missing cells": "missing cells.*noise=True",
    "Text columns": "'a'.*(to_numeric|ordered)",
    "Dask data": "compute.*Dask|Dask data needs",
    'fit(model, "em")': "'em'.*\"vb\"",
    'fit(model, "map")': "'map'.*\"vb\"",
    "select, by BIC": "heldout",
    "impute": "missing cells.*noise=True",
    "imputations": "missing cells.*noise=True",
    "relabel, with flip=": "no sign to flip|would change the model",
    "reconstruct": "signal and noise.*`impute`",
    "reconstruct, with exclude=": "`exclude`.*`ica`",
    "e_step, elbo": "`elbo` and `e_step` serve",
    "effective_components": "switch components off.*`select`",
}
case_of = cache(Case)


def test_the_table_has_every_family_and_call():
    assert documented().keys() == {(family, call) for family in FAMILIES for call in CALLS}
    assert set(documented().values()) == {"yes", "no"}


@pytest.mark.parametrize(("family", "call"), documented())
def test_a_yes_works_and_a_no_is_refused(family, call):
    case = case_of(family)
    if documented()[family, call] == "no":
        with pytest.raises((ValueError, TypeError), match=REFUSALS.get(call, call.split("=")[0])):
            CALLS[call](case)
        return
    answer = CALLS[call](case)
    if isinstance(answer, pm.Model):
        assert answer.named_vars_to_dims["x"] == (case.latent_dims[0], "feature")
        return
    answer = answer["posterior"].dataset if isinstance(answer, xr.DataTree) else answer
    arrays = list(answer.values()) if isinstance(answer, xr.Dataset) else [answer]
    assert arrays and all(np.size(a) and np.isfinite(np.asarray(a)).all() for a in arrays)


def test_what_iterates_or_draws_takes_both_a_seed_and_a_progress_bar():
    owners = {ppl: ppl.__all__, ppl.montecarlo: ppl.montecarlo.__all__}
    owners[ppl.energy.EnergyModel] = ["train", "sample", "log_density", "log_partition"]
    public = [getattr(owner, name) for owner, names in owners.items() for name in names]
    for function in filter(inspect.isfunction, public):
        taken = inspect.signature(function).parameters
        defaults = {name: taken[name].default for name in QUIET if name in taken}
        assert defaults in ({}, {"random_seed": None, "progressbar": True}), function.__name__


@pytest.mark.parametrize(
    "query", [ppl.latents, ppl.reconstruct, ppl.log_density, ppl.log_likelihood]
)
def test_a_query_that_takes_samples_follows_its_seed(query):
    ask = partial(query, case_of("neural_latent").result, progressbar=False)
    assert ask().equals(ask()) and ask(random_seed=1).equals(ask(random_seed=1))
    assert not ask(random_seed=1).equals(ask(random_seed=2))


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "neural_latent"])
def test_a_climb_that_breaks_down_leaves_nothing_behind_for_the_next(family):
    objective = Target(case_of(family).model).marginal.objective(Goal.UNCONSTRAINED)
    start, rng = next(objective.starts(np.random.default_rng(0))), np.random.default_rng(0)
    before = Optimiser(objective.ascent, start)
    with np.errstate(all="ignore"):
        for scale in [1e-150, 1e-14, 1e8, 1e150, np.nan] * 20:
            wild = np.where(rng.random(len(start)) < 0.4, scale, 1) * start
            objective.ascent.step(wild, np.empty_like(start))
    after = Optimiser(objective.ascent, start)
    assert np.isfinite(before.value) and after.value == pytest.approx(before.value)
    np.testing.assert_allclose(after.following, before.following, 1e-6, 1e-9)
