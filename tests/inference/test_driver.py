"""`sample`: seeds, cores, progress, Ctrl-C and its arguments."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import pplatent as ppl
from pplatent._mcmc import chain
from pplatent._progress import Progress
from tests.families.mixture import oracle
from tests.harness.running import sample


@pytest.fixture(scope="module")
def model():
    return ppl.gaussian_mixture(oracle.clusters(missing=0.1), 2)


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_a_seed_gives_the_same_draws_whatever_cores_is(model, method):
    one, three = (sample(model, method, draws=50, chains=3, cores=n) for n in (1, 3))
    xr.testing.assert_identical(one["posterior"], three["posterior"])
    means = one["posterior"]["means"]
    assert not np.array_equal(means[0], means[1])
    other = sample(model, method, draws=50, chains=3, random_seed=1)
    assert not np.array_equal(means, other["posterior"]["means"])


def test_thin_multiplies_only_the_transitions_after_warm_up(model):
    every = ppl.unalign(sample(model, "gibbs", draws=30))["posterior"]["means"]
    third = ppl.unalign(sample(model, "gibbs", draws=10, thin=3))["posterior"]["means"]
    np.testing.assert_array_equal(third, every[:, 2::3])


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_the_shortest_run(model, method):
    assert sample(model, method, draws=1, tune=0, chains=1)["posterior"]["weights"].size == 2


def test_a_long_run_shows_progress_unless_told_not_to(model, monkeypatch, capsys):
    monkeypatch.setattr("pplatent._progress._QUIET_SECONDS", 0)
    sample(model, draws=50)
    assert not any(capsys.readouterr())
    sample(model, draws=50, progressbar=True)
    shown = capsys.readouterr().err
    assert "Sampling 2 chains" in shown and "100%" in shown


def interrupt_after(monkeypatch, iterations):
    """Raise where Ctrl-C would: in the main thread, while the chains are running."""

    def update(self, done, total):
        if iterations < done < total:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "update", update)
    monkeypatch.setattr("pplatent._mcmc.driver._SLICE_SECONDS", 0.002)
    monkeypatch.setattr("pplatent._mcmc.chain._BATCH_SECONDS", 0.001)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_ctrl_c_returns_the_draws_so_far(model, method, monkeypatch):
    interrupt_after(monkeypatch, 1200)
    cut = sample(model, method, draws=100_000, cores=2)
    monkeypatch.undo()
    means = ppl.unalign(cut)["posterior"]["means"]
    assert 0 < means.sizes["draw"] < 100_000
    assert any("interrupted" in text for text in ppl.diagnose(cut, warn=False).problems)
    whole = ppl.unalign(sample(model, method, draws=means.sizes["draw"]))["posterior"]["means"]
    assert all(any(np.array_equal(a, b) for b in whole) for a in means)


@pytest.mark.parametrize("seconds", [0, 1e-4])
def test_a_draw_may_span_many_calls_of_the_kernel(model, seconds, monkeypatch):
    options = {"draws": 10, "tune": 60, "thin": 70}
    whole = sample(model, "langevin", **options)
    monkeypatch.setattr(chain, "_BATCH_SECONDS", seconds)
    in_pieces = sample(model, "langevin", **options)
    for group in ("posterior", "sample_stats"):
        xr.testing.assert_equal(in_pieces[group], whole[group])
    assert (whole["sample_stats"]["n_evaluations"] == 70).all()


@pytest.mark.parametrize("through_pymc", [False, True])
def test_ctrl_c_need_not_wait_for_a_whole_draw(model, through_pymc, monkeypatch):
    run, asked = chain._run, []

    def interrupted(transition, rng, position, thin, positions, stats):
        asked.append(thin * len(stats))
        if len(asked) > 5 or asked[-1] >= 10**7:
            raise KeyboardInterrupt
        run(transition, rng, position, thin, positions, stats)

    monkeypatch.setattr(chain, "_run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        if through_pymc:
            step = ppl.Gibbs(model=model, thin=10**7)
            step.setup_chain(np.random.default_rng(0), 0, 1)
            step.step(model.initial_point())
        else:
            sample(model, "gibbs", draws=5, tune=0, chains=1, thin=10**7)
    assert 1 < max(asked) < 10**7


def test_ctrl_c_during_warm_up_has_nothing_to_return(model, monkeypatch):
    interrupt_after(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt):
        sample(model, "gibbs", tune=100_000)


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"tune": -1}, {"chains": 2.5}, {"cores": 0}, {"method": "x"}], ids=str
)
def test_bad_arguments_are_named(model, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        sample(model, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 10**10},
        {"tune": 10**10},
        {"tune": 10**9},
        {"thin": 10**20},
        {"thin": 10**9},
        {"chains": 10**7},
        {"thin": 10**6, "method": "nuts"},
        {"n_candidates": 10**9, "method": "sir"},
        {"max_treedepth": 10**20, "method": "nuts"},
    ],
    ids=str,
)
def test_a_run_too_large_is_refused_before_it_allocates(model, options):
    with pytest.raises(ValueError, match="past the limit") as refusal:
        sample(model, **options)
    assert f"`{next(iter(options))}`" in str(refusal.value)


def test_too_many_starts_are_refused(model):
    for search in (partial(ppl.fit, model), partial(ppl.kmeans, oracle.clusters(), 2)):
        with pytest.raises(ValueError, match="`n_init` is 1,000,000,000, past the limit"):
            search(n_init=10**9)


def test_a_table_is_not_a_model():
    with pytest.raises(TypeError, match="gaussian_mixture"):
        sample(oracle.clusters())


@pytest.mark.parametrize("obs_cov", [None, "full", 1.0, np.nan])
def test_the_noise_matrix_of_very_many_columns_is_refused(obs_cov):
    with pytest.raises(ValueError, match='Pass obs_cov="diag"'):
        ppl.state_space(np.random.default_rng(0).normal(size=(12, 50_000)), 2, obs_cov=obs_cov)
