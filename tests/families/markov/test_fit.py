"""Maxima against other tools', choices among models, and tables as users hold them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._targets.reading import read_model
from tests.families.markov.oracle import CASES, WITH_GAPS, Regimes, stationary
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

DATA = Path(__file__).parents[2] / "data"
REFERENCE = json.loads((DATA / "markov.json").read_text(encoding="utf-8"))
QUAKES = ppl.datasets.earthquakes()


@pytest.mark.parametrize("initial", ["learned", "uniform", "stationary"])
@pytest.mark.parametrize("name", REFERENCE)
def test_the_maximum_is_hmmlearns(name, initial):
    entry, theirs, kind = REFERENCE[name], REFERENCE[name][initial], name.rpartition("_")[2]
    shipped = getattr(ppl.datasets, Path(entry["data"]).stem, None)
    data = (shipped() if shipped else pd.read_csv(DATA / entry["data"]))[entry["columns"]]
    result = fit(ppl.hidden_markov(data, entry["k"], kind, initial=initial))
    ours, found = {n: v[0] for n, v in draws_of(result).items()}, ppl.latents(result, **QUIET)
    np.testing.assert_allclose(result["fit"]["log_likelihood"], theirs["loglik"], 0, 1e-5)
    assert result["fit"]["n_parameters"] == theirs["n_parameters"]
    laws = {
        "stationary": stationary(ours["transition"]),
        "uniform": np.ones(entry["k"]) / entry["k"],
    }
    ours.setdefault("initial", laws.get(initial))
    for key, values in ours.items():
        expected = theirs["emission_probabilities" if key == "probabilities" else key]
        np.testing.assert_allclose(
            values, np.reshape(expected, values.shape), 1e-4, 1e-4, err_msg=key
        )
    np.testing.assert_allclose(found["membership"][entry["rows"]], theirs["smoothed"], atol=1e-4)
    path, cells = found["path"].values, data.to_numpy()
    if kind == "gaussian":
        each = zip(cells, ours["means"][path], ours["covariances"][path])
        emitted = sum(stats.multivariate_normal.logpdf(*own) for own in each)
    elif kind == "poisson":
        emitted = stats.poisson.logpmf(cells, ours["rates"][path]).sum()
    else:
        emitted = np.log(ours["probabilities"][path, cells[:, 0]]).sum()
    joint = np.log(np.r_[ours["initial"][path[0]], ours["transition"][path[:-1], path[1:]]]).sum()
    np.testing.assert_allclose(joint + emitted, theirs["viterbi_log_joint"], 0, 1e-3)
    # Two paths tie where neighbouring steps have equal values, and trade their states.
    differs = np.flatnonzero(path != np.array([*theirs["viterbi"]], int))
    assert (np.diff(differs)[::2] == 1).all() and (
        cells[differs[::2]] == cells[differs[1::2]]
    ).all()


def test_a_switching_regression_is_that_of_statsmodels():
    macro = ppl.datasets.macro().reset_index(drop=True)
    result = fit(ppl.hidden_markov(macro["cpi"], 2, ar=2, exog=macro[["realgdp"]]))
    ours = {name: values[0].reshape(2, -1) for name, values in draws_of(result).items()}
    terms = np.c_[macro["cpi"].shift(1), macro["cpi"].shift(2), macro["realgdp"]][2:]
    theirs = sm.tsa.MarkovRegression(
        macro["cpi"].values[2:], 2, exog=terms, switching_variance=True
    )
    by_regime = np.hstack(
        [ours[name] for name in ("intercept", "ar", "coefficients", "covariances")]
    )
    point = np.r_[ours["transition"][:, 0], by_regime.T.ravel()]
    np.testing.assert_allclose(result["fit"]["log_likelihood"], theirs.loglike(point), 1e-10)
    assert theirs.fit(point).llf < theirs.loglike(point) + 1e-5
    assert theirs.fit().llf < theirs.loglike(point) + 1e-5


@pytest.mark.parametrize("goal", [Goal.POSTERIOR, Goal.UNCONSTRAINED])
@pytest.mark.parametrize("truth", [*CASES.values(), WITH_GAPS], ids=[*CASES, "gaps in the lags"])
def test_em_climbs_to_where_the_gradient_vanishes(truth, goal):
    rng = np.random.default_rng(0)
    drawn = truth.parameters(rng, 1)
    family = read_model(truth.model(truth.data(rng, drawn)[0])).family
    step, point, values = family.objective(goal).ascent.step, family.layout.join(drawn, (1,))[0], []
    for _ in range(3000):
        values.append(step(point.copy(), point))
    assert np.diff(values).min() > -1e-9 and values[-1] > values[0] + 0.1
    own, slope = family.parameterisation, family._slope(family.likelihood(True), goal)
    position, gradient = (
        own.maps().unconstrain.map(point, own.free.size)[1],
        np.empty(own.free.size),
    )
    slope.slope.objective(position, gradient)
    assert np.abs(gradient).max() < 1e-5


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_order_and_size_are_chosen_in_any_units(criterion, unit):
    truth, rng = Regimes((400,), order=1), np.random.default_rng(0)
    known = {
        "transition": [[0.95, 0.05], [0.1, 0.9]],
        "means": [[-1], [2]],
        "ar": [[[[0.6]]], [[[-0.4]]]],
    }
    drawn = truth.parameters(rng, 1) | {name: np.array([v], float) for name, v in known.items()}
    values = unit * truth.data(rng, drawn)[0]
    table = ppl.select(
        ppl.hidden_markov, values, [1, 2], ar=[0, 1, 6], criterion=criterion, **QUIET
    )
    assert table.index[0] == (2, 1)


def test_a_backtest_scores_counts_and_labels():
    rain = pd.read_csv(DATA / "rain.csv")["kind"][:300]
    table = pd.DataFrame({"wet": rain > 0, "kind": rain.map({0: "dry", 1: "light", 2: "heavy"})})
    options = {
        "draws": 100,
        "tune": 100,
        "thin": 1,
        "chains": 1,
        "compute_convergence_checks": False,
    }
    scores = ppl.backtest(ppl.hidden_markov(table, 2), 2, 3, **options, **QUIET)
    assert (scores["n"] == 3).all() and scores["crps"].between(0, 1).all()
    wet = scores.xs("wet", level="feature")
    np.testing.assert_allclose(wet["crps"], wet["rmse"] ** 2, atol=0.03)
    assert scores.xs("kind", level="feature")["rmse"].isna().all()


def test_shuffled_and_skipped_dates_give_the_same_fit(tmp_path):
    gapped = QUAKES.astype(float).mask(pd.Series(QUAKES.index == 1950, QUAKES.index), axis=0)
    tidy, held = (
        fit(ppl.hidden_markov(d, 2, "poisson"))
        for d in (gapped, gapped.dropna().sample(frac=1, random_state=0))
    )
    assert ppl.latents(tidy, **QUIET).equals(ppl.latents(reopened(held, tmp_path), **QUIET))
    assert "1 skipped date" in str(ppl.diagnose(held))


def test_series_share_levels_that_only_one_of_them_shows():
    first, second = pd.Series(list("aabbaabb"), name="x"), pd.Series(list("ccaaccaa"), name="y")
    result = sample(ppl.hidden_markov([first, second], 2), draws=10)
    assert list(result["posterior"]["category"]) == ["x=a", "x=b", "x=c"]
    with pytest.raises(ValueError, match="category 'd'"):
        ppl.latents(result, pd.Series(list("ad"), name="x"))


def test_new_regressors_are_set_as_data():
    x, y = np.cos(np.arange(60)), np.sin(np.arange(60) ** 2) + np.repeat([0, 4], 30)
    model = ppl.hidden_markov(y + 3 * x, 2, exog=x)
    pm.set_data({"exog": -x[:, None]}, model)
    np.testing.assert_allclose(draws_of(fit(model))["coefficients"], -3, atol=0.3)


def test_bands_that_stand_in_for_a_trend_and_lags_lost_to_gaps_are_noted():
    walk = np.random.default_rng(0).standard_normal(300).cumsum()
    assert "cut a trend" in str(ppl.diagnose(ppl.fit(ppl.hidden_markov(walk, 2), **UNCHECKED)))
    walk[[50, 100]] = np.nan
    text = " ".join(
        str(ppl.diagnose(ppl.fit(ppl.hidden_markov(walk, 1, ar=2), **UNCHECKED))).split()
    )
    assert "4 of the observed steps lack a lag" in text and "cut a trend" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"likelihood": "poisson", "ar": 1}, "`ar` and `exog`.*gaussian"),
        ({"ar": -1}, "`ar`"),
        ({"ar": 107}, "`ar` is 107"),
        ({"ar": 60}, "Too few steps"),
        ({"initial": "first"}, "`initial`"),
        ({"exog": np.ones(107)}, "In `exog`.*constant"),
        ({"exog": np.arange(107.0)[:, None] * [1, 2]}, "In `exog`, 1 is.*linear function"),
        ({"n_components": 10**6}, "n_components"),
        ({"data": QUAKES / 7, "likelihood": "poisson"}, "'count'.*whole number"),
        ({"data": [QUAKES[n : n + 1] for n in range(9)]}, "one step.*`mixture`"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ppl.hidden_markov(**{"data": QUAKES, "n_components": 2} | arguments)


def test_a_forecast_passes_over_a_step_with_no_regressor_but_needs_its_lags():
    wave, noise = np.cos(np.arange(60.0)), np.sin(np.arange(60.0) ** 2)
    table = pd.DataFrame({"y": 3 * wave + noise, "wave": wave}).mask(
        np.arange(60)[:, None] == [59, 59]
    )
    result = fit(ppl.hidden_markov(table["y"], 1, ar=2, exog=table[["wave"]]))
    ahead = ppl.forecast(result, 1, [1.0], **QUIET)
    assert abs(ahead["mean"].item() - 3) < 0.5 and np.isnan(
        ppl.impute(result, **QUIET)["mean"][-1, 0]
    )
    with pytest.raises(ValueError, match="last 2 steps of each series, and one has only 1"):
        ppl.forecast(result, 1, [1.0], data=table[:1])


def test_a_season_is_noted_though_neighbouring_steps_are_uncorrelated():
    rng = np.random.default_rng(0)
    noise, season = rng.normal(size=240), np.tile([2, 2, 0, 0, -2, -2, 0, 0, 2, -2, -2, 2], 20)
    for series, is_seasonal in ((noise, False), (noise + season, True)):
        notes = ppl.diagnose(fit(ppl.hidden_markov(series, 1)), warn=False).notes
        assert any("first subtract it" in text for text in notes) == is_seasonal
