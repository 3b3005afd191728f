"""Dask data gives what the same rows give in memory."""

import copy
import gc
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._data import partitions
from pplatent._families.factor.summed import _FactorConditional
from pplatent._model.summed import _Worker
from tests.harness.agreement import assert_agree
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, fit, reopened, sample
from tests.large.cases import MODELS, assert_same_parameters, clusters, factors, height, partitioned


@pytest.fixture
def never_condensed(monkeypatch):
    """Short tables then take the route of long ones with many missing patterns."""
    monkeypatch.setattr(partitions._Scan, "_condensing", lambda self, tables: self)


def counted(rows, count=4):
    """The rows as a Dask array, and the list of the partitions that have been read."""
    reads, parts = [], np.array_split(rows, count)

    def load(position):
        reads.append(position)
        return parts[position]

    blocks = [da.from_delayed(dask.delayed(load)(i), p.shape, float) for i, p in enumerate(parts)]
    return da.concatenate(blocks), reads


@pytest.mark.usefixtures("never_condensed")
@pytest.mark.parametrize("method", ["em", "map", "vb"])
@pytest.mark.parametrize("name", MODELS)
def test_fits_are_those_in_memory(name, method):
    factory, make, options = MODELS[name]
    rows = make(600, gaps=0.15)
    rows[:200, 1] = np.nan  # a partition that lacks a column
    given = {"draws": 30, "n_init": 4, "tol": 1e-13} | UNCHECKED
    ours = ppl.fit(factory(partitioned(rows), **options), method, **given)
    theirs = ppl.fit(factory(rows, **options), method, **given)
    assert "observed_data" not in ours.children
    xr.testing.assert_allclose(ours["priors"].to_dataset(), theirs["priors"].to_dataset())
    tops = [result["fit"]["objective"][-1].item() for result in (ours, theirs)]
    assert tops[0] == pytest.approx(tops[1], abs=1e-6)
    assert height(ours, "bic") == pytest.approx(height(theirs, "bic"), abs=1e-2)
    if method != "vb":
        assert_same_parameters(ours, theirs, 1e-3)
    else:
        ratios = [result["fit"]["log_ratio"] for result in (ours, theirs)]
        assert abs(ratios[0].mean() - ratios[1].mean()) < ratios[1].std()


@pytest.mark.parametrize(("gaps", "is_condensed"), [(0, True), (0.005, True), (0.3, False)])
def test_a_long_table_is_read_once_if_it_has_few_patterns(gaps, is_condensed):
    rows = factors(12_000, gaps)
    data, reads = counted(rows)
    model = ppl.factor_analysis(data, 2)
    assert sorted(reads) == [0, 1, 2, 3]
    ours, theirs = fit(model), fit(ppl.factor_analysis(rows, 2))
    assert (len(reads) == 4) == is_condensed
    assert height(ours) == pytest.approx(height(theirs), abs=1e-4)
    assert_same_parameters(ours, theirs, 1e-2)
    np.testing.assert_allclose(ours["data_summary"]["sd"], np.nanstd(rows, axis=0))
    for name, numbers in theirs["priors"].items():
        np.testing.assert_allclose(ours["priors"][name], numbers, rtol=0.05)


def test_a_small_far_cluster_in_one_partition_is_found():
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    rows[-20:] += 30
    weights = fit(ppl.gaussian_mixture(partitioned(rows), 2))["posterior"]["weights"]
    assert weights.min() == pytest.approx(1e-4)


def test_frames_with_weights_and_empty_partitions():
    frame = pd.DataFrame(clusters(500, 0.1), columns=list("abc")).astype({"b": "Float64"})
    frame["n"] = np.arange(500) % 3
    frame.loc[400:, "n"] = 0
    lazy, kept = dd.from_pandas(frame, npartitions=5), frame[frame.index >= 100]
    lazy = lazy.map_partitions(lambda part: part[part.index >= 100])
    ours = fit(ppl.gaussian_mixture(lazy[list("abc")], 3, row_weights=lazy["n"]))
    theirs = fit(ppl.gaussian_mixture(kept[list("abc")], 3, row_weights=kept["n"]))
    assert_same_parameters(ours, theirs, 1e-3)
    assert ppl.diagnose(ours).notes[-1] == ppl.diagnose(theirs).notes[-1]
    filled = ppl.impute(ours).compute()
    np.testing.assert_allclose(filled["mean"], ppl.impute(theirs)["mean"], atol=1e-3)
    np.testing.assert_array_equal(filled["obs"], kept.index)


