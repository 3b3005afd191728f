"""The plots of a state-space result, read back and set against dense conditioning."""

import io
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from scipy import stats
from statsmodels.tsa.stattools import acf

import pplatent as ppl
from tests.families.statespace import oracle
from tests.harness.running import draws_of, fit, reopened, sample
from tests.plots import drawn
from tests.plots.drawn import artist
from tests.plots.test_conventions import pixels

pytestmark = pytest.mark.filterwarnings("error")
NILE = ppl.datasets.nile()
SYSTEM = oracle.random_system(np.random.default_rng(0), 3, 2) | {
    "emission": np.eye(3)[[2, 0]],
    "intercept": np.zeros(2),
}
VALUES = oracle.simulate(SYSTEM, 20, np.random.default_rng(1), missing=0.1)
PLOTS = {
    "states": ppl.plots.states,
    "forecast": partial(ppl.plots.forecast, steps=3),
    "residuals": ppl.plots.residuals,
    "track": ppl.plots.track,
    "decomposition": ppl.plots.decomposition,
}
every_plot = pytest.mark.parametrize("name", PLOTS)


@cache
def known():
    return fit(ppl.state_space(VALUES, **SYSTEM))


@cache
def trending():
    """What every plot can show."""
    months = pd.date_range("2001-01", periods=40, freq="MS", tz="Asia/Tokyo")
    return fit(ppl.structural(pd.Series(NILE["volume"].to_numpy()[:40], months), "slope"))


def heights(ax, gid):
    return artist(ax, gid).get_ydata()


def edges(ax, gid):
    """A band's places, and its lower and upper edges there."""
    corners = pd.DataFrame(artist(ax, gid).get_paths()[0].vertices).groupby(0)[1]
    return corners.min().index, corners.min(), corners.max()


def assert_band(ax, gid, mean, variance, share):
    np.testing.assert_allclose(heights(ax, "mean"), mean, atol=1e-8)
    expected = stats.norm(mean, np.sqrt(variance)).interval(share)
    np.testing.assert_allclose(edges(ax, gid)[1:], expected, atol=1e-6)


def said(panels):
    captions = np.ravel(panels)[0].figure.findobj(lambda part: part.get_gid() == "caption")
    return captions[0].get_text()


def moments(filtered):
    if not filtered:
        exact = oracle.condition(SYSTEM, VALUES)
        return exact.means, exact.covs
    each = [oracle.condition(SYSTEM, VALUES[: t + 1]) for t in range(len(VALUES))]
    return np.array([e.means[-1] for e in each]), np.array([e.covs[-1] for e in each])


@pytest.mark.parametrize("filtered", [False, True])
def test_states_have_their_bands_and_the_columns_that_read_them(filtered):
    panels, (means, covs) = (
        ppl.plots.states(known(), filtered=filtered, ci_prob=0.7),
        moments(filtered),
    )
    for s, panel in enumerate(panels):
        assert_band(panel, "band", means[:, s], covs[:, s, s], 0.7)
    np.testing.assert_array_equal(heights(panels[2], "data"), VALUES[:, 0])
    assert artist(panels[1], "data") is None


@pytest.mark.parametrize("filtered", [False, True])
def test_a_tracks_ellipses_hold_their_mass(filtered):
    ax = ppl.plots.track(known(), [2, 0], filtered=filtered, mass=0.6, ellipses=2)
    (means, covs), pair = moments(filtered), [2, 0]
    np.testing.assert_allclose(artist(ax, "mean").get_xydata(), means[:, pair])
    np.testing.assert_array_equal(artist(ax, "data").get_xydata(), VALUES)
    for t, outline in zip([0, -1], artist(ax, "ellipses").get_paths(), strict=True):
        shifts = outline.vertices - means[t, pair]
        squares = (shifts @ np.linalg.inv(covs[t][np.ix_(pair, pair)]) * shifts).sum(axis=1)
        np.testing.assert_allclose(stats.chi2(2).cdf(squares), 0.6)


