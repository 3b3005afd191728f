"""A few gradients move a Gaussian of the right shape onto its target."""

import numpy as np
import pytest

from pplatent._mcmc.moments import Moments

SIZE = 200


@pytest.fixture
def anchor():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(SIZE, 2 * SIZE))
    return Moments(rng.normal(size=SIZE), np.linalg.cholesky(factors @ factors.T))


def fitted(anchor, mean, root):
    draws = mean + np.random.default_rng(1).normal(size=(25, SIZE)) @ root.T
    return anchor.recentred(draws, np.linalg.solve(root @ root.T, (mean - draws).T).T)


def test_it_finds_the_mean_and_the_scale(anchor):
    found = fitted(anchor, anchor.mean + 3, 1.2 * anchor.root)
    np.testing.assert_allclose(found.mean, anchor.mean + 3, rtol=1e-8)
    np.testing.assert_allclose(found.root, 1.2 * anchor.root, rtol=1e-8)


def test_it_refuses_another_shape(anchor):
    assert fitted(anchor, anchor.mean, anchor.root * np.linspace(0.6, 1.6, SIZE)) is None