def assert_gibbs_agrees(factory, rows, draws, **options):
    ours = sample(factory(partitioned(rows, 2), **options), draws=draws, tune=30, chains=8)
    assert ours.attrs["sampler"] == "compiled Gibbs, summed over partitions"
    model = factory(rows, **options)
    theirs = sample(model, "gibbs", draws=4000)
    for result in ours, theirs:
        posterior = result["posterior"].to_dataset().assign(lp=result["sample_stats"]["lp"])
        if "loadings" in posterior:  # sizes do not depend on how each run was aligned
            sizes = np.log(np.linalg.svdvals(posterior["loadings"].values))
            posterior["loadings"] = ("chain", "draw", "component"), sizes
        result["posterior"] = posterior
    assert_agree(ours, theirs)


def test_gibbs_on_a_mixture_agrees_with_that_in_memory():
    # Equal partitions, so that it would show if they shared their random numbers.
    rows = np.tile(clusters(150, 0.3, distance=8)[:, :2], (2, 1))
    assert_gibbs_agrees(ppl.gaussian_mixture, rows, 250, n_components=2)
    with planted(_Worker.totals, "[seeds[i], place]", "seeds[i]"):
        assert_gibbs_agrees(ppl.gaussian_mixture, rows, 250, n_components=2)


@pytest.mark.usefixtures("never_condensed")
def test_gibbs_on_factors_agrees_with_that_in_memory():
    rows = factors(30, 0.1, n_columns=6)
    priors = {"noise_variance": pm.InverseGamma.dist(5, 60)}  # keeps the chains quick
    assert_gibbs_agrees(ppl.factor_analysis, rows, 150, n_components=1, priors=priors)
    rows = factors(120, 0.1)  # both factors are clear: a doubtful one switches on and off rarely
    assert_gibbs_agrees(ppl.ppca, rows, 150, n_components=2, sparse=True)
    with planted(_FactorConditional.draw, "self._sweep._draw_noise(rng)", "pass"):
        assert_gibbs_agrees(ppl.ppca, rows, 150, n_components=2, sparse=True)


def test_chains_share_each_reading():
    data, reads = counted(clusters(400))
    model, counts = ppl.gaussian_mixture(data, 3), []
    for draws in 5, 15:
        reads.clear()
        result = sample(model, ppl.Gibbs(overrelax=True), draws=draws, tune=3, chains=4, thin=2)
        counts.append(len(reads))
    assert counts[1] - counts[0] == 10 * 2 * 4
    assert result["posterior"].sizes["draw"] == 15


def test_chains_over_partitions_go_on_too():
    rows = clusters(60, distance=3)[:, :1]
    model = ppl.gaussian_mixture(partitioned(rows), 2)
    result = sample(model, draws=250, tune=20, thin="auto", effort=0.1)
    assert result.attrs["thin"] > 1 and dict(result["sample_stats"].sizes)["draw"] == 250


def test_condensed_factors_get_every_sampler():
    rows = factors(300, n_columns=6)
    ours = sample(ppl.ppca(partitioned(rows), 2))
    assert_agree(ours, sample(ppl.ppca(rows, 2)))
    assert "log_likelihood" not in ours.children


@pytest.fixture(scope="module")
def fitted():
    rows = factors(300, 0.1, n_columns=6)
    data, reads = counted(rows)
    return rows, reads, fit(ppl.ppca(data, 2), "vb", draws=20, compute_convergence_checks=False)


@pytest.mark.parametrize("query", [ppl.latents, ppl.impute, ppl.reconstruct, ppl.log_density])
def test_queries_are_lazy(fitted, query):
    rows, reads, result = fitted
    reads.clear()
    answer, expected = query(result), query(result, rows).drop_vars("obs")
    assert dask.is_dask_collection(answer) and not reads
    xr.testing.assert_allclose(answer.isel(obs=slice(10)).compute(), expected.isel(obs=slice(10)))
    assert reads == [0]
    xr.testing.assert_allclose(answer.compute(), expected)
    xr.testing.assert_allclose(query(result, da.from_array(rows, (70, 4))).compute(), expected)


def test_a_result_from_memory_answers_for_a_dask_frame(penguins_result):
    result = penguins_result.isel(draw=slice(5))
    frame = ppl.datasets.penguins().iloc[:, ::-1]
    answer = ppl.latents(result, dd.from_pandas(frame, npartitions=3))["membership"]
    np.testing.assert_allclose(answer, ppl.latents(result)["membership"])
    with pytest.raises(ValueError, match="lacks the fitted columns"):
        ppl.latents(result, dd.from_pandas(frame.iloc[:, 1:3], npartitions=3))


