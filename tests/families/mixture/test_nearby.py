"""Labels drawn among nearby components are those that all components would give."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import pplatent as ppl
from pplatent._families.mixture import nearby
from pplatent._numerics.callbacks import move
from pplatent._targets.target import Target

COUNT, SIZE, SWEEPS = 18, 3, 300


def setting(spread, kind="full"):
    """Components of very unlike widths, with some rows far from all of them."""
    rng = np.random.default_rng(0)
    means, weights = spread * rng.normal(size=(COUNT, SIZE)), rng.dirichlet(np.full(COUNT, 3))
    roots = rng.normal(size=(COUNT, SIZE, SIZE + 1)) * rng.lognormal(0, 0.7, (COUNT, 1, 1))
    roots = roots if kind == "full" else roots[[0] * COUNT]
    labels, covariances = rng.choice(COUNT, 1500, p=weights), roots @ roots.mT
    rows = means[labels] + np.matvec(roots[labels], rng.standard_t(3, (1500, SIZE + 1)))
    family = Target(ppl.gaussian_mixture(rows, COUNT, covariance_type=kind)).family
    stored = covariances if kind == "full" else covariances[0]
    each = zip(means, covariances, strict=True)
    scores = np.array([multivariate_normal.logpdf(rows, *own) for own in each]).T + np.log(weights)
    return family, np.r_[weights, means.ravel(), stored.ravel()], scores


@pytest.mark.parametrize(("spread", "kind"), [(1, "full"), (30, "full"), (30, "tied")])
def test_the_likelihood_and_the_labels(spread, kind):
    family, parameters, scores = setting(spread, kind)
    assert family._sorted_rows is not None
    mixture, rng, counts = family.workspace(), np.random.default_rng(1), np.zeros(COUNT)
    draw = family._drawing_pass(mixture)
    for _ in range(SWEEPS):
        value = move(draw, rng, parameters, np.empty(0))
        counts += mixture.counts / SWEEPS
    np.testing.assert_allclose(value, logsumexp(scores, axis=1).sum(), rtol=1e-11)
    shares = softmax(scores, axis=1)
    error = np.sqrt((shares * (1 - shares)).sum(axis=0) / SWEEPS)
    assert (np.abs(counts - shares.sum(axis=0)) < 4 * error + 1 / SWEEPS).all()
    totals = mixture.emission.sums + mixture.counts[:, None] * mixture.emission.means
    np.testing.assert_allclose(totals.sum(axis=0), family.table.values.sum(axis=0), rtol=1e-9)


def test_it_catches_a_bound_that_is_too_tight():
    family, parameters, scores = setting(30)
    family._sorted_rows.reaches[:] = 0
    draw = family._drawing_pass(family.workspace())
    value = move(draw, np.random.default_rng(1), parameters, np.empty(0))
    assert value < logsumexp(scores, axis=1).sum() - 1


def test_few_components_are_all_scored():
    rows = np.random.default_rng(0).normal(size=(1500, SIZE))
    model = ppl.gaussian_mixture(rows, nearby.FEWEST_COMPONENTS - 1)
    assert Target(model).family._sorted_rows is None
