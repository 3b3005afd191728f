"""Reordering, transposing, joining or saving a result never changes an answer."""

import io
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pplatent as ppl
from tests.harness.running import QUIET, UNCHECKED, reopened, sample
from tests.large import cases

pytestmark = pytest.mark.filterwarnings("ignore:In a future version of xarray")
SERIES = ["state_space", "structural", "dynamic_factor"]
SAMPLED = ["mixture", "ppca", "factor_analysis", "ica", "noisy_ica", *SERIES]
SEEDS = st.integers(0, 2**32 - 1)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, phases=[Phase.generate])


@cache
def saved(name):
    return xr.load_datatree(Path(__file__).parents[1] / "data" / f"{name}_format_1.nc")


@cache
def fresh(name):
    """The saved result in today's format."""
    return ppl.align(ppl.model_from(saved(name)), saved(name), **UNCHECKED)


def shuffled(result, seed, together=False, spare=()):
    """Every group with its labels and dimensions in a random order: its own, or one for all.

    Labels that repeat can only be reordered in all groups together.
    """
    rng, orders, edited = np.random.default_rng(seed), {}, result.copy()
    for name, node in result.children.items():
        group = node.to_dataset()
        for dim, index in group.indexes.items():
            if dim not in spare and (together or index.is_unique or dim != "time"):
                order = rng.permutation(len(index))
                shared = orders.setdefault((dim, len(index)), order)
                group = group.isel({dim: shared if together else order})
        edited[name] = group.transpose(*map(str, rng.permutation(list(group.dims))))
    return edited


def answers(result):
    found = {
        "density": ppl.log_density(result, progressbar=False).to_dataset(),
        "latents": ppl.latents(result, progressbar=False),
        "imputed": ppl.impute(result, progressbar=False),
    }
    if "time" in found["latents"].dims:
        future = np.ones(2) if result.attrs["family"] == "structural" else None
        found["forecast"] = ppl.forecast(result, 2, future, progressbar=False)
        found["filter"] = xr.Dataset({"mean": ("state", ppl.KalmanFilter.from_result(result).mean)})
    return found


def assert_same(found, expected, tolerance=1e-9):
    """Rows and columns may come in the order that the result now has."""
    for name, answer in expected.items():
        labels = {dim: answer.indexes[dim] for dim in ("obs", "feature") if dim in answer.dims}
        xr.testing.assert_allclose(found[name].sel(labels), answer, tolerance, tolerance)


@pytest.mark.parametrize("name", SAMPLED)
@examples(4)
@given(seed=SEEDS, together=st.booleans())
def test_queries_read_by_name_and_label(name, seed, together):
    result = fresh(name)
    spare = ["time"] * (name == "state_space" and not together)
    assert_same(answers(shuffled(result, seed, together, spare)), answers(result))


@pytest.mark.parametrize("name", SAMPLED)
@examples(2)
@given(seed=SEEDS)
def test_so_they_do_in_format_1(name, seed):
    """Its columns follow `observed_data`, and the filter rounds differently in another order."""
    spare = ["time"] * (name == "state_space")
    assert_same(answers(shuffled(saved(name), seed, spare=spare)), answers(saved(name)), 1e-5)


def test_series_of_format_1_that_were_mixed_up_are_refused():
    mixed = saved("state_space").isel(time=slice(None, None, -1))
    with pytest.raises(ValueError, match="reordered along `time`"):
        ppl.latents(mixed)


def test_a_neural_result_keeps_its_levels_and_its_encoder():
    result = fresh("neural_latent")
    edited = shuffled(result, 0, together=True, spare=["obs"])
    xr.testing.assert_equal(*(ppl.latents(each, progressbar=False) for each in (edited, result)))


