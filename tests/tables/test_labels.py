"""Labels decide: reordering or saving labelled tables never changes what a model is given."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pplatent as ppl
from pplatent._data.reading import read_table
from pplatent._data.series import future_exog, read_panel
from pplatent._targets.reading import read_model
from tests.families.statespace.test_input import ahead, known, series
from tests.harness.running import fit, reopened
from tests.results.test_edited import saved

pytestmark = pytest.mark.filterwarnings("error", "ignore::xarray.SerializationWarning")
seeded = settings(max_examples=40, derandomize=True, deadline=None)
SEEDS = st.integers(0, 2**32 - 1)
WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
DAYS = pd.date_range("2024-03-01", periods=40, name="day")
TABLE = pd.DataFrame({"y": np.arange(40.0), "u": 100 + np.arange(40.0)})

# Regressors and weights

HOLDINGS = {
    "row numbers": TABLE,
    "later row numbers": TABLE.set_axis(range(500, 540)),
    "dates": TABLE.set_axis(DAYS),
    "zoned dates": TABLE.set_axis(DAYS.tz_localize("CET")),
    "a column of dates": TABLE.assign(day=DAYS),
    "years": TABLE.set_axis(pd.RangeIndex(1900, 1940, name="year")),
    "names": TABLE.set_axis([f"{a}{b}" for a in "xqzb" for b in "klmnopqrst"]),
}


@seeded
@given(holding=st.sampled_from(list(HOLDINGS)), seed=SEEDS, as_xarray=st.booleans())
def test_regressors_follow_their_labels(holding, seed, as_xarray):
    rng, table = np.random.default_rng(seed), HOLDINGS[holding]
    data = table.drop(columns="u").drop(rng.choice(table.index[1:-1], 4, replace=False))
    exog = table["u"].sample(frac=1, random_state=rng)
    if as_xarray and holding != "zoned dates":
        exog = xr.DataArray(exog.to_numpy(), [(exog.index.name or "dim_0", exog.index)])
        exog = exog if table.index.name else exog.to_series().rename_axis(None)
    panel = read_panel(data, exog)
    seen = panel.table.informative
    assert seen.sum() == 36 and len(seen) == (36 if holding == "names" else 40)
    np.testing.assert_array_equal(panel.exog.values[seen], panel.table.values[seen] + 100)


@pytest.mark.parametrize("holding", HOLDINGS)
def test_regressors_with_other_labels_are_refused(holding):
    table = HOLDINGS[holding]
    with pytest.raises(ValueError, match=r"do not match those of the series|has no value at"):
        read_panel(table.drop(columns="u")[:-1], table[["u"]][1:])


@pytest.mark.parametrize(
    ("data", "exog"),
    [
        (TABLE["y"][:20], TABLE["u"][20:]),
        (TABLE["y"].set_axis(range(1, 41)), TABLE["u"]),
        (TABLE["y"].set_axis(DAYS), TABLE["u"][::-1]),
        (TABLE["y"].to_numpy(), TABLE["u"][::-1]),
        (pl.DataFrame({"day": DAYS, "y": TABLE["y"]}), TABLE["u"][::-1]),
    ],
)
def test_regressors_that_could_be_matched_in_two_ways_are_refused(data, exog):
    with pytest.raises(ValueError, match=r"exog.to_numpy\(\) to match by position"):
        read_panel(data, exog)


@pytest.mark.parametrize("holding", HOLDINGS)
def test_regressors_with_no_labels_go_by_position(holding):
    for exog in TABLE["u"].to_numpy(), pl.Series(TABLE["u"]), TABLE["u"]:
        panel = read_panel(HOLDINGS[holding].drop(columns="u"), exog)
        np.testing.assert_array_equal(panel.exog.values, panel.table.values + 100)


@pytest.mark.parametrize("holding", ["row numbers", "dates", "zoned dates", "years"])
def test_future_regressors_follow_their_labels(holding):
    table = HOLDINGS[holding]
    panel, exog = read_panel(table["y"][:10]), table["u"]
    steps = [panel.calendar.after(panel.table.row_labels, 20)]
    for future in exog, exog[10:30][::-1], exog[10:30].reset_index(drop=True):
        found = future_exog(future, steps, panel.calendar, np.array(["u"]))
        np.testing.assert_array_equal(found.values[:, 0], np.arange(110, 130))
    with pytest.raises(ValueError, match=r"do not match those of the forecast|has no value at"):
        future_exog(exog[11:31], steps, panel.calendar, np.array(["u"]))


@seeded
@given(holding=st.sampled_from(list(HOLDINGS)), seed=SEEDS)
def test_weights_follow_their_labels(holding, seed):
    table = HOLDINGS[holding]
    data, weights = table[["y"]].sample(30, random_state=seed), table["u"][::-1]
    for own in weights, xr.DataArray(weights):
        read = read_table(data, own)
        np.testing.assert_array_equal(read.row_weights, read.values[:, 0] + 100)


def test_an_array_has_no_labels_to_match_weights_to():
    table = TABLE.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="another index than the data, which has none"):
        read_table(table[["y"]].to_numpy(), table["u"])


def test_a_transposed_array_is_read_by_its_dimensions():
    array = xr.DataArray(TABLE.to_numpy(), {"time": DAYS.rename(None)}, ("time", "site"))
    np.testing.assert_array_equal(read_panel(array.T).table.values, TABLE)
    np.testing.assert_array_equal(read_table(array.rename(time="obs").T).values, TABLE)


@settings(seeded, max_examples=8)
@given(seed=SEEDS)
def test_matrices_follow_their_labels(seed):
    rng, states, columns = np.random.default_rng(seed), ["p", "q", "r"], ["y", "u"]
    labels = {"state": states, "state_": states, "feature": columns, "feature_": columns}
    plain = {
        "transition": (rng.uniform(-0.3, 0.3, (3, 3)), ["state", "state_"]),
        "emission": (rng.normal(size=(2, 3)), ["feature", "state"]),
        "state_cov": (rng.uniform(1, 2, 3), ["state"]),
        "obs_cov": (np.array([[1, 0.5], [0.5, 4]]), ["feature", "feature_"]),
        "initial_mean": (rng.normal(size=3), ["state"]),
        "initial_cov": (np.diag([1.0, 2, 3]), ["state", "state_"]),
        "intercept": (rng.normal(size=2), ["feature"]),
    }
    mixed = {}
    for name, (values, dims) in plain.items():
        array = xr.DataArray(values, {dim: labels[dim] for dim in dims}, dims)
        array = array.sel({dim: rng.permutation(labels[dim]) for dim in dims})
        mixed[name] = array.T if rng.random() < 0.5 else array.to_pandas()
    constants = read_model(ppl.state_space(TABLE, **mixed, state_names=states)).family.constants
    for name, (values, _) in plain.items():
        np.testing.assert_equal(constants[name], np.diag(values) if name == "state_cov" else values)
    reading = xr.DataArray([2.0, 1.0], {"feature": ["u", "y"]})
    expected = ppl.KalmanFilter(**{name: values for name, (values, _) in plain.items()})
    found = ppl.KalmanFilter(**mixed).predict().update(reading)
    assert found == pytest.approx(expected.predict().update([1.0, 2.0]))


# Labels of steps

MONTHS = pd.date_range("2006", periods=15, freq="MS")
UNREAD = {
    **{
        form: MONTHS.strftime(form)
        for form in [
            "%m-%Y",
            "%G-W%V",
            "%YM%m",
            "%Y %b",
            "%b%y",
            "%B",
            "%d%b%Y",
            "%a %d %b",
            "%m.%Y",
        ]
    },
    "quarters": [f"Q{q} {year}" for year in (2005, 2006) for q in (1, 2, 3, 4)],
    "fiscal years": [f"FY{year}" for year in range(2001, 2009)],
    "another language": ["janv. 2006", "févr. 2006", "mars 2006", "avr. 2006"],
    "with a total": ["Total", *MONTHS.strftime("%m/%Y")],
    "counted": [f"week {n}" for n in range(1, 13)],
    "times of day": pd.date_range("2020", periods=9, freq="h").time,
    "coded months": MONTHS.strftime("%Y%m").astype(int),
    "coded days": DAYS.strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("name", UNREAD)
def test_labels_with_an_order_that_is_not_understood_are_refused(name):
    newest_first = series(pd.Index(UNREAD[name]).rename(None)[::-1])
    for data in newest_first, newest_first.rename_axis("when"):
        with pytest.raises(ValueError, match=r"look like dates.*pd.to_datetime"):
            read_panel(data)
    if not name.startswith("coded"):
        with pytest.raises(ValueError, match=r"look like dates|'index' holds text"):
            read_panel(newest_first.reset_index())


def test_a_stray_label_among_dates_is_named():
    with pytest.raises(ValueError, match="'Total' is not one"):
        read_panel(series([*MONTHS.strftime("%Y-%m-%d"), "Total"]))


def test_labels_that_count_the_rows_or_stand_beside_dates_are_harmless():
    counted = series([f"t{n}" for n in range(1, 41)])
    assert read_panel(counted).lengths == [40]
    assert read_panel(counted[::-1].to_frame().assign(day=DAYS)).calendar.step == "1D"


@seeded
@given(seed=SEEDS, share=st.floats(0.5, 1), stride=st.sampled_from([1, 3, -1]))
def test_filtering_leaves_the_gaps_that_blanking_would(seed, share, stride):
    whole = series(pd.RangeIndex(300))[::stride]
    kept = np.r_[True, np.random.default_rng(seed).random(len(whole) - 2) < share, True]
    panel = read_panel(whole[kept])
    np.testing.assert_array_equal(panel.table.values[:, 0], whole.where(kept))
    np.testing.assert_array_equal(panel.table.row_labels, whole.index)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 3, 6, 8, 11, 14], r"uneven gaps, most often of 3.*reset_index"),
        (range(2020, 1990, -1), "looks like years.*rename_axis"),
    ],
)
def test_unnamed_numbers_that_could_mean_two_things_are_refused(index, message):
    with pytest.raises(ValueError, match=message):
        read_panel(series(index))


# Calendars


@seeded
@given(
    days=st.sets(st.integers(0, 6), min_size=1),
    seed=SEEDS,
    zone=st.sampled_from([None, "CET", "America/Santiago", "Asia/Tokyo"]),
)
def test_any_set_of_weekdays_is_a_calendar(days, seed, zone):
    every = pd.date_range("2024-02-20 09:00", periods=140, tz=zone)
    every = every[every.day_of_week.isin(days)]
    rng, whole = np.random.default_rng(seed), series(every[:-5])
    holiday = whole.index[rng.integers(1, len(whole) - 1)]
    panel = read_panel(whole.drop(holiday).sample(frac=1, random_state=rng))
    np.testing.assert_array_equal(panel.table.values[:, 0], whole.mask(whole.index == holiday))
    np.testing.assert_array_equal(panel.table.rows, every[:-5].tz_localize(None))
    assert panel.calendar.after(panel.table.rows, 5).tolist() == every[-5:].tolist()


def on(weekdays):
    return series(DAYS[np.isin(WEEKDAYS[DAYS.day_of_week], weekdays.split())])


def test_a_six_day_week_has_a_season_of_six(tmp_path):
    sales = on("Mon Tue Wed Thu Fri Sat")
    sales = sales / 20 + 5 * (sales.index.day_of_week == 5)
    future = ahead(reopened(fit(ppl.structural(sales, seasonal=6)), tmp_path), 12)["mean"]
    days = future.indexes["time"].day_of_week
    assert 6 not in days
    np.testing.assert_allclose(future[:, 0] - future.median(), 5 * (days == 5), atol=0.5)


@pytest.mark.parametrize(
    ("data", "period", "message"),
    [
        (on("Mon Tue Wed Thu Fri"), 7, r"has 5: Mon.*Fri\. Use seasonal=5.*asfreq"),
        (on("Sun Mon Tue Wed Thu"), 7, "has 5"),
        (on("Mon Tue Wed Thu Fri Sat"), 5, "Use seasonal=6"),
        (on("Mon Tue Wed Thu Fri").asfreq("D"), 5, "drop the rows on Sat, Sun"),
    ],
)
def test_a_period_that_contradicts_the_calendar_is_refused(data, period, message):
    with pytest.raises(ValueError, match=message):
        ppl.structural(data, seasonal=period)
    ppl.structural(data.asfreq("D"), seasonal=7)


@pytest.mark.parametrize("zone", ["CET", "Asia/Tokyo", "America/New_York"])
def test_zoned_days_keep_their_dates(zone, tmp_path):
    days = series(DAYS.tz_localize(zone))
    as_text = pd.read_csv(io.StringIO(days.to_csv()))
    for data in days, as_text:
        result = reopened(known(data), tmp_path)
        assert result["observed_data"]["x"].sel(time="2024-03-11").item() == pytest.approx(
            days["2024-03-11"]
        )
        assert ahead(result, 1).indexes["time"][0] == pd.Timestamp("2024-04-10")
    np.testing.assert_array_equal(read_table(days).rows, DAYS)


def test_a_midnight_that_the_clocks_skip_is_still_a_day():
    days = series(pd.date_range("2024-09-01", periods=240, freq="h", tz="America/Santiago"))
    assert read_panel(days.resample("D").mean()).table.informative.all()


def as_format_1_held_it(result, dim, zone):
    """With the labels along `dim` read as local midnights, and put in UTC."""

    def in_utc(group):
        if dim not in group.indexes:
            return group
        return group.assign_coords({dim: group.indexes[dim].tz_localize(zone).tz_convert(None)})

    return result.map_over_datasets(in_utc)


def test_zoned_dates_of_format_1_stay_in_utc():
    plain = saved("dynamic_factor")
    result, options = as_format_1_held_it(plain, "time", "Asia/Tokyo"), json.loads(plain.options)
    options["calendar"]["zone"] = "Asia/Tokyo"
    result.attrs["options"] = json.dumps(options)
    new = plain["observed_data"]["x"].to_pandas().tz_localize("Asia/Tokyo")
    expected = as_format_1_held_it(xr.DataTree(ahead(plain)), "time", "Asia/Tokyo").to_dataset()
    xr.testing.assert_equal(ahead(result), expected)
    xr.testing.assert_equal(ahead(result, data=new[:-1].reindex(new.index)).coords, expected.coords)


def test_zoned_columns_of_format_1_are_still_found():
    plain, dates = saved("ppca"), DAYS[:5].rename(None)
    dated = plain.map_over_datasets(
        lambda group: group.assign_coords(feature=dates) if "feature" in group.dims else group
    )
    new = plain["observed_data"]["x"].to_pandas().set_axis(dates.tz_localize("CET"), axis=1)
    found = ppl.log_density(as_format_1_held_it(dated, "feature", "CET"), new.iloc[:, ::-1])
    np.testing.assert_allclose(found, ppl.log_density(plain))


# Saving

LONG_AGO = pd.date_range("1500", periods=3, freq="YS")


@pytest.mark.parametrize(
    "columns",
    [DAYS[:3], DAYS[:3].tz_localize("CET"), DAYS[:3].date, DAYS[:3] - DAYS[0], LONG_AGO],
)
def test_dated_columns_match_their_table_after_saving(columns, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=columns)
    result = fit(ppl.gaussian_mixture(table, 1))
    found = ppl.log_density(reopened(result, tmp_path), table.iloc[:, ::-1], progressbar=False)
    np.testing.assert_allclose(found, ppl.log_density(result, progressbar=False))


@pytest.mark.parametrize("start", ["1500", "2250"])
def test_dates_that_nanoseconds_cannot_hold_are_reopened(start, tmp_path):
    y = series(pd.date_range(start, periods=30, freq="YS"))
    result = known(y, exog=y**2)
    again = reopened(result, tmp_path)
    xr.testing.assert_equal(ahead(again, 2, [1, 2]), ahead(result, 2, [1, 2]))
    xr.testing.assert_equal(*(ppl.latents(each, progressbar=False) for each in (again, result)))


@pytest.mark.parametrize("factory", [ppl.gaussian_mixture, ppl.neural_latent, ppl.dynamic_factor])
@pytest.mark.parametrize("repeats", [1, 3])
def test_decimal_commas_are_named(factory, repeats):
    text = pd.concat([TABLE] * repeats).to_csv(sep=";", decimal=",", index=False)
    with pytest.raises(ValueError, match=r"'0,0' in row 0.*decimal comma"):
        factory(pd.read_csv(io.StringIO(text), sep=";"), 1)


def test_a_row_that_was_not_split_is_named():
    with pytest.raises(ValueError, match="sep=';'"):
        read_table(pd.read_csv(io.StringIO(TABLE.to_csv(sep=";"))))
