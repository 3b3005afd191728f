"""The factories' models are ordinary PyMC models."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._blocks.priors import patterns
from tests.families.statespace import oracle
from tests.families.statespace.generative import CASES, UNSWEPT
from tests.families.statespace.judging import EVERY
from tests.harness.density import assert_same_density
from tests.harness.running import QUIET, draws_of, sample

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize(
    "case", ["season and regressors", "spherical", "learned start", "leaning factors", *UNSWEPT]
)
def test_compiled_density_is_the_models(case):
    assert_same_density(EVERY[case].model(EVERY[case].table()))


def test_density_check_catches_another_prior():
    truth = CASES["autoregression"]
    table, wrong = truth.table(), {"state_cov": pm.Gamma.dist(3.5, 3.0)}
    with pytest.raises(AssertionError, match="density"):
        assert_same_density(truth.model(table), compiled_from=truth.model(table, wrong))


def test_the_default_prior_of_a_variance_makes_its_root_half_normal():
    nile = ppl.datasets.nile()
    model, sd = ppl.structural(nile), np.array([1.0, 40.0, 300.0])
    assert_same_density(model)
    expected = stats.halfnorm.logpdf(sd, scale=nile.values.std()) - np.log(2 * sd)
    for name in ("level_variance", "obs_variance"):
        np.testing.assert_allclose(pm.logp(model[name], sd**2).eval(), expected, 1e-9)


def test_the_prior_of_a_covariance_has_uniform_correlations():
    truth = CASES["blocks of noise"]
    cov = truth.parameters(np.random.default_rng(0), 1)["obs_cov"][0]
    variances, volume = np.diag(cov), np.pi**2 / 2  # of the correlation matrices of size 3
    expected = stats.gamma.logpdf(variances, 3, scale=0.5).sum()
    expected -= np.log(volume * variances[[0, 2, 3]].prod())
    assert pm.logp(truth.model(truth.table())["obs_cov"], cov).eval() == pytest.approx(expected)


@pytest.mark.parametrize(
    "case",
    [
        "season and regressors",
        "learned start",
        "blocks of noise",
        "leaning factors",
        "banded noise",
    ],
)
def test_prior_predictive_follows_the_given_priors(case, monkeypatch):
    monkeypatch.setattr(patterns, "CANDIDATES", 20)  # each is a loop's turn when interpreted
    truth, rng, size = EVERY[case], np.random.default_rng(0), 400
    drawn = pm.sample_prior_predictive(size, truth.model(truth.table()), random_seed=0)
    found = {name: drawn["prior"][name].values[0] for name in truth.learned}
    cells = np.where(truth.missing, np.nan, drawn["prior_predictive"]["x"].values[0])
    expected = truth.parameters(rng, 4000)
    theirs = truth.data(rng, expected)

    def watched(parameters, cells):
        parts = [*parameters.values(), cells[:, ~truth.missing]]
        parts.append(truth.log_likelihood(parameters, cells))
        return np.hstack([part.reshape(len(cells), -1) for part in parts])

    def p_value(cells):
        return stats.ks_2samp(watched(found, cells), watched(expected, theirs)).pvalue.min()

    assert p_value(cells) > 1e-5 > p_value(np.roll(cells, 1, axis=0))


def assert_standard(values):
    assert stats.kstest(values.ravel(), "norm").pvalue > 1e-4
    assert stats.kstest(1.3 * values.ravel(), "norm").pvalue < 1e-4


def whitened(deviations, cov):
    variances, axes = np.linalg.eigh(cov)
    kept = variances > 1e-9
    np.testing.assert_allclose(deviations @ axes[:, ~kept], 0, atol=1e-6)
    return deviations @ axes[:, kept] / np.sqrt(variances[kept])


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("case", ["season and regressors", "full", "one factor"])
def test_pymc_reads_a_result(case, explicit):
    truth, size = CASES[case], 300
    model = truth.model(table := truth.table(), explicit_latents=explicit)
    result = sample(model, "gibbs", draws=size // 2, tune=20, log_likelihood=True)
    draws, options = draws_of(result), {"extend_inferencedata": False, "progressbar": False}
    as_sampled = result if explicit else ppl.unalign(result)  # it reads only the free variables
    theirs = pm.compute_log_likelihood(as_sampled, model=model, **options)["x"].values.ravel()
    new = pm.sample_posterior_predictive(result, model, **QUIET)["posterior_predictive"]["x"]
    new, expected, white_paths, white_cells = (
        new.values.reshape(size, *table.shape),
        np.zeros(size),
        [],
        [],
    )
    for i, steps, system in truth.each_series(draws):
        seen, length = ~truth.missing[steps].ravel(), len(table[steps])
        mean, cov = oracle.joint(system, length)
        mean, cov = mean[-seen.size :], cov[-seen.size :, -seen.size :]
        if explicit:
            path, dense = draws["states"][i, steps], oracle.condition(system, table[steps])
            white_paths.append(whitened((path - dense.means).ravel(), dense.path_cov))
            mean = (path @ system["emission"].T + system["intercept"]).ravel()
            cov = np.kron(np.eye(length), system["obs_cov"])
        given = stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)])
        expected[i] += given.logpdf(table[steps].ravel()[seen])
        white_cells.append(whitened(new[i, steps].ravel() - mean, cov))
    np.testing.assert_allclose(theirs, expected, 1e-8)
    for white in filter(None, (white_paths, white_cells)):
        assert_standard(np.concatenate(white))
    source = pm.model_to_graphviz(model).source
    assert all(f"{name} -> x" in source for name in truth.learned)


@pytest.mark.parametrize(
    "case", ["season and regressors", "learned start", "blocks of noise", "leaning factors"]
)
def test_explicit_states_have_the_joint_density(case):
    """p(states, x) = p(x) p(states | x), over the states that are not copies of earlier ones."""
    truth, rng = CASES[case], np.random.default_rng(0)
    model = truth.model(table := truth.table(), explicit_latents=True)
    draw, paths = truth.parameters(rng, 1), []
    expected = truth.log_likelihood(draw, table)[0]
    for _, steps, system in truth.each_series(draw):
        dense = oracle.condition(system, table[steps])
        paths.append(rng.multivariate_normal(dense.means.ravel(), dense.path_cov))
        free = np.ones(dense.means.shape, bool)
        free[1:] = np.diag(system["state_cov"]) > 0
        free = free.ravel()
        given = stats.multivariate_normal(dense.means.ravel()[free], dense.path_cov[free][:, free])
        expected += given.logpdf(paths[-1][free])
    values = {name: value[0] for name, value in draw.items()}
    values["states"] = np.concatenate(paths).reshape(-1, truth.states)
    point = pm.initial_point.make_initial_point_fn(model=model, overrides=values)(0)
    terms = model.logp([model["states"], model["x"]], jacobian=False)
    assert model.compile_fn(terms, inputs=model.value_vars, on_unused_input="ignore")(
        point
    ) == pytest.approx(expected)
