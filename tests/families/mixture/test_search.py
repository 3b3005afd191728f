"""The search finds the best sound maximum, whatever the seed and however the axes are turned."""

import itertools

import numpy as np
import pytest

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._families.mixture import soundness
from pplatent._families.mixture.shape import Shape
from pplatent._optimise.squarem import Ascent, Optimiser, Stop
from pplatent._targets.target import Target
from tests.harness.running import QUIET, draws_of, fit


def landscape_of(table, count, kind="full"):
    return Target(ppl.gaussian_mixture(table, count, kind)).family.objective(Goal.LIKELIHOOD)


def long_clusters():
    """Three parallel clusters, 100 times as long as wide, 8 sds apart and turned 45 degrees."""
    labels = np.repeat([0, 1, 2], 150)
    rows = np.random.default_rng(0).normal(size=(450, 2)) * [100, 1] + np.outer(labels, [0, 8])
    return rows @ np.array([[1, 1], [-1, 1]]) / np.sqrt(2), labels


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_long_turned_clusters_are_found(kind):
    rows, labels = long_clusters()
    for seed in range(3):
        result = fit(ppl.gaussian_mixture(rows, 3, kind), random_seed=seed)
        found = ppl.latents(result, progressbar=False)["membership"].values.argmax(axis=1)
        together = np.bincount(3 * labels + found, minlength=9).reshape(3, 3)
        assert together.max(axis=0).min() >= 149  # one row lies halfway between two clusters


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_moves_and_three_kinds_of_start_follow_a_change_of_axes(kind):
    rows = ppl.datasets.penguins().select_dtypes("number").dropna().to_numpy()[::3, :3]
    change, shape = np.random.default_rng(0).normal(size=(3, 3)), Shape(3, 3, kind)

    def means(table):
        objective, rng = landscape_of(table, 3, kind), np.random.default_rng(0)
        starts = list(itertools.islice(objective.starts(rng), 7))
        moves = list(itertools.islice(objective.moves_from(starts[1], rng), 15))
        return shape.split(np.array([starts[1], starts[3], starts[6], *moves]))[1]

    np.testing.assert_allclose(means(rows @ change), means(rows) @ change, 1e-4)


@pytest.mark.parametrize(("kind", "count"), [("full", 3), ("tied", 5), ("diag", 5)])
def test_every_seed_reaches_the_best_of_500_starts(kind, count):
    table = ppl.datasets.holzinger().iloc[:90, :4]
    objective, heights = landscape_of(table, count, kind), []
    for start in itertools.islice(objective.starts(np.random.default_rng(9)), 500):
        (climb := Optimiser(objective.ascent, start)).advance(500, 1e-6)
        top = climb.position
        if climb.stop is Stop.CONVERGED and objective.is_sound(top):
            heights += [] if objective.is_spurious(top) else [climb.value]
    assert np.mean(np.array(heights) > max(heights) - 0.05) < 0.1  # so the case is a hard one
    model = ppl.gaussian_mixture(table, count, kind)
    for seed in range(3):
        assert fit(model, random_seed=seed)["fit"]["log_likelihood"] > max(heights) - 0.05


@pytest.mark.parametrize("missing", [0, 0.3])
def test_moves_part_two_clusters_that_share_a_component(missing):
    rng, centres = np.random.default_rng(0), 20 * np.eye(4)
    rows = np.repeat(centres, 100, axis=0) + rng.normal(size=(400, 4))
    rows[:, 1:][rng.random((400, 3)) < missing] = np.nan
    objective = landscape_of(rows, 4)

    def top(start):
        (climb := Optimiser(objective.ascent, start)).advance(300, 1e-6)
        return climb

    covariances = np.tile(np.eye(4).ravel(), 4)
    truth = top(np.r_[[0.25] * 4, centres.ravel(), covariances])
    wrong = [centres[0], centres[0] + 1, centres[1], (centres[2] + centres[3]) / 2]
    stuck = top(np.r_[[0.25] * 4, np.ravel(wrong), covariances])
    moves = itertools.islice(objective.moves_from(stuck.position, rng), 6)
    assert max(top(move).value for move in moves) > truth.value - 0.01 > stuck.value + 50


