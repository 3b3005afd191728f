"""`outliers` against closed forms, enumeration and brute force, and on rows that the model made."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import pplatent as ppl
from pplatent._families.factor.family import FactorFamily
from pplatent._families.statespace import surprise as series_surprise
from pplatent._numerics.surprise import log_distance_tail, log_tail_among
from pplatent._results import outliers, surprise
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, fit, sample
from tests.results.gallery import (
    ALL,
    HEAVY,
    IN_TIME,
    ITEMS,
    ROWS,
    WALK,
    data_of,
    result_of,
    simulated,
    truth_of,
    with_gaps,
)

DISCRETE = "latent classes", "ordinal confirmatory"


def tails(result, data=None, **options):
    return ppl.outliers(result, data, **QUIET | options).sort_index()["tail_probability"].to_numpy()


def values_of(result):
    return {name: array.values[0, 0] for name, array in result["posterior"].items()}


def check_uniform(name, size=500, n_samples=4000):
    """For complete rows, for those that lack every other cell, and for those with just one."""
    if name in IN_TIME:
        rng = np.random.default_rng(0)
        found = tails(truth_of(name), [with_gaps(s, 0.3, rng) for s in simulated(name, 40)])
        parts = [found[::4]]  # neighbours' tails are correlated
    else:
        table = simulated(name, 3 * size)
        if name != "ica":
            own = table.columns.drop("g", errors="ignore")
            gaps = pd.DataFrame(False, table.index, table.columns)
            gaps.loc[size : 2 * size - 1, own[1::2]] = gaps.loc[2 * size :, own[1:]] = True
            table = table.mask(gaps)
        parts = tails(truth_of(name), table, n_samples=n_samples, random_seed=1).reshape(3, -1)
    for own in parts:
        own = np.sort(own[~np.isnan(own)].round(12))
        # Ties leave it uniform only at the values that it takes.
        marks = own if name in DISCRETE else np.linspace(0, 1, 101)
        gap = np.abs(np.searchsorted(own, marks, "right") / len(own) - marks).max()
        assert len(np.unique(own)) > 2
        assert gap < 1.95 * np.sqrt(1 / len(own) + 1 / n_samples)


@pytest.mark.parametrize("name", ALL)
def test_it_is_uniform_whatever_is_missing(name):
    check_uniform(name, *(300, 1500) * (name == "neural"))


@pytest.mark.parametrize(
    ("name", "function", "old", "new"),
    [
        ("factor_analysis", FactorFamily.log_tails, " - table.gaps_by_row", " + 0 * falls"),
        ("gaussian_mixture", surprise._Reference._simulated, "own.seen", "True"),
        (
            "dynamic_factor",
            series_surprise.gaussian_log_tails,
            "is_free.sum(axis=1)",
            "np.array(4)",
        ),
        ("Student structural", series_surprise.student_log_tails, "math.log(2) + ", ""),
    ],
)
def test_a_planted_bug_is_noticed(name, function, old, new):
    with planted(function, old, new):
        check_uniform(name)


def check_new_rows():
    """So few rows leave the parameters in doubt, which a new row must not be blamed for."""
    rng, found = np.random.default_rng(0), []
    for _ in range(25):
        rows = rng.normal(size=(220, 1)) + rng.normal(size=(220, 6))
        result = sample(ppl.factor_analysis(rows[:20], 1), draws=200, tune=100, chains=1)
        found.append(-np.log(tails(result, rows[20:])).mean())
    assert abs(np.mean(found) - 1) < 3.5 * stats.sem(found)


def test_new_rows_allow_for_doubt_about_the_parameters():
    check_new_rows()
    with planted(outliers._pooled, "np.nan_to_num(log_densities)", "0 * log_densities"):
        check_new_rows()


def distances(rows, mean, cov):
    errors = rows.to_numpy() - mean
    own = [(e[s], cov[np.ix_(s, s)]) for e, s in zip(errors, ~np.isnan(errors), strict=True)]
    return np.array([e @ np.linalg.solve(c, e) for e, c in own]), rows.count(axis=1).to_numpy()


STRETCHED = with_gaps((ROWS - ROWS.mean()).iloc[:40], 0.15, np.random.default_rng(0)).mul(
    np.geomspace(0.5, 6, 40), axis=0
)


@pytest.mark.parametrize("name", ["factor_analysis", "Student factors"])
def test_factor_models_have_their_closed_forms(name):
    v = values_of(truth_of(name))
    cov, rows = (
        v["loadings"] @ v["loadings"].T + np.diag(v["noise_variance"]),
        STRETCHED + v["intercept"],
    )
    distance, count = distances(rows, v["intercept"], cov)
    exact = (
        stats.f.sf(distance / count, count, v["df"])
        if "df" in v
        else stats.chi2.sf(distance, count)
    )
    np.testing.assert_allclose(tails(truth_of(name), rows), exact, rtol=1e-6)
    if "df" not in v:
        whole = rows.dropna()
        scaled = np.linalg.solve(cov, (whole - v["intercept"]).T).T ** 2 / np.diag(
            np.linalg.inv(cov)
        )
        blamed = ppl.outliers(truth_of(name), whole).sort_index()["column"]
        assert list(blamed) == list(whole.columns[scaled.argmax(axis=1)])


@pytest.mark.parametrize("likelihood", ["gaussian", "student_t"])
def test_simulation_follows_a_closed_form_far_past_its_samples(likelihood):
    result = fit(ppl.mixture(HEAVY, 1, likelihood), **UNCHECKED)
    v = values_of(result)
    rows = STRETCHED.mul(np.geomspace(1, 100 if "df" in v else 2, 40), axis=0)
    distance, count = distances(rows, v["means"][0], v["covariances"][0])
    exact = (
        stats.f.logsf(distance / count, count, v["df"])
        if "df" in v
        else stats.chi2.logsf(distance, count)
    )
    assert exact.min() < np.log(1e-9)
    # The count at which extrapolation starts is 22% in doubt, and so is the gamma's shape a little.
    np.testing.assert_allclose(np.log(tails(result, rows, n_samples=20_000)), exact, 0.02, 0.7)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_rows_get_the_mass_of_all_that_are_no_likelier(name):
    every = pd.DataFrame(itertools.product(["low", "mid", "high"], repeat=4), columns=list("abde"))
    every = every.reindex(columns=list(ITEMS))
    mass = np.exp(ppl.log_density(truth_of(name), every, **QUIET).values)
    exact = (mass <= mass[:, None]) @ mass / mass.sum()
    np.testing.assert_allclose(tails(truth_of(name), every), exact, rtol=1e-6)


def test_too_many_discrete_rows_to_list_are_simulated_with_their_ties():
    rng = np.random.default_rng(0)
    result = fit(ppl.mixture(rng.random((50, 30)) < 0.3, 1), **UNCHECKED)
    result["posterior"]["probabilities"].values[:] = [0.9, 0.1] * 30
    counts = np.arange(15)
    found = tails(result, np.arange(30) < counts[:, None])
    ratios = found / stats.binom.sf(counts - 1, 30, 0.1)
    np.testing.assert_allclose(ratios[:9], 1, atol=0.15)
    assert (np.diff(found) < 0).all() and (ratios > 0.5).all() and (ratios < 30).all()


def test_counts_are_judged_in_both_tails():
    counts = np.random.default_rng(0).poisson(20, 100).astype(float)
    result, every = fit(ppl.mixture(counts, 1, "poisson"), **UNCHECKED), np.arange(100.0)
    mass = stats.poisson.pmf(every, counts.mean())
    exact = (mass <= mass[:, None]) @ mass
    np.testing.assert_allclose(np.log(tails(result, every)), np.log(exact), atol=1.0)


@pytest.mark.parametrize("noise", ["gaussian", "student_t"])
def test_a_step_is_judged_given_all_the_others(noise):
    series = WALK["a"].iloc[:30].copy()
    result = sample(ppl.structural(series, noise=noise), draws=1, tune=5, chains=1)
    for name, value in {"obs_variance": 1.0, "level_variance": 0.3, "df": 1e5}.items():
        if name in result["posterior"]:
            result["posterior"][name].values[:] = value
    series[[5, 20]] += 4
    steps = np.arange(30)
    precision = np.linalg.inv(1e7 + 0.3 * np.minimum.outer(steps, steps) + np.eye(30))
    z = precision @ (series - series.mean()) / np.sqrt(np.diag(precision))
    np.testing.assert_allclose(tails(result, series), 2 * stats.norm.sf(abs(z)), rtol=0.03)


def test_a_student_step_has_the_tail_of_a_convolution():
    result = truth_of("Student structural").copy(deep=True)
    for name, value in {"obs_variance": 1.0, "level_variance": 1e-8, "df": 3}.items():
        result["posterior"][name].values[:] = value
    spread = stats.norm(0, (3 / 2 / 400) ** 0.5)  # the level's, from the information 2 / 3 a step
    for error in (1, 8, 1e3, 1e8):
        series = pd.DataFrame({"a": np.r_[np.zeros(200), error, np.zeros(200)]})
        exact = integrate.quad(lambda u, e=error: 2 * stats.t.sf(e - u, 3) * spread.pdf(u), -1, 1)[
            0
        ]
        np.testing.assert_allclose(tails(result, series)[200], exact, rtol=0.02)


def test_a_step_that_alone_sets_a_state_is_not_judged():
    series = WALK["a"].iloc[:18]
    found = tails(fit(ppl.structural(series, "level", 12), **UNCHECKED))
    assert list(np.flatnonzero(np.isnan(found))) == list(range(6, 12))


@pytest.mark.parametrize("name", [name for name in ALL if name not in DISCRETE])
def test_gross_errors_come_first_in_their_order_with_their_columns(name):
    table = data_of(name).iloc[:60].copy()
    columns = table.select_dtypes(float).columns.drop("f", errors="ignore")
    sizes = {10: 1e6, 50: 1e3, 30: 30}
    if name in IN_TIME:  # a wild step spoils its neighbours' predictions, so each has a series
        parts = [table.copy() for _ in sizes]
        for part, size in zip(parts, sizes.values(), strict=True):
            part.loc[20, columns[-1]] += size * table[columns[-1]].std()
        found = ppl.outliers(result_of(name), parts, **QUIET).groupby("series").head(1)
        assert list(found.index) == [(0, 20), (1, 20), (2, 20)]
        assert set(found["column"]) == {columns[-1]}
        return
    blamed = [columns[k % len(columns)] for k in range(3)]
    for (row, size), column in zip(sizes.items(), blamed, strict=True):
        table.loc[row, column] += size * table[column].std()
    found = ppl.outliers(result_of(name), table, n_samples=1000, **QUIET).head(3)
    assert list(found.index) == list(sizes) and list(found["column"]) == blamed
    assert found["tail_probability"].max() < 1e-3


@pytest.mark.parametrize("name", ["gaussian_mixture", "ordinal factors", "noisy ica", "neural"])
def test_a_cell_that_is_odd_only_beside_the_others_is_blamed(name):
    table = data_of(name)
    row = table.iloc[[ROWS["a"].argsort().iloc[-15]]].assign(b=ROWS["b"].quantile(0.03))
    found = ppl.outliers(result_of(name), row, n_samples=1000, **QUIET).iloc[0]
    assert found["column"] == "b" and found["tail_probability"] < 0.005


@pytest.mark.parametrize("name", [name for name in ALL if name not in DISCRETE])
def test_an_unmasked_fill_value_comes_first_or_is_refused(name):
    table = data_of(name).iloc[:30].copy()
    for value in 1e12, 9.97e36:
        table.loc[7, "a"] = value
        assert ppl.outliers(result_of(name), table, n_samples=400, **QUIET).index[0] == 7
    table.loc[7, "a"] = 1e160
    with pytest.raises(ValueError, match=r"'a' is too extreme.*row 7"):
        ppl.outliers(result_of(name), table, **QUIET)


def test_many_heavy_tailed_sources_do_not_overflow():
    rng = np.random.default_rng(0)
    rows = 1e-3 * rng.standard_t(3, (500, 5)) @ rng.normal(size=(5, 5))
    result = fit(ppl.ica(rows, source="student_t"), **UNCHECKED)
    near, far = ppl.log_density(result, np.outer([1e20, 1e40], rows[0]), **QUIET).values
    assert near - far == pytest.approx(5 * 4 * np.log(1e20))  # each density falls as s^-4


@pytest.mark.parametrize("name", DISCRETE)
def test_an_answer_against_the_grain_is_blamed(name):
    row = {"a": "high", "b": "high", "c": "high", "d": "high", "e": "low", "f": "low"}
    assert ppl.outliers(result_of(name), row, **QUIET)["column"].item() == "e"


@pytest.mark.parametrize("name", ["tied mixture", "ppca", "dynamic_factor"])
def test_an_empty_row_comes_last_and_unjudged(name):
    table = data_of(name).iloc[:9].copy()
    table.iloc[3] = np.nan
    found = ppl.outliers(result_of(name), table, **QUIET)
    assert list(found) == ["tail_probability", "column"] and found.index[-1] == 3
    assert found.iloc[-1].isna().all() and found.iloc[:-1].notna().all(axis=None)
    assert found["tail_probability"].iloc[:-1].is_monotonic_increasing
    assert ppl.outliers(result_of(name), table.iloc[[3]]).isna().all(axis=None)


def test_the_most_surprising_rows_get_more_samples(monkeypatch):
    monkeypatch.setattr(surprise, "_WORK", 4e8)
    result = fit(ppl.gaussian_mixture(ROWS, 1), **UNCHECKED)
    v, rows = (
        values_of(result),
        with_gaps(pd.concat([ROWS] * 2, ignore_index=True), 0.4, np.random.default_rng(0)),
    )
    rows, sizes = rows.dropna(how="all"), []
    monkeypatch.setattr(
        surprise,
        "log_tail_among",
        lambda s, *rest: sizes.append(len(s)) or log_tail_among(s, *rest),
    )
    exact = stats.chi2.sf(*distances(rows, v["means"][0], v["covariances"][0]))
    worst = exact.argsort()[:10]
    np.testing.assert_allclose(tails(result, rows)[worst], exact[worst], rtol=0.5)
    assert sizes[-1] > 2 * sizes[0]


def test_without_a_seed_every_call_gives_the_same():
    ask = lambda **seed: ppl.outliers(result_of("noisy ica"), n_samples=400, **seed)  # noqa: E731
    assert ask().equals(ask()) and not ask(random_seed=1).equals(ask(random_seed=2))
    with pytest.raises(ValueError, match=r"`n_samples`.*400"):
        ppl.outliers(result_of("noisy ica"), n_samples=5)


def test_log_tails_run_on_smoothly_past_underflow():
    distance = np.geomspace(500, 1e5, 60)
    np.testing.assert_allclose(log_distance_tail(distance, np.array(2)), -distance / 2, 1e-9)
    exact = -500 * np.log1p(distance / 1000)
    np.testing.assert_allclose(log_distance_tail(distance, np.array(2), 1000), exact, 1e-9)
