"""Variational Bayes: its ELBO, its steps and its answers."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pplatent as ppl
from benchmarks.separation import amari, matched
from pplatent._families.ica.variational import NoisyApproximation
from pplatent._targets.target import Target
from tests.families.ica import oracle
from tests.harness.planting import planted
from tests.harness.running import UNCHECKED, draws_of, fit, reopened, sample
from tests.harness.variational import (
    LIMIT,
    assert_estimates,
    assert_is_a_maximum,
    assert_steps_climb,
    best_q,
    model_logp,
)

NAMES = ["student_t", "bimodal"]
# Columns, and whether they have sensor noise. "apart" takes the route of many sources.
CASES = {"square": (2, False), "tall": (4, False), "noisy": (4, True), "apart": (4, True)}


@pytest.fixture
def case(request):
    if request.param == "apart":
        request.getfixturevalue("unenumerated")
    return CASES[request.param]


every_case = pytest.mark.parametrize("case", CASES, indirect=True)


def problem(length, size, noise, names=NAMES, sd=0.5):
    """A table, and priors that tell the sources apart."""
    table = oracle.separable(length, names, size, sd * (size > len(names)), 0.1 * noise)[0]
    return table, oracle.Mixed(names, np.isnan(table), noise, symmetric=False)


def vb(model, **options):
    return fit(model, "vb", **UNCHECKED | {"log_likelihood": False} | options)


def noise_factor(truth, cells, centre):
    alpha = truth.noise_variance[0] + cells / 2
    return stats.invgamma(alpha, scale=alpha * centre)


def assert_mean_within(values, low, high):
    error = values.std() / np.sqrt(len(values))
    assert error < 0.1 and low - LIMIT * error < values.mean() < high + LIMIT * error


# Mean-field updates, for sources too many to enumerate


def noisy_log_ratios(table, truth, approximation, q, size=3000):
    """log p - log q, by dense algebra and the model that has explicit sources."""
    rng, (centre, uncertainties, messages) = (
        np.random.default_rng(0),
        approximation.layout.split(q).values(),
    )
    intercept, mixing, noise = approximation.family.split(centre)
    means, seen = np.c_[mixing, intercept], np.isfinite(table)
    columns = [*map(stats.multivariate_normal, means, uncertainties * noise[:, None, None])]
    drawn = np.stack([column.rvs(size, rng) for column in columns], axis=1)
    noises = noise_factor(truth, seen.sum(axis=0), noise)
    draws = {"intercept": drawn[..., -1], "mixing": drawn[..., :-1]}
    draws["noise_variance"] = noises.rvs((size, len(noise)), rng)
    log_q = noises.logpdf(draws["noise_variance"]).sum(axis=1)
    log_q += sum(column.logpdf(drawn[:, d]) for d, column in enumerate(columns))
    weights, centres, sds = oracle.states(truth.names)
    constants = (np.log(weights / sds) - (centres / sds) ** 2 / 2).sum(axis=1)
    products = uncertainties + means[..., None] * means[:, None] / noise[:, None, None]
    sources, identity = [], np.eye(len(truth.names))
    for n, row in enumerate(table):
        gram, pulls, tight = products[seen[n]].sum(axis=0), centres / sds**2, sds**-2
        linear = np.nan_to_num(row) / noise @ mixing - gram[-1, :-1]
        masses = special.softmax(constants + (pulls - tight / 2) @ messages[:, n])
        tight = np.broadcast_to(masses @ tight, tight.shape)
        covariances = np.linalg.inv(gram[:-1, :-1] + tight[:, None] * identity)
        best = np.matvec(covariances, linear + pulls)
        parts = [*map(stats.multivariate_normal, best, covariances)]
        state = rng.choice(len(parts), size, p=masses), np.arange(size)
        sources.append(s := np.array([part.rvs(size, rng) for part in parts])[state])
        own = np.log(masses)[:, None] + [part.logpdf(s) for part in parts]
        # The model sums over the components, so their probability given s is put back.
        joint = (np.log(weights) + stats.norm.logpdf(s[:, None], centres, sds)).sum(axis=-1)
        log_q += (own - special.log_softmax(joint, axis=1).T)[state]
    draws["sources"] = np.stack(sources, axis=1)
    return draws, log_q


@pytest.mark.usefixtures("interpreted")
def test_the_noisy_elbo_is_the_mean_log_ratio_of_the_explicit_model(request):
    table, truth = problem(12, 4, True, ["bimodal", "sech", "quartic"], sd=1.0)
    explicit = truth.model(table, explicit_latents=True)
    request.getfixturevalue("unenumerated")
    approximation, q, elbo = best_q(truth.model(table))
    draws, log_q = noisy_log_ratios(table, truth, approximation, q)
    ratios = model_logp(explicit, draws) - log_q
    assert_estimates(elbo, ratios)
    old = "self._pass.uncertainties[:], self._pass.messages[:]"
    with planted(NoisyApproximation._add_rows, old, "_, self._pass.messages[:]"):
        assert_estimates(best_q(truth.model(table))[2], ratios)


@pytest.mark.usefixtures("unenumerated")
def test_the_noisy_draws_have_the_density_of_q():
    table, truth = problem(16, 4, True)
    approximation, q, _ = best_q(truth.model(table))
    ratios = approximation.draw(q, 4000, np.random.default_rng(0))[1]
    assert_estimates(-approximation.divergence(q), ratios)


def assert_has_its_gradient(approximation, q):
    """The gradient holds the rows' factors fixed, which is right once those are at their best."""
    for _ in range(200):
        approximation.elbo(q, slopes := np.empty_like(q))
        approximation.layout.split(q)["messages"][:] = approximation._pass.replies
    steps = 1e-6 * np.eye(len(q))[: approximation.family.layout.size]
    rises = [approximation.elbo(q + h, 0 * q) - approximation.elbo(q - h, 0 * q) for h in steps]
    np.testing.assert_allclose(slopes[: len(steps)], np.array(rises) / 2e-6, 1e-5, 1e-5)


