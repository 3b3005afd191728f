"""The plots of `compare_samplers`, read back and checked against the draws."""

import io
from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import pplatent as ppl
from tests.plots.drawn import artist, table

PLOTS = [ppl.plots.efficiency, ppl.plots.marginals, ppl.plots.autocorrelation]
ODD = r"_$\frac$ & co"


@cache
def _compared():
    model = ppl.gaussian_mixture(table().rename(columns={"a": ODD}), 2, "tied")
    methods = {
        "sound": ppl.Gibbs(thin=20),
        ODD: "metropolis",
        "plain": ppl.Langevin(adjusted=False),
        "wild": ppl.Langevin(adjusted=False, step_size=1e3),
        "nuts": "nuts",
    }
    with pytest.warns(ppl.DiagnosticWarning):
        found = ppl.compare_samplers(
            model, methods, 500, 300, thin=1, random_seed=0, progressbar=False
        )
    return found.loc[list(methods)]


@pytest.fixture
def compared():
    """A copy whose draws a test may replace."""
    copy = _compared().copy()
    copy.attrs = {"results": {k: v.copy(deep=True) for k, v in copy.attrs["results"].items()}}
    return copy


def posterior(compared, label):
    return compared.attrs["results"][label]["posterior"]


def plant(compared, **draws):
    """Give the named methods a variable `planted`, and keep only their rows."""
    for label, values in draws.items():
        posterior(compared, label)["planted"] = xr.DataArray(values, dims=["chain", "draw"])
    return compared.loc[list(draws)]


def texts(drawn):
    page = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(drawn)[0].figure.savefig(page, format="svg")
    return page.getvalue().replace("&amp;", "&")


def test_efficiency_marks_each_speed_and_each_flaw(compared):
    ax = ppl.plots.efficiency(compared)
    assert ax.get_xscale() == "log"
    assert [label.get_text() for label in ax.get_yticklabels()] == list(compared.index)
    for row, label in [(0, "sound"), (1, ODD)]:
        result = compared.attrs["results"][label]
        ess = min(v.min().item() for v in az.ess(result).data_vars.values())
        mark = artist(ax, f"speed {row}")
        assert mark.get_xdata()[0] == pytest.approx(ess / result.attrs["sampling_cpu_time"])
        assert (mark.get_markerfacecolor() == "white") == (label == ODD)
    verdicts = [artist(ax, f"verdict {row}").get_text() for row in range(4)]
    assert verdicts[0][0].isdigit()
    assert verdicts[1:] == ["not converged", "biased, not converged", "failed"]
    assert artist(ax, "speed 3") is None


def test_efficiency_shows_disagreement_and_unlisted_nuts(compared):
    compared.loc["sound", "agrees"] = False
    ax = ppl.plots.efficiency(compared.loc[["sound"]])
    assert artist(ax, "verdict 0").get_text() == "disagrees with NUTS"
    speed = compared.loc["nuts", "ess_per_second"]
    assert artist(ax, "yardstick").get_xdata()[0] == pytest.approx(speed)


def test_marginals_match_known_densities_up_to_a_bound(compared):
    levels = (np.arange(2000).reshape(4, 500) + 0.5) / 2000
    laws = stats.halfnorm(), stats.norm(2, 0.5)
    rows = plant(compared, sound=laws[0].ppf(levels), nuts=laws[1].ppf(levels))
    (ax,) = ppl.plots.marginals(rows, "planted")
    for i, law in enumerate(laws):
        x, y = artist(ax, f"marginal {i}").get_data()
        np.testing.assert_allclose(y, law.pdf(x), atol=0.025)


def test_marginals_begin_with_the_entry_that_differs(compared):
    posterior(compared, "sound")["means"].loc[{"component": 1, "feature": "c"}] += 0.5
    panels = ppl.plots.marginals(compared.loc[["sound", "nuts"]])
    assert len(panels) == 4 and panels[0].get_xlabel() == "means[1, c]"


def test_entries_can_be_chosen_and_symmetric_ones_appear_once(compared):
    panels = ppl.plots.marginals(
        compared, ["means"], coords={"feature": ["b", "c"], "component": 0}
    )
    assert {ax.get_xlabel() for ax in panels} == {"means[0, b]", "means[0, c]"}
    assert len(ppl.plots.marginals(compared, "covariances", max_panels=9)) == 6


