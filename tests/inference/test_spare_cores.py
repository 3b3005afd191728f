"""A long table's pass is cut into parts. Their sum is the whole, whichever threads take them."""

import threading
import time

import numpy as np
import pytest

import pplatent as ppl
from pplatent._data.tiles import TILE
from pplatent._families.ica import noise_free
from pplatent._families.mixture import shared
from pplatent._numerics import team
from pplatent._numerics.callbacks import move
from pplatent._numerics.wrapped import in_python
from pplatent._targets.target import Target
from tests.harness.running import UNCHECKED, draws_of, sample

LENGTH = 9001
_rng = np.random.default_rng(0)
CLUSTERS = _rng.normal(size=(LENGTH, 3)) + 2.5 * _rng.integers(2, size=(LENGTH, 1))
GAPPED = np.where(_rng.random(CLUSTERS.shape) < 0.01, np.nan, CLUSTERS)
MIXED = _rng.laplace(size=(LENGTH, 2)) @ _rng.normal(size=(2, 3)) + 0.3 * CLUSTERS
WEIGHTS = _rng.integers(1, 4, LENGTH)
MODELS = {
    "full": lambda: ppl.gaussian_mixture(GAPPED, 2),
    "diag": lambda: ppl.gaussian_mixture(GAPPED, 2, "diag", row_weights=WEIGHTS),
    "ica": lambda: ppl.ica(MIXED, source="sech"),
    "reduced ica": lambda: ppl.ica(MIXED, 2, "sech", row_weights=WEIGHTS),
}


@pytest.fixture
def teams(monkeypatch):
    made, of = [], team.Team.of
    monkeypatch.setattr(team.Team, "of", lambda *given: made.append(of(*given)) or made[-1])
    return made


def never_share(monkeypatch):
    monkeypatch.setattr(shared, "_LEAST_ROWS", LENGTH)
    monkeypatch.setattr(noise_free, "_LEAST_SHARED_ROWS", LENGTH)


@pytest.mark.parametrize("length", [0, 7, 8, 31, 1000])
def test_spans_cover_everything_once_or_are_none(length):
    spans = team.spans(length, 4)
    assert len(spans) == {0: 0, 7: 0, 8: 2, 31: 4, 1000: 16}[length]
    assert not spans or [n for span in spans for n in range(*span)] == list(range(length))


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("gradient", [True, False])
def test_the_parts_add_up_to_the_whole_density(make, gradient, teams, monkeypatch):
    space = Target(make()).space
    points = np.random.default_rng(1).normal(0, 0.1, (3, space.layout.size))
    in_parts = space.density(gradient).map(points, space.layout.size)
    never_share(monkeypatch)
    whole = Target(make()).space.density(gradient).map(points, space.layout.size)
    assert len(teams) == 1
    for ours, theirs in zip(in_parts[: 1 + gradient], whole):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("name", "method"), [("full", "gibbs"), ("full", "nuts"), ("ica", "auto")])
def test_spare_cores_change_no_draw_and_leave_no_thread(name, method, teams):
    model, before = MODELS[name](), threading.active_count()
    one, two = (sample(model, method, draws=50, tune=50, chains=1, cores=n) for n in (1, 2))
    assert teams and one["posterior"].equals(two["posterior"])
    assert threading.active_count() <= before


def test_shared_labels_are_independent_draws():
    """Two parts with the same rows and the same uniforms would double the variance."""
    half = CLUSTERS[: 35 * TILE]
    model = ppl.gaussian_mixture(np.vstack([half, half, GAPPED[np.isnan(GAPPED).any(axis=1)]]), 2)
    point, family = ppl.fit(model, n_init=1, **UNCHECKED), Target(model).marginal
    chances = ppl.latents(point, progressbar=False)["membership"].values[:, 0]
    parameters = family.layout.join(draws_of(point), (1,))[0]
    mixture, rng, counts = family.workspace(), np.random.default_rng(2), []
    draw = shared.shared_draw(family.emissions, mixture)
    for _ in range(2000):
        move(draw, rng, parameters, np.zeros(0))
        counts.append(mixture.counts[0])
    variance = chances @ (1 - chances)
    assert abs(np.mean(counts) - chances.sum()) < 4 * np.sqrt(variance / 2000)
    assert abs(np.var(counts) / variance - 1) < 4 * np.sqrt(2 / 2000)


def test_a_helper_takes_parts():
    workers = set()

    def part(given, out):
        workers.add(threading.get_ident())
        time.sleep(0.002)
        out[:] = 2 * given
        return 1.0

    out = np.zeros(3)
    with team.spare_cores(1):
        whole = team.Team.of([in_python(part) for _ in range(4)], 3, 3)
        for attempt in range(2000):
            assert whole.total(np.arange(3.0) + attempt, out) == 4
            assert (out == 8 * (np.arange(3) + attempt)).all()
            if len(workers) == 2:
                break
    assert len(workers) == 2


def test_an_idle_helper_looks_once_between_ever_longer_naps(monkeypatch):
    looks, naps, enough = [], [], threading.Event()
    monkeypatch.setattr(team, "_look_for_work", lambda offers, count, _: looks.append(count))
    helpers = team._Helpers(1)

    def nap(seconds):
        naps.append(seconds)
        if len(naps) == 10:
            helpers._is_over.set()
            enough.set()

    monkeypatch.setattr(helpers._is_over, "wait", nap)
    helpers.join(team.Team.of([in_python(lambda given, out: 0.0)], 1, 1))
    assert enough.wait(60)
    helpers.dismiss()
    assert looks[1:] == [1] * 9 and naps == sorted(naps) and naps[-1] == team._LONGEST_NAP
