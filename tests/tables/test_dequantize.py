"""Noise over each step: its law, what it cures, and its bound."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._data.lattices import Lattice
from tests.families.neural.oracle import trained
from tests.harness.planting import planted
from tests.harness.running import QUIET, UNCHECKED, draws_of


def ratings(size=600):
    return pd.DataFrame({"stars": np.random.default_rng(0).normal(3, 0.9, size).round()})


def test_each_column_gets_uniform_noise_over_its_own_step():
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 30, 500)
    frame = pd.DataFrame(
        {
            "whole": pd.array(np.where(counts == 3, None, counts), "Int64"),
            "tenths": (40 + counts / 10).astype(np.float32),
            "grams": 3000 + 25 * counts,
            "shade": counts / 255,
            "real": rng.normal(size=500),
            "flag": counts > 9,
            "text": counts.astype(str),
        }
    )
    before, smooth = frame.copy(), ppl.dequantize(frame, random_seed=1)
    np.testing.assert_allclose(smooth.steps, [1, 0.1, 25, 1 / 255, 0, 0, 0])
    noise = (smooth.iloc[:, :4] - frame.iloc[:, :4].astype(float)) / smooth.steps.iloc[:4]
    for name in noise:
        assert stats.kstest(noise[name].dropna(), stats.uniform(-0.5, 1).cdf).pvalue > 1e-3
    assert smooth.isna().equals(frame.isna()) and frame.iloc[:, 4:].equals(smooth.iloc[:, 4:])
    pd.testing.assert_frame_equal(frame, before)
    assert list(ppl.dequantize(frame, {"grams": 5}).steps) == [0, 0, 5, 0, 0, 0, 0]


def test_rows_may_be_picked_but_a_changed_column_is_noticed():
    smooth = ppl.dequantize(ratings())
    assert smooth.sample(frac=0.5).iloc[:50].steps["stars"] == 1
    with pytest.warns(UserWarning, match="'stars' was changed after `dequantize`"):
        assert smooth.assign(stars=2 * smooth["stars"]).steps["stars"] == 0


@pytest.mark.parametrize(
    ("data", "step", "message"),
    [
        (ratings(), 2, "'stars' are not whole steps of 2 apart"),
        (ratings(), -1, "`step` must be a number"),
        (ratings(), {"star": 1}, "`step` names 'star'"),
        (np.sqrt([2, 3, 5, 7]), None, "No column of `data` is rounded"),
        (ppl.dequantize(ratings()), None, "dequantized already"),
    ],
)
def test_bad_input_is_named(data, step, message):
    with pytest.raises(ValueError, match=message):
        ppl.dequantize(data, step)


def test_it_stops_a_mixture_from_collapsing():
    with pytest.raises(ValueError, match=r"starts collapsed.*`dequantize\(data, {'stars': 1.0}\)`"):
        ppl.fit(ppl.gaussian_mixture(ratings(), 6), n_init=1, **QUIET)
    spiked = ppl.fit(ppl.gaussian_mixture(ratings(), 3), "map", **UNCHECKED)
    assert any("`dequantize(data, " in text for text in ppl.diagnose(spiked, warn=False).problems)
    shares = ratings()["stars"].value_counts(normalize=True)
    # No distribution over whole numbers can beat the entropy.
    assert ppl.log_density(spiked, progressbar=False).mean() > -stats.entropy(shares) + 0.5
    smooth = ppl.dequantize(ratings(), random_seed=1)
    result = ppl.fit(ppl.gaussian_mixture(smooth, 3), "map", **UNCHECKED)
    assert "collapsing" not in repr(ppl.diagnose(result, warn=False))
    bound = ppl.discrete_bound(result, smooth, **QUIET).mean()
    assert -stats.entropy(shares) - 0.1 < bound < -stats.entropy(shares)


def test_other_families_suggest_it_too():
    rng = np.random.default_rng(0)
    stairs = pd.Series(np.cumsum(rng.random(700) < 0.01), name="floor")
    rare = pd.DataFrame(rng.normal(size=(400, 4))).assign(rare=1.0 * (np.arange(400) % 99 == 0))
    for model in (ppl.structural(stairs), ppl.factor_analysis(rare, 1)):
        report = ppl.diagnose(ppl.fit(model, "map", **UNCHECKED), warn=False)
        assert any("collapsing onto repeated values" in text for text in report.problems)
    assert "collapsing" not in repr(
        ppl.diagnose(ppl.fit(ppl.gaussian_mixture(ratings(), 1), **QUIET))
    )


def test_the_bound_is_the_mean_log_density_over_the_box():
    values = ratings(200)["stars"].to_numpy() / 4
    smooth = ppl.dequantize(values, random_seed=1)
    result = ppl.fit(ppl.gaussian_mixture(smooth, 1), **QUIET)
    mean, variance = (draws_of(result)[name].item() for name in ("means", "covariances"))
    normal = stats.norm(mean, np.sqrt(variance))
    exact = normal.logpdf(values) - 0.25**2 / 24 / variance + np.log(0.25)
    assert (exact < np.log(normal.cdf(values + 0.125) - normal.cdf(values - 0.125))).all()

    def check():
        found = ppl.discrete_bound(result, smooth, 100, **QUIET)
        assert (abs(found - exact) < 5 * found["standard_error"]).all()

    check()
    with planted(Lattice.redrawn, "uniform(-0.5, 0.5,", "uniform(0, 1,"):
        check()


def test_training_redraws_the_noise_on_every_pass(monkeypatch):
    rng = np.random.default_rng(0)
    counts = np.arange(40)[:, None] * [1, 2, 1] + rng.integers(0, 3, (40, 3)) * [0, 1, 1]
    smooth, seen, sound = ppl.dequantize(counts, 1, random_seed=1), [], Lattice.redrawn

    def watched(self, values, rng):
        seen.append(drawn := sound(self, values, rng))
        assert np.array_equal(drawn.round(), values.round())
        return drawn

    monkeypatch.setattr(Lattice, "redrawn", watched)
    record = trained(smooth, 1, (), fit={"max_iter": 5})["fit"]
    assert record["discrete_bound"] == record["elbo"]
    passes = [np.sort(rows[:, 0]) for rows in seen if len(rows) == 40]
    assert len(np.unique(passes, axis=0)) == len(passes) >= 5
    seen.clear()
    with pytest.warns(ppl.DiagnosticWarning):
        ppl.energy.quadratic(smooth).train(smooth, updates=5, **QUIET)
    assert len(np.unique([np.sort(rows[:, 0]) for rows in seen], axis=0)) == 5
