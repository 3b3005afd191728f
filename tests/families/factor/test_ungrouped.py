"""Rows with scattered gaps, one in each lane, against dense Gaussian conditioning."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pplatent as ppl
from pplatent._families.factor.uniqueness import Uniqueness
from pplatent._targets.target import Target

SIZE, COUNT = 19, 5


@pytest.fixture(scope="module", params=[0.7, 1e-7], ids=["plain", "tiny noise"])
def case(request):
    """Several blocks and a short one, beside a group of complete rows."""
    rng = np.random.default_rng(0)
    mean, loadings, noise = rng.normal(size=SIZE), rng.normal(size=(SIZE, COUNT)), np.ones(SIZE)
    noise[0] = request.param
    covariance = loadings @ loadings.T + np.diag(noise)
    rows = rng.multivariate_normal(mean, covariance, 100)
    rows[:70][rng.random((70, SIZE)) < 0.3] = np.nan
    family = Target(ppl.factor_analysis(rows, COUNT)).family
    return family, np.r_[mean, loadings.ravel(), noise], rows, mean, covariance


def densities(rows, mean, covariance):
    each = zip(rows, np.isfinite(rows), strict=True)
    return np.array(
        [multivariate_normal.logpdf(x[s], mean[s], covariance[s][:, s]) for x, s in each]
    )


def test_the_densities(case):
    family, parameters, *dense = case
    expected = densities(*dense)
    assert len(family._statistics().scores.ungrouped) == 70
    np.testing.assert_allclose(family.row_log_density().map(parameters, 100)[1], expected, 1e-8)
    np.testing.assert_allclose(family.log_likelihoods(parameters[None]), expected.sum(), 1e-9)


def test_the_gradient(case):
    family, parameters, rows, mean, covariance = case
    in_mean, in_covariance = np.zeros(SIZE), np.zeros((SIZE, SIZE))
    for row, seen in zip(rows, np.isfinite(rows), strict=True):
        precision = np.linalg.inv(covariance[seen][:, seen])
        in_mean[seen] += (slope := precision @ (row - mean)[seen])
        in_covariance[np.ix_(seen, seen)] += (np.outer(slope, slope) - precision) / 2
    in_loadings = 2 * in_covariance @ family.layout.split(parameters)["loadings"]
    found = family.layout.split(family.likelihood(True).map(parameters, len(parameters))[1])
    np.testing.assert_allclose(found["intercept"], in_mean, atol=1e-4)
    np.testing.assert_allclose(found["loadings"], in_loadings, atol=1e-4)
    np.testing.assert_allclose(found["noise_variance"][1:], np.diag(in_covariance)[1:], atol=1e-4)


def test_a_column_given_the_others(case):
    family, parameters, rows, mean, covariance = case
    scores, unit = family._statistics().scores, family._rows.unit[1]
    uniqueness = Uniqueness.of(scores, family._prior())
    scores.read(parameters)
    scores.noise[1] = 1e200
    scores.refresh()
    uniqueness._predict(1)
    seen = uniqueness.counts > 0
    counts, squares = uniqueness.counts[seen], uniqueness.squares[seen] * unit**2
    variances = uniqueness.spreads[seen] * unit**2 + 1
    without = np.where(np.arange(SIZE) == 1, np.nan, rows)
    expected = densities(rows, mean, covariance) - densities(without, mean, covariance)
    found = -(counts * np.log(2 * np.pi * variances) + squares / variances) / 2
    np.testing.assert_allclose(found.sum(), expected.sum(), 1e-7)
