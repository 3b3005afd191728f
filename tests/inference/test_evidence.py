"""The evidence, against closed forms and plain Monte Carlo from the prior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from scipy import special, stats

import pplatent as ppl
from calibration.cases import CASES
from pplatent._mcmc.evidence import log_evidence
from tests.harness.running import QUIET
from tests.samplers.wells import PLANE, UNEQUAL


def assert_close(found, exact, its_error=0.0):
    assert found.ok and found.standard_error < 0.06
    assert abs(found.value - exact) < min(
        4 * np.hypot(found.standard_error, its_error), 0.2 + 3 * its_error
    )


def test_a_regression_with_an_unknown_variance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4)) + 2
    y = x @ [1, 0, -2, 0.5] + rng.normal(size=30)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 3, 2) ** 0.5
        pm.Normal("y", x @ pm.Normal("b", 0, 3 * sd, shape=4), sd, observed=y)
    shape = 2 / 3 * (np.eye(30) + 9 * x @ x.T)
    found = ppl.evidence(model, **QUIET)
    assert_close(found, stats.multivariate_t(shape=shape, df=6).logpdf(y))
    assert isinstance(found, ppl.montecarlo.Estimate)


def test_wells_of_unequal_width_in_ten_dimensions():
    assert_close(ppl.evidence(UNEQUAL.model(), **QUIET), UNEQUAL.log_evidence)


def test_a_discrete_variable():
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", 12), pm.Beta("p", 2, 3), observed=9)
    counts = np.arange(9, 80)
    exact = stats.poisson(12).pmf(counts) @ stats.betabinom(counts, 2, 3).pmf(9)
    assert_close(ppl.evidence(model, **QUIET), np.log(exact))


def test_an_ordered_prior_is_normalised():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        x = pm.Normal("x", shape=2, transform=ordered, initval=np.array([-1.0, 1]))
        pm.Normal("y", x.sum(), 0.3, observed=2.0)
    assert_close(ppl.evidence(model, **QUIET), stats.norm(0, 2.09**0.5).logpdf(2))


def test_a_prior_whose_logp_lacks_its_constant():
    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("x", logp=lambda value: -0.5 * value**2), observed=0.0)
    assert_close(ppl.evidence(model, **QUIET), stats.norm(0, 2**0.5).logpdf(0))


def test_modes_in_a_variable_added_to_a_factorys_model():
    rows, grid = np.random.default_rng(0).normal(size=10), np.linspace(-4, 4, 8001)
    plain = ppl.evidence(ppl.gaussian_mixture(rows, 1), **QUIET)
    with ppl.gaussian_mixture(rows, 1) as model:
        pm.Normal("square", pm.Normal("root", 0.3, 2) ** 2, 0.3, observed=4.0)
    added = np.trapezoid(stats.norm(0.3, 2).pdf(grid) * stats.norm(grid**2, 0.3).pdf(4), grid)
    assert_close(ppl.evidence(model, **QUIET), plain.value + np.log(added), plain.standard_error)
    assert 0.5 < (ppl.sample(model, **QUIET)["posterior"]["root"] > 0).mean() < 0.65


def test_a_model_that_needs_python():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def double(value):
        return np.asarray(2 * value)

    with pm.Model() as model:
        pm.Normal("y", double(pm.Normal("x")), observed=1.0)
    found = log_evidence(model, draws=200, tune=100, chains=2, **QUIET)
    assert abs(found.value - stats.norm(0, 5**0.5).logpdf(1)) < 4 * found.error < 0.2


def test_the_standard_errors_cover():
    model = PLANE.model()
    runs = [
        log_evidence(model, draws=250, tune=150, random_seed=s, progressbar=False)
        for s in range(30)
    ]
    scores = np.array([(run.value - PLANE.log_evidence) / run.error for run in runs])
    assert 0.001 < stats.chi2(30).cdf(scores @ scores) < 0.999


@pytest.mark.parametrize(
    "name", ["mixture-full", "factor_analysis", "ica", "noisy_ica", "dynamic_factor", "state_space"]
)
def test_each_family_counts_its_copies(name):
    simulator, rng = CASES[name].simulator, np.random.default_rng(1)
    table = simulator.data(rng, simulator.parameters(rng, 1))[0]
    logs = simulator.log_likelihood(simulator.parameters(rng, 100_000), table)
    weights = np.exp(logs - logs.max())
    error = weights.std() / weights.mean() / len(logs) ** 0.5
    assert error < 0.15
    exact = special.logsumexp(logs) - np.log(len(logs))
    assert_close(ppl.evidence(simulator.model(table), **QUIET), exact, error)


def test_a_wide_start_is_not_charged_for():
    given = {"transition": [[1.0]], "emission": [[1.0]], "initial_mean": [0.0]}
    narrow, wide = (
        ppl.evidence(ppl.state_space(ppl.datasets.nile(), 1, initial_cov=[[v]], **given), **QUIET)
        for v in (1e10, 1e14)
    )
    assert abs(narrow.value - wide.value) < 0.2


def test_an_improper_prior_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), observed=1.0)
    with pytest.raises(ValueError, match="'mean' is improper"):
        ppl.evidence(model)
    with pm.Model() as model:
        pm.GaussianRandomWalk("walk", init_dist=pm.Flat.dist(), steps=3)
    with pytest.raises(ValueError, match="'walk' is improper"):
        ppl.evidence(model)
