"""Ranking all series together gives exactly ArviZ's R-hat and ESS."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

from pplatent._results.mixing import rhat_and_ess


def series(n_chains, n_draws):
    """More than one batch: slow, antithetic, offset, heavy-tailed, tied and binary."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((3, n_chains, n_draws))
    offsets = np.arange(n_chains)[:, None]
    kinds = [noise.cumsum(axis=-1), np.diff(noise, prepend=0), noise + offsets, 1 / noise]
    return np.concatenate([*kinds, noise.round(), noise > 0.5, noise * (1 + offsets)])


@pytest.mark.parametrize("shape", [(4, 200), (3, 101), (2, 9)], ids=str)
def test_they_are_arvizs(shape):
    draws = series(*shape)
    named = xr.DataArray(draws, dims=("series", "chain", "draw"), name="x")
    with np.errstate(all="ignore"):
        expected = az.rhat(named), az.ess(named), az.ess(named, method="tail")
    np.testing.assert_allclose(rhat_and_ess(draws), expected, rtol=1e-9)


def test_a_results_diagnostics_are_those_of_the_summary(penguins_result):
    summary = az.summary(penguins_result, "weights", round_to="none")
    stored = penguins_result["diagnostics"]["weights"]
    np.testing.assert_allclose(stored.T, summary[["r_hat", "ess_bulk", "ess_tail"]], rtol=1e-9)


def test_one_chain_is_compared_with_itself():
    draws = series(1, 400)
    rhat, bulk, _ = rhat_and_ess(draws)
    assert (rhat[:3] > 1.05).all() and (rhat[3:6] < 1.05).all()
    np.testing.assert_allclose(bulk, az.ess(draws, chain_axis=1, draw_axis=2), rtol=1e-9)


def test_nan_spoils_its_own_series_only():
    draws = series(2, 50)
    draws[4, 1, 7] = np.nan
    assert np.flatnonzero(np.isnan(rhat_and_ess(draws)).any(axis=0)).tolist() == [4]
