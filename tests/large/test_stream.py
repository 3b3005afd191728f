"""`fit_stream` against `fit` on the same rows."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._families.factor.summed import FactorSums
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._fit.online import Online
from pplatent._targets.reading import read_model
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample
from tests.large.cases import MODELS, assert_same_parameters, clusters, factors, height, partitioned

pytestmark = pytest.mark.filterwarnings("error::pplatent.DiagnosticWarning")


def stream(factory, chunks, method="em", **options):
    return ppl.fit_stream(factory, chunks, method, **QUIET | options)


def chunked(rows, size=2000):
    return (rows[at : at + size] for at in range(0, len(rows), size))


def assert_nearly_best(result, rows, best):
    """Sampling error alone costs the maximum half a nat for each parameter."""
    reached = ppl.log_density(result, rows).sum().item()
    assert height(best) - reached < 0.15 * height(best, "n_parameters")
    assert reached - 0.01 * len(rows) < height(result) <= reached + 1e-6


@pytest.mark.parametrize("name", MODELS)
def test_one_pass_comes_close_to_the_maximum(name):
    factory, make, options = MODELS[name]
    rows = make(30_000, gaps=0.3)
    result = stream(factory, chunked(rows), **options)
    assert result.attrs["sampler"] == "online EM" and "observed_data" not in result.children
    assert "seen once" in ppl.diagnose(result).notes[0]
    assert_nearly_best(result, rows, fit(factory(rows, **options)))


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        (Online.absorb, "self.total.plus(new, moved)", "self._recent"),
        (Online.absorb, "self._position = found[0]", "pass"),
    ],
)
def test_steps_and_averaging_are_both_needed(function, old, new):
    rows = clusters(200_000, distance=2.5)
    best = fit(ppl.gaussian_mixture(rows, 3))
    assert_nearly_best(stream(ppl.gaussian_mixture, chunked(rows), n_components=3), rows, best)
    with planted(function, old, new):
        assert_nearly_best(stream(ppl.gaussian_mixture, chunked(rows), n_components=3), rows, best)


def assert_moved_statistics_bound_the_likelihood(name, variational):
    """Neal and Hinton's bound touches the objective, so the gap between them is of second order."""
    factory, make, options = MODELS[name]
    rows = make(300, gaps=0.2)
    family = read_model(factory(partitioned(rows), **options)).family
    plain = read_model(model := factory(rows, **options)).family
    toward = plain.layout.join(draws_of(fit(model, n_init=4)), (1,))[0]
    point = plain.layout.join(draws_of(sample(model, "gibbs", draws=1, tune=1, chains=1)), (1,))[0]
    approximation = plain.approximation()
    around = approximation.around if variational else np.asarray
    exact = approximation.expect if variational else plain.log_likelihood
    family = type(family)(type(family.table)(_uncondensed(family)), family.options, plain.prior)
    held = family.holding(family.hold(plain.table, around(point), variational)[1])
    sums = held.sums_of(held, held.in_memory.approximation(held) if variational else None)
    steps = [around(point + step * (toward - point)) for step in (0, 0.002, 0.004)]
    gaps = [exact(step) - held.expect_into(sums, variational, step) for step in steps]
    assert abs(gaps[0]) < 1e-7 < gaps[1] and gaps[2] == pytest.approx(4 * gaps[1], rel=0.05)


def _uncondensed(family):
    return type(family.table.digest)(**vars(family.table.digest) | {"condensed": None})


