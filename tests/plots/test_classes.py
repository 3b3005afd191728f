"""The plots of a mixture's profiles and membership, read back from what they drew."""

import io
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pplatent as ppl
from tests.harness.running import draws_of, fit, reopened, sample
from tests.plots.drawn import artist, table
from tests.plots.test_conventions import pixels

ODD = r"$\frac$"


@cache
def sampled():
    rng, high = np.random.default_rng(0), np.arange(120) % 3 == 0
    frame = table()[["a"]].assign(
        answer=np.where(rng.random(120) < 0.15 + 0.7 * high, "yes", ODD),
        age=rng.normal(size=120) + high,
        town=rng.choice(["$a$", "b", "c"], 120),
    )
    return frame, sample(ppl.mixture(frame, 2, covariates=["age", "town"]), "gibbs", draws=40)


def test_profiles_draw_the_probabilities_and_the_standardised_means():
    frame, result = sampled()
    *bars, dots = ppl.plots.profiles(result, ci_prob=0.5)
    drawn = draws_of(result)
    for k, panel in enumerate(bars):
        chances = drawn["probabilities"][:, k]
        np.testing.assert_allclose([bar.get_width() for bar in panel.patches], chances.mean(axis=0))
        ends = artist(panel, "intervals").get_segments()[0][:, 0]
        np.testing.assert_allclose(ends, np.quantile(chances[:, 0], [0.25, 0.75]))
    expected = (drawn["means"].mean(axis=0) - frame["a"].mean()) / frame["a"].std(ddof=0)
    np.testing.assert_allclose([line.get_xdata() for line in dots.lines[:2]], expected)


def test_membership_averages_over_the_other_covariates():
    frame, result = sampled()
    coefficients = draws_of(result)["coefficients"]
    rows = pd.get_dummies(frame[["age", "town"]], drop_first=True).astype(float)

    def chance(**fixed):
        design = np.c_[np.ones(120), rows.assign(**fixed)]
        return special.softmax(coefficients @ design.T, axis=1)[:, 1].mean()

    ages, curve = artist(ppl.plots.membership(result), "component 1").get_data()
    assert (ages[0], ages[-1]) == (frame["age"].min(), frame["age"].max())
    np.testing.assert_allclose(curve[::20], [chance(age=age) for age in ages[::20]])
    dots = artist(ppl.plots.membership(result, "town"), "component 1").get_ydata()
    towns = [chance(town_b=b, town_c=c) for b, c in [(0, 0), (1, 0), (0, 1)]]
    np.testing.assert_allclose(dots, towns)


def test_levels_stay_text_and_a_reopened_result_gives_the_same_picture(tmp_path):
    result = sampled()[1]
    plots = {
        ODD: lambda own: ppl.plots.profiles(own)[0],
        "$a$": lambda own: ppl.plots.membership(own, "town"),
    }
    saved = reopened(result, tmp_path)
    for label, plot in plots.items():
        np.testing.assert_array_equal(pixels(plot(saved)), pixels(plot(result)))
        page = io.StringIO()
        with plt.rc_context({"svg.fonttype": "none"}):
            plot(result).figure.savefig(page, format="svg")
        assert f">{label}</text>" in page.getvalue()


def test_the_density_of_a_heavy_tailed_column_is_students():
    result = fit(ppl.mixture(np.random.default_rng(0).standard_t(3, (300, 1)), 1, "student_t"))
    df, mean, scale = (result["posterior"][name].item() for name in ("df", "means", "covariances"))
    grid, heights = max(ppl.plots.density(result).lines, key=lambda x: x.get_linewidth()).get_data()
    np.testing.assert_allclose(heights, stats.t.pdf(grid, df, mean, np.sqrt(scale)), 1e-6)


def test_a_plot_of_membership_needs_covariates():
    with pytest.raises(ValueError, match="was given `covariates`"):
        ppl.plots.membership(fit(ppl.mixture(table(), 2)))


def test_every_level_is_named_where_the_columns_have_different_ones():
    frame = sampled()[0].drop(columns="age")
    panel = ppl.plots.profiles(fit(ppl.mixture(frame, 2)))[1]
    listed = [text.get_text() for text in panel.texts if text.get_gid() == "level names"]
    assert listed == [f"{ODD} | yes", "$a$ | b | c"]
    panel.figure.canvas.draw()


def test_a_density_names_its_components_as_typed():
    ax = ppl.plots.density(ppl.relabel(sampled()[1], names=["_low", ODD]))
    assert [text.get_text() for text in ax.get_legend().get_texts()][-2:] == ["_low", ODD]
    ax.figure.canvas.draw()
