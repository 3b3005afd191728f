"""The BIC and the ELBO rank models with different wide states, in any units."""

import numpy as np
import pytest

import pplatent as ppl
from tests.harness.running import UNCHECKED


def months(amplitude):
    rng = np.random.default_rng(0)
    season = amplitude * np.sin(np.arange(96) * np.pi / 6)
    return season + rng.normal(0, 0.1, 96).cumsum() + rng.normal(size=96)


def score(model, name):
    """In nats, where higher is better."""
    if name == "bic":
        return -ppl.fit(model, **UNCHECKED)["fit"]["bic"].item() / 2
    return ppl.fit(model, "vb", draws=10, log_likelihood=False, **UNCHECKED)["fit"]["elbo"].item()


def seasons_lead(values, name):
    return score(ppl.structural(values, seasonal=12), name) - score(ppl.structural(values), name)


@pytest.mark.parametrize("name", ["bic", "elbo"])
def test_a_season_wins_only_if_there_is_one(name):
    lead = seasons_lead(months(2.0), name)
    assert 5 < lead < 40 and -30 < seasons_lead(months(0.0), name) < -5
    assert seasons_lead(1e4 * months(2.0) + 1e6, name) == pytest.approx(lead, abs=0.01)


@pytest.mark.parametrize("name", ["bic", "elbo"])
def test_the_width_of_the_start_does_not_count(name):
    system = {"transition": [[1, 1], [0, 1]], "emission": [1, 0], "state_cov": "diag"}
    models = (ppl.state_space(months(0.0), **system, initial_cov=v) for v in (None, 1e5, 1e14))
    assert np.ptp([score(model, name) for model in models]) < 0.01


def test_wide_steps_score_as_the_others_do():
    values = months(2.0)
    values[1] = np.nan  # so that February is first seen at step 13
    result = ppl.fit(ppl.structural(values, seasonal=12), **UNCHECKED)
    terms = ppl.log_density(result, progressbar=False).fillna(0).values
    assert result["fit"]["log_likelihood"] == pytest.approx(terms.sum())
    others = np.r_[terms[12], terms[14:]]
    assert result["fit"]["bic"] == pytest.approx(3 * np.log(95) - 2 * 95 * others.mean())


def test_each_column_has_its_own_units():
    table = ppl.datasets.macro().iloc[:60, :2].cumsum().to_numpy(copy=True)
    table[:20, 1] = np.nan
    system = {"transition": 1, "emission": np.eye(2), "state_cov": "diag", "obs_cov": "diag"}
    before, after = (score(ppl.state_space(table * u, **system), "bic") for u in (1, [1e-3, 1e5]))
    assert before - after == pytest.approx(np.log([1e-3, 1e5]) @ [60, 40], abs=1e-3)
