"""Maximum likelihood and the posterior mode."""

import json
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._optimise.squarem import Optimiser
from pplatent._targets.target import Target
from tests.families.factor import oracle
from tests.harness.running import draws_of, fit

REFERENCE = json.loads((Path(__file__).parents[2] / "data" / "reference.json").read_text())
expects_problems = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")


def reference(name):
    entry = REFERENCE[name]
    table = getattr(ppl.datasets, Path(entry["data"]).stem)()[entry["columns"]]
    table = table if entry["missing_cells"] else table.dropna()
    assert len(table) == entry["n"]
    return entry, table


def point(result):
    return {name: values[0] for name, values in draws_of(result).items()}


def height(result):
    return result["fit"]["log_likelihood"].item()


def closed_form(table, count):
    """Tipping and Bishop's maximum: the noise variance, and the log-likelihood."""
    length, size = table.shape
    variances = np.linalg.svd(table - table.mean(axis=0), compute_uv=False) ** 2 / length
    noise = variances[count:].sum() / (size - count)
    volume = np.log(variances[:count]).sum() + (size - count) * np.log(noise)
    return noise, -length / 2 * (volume + size * np.log(2 * np.pi * np.e))


def profiled_maximum(table, count):
    """Joreskog's method: the loadings in closed form, and a bounded search over uniquenesses."""
    correlation, rng = np.corrcoef(table.T), np.random.default_rng(0)

    def loss(unique):
        values, vectors = np.linalg.eigh(correlation / np.sqrt(np.outer(unique, unique)))
        fitted = np.where(np.arange(len(values)) >= len(values) - count, np.maximum(values, 1), 1)
        value = np.log(unique).sum() + np.log(fitted).sum() + (values / fitted).sum()
        return value, vectors**2 @ (1 - values / fitted) / unique

    bounds, options = optimize.Bounds(1e-8, 1), {"ftol": 1e-15, "gtol": 1e-9}
    starts = rng.uniform(0.05, 1, (30, len(correlation)))
    runs = [optimize.minimize(loss, x, jac=True, bounds=bounds, options=options) for x in starts]
    best = min(runs, key=lambda run: run.fun)
    return best.x, -len(table) / 2 * (best.fun + np.log(2 * np.pi * table.var(axis=0)).sum())


@pytest.mark.parametrize("name", [name for name in REFERENCE if name.startswith("ppca_")])
def test_ppca_reaches_the_reference(name):
    entry, table = reference(name)
    result, axes = fit(ppl.ppca(table, entry["q"])), ppl.pca(table, entry["q"])
    found = point(result)
    assert height(result) == pytest.approx(entry["loglik"], abs=1e-6)
    np.testing.assert_allclose(found["intercept"], entry["mean"])
    np.testing.assert_allclose(found["noise_variance"], entry["noise_variance"])
    np.testing.assert_allclose(found["loadings"], entry["loadings"], atol=1e-7)
    np.testing.assert_allclose(axes.eigenvalues, entry["eigenvalues"])
    ratios = entry["explained_variance_ratio"][: entry["q"]]
    np.testing.assert_allclose(axes.explained_variance_ratio, ratios)


@pytest.mark.parametrize("name", [name for name in REFERENCE if name.startswith("fa_")])
def test_factor_analysis_reaches_the_reference(name):
    entry, table = reference(name)
    result = fit(ppl.factor_analysis(table, entry["q"]))
    found, sd = point(result), np.array(entry["sd"])[:, None]
    assert height(result) == pytest.approx(entry["loglik"], abs=1e-4)
    assert ppl.diagnose(result).ok and (np.diff(result["fit"]["objective"]) >= 0).all()
    size, count = found["loadings"].shape
    assert result["fit"]["n_parameters"] == size * (count + 2) - count * (count - 1) / 2
    np.testing.assert_allclose(found["intercept"], entry["mean"], 1e-5)
    np.testing.assert_allclose(found["noise_variance"], entry["noise_variance"], 5e-4)
    unique = ppl.factor_table(result).loadings["uniqueness", "mean"]
    np.testing.assert_allclose(unique, entry["uniquenesses"], 5e-4)

    plain = point(fit(ppl.factor_analysis(table, entry["q"], kaiser=False)))
    # Only PPCA rotates in the data's units, so its alignment serves for the raw form.
    raw = point(ppl.align(*as_ppca(table, result)))
    for key, loadings in {
        "std_kaiser": found["loadings"] / sd,
        "std": plain["loadings"] / sd,
        "raw": raw["loadings"],
    }.items():
        np.testing.assert_allclose(loadings, entry[f"loadings_varimax_{key}"], atol=3e-4)


def as_ppca(table, result):
    model = ppl.ppca(table, result["posterior"].sizes["component"], "varimax")
    carrier = ppl.unalign(fit(model))
    carrier["posterior/loadings"] = result["posterior"]["loadings"]
    return model, carrier