@pytest.mark.parametrize("kind", [int, bool])
def test_a_few_whole_values_get_bars_of_their_probability(compared, kind):
    ramp = np.arange(2000).reshape(4, 500)
    rows = plant(compared, sound=(ramp < 500).astype(kind), nuts=(ramp < 1200).astype(kind))
    (ax,) = ppl.plots.marginals(rows, "planted")
    heights = [[bar.get_height() for bar in bars] for bars in ax.containers]
    np.testing.assert_allclose(heights, [[0.75, 0.25], [0.4, 0.6]])
    assert [round(bar.get_center()[0]) for bar in ax.containers[1]] == [0, 1]


def test_many_whole_values_get_steps_of_probability_per_value(compared):
    rows = plant(compared, sound=np.arange(2000).reshape(4, 500) % 200)
    heights = artist(ppl.plots.marginals(rows, "planted")[0], "marginal 0").get_data().values
    np.testing.assert_allclose(heights, 1 / 200)


def test_autocorrelation_is_that_of_the_slowest_entry(compared):
    ax = ppl.plots.autocorrelation(compared.loc[["sound", ODD]], "means", max_lag=7)
    ess = az.ess(compared.attrs["results"][ODD])["means"]
    slowest = ess.isel(ess.argmin(...))
    at = {dim: slowest[dim].item() for dim in ("component", "feature")}
    assert ax.get_ylabel().endswith(f"means[{at['component']}, {at['feature']}]")
    for i, label in enumerate(["sound", ODD]):
        x = posterior(compared, label)["means"].sel(at).values
        x = x - x.mean()
        expected = [(x[:, lag:] * x[:, : 500 - lag]).sum() / (x * x).sum() for lag in range(8)]
        np.testing.assert_allclose(artist(ax, f"autocorrelation {i}").get_ydata(), expected)
    assert "sound by 20" in artist(ax, "caption").get_text()


@pytest.mark.parametrize("other", ["sound", ODD], ids=["trusted", "flawed"])
def test_chains_that_never_moved_can_be_plotted(compared, other):
    noise = np.random.default_rng(0).normal(size=(4, 500))
    rows = plant(compared, plain=np.zeros((4, 500)), **{other: noise})
    ax = ppl.plots.autocorrelation(rows)
    assert ax.get_ylabel().endswith("planted")
    assert (artist(ax, "autocorrelation 0").get_ydata() == 1).all()
    assert ppl.plots.marginals(rows, "planted")[0].get_ylim()[1] < 2


@pytest.mark.parametrize("plot", PLOTS[1:])
def test_legends_name_flaws_and_labels_stay_text(compared, plot):
    page = texts(plot(compared, "means", coords={"feature": ODD, "component": 0}))
    for text in [f">{ODD} (not converged)<", ">wild (failed)<", ">sound<", f"means[0, {ODD}]<"]:
        assert text in page


def test_method_labels_stay_text_in_efficiency(compared):
    assert f">{ODD}<" in texts(ppl.plots.efficiency(compared))


@pytest.mark.parametrize("plot", PLOTS)
def test_only_the_given_axes_are_drawn_on(compared, plot):
    figure, (given, other) = plt.subplots(2)
    assert list(np.ravel(plot(compared, ax=given))) == [given]
    assert given.has_data() and not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("plot", PLOTS[1:])
def test_bad_choices_are_named(compared, plot):
    for options, message in [
        ({"var_names": "mean"}, "'mean'. Choose from 'weights'"),
        ({"coords": {"column": "b"}}, "`coords` has 'column'"),
        ({"coords": {"feature": "z"}}, "no label 'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(compared, **options)
    with pytest.raises(ValueError, match="Every method failed"):
        plot(compared.loc[["wild"]])
    with pytest.raises(ValueError, match="no draws for 'mine'"):
        plot(compared.rename({"sound": "mine"}))
    with pytest.raises(TypeError, match="compare_samplers"):
        plot(compared.attrs["results"]["sound"])
    assert not plt.get_fignums()
