"""`Gibbs` under `pm.sample`."""

import multiprocessing

import cloudpickle
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._targets.target import Target
from tests.families.mixture import oracle
from tests.harness.agreement import assert_agree
from tests.harness.running import UNCHECKED, pymc_sample, sample

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture(scope="module")
def model():
    return ppl.gaussian_mixture(oracle.clusters(40, 2, gap=9), 2, "diag")


def short_run(model, **options):
    return pymc_sample(model, step=ppl.Gibbs(model=model), tune=20, draws=20, **options)


def test_it_agrees_with_the_threaded_driver():
    model = ppl.gaussian_mixture(oracle.clusters(40, 2, missing=0.1, gap=9), 2)
    with model:
        step = ppl.Gibbs()
    assert set(step.updates.values()) == {"conjugate"}
    raw = pymc_sample(model, step=step, tune=50, draws=500)
    aligned = ppl.align(model, raw, **UNCHECKED)
    xr.testing.assert_allclose(aligned["sample_stats"]["lp"], raw["sample_stats"]["lp"])
    assert_agree(aligned, sample(model))


@pytest.mark.parametrize(
    "start", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_worker_processes_give_the_same_draws(model, start):
    apart = short_run(model, cores=2, mp_ctx=start)
    xr.testing.assert_equal(apart["posterior"], short_run(model)["posterior"])


def test_a_pickled_step_keeps_the_compiled_density(model):
    step = cloudpickle.loads(cloudpickle.dumps(ppl.Gibbs(model=model)))
    assert Target(step._model).choose_coordinates(value_variables=True).uses_family_density


def test_pymcs_progress_bar(model, capsys):
    shown = short_run(model, progressbar=True)
    assert "Draw" in "".join(capsys.readouterr())
    xr.testing.assert_equal(shown["posterior"], short_run(model)["posterior"])


def test_beside_another_step(model):
    with model:
        ours = ppl.Gibbs([model["means"], model["covariances"]])
        raw = pymc_sample(model, step=[ours, pm.Slice([model["weights"]])], tune=30, draws=250)
    assert ours.updates == {"means": "conjugate", "covariances": "conjugate"}
    assert_agree(ppl.align(model, raw, **UNCHECKED), sample(model))


def test_as_the_method_of_sample(model):
    named, given = (sample(model, method, draws=20) for method in ("gibbs", ppl.Gibbs()))
    xr.testing.assert_identical(given["posterior"], named["posterior"])
