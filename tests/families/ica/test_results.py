"""Input, ArviZ and saved results."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pplatent as ppl
from tests.families.ica import oracle
from tests.harness.running import QUIET, UNCHECKED, draws_of, reopened, sample

NAMES = ["student_t", "bimodal"]
FRAME = pd.DataFrame(oracle.separable(300, NAMES, 4, 0.4)[0], columns=list("abcd"))
GAPPED = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.05)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("frame", "noise"), [(FRAME[["a", "b"]], False), (FRAME, False), (GAPPED, True)]
)
def test_arviz_netcdf_and_model_from(frame, noise, tmp_path):
    result = ppl.sample(ppl.ica(frame, 2, noise=noise), **QUIET)
    saved = reopened(result, tmp_path)
    xr.testing.assert_identical(saved, result)
    assert {"mixing[b, 0]", "unmixing[0, b]"} <= set(az.summary(saved, kind="stats").index)
    loo, count = (
        az.loo(saved),
        sum(v[0].size for k, v in draws_of(saved).items() if k != "unmixing"),
    )
    assert loo.n_data_points == 300 and 0.6 * count < loo.p < 1.4 * count
    again = ppl.sample(ppl.model_from(saved), **UNCHECKED)
    xr.testing.assert_equal(again["posterior"], result["posterior"])


@pytest.mark.parametrize("family", ["ica", "noisy_ica"])
def test_format_1_opens_whole(family):
    with xr.open_datatree(Path(__file__).parents[2] / "data" / f"{family}_format_1.nc") as tree:
        saved = tree.load()
    draws, table = draws_of(saved), saved["observed_data"]["x"].values
    if family == "ica":
        expected = oracle.sources(draws, table).mean(axis=0)
    else:
        identity = np.tile(np.eye(2), (20, 1, 1))
        expected = oracle.mean_and_sd(*oracle.noisy_mixtures(draws, table, NAMES, identity))[0]
    np.testing.assert_allclose(
        ppl.latents(saved, progressbar=False)["sources"], expected, atol=1e-9
    )
    again = ppl.align(ppl.model_from(saved), ppl.unalign(saved), **UNCHECKED)
    np.testing.assert_allclose(again["sample_stats"]["lp"], saved["sample_stats"]["lp"])
    xr.testing.assert_allclose(again["posterior"], saved["posterior"])
    xr.testing.assert_allclose(again["log_likelihood"], saved["log_likelihood"])


@pytest.mark.parametrize(
    ("frame", "noise", "units"),
    [
        (FRAME[["a", "b"]], False, [1e-6, 1e6]),
        (FRAME, False, 1e6),
        (GAPPED, True, [1e-6, 1e6, 1, 1]),
    ],
)
def test_extreme_units_change_only_the_units(frame, noise, units):
    units = np.broadcast_to(units, frame.shape[1])
    plain, moved = (
        sample(ppl.ica(table, 2, noise=noise), draws=2000)
        for table in (frame, (frame + 1e7) * units)
    )
    assert plain.attrs["options"] == moved.attrs["options"]
    plain, moved = draws_of(plain), draws_of(moved)
    for found, name in (
        (moved["mixing"] / units[:, None], "mixing"),
        (moved["intercept"] / units - 1e7, "intercept"),
    ):
        np.testing.assert_allclose(found.mean(axis=0), plain[name].mean(axis=0), atol=0.015)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (GAPPED, {}, "'a'.*missing cells.*noise=True"),
        (FRAME, {"n_components": 5}, "at most the number of columns, 4"),
        (FRAME, {"n_components": 0}, "n_components"),
        (FRAME, {"source": "cauchy"}, "`source`.*'auto'.*'sech'"),
        (FRAME, {"source": ["sech"]}, "each of the 4 sources, but it has 1"),
        (FRAME, {"source": None}, "`source`"),
        (FRAME, {"noise": 0.1}, "True or False"),
        (FRAME, {"explicit_latents": True}, "noise=True"),
        (FRAME, {"priors": {"unmixing": None}}, "'unmixing'.*'mixing'"),
        (FRAME[:5], {}, "Too few rows"),
        (
            FRAME.assign(e=FRAME["a"] - FRAME["c"]),
            {"n_components": 5},
            "'a', 'c', 'e' are collinear.*n_components=4",
        ),
        (FRAME.assign(e=1.0), {}, "'e' is constant"),
        (FRAME.assign(e=np.nan), {"noise": True}, "'e' is wholly missing"),
        (FRAME.assign(e=np.inf), {}, "'e'.*infinite"),
        (FRAME.assign(e="text"), {}, "'e'"),
        (np.ones((4, 1001)), {}, "at most 1,000 columns.*transposing"),
        (np.random.default_rng(0).normal(size=(50, 41)), {"noise": True}, "at most 40 sources"),
    ],
)
def test_bad_input_is_refused(frame, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppl.ica(frame, **options)
