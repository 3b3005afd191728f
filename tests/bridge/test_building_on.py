"""Hyperpriors, regressors that `pm.set_data` changes, and models written round a distribution."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._targets.target import Target
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

_rng = np.random.default_rng(0)
LABELS = np.arange(90) % 3 == 0
ROWS = _rng.standard_normal((90, 2)) + np.outer(LABELS, [6, 3])
KNOWN = {"weights": np.array([0.5, 0.5]), "covariances": np.ones((2, 2))}


def mixture_with(prior):
    return ppl.gaussian_mixture(ROWS, 2, "diag", priors={"means": prior})


def test_a_hyperparameter_has_the_posterior_of_the_closed_form():
    """With one component of known variance, the columns' means are N(0, spread^2 + 1 / N)."""
    with pm.Model():
        prior = pm.Normal.dist(0, pm.HalfNormal("spread", 2))
        model = ppl.gaussian_mixture(ROWS, 1, "diag", priors={"means": prior})
    result = sample(pm.do(model, {"covariances": np.ones((1, 2))}), draws=2000)
    spreads = np.abs(_rng.normal(0, 2, 50_000))

    def exact(means):
        logs = stats.norm.logpdf(means, 0, np.hypot(spreads, 90**-0.5)[:, None]).sum(axis=1)
        return importance_moments({"spread": spreads}, logs)

    assert_agree(result, exact(ROWS.mean(axis=0)))
    with pytest.raises(AssertionError, match="posteriors of spread differ"):
        assert_agree(result, exact(2 * ROWS.mean(axis=0)))


def test_hyperparameters_are_copied_once_with_their_names_and_dimensions():
    with pm.Model(coords={"side": ["left", "right"]}) as source:
        top = pm.Exponential("top", 1)
        centre, spread = pm.Normal("centre", 0, top, dims="side"), pm.HalfNormal("spread", top)
        priors = {
            "means": pm.Normal.dist(centre, spread),
            "covariances": pm.HalfNormal.dist(spread),
        }
        model = ppl.gaussian_mixture(ROWS, 2, "diag", priors=priors)
    assert sorted(rv.name for rv in model.free_RVs[1:4]) == ["centre", "spread", "top"]
    assert len(model.free_RVs) == 6
    assert model.named_vars_to_dims["centre"] == ("side",) and len(source.free_RVs) == 3
    assert model["spread"] is not spread and model.rvs_to_transforms[model["spread"]].name == "log"


def test_a_nested_distribution_is_a_hyperparameter_and_a_mixtures_part_is_not():
    nested = mixture_with(pm.Normal.dist(0, pm.HalfNormal.dist(5)))
    assert [rv.name for rv in nested.free_RVs] == ["weights", "means_hyper", "means", "covariances"]
    parts = pm.Mixture.dist([0.5, 0.5], [pm.Normal.dist(0, 1), pm.Normal.dist(5, 1)])
    assert len(mixture_with(parts).free_RVs) == 3
    result = sample(nested, draws=50)
    assert result.attrs["aligned"] and "means_hyper" in result["posterior"]
    again = ppl.model_from(result, {"means": pm.Normal.dist(0, pm.HalfNormal.dist(5))})
    assert again.named_vars.keys() == nested.named_vars.keys()


def test_a_hyperparameter_that_cannot_be_copied_whole_is_refused():
    with pm.Model():
        spread, clash = pm.HalfNormal("spread", 2), pm.HalfNormal("weights", 1)
        seen = pm.Normal("seen", 0, spread, observed=1.0)
        for variable, message in [
            (spread, "lose 'seen'"),
            (seen, "observed"),
            (clash, "name already"),
        ]:
            with pytest.raises(ValueError, match=message):
                mixture_with(pm.Normal.dist(variable, 1))


def test_a_hyperparameter_keeps_its_constraint_and_its_labels_or_is_refused():
    with pm.Model(coords={"feature": [1, 0]}):
        rising = pm.Normal(
            "rising", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1]
        )
        model = mixture_with(pm.Normal.dist(rising, 3))
        with pytest.raises(ValueError, match="'feature' must be labelled 0, 1"):
            mixture_with(pm.Normal.dist(pm.Normal("by_column", dims="feature"), 1))
        pm.Normal("seen", pm.Normal("between", rising[0]), observed=1.0)
        with pytest.raises(ValueError, match="lose 'seen'"):
            mixture_with(pm.Normal.dist(rising, 3))
    assert np.diff(draws_of(sample(model, draws=50))["rising"]).min() > 0
    with pytest.raises(ValueError, match="inside the `with` block"):
        mixture_with(pm.Normal.dist(rising, 3))


