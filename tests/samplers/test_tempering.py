"""Jumps and swaps weigh separate modes exactly, under both drivers."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent._mcmc import exploration
from pplatent._mcmc.gaussian_mixture import GaussianMixture
from pplatent._mcmc.hamiltonian import Hamiltonian
from pplatent._mcmc.jump import Jump
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import N_STATS
from pplatent._numerics.wrapped import in_python
from pplatent._results.joined import run_of_each_chain
from pplatent._targets.target import Target
from tests.harness.running import QUIET, pymc_sample, reopened, sample
from tests.samplers.wells import PLANE, UNEQUAL


@pytest.fixture(scope="module")
def unequal():
    return UNEQUAL.model()


@pytest.fixture(scope="module")
def plane():
    return PLANE.model()


def assert_exact(result, wells):
    x = result["posterior"]["x"].values
    members = wells.well_of(x)[..., None] == np.arange(len(wells.masses))
    squares = np.square(wells.standardised(x)).mean(axis=-1, keepdims=True)
    series = xr.DataArray(np.concatenate([members, squares], -1), dims=("chain", "draw", "q"))
    gaps = series.mean(["chain", "draw"]).values - [*wells.masses, 1]
    assert np.abs(gaps[:-1]).max() < 0.05
    assert np.abs(gaps / az.mcse(series.rename("q_")).values).max() < 4


@pytest.mark.parametrize("method", ["auto", "tempering"])
def test_wells_of_unequal_width_in_ten_dimensions(unequal, method):
    result = ppl.sample(unequal, method, **QUIET)
    assert_exact(result, UNEQUAL)
    table = ppl.modes(result)
    np.testing.assert_allclose(table["mass"], np.sort(UNEQUAL.masses)[::-1], atol=0.05)
    assert ppl.diagnose(result).ok and (table["mass_error"] < 0.02).all()


def test_no_rival_is_left_out_to_save_work(unequal, monkeypatch):
    monkeypatch.setattr(exploration, "_affordable_pilots", lambda target: 1)
    assert_exact(ppl.sample(unequal, **QUIET), UNEQUAL)


def test_the_priors_ladder_is_exact(plane):
    assert_exact(sample(plane, ppl.Tempering(reference="prior"), draws=4000, thin=3), PLANE)


def test_the_step_weighs_modes_under_pymc(plane):
    assert_exact(pymc_sample(plane, step=ppl.Tempering(model=plane), tune=300, draws=2000), PLANE)


def test_round_trips_and_the_barrier_are_reported_and_saved(plane, tmp_path):
    result = reopened(ppl.sample(plane, "tempering", **QUIET), tmp_path)
    traffic = result["tempering"].to_dataset()
    prior, fitted = (traffic.sel(reference=name) for name in ("prior", "fitted"))
    assert (fitted["barrier"] < 0.5).all() and (prior["barrier"] > 1).all()
    # No ladder can beat the rate of one whose rungs draw independently.
    ideal = 1000 / (2 + 2 * prior["barrier"])
    assert ((ideal / 10 < prior["round_trips"]) & (prior["round_trips"] < ideal)).all()
    assert sum("round trips" in note for note in ppl.diagnose(result).notes) == 2


def test_a_tempered_result_is_not_taken_for_joined_runs(plane):
    result = sample(plane, "tempering", draws=20)
    assert not run_of_each_chain(result, result["posterior"].to_dataset()).any()


def test_tied_switches_that_no_single_flip_can_cross():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.45, shape=6)
        pm.Potential("ties", -12.0 * pm.math.neq(z[1:], z[:-1]).sum())
    result = ppl.sample(model, **QUIET)
    assert result.attrs["method"] == "tempering"
    assert abs(result["posterior"]["z"].mean() - special.expit(6 * special.logit(0.45))) < 0.05


def test_an_improper_prior_leaves_the_fitted_reference():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("x"), 1, observed=3.0)
    result = ppl.sample(model, "tempering", **QUIET)
    assert list(result["tempering"]["reference"]) == ["fitted"]
    assert any("improper" in note for note in ppl.diagnose(result).notes)
    assert abs(result["posterior"]["x"].mean() - 3) < 0.1
    with pytest.raises(ValueError, match="no reference"):
        sample(model, "tempering", reference="prior")


def test_a_step_for_some_variables_is_refused():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"))
    with pytest.raises(ValueError, match="'b'"):
        ppl.Tempering(["a"], model=model)


def test_a_seed_gives_the_same_draws_on_any_cores(plane):
    one, two = (sample(plane, "tempering", draws=50, cores=n) for n in (1, 2))
    xr.testing.assert_equal(one["posterior"], two["posterior"])
    assert 0 < json.loads(one.attrs["warmup_choices"])[0]["jump_rate"] < 1


@pytest.mark.parametrize("kind", ["jump", "trajectory"])
def test_one_move_leaves_exact_draws_exact(kind):
    """Two unlike, skewed modes that overlap, of which the move is told only roughly."""
    parts, weights = (stats.skewnorm(3, -1, 0.3), stats.skewnorm(-2, 2, 1.5)), (0.3, 0.7)
    grid = np.linspace(-8, 6, 20001)
    logs = np.log(sum(w * part.pdf(grid) for w, part in zip(weights, parts)) + 1e-300)
    slopes = np.gradient(logs, grid)

    def log_density(point, gradient):
        gradient[:] = np.interp(point[0], grid, slopes)
        return np.interp(point[0], grid, logs)

    state, rng = ChainState.of(in_python(log_density), np.arange(1), 1), np.random.default_rng(0)
    rough = [Moments(np.array([mean]), np.array([sd])) for mean, sd in ((-0.8, 0.15), (1, 1.2))]
    mixture = GaussianMixture.of(np.array([0.6, 0.4]), rough)
    move = Jump(state, mixture, False) if kind == "jump" else Hamiltonian(state, mixture, 8)
    move.freeze(np.empty(0), np.empty(0))
    before = np.concatenate(
        [p.rvs(size=int(4000 * w), random_state=rng) for w, p in zip(weights, parts)]
    )
    after = before[:, None].copy()
    for point in np.repeat(np.arange(len(after)), 4):
        move.apply(rng, after[point], np.zeros(N_STATS))
    assert np.mean(after[:, 0] != before) > 0.3

    def cdf(x):
        return sum(w * part.cdf(x) for w, part in zip(weights, parts))

    assert stats.kstest(after[:, 0], cdf).pvalue > 1e-3


def test_an_excursion_that_is_wholly_held_out_is_left_undivided():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    draws = np.random.default_rng(0).normal(size=(1600, 2))
    draws[200:300] += 30
    assert exploration._held_out(draws)[200:300].all()
    (whole,) = exploration._subdivided(Target(model), [draws])
    assert len(whole) == len(draws)
