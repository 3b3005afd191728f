"""Queries give what dense algebra does with the same draws."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import pplatent as ppl
from tests.families.ica import oracle
from tests.harness.running import QUIET, draws_of, fit, sample

NAMES = ["student_t", "bimodal", "sech"]
CASES = {"square": (3, False, 0), "tall": (5, False, 0), "noisy": (5, True, 0.15)}
SILENT = {"progressbar": False}


def rows(case, length=150, seed=0):
    size, _, missing = CASES[case]
    return oracle.separable(length, NAMES, size, 0.4 * (size > 3), missing, seed)[0]


@cache
def sampled(case):
    model = ppl.ica(rows(case), 3, NAMES, CASES[case][1])
    return sample(model, draws=10, tune=50, log_likelihood=True)


def distribution_of(case, table, matrices):
    """Weights, means and variances of `matrices` times the sources."""
    draws = draws_of(sampled(case))
    if case == "noisy":
        return oracle.noisy_mixtures(draws, table, NAMES, matrices)
    return 1 / 20, (oracle.sources(draws, table) @ matrices.mT)[:, :, None], 0.0


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_latents_and_log_density(case, new):
    result, table = sampled(case), rows(case, 7, 1) if new else rows(case)
    data = table if new else None
    found = ppl.latents(result, data, **SILENT)
    mean, sd = oracle.mean_and_sd(*distribution_of(case, table, np.tile(np.eye(3), (20, 1, 1))))
    np.testing.assert_allclose(found["sources"], mean, atol=1e-9)
    np.testing.assert_allclose(found["sources_sd"], sd, 1e-7)
    assert list(found["density"].values) == NAMES
    each = oracle.Mixed(NAMES, table, case == "noisy").row_log_density(draws_of(result), table)
    expected = special.logsumexp(each, axis=0) - np.log(20)
    np.testing.assert_allclose(ppl.log_density(result, data, **SILENT), expected, atol=1e-9)
    if not new:
        stored = result["log_likelihood"]["x"].values.reshape(20, -1)
        np.testing.assert_allclose(stored, each[:, np.isfinite(table).any(axis=1)])


@pytest.mark.parametrize("exclude", [None, 1, [0, 2]], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_reconstruct_leaves_chosen_sources_out(case, exclude):
    draws = draws_of(sampled(case))
    kept = draws["mixing"] * ~np.isin(range(3), exclude)
    weights, means, variances = distribution_of(case, rows(case), kept)
    means = means + draws["intercept"][:, None, None]
    found = ppl.reconstruct(sampled(case), exclude=exclude, ci_prob=0.8, **SILENT)
    mean, sd = oracle.mean_and_sd(weights, means, variances)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-9)
    np.testing.assert_allclose(found["sd"], sd, atol=1e-6)
    if case != "noisy":
        np.testing.assert_allclose(found["upper"], np.quantile(means, 0.9, (0, 2)), atol=1e-9)


def test_impute_solves_for_the_mixtures_quantiles():
    result, table = sampled("noisy"), rows("noisy")
    draws, gaps = draws_of(result), np.isnan(table)
    weights, means, variances = distribution_of("noisy", table, draws["mixing"])
    means = means + draws["intercept"][:, None, None]
    variances = variances + draws["noise_variance"][:, None, None]
    found = ppl.impute(result, ci_prob=0.8, **SILENT)
    mean, sd = oracle.mean_and_sd(weights, means, variances)
    np.testing.assert_allclose(found["mean"], np.where(gaps, mean, table), atol=1e-9)
    np.testing.assert_allclose(found["sd"], sd * gaps, 1e-7)
    below = stats.norm.cdf(found["lower"].values[:, None], means, np.sqrt(variances))
    np.testing.assert_allclose((weights * below).sum(axis=(0, 2))[gaps], 0.1, atol=1e-4)


def test_past_the_limit_the_likelihood_is_estimated_with_an_honest_error(request):
    result, table = sampled("noisy").isel(chain=[0], draw=[0]), rows("noisy", 600, 2)[:-1]
    table = ppl.simulate(result, 599, **QUIET).values + 0 * table  # with its gaps
    exact, sources = (query(result, table, **SILENT) for query in (ppl.log_density, ppl.latents))
    assert "standard_error" not in exact.coords
    request.getfixturevalue("unenumerated")
    estimate = ppl.log_density(result, table, **SILENT)
    misses, errors = (estimate - exact).values, estimate["standard_error"].values
    assert 0.7 < np.linalg.norm(misses) / np.linalg.norm(errors) < 1.4
    assert abs(misses.sum()) < 4 * np.linalg.norm(errors)
    shift = (ppl.latents(result, table, **SILENT) - sources)["sources"] / sources["sources_sd"]
    assert np.sqrt((shift**2).mean()) < 0.15
    assert "standard error of" in str(ppl.diagnose(sampled("noisy"), warn=False))
    assert ppl.log_likelihood(result, **SILENT)["log_likelihood"].attrs["standard_error"] > 0


@pytest.mark.parametrize("case", CASES)
def test_simulate_follows_the_model(case):
    result = sampled(case).isel(chain=[0], draw=[0])
    draws = draws_of(result)
    truth = oracle.Mixed(NAMES, np.zeros((40_000, CASES[case][0]), bool), case == "noisy")
    axes = np.linalg.inv(oracle.completed(draws["mixing"][0])).T
    found, expected = (
        (table - draws["intercept"]) @ axes
        for table in (
            ppl.simulate(result, 40_000, **QUIET).values,
            truth.data(np.random.default_rng(1), draws)[0],
        )
    )
    assert stats.ks_2samp(found, expected).pvalue.min() > 1e-4
    assert stats.ks_2samp(1.1 * found, expected).pvalue.max() < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_unmixing_undoes_mixing(case):
    draws = draws_of(sampled(case))
    np.testing.assert_allclose(draws["unmixing"] @ draws["mixing"] - np.eye(3), 0, atol=1e-12)


@pytest.mark.parametrize("exclude", [3, -1, "0", [0.5], True])
def test_exclude_takes_only_sources_numbers(exclude):
    with pytest.raises(ValueError, match=r"`exclude` must hold whole numbers from 0 to 2"):
        ppl.reconstruct(sampled("square"), exclude=exclude)


def test_other_families_refuse_exclude():
    with pytest.raises(ValueError, match="sources of `ica`, and this model has none"):
        ppl.reconstruct(fit(ppl.ppca(rows("tall"), 2)), exclude=0)


@pytest.mark.parametrize("query", [ppl.latents, ppl.impute, ppl.reconstruct, ppl.log_density])
def test_new_rows_with_gaps_point_to_the_noisy_model(query):
    with pytest.raises(ValueError, match="noise=True"):
        query(sampled("square"), [[1.0, np.nan, 0.0]], **SILENT)