def test_a_backtest_keeps_the_hyperprior():
    priors = {"level_variance": pm.Gamma.dist(2, pm.Exponential.dist(1000))}
    model = ppl.structural(ppl.datasets.nile(), priors=priors)
    options = {
        "draws": 50,
        "tune": 100,
        "thin": 1,
        "chains": 1,
        "compute_convergence_checks": False,
    }
    assert ppl.backtest(model, 1, 1, **options, **QUIET)["n"].item() == 1


@pytest.mark.parametrize("drifting", [(), ["wave"]])
def test_a_series_regressors_are_data(drifting):
    wave = pd.DataFrame({"wave": np.cos(np.arange(40.0))})
    series = 3 * wave["wave"] + 0.1 * _rng.standard_normal(40)
    changed, direct = (
        ppl.structural(series, exog=sign * wave, drifting=drifting) for sign in (1, -1)
    )
    before = changed.compile_logp(mode="FAST_COMPILE")(point := changed.initial_point())
    name = changed.data_vars[0].name
    pm.set_data({name: -wave}, changed)
    assert ppl.latents(fit(changed), **QUIET).equals(ppl.latents(fit(direct), **QUIET))
    pm.set_data({name: 2 * wave}, changed)
    point = {n: v + 0.5 for n, v in point.items()}
    assert before != changed.compile_logp(mode="FAST_COMPILE")(point)
    pm.set_data({name: wave[:30]}, changed, coords={"time": range(30)})
    with pytest.raises(ValueError, match=r"regressors have the shape \(30, 1\).*`forecast`"):
        fit(changed)


def test_new_covariates_give_predictions_for_other_rows():
    age = pd.DataFrame({"age": LABELS + 0.3 * _rng.standard_normal(90)})
    model = ppl.mixture(ROWS, 2, covariance_type="diag", covariates=age)
    result = sample(model, draws=100)
    pm.set_data({"covariates": [[1.0, -2], [1, 3]]}, model, coords={"obs": ["young", "old"]})
    new = pm.sample_posterior_predictive(result, model, predictions=True, **QUIET)["predictions"][
        "x"
    ]
    np.testing.assert_allclose(new.mean(["chain", "draw"]), [[0, 0], [6, 3]], atol=0.5)
    with pytest.raises(ValueError, match="covariates for 2 rows"):
        sample(model)


def non_centred(mean=0.0, dims=None):
    """No variable has a family's name, and two axes are as long as there are components."""
    with pm.Model(
        coords={"row": np.arange(90) + 100, "side": ["u", "v"], "cluster": ["a", "b"]}
    ) as model:
        spread, white = (
            pm.HalfNormal("spread", 5),
            pm.Normal("white", mean, 1, shape=(2, 2), dims=dims),
        )
        shares, sd = pm.Dirichlet("shares", [2, 2]), pm.LogNormal("sd", 0, 1, shape=2)
        centres = pm.Deterministic("centres", spread * white)
        ppl.distributions.GaussianMixture(
            "y",
            shares,
            centres,
            sd**2,
            covariance_type="spherical",
            observed=ROWS,
            dims=("row", "side"),
        )
    return model


def test_derived_parameters_keep_the_compiled_likelihood_and_its_gradient():
    space = Target(model := non_centred()).space
    position, gradient = _rng.normal(0, 0.5, space.layout.size), np.empty(space.layout.size)
    point = {v.name: x for v, x in zip(model.value_vars, space.layout.split(position).values())}
    assert "y" not in [term.name for term in space._terms]
    ours = space.density(gradient=True)(position, gradient)
    np.testing.assert_allclose(ours, model.compile_logp(mode="FAST_COMPILE")(point))
    np.testing.assert_allclose(gradient, model.compile_dlogp(mode="FAST_COMPILE")(point))


def test_a_mixture_written_by_hand_is_aligned_and_answers_queries(tmp_path):
    model = non_centred(dims=("cluster", "side"))
    result = ppl.sample(model, draws=500, **QUIET)
    assert ppl.diagnose(result).ok and np.isfinite(az.loo(result).elpd)
    switched = ppl.unalign(result)
    for name in ("white", "shares", "sd"):
        switched["posterior"][name].values[::2] = (
            switched["posterior"][name].values[::2, :, ::-1].copy()
        )
    again = reopened(ppl.align(model, switched, **UNCHECKED), tmp_path)
    for name, values in draws_of(result).items():
        np.testing.assert_allclose(draws_of(again)[name], values, err_msg=name)
    np.testing.assert_allclose(draws_of(again)["centres"], draws_of(again)["means"])
    membership = ppl.latents(again, **QUIET)["membership"]
    assert list(membership.argmax("component")) == list(LABELS) and membership["obs"][0] == 100
    assert ppl.impute(again, pd.DataFrame({"u": [6.0], "v": [np.nan]}), **QUIET)["mean"][0, 1] > 2
    replicated = pm.sample_posterior_predictive(result.isel(draw=slice(20)), model, **QUIET)
    np.testing.assert_allclose(
        replicated["posterior_predictive"]["y"].mean(), ROWS.mean(), atol=0.2
    )


