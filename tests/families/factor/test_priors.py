"""The default priors leave the answer to the data, however wide or free of noise the table is."""

import sys

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._families.factor import uniqueness
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target
from tests.families.factor import oracle
from tests.harness.density import assert_same_density
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, sample
from tests.harness.variational import model_logp

GAPS = np.zeros((4, 3), bool)


def wide(sizes, n_rows=80, n_columns=3000, missing=0.0):
    """The table, and the variances that its own factors have along their principal axes."""
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((n_columns, len(sizes))) * sizes
    signal = rng.standard_normal((n_rows, len(sizes))) @ loadings.T
    table = signal + rng.standard_normal(signal.shape)
    table[rng.random(table.shape) < missing] = np.nan
    return table, np.linalg.svdvals(signal - signal.mean(axis=0))[: len(sizes)] ** 2 / n_rows


def variances(result):
    return np.linalg.svdvals(draws_of(result)["loadings"]) ** 2


@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_wide_factors_keep_their_sizes(kind, missing):
    table, truth = wide([1.5, 0.8, 0.4], n_columns=400, missing=missing)
    model = oracle.build(kind, table, 3)
    approximate = ppl.fit(model, "vb", draws=50, **UNCHECKED)
    for result in sample(model, draws=100, tune=100), fit(model, "map"), approximate:
        np.testing.assert_allclose(variances(result).mean(axis=0), truth, rtol=0.15)


def test_one_normal_prior_would_even_them_out():
    table, truth = wide([1.5, 0.8, 0.4], n_columns=400)
    model = ppl.ppca(table, 3, priors={"loadings": pm.Normal.dist(0, 1)})
    assert variances(sample(model, draws=20, tune=50)).mean(axis=0)[-1] > 3 * truth[-1]


def test_a_wide_factors_size_is_as_uncertain_as_the_rows_leave_it_and_mixes_at_once():
    """With the factors all but known, N variance / size is chi-squared on N + 1 degrees."""
    table, truth = wide([1.0])
    ratios = 80 * truth / variances(sample(ppl.ppca(table, 1), "gibbs", draws=150, tune=20))
    assert stats.kstest(ratios[:, 0], stats.chi2(81).cdf).pvalue > 1e-3
    assert np.corrcoef(ratios[1:, 0], ratios[:-1, 0])[0, 1] < 0.3


@pytest.mark.parametrize("priors", [None, {"loadings": pm.Normal.dist(0, 1)}])
def test_the_scale_recovers_at_once_from_a_far_start(priors):
    model = ppl.ppca(wide([1.0])[0], 1, priors=priors)
    start = {name: values[0] for name, values in draws_of(fit(model, "em")).items()}
    settled = variances(sample(model, "gibbs", draws=50, tune=20)).mean()
    for factor in (0.3, 3.0):
        initvals = start | {"loadings": factor * start["loadings"]}
        far = sample(model, "gibbs", draws=20, tune=5, initvals=initvals)
        np.testing.assert_allclose(variances(far).mean(), settled, rtol=0.1)


def nearly_heywood(length, seed, missing=0.0):
    loadings = 0.7 * np.repeat(np.eye(2), 3, axis=0)
    loadings[0, 0] = np.sqrt(0.999)
    noise = np.sqrt(1 - (loadings**2).sum(axis=1))
    return oracle.rows(length, loadings=loadings, noise=noise, missing=missing, seed=seed)


@pytest.mark.parametrize(("length", "missing"), [(60, 0.0), (300, 0.1), (3000, 0.0)])
def test_a_uniqueness_of_a_thousandth_is_covered_by_chains_that_converge(length, missing):
    for seed in range(3):
        model = ppl.factor_analysis(nearly_heywood(length, seed, missing), 2)
        result = ppl.sample(model, **QUIET)
        lower, upper = np.quantile(draws_of(result)["noise_variance"][:, 0], [0.005, 0.995])
        assert lower < 0.001 < upper and ppl.diagnose(result).ok


def test_sweeps_alone_would_not_move_such_a_variance(monkeypatch):
    model, right = ppl.factor_analysis(nearly_heywood(3000, 1), 2), uniqueness.Uniqueness.of

    def correlation():
        logs = np.log(draws_of(sample(model, "gibbs", chains=1))["noise_variance"][:, 0])
        return np.corrcoef(logs[1:], logs[:-1])[0, 1]

    def blind(scores, prior):  # it sees no loadings, so no leverage is high
        return right(type(scores).of(scores.rows, 2, False), prior)

    assert correlation() < 0.7
    monkeypatch.setattr(uniqueness.Uniqueness, "of", blind)
    assert correlation() > 0.95


@pytest.mark.parametrize("missing", [0.0, 0.15])
@pytest.mark.parametrize("sd", [1e-2, 1e-6])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_noise_of_a_nearly_exact_table_is_found(kind, sd, missing):
    model = oracle.build(kind, oracle.rows(200, 10, noise=sd, missing=missing), 2)
    drawn = sample(model, draws=200, tune=200)
    assert not any("no noise" in text for text in ppl.diagnose(drawn, warn=False).problems)
    for result in drawn, fit(model, "map"), ppl.fit(model, "vb", draws=50, **UNCHECKED):
        assert draws_of(result)["noise_variance"].mean() == pytest.approx(sd**2, rel=0.15, abs=0)


