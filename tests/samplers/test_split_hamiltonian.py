"""Split Hamiltonian moves keep a skewed density, about a Gaussian that fits it poorly."""

import numpy as np
import pytest
from scipy import stats

from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.samplers.split_hamiltonian import SplitHamiltonian
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, N_STATS, PROPOSALS
from pplatent._numerics.wrapped import in_python

SIZE = 6000


def log_density(point, gradient):
    """x is standard normal, and exp(y - x / 2) is Gamma(2)."""
    x, rest = point[0], min(point[1] - point[0] / 2, 100)
    slope = 2 - np.exp(rest)
    gradient[:] = -x - slope / 2, slope
    return -(x**2) / 2 + 2 * rest - np.exp(rest)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_exact_draws_stay_exact(n_steps):
    rng, totals = np.random.default_rng(0), np.zeros(N_STATS)
    x = rng.normal(size=SIZE)
    points = np.c_[x, x / 2 + np.log(rng.gamma(2, size=SIZE))]
    poor = Gaussian.of(np.array([0.5, 0.0]), np.array([[1.3, 0.0], [0.2, 0.8]]))
    move = SplitHamiltonian(
        ChainState.of(in_python(log_density), np.arange(2), 2), poor, n_steps, 1
    )
    for point in points:
        for _ in range(3):
            move.apply(rng, point, totals)
    x, y = points.T
    levels = [stats.norm.cdf(x), stats.gamma.cdf(np.exp(y - x / 2), 2)]
    levels += [np.abs(2 * level - 1) for level in levels]
    assert min(stats.kstest(level, "uniform").pvalue for level in levels) > 1e-3
    assert 0.2 < totals[ACCEPTANCE] / totals[PROPOSALS] < 0.95


@pytest.mark.parametrize("size", [5, 16, 37])
def test_products_with_the_root_are_numpys(size):
    rng, out = np.random.default_rng(size), np.empty(size)
    root, vector = np.tril(rng.normal(size=(size, size))), rng.normal(size=size)
    gaussian = Gaussian.of(np.zeros(size), root)
    gaussian.colour(vector, out)
    np.testing.assert_allclose(out, root @ vector, atol=1e-12)
    gaussian.whiten_gradient(vector, out)
    np.testing.assert_allclose(out, root.T @ vector, atol=1e-12)


def test_the_regression_finds_a_gaussian_from_poor_draws_and_refuses_a_rough_density():
    rng = np.random.default_rng(0)
    mean, root, draws = rng.normal(size=3), np.tri(3), rng.normal(size=(50, 3))
    first = Moments(np.ones(3), 2 * np.eye(3))
    found = first.regressed(draws, (mean - draws) @ np.linalg.inv(root @ root.T))
    np.testing.assert_allclose(np.c_[found.mean, found.root], np.c_[mean, root], atol=1e-9)
    assert first.regressed(draws, 2 * np.sin(9 * draws) - draws) is None