@pytest.mark.usefixtures("unenumerated")
def test_the_gradient_matches_finite_differences():
    length = 40
    table, truth = problem(length, 5, True, ["quartic", "student_t", "bimodal"])
    family = Target(truth.model(table, row_weights=np.linspace(0.5, 2, length))).family
    approximation = family.approximation()
    q = approximation.around(family.start)
    q *= np.random.default_rng(0).uniform(0.8, 1.2, len(q))
    assert_has_its_gradient(approximation, q)


# Every route


@every_case
def test_the_elbo_is_below_the_evidence(case):
    table, truth = problem(5, *case)
    draws = truth.parameters(np.random.default_rng(0), 20_000 if truth.noise else 60_000)
    evidence = special.logsumexp(each := truth.log_likelihood(draws, table), b=1 / len(each))
    assert evidence - 8 < vb(truth.model(table), draws=50)["fit"]["elbo"].item() < evidence


@pytest.mark.usefixtures("unenumerated")
def test_steps_and_bare_sweeps_climb_to_a_maximum():
    table, truth = problem(60, 4, True)
    approximation, q, elbo = best_q(truth.model(table, row_weights=np.arange(60) % 4 / 2))
    rng, layout = np.random.default_rng(0), approximation.layout
    directions = [layout.split(rng.standard_normal(len(q))) for _ in range(10)]
    for direction in directions:
        direction["uncertainties"] = 0.01 * (
            direction["uncertainties"] + direction["uncertainties"].mT
        )
    assert_is_a_maximum(approximation, q, elbo, map(layout.join, directions))
    start = approximation.centre(q) * rng.uniform(0.5, 1.5, approximation.family.layout.size)
    assert_steps_climb(approximation, start)
    approximation.update = approximation.sweep
    assert_steps_climb(approximation, start)
    approximation.expect(q)
    np.testing.assert_allclose(approximation.sweep(q), q, atol=2e-3)


@every_case
def test_weights_equal_repeated_rows(case):
    (table, truth), counts = problem(60, *case), np.arange(60) % 3
    models = truth.model(table, row_weights=counts), truth.model(np.repeat(table, counts, axis=0))
    weighted, repeated = (vb(model)["fit"] for model in models)
    error = np.hypot(weighted["elbo_se"].item(), repeated["elbo_se"].item())
    assert weighted["elbo"].item() == pytest.approx(repeated["elbo"].item(), abs=1e-5 + 4 * error)