@pytest.mark.parametrize("name", SAMPLED)
def test_diagnose_unalign_model_from_and_align_read_by_label(name, tmp_path):
    result = fresh(name)
    edited = reopened(shuffled(result, 1, together=True, spare=["obs"]), tmp_path)
    assert repr(ppl.diagnose(edited, warn=False)) == repr(ppl.diagnose(result, warn=False))
    if "alignment" in result.children:
        xr.testing.assert_allclose(*(ppl.unalign(each)["posterior"] for each in (edited, result)))
    again = ppl.align(ppl.model_from(edited), edited, **UNCHECKED)
    for group in "posterior", "priors", "observed_data", "constant_data", "sample_stats":
        xr.testing.assert_allclose(again[group], result[group], 1e-7, 1e-7)


@pytest.mark.parametrize("name", ["mixture", "factor_analysis"])
def test_a_reference_is_read_by_label(name):
    result = fresh(name)
    reference = result.isel(component=[1, 0]).drop_nodes("order")
    renumbered = xr.DataTree.from_dict(
        {"posterior": reference["posterior"].to_dataset().assign_coords(component=[0, 1])}
    )
    model = ppl.model_from(result)
    plain, edited, swapped = (
        ppl.align(model, result, each, **UNCHECKED)["posterior"]
        for each in (result, shuffled(reference, 2), renumbered)
    )
    xr.testing.assert_allclose(edited, plain)
    key = "means" if name == "mixture" else "loadings"
    np.testing.assert_allclose(swapped[key].isel(component=[1, 0]), plain[key], atol=1e-8)


def test_the_rows_of_explicit_latents_are_matched_by_label():
    table = pd.DataFrame(cases.clusters(30)).sample(frac=1, random_state=0)
    model = ppl.gaussian_mixture(table, 3, explicit_latents=True)
    result = sample(model, draws=5, tune=5)
    again = ppl.align(model, shuffled(result, 0), **UNCHECKED)
    xr.testing.assert_equal(again["posterior"], result["posterior"])


def test_fixed_parameters_are_read_by_label():
    result = fresh("mixture").copy()
    result["posterior"] = result["posterior"].to_dataset().drop_vars("weights")
    result["constant_data/weights"] = xr.DataArray([0.2, 0.8], {"component": [0, 1]})
    edited = result.sel(component=[1, 0])
    assert_same(answers(edited), answers(result))
    np.testing.assert_array_equal(ppl.model_from(edited)["weights"].eval(), [0.2, 0.8])


@pytest.mark.parametrize(
    ("name", "plot"),
    [
        ("factor_analysis", ppl.plots.loadings_heatmap),
        ("factor_analysis", ppl.plots.loadings),
        ("ica", ppl.plots.mixing),
    ],
)
def test_plots_read_by_label(name, plot):
    def pixels(result):
        figure = np.ravel(plot(result))[0].get_figure(root=True)
        figure.savefig(image := io.BytesIO(), format="rgba", dpi=40)
        plt.close(figure)
        return image.getvalue()

    assert pixels(shuffled(fresh(name), 3)) == pixels(fresh(name))


def test_the_factor_table_reads_by_label():
    result = fresh("factor_analysis")
    assert repr(ppl.factor_table(shuffled(result, 3))) == repr(ppl.factor_table(result))


@pytest.mark.parametrize(("name", "gaps"), [("full", 0.3), ("factor_analysis", 0.3), ("ppca", 0)])
def test_a_stream_is_resumed_by_label(name, gaps):
    factory, make, options = cases.MODELS[name]
    rows = make(3000, gaps)
    first = ppl.fit_stream(factory, [rows[:2500]], **QUIET, **options)
    plain, edited = (
        ppl.fit_stream(factory, [rows[2500:]], resume=each, **QUIET)
        for each in (first, shuffled(first, 0, together=True))
    )
    xr.testing.assert_allclose(edited["posterior"], plain["posterior"])


# Edits that lose something


def with_posterior(change):
    def edit(result):
        edited = result.copy()
        edited["posterior"] = change(result["posterior"].to_dataset())
        return edited

    return edit


