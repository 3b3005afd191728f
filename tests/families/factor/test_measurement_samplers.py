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
from pplatent._families.factor.measurement import collapsed, integrated, patterns
from pplatent._jit import lanes
from pplatent._jit.numba import kernel
from pplatent._numerics import draws, probit
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.target import Target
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


def refill(family, table):
    rows = family.swept_rows
    rows.cells[:] = np.where(rows.source[:, None] < 0, np.nan, table[rows.source].mT)


def worst_score(truth, **options):
    first = truth.model(truth.example()[1])
    return np.abs(geweke_scores(lambda table: first, truth, refill, **options)).max()


@pytest.mark.parametrize("name", SWEPT)
def test_the_sweep_keeps_the_joint_distribution(name):
    assert worst_score(SWEPT[name], overrelax=-0.8 * (len(name) % 2), steps=20_000) < LIMIT


def test_so_does_the_turning_of_a_steep_item(monkeypatch):
    """Its fault would show most in many thresholds, and without the move that shares its work."""
    monkeypatch.setattr(collapsed, "_MOST_COLUMNS", 0)
    assert worst_score(Truth((7, 7, 2), blocks(3), 12, spread=3.0), steps=10_000) < LIMIT


def test_so_do_correlations_that_stretch_a_cross_loaded_column():
    truth = Truth((2, 0, 4, 2, 3, 2), blocks(2, 2, 2) + np.eye(6, 3, -2) * [1, 0, 0], spread=2.0)
    assert worst_score(truth) < LIMIT


def test_so_does_a_sweep_that_integrates_out_each_factor(monkeypatch):
    """The patterns stay those of the first table, so only the last test makes the move exact."""
    monkeypatch.setattr(integrated, "_period", lambda *_: 1)
    assert worst_score(Truth((3, 2, 2, 4), blocks(2, 2), 10, n_groups=2)) < LIMIT


@pytest.mark.parametrize("reach", [6.0, 30.0], ids=["fine", "rough"])
def test_integrating_out_a_factor_keeps_its_law(monkeypatch, reach):
    """The move alone, on each table's own patterns. Rough grids must cost only rejections."""
    monkeypatch.setattr(integrated, "_period", lambda *_: 1)
    monkeypatch.setattr(patterns, "_REACH", reach)
    truth, rng = Truth((2, 4, 3, 2, 2), blocks(3, 2), 6, spread=1.5), np.random.default_rng(0)
    family = Target(truth.model(truth.example()[1])).family
    sweep = family.sweep(tuple(family.parameters), Overrelaxation(0.0)).owner
    items, held = sweep.items, sweep.factors[0, :, : truth.n_rows]

    def statistics(vector):
        loadings, cuts, correlation = family.layout.split(vector).values()
        signal = loadings[:3] @ held
        fit = np.nansum((2 * table.T[:3] + 1 - np.c_[[2, 4, 3]]) * np.tanh(signal))
        spreads = np.abs([*loadings[:3, 0], *cuts[:6], *held[0, :2]])
        return [*spreads, (held[0] ** 2).sum(), held[0] @ held[1] * correlation[0, 1], fit]

    changes = []
    for _ in range(3000):
        drawn = {name: value[0] for name, value in truth.parameters(rng, 1).items()}
        held[:] = np.linalg.cholesky(drawn["factor_correlation"]) @ rng.normal(size=held.shape)
        responses = rng.normal(drawn["loadings"] @ held)
        exceeds = responses[truth.owners] > drawn["thresholds"][:, None]
        table = exceeds.T @ np.eye(truth.size)[truth.owners]
        table[0, 1] = np.nan
        refill(family, table)
        items.columns.reduced.read(vector := family.layout.join(drawn))
        given = family.structure, items.columns, items.prior, items.prior_precision
        move, before = integrated.Integrated.of(*given, 0, 0), statistics(vector)
        for _ in range(6):
            move.run(rng, vector, np.zeros(0))
        changes.append(np.subtract(statistics(vector), before))
    assert np.mean(np.any(changes, axis=1)) > 0.3
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < LIMIT


def test_sweeps_find_each_dummy_that_could_carry_a_factor():
    """The three dummies are exchangeable, so each must be the steepest in a third of the draws."""
    dummies, rng = np.eye(6, 3, dtype=bool).repeat(150, axis=0), np.random.default_rng(0)
    # Each answer to the dummies meets each pattern of the other items equally often.
    others = np.tile(rng.normal(size=(150, 1)) + rng.normal(size=(150, 3)), (6, 1))
    table = np.hstack([dummies, others > 0])
    model = ppl.confirmatory_factor(table, {"dummies": [0, 1, 2], "others": [3, 4, 5]})
    loadings = sample(model, "gibbs", draws=1500, tune=100, thin=1)["posterior"]["loadings"]
    steepest = np.abs(loadings.values[..., :3, 0]).argmax(axis=-1)
    assert all(az.ess(1.0 * (steepest == d), method="mean") > 150 for d in range(3))
    np.testing.assert_allclose(np.bincount(steepest.ravel()) / steepest.size, 1 / 3, atol=0.12)


def test_sweeps_move_a_correlation_near_one():
    rng = np.random.default_rng(0)
    items = 1.5 * rng.normal(size=(600, 1)) + rng.normal(size=(600, 6)) > 0
    model = ppl.confirmatory_factor(items, {"one": [0, 1, 2], "same": [3, 4, 5]})
    result = sample(model, "gibbs", draws=500, tune=100, thin=1)
    assert az.ess(result["posterior"]["factor_correlation"].values[..., 0, 1]) > 60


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


@kernel
def transform(lower, upper, values):
    uniform = lanes.load(values, (0,))
    drawn = probit.inverse_transform(lanes.spread(lower), lanes.spread(upper), uniform)
    lanes.store(values, (0,), drawn)


@pytest.mark.parametrize(
    "bounds", [(-1e8, 1e8), (-0.2, 0.4), (-3, 0.1), (0.1, 4), (-5, -4.9), (5, 1e8), (-1e8, 2)]
)
def test_the_inverse_transform_gives_scipys_quantiles(bounds):
    uniform = np.r_[1e-6, np.linspace(0.01, 0.99, lanes.LANES - 2), 1 - 2.0**-53]
    transform(*map(float, bounds), found := uniform.copy())
    sign = -1 if sum(bounds) < 0 else 1
    near, far = stats.norm.sf(np.sort(sign * np.array(bounds)))
    expected = sign * stats.norm.isf((1 - uniform) * near + uniform * far)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(found[1:], expected[1:], rtol=0, atol=1e-10)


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
