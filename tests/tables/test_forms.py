"""`imputations` and `outliers` give a table back with the labels and types that it came with."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import pplatent as ppl
from tests.harness.running import QUIET, UNCHECKED, reopened, sample
from tests.results.gallery import ROWS, graded, with_gaps

N = 40
WHOLE = ROWS.iloc[:N]
NUMBERS = with_gaps(WHOLE[["a", "b", "c"]], 0.15, np.random.default_rng(0))
DAYS = pd.date_range("2021-03-10", periods=N, name="day")
INDEXES = {
    "text": pd.Index([f"p{n}" for n in range(N)], name="person"),
    "repeated": pd.Index([3, 1] * (N // 2)),
    "mixed": pd.Index([1, "a", 2.5, ("b", 1)] * (N // 4), tupleize_cols=False),
    "days": DAYS,
    "zoned days": DAYS.tz_localize("Europe/Paris"),
    "zoned hours": pd.date_range("2021-10-30 12:00", periods=N, freq="h", tz="Europe/Paris"),
    "dates": pd.Index(DAYS.date),
    "months": pd.period_range("2001-01", periods=N, freq="M", name="month"),
    "durations": pd.timedelta_range("1s", periods=N, freq="5min"),
    "levels": pd.MultiIndex.from_product([["x", "y"], DAYS[: N // 2]], names=["site", "day"]),
    "categories": pd.CategoricalIndex(["b", "a"] * (N // 2), ["b", "c", "a"], True, name="kind"),
    "bins": pd.interval_range(0, N),
}
TYPED = with_gaps(
    pd.DataFrame(
        {
            "single": WHOLE["a"].astype("float32"),
            "nullable": WHOLE["b"].round().astype("Int16"),
            "unsigned": (WHOLE["a"] * 3).clip(0).round().astype("UInt8"),
            "flag": (WHOLE["c"] > 0).astype("boolean"),
            "loose flag": (WHOLE["d"] > 0).astype(object),
            "ordered": graded(WHOLE["d"]).cat.add_categories("unused"),
            "bins": pd.qcut(WHOLE["e"], 3),
            "text": graded(WHOLE["f"]).astype("str"),
            "objects": graded(WHOLE["a"]).astype(object),
            7: pd.Categorical(np.digitize(WHOLE["b"], [45, 55]) * 10, [20, 0, 10]),
        }
    ),
    0.15,
    np.random.default_rng(1),
).assign(whole=WHOLE["f"].round().astype("int32"), known=WHOLE["f"] > 0)


def fitted(model):
    return ppl.fit(model, "map", n_init=1, max_iter=3, **UNCHECKED)


def completed(result, data=None):
    return ppl.imputations(result, 1, data, **QUIET)[0]


def check(filled, given):
    assert not filled.isna().any(axis=None)
    assert_frame_equal(filled.mask(given.isna().to_numpy()), given, check_exact=True)
    assert filled.dtypes.equals(given.dtypes)


@pytest.mark.parametrize(
    ("factory", "columns"),
    [
        (lambda data: ppl.mixture(data, 2), list(TYPED)),
        (lambda data: ppl.factor_analysis(data, 1), ["single", "nullable", "flag", "bins"]),
        (lambda data: ppl.ppca(data, 1), ["single", "unsigned", "flag", 7, "known"]),
        (lambda data: ppl.confirmatory_factor(data, {"f": list(data)}), ["single", "flag", "bins"]),
        (lambda data: ppl.dynamic_factor(data, 1), ["single", "nullable", "whole"]),
    ],
)
def test_columns_keep_their_types(factory, columns, tmp_path):
    given = TYPED[columns].set_axis(DAYS).rename_axis(columns="item")
    result = fitted(factory(given))
    for own in (result, reopened(result, tmp_path), pickle.loads(pickle.dumps(result))):
        check(completed(own), given)
    new = given.iloc[:9, ::-1].assign(other="kept")
    check(completed(result, new), new)
    assert set(ppl.outliers(result, n_samples=400, **QUIET)["column"].dropna()) <= set(given)


def test_the_network_keeps_them_too(tmp_path):
    result = ppl.fit(ppl.neural_latent(TYPED, 1, ()), "vb", n_init=1, max_iter=2, **UNCHECKED)
    check(completed(reopened(result, tmp_path)), TYPED)


@pytest.mark.parametrize("kind", INDEXES)
def test_rows_keep_their_labels(kind, tmp_path):
    given = NUMBERS.set_axis(INDEXES[kind])
    result = reopened(fitted(ppl.factor_analysis(given, 1)), tmp_path)
    check(completed(result), given)
    plain = ppl.outliers(fitted(ppl.factor_analysis(NUMBERS, 1)))
    assert_index_equal(ppl.outliers(result).index, given.index[plain.index])


@pytest.mark.parametrize("kind", ["levels", "zoned days"])
def test_a_result_whose_rows_were_reordered_follows_that(kind):
    given = NUMBERS.set_axis(INDEXES[kind])
    result = fitted(ppl.factor_analysis(given, 1)).isel(obs=slice(None, None, -1))
    filled = completed(result)
    assert_frame_equal(filled.mask(given.isna()), given.iloc[::-1], check_freq=False)


@pytest.mark.parametrize(
    "kind", ["days", "zoned days", "zoned hours", "dates", "months", "durations"]
)
@pytest.mark.parametrize("rows", [slice(None), [30, 31, 32, *range(25, 0, -1), 27, 28]])
def test_a_series_keeps_its_own_rows_in_their_order(kind, rows, tmp_path):
    given = NUMBERS["a"].set_axis(INDEXES[kind]).iloc[rows]
    result = reopened(fitted(ppl.structural(given)), tmp_path)
    for filled in (completed(result), completed(result, given)):
        assert filled.notna().all()
        assert_series_equal(filled.mask(given.isna()), given)
    assert ppl.outliers(result).index.sort_values().equals(given.index.sort_values())


def test_several_series_come_back_as_a_list(tmp_path):
    given = [NUMBERS.iloc[:25].set_axis(DAYS[:25]), NUMBERS.iloc[25:].set_axis(DAYS[3:18])]
    result = reopened(fitted(ppl.dynamic_factor(given, 1)), tmp_path)
    for filled, own in zip(completed(result) + completed(result, given), given * 2, strict=True):
        check(filled, own)
    assert_index_equal(
        ppl.outliers(result).index.sort_values(),
        pd.concat(dict(enumerate(given)), names=["series"]).index,
    )


def test_a_column_of_dates_and_regressors_stay_in_new_data():
    given = NUMBERS[["a"]].set_axis(DAYS).reset_index()
    result = fitted(ppl.structural(given, exog=WHOLE[["b"]].set_axis(DAYS)))
    check(completed(result), given.set_index("day"))
    check(completed(result, new := given.assign(b=WHOLE["b"])), new)


@pytest.mark.parametrize("factory", [ppl.factor_analysis, ppl.mixture, ppl.dynamic_factor])
def test_other_containers_come_back_as_they_were(factory, tmp_path):
    labelled = xr.DataArray(NUMBERS.set_axis(DAYS), dims=("day", "item"), name="scores")
    for given in (NUMBERS.to_numpy("float32"), labelled, pl.from_pandas(NUMBERS)):
        result = reopened(fitted(factory(given, 1)), tmp_path)
        for filled in (completed(result), completed(result, given)):
            values, own = np.asarray(filled), np.asarray(given)
            assert type(filled) is type(given) and values.dtype == own.dtype
            assert np.isfinite(values).all() and (values == own).sum() == np.isfinite(own).sum()
            if given is labelled:
                xr.testing.assert_identical(filled.where(given.notnull()), given)


def test_a_vector_stays_a_vector():
    vector = NUMBERS["a"].to_numpy()
    for model in (ppl.gaussian_mixture(vector, 1), ppl.structural(vector)):
        assert completed(fitted(model)).shape == vector.shape


def test_one_new_row_comes_back_as_it_was_given():
    result = fitted(ppl.mixture(TYPED[["single", "text", "flag"]], 2))
    assert completed(result, [1.5, "low", None])[:2].tolist() == [1.5, "low"]
    row = completed(result, pd.Series({"flag": True, "text": np.nan, "single": 1.5}, name="me"))
    assert row.name == "me" and row["flag"] is True and row["text"] in ("low", "mid", "high")
    table = completed(result, {"single": np.nan, "text": np.nan, "flag": np.nan})
    assert [dtype.kind for dtype in table.dtypes] == ["f", "O", "f"]
    assert table["text"][0] in ("low", "mid", "high") and table["flag"][0] in (0, 1)


def test_categories_that_new_rows_lack_are_added():
    result = fitted(ppl.mixture(TYPED[["single", "ordered"]], 2))
    new = pd.DataFrame(
        {"single": 0.0, "ordered": pd.Categorical(["mid"] + [None] * 99, ordered=True)}
    )
    column = completed(result, new)["ordered"]
    assert column.dtype == TYPED["ordered"].dtype and column[0] == "mid" and column.nunique() > 2


def test_the_form_outlives_changes_to_the_model_and_the_result():
    given = TYPED[["single", "nullable", "unsigned"]].set_axis(INDEXES["levels"])
    model = pm.do(ppl.factor_analysis(given, 1), {"intercept": np.array([0, 50, 2.0])})
    result = sample(model, draws=5, tune=20, chains=1)
    check(completed(result), given)
    check(completed(fitted(ppl.model_from(result))), given)
    check(completed(ppl.align(model, result, **UNCHECKED)), given)


def test_a_result_from_before_forms_gives_plain_tables():
    result = fitted(ppl.mixture(TYPED[["single", "text"]], 2))
    del result.attrs["table_form"]
    check(
        completed(result),
        pd.DataFrame({"single": TYPED["single"].astype(float), "text": TYPED["text"]}),
    )


@pytest.mark.parametrize("query", [ppl.imputations, ppl.outliers])
def test_rows_that_are_not_in_memory_are_asked_for(query):
    lazy = dd.from_pandas(NUMBERS, 2)
    result = sample(ppl.ppca(lazy, 1), draws=5, tune=5, chains=1)
    with pytest.raises(ValueError, match="Pass some as `data`"):
        query(result)
    with pytest.raises(TypeError, match="compute"):
        query(result, data=lazy)
    assert len(query(result, data=NUMBERS, **QUIET)) in (20, N)
