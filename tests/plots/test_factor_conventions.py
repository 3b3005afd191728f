"""What every plot of a factor model promises."""

import io
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import pplatent as ppl
from tests.plots import drawn
from tests.plots.factored import caption, first, fitted, sampled, table
from tests.plots.test_conventions import pixels

NAMING_COLUMNS = ["loadings", "loadings_heatmap", "biplot", "residual_correlations"]
ALL = [*NAMING_COLUMNS, "scores", "scree"]


@pytest.mark.parametrize("name", ALL)
def test_a_reopened_result_gives_the_same_picture(name, tmp_path):
    plot, result = getattr(ppl.plots, name), sampled("factor_analysis", 2, "promax")
    result.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc") as reopened:
        np.testing.assert_array_equal(pixels(first(plot(reopened))), pixels(first(plot(result))))


@pytest.mark.parametrize("name", ALL)
def test_one_factor_is_drawn_on_the_given_axes_only(name):
    figure, (given, other) = plt.subplots(2)
    assert first(getattr(ppl.plots, name)(fitted(table(), 1), ax=given)) is given
    assert given.has_data() and not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("name", NAMING_COLUMNS)
def test_column_names_stay_text(name):
    columns = {"a": "$ in, $ out", "b": "_hidden", "c": r"$\frac$"}
    ax, page = (
        first(getattr(ppl.plots, name)(fitted(table().rename(columns=columns)))),
        io.StringIO(),
    )
    # A halo turns its text into paths.
    plt.setp(ax.texts, path_effects=[])
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(page, format="svg")
    assert all(f">{column}</text>" in page.getvalue() for column in columns.values())


@pytest.mark.parametrize("name", [*NAMING_COLUMNS, "scree"])
def test_a_wide_table_is_cut_and_needs_no_square_matrix(name):
    result = fitted(np.random.default_rng(0).normal(size=(30, 5000)), 2, "ppca")
    plot, options = getattr(ppl.plots, name), {"draws": 20} if name == "scree" else {}
    plot(sampled())  # loads the kernels
    tracemalloc.start()
    try:
        said, peak = caption(plot(result, **options)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "Showing the" in said and peak < 8 * 5000**2 / 5


@pytest.mark.parametrize("name", ALL)
def test_a_mixture_is_refused(name):
    with pytest.raises(ValueError, match="`factor_analysis` or `ppca`, not of `gaussian_mixture`"):
        getattr(ppl.plots, name)(drawn.sampled())
    assert not plt.get_fignums()


@pytest.mark.parametrize("name", ["clusters", "density"])
def test_the_mixtures_plots_refuse_a_factor_model(name):
    with pytest.raises(ValueError, match="`mixture`, not of `factor_analysis`"):
        getattr(ppl.plots, name)(sampled())
