"""Draws follow a user's priors and added terms."""

import dataclasses
import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pplatent as ppl
from tests.families.statespace.generative import CASES, full
from tests.families.statespace.judging import quadrature
from tests.harness.agreement import assert_agree
from tests.harness.running import fit, sample

pytestmark = pytest.mark.usefixtures("interpreted")


def test_a_prior_of_another_kind_and_an_added_term():
    nile = ppl.datasets.nile()
    model = ppl.structural(nile, priors={"level_variance": pm.InverseGamma.dist(3, 6000)})
    with model:
        pm.Potential("smooth", -model["level_variance"] / 1000)

    def replaced(level, noise):
        default = stats.gamma.logpdf(level, 0.5, scale=2 * nile.values.var())
        return stats.invgamma.logpdf(level, 3, scale=6000) - default

    expected = quadrature(nile, extra=lambda level, noise: replaced(level, noise) - level / 1000)
    for method in ("auto", "gibbs"):
        result = sample(model, method)
        assert result.attrs["density"] == "PyTensor"
        assert_agree(result, expected)
    assert json.loads(result.attrs["updates"])["obs_variance"] == "conjugate"
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(result, quadrature(nile, extra=replaced))
    with pytest.raises(ValueError, match="cannot honour"):
        fit(model, "em")


def test_a_prior_of_the_defaults_kind_keeps_the_compiled_sampler_and_the_other_priors():
    nile = ppl.datasets.nile()
    plain = ppl.structural(nile)
    model = ppl.structural(nile, priors={"level_variance": pm.Gamma.dist(2, 1e-3)})
    assert sample(model, "gibbs", draws=5, tune=5).attrs["sampler"] == "compiled Gibbs"
    found = [
        pm.logp(m[name], 900.0).eval()
        for name in ("obs_variance", "level_variance")
        for m in (plain, model)
    ]
    assert found[0] == found[1] and found[3] == pytest.approx(stats.gamma.logpdf(900, 2, scale=1e3))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"obs_cov": pm.Normal.dist()}, "values that 'obs_cov' cannot take"),
        ({"transition": pm.MvNormal.dist(np.zeros(2), np.eye(2))}, "one for single entries"),
        ({"emission": pm.Normal.dist(np.zeros(3))}, "does not broadcast"),
    ],
)
def test_unusable_priors_are_refused(priors, message):
    truth = dataclasses.replace(
        CASES["learned start"], given=CASES["learned start"].given | {"obs_cov": full(2)}
    )
    with pytest.raises(ValueError, match=message):
        truth.model(truth.table(), priors)
