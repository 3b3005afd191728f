"""An emission that changes with time, and quarterly columns, against dense conditioning."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.linalg
from scipy import stats

import pplatent as ppl
from pplatent._families.statespace.quarterly import weights_by_lag
from tests.families.statespace import oracle
from tests.harness.agreement import assert_agree
from tests.harness.density import assert_same_density
from tests.harness.planting import planted
from tests.harness.running import QUIET, fit, reopened, sample

LENGTH = 24


def dense(system, maps, values):
    """The log-likelihood and the moments of states and cells, where cells are `maps` of states."""
    count = maps.shape[1]
    mean, cov = oracle.joint(system, count // len(system["transition"]))
    both, seen = np.r_[np.eye(count), maps], count + np.flatnonzero(~np.isnan(values))
    mean, cov = both @ mean[:count], both @ cov[:count, :count] @ both.T
    mean[count:] += np.tile(system["intercept"], len(values))
    cov[count:, count:] += np.kron(np.eye(len(values)), system["obs_cov"])
    given, inner = values.ravel()[seen - count], cov[seen][:, seen]
    gain, logp = (
        np.linalg.solve(inner, cov[seen]).T,
        stats.multivariate_normal.logpdf(given, mean[seen], inner),
    )
    return (
        logp,
        mean + gain @ (given - mean[seen]),
        np.sqrt(np.abs(np.diag(cov - gain @ cov[seen]))),
    )


def assert_dense(result, system, maps, values):
    logp, mean, sd = dense(system, maps, values)
    assert result["fit"]["log_likelihood"] == pytest.approx(logp, abs=1e-8)
    states, cells, count = ppl.latents(result, **QUIET), ppl.impute(result, **QUIET), maps.shape[1]
    for ours, theirs in ((states["states"], mean), (states["states_sd"], sd)):
        np.testing.assert_allclose(
            ours.values.ravel(), theirs[count - ours.size : count], atol=1e-7
        )
    for ours, theirs in ((cells["mean"], mean), (cells["sd"], sd)):
        np.testing.assert_allclose(ours.values.ravel(), theirs[count:], atol=1e-6)


def varying(correlated=False):
    rng = np.random.default_rng(0)
    system = oracle.random_system(rng, 2, 2, correlated)
    emission = system["emission"] + rng.normal(size=(LENGTH, 2, 2)) * [[1, 0], [1, 1]]
    return system, emission, oracle.simulate(system, LENGTH, rng, 0.2)


@pytest.mark.parametrize("correlated", [False, True])
def test_an_emission_that_changes(correlated):
    system, emission, values = varying(correlated)
    result = fit(ppl.state_space(values, **system | {"emission": emission}))
    maps = scipy.linalg.block_diag(*emission)
    assert_dense(result, system, maps, values)
    without = np.where(np.arange(LENGTH)[:, None] == 5, np.nan, values)
    expected = dense(system, maps, values)[0] - dense(system, maps, without)[0]
    assert ppl.log_likelihood(result, **QUIET)["log_likelihood"]["x"].sel(time=5) == pytest.approx(
        expected
    )


def learning(**more):
    system, emission, values = varying()
    emission[:, 0, 1] = np.nan
    given = system | {"emission": emission, "obs_cov": "diag", "intercept": np.nan}
    return ppl.state_space(values, **given | {"exog": np.arange(LENGTH) % 3} | more)


def test_gibbs_learns_beside_it_as_the_marginal_sampler_does():
    assert_same_density(model := learning())
    runs = [sample(model, method, thin=10) for method in ("gibbs", "langevin")]
    for run in runs:
        run["posterior"]["emission"] = run["posterior"]["emission"][..., 0, 1].reset_coords(
            drop=True
        )
    assert_agree(*runs)


def test_its_rows_follow_the_datas_dates_and_its_future_is_asked_for(tmp_path):
    system, emission, values = varying()
    table = pd.DataFrame(values, pd.date_range("2020-01-01", periods=LENGTH), ["a", "b"])
    forward = fit(ppl.state_space(table, **system | {"emission": emission}))
    backward = fit(ppl.state_space(table[::-1], **system | {"emission": emission[::-1]}))
    assert forward["fit"]["log_likelihood"] == backward["fit"]["log_likelihood"]
    with pytest.raises(ValueError, match=r"emission\[a, 0\]"):
        ppl.forecast(reopened(forward, tmp_path), 2)
    with pytest.raises(ValueError, match=r"\(24, 2, 2\) here"):
        ppl.state_space(table, **system | {"emission": emission[1:]})
    given = system | {"emission": emission, "obs_cov": ["diag", "spherical"]}
    scores = ppl.select(ppl.state_space, table, 2, criterion="heldout", **given | QUIET)
    assert len(scores.attrs["results"]) == 2 and scores["rank"].notna().all()


MONTHS = pd.date_range("2020-01-01", periods=LENGTH, freq="MS")
MIXED = pd.DataFrame(np.random.default_rng(1).normal(size=(LENGTH, 4)), MONTHS, list("abcd"))
MIXED.loc[MONTHS.month % 3 > 0, ["b", "d"]] = np.nan
MIXED.iloc[-1, 1:] = np.nan
QUARTERLY = {"b": "growth", "d": "level"}


def assert_quarters():
    system = oracle.random_system(np.random.default_rng(2), 2, 4)
    system["transition"] = np.array([[0.6, 0.3], [-0.4, 0.5]])
    system |= {"state_cov": np.eye(2), "initial_mean": np.zeros(2)}
    system["initial_cov"] = scipy.linalg.solve_discrete_lyapunov(system["transition"], np.eye(2))
    values = {name: system[name] for name in ("transition", "intercept")}
    values |= {"loadings": system["emission"], "noise_variance": np.diag(system["obs_cov"])}
    result = fit(pm.do(ppl.dynamic_factor(MIXED, 2, quarterly=QUARTERLY), values), "map")
    weights = np.array([[0, 0, 0, 0, 3], [1, 2, 3, 2, 1], [0, 0, 0, 0, 3], [0, 0, 3, 3, 3]]) / 3
    maps = sum(
        np.kron(np.eye(LENGTH, LENGTH + 4, month), own[:, None] * system["emission"])
        for month, own in enumerate(weights.T)
    )
    assert_dense(result, system, maps, MIXED.to_numpy())


def test_quarterly_columns_sum_their_months():
    assert_quarters()
    assert_same_density(ppl.dynamic_factor(MIXED, 2, quarterly=QUARTERLY), points=1)
    with planted(weights_by_lag, "= WEIGHTS[kind]", "= 1"):
        assert_quarters()


def test_quarters_that_are_misplaced_or_not_declared_are_named():
    early = MIXED.assign(b=MIXED["b"].shift(-2))
    with pytest.raises(ValueError, match=r"shift\(2\)"):
        ppl.dynamic_factor(early, 1, quarterly="b")
    with pytest.raises(ValueError, match="every third row"):
        ppl.dynamic_factor(MIXED.ffill(), 1, quarterly=["b"])
    result = fit(ppl.dynamic_factor(MIXED, 1, quarterly=["b"]), "map")
    assert any("'d' is seen at every third step" in text for text in ppl.diagnose(result).notes)
