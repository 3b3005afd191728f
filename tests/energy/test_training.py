from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent.energy import EnergyModel, _training, load, neural, quadratic
from tests.harness.planting import planted
from tests.montecarlo.checks import QUIET, estimates

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LENIENT = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
FAITHFUL = ppl.datasets.faithful()
SEEN, HELD_OUT = FAITHFUL[:200], FAITHFUL[200:]
BRIEF = QUIET | {"chains": 400, "temperatures": 100, "tune": 100}
COV = np.array([[4, -1.2, 30], [-1.2, 1, 0], [30, 0, 2500]])
ROWS = np.random.default_rng(0).multivariate_normal([1, -5, 1000], COV, 600)


def fitted_gaussian(rows):
    return stats.multivariate_normal(np.mean(rows, axis=0), np.cov(rows, rowvar=False, ddof=0))


def check_gaussian(method):
    """In mini-batches, and from the scales of quite other rows."""
    options = {"k": 2, "updates": 400, "batch_size": 200, "learning_rate": 0.05}
    model = quadratic(1.5 * ROWS - [0, 0, 450]).train(ROWS, method, **options, **QUIET)
    best = fitted_gaussian(ROWS)
    found = stats.multivariate_normal(model.mean, model.covariance)
    # In all, it falls short of the maximum by less than the true parameters do on average, 9 / 2.
    assert 0 <= best.logpdf(ROWS).sum() - found.logpdf(ROWS).sum() < 1
    return model


@LENIENT
@pytest.mark.parametrize("method", ["persistent", "cd"])
def test_the_quadratic_energy_recovers_the_maximum_likelihood_and_its_normaliser(method):
    model = check_gaussian(method)
    assert model.ok
    log_z = model.log_partition(**BRIEF)
    estimates(log_z, np.linalg.slogdet(2 * np.pi * model.covariance).logabsdet / 2)
    exact = stats.multivariate_normal(model.mean, model.covariance).logpdf(ROWS)
    np.testing.assert_allclose(model.log_density(ROWS, log_z), exact, atol=4 * log_z.standard_error)


@LENIENT
def test_a_wrong_model_term_would_be_noticed():
    with planted(_training.Training._gradient, "-1 / sizes[1]", "-0.9 / sizes[1]"):
        check_gaussian("persistent")


def by_quadrature(model):
    a, b = np.linspace(-4, 11, 300), np.linspace(-30, 170, 300)
    heights = -model.energy(np.stack(np.meshgrid(a, b), axis=-1).reshape(-1, 2)).values
    return special.logsumexp(heights) + np.log((a[1] - a[0]) * (b[1] - b[0]))


def beats_a_gaussian(model):
    gains = model.log_density(HELD_OUT, by_quadrature(model)).values
    gains = gains - fitted_gaussian(SEEN).logpdf(HELD_OUT)
    assert gains.mean() > max(4 * stats.sem(gains), 0.3)  # two Gaussians gain about 0.6


def train_neural():
    return neural(SEEN, random_seed=0).train(SEEN, k=3, updates=300, **QUIET)


@pytest.fixture(scope="module")
def trained():
    return train_neural()


@LENIENT
def test_the_neural_energy_beats_a_gaussian_on_held_out_rows(trained):
    assert trained.ok
    beats_a_gaussian(trained)
    estimates(trained.log_partition(**BRIEF), by_quadrature(trained))
    with planted(_training.Training._move_chains, "[move() for", "[1.0 for"):  # chains stand still
        beats_a_gaussian(train_neural())


@LENIENT
def test_a_network_on_a_small_table_does_no_worse_than_its_gaussian_on_new_rows():
    seen, new = np.split(np.random.default_rng(0).normal(size=(1100, 8)), [100])
    start, options = neural(seen, random_seed=0), {"k": 2, "updates": 150} | QUIET

    def gain(**penalty):
        model = start.train(seen, **options, **penalty)
        scores = model.log_density(new, model.log_partition(**BRIEF)).values
        return np.mean(scores - fitted_gaussian(seen).logpdf(new))

    assert gain() > -0.05
    assert gain(penalty=0) < -0.5


def test_an_untrained_network_is_the_best_gaussian():
    model = neural(SEEN, (5, 1, 3))
    gap = model.energy(HELD_OUT) + fitted_gaussian(SEEN).logpdf(HELD_OUT)
    assert np.ptp(gap.values) < 1e-9


def test_the_score_matches_differences(trained):
    for column in HELD_OUT:
        step = 1e-5 * (HELD_OUT.columns == column)
        slope = (trained.energy(HELD_OUT - step) - trained.energy(HELD_OUT + step)) / 2e-5
        np.testing.assert_allclose(trained.score(HELD_OUT).sel(feature=column), slope, atol=1e-6)


def test_new_rows_are_read_by_name(trained):
    energies = trained.energy(HELD_OUT[HELD_OUT.columns[::-1]])
    xr.testing.assert_identical(energies, trained.energy(HELD_OUT))
    assert list(energies["obs"]) == list(HELD_OUT.index)


@LENIENT
def test_units_do_not_matter_and_the_start_is_left_alone():
    energies = []
    for rows in (SEEN, SEEN * [1e-6, 1e5] + [0, 1e8]):
        start = neural(rows, 4, random_seed=0)
        energies.append(start.train(rows, k=1, updates=10, **QUIET).energy(rows))
        assert not start.params["output"].any() and start.history is None
    np.testing.assert_allclose(*energies, atol=1e-6)


