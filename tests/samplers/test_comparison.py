"""Every sampler against NUTS, and the table that `compare_samplers` makes of it."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pplatent as ppl
from tests.harness.agreement import assert_agree
from tests.harness.running import QUIET, sample
from tests.samplers.checks import caught, lag_one, run

METHODS = {
    "gibbs": "gibbs",
    "random walk": ppl.MetropolisHastings(thin=10),
    "independence": ppl.MetropolisHastings(proposal="independence", thin=5),
    "langevin": ppl.Langevin(thin=4),
    "sir": "sir",
    "nuts": "nuts",
}


@pytest.fixture(scope="module")
def hierarchical():
    rng = np.random.default_rng(0)
    group, x = np.arange(120) % 6, rng.normal(50, 10, 120)
    y = rng.normal(100, 8, 6)[group] + 0.7 * x + rng.normal(0, 3, 120)
    with pm.Model() as model:
        centre, spread = pm.Normal("centre", 0, 200), pm.HalfNormal("spread", 20)
        line = pm.Normal("levels", centre, spread, shape=6)[group] + pm.Normal("slope", 0, 5) * x
        pm.Normal("y", line, pm.HalfNormal("noise", 10), observed=y)
    return model


@pytest.fixture(scope="module")
def mixture():
    return ppl.gaussian_mixture(ppl.datasets.faithful(), 2)


@pytest.mark.parametrize("name", ["hierarchical", "mixture"])
def test_every_sampler_agrees_with_nuts(request, name):
    table = ppl.compare_samplers(request.getfixturevalue(name), METHODS, draws=3000, **QUIET)
    assert table["converged"].all() and table["agrees"].all(), table.to_string()
    results = table.attrs["results"]
    for label in set(METHODS) - {"nuts"}:
        assert_agree(results[label], results["nuts"])
    assert list(table["rank"]) == [1, 2, 3, 4, 5, 6]
    assert table["ess_per_second"].is_monotonic_decreasing


@pytest.mark.parametrize("step", [ppl.Gibbs, ppl.MetropolisHastings, ppl.Langevin, ppl.SIR])
def test_steps_agree_with_nuts_on_the_mixture_under_pymc(mixture, step):
    nuts = sample(mixture, "nuts")
    raw = run("pymc", mixture, lambda: step(thin=10), 1000, 500)
    assert_agree(ppl.align(mixture, raw, nuts, compute_convergence_checks=False, **QUIET), nuts)


def test_overrelaxation_lowers_autocorrelation_in_a_family(mixture):
    plain, relaxed = (sample(mixture, "gibbs", draws=3000, overrelax=a) for a in (0, 0.6))
    assert_agree(relaxed, plain)
    lags = [lag_one(result["posterior"]["means"].values[..., 0, 0]) for result in (plain, relaxed)]
    assert lags[1] < lags[0] - 0.3


def _too_wide(point, rng):
    return rng.uniform(20, 30)


def _fail(point, rng):
    raise RuntimeError("no such luck")


@pytest.fixture(scope="module")
def table(hierarchical):
    methods = {
        "broken": ppl.Gibbs(conditionals={"noise": _fail}),
        "wrong": ppl.Gibbs(conditionals={"spread": _too_wide}),
        "biased": ppl.Langevin(adjusted=False, preconditioner="dense", thin=20),
        "slow": ppl.Langevin(step_size=1e-5),
        "gibbs": "gibbs",
        "nuts": "nuts",
    }
    with pytest.warns(ppl.DiagnosticWarning, match="Do not use the draws of .*'wrong'"):
        return ppl.compare_samplers(hierarchical, methods, draws=3000, thin=1, **QUIET)


def test_only_trustworthy_methods_are_ranked(table):
    assert set(table.index[:2]) == {"gibbs", "nuts"}
    assert list(table["rank"][:2]) == [1, 2] and table["rank"][2:].isna().all()
    assert table.loc["broken", "remark"] == "failed: RuntimeError: no such luck"
    assert table.loc["wrong", "remark"] == "disagrees with NUTS"
    assert table.loc["biased", "remark"].endswith("biased")
    assert table.loc["slow", "remark"].startswith("not converged")
    results = table.attrs["results"]
    assert set(results) == set(table.index) - {"broken"}
    with caught():
        assert_agree(results["wrong"], results["nuts"])


def test_a_gap_to_an_unconverged_nuts_is_still_remarked_on(hierarchical):
    wrong = ppl.Gibbs(conditionals={"spread": lambda point, rng: rng.uniform(0.1, 30)}, thin=3)
    table = ppl.compare_samplers(hierarchical, {"wrong": wrong}, draws=400, thin=1, **QUIET)
    assert table["agrees"].isna().all()
    assert table.loc["wrong", "remark"] == "differs from NUTS, which did not converge"


def test_the_columns_describe_the_stored_runs(table):
    row, result = table.loc["gibbs"], table.attrs["results"]["gibbs"]
    for column, found in (
        ("ess_bulk", az.ess(result).dataset),
        ("ess_tail", az.ess(result, method="tail").dataset),
    ):
        assert row[column] == pytest.approx(min(float(v.min()) for v in found.values()))
    assert row["r_hat"] == pytest.approx(max(float(v.max()) for v in az.rhat(result).values()))
    assert row["ess_per_second"] == pytest.approx(row["ess_bulk"] / row["sampling_time"])
    speeds = table["ess_per_second"]
    assert row["ratio_to_nuts"] == pytest.approx(speeds["gibbs"] / speeds["nuts"])
    assert row["n_evaluations"] == result["sample_stats"]["n_evaluations"].sum()
    assert row["divergences"] == 0 and row["compile_time"] >= 0 and row["acceptance_rate"] > 0.99


def test_the_table_is_an_ordinary_data_frame(table):
    results = table.attrs["results"]
    assert table.query("converged").round(2).sort_values("r_hat").attrs["results"] is results
    assert len(pd.concat([table, table.copy()])) == 2 * len(table)
    assert "gibbs" in table.to_csv() and "gibbs" in table.to_html()
    assert set(pickle.loads(pickle.dumps(table)).attrs["results"]) == set(results)


def test_methods_are_labelled_by_their_options(mixture):
    methods = ["gibbs", "gibbs", ppl.Gibbs(overrelax=0.5)]
    table = ppl.compare_samplers(mixture, methods, draws=500, tune=200, **QUIET)
    assert set(table.index) == {"gibbs", "gibbs 2", "gibbs(overrelax=0.5)"}
    assert "nuts" in table.attrs["results"]


def test_a_model_that_nuts_cannot_sample_is_still_compared():
    with pm.Model() as model:
        pm.Poisson("count", 3)
    with pytest.warns(ppl.DiagnosticWarning, match="'nuts'"):
        table = ppl.compare_samplers(model, ["nuts", "gibbs"], **QUIET)
    assert list(table.index) == ["gibbs", "nuts"] and table["gap_to_nuts"].isna().all()
    assert "'count' is discrete" in table.loc["nuts", "remark"]


@pytest.mark.parametrize("methods", [[], ["gibbs", "gibs"]])
def test_bad_methods_are_refused_before_anything_runs(mixture, methods):
    with pytest.raises(ValueError, match="`method"):
        ppl.compare_samplers(mixture, methods)
