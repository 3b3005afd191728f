"""The tempered sweep of a small Gaussian decoder, against its PyMC model and the prior's draws."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent._mcmc.stats import N_STATS
from pplatent._numerics.callbacks import move
from pplatent._targets.target import Target
from tests.harness.agreement import assert_agree, chain_moments, importance_moments
from tests.harness.running import QUIET

ROWS = np.array([[11.2, -0.3], [9.1, np.nan], [10.4, 0.5], [8.9, 0.2], [np.nan, -0.6]])
NORMALS = {
    "intercept": (np.array([10.0, 0.0]), 0.7),
    "loadings": (np.zeros((2, 1)), 0.8),
    "weights_1": (np.zeros((2, 1)), 1.5),
    "biases_1": (np.full(2, 0.4), 1.0),
    "output_weights": (np.full((2, 2), 0.2), 0.7),
}


def model_of(kind="diag"):
    priors = {name: pm.Normal.dist(*numbers) for name, numbers in NORMALS.items()}
    priors["noise_variance"] = pm.InverseGamma.dist(4, 1.5)
    return ppl.neural_latent(ROWS, 1, 2, covariance_type=kind, priors=priors)


def prior_draws(kind, size=1_000_000):
    rng = np.random.default_rng(0)
    drawn = {name: rng.normal(mu, sd, (size, *mu.shape)) for name, (mu, sd) in NORMALS.items()}
    drawn["noise_variance"] = 1.5 / rng.gamma(4, size=(size, 2) if kind == "diag" else size)
    return drawn | {"scores": rng.normal(size=(size, len(ROWS), 1))}


def judged(drawn):
    """Quantities that no alignment changes, and the log-likelihood given the scores."""
    z, noise = drawn["scores"], drawn["noise_variance"]
    hidden = np.tanh(z @ drawn["weights_1"].mT + drawn["biases_1"][:, None])
    means = drawn["intercept"][:, None] + z @ drawn["loadings"].mT
    means += hidden @ drawn["output_weights"].mT
    cells = stats.norm.logpdf(ROWS, means, np.sqrt(noise.reshape(len(z), 1, -1)))
    found = {"means": means, "noise": np.log(noise), "sizes": z**2, "biases": drawn["biases_1"]}
    return found | {"units": drawn["weights_1"] ** 2}, np.nansum(cells, axis=(1, 2))


def moments_of(drawn, chains):
    found = {n: v.reshape(chains, len(v) // chains, -1) for n, v in judged(drawn)[0].items()}
    return chain_moments(
        {"posterior": xr.Dataset({n: (("c", "d", n + "_"), v) for n, v in found.items()})}
    )


@pytest.fixture(scope="module")
def exact():
    return {kind: judged(prior_draws(kind)) for kind in ("diag", "spherical")}


def swept(model, power):
    target, rng = Target(model), np.random.default_rng(1)
    sweep, _ = target.family.tempered(target.space.layout, power)
    position, positions = np.zeros(target.space.layout.size), []
    for _ in range(30_000):
        move(sweep, rng, position, np.zeros(N_STATS))
        positions.append(position.copy())
    return moments_of(target.space.to_values(np.array(positions)), 1)


@pytest.mark.parametrize(("kind", "power"), [("diag", 1.0), ("diag", 0.0), ("spherical", 0.4)])
def test_the_sweep_keeps_its_tempered_density(kind, power, exact):
    quantities, log_likelihoods = exact[kind]
    assert_agree(
        swept(model_of(kind), power), importance_moments(quantities, power * log_likelihoods)
    )


def test_a_neighbouring_power_is_caught(exact):
    quantities, log_likelihoods = exact["diag"]
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(swept(model_of(), 0.9), importance_moments(quantities, log_likelihoods))


def test_the_default_run_and_the_evidence_are_exact(exact):
    model, (quantities, log_likelihoods) = model_of(), exact["diag"]
    space = Target(model).space
    points = np.random.default_rng(0).normal(size=(3, space.layout.size))
    density = Target(model).family.tempered(space.layout, 1.0)[1]
    np.testing.assert_allclose(density.map(points, 0)[0], space.log_density(points))
    result = ppl.sample(model, log_likelihood=False, **QUIET)
    assert "flattened" in result.attrs["sampler"]
    drawn = {n: v.values.reshape(-1, *v.shape[2:]) for n, v in result["posterior"].items()}
    assert_agree(moments_of(drawn, 4), importance_moments(quantities, log_likelihoods))
    expected = special.logsumexp(log_likelihoods) - np.log(len(log_likelihoods))
    assert ppl.evidence(model, **QUIET).value == pytest.approx(expected, abs=0.1)
