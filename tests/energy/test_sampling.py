"""Draws and partition functions of fixed energies, against closed forms."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent import montecarlo as mc
from pplatent._pymc.batches import loops_in_python
from pplatent.energy import EnergyModel, _chains, _sampling
from tests.harness.planting import planted
from tests.montecarlo.checks import QUIET, calibrated, estimates

pytestmark = [
    pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

SHORT = QUIET | {"draws": 300, "tune": 200, "thin": 2}
BRIEF = QUIET | {"chains": 400, "temperatures": 60, "tune": 200}
SHARES = np.array([0.01, 0.25, 0.5, 0.75, 0.99])


def plain(energy, n_features=1):
    return EnergyModel(lambda x, params: energy(x), {}, n_features)


def gamma(x):
    return pt.switch(x[:, 0] > 0, x[:, 0] - pt.log(x[:, 0]), np.inf)


def two_wells(x):
    """A quarter of the mass is in the left one, and Z = 4 sqrt(pi / 4)."""
    return -pt.logaddexp(-4 * (x[:, 0] + 2) ** 2, np.log(3) - 4 * (x[:, 0] - 2) ** 2)


def check_gamma():
    draws, marks = plain(gamma).sample(**SHORT), stats.gamma(2).ppf(SHARES)
    estimates(mc.expectation(draws, lambda x: x < marks), SHARES)


def test_a_skewed_energy_with_a_wall():
    check_gamma()
    with planted(_chains.Chains.diffuse, " + corrections", ""):
        check_gamma()
    with planted(_chains.Chains.jump, "old + correction", "old"):
        check_gamma()


@pytest.mark.usefixtures("interpreted")
def test_separate_wells_get_their_shares():
    model = plain(two_wells)
    draws = model.sample(**SHORT | {"thin": 6})
    estimates(mc.expectation(draws, lambda x: x < 0), 0.25)
    assert draws.ess > 500
    estimates(model.log_partition(**BRIEF), np.log(2 * np.sqrt(np.pi)))


def test_warm_up_finds_a_distant_ill_scaled_energy():
    mean, sd = np.array([5, -300, 2e4]), np.array([1e-3, 1, 1e3])
    model = plain(lambda x: pt.square((x - mean) / sd).sum(axis=-1) / 2, 3)
    draws = model.sample(**SHORT | {"tune": 1000, "chains": 16, "thin": 5})
    assert draws.ok and draws.to_datatree()["posterior"]["x"].dims[2] == "feature"
    estimates(mc.expectation(draws, lambda x: np.c_[x, (x - mean) ** 2]), [*mean, *sd**2])


def test_the_partition_function_of_a_quartic():
    def check():
        estimate = plain(lambda x: pt.square(x * x).sum(axis=-1), 6).log_partition(**BRIEF)
        estimates(estimate, 6 * np.log(2 * special.gamma(1.25)))
        assert estimate.ok and estimate.standard_error < 0.03

    check()
    with planted(_chains.Chains._tempered, "if self.beta == 1:", "if True:"):
        check()


def test_the_partition_functions_error_is_calibrated():
    def check():
        model = plain(gamma)
        runs = [model.log_partition(300, 5, 0, random_seed=seed) for seed in range(60)]
        calibrated([run.value for run in runs], [run.standard_error for run in runs], 0)

    check()
    with planted(_sampling.anneal, "base.draw(rng", "pilots.reference.draw(rng"):
        check()


def test_an_overflow_far_out_is_no_escape():
    """This is two unit normals, at -2 and 2."""
    model = plain(lambda x: x[:, 0] ** 2 / 2 - pt.log(pt.cosh(2 * x[:, 0])))
    estimates(model.log_partition(**BRIEF), np.log(2 * np.pi) / 2 + 2)


def test_near_shows_where_to_look():
    def box(x, params):
        return pt.switch(pt.all(abs(x - 1000) < 1, axis=1), 0, np.inf)

    with pytest.raises(ValueError, match="`near`"):
        EnergyModel(box, {}, 2).log_partition(**BRIEF)
    corners = 1000 + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / 2
    estimates(EnergyModel(box, {}, 2, near=corners).log_partition(**BRIEF), np.log(4))


def test_hasty_annealing_warns():
    model = plain(lambda x: pt.square(x * x).sum(axis=-1), 40)
    with pytest.warns(ppl.DiagnosticWarning, match="Raise `temperatures`"):
        assert not model.log_partition(200, 2, 0, **QUIET).ok


def test_nan_is_reported():
    draws = plain(lambda x: x[:, 0] - pt.log(x[:, 0])).sample(20, 40, 8, 1, **QUIET)
    assert "was NaN" in draws.problems[0] and draws.samples.min() > 0


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: x[:, 0] ** 2,  # forgets a column
        lambda x: x[:, 0] ** 2 - x[:, 1] ** 2,
        lambda x: pt.tanh(x).sum(axis=-1),
        lambda x: pt.log1p((x**2).sum(axis=-1)),  # grows, but too slowly
        lambda x: (x**2 - 1e-9 * pt.exp(x)).sum(axis=-1),  # falls far out, until it overflows
    ],
)
def test_an_energy_with_no_density_is_refused(energy):
    for verb in (EnergyModel.sample, EnergyModel.log_partition):
        with pytest.raises(FloatingPointError, match="does not confine"):
            verb(plain(energy, 2), **QUIET)


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: (x**2).sum(),
        lambda x: (x**2).sum(axis=0),
        lambda x: x[0] ** 2 + x[1] ** 2,
        lambda x: ((x - x.mean(axis=0)) ** 2).sum(axis=-1),
        lambda x: 1.0,
    ],
)
def test_an_energy_must_take_rows_one_by_one(energy):
    with pytest.raises(ValueError, match="one energy for each row"):
        plain(energy, 2)


def test_only_operations_that_numpy_lacks_need_compiling():
    x = pt.dvector()
    assert loops_in_python(pt.softplus(x).owner.op)
    assert not any(loops_in_python(y.owner.op) for y in (pt.tanh(x), x.sum(), x.astype("int8")))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: EnergyModel(gamma, [1.0], 1), TypeError, "dict of arrays"),
        (lambda: EnergyModel(gamma, {"a": np.nan}, 1), ValueError, "finite numbers"),
        (lambda: EnergyModel(gamma, {"a": 1}, 1, fixed=["b"]), ValueError, "`fixed` names 'b'"),
        (lambda: plain(gamma, 10**6), ValueError, "at most 1,000 columns"),
        (lambda: plain(gamma).sample(10**10), ValueError, "past the limit"),
        (lambda: plain(lambda x: x[:, 0] ** 2 + np.inf).sample(), ValueError, "every point tried"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
