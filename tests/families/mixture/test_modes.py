"""Modes, co-clustering, evidence and the split and merge moves, against enumeration."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

import pplatent as ppl
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.stats import N_STATS
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._numerics.callbacks import move
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target
from tests.families.mixture.enumerated import THREE_CLUMPS, Enumerated
from tests.harness.running import QUIET, draws_of, fit, pymc_sample, reopened, sample

LEFT, MIDDLE, RIGHT = 0, 4, 8
SCATTERED = np.array([[0, 0.2], [0.4, -0.3], [2, 2.2], [2.3, 1.6], [-1.5, 2], [1, 1], [-2, -2.5]])


@pytest.fixture(scope="module")
def result():
    return ppl.sample(THREE_CLUMPS.model("diag"), **QUIET)


def test_the_modes_have_their_exact_masses(result):
    exact = np.sort(THREE_CLUMPS.together[MIDDLE, [LEFT, RIGHT]])[::-1]
    table = ppl.modes(result)
    assert 0.2 < exact[1] < 0.45 and ppl.diagnose(result).ok
    np.testing.assert_allclose(table["mass"].iloc[:2], exact, atol=0.05)
    assert (np.abs(table["mass"].iloc[:2] - exact) < 4 * table["mass_error"].iloc[:2] + 0.005).all()


def test_each_mode_is_a_result_that_blurs_nothing(result):
    parts = ppl.modes(result).attrs["results"]
    lone = [
        own["posterior"]["covariances"].median(["chain", "draw"]).min() for own in parts.values()
    ]
    assert max(lone[:2]) < 0.05
    joined = [ppl.coclustering(parts[m])["together"].values[MIDDLE, LEFT] for m in (0, 1)]
    assert sorted(np.round(joined, 1)) == [0, 1]
    assert ppl.latents(parts[1], progressbar=False)["membership"].max("component").min() > 0.9


def test_modes_of_saved_cut_joined_and_unlabelled_results(result, tmp_path):
    masses = ppl.modes(result)["mass"]
    pd.testing.assert_series_equal(ppl.modes(reopened(result, tmp_path))["mass"], masses)
    assert ppl.modes(result.isel(draw=slice(10)))["mass"].sum() == pytest.approx(1)
    unlabelled = result.copy()
    unlabelled["sample_stats"] = result["sample_stats"].to_dataset().drop_vars("mode")
    np.testing.assert_allclose(ppl.modes(unlabelled)["mass"].iloc[:2], masses.iloc[:2], atol=0.01)
    swapped = result.copy(deep=True)
    swapped["sample_stats"]["mode"].values[:] = 1 - result["sample_stats"]["mode"].values.clip(0, 1)
    both = xr.concat([result, swapped], "chain", data_vars="all")
    np.testing.assert_allclose(ppl.modes(both)["mass"].iloc[:2], masses.iloc[:2], atol=0.01)


def test_one_mode_stays_one(penguins_result):
    table = ppl.modes(penguins_result)
    assert table["mass"].tolist() == [1.0] and table["chains"].tolist() == [4]
    with pytest.raises(ValueError, match="sampled result"):
        ppl.modes(fit(THREE_CLUMPS.model()))


def test_steps_jump_between_a_familys_modes_under_pymc():
    model = THREE_CLUMPS.model("diag")
    raw = pymc_sample(model, step=ppl.Gibbs(model=model), tune=100, draws=3000)
    together = ppl.coclustering(ppl.align(model, raw, **QUIET))["together"]
    np.testing.assert_allclose(together, THREE_CLUMPS.together, atol=0.05)


def test_coclustering_and_its_partition(result):
    found = ppl.coclustering(result)
    np.testing.assert_allclose(found["together"], THREE_CLUMPS.together, atol=0.04)
    labellings = THREE_CLUMPS.labellings
    losses = np.abs((labellings[:, :, None] == labellings[:, None]) - found["together"].values)
    best, ours = labellings[losses.sum(axis=(1, 2)).argmin()], found["partition"].values
    np.testing.assert_array_equal(ours[:, None] == ours, best[:, None] == best)


def test_coclustering_keeps_labels_and_limits(penguins_result):
    rows = ppl.datasets.penguins().drop(columns="species").iloc[[300, 5, 6]]
    found = ppl.coclustering(penguins_result, rows)
    assert list(found["obs_"]) == [300, 5, 6]
    assert found["together"].sel(obs=5, obs_=6) > 0.9 > 0.1 > found["together"].sel(obs=5, obs_=300)
    with pytest.raises(ValueError, match="some of the rows"):
        ppl.coclustering(penguins_result, rows.sample(40_000, replace=True, ignore_index=True))
    with pytest.raises(ValueError, match="needs a mixture"):
        ppl.coclustering(fit(ppl.ppca(SCATTERED, 1)))


@pytest.mark.parametrize("exact", [THREE_CLUMPS, Enumerated(SCATTERED, 3, 2, 4, 1)])
def test_the_evidence_counts_every_mode_and_copy(exact):
    found = ppl.evidence(exact.model(), **QUIET)
    assert found.ok and abs(found.value - exact.log_evidence) < min(4 * found.standard_error, 0.2)


def test_select_gives_probabilities():
    exact = {k: Enumerated(SCATTERED, k, 2, 4, 1) for k in (1, 2, 3)}

    def factory(data, n_components):
        return exact[n_components].model()

    table = ppl.select(factory, SCATTERED, range(1, 4), criterion="evidence", **QUIET).sort_index()
    odds = np.exp([own.log_evidence for own in exact.values()])
    np.testing.assert_allclose(table["probability"], odds / odds.sum(), atol=0.03)
    assert "posterior" in table.attrs["results"][2].children


def chain_of_one_move(model, length, plain=False):
    """Splits and merges alone, with no sweep to hide a fault; or plain sweeps alone."""
    family, rng, stats = Target(model).family, np.random.default_rng(0), np.zeros(N_STATS)
    names = list(family.parameters)
    transition = (
        family.sweep(names, Overrelaxation(0.0)) if plain else family.split_and_merge(names)
    )
    point = family.layout.join(draws_of(sample(model, "gibbs", draws=1, chains=1)), (1,))[0]
    draws = np.empty((length, len(point)))
    for row in draws:
        move(transition, rng, point, stats)
        row[:] = point
    return family, draws


def pairs_of(family, draws):
    n_rows = len(family.table.values)
    shares = (
        family.membership().map(draws, n_rows * family.count)[1].reshape(len(draws), n_rows, -1)
    )
    series = (shares @ shares.mT)[:, *np.triu_indices(n_rows, 1)]
    series = xr.DataArray(series[None], dims=("chain", "draw", "pair"), name="together")
    return series.mean(["chain", "draw"]).values, az.mcse(series).values


@pytest.mark.parametrize("count", [2, 3])
def test_splits_and_merges_are_exact(count):
    exact = Enumerated(SCATTERED, count, 2, 4, 1, 0.7)
    family, draws = chain_of_one_move(exact.model(), 60_000)
    means, errors = pairs_of(family, draws)
    assert np.abs((means - exact.together[np.triu_indices(7, 1)]) / errors).max() < 4.5


def test_they_agree_with_sweeps_on_heavy_tails_gaps_and_the_default_prior():
    rows = SCATTERED.copy()
    rows[1, 0] = rows[4, 1] = np.nan
    model = ppl.mixture(rows, 3, "student_t")
    both = [
        pairs_of(family := Target(model).family, family.layout.join(draws_of(result), (30_000,)))
        for result in (
            sample(model, "gibbs", draws=30_000, chains=1, thin=10),
            sample(model, "gibbs", draws=30_000, chains=1, split_merge=True),
        )
    ]
    assert np.abs((both[0][0] - both[1][0]) / np.hypot(both[0][1], both[1][1])).max() < 4.5


def test_they_follow_a_replaced_prior_on_the_means():
    """A Student's t of huge freedom is the enumeration's Gaussian, and is not conjugate."""
    exact = Enumerated(SCATTERED, 2, 0.8, 4, 1)
    target = Target(exact.model(means=pm.StudentT.dist(1e7, mu=0, sigma=0.8)))
    own = ConjugateSweep.with_split_and_merge(target, target.reading.conjugate, moves_all=True)
    chain = Chain(own, target.space.initial, np.random.default_rng(0), 0, 1)
    positions = np.empty((40_000, target.space.layout.size))
    chain.draw(positions, np.empty((len(positions), N_STATS)))
    draws = target.family.layout.join(target.space.to_values(positions), (len(positions),))
    means, errors = pairs_of(target.family, draws)
    assert np.abs((means - exact.together[np.triu_indices(7, 1)]) / errors).max() < 4.5


def test_a_light_mode_that_splits_and_merges_soon_leave_is_still_weighed():
    model = ppl.gaussian_mixture(ppl.datasets.galaxies(), 2)
    target, rng = Target(model).choose_coordinates(identified=True), np.random.default_rng(0)
    log_masses = []
    for mode in ModeSearch(target, rng, False).modes:  # each by importance sampling
        proposal = multivariate_t(mode.laplace.mean, mode.laplace.covariance, df=8)
        points = proposal.rvs(20_000, rng)
        ratios = target.space.log_density(points) - proposal.logpdf(points)
        # In the light mode, the seven slowest galaxies have a component to themselves.
        are_apart = target.space.to_values(points)["means"].min(axis=(1, 2)) < 12
        log_masses.append(logsumexp(ratios[are_apart == bool(log_masses)]))
    expected = softmax(log_masses)
    assert 0.015 < expected[1] < 0.03
    for seed in range(4):
        table = ppl.modes(ppl.sample(model, **QUIET | {"random_seed": seed}))
        assert len(table) == 2 and (table["mass_error"] < 0.004).all()
        assert (np.abs(table["mass"] - expected) < 4 * table["mass_error"]).all()


def test_splits_and_merges_cross_where_sweeps_do_not():
    exact = THREE_CLUMPS.together[np.triu_indices(12, 1)]
    ours, plain = (pairs_of(*chain_of_one_move(THREE_CLUMPS.model(), 5000, p)) for p in (0, 1))
    np.testing.assert_allclose(ours[0], exact, atol=0.05)
    assert np.abs(plain[0] - exact).max() > 0.05
    with pytest.raises(ValueError, match="split_merge"):
        sample(THREE_CLUMPS.model("diag"), "gibbs", split_merge=True)


def test_the_plots(result):
    panels = ppl.plots.modes(result, entries=2)
    table = ppl.modes(result)
    assert (
        panels.shape == (len(table), 3)
        and f"{table['mass'].iloc[1]:.1%}" in panels[1, 0].get_ylabel()
    )
    ax = ppl.plots.coclustering(result)
    shown = np.sort(ax.images[0].get_array().ravel())
    np.testing.assert_allclose(shown, np.sort(THREE_CLUMPS.together.ravel()), atol=0.04)
    assert sorted(patch.get_width() for patch in ax.patches) == [4, 8]
    for figure in panels[0, 0].figure, ax.figure:
        figure.canvas.draw()
