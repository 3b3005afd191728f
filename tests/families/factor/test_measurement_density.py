"""The measurement models' likelihood, gradient, priors and queries, against SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pplatent as ppl
from pplatent._blocks.priors.constrained import Ascending, Correlations
from pplatent._families.factor.measurement import passes
from pplatent._jit.lanes import LANES, load, store
from pplatent._jit.numba import kernel
from pplatent._numerics import quadrature
from pplatent._numerics.probit import FAR, interval
from pplatent._targets.target import Target
from tests.families.factor.measured import SCALAR, TRUTHS, Truth, blocks
from tests.harness.density import assert_same_density
from tests.harness.running import QUIET, UNCHECKED

CASES = TRUTHS | {
    "t-groups": Truth((0,) * 5, blocks(5), 20, [(0, 1), (1, 2)], 2, ("intercept",), True),
    "grid-groups": Truth((3, 2, 4, 3, 2, 2, 3), blocks(7), 21, n_groups=3, equal=SCALAR),
    "configural": Truth((3, 3, 0, 2), blocks(2, 2), 12, n_groups=2),
    "noise-triangle": Truth((3, 0, 3, 0, 2, 0), blocks(6), pairs=[(0, 1), (0, 2), (1, 2)]),
    "short-grid-groups": Truth((3, 2, 4, 3, 2), blocks(5), 24, n_groups=2, equal=SCALAR),
    "complete": Truth((0,) * 6, blocks(3, 3), 40, [(0, 4), (1, 2), (2, 5)], 2, SCALAR, gaps=()),
    "five-factors": Truth((3, 0) * 5, blocks(2, 2, 2, 2, 2)),
}


def at_truth(name, seed=0):
    truth = CASES[name]
    draw, table = truth.example(seed)
    family = Target(truth.model(table)).family
    return truth, draw, table, family, family.layout.join(draw, (1,))[0]


@kernel
def _intervals(bounds, out):
    for i, term in enumerate(interval(load(bounds, (0, 0)), load(bounds, (1, 0)))):
        store(out, (i, 0), term)


def test_an_intervals_mass_is_right_however_far_out():
    lower = np.array([-FAR, -FAR, -300, -40, -6, -1, -1e-4, 0, 0.3, 5, 38, 38, 1e3, -2, -FAR, 7])
    upper = np.array([FAR, -45, -299, -39, 6, -0.999, 1e-4, 1, FAR, 5.1, 39, FAR, FAR, 0, 2, 9])
    _intervals(np.array([lower, upper]), out := np.zeros((4, LANES)))
    near, far = np.where(lower + upper < 0, [upper, lower], [-lower, -upper])
    exact = special.log_ndtr(near) + np.log1p(
        -np.exp(special.log_ndtr(far) - special.log_ndtr(near))
    )
    np.testing.assert_allclose(out[0] + np.log(out[1]), exact, 1e-9, 1e-11)
    np.testing.assert_allclose(
        out[2:], np.exp(stats.norm.logpdf([lower, upper]) - exact), 1e-8, 1e-100
    )


@pytest.mark.parametrize("name", CASES)
def test_each_rows_density_is_scipys_to_within_its_stated_error(name):
    truth, draw, table, family, vector = at_truth(name)
    ours, exact = (
        family.row_log_density().map(vector, len(table))[1],
        truth.row_densities(draw, table),
    )
    stated = family.row_log_density_error(vector[None])
    # SciPy's own rectangles are good to about 1e-4.
    tolerance = 2e-4 if any(truth.is_ordinal) else 1e-9
    error = 0 if stated is None else stated.max()
    np.testing.assert_allclose(ours, exact, atol=tolerance + 2 * error)
    finer = ours - (0 if stated is None else family.integration_errors(vector))
    np.testing.assert_allclose(finer, exact, atol=tolerance + error / 2)
    assert family.log_likelihood(vector) == pytest.approx(ours.sum(), abs=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_the_density(name, monkeypatch):
    """Quadrature estimates the gradient and the value apart, so both need a rule without error."""
    monkeypatch.setattr(quadrature, "_POINTS", 2**16)
    monkeypatch.setattr(quadrature, "_SCRAMBLINGS", 1)
    monkeypatch.setattr(quadrature, "_PRODUCT_RULES", {2: (40, 1e-20), 3: (30, 1e-16)})
    monkeypatch.setattr(passes, "rule_for", quadrature.rule_for.__wrapped__)
    truth, draw, table, family, _ = at_truth(name)
    space = Target(truth.model(table)).space
    position, density = space.to_positions(draw, (1,))[0], space.density(gradient=True)
    density(position, gradient := np.empty_like(position))
    steps = 1e-5 * np.eye(len(position))
    differences = (space.log_density(position + steps) - space.log_density(position - steps)) / 2e-5
    is_random = family.structure.width > 3 and any(truth.is_ordinal)
    np.testing.assert_allclose(gradient, differences, atol=0.03 if is_random else 1e-4)


@pytest.mark.parametrize("name", ["confirmatory", "t-groups", "grid-groups", "five-factors"])
def test_the_compiled_priors_and_transforms_are_the_models(name):
    assert_same_density(CASES[name].model(CASES[name].example()[1]))


def test_so_are_the_default_ones():
    table = ppl.datasets.holzinger(schools=True).iloc[::5]
    table = table.assign(x1=table["x1"] > 5, x5=pd.qcut(table["x5"], 3))
    factors = {"first": ["x1", "x2", "x3"], "second": ["x4", "x5", "x6"]}
    assert_same_density(ppl.confirmatory_factor(table, factors, groups="school", equal=SCALAR))
    assert_same_density(ppl.factor_analysis(table[["x1", "x5"]].assign(x=table["x4"] > 3), 1))


def test_long_runs_of_gaussian_rows_and_weights_keep_the_likelihood():
    truth = Truth((0,) * 4, blocks(2, 2), 90, n_groups=2, gaps=[(n, 1) for n in range(30)])
    (draw, table), weights = truth.example(), np.random.default_rng(0).uniform(0, 3, 90)
    model = ppl.confirmatory_factor(
        table, {0: [0, 1], 1: [2, 3]}, (), truth.groups, row_weights=weights
    )
    family = Target(model).family
    ours = family.log_likelihood(family.layout.join(draw, (1,))[0])
    assert ours == pytest.approx(weights @ truth.row_densities(draw, table))


def test_a_long_test_neither_underflows_nor_outruns_its_grid():
    truth = Truth((2,) * 600, blocks(600), 30, is_exploratory=True)
    rng = np.random.default_rng(0)
    draw = {"loadings": np.full((1, 600, 1), 1.2), "thresholds": rng.normal(0, 0.3, (1, 600))}
    table = np.vstack([np.eye(2).repeat(300, axis=1), truth.data(rng, draw)[0, 2:]])
    family, z = Target(truth.model(table)).family, np.linspace(-6, 6, 6001)[:, None]
    ours = family.row_log_density().map(family.layout.join(draw, (1,))[0], 30)[1]
    for n in 0, 5:
        terms = special.log_ndtr((2 * table[n] - 1) * (1.2 * z - draw["thresholds"])).sum(axis=1)
        assert ours[n] == pytest.approx(
            special.logsumexp(terms + stats.norm.logpdf(z[:, 0]), b=0.002)
        )


@pytest.mark.parametrize("name", ["ordinal-groups", "confirmatory", "factor-t"])
def test_the_model_draws_from_its_prior(name, interpreted):
    truth, rng = CASES[name], np.random.default_rng(0)
    model, theirs = truth.model(truth.example()[1]), truth.parameters(rng, 3000)
    *values, tables = pm.draw([*(model[name] for name in theirs), model["x"]], 300, random_seed=0)
    ours = dict(zip(theirs, values, strict=True))
    tables[:, *np.transpose(truth.gaps)] = np.nan
    pairs = [*zip(truth.summaries(ours), truth.summaries(theirs), strict=True)]
    pairs.append(
        (truth.log_likelihood(ours, tables), truth.log_likelihood(theirs, truth.data(rng, theirs)))
    )
    assert min(stats.ks_2samp(*pair).pvalue for pair in pairs) > 1e-3


def test_a_constrained_prior_knows_its_mass_and_draws_within_it(interpreted):
    rising = Ascending(np.full(3, np.nan), (2, 1))
    prior = rising.wrap(pm.Normal.dist([0, 1, 0], 1))
    value, error = rising.log_mass(prior)
    assert abs(value - stats.norm.logcdf(0.5**0.5)) < 4 * error < 0.1
    gaps = np.diff(pm.draw(prior, 400, random_seed=0)[:, :2])[:, 0]
    assert stats.kstest(gaps, stats.truncnorm(-(0.5**0.5), np.inf, 1, 2**0.5).cdf).pvalue > 1e-3
    assert rising.log_mass(rising.wrap(pm.Normal.dist(0, 1, shape=3))) == pytest.approx(
        (-np.log(2), 0)
    )
    matrices = Correlations.of((3, 3))
    exact = matrices.log_mass(matrices.wrap(pm.Uniform.dist(-1, 1, shape=(3, 3))))[0]
    value, error = matrices.log_mass(matrices.wrap(pm.Uniform.dist(-1, 0.99999, shape=(3, 3))))
    assert exact == pytest.approx(np.log(np.pi**2 / 16)) and abs(value - exact) < 4 * error


def fixed_at(truth, draw, table):
    model = pm.do(truth.model(table), {name: value[0] for name, value in draw.items()})
    return ppl.fit(model, "map", **UNCHECKED)


@pytest.mark.parametrize(
    "name", ["ordinal", "ordinal-mixed", "ordinal-groups", "confirmatory-groups"]
)
def test_scores_and_imputations_are_those_of_a_fine_grid(name):
    truth = CASES[name]
    draw, table = truth.example()
    result = fixed_at(truth, draw, table)
    scores, filled, signal = (
        query(result, **QUIET) for query in (ppl.latents, ppl.impute, ppl.reconstruct)
    )
    for n, d in truth.gaps:
        own = {name: value[0] for name, value in truth.of_group(draw, truth.groups[n]).items()}
        factors, weights = truth.on_a_grid(draw, table[n], truth.groups[n])
        np.testing.assert_allclose(scores["scores"][n], weights @ factors, atol=1e-4)
        np.testing.assert_allclose(
            scores["scores_sd"][n] ** 2, weights @ (factors - weights @ factors) ** 2, atol=1e-4
        )
        eta, sd = (
            own["intercept"][d] + factors @ own["loadings"][d],
            own["noise_variance"][d] ** 0.5,
        )
        variance = weights @ (eta - weights @ eta) ** 2
        assert [signal["mean"][n, d], signal["sd"][n, d] ** 2] == pytest.approx(
            [weights @ eta, variance], abs=1e-3
        )
        if truth.is_ordinal[d]:
            below = weights @ stats.norm.cdf(own["thresholds"][truth.owners == d], eta[:, None], sd)
            chances = filled["probability"][n].where(filled["category_feature"] == d, drop=True)
            np.testing.assert_allclose(chances.cumsum()[:-1], below, atol=1e-4)
            assert {filled["lower"][n, d].item(), filled["upper"][n, d].item()} <= {0, 1, 2, 3}
        else:
            assert [filled["mean"][n, d], filled["sd"][n, d] ** 2] == pytest.approx(
                [weights @ eta, variance + sd**2], abs=1e-3
            )


@pytest.mark.parametrize("name", ["confirmatory", "t-groups"])
def test_a_continuous_imputation_is_the_ratio_of_densities(name):
    truth = CASES[name]
    draw, table = truth.example()
    filled = ppl.impute(fixed_at(truth, draw, table), **QUIET).isel(obs=0, feature=1)

    def density(value):
        row = np.where(np.isnan(table[:1]), value, table[:1])
        return np.exp(truth.row_densities(draw, row) - truth.row_densities(draw, table[:1]))[0]

    assert integrate.quad(density, filled["lower"], filled["upper"])[0] == pytest.approx(
        0.89, abs=2e-3
    )
    assert density(filled["lower"].item()) == pytest.approx(density(filled["upper"].item()), 1e-3)
