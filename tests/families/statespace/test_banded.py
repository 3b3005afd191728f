"""Dynamic factors through their path's precision, against dense conditioning and the filter."""

import numpy as np
import pytest
from scipy import linalg, stats

import pplatent as ppl
from pplatent._families.statespace.banded import Banded
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.likelihood import Smoothing
from pplatent._numerics.callbacks import Function
from pplatent._targets.target import Target
from tests.families.statespace import oracle

LENGTHS, COLUMNS = (19, 1, 6), 7


def drawn(count, least_noise=1.0):
    """A family of three series with gaps and a regressor, its parameters, and each dense answer."""
    rng = np.random.default_rng(count)
    system = oracle.random_system(rng, count, COLUMNS)
    transition = system["transition"] * 0.95 / abs(np.linalg.eigvals(system["transition"])).max()
    system["obs_cov"][0, 0] *= least_noise
    start = linalg.solve_discrete_lyapunov(transition, np.eye(count))
    system |= {"transition": transition, "state_cov": np.eye(count)}
    system |= {"initial_mean": np.zeros(count), "initial_cov": start}
    tables = [oracle.simulate(system, length, rng, 0.2) for length in LENGTHS]
    tables[0][4] = np.nan
    exog, slopes = [rng.normal(size=(n, 1)) for n in LENGTHS], rng.normal(size=(COLUMNS, 1))
    shifted = [table + own @ slopes.T for table, own in zip(tables, exog)]
    family = Target(ppl.dynamic_factor(shifted, count, exog=exog)).family
    values = {"loadings": system["emission"], "noise_variance": np.diag(system["obs_cov"])}
    return family, family.layout.join(system | values | {"coefficients": slopes}), system, tables


def banded(family):
    return Banded.of(family.engine.binding(), family.engine._columns)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("least_noise", "is_accurate"), [(1, True), (2e-5, True), (1e-9, False)])
def test_the_likelihood_its_gradient_and_the_steps_left_out(count, least_noise, is_accurate):
    family, parameters, system, tables = drawn(count, least_noise)
    assert banded(family).is_accurate(parameters) == is_accurate
    engine, dense = family.engine, sum(oracle.condition(system, t).log_likelihood for t in tables)
    value, gradient = family.likelihood(True).map(parameters, len(parameters))
    np.testing.assert_allclose([value, family.log_likelihood(parameters)], dense, rtol=1e-10)
    expected = Function.bind(Smoothing.run, engine.smoothing()).map(parameters, len(parameters))[1]
    # A variance's slope matters in its logarithm.
    at = family.layout.slices["noise_variance"]
    gradient[at], expected[at] = gradient[at] * parameters[at], expected[at] * parameters[at]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)

    found = engine.left_out(Function.bind(LeavingOut.run, engine.leaving_out()))
    found, expected = found.map(parameters, sum(LENGTHS))[1], []
    for table in tables:
        whole = oracle.condition(system, table).log_likelihood
        for step in np.eye(len(table), dtype=bool):
            others = np.where(step[:, None], np.nan, table)
            expected.append(whole - oracle.condition(system, others).log_likelihood)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("size", [3.0, 30.0, 100.0])
def test_factors_that_lag_each_other_have_one_likelihood_in_every_rotation(size):
    rng = np.random.default_rng(0)
    transition = size * np.eye(3, k=-1) + np.diag([0.6, 0, 0])
    loadings = rng.normal(size=(COLUMNS, 3)) / size ** np.arange(3)
    family = Target(ppl.dynamic_factor(rng.normal(size=(150, COLUMNS)), 3)).family
    rest, found = {"intercept": np.zeros(COLUMNS), "noise_variance": np.ones(COLUMNS)}, []
    for turn in np.eye(3), stats.ortho_group.rvs(3, random_state=rng):
        turned = {"transition": turn @ transition @ turn.T, "loadings": loadings @ turn.T}
        found.append(family.log_likelihood(family.layout.join(rest | turned)))
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.parametrize("count", [1, 3])
def test_paths_are_drawn_from_their_conditional(count):
    family, parameters, system, tables = drawn(count)
    own, rng = banded(family), np.random.default_rng(0)
    assert own.is_accurate(parameters)
    own.eliminate()
    paths = np.empty((5000, sum(LENGTHS), count))
    for path in paths:
        own.draw(rng, path)

    def p_value(system):
        dense = [oracle.condition(system, table) for table in tables]
        root = np.linalg.cholesky(linalg.block_diag(*(one.path_cov for one in dense)))
        gaps = paths - np.concatenate([one.means for one in dense])
        white = np.linalg.solve(root, gaps.reshape(len(paths), -1).T)
        return stats.kstest((white**2).sum(axis=0), "chi2", (len(white),)).pvalue

    assert p_value(system) > 1e-3 > p_value(system | {"transition": 0.3 * system["transition"]})
