import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pplatent as ppl
from pplatent import montecarlo as mc
from pplatent._pymc import forward
from tests.harness.planting import planted
from tests.harness.running import reopened
from tests.montecarlo.checks import QUIET, STRICT, estimates, has_evidence

pytestmark = [*STRICT, pytest.mark.usefixtures("interpreted")]

NODES = ["season", "sprinkler", "wet", "slippery"]
SEASON = np.array([0.2, 0.5, 0.3])
SPRINKLER = np.array([0.1, 0.3, 0.9])
WET = np.array([[0.6, 0.9], [0.2, 0.8], [0.05, 0.7]])
SLIPPERY = np.array([0.1, 0.8])


def network(**observed):
    with pm.Model() as model:
        season = pm.Categorical("season", SEASON)
        on = pm.Bernoulli("sprinkler", pt.constant(SPRINKLER)[season], observed=observed.get("on"))
        wet = pm.Bernoulli("wet", pt.constant(WET)[season, on], observed=observed.get("wet"))
        pm.Bernoulli("slippery", pt.constant(SLIPPERY)[wet])
    return model


def enumerated(**evidence):
    """Each node's mean given the evidence, and the evidence's log probability."""
    states = np.array(list(itertools.product(range(3), *[range(2)] * 3)))
    season, on, wet, slippery = states.T
    chance = stats.bernoulli.pmf
    joint = SEASON[season] * chance(on, SPRINKLER[season]) * chance(wet, WET[season, on])
    joint *= chance(slippery, SLIPPERY[wet])
    for name, value in evidence.items():
        joint *= states[:, NODES.index(name)] == value
    return dict(zip(NODES, joint @ states / joint.sum())), np.log(joint.sum())


def has_means(draws, means):
    for name in draws.samples:
        estimates(mc.expectation(draws, lambda samples, name=name: samples[name]), means[name])


def test_ancestral_draws_follow_the_joint_prior():
    def check():
        has_means(mc.ancestral(network(on=1), 1000, **QUIET), enumerated()[0])

    check()
    with planted(forward.Forward.__init__, " if clamp}", "}"):
        check()


def test_clamping_is_an_intervention():
    draws, wet = mc.ancestral(network(on=1), 1000, clamp=True, **QUIET), SEASON @ WET[:, 1]
    has_means(draws, {"season": 1.1, "wet": wet, "slippery": SLIPPERY @ [1 - wet, wet]})


def check_weighting(observed, given, evidence):
    draws = mc.likelihood_weighting(network(**observed), 1500, evidence=given, **QUIET)
    means, log_evidence = enumerated(**evidence)
    assert set(draws.samples) == set(NODES) - set(evidence)
    has_means(draws, means)
    has_evidence(draws, log_evidence)


def test_evidence_on_an_inner_node_matches_enumeration():
    case = {"on": 1}, None, {"sprinkler": 1}
    check_weighting(*case)
    with planted(forward._with_replaced, "if variable in graph.variables", "if False"):
        check_weighting(*case)  # the children do not see the evidence
    with planted(forward.Forward.__init__, "if weighted:", "if False:"):
        check_weighting(*case)  # the parents do not


@pytest.mark.parametrize(
    ("observed", "given", "evidence"),
    [
        ({"on": 0, "wet": 1}, None, {"sprinkler": 0, "wet": 1}),
        ({"wet": 0}, {"sprinkler": 1}, {"sprinkler": 1, "wet": 0}),
        ({}, {"season": 2, "slippery": True}, {"season": 2, "slippery": 1}),
    ],
)
def test_evidence_on_several_nodes(observed, given, evidence):
    check_weighting(observed, given, evidence)


def test_a_conjugate_model_with_a_transform_and_a_potential(tmp_path):
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="site", initval=[1.0, 1.0])
        pm.Poisson("count", rate * pm.Data("hours", [1.0, 2.0]), observed=[3, 1])
        pm.Potential("tilt", -rate.sum())
        pm.Deterministic("total", rate.sum())
    draws = mc.likelihood_weighting(model, 1500, **QUIET)
    has_means(draws, {"rate": [5 / 3, 3 / 4], "total": 5 / 3 + 3 / 4})
    has_evidence(draws, (stats.nbinom.logpmf([3, 1], 2, [2 / 3, 2 / 4]) + np.log(1 / 4)).sum())
    assert list(reopened(draws.to_datatree(), tmp_path)["posterior"]["site"]) == ["north", "south"]
    with pytest.warns(ppl.DiagnosticWarning, match="'tilt'"):
        mc.ancestral(model, 2, **QUIET)


def test_an_ordering_is_honoured():
    with pm.Model() as model:
        pm.Normal("pair", shape=2, transform=pm.distributions.transforms.ordered)
    draws = mc.likelihood_weighting(model, 1000, **QUIET)
    has_means(draws, {"pair": np.array([-1, 1]) / np.sqrt(np.pi)})


def test_the_seed_decides_and_the_model_is_left_alone():
    model = network()
    first, again, other = (
        mc.likelihood_weighting(model, 100, evidence={model["wet"]: 1}, random_seed=seed)
        for seed in (1, 1, 2)
    )
    assert (first.log_weights == again.log_weights).all()
    assert (first.log_weights != other.log_weights).any()
    assert [rv.name for rv in model.free_RVs] == NODES and model["wet"] in model.free_RVs


def test_a_factorys_model_is_drawn_whole():
    model = ppl.gaussian_mixture(ppl.datasets.faithful()[:9], 2)
    posterior = mc.ancestral(model, 3, **QUIET).to_datatree()["posterior"]
    assert posterior["x"].shape == (1, 3, 9, 2) and "feature" in posterior["means"].dims


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"rain": 1}, "names 'rain'"),
        ({"wet": 0.5}, "whole numbers"),
        ({"wet": [1, 1]}, "in the shape"),
        ({"slippery": 2}, "zero probability"),
    ],
)
def test_bad_evidence(evidence, message):
    with pytest.raises(ValueError, match=message):
        mc.likelihood_weighting(network(), 20, evidence=evidence, **QUIET)


def test_a_flat_prior_is_refused():
    with pm.Model() as model:
        pm.Flat("anything")
    with pytest.raises(ValueError, match="flat prior of 'anything'"):
        mc.ancestral(model, 5)
