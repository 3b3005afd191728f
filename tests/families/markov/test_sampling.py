"""The sweep against Geweke's test, and every method against NUTS on the PyMC model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pplatent as ppl
from tests.families.markov.oracle import CASES, Regimes, refill
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.geweke import assert_geweke
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, pymc_sample, reopened, sample


@pytest.mark.parametrize(
    ("name", "overrelax"),
    list(zip(CASES, [-0.8, 0.0] * 3)) + [("short series", 0.0), ("autoregression", -0.8)],
)
def test_geweke(name, overrelax):
    assert_geweke(CASES[name].model, CASES[name], refill, overrelax=overrelax, steps=4000)


@pytest.mark.parametrize("fault", [{"initial": "uniform"}, {"concentration": 2.5}])
def test_geweke_catches_a_wrong_start_or_prior(fault):
    truth = CASES["short series"]
    with pytest.raises(AssertionError, match="Geweke's test fails"):
        assert_geweke(replace(truth, **fault).model, truth, refill, steps=4000)


def test_the_stationary_start_informs_the_transitions():
    """Nearly all of many short series begin in one regime, which little else would show."""
    truth, rng = Regimes((1,) * 24 + (2,), stickiness=1.0), np.random.default_rng(0)
    table = np.r_[rng.normal(-2, 1, 23), rng.normal(2, 1, 3)][:, None]
    known = {"means": np.array([[-2.0], [2]]), "covariances": np.ones((2, 1))}
    drawn = truth.parameters(rng, 40_000)
    drawn |= {name: np.broadcast_to(v, drawn[name].shape) for name, v in known.items()}
    exact = importance_moments(
        {"transition": drawn["transition"]}, truth.log_likelihood(drawn, table)
    )
    assert_agree(sample(pm.do(truth.model(table), known), "gibbs", draws=3000), exact)
    with pytest.raises(AssertionError, match="posteriors of transition differ"):
        assert_agree(
            sample(pm.do(replace(truth, initial="uniform").model(table), known), "gibbs"), exact
        )


@cache
def switching():
    """Two clear regimes with lags, a regressor and gaps; and the draws of NUTS."""
    truth, rng = (
        Regimes((90, 60), order=1, n_exog=1, gaps=((20, 0), np.s_[70])),
        np.random.default_rng(3),
    )
    drawn = truth.parameters(rng, 1)
    drawn |= {
        "means": np.array([[[-2.0], [2]]]),
        "transition": np.array([[[0.9, 0.1], [0.2, 0.8]]]),
    }
    model = truth.model(truth.data(rng, drawn)[0])
    start = {name: value[0] for name, value in drawn.items()}
    return model, ppl.align(model, pymc_sample(model, initvals=start, tune=500), **UNCHECKED)


@pytest.mark.parametrize(
    ("method", "thin"),
    [("auto", 1), ("gibbs", 2), ("nuts", 1), ("metropolis", 60), ("langevin", 5), ("tempering", 1)],
)
def test_each_sampler_agrees_with_nuts_on_the_pymc_model(method, thin):
    model, theirs = switching()
    assert_agree(sample(model, method, thin=thin, tune=600), theirs)


def test_the_comparison_with_nuts_sees_a_wrong_prior():
    _, theirs = switching()
    other = ppl.model_from(theirs, {"transition": pm.Dirichlet.dist([6, 6])})
    with pytest.raises(AssertionError, match="posteriors of transition differ"):
        assert_agree(sample(other), theirs)


def test_variational_bayes_is_close_to_nuts():
    model, theirs = switching()
    ours, theirs = draws_of(fit(model, "vb")), draws_of(theirs)
    for name, values in theirs.items():
        assert np.abs((ours[name].mean(0) - values.mean(0)) / values.std(0)).max() < 0.3, name
        np.testing.assert_allclose(ours[name].std(0), values.std(0), 0.25, err_msg=name)


def test_alignment_moves_both_axes_of_the_transition_matrix(tmp_path):
    truth, rng = Regimes((200,), "learned", count=3), np.random.default_rng(0)
    circling = np.array([[[0.6, 0.38, 0.02], [0.02, 0.8, 0.18], [0.6, 0.02, 0.38]]])
    drawn = truth.parameters(rng, 1) | {
        "transition": circling,
        "means": np.array([[[-4.0], [0], [4]]]),
    }
    model = truth.model(table := truth.data(rng, drawn)[0])
    result = sample(model, draws=300)
    mixed, orders = ppl.unalign(result), rng.permuted(np.tile(np.arange(3), (2, 300, 1)), axis=-1)
    for name, variable in mixed["posterior"].data_vars.items():
        values = variable.values.copy()
        for at in np.ndindex(2, 300):
            values[at] = values[at][np.ix_(*[orders[at]] * (1 + (name == "transition")))]
        mixed["posterior"][name] = variable.copy(data=values)
    again = draws_of(reopened(ppl.align(model, mixed, **UNCHECKED), tmp_path))
    np.testing.assert_array_equal(again["transition"], draws_of(result)["transition"])
    np.testing.assert_allclose(again["transition"].mean(axis=0), circling[0], atol=0.15)
    np.testing.assert_allclose(
        truth.log_likelihood(again, table), truth.log_likelihood(draws_of(mixed), table)
    )


@pytest.mark.parametrize(
    ("a", "aligned"), [([[9, 1], [1, 9]], 1), ([[9, 1], [9, 1]], 0), ([[9, 1], [1, 3]], 0)]
)
def test_only_a_prior_that_treats_the_regimes_alike_is_aligned(a, aligned):
    priors = {"transition": pm.Dirichlet.dist(np.array(a, float))}
    model = ppl.hidden_markov(np.repeat([0, 5, 0], 10) + np.sin(np.arange(30)), 2, priors=priors)
    assert sample(model, draws=20).attrs["aligned"] == aligned


def test_the_evidence_is_the_mean_likelihood_under_the_prior():
    truth, rng = Regimes((10,)), np.random.default_rng(0)
    table = np.array([-1.5, -2, -1, 1.5, 2, 1, 2.5, -1, -1.5, -2.5])[:, None]
    each = truth.log_likelihood(truth.parameters(rng, 200_000), table)
    exact, error = (
        special.logsumexp(each) - np.log(len(each)),
        np.sqrt((special.softmax(each) ** 2).sum()),
    )
    found = ppl.evidence(truth.model(table), **QUIET)
    assert abs(found.value - exact) < 4 * np.hypot(error, found.standard_error) < np.log(2) / 2
