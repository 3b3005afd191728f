"""Checks that any family's variational fit must pass."""

import numpy as np
from pymc.model.transform.conditioning import remove_value_transforms

from pplatent._progress import Progress
from pplatent._targets.target import Target

LIMIT = 4.5


def best_q(model):
    """The approximation, its best q, and that one's ELBO."""
    approximation = Target(model).family.approximation()
    search = approximation.search(None, 1e-9, 2000, np.random.default_rng(0), Progress("", False))
    return approximation, search.maxima[0].position, search.maxima[0].value


def model_logp(model, draws):
    """The PyMC model's own density of each draw, in the reported variables: with no Jacobian."""
    logp = remove_value_transforms(model).compile_logp()
    return np.array([logp(dict(zip(draws, values))) for values in zip(*draws.values())])


def assert_estimates(elbo, log_ratios):
    error = log_ratios.std() / np.sqrt(len(log_ratios))
    assert error < 0.1, "the estimate is too rough to tell"
    assert abs(log_ratios.mean() - elbo) < LIMIT * error


def assert_steps_climb(approximation, start, steps=25):
    """Plain steps, which no safeguard has filtered."""
    q, elbos = approximation.around(start), []
    for _ in range(steps):
        elbos.append(approximation.step(q.copy(), q))
    assert np.isfinite(elbos).all() and elbos[-1] > elbos[0]
    assert np.diff(elbos).min() > -1e-8


def assert_is_a_maximum(approximation, q, elbo, directions):
    """No small step along a row of `directions` raises the ELBO, so the updates are its own."""
    for direction in directions:
        moved = [approximation.step(q + 1e-3 * s * direction, np.empty_like(q)) for s in (1, -1)]
        assert np.isfinite(moved).all() and max(moved) < elbo + 1e-7
