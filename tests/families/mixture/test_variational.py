"""The mixture's ELBO, its updates and its sparse prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import pplatent as ppl
from pplatent._families.mixture.emissions.gaussian_factors import GaussianFactors
from pplatent._numerics.conjugates import InverseWishart
from tests.families.mixture import oracle
from tests.harness import variational
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, draws_of, reopened, sample


def vb(model, **options):
    return ppl.fit(model, "vb", **UNCHECKED | {"log_likelihood": False} | options)


def small(kind, missing=0.0, n_rows=14, count=2):
    table = (oracle.clusters(n_rows, 2, missing, gap=2.5) - 3) / 1.5
    return table, oracle.Mixture(kind, np.isnan(table), count)


def draws_from(approximation, q, size, rng):
    """SciPy's draws from the factors, and their log density."""
    named, family = approximation.layout.split(q), approximation.family
    means, covariances = approximation.parts[1].split(named)
    spreads = [c if c.ndim == 2 else np.diag(c) for c in means.covariance]
    scales = covariances.scale.reshape(-1, *covariances.scale.shape[-2:])
    factors = {
        "weights": [stats.dirichlet(named["weights"])],
        "means": list(map(stats.multivariate_normal, means.mean, spreads)),
        "covariances": list(map(stats.invwishart, covariances.nu.ravel(), scales)),
    }
    draws, log_q = {}, 0
    for name, parts in factors.items():
        values = [part.rvs(size, random_state=rng) for part in parts]
        log_q += sum(p.logpdf(v if name == "means" else v.T) for p, v in zip(parts, values))
        draws[name] = np.stack(values, axis=1).reshape(size, *family.layout.shapes[name])
    return draws, log_q


def check_elbo_against_the_explicit_model(kind):
    (table, truth), rng = small(kind), np.random.default_rng(1)
    model = truth.model(table, explicit_latents=True)
    approximation, q, elbo = variational.best_q(model)
    draws, log_q = draws_from(approximation, q, 800, rng)
    shares = softmax(oracle.joint(draws, kind, table).mean(axis=0), axis=1)
    labels = (rng.random((800, len(table))) < shares[:, 1]).astype(int)
    log_q += np.log(shares[np.arange(len(table)), labels]).sum(axis=1)
    ratios = variational.model_logp(model, draws | {"labels": labels}) - log_q
    variational.assert_estimates(elbo, ratios)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_elbo_is_that_of_the_model_with_explicit_labels(kind, interpreted):
    check_elbo_against_the_explicit_model(kind)


def test_that_catches_a_dropped_term(interpreted):
    with planted(InverseWishart.divergence, " + self.log_excess", ""):
        check_elbo_against_the_explicit_model("full")


def check_elbo_with_gaps(kind):
    """A missing cell is summed over a grid, after the expectation over the parameters."""
    (table, truth), rng = small(kind, 0.25), np.random.default_rng(1)
    approximation, q, elbo = variational.best_q(truth.model(table))
    draws, log_q = draws_from(approximation, q, 1500, rng)
    priors = truth._covariance_priors()
    blocks = draws["covariances"].reshape(len(log_q), len(priors), *[2, 2] * truth.dense)
    ratios = sum(prior.logpdf(blocks[:, g].T) for g, prior in enumerate(priors)) - log_q
    ratios += stats.dirichlet.logpdf(draws["weights"].T, truth.a)
    ratios += stats.norm.logpdf(draws["means"], truth.mu, truth.sigma).sum(axis=(1, 2))
    grid, by_draw = np.linspace(-9, 12, 43), 0
    for row in table[~np.isnan(table).all(axis=1)]:
        fill = truth.dense and np.isnan(row).any()
        rows = np.where(np.isnan(row), grid[:, None], row) if fill else row[None]
        terms = oracle.joint(draws, kind, rows).reshape(len(log_q), -1)
        shares = softmax(terms.mean(axis=0))
        by_draw += (terms - terms.mean(axis=0)) @ shares + logsumexp(terms.mean(axis=0))
        by_draw += np.log(grid[1] - grid[0]) * fill
    variational.assert_estimates(elbo, ratios + by_draw)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_elbo_with_missing_cells(kind):
    check_elbo_with_gaps(kind)


def test_that_catches_the_means_being_taken_as_certain():
    with planted(GaussianFactors.prepare, "* means.covariance", "* 0 * means.covariance"):
        check_elbo_with_gaps("diag")


