"""A changed model keeps its compiled likelihood, and its density is still the PyMC model's."""

import numpy as np
import pymc as pm
import pytest
from pytensor.graph.traversal import ancestors

import pplatent as ppl
from pplatent._pymc import graphs
from pplatent._targets.changed_space import ChangedSpace
from pplatent._targets.target import Target
from tests.harness.agreement import assert_agree
from tests.harness.planting import planted
from tests.harness.running import sample

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(30, 3)) + 5 * (np.arange(30) % 2)[:, None]
ROWS[3, 1] = np.nan


def with_hyperparameter(model, name):
    with model:
        pm.Normal("hint", model[name].sum(), pm.HalfNormal("spread", 3), observed=1.0)
        pm.Potential("penalty", -0.01 * (model[name] ** 2).sum())
    return model


MODELS = {
    "another prior": lambda: ppl.gaussian_mixture(ROWS, 2, priors={"means": pm.Laplace.dist(0, 5)}),
    "a bounded prior": lambda: ppl.ppca(ROWS, 1, priors={"loadings": pm.Uniform.dist(-1, 6)}),
    "added terms": lambda: with_hyperparameter(ppl.gaussian_mixture(ROWS, 2), "covariances"),
    "a fixed value": lambda: pm.do(ppl.factor_analysis(ROWS, 1), {"intercept": np.ones(3)}),
    "a series": lambda: ppl.structural(ROWS[:, 0], priors={"obs_variance": pm.LogNormal.dist()}),
    "explicit latents": lambda: with_hyperparameter(
        ppl.ppca(ROWS[:4], 1, explicit_latents=True), "scores"
    ),
}


def assert_is_the_models(model):
    space = Target(model).space
    assert isinstance(space, ChangedSpace)
    variables = model.free_RVs
    theirs = model.compile_fn(
        [model.logp(), model.logp(jacobian=False), model.dlogp(variables)],
        inputs=[model.rvs_to_values[variable] for variable in variables],
        point_fn=False,
        mode="FAST_COMPILE",
    )
    position = np.random.default_rng(1).normal(0, 0.5, space.layout.size)
    logp, plain, dlogp = theirs(*space.layout.split(position).values())
    value, gradient = space.density(gradient=True).map(position, len(position))
    np.testing.assert_allclose([value, space.log_density(position)], logp, 1e-10)
    np.testing.assert_allclose(gradient, dlogp, 1e-7, 1e-8)
    np.testing.assert_allclose(space.log_density_of_values(space.to_values(position), ()), plain)
    np.testing.assert_allclose(space.to_positions(space.to_values(position)), position, atol=1e-9)


@pytest.mark.parametrize("case", MODELS)
def test_the_density_and_gradient_are_the_models(case):
    assert_is_the_models(MODELS[case]())


def test_the_check_catches_a_gradient_that_misses_the_likelihood():
    with planted(ChangedSpace._rest, "total += (slopes", "total += 0 * (slopes"):
        assert_is_the_models(MODELS["a bounded prior"]())


def test_pytensor_compiles_the_new_prior_alone(monkeypatch):
    sizes, compiled_entry = [], graphs.compiled_entry

    def watched(vector, *outputs):
        sizes.append(len(list(ancestors(outputs))))
        return compiled_entry(vector, *outputs)

    monkeypatch.setattr(graphs, "compiled_entry", watched)
    model = MODELS["another prior"]()
    result = sample(model, draws=2000)
    assert len(sizes) == 1 and 3 * sizes[0] < len(list(ancestors([model.logp()])))
    assert result.attrs["method"] == "auto"
    assert_agree(result, sample(model, "nuts"))
