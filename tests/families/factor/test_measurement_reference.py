"""Maximum likelihood, scores and fit indices against lavaan's and a fine quadrature's."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._families.factor.indices import saturated
from pplatent._results.stored import stored_parameters
from pplatent._targets.target import Target
from tests.families.factor.measured import SCALAR, Truth, blocks
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, sample

DATA = Path(__file__).parents[2] / "data"
REFERENCE = json.loads((DATA / "measurement.json").read_text())
ABILITIES = REFERENCE["cfa_holzinger"]["factors"]
INDICES = ["chi_square", "df", "cfi", "tli", "rmsea", "srmr"]


def table_for(name):
    if name == "ordinal_lsat7":
        counts = json.loads((DATA / "mixtures.json").read_text())["lca_lsat7_k2"]["patterns"]
        return np.repeat([[cell == "1" for cell in row] for row in counts], [*counts.values()], 0)
    if "holzinger" in name:
        return ppl.datasets.holzinger(schools=True)
    table = ppl.datasets.bfi()[REFERENCE[name]["columns"]]
    return table.dropna() if name.endswith("complete") else table


def assert_as_in(result, expected):
    assert result["fit"]["log_likelihood"].item() == pytest.approx(expected["loglik"], abs=1e-4)
    assert result["fit"]["n_parameters"] == expected["n_parameters"]
    indices = ppl.fit_indices(result)
    for name in expected.keys() & INDICES:
        assert indices[name] == pytest.approx(expected[name], rel=1e-4), name


def means(frame):
    return frame.xs("mean", axis=1, level=1).to_numpy()


@pytest.mark.parametrize("name", ["cfa_holzinger", "cfa_bfi_fiml"])
def test_a_confirmatory_fit_is_lavaans(name):
    expected = REFERENCE[name]
    model = ppl.confirmatory_factor(table_for(name), expected["factors"])
    assert_as_in(result := fit(model), expected)
    for variable, value in draws_of(result).items():
        np.testing.assert_allclose(value[0], expected[variable.replace("cept", "cepts")], atol=1e-4)
    np.testing.assert_allclose(
        means(ppl.factor_table(result).loadings)[:, :-2], expected["loadings_std"], atol=1e-4
    )
    assert list(result["posterior"]["component"]) == list(expected["factors"])


def test_so_are_the_two_schools_under_each_invariance():
    expected, table = REFERENCE["cfa_holzinger_two_groups"], table_for("holzinger")

    def fitted(*equal):
        return fit(
            ppl.confirmatory_factor(table, ABILITIES, groups=table["school"][::-1], equal=equal)
        )

    assert_as_in(fitted(), expected["nothing_equal"])
    assert_as_in(fitted("loadings"), expected["loadings_equal"])
    assert_as_in(result := fitted(*SCALAR), expected)
    assert ppl.fit_indices(fitted(*SCALAR, "noise_variance"))["df"] == expected["df"] + 9
    found, loadings = result["posterior"].dataset.squeeze(), ppl.factor_table(result).loadings
    np.testing.assert_allclose(found["loadings"], expected["loadings"], atol=1e-4)
    np.testing.assert_allclose(found["intercept"], expected["intercepts"], atol=1e-4)
    for group in expected["groups"]:
        own = found.sel(group=group["label"])
        for name in "noise_variance", "factor_correlation", "factor_mean":
            np.testing.assert_allclose(own[name], group[name], atol=1e-4)
        np.testing.assert_allclose(
            own["factor_variance"], np.diag(group["factor_covariance"]), atol=1e-4
        )
        np.testing.assert_allclose(
            means(loadings.loc[group["label"]])[:, :3], group["loadings_std"], atol=1e-4
        )


def fitted_moments(name):
    """The fit, and each group's rows with the mean and covariance that it implies."""
    expected, table = REFERENCE[name], table_for(name)
    labels = [group["label"] for group in expected.get("groups", ())]
    given = {"groups": table["school"], "equal": SCALAR} if labels else {}
    make = partial(ppl.confirmatory_factor, factors=expected["factors"], **given)
    result, groups = fit(make(table)), []
    for label in labels or [None]:
        own = result["posterior"].dataset.squeeze()
        own, rows = (own.sel(group=label), table["school"] == label) if labels else (own, ...)
        loadings = own["loadings"].values
        pattern = loadings * np.sqrt(np.asarray(own.get("factor_variance", 1.0)))
        mean = own["intercept"].values + (loadings @ own["factor_mean"].values if labels else 0)
        common = pattern @ own["factor_correlation"].values @ pattern.T
        groups.append(
            (np.asarray(rows) if labels else rows, mean, common + np.diag(own["noise_variance"]))
        )
    return make, table[expected["columns"]].astype(float), result, groups