@pytest.mark.parametrize("variational", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_moved_statistics_bound_the_likelihood(name, variational):
    assert_moved_statistics_bound_the_likelihood(name, variational)


def test_the_bound_notices_statistics_that_are_moved_wrongly():
    with planted(GaussianEmission.recentre, "cross + cross.mT", "cross"):
        assert_moved_statistics_bound_the_likelihood("full", False)
    with planted(FactorSums.moved, "2 * cross.T", "cross.T"):
        assert_moved_statistics_bound_the_likelihood("ppca", False)


@pytest.mark.parametrize("name", ["full", "diag", "factor_analysis"])
def test_stochastic_vb_has_the_means_and_spread_of_batch_vb(name):
    factory, make, options = MODELS[name]
    rows = make(24_000, gaps=0.3)
    result = stream(factory, chunked(rows), "vb", **options)
    assert result.attrs["sampler"] == "stochastic variational Bayes" and result.attrs["approximate"]
    assert np.isnan(ppl.diagnose(result).pareto_k)
    best = ppl.fit(factory(rows, **options), "vb", log_likelihood=False, **UNCHECKED)
    ours = draws_of(result)
    for variable, theirs in draws_of(best).items():
        assert (abs(ours[variable].mean(0) - theirs.mean(0)) < 1.5 * theirs.std(0)).all()
        np.testing.assert_allclose(ours[variable].std(0), theirs.std(0), rtol=0.2)
    assert 0 < height(best, "elbo") - height(result, "elbo") < 0.01 * len(rows)


def test_a_sparse_prior_keeps_spare_components_empty():
    rows = clusters(20_000)
    result = stream(ppl.gaussian_mixture, chunked(rows), "vb", n_components=6, sparse=True)
    assert ppl.effective_components(result).idxmax() == 3


@pytest.mark.parametrize("name", ["ppca", "factor_analysis"])
def test_factors_with_few_patterns_are_exact_in_any_order(name):
    factory, _, options = MODELS[name]
    rows = factors(30_000)
    rows = rows[rows[:, 0].argsort()]
    rows[::7, 3] = rows[::5, 4] = np.nan
    result, best = stream(factory, chunked(rows), **options), fit(factory(rows, **options))
    assert height(result) == pytest.approx(height(best), abs=1e-4)
    assert_same_parameters(result, best, 1e-3)


def sorted_clusters(size=12_000):
    rng = np.random.default_rng(0)
    return np.vstack([rng.normal(centre, 1, (size, 2)) for centre in ([0, 0], [6, 0], [3, 6])])


@pytest.mark.parametrize("method", ["em", "map", "vb"])
def test_sorted_rows_that_can_be_read_again_get_the_answer_in_memory(method):
    rows = sorted_clusters()
    result = stream(ppl.gaussian_mixture, lambda: chunked(rows), method, n_components=3)
    best = fit(ppl.gaussian_mixture(rows, 3), method, log_likelihood=False)
    assert height(result, "converged") and not ppl.diagnose(result).problems
    assert height(result) == pytest.approx(height(best), abs=1e-2)


@pytest.mark.parametrize("resumed", [False, True])
def test_sorted_rows_that_are_seen_once_get_the_answer_of_their_sample(resumed):
    rows, options = sorted_clusters(), {"n_components": 3}
    if resumed:
        options["resume"] = stream(
            ppl.gaussian_mixture, chunked(rows[:12_000]), **options | UNCHECKED
        )
    with pytest.warns(ppl.DiagnosticWarning, match="in some order"):
        result = stream(ppl.gaussian_mixture, chunked(rows[12_000 * resumed :]), **options)
    assert "fitted to a sample of 8,192" in " ".join(ppl.diagnose(result, warn=False).notes)
    np.testing.assert_allclose(
        result["posterior"]["weights"], 1 / 3, atol=4 * np.sqrt(2 / 9 / 8192)
    )


def test_rows_sorted_by_a_column_of_two_values():
    rows = factors(24_000, n_columns=6)
    rows = rows[rows[:, 0].argsort()]
    rows[:, 0] = np.arange(len(rows)) >= 18_000
    result = stream(ppl.factor_analysis, chunked(rows), n_components=2)
    assert height(result) == pytest.approx(height(fit(ppl.factor_analysis(rows, 2))), abs=1e-3)
    with pytest.raises(ValueError, match="Column 0 is constant"):
        stream(ppl.gaussian_mixture, chunked(rows[:18_000]), n_components=2)


@pytest.mark.parametrize("later", [[], [clusters(12_000, seed=1)]])
def test_chunks_that_change_between_readings_keep_their_first_pass(later):
    rows = clusters(12_000)
    readings = iter([list(chunked(rows)), later] * 2)
    result = stream(ppl.gaussian_mixture, lambda: next(readings), n_components=3)
    assert "Only the first pass" in ppl.diagnose(result).notes[0]
    assert_nearly_best(result, rows, fit(ppl.gaussian_mixture(rows, 3)))
    with pytest.raises(ValueError, match="the same rows every time"):
        stream(ppl.gaussian_mixture, lambda: next(readings), n_components=3, max_passes=5)


@pytest.mark.parametrize("most", [1, 2, 4])
def test_chunks_are_read_no_more_often_than_allowed(most):
    class Source:
        readings = 0

        def __iter__(self):
            self.readings += 1
            return chunked(clusters(12_000, distance=2))

    options = {"n_components": 3, "max_passes": most, "tol": 0} | UNCHECKED
    result = stream(ppl.gaussian_mixture, source := Source(), "vb", **options)
    assert source.readings == most
    assert result.attrs["stop_reason"] == ("converged" if most == 1 else "max_passes")


def test_a_short_stream_is_fitted_whole_from_any_source(tmp_path):
    frame = ppl.datasets.faithful()
    best = fit(ppl.gaussian_mixture(frame, 2))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "rows.npy", frame)
    sources = [
        pd.read_csv(tmp_path / "rows.csv", chunksize=1),
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        frame,
        [frame[:100], frame[:0], frame.iloc[100:, ::-1]],
        partitioned(frame.to_numpy()),
    ]
    for chunks in sources:
        assert_same_parameters(stream(ppl.gaussian_mixture, chunks, n_components=2), best, 1e-3)


