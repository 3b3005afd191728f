"""Columns that never meet."""

import numpy as np
import pytest

import pplatent as ppl
from tests.harness.running import UNCHECKED, fit, sample

NEVER = "No row has both of the columns"


def in_two_forms(shared, own=1):
    """Half of the rows lack the first `own` columns, and the others the next."""
    rng, size = np.random.default_rng(0), 2 * own + shared
    table = rng.normal(size=(300, 2)) @ rng.normal(size=(2, size)) + rng.normal(size=(300, size))
    table[::2, :own] = table[1::2, own : 2 * own] = np.nan
    return table


def report_on(model, method="em"):
    return ppl.diagnose(fit(model, method, **UNCHECKED), warn=False)


@pytest.mark.parametrize("method", ["em", "map", "vb"])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_free_covariance_needs_rows_with_both_columns(kind, method):
    report = report_on(ppl.gaussian_mixture(in_two_forms(1), 2, kind), method)
    assert f"{NEVER} 0, 1," in " ".join(report.problems)


def test_draws_show_the_doubt_and_get_a_note():
    result = sample(ppl.gaussian_mixture(in_two_forms(1), 1), draws=50, tune=50)
    report = ppl.diagnose(result, warn=False)
    assert NEVER in " ".join(report.notes) and NEVER not in " ".join(report.problems)


@pytest.mark.parametrize(
    ("count", "shared", "is_determined"), [(1, 0, False), (1, 1, True), (2, 1, False), (2, 2, True)]
)
def test_factors_need_as_many_shared_columns(count, shared, is_determined):
    report = report_on(ppl.factor_analysis(in_two_forms(shared, 4), count), "map")
    assert (NEVER not in " ".join(report.problems)) == is_determined


def test_a_diagonal_mixture_needs_only_a_link_between_the_columns():
    for shared in (0, 1):
        report = report_on(ppl.gaussian_mixture(in_two_forms(shared), 2, "diag"), "map")
        assert (NEVER in " ".join(report.problems)) == (not shared)
