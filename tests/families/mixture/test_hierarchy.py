"""The hierarchical prior of the covariances is one distribution, in every place that uses it."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import pplatent as ppl
from pplatent._blocks.priors.hierarchical import Hierarchy
from pplatent._families.mixture.emissions.gaussian_factors import GaussianFactors
from pplatent._numerics.tilted_wishart import tilted_wishart
from tests.families.mixture import oracle
from tests.families.mixture.test_gibbs import GAPS, refill
from tests.families.mixture.test_variational import check_climb_to_a_maximum
from tests.harness.geweke import assert_geweke
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED

TABLE = (oracle.clusters(8, 2, gap=2.5) - 3) / 1.5


def truth_of(kind, count=2):
    return oracle.Hierarchical(kind, np.isnan(TABLE), count)


@pytest.mark.parametrize("floor", [0.0, 0.3, 300.0])
def test_the_mean_tilt_of_one_column_is_the_integral(floor):
    exact = integrate.quad(lambda x: stats.chi2.pdf(x, 3) * (x / (x + floor)) ** 6, 0, 200)[0]
    found = tilted_wishart(3, 12, np.array([floor]), 1024, np.random.default_rng(0))[0]
    assert found == pytest.approx(np.log(exact), abs=0.005)


def test_the_mean_tilt_of_a_matrix_is_that_of_plain_draws():
    floor, rng = np.array([0.01, 0.2, 0.5, 2.0]), np.random.default_rng(0)
    plain = stats.wishart(9, np.eye(4)).rvs(20_000, rng)
    exact = np.log(np.mean((np.linalg.det(plain) / np.linalg.det(plain + np.diag(floor))) ** 5))

    def check():
        assert tilted_wishart(9, 10, floor, 1024, rng)[0] == pytest.approx(exact, abs=0.04)

    check()
    with planted(tilted_wishart, "np.vecdot(z, z) - np.vecdot(m, m)", "0 * np.vecdot(m, m)"):
        check()


@pytest.mark.parametrize(
    ("kind", "overrelax"), [("full", 0.0), ("full", -0.8), ("tied", 0.0), ("diag", -0.8)]
)
def test_geweke(kind, overrelax):
    truth = oracle.Hierarchical(kind, GAPS, 2)
    assert_geweke(truth.model, truth, refill, overrelax=overrelax)


def test_geweke_catches_a_hyperprior_off_by_one():
    truth = oracle.Hierarchical("full", GAPS, 2)
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(partial(truth.model, extra_freedom=1), truth, refill)


def check_forward_draws(kind, **options):
    truth = truth_of(kind, 3)
    ours = pm.draw(truth.model(TABLE)["covariances"], 400, random_seed=0, **options)
    theirs = truth.parameters(np.random.default_rng(0), 5000)

    def watched(covariances):
        draws = {"covariances": covariances, "means": theirs["means"][: len(covariances)]}
        return np.column_stack([covariances.reshape(len(covariances), -1), *truth.summaries(draws)])

    assert stats.ks_2samp(watched(ours), watched(theirs["covariances"])).pvalue.min() > 1e-4


def test_forward_draws_are_those_of_rejection():
    check_forward_draws("full")
    check_forward_draws("diag", mode="FAST_COMPILE")
    with planted(Hierarchy.draw, "rng.random() < 0.5", "True"):
        check_forward_draws("full", mode="FAST_COMPILE")


def check_evidence(kind):
    truth = truth_of(kind, 1)
    record = ppl.fit(truth.model(TABLE), "vb", draws=4000, **UNCHECKED)["fit"]
    prior = truth.parameters(np.random.default_rng(0), 20_000)
    evidence = logsumexp(truth.log_likelihood(prior, TABLE), b=1 / 20_000)
    assert logsumexp(record["log_ratio"], b=1 / 4000) == pytest.approx(evidence, abs=0.15)
    assert evidence - 2 < record["elbo"] < evidence


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_the_density_is_normalised(kind):
    check_evidence(kind)


def test_that_catches_a_constant_without_the_tilt():
    with planted(Hierarchy._log_constant, " - np.array(tilts)", ""):
        check_evidence("full")


def check_maximum(kind):
    check_climb_to_a_maximum(TABLE, truth_of(kind), most_below_evidence=4)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_variational_steps_climb_to_a_maximum_below_the_evidence(kind):
    check_maximum(kind)


def test_that_catches_an_update_without_the_learned_scale():
    with planted(GaussianFactors.update, "self._hyperprior.expect()", "pass"):
        check_maximum("full")
