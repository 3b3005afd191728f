"""Tables and arguments as users give them, and results as they keep them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.factor.measured import SCALAR, Truth, blocks
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, pymc_sample, reopened, sample

PUPILS = ppl.datasets.holzinger(schools=True)
TWO = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"]}
WORDS = ["never", "often", "always"]
RATED = PUPILS.assign(x1=pd.qcut(PUPILS["x1"], 3, WORDS), x4=PUPILS["x4"] > 3)
GAPPED = RATED.astype({"x4": "boolean"}).mask(np.eye(301, 10, dtype=bool) & (np.arange(10) < 9))
AGREEING = ppl.datasets.bfi().iloc[:400, :5]


def declared(items, levels):
    return items.astype(pd.CategoricalDtype(np.array(levels, float), ordered=True))


def confirm(data=PUPILS, factors=TWO, **given):
    return ppl.confirmatory_factor(data, factors, **given)


def with_zeros_at(sigma):
    return {"loadings": pm.Normal.dist(0, np.where(blocks(3, 3), 1.0, sigma))}


REFUSED = {
    "one column": lambda: confirm(factors=TWO | {"lone": ["x7"]}),
    "6 parameters for 5 moments": lambda: confirm(factors={"f": ["x1", "x2"]}),
    "not identified.*'noise_correlation'": lambda: confirm(
        factors={"f": ["x1", "x2", "x3"]}, correlated_noise=[("x1", "x2")]
    ),
    "not identified.*'factor_correlation'": lambda: confirm(
        factors=TWO | {"all": list(PUPILS)[:6]}
    ),
    "'visual' lists 'y'": lambda: confirm(factors={"visual": ["x1", "y"]}),
    "each only once": lambda: confirm(factors={"f": ["x1", "x1", "x2"]}),
    "must map each factor": lambda: confirm(factors={"f": "x1 + x2 + x3"}),
    "must list pairs": lambda: confirm(correlated_noise=("x1", "x4")),
    "'x9', which no factor lists": lambda: confirm(correlated_noise=[("x1", "x9")]),
    "needs `groups`": lambda: confirm(equal=["loadings"]),
    "`equal` must be one of": lambda: confirm(groups="school", equal=["intercepts"]),
    "missing in 1 rows": lambda: confirm(groups=PUPILS["school"].mask(PUPILS.index == 3)),
    "another index": lambda: confirm(groups=PUPILS["school"].set_axis(PUPILS.index + 1)),
    "from 2 to 100 labels": lambda: confirm(groups=np.arange(301)),
    "group True: Too few rows": lambda: confirm(groups=np.arange(301) < 3),
    "group 'Pasteur'.*'x1' is wholly missing": lambda: confirm(
        RATED.assign(x1=RATED["x1"].where(PUPILS["school"] != "Pasteur")), groups="school"
    ),
    "whole rows": lambda: confirm(likelihood={"x1": "student_t"}),
    "order is not known": lambda: confirm(RATED.astype({"x1": str}), likelihood={"x1": "ordinal"}),
    "'x1' holds text.*ordered=True": lambda: confirm(RATED.astype({"x1": str})),
    "'x1' holds ordered text.*'gaussian'.*cat.codes": lambda: ppl.factor_analysis(
        RATED.iloc[:, :3], 1, likelihood="gaussian"
    ),
    "'x1' holds ordered text.*'student_t'": lambda: confirm(RATED, likelihood="student_t"),
    "each of the factors 'a', 'b' has": lambda: confirm(factors={"a": ["x7"], "b": ["x8"]}),
    "'x9' has 129 levels": lambda: ppl.factor_analysis(
        PUPILS[["x9", "x2", "x3"]], 1, likelihood="ordinal"
    ),
    "'x4' is constant": lambda: confirm(RATED.assign(x4=True)),
    "`sparse=True` needs Gaussian": lambda: ppl.factor_analysis(RATED.iloc[:, :6], 2, sparse=True),
    "Dask data needs Gaussian.*'x1', 'x4' are": lambda: ppl.factor_analysis(
        dd.from_pandas(RATED.iloc[:, :6], 2), 1
    ),
    "too wide": lambda: confirm(priors=with_zeros_at(1.0)),
    "a row for each column": lambda: confirm(n_rows=301),
    "n_rows": lambda: confirm(PUPILS.iloc[:, :9].corr()),
    "not a covariance in 'x1', 'x2'": lambda: confirm(
        PUPILS.iloc[:, :9].corr() + np.eye(9)[1] * np.eye(9)[:, :1], n_rows=99
    ),
    "eigenvalue": lambda: ppl.ppca(np.eye(3) * 1.9 - 0.9, 1, n_rows=99),
    "only Gaussian": lambda: confirm(PUPILS.iloc[:, :9].corr(), likelihood="ordinal", n_rows=99),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()


def test_two_columns_identify_a_factor_that_correlates_with_another():
    assert ppl.fit_indices(fit(confirm(factors={"a": ["x1", "x3"], "b": ["x4", "x5"]})))["df"] == 1


def test_the_form_of_a_table_does_not_change_its_fit():
    def height(data, **given):
        return fit(confirm(data, **given))["fit"]["log_likelihood"].item()

    plain = height(GAPPED, groups="school")
    coded = GAPPED.assign(x1=10 * GAPPED["x1"].cat.codes.where(GAPPED["x1"].notna()))
    assert height(coded, groups="school", likelihood={"x1": "ordinal"}) == pytest.approx(plain)
    shuffled = GAPPED.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert height(shuffled, groups=PUPILS["school"]) == pytest.approx(plain)
    scaled = GAPPED.assign(x2=1e6 + 1e3 * GAPPED["x2"])
    assert height(scaled, groups="school") + 300 * np.log(1e3) == pytest.approx(plain)
    twice = height(GAPPED, groups="school", row_weights=np.full(301, 2))
    assert twice == pytest.approx(2 * plain)


def test_whole_weights_are_repeated_rows_to_the_sweep():
    weights = np.arange(301) % 3
    models = confirm(RATED, row_weights=weights), confirm(RATED.loc[RATED.index.repeat(weights)])
    first, second = (sample(model, "gibbs", draws=3, tune=0) for model in models)
    np.testing.assert_allclose(*(draws_of(r)["loadings"] for r in (first, second)), atol=0.02)
    assert (
        "Hamiltonian"
        in sample(confirm(RATED[:60], row_weights=np.full(60, 1.5)), draws=5, tune=20).attrs[
            "sampler"
        ]
    )


def test_a_small_variance_prior_frees_the_zeros_that_it_covers():
    sigma = np.full((6, 2), 0.1)
    sigma[5, 0] = 0
    loadings = draws_of(sample(confirm(priors=with_zeros_at(sigma))))["loadings"]
    assert not loadings[:, 5, 0].any() and loadings[:, 0, 1].mean() > 0.05
    assert (loadings[:, 3:5, 0].std(axis=0) > 0.04).all() and (
        loadings[:, 3:5, 0].std(axis=0) < 0.1
    ).all()
    scalar = draws_of(sample(confirm(priors={"loadings": pm.Normal.dist(0, 1)}), draws=5))
    assert not scalar["loadings"][:, blocks(3, 3) == 0].any()


def test_each_factor_points_the_way_of_its_first_column_in_every_group():
    data = PUPILS.assign(x2=PUPILS["x2"] * np.where(PUPILS["school"] == "Pasteur", -1, 1))
    model = confirm(
        data, {"visual": ["x2", "x1", "x3"], "textual": TWO["textual"]}, groups="school"
    )
    result = sample(model, draws=200)
    means = result["posterior"].dataset.mean(["chain", "draw"])
    assert np.sign(means["loadings"][:, :3, 0]).values.tolist() == [[-1, 1, -1], [1, 1, 1]]
    assert np.sign(means["factor_correlation"][:, 0, 1]).values.tolist() == [-1, 1]
    again = ppl.align(model, ppl.unalign(result), **UNCHECKED)
    np.testing.assert_allclose(again["posterior"]["loadings"], result["posterior"]["loadings"])


@pytest.fixture(scope="module")
def whole():
    return sample(
        confirm(GAPPED, groups="school", equal=SCALAR, correlated_noise=[("x2", "x5")]),
        draws=20,
        tune=20,
    )


def test_a_saved_result_answers_alike_and_rebuilds_its_model(whole, tmp_path):
    saved = reopened(
        whole.isel(group=[1, 0], feature=slice(None, None, -1), missing_dims="ignore"), tmp_path
    )
    for query in ppl.latents, ppl.impute:
        assert query(saved, **QUIET).equals(query(whole, **QUIET))
    again = sample(ppl.model_from(saved), draws=20, tune=20)
    np.testing.assert_allclose(again["posterior"]["thresholds"], whole["posterior"]["thresholds"])
    assert list(whole["posterior"]["threshold"]) == ["x1>never", "x1>often", "x4>False"]


def test_new_rows_are_read_with_their_group_and_levels(whole):
    rows = GAPPED.iloc[[300, 0], ::-1]
    filled, fitted = ppl.impute(whole, rows, **QUIET), ppl.impute(whole, **QUIET).sel(obs=[300, 0])
    np.testing.assert_allclose(filled["probability"], fitted["probability"])
    assert filled["most_likely"].sel(obs=0, discrete="x1") in WORDS
    assert set(ppl.simulate(whole, 50, **QUIET).sel(feature="x1").values) == set(WORDS)
    for message, wrong in {
        "lack their group. Add the column 'school'": rows.drop(columns="school"),
        "group in column 'school' is missing": rows.assign(school=None),
        "'Other'.*of that group": rows.assign(school="Other"),
    }.items():
        with pytest.raises(ValueError, match=message):
            ppl.latents(whole, wrong)


def test_select_holds_rows_out_with_their_groups():
    def invariant(data, shared, groups="school"):
        return confirm(data, groups=groups, equal=SCALAR[:shared])

    table = ppl.select(
        invariant, RATED, shared=[0, 1], criterion="heldout", fit_options={"n_init": 1}, **QUIET
    )
    assert table["converged"].all() and np.isfinite(table["heldout"]).all()


@pytest.mark.parametrize("factory", [ppl.factor_analysis, ppl.mixture])
def test_select_does_not_score_a_level_that_its_fold_never_saw(factory):
    plain = AGREEING.dropna()
    rare = plain.assign(A2=np.r_[7, plain["A2"][1:]])
    without, with_it = (
        ppl.select(
            factory, declared(t, range(1, 8)), [1], criterion="heldout", folds=2, **QUIET
        ).iloc[0]
        for t in (plain, rare)
    )
    assert with_it["n_rows"] == without["n_rows"] - 1
    assert 0 < with_it["heldout"] - without["heldout"] < 15


def test_nor_one_that_only_another_group_has():
    items, groups = AGREEING.dropna().clip(2, 5).to_numpy(copy=True), np.arange(380) % 2
    items[:41:2, 0] = items[1, 0] = 6
    frame = pd.DataFrame(items[:380]).assign(group=groups)
    given = {"factors": {"z": range(5)}, "groups": "group", "likelihood": "ordinal"}
    for equal, n_rows in ((), 379), (SCALAR, 380):
        table = ppl.select(
            ppl.confirmatory_factor,
            frame,
            criterion="heldout",
            folds=2,
            equal=[equal],
            **given,
            **QUIET,
        )
        assert table["n_rows"].item() == n_rows


def test_pymc_samples_the_model_and_predicts_levels():
    model = ppl.factor_analysis(RATED[["x1", "x4"]].assign(x5=PUPILS["x5"] > 4), 1)
    result = ppl.align(model, pymc_sample(model, draws=200, tune=200), **UNCHECKED)
    ours = draws_of(sample(model))["thresholds"]
    assert (np.abs(draws_of(result)["thresholds"].mean(0) - ours.mean(0)) < 0.4 * ours.std(0)).all()
    drawn = pm.sample_posterior_predictive(result.isel(draw=[0]), model, **QUIET)
    assert set(np.unique(drawn["posterior_predictive"]["x"])) == {0, 1, 2}


def said(model, verb=fit):
    report = ppl.diagnose(verb(model, compute_convergence_checks=False), warn=False)
    return " ".join(report.problems), " ".join(report.notes)


def test_findings():
    items = ppl.datasets.bfi().iloc[:300, 15:20]
    assert 'likelihood="ordinal"' in said(ppl.factor_analysis(items, 1))[1]
    assert said(ppl.factor_analysis(items, 1, likelihood="ordinal")) == ("", "")
    coded = said(ppl.factor_analysis(items.fillna(9), 1, likelihood="ordinal"))[0]
    assert "Each of the levels 'N1=9'" in coded and "apart" in coded
    unused = items.astype(pd.CategoricalDtype(np.arange(1.0, 8), ordered=True))
    assert "'N1=7'" in said(ppl.factor_analysis(unused, 1))[1]
    assert (
        "Heywood"
        in said(confirm(PUPILS.assign(x2=PUPILS["x1"] + PUPILS["x3"] + 0.1 * PUPILS["x9"])))[0]
    )
    assert (
        "perfectly correlated" in said(confirm(factors={"a": ["x4", "x1"], "b": ["x5", "x2"]}))[0]
    )
    assert "collinear" in said(confirm(PUPILS.assign(x2=PUPILS["x1"])), sample)[0]


def test_only_what_rests_on_a_rough_integral_warns_of_it():
    truth = Truth((2,) * 6, blocks(3, 3), 2000, spread=5.0)
    draw = truth.example()[0] | {"loadings": 6 * blocks(3, 3)[None]}
    model = truth.model(truth.data(np.random.default_rng(0), draw)[0])
    assert "free of noise" in said(model)[0]
    problems, notes = said(model, lambda m, **given: sample(m, draws=50, tune=50, **given))
    assert "do not depend on it" in notes and "quadrature" not in problems


def test_the_evidence_counts_each_factors_two_signs():
    truth, rng = Truth((3, 0, 2, 0), blocks(2, 2), 5), np.random.default_rng(0)
    model = truth.model(truth.example()[1])
    family = Target(model).family
    logs = family.log_likelihoods(family.layout.join(truth.parameters(rng, 30_000), (30_000,)))
    ratios, found = np.exp(logs - logs.max()), ppl.evidence(model, **QUIET)
    error = np.hypot(ratios.std() / ratios.mean() / len(logs) ** 0.5, found.standard_error)
    assert abs(found.value - logs.max() - np.log(ratios.mean())) < 4 * error < 0.6


@pytest.mark.parametrize("levels", [range(8), [1, 2, 3, 3.5, 4, 5, 6]])
def test_unused_levels_change_no_fit_index(levels):
    plain, wider = (
        ppl.fit_indices(fit(ppl.factor_analysis(declared(AGREEING, own), 1)))
        for own in (range(1, 7), levels)
    )
    assert plain["df"] == 5
    pd.testing.assert_series_equal(wider, plain, rtol=0.01)


SPARSE = {
    "rare": lambda: ppl.factor_analysis(AGREEING[:150], 1, likelihood="ordinal"),
    "unused": lambda: ppl.factor_analysis(declared(AGREEING, range(1, 8)), 1),
    "unused in a group": lambda: confirm(
        AGREEING.assign(A2=AGREEING["A2"].clip(lower=1 + 2 * (np.arange(400) % 2))),
        {"f": list(AGREEING)},
        groups=np.arange(400) % 2,
        likelihood="ordinal",
    ),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_levels_leave_the_indices_of_draws_near_those_of_a_fit(name):
    model = SPARSE[name]()
    point, drawn = (ppl.fit_indices(r, **QUIET) for r in (fit(model), sample(model, draws=300)))
    assert point["df"] == (10 if "group" in name else 5)
    assert drawn["df"] == pytest.approx(point["df"], rel=0.25)
    assert drawn["cfi"] == pytest.approx(point["cfi"], abs=0.02)


@pytest.mark.parametrize(
    ("factory", "lowest", "discrete"),
    [
        (ppl.factor_analysis, 0, "ordinal"),
        (ppl.factor_analysis, 1, "ordinal"),
        (ppl.mixture, 0, "categorical"),
        (ppl.mixture, 1, "poisson"),
    ],
)
def test_select_does_not_rank_a_probability_against_a_density(factory, lowest, discrete):
    with pytest.raises(ValueError, match="'A5' as discrete and others as continuous"):
        ppl.select(factory, AGREEING - 1 + lowest, 1, likelihood=["gaussian", discrete], **QUIET)


def test_a_metric_model_of_ordinal_columns_says_which_steps_are_nested():
    def notes(data, equal):
        return said(confirm(data, {"f": TWO["visual"]}, groups="school", equal=equal))[1]

    assert "noise variance of 'x1' is also held equal" in notes(RATED, ["loadings"])
    assert "nested" not in notes(RATED, SCALAR) + notes(PUPILS, ["loadings"])


@pytest.mark.parametrize("verb", [fit, sample])
def test_a_weak_first_column_is_noted(verb):
    weak = said(confirm(factors={"f": ["x7", "x2", "x1", "x3"]}), verb)[1]
    assert "'f' is set by its first column, 'x7'" in weak
    assert "first column" not in said(confirm(), verb)[1]


@pytest.mark.parametrize("kind", [pm.Normal, pm.Laplace])
def test_a_prior_with_its_factors_in_another_order_is_refused(kind):
    scale = pd.DataFrame(np.where(blocks(3, 3), 0.3, 0.05), list(PUPILS)[:6], list(TWO))
    confirm(priors={"loadings": kind.dist(0, scale)})
    confirm(priors={"loadings": kind.dist(0.8 * blocks(3, 3), 0.1 - 0.08 * blocks(3, 3))})
    with pytest.raises(ValueError, match="its columns as 'visual', 'textual'"):
        confirm(priors={"loadings": kind.dist(0, scale[["textual", "visual"]])})


def test_only_draws_answer_for_a_level_that_no_row_had(tmp_path):
    model = ppl.factor_analysis(declared(AGREEING, range(1, 8)), 1)
    point, row = reopened(fit(model), tmp_path), AGREEING[:1].assign(A2=7)
    for query in ppl.latents, ppl.impute, lambda r, rows: ppl.plots.scores(r, data=rows):
        with pytest.raises(ValueError, match=r"'A2' has the level 7.*Use `sample`"):
            query(point, row)
    with pytest.raises(ValueError, match=r"has not seen.*use `sample`"):
        ppl.latents(point, row.assign(A2=8))
    assert np.isfinite(ppl.latents(point, row.assign(A2=np.nan), **QUIET)["scores"]).all()
    assert abs(ppl.latents(sample(model, draws=200), row, **QUIET)["scores"].item()) < 3


def test_a_stream_of_ordinal_columns_is_told_how_to_go_on():
    with pytest.raises(ValueError, match=r'ordinal by default.*likelihood="gaussian"'):
        ppl.fit_stream(ppl.factor_analysis, [AGREEING > 3], n_components=1)
    result = ppl.fit_stream(
        ppl.factor_analysis, [AGREEING > 3], n_components=1, likelihood="gaussian", **QUIET
    )
    assert "noise_variance" in result["posterior"]


def test_a_stream_of_numbers_is_not_read_for_its_levels():
    readings = []

    def chunks():
        readings.append(1)
        return [AGREEING.dropna()]

    ppl.fit_stream(ppl.ppca, chunks, n_components=1, **QUIET)
    needed = len(readings)
    ppl.fit_stream(ppl.factor_analysis, chunks, n_components=1, **QUIET)
    assert len(readings) == 2 * needed
    with pytest.raises(ValueError, match="ordinal by default"):
        ppl.fit_stream(ppl.factor_analysis, iter([declared(AGREEING, range(1, 7))]), n_components=1)


def test_a_group_column_named_zero_keeps_its_name():
    data = PUPILS[["school", *TWO["visual"]]].set_axis(range(4), axis=1)
    result = fit(confirm(data, {"f": [1, 2, 3]}, groups=0))
    new, fitted = ppl.latents(result, data, **QUIET), ppl.latents(result, **QUIET)
    np.testing.assert_allclose(new["scores"], fitted["scores"])