def test_a_track_may_have_no_ellipses():
    assert not artist(ppl.plots.track(known(), ellipses=0), "ellipses").get_paths()


def test_a_wide_start_does_not_flatten_filtered_states():
    slope = ppl.plots.states(trending(), "slope", filtered=True)[0]
    assert edges(slope, "band")[2].max() > 1e4 and np.ptp(slope.get_ylim()) < 2000
    assert np.ptp(ppl.plots.track(trending(), filtered=True).get_ylim()) < 2000


def test_the_fan_follows_the_end_of_the_chosen_series():
    several = [VALUES[:5], VALUES]
    panels = ppl.plots.forecast(known(), 4, data=several, series=1, history=6, ci_prob=[0.9, 0.5])
    exact = oracle.condition(SYSTEM, np.r_[VALUES, np.full((4, 2), np.nan)])
    for d, panel in enumerate(panels):
        for share in (0.5, 0.9):
            mean, variance = exact.cell_means[20:, d], exact.cell_variances[20:, d]
            assert_band(panel, f"band {share}", mean, variance, share)
        assert edges(panel, "band 0.5")[0].tolist() == [20, 21, 22, 23]
        np.testing.assert_array_equal(heights(panel, "data"), VALUES[-6:, d])
    assert "series 1, one of 2" in said(panels)


def test_zoned_dates_are_drawn_at_their_clock_time():
    panels = ppl.plots.forecast(trending(), 1)
    assert artist(panels[0], "mean").get_xdata()[0] == np.datetime64("2004-05-01")
    assert "Asia/Tokyo" in panels[0].get_xlabel() and "A point fit leaves out" in said(panels)


def test_the_parts_of_a_decomposition_are_the_truth_and_add_up():
    rng, steps = np.random.default_rng(0), np.arange(40)
    exog, season = rng.normal(size=40), np.tile([3, -1, -4, 2], 10)
    data = 100 + 0.5 * steps + season + 2 * exog + rng.normal(0, 0.01, 40)
    panels = ppl.plots.decomposition(fit(ppl.structural(data, "slope", 4, exog)))
    parts = {panel.get_ylabel(): heights(panel, "mean") for panel in panels[1:-1]}
    truth = {"trend": 100 + 0.5 * steps + 2 * exog.mean(), "slope": 0.5, "seasonal": season}
    truth["0"] = 2 * (exog - exog.mean())
    assert list(parts) == list(truth)
    for name, part in parts.items():
        np.testing.assert_allclose(part, truth[name], atol=0.03)
    total = parts["trend"] + parts["seasonal"] + parts["0"]
    np.testing.assert_allclose(heights(panels[0], "mean"), total)
    np.testing.assert_allclose(total + heights(panels[-1], "data"), data)


def test_the_regressions_band_comes_from_the_draws():
    exog = np.random.default_rng(0).normal(size=(100, 2)) @ [[1, 1], [0, 0.3]]
    result = sample(ppl.structural(NILE, exog=exog), "gibbs", draws=20, tune=20)
    panels = ppl.plots.decomposition(result, ci_prob=0.5)[2:4]
    for panel, coefficients, column in zip(panels, draws_of(result)["coefficients"].T, exog.T):
        effects = np.outer(coefficients, column - column.mean())
        np.testing.assert_allclose(heights(panel, "mean"), effects.mean(axis=0), atol=1e-8)
        for edge, share in zip(edges(panel, "band")[1:], (0.25, 0.75)):
            np.testing.assert_allclose((effects < edge.values).mean(axis=0), share, atol=1.01 / 40)


def test_a_week_over_years_is_a_ribbon_with_an_inset():
    rng, week = np.random.default_rng(0), np.array([3, 2, 2, 1, 0, -4, -4])
    data = np.tile(week, 200) + rng.normal(0, 0.1, 1400)
    panel = ppl.plots.decomposition(fit(ppl.structural(data, seasonal={7: 3})))[2]
    np.testing.assert_allclose(np.median(edges(panel, "range")[1:], axis=1), [-4, 3], atol=0.05)
    np.testing.assert_allclose(heights(panel.child_axes[0], "mean"), np.tile(week, 3), atol=0.05)