CONFIRMED = [name for name in REFERENCE if name.startswith("cfa")]


@pytest.mark.parametrize("name", CONFIRMED)
def test_the_likelihoods_curvature_gives_lavaans_standard_errors(name):
    """For complete rows lavaan's information is the expected one: that of rows that fit exactly."""
    make, table, result, groups = fitted_moments(name)
    values = table.to_numpy(copy=True)
    for rows, mean, covariance in groups if np.isfinite(values).all() else ():
        white = np.linalg.qr(values[rows] - values[rows].mean(axis=0))[0] * len(values[rows]) ** 0.5
        values[rows] = mean + white @ np.linalg.cholesky(covariance).T
    family = Target(make(pd.DataFrame(values, table.index, table.columns))).family
    own, vector = family.parameterisation, stored_parameters(result, family)[0]
    position = own.maps().unconstrain.map(vector, own.free.size)[1]
    steps = 1e-5 * np.eye(len(position))
    density = own.of_position(family.likelihood(True), True)
    above, below = (density.map(position + side * steps, len(position))[1] for side in (1, -1))
    moved = own.maps().constrain.map(position + steps, len(vector))[1]
    slopes = family.layout.split((moved - vector) / 1e-5)["loadings"]
    variances = np.einsum("idk,ij,jdk->dk", slopes, np.linalg.inv((below - above) / 2e-5), slopes)
    np.testing.assert_allclose(np.sqrt(variances), REFERENCE[name]["loadings_se"], atol=1e-5)


@pytest.mark.parametrize("name", CONFIRMED)
def test_the_fitted_moments_give_lavaans_srmr_with_means(name):
    _, table, _, groups = fitted_moments(name)
    errors, sizes = [], []
    for rows, mean, covariance in groups:
        values = np.ascontiguousarray(table.to_numpy()[rows])
        start = saturated.Moments(mean[None], covariance[None], np.inf)
        free = saturated.maximum([saturated.Group(values, np.ones(len(values)))], start)[1]
        sd = np.sqrt(np.diag(free.covariance[0]))
        residuals = ((free.covariance[0] - covariance) / np.outer(sd, sd))[np.tril_indices(len(sd))]
        errors.append(np.sqrt(np.mean(np.r_[residuals, (free.mean[0] - mean) / sd] ** 2)))
        sizes.append(len(values))
    assert np.average(errors, weights=sizes) == pytest.approx(
        REFERENCE[name]["srmr_with_means"], rel=1e-4
    )


@pytest.mark.parametrize("name", [name for name in REFERENCE if name.startswith("ordinal")])
@pytest.mark.parametrize("is_confirmatory", [False, True])
def test_an_ordinal_fit_and_its_scores_are_the_references(name, is_confirmatory):
    expected, table = REFERENCE[name], pd.DataFrame(table_for(name))
    given = {"likelihood": "ordinal" if "bfi" in name else None}
    factory, size = (
        (ppl.confirmatory_factor, {"z": list(table)})
        if is_confirmatory
        else (ppl.factor_analysis, 1)
    )
    assert_as_in(result := fit(factory(table, size, **given)), expected)
    for variable, value in draws_of(result).items():
        np.testing.assert_allclose(value.ravel(), np.ravel(expected[variable]), atol=1e-4)
    np.testing.assert_allclose(
        means(ppl.factor_table(result).loadings)[:, 0], expected["loadings_std"], atol=1e-4
    )
    scores = ppl.latents(result, **QUIET).isel(obs=expected["rows"], component=0)
    np.testing.assert_allclose(scores["scores"], expected["score_mean"], atol=1e-4)
    np.testing.assert_allclose(scores["scores_sd"], expected["score_sd"], atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda data, **given: ppl.confirmatory_factor(data, ABILITIES, **given),
        lambda data, **given: ppl.factor_analysis(data, 3, **given),
        lambda data, **given: ppl.ppca(data, 2, **given),
    ],
)
def test_a_covariance_matrix_gives_the_fit_of_its_rows(make):
    rows = ppl.datasets.holzinger()
    triangle = rows.cov().where(np.tri(9, dtype=bool)).iloc[::-1]
    theirs, ours = fit(make(rows)), fit(make(triangle, n_rows=301))
    pd.testing.assert_series_equal(ppl.fit_indices(ours), ppl.fit_indices(theirs), rtol=1e-4)
    np.testing.assert_allclose(
        ours["posterior"]["loadings"], theirs["posterior"]["loadings"], atol=1e-4
    )
    drawn = ppl.sample(make(rows.corr(), n_rows=301), **QUIET)
    assert ppl.diagnose(drawn).ok and "log_likelihood" not in drawn.children
    for query in ppl.latents, ppl.log_likelihood, ppl.plots.scores, lambda r: ppl.impute(r, rows):
        with pytest.raises(ValueError, match="neither the rows nor their means"):
            query(drawn)


