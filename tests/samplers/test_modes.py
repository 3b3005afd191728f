"""Chains jump between separate modes, or else start in each, so that R-hat shows them."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target
from tests.harness.running import QUIET, pymc_sample

SQUARES = np.random.default_rng(0).normal(4, 0.5, 20)


@pytest.fixture(scope="module")
def mirrored():
    with pm.Model() as model:
        x = pm.Normal("x", 0.3, 2)
        pm.Normal("y", x**2, pm.HalfNormal("s", 1), observed=SQUARES)
    return model


def assert_weighs_both_roots(result):
    x, s = np.linspace(-3, 3, 1200)[:, None], np.linspace(0.1, 2, 200)
    density = stats.norm(0.3, 2).logpdf(x) + stats.halfnorm.logpdf(s)
    density = special.softmax(density + stats.norm(x**2, s).logpdf(SQUARES[:, None, None]).sum(0))
    positive = (result["posterior"]["x"] > 0).astype(float)
    error = float(az.mcse(positive.to_dataset())["x"])
    assert error < 0.015
    assert abs(positive.mean() - density[x[:, 0] > 0].sum()) < 4 * error


@pytest.mark.parametrize("step", [ppl.Gibbs, ppl.MetropolisHastings, ppl.Langevin, ppl.SIR])
def test_each_step_weighs_both_modes(mirrored, step):
    assert_weighs_both_roots(pymc_sample(mirrored, step=step(model=mirrored), tune=300, draws=1500))


def test_the_default_sampler_weighs_both_modes(mirrored):
    result = ppl.sample(mirrored, log_likelihood=False, **QUIET)
    assert_weighs_both_roots(result)
    report = ppl.diagnose(result)
    assert report.ok and "2 separate modes" in report.notes[0]


def test_steps_that_cannot_jump_start_in_each_mode(mirrored):
    steps = [ppl.Langevin(["x"], model=mirrored), ppl.Langevin(["s"], model=mirrored)]
    x = pymc_sample(mirrored, step=steps, chains=4, tune=100, draws=100)["posterior"]["x"]
    assert sorted(np.sign(x.mean("draw"))) == [-1, -1, 1, 1]


@pytest.mark.usefixtures("interpreted")
def test_a_familys_chains_start_in_each_rival_mode():
    rows = np.random.default_rng(0).normal(size=(1, 60))
    rows = np.r_[rows - 30, rows, 30 - rows].ravel()
    rows = np.r_[rows, -rows]
    model = ppl.gaussian_mixture(rows, 2)
    raw = pymc_sample(model, step=ppl.Gibbs(model=model), tune=20, draws=20)
    assert sorted(np.sign(raw["posterior"]["means"].mean(["draw", "component", "feature"]))) == [
        -1,
        1,
    ]


def test_another_turn_of_an_angle_is_no_rival():
    with pm.Model() as model:
        pm.Potential("near the cut", 50 * pm.math.cos(pm.VonMises("angle", 0, 1) - 3))
    assert len(ModeSearch(Target(model), np.random.default_rng(0), False).modes) == 1