@pytest.mark.parametrize("verb", [ppl.latents, ppl.diagnose, ppl.factor_table])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda result: result.sel(draw=slice(1000, None)), "no draws left.*'draw'"),
        (lambda result: result.isel(chain=[]), "no draws left.*'chain'"),
        (lambda result: result.sel(component=0), "no labels along 'component'"),
        (lambda result: result.isel(feature=slice(3)), "cut along `feature`"),
        (lambda result: result.sel(feature="a"), "cut along `feature`"),
        (lambda result: result.drop_nodes("observed_data"), "lost its group `observed_data`"),
        (with_posterior(lambda p: p.isel(component=[0, 0])), "cannot be matched"),
        (with_posterior(lambda p: p.assign_coords(component=["x", "y"])), "'x', 'y', cannot be"),
        (with_posterior(lambda p: p.rename(feature="item")), "has the dimension 'item'"),
        (with_posterior(lambda p: p.drop_vars("intercept")), "lost its draws of 'intercept'"),
        (with_posterior(lambda p: p.where(p["draw"] > 0)), "hold NaN"),
    ],
)
def test_an_edit_that_loses_something_is_refused(verb, edit, message):
    with pytest.raises(ValueError, match=message):
        verb(edit(fresh("factor_analysis")))


def test_a_posterior_that_was_cut_or_stacked_alone_keeps_its_draws():
    result = fresh("mixture")
    cut = with_posterior(lambda p: p.sel(draw=[7, 2]))(result)
    expected = ppl.unalign(result).sel(draw=[2, 7])
    xr.testing.assert_equal(ppl.unalign(cut)["posterior"], expected["posterior"])
    stacked = with_posterior(lambda p: p.stack(sample=["chain", "draw"]))(result)
    assert_same(answers(stacked), answers(result))


# Joined runs


@pytest.mark.parametrize("dim", ["chain", "draw"])
@pytest.mark.parametrize("name", SAMPLED)
def test_a_result_joined_to_itself_gives_its_own_answers(name, dim):
    joined = xr.concat([fresh(name)] * 2, dim)
    assert_same(answers(joined), answers(fresh(name)), 1e-6)
    assert ppl.unalign(joined)["posterior"].sizes[dim] == 2 * fresh(name)["posterior"].sizes[dim]


@pytest.fixture(scope="module")
def runs():
    model = ppl.gaussian_mixture(ppl.datasets.faithful(), 2)
    return model, [sample(model, draws=400, random_seed=seed) for seed in (1, 2)]


def test_two_runs_are_pooled(runs):
    model, (first, second) = runs
    fewer_modes = second.isel(mode=[])
    joined = xr.concat([fewer_modes, first], "chain")
    each = [ppl.latents(run, progressbar=False) for run in (first, second)]
    xr.testing.assert_allclose(ppl.latents(joined, progressbar=False), sum(each) / 2)
    assert ppl.diagnose(joined).ok
    assert ppl.log_likelihood(joined, progressbar=False)["log_likelihood"].sizes["chain"] == 4
    assert ppl.align(model, joined, **QUIET)["posterior"]["chain"].values.tolist() == [0, 1, 2, 3]


def test_runs_whose_components_differ_in_order_must_be_aligned_together(runs):
    model, (first, second) = runs
    backwards = with_posterior(lambda p: p.sel(component=[1, 0]).assign_coords(component=[0, 1]))
    second = ppl.align(model, second, backwards(first), log_likelihood=False, **UNCHECKED)
    joined = xr.concat([first, second], "chain")
    with pytest.raises(ValueError, match=r"joined runs disagree.*align\(model, result\)"):
        ppl.latents(joined)
    assert "joined runs disagree" in ppl.diagnose(joined, warn=False).problems[0]
    mended = ppl.latents(ppl.align(model, joined, **UNCHECKED), progressbar=False)
    xr.testing.assert_allclose(mended, ppl.latents(first, progressbar=False), atol=0.05)


def test_runs_on_other_data_cannot_be_joined(runs):
    other = sample(ppl.gaussian_mixture(ppl.datasets.faithful() * 2, 2), draws=400)
    with pytest.raises(ValueError, match="differ in 'x' of `observed_data`"):
        ppl.latents(xr.concat([runs[1][0], other], "chain"))
