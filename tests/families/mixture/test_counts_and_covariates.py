"""Count columns and the logit of membership, against SciPy and the other samplers."""

import dataclasses

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.linalg
import scipy.optimize
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._families.mixture.emissions import negative_binomial
from pplatent._targets.target import Target
from tests.families.mixture.heavy_tailed import refill
from tests.families.mixture.survey import KINDS, Survey, labelled, survey
from tests.harness import variational
from tests.harness.agreement import assert_agree
from tests.harness.density import assert_same_density
from tests.harness.geweke import assert_geweke
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

GAPS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1], [0, 0, 0]], bool)
AGES = np.array([-1.0, 0.5, 3, 1, 2, -0.3])


@pytest.mark.parametrize("phi", [0.0, 1e-9, 1e-4, 0.3, 50.0])
def test_the_histogram_gives_the_sum_over_the_counts(phi):
    counts, histogram = (
        [0, 1, 5, 31, 32, 33, 63, 64, 1000, 99_999],
        np.zeros(len(negative_binomial.BINS)),
    )
    for y in counts:
        negative_binomial.add_count(float(y), 0.7, histogram)
    steps = np.concatenate([np.arange(y) for y in counts])
    for is_slope, terms in enumerate([np.log1p(steps * phi), steps / (1 + steps * phi)]):
        found = negative_binomial.summed(histogram, phi, bool(is_slope))
        assert found == pytest.approx(0.7 * terms.sum(), rel=1e-11, abs=1e-12)


@pytest.mark.parametrize("covariates", [False, True])
def test_the_likelihood_is_scipys_and_the_compiled_density_is_the_models(covariates):
    truth, table = survey(150, covariates)
    family, drawn = Target(truth.model(table)).family, truth.parameters(np.random.default_rng(0), 3)
    ours = family.log_likelihoods(family.layout.join(drawn, (3,)))
    np.testing.assert_allclose(ours, truth.log_likelihood(drawn, table))
    frame = labelled(table).assign(a=np.sin(np.arange(150)), b=np.cos(np.arange(150) ** 2))
    given = (
        pd.DataFrame({"year": 2000 + truth.ages, "town": list("abc") * 50}) if covariates else None
    )
    weights, kinds = np.linspace(0, 2, 150), KINDS | {"b": "student_t"}
    assert_same_density(
        ppl.mixture(frame, 3, kinds, covariates=given, row_weights=weights), points=1
    )


