"""Proposals from a Student mixture keep a skewed, bimodal density, however poorly they fit it."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from pplatent._jit.lanes import LANES
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.samplers import mixture_proposal
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, N_STATS, PROPOSALS
from pplatent._mcmc.student_mixture import StudentMixture, fit_mixture
from pplatent._numerics.wrapped import in_python

SIZE = 6000
POOR = StudentMixture.guarded(
    np.array([0.7, 0.3]),
    np.array([[-1.0, 0.5], [1.5, 1.5]]),
    np.array([[[2, 0.5], [0.5, 0.6]], [[1, -0.2], [-0.2, 1.5]]]),
)


def log_density(point, out):
    """x has two modes, and exp(y - x / 2) is Gamma(2)."""
    x, rest = point[0], point[1] - point[0] / 2
    modes = np.logaddexp(math.log(0.3) - (x + 2) ** 2 / 2, math.log(0.7) - (x - 2) ** 2 / 2)
    return modes + 2 * rest - math.exp(rest)


def in_lanes(points, out):
    out[:] = [log_density(point, None) for point in points.reshape(LANES, 2)]
    return 0.0


def moved(mixture, fault=lambda proposer: None, lanes=False):
    """Exact draws after three moves each: the least p-value, and the acceptance rate."""
    rng, totals = np.random.default_rng(0), np.zeros(N_STATS)
    x = rng.normal(rng.choice([-2, 2], SIZE, p=[0.3, 0.7]))
    points = np.c_[x, x / 2 + np.log(rng.gamma(2, size=SIZE))]
    proposer = mixture_proposal._Proposer.of(
        ChainState.of(in_python(log_density), np.arange(2), 2), mixture
    )
    fault(proposer)
    if lanes:
        scratch = np.zeros(2 * LANES), np.zeros(LANES)
        proposer = mixture_proposal._ProposalsInLanes(
            proposer, in_python(in_lanes), *scratch, LANES
        )
    for point in points:
        for _ in range(3):
            proposer.run(rng, point, totals)
    x, y = points.T
    levels = [
        stats.norm.cdf(x[:, None], [-2, 2]) @ [0.3, 0.7],
        stats.gamma.cdf(np.exp(y - x / 2), 2),
    ]
    levels += [np.abs(2 * level - 1) for level in levels]
    worst = min(stats.kstest(level, "uniform").pvalue for level in levels)
    return worst, totals[ACCEPTANCE] / totals[PROPOSALS]


@pytest.mark.parametrize("lanes", [False, True])
def test_a_poor_mixture_is_exact_and_a_fitted_one_is_accepted_more_often(lanes):
    one_mode, rng = Moments(np.array([2.0, 1.7]), np.eye(2)), np.random.default_rng(0)
    fitted = fit_mixture(lambda x: in_python(log_density).map(x, 2)[0], [one_mode], np.ones(1), rng)
    poor, good = moved(POOR, lanes=lanes), moved(fitted, lanes=lanes)
    assert min(poor[0], good[0]) > 1e-3 and 0.2 < poor[1] < good[1]


@pytest.mark.parametrize(
    "fault",
    [
        lambda proposer: np.copyto(proposer.peaks, proposer.shares[::-1]),
        lambda proposer: proposer.poke("power", proposer.power - 3),
    ],
    ids=["other shares", "other tails"],
)
@pytest.mark.parametrize("lanes", [False, True])
def test_it_catches_a_density_that_is_not_the_proposals(fault, lanes):
    assert moved(dataclasses.replace(POOR), fault, lanes)[0] < 1e-3
