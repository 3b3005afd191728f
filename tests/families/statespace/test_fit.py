"""EM and MAP reach the maximum, never fall on the way, and leave fixed entries alone."""

import dataclasses
import itertools

import numpy as np
import pytest
from scipy import optimize, stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._targets.target import Target
from tests.families.statespace import generative, oracle
from tests.families.statespace.generative import FREE, STATIONARY
from tests.harness.running import draws_of, fit

CASES = generative.CASES | STATIONARY


def many_series(case, copies=8):
    return dataclasses.replace(CASES[case], lengths=CASES[case].lengths * copies)


def plain_steps(model, goal, n_starts, n_steps):
    """The objective along unaccelerated EM, which no safeguard of the search's can tidy up."""
    objective = Target(model).family.objective(goal)
    for position in itertools.islice(objective.starts(np.random.default_rng(0)), n_starts):
        heights = []
        for _ in range(n_steps):
            heights.append(objective.ascent.step(position.copy(), position))
        yield np.array(heights)


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize("case", CASES)
def test_every_step_climbs(case, goal):
    truth = many_series(case)
    for heights in plain_steps(truth.model(truth.table()), goal, 3, 25):
        assert np.diff(heights).min() > -1e-9 and heights[-1] > heights[0] + 0.01


@pytest.mark.parametrize("seed", range(6))
def test_steps_climb_where_stationary_starts_outweigh_the_transitions(seed):
    truth = dataclasses.replace(CASES["leaning factors"], lengths=[1] * 100 + [2] * 3)
    for heights in plain_steps(truth.model(truth.table(seed)), Goal.POSTERIOR, 4, 25):
        assert np.diff(heights).min() > -1e-9


@pytest.mark.parametrize("case", CASES)
def test_no_nearby_point_is_more_likely(case):
    truth, rng = many_series(case, 20), np.random.default_rng(0)
    table = truth.table()
    result = fit(truth.model(table))
    report = result["fit"]
    assert report["converged"] and (np.diff(report["objective"]) >= 0).all()
    best = {name: draws_of(ppl.unalign(result))[name] for name in truth.learned}
    height = truth.log_likelihood(best, table)[0]
    assert float(report["log_likelihood"]) == pytest.approx(height, abs=1e-6)
    # A step towards any draw from the prior keeps fixed entries, and covariances valid.
    others = truth.parameters(rng, 200)
    nearby = {name: value + 1e-4 * (others[name] - value) for name, value in best.items()}
    assert truth.log_likelihood(nearby, table).max() < height + 1e-5


def test_map_is_the_mode_of_the_reported_variables():
    truth = many_series("one factor")
    table, shapes = truth.table(), [(2,), (2, 1), (2,), (1, 1)]

    def loss(vector):
        parts = np.split(vector, [2, 4, 6])
        point = {n: p.reshape(1, *s) for n, p, s in zip(truth.learned, parts, shapes, strict=True)}
        prior = stats.norm.logpdf(
            np.delete(vector, [4, 5]), [0.5, 0.5, 0, 0, 0], [1, 1, 0.8, 0.8, 0.6]
        )
        prior = prior.sum() + stats.gamma.logpdf(parts[2], 2, scale=1 / 1.5).sum()
        return -prior - truth.log_likelihood(point, table)[0]

    bounds = [(None, None)] * 4 + [(1e-3, None)] * 2 + [(-0.99, 0.99)]
    expected = optimize.minimize(loss, np.full(7, 0.5), bounds=bounds, tol=1e-12)
    result = fit(truth.model(table), "map")
    found = np.concatenate([draws_of(result)[name].ravel() for name in truth.learned])
    np.testing.assert_allclose(np.abs(found), np.abs(expected.x), atol=1e-3)
    assert float(result["fit"]["objective"][-1]) == pytest.approx(-expected.fun, abs=1e-6)


def test_em_reaches_a_variance_of_zero():
    """Values that alternate leave nothing for the level, and a smooth curve none for the noise."""
    rng = np.random.default_rng(0)
    values = 3 + (-1) ** np.arange(200) + 0.3 * rng.normal(size=200)
    result = fit(ppl.structural(values))
    assert result["fit"]["converged"] and draws_of(result)["level_variance"] == 0
    assert draws_of(result)["obs_variance"] == pytest.approx(values.var(ddof=1), 1e-5)
    assert "variance of zero" in str(ppl.diagnose(result))
    curve = np.sin(np.arange(200) / 10)
    found = draws_of(fit(ppl.structural(curve)))
    assert found["obs_variance"] == 0
    assert found["level_variance"] == pytest.approx((np.diff(curve) ** 2).mean(), 1e-5)


def test_without_observation_noise_em_is_least_squares():
    values = np.random.default_rng(0).normal(size=(60, 2)).cumsum(axis=0)
    found = draws_of(fit(ppl.state_space(values, 2, emission=np.eye(2), obs_cov=0)))
    transition = np.linalg.lstsq(values[:-1], values[1:])[0].T
    shocks = values[1:] - values[:-1] @ transition.T
    np.testing.assert_allclose(found["transition"][0], transition, atol=1e-7)
    np.testing.assert_allclose(found["state_cov"][0], shocks.T @ shocks / 59, atol=1e-7)


