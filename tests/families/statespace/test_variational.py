"""Variational Bayes for state-space models."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._families.statespace.stability import Stable
from pplatent._families.statespace.variational.start import StationaryStart
from pplatent._families.statespace.variational.uncertain import UncertainPass
from pplatent._numerics.conjugates import InverseWishart
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target
from tests.families.statespace import dense_elbo, oracle
from tests.families.statespace.generative import (
    CASES,
    FREE,
    STATIONARY,
    UNSWEPT,
    Normal,
    Systems,
    Variances,
    full,
)
from tests.families.statespace.judging import assert_fixed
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
        "known start": Systems(2, 2, [4, 2], _KNOWN_START, [(1, 0)]),
    }
)


def vb(model, **options):
    return ppl.fit(model, "vb", **UNCHECKED | {"log_likelihood": False} | options)


def plain_steps(approximation, q, count):
    """The last q, and the ELBO of each."""
    heights, following = [], q
    for _ in range(count):
        q, following = following, np.empty_like(q)
        heights.append(approximation.step(q, following))
    return q, np.array(heights)


def climbed(truth, table=None, count=12):
    """From a draw of the prior."""
    table = truth.table() if table is None else table
    family = Target(truth.model(table)).family
    start = family.layout.join(truth.parameters(np.random.default_rng(5), 1), (1,))[0]
    approximation = family.approximation()
    return approximation, *plain_steps(approximation, approximation.around(start), count)


def assert_elbo(truth):
    approximation, q, heights = climbed(truth)
    mean, error = dense_elbo.estimate(truth, truth.table(), approximation, q)
    error = np.hypot(error, approximation.standard_error(q))
    # Fitting q(states) to the draws themselves lifts the estimate by a few thousandths.
    assert error < 0.025 and abs(heights[-1] - mean) < 4 * error + 0.005, "ELBO"


def assert_rising(heights):
    assert np.isfinite(heights).all() and np.diff(heights).min() > -1e-10 * abs(heights[-1])


@pytest.mark.parametrize("case", SMALL)
def test_elbo_is_the_monte_carlo_estimate(case):
    assert_elbo(SMALL[case])


@pytest.mark.parametrize(
    ("case", "owner", "name", "spoil"),
    [
        ("diag", UncertainPass, "doubts", lambda f: lambda *a: [0.8 * u for u in f(*a)]),
        ("one factor", StationaryStart, "expected", lambda f: lambda *a: (f(*a)[0], 0.0)),
        ("cycle", StationaryStart, "expected", lambda f: lambda *a: (f(*a)[0], 0.0)),
        ("one factor", Stable, "log_share", lambda f: lambda *a: (0.0, 0.0)),
        ("full", InverseWishart, "log_excess", lambda f: property(lambda s: 0.8 * f.fget(s))),
    ],
)
def test_elbo_check_catches_planted_bugs(case, owner, name, spoil, monkeypatch):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(AssertionError, match="ELBO"):
        assert_elbo(SMALL[case])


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
def test_elbo_lies_below_the_evidence(emission):
    learned = {"obs_cov": Variances(1), "intercept": Normal((1,))}
    evidence, record = evidence_and_fit(emission, learned)
    # Integrating the states out exactly gives a bound in between.
    assert record["elbo"] < record["log_ratio"].mean() < evidence


def test_elbo_is_the_evidence_if_one_factor_is_the_whole_posterior():
    evidence, record = evidence_and_fit(0.0, {"obs_cov": Variances(1)})
    np.testing.assert_allclose(record["elbo"], evidence, atol=1e-6)
    np.testing.assert_allclose(record["log_ratio"], evidence, atol=1e-6)


@pytest.mark.parametrize("case", SMALL)
@pytest.mark.parametrize("longer", [1, 15])
def test_every_plain_step_climbs(case, longer):
    small = SMALL[case]
    lengths = [length * longer for length in small.lengths]
    assert_rising(climbed(dataclasses.replace(small, lengths=lengths), count=25)[2])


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


@pytest.mark.parametrize(
    "options",
    [
        None,
        {},
        {"state_cov": "diag"},
        {"state_cov": "spherical"},
        {"state_cov": "diag", "transition": np.diag([FREE, FREE])},
    ],
    ids=str,
)
def test_changes_of_basis_reach_the_top_sooner(options, factors):
    if options is None:
        model = ppl.dynamic_factor(factors, 2)
    else:
        model = ppl.state_space(factors, 2, obs_cov="diag", **options)
    family = Target(model).family
    fast, slow = family.approximation(), family.approximation()
    slow._rebasing.shifts = slow._rebasing.turns = False
    start = draws_of(ppl.unalign(ppl.fit(model, **UNCHECKED)))
    if options is None:  # a prior that learns the scales leaves the top at EM's own basis
        start["loadings"] = 2 * start["loadings"]
    point = family.layout.join(start, (1,))[0]
    q, heights = plain_steps(fast, fast.around(point), 60)
    assert_rising(heights)
    assert heights[15] > plain_steps(slow, slow.around(point), 60)[1][-1]
    assert np.ptp(plain_steps(slow, q, 10)[1]) < 1e-3


def test_factor_means_are_close_to_the_exact_ones(factors):
    model = ppl.dynamic_factor(factors, 2)
    result, exact = vb(model), sample(model, draws=1000)["posterior"]
    assert any("'intercept'" in text for text in ppl.diagnose(result, warn=False).problems)
    assert result["fit"]["converged"] and 0 < result["fit"]["elbo_se"] < 0.01
    for name in ("intercept", "loadings", "noise_variance", "eigenvalue_modulus"):
        ours, theirs, over = result["posterior"][name], exact[name], ("chain", "draw")
        assert (abs(ours.mean(over) - theirs.mean(over)) < 0.6 * theirs.std(over)).all()
        assert (ours.std(over) < 1.15 * theirs.std(over)).all()


def test_level_means_are_close_and_their_narrowness_is_told():
    model = ppl.structural(ppl.datasets.nile())
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        result = ppl.fit(model, "vb", **QUIET)
    assert any("'level_variance' are far too narrow" in str(w.message) for w in caught)
    exact = sample(model, draws=1000)
    for name, ours in draws_of(result).items():
        theirs = np.log(draws_of(exact)[name])
        assert abs(np.log(ours).mean() - theirs.mean()) < 0.3 * theirs.std()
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
    assert "inverse Wishart" in result.attrs["factors"] and result.attrs["approximate"]
    assert np.isfinite(ppl.impute(result)["sd"]).all()


def test_series_of_one_step_leave_the_shocks_to_their_prior():
    given = {"transition": [[0.8]], "emission": [[1.0]], "obs_cov": [[1.0]]}
    truth = Systems(1, 1, [1] * 6, _ONE_STATE | given | {"state_cov": Variances(1, "diag", 3, 2)})
    drawn = draws_of(vb(truth.model(truth.table())))["state_cov"].ravel()
    assert stats.kstest(drawn, stats.gamma(3, scale=0.5).cdf).pvalue > 1e-3


@pytest.mark.usefixtures("interpreted")
def test_a_noiseless_learned_equation_gets_advi_and_says_why():
    truth = UNSWEPT["exact column"]
    result = vb(truth.model(truth.table()), max_iter=50, draws=100)
    assert result.attrs["sampler"] == "PyMC's ADVI"
    assert any(
        "`obs_cov` gives no noise" in text for text in ppl.diagnose(result, warn=False).notes
    )


def test_a_spike_at_singular_noise_is_neither_a_mode_nor_a_start():
    rng = np.random.default_rng(1)
    table = rng.normal(size=(12, 3)).cumsum(axis=0)
    table[rng.random(table.shape) < 0.25] = np.nan
    model = ppl.state_space(table, 2, initial_mean=[1, -1], initial_cov=[2, 3])
    target = Target(model)
    survey = Survey(target, rng, False)
    assert not survey.modes
    assert np.linalg.eigvalsh(target.space.to_values(survey.centre)["obs_cov"])[0] > 0.01
    assert vb(model, n_init=1)["fit"]["converged"]
