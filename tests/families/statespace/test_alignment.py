"""Learned states are given one basis, which never changes a draw's likelihood."""

import dataclasses

import numpy as np
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.statespace import oracle
from tests.families.statespace.generative import CASES, FREE, Normal, Variances, full
from tests.families.statespace.judging import assert_fixed
from tests.harness.running import UNCHECKED, draws_of, sample

BASE = dataclasses.replace(CASES["spherical"], lengths=[7, 3])
DIAG = Variances(2, "diag", 2.0, 2.0)


def variant(**given):
    return dataclasses.replace(BASE, given=BASE.given | given)


FACTORS = CASES["leaning factors"]
VARIANTS = {
    "full": (variant(state_cov=full(2)), "basis"),
    "diag": (variant(state_cov=DIAG), "basis"),
    "spherical": (BASE, "basis"),
    "given start": (CASES["full"], "basis"),
    "learned start": (
        variant(state_cov=DIAG, initial_mean=Normal((2,)), initial_cov=DIAG),
        "basis",
    ),
    "learned mean": (variant(state_cov=full(2), initial_mean=Normal((2,))), "basis"),
    "own roots": (variant(state_cov=DIAG, transition=Normal(np.diag([FREE, FREE]))), "basis"),
    "lags": (
        variant(
            transition=Normal([[FREE, FREE], [1, 0]], 0, 0.4),
            state_cov=Variances(2, np.diag([FREE, 0])),
        ),
        "basis",
    ),
    "half anchored": (variant(state_cov=full(2), emission=Normal([[1, 0], [FREE, FREE]])), "basis"),
    "unit noise": (variant(state_cov=np.eye(2)), "rotation"),
    "unequal noise": (variant(state_cov=np.diag([1, 4])), "sign"),
    "triangular": (
        variant(state_cov=np.eye(2), emission=Normal([[FREE, 0], [FREE, FREE]])),
        "sign",
    ),
    "anchored": (variant(state_cov=full(2), emission=np.eye(2)), "nothing"),
    "leaning prior": (CASES["diag"], "nothing"),
    "factors": (
        dataclasses.replace(FACTORS, given=FACTORS.given | {"loadings": Normal((2, 2))}),
        "rotation",
    ),
    "leaning factors": (FACTORS, "nothing"),
}


@pytest.fixture(scope="module", params=VARIANTS)
def run(request):
    truth, extent = VARIANTS[request.param]
    model = truth.model(table := truth.table())
    return (
        truth,
        table,
        model,
        sample(model, "gibbs", draws=40, tune=20, log_likelihood=True),
        extent,
    )


def test_the_likelihood_is_unchanged(run):
    truth, table, _, result, extent = run
    assert result.attrs["aligned_over"] == extent
    aligned, raw = draws_of(result), draws_of(ppl.unalign(result))
    expected = truth.log_likelihood({name: raw[name] for name in truth.learned}, table)
    np.testing.assert_allclose(truth.log_likelihood(aligned, table), expected, 1e-7)
    steps = ppl.log_density(result.isel(chain=[1], draw=[39]), progressbar=False)
    np.testing.assert_allclose(steps.sum(), expected[-1], 1e-7)
    as_sampled = ppl.log_likelihood(ppl.unalign(result), progressbar=False)["log_likelihood"]
    np.testing.assert_allclose(result["log_likelihood"]["x"], as_sampled["x"], 1e-6, 1e-7)
    assert_fixed(aligned, truth)


def test_unaligning_gives_the_draws_as_sampled(run):
    _, _, model, result, _ = run
    again = ppl.align(model, ppl.unalign(result), **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], result["sample_stats"]["lp"], 1e-7)


