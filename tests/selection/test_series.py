"""Choosing among models of series."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from benchmarks import selection as simulated
from pplatent._data.folds import forward_folds
from pplatent._data.reading import read_table
from tests.harness.planting import planted
from tests.harness.running import QUIET, fit

select = partial(ppl.select, **QUIET)
NILE = ppl.datasets.nile()


def test_folds_look_only_backwards_in_each_series():
    values = [1, 2, np.nan, 3, 4, np.nan, np.nan] + [1, 2, 3, 4, 5, 6, 7, 8] + [1]
    first, second = forward_folds(read_table(values), np.array([0, 7, 15, 16]), 2)
    assert list(np.flatnonzero(first.fitted)) == [0, 1, 7, 8, 9, 10, 15]
    assert list(np.flatnonzero(first.scored)) == [3, 11, 12]
    assert list(np.flatnonzero(second.fitted)) == [0, 1, 2, 3, 7, 8, 9, 10, 11, 12, 15]
    assert list(np.flatnonzero(second.scored)) == [4, 13, 14]


def check_backtest():
    """The series is shuffled and skips a date, and its regressor runs on past its end."""
    rng, dates = np.random.default_rng(0), pd.date_range("2020", periods=50, freq="MS")
    price = pd.Series(rng.normal(size=50), dates, name="price")
    sales = (2 * price + rng.normal(size=50).cumsum() + rng.normal(size=50)).rename("sales")
    sales, wanted = sales[:41].drop(dates[7]), 0
    for end in (20, 30):
        past = fit(ppl.structural(sales[:end], exog=price))
        whole = pd.concat([sales, price], axis=1, join="inner")
        wanted += ppl.log_density(past, whole).sel(time=sales.index[end : end + 10]).sum().item()
    shuffled = sales.sample(frac=1, random_state=0)
    table = select(
        ppl.structural, shuffled, criterion="heldout", folds=2, trend=["level"], exog=price
    )
    assert table["heldout"].item() == pytest.approx(wanted, abs=1e-3)
    assert table["n_rows"].item() == 20


def test_held_out_steps_are_a_backtest():
    check_backtest()
    with planted(forward_folds, "block < j", "block <= j"):
        check_backtest()


def test_several_series_are_each_cut():
    parts = [NILE[:60], NILE[60:]]
    table = select(ppl.structural, parts, criterion="heldout", folds=2, trend=["level"])
    wanted = 0
    for ends in [(30, 20), (45, 30)]:
        past = fit(ppl.structural([part[:end] for part, end in zip(parts, ends)]))
        for part, end in zip(parts, ends):
            wanted += ppl.log_density(past, part)[end : end + len(part) // 4].sum().item()
    assert table["heldout"].item() == pytest.approx(wanted, abs=1e-3)


def test_no_candidate_is_judged_on_a_wide_start():
    """Otherwise the units of the wide states' prior would decide, and not the data."""
    flow = NILE.copy().astype(float)
    flow.iloc[1] = np.nan  # so that the season's second quarter is first seen at step 5
    table = select(ppl.structural, flow, seasonal=[None, 4])
    assert list(table.index) == ["None", 4] and (table["n_rows"] == 95).all()
    for label, result in table.attrs["results"].items():
        later = ppl.log_density(result).drop_isel(time=[0, 2, 3, 5]).sum().item()
        penalty = table.loc[label, "n_parameters"] * np.log(95)
        assert table.loc[label, "bic"] == pytest.approx(penalty - 2 * later)
    with pytest.raises(ValueError, match="only 2 steps in the later half"):
        select(ppl.structural, NILE[:5], criterion="heldout", trend=["level"])


@pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
@pytest.mark.parametrize(
    ("factory", "arguments"),
    [
        (ppl.dynamic_factor, {"n_components": [1, 2, 3]}),
        (ppl.state_space, {"n_states": [1, 2, 3], "obs_cov": "diag"}),
        (ppl.state_space, {"n_components": [1, 2], "obs_cov": "diag", "criterion": "heldout"}),
    ],
)
def test_states_are_counted(factory, arguments):
    data = simulated.series(np.random.default_rng(0), 2, 100)
    table = select(factory, data, folds=2, fit_options={"n_init": 1}, **arguments)
    assert table.index[0] == 2 and table.index.name == next(iter(arguments))
    assert table["rank"].notna().all()


def test_a_regressor_that_turns_on_late_leaves_the_earlier_folds_as_they_were():
    law = pd.Series(np.arange(100) >= 90, NILE.index, name="law").astype(float)
    call = partial(select, ppl.structural, criterion="heldout", folds=2, trend=["level"])
    table = call(NILE + 500 * law.to_numpy().reshape(-1, *[1] * (NILE.ndim - 1)), exog=law)
    assert table["n_rows"].item() == 49
    past = [ppl.log_density(fit(ppl.structural(NILE[:end])), NILE).values for end in (50, 75)]
    without = past[0][50:75].sum() + past[1][75:].sum() - past[1][90]
    # The coefficient rests on one step, so the nine after it are predicted a little less well.
    assert table["heldout"].item() == pytest.approx(without, abs=3)