def test_the_bayesian_indices_are_near_the_classical_ones():
    model = ppl.confirmatory_factor(ppl.datasets.holzinger(), ABILITIES)
    ours, expected = ppl.fit_indices(sample(model)), pd.Series(REFERENCE["cfa_holzinger"])
    np.testing.assert_allclose(ours[INDICES], expected[INDICES].astype(float), rtol=0.07)
    assert ours["p_value"] < 0.001


NULLS = {
    "gaps": Truth((0,) * 5, blocks(5), 400, gaps=[(n, n % 5) for n in range(150)]),
    "student": Truth((0,) * 5, blocks(5), 400, is_student=True),
    "ordinal": Truth((3, 2, 0, 4, 3), blocks(5), 600, gaps=[(n, n % 5) for n in range(150)]),
    "ordinal-groups": Truth(
        (3, 3, 3, 3), blocks(4), 800, n_groups=2, equal=(*SCALAR, "noise_variance")
    ),
}


def tables_from(truth, count):
    draw = truth.example()[0]
    draw["loadings"][:] = 0.9
    draw.get("noise_variance", np.zeros(1))[:] = 1
    if "thresholds" in draw:
        draw["thresholds"][:] = np.concatenate(
            [np.linspace(-1, 1, n + 1)[1:-1] for n in truth.levels]
        )
    return truth.data(np.random.default_rng(0), {n: v.repeat(count, 0) for n, v in draw.items()})


@pytest.mark.parametrize("name", NULLS)
def test_under_the_model_the_statistic_is_chi_squared(name):
    truth, options = NULLS[name], UNCHECKED | {"n_init": 1}
    found = pd.DataFrame(
        [ppl.fit_indices(ppl.fit(truth.model(t), "em", **options)) for t in tables_from(truth, 40)]
    )
    assert found["df"].nunique() == 1
    assert stats.kstest(found["p_value"], "uniform").pvalue > 0.005
    assert (
        stats.kstest(stats.chi2.sf(2 * found["chi_square"], found["df"]), "uniform").pvalue < 0.005
    )


@pytest.mark.parametrize("name", NULLS)
def test_the_predictive_p_value_tells_a_wrong_model_from_the_right_one(name):
    truth = NULLS[name]
    (table,) = tables_from(truth, 1)
    assert 0.05 < ppl.fit_indices(sample(truth.model(table), draws=200), **QUIET)["p_value"] < 0.95
    # Reordering the rows of two columns leaves those correlated with each other alone.
    table[:, :2] = np.roll(table[:, :2], 2, axis=0)
    assert ppl.fit_indices(sample(truth.model(table), draws=200), **QUIET)["p_value"] < 0.02


@pytest.mark.parametrize("levels", [(0, 0, 0, 0), (2, 3, 5, 4)])
def test_omega_and_alpha_are_those_of_simulated_sum_scores(levels):
    truth, rng = Truth(levels, blocks(4), 1500, gaps=()), np.random.default_rng(0)
    draw = truth.example()[0] | {"loadings": np.array([[[1.2], [-0.8], [0.6], [1.0]]])}
    result = fit(truth.model(truth.data(rng, draw)[0]))
    own = {name: value[0] for name, value in truth.of_group(draws_of(result), 0).items()}
    common, keys = rng.normal(size=(200_000, 1)) * own["loadings"].T, np.sign(own["loadings"][:, 0])
    forms = common + rng.normal(size=(2, *common.shape)) * own["noise_variance"] ** 0.5
    for d in np.flatnonzero(levels):
        forms[..., d] = np.searchsorted(own["thresholds"][truth.owners == d], forms[..., d])
    alpha = 4 / 3 * (1 - forms[0].var(axis=0).sum() / (forms[0] @ keys).var())
    expected = np.corrcoef(forms @ keys)[0, 1], alpha
    np.testing.assert_allclose(means(ppl.factor_table(result).reliability)[0], expected, atol=0.005)


def test_students_t_keeps_its_loadings_beside_wild_rows():
    rows = ppl.datasets.holzinger()
    wild = rows.copy()
    wild.iloc[:6] *= np.random.default_rng(0).choice([1, 10, 1000], (6, 9))
    found = {}
    for kind in "gaussian", "student_t":
        result = sample(ppl.confirmatory_factor(wild, ABILITIES, likelihood=kind), draws=300)
        found[kind] = means(ppl.factor_table(result).loadings)[:, :3]
    expected = REFERENCE["cfa_holzinger"]["loadings_std"]
    assert (
        np.abs(found["student_t"] - expected).max()
        < 0.1
        < np.abs(found["gaussian"] - expected).max()
    )
