"""Sixteen parameter vectors at once give what the filter, which is tested densely, gives."""

import itertools

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from pplatent._families.statespace.fitting import starting_points
from pplatent._jit.lanes import LANES
from pplatent._numerics.callbacks import Function
from pplatent._targets.target import Target

RNG = np.random.default_rng(0)
WALK = 1e3 + RNG.normal(size=420).cumsum() + np.sin(np.arange(420) * np.pi / 2)
GAPPY = np.where((RNG.random(60) < 0.2) | (np.arange(60) % 4 == 2), np.nan, WALK[:60])
# One regressor is unknown where the cell is, and the other says nothing until late.
EXOG = pd.DataFrame({"a": RNG.normal(size=60) + 0 * GAPPY, "late": np.arange(60.0) // 45})
CASES = {
    "long level": lambda: ppl.structural(WALK),
    "a month never seen": lambda: ppl.structural(GAPPY, "slope", 4),
    "two series": lambda: ppl.structural([WALK[:30], WALK[50:65]], "smooth", {4.5: 2}),
    "every part": lambda: ppl.structural(
        GAPPY, "damped", {7: 2}, EXOG, cycle=True, arma=(2, 1), drifting=["a"]
    ),
    "late drift": lambda: ppl.structural(GAPPY, exog=EXOG, drifting=["late"]),
    "no noise": lambda: ppl.structural(WALK[:50], "constant", arma=(1, 1), noise=None),
}


def starts(family):
    points = starting_points(family.scales, np.random.default_rng(1), False)
    return np.array(list(itertools.islice(points, LANES)))


def in_lanes(family, points):
    return family.likelihood_in_lanes().map(points.ravel(), LANES)[1]


@pytest.mark.parametrize("case", CASES)
def test_each_lane_has_the_filters_likelihood_without_its_help(case, monkeypatch):
    family = Target(CASES[case]()).family
    points = starts(family)
    expected = family.likelihood(False).map(points, 0)[0]
    refusing = Target(ppl.structural(WALK[:9])).family.engine.filtering()
    refusing.owner.binding.weights[:] = -1.0
    monkeypatch.setattr(type(family.engine), "filtering", lambda _: refusing)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(in_lanes(family, points), expected, rtol=1e-10)


def test_a_lane_that_is_invalid_or_loses_digits_spoils_no_other():
    family = Target(ppl.structural(WALK[:50], "slope", arma=(1, 0))).family
    points, at = starts(family), family.layout.slices
    points[0, at["ar"]], points[1, at["ar"]], points[2, at["obs_variance"]] = 1.1, 1 - 1e-10, np.nan
    expected = family.likelihood(False).map(points, 0)[0]
    assert expected[0] == expected[2] == -np.inf < expected[1]
    np.testing.assert_allclose(in_lanes(family, points), expected, rtol=1e-10)


def test_the_density_of_many_positions_is_that_of_each():
    space = Target(CASES["every part"]()).space
    positions = RNG.normal(size=(7 * LANES + 3, space.layout.size))
    assert isinstance(space.density_in_lanes(), Function)
    expected = space.density(False).map(positions, 0)[0]
    np.testing.assert_allclose(space.log_density(positions), expected, rtol=1e-10)


def test_a_learned_transition_of_wide_states_has_no_lanes():
    model = ppl.state_space(WALK, transition=[[np.nan]], emission=[[1.0]], initial_cov=[[1e6]])
    assert Target(model).family.likelihood_in_lanes() is None
