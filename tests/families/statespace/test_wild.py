"""Wild cells, codes and jumps in a series are named; sound series and long tails are no problem."""

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from tests.harness.running import UNCHECKED, fit, sample

FLOW = ppl.datasets.nile().squeeze().astype(float)
GROWTH = ppl.datasets.macro().iloc[:, :4]


def named(model, run=lambda model: fit(model, **UNCHECKED)):
    report = ppl.diagnose(run(model), warn=False)
    return [[text for text in own if "sds from" in text] for own in (report.problems, report.notes)]


def put(table, at, value):
    table = table.copy()
    table.iloc[at] = value
    return table


def walk(length, noise, seed=0):
    rng = np.random.default_rng(seed)
    return pd.Series(np.cumsum(rng.normal(0, 0.1, length)) + noise(rng, length), name="a")


def gaussian(rng, size):
    return rng.normal(size=size)


SEASONAL = walk(96, gaussian) + np.tile([9, -3, -8, 2], 24)
CASES = {
    "Row 1921 of column 'volume' holds 2800": lambda: ppl.structural(put(FLOW, 50, 2800)),
    "Row 1871 of column 'volume'": lambda: ppl.structural(put(FLOW, 0, 3100)),
    "Row 1970 of column 'volume'": lambda: ppl.structural(put(FLOW, -1, 2800)),
    "Row 1901 of column 'volume' holds -99": lambda: ppl.structural(put(FLOW, 30, -99)),
    "holds -99 in 12 rows (1901, 1902": lambda: ppl.structural(put(FLOW, slice(30, 42), -99)),
    "holds 9999 in 3 rows (1876, 1901, 1902)": lambda: ppl.structural(put(FLOW, [5, 30, 31], 9999)),
    "At row 1921, column 'volume' jumps": lambda: ppl.structural(FLOW + 2000 * (FLOW.index > 1920)),
    "Row 1941 (series 1)": lambda: ppl.structural([FLOW.iloc[:50], put(FLOW, 70, 4000).iloc[50:]]),
    "Row 2 of column 'a'": lambda: ppl.structural(put(SEASONAL, 2, 9), "slope", 4),
    "At row 40, column 'a'": lambda: ppl.structural(
        SEASONAL + 16 * (SEASONAL.index >= 40), "slope", 4
    ),
    "At row 500, column 'a'": lambda: ppl.structural(
        walk(1000, gaussian) + 16 * (np.arange(1000) >= 500)
    ),
    "Row 1969-04-01 of column 'realcons'": lambda: ppl.dynamic_factor(put(GROWTH, (40, 1), 99), 1),
    "holds -99 in 32 rows": lambda: ppl.structural(
        put(SEASONAL, slice(0, None, 3), -99), "slope", 4
    ),
    "That row is far out in": lambda: ppl.dynamic_factor(put(GROWTH, 40, -60), 2),
}


@pytest.mark.parametrize("text", CASES)
def test_the_fault_and_nothing_else_is_named(text):
    (problem,), notes = named(CASES[text]())
    assert text in problem and not notes


def test_draws_of_aligned_states_are_examined_too():
    model = ppl.state_space(put(GROWTH, (40, 1), 15), 1, obs_cov="diag")
    (problem,), _ = named(model, lambda model: sample(model, "gibbs", draws=20, tune=50))
    assert problem.startswith("Row 1969-04-01 of column 'realcons' holds 15")


def test_wild_cells_do_not_hide_each_other():
    problems, _ = named(ppl.structural(put(FLOW, [10, 30, 60], [5000, 5100, 5200])))
    assert sorted(text[4:8] for text in problems) == ["1881", "1901", "1931"]


def test_the_remedies_work():
    after = (FLOW.index > 1920).astype(float)
    assert named(ppl.structural(FLOW + 2000 * after, exog=after)) == [[], []]
    assert named(ppl.structural(put(FLOW, 30, np.nan))) == [[], []]


def test_a_cell_that_changes_little_is_a_note():
    series = walk(3000, gaussian)
    problems, (remark,) = named(ppl.structural(put(series, 700, series[700] + 16)))
    assert not problems and remark.startswith("Row 700")


def test_sound_series_raise_no_alarm():
    models = [ppl.structural(FLOW), ppl.dynamic_factor(ppl.datasets.macro(), 2)]
    models += [ppl.structural(GROWTH[name].cumsum(), "slope") for name in GROWTH]
    models += [ppl.structural(walk(40, gaussian, seed)) for seed in range(10)]
    models += [ppl.structural(np.repeat([1.0, 1.25, 1.5, 1.25, 2, 2.25], 20))]
    assert all(named(model) == [[], []] for model in models)
    tailed = [walk(300, lambda rng, size: rng.standard_t(4, size), seed) for seed in range(20)]
    assert sum(bool(named(ppl.structural(series))[0]) for series in tailed) <= 1
