"""The compiled sweep leaves the joint distribution of parameters and data as it is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pplatent._data.table import Table
from pplatent._families.factor.expansion import Expansion
from pplatent._families.factor.rows import Rows
from pplatent._families.factor.uniqueness import Uniqueness
from tests.families.factor import oracle
from tests.harness.geweke import assert_geweke

PATTERNS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1], [1, 1, 1]], bool)
# How often each pattern occurs. A run longer than its observed cells plus one is compressed; its
# rows of zeros then have a Wishart, which is singular if they are fewer than the factors.
TABLES = {
    "few": [4, 0, 0, 0],
    "few with gaps": [2, 2, 1, 1],
    "singular": [5, 4, 4, 0],
    "compressed": [11, 0, 0, 0],
    "compressed with gaps": [7, 7, 1, 1],
}
STEPS = 3000


def simulator(kind, table, symmetric=True):
    return oracle.Factors(kind, np.repeat(PATTERNS, TABLES[table], axis=0), symmetric=symmetric)


def refill(family, table):
    rows = family._rows
    new = Table(table, family.table.columns, None, None)
    rows.values[:] = Rows.shortened(new, rows.centre, rows.unit).values


@pytest.mark.parametrize("overrelax", [0.0, -0.8])
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_geweke(kind, table, overrelax):
    # Each table meets both priors in each model, and under each kind of update.
    truth = simulator(kind, table, symmetric=(kind == "ppca") == (overrelax == 0))
    assert_geweke(truth.model, truth, refill, overrelax=overrelax, steps=STEPS)


def assert_caught(truth, overrelax, factory=None, steps=STEPS):
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(factory or truth.model, truth, refill, overrelax=overrelax, steps=steps)


@pytest.mark.parametrize(
    ("kind", "table"), [("ppca", "few with gaps"), ("factor_analysis", "singular")]
)
def test_it_catches_a_prior_off_by_one_degree_of_freedom(kind, table):
    truth = simulator(kind, table)
    assert_caught(truth, -0.8, partial(truth.model, extra_freedom=1))


@pytest.mark.parametrize(
    ("kind", "table", "symmetric", "overrelax"),
    [("ppca", "few", False, -0.8), ("factor_analysis", "compressed", True, 0.0)],
)
def test_it_catches_a_wrong_jacobian(kind, table, symmetric, overrelax, monkeypatch):
    right = Expansion.of

    def wrong(*arguments, **options):
        expansion = right(*arguments, **options)
        expansion.poke("volume", expansion.volume + 1)
        return expansion

    monkeypatch.setattr(Expansion, "of", wrong)
    assert_caught(simulator(kind, table, symmetric), overrelax)


def learned(kind, table):
    return oracle.Learned(kind, np.repeat(PATTERNS, TABLES[table], axis=0))


@pytest.mark.parametrize(
    ("kind", "table", "overrelax"),
    [
        ("ppca", "few with gaps", -0.8),
        ("factor_analysis", "few with gaps", 0.0),
        ("factor_analysis", "singular", -0.8),
        ("factor_analysis", "compressed", -0.8),
    ],
)
def test_geweke_with_priors_of_the_default_kinds(kind, table, overrelax):
    truth = learned(kind, table)
    assert_geweke(truth.model, truth, refill, overrelax=overrelax, steps=STEPS)


@pytest.mark.parametrize("fault", [{"extra_freedom": 1}, {"wider": 1.4}])
def test_it_catches_other_numbers_in_those(fault):
    truth = learned("factor_analysis", "few with gaps")
    assert_caught(truth, 0.0, partial(truth.model, **fault))


def test_it_catches_a_wrong_power_in_the_draw_of_a_small_noise_variance(monkeypatch):
    right = Uniqueness.of

    def wrong(scores, prior):
        return right(scores, replace(prior, power=prior.power + 1))

    monkeypatch.setattr(Uniqueness, "of", wrong)
    # Few sweeps make this draw, so the fault is slight.
    assert_caught(learned("factor_analysis", "few with gaps"), 0.0, steps=3 * STEPS)


def test_it_catches_one_row_of_zeros_too_many(monkeypatch):
    right = Rows._of

    def wrong(centre, unit, values, constants, starts, counts, source):
        return right(centre, unit, values, constants, starts, counts + (counts > 4), source)

    monkeypatch.setattr(Rows, "_of", wrong)
    assert_caught(simulator("ppca", "compressed with gaps"), -0.8)


def test_it_catches_a_prior_mean_that_is_ignored():
    ignoring = simulator("factor_analysis", "few", symmetric=False)
    ignoring.loadings = 0 * ignoring.loadings[0], ignoring.loadings[1]
    assert_caught(simulator("factor_analysis", "few", symmetric=False), 0.0, ignoring.model)