def check_climb_to_a_maximum(table, truth, *, most_below_evidence):
    rng = np.random.default_rng(2)
    approximation, q, elbo = variational.best_q(truth.model(table))
    prior = truth.parameters(rng, 20_000)
    start = approximation.family.layout.join(prior, (20_000,))[0]
    variational.assert_steps_climb(approximation, start)
    others = (approximation.around(p) for p in approximation.draw(q, 8, rng)[0])
    variational.assert_is_a_maximum(approximation, q, elbo, [other - q for other in others])
    evidence = logsumexp(truth.log_likelihood(prior, table), b=1 / 20_000)
    assert evidence - most_below_evidence < elbo < evidence


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_steps_climb_to_a_maximum_below_the_evidence(kind):
    check_climb_to_a_maximum(*small(kind, 0.2, n_rows=8), most_below_evidence=3)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_stored_ratios_estimate_the_evidence(kind):
    table, truth = small(kind, 0.2, count=1)
    record = vb(truth.model(table), draws=4000)["fit"]
    prior = truth.parameters(np.random.default_rng(0), 40_000)
    evidence = logsumexp(truth.log_likelihood(prior, table), b=1 / 40_000)
    assert logsumexp(record["log_ratio"], b=1 / 4000) == pytest.approx(evidence, abs=0.15)
    assert record["elbo"] < evidence


def test_on_penguins_the_means_are_near_the_exact_ones(penguins_model, penguins_result):
    ours, exact = draws_of(vb(penguins_model)), draws_of(penguins_result)
    for name, drawn in exact.items():
        assert (np.abs(ours[name].mean(0) - drawn.mean(0)) < 0.4 * drawn.std(0)).all()
        assert (0.5 * drawn.std(0) < ours[name].std(0)).all()
        assert (ours[name].std(0) < 1.1 * drawn.std(0)).all()


def test_weights_and_units_change_the_elbo_as_they_should():
    table, counts = oracle.clusters(40, missing=0.1), np.arange(40) % 3
    weighted = vb(ppl.gaussian_mixture(table, 2, row_weights=counts))["fit"]["elbo"]
    repeated, units = np.repeat(table, counts, axis=0), np.array([1e-6, 1, 1e6])
    rescaled = vb(ppl.gaussian_mixture((repeated + 1e3) * units, 2))["fit"]["elbo"]
    jacobian = np.isfinite(repeated).sum(axis=0) @ np.log(units)
    assert float(rescaled) + jacobian == pytest.approx(float(weighted), abs=1e-5)


def separated(seed):
    rng = np.random.default_rng(seed)
    count = 2 + seed % 4
    centres = 7 * np.linalg.qr(rng.standard_normal((5, 5)))[0][:count]
    return centres[rng.integers(count, size=80 * count)] + rng.standard_normal(
        (80 * count, 5)
    ), count


@pytest.mark.parametrize("method", ["vb", "gibbs"])
def test_sparse_weights_find_the_number_of_clusters(method):
    found = 0
    for table, count in map(separated, range(20)):
        model = ppl.gaussian_mixture(table, 8, sparse=True)
        result = vb(model, draws=100) if method == "vb" else sample(model, method, draws=200)
        found += ppl.effective_components(result).idxmax() == count
    assert found >= 18


def test_sparse_gibbs_draws_from_the_exact_posterior():
    """Labels are summed over by importance sampling from the prior, on few rows."""
    table, truth = small("diag", n_rows=6)
    truth.a[:], truth.mu[:], truth.sigma[:] = 0.2, truth.mu[0], 1.0
    truth.freedom[:], truth.scale[:] = 9.5, truth.scale[0]
    prior = truth.parameters(np.random.default_rng(0), 100_000)
    prior["weights"] = np.maximum(prior["weights"], 1e-300)

    def invariants(draws):
        centre = (draws["weights"][..., None] * draws["means"]).sum(axis=-2)
        return {"largest": draws["weights"].max(axis=-1), "centre": centre}

    exact = importance_moments(invariants(prior), truth.log_likelihood(prior, table))
    result = sample(truth.model(table), "gibbs", draws=10_000)
    drawn = invariants({name: v.values for name, v in result["posterior"].data_vars.items()})
    result["posterior"] = (
        result["posterior"]
        .to_dataset()[[]]
        .assign({name: (("chain", "draw", "feature")[: v.ndim], v) for name, v in drawn.items()})
    )
    assert_agree(result, exact)


def test_a_sparse_result_says_what_is_in_use_and_puts_it_first(tmp_path):
    table, count = separated(1)
    result = reopened(
        ppl.sample(ppl.gaussian_mixture(table, 6, sparse=True), random_seed=0), tmp_path
    )
    report = ppl.diagnose(result)
    assert report.ok and f"{count} of the 6 components are in use" in report.notes[0]
    assert result["posterior"]["weights"].mean(["chain", "draw"])[:count].sum() > 0.99
    crowded = ppl.diagnose(vb(ppl.gaussian_mixture(table, 2, sparse=True)), warn=False)
    assert any("Raise `n_components`" in text for text in crowded.problems)
    with pytest.raises(ValueError, match="Give only one"):
        ppl.gaussian_mixture(table, 2, sparse=True, priors={"weights": pm.Dirichlet.dist([1, 1])})