def test_components_that_a_prior_tells_apart_are_left_as_sampled():
    result = sample(non_centred(np.array([[1.0], [0.0]])), draws=100)
    assert not result.attrs["aligned"]
    assert ppl.latents(result, **QUIET)["membership"].sizes == {"obs": 90, "component": 2}


def test_components_in_separate_variables_are_never_relabelled_apart_from_them():
    with pm.Model() as model:
        means = pt.stack([pm.Normal(name, 0, 5, shape=2) for name in ("first", "second")])
        ppl.distributions.GaussianMixture(
            "y", [0.5, 0.5], means, np.ones((2, 2)), covariance_type="diag", observed=ROWS
        )
    result = sample(model, draws=50)
    np.testing.assert_array_equal(draws_of(result)["means"][:, 0], draws_of(result)["first"])
    assert "left as sampled" in str(ppl.diagnose(result, warn=False))


def test_the_familys_names_and_priors_give_its_own_sampler():
    with pm.Model(coords={"cluster": ["a", "b"], "side": ["u", "v"]}) as model:
        given = [
            pm.Dirichlet("weights", [1, 1], dims="cluster"),
            pm.Normal("means", 0, 5, dims=("cluster", "side")),
            pm.InverseGamma("covariances", 3, 2, shape=(2, 2)),
        ]
        ppl.distributions.GaussianMixture("y", *given, covariance_type="diag", observed=ROWS)
    priors = {"means": pm.Normal.dist(0, 5), "covariances": pm.InverseGamma.dist(3, 2)}
    result = sample(model)
    assert result.attrs["density"] == "compiled family"
    assert_agree(
        result, sample(ppl.gaussian_mixture(ROWS, 2, "diag", priors=priors), random_seed=1)
    )
    new = pm.sample_posterior_predictive(result.isel(draw=slice(20)), model, **QUIET)
    np.testing.assert_allclose(new["posterior_predictive"]["y"].mean(), ROWS.mean(), atol=0.2)
    raw = pm.sample(20, tune=20, step=ppl.Gibbs(model=model), model=model, chains=1, **UNCHECKED)
    assert ppl.align(model, raw, **UNCHECKED).attrs["aligned"]


def test_factors_written_by_hand_are_rotated_with_their_own_variables():
    tests = ppl.datasets.holzinger()[["x1", "x2", "x3", "x4", "x5", "x6"]]
    with pm.Model(coords={"test": list(tests), "pupil": tests.index}) as model:
        loadings = pm.HalfNormal("size", 1) * pm.Normal("white", shape=(6, 2))
        noise = pm.HalfNormal("sd", 1, dims="test") ** 2
        ppl.distributions.FactorAnalysis(
            "scores_", tests.mean(), loadings, noise, observed=tests, dims=("pupil", "test")
        )
    result = ppl.sample(model, draws=500, **QUIET)
    draws, theirs = draws_of(result), draws_of(fit(ppl.factor_analysis(tests, 2)))
    np.testing.assert_allclose(
        draws["size"][:, None, None] * draws["white"], draws["loadings"], atol=1e-9
    )
    np.testing.assert_allclose(draws["loadings"].mean(axis=0), theirs["loadings"][0], atol=0.05)
    assert ppl.diagnose(result).ok and set(ppl.factor_table(result).loadings.index) == set(tests)


def test_a_series_written_by_hand_is_forecast_on_its_dates():
    flow = ppl.datasets.nile().astype(float)
    years = pd.date_range("1871", periods=100, freq="YS")
    system = {
        "transition": [[1.0]],
        "emission": [[1.0]],
        "initial_mean": [1000.0],
        "initial_cov": [[1e6]],
    }
    with pm.Model(coords={"year": years, "river": ["Nile"]}) as model:
        sd = pm.HalfNormal("sd", 200, shape=2)
        ppl.distributions.StateSpace(
            "flow",
            state_cov=sd[:1, None] ** 2,
            obs_cov=sd[1:] ** 2,
            **system,
            observed=flow.values,
            dims=("year", "river"),
        )
    ours = ppl.forecast(ppl.sample(model, **QUIET), 3, **QUIET)
    priors = dict.fromkeys(["state_cov", "obs_cov"], pm.Gamma.dist(0.5, 0.5 / 200**2))
    theirs = ppl.forecast(
        ppl.sample(ppl.state_space(flow, **system, priors=priors), **QUIET), 3, **QUIET
    )
    np.testing.assert_allclose(ours.to_array(), theirs.to_array(), 0.02)
    assert ours["time"][0] == pd.Timestamp("1971") and list(ours["feature"]) == ["Nile"]


