"""A run goes on until it converges, and says what it did."""

import json

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pplatent as ppl
from pplatent import _progress
from pplatent._mcmc.chains import Course, ThreadedChains
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._progress import Progress
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target
from tests.harness.running import QUIET, reopened
from tests.samplers.wells import PLANE


@pytest.fixture(scope="module")
def model():
    return ppl.gaussian_mixture(ppl.datasets.faithful(), 2)


@pytest.fixture(scope="module")
def slow(model):
    return ppl.sample(model, "metropolis", **QUIET)


def rounds(result):
    return json.loads(result.attrs["rounds"])


def test_a_slow_sampler_goes_on_until_it_converges(model, slow, tmp_path):
    report, thins = ppl.diagnose(slow), [own["thin"] for own in rounds(reopened(slow, tmp_path))]
    assert report.ok and report.max_rhat <= 1.008 and report.min_ess_bulk >= 500
    assert thins[0] == 1 < thins[-1] == slow.attrs["thin"] and "lacked" in rounds(slow)[0]
    assert dict(slow["sample_stats"].sizes) == {"chain": 4, "draw": 1000}
    with pytest.warns(ppl.DiagnosticWarning):
        fixed = ppl.sample(model, "metropolis", thin=1, **QUIET)
    assert fixed.attrs["thin"] == 1 and "rounds" not in fixed.attrs


def test_an_easy_model_takes_one_round(model):
    default, fixed = (ppl.sample(model, thin=thin, **QUIET) for thin in ("auto", 1))
    assert len(rounds(default)) == 1
    xr.testing.assert_equal(default["posterior"], fixed["posterior"])


def test_neither_cores_nor_checks_change_the_draws(model, slow):
    other = ppl.sample(model, "metropolis", cores=1, compute_convergence_checks=False, **QUIET)
    xr.testing.assert_equal(other["posterior"], slow["posterior"])


def test_a_spent_budget_says_what_more_would_cost(model, slow):
    with pytest.warns(ppl.DiagnosticWarning):
        result = ppl.sample(model, "metropolis", effort=0.004, **QUIET)
    assert result.attrs["thin"] < slow.attrs["thin"]
    text = ppl.diagnose(result, warn=False).problems[0]
    assert "budget" in text and "seconds" in text
    effort = float(text.partition("effort=")[2].split()[0])
    assert ppl.diagnose(ppl.sample(model, "metropolis", effort=2 * effort, **QUIET)).ok


def test_too_few_draws_to_converge_are_not_waited_for(model):
    result = ppl.sample(model, "metropolis", draws=50, compute_convergence_checks=False, **QUIET)
    assert len(rounds(result)) == 1


def test_ctrl_c_keeps_the_last_whole_round(model, monkeypatch):
    def update(self, done, total):
        if self._label.startswith("Sampling on"):
            raise KeyboardInterrupt

    options = QUIET | {"compute_convergence_checks": False}
    first = ppl.sample(model, "metropolis", thin=1, **options)
    monkeypatch.setattr(Progress, "update", update)
    result = ppl.sample(model, "metropolis", cores=1, **options)
    xr.testing.assert_equal(result["posterior"], first["posterior"])
    assert any("interrupted" in note for note in ppl.diagnose(result, warn=False).notes)


def test_the_progress_bar_says_what_it_waits_for(model, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    ppl.sample(model, "metropolis", random_seed=0)
    shown = capsys.readouterr().err
    assert "Sampling on, for R-hat (1." in shown or "Sampling on, for ESS (" in shown


def test_an_extended_round_is_one_chain_at_twice_the_thinning(model):
    def chains():
        target = Target(model)
        search = ModeSearch(target, np.random.default_rng(0), False)
        return ThreadedChains(target, search, [search.centre], [np.random.default_rng(1)], 20, 1)

    quiet, sampler, extended = Progress("", False), GibbsSampler(), chains()
    extended.run(Course(sampler, 3, 10), quiet, True)
    ours, run = extended.run(Course(sampler, 6, None, extends=True), quiet, True)
    whole, plain = chains().run(Course(sampler, 6, 10), quiet, False)
    np.testing.assert_array_equal(ours[..., :11], whole[..., :11])
    np.testing.assert_array_equal(run.stats["n_evaluations"], plain.stats["n_evaluations"])


def test_the_default_takes_smaller_steps_after_divergences():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("log_sd", 0, 0.8)), shape=2)
    options = QUIET | {"compute_convergence_checks": False}
    named, default = (ppl.sample(model, method, **options) for method in ("nuts", "auto"))
    first, last = (int(result["sample_stats"]["diverging"].sum()) for result in (named, default))
    assert last < first / 5 and "target_accept=0.9" in default.attrs["sampler"]
    assert "target_accept" not in named.attrs["sampler"]


def test_a_comparison_marks_the_run_that_missed_a_mode():
    with pytest.warns(ppl.DiagnosticWarning, match="nuts"):
        table = ppl.compare_samplers(PLANE.model(), ["tempering", "metropolis", "nuts"], **QUIET)
    assert table["converged"].to_dict() == {"tempering": True, "metropolis": True, "nuts": False}
    assert "missed a mode" in table["remark"]["nuts"]


def test_it_does_so_when_only_another_run_found_the_mode(monkeypatch):
    monkeypatch.setattr(ModeSearch, "_opposite_pairs", lambda self, rng: [])
    monkeypatch.setattr(ModeSearch, "_unexplained", lambda self, rng: [])
    with pytest.warns(ppl.DiagnosticWarning, match="nuts"):
        table = ppl.compare_samplers(PLANE.model(), ["tempering", "nuts"], **QUIET)
    assert ppl.diagnose(table.attrs["results"]["nuts"]).ok
    assert table["converged"].to_dict() == {"tempering": True, "nuts": False}


@pytest.mark.parametrize(
    "options", [{"thin": "often"}, {"effort": 0}, {"effort": "high"}, {"thin": 3, "effort": 2}]
)
def test_bad_lengths_are_named(model, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        ppl.sample(model, **options)
