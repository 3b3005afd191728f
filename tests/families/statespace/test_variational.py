"""Variational Bayes for state-space models."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._blocks.priors.patterns import Covariance
from pplatent._targets.modes import ModeSearch
from pplatent._targets.normaliser import log_normaliser
from pplatent._targets.target import Target
from tests.families.statespace import oracle
from tests.families.statespace.generative import (
    CASES,
    FREE,
    SCALED,
    STATIONARY,
    UNSWEPT,
    Normal,
    Systems,
    Variances,
    _factors,
    full,
)
from tests.families.statespace.judging import assert_fixed
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, draws_of, reopened, sample

_ONE_STATE = {"state_cov": [[0.5]], "initial_mean": [0.5], "initial_cov": [[2.0]]}
_FIXED_CORRELATIONS = {
    "transition": Normal(np.diag([FREE, FREE]), sigma=0.5),
    "emission": Normal([[FREE, 0], [FREE, FREE]], 0.5),
    "intercept": Normal((2,)),
    "coefficients": Normal((2, 1)),
    "state_cov": full(2, 0.5, 0.5),
    "obs_cov": [[1, 0.6], [0.6, 1]],
    "initial_mean": Normal((2,)),
    "initial_cov": Variances(2, "diag"),
}
_KNOWN_START = CASES["spherical"].given | {"initial_cov": np.zeros((2, 2))}
SMALL = (
    CASES
    | STATIONARY
    | {
        "fixed correlations": Systems(2, 2, [5], _FIXED_CORRELATIONS, [(1, 0)], 1),
        "two factors": Systems(2, 3, [3, 2], _factors(2, 3), [(0, 1)]),
        "known start": Systems(2, 2, [4, 2], _KNOWN_START, [(1, 0)]),
    }
)


def vb(model, **options):
    return ppl.fit(model, "vb", **UNCHECKED | {"log_likelihood": False} | options)


def assert_elbo_is_just_below_the_evidence(truth, gap):
    """The evidence is the mean likelihood over the simulator's own prior, which is normalised."""
    table = truth.table()
    each = truth.log_likelihood(truth.parameters(np.random.default_rng(0), 20_000), table)
    weights = np.exp(each - each.max())
    evidence, error = each.max() + np.log(weights.mean()), stats.sem(weights) / weights.mean()
    record = vb(truth.model(table))["fit"]
    error = np.hypot(error, record["elbo_se"])
    assert error < 0.1 and evidence - gap < record["elbo"] < evidence + 3 * error, "ELBO"
    assert (np.diff(record["objective"]) >= 0).all() and record["converged"]


@pytest.mark.parametrize("case", ["one factor", "two factors", "cycle"])
def test_elbo_counts_the_normalisers_of_a_cut_prior_and_of_the_rotations(case):
    assert_elbo_is_just_below_the_evidence(SMALL[case], 2.0)


def test_elbo_counts_the_normaliser_of_learned_scales():
    assert_elbo_is_just_below_the_evidence(SCALED, 2.0)


def test_the_elbo_check_catches_a_wrong_normaliser():
    with planted(log_normaliser, "total += identified.log_rotations", "pass"):
        assert_elbo_is_just_below_the_evidence(SMALL["two factors"], 2.0)
    with planted(log_normaliser, "total - log_mass", "total - 9 * log_mass"):
        assert_elbo_is_just_below_the_evidence(SMALL["two factors"], 2.0)


def test_a_partly_fixed_covariances_prior_has_its_mass_counted():
    """Two free correlations of three, with the third zero, are valid on the unit disc."""
    pattern = Covariance(np.array([[FREE, FREE, 0], [FREE, FREE, FREE], [0, FREE, FREE]]))
    log_mass, error = pattern.log_mass(pattern.wrap(pm.Gamma.dist(2, 1, shape=3)))
    assert abs(log_mass - np.log(np.pi)) < 4 * error < 0.05


@pytest.mark.parametrize("case", SMALL)
def test_every_structure_gets_a_rising_elbo_and_keeps_its_fixed_entries(case):
    truth = SMALL[case]
    result = vb(truth.model(truth.table()), draws=100)
    assert np.isfinite(result["fit"]["elbo"]) and (np.diff(result["fit"]["objective"]) >= 0).all()
    assert_fixed(draws_of(ppl.unalign(result)), truth)


_SERIES = np.array([[0.3, 1.9, 0.8, np.nan, -0.7, 1.2, 2.4, 0.1, 1.5, -0.4, 0.9, 1.7]]).T
_ROOTS, _OFFSETS = (np.arange(150) + 0.5) / 25, np.linspace(-6, 6, 121)
# Each variable's values on a grid, and the logs of their prior masses.
_AXES = {
    "obs_cov": (_ROOTS**2, stats.halfnorm.logpdf(_ROOTS) - np.log(25)),
    "intercept": (_OFFSETS, stats.norm.logpdf(_OFFSETS) - np.log(10)),
}


def evidence_and_fit(emission, learned):
    given = _ONE_STATE | {"transition": [[0.8]], "emission": [[emission]]} | learned
    truth = Systems(1, 1, [12], given, [(3, 0)])
    values, masses = (np.meshgrid(*part) for part in zip(*(_AXES[name] for name in learned)))
    grid = {name: v.reshape(-1, 1) for name, v in zip(learned, values)}
    evidence = special.logsumexp(truth.log_likelihood(grid, _SERIES) + sum(masses).ravel())
    return evidence, vb(truth.model(_SERIES))["fit"]


