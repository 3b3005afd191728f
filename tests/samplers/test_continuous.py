"""Every sampler on skewed, bounded, simplex, heavy-tailed and unscaled targets, in one model."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from tests.harness.running import sample
from tests.samplers.checks import assert_exact, both_drivers, caught, problems, run

EXACT = {
    "skewed": stats.gamma(2, scale=1 / 3),
    "bounded": stats.truncnorm(-0.5, 2, loc=1, scale=2),
    ("simplex", 0): stats.beta(2, 9),
    ("simplex", 2): stats.beta(6, 5),
    "heavy": stats.t(3.5),
    "tiny": stats.norm(5, 1e-3),
    "huge": stats.norm(-2e4, 1e3 * np.hypot(1, 0.05)),
    "upper": stats.gamma(2),
    "inner": stats.expon(),
}
STEPS = {
    "random walk": ppl.MetropolisHastings,
    "independence": partial(ppl.MetropolisHastings, proposal="independence"),
    "langevin": ppl.Langevin,
    "sir": ppl.SIR,
    "gibbs": ppl.Gibbs,
}
every_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Gamma("skewed", 2, 3)
        pm.TruncatedNormal("bounded", 1, 2, lower=0, upper=5)
        pm.Dirichlet("simplex", [2, 3, 6])
        pm.StudentT("heavy", 3.5)
        pm.Normal("huge", -2e4 + 1e6 * (pm.Normal("tiny", 5, 1e-3) - 5), 50)
        pm.Uniform("inner", 0, pm.Gamma("upper", 2, 1))
    return model


@every_step
@both_drivers
def test_moments_and_quantiles_are_exact(model, driver, step):
    result = run(driver, model, partial(step, thin=20))
    assert_exact(result, EXACT)
    names = {"lp", "acceptance_rate", "n_evaluations", "step_size", "weight_ess", "biased"}
    assert set(result["sample_stats"].data_vars) - {"mode"} == names
    assert not result["sample_stats"]["biased"].any()


def test_the_check_notices_a_missing_jacobian():
    with pm.Model() as wrong:
        logarithm = pm.Flat("logarithm")
        pm.Potential("gamma without its Jacobian", logarithm - 3 * pm.math.exp(logarithm))
    draws = np.exp(sample(wrong, "metropolis", thin=5)["posterior"]["logarithm"])
    with caught():
        assert_exact({"posterior": {"skewed": draws}}, {"skewed": EXACT["skewed"]})


@every_step
def test_lp_is_the_density_of_the_stored_draw(model, step):
    result = sample(model, step(), draws=20)
    at = {name: v.values for name, v in result["posterior"].data_vars.items()}
    lp = (
        EXACT["skewed"].logpdf(at["skewed"])
        + np.log(at["skewed"])
        + EXACT["bounded"].logpdf(at["bounded"])
        + np.log(at["bounded"] * (5 - at["bounded"]))
        + np.log(at["simplex"]) @ [2, 3, 6]
        + EXACT["heavy"].logpdf(at["heavy"])
        + EXACT["tiny"].logpdf(at["tiny"])
        + stats.norm(-2e4 + 1e6 * (at["tiny"] - 5), 50).logpdf(at["huge"])
        + EXACT["upper"].logpdf(at["upper"])
        + np.log(at["inner"] * (1 - at["inner"] / at["upper"]))
    )
    assert np.ptp(result["sample_stats"]["lp"].values - lp) < 1e-5


@every_step
@both_drivers
def test_draws_do_not_depend_on_cores(model, driver, step):
    """With one core `pm.sample` reuses the step, so this also shows that chains start afresh."""
    options = {"mp_ctx": "fork"} if driver == "pymc" else {}
    one, two = (run(driver, model, step, 30, 200, cores=n, **options) for n in (1, 2))
    xr.testing.assert_equal(one["posterior"].dataset, two["posterior"].dataset)
    assert (one["posterior"]["heavy"][0] != one["posterior"]["heavy"][1]).all()


@every_step
@both_drivers
def test_thinning_keeps_every_third_draw_of_the_same_chain(model, driver, step):
    full, thin = (
        run(driver, model, step, 60, 200),
        run(driver, model, partial(step, thin=3), 20, 200),
    )
    np.testing.assert_array_equal(thin["posterior"]["heavy"], full["posterior"]["heavy"][:, 2::3])
    costs = [int(result["sample_stats"]["n_evaluations"].sum()) for result in (full, thin)]
    assert costs[0] == costs[1]


@pytest.mark.parametrize("step", [ppl.MetropolisHastings, ppl.Langevin])
@both_drivers
def test_steps_adapt_to_their_target_and_only_in_warm_up(model, driver, step):
    found = run(driver, model, partial(step, target_accept=0.4), 1000, 3000)["sample_stats"]
    assert (found["step_size"] == found["step_size"][:, 0]).all()
    assert abs(found["acceptance_rate"].mean() - 0.4) < 0.1


def _steps_for_some_variables():
    return [
        ppl.Langevin(["tiny", "huge"]),
        ppl.SIR(["simplex", "skewed"]),
        ppl.MetropolisHastings(["upper"]),
    ]


def test_a_list_of_steps_leaves_the_other_variables_to_gibbs(model):
    result = sample(model, _steps_for_some_variables(), draws=4000, thin=2)
    assert_exact(result, EXACT)
    assert '"heavy": "slice"' in result.attrs["updates"]


def test_steps_work_beside_those_of_pymc(model):
    def steps():
        others = [model[name] for name in ("heavy", "bounded", "inner")]
        return [*_steps_for_some_variables(), pm.Slice(others)]

    assert_exact(run("pymc", model, steps, 2500, 300), EXACT)


@both_drivers
def test_chains_start_at_initvals(model, driver):
    starts = [{"heavy": 300.0}, {"heavy": -300.0}]
    result = run(driver, model, ppl.MetropolisHastings, 1, 0, initvals=starts)
    np.testing.assert_allclose(result["posterior"]["heavy"][:, 0], [300, -300], atol=30)


@pytest.mark.parametrize("given", [{"upper": 1e-3}, {"inner": 1.9}, {"upper": 90, "inner": 80}])
def test_initvals_may_give_one_side_of_a_dependent_bound(model, given):
    result = sample(model, "langevin", draws=1, tune=0, initvals=given, step_size=1e-12)
    for name, value in given.items():
        np.testing.assert_allclose(result["posterior"][name], value, rtol=1e-3)


@pytest.mark.parametrize(
    ("initvals", "message"),
    [
        ({"skewed": -1.0}, "zero density, because of 'skewed'"),
        ({"upper": 1.0, "inner": 2.0}, "zero density, because of 'inner'"),
        ({"skewed_log__": 0.0}, "names 'skewed_log__'"),
        ({"simplex": [0.5, 0.5]}, "'simplex' in the shape"),
        ([{}], "list of 2"),
    ],
)
def test_bad_initvals_are_named(model, initvals, message):
    with pytest.raises(ValueError, match=message):
        sample(model, "metropolis", initvals=initvals)


@pytest.mark.parametrize("thin", [1, 10])
@pytest.mark.parametrize("n_candidates", [2, 3, None])
def test_a_healthy_sir_run_is_not_called_collapsed(model, n_candidates, thin):
    result = sample(model, "sir", tune=1000, thin=thin, n_candidates=n_candidates)
    assert "collapsed" not in problems(result)
    weight_ess = result["sample_stats"]["weight_ess"]
    assert weight_ess.min() >= 1 and weight_ess.max() <= (n_candidates or 256)


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("hamiltonian", {}, ValueError, "`method` must be one of"),
        (pm.Slice, {}, TypeError, "PyMC's steps need `pm.sample`"),
        ("auto", {"adjusted": False}, TypeError, "takes no options"),
        ("sir", {"step_size": 1}, TypeError, "Unknown option 'step_size'"),
        ("sir", {"n_candidates": 1}, ValueError, "n_candidates"),
        ("sir", {"proposal": "wide"}, TypeError, "frozen SciPy distribution"),
        ("langevin", {"step_size": 0}, ValueError, "step_size"),
        ("langevin", {"preconditioner": "full"}, ValueError, "preconditioner"),
        ("gibbs", {"overrelax": 1.0}, ValueError, "overrelax"),
        ("gibbs", {"conditionals": {"absent": print}}, ValueError, "'absent'"),
        ("metropolis", {"proposal": print}, TypeError, "needs `proposal_logp`"),
        ("metropolis", {"thin": 0}, ValueError, "thin"),
        ([ppl.SIR(["absent"])], {}, ValueError, "'absent', which this model lacks"),
    ],
)
def test_bad_arguments_are_named(model, method, options, error, message):
    with pytest.raises(error, match=message):
        sample(model, method, **options)


def test_auto_is_nuts_on_a_continuous_model(model):
    assert sample(model, draws=10, tune=10).attrs["method"] == "nuts"
