"""Every sampler draws from one posterior."""

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.factor import oracle
from tests.harness.agreement import assert_agree, chain_moments
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, pymc_sample, sample

# Each method's step, and the transitions that it needs for one stored draw.
METHODS = {
    "gibbs": (ppl.Gibbs, 10),
    "metropolis": (ppl.MetropolisHastings, 100),
    "langevin": (ppl.Langevin, 10),
    "sir": (ppl.SIR, 1),
}
CASES = {"ppca": (40, 4, 0.0), "factor_analysis": (150, 6, 0.1)}


def moments(result):
    return chain_moments(oracle.invariants(result))


@pytest.fixture(scope="module", params=CASES)
def judged(request):
    """NUTS samples the whole ring of rotations, so it also judges the slice's density."""
    length, size, missing = CASES[request.param]
    model = oracle.build(request.param, oracle.rows(length, size, missing=missing), 2)
    return model, moments(sample(model, "nuts", draws=2000))


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_whole_chains_agree_with_nuts(judged, method):
    model, nuts = judged
    result = sample(model, method, tune=4000, thin=METHODS.get(method, (0, 1))[1])
    assert result.attrs["density"] == "compiled family"
    assert_agree(moments(result), nuts)
    own = Target(model).space
    lp = own.log_density(own.to_positions(draws_of(result), (2000,)))
    np.testing.assert_allclose(result["sample_stats"]["lp"].values.ravel(), lp)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("method", METHODS)
def test_steps_agree_with_nuts(judged, method):
    (model, nuts), (step, thin) = judged, METHODS[method]
    raw = pymc_sample(model, step=step(model=model, thin=2 * thin), tune=1500, draws=500)
    assert_agree(moments(ppl.align(model, raw, **UNCHECKED)), nuts)


def test_agreement_catches_a_slice_without_its_volume():
    # A fixed scale keeps the first factor from vanishing, where these weights have no bound.
    model = ppl.ppca(oracle.rows(12, 4), 2, priors={"loadings": pm.Normal.dist(0, 0.8)})
    right = sample(model, draws=4000)
    loadings = draws_of(right)["loadings"]
    weights = 1 / np.linalg.norm(Target(model).family.axes.directions[:, 0] @ loadings, axis=-1)
    kept = np.random.default_rng(0).random(8000) * weights.max() < weights
    wrong = right.isel(chain=[0], draw=np.flatnonzero(kept[:4000]))
    with pytest.raises(AssertionError, match="common differ"):
        assert_agree(moments(wrong), moments(right))


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_weights_equal_repeated_rows(kind):
    table, counts = oracle.rows(60, missing=0.1), np.arange(60) % 2 * 3
    repeated = np.repeat(table, counts, axis=0)
    expected = moments(sample(oracle.build(kind, repeated, 2), draws=2000))
    weighted = sample(oracle.build(kind, table, 2, row_weights=counts), draws=2000)
    assert weighted.attrs["sampler"].startswith("compiled Gibbs")
    assert_agree(moments(weighted), expected)
    halves = oracle.build(kind, np.tile(repeated, (2, 1)), 2, row_weights=np.full(180, 0.5))
    assert_agree(moments(sample(halves)), expected)


@pytest.mark.parametrize(("weight", "method"), [(0.73, "auto"), (0.13, "nuts")])
def test_fractional_weights_are_swept_only_if_that_is_exact(weight, method):
    model = ppl.ppca(oracle.rows(40, 4), 2, row_weights=np.full(40, weight))
    result = sample(model, draws=2000)
    assert result.attrs["method"] == method
    assert_agree(moments(result), moments(sample(model, "langevin", tune=2000, thin=50)))


@pytest.mark.parametrize(("name", "count"), [("holzinger", 3), ("bfi", 5)])
def test_default_runs_converge(name, count):
    model = ppl.factor_analysis(getattr(ppl.datasets, name)(), count)
    result = ppl.sample(model, **QUIET)
    report = ppl.diagnose(result)
    assert report.ok and report.max_rhat < 1.01
    found, highest = draws_of(result)["loadings"].mean(axis=0), draws_of(fit(model))["loadings"][0]
    np.testing.assert_allclose(found, highest, atol=0.06)


@pytest.fixture(scope="module")
def narrow():
    """The second principal axis is nine loose columns, but the likelihood prefers a close three."""
    loadings = np.repeat(np.diag([0.9, 0.9, 0.5]), [6, 3, 9], axis=0)
    table = oracle.rows(1000, loadings=loadings, noise=np.sqrt(1 - (loadings**2).sum(axis=1)))
    table -= table.mean(axis=0)
    table[:, 9:] -= table[:, :9] @ np.linalg.lstsq(table[:, :9], table[:, 9:])[0]
    return ppl.factor_analysis(table, 2)


@pytest.mark.parametrize("seed", range(6))
def test_chains_find_a_factor_that_the_principal_axes_miss(narrow, seed):
    loadings = draws_of(sample(narrow, draws=20, tune=20, random_seed=seed))["loadings"]
    assert loadings[:, 6:9, 1].min() > 0.7


def test_the_slice_passes_through_such_a_mode(narrow):
    result = sample(narrow, "sir", tune=1000)
    assert ppl.diagnose(result, warn=False).min_ess_bulk > 400
    assert_agree(moments(result), moments(sample(narrow, draws=2000)))
