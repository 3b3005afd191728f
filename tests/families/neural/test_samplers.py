"""NUTS and Langevin on the weights and the latents together."""

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._families.neural import alignment
from tests.families.neural import oracle
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, draws_of, sample


@pytest.fixture(scope="module")
def items():
    rng = np.random.default_rng(0)
    return 2 * rng.normal(size=(60, 1)) + [1, 0, -1, 0.5] > rng.logistic(size=(60, 4))


@pytest.fixture(scope="module")
def model(items):
    return ppl.neural_latent(items, 1, ())


@pytest.fixture(scope="module")
def nuts(model):
    return sample(model, "auto", draws=1500, tune=500)


@pytest.fixture(scope="module")
def reference(items, nuts):
    """The posterior means and their errors, by weighting a wide Student t.

    Quadrature sums the latents out. The loadings are kept to one side, as the prior allows.
    """
    draws = draws_of(nuts)
    points = np.c_[draws["intercept"], draws["loadings"][..., 0]]
    proposal = stats.multivariate_t(points.mean(axis=0), 1.2 * np.cov(points.T), df=6, seed=0)
    points, (nodes, masses) = proposal.rvs(20_000), special.roots_hermitenorm(31)
    logits = points[:, None, :4] + nodes[:, None] * points[:, None, 4:]
    ratios = stats.norm.logpdf(points, 0, [2.5] * 4 + [2] * 4).sum(axis=1) - proposal.logpdf(points)
    for pattern, count in zip(*np.unique(items, axis=0, return_counts=True)):
        ratios += count * np.log(
            special.expit(np.where(pattern, logits, -logits)).prod(axis=2) @ masses
        )
    shares = special.softmax(np.where(points[:, 4:].sum(axis=1) > 0, ratios, -np.inf))
    mean = shares @ points
    return mean, np.sqrt(shares**2 @ (points - mean) ** 2)


def assert_agrees(result, reference):
    table = az.summary(result, ["intercept", "loadings"], round_to="none")
    gaps = (table["mean"] - reference[0]) / np.hypot(table["mcse_mean"], reference[1])
    assert np.abs(gaps).max() < 4 and table["mcse_mean"].max() < 0.15


def test_nuts_agrees_with_the_marginal_posterior(nuts, reference):
    assert nuts.attrs["method"] == "nuts" and nuts.attrs["aligned_over"] == "rotation"
    assert_agrees(nuts, reference)
    assert ppl.diagnose(nuts).ok


def test_langevin_agrees_too(model, reference):
    assert_agrees(sample(model, "langevin", tune=3000, thin=50), reference)


def test_the_agreement_needs_alignment(model, nuts, reference):
    raw = ppl.unalign(nuts).copy(deep=True)
    for name in ("loadings", "scores"):
        raw["posterior"][name].values[1] = -raw["posterior"][name].values[0]
    raw["posterior"]["intercept"].values[1] = raw["posterior"]["intercept"].values[0]

    def check():
        again = ppl.align(model, raw, log_likelihood=False, **UNCHECKED)["posterior"]
        for name in ("loadings", "scores"):
            np.testing.assert_allclose(again[name][0], again[name][1])

    check()
    with planted(
        alignment.LatentRotations.linearised, '"loadings": loadings', '"loadings": abs(loadings)'
    ):
        check()


def test_queries_average_over_the_draws(nuts):
    few, codes = nuts.isel(chain=[0], draw=slice(0, 400, 10)), oracle.codes_of(nuts)
    exact = np.array([oracle.quadrature(few, codes, s, oracle.GRID[::20])[0] for s in range(40)])
    found = ppl.log_density(few, progressbar=False)
    assert (abs(found - np.log(np.exp(exact).mean(axis=0))) < 5 * found["standard_error"]).all()
    pointwise = ppl.log_likelihood(few, progressbar=False)["log_likelihood"]
    assert np.abs(pointwise["x"].values[0] - exact).mean() < 0.05
    assert 0 < pointwise.attrs["standard_error"] < 1


def test_loadings_are_rotated_as_factor_analysis_rotates_them():
    scores = ppl.datasets.holzinger()
    ours = oracle.weights_of(oracle.trained(scores, 3, ()))["loadings"]
    theirs = ppl.fit(ppl.factor_analysis(scores, 3), **UNCHECKED)["posterior"]["loadings"][0, 0]
    np.testing.assert_allclose(ours, theirs, atol=0.08)


def test_a_network_is_judged_by_what_it_predicts():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 1))
    model = ppl.neural_latent(np.c_[z, z, np.tanh(z)] + 0.5 * rng.normal(size=(30, 3)), 1, 2)
    result = sample(model, "nuts", draws=400, compute_convergence_checks=False)
    before = ppl.diagnose(result, warn=False)
    assert before.max_rhat < 1.2 and "not identified" in " ".join(before.notes)
    posterior = result["posterior"]
    # tanh is odd, so this changes no prediction.
    for name in ("weights_1", "biases_1", "output_weights"):
        posterior[name].values[1] *= -1
    assert ppl.diagnose(result, warn=False).max_rhat == pytest.approx(before.max_rhat)
    posterior["output_weights"].values[1] += 3
    report = ppl.diagnose(result, warn=False)
    assert report.max_rhat > 1.3 and "output_weights" not in report.problems[0]
