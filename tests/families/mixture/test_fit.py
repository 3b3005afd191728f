"""EM, MAP and k-means."""

import json
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import scipy.optimize
from scipy.special import softmax

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._data.reading import read_table
from pplatent._families.mixture.lloyd import Lloyd
from pplatent._targets.target import Target
from tests.families.mixture import oracle
from tests.harness.running import QUIET, draws_of, fit

REFERENCE = json.loads((Path(__file__).parents[2] / "data" / "reference.json").read_text())


def reference(name):
    entry = REFERENCE[name]
    return entry, getattr(ppl.datasets, Path(entry["data"]).stem)()[entry["columns"]].dropna()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [name for name in REFERENCE if name.startswith("gmm_")])
def test_em_reaches_the_reference(name, seed):
    entry, table = reference(name)
    kind = entry["covariance_type"]
    result = fit(ppl.gaussian_mixture(table, entry["k"], kind), random_seed=seed)
    found = draws_of(result)
    assert result["fit"]["log_likelihood"].item() == pytest.approx(entry["loglik"], abs=1e-4)
    np.testing.assert_allclose(found["weights"][0], entry["weights"], 1e-3)
    np.testing.assert_allclose(found["means"][0], entry["means"], 1e-4)
    np.testing.assert_allclose(oracle.matrices(found, kind)[0], entry["covariances"], 2e-3)
    labels = ppl.latents(result, progressbar=False)["membership"].argmax("component")
    assert np.bincount(labels).tolist() == entry["counts"]
    assert result.attrs["stop_reason"] == "converged"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [name for name in REFERENCE if name.startswith("kmeans_")])
def test_kmeans_reaches_the_reference(name, seed):
    entry, table = reference(name)
    found = ppl.kmeans(table, entry["k"], random_seed=seed, progressbar=False)
    assert found["inertia"].item() == pytest.approx(entry["inertia"], rel=1e-9)
    np.testing.assert_allclose(found["centers"], entry["centers"], 1e-9)
    assert np.bincount(found["labels"]).tolist() == entry["counts"]
    assert (np.diff(found["objective"]) <= 0).all()
    assert found["objective"][-1] == found["inertia"]


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_bic_is_scikit_learns(kind):
    from sklearn.mixture import GaussianMixture

    table = oracle.clusters()
    peer = GaussianMixture(2, covariance_type=kind, reg_covar=0, tol=1e-12, random_state=0)
    bic = fit(ppl.gaussian_mixture(table, 2, kind))["fit"]["bic"].item()
    assert bic == pytest.approx(peer.fit(table).bic(table), abs=1e-5)


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_an_independent_optimiser_finds_the_same_maximum(kind, method):
    table, weights = oracle.clusters(20, 2, missing=0.15, gap=5) - 5, 1 + np.arange(20) % 3 / 2
    truth = oracle.Mixture(kind, np.isnan(table), 2)
    result = fit(truth.model(table, row_weights=weights), method)
    best = {name: values[0] for name, values in draws_of(result).items()}
    roots = (np.linalg.cholesky if truth.dense else np.sqrt)(best["covariances"])

    def objective(step):
        root = roots + step[6:].reshape(roots.shape)
        point = {
            "weights": softmax(np.log(best["weights"]) + step[:2]),
            "means": best["means"] + step[2:6].reshape(2, 2),
            "covariances": root @ root.mT if truth.dense else root**2,
        }
        rows = oracle.row_log_density({n: v[None] for n, v in point.items()}, kind, table)[0]
        return rows @ weights + (truth.log_prior(**point) if method == "map" else 0)

    history, origin = result["fit"]["objective"].values, np.zeros(6 + roots.size)
    assert history[-1] == pytest.approx(objective(origin), abs=1e-8)
    assert (np.diff(history) >= 0).all()
    theirs = scipy.optimize.minimize(lambda step: -objective(step), origin, options={"maxiter": 5})
    assert -theirs.fun < history[-1] + 1e-6


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_no_plain_step_lowers_the_objective(kind):
    """The history keeps the best point so far, so the step itself is what must be monotone."""

    family = Target(ppl.gaussian_mixture(oracle.clusters(200, missing=0.2, gap=2), 2, kind)).family
    for goal in Goal:
        objective = family.objective(goal)
        point = next(objective.starts(np.random.default_rng(0)))
        heights = np.array([objective.ascent.step(point.copy(), point) for _ in range(100)])
        assert np.diff(heights).min() > -1e-9 and heights[-1] > heights[0]


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_weights_of_three_and_zero(kind, method):
    table, counts = oracle.clusters(missing=0.1), np.resize([3, 0, 1], 60)
    table[1] = 1e9  # left out, so it must not even reach the priors
    weighted = fit(ppl.gaussian_mixture(table, 2, kind, row_weights=counts), method)
    repeated = fit(ppl.gaussian_mixture(np.repeat(table, counts, axis=0), 2, kind), method)
    for name, values in draws_of(repeated).items():
        np.testing.assert_allclose(draws_of(weighted)[name], values, 1e-4, 1e-4)
    assert weighted["fit"]["bic"].item() == pytest.approx(repeated["fit"]["bic"].item(), abs=1e-3)


