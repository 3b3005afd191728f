"""Every sampler draws from one posterior."""

import itertools
from functools import cache

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.ica import oracle
from tests.harness.agreement import assert_agree, chain_moments
from tests.harness.running import UNCHECKED, draws_of, fit, pymc_sample, sample

# Each method's step, and the transitions that it needs for one stored draw.
METHODS = {
    "gibbs": (ppl.Gibbs, 40),
    "metropolis": (ppl.MetropolisHastings, 30),
    "langevin": (ppl.Langevin, 5),
    "sir": (ppl.SIR, 1),
}
NAMES = ["student_t", "bimodal"]
# Columns, noise and missing cells.
CASES = {"square": (2, False, 0), "tall": (3, False, 0), "noisy": (4, True, 0.1)}


def table_of(case, length=120):
    size, _, missing = CASES[case]
    return oracle.separable(length, NAMES, size, 0.7 * (size > 2), missing)[0]


def model_of(case, table=None, names=NAMES, **options):
    return ppl.ica(table_of(case) if table is None else table, 2, names, CASES[case][1], **options)


@cache
def nuts(case):
    return chain_moments(sample(model_of(case), "nuts", draws=2000))


@pytest.mark.parametrize("method", ["auto", *METHODS])
@pytest.mark.parametrize("case", CASES)
def test_whole_chains_agree_with_nuts(case, method):
    model = model_of(case)
    result = sample(model, method, tune=2000, thin=METHODS.get(method, (0, 1))[1])
    assert result.attrs["density"] == "compiled family"
    assert_agree(result, nuts(case))
    own = Target(model).space
    lp = own.log_density(own.to_positions(draws_of(result), (2000,)))
    np.testing.assert_allclose(result["sample_stats"]["lp"].values.ravel(), lp)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_steps_agree_with_nuts(case, method):
    model, (step, thin) = model_of(case), METHODS[method]
    draws = 2000 if case == "noisy" and method in ("sir", "gibbs") else 400  # for enough ESS
    raw = pymc_sample(model, step=step(model=model, thin=2 * thin), tune=800, draws=draws)
    assert_agree(ppl.align(model, raw, **UNCHECKED), nuts(case))


@pytest.mark.parametrize("case", CASES)
def test_agreement_catches_a_likelihood_counted_too_often(case):
    with pytest.raises(AssertionError, match="differ"):
        assert_agree(sample(model_of(case, row_weights=np.full(120, 1.5))), nuts(case))


@pytest.mark.parametrize("case", ["square", "noisy"])
def test_weights_equal_repeated_rows(case):
    table, counts = table_of(case), np.arange(120) % 3
    priors = oracle.Mixed(NAMES, np.isnan(table), CASES[case][1]).priors()
    repeated = sample(model_of(case, np.repeat(table, counts, axis=0), priors=priors), draws=2000)
    weighted = model_of(case, row_weights=counts, priors=priors)
    assert_agree(sample(weighted), repeated)
    assert_agree(sample(weighted, "gibbs", thin=10), repeated)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_sampling_is_exact_where_states_are_not_enumerated(method, request):
    expected = nuts("noisy")
    request.getfixturevalue("unenumerated")
    result = sample(model_of("noisy"), method, thin=1 if method == "auto" else 15)
    assert result.attrs["sampler"].startswith("compiled Gibbs")
    assert_agree(result, expected)


@pytest.mark.usefixtures("interpreted")
def test_past_the_limit_other_methods_name_those_that_serve():
    names = ["bimodal"] * 9
    table = oracle.separable(60, names, 10, 0.3)[0]
    model, remedy = ppl.ica(table, 9, names, True), '512 combinations.*256.*"gibbs"'
    for method in ("nuts", "metropolis", "langevin", "sir"):
        with pytest.raises(ValueError, match=remedy):
            sample(model, method)
    for attempt in (
        lambda: fit(model),
        lambda: fit(model, "map"),
        lambda: pymc_sample(model, step=ppl.Gibbs(model=model)),
        lambda: sample(model, ppl.Langevin(["mixing"], model=model)),
        lambda: sample(ppl.ica(table, 9, names, True, priors={"mixing": pm.Laplace.dist(0, 1)})),
    ):
        with pytest.raises(ValueError, match=remedy):
            attempt()
    halved = ppl.ica(table, 9, names, True, row_weights=np.full(60, 0.5))
    for method in ("auto", "gibbs"):
        with pytest.raises(ValueError, match=r'fractional weight.*Use fit\(model, "vb"\)'):
            sample(halved, method)
    assert set(sample(model, draws=10, tune=10)["posterior"]) == {
        *("intercept", "mixing", "unmixing", "noise_variance")
    }


def test_just_one_of_a_matrixs_copies_lies_in_the_fundamental_domain():
    names, rng = ["sech", "bimodal", "sech", "sech"], np.random.default_rng(0)
    target = Target(ppl.ica(oracle.separable(50, names, 5, 0.3)[0], 4, names))
    space, symmetry = target.space, target.family.symmetry
    domain = target.family.fundamental_domain(rng.normal(size=space.layout.size))
    orders = [np.insert(order, 1, 2) for order in itertools.permutations([1, 3, 4])]
    moves = np.array([o * signs for o in orders for signs in itertools.product([1, -1], repeat=4)])
    for position in rng.normal(0, 10, (20, space.layout.size)):
        copies = space.to_values(np.tile(position, (len(moves), 1)))
        moved = space.to_positions(symmetry.apply(copies, target.dims, moves), (len(moves),))
        assert (domain.map(moved, 1)[0] == 0).sum() == 1