def test_an_autoregression_written_as_a_system_is_forecast_by_its_recursion():
    values = np.zeros(200)
    for t in range(2, 200):
        values[t] = values[t - 1] - 0.5 * values[t - 2] + np.random.default_rng(t).normal()
    with pm.Model() as model:
        transition = pt.stack([pm.Normal("phi", 0, 1, shape=2), np.array([1.0, 0.0])])
        shocks = pm.HalfNormal("sd", 2) ** 2 * np.diag([1.0, 0.0])
        ppl.distributions.StateSpace(
            "y",
            transition,
            [[1.0, 0]],
            shocks,
            [0.0],
            [0.0, 0],
            4 * np.eye(2),
            observed=values[:, None],
        )
    result = ppl.sample(model, draws=500, **QUIET)
    phi = draws_of(result)["phi"].mean(axis=0)
    np.testing.assert_allclose(phi, [1, -0.5], atol=0.2)
    np.testing.assert_allclose(ppl.forecast(result, 1, **QUIET)["mean"], phi @ values[:-3:-1])


def test_a_sticky_chain_written_by_hand_is_aligned_and_forecast():
    counts = _rng.poisson(np.repeat([2, 9, 2, 9], 20))[:, None]
    with pm.Model() as model:
        staying = pm.Beta("staying", 8, 2)
        transition = staying * np.eye(2) + (1 - staying) * (1 - np.eye(2))
        rates = pt.exp(pm.Normal("logs", 1, 2, shape=2))[:, None]
        ppl.distributions.HiddenMarkov(
            "counts", transition, ["poisson"], rates=rates, observed=counts
        )
    result = ppl.sample(model, draws=500, **QUIET)
    assert result.attrs["aligned"] and np.diff(draws_of(result)["logs"]).min() > 0
    assert 7 < ppl.forecast(result, 1, **QUIET)["mean"].item() < 10


def test_parameters_that_differ_by_row_are_sampled_but_not_queried():
    with pm.Model() as model:
        means = pm.Normal("slope", shape=(2, 2)) * np.linspace(0, 1, 90)[:, None, None]
        ppl.distributions.GaussianMixture(
            "y", [0.5, 0.5], means, np.ones((2, 2)), covariance_type="diag", observed=ROWS
        )
    with pytest.raises(ValueError, match="parameters that all rows share"):
        ppl.latents(sample(model, "metropolis", draws=5, tune=5))


def by_hand(weights, means, **arguments):
    given = {"covariance_type": "diag", "observed": ROWS} | arguments
    ppl.distributions.GaussianMixture("y", weights, means, np.ones((2, 2)), **given)


def test_a_transform_that_confines_a_conjugate_prior_is_honoured():
    with pm.Model() as model:
        inside = pm.distributions.transforms.Interval(-1, 1)
        by_hand([0.5, 0.5], pm.Normal("means", 0, 5, shape=(2, 2), transform=inside))
    assert np.abs(draws_of(sample(model, draws=50))["means"]).max() < 1


def test_probabilities_that_need_not_sum_to_one_are_refused():
    with pm.Model() as model:
        by_hand(pm.HalfNormal("shares", 1, shape=2), np.eye(2))
    with pytest.raises(ValueError, match="`weights` must sum to one"):
        sample(model)


def test_a_users_labels_name_the_components_and_never_the_wrong_columns():
    def fitted(coords):
        with pm.Model(coords=coords | {"id": range(len(ROWS)), "outcome": ["u", "v"]}) as model:
            by_hand(
                pm.Dirichlet("weights", [1, 1]),
                pm.Normal("means", 0, 5, shape=(2, 2)),
                dims=("id", "outcome"),
            )
        return sample(model, "metropolis", draws=20)

    named = ppl.latents(fitted({"component": ["low", "high"]}), **QUIET)
    assert list(named["component"]) == ["low", "high"]
    with pytest.raises(ValueError, match="dimension 'feature' for 'u', 'v'"):
        ppl.profiles(fitted({"feature": ["age", "dose"]}))


def test_an_autoregression_written_by_hand_keeps_its_intercept_in_every_query():
    values = 1000 + 0.5 * np.sin(np.arange(60.0) ** 2)
    values[0] = np.nan
    with pm.Model() as model:
        ppl.distributions.HiddenMarkov(
            "y",
            [[1.0]],
            ["gaussian"],
            "diag",
            means=pm.Normal("means", 900, 0.2, shape=(1, 1)),
            covariances=[[0.25]],
            ar=np.full((1, 1, 1, 1), 0.1),
            observed=pt.constant(values[:, None]),
        )
    options = {"draws": 50, "tune": 50, "thin": 1, "chains": 1, "compute_convergence_checks": False}
    assert abs(ppl.impute(sample(model, draws=50), **QUIET)["mean"][0, 0] - 1000) < 1
    assert ppl.backtest(model, 1, 2, **options, **QUIET)["rmse"].item() < 1
