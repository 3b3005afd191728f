"""The factory's model is an ordinary PyMC model, and means what the kernels compute."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.mixture import oracle
from tests.harness.agreement import assert_agree
from tests.harness.density import assert_same_density
from tests.harness.running import QUIET, draws_of, fit, pymc_sample, sample

pytestmark = pytest.mark.usefixtures("interpreted")

TABLE = oracle.clusters(40, missing=0.2)
SHAPES = {"full": (2, 3, 3), "tied": (3, 3), "diag": (2, 3), "spherical": (2,)}


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_compiled_density_is_the_models(kind):
    # Long enough that runs of one missing pattern cross from tile to tile.
    table, weights = oracle.clusters(300, missing=0.25), np.arange(300) % 4 * 0.75
    assert_same_density(oracle.Mixture(kind, np.isnan(table)).model(table, row_weights=weights))


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_compiled_density_with_default_priors_and_complete_rows(kind):
    assert_same_density(ppl.gaussian_mixture(oracle.clusters(130).round(1), 2, kind))


def test_density_check_catches_a_prior_off_by_one():
    table = oracle.clusters()
    truth = oracle.Mixture("spherical", np.isnan(table))
    with pytest.raises(AssertionError, match="density"):
        assert_same_density(truth.model(table), compiled_from=truth.model(table, extra_freedom=1))


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_pymc_reads_an_aligned_result(kind):
    model = ppl.gaussian_mixture(TABLE, 2, kind)
    assert [variable.name for variable in model.free_RVs] == ["weights", "means", "covariances"]
    result = sample(model, draws=10, log_likelihood=True)
    assert result["posterior"]["covariances"].shape[2:] == SHAPES[kind]
    expected = oracle.row_log_density(draws_of(result), kind, TABLE).reshape(2, 10, -1)
    kept = ~np.isnan(TABLE).all(axis=1)
    np.testing.assert_allclose(result["log_likelihood"]["x"], expected[..., kept])
    theirs = pm.compute_log_likelihood(
        result, model=model, extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(theirs["x"], expected, atol=1e-12)


@pytest.mark.parametrize("explicit", [False, True])
def test_posterior_predictive_uses_the_draws(explicit):
    model = ppl.gaussian_mixture(TABLE, 2, explicit_latents=explicit)
    result = sample(model, draws=100)
    rows = pm.sample_posterior_predictive(result, model, **QUIET)["posterior_predictive"]["x"]
    assert rows.dims == ("chain", "draw", "obs", "feature")
    draws, first = draws_of(result), rows.values.reshape(200, 40, 3)[..., 0]
    means, sd = draws["means"][:, None, :, 0], np.sqrt(draws["covariances"][:, None, :, 0, 0])
    shares = np.eye(2)[draws["labels"]] if explicit else draws["weights"][:, None]
    uniforms = (shares * stats.norm.cdf(first[..., None], means, sd)).sum(axis=-1).ravel()
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-3
    assert stats.kstest(uniforms**1.15, "uniform").pvalue < 1e-3


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_prior_predictive_follows_the_given_priors(kind):
    truth, rng = oracle.Mixture(kind, np.zeros((4, 3), bool)), np.random.default_rng(0)
    drawn = pm.sample_prior_predictive(300, truth.model(oracle.clusters(4)), random_seed=0)
    expected = truth.parameters(rng, 5000)
    expected["x"] = truth.data(rng, expected)
    ours = {**drawn["prior"].data_vars, **drawn["prior_predictive"].data_vars}
    for name, values in expected.items():
        found = ours[name].values.reshape(300, -1)
        assert stats.ks_2samp(found, values.reshape(5000, -1)).pvalue.min() > 1e-5
        assert stats.ks_2samp(1.5 * found, values.reshape(5000, -1)).pvalue.min() < 1e-5


def test_pymcs_own_nuts_agrees():
    model = ppl.gaussian_mixture(oracle.clusters(40, 2, gap=9), 2, "spherical")
    start = {name: values[0] for name, values in draws_of(fit(model, "map")).items()}
    raw = pymc_sample(
        model,
        nuts_sampler="pymc",
        init="adapt_diag",
        initvals=start,
        tune=300,
        draws=1000,
        compile_kwargs={"mode": "NUMBA"},
    )
    assert_agree(ppl.align(model, raw, **QUIET, compute_convergence_checks=False), sample(model))


@pytest.mark.parametrize("explicit", [False, True])
def test_graph_and_text_name_every_variable(explicit):
    model = ppl.gaussian_mixture(TABLE, 2, explicit_latents=explicit)
    source = pm.model_to_graphviz(model).source
    assert "means -> x" in source and "Hierarchical_inverse_wishart" in source
    assert ("labels -> x" if explicit else "weights -> x") in source
    assert "covariances ~ HierarchicalInverseWishart" in model.str_repr()


def test_dimensions_carry_the_tables_labels(penguins_model):
    assert penguins_model.coords["feature"][0] == "bill_length_mm"
    assert len(penguins_model.coords["obs"]) == 344
    dims = penguins_model.named_vars_to_dims
    assert tuple(dims["covariances"]) == ("component", "feature", "feature_")


def test_explicit_labels_follow_membership():
    table = oracle.clusters(40, missing=0.2, gap=3)
    weights = np.r_[0, np.ones(39)]
    model = ppl.gaussian_mixture(table, 2, explicit_latents=True, row_weights=weights)
    result = sample(model, "gibbs")
    draws = draws_of(result)
    table[0] = np.nan  # a row of weight zero says nothing about its own label
    expected = oracle.membership(draws, "full", table)[..., 1].mean(axis=0)
    np.testing.assert_allclose(draws["labels"].mean(axis=0), expected, atol=4.5 * 0.5 / 2000**0.5)


def test_explicit_labels_sum_out_to_the_marginal_likelihood():
    table = TABLE[:8]
    model = ppl.gaussian_mixture(table, 2, explicit_latents=True)
    result = sample(model, draws=3)
    theirs = pm.compute_log_likelihood(result, model=model, progressbar=False)["log_likelihood"]
    draws = draws_of(result)
    each = oracle.joint(draws, "full", table) - np.log(draws["weights"])[:, None]
    expected = np.take_along_axis(each, draws["labels"][..., None], axis=-1)
    np.testing.assert_allclose(theirs["x"].values.ravel(), expected.ravel(), atol=1e-12)


def test_replacing_one_prior_leaves_the_others():
    default = fit(ppl.gaussian_mixture(TABLE, 2))["priors"].to_dataset()
    model = ppl.gaussian_mixture(TABLE, 2, priors={"means": pm.Normal.dist([1, 2, 3], 40)})
    assert Target(model).uses_family_density
    changed = fit(model)["priors"].to_dataset()
    others = ["weights_a", "covariances_floor", "covariances_hyper_scale"]
    xr.testing.assert_identical(changed[others], default[others])
    np.testing.assert_array_equal(changed["means_mu"], [[1, 2, 3]] * 2)


@pytest.mark.parametrize(
    ("priors", "error", "message"),
    [
        (lambda: {"mean": pm.Normal.dist()}, ValueError, "'mean'.*'means'"),
        (lambda: {"means": 3.0}, TypeError, "unnamed PyMC distribution"),
        (lambda: {"means": pm.Normal.dist(np.zeros(4))}, ValueError, r"shape \(4,\)"),
        (lambda: {"means": pm.Normal.dist(0, -1)}, ValueError, "`sigma` must be positive"),
        (lambda: {"means": pm.Poisson.dist(3)}, ValueError, "cannot take"),
        (lambda: {"covariances": pm.HalfNormal.dist()}, ValueError, "cannot take"),
        (
            lambda: {"covariances": ppl.distributions.InverseWishart.dist(2, np.eye(3))},
            ValueError,
            "`nu` must be above",
        ),
        (lambda: [pm.Normal.dist()], TypeError, "must be a dict"),
    ],
)
def test_bad_priors_are_refused(priors, error, message):
    with pytest.raises(error, match=message):
        ppl.gaussian_mixture(TABLE, 2, priors=priors())


def test_explicit_labels_refuse_repeated_rows():
    with pytest.raises(ValueError, match="Repeat the rows"):
        ppl.gaussian_mixture(TABLE, 2, explicit_latents=True, row_weights=np.full(40, 2))
