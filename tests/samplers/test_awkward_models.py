"""Funnels, rival modes, densities that misbehave, and models that need Python."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.graph.op import Op
from scipy import stats

import pplatent as ppl
from tests.harness.running import sample
from tests.samplers.checks import assert_exact, both_drivers, by_quadrature, run


def test_chains_do_not_start_at_the_mode_of_a_funnel():
    with pm.Model() as funnel:
        height = pm.Normal("height", 0, 3)
        pm.Normal("spread", 0, pm.math.exp(height / 2), shape=5)
    first = sample(funnel, "metropolis", draws=1, tune=0, chains=4)
    assert first["posterior"]["height"].min() > -9  # the mode is at -22.5
    result = sample(funnel, "gibbs", draws=4000, thin=30, tune=1000)
    assert_exact(result, {"height": stats.norm(0, 3)})


def test_a_slight_gaussian_mode_does_not_win_over_a_main_one_that_is_not_gaussian():
    def log_density(x, xp):
        main = -50 * (x - 1.5) ** 2 - 2e4 * (x - 1.5) ** 4
        return xp.logaddexp(main, -12 - 50 * (x + 1.5) ** 2)

    with pm.Model() as model:
        pm.Potential("two modes", log_density(pm.Flat("x"), pt))
    result = sample(model, "metropolis", draws=3000, thin=10, tune=1000)
    assert_exact(result, {"x": by_quadrature(lambda x: log_density(x, np), 1, 2)})


@pytest.fixture(scope="module")
def misbehaving():
    with pm.Model() as model:
        holed, kinked = pm.Normal("holed"), pm.Normal("kinked")
        pm.Potential("ends", pt.switch(holed > 1.5, np.nan, pt.switch(holed < -1, np.inf, 0)))
        # Finite everywhere, but below zero the unused branch makes the gradient NaN.
        pm.Potential("root", pt.switch(kinked > 0, kinked**1.5, 0) / 4 + pt.sqrt(kinked.clip(0, 9)))
    return model


@pytest.mark.parametrize("method", ["metropolis", "langevin", "sir", "gibbs"])
def test_nan_and_infinite_densities_are_rejected_but_nan_gradients_are_not(misbehaving, method):
    result = sample(misbehaving, method, draws=3000, thin=10)
    kinked = by_quadrature(lambda x: x.clip(0) ** 1.5 / 4 + x.clip(0) ** 0.5 - x**2 / 2, -7, 8)
    assert_exact(result, {"holed": stats.truncnorm(-1, 1.5), "kinked": kinked})
    assert np.isfinite(result["sample_stats"]["lp"]).all()


def test_the_misbehaving_gradient_is_nan(misbehaving):
    gradient = misbehaving.compile_dlogp(mode="FAST_COMPILE")({"holed": 0.0, "kinked": -1.0})
    assert np.isnan(gradient[1])


@pytest.fixture(scope="module")
def far_from_its_default_start():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Exponential("limit", 1), observed=50.0)
        pm.Normal("other")
    return model


def test_a_start_of_zero_density_names_the_variable(far_from_its_default_start):
    with pytest.raises(ValueError, match="zero density, because of 'y', given 'limit'"):
        sample(far_from_its_default_start, "gibbs")


@both_drivers
def test_initvals_rescue_a_default_start_of_zero_density(far_from_its_default_start, driver):
    def steps():
        return [ppl.Gibbs("limit"), ppl.MetropolisHastings("other")]

    result = run(driver, far_from_its_default_start, steps, initvals={"limit": 51.0})
    limit = by_quadrature(lambda x: -x - np.log(x), 50, 70)
    assert_exact(result, {"limit": limit, "other": stats.norm()})


def test_a_random_density_is_refused():
    with pm.Model() as model:
        batch = pm.Minibatch(np.arange(100.0), batch_size=5)
        pm.Normal("y", pm.Normal("mean"), 1, observed=batch, total_size=100)
    with pytest.raises(ValueError, match="density is random"):
        sample(model, "metropolis")


@wrap_py([pt.dscalar], [pt.dscalar])
def _opaque(x):
    return np.asarray(2 * np.log(x) - x)


class _Differentiable(Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(2 * np.log(inputs[0]) - inputs[0])

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * (2 / inputs[0] - 1)]


def _needing_python(op):
    with pm.Model() as model:
        pm.Potential("in Python", op(pm.Exponential("x", 1)))
    return model


@pytest.fixture(scope="module")
def opaque():
    return _needing_python(_opaque)


def test_chains_through_pymc_go_on_until_they_converge(opaque):
    with pytest.warns(UserWarning, match="without Python"):
        result = sample(opaque, "metropolis", draws=600, thin="auto")
    assert result.attrs["thin"] > 1 and ppl.diagnose(result).ok


@pytest.fixture(scope="module")
def differentiable():
    return _needing_python(_Differentiable())


@pytest.mark.parametrize(
    ("name", "method", "cores"),
    [
        ("opaque", "auto", 1),
        ("opaque", "metropolis", 2),
        ("differentiable", "langevin", 1),
        ("differentiable", "nuts", 1),
    ],
)
def test_a_model_that_needs_python_runs_through_pymc_and_says_so(request, name, method, cores):
    model = request.getfixturevalue(name)
    with pytest.warns(UserWarning, match="through `pm.sample`"):
        result = sample(model, method, draws=700, tune=200, thin=2, cores=cores)
    assert result.attrs["sampler"].endswith("through pm.sample")
    assert result["posterior"]["x"].shape == (2, 700)
    assert {"lp", "acceptance_rate", "n_evaluations"} <= set(result["sample_stats"].data_vars)
    assert_exact(result, {"x": stats.gamma(3, scale=0.5)})


@pytest.mark.parametrize("method", ["langevin", "nuts"])
def test_a_missing_gradient_is_named(opaque, method):
    with pytest.raises(ValueError, match="needs the gradient"):
        sample(opaque, method)
