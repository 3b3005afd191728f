"""Draws are divided only where their density has a valley, and bridged without bias."""

import numpy as np
import pytest
from scipy import stats

from pplatent._numerics.bridge import bridge
from pplatent._numerics.valleys import deepest_valley, split_at_valleys


@pytest.mark.parametrize("count", [100, 4000])
def test_a_flat_density_has_no_valley(count):
    rng = np.random.default_rng(0)
    assert sum(deepest_valley(rng.random(count))[0] > 1 for _ in range(1000)) <= 3


def test_one_awkward_mode_is_not_divided():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((4000, 12))
    funnel, tails = z * np.exp(z[:, :1]), z / rng.standard_normal((4000, 1))
    for points in z, np.exp(z), funnel, tails, np.repeat(z[:400], 10, axis=0):
        assert not split_at_valleys(points).any()


def test_modes_of_unlike_size_and_width_in_correlated_noise():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [3000, 900, 100])
    points = rng.standard_normal((4000, 8)) * np.array([1, 0.2, 1.5])[truth, None]
    points[:, :2] += np.array([[0, 0], [7, 0], [0, 14]])[truth]
    found = split_at_valleys(points @ rng.standard_normal((8, 8)))
    assert np.mean(found == truth) > 0.995


def test_a_bridge_and_its_error():
    rng, scores = np.random.default_rng(0), []
    first, second = stats.norm(0, 1), stats.norm(1.5, 0.6)
    for _ in range(200):
        x, y = first.rvs(300, random_state=rng), second.rvs(200, random_state=rng)
        found = bridge(*(2 + second.logpdf(v) - first.logpdf(v) for v in (x, y)))
        error = np.sqrt(found.first.var() / 300 + found.second.var() / 200)
        scores.append((found.log_ratio - 2) / error)
    assert stats.kstest(scores, "norm").pvalue > 0.001
