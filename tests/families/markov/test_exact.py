"""Densities and queries at fixed parameters, against sums over every path."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._families.mixture.markov.gaps import RegressionGaps
from tests.families.markov.oracle import CASES, CENTRE, WITH_GAPS, Regimes, stationary
from tests.harness.density import assert_same_density
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED

EVERY = CASES | {"gaps in the lags": WITH_GAPS}


def fixed(truth, drawn, table):
    return ppl.fit(pm.do(truth.model(table), {n: v[0] for n, v in drawn.items()}), **UNCHECKED)


def example(truth, **changes):
    rng = np.random.default_rng(1)
    drawn = truth.parameters(rng, 1) | {name: np.array([v], float) for name, v in changes.items()}
    return drawn, truth.data(rng, drawn)[0]


@cache
def case(name):
    return EVERY[name], *example(EVERY[name]), fixed(EVERY[name], *example(EVERY[name]))


def assert_enumerated(truth, drawn, table, result):
    (paths, joint), steps = truth.every_path(drawn, table), np.arange(truth.length)
    found = ppl.latents(result, **QUIET)
    np.testing.assert_allclose(found["membership"], truth.chances(drawn, table), atol=1e-9)
    filtered = [truth.chances(drawn, table, steps <= t)[t] for t in steps]
    np.testing.assert_allclose(found["filtered"], filtered, atol=1e-9)
    assert list(found["path"]) == list(paths[joint.argmax()])
    so_far = [special.logsumexp(truth.every_path(drawn, table, steps <= t)[1]) for t in steps]
    np.testing.assert_allclose(ppl.log_density(result, **QUIET).cumsum(), so_far, 1e-10, 1e-10)


@pytest.mark.parametrize("name", EVERY)
def test_states_and_densities_are_sums_over_paths(name):
    assert_enumerated(*case(name))


@pytest.mark.parametrize("name", EVERY)
def test_the_compiled_density_is_pymcs(name):
    truth, _, table, _ = case(name)
    assert_same_density(truth.model(table))


@pytest.mark.parametrize("name", ["levels and counts", "dense regression"])
def test_each_step_is_left_out_given_all_others(name):
    truth, drawn, table, result = case(name)
    steps, whole = np.arange(truth.length), truth.log_likelihood(drawn, table)
    seen = steps[~truth.missing.all(axis=1)]
    expected = [
        whole[0] - special.logsumexp(truth.every_path(drawn, table, steps != t)[1]) for t in seen
    ]
    np.testing.assert_allclose(
        ppl.log_likelihood(result, **QUIET)["log_likelihood"]["x"][0, 0], expected
    )


def test_a_forbidden_move_stays_forbidden_beside_a_wild_step():
    truth = Regimes((7,), "learned", count=3)
    onwards = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    drawn, _ = example(truth, transition=onwards, initial=[1, 0, 0], means=[[0], [60], [120]])
    table = np.array([0, 60, 120, 120, -3000, 120, 120.0])[:, None]
    assert_enumerated(truth, drawn, table, result := fixed(truth, drawn, table))
    assert (ppl.state_draws(result, 50, **QUIET).diff("time") >= 0).all()


@pytest.mark.parametrize("at", [0, 3, 6])
def test_a_step_that_every_state_finds_wildly_improbable(at):
    drawn, table = example(truth := Regimes((7,), count=3))
    table[at] = 1e3
    assert_enumerated(truth, drawn, table, fixed(truth, drawn, table))


def test_a_million_steps_do_not_underflow():
    """With equal rows in the transition matrix, the steps are independent."""
    values, weights = np.random.default_rng(0).normal(0, 3, 1_000_000), np.array([0.3, 0.7])
    given = {"transition": [weights] * 2, "means": [[-1.0], [2]], "covariances": [[1.0], [4]]}
    model = pm.do(
        ppl.hidden_markov(values, 2, covariance_type="diag"),
        {n: np.array(v) for n, v in given.items()},
    )
    result = ppl.fit(model, **UNCHECKED)
    joint = np.log(weights) + stats.norm.logpdf(values[:, None], [-1, 2], [1, 2])
    np.testing.assert_allclose(
        result["fit"]["log_likelihood"], special.logsumexp(joint, 1).sum(), 1e-11
    )
    np.testing.assert_allclose(
        ppl.latents(result, **QUIET)["membership"], special.softmax(joint, 1), atol=1e-9
    )


@pytest.mark.parametrize("name", ["levels and counts", "learned, Student's t"])
def test_paths_are_drawn_jointly(name):
    truth, drawn, table, result = case(name)
    chances = special.softmax(truth.every_path(drawn, table)[1])
    numbers = (
        ppl.state_draws(result, 20_000, **QUIET).values
        @ truth.count ** np.arange(truth.length)[::-1]
    )
    counts, common = np.bincount(numbers, minlength=len(chances)), chances > 5e-4

    def p_value(own):
        cells = (np.r_[x[common], x[~common].sum()] for x in (counts, 20_000 * own))
        return stats.chisquare(*cells).pvalue

    marginals = truth.chances(drawn, table)[
        np.arange(truth.length), truth.every_path(drawn, table)[0]
    ]
    assert p_value(chances) > 1e-3 and p_value(marginals.prod(axis=1)) < 1e-6


def test_gaps_and_forecasts_are_mixtures_over_the_states():
    truth, drawn, table, result = case("levels and counts")
    chances, found = truth.chances(drawn, table), ppl.impute(result, **QUIET)
    means, variances = drawn["means"][0, :, 0], drawn["covariances"][0, :, 0]
    for t in (2, 4):
        cell = found.sel(feature="a").isel(time=t)
        np.testing.assert_allclose(cell["mean"], chances[t] @ means)
        below = chances[t] @ stats.norm.cdf(float(cell["upper"]), means, variances**0.5)
        np.testing.assert_allclose(below, 0.945, atol=1e-6)
    np.testing.assert_allclose(found["probability"][5], chances[5] @ drawn["probabilities"][0])
    assert found["mean"][0, 0] == table[0, 0] and found["sd"][0, 0] == 0
    ahead = [
        chances[t] @ np.linalg.matrix_power(drawn["transition"][0], n)
        for t in (4, 6)
        for n in (1, 2)
    ]
    forecast, paths = ppl.forecast(result, 2, **QUIET), ppl.forecast_draws(result, 2, 4000, **QUIET)
    np.testing.assert_allclose(forecast["mean"][:, :2], ahead @ np.c_[means, drawn["rates"][0]])
    np.testing.assert_allclose(
        (paths[..., 2] == "red").mean("sample"), forecast["probability"][:, 2], atol=0.03
    )


def test_a_regression_fills_a_gap_from_the_rest_of_its_row():
    truth, drawn, table, result = case("dense regression")
    mean, matrix = truth.mean_at(drawn, table[None], 1)[0], drawn["covariances"][0]
    by_state = mean[:, 0] + matrix[:, 0, 1] / matrix[:, 1, 1] * (table[1, 1] - mean[:, 1])
    np.testing.assert_allclose(
        ppl.impute(result, **QUIET)["mean"][1, 0], truth.chances(drawn, table)[1] @ by_state
    )


def assert_gaussian_conditioning():
    """With two equal regimes the series is jointly Gaussian, whatever the path."""
    truth = Regimes((24,), size=2, kind="full", order=2, gaps=(np.s_[5], (6, 0), (9, 1), (23, 0)))
    drawn = {n: np.repeat(v[:, :1], 2, 1) for n, v in example(truth)[0].items()}
    drawn["ar"] *= 2
    table = truth.data(np.random.default_rng(2), drawn)[0]
    result, cells = (
        fixed(truth, drawn, table),
        np.r_[table, np.full((3, 2), np.nan)].ravel() - CENTRE,
    )
    design = np.eye(54) - sum(
        np.kron(np.eye(27, k=-lag), drawn["ar"][0, 0, lag - 1]) for lag in (1, 2)
    )
    design, gaps = design[4:], np.isnan(cells)
    precision = np.kron(np.eye(25), np.linalg.inv(drawn["covariances"][0, 0]))
    cov = np.linalg.inv(design[:, gaps].T @ precision @ design[:, gaps])
    rest = np.tile(drawn["means"][0, 0] - CENTRE, 25) - design[:, ~gaps] @ cells[~gaps]
    mean, sd = CENTRE + cov @ design[:, gaps].T @ precision @ rest, np.sqrt(np.diag(cov))
    parts = ppl.impute(result, **QUIET), ppl.forecast(result, 3, **QUIET)
    found = {n: np.concatenate([p[n] for p in parts]).ravel()[gaps] for n in ("mean", "sd")}
    assert np.abs((found["mean"] - mean) / sd).max() < 0.07
    np.testing.assert_allclose(found["sd"], sd, 0.05)
    paths = ppl.forecast_draws(result, 3, 4000, **QUIET).values.reshape(4000, -1)
    np.testing.assert_allclose(np.corrcoef(paths.T), (cov / np.outer(sd, sd))[-6:, -6:], atol=0.07)


def test_gaps_among_lags_use_both_the_past_and_the_future():
    assert_gaussian_conditioning()
    with planted(RegressionGaps._solve, "rng.standard_normal(shifts.shape)", "0"):
        assert_gaussian_conditioning()


@pytest.mark.parametrize("name", ["levels and counts", "learned, Student's t", "autoregression"])
def test_residuals_are_white_noise_under_the_true_model(name):
    truth = replace(CASES[name], lengths=(1500, 500), gaps=())
    drawn, table = example(truth)

    def p_values(own):
        errors = (
            ppl.residuals(fixed(truth, own, table), **QUIET)["standardised"].dropna("time").values.T
        )
        lagged = [stats.pearsonr(e[1:], e[:-1]).pvalue for e in errors]
        return [stats.kstest(e, "norm").pvalue for e in errors] + lagged

    assert min(p_values(drawn)) > 1e-3
    assert min(p_values(drawn | {"means": drawn["means"] + 0.5})) < 1e-6


def test_a_residual_far_in_the_upper_tail_keeps_its_size():
    drawn, table = example(truth := Regimes((7,)), means=[[0], [0]], covariances=[[1], [1]])
    table[3:5, 0] = 20, -20
    np.testing.assert_allclose(
        ppl.residuals(fixed(truth, drawn, table), **QUIET)["standardised"], table
    )


@pytest.mark.parametrize("name", ["levels and counts", "autoregression"])
def test_simulations_follow_the_model(name):
    truth, drawn, _, result = case(name)
    steps, many = truth.lengths[0], {n: np.repeat(v, 3000, 0) for n, v in drawn.items()}
    theirs = replace(truth, gaps=()).data(np.random.default_rng(0), many)[:, steps - 2 : steps, :2]
    model = pm.do(truth.model(case(name)[2]), {n: v[0] for n, v in drawn.items()})
    by_pymc = pm.draw(model["x"], 600, random_seed=0, mode="FAST_COMPILE")[:, :steps]
    for ours in (ppl.simulate(result, 3000, **QUIET).values, by_pymc):
        ours = ours[:, -2:, :2].astype(float)
        for statistic in (
            lambda x: x[:, 1, 0],
            lambda x: x[:, 1, 1],
            lambda x: x[:, 1, 0] - x[:, 0, 0],
        ):
            assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 1e-3
    assert stats.ks_2samp(ours[:, 1, 0] + 1, theirs[:, 1, 0]).pvalue < 1e-6


@pytest.mark.parametrize("order", [0, 2])
def test_new_rows_continue_the_series(order):
    _, table = example(truth := Regimes((30,), mixed=True, order=order))
    frame = truth.frames(table)[0].set_axis(pd.date_range("2020-01", periods=30, freq="MS"))
    early = ppl.fit(
        ppl.hidden_markov(frame[:24], 2, {"visits": "poisson"}, ar=order), "map", **UNCHECKED
    )
    for query in (ppl.latents, ppl.log_density, ppl.impute):
        whole, later = (query(early, rows, **QUIET) for rows in (frame, frame[24:]))
        for own, other in (
            ((later, whole),) if query is ppl.log_density else zip(later.values(), whole.values())
        ):
            pd.testing.assert_frame_equal(own.to_dataframe(), other[24:].to_dataframe())
    assert ppl.forecast(early, 1, data=frame[24:], **QUIET)["time"] == pd.Timestamp("2022-07")
    alone = ppl.log_density(early, frame[24:].reset_index(drop=True), **QUIET)
    assert alone[0] != ppl.log_density(early, frame[24:], **QUIET)[0]


def test_durations_and_the_stationary_law():
    _, drawn, _, result = case("levels and counts")
    table, transition = ppl.regimes(result), drawn["transition"][0]
    np.testing.assert_allclose(table["duration", "median"], 1 / (1 - np.diag(transition)))
    np.testing.assert_allclose(table["stationary", "median"], stationary(transition))


@pytest.mark.parametrize("name", ["levels and counts", "autoregression"])
def test_the_public_distribution_needs_no_scan(name):
    truth, drawn, table, _ = case(name)
    own = {n: v[0] for n, v in drawn.items()}
    if truth.order:
        own["means"] = own["means"] - CENTRE * (
            own["ar"].sum(axis=(1, 3)) + own["coefficients"].sum(-1)
        )
        own["exog"] = truth.exog
    kinds = ["gaussian"] * truth.size + ["poisson", "categorical"] * truth.mixed
    law = ppl.distributions.HiddenMarkov.dist(
        likelihood=kinds,
        covariance_type=truth.kind,
        n_levels=[3] * truth.mixed,
        lengths=truth.lengths,
        **own,
    )
    value = pt.constant(table) if truth.gaps else pt.matrix()
    logp = pm.logp(law, value)
    assert "Scan" not in logp.dprint(file="str")
    np.testing.assert_allclose(
        logp.eval({} if truth.gaps else {value: table}), truth.log_likelihood(drawn, table)
    )


@pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
def test_imputations_of_neighbouring_steps_share_their_path():
    truth = Regimes((7,), gaps=(np.s_[2:5],))
    sticky = {
        "transition": [[0.9, 0.1], [0.1, 0.9]],
        "means": [[-9], [9]],
        "covariances": [[1], [1]],
    }
    drawn, table = example(truth, **sticky)[0], np.array([[-9, -8, *[np.nan] * 3, 9, 8]]).T
    tables = ppl.imputations(fixed(truth, drawn, table), 600, **QUIET)
    high = np.array([one[0]["a"] > 0 for one in tables])
    paths, joint = truth.every_path(drawn, table)
    exact = special.softmax(joint) @ (paths[:, 2] > paths[:, 4])
    np.testing.assert_allclose(high.mean(axis=0), truth.chances(drawn, table)[:, 1], atol=0.07)
    assert (
        (high[:, 2] > high[:, 4]).mean()
        < exact + 0.02
        < high[:, 2].mean() * (1 - high[:, 4].mean())
    )


@pytest.mark.parametrize("name", ["learned, Student's t", "autoregression"])
def test_tail_probabilities_are_uniform_and_find_the_wild_cell(name):
    truth = replace(CASES[name], lengths=(600,), gaps=((np.s_[::50], 0),))
    drawn, table = example(truth)
    found = ppl.outliers(fixed(truth, drawn, table), **QUIET)["tail_probability"].dropna()
    wrong = fixed(truth, drawn | {"covariances": 2 * drawn["covariances"]}, table)
    assert stats.kstest(found, "uniform").pvalue > 1e-3
    assert (
        stats.kstest(ppl.outliers(wrong, **QUIET)["tail_probability"].dropna(), "uniform").pvalue
        < 1e-6
    )
    table[333, 1] += 60
    worst = ppl.outliers(fixed(truth, drawn, table), **QUIET).iloc[0]
    assert np.ravel(worst.name)[-1] == 333 and worst["column"] == "b"