def with_small_component(count, centre, variances):
    """Beside 200 rows of a standard Gaussian in three columns."""
    weights, means = np.array([200, count]) / (200 + count), [0, 0, 0, centre, 0, 0]
    return np.r_[weights, means, np.eye(3).ravel(), np.diag(variances).ravel()], 200 + count


@pytest.mark.parametrize(
    ("count", "centre", "variances", "expected"),
    [
        (6, 1, [1, 1, 0.01], [1]),  # a handful near one plane
        (6, 1, [0.01, 0.01, 0.01], [1]),  # or near one point
        (6, 1, [1, 1, 0.2], []),
        (18, 1, [1, 1, 0.01], []),  # too many for chance to make so thin
        (18, 1, [1e-5, 1e-5, 1e-5], []),
        (14, 1, [1, 1, 1e-3], [1]),
        (14, 1, [1, 1, 1e-6], []),  # far thinner than chance could make so many
        (30, 1, [1, 1, 1e-6], []),
        (6, 9, [1, 1, 0.01], []),  # apart
        (6, 9, [1e-5, 1e-5, 1e-5], []),
        (6, 9, [1, 1, 1e-5], [1]),
    ],
)
def test_which_components_are_spurious(count, centre, variances, expected):
    parameters, n_rows = with_small_component(count, centre, variances)
    assert soundness.spurious(Shape(2, 3, "full"), parameters, n_rows) == expected


def test_a_higher_spurious_maximum_does_not_win():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(126, 3)) + np.outer(np.arange(126) % 2, [4, 0, 0])
    rows[:6] = rng.normal(size=(6, 3)) * [1, 1, 1e-5]
    objective = landscape_of(rows, 2)
    parts = rows[6:], rows[:6]
    start = np.r_[
        0.95, 0.05, *(p.mean(axis=0) for p in parts), *(np.cov(p.T).ravel() for p in parts)
    ]
    (spurious := Optimiser(objective.ascent, start)).advance(200, 1e-6)
    assert spurious.stop is Stop.CONVERGED and objective.is_spurious(spurious.position)
    result = fit(ppl.gaussian_mixture(rows, 2))
    assert result["fit"]["log_likelihood"] < spurious.value
    np.testing.assert_allclose(draws_of(result)["weights"], 0.5, atol=0.1)


def test_a_tight_far_handful_keeps_its_component():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(100, 2)), 10 + 0.01 * rng.normal(size=(7, 2))]
    assert draws_of(fit(ppl.gaussian_mixture(rows, 2)))["weights"][0, 1] == pytest.approx(7 / 107)


def test_a_spurious_maximum_is_returned_with_a_warning_if_there_is_no_other(monkeypatch):
    monkeypatch.setattr(soundness, "_LEAST_VARIANCE", 2.0)  # which no small component can meet
    rows = np.random.default_rng(0).normal(size=(16, 2)) + np.outer(np.arange(16) % 2, [9, 0])
    with pytest.warns(ppl.DiagnosticWarning, match="rests on a few rows"):
        fit(ppl.gaussian_mixture(rows, 2), n_init=10)


def test_a_long_table_gets_a_tenth_of_the_budget():
    rows = np.random.default_rng(0).normal(size=(30_000, 6))
    rows[::2] += 5
    assert ppl.fit(ppl.gaussian_mixture(rows, 2), **QUIET)["fit"]["n_starts"] < 150


def test_a_step_in_python_climbs_as_the_compiled_one_does():
    objective = landscape_of(ppl.datasets.faithful(), 3)
    compiled, start = objective.ascent, next(objective.starts(np.random.default_rng(0)))
    in_python = Ascent(lambda point, out: compiled.step(point, out), compiled.units)
    climbs = [Optimiser(a, start) for a in (compiled, in_python, Ascent(compiled.step, None))]
    for climb in climbs:
        climb.advance(2000, 1e-9)
    assert climbs[0].history == climbs[1].history and climbs[0].stop is Stop.CONVERGED
    assert len(climbs[0].history) < len(climbs[2].history) / 2
