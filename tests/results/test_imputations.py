"""`imputations` draws from the joint law of the missing cells, and Rubin's rules cover."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplatent as ppl
from benchmarks import rubin
from pplatent._families.factor.family import FactorFamily
from pplatent._families.factor.measurement.queries import RowQueries
from pplatent._families.mixture import completing
from pplatent._families.statespace import paths
from pplatent._model.marginal import MarginalFamily
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, fit
from tests.results.gallery import (
    ALL,
    HEAVY,
    IN_TIME,
    ROWS,
    model_of,
    result_of,
    simulated,
    truth_of,
    with_gaps,
)


def features(table, lags):
    """Bounded functions of each cell and of its size, and the products of all pairs of them."""
    cells = np.tanh(np.c_[table, table**2 / 4])
    cells = np.c_[cells[1:], cells[:-1]] if lags else cells
    cells = np.c_[np.ones(len(cells)), cells]
    first, second = np.triu_indices(cells.shape[1])
    return (cells[:, first] * cells[:, second])[:, 1:]


def check_joint_law(name, spoil=lambda tables: tables[0]):
    """Rows from the model, hidden in part and then imputed, are again rows from the model."""
    rng, is_series = np.random.default_rng(0), name in IN_TIME
    whole = simulated(name, 150 if is_series else 4000)
    gapped = [with_gaps(s, 0.4, rng) for s in whole] if is_series else with_gaps(whole, 0.4, rng)
    with pytest.warns(ppl.DiagnosticWarning, match="one value of the parameters.*too narrow"):
        tables = ppl.imputations(truth_of(name), 2, gapped, random_seed=1)  # not that of `whole`
    both = pd.concat([*whole, *spoil(tables)] if is_series else [whole, spoil(tables)])
    both = both.apply(lambda c: c if c.dtype.kind == "f" else c.factorize()[0]).to_numpy(float)
    if "structural" in name:
        both = np.diff(both, axis=0, prepend=0)
    spread = stats.iqr(both, axis=0)
    both = (both - np.median(both, axis=0)) / np.where(spread > 0, spread, 1)
    parts = both.reshape(2, len(whole), -1, both.shape[1])
    if is_series:
        means = np.array([[features(s[1:], True).mean(axis=0) for s in own] for own in parts])
    else:
        means = np.array([features(own[:, 0], False) for own in parts])
    gaps = means[1] - means[0]
    assert (np.abs(gaps.mean(axis=0)) <= 4.5 * gaps.std(axis=0) / len(gaps) ** 0.5).all()


@pytest.mark.parametrize("name", [name for name in ALL if name != "ica"])
def test_imputed_rows_have_the_law_of_whole_ones(name):
    check_joint_law(name)


def test_that_cells_drawn_one_by_one_do_not():
    def cell_by_cell(tables):
        return tables[0].assign(a=tables[1]["a"])

    with pytest.raises(AssertionError):
        check_joint_law("factor_analysis", cell_by_cell)


def test_that_correlated_noise_drawn_afresh_does_not():
    with planted(paths.draw_cells, "if engine.structure.correlated:", "if False:"):
        check_joint_law("state_space")


ELLIPTICAL = {
    "Gaussian mixture": lambda: ppl.gaussian_mixture(HEAVY, 1),
    "Student mixture": lambda: ppl.mixture(HEAVY, 1, "student_t"),
    "Student factors": lambda: model_of("Student factors"),
}


def check_conditional(name):
    """Given two far cells, the distance of the other four is chi-square, or F."""
    result = fit(ELLIPTICAL[name](), n_init=1, **UNCHECKED)
    v = {name: array.values[0, 0] for name, array in result["posterior"].items()}
    if "means" in v:
        mean, cov = v["means"][0], v["covariances"][0]
    else:
        mean, cov = v["intercept"], v["loadings"] @ v["loadings"].T + np.diag(v["noise_variance"])
    seen, slopes = np.array([4, -30]), np.linalg.solve(cov[:2, :2], cov[:2, 2:])
    rows = np.tile(np.r_[mean[:2] + seen, [np.nan] * 4], (4000, 1))
    errors = ppl.imputations(result, 1, rows, **QUIET)[0][:, 2:] - mean[2:] - seen @ slopes
    distance = np.vecdot(errors @ np.linalg.inv(cov[2:, 2:] - cov[2:, :2] @ slopes), errors)
    law = stats.chi2(4)
    if "df" in v:
        stretch = (v["df"] + seen @ np.linalg.solve(cov[:2, :2], seen)) / (v["df"] + 2)
        law = stats.f(4, v["df"] + 2, scale=4 * stretch)
    assert stats.kstest(distance, law.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "function", "old", "new"),
    [
        ("Gaussian mixture", completing._gaps_given, "cholesky(own).mT", "cholesky(own)"),
        ("Student mixture", completing._gaps_given, "(df + distance)", "(df + n_seen)"),
        ("Student factors", RowQueries.drawn, "np.sqrt(given.scale)[:, None] * ", ""),
    ],
)
def test_missing_cells_have_their_conditional_law(name, function, old, new):
    check_conditional(name)
    with planted(function, old, new):
        check_conditional(name)


def test_a_family_with_only_cell_mixtures_is_completed_by_the_chain_rule(monkeypatch):
    monkeypatch.setattr(FactorFamily, "complete", MarginalFamily.complete)
    check_joint_law("factor_analysis")


def check_skewed_factor():
    """One top answer to a steep item leaves the factor far from Gaussian."""
    rows = ROWS[["a", "b"]].assign(c=ROWS["c"] > 0)
    result = fit(ppl.factor_analysis(rows, 1), "map", **UNCHECKED)
    values = {"loadings": [[1], [1], [4]], "intercept": 0, "noise_variance": [0.01, 1, 1]}
    for name, value in (values | {"thresholds": 0}).items():
        result["posterior"][name].values[:] = value
    new = pd.DataFrame({"a": np.nan, "b": np.nan, "c": [True] * 8000})
    drawn = ppl.imputations(result, 1, new, **QUIET)[0]["a"]
    correlation = 4 / np.sqrt(17 * 1.01)
    exact = stats.skewnorm(correlation / np.sqrt(1 - correlation**2), scale=np.sqrt(1.01))
    assert stats.kstest(drawn, exact.cdf).pvalue > 0.001


def test_ordinal_cells_skew_the_imputations():
    check_skewed_factor()
    with planted(RowQueries._factors, "range(_METROPOLIS_STEPS)", "range(0)"):
        check_skewed_factor()


def test_rubins_rules_cover_and_cell_by_cell_draws_do_not():
    repeats, methods = 80, ["imputations", "cell by cell"]
    found = rubin.study(rubin.CASES["factor_analysis"], repeats, methods)
    least = stats.binom.ppf(0.002, repeats, 0.95) / repeats
    is_sound = (found["coverage"] >= least) & (found["bias"].abs() < 0.07)
    assert list(is_sound) == [True, False]


@pytest.mark.parametrize("name", ["factor_analysis", "gaussian_mixture", "noisy ica"])
def test_each_table_has_a_draw_of_the_parameters_of_its_own(name):
    result = result_of(name).copy(deep=True)
    level = result["posterior"]["means" if "mixture" in name else "intercept"]
    level += 1000 * level["draw"]
    tables = ppl.imputations(result, 10, pd.DataFrame(np.nan, range(5), list(ROWS)), **QUIET)
    draws = np.array([(table["a"] / 1000).round() for table in tables])
    assert (draws == draws[:, :1]).all() and set(np.diff(np.sort(draws[:, 0]))) == {2}


def test_a_seed_repeats_and_the_tables_are_separate():
    gapped = with_gaps(ROWS, 0.2, np.random.default_rng(0))
    first, again, other = (
        ppl.imputations(result_of("ppca"), 30, gapped, random_seed=seed) for seed in (1, 1, 2)
    )
    assert len(first) == 30 and first[3].equals(again[3]) and not first[3].equals(other[3])
    first[0].iloc[:] = 0
    assert first[1].ne(0).all(axis=None) and gapped.isna().any(axis=None)


def test_a_step_without_its_regressors_is_left_missing_and_said_to_be():
    series, exog = ROWS["a"].mask(ROWS.index.isin([3, 9])), ROWS["b"].mask(ROWS.index == 9)
    result = fit(ppl.structural(series, exog=exog), **UNCHECKED)
    with pytest.warns(ppl.DiagnosticWarning, match="1 of .*'a'.*regressors are unknown"):
        (table,) = ppl.imputations(result, 1, **QUIET)
    assert list(table.index[table.isna()]) == [9]


@pytest.mark.parametrize(
    ("size", "message"), [(0, "`size`"), (2.5, "`size`"), (10**9, "GiB.*smaller `size`")]
)
def test_a_bad_size_is_refused(size, message):
    with pytest.raises(ValueError, match=message):
        ppl.imputations(result_of("ppca"), size)


def test_the_network_imputes_levels_that_are_numbers_on_their_own_scale():
    rows = ROWS[["a", "b"]].assign(c=1.0 + (ROWS["c"] > 0))
    rows.loc[:19, "c"] = np.nan
    model = ppl.neural_latent(rows, 1, (), {"c": "bernoulli"})
    result = ppl.fit(model, "vb", n_init=1, max_iter=30, **UNCHECKED)
    found = ppl.impute(result, **QUIET)
    cell = found.sel(feature="c")
    np.testing.assert_allclose(cell["mean"], 1 + found["probability"].sel(category="c=2"))
    assert (cell["mean"][20:] == rows["c"][20:]).all()
    assert {*cell["lower"].values, *cell["upper"].values} == {1, 2}
    denoised = ppl.reconstruct(result, **QUIET).sel(feature="c")
    assert ((denoised["lower"] >= 1) & (denoised["lower"] < denoised["upper"])).all()
    np.testing.assert_allclose(denoised["mean"][:20], cell["mean"][:20], atol=0.03)
    assert set(ppl.imputations(result, 1, **QUIET)[0]["c"]) == {1, 2}
