"""Input, ArviZ and saved results."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplatent as ppl
from tests.families.factor import oracle
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

FRAME = pd.DataFrame(oracle.rows(150, missing=0.05), columns=list("abcdef"))


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_arviz_netcdf_and_model_from(kind, tmp_path):
    result = ppl.sample(oracle.build(kind, FRAME, 2, "oblimin"), **QUIET)
    saved = reopened(result, tmp_path)
    xr.testing.assert_identical(saved, result)
    assert "pattern[a, 0]" in az.summary(saved, var_names=["pattern"]).index
    assert az.loo(saved).n_data_points == 149
    again = ppl.sample(ppl.model_from(saved), **QUIET)
    xr.testing.assert_equal(again["posterior"], result["posterior"])


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_format_1_opens_whole(kind):
    with xr.open_datatree(Path(__file__).parents[2] / "data" / f"{kind}_format_1.nc") as tree:
        saved = tree.load()
    draws, table = draws_of(saved), saved["observed_data"]["x"].values
    for found, wanted in (
        (ppl.latents(saved, progressbar=False)["scores"], "scores"),
        (ppl.impute(saved, progressbar=False)["mean"], "cells"),
        (ppl.reconstruct(saved, progressbar=False)["mean"], "signal"),
    ):
        expected = oracle.conditioned(draws, table, wanted)[0]
        if wanted == "scores" and "pattern" in draws:
            expected = expected @ (np.linalg.pinv(draws["pattern"]) @ draws["loadings"]).mT
        np.testing.assert_allclose(found, expected.mean(axis=0), atol=1e-10)
    assert (ppl.factor_table(saved).factor_correlation is None) == (kind == "ppca")
    again = ppl.align(ppl.model_from(saved), ppl.unalign(saved), **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], saved["sample_stats"]["lp"])
    np.testing.assert_allclose(draws_of(again)["loadings"], draws["loadings"], atol=1e-3)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_extreme_units_change_only_the_units(kind, count):
    table = oracle.rows(100, 6, count, missing=0.05)
    units = np.full(6, 1e6) if kind == "ppca" else np.array([1e-6, 1e6, 1, 1, 1, 1])
    offset = np.array([0, 0, 1e9, 0, 0, 0])
    plain, moved = (
        draws_of(sample(oracle.build(kind, rows, count, "promax"), draws=2000))
        for rows in (table, table * units + offset)
    )
    for found, name in (
        (moved["loadings"] / units[:, None], "loadings"),
        ((moved["intercept"] - offset) / units, "intercept"),
    ):
        np.testing.assert_allclose(found.mean(axis=0), plain[name].mean(axis=0), atol=0.015)


def test_ppca_takes_constant_columns():
    model = ppl.ppca(FRAME.assign(border=3.0), 2)
    assert np.abs(draws_of(fit(model))["loadings"][0, -1]).max() < 1e-8
    result = ppl.sample(model, **QUIET)
    assert ppl.diagnose(result).ok
    assert draws_of(result)["intercept"][:, -1].mean() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {"n_components": 6}, "below the number of columns, 6"),
        (FRAME, {"n_components": 0}, "n_components"),
        (FRAME, {"rotation": "quartimax"}, "rotation.*varimax"),
        (FRAME[:3], {}, "Too few rows"),
        (FRAME.assign(g=1.0), {}, "'g' is constant"),
        (FRAME.assign(g=np.nan), {}, "'g' is wholly missing"),
        (FRAME.assign(g=np.inf), {}, "'g'.*infinite"),
        (FRAME.assign(g="text"), {}, "'g'"),
        (FRAME, {"priors": {"means": None}}, "'means'.*'loadings'"),
        (FRAME, {"explicit_latents": True, "row_weights": np.full(150, 2)}, "Repeat the rows"),
    ],
)
def test_bad_input_is_refused(frame, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppl.factor_analysis(frame, **{"n_components": 2} | options)
