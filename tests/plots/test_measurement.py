"""Path diagrams, information curves and parallel analysis show the numbers that they claim."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplatent as ppl
from tests.harness.running import draws_of, fit, sample

PUPILS = ppl.datasets.holzinger(schools=True)
NAMED = {
    "$\\nope$": ["x1", "x2", "x3", "x9"],
    "<b>": ["x4", "x5", "x6"],
    "speed": ["x7", "x8", "x9"],
}


@pytest.fixture(scope="module")
def schools():
    rated = PUPILS.assign(x4=pd.qcut(PUPILS["x4"], 4))
    model = ppl.confirmatory_factor(rated, NAMED, [("x2", "x7")], "school", ["loadings"])
    return sample(model, draws=30, tune=30)


def texts(ax, gid):
    return [text.get_text() for text in ax.texts if text.get_gid() == gid]


def test_the_diagram_has_the_tables_numbers(schools):
    ax, table = ppl.plots.path_diagram(schools, group="Grant-White"), ppl.factor_table(schools)
    own = table.loadings.loc["Grant-White"].xs("mean", axis=1, level=1).to_numpy()[:, :3]
    assert sorted(texts(ax, "loading")) == sorted(f"{value:.2f}" for value in own[own != 0])
    assert texts(ax, "factor") == list(NAMED) and len(texts(ax, "correlation")) == 4
    assert "<b>" not in table._repr_html_().replace("<b>Sta", "").split("</table>")[0]


@pytest.mark.parametrize(
    "name",
    [
        "path_diagram",
        "information",
        "loadings",
        "loadings_heatmap",
        "scree",
        "residual_correlations",
    ],
)
def test_each_plot_draws_a_named_group(schools, name):
    plot = getattr(ppl.plots, name)
    figure = np.ravel(plot(schools, group="Grant-White"))[0].figure
    figure.canvas.draw()
    assert any("Group: Grant-White" in text.get_text() for text in figure.findobj(plt.Text))
    with pytest.raises(ValueError, match="'Pasteur', 'Grant-White'"):
        plot(schools, group="other")
    plt.close("all")


def test_scores_and_biplots_take_factors_by_name(schools):
    for plot in ppl.plots.scores, ppl.plots.biplot:
        assert plot(schools, components=["speed", 1]).get_xlabel() == "speed"
    plt.close("all")


def test_information_is_the_variance_of_the_score():
    result = fit(ppl.factor_analysis(ppl.datasets.bfi().iloc[:400, 15:18], 1, likelihood="ordinal"))
    items, test = ppl.plots.information(result)
    (loadings,), (thresholds,) = draws_of(result).values()
    z, curves = test.lines[0].get_xdata()[:, None], [line.get_ydata() for line in items.lines]

    def chances(z):
        return np.diff(stats.norm.cdf(thresholds[:5] - loadings[0] * z), prepend=0, append=1)

    scores = np.log(chances(z + 1e-4)[40:120] / chances(z - 1e-4)[40:120]) / 2e-4
    np.testing.assert_allclose(
        curves[0][40:120], (chances(z)[40:120] * scores**2).sum(axis=1), 1e-4
    )
    np.testing.assert_allclose(test.lines[0].get_ydata(), np.sum(curves, axis=0))
    plt.close("all")


def test_parallel_analysis_is_that_of_shuffled_columns():
    rows, rng = ppl.datasets.holzinger(), np.random.default_rng(0)
    ax = ppl.plots.scree(fit(ppl.factor_analysis(rows, 1)))
    (line,) = (line for line in ax.lines if line.get_gid() == "parallel")
    shuffled = [np.linalg.eigvalsh(np.corrcoef(rng.permuted(rows, axis=0).T)) for _ in range(500)]
    np.testing.assert_allclose(
        line.get_ydata(), np.quantile(shuffled, 0.95, axis=0)[::-1], atol=0.03
    )
    assert "suggests 3." in texts(ax, "caption")[0]
    plt.close("all")


def test_the_table_sorts_and_hides_without_losing_a_number():
    result = fit(ppl.factor_analysis(ppl.datasets.holzinger(), 3))
    plain, tidy = ppl.factor_table(result), ppl.factor_table(result, sort=True, cutoff=0.3)
    assert set(tidy.loadings.index[:3]) == {"x4", "x5", "x6"}
    assert tidy.loadings.sort_index().equals(plain.loadings)
    assert len(next(row for row in repr(tidy).splitlines() if row.startswith("x5")).split()) == 4


def test_a_group_may_be_a_date():
    waves = pd.to_datetime(np.where(PUPILS["school"] == "Pasteur", "2020-01-01", "2021-01-01"))
    result = fit(ppl.confirmatory_factor(PUPILS, {"f": ["x1", "x2", "x3"]}, groups=waves))
    for wave in waves[-1], waves[-1].date(), waves.to_numpy()[-1]:
        assert "Group: 2021" in " ".join(
            texts(ppl.plots.path_diagram(result, group=wave), "caption")
        )
    plt.close("all")


def test_crossing_noise_correlations_are_printed_apart():
    pairs = [("x1", "x5"), ("x2", "x4"), ("x2", "x6"), ("x3", "x7"), ("x4", "x8"), ("x6", "x8")]
    factors = {f"f{k}": list(PUPILS)[3 * k : 3 * k + 3] for k in range(3)}
    ax = ppl.plots.path_diagram(fit(ppl.confirmatory_factor(PUPILS, factors, pairs)))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_gid() == "correlation"]
    assert len(boxes) == 9 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert max(box.x1 for box in boxes) < ax.bbox.x1
    plt.close("all")


def test_no_oval_hides_a_head_of_a_factor_correlation():
    factors = {"visual perception": ["x1", "x2", "x3"], "t": ["x4", "x5", "x6"]}
    ax = ppl.plots.path_diagram(fit(ppl.confirmatory_factor(PUPILS, factors)))
    ax.figure.canvas.draw()
    ovals = [text.get_bbox_patch() for text in ax.texts if text.get_gid() == "factor"]
    tips = ax.transData.transform(ax.patches[-1]._path_original.vertices[[0, -1]])
    for oval, (x, _) in zip(ovals, tips, strict=True):
        assert abs(oval.get_window_extent().x0 - x) < 5  # pixels
