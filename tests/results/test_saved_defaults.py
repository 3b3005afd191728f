"""A result in format 1 keeps the default priors and start of its day, whatever today's are."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pplatent as ppl
from tests.harness.running import QUIET, UNCHECKED

SAMPLED = [
    *(f"mixture_{kind}" for kind in ("full", "tied", "diag", "spherical", "sparse")),
    *("ppca", "factor_analysis", "factor_analysis_sparse", "ica"),
    *("structural", "level_and_ar", "dynamic_factor"),
]
FITTED = ["mixture_diag_em", "mixture_tied_vb", "ppca_em", "structural_em"]


@pytest.fixture(scope="module")
def results():
    with xr.open_datatree(Path(__file__).parents[1] / "data" / "defaults_format_1.nc") as tree:
        return {name: node.copy(inherit=False).load() for name, node in tree.children.items()}


@pytest.mark.parametrize("name", SAMPLED)
def test_the_model_has_the_priors_and_density_that_were_saved(results, name):
    saved = results[name]
    again = ppl.align(ppl.model_from(saved), ppl.unalign(saved), **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], saved["sample_stats"]["lp"])
    for number, value in saved["priors"].items():
        xr.testing.assert_allclose(again["priors"][number], value)


@pytest.mark.parametrize("name", SAMPLED + FITTED)
def test_queries_read_it(results, name):
    saved = results[name]
    assert saved.attrs["format_version"] == 1
    density = ppl.log_density(saved, progressbar=False)
    assert np.isfinite(density).all()
    if "log_likelihood" in saved.children:
        expected = np.exp(saved["log_likelihood"]["x"]).mean(("chain", "draw"))
        np.testing.assert_allclose(np.exp(density), expected, 1e-6)
    assert ppl.latents(saved, progressbar=False).data_vars
    assert ppl.simulate(saved, 2, **QUIET).notnull().all()
    ppl.diagnose(saved, warn=False)
