"""What is said of the ties that a density collapses onto."""

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from tests.harness.running import UNCHECKED, fit
from tests.tables.test_wild import TESTS, spoiled


def test_a_collapse_is_blamed_on_the_column_where_it_happens():
    rng = np.random.default_rng(0)
    income = rng.normal(50, 10, 400)
    balance = np.maximum(40 * income - 1750 + rng.normal(0, 50, 400), 0).round()
    table = pd.DataFrame({"age": rng.integers(20, 60, 400), "income": income, "balance": balance})
    with pytest.raises(ValueError, match="starts collapsed") as caught:
        fit(ppl.gaussian_mixture(table, 2), n_init=1)
    assert f"'balance' holds exactly 0 in {(balance == 0).sum()} rows" in str(caught.value)
    assert "'age'" not in str(caught.value) and "dequantize" not in str(caught.value)


def test_a_binary_column_is_not_sent_to_dequantize():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"height": rng.normal(size=300), "smoker": rng.integers(2, size=300)})
    table["height"] += 3 * table["smoker"]
    with pytest.raises(ValueError, match="starts collapsed") as caught:
        fit(ppl.gaussian_mixture(table, 2), n_init=1)
    result = fit(ppl.gaussian_mixture(table, 2), "map", **UNCHECKED)
    (finding,) = (
        text for text in ppl.diagnose(result, warn=False).problems if "collapsing" in text
    )
    for text in (str(caught.value), finding):
        assert "'smoker' has only two values" in text and "dequantize" not in text


def test_a_wild_cell_is_named_where_there_is_no_result_to_diagnose():
    with pytest.raises(ValueError, match=r"starts collapsed.*Row 5 of column 'x4'"):
        fit(ppl.gaussian_mixture(spoiled(TESTS, 5, "x4", 1e6), 2), n_init=1)
    with pytest.warns(ppl.DiagnosticWarning, match="Row 5 of column 'x4'"):
        ppl.kmeans(TESTS, 2, random_seed=0, progressbar=False)
