"""The compiled sweep leaves the joint distribution of parameters and data as it is."""

import dataclasses
from collections import defaultdict
from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

from pplatent._blocks.priors.patterns import Covariance
from pplatent._blocks.updates import draw_variance
from pplatent._families.statespace import basis_moves
from pplatent._families.statespace.basis_moves import SHEAR, STRETCH, STRETCH_ALL, TURN
from pplatent._families.statespace.shift import Shift
from pplatent._mcmc.stats import N_STATS
from pplatent._targets.target import Target
from tests.families.statespace import generative, oracle
from tests.families.statespace.generative import BESIDE_A_LEVEL, STATIONARY
from tests.harness.geweke import assert_geweke

# A wrong power of the scaled case's stretch shifts its statistics least, so it needs more steps.
STEPS = defaultdict(lambda: 4000, scaled=12_000)
CASES = (
    generative.CASES | STATIONARY | {"beside a level": BESIDE_A_LEVEL, "scaled": generative.SCALED}
)


def refill(family, table):
    family.engine.series.values[:] = table
    if (columns := family.engine._columns) is not None:
        columns.cells[:, : len(table)] = np.nan_to_num(np.asarray(table).T)


@pytest.mark.parametrize(
    ("case", "overrelax"), [*((c, 0.0) for c in CASES), ("full", -0.8), ("one factor", -0.8)]
)
def test_geweke(case, overrelax):
    assert_geweke(CASES[case].model, CASES[case], refill, overrelax=overrelax, steps=STEPS[case])


@pytest.mark.parametrize(
    ("case", "kinds", "reflects", "by_likelihood"),
    [
        ("full", {TURN, STRETCH, SHEAR}, True, True),
        ("diag", {TURN, STRETCH}, True, False),
        ("spherical", {TURN, STRETCH_ALL}, False, False),
        ("leaning factors", {TURN, STRETCH, SHEAR}, True, False),
        ("one factor", {STRETCH}, False, False),
        ("separate", {STRETCH}, False, False),
        ("known decay", {TURN, STRETCH, SHEAR}, False, False),
    ],
)
def test_the_cases_reach_every_move_of_the_basis(case, kinds, reflects, by_likelihood):
    family = Target(CASES[case].model(CASES[case].table())).family
    menu = basis_moves.choose(family.symmetry, family.prior_is_symmetric)
    assert set(menu.kinds) == kinds
    assert (len(menu.reflections) > 0, menu.by_likelihood) == (reflects, by_likelihood)


def assert_caught(case, **priors):
    truth = CASES[case]
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(partial(truth.model, priors=priors), truth, refill, steps=STEPS[case])


def test_it_catches_a_variance_off_by_one_degree_of_freedom():
    assert_caught("season and regressors", state_cov=pm.Gamma.dist(1.0, 0.5))


def test_it_catches_a_prior_mean_that_is_ignored():
    assert_caught("learned start", initial_mean=pm.Normal.dist(0.0, 1.0))


def test_it_catches_correlations_without_their_jacobian(monkeypatch):
    monkeypatch.setattr(Covariance, "variance_powers", property(lambda c: np.zeros(len(c.fixed))))
    assert_caught("blocks of noise")


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("full", lambda menu: menu._replace(power=menu.power + 1)),
        ("diag", lambda menu: menu._replace(power=menu.power - 1)),
        ("spherical", lambda menu: menu._replace(power=menu.power + 1)),
        ("scaled", lambda menu: menu._replace(power=menu.power + 1)),
        ("full", lambda menu: menu._replace(by_likelihood=False)),
    ],
)
def test_it_catches_a_wrong_move_of_the_basis(case, fault, monkeypatch):
    right = basis_moves.choose
    monkeypatch.setattr(basis_moves, "choose", lambda *given: fault(right(*given)))
    assert_caught(case)


def test_it_catches_a_shift_that_ignores_the_intercepts_prior(monkeypatch):
    right = Shift.of

    def wrong(binding, smoother, prior, places):
        return right(
            binding, smoother, dataclasses.replace(prior, precision=0 * prior.precision), places
        )

    monkeypatch.setattr(Shift, "of", wrong)
    assert_caught("one factor")


@pytest.mark.parametrize("case", ["full", "leaning factors"])
def test_the_shift_is_drawn_from_its_conditional(case):
    """Sharper than Geweke's test: the path's dense prior and the intercept's, as a regression."""
    truth, rng = CASES[case], np.random.default_rng(0)
    family, draw = Target(truth.model(truth.table())).family, truth.parameters(rng, 1)
    path, rows = rng.normal(size=(sum(truth.lengths), 2)), []
    for _, steps, system in truth.each_series(draw):
        count = path[steps].size
        mean, cov = oracle.joint(system, count // 2)
        sides = np.c_[np.tile(np.eye(2), (count // 2, 1)), mean[:count] - path[steps].ravel()]
        rows.append(np.linalg.solve(np.linalg.cholesky(cov[:count, :count]), sides))
    tape, places = family.engine.smoothing(states=True), family.layout.indices(["intercept"])
    shift, shifts = (
        Shift.of(tape.binding, tape.smoother, family._prior(), places),
        np.empty((5000, 2)),
    )
    for out in shifts:
        parameters, tape.smoother.means[:, :2] = family.layout.join(draw, (1,))[0], path
        shift.run(rng, parameters, np.zeros(N_STATS))
        out[:] = tape.smoother.means[-1, :2] - path[-1]
    np.testing.assert_allclose(parameters[places], draw["intercept"][0] - system["emission"] @ out)

    def p_value(prior_mean):
        both = np.vstack([*rows, np.c_[system["emission"], draw["intercept"][0] - prior_mean]])
        triangle = np.linalg.qr(both, "r")[:2]
        white = shifts @ triangle[:, :2].T - triangle[:, 2]
        return stats.kstest(np.c_[white, white.sum(axis=1) / 2**0.5], "norm").pvalue.min()

    assert p_value(0.5) > 1e-3 > p_value(0.0)


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("one factor", lambda transitions, noises: (0 * transitions, noises)),
        ("cycle", lambda transitions, noises: (transitions, np.diag([1.0, 0]))),
        ("triangular", lambda transitions, noises: (transitions, np.eye(2))),
    ],
)
def test_it_tells_a_stationary_start_from_one_that_ignores_a_parameter(case, fault, monkeypatch):
    right = generative.stationary_cov
    monkeypatch.setattr(generative, "stationary_cov", lambda *given: right(*fault(*given)))
    assert_caught(case)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        (50, 40, 0.5),
        (0, 1e-200, 0.5),
        (0, 3, 2),
        (-2.5, 1e-300, 1),
        (0.5, 1e-9, 1e-9),
        (2, 1e6, 50),
    ],
)
def test_variances_are_drawn_from_their_conditional(a, b, c):
    rng = np.random.default_rng(0)
    logs = np.log([draw_variance(rng, float(a), float(b), float(c)) for _ in range(20_000)])
    grid = np.linspace(logs.min() - logs.std(), logs.max() + logs.std(), 20_000)

    def p_value(a):
        heights = -a * grid - b * np.exp(-grid) - c * np.exp(grid)
        cdf = integrate.cumulative_trapezoid(np.exp(heights - heights.max()), initial=0)
        return stats.kstest(np.interp(logs, grid, cdf / cdf[-1]), "uniform").pvalue

    assert p_value(a) > 1e-3 > p_value(a + 0.1 / logs.std())
