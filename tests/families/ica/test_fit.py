"""Point fits reach the maximum, and never go downhill."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import optimize

import pplatent as ppl
from benchmarks.baselines import ica_ml
from benchmarks.separation import amari, matched
from pplatent._numerics.layout import Layout
from tests.families.ica import oracle
from tests.harness.running import draws_of, fit

NAMES = ["student_t", "quartic"]
CASES = {"square": (2, False, 0), "tall": (4, False, 0), "noisy": (5, True, 0.1)}


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_a_maximum_of_the_oracles_objective(case, method):
    size, noise, missing = CASES[case]
    table = oracle.separable(300, NAMES, size, 0.6 * (size > 2), missing)[0]
    truth = oracle.Mixed(NAMES, np.isnan(table), noise)
    result = fit(truth.model(table), method)
    found, record = draws_of(result), result["fit"]
    layout = Layout({name: found[name].shape[1:] for name in truth.priors()})
    steps = 1e-3 * np.eye(layout.size)
    nearby = layout.split(layout.join(found, (1,)) + np.vstack([0 * steps[0], steps, -steps]))
    likelihoods = truth.log_likelihood(nearby, table)
    heights = likelihoods + (truth.log_prior(nearby) if method == "map" else 0)
    assert heights.argmax() == 0
    assert record["log_likelihood"].item() == pytest.approx(likelihoods[0])
    assert record["objective"].values[-1] == pytest.approx(heights[0])
    assert record["converged"] and (np.diff(record["objective"]) >= 0).all()
    assert record["n_parameters"] == layout.size


def test_the_maximum_is_picards_and_higher_for_learning_the_intercept():
    table = oracle.separable(1000, ["laplace"] * 5)[0]
    table[:, 0] += np.abs(table[:, 1])  # a skew, which moves the intercept off the mean
    theirs = ica_ml.fit(table, 0, {}, tol=1e-9)[0]
    model = ppl.ica(table, source="sech", priors={"mixing": pm.Normal.dist(0, 1e3)})
    ours = fit(model)
    assert ours["fit"]["log_likelihood"] > theirs + 1

    def loss(mixing):
        draws = {"intercept": table.mean(axis=0)[None], "mixing": mixing.reshape(1, 5, 5)}
        return -oracle.noise_free_density(draws, table, ["sech"] * 5).sum()

    centred = optimize.minimize(loss, draws_of(ours)["mixing"].ravel(), method="L-BFGS-B")
    assert -centred.fun == pytest.approx(theirs, abs=0.01)


def test_auto_separates_speech_like_uniform_and_sinusoidal_sources():
    rng, time = np.random.default_rng(0), np.arange(3000)
    bursts = rng.normal(size=3000) * np.sin(time / 90) ** 4
    signals = np.c_[bursts, rng.laplace(size=3000), rng.uniform(-1, 1, 3000), np.sin(time / 7)]
    mixing = rng.normal(size=(4, 4))
    table = signals / signals.std(axis=0) @ mixing.T
    automatic = fit(ppl.ica(table))
    assert amari(draws_of(automatic)["unmixing"][0], mixing) < 0.02
    with pytest.warns(ppl.DiagnosticWarning, match="wrong kind of tail"):
        heavy = fit(ppl.ica(table, source="sech"))
    assert amari(draws_of(heavy)["unmixing"][0], mixing) > 0.08
    again = fit(ppl.ica(table), "map", random_seed=5)
    assert json.loads(again.attrs["options"]) == json.loads(automatic.attrs["options"])


@pytest.mark.parametrize("name", [name for name in oracle.DENSITIES if name != "gaussian"])
def test_each_named_density_separates_its_own_sources(name):
    table, mixing = oracle.separable(8000, [name] * 3)
    result = fit(ppl.ica(table, source=name))
    assert result["fit"]["converged"]
    np.testing.assert_allclose(matched(draws_of(result)["mixing"][0], mixing)[0], mixing, atol=0.25)


def test_fewer_sources_than_columns_can_be_compared_with_ppca():
    table = oracle.separable(500, ["student_t", "bimodal"], 5, 0.2)[0]
    ours, theirs = (fit(model)["fit"] for model in (ppl.ica(table, 2), ppl.ppca(table, 2)))
    assert ours["bic"] < theirs["bic"] - 100
    with pytest.warns(ppl.DiagnosticWarning):
        gaussian = fit(ppl.ica(table, 2, "gaussian"))["fit"]
    assert gaussian["log_likelihood"].item() == pytest.approx(theirs["log_likelihood"].item())
