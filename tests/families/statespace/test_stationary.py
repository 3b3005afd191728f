"""Stationary states start from their stationary law, and the others from a diffuse one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import linalg
from statsmodels.datasets import macrodata
from statsmodels.tsa.api import SARIMAX, UnobservedComponents

import pplatent as ppl
from pplatent._blocks.priors import patterns
from pplatent._families.statespace.stability import stationary_states
from tests.families.statespace import oracle
from tests.families.statespace.generative import BESIDE_A_LEVEL, FREE, STATIONARY
from tests.harness.density import assert_same_density
from tests.harness.running import UNCHECKED, draws_of, fit, reopened, sample

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

DATA = Path(__file__).parents[2] / "data"
HURON = pd.read_csv(DATA / "lake_huron.csv", index_col="year")["level"]
LEVEL_AND_AR = {
    "transition": np.diag([1, FREE]),
    "emission": [1, 1],
    "state_cov": "diag",
    "obs_cov": 0,
}
PEER = {"level": True, "stochastic_level": True, "irregular": False, "use_exact_diffuse": True}
THOROUGH = {"disp": False, "method": "nm", "maxiter": 3000, "xtol": 1e-7, "ftol": 1e-10}


@pytest.mark.parametrize(
    ("transition", "noise", "expected"),
    [
        ([[0.9]], [1], [0]),
        ([[FREE]], [1], []),  # wholly learned
        ([[0.9]], [0], []),  # a decay from an unknown start
        ([[1, 1], [0, FREE]], [0, FREE], [1]),  # a damped slope
        ([[FREE, FREE], [1, 0]], [FREE, 0], [0, 1]),
        ([[1, 0], [1, 0]], [1, 0], []),  # a level's lag
        ([[1.5, FREE], [1, 0]], [1, 0], [0, 1]),  # stable, though not where the NaN is zero
        ([[1, FREE], [FREE, 1]], [1, 1], []),  # never stable
        ([[0.866, 0.5], [-0.5, 0.866]], [1, 1], []),  # a season, to three decimals
        ([[-1, -1], [1, 0]], [1, 0], []),
    ],
)
def test_which_states_are_stationary(transition, noise, expected):
    assert stationary_states(np.array(transition, float), np.diag(noise)) == expected


def test_trend_and_cycle_of_gdp_are_the_exact_diffuse_estimates():
    gdp = 100 * np.log(macrodata.load_pandas().data["realgdp"].to_numpy())
    transition = [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, FREE, FREE], [0, 0, 1, 0]]
    result = fit(ppl.state_space(gdp, 4, transition, [1, 0, 1, 0], [FREE, FREE, FREE, 0], 0))
    found = draws_of(result)
    ours = np.r_[np.diag(found["state_cov"][0])[:3], found["transition"][0, 2, 2:]]
    peer = UnobservedComponents(gdp, trend=True, stochastic_trend=True, autoregressive=2, **PEER)
    theirs = peer.fit([0.3, 0.01, 0.3, 1.3, -0.5], **THOROUGH)
    np.testing.assert_allclose(ours, theirs.params, 1e-3)
    np.testing.assert_allclose(ours[3:], [1.6, -0.7], atol=0.1)
    assert ppl.diagnose(result).ok


def test_level_and_ar_of_lake_huron_are_the_exact_diffuse_estimates():
    result = fit(ppl.state_space(HURON, **LEVEL_AND_AR))
    found, states = draws_of(result), ppl.latents(result, progressbar=False)
    peer = UnobservedComponents(HURON.to_numpy(), autoregressive=1, **PEER)
    theirs = peer.fit([0.1, 0.4, 0.5], **THOROUGH)
    ours = np.r_[found["state_cov"][0], found["transition"][0, 1, 1]]
    np.testing.assert_allclose(ours, theirs.params, 1e-3, 1e-6)
    np.testing.assert_allclose(states["states"], theirs.smoothed_state.T, atol=1e-3)
    variances = np.einsum("iit->ti", theirs.smoothed_state_cov)
    np.testing.assert_allclose(states["states_sd"] ** 2, variances, 1e-2)


def test_the_posterior_level_of_lake_huron_is_known_to_a_few_feet(tmp_path):
    result = reopened(sample(ppl.state_space(HURON, **LEVEL_AND_AR), draws=300), tmp_path)
    assert (np.abs(draws_of(result)["transition"][:, 1, 1]) < 1).all()
    assert ppl.latents(result, progressbar=False)["states_sd"].max() < 5
    again = ppl.align(ppl.model_from(result), result, **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], result["sample_stats"]["lp"])


def test_an_arma_model_has_its_exact_likelihood():
    model = ppl.state_space(HURON, 2, [[FREE, 0], [1, 0]], [1, FREE], [FREE, 0], 0, intercept=FREE)
    peer = SARIMAX(HURON.to_numpy(), np.ones(len(HURON)), (1, 0, 1)).fit(**THOROUGH)
    assert fit(model)["fit"]["log_likelihood"] == pytest.approx(peer.llf, abs=1e-5)


def test_a_fixed_stable_system_starts_from_its_stationary_law():
    system = oracle.random_system(rng := np.random.default_rng(0), 3, 2)
    system["initial_mean"] = np.zeros(3)
    system["initial_cov"] = linalg.solve_discrete_lyapunov(
        system["transition"], system["state_cov"]
    )
    values = oracle.simulate(system, 6, rng)
    result = fit(ppl.state_space(values, **system | {"initial_mean": None, "initial_cov": None}))
    expected = oracle.condition(system, values).log_likelihood
    assert result["fit"]["log_likelihood"] == pytest.approx(expected)


def test_a_given_start_or_a_wholly_learned_transition_may_explode():
    values = 1.1 ** np.arange(40) + np.random.default_rng(0).normal(0, 0.1, 40)
    lagged = {"transition": [[FREE, 0], [1, 0]], "emission": [1, 0], "state_cov": [FREE, 0]}
    for options, root in [
        (lagged | {"initial_cov": 100}, 1.1),
        ({"transition": FREE, "emission": 1}, 1.1),
        (lagged, 1.0),
    ]:
        found = draws_of(fit(ppl.state_space(values, **options)))["eigenvalue_modulus"].max()
        assert found == pytest.approx(root, abs=0.01) and (found < 1) == (root == 1)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("truth", [STATIONARY["cycle"], STATIONARY["triangular"], BESIDE_A_LEVEL])
def test_pymc_has_the_same_density_and_gradient(truth):
    model = truth.model(truth.table())
    assert_same_density(model)
    outside = {name: 0 * value + 50 for name, value in model.initial_point().items()}
    assert model.compile_logp()(outside) == -np.inf


@pytest.mark.usefixtures("interpreted")
def test_the_prior_keeps_each_block_stable(monkeypatch):
    """All thirty would seldom be stable in one candidate."""
    monkeypatch.setattr(patterns, "CANDIDATES", 20)
    model = ppl.state_space(np.arange(50.0) % 7, 31, np.diag([1] + [FREE] * 30), np.ones(31), 1, 1)
    roots = np.einsum("sii->si", pm.draw(model["transition"], 20, random_seed=0))
    assert (roots[:, 0] == 1).all() and (np.abs(roots[:, 1:]) < 1).all()
    assert roots[:, 1:].std() == pytest.approx(0.54, abs=0.04)  # a normal cut at one sd


def test_aligned_draws_keep_their_likelihood_beside_a_wide_state():
    table = ppl.datasets.macro().iloc[:40, :3]
    model = ppl.state_space(table, 2, np.diag([1, FREE]), state_cov="diag", obs_cov="diag")
    result = sample(model, "gibbs", draws=5, tune=5)
    found = draws_of(result)
    stationary = found["state_cov"][:, 1] / (1 - found["transition"][:, 1, 1] ** 2)
    np.testing.assert_allclose(found["initial_cov"][:, 1, 1], stationary)
    densities = (ppl.log_density(r, progressbar=False) for r in (result, ppl.unalign(result)))
    np.testing.assert_allclose(*densities)


def test_a_result_of_format_1_keeps_its_wide_start():
    """Its options do not name any stationary states, and its start is among its constants."""
    wide = {"initial_mean": [579, 0], "initial_cov": 1e6}
    result = fit(ppl.state_space(HURON, **LEVEL_AND_AR | wide), compute_convergence_checks=False)
    old, options = result.copy(), json.loads(result.attrs["options"]) | {"wide_start": True}
    del options["stationary_states"]
    old.attrs |= {"options": json.dumps(options), "format_version": 1}
    xr.testing.assert_allclose(*(ppl.latents(r, progressbar=False) for r in (result, old)))


@pytest.mark.usefixtures("interpreted")
def test_the_variational_gaussian_is_cut_off_at_the_edge_of_the_stable_transitions():
    walk = np.random.default_rng(0).normal(size=30).cumsum()
    model = ppl.state_space(walk, 2, [[FREE, 0], [1, 0]], [1, 0], [FREE, 0], 0, intercept=FREE)
    result = ppl.fit(model, "vb", max_iter=20, draws=200, log_likelihood=False, **UNCHECKED)
    roots = draws_of(result)["transition"][:, 0, 0]
    assert np.isfinite(result["fit"]["elbo"])
    assert len(roots) == 200 and 0.99 < roots.max() < 1