@every_case
def test_means_and_a_gaussians_spreads_are_close_to_the_exact_ones(case):
    # With fewer than five columns, two sources' noise variances lie on a ridge.
    size, noise, rng = 2 if case[0] == 2 else 6, case[1], np.random.default_rng(0)
    sources = np.c_[rng.laplace(size=500), rng.uniform(-2, 2, 500)]
    mixing = np.tile([[1, 0.5], [0.5, 1.2]], (3, 1))[:size]  # the columns are 40 degrees apart
    table = sources @ mixing.T + 0.3 * (size > 2) * rng.standard_normal((500, size))
    table[rng.random(table.shape) < 0.05 * noise] = np.nan
    model = ppl.ica(table, 2, noise=noise)
    exact, approximate = draws_of(sample(model)), draws_of(fitted := vb(model))

    def assert_close(draws):
        for name, values in exact.items():
            assert (abs(draws[name].mean(0) - values.mean(0)) < 0.6 * values.std(0)).all()

    assert_close(approximate)
    assert all((approximate[n].std(0) < 1.15 * exact[n].std(0)).all() for n in exact)
    if "resampled" in fitted.attrs:
        assert all(np.median(approximate[n].std(0) / exact[n].std(0)) > 0.75 for n in exact)
    centre = exact["mixing"].mean(axis=0)
    doubt = np.median([amari(unmixing, centre) for unmixing in exact["unmixing"][::10]])
    assert amari(approximate["unmixing"].mean(axis=0), centre) < doubt
    shrunk = ppl.ica(table, 2, noise=noise, priors={"mixing": pm.Normal.dist(0, 0.2)})
    biased = draws_of(vb(shrunk))
    with pytest.raises(AssertionError):
        assert_close(biased)


def test_many_weighted_sources_with_gaps_are_separated():
    names = ["laplace", "bimodal", "student_t", "quartic"] * 2
    table, mixing = oracle.separable(600, names, 16, 0.3, 0.05)
    result = vb(ppl.ica(table, 8, names, True, row_weights=np.full(600, 0.9)), draws=50)
    assert result["fit"]["converged"] and "Gaussian sources" in result.attrs["factors"]
    assert (np.diff(result["fit"]["objective"]) >= 0).all()
    found = draws_of(result)["mixing"].mean(axis=0)
    assert amari(np.linalg.pinv(found), mixing) < 0.05


def test_gaps_in_rows_that_have_no_noise_at_all():
    table, mixing = oracle.separable(600, NAMES, 5, 0.0, 0.05)
    result = vb(ppl.ica(table, 2, NAMES, True), draws=50)
    found = draws_of(result)["mixing"].mean(axis=0)
    assert result["fit"]["converged"]
    np.testing.assert_allclose(matched(mixing, found)[0], found, atol=0.2)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_a_saved_result_answers_queries_and_distrusts_a_mean_fields_spread(case, tmp_path, request):
    (size, noise), is_mean_field = case, request.node.callspec.params["case"] == "apart"
    model = ppl.ica(
        problem(300, size, noise, sd=0.05)[0],
        2,
        NAMES,
        noise,
        explicit_latents=noise > is_mean_field,
    )
    result = reopened(fit(model, "vb", draws=200, compute_convergence_checks=False), tmp_path)
    assert (
        result.attrs["approximate"] and ("coordinate" in result.attrs["sampler"]) == is_mean_field
    )
    assert np.isfinite(ppl.latents(result, progressbar=False)["sources_sd"]).all()
    assert np.isfinite(ppl.reconstruct(result, exclude=[0], progressbar=False)["mean"]).all()
    assert result["log_likelihood"]["x"].sizes["draw"] == 200
    report = ppl.diagnose(result, warn=False)
    assert ("many times too narrow" in " ".join(report.problems)) == is_mean_field
    leaks = [float(n.split("up to ")[1].split("%")[0]) for n in report.notes if "leak" in n]
    assert not is_mean_field or min(leaks) > 3
