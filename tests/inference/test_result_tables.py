"""The tables of `select` and `compare_samplers` are ordinary to their users, Parquet included."""

import io
import pickle

import pandas as pd
import pytest

import pplatent as ppl
from tests.families.mixture import oracle
from tests.harness.running import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")


def through_parquet(table):
    return pd.read_parquet(io.BytesIO(table.to_parquet()))


def with_an_option(data, n_components=2, option=None):
    return ppl.gaussian_mixture(data, n_components)


@pytest.mark.parametrize("verb", ["select", "compare_samplers"])
def test_a_table_goes_to_parquet_and_keeps_its_results(verb):
    rows = oracle.clusters()
    if verb == "select":
        table = ppl.select(ppl.gaussian_mixture, rows, [1, 2, 500], **QUIET)
    else:
        table = ppl.compare_samplers(ppl.gaussian_mixture(rows, 2), ["gibbs"], 50, 50, 2, **QUIET)
    table.attrs["note"] = "mine"
    for form in (table, table.iloc[:1], table.reset_index(), pickle.loads(pickle.dumps(table))):
        read = through_parquet(form)
        pd.testing.assert_frame_equal(read, form)
        assert read.attrs == {"note": "mine", "results": {}}
        assert dict(form.attrs["results"]).keys() == table.attrs["results"].keys()
        assert "posterior" in form.attrs["results"][table.index[0]]


@pytest.mark.parametrize("sizes", [None, [1, 2]])
def test_labels_of_mixed_types_are_written_as_text(sizes):
    table = ppl.select(with_an_option, oracle.clusters(), sizes, option=[None, 12], **QUIET)
    for form in (table, table.reset_index()):
        read = through_parquet(form).reset_index()
        assert read["option"].tolist() == [str(label) for label in table.reset_index()["option"]]
        assert read["bic"].tolist() == table["bic"].tolist()
    assert set(table.index.get_level_values("option")) == {"None", 12}
