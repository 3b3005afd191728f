"""Every sampler, under both drivers, draws from the posterior and leaves fixed entries alone."""

import dataclasses

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._mcmc.samplers import auto
from pplatent._targets.target import Target
from tests.families.statespace.judging import (
    EVERY,
    assert_fixed,
    assert_posterior,
    quadrature,
    weighted_prior,
)
from tests.harness.agreement import assert_agree
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, pymc_sample, sample

STEPS = {
    "gibbs": ppl.Gibbs,
    "metropolis": ppl.MetropolisHastings,
    "langevin": ppl.Langevin,
    "sir": ppl.SIR,
}
THIN = {"gibbs": 10, "metropolis": 40, "langevin": 15}
METHODS = ["auto", *STEPS, "nuts"]


def whole_chains(model, method, **options):
    return sample(model, method, **{"tune": 1000, "thin": THIN.get(method, 1)} | options)


def pymc_chains(model, method):
    step = STEPS[method](model=model, thin=2 * THIN.get(method, 1))
    return ppl.align(model, pymc_sample(model, step=step, tune=700, draws=700), **UNCHECKED)


@pytest.fixture(scope="module")
def nile():
    table = ppl.datasets.nile()
    return ppl.structural(table), quadrature(table)


@pytest.mark.parametrize("method", METHODS)
def test_whole_chains_agree_with_quadrature_on_the_nile(nile, method):
    result = whole_chains(nile[0], method, draws=2000)
    assert (result.attrs["method"], result.attrs["density"]) == (method, "compiled family")
    assert_agree(result, nile[1])


def test_a_default_run_on_the_nile_converges_and_would_show_a_wrong_jacobian(nile):
    result = ppl.sample(nile[0], **QUIET)
    report = ppl.diagnose(result)
    assert report.ok and report.max_rhat < 1.01 and "Student mixture" in result.attrs["sampler"]
    assert_agree(result, nile[1])
    wrong = quadrature(ppl.datasets.nile(), extra=lambda level, noise: np.log(level) / 4)
    with pytest.raises(AssertionError, match="level_variance differ"):
        assert_agree(result, wrong)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("method", STEPS)
def test_steps_agree_with_quadrature_on_the_nile(nile, method):
    assert_agree(pymc_chains(nile[0], method), nile[1])


def test_several_series_share_their_variances():
    rng, lengths = np.random.default_rng(0), [25, 8, 14]
    series = [rng.normal(0, 5) + rng.normal(size=n).cumsum() + rng.normal(size=n) for n in lengths]
    result = sample(ppl.structural(series), draws=3000)
    assert_agree(result, quadrature(np.concatenate(series), lengths))
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, quadrature(np.concatenate(series)))


def test_a_true_variance_of_zero_is_recovered_near_zero():
    values = np.random.default_rng(0).normal(10, 1, 300)
    result = sample(ppl.structural(values), draws=3000)
    assert_agree(result, quadrature(values))
    assert np.median(draws_of(result)["level_variance"]) < 1e-3
    inflated = quadrature(values, extra=lambda level, noise: -0.01 / level)
    with pytest.raises(AssertionError, match="level_variance differ"):
        assert_agree(result, inflated)


def test_a_shift_leaves_the_posterior_as_it_is(nile):
    assert_agree(sample(ppl.structural(ppl.datasets.nile() + 1e6), draws=3000), nile[1])


@pytest.mark.parametrize(
    ("case", "method"),
    [
        *(("learned start", m) for m in METHODS),
        ("one factor", "auto"),
        *((case, m) for case in ("banded noise", "exact column") for m in ("auto", "gibbs")),
        ("season and regressors", "auto"),
        ("autoregression", "auto"),
    ],
)
def test_whole_chains_agree_with_the_weighted_prior(case, method):
    truth = EVERY[case]
    result = whole_chains(
        truth.model(truth.table()),
        method,
        **({"thin": 1, "draws": 4000} if method == "gibbs" else {}),
    )
    assert_posterior(result, truth, *weighted_prior(case))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("case", "method"), [("learned start", "sir"), ("one factor", "gibbs")])
def test_steps_agree_with_the_weighted_prior(case, method):
    truth = EVERY[case]
    result = pymc_chains(truth.model(truth.table()), method)
    assert_posterior(result, truth, *weighted_prior(case))


def test_the_weighted_prior_catches_another_prior():
    truth = EVERY["one factor"]
    wrong = truth.model(truth.table(), {"noise_variance": pm.Gamma.dist(2.5, 1.5)})
    with pytest.raises(AssertionError, match="noise_variance differ"):
        assert_posterior(sample(wrong), truth, *weighted_prior("one factor"))


@pytest.mark.parametrize("case", ["learned start", "season and regressors"])
def test_the_density_in_fourth_roots_has_its_jacobian_and_gradient(case):
    model = EVERY[case].model(EVERY[case].table())
    logs, roots = Target(model).space, Target(model).choose_coordinates(roots=True).space
    point = np.random.default_rng(0).uniform(0.5, 1.2, roots.layout.size)
    steps, gradient = 1e-6 * np.eye(len(point)), np.empty_like(point)

    def in_logs(points):
        return logs.to_positions(roots.to_values(points), points.shape[:-1])

    np.testing.assert_allclose(roots.to_positions(roots.to_values(point)), point)
    volume = np.linalg.det((in_logs(point + steps) - in_logs(point - steps)) / 2e-6)
    assert (volume > 2) == (case == "season and regressors")
    value = roots.density(gradient=True)(point, gradient)
    assert value == pytest.approx(logs.log_density(in_logs(point)) + np.log(volume))
    expected = (roots.log_density(point + steps) - roots.log_density(point - steps)) / 2e-6
    np.testing.assert_allclose(gradient, expected, 1e-5, 1e-6)


def test_hamiltonian_moves_in_fourth_roots(monkeypatch):
    monkeypatch.setattr(auto, "MOST_PROPOSED_TOGETHER", 0)
    truth = EVERY["season and regressors"]
    result = sample(truth.model(truth.table()), draws=2000)
    assert "Hamiltonian" in result.attrs["sampler"] and "Gibbs" not in result.attrs["sampler"]
    assert_posterior(result, truth, *weighted_prior("season and regressors"))


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize(
    "case", ["learned start", "blocks of noise", "banded noise", "exact column"]
)
def test_fits_leave_fixed_entries_alone(case, method):
    truth = dataclasses.replace(EVERY[case], lengths=EVERY[case].lengths * 10)
    result = fit(truth.model(truth.table()), method, n_init=1)
    assert result["fit"]["converged"]
    assert_fixed(draws_of(result), truth)
