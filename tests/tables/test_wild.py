"""Wild cells and codes are named; long tails, clusters and ties are not blamed."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._data import wild
from pplatent._data.reading import read_table
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, fit, sample


def problems(data, row_weights=None):
    return [f.text for f in wild.wild_findings(read_table(data, row_weights)) if f.is_problem]


def spoiled(table, rows, column, value):
    table = table.astype(float)
    table.loc[rows, column] = value
    return table


TESTS = spoiled(ppl.datasets.holzinger(), 5, "x4", 99)


@pytest.mark.parametrize(
    "run",
    [
        lambda: sample(ppl.factor_analysis(TESTS, 3), draws=20, tune=20),
        lambda: fit(ppl.ppca(TESTS, 3), "vb", **UNCHECKED),
        lambda: fit(ppl.gaussian_mixture(TESTS, 2), "map", **UNCHECKED),
        lambda: fit(ppl.ica(TESTS, 2), **UNCHECKED),
    ],
    ids=["factor_analysis", "ppca", "mixture", "ica"],
)
def test_every_family_names_the_cell(run):
    found = ppl.diagnose(run(), warn=False).problems
    assert sum(text.startswith("Row 5 of column 'x4' holds 99,") for text in found) == 1


GROSS = {
    "code": ([5], 999_999_999),
    "fill value": ([5], 9.97e36),
    "many copies": (range(5, 60), 1e20),
    "many values": (range(5, 12), 1e12 + np.arange(7)),
    "two kinds": ([5, 6, 7, 8], [-99, -99, -99, 1e20]),
}


@pytest.mark.parametrize("kind", GROSS)
def test_gross_cells_are_left_out_of_the_scales(kind):
    table = read_table(spoiled(ppl.datasets.holzinger(), GROSS[kind][0], "x4", GROSS[kind][1]))
    expected = np.where(table.values > 1e6, np.nan, table.values)
    np.testing.assert_array_equal(wild.without_gross_cells(table).values, expected)
    assert len(wild.gross_findings(table)) == 1


def test_long_tails_and_far_clusters_are_not_gross():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=2000) + 1e6 * (np.arange(2000) < 200)
    rare = np.arange(2000) == 0
    table = read_table(np.c_[rng.standard_cauchy((2000, 10)), clusters, rare, rare + ~rare * 1e9])
    assert wild.without_gross_cells(table) is table and not wild.gross_findings(table)


@pytest.mark.parametrize(
    ("factory", "centre"),
    [
        (lambda table: ppl.mixture(table, 1, "student_t"), "means"),
        (lambda table: ppl.hidden_markov(table, 1, "student_t"), "means"),
        (lambda table: ppl.factor_analysis(table, 1, likelihood="student_t"), "intercept"),
        (
            lambda table: ppl.structural(table["x4"], "constant", arma=(1, 0), noise="student_t"),
            "intercept",
        ),
    ],
    ids=["mixture", "hidden_markov", "factor_analysis", "structural"],
)
def test_students_t_names_a_gross_cell_and_keeps_its_centre(factory, centre):
    clean = ppl.datasets.holzinger()[["x4", "x5", "x6"]]
    result = sample(factory(spoiled(clean, 5, "x4", 1e12)), draws=100, tune=200, chains=1)
    found = ppl.diagnose(result, warn=False).problems
    assert sum(text.startswith("Row 5 of column 'x4' holds 1e+12,") for text in found) == 1
    first = result["posterior"][centre].mean(("chain", "draw")).values.flat[0]
    assert first == pytest.approx(clean["x4"].median(), abs=0.3)


def test_a_fit_without_the_rows_leaves_out_a_gross_cell_too():
    table = spoiled(ppl.datasets.holzinger(), 5, "x4", 1e12).to_numpy()
    held, absent = (
        fit(ppl.mixture(rows, 1, "student_t"), "map", **UNCHECKED)
        for rows in (table, da.from_array(table, chunks=(100, 9)))
    )
    np.testing.assert_allclose(absent["posterior"]["means"], held["posterior"]["means"], atol=0.01)
    assert "Column 3 holds 1e+12," in " ".join(ppl.diagnose(absent, warn=False).problems)
    assert np.isfinite(ppl.log_density(absent, table[:9], progressbar=False)).all()


def test_a_fit_without_the_rows_names_the_column_and_the_value():
    result = fit(ppl.ppca(da.from_array(TESTS.to_numpy(), chunks=(100, 9)), 2), **UNCHECKED)
    assert "Column 3 holds 99," in " ".join(ppl.diagnose(result, warn=False).problems)


def test_the_figures_are_those_of_the_column_without_the_cell():
    (text,), rest = problems(TESTS), TESTS["x4"].drop(5)
    distance, widening = map(float, re.search(r"lies (\S+) sds.* by (\S+)\. ", text).groups())
    assert distance == pytest.approx((99 - rest.mean()) / rest.std(ddof=0), rel=5e-3)
    assert widening == pytest.approx(TESTS["x4"].std(ddof=0) / rest.std(ddof=0), rel=5e-3)


def test_a_wild_row_is_reported_once():
    (text,) = problems(spoiled(TESTS, 5, "x9", 60))
    assert text.startswith("Row 5 of column 'x4'") and "Column 'x9' is far out there too" in text


def test_wild_cells_do_not_mask_each_other():
    (text,) = problems(spoiled(TESTS, [7, 9], "x4", [87, -70]))
    assert "holds -70 or 87 or 99 in 3 rows (5, 7, 9)" in text


@pytest.mark.parametrize(("code", "every"), [(-99, 50), (-99, 2), (999, 10), (9, 10), (-9, 25)])
def test_a_code_is_named_however_common(code, every):
    items = ppl.datasets.bfi().iloc[:500, :5]
    (text,) = problems(spoiled(items, items.index[::every], "A2", code))
    assert f"Column 'A2' holds {code} in {500 // every} rows" in text and "missing value" in text


def test_a_code_is_named_where_it_is_not_far_out():
    birds = ppl.datasets.penguins().drop(columns="species")
    (text,) = problems(spoiled(birds, birds.index[::8], birds.columns[-1], -99))
    assert "holds -99 in 43 rows" in text


def test_a_cell_that_is_wild_only_beside_its_row():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 1)) + 0.1 * rng.normal(size=(200, 4))
    row = table[:, 2].argmax()
    table[row, 2] *= -1
    (text,) = problems(table)
    assert text.startswith(f"Row {row} of column 2 ")
    design = np.column_stack([np.ones(200), table[:, [0, 1, 3]]])
    others = np.arange(200) != row
    errors = table[:, 2] - design @ np.linalg.lstsq(design[others], table[others, 2])[0]
    assert f"lies {abs(errors[row]) / errors[others].std():.3g} sds from what the row's" in text


def test_a_cell_that_changes_little_is_no_problem():
    long = np.random.default_rng(0).normal(size=(50_000, 2))
    long[3, 1] = 40
    (finding,) = wild.wild_findings(read_table(long))
    assert not finding.is_problem and finding.text.startswith("Row 3 of column 1 holds 40,")
    assert not problems(TESTS, TESTS.index != 5)


def test_ordinary_tables_have_no_problem():
    rng, sets = np.random.default_rng(0), ppl.datasets
    bundled = sets.bfi, sets.faithful, sets.galaxies, sets.holzinger, sets.macro, sets.sounds
    clusters = rng.normal(size=(200, 2)) + 1000 * (np.arange(200) < 15)[:, None]
    rare = pd.DataFrame(rng.normal(size=(300, 3))).assign(rare=np.arange(300) == 4)
    for table in (*(load() for load in bundled), clusters, rare, rng.poisson(0.2, (300, 3))):
        assert not problems(table)


def test_a_long_tail_is_seldom_blamed():
    """Under Pareto's law the test has its stated size, however far the largest value lies."""

    def check():
        tails = stats.pareto(0.7).rvs((400, 150), random_state=0)
        tails *= np.random.default_rng(0).choice([-1, 1], tails.shape)
        ordered = np.take_along_axis(tails, np.abs(tails).argsort(), 1)
        chances = [wild.gap_chance(row[-1:], np.sort(row[:-1])) for row in ordered]
        assert stats.kstest(chances, "uniform").pvalue > 1e-3

    check()
    with planted(wild.gap_chance, "(first + 1 + np.arange(count))", "2"):
        check()
    skewed = np.exp(1.5 * np.random.default_rng(0).normal(size=(100, 200)))
    assert sum(bool(problems(column)) for column in skewed) <= 8


def test_a_narrow_column_counts_little_where_one_scale_serves_all():
    table = spoiled(ppl.datasets.holzinger(), 5, "x4", 99).eval("x4 = x4 / 200")
    for factory, is_named in ((ppl.factor_analysis, True), (ppl.ppca, False)):
        found = ppl.diagnose(fit(factory(table, 2), **UNCHECKED), warn=False).problems
        assert any("Row 5" in text for text in found) == is_named