def test_a_collapsed_component_never_wins():
    table = np.r_[oracle.clusters(80, 1)[:, 0], [15.0] * 3]
    result = fit(ppl.gaussian_mixture(table, 3), n_init=200)
    assert result["posterior"]["covariances"].min() > 1e-4
    assert any("collapsed" in note for note in ppl.diagnose(result).notes)


def test_when_every_start_collapses():
    line = np.arange(20.0)[:, None] * [1, 2]
    with pytest.raises(ValueError, match=r"starts collapsed.*map"):
        fit(ppl.gaussian_mixture(line, 2))


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_two_copies_of_one_gaussian_are_reported_and_map_parts_them(kind):
    model = ppl.gaussian_mixture(np.repeat([0.0, 1.0], 10), 2, kind)
    family = Target(model).family
    copies = family.layout.join({"weights": 0.5, "means": 0.5, "covariances": 0.25})
    assert any(
        "Components 0, 1 are the same" in f.text for f in family.findings(copies[None], False)
    )
    np.testing.assert_allclose(draws_of(fit(model, "map"))["means"].ravel(), [0, 1], atol=0.01)


def test_a_fit_that_runs_out_of_steps_says_so():
    with pytest.warns(ppl.DiagnosticWarning, match="max_iter"):
        result = fit(ppl.gaussian_mixture(oracle.clusters(200, gap=2), 2), max_iter=3)
    assert result["fit"].attrs["stop_reason"] == "max_iter"
    assert not result["fit"]["converged"] and result["fit"].sizes["iteration"] == 3


def test_a_long_table_keeps_its_small_far_cluster():
    table = oracle.clusters(20_000, 2)
    table[:30] += 60
    assert draws_of(fit(ppl.gaussian_mixture(table, 3)))["weights"][0, 2] == pytest.approx(0.0015)
    assert (ppl.kmeans(table, 3, **QUIET)["labels"] == 2).sum() == 30


def test_map_refuses_a_prior_without_a_mode():
    priors = {"weights": pm.Dirichlet.dist([0.5, 0.5])}
    with pytest.raises(ValueError, match="no mode"):
        fit(ppl.gaussian_mixture(oracle.clusters(), 2, priors=priors), "map")


@pytest.mark.parametrize(
    "options", [{"method": "best"}, {"n_init": 0}, {"max_iter": 1.5}, {"tol": -1}], ids=str
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        fit(ppl.gaussian_mixture(oracle.clusters(), 2), **options)


def test_an_empty_cluster_restarts_on_the_worst_served_row():
    lloyd, moved = Lloyd.of(read_table([0.0, 1.0, 2.0, 9.0]), 2, np.ones(1)), np.empty(2)
    assert lloyd.step(np.array([1.0, 100.0]), moved) == -66
    assert moved.tolist() == [3, 9]


def test_kmeans_with_too_few_distinct_rows():
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        ppl.kmeans([0, 0, 0, 1, 1], 3, **QUIET)


def test_kmeans_with_missing_cells_and_weights():
    table, counts = oracle.clusters(missing=0.2), np.resize([3, 0, 1], 60)
    found = ppl.kmeans(table, 2, row_weights=counts, **QUIET)
    distances = np.nansum((table[:, None] - found["centers"].values) ** 2, axis=-1)
    assert found["inertia"].item() == pytest.approx(counts @ distances.min(axis=1))
    expected = np.where(np.isnan(table).all(axis=1), -1, distances.argmin(axis=1))
    np.testing.assert_array_equal(found["labels"], expected)
    repeated = ppl.kmeans(np.repeat(table, counts, axis=0), 2, **QUIET)
    np.testing.assert_allclose(found["centers"], repeated["centers"])


def test_kmeans_warns_when_it_runs_out_of_steps():
    with pytest.warns(ppl.DiagnosticWarning, match="max_iter"):
        found = ppl.kmeans(oracle.clusters(500, gap=0), 5, max_iter=2, **QUIET)
    assert found.attrs["stop_reason"] == "max_iter" and not found["converged"]
