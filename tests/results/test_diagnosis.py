"""Each finding of `diagnose`, on draws that have the fault and on draws that do not."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from tests.families.mixture import oracle
from tests.harness.running import QUIET, fit, sample

pytestmark = pytest.mark.filterwarnings("error")

DIMS = ("chain", "draw")


def noise(seed=0):
    return np.random.default_rng(seed).standard_normal((4, 1000))


def tree(values, **stats):
    coords = {"chain": range(len(values)), "draw": range(values.shape[1])}
    groups = {"posterior": {"mu": values}, "sample_stats": stats}
    return xr.DataTree.from_dict(
        {
            name: xr.Dataset({key: (DIMS, array) for key, array in group.items()}, coords)
            for name, group in groups.items()
        }
    )


def problems(result):
    """Their text, after checking that each one warns."""
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        report = ppl.diagnose(result)
    assert [str(warning.message) for warning in caught] == report.problems and not report.ok
    assert caught[0].filename == __file__
    return " ".join(report.problems)


def test_independent_draws_are_healthy():
    report = ppl.diagnose(tree(noise(), lp=noise(1), diverging=noise() > 9))
    assert report.ok and str(report).startswith("No problems found.")


def test_chains_that_disagree():
    assert "R-hat is 1.0" in problems(tree(noise() + np.array([[0], [0], [0], [0.6]])))


def test_too_few_effective_draws():
    found = problems(tree(np.repeat(noise()[:, :40], 25, axis=1)))
    assert "bulk ESS" in found and "tail ESS" in found


def test_sticky_tails_alone():
    values = noise()
    values[:, 225:275] = values[:, 725:775] = 3 + np.abs(values[:, :50])
    assert "tail ESS" in problems(tree(values))


def test_divergences():
    diverging = np.arange(4000).reshape(4, -1) < 3
    assert "3 of 4000 draws followed a divergence" in problems(tree(noise(), diverging=diverging))


def test_a_chain_stuck_in_a_worse_mode():
    lp = noise(1) - np.array([[0], [0], [8], [0]])
    assert "Chain 2 is stuck" in problems(tree(noise(), lp=lp))


@pytest.mark.parametrize(
    ("values", "text"),
    [(np.ones((4, 50)), "never moved"), (noise()[:, :3], "too few"), (noise() * np.nan, "NaN")],
)
def test_draws_that_cannot_be_judged(values, text):
    assert text in problems(tree(values))


def test_chains_frozen_at_different_points():
    result = tree(noise())
    result["posterior/frozen"] = xr.DataArray(np.arange(4.0)[:, None] + 0 * noise(), dims=DIMS)
    assert "frozen" in problems(result)


def test_constants_are_left_out():
    result = tree(noise())
    matrices = noise()[..., None, None] * np.eye(2)
    result["posterior/diagonal"] = xr.DataArray(matrices, dims=(*DIMS, "row", "column"))
    assert ppl.diagnose(result) == ppl.diagnose(tree(noise()))


def test_one_chain_gets_a_note():
    assert "one chain" in ppl.diagnose(tree(noise().reshape(1, -1))).notes[0]


def test_sample_diagnoses_by_default(penguins_model):
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        result = ppl.sample(penguins_model, "gibbs", draws=20, **QUIET)
    assert any("ESS" in str(warning.message) for warning in caught)
    assert result["diagnostics"].attrs["ok"] == 0


def test_an_empty_component():
    result = sample(ppl.gaussian_mixture(oracle.clusters(200, 6, gap=9), 3), "gibbs")
    assert "is empty" in problems(result) and "n_components=2" in problems(result)


def three_clusters(last_gap):
    """Two components must merge the middle cluster with one neighbour or the other."""
    shape = np.random.default_rng(0).standard_normal(40)
    rows = np.r_[shape - 20, shape[:20], -shape[:20], last_gap - shape]
    priors = {"covariances": pm.InverseGamma.dist(2, 2)}
    return ppl.gaussian_mixture(rows, 2, "diag", priors=priors)


def test_a_rival_mode_of_equal_mass_is_a_problem_unless_it_is_visited():
    assert "rival mode, with an estimated 50%" in problems(sample(three_clusters(20), "nuts"))
    result = ppl.sample(three_clusters(20), **QUIET)
    assert ppl.diagnose(result).ok
    np.testing.assert_allclose(ppl.modes(result)["mass"], 0.5, atol=0.05)


def test_a_slight_rival_mode_is_a_note():
    report = ppl.diagnose(ppl.sample(three_clusters(22.5), **QUIET))
    assert report.ok and any("rival mode" in text for text in report.notes)


def test_rows_left_out_are_noted(penguins_result):
    assert any(text.startswith("2 rows are") for text in ppl.diagnose(penguins_result).notes)


def test_unequal_columns_are_noted_where_one_scale_serves_all():
    table = oracle.clusters() * [1, 1, 100]
    assert (
        "widest decides" in ppl.diagnose(fit(ppl.gaussian_mixture(table, 2, "spherical"))).notes[-1]
    )
    assert "widest decides" in ppl.kmeans(table, 2, **QUIET).attrs["notes"]
    assert "widest" not in str(ppl.diagnose(fit(ppl.gaussian_mixture(table, 2, "diag"))))


@pytest.mark.parametrize(("first", "step", "noticed"), [(0, 1, 1), (1, 1, 1), (1, 2, 0), (7, 1, 0)])
def test_a_column_of_row_numbers_is_a_problem(first, step, noticed):
    table = ppl.datasets.holzinger().assign(id=first + step * np.arange(301))
    result = ppl.fit(ppl.factor_analysis(table, 1), compute_convergence_checks=False)
    problems = ppl.diagnose(result, warn=False).problems
    assert sum("'id' only numbers the rows" in text for text in problems) == noticed
