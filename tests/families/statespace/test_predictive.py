"""PyMC's posterior predictive sets out where the data did, and its prior predictive does not."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import linalg

import pplatent as ppl
from tests.families.statespace import oracle
from tests.families.statespace.test_kalman import SEASON
from tests.families.statespace.test_queries import assert_drawn_from, case
from tests.harness.running import QUIET, draws_of, fit, sample

pytestmark = pytest.mark.usefixtures("interpreted")
SIZE = 1000


def replicates(result, model):
    """Of the first draw alone."""
    repeated = result.isel(chain=[0], draw=[0] * SIZE)
    drawn = pm.sample_posterior_predictive(repeated, model, **QUIET)["posterior_predictive"]
    return drawn["x"].values[0]


def cell_moments(system, length):
    mean, cov = oracle.joint(system, length)
    cells = slice(length * len(system["transition"]), None)
    return mean[cells], cov[cells, cells]


def set_out_from(system, values):
    first = oracle.condition(system, values)
    return system | {"initial_mean": first.means[0], "initial_cov": first.covs[0]}


def test_each_series_sets_out_from_its_own_first_state():
    rng, lengths = np.random.default_rng(0), (14, 12)
    exog = [rng.normal(size=(length, 1)) for length in lengths]
    series = [
        oracle.simulate(SEASON, len(known), rng, 0.1) + 2 * known + shift
        for known, shift in zip(exog, (0, 30), strict=True)
    ]
    model = ppl.structural(series, "slope", 4, exog)
    result = sample(model, draws=2)
    draw = {name: values[0] for name, values in draws_of(result).items()}
    shocks = [draw[f"{name}_variance"] for name in ("level", "slope", "seasonal")]
    system = SEASON | {"state_cov": np.diag([*shocks, 0, 0]), "initial_cov": 1e7 * np.eye(5)}
    system["obs_cov"], moments = draw["obs_variance"] * np.eye(1), []
    for values, known in zip(series, exog, strict=True):
        own = set_out_from(system | {"intercept": known * draw["coefficients"]}, values)
        moments.append(cell_moments(own, len(values)))
    mean, cov = np.concatenate([m for m, _ in moments]), linalg.block_diag(*[c for _, c in moments])
    rows = replicates(result, model)[..., 0]
    assert_drawn_from(rows, mean, cov)
    with pytest.raises(AssertionError):
        assert_drawn_from(rows, mean, 1.5 * cov)


@pytest.mark.parametrize("start", [{}, {"initial_mean": [1, -1], "initial_cov": [2, 3]}])
def test_aligned_draws_bring_their_own_start(start):
    values = case("wholly learned")[0]
    model = ppl.state_space(values, 2, obs_cov="diag", **start)
    result = sample(model, "gibbs", draws=4, tune=20)
    assert result.attrs["aligned_over"] == "basis"
    system = {name: drawn[0] for name, drawn in draws_of(ppl.unalign(result)).items()}
    system |= {
        name: result["constant_data"][name].values for name in ("initial_mean", "initial_cov")
    }
    system["obs_cov"] = np.diag(system["obs_cov"])
    system = system if start else set_out_from(system, values)
    assert_drawn_from(replicates(result, model)[:, :2].reshape(SIZE, -1), *cell_moments(system, 2))
    if start:
        forgetful = result.copy()
        del forgetful["posterior"]["initial_mean"], forgetful["posterior"]["initial_cov"]
        rows = replicates(forgetful, model)[:, :2].reshape(SIZE, -1)
        with pytest.raises(AssertionError):
            assert_drawn_from(rows, *cell_moments(system, 2))


def test_replicates_follow_the_data_that_the_model_now_observes():
    flow = ppl.datasets.nile()
    model = pm.observe(ppl.structural(flow), {"x": flow.to_numpy(float).reshape(-1, 1) + 5000})
    assert replicates(fit(model), model)[:, 0].mean() == pytest.approx(6112, abs=20)


def test_the_prior_predictive_keeps_the_wide_start():
    flow = ppl.datasets.nile()
    drawn = pm.sample_prior_predictive(300, ppl.structural(flow), random_seed=0)
    first = drawn["prior_predictive"]["x"][0, :, 0]
    assert first.std() == pytest.approx(1000 * flow.to_numpy().std(), rel=0.2)


def test_a_start_that_the_user_replaced_is_not_ignored():
    model = ppl.state_space(case("wholly learned")[0], 2, obs_cov="diag")
    assert "family" in sample(model.copy(), "gibbs", draws=2, tune=2).attrs
    with pytest.raises(ValueError, match="factory"):
        fit(pm.do(model, {"initial_mean": np.ones(2)}))


def test_arviz_plots_the_checks():
    flow = ppl.datasets.nile().astype(float)
    flow.iloc[5] = np.nan
    result = sample(model := ppl.structural(flow), draws=50)
    pm.sample_posterior_predictive(result, model, extend_inferencedata=True, **QUIET)
    for plot, axis in ((az.plot_ppc_dist, "x"), (az.plot_ppc_interval, "y")):
        figure = plot(result, cols=["feature"], backend="matplotlib").viz["figure"].item()
        low, high = getattr(figure.axes[0], f"get_{axis}lim")()
        assert -3000 < low < 600 and 1300 < high < 5000
        plt.close(figure)
