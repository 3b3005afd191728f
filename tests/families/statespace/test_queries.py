"""The queries against dense conditioning, mixed over the draws where there are several."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats
import xarray as xr
from scipy.special import logsumexp

import pplatent as ppl
from tests.families.statespace import oracle
from tests.harness.running import draws_of, fit, reopened, sample

SILENT = {"progressbar": False}
LENGTH, AHEAD = 12, 3
EXOG = np.random.default_rng(3).normal(size=(LENGTH + AHEAD, 2))


def _known(correlated):
    rng = np.random.default_rng(0)
    system = oracle.random_system(rng, 2, 3, correlated)
    values = oracle.simulate(system, LENGTH, rng, missing=0.25)
    values[4] = np.nan
    return values, fit(ppl.state_space(values, **system)), [system]


def _few_draws(model):
    return sample(model, "gibbs", draws=4, tune=20, thin=5)


def _partly_learned():
    """The transition, a diagonal noise and two regressors' coefficients differ among draws."""
    values, _, (system,) = _known(False)
    learned = {"transition": None, "obs_cov": "diag", "exog": EXOG[:LENGTH]}
    result = _few_draws(ppl.state_space(values, **system | learned))
    draws = draws_of(result)
    parts = zip(draws["transition"], draws["obs_cov"], draws["coefficients"], strict=True)
    return (
        values,
        result,
        [
            system
            | {
                "transition": a,
                "obs_cov": np.diag(r),
                "intercept": system["intercept"] + EXOG @ b.T,
            }
            for a, r, b in parts
        ],
    )


def _wholly_learned():
    """Alignment changes each draw's basis, and its initial state with it."""
    # With gaps, so few rows would let the noise's covariance collapse, past the oracle's precision.
    rng = np.random.default_rng(0)
    values = oracle.simulate(oracle.random_system(rng, 2, 3), LENGTH, rng)
    values[4] = values[7, 0] = np.nan
    result = _few_draws(ppl.state_space(values, 2, initial_mean=[1, -1], initial_cov=[2, 3]))
    draws = draws_of(result)
    return values, result, [{name: draws[name][i] for name in draws} for i in range(8)]


def _dynamic_factor():
    values = _known(False)[0]
    result = _few_draws(ppl.dynamic_factor(values, 2))
    draws = draws_of(result)
    return (
        values,
        result,
        [
            {
                "transition": transition,
                "emission": draws["loadings"][i],
                "intercept": draws["intercept"][i],
                "state_cov": np.eye(2),
                "obs_cov": np.diag(draws["noise_variance"][i]),
                "initial_mean": np.zeros(2),
                "initial_cov": scipy.linalg.solve_discrete_lyapunov(transition, np.eye(2)),
            }
            for i, transition in enumerate(draws["transition"])
        ],
    )


CASES = {
    "known": lambda: _known(False),
    "correlated noise": lambda: _known(True),
    "partly learned": _partly_learned,
    "wholly learned": _wholly_learned,
    "dynamic factor": _dynamic_factor,
}
every_case = pytest.mark.parametrize("name", CASES)


@cache
def case(name):
    """The values, the result, and the system of each draw."""
    return CASES[name]()


def cut(system, length):
    offsets = system["intercept"]
    return system | {"intercept": offsets[:length] if offsets.ndim == 2 else offsets}


def conditioned(name, seen=LENGTH, length=LENGTH):
    """Each draw's posterior over `length` steps, given the first `seen` of them."""
    values, _, systems = case(name)
    given = np.r_[values[:seen], np.full((length - seen, values.shape[1]), np.nan)]
    return [oracle.condition(cut(system, length), given) for system in systems]


def stacked(posteriors, field):
    return np.array([getattr(posterior, field) for posterior in posteriors])


