"""Columns that are collinear up to rounding give no source of their own."""

import numpy as np
import pytest

import pplatent as ppl
from benchmarks.separation import amari
from pplatent._data.reading import read_table
from pplatent._families.ica.rank import count_dimensions
from tests.families.ica import oracle
from tests.harness.running import UNCHECKED, draws_of, fit

NAMES = ["student_t", "bimodal", "laplace"]


def recording(names=NAMES, size=4):
    table, mixing = oracle.separable(2000, names, size)
    return 20 * table, 20 * mixing


def referenced(table):
    return table - table.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "stored",
    [
        referenced,
        lambda x: referenced(x).round(),
        lambda x: referenced(x).round(2),
        lambda x: referenced(x.round()).round(),
        lambda x: (referenced(x) / 0.1953).round() * 0.1953e-6,
        lambda x: (referenced(x) + 5000).astype(np.float32),
        lambda x: np.char.mod("%.4g", referenced(x)).astype(float),
    ],
    ids=["exact", "whole", "decimals", "twice", "gain", "single", "digits"],
)
def test_an_average_reference_costs_one_dimension_however_it_is_stored(stored):
    table = recording(["laplace"] * 12, 12)[0]
    assert count_dimensions(read_table(stored(table))) == 11


def test_weak_sources_and_counts_keep_their_dimensions():
    rng, (table, _) = np.random.default_rng(0), recording(size=3)
    faint = np.c_[table, table.sum(axis=1) + 1e-4 * rng.laplace(size=2000)]
    above_the_step = np.c_[table, table.sum(axis=1) + 2 * rng.laplace(size=2000)].round()
    for kept in (faint, above_the_step, rng.poisson(0.05, (2000, 4)), ppl.datasets.sounds()):
        assert count_dimensions(read_table(kept)) == 4


@pytest.mark.parametrize("noise", [False, True])
def test_the_default_leaves_the_rounding_error_out(noise):
    table, mixing = recording()
    result = fit(ppl.ica(referenced(table).round(1), noise=noise))
    assert amari(draws_of(result)["unmixing"][0], mixing - mixing.mean(axis=0)) < 0.05
    report = ppl.diagnose(result)
    assert report.ok and "the 4 columns span 3 dimensions" in " ".join(report.notes)


def test_a_source_too_many_is_named_and_not_called_well_separated():
    result = fit(ppl.ica(referenced(recording()[0]).round(1), 4), **UNCHECKED)
    report = ppl.diagnose(result, warn=False)
    assert np.linalg.norm(draws_of(result)["mixing"][0], axis=0).argmin() == 3
    assert "Source 3 is only that error. Use n_components=3." in " ".join(report.problems)
    assert "Sources 0, 1, 2 are well separated" in " ".join(report.notes)
