"""Dynamic factors learn their scales, so many columns do not outweigh few steps."""

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._targets.target import Target
from tests.harness.density import assert_same_density
from tests.harness.running import UNCHECKED, draws_of, fit, sample


def wide(length=60, columns=100):
    rng = np.random.default_rng(0)
    states = rng.standard_normal((length, 2))
    for t in range(1, length):
        states[t] += [0.6, 0.3] * states[t - 1]
    loadings = rng.standard_normal((columns, 2)) * [1.2, 0.5]
    return states @ loadings.T + rng.standard_normal((length, columns))


def variances(result):
    return np.linalg.svdvals(draws_of(result)["loadings"]) ** 2


def test_wide_factors_keep_the_sizes_that_the_likelihood_gives_them():
    model = ppl.dynamic_factor(wide(), 2)
    highest = variances(fit(model, n_init=1))[0]
    drawn = sample(model, draws=150, tune=50, chains=1)
    for result in drawn, fit(model, "map"), ppl.fit(model, "vb", draws=50, n_init=1, **UNCHECKED):
        np.testing.assert_allclose(variances(result).mean(axis=0), highest, rtol=0.2)
    sizes = variances(drawn)[:, 0]
    assert np.corrcoef(sizes[4:], sizes[:-4])[0, 1] < 0.6
    fixed = ppl.dynamic_factor(wide(), 2, priors={"loadings": pm.Normal.dist(0, 2)})
    assert variances(sample(fixed, draws=30, tune=50, chains=1))[:, 1].mean() > 2 * highest[1]


def test_the_prior_changes_with_the_units_alone():
    table, units = wide(30, 4), np.array([1e-6, 1.0, 1e6, 3.0])
    table[::3, 1] = np.nan
    plain, moved = (Target(ppl.dynamic_factor(t, 2)).family for t in (table, table * units + 7))
    sigmas = (family.prior["loadings"]["sigma"] for family in (plain, moved))
    np.testing.assert_allclose(next(sigmas) * units[:, None], next(sigmas), rtol=1e-6)
    assert moved.prior_is_symmetric


@pytest.mark.usefixtures("interpreted")
def test_the_prior_is_the_same_in_the_kernels_and_in_pymc():
    model = ppl.dynamic_factor(wide(8, 3), 1)
    assert_same_density(model, points=1)
