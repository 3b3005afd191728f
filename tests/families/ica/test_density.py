"""The sources' densities, and the likelihoods and gradients that are built from them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._families.ica.shapes import SHAPES
from pplatent._targets.target import Target
from tests.families.ica import oracle
from tests.harness.density import assert_same_density

pytestmark = pytest.mark.usefixtures("interpreted")

# Names, columns, noise and missing cells. 150 rows fill more than one tile.
CASES = {
    "square": (list(oracle.DENSITIES), 8, False, 0),
    "tall": (["sech", "quartic", "student_t"], 5, False, 0),
    "one column": (["logistic"], 1, False, 0),
    "noisy": (["student_t", "bimodal", "gaussian", "sech"], 5, True, 0.15),
    "one noisy source": (["laplace"], 3, True, 0),
}
WEIGHTS = np.arange(150) % 4 * 0.75


def case(name):
    names, size, noise, missing = CASES[name]
    table = oracle.separable(150, names, size, 0.5 * (size > len(names)), missing)[0]
    return oracle.Mixed(names, np.isnan(table), noise, symmetric=False), table


def test_every_shape_has_an_oracle():
    assert SHAPES.keys() == oracle.DENSITIES.keys()


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_and_its_mixture_are_the_stated_density(name):
    shape, truth, s = SHAPES[name], oracle.DENSITIES[name], np.linspace(-25, 25, 5001)
    np.testing.assert_allclose(shape.log_density(s), truth.logpdf(s), 1e-10)
    divergence = np.exp(truth.logpdf(s)) @ (truth.logpdf(s) - shape.mixture.log_density(s)) * 0.01
    assert abs(divergence) < 0.005
    drawn = shape.draw(np.random.default_rng(0), 4000)
    assert (
        stats.kstest(drawn, truth.cdf).pvalue > 1e-4 > stats.kstest(1.3 * drawn, truth.cdf).pvalue
    )


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", CASES)
def test_likelihood_is_the_oracles_and_its_gradient_the_finite_difference(name, weights):
    truth, table = case(name)
    family = Target(truth.model(table, row_weights=weights)).family
    rng, weights = np.random.default_rng(1), np.ones(150) if weights is None else weights
    point = family.start * rng.uniform(0.9, 1.1, len(family.start))
    direction = rng.normal(0, 1e-7, (4, len(point)))
    points = np.vstack([point, point + direction, point - direction])
    rows = truth.row_log_density(family.layout.split(points), table)
    totals, gradient = rows @ weights, np.empty_like(point)
    assert family.likelihood(True)(point, gradient) == pytest.approx(totals[0], 1e-11)
    np.testing.assert_allclose(direction @ gradient, (totals[1:5] - totals[5:]) / 2, 1e-4)
    assert family.likelihood(False)(point, gradient) == pytest.approx(totals[0], 1e-11)
    np.testing.assert_allclose(family.row_log_density().map(points, 150)[1], rows, 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["square", "tall", "noisy"])
def test_compiled_density_is_the_models(name):
    truth, table = case(name)
    assert_same_density(truth.model(table, row_weights=WEIGHTS))


def test_density_check_catches_a_prior_off_by_one():
    truth, table = case("one noisy source")
    with pytest.raises(AssertionError, match="density"):
        assert_same_density(truth.model(table), compiled_from=truth.model(table, extra_freedom=1))


def test_a_singular_matrix_has_no_density():
    truth, table = case("tall")
    family = Target(truth.model(table)).family
    point = family.start.copy()
    family.split(point)[1][:, 1] = 0
    assert family.objective(Goal.POSTERIOR).ascent.step(point, point.copy()) == -np.inf


def test_a_tiny_noise_gives_pymcs_density_no_spurious_peak():
    table, mixing = oracle.separable(5, ["sech", "bimodal"])
    noise = pt.vector(shape=(2,))
    rows = ppl.distributions.NoisyICA.dist(np.arange(2.0), mixing, noise, ["sech", "bimodal"])
    density = pm.logp(rows, table).sum()
    limit = density.eval({noise: [1e-9, 1e-9]})
    for tiny in 10.0 ** -np.arange(12, 300, 12):
        assert density.eval({noise: [tiny, tiny]}) < limit + 1e-6


def test_gaussian_sources_give_ppca():
    rng = np.random.default_rng(0)
    loadings, table = rng.normal(size=(5, 2)), rng.normal(size=(10, 5))
    axes, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    ours = ppl.distributions.ICA.dist(np.ones(5), axes * np.sqrt(sizes**2 + 0.3), "gaussian", 0.3)
    theirs = ppl.distributions.PPCA.dist(np.ones(5), loadings, 0.3)
    np.testing.assert_allclose(pm.logp(ours, table).eval(), pm.logp(theirs, table).eval())


@pytest.mark.parametrize("name", ["square", "tall", "noisy"])
def test_public_distributions(name):
    truth, table = case(name)
    rng = np.random.default_rng(0)
    drawn = truth.parameters(rng, 1)
    given = {name: value[0] for name, value in drawn.items()}
    kind = ppl.distributions.NoisyICA if truth.noise else ppl.distributions.ICA
    shifts = rng.normal(size=table.shape)
    rows = kind.dist(**given | {"intercept": given["intercept"] + shifts}, source=truth.names)
    expected = truth.row_log_density(drawn, table - shifts)[0]
    np.testing.assert_allclose(pm.logp(rows, pt.constant(table)).eval(), expected, 1e-9, 1e-10)

    # Along the sources, where a wrong shape would not hide among the others.
    axes = np.linalg.inv(oracle.completed(given["mixing"])).T
    truth.missing = np.zeros((4000, table.shape[1]), bool)
    found = pm.draw(kind.dist(**given, source=truth.names, size=4000), random_seed=0)
    found, expected = ((x - given["intercept"]) @ axes for x in (found, truth.data(rng, drawn)[0]))
    assert stats.ks_2samp(found, expected).pvalue.min() > 1e-4
    assert stats.ks_2samp(1.4 * found, expected).pvalue.max() < 1e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(3), np.eye(3, 2)), "Give `noise_variance`"),
        ((np.zeros(2), np.eye(2), "sech", 1.0), "use `NoisyICA`"),
        ((np.zeros(2), np.eye(2, 3)), "more than its 2 columns"),
        ((np.zeros(2), np.eye(2), "auto"), "`source`.*'sech'"),
        ((np.zeros(2), np.ones((5, 2, 2))), "same for all rows"),
    ],
)
def test_public_distribution_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        ppl.distributions.ICA.dist(*arguments)