def test_exact_dependence_is_named():
    table = oracle.rows(100)
    for model, text in [
        (ppl.factor_analysis(np.c_[table, 2 * table[:, 1]], 2), "columns 1, 6 are collinear"),
        (ppl.ppca(oracle.rows(100, noise=0), 2), "exactly in 2 dimensions"),
        (ppl.ppca(oracle.rows(100, noise=0), 3), "exactly in 3 dimensions"),
    ]:
        for result in sample(model, draws=50, tune=100), fit(model, "map"):
            assert text in " ".join(ppl.diagnose(result, warn=False).problems)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_priors_are_the_same_in_the_kernels_and_in_pymc(kind):
    table = oracle.rows(30, missing=0.1) * np.geomspace(1, 5, 6)
    assert_same_density(oracle.build(kind, table, 2))
    assert_same_density(oracle.build(kind, table, 2, sparse=True))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("beta", [1e-12, 0.3])
def test_pymc_draws_and_scores_them_as_scipy_does(beta):
    truth, rng = oracle.Learned("ppca", GAPS, beta=beta), np.random.default_rng(0)
    prior = ReciprocalWald.dist(truth.noise_sd, beta, size=4000)
    drawn, own = pm.draw(prior, random_seed=0), truth.parameters(rng, 4000)
    assert stats.ks_2samp(drawn, own["noise_variance"]).pvalue > 1e-3
    assert stats.ks_2samp(1.3 * drawn, own["noise_variance"]).pvalue < 1e-3
    np.testing.assert_allclose(pm.logp(prior, drawn).eval(), truth.noise_prior.logpdf(drawn))
    drawn = pm.draw(MatrixT.dist(truth.nu, truth.loadings[1], size=4000), random_seed=0)
    volumes = (np.linalg.det(w.mT @ w) for w in (drawn, own["loadings"]))
    assert stats.ks_2samp(*volumes).pvalue > 1e-3


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_mode_is_that_of_the_log_scales(kind):
    table = oracle.rows(25, 5, missing=0.1)
    truth = oracle.Learned(kind, np.isnan(table))
    layout = Target(model := truth.model(table)).family.layout

    def height(vector):
        draws = layout.split(vector[None])
        scaled = draws["loadings"][0] / truth.loadings[1]
        scatter, noise = scaled.T @ scaled, draws["noise_variance"]
        value = truth.log_likelihood(draws, table)[0]
        value += stats.norm.logpdf(draws["intercept"], *truth.intercept).sum()
        value += (truth.noise_prior.logpdf(noise) + np.log(noise)).sum()
        value -= (truth.nu + 5) / 2 * np.linalg.slogdet(np.eye(2) + scatter)[1]
        return value + 5 / 2 * np.linalg.slogdet(scatter)[1]

    found = layout.join(draws_of(fit(model, "map")), (1,))[0]
    assert np.abs(optimize.approx_fprime(found, height, 1e-7)).max() < 0.01


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_plain_steps_to_the_mode_climb_even_with_spare_factors(kind, sparse):
    for table in oracle.rows(200, 8), wide([1.0], 20, 200)[0]:
        family = Target(oracle.build(kind, table, 4, sparse=sparse)).family
        objective = family.objective(Goal.POSTERIOR)
        starts = objective.starts(np.random.default_rng(0))
        for point in next(starts), next(starts):
            heights = [objective.ascent.step(point.copy(), point) for _ in range(40)]
            assert np.isfinite(heights).all() and np.diff(heights).min() > -1e-8


def test_a_step_at_singular_loadings_spoils_no_later_one():
    family = Target(ppl.factor_analysis(oracle.rows(), 2)).family
    objective = family.objective(Goal.POSTERIOR)
    good = next(objective.starts(np.random.default_rng(0)))
    family.layout.split(bad := good.copy())["loadings"][:, 1] = 0
    first, refused, again = (objective.ascent.step(p, p.copy()) for p in (good, bad, good))
    assert refused == -np.inf and np.isfinite(first) and again == first


@pytest.mark.usefixtures("interpreted")
def test_conjugate_priors_keep_the_plain_mode():
    table = oracle.rows(25, 5)
    model = oracle.Factors("factor_analysis", np.isnan(table)).model(table)
    mode = fit(model, "map")
    assert mode["fit"]["objective"][-1] == pytest.approx(model_logp(model, draws_of(mode))[0])


@pytest.mark.usefixtures("interpreted")
def test_a_changed_model_has_its_mode_on_the_same_scales(monkeypatch):
    table = wide([2.0, 1.2], 12, 7)[0]
    plain, changed = (ppl.factor_analysis(table, 2) for _ in range(2))
    with changed:
        pm.Potential("nothing", 0 * changed["intercept"].sum())
    mode, slopes = draws_of(fit(plain, "map")), []

    def steepest(density, start, *_, **__):  # the climb itself is SciPy's, and slow uncompiled
        gradient = np.empty_like(start)
        density(Target(changed).space.to_positions(mode, (1,))[0], gradient)
        slopes.append(np.abs(gradient).max())
        return optimize.OptimizeResult(x=start, status=0)

    monkeypatch.setattr(sys.modules["pplatent._fit.fit"], "maximise", steepest)
    monkeypatch.setattr(ModeSearch, "_climb", lambda *_: [])
    fit(changed, "map", compute_convergence_checks=False)
    assert max(slopes) < 0.01