def test_default_priors_are_scaled_to_all_rows():
    rows = clusters(900)
    rows[:300, 0] = 1000
    priors = {"weights": pm.Dirichlet.dist(np.full(3, 5.0))}
    result = stream(
        ppl.gaussian_mixture, chunked(rows, 300), n_components=3, priors=priors, **UNCHECKED
    )
    whole = fit(ppl.gaussian_mixture(rows, 3, priors=priors), **UNCHECKED)
    xr.testing.assert_allclose(result["priors"].to_dataset(), whole["priors"].to_dataset())


def test_a_column_of_weights_counts_rows():
    frame = pd.DataFrame(clusters(20_000)).assign(n=np.arange(20_000) % 3)
    result = stream(ppl.gaussian_mixture, chunked(frame), n_components=3, row_weights="n")
    repeated = frame.loc[frame.index.repeat(frame["n"])].drop(columns="n")
    assert_nearly_best(result, repeated, fit(ppl.gaussian_mixture(repeated, 3)))


def test_the_batch_size_sets_the_number_of_steps():
    result = stream(
        ppl.gaussian_mixture, chunked(clusters(9100), 9000), n_components=3, batch_size=1
    )
    assert result["fit"].sizes["iteration"] == 101


def test_memory_does_not_grow_with_the_stream():
    def peak(n_chunks):
        tracemalloc.start()
        chunks = (clusters(50_000, seed=seed) for seed in range(n_chunks))
        stream(ppl.gaussian_mixture, chunks, n_components=3, batch_size=20_000)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    stream(ppl.gaussian_mixture, [clusters(9000)], n_components=3)
    # The longer stream has 36 MB more; the garbage collector's timing moves a peak by a few.
    assert peak(33) - peak(3) < 6e6


EARLIER = {
    "stream": lambda factory, rows, options: stream(factory, chunked(rows), **options),
    "memory": lambda factory, rows, options: fit(factory(rows, **options)),
    "dask": lambda factory, rows, options: fit(factory(partitioned(rows), **options)),
}


