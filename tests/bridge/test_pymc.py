"""What we rely on in PyMC's and PyTensor's internals."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pplatent._blocks.priors.kinds import KINDS
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._pymc import bridge

pytestmark = pytest.mark.usefixtures("interpreted")

EXAMPLES = {"a": [2.0, 3.0], "mu": 1.5, "sigma": 2.5, "alpha": 3.5, "nu": 5.5}
EXAMPLES["beta"] = np.array(4.5)  # some releases of PyTensor invert a Python float in float32


@pytest.mark.parametrize("kind", KINDS)
def test_a_conjugate_priors_numbers_come_back_in_order(kind):
    given = {name: EXAMPLES.get(name, 2 * np.eye(2)) for name in KINDS[kind].arguments}
    prior = kind.dist(**given | ({"sigma": np.array(2.5, ndmin=2)} if kind is MatrixT else {}))
    if kind is pm.Gamma:  # its Op holds the scale
        given["beta"] = 1 / given["beta"]
    assert bridge.is_random(prior) and type(prior.owner.op) is kind.rv_type
    found = [bridge.constant_value(part) for part in bridge.distribution_parameters(prior)]
    np.testing.assert_equal(found, [np.asarray(value) for value in given.values()])


def test_constant_value():
    shared = pytensor.shared(np.array([1.0, 4.0]))
    graph = pt.sqrt(shared)[::-1] * 2
    assert bridge.constant_value(graph).tolist() == [4, 2]
    shared.set_value(np.array([9.0, 16.0]))
    assert bridge.constant_value(graph).tolist() == [8, 6]
    assert bridge.constant_value(graph + pm.Normal.dist()) is None
    assert bridge.constant_value(graph + pt.scalar()) is None


def test_parents_stop_at_the_nearest_variables():
    with pm.Model() as model:
        top = pm.Normal("top")
        middle = pm.Normal("middle", pm.Deterministic("twice", 2 * top))
        term = pm.Potential("term", -(middle**2))
    assert [bridge.parents(model, v) for v in (top, middle, term)] == [set(), {top}, {middle}]


def test_register_names_a_variable_with_its_transform():
    with pm.Model(coords={"k": "ab"}) as model:
        prior = pm.HalfNormal.dist(shape=2)
        variable = bridge.register(model, "s", prior, ("k",), bridge.LogTransform())
    assert model.free_RVs == [variable] and model.value_vars[0].name == "s_log__"
    assert "HalfNormal" in variable.str_repr()


def test_transforms_reveal_the_support():
    assert bridge.default_transform(pm.Normal.dist()) is None
    assert isinstance(bridge.default_transform(pm.Dirichlet.dist([1, 1])), bridge.SimplexTransform)
    for lower in (0, -1):
        prior = pm.Uniform.dist(lower, 5)
        assert bridge.is_positive(prior, bridge.default_transform(prior)) == (lower == 0)


def test_shapes():
    assert bridge.shape_of(pm.Normal.dist(pytensor.shared(np.zeros((2, 3))))) == (2, 3)
    weights = pt.as_tensor([0.2, 0.8]) * pt.scalar()
    labels = pm.Categorical.dist(weights, shape=5)
    assert bridge.without_leading_axes(bridge.distribution_parameters(labels)[0]) is weights


def test_a_constant_can_share_its_array():
    values = np.ones((3, 2))
    assert np.shares_memory(bridge.constant_value(bridge.constant_sharing(values)), values)