def mixed_cov(covs, means, others=None):
    """The law of total covariance, over the leading axis."""
    shifts = [each - each.mean(axis=0) for each in (means, means if others is None else others)]
    return (covs + shifts[0][..., :, None] * shifts[1][..., None, :]).mean(axis=0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


def assert_summarises(summary, means, variances, cells=..., tail=0.055):
    means, variances = means[:, cells], variances[:, cells]
    assert_close(summary["mean"].values[cells], means.mean(axis=0))
    assert_close(summary["sd"].values[cells] ** 2, variances.mean(axis=0) + means.var(axis=0))
    for side, share in (("lower", tail), ("upper", 1 - tail)):
        below = scipy.stats.norm.cdf(summary[side].values[cells], means, np.sqrt(variances))
        assert_close(below.mean(axis=0), share)


def assert_drawn_from(rows, mean, cov):
    """Whitened, each mean and covariance lies within 4.5 of its standard errors."""
    white = scipy.linalg.solve_triangular(np.linalg.cholesky(cov), (rows - mean).T, lower=True).T
    products = white[:, :, None] * white[:, None] - np.eye(len(mean))
    for terms in (white, products):
        assert (np.abs(terms.mean(axis=0)) < 4.5 * terms.std(axis=0) / np.sqrt(len(rows))).all()


@every_case
def test_smoothed_states(name):
    result, exact = case(name)[1], conditioned(name)
    found, covs = ppl.latents(result, **SILENT), ppl.state_covariances(result, **SILENT)
    means = stacked(exact, "means")
    cov = mixed_cov(stacked(exact, "covs"), means)
    assert_close(found["states"], means.mean(axis=0))
    assert_close(found["states_sd"] ** 2, np.einsum("tss->ts", cov))
    assert_close(covs["cov"], cov)
    lags = mixed_cov(stacked(exact, "lags"), means[:, 1:], means[:, :-1])
    assert_close(covs["lag_cov"][:-1], lags)
    assert covs["lag_cov"][-1].isnull().all()


@every_case
def test_filtered_states(name):
    result = case(name)[1]
    found, covs = ppl.latents(result, **SILENT), ppl.state_covariances(result, **SILENT)
    for t in (0, 4, 7):
        exact = conditioned(name, t + 1)
        means = stacked(exact, "means")[:, t]
        cov = mixed_cov(stacked(exact, "covs")[:, t], means)
        assert_close(found["filtered"][t], means.mean(axis=0))
        assert_close(found["filtered_sd"][t] ** 2, np.diag(cov))
        assert_close(covs["filtered_cov"][t], cov)


@every_case
def test_paths_are_joint_draws(name):
    exact = conditioned(name)
    paths = ppl.state_draws(case(name)[1], 4000, random_seed=0, **SILENT)
    assert paths.dims == ("sample", "time", "state")
    means, rows = stacked(exact, "means").reshape(len(exact), -1), paths.values.reshape(4000, -1)
    moments = means.mean(axis=0), mixed_cov(stacked(exact, "path_cov"), means)
    assert_drawn_from(rows, *moments)
    with pytest.raises(AssertionError):  # the right margins, drawn step by step
        steps = [np.roll(paths.values[:, t], t, axis=0) for t in range(LENGTH)]
        assert_drawn_from(np.hstack(steps), *moments)


@every_case
def test_forecasts_mix_over_the_draws(name):
    exog = EXOG[LENGTH:] if name == "partly learned" else None
    found = ppl.forecast(case(name)[1], AHEAD, exog, ci_prob=0.5, **SILENT)
    exact = conditioned(name, LENGTH, LENGTH + AHEAD)
    moments = (stacked(exact, field)[:, LENGTH:] for field in ("cell_means", "cell_variances"))
    assert_summarises(found, *moments, tail=0.25)
    assert found["time"].values.tolist() == [12, 13, 14]


@every_case
def test_imputations_have_noise_and_keep_what_was_seen(name):
    (values, result, _), exact = case(name), conditioned(name)
    found, gaps = ppl.impute(result, **SILENT), np.isnan(values)
    assert_summarises(found, stacked(exact, "cell_means"), stacked(exact, "cell_variances"), gaps)
    np.testing.assert_array_equal(found["mean"].values[~gaps], values[~gaps])
    assert not found["sd"].values[~gaps].any()


@every_case
def test_reconstructions_have_no_noise(name):
    means, variances = [], []
    for system, exact in zip(case(name)[2], conditioned(name), strict=True):
        emission = system["emission"]
        means.append(exact.means @ emission.T + cut(system, LENGTH)["intercept"])
        variances.append(np.einsum("ds,tsr,dr->td", emission, exact.covs, emission))
    found = ppl.reconstruct(case(name)[1], **SILENT)
    assert_summarises(found, np.array(means), np.array(variances))


@every_case
def test_residuals_and_densities_look_one_step_ahead(name):
    values, result, _ = case(name)
    found, densities = ppl.residuals(result, **SILENT), ppl.log_density(result, **SILENT)
    for t in (0, 4, 5, LENGTH - 1):
        before, after = conditioned(name, t), conditioned(name, t + 1)
        moments = (stacked(before, field) for field in ("cell_means", "cell_variances"))
        assert_summarises(found, *moments, t)
        gains = stacked(after, "log_likelihood") - stacked(before, "log_likelihood")
        assert_close(densities[t], logsumexp(gains) - np.log(len(gains)))
    assert_close(found["residual"], values - found["mean"])
    assert_close(found["standardised"], found["residual"] / found["sd"])


@every_case
def test_simulated_series_follow_the_model(name):
    _, result, systems = case(name)
    drawn = ppl.simulate(result, 4000, random_seed=0)
    assert drawn.dims == ("series", "time", "feature")
    joints = [oracle.joint(cut(system, LENGTH), LENGTH) for system in systems]
    cells = slice(2 * LENGTH, 2 * LENGTH + 12)
    means = np.array([mean[cells] for mean, _ in joints])
    cov = mixed_cov(np.array([cov[cells, cells] for _, cov in joints]), means)
    rows = drawn.values[:, :4].reshape(4000, -1)
    assert_drawn_from(rows, means.mean(axis=0), cov)
    with pytest.raises(AssertionError):
        assert_drawn_from(rows, means.mean(axis=0), 1.2 * cov)


def test_simulations_after_a_wide_start_set_out_where_the_data_did():
    result = fit(ppl.structural(ppl.datasets.nile()))
    first, level = ppl.simulate(result, 2000, random_seed=0)[:, 0], ppl.latents(result, **SILENT)
    variance = level["states_sd"][0].item() ** 2 + result["posterior"]["obs_variance"].item()
    assert_drawn_from(first.values, level["states"].values[0], [[variance]])


def test_a_structural_forecast_continues_its_trend_season_and_regression():
    rng, steps = np.random.default_rng(0), np.arange(48)
    exog = rng.normal(size=48)
    truth = 100 + 0.5 * steps + np.tile([3, -1, -4, 2], 12) + 2 * exog
    result = fit(ppl.structural(truth[:40] + rng.normal(0, 0.01, 40), "slope", 4, exog[:40]))
    found = ppl.forecast(result, 8, exog[40:], **SILENT)
    np.testing.assert_allclose(found["mean"][:, 0], truth[40:], atol=0.05)
    last = ppl.latents(result, **SILENT)["states"][-1].sel(state=["level", "slope", "seasonal"])
    np.testing.assert_allclose(last, [119.5, 0.5, 2], atol=0.05)


QUERIES = [
    ppl.latents,
    ppl.impute,
    ppl.reconstruct,
    ppl.residuals,
    ppl.log_density,
    ppl.state_covariances,
    lambda result, data=None, **silent: ppl.forecast(result, 2, data=data, **silent),
]


@pytest.mark.parametrize("query", QUERIES)
def test_new_series_are_each_answered_alone(query):
    values, result, _ = case("wholly learned")
    together = query(result, [values[:5], values], **SILENT)
    for number, alone in enumerate([query(result, values[:5], **SILENT), query(result, **SILENT)]):
        own = together.isel(time=together["series"].values == number).drop_vars("series")
        xr.testing.assert_allclose(own, alone)


@pytest.mark.parametrize("name", ["known", "wholly learned", "dynamic factor"])
def test_a_reopened_result_gives_the_same_answers(name, tmp_path):
    result = case(name)[1]
    saved = reopened(result, tmp_path)
    for query in QUERIES:
        xr.testing.assert_identical(query(saved, **SILENT), query(result, **SILENT))
    for draw in (ppl.state_draws, ppl.simulate):
        xr.testing.assert_identical(*(draw(r, 3, random_seed=1, **SILENT) for r in (saved, result)))


def test_a_single_row_with_nothing_to_learn():
    matrices = {
        "transition": 0.5,
        "state_cov": 1,
        "obs_cov": 1,
        "initial_mean": 0,
        "initial_cov": 3,
    }
    row = pd.DataFrame({"a": [4.0], "b": [np.nan]})
    result = fit(ppl.state_space(row, emission=[1, 2], **matrices))
    assert_close(result["fit"]["log_likelihood"], scipy.stats.norm(0, 2).logpdf(4))
    assert_close(ppl.latents(result, **SILENT).to_dataarray().squeeze(), [3, 0.75**0.5] * 2)
    assert_close(ppl.impute(result, **SILENT)[["mean", "sd"]].to_dataarray()[:, 0, 1], [6, 2])
    assert_close(ppl.forecast(result, 1, **SILENT)["mean"], [[1.5, 3]])
    assert all(query(result, **SILENT).sizes["time"] == 1 for query in QUERIES[:-1])
    assert ppl.simulate(result, 2).shape == (2, 1, 2)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda result: ppl.forecast(result, 0), "`steps` must be a whole number"),
        (lambda result: ppl.forecast(result, 10**10), "fewer `steps`"),
        (lambda result: ppl.forecast(result, 1, ci_prob=95), "`ci_prob`"),
        (lambda result: ppl.latents(result.isel(time=slice(2, None))), "cut along `time`"),
        (lambda result: ppl.forecast(result.isel(time=slice(5)), 1), "cut along `time`"),
        (lambda result: ppl.state_draws(result, 10**9), "smaller `size`"),
        (
            lambda _: ppl.residuals(fit(ppl.gaussian_mixture(EXOG, 1))),
            "`residuals` needs a result of .*`state_sp",
        ),
    ],
)
def test_bad_requests_are_refused(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(case("known")[1])


def test_impossible_data_have_no_states():
    result = fit(ppl.state_space([1.0, 1.0], transition=1, emission=1, state_cov=0, obs_cov=0))
    with pytest.raises(ValueError, match="gives the data no density"):
        ppl.latents(result, [1.0, 2.0], **SILENT)
