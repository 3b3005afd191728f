"""The sweep by Geweke's test, and the default sampler against NUTS on the models written out."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from pplatent._families.factor.measurement import collapsed
from pplatent._numerics import draws
from tests.families.factor.measured import SCALAR, TRUTHS, Truth, blocks
from tests.harness.agreement import assert_agree, chain_moments
from tests.harness.geweke import LIMIT, geweke_scores
from tests.harness.running import pymc_sample, sample

SWEPT = {name: truth for name, truth in TRUTHS.items() if any(truth.is_ordinal)} | {
    "configural": Truth((3, 2, 0, 3), blocks(2, 2), 12, n_groups=2),
    "strict": Truth((3, 0, 3), blocks(3), 12, n_groups=2, equal=(*SCALAR, "noise_variance")),
    "near-zeros": Truth((3, 4, 3, 3), blocks(2, 2), 12, (), 2, SCALAR, spread_of_zeros=0.4),
    "steep": Truth((2, 0, 3, 2), blocks(2, 2), 10, n_groups=1, spread=3.0),
    "default-forms": replace(TRUTHS["ordinal-mixed"], has_default_forms=True),
    "noise-chain": Truth((3, 0, 3, 2, 0), blocks(5), pairs=[(0, 1), (1, 2)]),
}


def worst_score(truth, **options):
    def refill(family, table):
        rows = family.swept_rows
        rows.cells[:] = np.where(rows.source[:, None] < 0, np.nan, table[rows.source].mT)

    first = truth.model(truth.example()[1])
    return np.abs(geweke_scores(lambda table: first, truth, refill, **options)).max()


@pytest.mark.parametrize("name", SWEPT)
def test_the_sweep_keeps_the_joint_distribution(name):
    assert worst_score(SWEPT[name], overrelax=-0.8 * (len(name) % 2), steps=20_000) < LIMIT


def test_so_does_the_turning_of_a_steep_item(monkeypatch):
    """Its fault would show most in many thresholds, and without the move that shares its work."""
    monkeypatch.setattr(collapsed, "_MOST_COLUMNS", 0)
    assert worst_score(Truth((7, 7, 2), blocks(3), 12, spread=3.0), steps=10_000) < LIMIT


def test_sweeps_cross_the_ridge_of_a_factor_that_two_items_carry():
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(2000, 2)).repeat(3, axis=1) * [1.5, 1.5, 0, 1, 1, 1]
    items = responses + rng.normal(size=responses.shape) > 0
    model = ppl.confirmatory_factor(items, {"pair": [0, 1, 2], "triple": [3, 4, 5]})
    result = sample(model, "gibbs", draws=500, tune=100, thin=1)
    assert az.ess(result["posterior"].dataset["loadings"][..., 0, 0].values) > 60


def test_a_sweep_for_another_model_would_fail():
    class Noisier(Truth):
        def data(self, rng, parameters):
            return super().data(rng, parameters | {"loadings": 0.7 * parameters["loadings"]})

    assert worst_score(Noisier((2, 3, 4), blocks(3), is_exploratory=True), steps=20_000) > LIMIT


@pytest.mark.parametrize(
    "bounds", [(-1e8, 1e8), (-0.2, 0.4), (-3, 0.1), (0.1, 4), (-9, -8.9), (5, 1e8)]
)
def test_a_truncated_normal_is_scipys(bounds):
    rng = np.random.default_rng(0)
    drawn = [draws.truncated_normal(rng, *map(float, bounds)) for _ in range(3000)]
    assert stats.kstest(drawn, stats.truncnorm(*bounds).cdf).pvalue > 1e-3


def invariants(truth, posterior, names):
    values = {
        name: posterior[name].values.reshape(-1, *posterior[name].shape[2:]) for name in names
    }
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    own = {
        name: (("chain", "draw"), v.reshape(shape)) for name, v in truth.invariants(values).items()
    }
    return chain_moments({"posterior": xr.Dataset(own)})


def test_the_default_sampler_agrees_with_nuts_on_explicit_factors():
    truth = Truth((3, 0, 3, 2), blocks(2, 2), 40, gaps=())
    table = truth.example(3)[1]
    with pm.Model() as model:
        loadings = pm.Deterministic(
            "loadings", pm.Normal("own", 0, 0.9, shape=4)[:, None] * truth.listed
        )
        rho, white = pm.Uniform("rho", -1, 1), pm.Normal("white", shape=(2, 40))
        pm.Deterministic("factor_correlation", np.eye(2) + rho * (1 - np.eye(2)))
        eta = loadings @ pt.stack([white[0], rho * white[0] + pt.sqrt(1 - rho**2) * white[1]])
        ordered = pm.distributions.transforms.ordered
        cuts = [pm.Normal(f"cuts{d}", shape=2, transform=ordered, initval=[-1, 1]) for d in (0, 2)]
        cuts.append(pm.Normal("cuts3", shape=1))
        pm.Deterministic("thresholds", pt.concatenate(cuts))
        for d, own in zip((0, 2, 3), cuts, strict=True):
            pm.OrderedProbit(
                f"x{d}", eta[d], own, compute_p=False, observed=table[:, d].astype(int)
            )
        mean, noise = pm.Normal("mean", 0.5, 1), pm.InverseGamma("noise", 4, 3)
        pm.Normal("x1", mean + eta[1], pt.sqrt(noise), observed=table[:, 1])
        pm.Deterministic("intercept", mean * np.eye(4)[1])
        pm.Deterministic("noise_variance", noise ** np.eye(4)[1])
    names = list(truth.example()[0])
    theirs = invariants(truth, pymc_sample(model, draws=2000)["posterior"], names)
    result = sample(truth.model(table), draws=3000)
    assert "Gibbs" in result.attrs["sampler"]
    assert_agree(invariants(truth, result["posterior"], names), theirs)
    with pytest.raises(AssertionError, match="differ"):
        other = sample(truth.model(table * [1, 1.5, 1, 1]), draws=3000)
        assert_agree(invariants(truth, other["posterior"], names), theirs)


@pytest.mark.parametrize("name", TRUTHS)
def test_the_default_sampler_agrees_with_nuts_on_the_marginal_likelihood(name):
    truth = TRUTHS[name]
    draw, table = truth.example(1)
    runs = (
        sample(truth.model(table), method, draws=1500, thin=thin)
        for method, thin in [("auto", 3), ("nuts", 1)]
    )
    assert_agree(*(invariants(truth, run["posterior"], draw) for run in runs))


def test_sweeps_take_turns_with_moves_of_a_changed_prior():
    truth = TRUTHS["ordinal"]
    draw, table = truth.example(1)
    model = ppl.factor_analysis(
        table, 1, likelihood="ordinal", priors={"loadings": pm.Laplace.dist(0, 0.5)}
    )
    swept = sample(model, "gibbs", draws=2500)
    assert "metropolis, slice" in swept.attrs["sampler"]
    assert_agree(
        *(
            invariants(truth, r["posterior"], draw)
            for r in (swept, sample(model, "nuts", draws=2500))
        )
    )
