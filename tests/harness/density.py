"""Whether a family's compiled density is the PyMC model's."""

import numpy as np

from pplatent._targets.target import Target


def assert_same_density(model, *, compiled_from=None, points=3):
    """Compare value and gradient at random points. `compiled_from` lets a test plant a bug."""
    target = Target(model if compiled_from is None else compiled_from).choose_coordinates(
        value_variables=True
    )
    assert target.uses_family_density
    space, rng = target.space, np.random.default_rng(0)
    variables = [model[name] for name in space.layout.shapes]
    values = [model.rvs_to_values[variable] for variable in variables]
    theirs = model.compile_fn(
        [model.logp(), model.dlogp(variables), *model.replace_rvs_by_values(variables)],
        inputs=values,
        point_fn=False,
        mode="FAST_COMPILE",
    )
    ours = space.density(gradient=True)
    for position in rng.normal(0, 0.5, (points, space.layout.size)):
        logp, dlogp, *natural = theirs(*space.layout.split(position).values())
        gradient = np.empty_like(position)
        np.testing.assert_allclose(ours(position, gradient), logp, 1e-10, err_msg="density")
        np.testing.assert_allclose(gradient, dlogp, 1e-7, 1e-8, err_msg="gradient")
        constrained = space.to_values(position)
        for variable, expected in zip(variables, natural, strict=True):
            np.testing.assert_allclose(constrained[variable.name], expected, 1e-10)
        np.testing.assert_allclose(space.to_positions(constrained), position, atol=1e-9)
