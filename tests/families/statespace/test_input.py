"""Series as users hold them: their dates, their regressors, and the matrices that go with them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import pplatent as ppl
from tests.harness.running import fit, reopened

pytestmark = pytest.mark.filterwarnings("error")
LEVEL = {"transition": 1, "emission": 1, "state_cov": 0.5, "obs_cov": 2}
KNOWN = LEVEL | {"initial_mean": 0, "initial_cov": 9}
DAYS = pd.date_range("2021-03-01", periods=24, name="day")
SKIPPED = [3, 10, 11]


def series(index):
    return pd.Series(np.random.default_rng(0).normal(size=len(index)).cumsum(), index, name="y")


def known(data, **options):
    return fit(ppl.state_space(data, **KNOWN | options))


def likelihood(result):
    return result["fit"]["log_likelihood"].item()


def ahead(result, steps=3, exog=None, **options):
    return ppl.forecast(result, steps, exog, progressbar=False, **options)


def notes(result):
    return " ".join(ppl.diagnose(result, warn=False).notes)


def dates(frequency, zone=None, start="2021-03-20"):
    return pd.date_range(start, periods=27, freq=frequency, tz=zone)


FREQUENCIES = "D B W-WED 2W MS ME BME QS QE-NOV YS YE-JUN SMS 3D 36h h 100ms"
CALENDARS = {frequency: dates(frequency) for frequency in FREQUENCIES.split()} | {
    "closing times": dates("B", start="2021-03-01 16:00"),
    "the 15th": dates("MS") + pd.Timedelta(days=14),
    "the 30th": pd.DatetimeIndex([DAYS[0] + pd.DateOffset(months=n, day=30) for n in range(27)]),
    "days over a change of clocks": dates("D", "Europe/London"),
    "a forecast over one": dates("D", "Europe/London", "2021-03-04"),
    "hours over one": dates("h", "America/New_York", "2021-11-06 12:00"),
    "dateutil's zone": dates("D", "dateutil/Europe/Paris", "2021-03-04"),
    "an offset": dates("MS", datetime.timezone(datetime.timedelta(hours=5.5))),
    "a zone with a short name": dates("D", "CET", "2021-03-04"),
    "years": pd.Index(range(1900, 2035, 5), name="year"),
    "tenths": pd.Index(np.arange(27) / 10, name="t"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_skipped_and_shuffled_steps_are_put_on_their_calendar(name):
    index = CALENDARS[name]
    whole = series(index[:-3])
    result = known(whole.drop(index[SKIPPED]).sample(frac=1, random_state=0))
    blanked = whole.mask(index[:-3].isin(index[SKIPPED])).to_numpy()
    assert likelihood(result) == likelihood(known(blanked))
    times = np.r_[ppl.latents(result, progressbar=False)["time"], ahead(result)["time"]]
    if getattr(index, "tz", None):
        index = index.tz_convert(None) if name == "hours over one" else index.tz_localize(None)
    np.testing.assert_array_equal(times, index)
    assert "3 skipped dates" in notes(result) and "in the order of their dates" in notes(result)


QUARTERS = pd.period_range("2001Q1", periods=24, freq="Q")
FORMS = {
    "periods": (QUARTERS, QUARTERS.to_timestamp()),
    "quarters as text": (QUARTERS.astype(str), QUARTERS.to_timestamp()),
    "ISO text": (DAYS.strftime("%Y-%m-%d"), DAYS),
    "years as text": (pd.Index(map(str, range(1990, 2014))), pd.RangeIndex(1990, 2014, name="y")),
    "date objects": (pd.Index(DAYS.date), DAYS),
    "categories": (pd.CategoricalIndex(DAYS), DAYS),
    "Arrow": (pd.Index(DAYS, dtype="timestamp[us][pyarrow]"), DAYS),
    "durations": (pd.to_timedelta(range(24), "min"), pd.Index(60.0 * np.arange(24), name="s")),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_forms_of_time_equal_the_plain_one(name):
    given, plain = (known(series(index.delete(SKIPPED))) for index in FORMS[name])
    xr.testing.assert_equal(ahead(given), ahead(plain))


@pytest.mark.parametrize(
    "holding",
    [
        lambda table: table,
        lambda table: table.astype({"day": str}),
        lambda table: table.assign(day=table["day"].dt.date),
        lambda table: table.assign(day=table["day"].dt.to_period("D")),
        lambda table: table.to_dict("list"),
        lambda table: pl.from_pandas(table).with_columns(pl.col("day").cast(pl.Date)),
    ],
)
def test_a_column_of_dates_serves_as_the_index(holding):
    clean = series(DAYS.delete(SKIPPED))
    table = holding(clean.iloc[::-1].reset_index())
    result, expected = known(table), ahead(known(clean))
    xr.testing.assert_equal(ahead(result), expected)
    xr.testing.assert_equal(ahead(result, data=table), expected)
    assert "'day' was taken as the dates" in notes(result)


def test_the_table_is_left_as_it_was():
    table = series(DAYS.delete(SKIPPED)).iloc[::-1].reset_index()
    before = table.copy(deep=True)
    known(table)
    pd.testing.assert_frame_equal(table, before)


def test_an_index_that_states_its_frequency_is_believed():
    week = pd.bdate_range("2021-03-01", periods=5)
    assert ahead(known(series(week)), 1).indexes["time"][0] == pd.Timestamp("2021-03-08")
    hours = dates("bh")
    np.testing.assert_array_equal(ahead(known(series(hours[:-3])))["time"], hours[-3:])


def test_rounded_decimal_years_are_regular():
    months = pd.Index((2000 + np.arange(40) / 12).round(3), name="year")
    result = known(series(months.delete(SKIPPED)))
    assert result["observed_data"].sizes["time"] == 40
    np.testing.assert_allclose(ahead(result)["time"], 2000 + np.arange(40, 43) / 12, atol=1e-3)


def test_a_forecast_may_pass_the_last_date_that_nanoseconds_hold():
    assert ahead(known(series(dates("YS").as_unit("ns"))), 300).indexes["time"][-1].year == 2348


def test_a_filtered_series_keeps_its_gaps():
    blanked = series(pd.RangeIndex(20)).mask(np.isin(np.arange(20), SKIPPED))
    result = known(blanked.dropna())
    assert likelihood(result) == likelihood(known(blanked.to_numpy()))
    assert "3 skipped rows" in notes(result)
    assert ahead(result)["time"].values.tolist() == [20, 21, 22]


def test_unnamed_numbers_never_reorder_the_rows():
    for index in range(40, 20, -1), np.random.default_rng(0).permutation(20) + 21:
        result = known(series(index))
        assert likelihood(result) == likelihood(known(series(index).to_numpy()))
        assert "in the order given" in notes(result)
        assert ahead(result, 1)["time"].item() == 41


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%b-%y", "%d %B %Y", "%m/%Y"])
def test_dates_in_a_local_form_are_not_taken_for_labels(form):
    newest_first = series(dates("MS").strftime(form)[::-1])
    for data in (newest_first, newest_first.reset_index()):
        with pytest.raises(ValueError, match=r"look like dates.*pd.to_datetime"):
            known(data)


def test_other_text_only_labels_the_rows():
    assert "consecutive steps" in notes(known(series(["Market 1", "Market 2", "Decile 10"])))


def test_a_calendar_that_is_mostly_skipped_warns():
    with pytest.warns(ppl.DiagnosticWarning, match="That is many for 25 rows"):
        ppl.structural(series(DAYS.append(pd.DatetimeIndex(["2020-03-01"]))))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (DAYS[[0, 1, 1, 2]], "duplicate dates, such as 2021-03-02"),
        (DAYS.insert(3, pd.NaT), "missing date"),
        (DAYS.insert(24, pd.Timestamp("2021-03-25 09:30")), "irregular.*before 2021-03-25 09:30"),
        (pd.Index([0, 10, 20, 30, 43], name="t"), "irregular.*gap is 10, .*before 43 is 13"),
        (pd.Index([0, 1000, 2000, 3001], name="t"), "irregular"),
        (pd.Index(["2021-02-27", "2021-02-28", "2021-02-29"]), "'2021-02-29' is not one"),
        (pd.MultiIndex.from_product([["a", "b"], DAYS]), "several levels.*list of tables"),
        (dates("100ms").insert(0, pd.Timestamp(0)), "past the limit.*stray date"),
    ],
)
def test_a_bad_index_is_refused(index, message):
    with pytest.raises(ValueError, match=message):
        ppl.structural(series(index))


# Several series


def test_unequal_series_are_independent_and_keep_their_dates():
    parts = [series(DAYS), 2 * series(DAYS[5:12].delete(2)), series(DAYS[20:21]).rename("other")]
    result, alone = known(parts), [known(part) for part in parts]
    assert likelihood(result) == pytest.approx(sum(map(likelihood, alone)), rel=1e-12)
    together = ahead(result)
    for number, own in enumerate(map(ahead, alone)):
        chosen = together.where(together["series"] == number, drop=True)
        np.testing.assert_array_equal(chosen["time"], own["time"])
        np.testing.assert_allclose(chosen.to_dataarray(), own.to_dataarray())


def test_lists_are_rows_or_series():
    ragged = [[1.0, 2.0, 3.0], [4.0, None]]
    assert known(ragged)["constant_data"]["lengths"].values.tolist() == [3, 2]
    assert known([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])["observed_data"]["x"].shape == (3, 2)


def test_columns_of_several_series_are_matched_by_name():
    table = pd.DataFrame({"a": series(DAYS), "b": series(DAYS) ** 2})
    swapped = known([table, table[["b", "a"]]], emission=[1, 3])
    assert likelihood(swapped) == pytest.approx(2 * likelihood(known(table, emission=[1, 3])))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([np.ones(4), np.ones(4)], "could be rows or separate series"),
        ([series(DAYS), series(range(5))], "dated and some are not"),
        ([series(DAYS), series(DAYS.tz_localize("Asia/Tokyo"))], "different time zones"),
        ([pd.DataFrame({"a": [1], "b": [1]}), pd.DataFrame({"a": [1]})], "Series 1 has the col"),
        ({"a": series(DAYS).to_frame()}, "list, not a dict"),
    ],
)
def test_series_that_do_not_go_together_are_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        known(data)


def test_checks_of_the_data_are_pooled_and_only_for_learning():
    ppl.structural([np.full((2, 1), value) for value in (1.0, 2.0)])
    known(np.ones(5))
    with pytest.raises(ValueError, match="is constant"):
        ppl.structural([np.ones((4, 1)), np.ones((3, 1))])
    with pytest.raises(ValueError, match="Too few rows"):
        ppl.structural([1.0, 2.0])


# Regressors


def regression(index):
    """A series with skipped steps, and its regressors at every step and three more."""
    exog = pd.DataFrame(np.random.default_rng(1).normal(size=(27, 2)), index, ["u", "v"])
    return (series(index[:-3]) + exog[:24] @ [3, -1]).rename("y").drop(index[SKIPPED]), exog


@pytest.mark.parametrize("name", ["MS", "a forecast over one", "years", "tenths"])
def test_regressors_are_matched_by_time(name, tmp_path):
    y, exog = regression(CALENDARS[name])
    shuffled = exog.sample(frac=1, random_state=0)
    result = reopened(known(y, exog=shuffled), tmp_path)
    plain = known(y.reindex(exog.index[:24]).to_numpy(), exog=exog.to_numpy()[:24])
    expected = ahead(plain, 3, exog.to_numpy()[24:]).to_dataarray()
    for future in (shuffled[["v", "u"]], exog.to_numpy()[24:], exog[24:].to_dict("list")):
        np.testing.assert_allclose(ahead(result, 3, future).to_dataarray(), expected)
    filled = [ppl.impute(each, progressbar=False)["mean"].values for each in (result, plain)]
    np.testing.assert_allclose(*filled, equal_nan=False)
    with pytest.raises(ValueError, match="'u', 'v' has no value at"):
        ahead(result, 3, exog.iloc[:3])


def test_undated_regressors_follow_the_rows_as_given():
    y, exog = regression(dates("D"))
    table = exog.join(y, how="inner").rename_axis("day").iloc[::-1].reset_index()
    expected = known(y, exog=exog)
    for held in (table, pl.from_pandas(table)):
        for columns in (["u", "v"], ["day", "u", "v"]):
            result = known(held[["day", "y"]], exog=held[columns])
            assert likelihood(result) == pytest.approx(likelihood(expected))
    new = ppl.log_density(expected, table, progressbar=False)
    assert new.sum().item() == pytest.approx(likelihood(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda exog: "u", r"Pass data\[\['u'\]\]"),
        (lambda exog: ["u", "v"], "not the names of columns"),
        (lambda exog: exog.to_numpy(), "27 rows where 21 are needed"),
        (lambda exog: exog.drop(exog.index[5]), "no value at 2021-03-25"),
        (lambda exog: exog.tz_localize("UTC"), "by dates with a time zone.*without"),
        (lambda exog: pd.concat([exog, exog]), "`exog` has duplicate dates"),
        (lambda exog: exog.assign(one=1), "In `exog`: Column 'one' is constant"),
        (lambda exog: exog.assign(u="a"), "In `exog`: Column 'u' holds text"),
        (lambda exog: [exog, exog], "list of as many tables"),
    ],
)
def test_bad_regressors_are_refused(change, message):
    y, exog = regression(dates("D"))
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.structural(y, exog=change(exog))


def test_queries_ask_for_the_regressors_that_they_need():
    y, exog = regression(dates("D"))
    result = known(y, exog=exog)
    with pytest.raises(ValueError, match="needs `exog`, with the next 3 values of 'u', 'v'"):
        ahead(result)
    with pytest.raises(ValueError, match=r"In `exog`.*lacks the fitted columns 'v'"):
        ahead(result, 3, exog[["u"]])
    with pytest.raises(ValueError, match="new data must hold them too"):
        ppl.latents(result, y)
    with pytest.raises(ValueError, match="takes no `exog`"):
        ahead(known(y), 3, exog)


def test_regressors_with_no_names_of_their_own_go_by_position():
    y, x = series(DAYS), series(DAYS) ** 2
    named = known(y, exog=x.rename("u"))
    for result, new in [
        (known(y, exog=x), pd.concat([y, x], axis=1)),
        (known(y.to_numpy(), exog=x.to_numpy()), np.c_[y, x]),
    ]:
        densities = ppl.log_density(result, new, progressbar=False)
        assert densities.sum().item() == pytest.approx(likelihood(named))
    for future in (2.0, pd.Series([2.0], name="any")):
        assert ahead(result, 1, future)["mean"].item() == ahead(named, 1, [2.0])["mean"].item()


def test_each_series_may_have_a_vector_of_regressors():
    y, x = series(DAYS), np.arange(24.0) % 5
    result, futures = known([y, y], exog=[x, x]), [np.ones(3), np.arange(3.0)]
    alone = [ahead(known(y, exog=x), 3, future)["mean"] for future in futures]
    np.testing.assert_allclose(ahead(result, 3, futures)["mean"], np.concatenate(alone), 1e-4)


def test_new_series_follow_the_fitted_calendar():
    result = known(series(DAYS))
    assert ppl.latents(result, series(DAYS[::2]), progressbar=False).sizes["time"] == 23
    with pytest.raises(ValueError, match="off the fitted calendar"):
        ppl.latents(result, series(dates("h")))


# Matrices and options

PAIR = pd.DataFrame(np.random.default_rng(2).normal(size=(12, 2)), columns=["a", "b"])


def test_shorthands_stand_for_whole_matrices():
    whole = {name: value * np.eye(2) for name, value in KNOWN.items()} | {"initial_mean": [0, 0]}
    assert likelihood(known(PAIR)) == likelihood(known(PAIR, **whole))
    labelled = known(
        PAIR, emission=pd.Series({"b": 2, "a": 1}), obs_cov=pd.Series({"b": 4, "a": 3})
    )
    plain = known(PAIR, emission=[[1], [2]], obs_cov=[[3, 0], [0, 4]])
    assert likelihood(labelled) == likelihood(plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `n_states`"),
        ({"n_states": 501}, "past the limit of 500"),
        ({"n_states": 60}, "3,600 entries to learn"),
        ({"n_states": 3, "emission": np.ones((3, 2))}, r"\(columns, states\), which is \(2, 3\)"),
        ({"transition": np.ones((2, 3))}, r"`transition` has the shape \(2, 3\)"),
        ({"transition": "diag"}, "`transition` must be an array of numbers"),
        ({"emission": pd.Series({"a": 1, "c": 1})}, "labelled 'a', 'c'"),
        ({"n_states": 1, "obs_cov": "diagonal"}, "must be one of 'full', 'diag', 'spherical'"),
        ({"state_cov": [[1, 2], [0, 1]]}, "must be symmetric"),
        ({"state_cov": [[1, 2], [2, 1]]}, "must be a covariance"),
        ({"n_states": 1, "initial_cov": np.inf}, "infinite entries"),
        ({"state_names": "level"}, r"such as \['level'\]"),
        ({"state_names": ["a", "a"]}, "2 distinct labels"),
    ],
)
def test_bad_matrices_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.state_space(PAIR, **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppl.structural(PAIR), "models one column"),
        (lambda: ppl.structural(PAIR["a"], "linear"), "`trend` must be one of"),
        (lambda: ppl.structural(PAIR["a"], seasonal=52.18), "`seasonal` must be a whole number"),
        (lambda: ppl.structural(PAIR["a"], seasonal=8760), "a few harmonics"),
        (lambda: ppl.dynamic_factor(PAIR, 3), "at most the number of columns"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


NILE = ppl.datasets.nile()
ERA = pd.get_dummies(NILE.index > 1898).set_axis(NILE.index).set_axis(["old", "new"], axis=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppl.dynamic_factor(NILE.reset_index(), 1), "'year' rises by equal steps"),
        (lambda: ppl.structural(NILE, exog=ERA.assign(u=NILE.index % 3)), "'old', 'new' are coll"),
        (lambda: ppl.structural(NILE, exog=2 * NILE), "predicts 'volume' without error"),
        (lambda: ppl.structural([NILE[i : i + 1] for i in range(9)]), "No series has more values"),
        (lambda: ppl.state_space(NILE, **KNOWN | {"state_cov": 0, "obs_cov": 0}), "impossible"),
    ],
)
def test_a_fit_that_means_nothing_warns(build, message):
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        fit(build())
    assert any(message in str(warning.message) for warning in caught)


def test_a_vanished_variance_is_named():
    result = fit(ppl.dynamic_factor(ppl.datasets.macro(), 1))
    assert "zero in 'noise_variance[realgdp]'." in notes(result)


def test_missed_dynamics_are_noted():
    seasonal = series(range(80)) + np.tile([6, 0, -6, 0], 20)
    assert "autocorrelated" in notes(fit(ppl.structural(seasonal)))
    assert "autocorrelated" not in notes(fit(ppl.structural(seasonal, seasonal=4)))


def test_a_level_that_trails_a_steady_climb_is_noted():
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    climbing = walk + 0.3 * np.arange(300)
    assert "has a drift" in notes(fit(ppl.structural(climbing)))
    assert "has a drift" not in notes(fit(ppl.structural(climbing, "slope")))
    assert "has a drift" not in notes(fit(ppl.structural(walk)))


def test_noise_that_is_fixed_at_zero_is_suspected():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(FloatingPointError, match="a variance that is fixed at zero"):
        ppl.sample(ppl.state_space(rows, 1, obs_cov=np.zeros((2, 2))), progressbar=False)
