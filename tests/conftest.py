import gc

import matplotlib
import pytensor
import pytest

import pplatent as ppl
from pplatent._mcmc import compiling_ahead
from tests.harness.running import QUIET

matplotlib.use("Agg")
# The tests keep every core busy, so none is spare to compile ahead.
compiling_ahead._MOST_CELLS = 0
# At Python's default pace, walking the compilers' objects takes a tenth of the time.
gc.set_threshold(20_000)


@pytest.fixture
def interpreted():
    """PyMC's own functions run uncompiled, which is far quicker for a few evaluations."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(scope="session")
def penguins_model():
    return ppl.gaussian_mixture(ppl.datasets.penguins().drop(columns="species"), 3)


@pytest.fixture(scope="session")
def penguins_result(penguins_model):
    """A default run on the full table. Tests must not change it."""
    return ppl.sample(penguins_model, **QUIET)
