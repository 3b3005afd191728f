"""The draws follow the model as it stands. Importance sampling from the prior gives the truth.

Each changed model is compiled by PyTensor, so these share as few graphs as they can.
"""

import json

import numpy as np
import pymc as pm
import pytest
import scipy.optimize
import xarray as xr
from scipy import stats

import pplatent as ppl
from pplatent._targets.target import Target
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.running import draws_of, fit, reopened, sample

ROWS = np.array([-2.6, -2.2, -1.9, -1.5, -1.1, 1.4, 2.0, 2.7])
CENTRES = np.array([[0.3], [-0.3]])
SIZE = 300_000


def model_with(means, **options):
    priors = {
        "weights": pm.Dirichlet.dist([2, 2]),
        "means": means,
        "covariances": pm.InverseGamma.dist(6, 3),
    }
    return ppl.gaussian_mixture(ROWS, 2, "spherical", priors=priors, **options)


def log_likelihood(weights, means, covariances):
    each = stats.norm.pdf(ROWS[:, None, None], means[..., 0], np.sqrt(covariances))
    return np.log((weights * each).sum(axis=-1) + 1e-300).sum(axis=0)


def truth(means, weights=None, term=lambda draws: 0, ordered=False):
    rng = np.random.default_rng(0)
    draws = {
        "means": means.rvs((SIZE, 2, 1), random_state=rng),
        "covariances": stats.invgamma(6, scale=3).rvs((SIZE, 2), random_state=rng),
    }
    if weights is None:
        weights = draws["weights"] = rng.dirichlet([2, 2], SIZE)
    log_weights = log_likelihood(**draws | {"weights": weights}) + term(draws)
    if ordered:
        order = np.arange(SIZE)[:, None], np.argsort(draws["means"][..., 0], axis=1)
        draws = {name: values[order] for name, values in draws.items()}
    return importance_moments(draws, log_weights)


def notes(result):
    return " ".join(ppl.diagnose(result, warn=False).notes)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_a_conjugate_prior_for_each_component_weighs_both_labellings(method):
    result = sample(model_with(pm.Normal.dist(CENTRES, 2)), method, draws=4000)
    assert "Gibbs" in result.attrs["sampler"] and not result.attrs["aligned"]
    assert "priors tell them apart" in notes(result)
    assert ppl.diagnose(result).ok  # the other labelling is a rival mode, but it is visited
    assert_agree(result, truth(stats.norm(CENTRES, 2)))
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, truth(stats.norm(CENTRES, 2), ordered=True))


def test_nuts_warns_that_it_cannot_cross_between_labellings():
    table = np.repeat(ROWS, 8) + 4 * np.sign(np.repeat(ROWS, 8))
    model = ppl.gaussian_mixture(table, 2, priors={"means": pm.Normal.dist(CENTRES, 5)})
    with pytest.warns(ppl.DiagnosticWarning, match="rival mode.*differ only in their labels"):
        sample(model, "nuts", chains=1, compute_convergence_checks=True)


def test_map_picks_the_labelling_that_the_priors_favour():
    for sign in (1, -1):
        means = draws_of(fit(model_with(pm.Normal.dist(sign * CENTRES, 2)), "map"))["means"]
        assert sign * means[0, 0, 0] > 1


def test_a_prior_of_another_kind_for_each_component(tmp_path):
    result = sample(model_with(pm.Logistic.dist(CENTRES, 1.2)), draws=3000)
    updates = {"weights": "conjugate", "covariances": "conjugate", "means": "slice"}
    assert json.loads(result.attrs["updates"]) == updates
    assert "depends on their order" in notes(result)
    assert_agree(result, truth(stats.logistic(CENTRES, 1.2)))
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, truth(stats.logistic(-CENTRES, 1.2)))
    saved = reopened(result, tmp_path)
    with pytest.raises(ValueError, match="Give it again"):
        ppl.model_from(saved)
    rebuilt = ppl.model_from(saved, {"means": pm.Logistic.dist(CENTRES, 1.2)})
    assert Target(rebuilt).reading.other_priors == ("means",)


