"""Mistakes in a new family are harmless, or are refused before a run."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from pplatent._data.reading import read_table
from pplatent._families.mixture.family import GaussianMixtureFamily
from pplatent._model.building import build_model
from pplatent._model.capabilities import Sweeping
from tests.harness.running import UNCHECKED

ROWS = np.random.default_rng(0).normal(size=(30, 2))
OPTIONS = {"n_components": 1, "covariance_type": "diag", "explicit_latents": False}


def test_a_check_that_reads_the_prior_does_not_hide_a_users(monkeypatch):
    monkeypatch.setattr(GaussianMixtureFamily, "check", lambda family: family.prior)
    model = ppl.gaussian_mixture(ROWS, 1, "diag", priors={"means": pm.Normal.dist(10, 0.001)})
    means = ppl.fit(model, "map", **UNCHECKED)["posterior"]["means"]
    np.testing.assert_allclose(means, 10, atol=0.01)


def test_a_sweep_needs_its_traits():
    with pytest.raises(TypeError, match="needs `sweep_traits`"):
        type("Forgetful", (Sweeping,), {"sweep": lambda self, names, update: None})


def test_options_must_fit_in_json():
    family = GaussianMixtureFamily(read_table(ROWS), OPTIONS | {"centres": np.zeros(2)})
    with pytest.raises(TypeError, match="arrays in `constants`"):
        build_model(family, None)


def test_a_declared_prior_needs_a_kernel():
    class Folded(GaussianMixtureFamily):
        @cached_property
        def parameters(self):
            own = super().parameters
            return own | {"means": replace(own["means"], conjugate=pm.HalfNormal)}

    with pytest.raises(TypeError, match=r"declared for 'means'.*'Normal'"):
        build_model(Folded(read_table(ROWS), OPTIONS), None)


def test_a_result_of_an_unknown_family_says_so():
    result = ppl.fit(ppl.gaussian_mixture(ROWS, 1), **UNCHECKED)
    result.attrs["family"] = "raters"
    with pytest.raises(ValueError, match=r"'raters'.*import the module"):
        ppl.latents(result)
