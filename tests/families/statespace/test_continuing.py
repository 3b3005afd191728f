"""Rows dated after a fitted series get the answers that they would as its last rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplatent as ppl
from tests.families.statespace import oracle
from tests.harness.running import QUIET, fit, sample

DATES = pd.date_range("2001-01-01", periods=40, freq="MS")
FACTORIES = {
    "structural": lambda data, exog: ppl.structural(data, "slope", 4, exog),
    "state_space": lambda data, exog: ppl.state_space(data, 2, obs_cov="diag", exog=exog),
    "dynamic_factor": lambda data, exog: ppl.dynamic_factor(data, 1, exog=exog),
}


def forecast(result, data, **options):
    return ppl.forecast(result, 1, [np.ones((1, 1))] * len(data), data=data, **options)


def state_draws(result, data, **options):
    return ppl.state_draws(result, 3, data, **options)


QUERIES = [ppl.log_density, ppl.latents, ppl.impute, ppl.reconstruct, ppl.residuals]
QUERIES += [ppl.state_covariances, state_draws, forecast]


@cache
def fitted(name):
    """Two series with a regressor, of which the first 24 and 20 steps are fitted."""
    rng, columns = np.random.default_rng(0), ["a"] if name == "structural" else ["a", "b", "c"]
    system, frames = oracle.random_system(rng, 2, len(columns)), []
    for _ in range(2):
        frame = pd.DataFrame(oracle.simulate(system, 40, rng, 0.1), DATES, columns)
        frames.append(frame.assign(price=rng.normal(size=40)))
    past = [frames[0][:24], frames[1][:20]]
    model = FACTORIES[name]([own[columns] for own in past], [own[["price"]] for own in past])
    return frames, sample(model, "gibbs", draws=3, tune=20)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("name", FACTORIES)
def test_every_query_continues_each_series(name, query):
    frames, result = fitted(name)
    later = [frames[0][24:], frames[1][24:]]  # the second after a gap
    found = query(result, later, **QUIET)
    whole = query(result, [frames[0], frames[1].drop(DATES[20:24])], **QUIET)
    xr.testing.assert_allclose(found, whole.isel(time=whole["time"].values >= DATES[24]))
    assert set(found["series"].values) == {0, 1}


def test_the_niles_last_twenty_years():
    flow = ppl.datasets.nile()
    past = fit(ppl.structural(flow.loc[:1950]))
    assert ppl.log_density(past, flow.loc[1951:]).sum() == pytest.approx(-125.6, abs=0.05)
    alone = flow.loc[1951:].reset_index(drop=True)
    assert ppl.log_density(past, alone).sum() == pytest.approx(-133.0, abs=0.05)


LEVEL = {"transition": 1, "emission": 1, "state_cov": 1, "obs_cov": 1}
LEVEL |= {"initial_mean": 0, "initial_cov": 100}
WALK = np.cumsum(np.random.default_rng(0).normal(size=40))
INDEXES = {
    "months": DATES,
    "periods": DATES.to_period("M"),
    "business days": pd.bdate_range("2024-01-01", periods=40),
    "zoned days": pd.date_range("2024-03-10", periods=40, tz="Europe/Paris"),
    "zoned hours": pd.date_range("2024-10-26", periods=40, freq="h", tz="Europe/Paris"),
    "decimal years": pd.Index(np.round(2001 + np.arange(40) / 12, 3), name="time"),
    "row numbers": pd.RangeIndex(40),
}


def densities(result, data):
    return ppl.log_density(result, data, progressbar=False).values


def dense(*stretches):
    """The log density of the last stretch of steps, given those before."""
    system = {name: np.full((1, 1), float(value)) for name, value in LEVEL.items()}
    system |= {"initial_mean": np.zeros(1), "intercept": np.zeros(1)}
    values = np.concatenate(stretches)[:, None]
    before = np.where(
        np.arange(len(values))[:, None] < len(values) - len(stretches[-1]), values, np.nan
    )
    return (
        oracle.condition(system, values).log_likelihood
        - oracle.condition(system, before).log_likelihood
    )


@pytest.mark.parametrize(("first", "end"), [(25, 40), (25, 26), (31, 40), (31, 32), (22, 30)])
@pytest.mark.parametrize("index", INDEXES)
def test_on_any_calendar_after_a_gap_or_an_overlap(index, first, end):
    series = pd.Series(WALK, INDEXES[index], name="a")
    result = fit(ppl.state_space(series.iloc[:25], **LEVEL))
    expected = dense(WALK[: min(first, 25)], np.full(max(first - 25, 0), np.nan), WALK[first:end])
    assert densities(result, series.iloc[first:end]).sum() == pytest.approx(expected)


def test_other_rows_are_a_new_series():
    series = pd.Series(WALK, DATES, name="a")
    result = fit(ppl.state_space(series[5:25], **LEVEL))
    for other in (series[:4], series[10:20], series[22:] + 1, series[25:].reset_index(drop=True)):
        assert densities(result, other).sum() == pytest.approx(dense(other.values))
    both = densities(result, [series[25:30], series[25:30] + 1])
    expected = [dense(WALK[5:25], WALK[25:30] + shift) for shift in (0, 1)]
    np.testing.assert_allclose(both.reshape(2, 5).sum(axis=1), expected)


def test_rows_that_cannot_be_placed():
    series = pd.Series(WALK, pd.date_range("2024-01-01", periods=40, freq="7D"), name="a")
    result = fit(ppl.state_space(series[:25], **LEVEL))
    with pytest.raises(ValueError, match="off its calendar"):
        densities(result, series[25:].shift(freq="1D"))
    with pytest.raises(ValueError, match="time zone"):
        densities(result, series[25:].tz_localize("UTC"))
    several = fit(ppl.state_space([series[:25], series[:20]], **LEVEL))
    with pytest.warns(ppl.DiagnosticWarning, match="which they continue"):
        assert densities(several, series[25:]).sum() == pytest.approx(dense(WALK[25:]))


def test_plots_show_only_the_new_rows():
    flow = ppl.datasets.nile()
    past = fit(ppl.structural(flow.loc[:1950]))
    errors = ppl.plots.residuals(past, data=flow.loc[1951:1955])[0].lines[0].get_ydata()
    assert np.isfinite(errors).sum() == 5
    assert ppl.plots.states(past, data=flow.loc[1951:])[0].get_xlim()[0] > 1945