@pytest.fixture(scope="module")
def pulled():
    """Fixed equal weights, and a term that pulls the means together: still symmetric."""
    model = pm.do(model_with(pm.Normal.dist(0, 2)), {"weights": np.array([0.5, 0.5])})
    with model:
        pm.Potential("pull", -0.1 * ((model["means"][0] - model["means"][1]) ** 2).sum())
    return model


def pull(draws):
    return -0.1 * np.diff(draws["means"][..., 0])[..., 0] ** 2


def test_an_added_term_and_a_fixed_parameter(pulled):
    result = sample(pulled, draws=2000)
    assert result.attrs["aligned"] and result.attrs["method"] == "auto"
    halves = np.array([0.5, 0.5])
    assert_agree(result, truth(stats.norm(0, 2), halves, pull, ordered=True))
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, truth(stats.norm(0, 2), halves, ordered=True))
    unknown = ppl.latents(result, [np.nan], progressbar=False)
    np.testing.assert_allclose(unknown["membership"], 0.5)
    with pytest.raises(ValueError, match="'pull' added"):
        ppl.model_from(result)


def test_map_honours_an_added_term_and_em_refuses(pulled):
    def loss(x):
        point = {"means": x[None, :2, None], "covariances": np.exp(x[None, 2:])}
        prior = stats.norm.logpdf(x[:2], 0, 2) + stats.invgamma.logpdf(np.exp(x[2:]), 6, scale=3)
        return -(log_likelihood(0.5, **point) + pull(point) + prior.sum())[0]

    best, found = scipy.optimize.minimize(loss, [-2, 2, 0, 0]).x, draws_of(fit(pulled, "map"))
    np.testing.assert_allclose(found["means"].ravel(), best[:2], 1e-4)
    np.testing.assert_allclose(found["covariances"].ravel(), np.exp(best[2:]), 1e-4)
    with pytest.raises(ValueError, match="cannot honour 'pull', 'weights'"):
        fit(pulled, "em")


def test_a_copy_gives_the_same_draws():
    model = model_with(pm.Normal.dist(0, 2))
    original, copied = (sample(m, draws=20) for m in (model, model.copy()))
    assert copied.attrs["density"] == "compiled family"
    xr.testing.assert_equal(copied["posterior"], original["posterior"])


def test_observing_other_data_gives_that_datas_posterior():
    priors = {"weights": pm.Dirichlet.dist([2, 2]), "covariances": pm.InverseGamma.dist(6, 3)}
    priors["means"] = pm.Normal.dist(CENTRES, 2)
    other = ppl.gaussian_mixture(np.arange(8.0), 2, "spherical", priors=priors)
    result = sample(pm.observe(other, {"x": ROWS[:, None]}), draws=4000)
    np.testing.assert_array_equal(result["observed_data"]["x"][:, 0], ROWS)
    assert_agree(result, truth(stats.norm(CENTRES, 2)))


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_any_parameter_can_be_set_by_do(name, explicit):
    value = np.array([[0.2], [0.8]]) if name == "means" else np.array([0.2, 0.8])
    model = pm.do(model_with(pm.Normal.dist(0, 2), explicit_latents=explicit), {name: value})
    np.testing.assert_equal(Target(model).reading.fixed, {name: value})


def test_an_observed_parameter_is_read_as_fixed():
    model = pm.observe(model_with(pm.Normal.dist(0, 2)), {"weights": np.array([0.2, 0.8])})
    target = Target(model)
    assert not target.uses_family_density and target.reading.conjugate == ("means", "covariances")
    np.testing.assert_array_equal(target.reading.fixed["weights"], [0.2, 0.8])


def test_a_parameter_that_a_term_mentions_is_not_swept():
    with model_with(pm.Normal.dist(0, 2)) as model:
        pm.Normal("reading", model["means"][0, 0], 1, observed=3.0)
    assert Target(model).reading.conjugate == ("weights", "covariances")
