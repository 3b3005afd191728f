import io

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from tests.harness.running import QUIET
from tests.plots.drawn import artist


@pytest.fixture(scope="module")
def table():
    options = {"covariance_type": ["full", "diag"], "criterion": "heldout", "folds": 2} | QUIET
    with pytest.warns(ppl.DiagnosticWarning, match="failed"):
        return ppl.select(ppl.gaussian_mixture, ppl.datasets.faithful(), [2, 1, 300], **options)


def curves(ax):
    return {line.get_label().strip(): line for line in ax.get_legend_handles_labels()[0]}


@pytest.mark.parametrize("change", [lambda t: t, lambda t: pd.read_csv(io.StringIO(t.to_csv()))])
def test_each_setting_has_a_line_with_its_errors(table, change):
    ax = ppl.plots.selection(change(table))
    for kind, bars in zip(["full", "diag"], ax.collections, strict=True):
        rows, line = table.xs(kind, level=1).sort_index(), curves(ax)[kind]
        np.testing.assert_allclose(line.get_xdata(), [1, 2, 300], atol=0.1)
        np.testing.assert_allclose(line.get_ydata(), rows["heldout"])
        assert np.ptp(bars.get_segments()[0][:, 1]) == pytest.approx(2 * rows["difference_se"][1])
    assert artist(ax, "best").get_ydata() == pytest.approx(table["heldout"].max())
    assert "Failed: 300, full; 300, diag." in artist(ax, "caption").get_text()


def test_joined_tables_doubts_and_odd_labels(table):
    bic = table.rename(columns={"heldout": "bic"}).xs("full", level=1).dropna()
    ax = ppl.plots.selection(pd.concat({"$a_$": bic, "_b": bic.assign(ok=False, bic=0.0)}))
    ax.figure.canvas.draw()
    assert list(curves(ax)) == ["$a_$", "_b"] and "lower" in ax.get_ylabel()
    assert artist(ax, "best").get_ydata() == bic["bic"].min()
    assert [len(line.get_xdata()) for line in ax.lines if line.get_gid() == "doubtful"] == [0, 2]
    ax = ppl.plots.selection(table.xs(2))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["diag", "full"]


def test_other_tables_are_refused(table):
    with pytest.raises(ValueError, match="a table from `select`"):
        ppl.plots.selection(ppl.datasets.faithful())
    with pytest.raises(ValueError, match="one at a time"):
        ppl.plots.selection(table.assign(bic=1.0))


def test_the_caption_repeats_a_note_on_the_best():
    edge = ppl.select(ppl.gaussian_mixture, ppl.datasets.faithful(), [1, 2], **QUIET)
    assert "widen the range" in artist(ppl.plots.selection(edge), "caption").get_text()
