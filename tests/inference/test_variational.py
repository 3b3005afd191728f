"""What `fit(model, "vb")` returns, and the Gaussian q of models with no mean field."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from pplatent._fit import gaussian
from pplatent._targets import laplace
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened


@pytest.fixture(scope="module")
def geyser():
    return fit(ppl.gaussian_mixture(ppl.datasets.faithful(), 2), "vb")


def test_the_result_is_marked_and_never_offers_r_hat(geyser, tmp_path):
    saved = reopened(geyser, tmp_path)
    xr.testing.assert_identical(saved, geyser)
    report, record = ppl.diagnose(saved), saved["fit"]
    assert saved.attrs["approximate"] and record["converged"]
    assert record["elbo"] == record["objective"][-1] == record["objective"].max()
    assert np.isnan(report.max_rhat) and "R-hat" not in repr(report)
    assert report.ok and f"Pareto k of {report.pareto_k:.2f}" in report.notes[0]


def test_arviz_and_the_queries_work(geyser):
    exact = ppl.sample(ppl.model_from(geyser), **QUIET)
    assert az.summary(geyser)["r_hat"].isna().all()
    assert az.loo(geyser).elpd == pytest.approx(az.loo(exact).elpd, abs=1)
    for query in ppl.latents, ppl.log_density:
        xr.testing.assert_allclose(query(geyser), query(exact), atol=0.1)
    assert ppl.plots.objective(geyser).get_ylabel() == "ELBO"


def test_an_approximation_that_misses_much_of_the_posterior_warns():
    model = ppl.factor_analysis(ppl.datasets.holzinger().iloc[:, -9:], 3, explicit_latents=True)
    with pytest.warns(ppl.DiagnosticWarning, match="intervals may be too narrow"):
        result = fit(model, "vb", draws=400)
    assert result["posterior"]["scores"].shape == (1, 400, 301, 3)
    assert draws_of(ppl.unalign(result))["loadings"].std(axis=0).max() < 0.2


def test_unlike_priors_get_the_labelling_that_suits_them():
    priors = {"means": pm.Normal.dist([[4.5, 80], [2, 55]], [1, 10])}
    result = ppl.fit(
        ppl.gaussian_mixture(ppl.datasets.faithful(), 2, priors=priors), "vb", **UNCHECKED
    )
    assert not result.attrs["aligned"]
    np.testing.assert_allclose(
        draws_of(result)["means"].mean(axis=0)[:, 0], [4.29, 2.04], atol=0.02
    )


@pytest.mark.parametrize("is_dense", [True, False])
def test_it_finds_the_best_gaussian_whatever_the_scales(is_dense, monkeypatch):
    """A Gaussian posterior is its own best q. The best diagonal q has its precision's diagonal."""
    if not is_dense:
        monkeypatch.setattr(gaussian, "MOST_COORDINATES", 2)
        monkeypatch.setattr(laplace, "MOST_COORDINATES", 2)
        monkeypatch.setattr(gaussian, "_FEWEST_EFFECTIVE", np.inf)
    rng, units = np.random.default_rng(0), np.array([1e-3, 1, 1e3])
    design = (rng.standard_normal((40, 3)) + 0.5) * units
    y = design @ (1 / units) + rng.standard_normal(40)
    with pm.Model() as model:
        rest = pm.Normal("z", 0, 3 / units[:2])
        last = pm.Normal("a", 0, 3 / units[2])
        pm.Normal("y", design[:, :2] @ rest + design[:, 2] * last, 1, observed=y)
    result = ppl.fit(model, "vb", draws=4000, **UNCHECKED)
    precision = design.T @ design + np.diag((units / 3) ** 2)
    sd = np.diag(np.linalg.inv(precision)) ** 0.5 if is_dense else np.diag(precision) ** -0.5
    drawn = np.column_stack(list(draws_of(result).values()))
    assert np.abs((drawn.mean(axis=0) - np.linalg.solve(precision, design.T @ y)) / sd).max() < 0.1
    np.testing.assert_allclose(drawn.std(axis=0), sd, rtol=0.07)
    scaled = 3 * design / units
    evidence = stats.multivariate_normal(cov=scaled @ scaled.T + np.eye(40)).logpdf(y)
    gap = 0 if is_dense else -np.linalg.slogdet(precision * np.outer(sd, sd))[1] / 2
    record = result["fit"]
    assert abs(record["elbo"] - (evidence - gap)) < 1e-6 + 4 * record["elbo_se"] < 0.1
    assert record["converged"]


def assert_gamma_quantiles():
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=[3, 5, 4, 6, 2])
    result = ppl.fit(model, "vb", draws=8000, **UNCHECKED)
    levels = stats.gamma(22, scale=1 / 6).cdf(draws_of(result)["rate"])
    assert result.attrs["resampled"] and abs(stats.skew(stats.norm.ppf(levels))) < 0.1


def test_resampling_gives_a_skewed_posterior_its_shape():
    assert_gamma_quantiles()
    with planted(gaussian._resampled, "resample(rng, weights,", "resample(rng, 1 + 0 * weights,"):
        assert_gamma_quantiles()


def test_it_follows_a_changed_model():
    table = np.random.default_rng(0).normal([[0], [8]] * 40, 1)
    model = ppl.gaussian_mixture(table, 2, "spherical")
    with model:
        pm.Normal("hint", model["means"].sum(), 0.01, observed=9.0)
    result = ppl.fit(model, "vb", **UNCHECKED)
    np.testing.assert_allclose(draws_of(result)["means"].mean(axis=0).sum(), 9, atol=0.02)
    assert result.attrs["aligned"]


def test_what_it_cannot_do_is_refused(penguins_model):
    with pm.Model() as model:
        pm.Poisson("n", 3)
    with pytest.raises(ValueError, match=r"Variational Bayes.*'n'"):
        fit(model, "vb")
    with pytest.raises(ValueError, match="fewer `draws`"):
        fit(penguins_model, "vb", draws=10**9)
    with pytest.raises(ValueError, match="`select`"):
        ppl.effective_components(fit(ppl.structural(ppl.datasets.nile())))
