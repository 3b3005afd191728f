"""Mixtures of categorical and Student-t columns, against SciPy and the other samplers."""

import dataclasses

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.optimize
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._targets.target import Target
from tests.families.mixture.heavy_tailed import COLUMNS, STUDENT, Truth, labelled, refill
from tests.harness.agreement import assert_agree
from tests.harness.density import assert_same_density
from tests.harness.geweke import assert_geweke
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

GAPS = np.array(
    [[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0], [0] * 4, [0, 0, 1, 1]], bool
)


def classes(length=300, kind="full", missing=0.1):
    rng = np.random.default_rng(2)
    truth = Truth(kind, rng.random((length, 4)) < missing)
    drawn = truth.parameters(rng, 1) | {
        "means": np.array([[[-3.0, 0], [3, 1]]]),
        "df": np.array([4.0]),
    }
    return truth, truth.data(rng, drawn)[0]


def test_the_oracle_is_scipys_student_t():
    truth, table = classes(5, missing=0)
    drawn = truth.parameters(np.random.default_rng(0), 1) | {"probabilities": np.ones((1, 2, 5))}
    theirs = stats.multivariate_t(drawn["means"][0, 0], drawn["covariances"][0, 0], drawn["df"][0])
    ours = truth.log_joint(drawn, table)[0, :, 0] - np.log(drawn["weights"][0, 0])
    np.testing.assert_allclose(ours, theirs.logpdf(table[:, :2]))


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_the_compiled_density_is_the_models(kind):
    frame, weights = labelled(classes(70)[1]), np.linspace(0, 2, 70)
    assert_same_density(ppl.mixture(frame, 2, STUDENT, kind, row_weights=weights), points=1)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_likelihood_is_the_oracles(kind):
    truth, table = classes(150, kind)
    family, drawn = Target(truth.model(table)).family, truth.parameters(np.random.default_rng(0), 3)
    ours = family.log_likelihoods(family.layout.join(drawn, (3,)))
    np.testing.assert_allclose(ours, truth.log_likelihood(drawn, table))


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_code_for_missing_values_has_its_true_density(kind):
    truth, table = classes(60, kind)
    table[:3, 0] = 999_999_999, -1e20, 9.97e36
    model, drawn = truth.model(table), truth.parameters(np.random.default_rng(0), 1)
    family, expected = Target(model).family, truth.log_likelihood(drawn, table)
    np.testing.assert_allclose(family.log_likelihoods(family.layout.join(drawn, (1,))), expected)
    fixed = pm.do(model, {name: value[0] for name, value in drawn.items()})
    np.testing.assert_allclose(fixed.compile_logp()({}), expected[0])


@pytest.mark.parametrize(("kind", "overrelax"), [("full", 0.0), ("diag", 0.0), ("full", -0.8)])
def test_geweke(kind, overrelax):
    truth = Truth(kind, GAPS)
    assert_geweke(truth.model, truth, refill, overrelax=overrelax)


@pytest.mark.parametrize("fault", [{"df_shape": 9.0}, {"a": 3.0}], ids=str)
def test_geweke_catches_a_neighbouring_prior(fault):
    truth = Truth("full", GAPS)
    with pytest.raises(AssertionError, match="Geweke"):
        assert_geweke(dataclasses.replace(truth, **fault).model, truth, refill)


@pytest.fixture(scope="module")
def fitted():
    truth, table = classes()
    model = ppl.mixture(labelled(table), 2, STUDENT)
    return truth, table, model, ppl.sample(model, **QUIET)


@pytest.mark.parametrize("method", ["gibbs", "nuts", "langevin", "metropolis", "sir"])
def test_every_sampler_agrees_with_the_default(method, fitted):
    thin = {"nuts": 4, "metropolis": 60}.get(method, 10)  # `df` has a long tail
    assert_agree(sample(fitted[2], method, tune=1000, draws=500, thin=thin), fitted[3])


def test_whole_weights_are_repeated_rows():
    table, counts = classes(90)[1], np.arange(90) % 3
    truth = Truth("full", np.isnan(table))
    weighted = sample(truth.model(table, row_weights=counts), "gibbs", thin=5)
    assert_agree(weighted, sample(truth.model(np.repeat(table, counts, axis=0)), "nuts"))


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("goal", Goal)
def test_no_plain_em_step_falls(kind, goal):
    truth, table = classes(kind=kind)
    objective = Target(truth.model(table)).family.objective(goal)
    point, values = next(objective.starts(np.random.default_rng(0))), []
    for _ in range(60):
        values.append(objective.ascent.step(point.copy(), point))
    assert np.diff(values).min() > -1e-8 and values[-1] > values[0] + 1


def test_em_finds_a_maximum_of_the_oracles_likelihood(fitted):
    truth, table, model, _ = fitted
    result, space = fit(model), Target(model).space
    top = space.to_positions(draws_of(result), (1,))[0]

    def loss(position):
        return -truth.log_likelihood(space.to_values(position[None]), table)[0]

    assert result["fit"]["converged"] and result["fit"]["n_parameters"] == len(top)
    assert result["fit"]["log_likelihood"] == pytest.approx(-loss(top))
    assert np.abs(scipy.optimize.approx_fprime(top, loss, 1e-6)).max() < 0.01


