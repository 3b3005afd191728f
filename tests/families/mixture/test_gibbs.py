"""The compiled samplers draw from the right posterior."""

import json
from functools import partial

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from tests.families.mixture import oracle
from tests.harness.agreement import assert_agree
from tests.harness.geweke import assert_geweke
from tests.harness.running import sample

COMPLETE = np.zeros((7, 3), bool)
GAPS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)


def refill(family, table):
    family._tiles[0]._fill(table)


@pytest.mark.parametrize("overrelax", [0.0, -0.8])
@pytest.mark.parametrize("missing", [COMPLETE, GAPS], ids=["complete", "gaps"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_geweke(kind, missing, overrelax):
    truth = oracle.Mixture(kind, missing)
    assert_geweke(truth.model, truth, refill, overrelax=overrelax)


@pytest.mark.parametrize(("kind", "overrelax"), [("full", -0.8), ("spherical", 0.0)])
def test_geweke_catches_a_prior_off_by_one_degree_of_freedom(kind, overrelax):
    truth = oracle.Mixture(kind, GAPS)
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(partial(truth.model, extra_freedom=1), truth, refill, overrelax=overrelax)


def test_geweke_catches_a_sweep_that_ignores_the_data():
    truth = oracle.Mixture("tied", COMPLETE)
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(truth.model, truth, lambda family, table: None, steps=1000)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_gibbs_and_auto_agree_with_nuts(kind):
    model = ppl.gaussian_mixture(oracle.clusters(90, missing=0.15, gap=9), 2, kind)
    nuts = sample(model, "nuts", draws=1500)
    assert "nutpie" in nuts.attrs["sampler"]
    for method in ("gibbs", "auto"):
        ours = sample(model, method, draws=2000)
        assert ours.attrs["sampler"].startswith("compiled Gibbs")
        assert_agree(ours, nuts)


def test_hamiltonian_moves_agree_with_nuts():
    model = ppl.gaussian_mixture(oracle.clusters(3000, 2, gap=2.6), 2)
    ours = sample(model, tune=1000, draws=1500)
    assert all("trajectories" in choice for choice in json.loads(ours.attrs["warmup_choices"]))
    assert_agree(ours, sample(model, "nuts"))


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_whole_number_weights_equal_repeated_rows(kind):
    table = oracle.clusters(50, missing=0.2, gap=9)
    table[:2] = [[np.nan, np.nan, 3], [np.nan, 11, np.nan]]  # in a cluster, and between them
    counts = np.r_[20, 3, np.arange(48) % 4]
    weighted = ppl.gaussian_mixture(table, 2, kind, row_weights=counts)
    repeated = ppl.gaussian_mixture(np.repeat(table, counts, axis=0), 2, kind)
    ours = sample(weighted, "gibbs", draws=2000, thin=5)
    assert ours.attrs["sampler"] == "compiled Gibbs"
    assert_agree(ours, sample(repeated, "gibbs", draws=2000, thin=5))


def test_agreement_catches_a_prior_off_by_one_and_a_posterior_too_narrow():
    table = oracle.clusters(30, gap=9)

    def model(nu):
        prior = ppl.distributions.InverseWishart.dist(nu, 9 * np.eye(3))
        return ppl.gaussian_mixture(table, 2, priors={"covariances": prior})

    right = sample(model(5), "gibbs", draws=3000)
    with pytest.raises(AssertionError, match="covariances differ"):
        assert_agree(sample(model(6), draws=3000), right)
    narrow, means = right.copy(deep=True), right["posterior"]["means"]
    narrow["posterior/means"] = means - 0.15 * (means - means.mean(("chain", "draw")))
    with pytest.raises(AssertionError, match="means differ"):
        assert_agree(narrow, right)


def test_fractional_weights_are_sampled_without_labels():
    table = oracle.clusters(40, 1, gap=9)
    halves = ppl.gaussian_mixture(np.vstack([table, table]), 2, row_weights=np.full(80, 0.5))
    whole = sample(ppl.gaussian_mixture(table, 2), "gibbs")
    automatic, sliced = sample(halves), sample(halves, "gibbs")
    assert automatic.attrs["method"] == "nuts"
    assert any("fractional" in note for note in ppl.diagnose(sliced, warn=False).notes)
    assert_agree(automatic, whole)
    assert_agree(sliced, whole)


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_one_component_has_the_closed_form_posterior(method):
    table = oracle.clusters(20, 2)
    priors = {
        "means": pm.Normal.dist(0, 1e4),
        "covariances": ppl.distributions.InverseWishart.dist(4.5, np.eye(2)),
    }
    posterior = sample(ppl.gaussian_mixture(table, 1, priors=priors), method, draws=3000).posterior
    # Under a flat mean, the covariance is InverseWishart(nu + N - 1, scale + scatter).
    expected = (np.eye(2) + 19 * np.cov(table.T)) / (4.5 + 19 - 3)
    np.testing.assert_allclose(posterior["covariances"].mean(("chain", "draw"))[0], expected, 0.03)
    assert (posterior["weights"] == 1).all()
