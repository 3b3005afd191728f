"""The default prior leaves the answer to the data, however they are turned, spread or rounded."""

import arviz as az
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import pplatent as ppl
from pplatent._families.mixture.emissions import gaussian_defaults as defaults
from pplatent._families.mixture.family import GaussianMixtureFamily
from tests.families.mixture import oracle
from tests.harness.planting import planted
from tests.harness.running import QUIET, draws_of, fit, sample

METHODS = ["gibbs", "map", "vb"]


def run(model, method):
    if method == "gibbs":
        return sample(model, method, draws=300)
    return fit(model, method, compute_convergence_checks=False)


def labels_of(result):
    return ppl.latents(result, progressbar=False)["membership"].values.argmax(axis=1)


def variance_ratios(result, table, labels, kind="full"):
    """Each cluster's fitted variances over its own rows', along the axes where they differ most."""
    fitted, found = oracle.matrices(draws_of(result), kind).mean(axis=0), labels_of(result)
    assert adjusted_rand_score(labels, found) > 0.97
    own = [np.atleast_2d(np.cov(table[found == k].T)) for k in range(len(fitted))]
    if kind == "full":
        return np.linalg.eigvals(np.linalg.solve(own, fitted)).real
    return np.linalg.trace(fitted) / np.linalg.trace(own)


@pytest.mark.parametrize("method", METHODS)
def test_long_parallel_clusters_are_found_at_an_angle(method):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 150)
    table = np.c_[100 * rng.standard_normal(450), rng.standard_normal(450) + 8 * labels]
    table = table @ np.array([[1, -1], [1, 1]]) / np.sqrt(2)
    ratios = variance_ratios(run(ppl.gaussian_mixture(table, 3), method), table, labels)
    np.testing.assert_allclose(ratios, 1, atol=0.1)


def test_one_gaussian_of_correlated_columns_needs_one_component():
    rng = np.random.default_rng(0)
    table = rng.multivariate_normal(np.zeros(5), 0.99 + 0.01 * np.eye(5), 300)
    one, three = (sample(ppl.gaussian_mixture(table, k), log_likelihood=True) for k in (1, 3))
    np.testing.assert_allclose(variance_ratios(one, table, np.zeros(300)), 1, atol=0.05)
    assert az.loo(one).elpd > az.loo(three).elpd - 1


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("method", ["map", "vb"])
def test_a_linear_change_of_the_columns_changes_nothing_else(kind, method):
    table = oracle.clusters(80, gap=4)
    change = np.random.default_rng(1).standard_normal((3, 3)) * [1, 30, 0.01]
    plain, turned = (run(ppl.gaussian_mixture(x, 2, kind), method) for x in (table, table @ change))
    shares = [ppl.latents(r, progressbar=False)["membership"].values for r in (plain, turned)]
    np.testing.assert_allclose(*np.sort(shares), atol=1e-4 if method == "map" else 0.03)
    if method == "vb":
        gain = turned["fit"]["elbo"] - plain["fit"]["elbo"]
        assert float(gain) == pytest.approx(-80 * np.linalg.slogdet(change).logabsdet, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("sds", [[1e-3] * 5, [1e-4, 1e-2, 1, 1, 3]], ids=["alike", "unlike"])
def test_tight_distant_clusters_keep_their_width(sds, kind, method):
    rng, labels = np.random.default_rng(0), np.repeat(range(5), 100)
    centres = np.array([[0, 0], [100, 30], [40, 90], [-70, 60], [20, -80]])
    table = centres[labels] + np.array(sds)[labels, None] * rng.standard_normal((500, 2))
    result = run(ppl.gaussian_mixture(table, 5, kind), method)
    # A variance from 100 rows has a standard error of 0.14.
    np.testing.assert_allclose(variance_ratios(result, table, labels, kind), 1, atol=0.14)


def test_separated_clusters_in_many_columns_are_kept():
    rng, size, labels = np.random.default_rng(0), 14, np.repeat([0, 1, 2], 70)
    mixing = rng.standard_normal((3, size, 2 * size)) / np.sqrt(2 * size)
    noise = (mixing[labels] @ rng.standard_normal((len(labels), 2 * size, 1)))[..., 0]
    table = 1.2 * rng.standard_normal((3, size))[labels] + noise
    found = labels_of(run(ppl.gaussian_mixture(table, 3), "gibbs"))
    assert adjusted_rand_score(labels, found) > 0.95


def test_no_component_shrinks_onto_a_rounded_value():
    table = np.random.default_rng(0).normal(0, 1.5, 120).round()

    def check():
        assert draws_of(run(ppl.gaussian_mixture(table, 4), "map"))["covariances"].min() > 0.05

    check()
    with planted(defaults._floor, "np.minimum(ties, table.summary.sd**2) + ", ""):
        check()


def test_map_passes_over_a_few_rows_that_lie_in_one_plane():
    rng = np.random.default_rng(0)
    table = np.r_[rng.standard_normal((40, 3)), rng.normal([5, 0, 0], [1, 1, 1e-4], (7, 3))]

    def check():
        covariances = draws_of(run(ppl.gaussian_mixture(table, 2), "map"))["covariances"]
        assert np.linalg.eigvalsh(covariances).min() > 1e-3

    check()
    with planted(
        GaussianMixtureFamily._objective, "goal is Goal.POSTERIOR and self._learns_scale", "False"
    ):
        check()


def test_the_mode_exists_with_fewer_rows_than_columns():
    table = np.random.default_rng(0).standard_normal((8, 12))
    covariances = draws_of(run(ppl.gaussian_mixture(table, 2), "map"))["covariances"]
    assert np.linalg.eigvalsh(covariances).min() > 0.01


def test_a_column_that_is_the_sum_of_others_is_named():
    table = ppl.datasets.faithful()
    with pytest.warns(ppl.DiagnosticWarning, match="'total'.*collinear"):
        ppl.sample(ppl.gaussian_mixture(table.assign(total=table.sum(axis=1)), 2), **QUIET)
