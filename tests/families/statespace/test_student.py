"""Student's t noise, against integrals over the level that involve no scales and no filter."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pplatent as ppl
from pplatent._families.statespace.scale_mixture import student_sweep
from pplatent._families.statespace.student import convolve
from tests.harness.agreement import assert_agree, importance_moments
from tests.harness.planting import planted
from tests.harness.running import QUIET, draws_of, sample

SERIES = np.array([0.1, -0.3, 0.4, 4.0, 0.6, np.nan, 1.2, 0.9])
SHAPES = {"obs_variance": (3, 12), "level_variance": (3, 15), "df": (4, 1)}
PRIORS = {name: pm.Gamma.dist(*numbers) for name, numbers in SHAPES.items()}
GRID = np.linspace(-7, 9, 200)


def on_a_grid(values, series=SERIES):
    """The likelihood, up to a flat start's constant, and the level's smoothed density (T, grid)."""
    moves = stats.norm.pdf(GRID[:, None], GRID, values["level_variance"] ** 0.5) * (
        GRID[1] - GRID[0]
    )
    cells = stats.t.pdf(series[:, None], values["df"], GRID, values["obs_variance"] ** 0.5)
    cells, ahead, behind = np.nan_to_num(cells, nan=1), [np.ones(len(GRID))], [np.ones(len(GRID))]
    for first, last in zip(cells[:-1], cells[:0:-1]):
        ahead.append(moves @ (ahead[-1] * first))
        behind.insert(0, moves @ (behind[0] * last))
    joint = cells * ahead * behind
    return joint[0].sum(), joint / joint[0].sum()


@pytest.fixture(scope="module")
def exact():
    """Draws from the prior, their log weights, and the level's posterior density."""
    rng = np.random.default_rng(0)
    drawn = {name: rng.gamma(a, 1 / b, 2500) for name, (a, b) in SHAPES.items()}
    weights, levels = map(
        np.array, zip(*(on_a_grid(row) for _, row in pd.DataFrame(drawn).iterrows()))
    )
    return drawn, np.log(weights), np.tensordot(weights / weights.sum(), levels, 1)


@pytest.fixture(scope="module")
def result():
    return sample(ppl.structural(SERIES, noise="student_t", priors=PRIORS), draws=3000)


def test_the_posterior_is_exact(exact, result):
    assert_agree(result, expected := importance_moments(*exact[:2]))
    with planted(student_sweep, 'if name != "df"', "if True"):
        assert_agree(
            sample(ppl.structural(SERIES, noise="student_t", priors=PRIORS), draws=3000), expected
        )


def test_nuts_on_explicit_states_agrees(exact):
    model = ppl.structural(SERIES, noise="student_t", priors=PRIORS, explicit_latents=True)
    drawn = pm.sample(
        model=model, chains=2, cores=1, var_names=list(PRIORS), target_accept=0.9, **QUIET
    )
    assert_agree(drawn, importance_moments(*exact[:2]))


def test_the_level_is_that_of_the_grid(exact, result):
    mean, found = exact[2] @ GRID, ppl.latents(result, **QUIET)
    sd = np.sqrt(exact[2] @ GRID**2 - mean**2)
    np.testing.assert_allclose((found["states"][:, 0] - mean) / sd, 0, atol=0.15)
    np.testing.assert_allclose(found["states_sd"][:, 0], sd, 0.12)
    assert found["weight"].argmin() == 3 and np.isnan(found["weight"][5])


def test_one_draws_predictions_are_those_of_the_grid(result):
    one = result.isel(chain=[0], draw=[0] * 400)
    values = {name: own[0] for name, own in draws_of(one).items()}
    whole, steps = on_a_grid(values)[0], np.flatnonzero(~np.isnan(SERIES))
    left_out = [
        whole / on_a_grid(values, np.where(np.arange(8) == t, np.nan, SERIES))[0] for t in steps
    ]
    stored = ppl.log_likelihood(one, **QUIET)["log_likelihood"]["x"].values[0]
    np.testing.assert_allclose(-np.log(np.exp(-stored).mean(axis=0)), np.log(left_out), atol=0.25)
    pasts = np.log([on_a_grid(values, SERIES[: t + 1])[0] for t in range(8)])
    np.testing.assert_allclose(ppl.log_density(one, **QUIET)[1:], np.diff(pasts), atol=0.25)
    ahead, paths = ppl.forecast(one, 1, **QUIET), ppl.forecast_draws(one, 1, 4000, **QUIET)
    for side, share in (("lower", 0.055), ("upper", 0.945)):
        assert (paths < ahead[side].item()).mean() == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("df", [1.0, 4.0, 60.0])
@pytest.mark.parametrize(("error", "spread"), [(0.3, 0.01), (3.0, 2.0), (40.0, 0.5)])
def test_the_convolution(error, spread, df):
    def product(z):
        return stats.norm.pdf(z) * stats.t.pdf(error - z * spread**0.5, df, scale=0.7)

    expected = integrate.quad(product, -12, 12, epsabs=0, points=[0])[0]
    assert convolve(error, spread, 0.49, df)[0] == pytest.approx(np.log(expected), abs=1e-4)


def test_spikes_leave_the_variances_alone():
    rng = np.random.default_rng(0)
    series = rng.normal(0, 0.3, 150).cumsum() + rng.normal(size=150)
    series[[20, 70, 149]] += [40, -60, 50]
    found = ppl.sample(ppl.structural(series, noise="student_t"), draws=500, **QUIET)
    assert ppl.diagnose(found).ok and found["posterior"]["obs_variance"].mean() < 1.5
    assert abs(ppl.forecast(found, 1, **QUIET)["mean"].item() - series[-6:-1].mean()) < 2


def test_other_methods_say_what_applies():
    model = ppl.structural(SERIES, noise="student_t")
    for run in (ppl.fit, lambda m: ppl.fit(m, "em"), lambda m: ppl.sample(m, "nuts"), ppl.evidence):
        with pytest.raises(ValueError, match='"gibbs" or "auto"'):
            run(model)
    with pytest.raises(ValueError, match="explicit_latents=True"):
        model.logp()