def laplace(x, params):
    return abs(x - params["centre"]).sum(axis=-1) * pt.exp(params["log_rate"])


def test_a_users_energy_with_a_fixed_parameter(tmp_path):
    rows, seen = np.random.default_rng(1).laplace(2, 0.5, 400), []
    start = EnergyModel(laplace, {"centre": 2, "log_rate": 0}, 1, fixed=["centre"])
    model = start.train(rows, k=2, updates=250, callback=lambda *got: seen.append(got), **QUIET)
    # The estimate's own sd is 0.05.
    assert model.params["log_rate"] == pytest.approx(-np.log(abs(rows - 2).mean()), abs=0.025)
    assert model.params["centre"] == 2 and model.ok
    assert [update for update, *_ in seen] == list(model.history["update"])
    assert seen[0][1].params["log_rate"] != seen[-1][1].params["log_rate"]
    model.save(path := tmp_path / "laplace.nc")
    xr.testing.assert_identical(load(path, laplace).to_datatree(), model.to_datatree())
    with pytest.raises(TypeError, match="Pass that function"):
        load(path)
    with pytest.raises(ValueError, match="not the function"):
        load(path, lambda x, params: 2 * laplace(x, params))


def test_a_saved_network_opens_whole(trained, tmp_path):
    trained.save(tmp_path / "model.nc")
    xr.testing.assert_identical(load(tmp_path / "model.nc").to_datatree(), trained.to_datatree())
    newer = trained.to_datatree()
    newer.attrs["energy_format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade pplatent"):
        load(newer)


@pytest.mark.parametrize("kind", ["quadratic", "neural"])
def test_format_1_still_gives_its_energies(kind):
    path = Path(__file__).parents[1] / "data" / f"{kind}_energy_format_1.nc"
    model, stored = load(path), xr.load_datatree(path)["reference"]
    np.testing.assert_allclose(model.energy(stored["probe"].values), stored["probe_energy"])
    assert model.history.sizes["update"] == 5 and not model.ok


def test_runaway_chains_are_explained():
    start = EnergyModel(lambda x, p: p["slope"] * x[:, 0] - x[:, 0] ** 2, {"slope": 0}, 1)
    with pytest.raises(FloatingPointError, match=r"chains ran.*grows in every direction"):
        start.train(ROWS[:, 0], **QUIET)


def test_an_energy_that_ends_unconfined_is_refused():
    start = EnergyModel(lambda x, p: p["depth"] * pt.tanh(x[:, 0] ** 2), {"depth": 1}, 1)
    with pytest.raises(FloatingPointError, match="does not confine"):
        start.train(ROWS[:, 0], "cd", k=1, updates=20, **QUIET)


@pytest.mark.filterwarnings("error::pplatent.DiagnosticWarning")
@pytest.mark.parametrize("rate", [30, 1e4])
def test_a_wild_learning_rate_never_passes_unremarked(rate):
    with pytest.raises((FloatingPointError, ppl.DiagnosticWarning), match=r"diverged.*_rate"):
        quadratic(SEEN).train(SEEN, updates=30, learning_rate=rate, **QUIET)


def test_too_little_training_warns():
    with pytest.warns(ppl.DiagnosticWarning, match="has not settled.*'below'"):
        model = quadratic(SEEN).train(SEEN, k=2, updates=30, learning_rate=1e-3, **QUIET)
    assert not model.ok and "Problem" in repr(model)


def test_contrastive_divergence_warns_when_it_cannot_weigh_clusters():
    def wells(x, params):
        return -pt.logaddexp(-pt.square(x[:, 0] + 8) / 2, params["odds"] - (x[:, 0] - 8) ** 2 / 2)

    rows = np.random.default_rng(2).normal(np.repeat([-8, 8], [285, 15]))
    start, options = EnergyModel(wells, {"odds": 1}, 1), {"updates": 200, "learning_rate": 0.1}
    assert start.train(rows, **options, **QUIET).params["odds"] == pytest.approx(-np.log(19), 0.1)
    with pytest.warns(ppl.DiagnosticWarning, match="fell short.*wrong shares"):
        start.train(rows, "cd", **options, **QUIET)


@LENIENT
def test_more_parameters_than_rows_are_noted(trained):
    model = neural(SEEN[:50], random_seed=0).train(SEEN[:50], updates=1, penalty=0, **QUIET)
    assert "130 parameters for 50 rows" in model.notes[-1] and not trained.notes
    assert " 9 parameters" in repr(quadratic(ROWS))


def test_an_interruption_keeps_what_was_learned():
    def interrupt(update, model, points):
        if update == 3:
            raise KeyboardInterrupt

    with pytest.warns(ppl.DiagnosticWarning, match="interrupted after 3"):
        assert quadratic(SEEN).train(SEEN, callback=interrupt, **QUIET).params["below"].any()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SEEN.assign(waiting=SEEN["waiting"].where(SEEN.index != 7)), "'waiting' has missing.* 7"),
        (SEEN.assign(site="north"), "'site' holds text"),
        (SEEN.assign(one=1.0), "'one' is constant"),
        (SEEN.assign(hours=SEEN["waiting"] / 60), "'waiting', 'hours' are collinear"),
        (SEEN[:3], "Too few rows"),
    ],
)
def test_a_bad_table_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        neural(data)