def test_states_are_in_the_basis_of_the_aligned_draw(run):
    truth, table, _, result, _ = run
    one = result.isel(chain=[1], draw=[7])
    system = {name: value[0] for name, value in truth.system(draws_of(one)).items()}
    first = slice(truth.lengths[0])
    if truth.n_exog:
        system["intercept"] = system["intercept"] + truth.exog[first] @ system["coefficients"].T
    found = ppl.latents(one, progressbar=False)["states"][first]
    np.testing.assert_allclose(found, oracle.condition(system, table[first]).means, atol=1e-7)


def test_the_eigenvalues_are_reported(run):
    draws = draws_of(run[3])
    roots = draws["eigenvalue_modulus"] * np.exp(1j * draws["eigenvalue_angle"])
    sampled = draws_of(ppl.unalign(run[3]))["transition"]
    np.testing.assert_allclose(roots.sum(axis=1), np.einsum("sii->s", sampled), atol=1e-7)
    np.testing.assert_allclose(roots.prod(axis=1), np.linalg.det(sampled), atol=1e-7)
    assert (np.diff(draws["eigenvalue_modulus"]) < 1e-9).all()


def copies_in_other_bases(kind, rng, size=30):
    """One system, written in `size` ways."""
    turns = np.linalg.qr(rng.normal(size=(size, 2, 2)))[0] * rng.choice([-1, 1], (size, 1, 2))
    forward = {
        "full": rng.normal(size=(size, 2, 2)),
        "diag": rng.lognormal(size=(size, 2, 1)) * turns,
        "spherical": rng.lognormal(size=(size, 1, 1)) * turns,
    }.get(kind, turns)
    backward, cov = np.linalg.inv(forward), forward @ forward.mT
    variances = np.einsum("sii->si", cov)
    emission = np.array([[1, 0.3], [-0.5, 0.9]]) @ backward
    return {
        "transition": forward @ np.array([[0.6, 0.3], [-0.1, 0.2]]) @ backward,
        "emission": emission,
        "loadings": emission,
        "state_cov": {"diag": variances, "spherical": variances[:, 0]}.get(kind, cov),
    }


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "unit noise", "factors"])
def test_copies_of_one_system_become_equal(kind):
    truth, rng = VARIANTS[kind][0], np.random.default_rng(0)
    model, rest = truth.model(truth.table()), truth.parameters(rng, 1)
    results = []
    for _ in range(2):
        copies = copies_in_other_bases(kind, rng)
        draws = {name: copies.get(name, np.repeat(v, 30, axis=0)) for name, v in rest.items()}
        dims = model.named_vars_to_dims
        posterior = {n: (("chain", "draw", *dims.get(n, ())), v[None]) for n, v in draws.items()}
        raw = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})
        results.append(draws_of(ppl.align(model, raw, **UNCHECKED)))
    for name in truth.learned:
        both = np.concatenate([found[name] for found in results])
        assert np.ptp(both, axis=0).max() < 1e-5


@pytest.mark.parametrize("kind", ["full", "factors", "triangular"])
def test_a_reference_is_followed(kind):
    truth = VARIANTS[kind][0]
    model = truth.model(truth.table())
    result, name = (
        sample(model, "gibbs", draws=40, tune=20),
        "loadings" if kind == "factors" else "emission",
    )
    mirrored = result.copy(deep=True)
    mirrored["posterior"][name] = -mirrored["posterior"][name]
    followed = ppl.align(model, result, reference=mirrored, **UNCHECKED)
    np.testing.assert_allclose(draws_of(followed)[name], -draws_of(result)[name], atol=0.02)


def test_a_variance_of_zero_is_not_rotated_away():
    truth, rng = VARIANTS["diag"][0], np.random.default_rng(0)
    table, draw = truth.table(), truth.parameters(rng, 1) | {"state_cov": np.array([[2.0, 0.0]])}
    symmetry = Target(truth.model(table)).family.symmetry
    moved = symmetry.apply(draw, {}, forward := symmetry.match(draw, np.zeros(1), None))
    moved["initial_cov"] = forward @ truth.given["initial_cov"] @ forward.mT
    assert truth.log_likelihood(moved, table) == pytest.approx(truth.log_likelihood(draw, table))
