"""The factory's models are ordinary PyMC models, and their draws follow any change."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._mcmc.stats import N_STATS
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._targets.target import Target
from tests.families.ica import oracle
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, sample

NAMES = ["sech", "bimodal"]


def assert_standard(values):
    assert stats.kstest(values.ravel(), "norm").pvalue > 1e-4
    assert stats.kstest(1.3 * values.ravel(), "norm").pvalue < 1e-4


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("noise", [False, True])
def test_pymc_reads_an_aligned_result(noise):
    table = oracle.separable(60, NAMES, 3, 0.4, 0.1 * noise)[0]
    model = ppl.ica(table, 2, NAMES, noise)
    result = sample(model, draws=30)
    draws = draws_of(result)
    theirs = pm.compute_log_likelihood(
        result, model=model, extend_inferencedata=False, progressbar=False
    )
    truth = oracle.Mixed(NAMES, np.zeros(table.shape, bool), noise)
    expected = truth.row_log_density(draws, table)
    np.testing.assert_allclose(theirs["x"].values.reshape(60, -1), expected, atol=1e-9)
    rows = pm.sample_posterior_predictive(result, model, **QUIET)["posterior_predictive"]["x"]
    found, expected = rows.values.reshape(-1, 3), truth.data(np.random.default_rng(0), draws)
    assert stats.ks_2samp(found, expected.reshape(-1, 3)).pvalue.min() > 1e-4


@pytest.mark.usefixtures("interpreted")
def test_explicit_sources_follow_their_conditional():
    table = oracle.separable(40, NAMES, 4, 0.6, 0.1)[0]
    model = ppl.ica(table, 2, NAMES, True, explicit_latents=True)
    draws = draws_of(sample(model, draws=30))
    weights, means, variances = oracle.noisy_mixtures(
        draws, table, NAMES, np.tile(np.eye(2), (60, 1, 1))
    )
    below = stats.norm.cdf(draws["sources"][:, :, None], means, np.sqrt(variances))
    assert_standard(stats.norm.ppf((60 * weights * below).sum(axis=2)))
    each, (shares, centres, sds) = draws["sources"][0], oracle.states(NAMES)
    prior = shares.prod(axis=1) @ stats.norm.pdf(each[:, None], centres, sds).prod(axis=-1).T
    np.testing.assert_allclose(pm.logp(model["sources"], each).eval(), np.log(prior))


@pytest.mark.parametrize("names", [("mixing",), ("intercept", "noise_variance")], ids=str)
def test_a_sweep_over_some_variables_draws_their_conditional(names):
    """A changed model leaves the family's sweep only those whose priors are still conjugate."""
    rng, table = np.random.default_rng(0), oracle.separable(4, NAMES, 2, 0.5)[0]
    table[0, 0] = np.nan
    truth = oracle.Mixed(NAMES, np.isnan(table), noise=True, symmetric=False)
    target, draws = Target(truth.model(table)), truth.parameters(rng, 60_000)
    for name in draws.keys() - names:
        draws[name][:] = draws[name].mean(axis=0) + 0.5
    position = target.space.to_positions({name: values[0] for name, values in draws.items()})
    sweep, chain = ConjugateSweep.of(target, names), np.empty((8000, len(position)))
    for row in chain:
        sweep.apply(rng, position, np.zeros(N_STATS))
        row[:] = position
    found = target.space.to_values(chain[100:])
    result = az.from_dict({"posterior": {name: found[name][None] for name in names}})
    moved, log_weights = {name: draws[name] for name in names}, truth.log_likelihood(draws, table)
    assert_agree(result, importance_moments(moved, log_weights))
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, importance_moments(moved, 0.7 * log_weights))


def test_a_prior_of_another_kind_is_followed_by_the_noise_free_sweep():
    """Against the default posterior, reweighted."""
    table = oracle.separable(40, NAMES)[0]
    wide = {"intercept": pm.Normal.dist(0, 1)}
    reference = draws_of(sample(ppl.ica(table, source=NAMES, priors=wide), draws=5000))
    intercept = reference["intercept"]
    log_weights = stats.laplace.logpdf(intercept, 0.5, 0.3) - stats.norm.logpdf(intercept)
    model = ppl.ica(table, source=NAMES, priors={"intercept": pm.Laplace.dist(0.5, 0.3)})
    result = sample(model, "gibbs", thin=3)
    assert json.loads(result.attrs["updates"])["intercept"] == "slice"
    assert result.attrs["aligned_over"] == "order and sign"
    assert_agree(result, importance_moments(reference, log_weights.sum(axis=1)))
    with pytest.raises(AssertionError, match="intercept differ"):
        assert_agree(result, importance_moments(reference, 0 * log_weights[:, 0]))


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_a_prior_can_say_which_source_is_which(method):
    table, mixing = oracle.separable(400, ["student_t", "bimodal", "student_t"])
    wanted = mixing[:, [1, 2, 0]] * [-1, 1, -1]
    model = ppl.ica(table, priors={"mixing": pm.Normal.dist(wanted, 0.3)})
    result = sample(model, method, draws=200)
    assert result.attrs["density"] == "compiled family" and not result.attrs["aligned"]
    assert json.loads(result.attrs["options"])["source"][0] == "bimodal"
    np.testing.assert_allclose(draws_of(result)["mixing"].mean(axis=0), wanted, atol=0.3)


def test_alignment_undoes_any_order_and_signs():
    names, rng = ["sech", "bimodal", "sech", "sech"], np.random.default_rng(0)
    model = ppl.ica(oracle.separable(1500, names)[0], source=names)
    result = sample(model, draws=50)
    raw, mixing = ppl.unalign(result), draws_of(result)["mixing"]
    orders = np.insert(rng.permuted(np.tile([0, 2, 3], (100, 1)), axis=1), 1, 1, axis=1)
    scrambled = np.take_along_axis(mixing, orders[:, None], 2) * rng.choice([-1, 1], (100, 1, 4))
    raw["posterior"]["mixing"].values[:] = scrambled.reshape(2, 50, 4, 4)
    again = ppl.align(model, raw, **UNCHECKED)
    np.testing.assert_allclose(draws_of(again)["mixing"], mixing)
    np.testing.assert_allclose(again["sample_stats"]["lp"], result["sample_stats"]["lp"])
    np.testing.assert_allclose(draws_of(ppl.unalign(again))["mixing"], scrambled)

    other = raw.isel(chain=[0], draw=[3])
    followed = ppl.align(model, raw, reference=other, **UNCHECKED)
    np.testing.assert_allclose(draws_of(followed)["mixing"][3], scrambled[3])


@pytest.mark.parametrize("noise", [False, True])
def test_sources_come_in_one_order_with_one_sign(noise):
    names = ["bimodal", "sech", "student_t"]
    table = oracle.separable(800, names, 3 + 2 * noise, 0.3 * noise)[0] * 10.0 ** np.arange(
        3 + 2 * noise
    )
    model = ppl.ica(table, 3, noise=noise)
    fitted = fit(model)
    standardised = draws_of(fitted)["mixing"][0] / table.std(axis=0)[:, None]
    variances = ppl.latents(fitted, progressbar=False)["sources"].var("obs").values
    assert (np.diff(variances * (standardised**2).sum(axis=0)) < 0).all()
    assert (standardised.max(axis=0) > -standardised.min(axis=0)).all()
    for method in ("auto", "gibbs"):
        mean = draws_of(sample(model, method, draws=200))["mixing"].mean(axis=0)
        np.testing.assert_allclose(mean / table.std(axis=0)[:, None], standardised, atol=0.05)
