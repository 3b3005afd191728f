"""Results saved by earlier releases open whole. Never write these files again: add new ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplatent as ppl
from tests.families.statespace import oracle
from tests.families.statespace.generative import FREE, Normal, Systems
from tests.families.statespace.test_kalman import SEASON
from tests.families.statespace.test_loo import left_out
from tests.harness.running import QUIET, UNCHECKED, draws_of


@pytest.fixture(scope="module", params=["state_space", "structural", "dynamic_factor"])
def saved(request):
    with xr.open_datatree(Path(__file__).parents[2] / f"data/{request.param}_format_1.nc") as tree:
        return tree.load()


def systems_in(saved):
    draws, constants = draws_of(saved), saved["constant_data"]
    if saved.attrs["family"] == "structural":
        start = {name: constants[name].values for name in ("initial_mean", "initial_cov")}
        shocks = [draws[f"{name}_variance"] for name in ("level", "slope", "seasonal")]
        given, draws = (
            SEASON | start,
            {
                "state_cov": np.c_[*shocks, np.zeros((10, 2))],
                "obs_cov": draws["obs_variance"],
                "coefficients": draws["coefficients"][:, None],
            },
        )
    else:
        given = {}
    given |= {name: Normal([FREE]) for name in draws if not name.startswith("eigenvalue")}
    sizes, lengths = saved["observed_data"].sizes, constants["lengths"].values.astype(int)
    states = len(SEASON["transition"]) if "exog" in constants else draws["transition"].shape[-1]
    truth = Systems(states, sizes["feature"], list(lengths), given, n_exog=int("exog" in constants))
    truth.exog = constants["exog"].values if truth.n_exog else None
    return truth.each_series(draws)


def test_queries_read_format_1(saved):
    assert saved.attrs["format_version"] == 1
    table, found = saved["observed_data"]["x"].values, ppl.latents(saved, progressbar=False)
    states, cells, heights = np.zeros(found["states"].shape), np.zeros(table.shape), np.zeros(10)
    for i, steps, system in systems_in(saved):
        dense = oracle.condition(system, table[steps])
        states[steps] += dense.means / 10
        cells[steps] += dense.cell_means / 10
        heights[i] += dense.log_likelihood
    # Dense conditioning loses some digits to a wide start, and to a skewed basis.
    np.testing.assert_allclose(found["states"], states, 1e-5, 1e-4)
    np.testing.assert_allclose(ppl.impute(saved, progressbar=False)["mean"], cells, atol=1e-4)
    steps = saved["log_likelihood"]["x"]  # in this format, each given the steps before
    np.testing.assert_allclose(steps.sum("time").values.ravel(), heights, atol=1e-4)
    ahead = ppl.log_density(saved.isel(chain=[0], draw=[0]), progressbar=False)
    np.testing.assert_allclose(ahead.values[~np.isnan(table).all(axis=1)], steps[0, 0])
    renewed = ppl.log_likelihood(saved, "left_out", progressbar=False)["log_likelihood"]["x"]
    np.testing.assert_allclose(renewed[..., -1], steps[..., -1])
    _, first, system = next(iter(systems_in(saved)))
    assert renewed[0, 0, 0] == pytest.approx(left_out(system, table[first])[0], abs=1e-4)
    assert found.indexes["time"][1] == pd.Timestamp("2001-04-01")
    assert ppl.state_draws(saved, 2, **QUIET).notnull().all()
    future = {"exog": pd.DataFrame({"price": [0.0]})} if "exog" in saved["constant_data"] else {}
    ahead = ppl.forecast(saved, 1, progressbar=False, **future)
    assert ahead["time"].values.ravel()[-1] == found.indexes["time"][-1] + pd.DateOffset(months=3)


def test_the_model_of_format_1_has_the_density_that_was_saved(saved):
    again = ppl.align(ppl.model_from(saved), ppl.unalign(saved), **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], saved["sample_stats"]["lp"])
    xr.testing.assert_allclose(again["posterior"].dataset, saved["posterior"].dataset, atol=1e-3)
