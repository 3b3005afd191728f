"""Each part of a structural model, against reference values and dense conditioning."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._families.statespace.decomposition import _design
from pplatent._families.statespace.parts import trigonometric_season
from pplatent._targets.target import Target
from tests.families.statespace import processes
from tests.harness.density import assert_same_density
from tests.harness.planting import planted
from tests.harness.running import QUIET, draws_of, fit, reopened, sample

DATA = Path(__file__).parents[2] / "data"
REFERENCE = json.loads((DATA / "structural.json").read_text())
ARGUMENTS = {
    "sts_nile_level": {},
    "sts_nile_ar": {"arma": (1, 0)},
    "sts_lynx_cycle": {"cycle": True},
    "sts_air_passengers_season": {"trend": "slope", "seasonal": {12: 5}},
    "sts_macro_drifting_coefficient": {"drifting": ["realdpi"]},
}
OUR_NAMES = {"irregular": "obs", "season": "seasonal", "ar": "arma"}

RNG = np.random.default_rng(0)
LENGTH, AHEAD = 40, 3
EXOG = pd.DataFrame(RNG.normal(1, 1, (LENGTH + AHEAD, 3)), columns=["u", "v", "w"])
SERIES = pd.Series(RNG.normal(size=LENGTH).cumsum() + 5, name="y").mask(RNG.random(LENGTH) < 0.2)
MODELS = {
    "smooth": {"trend": "smooth"},
    "damped": {"trend": "damped"},
    "seasons": {"trend": "slope", "seasonal": {4: 2, 9.5: 2}},
    "cycle": {"trend": "constant", "cycle": True},
    "arma": {"trend": None, "arma": (2, 2), "noise": None},
    "average": {"arma": (0, 1)},
    "drifting": {"drifting": ["u", "w"]},
    "all": {
        "trend": "damped",
        "seasonal": {5: 1},
        "cycle": True,
        "arma": (3, 1),
        "drifting": ["v"],
    },
}
VALUES = {
    "slope_damping": 0.7,
    "cycle_period": 6.5,
    "cycle_damping": 0.8,
    "ar": [0.9, -0.4, 0.2],
    "ma": [0.5, -0.2],
    "intercept": 4.0,
}


def table_of(entry):
    name = entry["data"].removesuffix(".csv")
    shipped = hasattr(ppl.datasets, name)
    return getattr(ppl.datasets, name)() if shipped else pd.read_csv(DATA / entry["data"])


def assert_forecast(result, entry):
    ahead = ppl.forecast(result, 8, progressbar=False)
    np.testing.assert_allclose(ahead["mean"][:, 0], entry["forecast_mean"], 1e-5)
    np.testing.assert_allclose(ahead["sd"][:, 0], entry["forecast_sd"], 1e-4)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_reference_maximum(name):
    entry, table = REFERENCE[name], table_of(REFERENCE[name])
    exog = table[[entry["regressor"]]] if "regressor" in entry else None
    model = ppl.structural(table[entry["columns"]], exog=exog, **ARGUMENTS[name])
    result = fit(model)
    found = {name: values.item() for name, values in draws_of(result).items()}
    found |= {"phi": found.get("ar"), "damping": found.get("cycle_damping")}
    found["frequency"] = 2 * np.pi / found.get("cycle_period", np.nan)
    for key, expected in entry["parameters"].items():
        part = key.removeprefix("var_")
        ours = found[key if part == key else f"{OUR_NAMES.get(part, part)}_variance"]
        assert ours == pytest.approx(expected, rel=1e-4, abs=1e-12)
    assert Target(model).family.n_parameters == entry["n_parameters"]
    later = ppl.log_density(result, progressbar=False)[entry["diffuse_steps"] :]
    assert later.sum() == pytest.approx(entry["loglik_after_diffuse"], abs=1e-5)
    widths = np.diag(result["constant_data"]["initial_cov"])[: len(entry["diffuse_states"])]
    diffuse = result["fit"]["log_likelihood"] + np.log(widths).sum() / 2
    assert diffuse == pytest.approx(entry["loglik"], abs=1e-5)
    states, sd = (
        ppl.latents(result, progressbar=False).isel(time=entry["rows"]),
        entry["smoothed_sd"],
    )
    np.testing.assert_allclose((states["states"] - entry["smoothed_mean"]) / sd, 0, atol=1e-4)
    np.testing.assert_allclose(states["states_sd"], sd, 1e-4)
    if exog is None:
        assert_forecast(result, entry)


def test_the_reference_arma():
    entry = REFERENCE["arma_lake_huron_p1_q1"]
    result = fit(ppl.structural(table_of(entry)["level"], "constant", arma=(1, 1), noise=None))
    assert result["fit"]["log_likelihood"] == pytest.approx(entry["loglik"], abs=1e-7)
    for ours, theirs in {
        "intercept": "mean",
        "ar": "ar",
        "ma": "ma",
        "arma_variance": "variance",
    }.items():
        np.testing.assert_allclose(draws_of(result)[ours][0], entry[theirs], 1e-4)
    assert_forecast(result, entry)


def model_of(name, **more):
    return ppl.structural(SERIES, exog=EXOG[:LENGTH], **MODELS[name] | more)


def assert_dense(name):
    model, arguments = model_of(name), MODELS[name]
    values = {}
    for number, (key, own) in enumerate(Target(model).family.parameters.items()):
        given = np.atleast_1d(VALUES.get(key, 0.1 * (number + 1) * np.arange(1, 4)))
        values[key] = given[: own.shape[0]] if own.shape else given[0]
    result = fit(pm.do(model, values), "map")
    start = result["constant_data"]["initial_cov"]
    starts, length = dict(zip(start["state"].values, np.diag(start))), LENGTH + AHEAD
    drifting = {key: EXOG[key].to_numpy() for key in arguments.get("drifting", ())}
    trend, fixed = arguments.get("trend", "level"), EXOG.drop(columns=list(drifting))
    parts = processes.covariances(
        values, length, starts, trend, arguments.get("seasonal"), drifting
    )
    level = values.get("intercept", SERIES.mean() * ("trend" in parts))
    means, noise = level + fixed.to_numpy() @ values["coefficients"], values.get("obs_variance", 0)
    logp, given = processes.condition(parts, noise, np.r_[SERIES, [np.nan] * AHEAD] - means)
    assert result["fit"]["log_likelihood"] == pytest.approx(logp, abs=1e-4)

    found, centres = ppl.decompose(result, progressbar=False), fixed[:LENGTH][SERIES.notna()].mean()
    nothing = np.zeros(length), np.zeros((length, length))
    offsets = dict(((fixed - centres) * values["coefficients"]).items())
    offsets["trend"] = level + centres @ values["coefficients"]
    assert set(found["part"].values) == {*parts, *offsets}
    for part in found["part"].values:
        (mean, cov), ours = given.get(part, nothing), found.sel(part=part)
        np.testing.assert_allclose(ours["mean"], (mean + offsets.get(part, 0))[:LENGTH], atol=1e-4)
        np.testing.assert_allclose(ours["sd"] ** 2, np.diag(cov)[:LENGTH], atol=1e-3)
        np.testing.assert_allclose(ours["upper"], ours["mean"] + 1.598193 * ours["sd"], atol=1e-4)
    whole = ppl.reconstruct(result, progressbar=False)["mean"][:, 0]
    np.testing.assert_allclose(found["mean"].sum("part"), whole, atol=1e-9)

    mean, cov = (given["all"][0] + means)[LENGTH:], given["all"][1][LENGTH:, LENGTH:]
    cov, ahead = cov + noise * np.eye(AHEAD), ppl.forecast(result, AHEAD, EXOG[LENGTH:], **QUIET)
    np.testing.assert_allclose(ahead["mean"][:, 0], mean, atol=1e-4)
    np.testing.assert_allclose(ahead["sd"][:, 0] ** 2, np.diag(cov), 1e-3)
    paths = ppl.forecast_draws(result, AHEAD, 2000, EXOG[LENGTH:], **QUIET).values[..., 0]
    white = np.linalg.solve(np.linalg.cholesky(cov), (paths - mean).T)
    np.testing.assert_allclose(white @ white.T / 2000, np.eye(AHEAD), atol=4.5 * (2 / 2000) ** 0.5)
    return result


@pytest.mark.parametrize("name", MODELS)
def test_dense_conditioning(name):
    assert_dense(name)


def test_it_catches_a_wrong_frequency_and_an_uncentred_regressor():
    with planted(trigonometric_season, "math.cos(math.tau * j /", "math.cos(math.tau * 1 /"):
        assert_dense("seasons")
    with planted(_design, "-means[fixed]", "0"):
        assert_dense("smooth")


@pytest.mark.parametrize("name", ["all", "arma", "cycle", "seasons"])
def test_the_compiled_density_is_pymcs_and_has_its_own_slope(name):
    assert_same_density(model := model_of(name))
    space = Target(model).choose_coordinates(value_variables=True).space
    density, size = space.density(gradient=True), space.layout.size
    position, gradient = np.random.default_rng(1).normal(0, 0.5, size), np.empty(size)
    density(position, gradient)
    ahead, behind = (density.map(position + s * np.eye(size), size)[0] for s in (1e-5, -1e-5))
    np.testing.assert_allclose(gradient, (ahead - behind) / 2e-5, 1e-5, 1e-5)


@pytest.mark.parametrize("prior", [None, pm.Normal.dist(0.2, 0.7)])
@pytest.mark.parametrize(("name", "sign"), [("ar", -1), ("ma", 1)])
def test_the_prior_of_arma_is_its_inner_one_within_the_region(name, sign, prior):
    model = ppl.structural(SERIES, arma=(3, 3), priors={} if prior is None else {name: prior})
    rng = np.random.default_rng(0)
    drawn = (
        rng.normal(0.2, 0.7, (40_000, 3))
        if prior is not None
        else rng.uniform(-1, 1, (40_000, 3)) * [3, 3, 1]
    )
    companions = np.repeat(np.eye(3, k=-1)[None], len(drawn), axis=0)
    companions[:, 0] = -sign * drawn
    inside = np.abs(np.linalg.eigvals(companions)).max(axis=1) < 1
    ours = pm.draw(model[name], 1000, random_seed=0, mode="FAST_COMPILE")
    assert min(stats.ks_2samp(a, b).pvalue for a, b in zip(ours.T, drawn[inside].T)) > 1e-4
    mass, _ = Target(model).family.parameters[name].pattern.log_mass(model[name])
    assert mass == pytest.approx(np.log(inside.mean()), abs=0.08)


def test_a_result_of_every_part_is_saved_rebuilt_and_tracked(tmp_path):
    result = sample(model_of("all"), draws=10, tune=50)
    opened = reopened(result, tmp_path)
    assert opened["posterior"]["coefficient_variance"]["drifting"].values.tolist() == ["v"]
    assert opened["posterior"]["coefficients"]["regressor"].values.tolist() == ["u", "w"]
    assert ppl.decompose(opened, **QUIET).identical(ppl.decompose(result, **QUIET))
    assert Target(ppl.model_from(opened)).uses_family_density
    assert np.isfinite(ppl.simulate(opened, 2, **QUIET)).all()
    one, row = opened.isel(chain=[0], draw=[0]), EXOG[LENGTH : LENGTH + 1]
    ahead, tracker = ppl.forecast(one, 1, row, **QUIET), ppl.KalmanFilter.from_result(one).predict()
    mean, sd = ahead["mean"].item(), ahead["sd"].item()
    np.testing.assert_allclose(
        np.r_[tracker.expected(row)[0], tracker.expected(row)[1][0]], [mean, sd**2]
    )
    assert tracker.update(1.0, row) == pytest.approx(stats.norm.logpdf(1.0, mean, sd))
    new = pd.concat([pd.Series([1.0], row.index, name="y"), row], axis=1)
    assert ppl.log_density(one, new, **QUIET).item() == pytest.approx(
        stats.norm.logpdf(1, mean, sd)
    )


def test_select_ranges_over_parts_and_passes_orders_and_names_whole():
    options = {"exog": EXOG[:LENGTH], "criterion": "bic"} | QUIET
    seasons = [None, 4, {4: 1}]
    found = ppl.select(
        ppl.structural, SERIES, seasonal=seasons, arma=(1, 0), drifting=["u", "v"], **options
    )
    assert found.index.names == ["seasonal"] and len(found) == 3
    assert {"ar", "coefficient_variance"} <= set(found.attrs["results"][4]["posterior"])
    found = ppl.select(ppl.structural, SERIES, arma=[None, (1, 0)], drifting=[[], ["u"]], **options)
    assert found["bic"].nunique() == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seasonal": 365.25}, "harmonics, as in"),
        ({"seasonal": {7: 4}}, "at most 3 harmonics"),
        ({"seasonal": {12: 4, 4: 1}}, "harmonic 3 of the period 12 is harmonic 1 of 4"),
        ({"seasonal": {1: 1}}, "at least 2 steps"),
        ({"seasonal": {10**7: 10**6}}, "limit of 500"),
        ({"arma": (1, 1, 1)}, "pair of orders"),
        ({"arma": (100, 0)}, "up to 24"),
        ({"cycle": 10}, "True or False"),
        ({"drifting": ["u"]}, "'u', not found in `exog`"),
        ({"trend": "constant"}, "nothing in this model changes"),
        ({"noise": "t"}, "student_t"),
    ],
)
def test_bad_parts_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.structural(SERIES, **arguments)
