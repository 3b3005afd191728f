"""The baselines and the agreement rule that the published ratios rest on."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import pplatent as ppl
from benchmarks import draws
from benchmarks.baselines import dynamic_factor, structural
from benchmarks.baselines.mixture import Baseline
from benchmarks.suite import tables
from benchmarks.workloads import priors_of
from benchmarks.workloads.statespace import trend_and_season
from tests.families.statespace import oracle
from tests.harness.running import fit

K, D = 2, 3
LOWER = np.tril_indices(D)


@pytest.fixture(scope="module")
def mixture():
    rng = np.random.default_rng(0)
    data = rng.normal([5, -30, 0], [1, 10, 0.1], size=(20, D))
    model = ppl.gaussian_mixture(data.round(1), K)
    priors = priors_of(fit(model, "map", compute_convergence_checks=False))
    value = model["covariances"].type()
    prior = pm.compile([value], pm.logp(model["covariances"], value), mode="FAST_COMPILE")
    baseline = Baseline(data, priors)
    return (
        data,
        priors | {"prior": prior},
        baseline,
        baseline.model.compile_logp(mode="FAST_COMPILE"),
    )


def reported(baseline, vector):
    """The baseline's point for a flat vector, and the parameters that it reports there."""
    logit, means, log_diagonal, below = np.split(vector, 1 + K * D * np.arange(3))
    free = {
        "means": means.reshape(K, D) + np.array([[-2, 0, 0], [2, 0, 0]]),  # keeps them in order
        "log_diagonal": log_diagonal.reshape(K, D),
        "below": below.reshape(K, -1),
    }
    values = {**free, "weights": special.softmax([logit[0], -logit[0]])}
    report = baseline.report({name: v[None, None] for name, v in values.items()}, None)
    return {**free, "weights_simplex__": logit}, [report[name][0, 0] for name in baseline.variables]


def scipy_log_density(data, priors, baseline, vector):
    """The posterior density in the data's units, times a finite-difference Jacobian."""

    def coordinates(vector):
        weights, means, covariances = reported(baseline, vector)[1]
        return np.concatenate([weights[:1], means.ravel(), covariances[:, *LOWER].ravel()])

    steps = 1e-6 * np.eye(len(vector))
    jacobian = [(coordinates(vector + h) - coordinates(vector - h)) / 2e-6 for h in steps]
    weights, means, covariances = reported(baseline, vector)[1]
    joint = [stats.multivariate_normal(means[k], covariances[k]).logpdf(data) for k in range(K)]
    return (
        special.logsumexp(np.log(weights)[:, None] + joint, axis=0).sum()
        + stats.dirichlet(priors["weights_a"]).logpdf(weights)
        + stats.multivariate_normal(priors["means_mu"][0], priors["means_cov"][0])
        .logpdf(means)
        .sum()
        + priors["prior"](covariances)
        + np.linalg.slogdet(jacobian).logabsdet
    )


def test_mixture_baseline_has_the_stated_posterior(mixture):
    data, priors, baseline, logp = mixture
    vectors = np.random.default_rng(1).normal(0, 0.4, (4, 1 + K * D + K * len(LOWER[0])))
    offsets = [
        logp(reported(baseline, v)[0]) - scipy_log_density(data, priors, baseline, v)
        for v in vectors
    ]
    assert np.ptp(offsets) < 1e-5


@pytest.mark.parametrize(
    ("shift", "stretch", "agrees"), [(0, 1, True), (0.2, 1, False), (0, 1.15, False)]
)
def test_agreement_notices_one_wrong_mean_or_sd(shift, stretch, agrees):
    first, second = np.random.default_rng(2).normal(size=(2, 4, 1000, 10))
    second[..., 3] = shift + stretch * second[..., 3]
    first, second = (draws.flatten({"x": x}, ["x"]) for x in (first, second))
    assert (draws.largest_gap(first, second) < draws.allowed_gap(first)) == agrees


@pytest.mark.parametrize(
    ("parts", "peer"),
    [
        (["obs", "level"], {"level": "local level"}),
        (["obs", "level", "slope", "seasonal"], {"level": "local linear trend", "seasonal": 12}),
    ],
)
def test_structural_baseline_has_the_exact_diffuse_posterior(parts, peer):
    series, rng = trend_and_season(60), np.random.default_rng(3)
    rates = rng.uniform(0.5, 2, len(parts))
    priors = {f"{part}_variance_beta": rate for part, rate in zip(parts, rates, strict=True)}
    baseline = structural.Baseline(series, priors)
    logp = baseline.model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    name = baseline.model.value_vars[0].name
    kalman = UnobservedComponents(series, **peer, use_exact_diffuse=True)
    offsets = []
    for log_sd in rng.normal(-2, 1, (4, len(parts))):
        variances = np.array([*baseline.report({"sd": np.exp(log_sd)}, None).values()])
        prior = stats.gamma(0.5, scale=1 / rates).logpdf(variances) + log_sd
        ours = logp({"sd": np.exp(log_sd)} if name == "sd" else {name: log_sd})
        offsets.append(ours - kalman.loglike(variances) - prior.sum())
    assert np.ptp(offsets) < 1e-5


def test_dynamic_factor_baseline_has_the_dense_likelihood():
    rng, baseline = np.random.default_rng(0), object.__new__(dynamic_factor.Baseline)
    baseline.rows = stats.zscore(rng.normal(size=(8, 3)))
    system = oracle.random_system(rng, 2, 3) | {"transition": np.array([[0.5, 0.3], [-0.2, 0.6]])}
    start = linalg.solve_discrete_lyapunov(system["transition"], np.eye(2))
    system |= {"state_cov": np.eye(2), "initial_mean": np.zeros(2), "initial_cov": start}
    given = (
        system["intercept"],
        system["emission"],
        np.diag(system["obs_cov"]),
        system["transition"],
    )
    found = baseline.log_likelihood(*map(pm.math.as_tensor, given)).eval(mode="FAST_COMPILE")
    dense = oracle.condition(system, baseline.rows).log_likelihood
    assert found - 12 * np.log(2 * np.pi) == pytest.approx(dense)


def test_a_ratio_counts_only_if_both_sides_converge_and_agree():
    assert tables.counts([1.002, 1.009], gap=3, allowed=4)
    for r_hats, gap in [([1.002, 1.026], 3), ([1.026, 1.002], 3), ([1, np.nan], 3), ([1, 1], 5)]:
        assert not tables.counts(r_hats, gap, allowed=4)
    rows = [
        {"Workload": name, "Ratio": ratio, "In the tails": 1, "Our NUTS": 1, "Counts": counts}
        for name, ratio, counts in [("a", 10, "yes"), ("b", 461, "no"), ("c", "1,000", "yes")]
    ]
    *_, mean, uncounted = tables.with_mean(rows, set())
    assert mean["Ratio"] == pytest.approx(100) and uncounted["Workload"] == "b"