def test_regressors_with_a_constant_level_are_least_squares():
    rng = np.random.default_rng(0)
    exog = [rng.normal([5, 0], [1, 100], (length, 2)) for length in (30, 12)]
    series = [level + u @ [2, -0.01] + rng.normal(size=len(u)) for level, u in zip((0, 9), exog)]
    model = ppl.state_space(series, transition=1, emission=1, state_cov=0, exog=exog)
    design = np.c_[np.concatenate(exog), np.repeat(np.eye(2), [30, 12], axis=0)]
    coefficients, squares = np.linalg.lstsq(design, np.concatenate(series))[:2]
    found = draws_of(fit(model))
    np.testing.assert_allclose(found["coefficients"].ravel(), coefficients[:2], 1e-5)
    np.testing.assert_allclose(found["obs_cov"].ravel(), squares / (42 - 2), 1e-5)


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("options", [{}, {"trend": "slope", "seasonal": 4}], ids=str)
def test_a_shift_moves_only_the_level(options, method):
    rng, steps = np.random.default_rng(0), np.arange(120)
    values = rng.normal(0, [[0.1], [0.3]], (2, 120)).cumsum(axis=1)
    values = values[0].cumsum() + values[1] + rng.normal(size=120) + steps % 4
    plain, moved = (fit(ppl.structural(values + shift, **options), method) for shift in (0, 1e6))
    for name, value in draws_of(plain).items():
        np.testing.assert_allclose(draws_of(moved)[name], value, 1e-3, 1e-8)
    np.testing.assert_allclose(*(r["fit"]["log_likelihood"] for r in (plain, moved)), atol=1e-4)
    before, after = (ppl.latents(result, progressbar=False) for result in (plain, moved))
    level = before["state"] == "level"
    np.testing.assert_allclose(after["states"] - 1e6 * level, before["states"], atol=1e-3)
    np.testing.assert_allclose(after["states_sd"], before["states_sd"], 1e-3)


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda table: ppl.dynamic_factor(table, 2), "loadings"),
        (lambda table: ppl.state_space(table, 1, obs_cov="diag"), "emission"),
    ],
)
def test_extreme_units_change_only_the_units(factory, name):
    table, units = ppl.datasets.macro(), np.array([1e-6, 1e6, 1, 1, 1, 1])
    offset = np.array([0, 0, 1e6, 0, 0, 0])
    plain, moved = (draws_of(fit(factory(t), "map")) for t in (table, table * units + offset))
    np.testing.assert_allclose(moved[name] / units[:, None], plain[name], atol=2e-3)
    np.testing.assert_allclose((moved["intercept"] - offset) / units, plain["intercept"], atol=2e-3)
    np.testing.assert_allclose(moved["transition"], plain["transition"], atol=2e-3)


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("length", [1, 7])
def test_nothing_left_to_learn(length, method):
    system, values = oracle.random_system(np.random.default_rng(0), 2, 2), np.ones((length, 2))
    result, dense = fit(ppl.state_space(values, **system), method), oracle.condition(system, values)
    assert float(result["fit"]["log_likelihood"]) == pytest.approx(dense.log_likelihood)
    assert result["fit"]["converged"] and not result["posterior"].data_vars
    np.testing.assert_allclose(ppl.latents(result, progressbar=False)["states"], dense.means)
    with pytest.raises(ValueError, match=r"nothing to infer.*`fit`"):
        ppl.sample(ppl.state_space(values, **system))


@pytest.mark.parametrize("seed", range(3))
def test_one_start_finds_the_sign_that_the_initial_state_calls_for(seed):
    rng = np.random.default_rng(seed)
    system = oracle.random_system(rng, 1, 3) | {"transition": np.eye(1) * 0.9}
    values = oracle.simulate(system | {"initial_mean": [10], "initial_cov": [[0.1]]}, 200, rng)
    heights = [
        fit(
            ppl.state_space(values, 1, initial_mean=mean, initial_cov=0.1, obs_cov="diag"), n_init=1
        )
        for mean in (10, -10)
    ]
    np.testing.assert_allclose(*(r["fit"]["log_likelihood"] for r in heights), atol=1e-4)


@pytest.mark.parametrize(
    ("factory", "count"),
    [
        (lambda table: ppl.dynamic_factor(table, 2), 3 + 6 + 3 + 4 - 1),
        (lambda table: ppl.state_space(table, 2), 4 + 6 + 3 + 3 + 6 - 4),
        (lambda table: ppl.state_space(table, 1, emission=[1, FREE, FREE], obs_cov="diag"), 7),
    ],
)
def test_parameters_are_counted_without_the_changes_of_basis(factory, count):
    assert Target(factory(ppl.datasets.macro().iloc[:, :3])).family.n_parameters == count


def with_a_copy(missing):
    rng = np.random.default_rng(0)
    values = oracle.simulate(oracle.random_system(rng, 4, 10), 150, rng)
    values[:, 9] = 1.8 * values[:, 2] + 32
    return np.where(rng.random(values.shape) < missing, np.nan, values)


@pytest.mark.parametrize("method", ["em", "map", "vb"])
@pytest.mark.parametrize("missing", [0.0, 0.3])
@pytest.mark.parametrize("factory", [ppl.dynamic_factor, ppl.state_space])
def test_a_copied_column_is_refused_by_name(factory, missing, method):
    with pytest.raises(ValueError, match="columns 2, 9 are collinear"):
        fit(factory(with_a_copy(missing), 4), method)


def test_a_copy_that_fixed_entries_hide_is_a_problem():
    values = with_a_copy(0.0)[:, [2, 2]]
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        fit(ppl.state_space(values, transition=1, emission=[1, 1], obs_cov="diag"))
    assert any("makes 1 an exact function" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("first", [1, 1001, 1e6 + 1])
def test_a_noise_free_line_is_fitted_wherever_it_lies(first):
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        result = fit(ppl.structural(first + np.arange(8.0), "slope"))
    assert any("without error" in str(warning.message) for warning in caught)
    ahead = ppl.forecast(result, 2, progressbar=False)["mean"]
    np.testing.assert_allclose(ahead.values.ravel() - first, [8, 9], atol=1e-6)