@pytest.mark.parametrize("shape", [(200, 6), (15, 60)], ids=["tall", "wide"])
def test_em_climbs_from_random_starts_to_the_closed_form(shape):
    table = oracle.rows(*shape)
    model, (noise, highest) = ppl.ppca(table, 2), closed_form(table, 2)
    assert height(fit(model)) == pytest.approx(highest, abs=1e-8)
    objective = Target(model).family.objective(Goal.LIKELIHOOD)
    for start in islice(objective.starts(np.random.default_rng(0)), 1, 6):
        climb = Optimiser(objective.ascent, start)
        climb.advance(500, 1e-11)
        assert climb.history[0] < highest - 1
        assert climb.value == pytest.approx(highest, abs=1e-7)
        assert climb.position[-1] == pytest.approx(noise, 1e-5)


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_no_plain_step_ever_falls(kind, goal):
    table = oracle.rows(missing=0.15)
    model = oracle.Factors(kind, np.isnan(table), symmetric=False).model(table)
    objective = Target(model).family.objective(goal)
    for position in islice(objective.starts(np.random.default_rng(0)), 4):
        heights = []
        for _ in range(40):
            heights.append(objective.ascent.step(position.copy(), position))
        assert np.diff(heights).min() > -1e-9 and heights[-1] > heights[0]


def test_weak_factors_take_few_iterations():
    table = oracle.rows(3000, loadings=0.3 * oracle.simple_structure(12, 3), noise=1)
    result = fit(ppl.factor_analysis(table, 3))
    assert height(result) == pytest.approx(profiled_maximum(table, 3)[1], abs=1e-5)
    assert result["fit"]["converged"] and result["fit"].sizes["iteration"] < 200


@expects_problems
@pytest.mark.parametrize(
    ("table", "count"),
    [
        (ppl.datasets.iris().drop(columns="species"), 1),
        (ppl.datasets.holzinger(), 4),
        (ppl.datasets.holzinger(), 5),
        (pd.DataFrame(oracle.rows(25, 8), columns=list("abcdefgh")), 3),
    ],
)
def test_a_heywood_case_reaches_the_boundary_and_is_named(table, count):
    unique, highest = profiled_maximum(table.to_numpy(), count)
    result = fit(ppl.factor_analysis(table, count))
    assert height(result) == pytest.approx(highest, abs=1e-3)
    (text,) = ppl.diagnose(result, warn=False).problems
    assert "Heywood" in text
    assert [name for name in table if repr(name) in text] == list(table.columns[unique < 1e-5])


def test_too_many_factors_are_reported():
    with pytest.warns(ppl.DiagnosticWarning, match="6 columns cannot identify 4.*components=3"):
        fit(ppl.factor_analysis(oracle.rows(), 4), "map")
    assert ppl.diagnose(fit(ppl.factor_analysis(oracle.rows(300, 6, 3), 3), "map")).ok


def test_spare_factors_are_noted():
    notes = [ppl.diagnose(fit(ppl.ppca(oracle.rows(300), k))).notes for k in (2, 4)]
    assert not notes[0] and "no more than noise" in notes[1][0]


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_a_fit_with_gaps_is_a_maximum_of_the_dense_density(kind, method):
    table = oracle.rows(missing=0.15)
    truth = oracle.Factors(kind, np.isnan(table), symmetric=False)
    result, rng = fit(truth.model(table), method), np.random.default_rng(0)
    found = draws_of(result)
    near = {n: v + 1e-4 * rng.standard_normal((50, *v.shape[1:])) for n, v in found.items()}
    top, around = (
        truth.log_likelihood(draws, table) + (method == "map") * truth.log_prior(draws)
        for draws in (found, near)
    )
    assert height(result) == pytest.approx(truth.log_likelihood(found, table)[0])
    assert result["fit"]["objective"][-1] == pytest.approx(top[0])
    assert (around < top).all()


@pytest.mark.parametrize("method", ["em", "map"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_weights_equal_repeated_rows(kind, method):
    table, counts = oracle.rows(120, missing=0.1), np.arange(120) % 4
    table[0] = 1e6  # of weight zero
    repeated = fit(oracle.build(kind, np.repeat(table, counts, axis=0), 2), method)
    for rows, weights in ((table, counts), (np.tile(table, (8, 1)), np.tile(counts / 8, 8))):
        weighted = fit(oracle.build(kind, rows, 2, row_weights=weights), method)
        assert height(weighted) == pytest.approx(height(repeated), abs=1e-3)
        for name, values in point(repeated).items():
            np.testing.assert_allclose(point(weighted)[name], values, atol=1e-4)


def test_wide_data_forms_no_square_of_the_columns():
    table = oracle.rows(20, 4000, missing=0.05)
    fit(ppl.ppca(table[:, :30], 2))
    tracemalloc.start()
    result = fit(ppl.ppca(table, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["fit"]["converged"] and peak < 4000**2 * 8 / 4


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_low_noise_is_recovered(noise):
    table = oracle.rows(noise=noise)
    found = point(fit(ppl.ppca(table, 2)))["noise_variance"]
    assert found == pytest.approx(closed_form(table, 2)[0], rel=1e-4, abs=0)
    gappy = point(fit(ppl.ppca(oracle.rows(noise=noise, missing=0.1), 2)))["noise_variance"]
    assert gappy == pytest.approx(found, rel=0.15, abs=0)


def test_data_without_noise_has_no_maximum():
    with pytest.raises(ValueError, match="lie exactly in that many dimensions"):
        fit(ppl.ppca(oracle.rows(noise=0), 2))


def test_an_update_that_breaks_down_does_not_spoil_later_starts():
    family = Target(ppl.factor_analysis(ppl.datasets.iris().iloc[:, :4], 1)).family
    objective = family.objective(Goal.UNCONSTRAINED)
    start = next(objective.starts(np.random.default_rng(0)))
    before = Optimiser(objective.ascent, start)
    objective.ascent.step.owner.regression.statistics.scores.coefficients[:] = np.nan
    after = Optimiser(objective.ascent, start)
    assert after.value == before.value and (after.following == before.following).all()
