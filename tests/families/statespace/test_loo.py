"""The pointwise log-likelihood of a series is each step's density given all the others."""

import arviz as az
import numpy as np
import pytest
from scipy.special import logsumexp

import pplatent as ppl
from tests.families.statespace import oracle
from tests.families.statespace.test_kalman import SEASON
from tests.families.statespace.test_queries import LENGTH, case, cut, every_case
from tests.harness.running import QUIET, draws_of, fit, sample

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


def stored(result):
    terms = ppl.log_likelihood(result, "left_out", progressbar=False)["log_likelihood"]["x"].values
    return terms.reshape(-1, terms.shape[-1])


def left_out(system, values):
    whole, terms = oracle.condition(system, values).log_likelihood, []
    for t in np.flatnonzero(~np.isnan(values).all(axis=1)):
        rest = np.where(np.arange(len(values))[:, None] == t, np.nan, values)
        terms.append(whole - oracle.condition(system, rest).log_likelihood)
    return np.array(terms)


def months(count, seed=0):
    rng = np.random.default_rng(seed)
    season = np.sin(2 * np.pi * np.arange(count) / 12)
    return 10 + np.cumsum(rng.normal(0, 0.2, count)) + season + rng.normal(0, 0.3, count)


@every_case
def test_terms_are_those_of_dense_conditioning(name):
    values, result, systems = case(name)
    expected = [left_out(cut(system, LENGTH), values) for system in systems]
    np.testing.assert_allclose(stored(result), expected, 1e-6, 1e-7)


@pytest.mark.parametrize("noise", [0.5, 0.0])
def test_several_series_with_singular_noise_at_any_width(noise):
    rng, system = np.random.default_rng(0), SEASON | {"obs_cov": np.array([[noise]])}
    series = [oracle.simulate(system, length, rng, 0.1) for length in (30, 20)]
    wide = system | {"initial_cov": 1e5 * np.eye(5)}
    expected = np.concatenate([left_out(wide, values) for values in series])
    for variance in (1e5, 1e16):
        result = fit(ppl.state_space(series, **system | {"initial_cov": variance}))
        np.testing.assert_allclose(stored(result)[0], expected, atol=2e-4)


def test_loo_is_what_a_refit_without_the_step_gives():
    flow = ppl.datasets.nile().iloc[:30].astype(float)
    model = ppl.structural(flow)
    found = az.loo(sample(model, log_likelihood=True), pointwise=True).elpd_i.values
    for t in (0, 8):
        rest = flow.copy()
        rest.iloc[t] = np.nan
        draws = draws_of(sample(ppl.structural(rest)))
        each = [
            {"state_cov": np.array([[q]]), "obs_cov": np.array([[r]])}
            for q, r in zip(draws["level_variance"][::5], draws["obs_variance"][::5], strict=True)
        ]
        level = {"transition": np.eye(1), "emission": np.eye(1), "intercept": np.zeros(1)}
        level |= {"initial_mean": np.zeros(1), "initial_cov": 1e10 * np.eye(1)}
        both = [
            [oracle.condition(level | own, x.values.reshape(-1, 1)) for x in (flow, rest)]
            for own in each
        ]
        gains = [whole.log_likelihood - part.log_likelihood for whole, part in both]
        assert found[t] == pytest.approx(logsumexp(gains, b=1 / len(gains)), abs=0.1)


def test_a_true_season_wins_in_any_units():
    gains = []
    for unit in (1.0, 1000.0):
        models = {str(p): ppl.structural(unit * months(96), seasonal=p) for p in (None, 12)}
        results = {p: sample(m, draws=500, log_likelihood=True) for p, m in models.items()}
        table = az.compare(results, round_to="none")
        gains.append(table["elpd"]["12"] - table["elpd"]["None"])
    assert gains[0] > 5 and gains[1] == pytest.approx(gains[0], abs=0.5)


def test_select_scores_every_step_as_arviz_does():
    options = {"criterion": "loo", "fit_options": {"draws": 500}, "seasonal": [None, 12]}
    table = ppl.select(ppl.structural, months(96), **options, **QUIET)
    assert table.index[0] == 12 and (table["n_rows"] == 96).all()
    assert table["loo"].iloc[0] == pytest.approx(az.loo(table.attrs["results"][12]).elpd)


def test_a_month_seen_once_is_not_charged_for_the_width():
    terms = stored(fit(ppl.structural(months(21), seasonal=12)))[0]
    once = np.isin(np.arange(21), [9, 10, 11])
    np.testing.assert_allclose(terms[once], terms[~once].mean())
    assert terms.min() > -5 and np.ptp(terms[~once]) > 0.1
