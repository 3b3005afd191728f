"""The groups that `az.psense` sums: the log prior, and the joint log-likelihood."""

from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from pplatent._pymc import priors
from pplatent._results import log_prior, pointwise
from tests.families.statespace import oracle
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample
from tests.large.cases import clusters, partitioned
from tests.test_families import FAMILIES, ROWS, case_of

pytestmark = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")


def assert_is_pymcs(result, model, left_out=()):
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        options = {"model": model, "extend_inferencedata": False, "progressbar": False}
        theirs = pm.stats.compute_log_prior(ppl.unalign(result), **options)
    assert set(result["log_prior"].data_vars) == set(theirs) - set(left_out)
    for name, ours in result["log_prior"].data_vars.items():
        np.testing.assert_allclose(ours, theirs[name].sum(theirs[name].dims[2:]), 1e-6, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_plain_model_has_pymcs_log_prior_without_a_graph(family, monkeypatch):
    case = case_of(family)
    monkeypatch.delattr(log_prior, "prior_function")
    assert_is_pymcs(case.sample("auto"), case.model, case.latents)


def test_a_prior_taken_after_the_change_of_basis_is_noticed():
    case = case_of("state_space")
    with planted(ppl.unalign, 'if "alignment" not in result.children:', "if True:"):
        assert_is_pymcs(case.result, case.model)


def test_changed_priors_hyperparameters_and_added_terms():
    given = {"intercept": pm.Normal.dist(1, 3), "noise_variance": pm.HalfNormal.dist(2)}
    with ppl.ppca(ROWS, 1, priors=given) as model:
        width = pm.Exponential("width", 1)
        offset = pm.Normal("offset", model["intercept"][0], width)
        pm.Normal("y", offset, 1, observed=[0.3, 1.0])
        pm.Potential("penalty", -(width**2))
    result = sample(model, "metropolis", draws=10, tune=20)
    drawn, found = result["posterior"], result["log_prior"]
    expected = {
        "intercept": stats.norm(1, 3).logpdf(drawn["intercept"]).sum(axis=-1),
        "noise_variance": stats.halfnorm(0, 2).logpdf(drawn["noise_variance"]),
        "width": stats.expon.logpdf(drawn["width"]),
        "offset": stats.norm(drawn["intercept"][..., 0], drawn["width"]).logpdf(drawn["offset"]),
    }
    assert set(found.data_vars) == {"loadings", *expected}
    for name, densities in expected.items():
        np.testing.assert_allclose(found[name], densities, 1e-6)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("has_scan", [False, True])
def test_any_models_priors(has_scan, monkeypatch):
    if not has_scan:
        monkeypatch.delattr(priors, "_draw_by_draw")
    with pm.Model(coords={"group": range(3)}) as model:
        scale = pm.HalfNormal("scale", pm.Data("width", 2.0))
        shares = pm.Dirichlet("shares", [1.0, 2.0, 3.0], dims="group")
        label = pm.Categorical("label", shares)
        means = pm.MvNormal("means", np.zeros(3), scale * np.eye(3))
        pm.Uniform("between", means[label], means[label] + 1)
        pm.TruncatedNormal("positive", 0, scale, lower=0, shape=2)
        pm.GaussianRandomWalk("walk", sigma=scale, init_dist=pm.Normal.dist(), steps=4)
        if has_scan:
            pm.GARCH11("volatile", 0.1 * scale, 0.2, 0.3, pt.ones(()), steps=4)
    drawn = pm.sample_prior_predictive(5, model, random_seed=0)["prior"].dataset
    tree, names = xr.DataTree.from_dict({"posterior": drawn}), [rv.name for rv in model.free_RVs]
    found = priors.prior_function(model, names, draws_of(tree))(draws_of(tree))
    logps = {name: logp[None] for name, logp in zip(names, found, strict=True)}
    tree["log_prior"] = xr.Dataset({name: (("chain", "draw"), v) for name, v in logps.items()})
    assert_is_pymcs(tree, model)


def test_sensitivities_are_those_of_the_exactly_scaled_posteriors():
    """Importance weights from the conjugate normal's own densities, with no stored group."""
    y = np.array([2.0, 3.0, 2.5])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.5), 1, observed=y)
    result = sample(model, "metropolis", draws=200, log_likelihood=True)
    mu, found = result["posterior"]["mu"], az.psense_summary(result, round_to=8)
    exact = {"prior": -2 * mu**2, "likelihood": -1.5 * (mu - y.mean()) ** 2}
    for group, logp in exact.items():
        tree = xr.DataTree.from_dict({"posterior": mu.to_dataset(), "log_prior": logp.to_dataset()})
        assert found[group]["mu"] == pytest.approx(az.psense(tree)["mu"].item(), 1e-5)
    assert found["diagnosis"]["mu"] == "potential prior-data conflict"


def test_approximate_draws_have_a_log_prior_and_a_point_has_none():
    case = case_of("gaussian_mixture")
    assert_is_pymcs(case.fit("vb"), case.model)
    assert "log_prior" not in fit(case.model, "map").children


