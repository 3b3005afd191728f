"""A quick calibration, and that its verdict can fail. `./run calibration` runs it in full."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibration import plot
from calibration.cases import CASES, LOG_LIKELIHOOD, SAMPLERS, Case
from calibration.ranks import DRAWS, replicates
from calibration.verdict import EVERY, FALSE_ALARM, p_value, visible_biases, with_pools
from pplatent._targets.dispersal import Dispersal
from tests.harness.planting import planted

THRESHOLD = FALSE_ALARM / (len(CASES) + len(SAMPLERS))
OTHERS = [name for name in SAMPLERS if name != "auto"]
# Each evaluation of these takes an integral or a long filter, so they meet the others only in full.
DEAR = "ordinal-", "structural-"
ON_A_CLIFF = 40, 54, 76


@pytest.mark.parametrize("name", CASES)
def test_each_case_under_the_default_sampler(name):
    assert p_value(replicates(CASES[name], "auto", range(40))["level"]) > THRESHOLD


@pytest.mark.parametrize("sampler", OTHERS)
def test_each_sampler_over_the_cases(sampler):
    compiled = [case for case in CASES.values() if case.density == "compiled family"]
    compiled = [case for case in compiled if not case.name.startswith(DEAR)]
    levels = {(c.name, sampler): replicates(c, sampler, range(3))["level"] for c in compiled}
    assert p_value(with_pools(levels)[EVERY, sampler]) > THRESHOLD


def test_chains_move_where_a_stretched_start_would_lie_on_a_cliff():
    def check():
        found = replicates(CASES["noisy_ica"], "auto", ON_A_CLIFF)
        assert found["correlation"].to_numpy().max() < 0.9

    check()
    with planted(Dispersal._dispersed, " and self._is_within_reach(stretched)", ""):
        check()


def test_a_model_that_did_not_make_the_data_fails():
    class Misread(type(CASES["ppca"].simulator)):
        def model(self, table):
            return super().model(2 * table)

    sound = CASES["ppca"]
    simulator = Misread(sound.simulator.kind, sound.simulator.missing)
    found = replicates(Case("ppca", simulator, sound.invariants), "auto", range(40))
    assert p_value(found["level"]) < THRESHOLD


def gaussian_levels(rng, count, shift=0.0, factor=1.0):
    truths = rng.standard_normal((count, 1))
    ranks = (factor * rng.standard_normal((count, DRAWS)) - shift < truths).sum(axis=1)
    return pd.DataFrame({LOG_LIKELIHOOD: (ranks + rng.random(count)) / (DRAWS + 1)})


def test_the_verdict_has_its_stated_size_and_power():
    rng = np.random.default_rng(0)

    def failures(**bias):
        return sum(p_value(gaussian_levels(rng, 100, **bias)) < 0.01 for _ in range(200))

    shift, narrow, wide = visible_biases(gaussian_levels(rng, 100), 0.01, DRAWS)
    assert failures() <= stats.binom.isf(1e-4, 200, 0.01)
    for bias in [{"shift": shift}, {"factor": narrow}, {"factor": wide}]:
        assert failures(**bias) >= stats.binom.ppf(1e-4, 200, 0.8)


def test_the_picture_is_drawn(tmp_path):
    rng = np.random.default_rng(0)
    plot.draw({("a", "x"): gaussian_levels(rng, 10)}, tmp_path / "ranks.png")
    assert (tmp_path / "ranks.png").read_bytes().startswith(b"\x89PNG")