@pytest.mark.parametrize("earlier", EARLIER)
@pytest.mark.parametrize(("name", "gaps"), [("full", 0.1), ("ppca", 0.3), ("factor_analysis", 0)])
def test_a_saved_fit_goes_on_with_new_rows(name, gaps, earlier, tmp_path):
    factory, make, options = MODELS[name]
    rows = make(24_000, gaps)
    saved = reopened(EARLIER[earlier](factory, rows[:12_000], options), tmp_path)
    before = saved.copy(deep=True)
    result = stream(factory, chunked(rows[12_000:]), resume=saved)
    assert_nearly_best(result, rows, fit(factory(rows, **options)))
    assert result["data_summary"]["n_rows"] == len(rows)
    xr.testing.assert_equal(result["priors"].to_dataset(), saved["priors"].to_dataset())
    xr.testing.assert_identical(saved, before)


@pytest.mark.parametrize("name", ["full", "diag", "factor_analysis", "condensed"])
def test_streams_saved_in_format_1_go_on(name):
    factory, make, options = MODELS.get(name, MODELS["ppca"])
    rows = make(10_000, 0.3 * (name != "condensed"))
    with xr.open_datatree(Path(__file__).parents[1] / "data" / "streams_format_1.nc") as tree:
        saved = xr.DataTree.from_dict(tree[name].to_dict(relative=True))
        assert ppl.diagnose(saved).ok
        result = stream(factory, [rows[9000:]], resume=saved)
    assert_nearly_best(result, rows, fit(factory(rows, **options)))


def test_resuming_keeps_the_model():
    rows = clusters(300)
    options = {"n_components": 3, "covariance_type": "diag"}
    saved = stream(ppl.gaussian_mixture, [rows], **options)
    for chunks in [], [rows[:1]]:
        again = stream(ppl.gaussian_mixture, chunks, resume=saved, max_passes=3, tol=1, **options)
        assert_same_parameters(again, saved, 0.1)
    with pytest.raises(ValueError, match="fitted with n_components=3"):
        stream(ppl.gaussian_mixture, [rows], resume=saved, n_components=2)
    with pytest.raises(ValueError, match="a fit of `gaussian_mixture`, not of `ppca`"):
        stream(ppl.ppca, [rows], resume=saved, n_components=2)
    with pytest.raises(ValueError, match="another prior of 'means'"):
        stream(ppl.gaussian_mixture, [rows], resume=saved, priors={"means": pm.Normal.dist()})
    with pytest.raises(ValueError, match=r"Chunk 0 .*has 2 columns"):
        stream(ppl.gaussian_mixture, [rows[:, :2]], resume=saved)


FRAME = pd.DataFrame(clusters(100), columns=list("abc"))


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([FRAME, FRAME, FRAME.assign(b="n/a")], {}, r"Chunk 2 .*Column 'b' holds text"),
        ([FRAME, FRAME.assign(c=np.inf)], {}, r"Chunk 1 .*Column 'c' has infinite"),
        ([FRAME, FRAME.drop(columns="a")], {}, r"Chunk 1 .*lacks the fitted columns 'a'"),
        ([FRAME, FRAME.assign(d=1)], {}, r"Chunk 1 .*'d', where the first had"),
        ([FRAME, None], {}, r"Chunk 1 .*not NoneType"),
        ([FRAME.assign(a=1)], {}, "first 100 rows: Column 'a' is constant"),
        (iter(FRAME.to_numpy()), {}, "one row or one column"),
        ([], {}, "`chunks` is empty"),
        ("rows.csv", {}, "chunksize"),
        (iter([FRAME]), {"max_passes": 2}, "only once"),
        ([FRAME], {"row_weights": "n"}, "no column 'n'"),
        ([FRAME], {"decay": 0.2}, "`decay`"),
        ([FRAME], {"explicit_latents": True}, "needs the rows in memory"),
        ([FRAME], {"method": "map", "priors": {"means": pm.Cauchy.dist(0, 1)}}, "not conjugate"),
    ],
)
def test_bad_input_is_named(chunks, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stream(ppl.gaussian_mixture, chunks, n_components=2, **options)


def test_other_families_are_refused():
    with pytest.raises(ValueError, match="For any other, use `fit`"):
        stream(ppl.dynamic_factor, [FRAME], n_components=1)
