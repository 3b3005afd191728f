"""Mixtures of levels, counts and heavy tails, with covariates, on streams and Dask."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special

import pplatent as ppl
from tests.families.mixture.survey import KINDS, labelled, survey
from tests.harness.agreement import assert_agree
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

SIZE = 12_000
GIVEN = {"n_components": 2, "likelihood": KINDS | {"x": "student_t"}, "covariates": ["age"]}


@pytest.fixture(scope="module")
def rows():
    truth, table = survey(SIZE)
    frame = labelled(table).assign(age=truth.ages, x=np.random.default_rng(1).standard_t(4, SIZE))
    return frame.astype({"colour": "str"})


@pytest.fixture(scope="module")
def whole(rows):
    return fit(ppl.mixture(rows, **GIVEN))


def chunked(rows, size=1500):
    return [rows.iloc[at : at + size] for at in range(0, len(rows), size)]


def assert_close(result, whole, tolerance):
    for name, theirs in draws_of(whole).items():
        np.testing.assert_allclose(
            draws_of(result)[name].mean(axis=0), theirs[0], tolerance, tolerance
        )


def test_dask_gives_the_fit_and_the_answers_of_the_rows_in_memory(rows, whole):
    result = fit(ppl.mixture(dd.from_pandas(rows, 4), **GIVEN))
    assert abs(result["fit"]["log_likelihood"] - whole["fit"]["log_likelihood"]) < 1e-3
    assert_close(result, whole, 2e-3)
    lazy, exact = ppl.impute(result, **QUIET), ppl.impute(result, rows, **QUIET)
    np.testing.assert_allclose(lazy["mean"], exact["mean"])
    np.testing.assert_array_equal(lazy["most_likely"], exact["most_likely"])


def test_gibbs_over_partitions_agrees_with_nuts(rows):
    rows = rows[["visits", "spend", "age"]].iloc[:9000].round({"age": 6})
    given = GIVEN | {"likelihood": KINDS}
    model = ppl.mixture(dd.from_pandas(rows, 2), **given)
    ours = sample(model, ppl.Gibbs(overrelax=0.6), draws=900, tune=20, chains=1)
    assert "partitions" in ours.attrs["sampler"]
    assert_agree(ours, sample(ppl.mixture(rows, **given), "nuts", draws=400, tune=300, chains=2))


def test_a_stream_that_is_read_again_reaches_the_maximum_in_any_order(rows, whole):
    ordered = rows.sort_values(["colour", "age"])
    result = ppl.fit_stream(ppl.mixture, chunked(ordered), **GIVEN, **QUIET)
    assert abs(result["fit"]["log_likelihood"] - whole["fit"]["log_likelihood"]) < 0.05


@pytest.mark.parametrize("method", ["em", "vb"])
def test_one_pass_comes_close_and_can_be_resumed(rows, whole, method, tmp_path):
    first = ppl.fit_stream(ppl.mixture, iter(chunked(rows[:10_500])), method, **GIVEN, **UNCHECKED)
    result = ppl.fit_stream(
        ppl.mixture, [rows[10_500:]], method, reopened(first, tmp_path), **UNCHECKED
    )
    assert result["data_summary"]["n_rows"] == SIZE
    loss = whole["fit"]["log_likelihood"] - ppl.log_density(result, rows, **QUIET).sum()
    assert loss < 1
    assert ppl.profiles(result).shape == (7, 6) and ppl.odds_ratios(result)["odds_ratio"].item() > 2


def test_latent_classes_condense_and_so_take_every_sampler():
    rng = np.random.default_rng(0)
    chances = np.array([[0.8] * 5, [0.2] * 5])[rng.integers(2, size=30_000)]
    frame = pd.DataFrame(np.where(rng.random(chances.shape) < chances, "yes", "no")).add_prefix("q")
    model, plain = ppl.mixture(dd.from_pandas(frame, 3), 2), ppl.mixture(frame, 2)
    assert_agree(sample(model, "nuts"), sample(plain, "gibbs", thin=5))
    streamed = ppl.fit_stream(ppl.mixture, iter(chunked(frame)), n_components=2, **QUIET)
    np.testing.assert_allclose(
        *(own["fit"]["log_likelihood"] for own in (streamed, fit(plain))), 1e-6
    )


def test_a_level_that_comes_late_in_an_iterator_is_named(rows):
    late = rows.assign(colour=rows["colour"].mask(rows.index == SIZE - 1, "pink"))
    with pytest.raises(ValueError, match=r"'pink'.*Categorical"):
        ppl.fit_stream(ppl.mixture, iter(chunked(late)), **GIVEN, **QUIET)


@pytest.mark.parametrize("method", ["em", "map", "vb"])
def test_a_stream_gives_the_sizes_and_new_rows_of_its_covariates(method, tmp_path):
    penguins = ppl.datasets.penguins().dropna()[["species", "flipper_length_mm", "body_mass_g"]]
    given = {"n_components": 2, "covariates": "body_mass_g"}
    result = reopened(
        ppl.fit_stream(ppl.mixture, [penguins], method, **given, **UNCHECKED), tmp_path
    )
    gentoo = penguins["species"].eq("Gentoo").mean()
    assert ppl.profiles(result)[1, "mean"].iloc[0] == pytest.approx(gentoo, abs=0.01)
    drawn = ppl.simulate(result, 4000, **QUIET).sel(feature="species")
    assert (drawn == "Gentoo").mean().item() == pytest.approx(gentoo, abs=0.03)


def test_the_sizes_of_many_rows_are_averages_over_them_all(rows, whole):
    coefficients = draws_of(whole)["coefficients"][0]
    exact = special.softmax(np.c_[np.ones(SIZE), rows["age"]] @ coefficients.T, axis=1).mean(axis=0)
    np.testing.assert_allclose(ppl.profiles(whole).xs("mean", axis=1, level=1).iloc[0], exact)