def test_emptied_components_have_a_finite_log_prior():
    result = sample(ppl.gaussian_mixture(ppl.datasets.faithful(), 6, sparse=True), draws=500)
    assert np.isfinite(result["log_prior"].dataset.to_dataarray()).all()


@pytest.mark.parametrize("is_approximate", [False, True])
def test_align_gives_one_to_a_result_that_was_saved_without(is_approximate, tmp_path):
    result = case_of("ppca").fit("vb") if is_approximate else case_of("state_space").result
    saved = reopened(result.drop_nodes("log_prior"), tmp_path)
    again = ppl.align(ppl.model_from(saved), saved, **UNCHECKED)
    xr.testing.assert_allclose(again["log_prior"].dataset, result["log_prior"].dataset)


@cache
def nile():
    """A result, and the joint log-likelihood of its draws by dense conditioning."""
    flow = ppl.datasets.nile().iloc[:40].astype(float)
    flow.iloc[5] = np.nan
    result = sample(ppl.structural(flow), draws=200, log_likelihood=True)
    level = {"transition": np.eye(1), "emission": np.eye(1), "intercept": np.zeros(1)}
    level |= {"initial_mean": np.full(1, 1000.0), "initial_cov": 1e10 * np.eye(1)}
    drawn, values = draws_of(result), flow.values.reshape(-1, 1)
    systems = (
        level | {"state_cov": np.array([[q]]), "obs_cov": np.array([[r]])}
        for q, r in zip(drawn["level_variance"], drawn["obs_variance"], strict=True)
    )
    joint = np.reshape([oracle.condition(s, values).log_likelihood for s in systems], (2, -1))
    return result, joint


def assert_scales_the_joint(result):
    posterior, joint = nile()[0]["posterior"].dataset, nile()[1]
    exact = {
        "posterior": posterior,
        "log_likelihood": xr.Dataset({"x": (("chain", "draw"), joint)}),
    }
    expected = az.psense(xr.DataTree.from_dict(exact), group="likelihood")
    xr.testing.assert_allclose(az.psense(result, group="likelihood"), expected, rtol=1e-3)


def test_a_series_is_scaled_by_its_joint_likelihood(tmp_path):
    result = nile()[0]
    assert_scales_the_joint(reopened(result, tmp_path))
    assert_scales_the_joint(ppl.log_likelihood(result, "joint", **QUIET))
    with planted(pointwise._shift_to_joint, "/ len(sharing)", "/ n_steps"):
        assert_scales_the_joint(ppl.log_likelihood(result, **QUIET))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_its_loo_is_that_of_the_exact_terms():
    exact = az.loo(ppl.log_likelihood(nile()[0], "left_out", **QUIET), pointwise=True)

    def check(result):
        found, worst = az.loo(result, pointwise=True), exact.elpd_i.argmin("time")
        np.testing.assert_allclose(found.elpd_i, exact.elpd_i, atol=0.005)
        assert found.pareto_k[worst] == exact.pareto_k[worst]

    check(nile()[0])
    with planted(pointwise._shift_to_joint, " + logsumexp(-shifted, axis=0) - sums[steps]", ""):
        check(ppl.log_likelihood(nile()[0], **QUIET))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_stored_terms_sum_to_the_joint_but_for_a_constant(family):
    result = case_of(family).result
    terms, joint = (
        ppl.log_likelihood(result, kind, **QUIET)["log_likelihood"]["x"].values
        for kind in ("pointwise", "joint")
    )
    assert np.ptp(terms.sum(axis=-1) - joint) < 1e-8 < np.ptp(joint)


def test_row_weights_count_in_the_joint():
    weights = np.arange(30) % 3
    result = sample(ppl.gaussian_mixture(ROWS, 1, row_weights=weights), draws=5)
    drawn = draws_of(result)
    pairs = zip(drawn["means"][:, 0], drawn["covariances"][:, 0], strict=True)
    expected = [weights @ stats.multivariate_normal(*pair).logpdf(ROWS) for pair in pairs]
    for kind in ("pointwise", "joint"):
        found = ppl.log_likelihood(result, kind, **QUIET)["log_likelihood"]["x"].values
        np.testing.assert_allclose(found.reshape(10, -1).sum(axis=1), expected)


def test_the_joint_of_dask_data_needs_its_rows():
    rows = clusters(300, gaps=0.1)
    result = sample(ppl.gaussian_mixture(partitioned(rows), 2), draws=3, tune=3)
    found = ppl.log_likelihood(result, "joint", **QUIET)["log_likelihood"]["x"]
    one = result.isel(chain=[1], draw=[2])
    assert found[1, 2] == pytest.approx(ppl.log_density(one, rows, **QUIET).sum().item())
    assert set(result["log_prior"].data_vars) == set(result["posterior"].data_vars)
    result["data_summary"].attrs["source"] = "gone"
    with pytest.raises(ValueError, match="needs the fitted rows"):
        ppl.log_likelihood(result, "joint")