@pytest.mark.parametrize(
    "derive", [lambda r: r, lambda r: r.isel(draw=[0]), copy.copy, copy.deepcopy]
)
def test_a_result_keeps_its_rows_whatever_else_is_dropped(derive):
    rows = clusters(300, seed=6)
    data = da.from_array(rows, (100, -1))
    kept = derive(fit(ppl.gaussian_mixture(data, 2), n_init=1, **UNCHECKED))
    fit(ppl.gaussian_mixture(data, 3), n_init=1, **UNCHECKED)
    top = fit(ppl.gaussian_mixture(data.blocks[:2], 2), n_init=1, **UNCHECKED)
    gc.collect()
    for result, own in [(kept, rows), (top, rows[:200])]:
        expected = ppl.latents(result, own)["membership"]
        np.testing.assert_allclose(ppl.latents(result)["membership"], expected)
    assert rows[:100].tobytes() not in pickle.dumps(kept)


def test_a_saved_result_works_without_its_rows(tmp_path):
    rows = clusters(300, seed=5)
    with pytest.warns(ppl.DiagnosticWarning, match="cannot identify"):
        result = fit(ppl.factor_analysis(partitioned(rows), 2))
    saved, report = reopened(result, tmp_path), ppl.diagnose(result, warn=False)
    expected = ppl.latents(result, rows)
    del result
    gc.collect()
    assert repr(ppl.diagnose(saved, warn=False)) == repr(report)
    xr.testing.assert_equal(ppl.latents(saved, rows), expected)
    assert ppl.simulate(saved, 4).shape == (4, 3)
    ppl.factor_table(saved), ppl.plots.loadings(saved)
    for needy in ppl.latents, ppl.impute, ppl.log_likelihood, ppl.model_from, ppl.plots.scree:
        with pytest.raises(ValueError, match="needs the rows in memory"):
            needy(saved)


@pytest.fixture(scope="module")
def model():
    return ppl.gaussian_mixture(partitioned(clusters(300)), 3)


def with_term(model):
    with copy.copy(model) as changed:
        pm.Potential("pull", -changed["means"].sum())
    return changed


ROWS = partitioned(clusters(60))
NEEDY = {
    "nuts": lambda model: ppl.sample(model, "nuts"),
    "langevin": lambda model: ppl.sample(model, "langevin"),
    "pm.sample": lambda model: pm.sample(model=model, **QUIET),
    "logp": lambda model: model.logp(),
    "prior predictive": lambda model: pm.sample_prior_predictive(model=model),
    "added term": lambda model: ppl.sample(with_term(model)),
    "a Gaussian q": lambda model: ppl.fit(with_term(model), "vb"),
    "fixed": lambda model: ppl.fit(pm.do(model, {"weights": np.ones(3) / 3}), "map"),
    "fractions": lambda _: ppl.sample(ppl.gaussian_mixture(ROWS, 2, row_weights=ROWS[:, 0])),
    "explicit": lambda _: ppl.ppca(ROWS, 1, explicit_latents=True),
    "ica": lambda _: ppl.ica(ROWS),
    "kmeans": lambda _: ppl.kmeans(ROWS, 2),
    "series": lambda _: ppl.dynamic_factor(ROWS, 1),
}


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("call", NEEDY)
def test_what_needs_the_rows_says_so(model, call):
    with pytest.raises((ValueError, TypeError), match="needs the rows in memory"):
        NEEDY[call](model)


def test_the_model_prints_and_survives_a_copy(model):
    assert "x ~ OutOfMemory(weights, means, covariances)" in model.str_repr()
    assert height(fit(copy.copy(model))) == height(fit(model))


def test_bad_data_is_named_by_partition_and_column():
    frame = pd.DataFrame(clusters(90), columns=list("abc"))
    frame.loc[70, "b"] = np.inf
    with pytest.raises(ValueError, match=r"Partition 2 .*Column 'b' has infinite .* row 70"):
        ppl.gaussian_mixture(dd.from_pandas(frame, npartitions=3), 2)
    lazy = dd.from_pandas(frame.assign(b=1.0), npartitions=3)
    with pytest.raises(ValueError, match="Column 'b' is constant"):
        ppl.factor_analysis(lazy, 1)
    with pytest.raises(ValueError, match="is empty"):
        ppl.ppca(lazy[lazy["a"] < 0], 1)
    with pytest.raises(TypeError, match="partitioned as the rows are"):
        ppl.ppca(lazy, 1, row_weights=np.ones(90))
