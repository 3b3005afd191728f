"""The factor models' ELBO, its updates, and automatic relevance determination."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import pplatent as ppl
from pplatent._families.factor.variational import FactorApproximation
from pplatent._targets.target import Target
from tests.families.factor import oracle
from tests.families.factor.test_geweke import PATTERNS, TABLES
from tests.harness import variational
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, draws_of, reopened, sample

SIZE = 1200


def vb(model, **options):
    return ppl.fit(model, "vb", **UNCHECKED | {"log_likelihood": False} | options)


PRIORS = {
    "plain": lambda kind, gaps: oracle.Factors(kind, gaps),
    "unlike": lambda kind, gaps: oracle.Factors(kind, gaps, symmetric=False),
    "learned": lambda kind, gaps: oracle.Learned(kind, gaps),
}


def small(kind, prior, table="compressed with gaps"):
    truth = PRIORS[prior](kind, np.repeat(PATTERNS, TABLES[table], axis=0))
    rng = np.random.default_rng(3)
    parameters = truth.parameters(rng, 1) | {"loadings": 2 * oracle.simple_structure(3, 2)[None]}
    return truth.data(rng, parameters)[0], truth


def draws_from(approximation, q, table, rng):
    """SciPy's draws of the parameters and the scores, and their log density in the data's units."""
    (coefficients, noise), family = approximation.split(q), approximation.family
    unit, columns, log_q = family.unit, [], 0
    for d, (mean, covariance) in enumerate(zip(*coefficients)):
        centre = unit[d] * mean + [0, 0, family.table.summary.mean[d]]
        factor = stats.multivariate_normal(centre, unit[d] ** 2 * covariance)
        columns.append(factor.rvs(SIZE, random_state=rng))
        log_q += factor.logpdf(columns[-1])
    factor = stats.invgamma(noise.nu / 2, scale=noise.scale.ravel() * unit[: family.width] ** 2 / 2)
    variances = factor.rvs((SIZE, family.width), random_state=rng)
    log_q += factor.logpdf(variances).sum(axis=1)
    drawn, scores = np.stack(columns, axis=1), []
    loadings, intercept = drawn[..., :-1], drawn[..., -1]
    for row in table:
        weighted = (loadings * np.isfinite(row)[:, None] / variances[..., None]).mT
        covariance = np.linalg.inv(np.eye(2) + (weighted @ loadings).mean(axis=0))
        mean = covariance @ np.matvec(weighted, np.nan_to_num(row) - intercept).mean(axis=0)
        scores.append(rng.multivariate_normal(mean, covariance, SIZE))
        log_q += stats.multivariate_normal(mean, covariance).logpdf(scores[-1])
    variances = variances.reshape(SIZE, *family.layout.shapes["noise_variance"])
    draws = {"intercept": intercept, "loadings": loadings, "noise_variance": variances}
    return draws | {"scores": np.stack(scores, axis=1)}, log_q


def check_elbo(kind, prior):
    table, truth = small(kind, prior)
    model = truth.model(table, explicit_latents=True)
    approximation, q, elbo = variational.best_q(model)
    draws, log_q = draws_from(approximation, q, table, np.random.default_rng(0))
    ratios = variational.model_logp(model, draws) - log_q
    if prior == "learned":  # the model has the factors' scales integrated out, which can only add
        assert 0 < ratios.mean() - elbo < 1.5
        scaled = draws["loadings"] / truth.loadings[1]
        scatter, power = np.eye(2) + scaled.mT @ scaled, (truth.nu + 3) / 2
        ratios += power * (np.linalg.slogdet(scatter)[1] - np.linalg.slogdet(scatter.mean(0))[1])
    variational.assert_estimates(elbo, ratios)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_elbo_is_that_of_the_model_with_explicit_scores(kind, prior, interpreted):
    check_elbo(kind, prior)


def test_that_catches_the_noise_being_taken_as_certain(interpreted):
    with planted(FactorApproximation.expect, "log_excess) / 2", "log_excess) * 0"):
        check_elbo("factor_analysis", "plain")


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_steps_climb_to_a_maximum_below_the_evidence(kind, prior):
    (table, truth), rng = small(kind, prior, "few with gaps"), np.random.default_rng(0)
    approximation, q, elbo = variational.best_q(truth.model(table))
    drawn = truth.parameters(rng, 40_000)
    start = approximation.family.layout.join(drawn, (40_000,))[0]
    variational.assert_steps_climb(approximation, start)
    parameters, ratios = approximation.draw(q, 2000, rng)
    others = [approximation.around(p) - q for p in parameters[:8]]
    variational.assert_is_a_maximum(approximation, q, elbo, others)
    ratios += truth.log_likelihood(approximation.family.layout.split(parameters), table)
    assert elbo < ratios.mean() < logsumexp(truth.log_likelihood(drawn, table), b=1 / 40_000)


def test_the_change_of_basis_saves_most_of_the_steps(monkeypatch):
    model = ppl.ppca(oracle.rows(300, 12, 3, noise=0.2, missing=0.3), 3)
    approximation, q, elbo = variational.best_q(model)
    start = approximation.centre(q)
    approximation.family.layout.split(start)["loadings"] *= [2, 1, 0.5]

    def steps_needed():
        moving = approximation.around(start)
        return next(
            n for n in range(5000) if approximation.step(moving.copy(), moving) > elbo - 0.1
        )

    rebased = steps_needed()
    monkeypatch.setattr(FactorApproximation, "_rebased", lambda self, coefficients: coefficients)
    assert 5 * rebased < steps_needed()


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_means_are_near_the_exact_ones(kind):
    model = oracle.build(kind, oracle.rows(500, 9, 2, missing=0.1), 2)
    ours, exact = draws_of(vb(model)), draws_of(sample(model))
    for name, drawn in exact.items():
        assert (np.abs(ours[name].mean(0) - drawn.mean(0)) < 0.5 * drawn.std(0)).all()
        assert (ours[name].std(0) < 1.15 * drawn.std(0)).all()


def factors(seed):
    count = 1 + seed % 4
    return oracle.rows(300, 16, count, missing=0.05 * (seed % 2), seed=seed), count


@pytest.mark.parametrize("method", ["vb", "gibbs"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_relevance_determination_finds_the_number_of_factors(kind, method):
    found = 0
    for table, count in map(factors, range(20)):
        model = oracle.build(kind, table, 7, sparse=True)
        result = (
            vb(model, draws=100) if method == "vb" else sample(model, method, draws=100, chains=1)
        )
        found += ppl.effective_components(result).idxmax() == count
    assert found >= 18


def test_a_sparse_result_has_the_plain_models_loadings_first(tmp_path):
    table, count = factors(2)
    result = reopened(
        ppl.sample(ppl.factor_analysis(table, 6, sparse=True), random_seed=0), tmp_path
    )
    report, loadings = ppl.diagnose(result), draws_of(result)["loadings"].mean(axis=0)
    assert report.ok and f"{count} of the 6 components are in use" in report.notes[0]
    plain = draws_of(sample(ppl.factor_analysis(table, count)))["loadings"].mean(axis=0)
    np.testing.assert_allclose(loadings, np.pad(plain, [(0, 0), (0, 6 - count)]), atol=0.05)
    assert Target(ppl.model_from(result)).family.is_sparse
    with pytest.raises(ValueError, match="no oblique rotation"):
        ppl.factor_analysis(table, 6, "promax", sparse=True)