def test_residual_checks_leave_out_the_wide_start():
    result = fit(ppl.structural(NILE))
    panels = over_time, by_lag, by_rank = ppl.plots.residuals(result, max_lag=5)
    errors = ppl.residuals(result, progressbar=False)["standardised"].values[1:, 0]
    np.testing.assert_array_equal(heights(over_time, "column 0"), np.r_[np.nan, errors])
    np.testing.assert_array_equal(heights(by_rank, "column 0"), np.sort(errors))
    # Errors and their negatives have a mean of zero, about which the plot takes them.
    expected = acf(np.r_[errors, np.zeros(5), -errors], nlags=5)[1:]
    np.testing.assert_allclose(heights(by_lag, "column 0"), expected)
    assert "Left out: 1 " in said(panels)
    twice = ppl.plots.residuals(result, data=[NILE, NILE], max_lag=5)
    np.testing.assert_allclose(heights(twice[1], "column 0"), expected)


def test_dynamic_loadings_are_for_factors_of_unit_variance():
    result = fit(ppl.dynamic_factor(ppl.datasets.macro()[:80], 1), "map")
    point = {name: value[0] for name, value in draws_of(result).items()}
    variance = scipy.linalg.solve_discrete_lyapunov(point["transition"], np.eye(1)).item()
    shared = point["loadings"][:, 0] ** 2 * variance
    shown = ppl.plots.loadings_heatmap(result).images[0].get_array()[:, 0]
    np.testing.assert_allclose(shown**2, shared / (shared + point["noise_variance"]))


@every_plot
def test_a_reopened_result_gives_the_same_picture(name, tmp_path):
    pictures = (PLOTS[name](result) for result in (trending(), reopened(trending(), tmp_path)))
    np.testing.assert_array_equal(*(pixels(np.ravel(panels)[0]) for panels in pictures))


@pytest.mark.parametrize(("name", "count"), [*zip(PLOTS, [2, 1, 3, 1, 4], strict=True)])
def test_only_the_given_axes_are_drawn_on(name, count):
    figure, (other, *given) = plt.subplots(count + 1)
    assert list(np.ravel(PLOTS[name](trending(), ax=given if count > 1 else given[0]))) == given
    assert all(ax.has_data() for ax in given) and not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("name", ["states", "forecast", "residuals", "track"])
def test_names_stay_text(name):
    names, page = [r"$\frac$", "_hidden"], io.StringIO()
    table = pd.DataFrame(VALUES, columns=names)
    model = ppl.state_space(table, 2, 1, 1, 1, 1, 0, 1, state_names=names)
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(PLOTS[name](fit(model)))[0].figure.savefig(page, format="svg")
    assert all(f">{own}</text>" in page.getvalue() for own in names)


@pytest.mark.parametrize("name", ["states", "forecast", "residuals", "track"])
def test_one_wide_row_is_cut_and_drawn(name):
    result = fit(ppl.state_space(np.arange(8.0)[None], 8, 1, 1, 1, 1, 0, 1))
    assert ("first 6 of 8" in said(PLOTS[name](result))) == (name != "track")


@every_plot
def test_a_mixture_is_refused(name):
    with pytest.raises(ValueError, match=f"`plots.{name}` needs a result of .*`state_space`"):
        PLOTS[name](drawn.sampled())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("states", {"states": "level"}, "`states` must be chosen from"),
        ("states", {"series": 1}, "`series` must be a whole number from 0 to 0"),
        ("states", {"ax": [None]}, "`ax` must hold 3"),
        ("forecast", {"ci_prob": []}, "at least one probability"),
        ("forecast", {"features": []}, "at least one column"),
        ("residuals", {"data": np.full((3, 2), np.nan)}, "No value of"),
        ("track", {"states": [0, 0]}, "two different `states`"),
        ("decomposition", {}, "needs a result of `structural`"),
    ],
)
def test_a_bad_request_leaves_no_figure(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PLOTS[name](known(), **options)
    assert not plt.get_fignums()
