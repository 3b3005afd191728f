"""Questions to a result, against dense Gaussian conditioning."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pplatent as ppl
from tests.families.factor import oracle
from tests.harness.running import QUIET, draws_of, fit, sample

COLUMNS = list("abcdef")
TABLE, NEW = oracle.rows(40, missing=0.2), oracle.rows(15, missing=0.4, seed=1)
each_table = pytest.mark.parametrize(
    ("data", "table"),
    [(None, TABLE), (pd.DataFrame(NEW, columns=COLUMNS).iloc[:, ::-1], NEW)],
    ids=["fitted", "new"],
)


@pytest.fixture(scope="module", params=oracle.KINDS)
def result(request):
    frame = pd.DataFrame(TABLE, columns=COLUMNS)
    return sample(oracle.build(request.param, frame, 2, row_weights=np.arange(40) % 3), draws=30)


def assert_moments(mean, sd, means, variances):
    np.testing.assert_allclose(mean, means.mean(axis=0), atol=1e-10)
    np.testing.assert_allclose(sd**2, variances.mean(axis=0) + means.var(axis=0), atol=1e-10)


@each_table
def test_latents(result, data, table):
    found = ppl.latents(result, data, progressbar=False)
    assert found["scores"].dims == ("obs", "component")
    expected = oracle.conditioned(draws_of(result), table, "scores")
    assert_moments(found["scores"], found["scores_sd"], *expected)


@each_table
@pytest.mark.parametrize(("query", "wanted"), [(ppl.impute, "cells"), (ppl.reconstruct, "signal")])
def test_cells(result, data, table, query, wanted):
    found = query(result, data, ci_prob=0.8, progressbar=False)
    means, variances = oracle.conditioned(draws_of(result), table, wanted)
    assert_moments(found["mean"], found["sd"], means, variances)
    open_ = found["sd"].values > 0
    for bound, probability in (("lower", 0.1), ("upper", 0.9)):
        below = stats.norm.cdf(
            found[bound].values[open_], means[:, open_], np.sqrt(variances[:, open_])
        )
        np.testing.assert_allclose(below.mean(axis=0), probability, atol=1e-5)


@each_table
def test_log_density(result, data, table):
    expected = special.logsumexp(oracle.row_log_density(draws_of(result), table), 0, 1 / 60)
    np.testing.assert_allclose(ppl.log_density(result, data, progressbar=False), expected, 0, 1e-10)


def test_simulated_rows_have_the_predictive_moments(result):
    rows, draws = ppl.simulate(result, 100_000, **QUIET).values, draws_of(result)
    expected = oracle.covariance(draws).mean(axis=0) + np.cov(draws["intercept"].T, ddof=0)
    np.testing.assert_allclose(rows.mean(axis=0), draws["intercept"].mean(axis=0), atol=0.02)
    np.testing.assert_allclose(np.cov(rows.T), expected, atol=0.04)


@pytest.mark.parametrize("noise", [0.5, 0.01])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_imputation_intervals_cover(kind, noise):
    whole = oracle.rows(800, 12, noise=noise)
    hidden = np.random.default_rng(1).random(whole.shape) < 0.25
    model = oracle.build(kind, np.where(hidden, np.nan, whole), 2)
    found = ppl.impute(sample(model, "gibbs", draws=100), ci_prob=0.9, progressbar=False)
    inside = ((found["lower"] < whole) & (whole < found["upper"])).values[hidden]
    assert inside.mean() == pytest.approx(0.9, abs=0.025)  # four standard errors


def test_the_table_has_intervals_of_standardised_draws(result):
    table, draws = ppl.factor_table(result, ci_prob=0.8), draws_of(result)
    variances = np.einsum("sii->si", oracle.covariance(draws))
    loadings = draws["loadings"] / np.sqrt(variances)[..., None]
    shared = (loadings**2).sum(axis=-1)
    expected = {"factor 1": loadings[..., 1], "communality": shared, "uniqueness": 1 - shared}
    for name, values in expected.items():
        summary = np.c_[values.mean(axis=0), np.quantile(values, [0.1, 0.9], axis=0).T]
        np.testing.assert_allclose(table.loadings[name], summary)
    shares = (loadings**2).mean(axis=1)
    if result.attrs["family"] == "ppca":
        shares = (draws["loadings"] ** 2).sum(axis=1) / variances.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(table.variance["proportion", "mean"], shares.mean(axis=0))
    np.testing.assert_allclose(table.variance["cumulative", "mean"], shares.mean(axis=0).cumsum())
    assert list(table.loadings.index) == COLUMNS and table.factor_correlation is None
    assert "80% intervals" in repr(table)


def test_an_oblique_table_keeps_the_communalities_and_text_stays_text():
    frame = ppl.datasets.holzinger().rename(columns={"x1": "<b>$x$"})
    square, oblique = (
        ppl.factor_table(fit(ppl.factor_analysis(frame, 3, name))) for name in ("none", "oblimin")
    )
    pd.testing.assert_frame_equal(oblique.loadings["communality"], square.loadings["communality"])
    total = oblique.variance["ss_loadings", "mean"].sum()
    assert total == pytest.approx(square.loadings["communality", "mean"].sum())
    assert oblique.factor_correlation.loc["factor 0", ("factor 1", "mean")] > 0.2
    assert "&lt;b&gt;$x$" in oblique._repr_html_() and "[" not in repr(oblique)


def test_the_table_refuses_a_mixture(penguins_result):
    with pytest.raises(ValueError, match=r"needs a result of .*`factor_analysis` or `ppca`"):
        ppl.factor_table(penguins_result)