@pytest.mark.parametrize("emission", [1.0, 0.4])
def test_elbo_lies_just_below_the_evidence(emission):
    learned = {"obs_cov": Variances(1), "intercept": Normal((1,))}
    evidence, record = evidence_and_fit(emission, learned)
    assert evidence - 0.1 < record["elbo"] < evidence + 3 * record["elbo_se"]
    weighted = special.logsumexp(record["log_ratio"], b=1 / record.sizes["ratio"])
    assert weighted == pytest.approx(evidence, abs=0.02)


@pytest.fixture(scope="module")
def factors():
    rng = np.random.default_rng(3)
    angles = np.arange(8) * np.pi / 8  # so that no column has a factor to itself
    system = oracle.random_system(rng, 2, 8) | {
        "transition": np.diag([0.9, 0.4]),
        "state_cov": np.eye(2),
        "emission": np.c_[np.cos(angles), np.sin(angles)],
    }
    return oracle.simulate(system, 250, rng, missing=0.1)


def test_factor_means_and_spreads_are_close_to_the_exact_ones(factors):
    model = ppl.dynamic_factor(factors, 2)
    result, exact = vb(model), sample(model, draws=1000)["posterior"]
    assert result["fit"]["converged"] and 0 < result["fit"]["elbo_se"] < 0.1
    for name in ("intercept", "loadings", "noise_variance", "eigenvalue_modulus"):
        ours, theirs, over = result["posterior"][name], exact[name], ("chain", "draw")
        assert (abs(ours.mean(over) - theirs.mean(over)) < 0.6 * theirs.std(over)).all()
        assert 0.75 < (ours.std(over) / theirs.std(over)).median() < 1.33


def test_the_niles_intervals_are_the_exact_ones():
    model = ppl.structural(ppl.datasets.nile())
    result, exact = ppl.fit(model, "vb", draws=4000, **QUIET), sample(model, draws=4000)
    assert result.attrs["resampled"] and ppl.diagnose(result).ok
    for name, ours in draws_of(result).items():
        bounds = np.quantile(ours, [0.055, 0.5, 0.945])
        shares = (draws_of(exact)[name][:, None] < bounds).mean(axis=0)
        np.testing.assert_allclose(shares, [0.055, 0.5, 0.945], atol=0.025)
    ours, theirs = ppl.latents(result), ppl.latents(exact)
    assert (abs(ours["states"] - theirs["states"]) < 0.2 * theirs["states_sd"]).all()


@pytest.mark.parametrize("factory", [ppl.dynamic_factor, ppl.state_space])
def test_units_change_the_elbo_only_by_their_jacobian(factory, factors):
    table, scales = factors[:80, :3], np.array([1e-6, 1.0, 1e7])
    exog = np.random.default_rng(0).normal(size=(80, 1))
    before = vb(factory(table, 1, exog=exog))["fit"]["elbo"]
    after = vb(factory((table + 1e5) * scales, 1, exog=exog * 1e4))["fit"]["elbo"]
    jacobian = (~np.isnan(table)).sum(axis=0) @ np.log(scales)
    assert float(after) + jacobian == pytest.approx(float(before), abs=1e-3)


def test_the_result_is_whole(tmp_path):
    truth = CASES["learned start"]
    result = reopened(vb(truth.model(truth.table(), explicit_latents=True), draws=50), tmp_path)
    assert_fixed(draws_of(result), truth)
    assert result["posterior"]["states"].shape == (1, 50, 6, 2)
    assert "one Gaussian" in result.attrs["factors"] and result.attrs["approximate"]
    assert np.isfinite(ppl.impute(result)["sd"]).all()


def test_series_of_one_step_leave_the_shocks_to_their_prior():
    given = {"transition": [[0.8]], "emission": [[1.0]], "obs_cov": [[1.0]]}
    truth = Systems(1, 1, [1] * 6, _ONE_STATE | given | {"state_cov": Variances(1, "diag", 3, 2)})
    drawn = draws_of(vb(truth.model(truth.table())))["state_cov"].ravel()
    assert stats.kstest(drawn, stats.gamma(3, scale=0.5).cdf).pvalue > 1e-3


def test_a_noiseless_learned_equation_is_fitted_too():
    truth = UNSWEPT["exact column"]
    assert vb(truth.model(truth.table()), draws=100)["fit"]["converged"]


def test_a_spike_at_singular_noise_is_neither_a_mode_nor_a_start():
    rng = np.random.default_rng(1)
    table = rng.normal(size=(12, 3)).cumsum(axis=0)
    table[rng.random(table.shape) < 0.25] = np.nan
    model = ppl.state_space(table, 2, initial_mean=[1, -1], initial_cov=[2, 3])
    target = Target(model)
    search = ModeSearch(target, rng, False)
    assert not search.modes
    assert np.linalg.eigvalsh(target.space.to_values(search.centre)["obs_cov"])[0] > 0.01
    assert vb(model, n_init=1)["fit"]["converged"]
