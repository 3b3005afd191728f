"""The default priors: every route follows them exactly, and they leave the answer to the data."""

from functools import partial

import numpy as np
import pytest

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._families.ica.variational import NoisyApproximation
from pplatent._targets.target import Target
from tests.families.ica import oracle, test_geweke
from tests.families.ica import test_variational as variational
from tests.harness.density import assert_same_density
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, draws_of, fit, sample
from tests.harness.variational import assert_is_a_maximum, assert_steps_climb, best_q

NAMES = ["student_t", "bimodal"]
with_and_without_noise = pytest.mark.parametrize("noise", [False, True])


def problem(length, noise, names=NAMES, sd=0.5):
    table = oracle.separable(length, names, 4, sd, 0.1 * noise)[0]
    return table, oracle.ScalesLearned(names, np.isnan(table), noise)


@pytest.mark.usefixtures("interpreted")
@with_and_without_noise
def test_the_compiled_density_is_the_models(noise):
    assert_same_density(ppl.ica(problem(40, noise)[0], 2, NAMES, noise))


@pytest.mark.parametrize("overrelax", [0.0, -0.8])
def test_the_sweep_passes_gewekes_test(overrelax):
    test_geweke.check(oracle.ScalesLearned(NAMES, test_geweke.GAPS, True), overrelax=overrelax)


def test_gewekes_test_catches_a_neighbouring_prior():
    truth, other = (oracle.ScalesLearned(NAMES, test_geweke.GAPS, True) for _ in range(2))
    test_geweke.assert_caught(truth, partial(truth.model, extra_freedom=2))
    other.noise_sd = 1.5 * other.noise_sd
    test_geweke.assert_caught(truth, other.model)


@pytest.mark.usefixtures("unenumerated")
def test_the_noisy_divergence_is_a_close_bound_on_that_of_the_draws():
    table, truth = problem(60, True)
    approximation, q, _ = best_q(truth.model(table))
    drawn, ratios = approximation.draw(q, 4000, np.random.default_rng(0))
    entropy = approximation._coefficients(q).entropy
    noise = approximation.family.split(approximation.centre(q))[2]
    entropy += variational.noise_factor(truth, np.isfinite(table).sum(0), noise).entropy().sum()
    expected = truth.log_prior(approximation.family.layout.split(drawn)) + entropy
    for values in (ratios, expected):
        variational.assert_mean_within(values + approximation.divergence(q), 0, 0.1)
    with planted(NoisyApproximation._tangent, "* log_determinant(gram)", "* np.trace(gram)"):
        variational.assert_mean_within(expected + approximation.divergence(q), 0, 0.1)


@pytest.mark.usefixtures("unenumerated")
def test_variational_steps_follow_the_gradient_to_a_maximum():
    table, truth = problem(20, True)
    approximation, best, elbo = best_q(truth.model(table))
    size, rng = approximation.family.layout.size, np.random.default_rng(0)
    q = best * np.where(np.arange(len(best)) < size, rng.uniform(0.8, 1.2, len(best)), 1.5)
    variational.assert_has_its_gradient(approximation, q)
    assert_is_a_maximum(approximation, best, elbo, best * np.eye(len(best))[:size])
    approximation.update = approximation.sweep
    assert_steps_climb(approximation, approximation.centre(q))


def test_the_mode_is_taken_on_the_log_scales():
    table, truth = problem(30, True)
    family = Target(truth.model(table)).family
    draws = family.layout.split(family.start[None])
    scaled = draws["mixing"][0] / family.prior["mixing"]["sigma"]
    noise = draws["noise_variance"] / family.prior["noise_variance"]["sigma"] ** 2
    volume = len(scaled) * np.linalg.slogdet(scaled.T @ scaled).logabsdet / 2 + np.log(noise).sum()
    height = family.objective(Goal.POSTERIOR).ascent.step(family.start, family.start.copy())
    assert height == pytest.approx(
        volume + truth.log_prior(draws) + truth.log_likelihood(draws, table)
    )


def sources(rng, length):
    return np.c_[rng.laplace(size=length), rng.uniform(-2, 2, length)]


def test_sensors_with_little_noise_beside_noisy_ones_keep_it():
    rng, noise = np.random.default_rng(0), np.array([1e-4, 1e-4, 1e-4, 1, 1, 1])
    table = sources(rng, 400) @ rng.normal(size=(2, 6)) + np.sqrt(noise) * rng.normal(size=(400, 6))
    drawn = draws_of(sample(ppl.ica(table, 2, noise=True), draws=500))["noise_variance"]
    low, high = np.quantile(drawn, [0.002, 0.998], axis=0)
    assert ((low < noise) & (noise < high)).all()


@pytest.mark.parametrize("shape", ["wide", "unequal", "correlated"])
def test_the_posterior_surrounds_the_likelihoods_maximum(shape):
    rng = np.random.default_rng(0)
    length, size, sd = (80, 50, 1.0) if shape == "wide" else (400, 4, 1e-4)
    mixing = rng.normal(size=(2, size))
    mixing = {"unequal": mixing * [[100], [0.01]], "correlated": 1 + mixing / 100}.get(
        shape, mixing
    )
    model = ppl.ica(sources(rng, length) @ mixing + sd * rng.normal(size=(length, size)), 2)
    unmixing = draws_of(fit(model, **UNCHECKED))["unmixing"][0]
    scales = np.abs(np.linalg.diagonal(unmixing @ draws_of(sample(model, draws=300))["mixing"]))
    assert (np.abs(scales.mean(axis=0) - 1) < scales.std(axis=0)).all()
