"""The compiled sweeps leave the joint distribution of parameters and data as it is."""

from functools import partial

import numpy as np
import pytest

from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.rows import Rows
from tests.families.ica.oracle import Mixed
from tests.harness.geweke import assert_geweke

WHOLE = np.zeros((4, 2), bool)
GAPS = np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]], bool)
STEPS = 4000


def refill(family, table):
    family._rows.values[:] = Rows.of(table, np.ones(len(table)), family._rows.centre).values


def check(truth, factory=None, overrelax=0.0):
    assert_geweke(factory or truth.model, truth, refill, overrelax=overrelax, steps=STEPS)


def assert_caught(*arguments):
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        check(*arguments)


@pytest.mark.parametrize(
    ("names", "symmetric", "overrelax"),
    [
        (["student_t", "bimodal"], True, 0.0),
        (["laplace", "laplace"], False, -0.8),
        (["sech", "quartic"], False, 0.0),
        (["logistic", "flat_top"], True, -0.8),
    ],
    ids=str,
)
def test_without_noise(names, symmetric, overrelax):
    check(Mixed(names, WHOLE, symmetric=symmetric), overrelax=overrelax)


@pytest.mark.parametrize(
    ("names", "symmetric", "overrelax"),
    [(["student_t", "bimodal"], True, -0.8), (["quartic", "quartic"], False, 0.0)],
    ids=str,
)
def test_with_noise_and_gaps(names, symmetric, overrelax):
    check(Mixed(names, GAPS, True, symmetric), overrelax=overrelax)


@pytest.mark.usefixtures("unenumerated")
def test_with_too_many_states_to_enumerate():
    check(Mixed(["sech", "flat_top"], GAPS, noise=True))


@pytest.mark.parametrize("noise", [False, True])
def test_it_catches_a_wrong_jacobian(noise, monkeypatch):
    right = ICAFamily._group_moves

    def wrong(*arguments):
        moves = right(*arguments)
        moves.poke("total_weight", moves.total_weight + 1)
        return moves

    monkeypatch.setattr(ICAFamily, "_group_moves", wrong)
    assert_caught(Mixed(["sech", "bimodal"], GAPS if noise else WHOLE, noise))


def test_it_catches_a_neighbouring_density():
    assert_caught(Mixed(["laplace"] * 2, WHOLE), Mixed(["sech"] * 2, WHOLE).model)


def test_it_catches_a_prior_off_by_one_degree_of_freedom():
    truth = Mixed(["sech", "bimodal"], GAPS, noise=True)
    assert_caught(truth, partial(truth.model, extra_freedom=1))