def test_the_prior_of_the_coefficients_is_a_normalised_conditional_gaussian():
    mu, sd = np.array([[1.0], [-2.0], [0.5]]), np.array([1.0, 2.0, 0.5])
    prior = ppl.distributions.ZeroSumMvNormal.dist(mu, sd[:, None, None] ** 2)
    basis = scipy.linalg.null_space(np.ones((1, 3)))
    precision = basis.T / sd**2
    cov = np.linalg.inv(precision @ basis)
    exact = stats.multivariate_normal(cov @ precision @ mu[:, 0], cov)
    drawn = pm.draw(prior, 3000, random_seed=0, mode="FAST_COMPILE")
    logps = pm.logp(prior, drawn[:3]).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(logps, exact.logpdf(drawn[:3, :, 0] @ basis))
    squares = 2 * (exact.logpdf(exact.mean) - exact.logpdf(drawn[..., 0] @ basis))
    assert stats.kstest(squares, stats.chi2(2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("ages", "overrelax"), [(None, 0.0), (AGES, 0.0), (AGES, -0.8)])
def test_geweke(ages, overrelax):
    truth = Survey(GAPS, ages)
    assert_geweke(truth.model, truth, refill, overrelax=overrelax)


@pytest.mark.parametrize(
    "fault", [{"rate_shape": 4}, {"dispersion_shape": 3}, {"coefficient_sd": (1, 0.6)}], ids=str
)
def test_geweke_catches_a_neighbouring_prior(fault):
    truth = Survey(GAPS, AGES)
    with pytest.raises(AssertionError, match="Geweke"):
        assert_geweke(dataclasses.replace(truth, **fault).model, truth, refill)


@pytest.fixture(scope="module")
def fitted():
    truth, table = survey()
    model = ppl.mixture(labelled(table), 2, KINDS, covariates=pd.Series(truth.ages, name="age"))
    return truth, table, model, ppl.sample(model, **QUIET)


@pytest.mark.parametrize("method", ["gibbs", "nuts", "langevin", "metropolis", "sir", "tempering"])
def test_every_sampler_agrees_with_the_default(method, fitted):
    thin = {"nuts": 1, "tempering": 1, "metropolis": 60}.get(method, 10)
    assert_agree(sample(fitted[2], method, tune=1000, draws=500, thin=thin), fitted[3])


def test_a_step_of_pymcs_driver_agrees_too(fitted):
    with fitted[2]:
        raw = pm.sample(500, tune=200, chains=2, cores=1, step=ppl.Gibbs(thin=5), **UNCHECKED)
    assert_agree(ppl.align(fitted[2], raw, **UNCHECKED), fitted[3])


def test_alignment_relabels_the_coefficients_with_their_classes(fitted):
    _, _, model, result = fitted
    raw = ppl.unalign(result).copy(deep=True)
    for variable in raw["posterior"].data_vars.values():
        variable.values[:, ::2] = variable.values[:, ::2, ::-1]
    xr.testing.assert_allclose(ppl.align(model, raw, **UNCHECKED)["posterior"], result["posterior"])
    slopes = draws_of(result)["coefficients"][..., 1]
    assert abs(np.mean(slopes @ [-1, 1]) - 1) < 3 * np.std(slopes @ [-1, 1]) < 0.6


@pytest.mark.parametrize("goal", Goal)
def test_no_plain_em_step_falls(goal):
    truth, table = survey()
    objective = Target(truth.model(table)).family.objective(goal)
    point, values = next(objective.starts(np.random.default_rng(0))), []
    for _ in range(60):
        values.append(objective.ascent.step(point.copy(), point))
    assert np.diff(values).min() > -1e-8 and values[-1] > values[0] + 1


def test_em_finds_a_maximum_of_scipys_likelihood_in_any_units(fitted):
    truth, table, model, _ = fitted
    result, space = fit(model), Target(model).space
    top = space.to_positions(draws_of(result), (1,))[0]

    def loss(position):
        return -truth.log_likelihood(space.to_values(position[None]), table)[0]

    assert result["fit"]["converged"] and result["fit"]["n_parameters"] == len(top) == 12
    assert result["fit"]["log_likelihood"] == pytest.approx(-loss(top))
    assert np.abs(scipy.optimize.approx_fprime(top, loss, 1e-6)).max() < 0.01
    seconds = ppl.mixture(labelled(table), 2, KINDS, covariates=1.7e9 + 3e7 * truth.ages)
    for method in "em", "map":
        ratios = [
            ppl.odds_ratios(fit(own, method))["odds_ratio"].item() for own in (model, seconds)
        ]
        assert ratios[1] ** 3e7 == pytest.approx(ratios[0], rel=1e-3)


def test_counts_with_no_extra_variance_give_poissons_fit():
    counts = pd.DataFrame({"n": np.random.default_rng(0).binomial(20, [0.1, 0.8] * 100)})
    plain, wider = (fit(ppl.mixture(counts, 2, kind)) for kind in KINDS.values())
    assert wider["fit"]["converged"] and wider["posterior"]["dispersion"].max() < 1e-4
    assert abs(wider["fit"]["log_likelihood"] - plain["fit"]["log_likelihood"]) < 1e-3


def test_variational_fits_and_the_evidence_agree_with_the_posterior(fitted):
    model, exact = fitted[2], draws_of(fitted[3])
    for name, ours in draws_of(ppl.fit(model, "vb", **UNCHECKED)).items():
        assert (
            abs(ours.mean(axis=0) - exact[name].mean(axis=0)) < 0.3 * exact[name].std(axis=0)
        ).all()
        assert 0.75 < np.median(ours.std(axis=0) / exact[name].std(axis=0)) < 1.33
    approximation, q, value = variational.best_q(model)
    centre = approximation.family.layout.split(approximation.centre(q))
    for name, values in centre.items():
        ours = values[np.argsort(centre["rates"][:, 0])]
        assert (abs(ours - exact[name].mean(axis=0)) < 0.5 * exact[name].std(axis=0)).all()
    # One of the two labellings, and narrower than the posterior.
    gap = ppl.evidence(model, **QUIET).value - np.log(2) - value - approximation.correction(q)
    assert 0 < gap < 3


def test_the_evidence_of_a_few_rows_is_the_priors_mean_likelihood():
    truth, rng = Survey(GAPS, AGES), np.random.default_rng(0)
    table, drawn = truth.data(rng, truth.parameters(rng, 1))[0], truth.parameters(rng, 200_000)
    expected = special.logsumexp(truth.log_likelihood(drawn, table)) - np.log(200_000)
    assert ppl.evidence(truth.model(table), **QUIET).value == pytest.approx(expected, abs=0.1)


def test_a_saved_result_answers_for_new_rows_with_their_covariates(fitted, tmp_path):
    truth, table, model, result = fitted
    saved = reopened(result.isel(draw=slice(25)), tmp_path)
    joint, rows = truth.log_joint(draws_of(saved), table), labelled(table).assign(age=truth.ages)
    for data in None, rows[rows.columns[::-1]]:
        found = ppl.latents(saved, data, progressbar=False)["membership"]
        np.testing.assert_allclose(found, special.softmax(joint, axis=-1).mean(axis=0), atol=1e-9)
    expected = special.logsumexp(joint, axis=(0, 2)) - np.log(100)
    np.testing.assert_allclose(ppl.log_density(saved, rows, progressbar=False), expected, atol=1e-9)
    assert np.isfinite(az.loo(result).elpd)
    xr.testing.assert_allclose(fit(ppl.model_from(saved))["posterior"], fit(model)["posterior"])
    with pytest.raises(ValueError, match="lack the covariate 'age'"):
        ppl.latents(saved, labelled(table))
    with pytest.raises(ValueError, match=r"'spend' holds 2\.5 in row 0"):
        ppl.latents(saved, {"visits": 1, "spend": 2.5, "colour": "red", "age": 0})


def test_imputed_counts_are_those_of_the_joint_density(fitted):
    few, grid = fitted[3].isel(draw=slice(5)), np.arange(600.0)
    row = {"visits": 3, "spend": np.nan, "colour": "green", "age": 0.5}
    cell = ppl.impute(few, row, progressbar=False).isel(obs=0).sel(feature="spend")
    tables = np.c_[np.full(600, 3), grid, np.ones(600)]
    joint = Survey(np.isnan(tables), np.full(600, 0.5)).log_joint(draws_of(few), tables)
    masses = special.softmax(special.logsumexp(joint, axis=2), axis=1).mean(axis=0)
    mean, bounds = masses @ grid, np.searchsorted(masses.cumsum(), [0.055, 0.945])
    expected = [mean, np.sqrt(masses @ (grid - mean) ** 2), *bounds]
    np.testing.assert_allclose([cell[n] for n in ("mean", "sd", "lower", "upper")], expected, 1e-5)


@pytest.mark.usefixtures("interpreted")
def test_simulated_counts_follow_the_fit(fitted):
    truth, _, model, result = fitted
    point = result.isel(chain=[0], draw=[0] * 15)
    drawn = {name: values[0] for name, values in draws_of(point).items()}
    sizes, size = truth.chances(draws_of(point))[0].mean(axis=0), 1 / drawn["dispersion"][:, 0]
    edges = np.array([-1, 3, 10, 30, 60, 100, np.inf])[:, None]
    expected = np.diff(stats.nbinom.cdf(edges, size, size / (size + drawn["rates"][:, 1])) @ sizes)
    checked = pm.sample_posterior_predictive(point, model, **QUIET)["posterior_predictive"]
    for spend in ppl.simulate(point, 6000, **QUIET)[:, 1], checked["x"][..., 1]:
        counts = np.histogram(np.asarray(spend, float), edges[:, 0] + 0.5)[0]
        assert stats.chisquare(counts, expected * counts.sum()).pvalue > 1e-3


@pytest.mark.usefixtures("interpreted")
def test_the_public_distribution_takes_weights_by_row():
    truth, table = survey(30)
    drawn = truth.parameters(np.random.default_rng(0), 1)
    given = {name: drawn[name][0] for name in ("rates", "dispersion", "probabilities")}
    given |= {"likelihood": [*KINDS.values(), "categorical"], "n_levels": [3]}
    with pm.Model() as model:
        ppl.distributions.Mixture(
            "y", truth.chances(drawn)[0], observed=pt.constant(table), **given
        )
    assert model.logp().eval() == pytest.approx(truth.log_likelihood(drawn, table)[0])
    assert pm.draw(ppl.distributions.Mixture.dist([0.3, 0.7], **given)).shape == (3,)
    assert pm.draw(ppl.distributions.Mixture.dist([0.3, 0.7], shape=(5, 3), **given)).shape == (
        5,
        3,
    )
    with pytest.raises(ValueError, match="`rates` must have the shape"):
        ppl.distributions.Mixture.dist([0.3, 0.7], **given | {"rates": [1, 2]})


def test_covariates_are_matched_by_label_and_bad_ones_are_refused(fitted):
    truth, table, model, _ = fitted
    frame, ages = labelled(table), pd.Series(truth.ages, name="age")
    expected = Target(model).family.table.covariates
    for data, given in (
        (frame, ages[::-1]),
        (frame.assign(age=ages), ["age"]),
        (frame, ages.to_numpy()),
        (frame, list(ages)),
        (frame.assign(age=ages), np.array(["age"])),
        (frame.join(ages.rename(7)), 7),
        (frame.join(ages.rename(7)), [7]),
    ):
        found = Target(ppl.mixture(data, 2, KINDS, covariates=given)).family.table.covariates
        np.testing.assert_array_equal(found, expected)
    refused = {
        "missing in 1 rows, first in 3": ages.mask(ages.index == 3),
        "'one' is constant": pd.DataFrame({"age": ages, "one": 1}),
        "'age', 'months' are collinear": pd.DataFrame({"age": ages, "months": 12 * ages}),
        "cannot be matched": ages[1:],
        "both in `data` and in `covariates`": frame[["visits"]],
        "names 'height'": ["height"],
    }
    for message, given in refused.items():
        with pytest.raises(ValueError, match=message):
            ppl.mixture(frame, 2, KINDS, covariates=given)
    towns = pd.Series(list("abcd") * 100, name="town")
    with pytest.raises(ValueError, match="level 'd' only in rows"):
        ppl.mixture(frame, 2, KINDS, covariates=towns, row_weights=towns != "d")
    with pytest.raises(ValueError, match=r"'e'.*effect is unknown"):
        ppl.latents(fit(ppl.mixture(frame, 2, KINDS, covariates=towns)), frame.assign(town="e"))
    with pytest.raises(ValueError, match="must be a Normal"):
        ppl.mixture(frame, 2, KINDS, covariates=ages, priors={"coefficients": pm.Cauchy.dist(0, 1)})
    with pytest.raises(ValueError, match="'visits' holds -99"):
        ppl.mixture(frame.fillna({"visits": -99}), 2, KINDS)


def test_a_covariate_that_separates_the_classes_is_a_problem_for_maximum_likelihood_alone():
    rng = np.random.default_rng(0)
    group = np.arange(200) % 2
    counts = rng.poisson(np.where(group & (rng.random(200) < 0.5), 30, 2))
    model = ppl.mixture(
        pd.DataFrame({"n": counts, "group": group}), 2, "poisson", covariates="group"
    )
    with pytest.warns(ppl.DiagnosticWarning, match="'group' all but rules"):
        fit(model)
    assert ppl.odds_ratios(ppl.sample(model, **QUIET))["lower"].item() > 10


def test_select_holds_covariates_out_with_their_rows(fitted):
    truth, table, *_ = fitted
    given = {"likelihood": KINDS, "covariates": ["age"], "fit_options": {"n_init": 3}, **QUIET}
    rows = labelled(table).assign(age=truth.ages)
    assert ppl.select(ppl.mixture, rows, [1, 2], criterion="heldout", **given).index[0] == 2


def test_every_seed_gives_a_few_far_counts_their_own_component():
    rng = np.random.default_rng(0)
    counts = np.r_[np.zeros((150, 2)), rng.poisson([40, 200], (100, 2)), [[40, 4000]] * 2]
    counts[150:200, 0] *= 2
    for seed in range(6):
        result = ppl.sample(ppl.mixture(counts, 3, "poisson"), **UNCHECKED | {"random_seed": seed})
        assert draws_of(result)["rates"].max(axis=(1, 2)).mean() == pytest.approx(4000, rel=0.01)
