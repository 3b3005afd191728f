import json
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.datasets
from scipy import special, stats

from pplatent import datasets

REFERENCE = json.loads((Path(__file__).parent / "data" / "reference.json").read_text())
SHAPES = {
    "bfi": (2800, 25),
    "births": (1461, 1),
    "seatbelts": (192, 2),
    "election": (1785, 13),
    "holzinger": (301, 9),
    "faithful": (272, 2),
    "earthquakes": (107, 1),
    "galaxies": (82, 1),
    "iris": (150, 5),
    "macro": (202, 6),
    "nile": (100, 1),
    "penguins": (344, 5),
    "sounds": (8000, 4),
}


@pytest.mark.parametrize("name", datasets.__all__)
def test_tables_are_whole_and_numeric(name):
    table = getattr(datasets, name)()
    assert table.shape == SHAPES[name]
    labels = ("species", "gore_", "bush_")
    assert list(table.select_dtypes("number")) == [c for c in table if not c.startswith(labels)]


@pytest.mark.parametrize("name", datasets.__all__)
def test_changing_a_table_does_not_change_the_next(name):
    load = getattr(datasets, name)
    table = load()
    original = table.copy(deep=True)
    table.iloc[0, 0] = np.nan
    pd.testing.assert_frame_equal(load(), original)


@pytest.mark.parametrize("name", datasets.__all__)
def test_credit_and_terms_travel_with_the_data(name):
    docstring = getattr(datasets, name).__doc__
    assert "Credit:" in docstring
    assert "Terms:" in docstring
    assert f"`{name}.csv`" in (resources.files(datasets) / "CREDITS.md").read_text("utf-8")


def test_penguins_keeps_its_species_and_its_two_empty_rows():
    table = datasets.penguins()
    species = table.pop("species")
    assert species.value_counts().to_dict() == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}
    assert table.isna().sum(axis=1).value_counts().to_dict() == {0: 342, 4: 2}


def test_the_series_are_statsmodels_own_with_their_dates():
    nile, source = datasets.nile(), statsmodels.datasets.nile.load_pandas().data
    np.testing.assert_array_equal(nile.reset_index(), source[["year", "volume"]])
    macro, source = datasets.macro(), statsmodels.datasets.macrodata.load_pandas().data
    np.testing.assert_allclose(macro, 100 * np.log(source[macro.columns]).diff()[1:], atol=1e-4)
    assert macro.index.equals(pd.date_range("1959-04-01", "2009-07-01", freq="QS"))


@pytest.mark.parametrize("case", [case for case in REFERENCE if case.startswith("gmm_")])
def test_values_reproduce_the_reference_likelihood(case):
    entry = REFERENCE[case]
    rows = getattr(datasets, Path(entry["data"]).stem)()[entry["columns"]].dropna()
    components = zip(entry["weights"], entry["means"], entry["covariances"], strict=True)
    joint = [np.log(w) + stats.multivariate_normal(m, c).logpdf(rows) for w, m, c in components]
    assert len(rows) == entry["n"]
    assert special.logsumexp(joint, axis=0).sum() == pytest.approx(entry["loglik"], abs=1e-5)
