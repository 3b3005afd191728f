"""What the plots of regimes draw."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from tests.harness.running import QUIET, draws_of, fit, sample

LOUD = np.repeat([False, True, False], [20, 10, 30])
TABLE = pd.DataFrame(
    {"$level": 8 * LOUD + np.sin(np.arange(60.0) ** 2), "sky": ["clear", "grey", "wet"] * 20},
    pd.date_range("2020-01-01", periods=60),
)


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def drawn(ax, gid):
    return next(artist for artist in ax.get_children() if artist.get_gid() == gid)


@pytest.mark.parametrize("filtered", [False, True])
def test_the_shading_covers_the_steps_of_its_regime(filtered):
    panels = ppl.plots.regimes(fit(ppl.hidden_markov(TABLE, 2)), filtered=filtered)
    days = panels[0].convert_xunits(TABLE.index.values)
    assert [panel.get_ylabel() for panel in panels] == ["$level", "sky", "probability"]
    for panel in panels:
        (shade,) = drawn(panel, "regime 1").get_paths()
        assert list(shade.contains_points(np.c_[days, np.full(60, 0.5)])) == list(LOUD)
    assert [label.get_text() for label in panels[1].get_yticklabels()] == ["clear", "grey", "wet"]


def test_the_grid_runs_from_rows_to_columns():
    result = sample(ppl.hidden_markov(TABLE, 2), draws=50)
    ax, mean = ppl.plots.transitions(result), draws_of(result)["transition"].mean(axis=0)
    np.testing.assert_allclose(ax.images[0].get_array(), mean)
    assert ax.get_ylabel() == "from regime"
    assert (
        next(t for t in ax.texts if t.get_position() == (0, 1)).get_text()[:4]
        == f"{mean[1, 0]:.2f}"
    )


def test_a_forecast_of_two_labels_names_them():
    panel = ppl.plots.forecast(fit(ppl.hidden_markov(TABLE.replace("grey", "wet"), 2)), 2)[1]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["clear", "wet"]


def test_a_forecast_of_labels_shows_their_probabilities():
    result = fit(ppl.hidden_markov(TABLE, 2))
    areas = drawn(ppl.plots.forecast(result, 2)[1], "chances").get_sizes()
    np.testing.assert_allclose(
        2 * areas / areas.sum(), ppl.forecast(result, 2, **QUIET)["probability"].values.ravel()
    )
    assert len(ppl.plots.residuals(result)) == 3 and ppl.plots.profiles(result).size


def test_other_families_are_refused():
    with pytest.raises(ValueError, match=r"`plots\.regimes` needs a result of `hidden_markov`"):
        ppl.plots.regimes(fit(ppl.structural(ppl.datasets.nile())))