@pytest.mark.parametrize("method", ["map", "vb"])
def test_the_other_fits_lie_within_the_posterior(method, fitted):
    ours, exact = draws_of(ppl.fit(fitted[2], method, **UNCHECKED)), draws_of(fitted[3])
    for name, theirs in exact.items():
        assert (abs(ours[name].mean(axis=0) - theirs.mean(axis=0)) < theirs.std(axis=0)).all()
        assert (
            method == "map" or 0.75 < np.median(ours[name].std(axis=0) / theirs.std(axis=0)) < 1.33
        )


def test_imputations_are_those_of_the_joint_density(fitted):
    truth, _, model, _ = fitted
    point = fit(model)
    drawn, grid = draws_of(point), np.linspace(-60, 60, 24_001)
    rows = np.array([[np.nan, 0.5, 2, np.nan], [-1.0, np.nan, np.nan, 1]])
    found = ppl.impute(point, labelled(rows), progressbar=False)

    def conditional(row, column, values):
        tables = np.tile(row, (len(values), 1, 1))
        tables[:, 0, column] = values
        copies = {name: np.repeat(value, len(values), axis=0) for name, value in drawn.items()}
        return special.softmax(truth.log_likelihood(copies, tables))

    masses, cell = conditional(rows[0], 0, grid), found.isel(obs=0).sel(feature="x")
    expected = [masses @ grid, *np.interp([0.055, 0.945], masses.cumsum(), grid)]
    np.testing.assert_allclose([cell[n] for n in ("mean", "lower", "upper")], expected, atol=0.01)
    assert cell["sd"] == pytest.approx(np.sqrt(masses @ (grid - expected[0]) ** 2), rel=0.01)
    np.testing.assert_allclose(found["probability"][1, :3], conditional(rows[1], 2, [0, 1, 2]))
    assert found["mean"][0, 3] == pytest.approx(conditional(rows[0], 3, [0, 1])[1])
    assert found["most_likely"][0, 0] == "red"


def test_a_saved_result_keeps_its_levels_and_answers_every_query(fitted, tmp_path):
    truth, table, _, result = fitted
    saved = reopened(result.isel(draw=slice(25)), tmp_path)
    assert list(saved["posterior"]["category"].values[:2]) == ["colour=blue", "colour=green"]
    joint = truth.log_joint(draws_of(saved), table)
    found = ppl.latents(saved, labelled(table)[COLUMNS[::-1]], progressbar=False)["membership"]
    np.testing.assert_allclose(found, special.softmax(joint, axis=-1).mean(axis=0), atol=1e-9)
    assert np.isfinite(az.loo(result).elpd) and ppl.unalign(saved).attrs["aligned"] == 0
    xr.testing.assert_allclose(fit(ppl.model_from(saved))["posterior"], fit(fitted[2])["posterior"])


@pytest.mark.usefixtures("interpreted")
def test_simulated_rows_follow_the_fit(fitted):
    point = fit(fitted[2])
    drawn = {name: value[0] for name, value in draws_of(point).items()}
    rows = ppl.simulate(point, 6000, **QUIET).to_pandas()
    several = point.isel(draw=[0] * 20)
    checked = pm.sample_posterior_predictive(several, fitted[2], **QUIET)["posterior_predictive"]
    sd, red = (
        np.sqrt(drawn["covariances"][:, 0, 0]),
        drawn["weights"] @ drawn["probabilities"][:, 2],
    )

    def cdf(x):
        return stats.t.cdf(x[:, None], drawn["df"], drawn["means"][:, 0], sd) @ drawn["weights"]

    cells = checked["x"].values.reshape(-1, 4)
    for x, is_red in (rows["x"], rows["colour"] == "red"), (cells[:, 0], cells[:, 2] == 2):
        assert stats.kstest(np.asarray(x, float), cdf).pvalue > 1e-3
        assert stats.binomtest(int(is_red.sum()), len(is_red), red).pvalue > 1e-3


def test_a_mistyped_cell_leaves_the_species_apart():
    penguins = ppl.datasets.penguins().dropna()
    spoilt = penguins.drop(columns="species").astype(float)
    spoilt.iloc[5, 3] *= 10
    found = ppl.latents(fit(ppl.mixture(spoilt, 3, "student_t")), progressbar=False)["membership"]
    counts = pd.crosstab(penguins["species"].to_numpy(), found.argmax("component").values)
    assert counts.max(axis=1).sum() > 0.95 * len(spoilt) and counts.idxmax(axis=1).is_unique


def test_select_finds_the_number_of_latent_classes():
    rng = np.random.default_rng(0)
    chances = np.array([[0.9] * 6, [0.1] * 6, [0.9] * 3 + [0.1] * 3])
    answers = pd.DataFrame(rng.random((400, 6)) < chances[rng.integers(3, size=400)])
    for criterion in "bic", "heldout":
        table = ppl.select(ppl.mixture, answers, [2, 3], criterion=criterion, **QUIET)
        assert table.index[0] == 3


def test_classes_that_too_few_columns_cannot_identify_are_a_problem():
    frame = labelled(classes(missing=0)[1])[["colour", "flag"]]
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        fit(ppl.mixture(frame, 2))
    assert any("cannot identify 2 classes" in str(warning.message) for warning in caught)


def test_gaussian_columns_alone_give_the_gaussian_mixture():
    frame = labelled(classes()[1])
    assert Target(ppl.mixture(frame[["x", "y"]], 2)).family.name == "gaussian_mixture"
    with pytest.raises(ValueError, match="student_t"):
        ppl.mixture(frame, 2, "cauchy")
