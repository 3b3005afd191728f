"""Factor analysis finds tight pairs of columns, which the principal axes pass over."""

import numpy as np
import pytest

import pplatent as ppl
from pplatent._families.family import Objective
from pplatent._optimise.climb import Climb
from pplatent._optimise.search import Search
from pplatent._progress import Progress
from pplatent._targets.target import Target


@pytest.mark.parametrize("objective", Objective)
def test_tight_pairs_win_over_broad_factors(objective):
    rng = np.random.default_rng(0)
    truth = np.repeat(np.eye(6), [2, 2, 2, 5, 5, 5], axis=0)
    noise = np.repeat([0.05, 0.6], [6, 15])
    rows = rng.normal(size=(150, 6)) @ truth.T + noise * rng.normal(size=(150, 21))
    landscape = Target(ppl.factor_analysis(rows, 3)).family.landscape(objective)
    pairs = np.r_[rows.mean(axis=0), truth[:, :3].ravel(), np.where(noise < 0.1, 0.0025, 1.4)]
    (best := Climb(landscape.ascent, pairs)).advance(500, 1e-6)

    starts = landscape.starts(rng)
    principal, anchored = (Climb(landscape.ascent, next(starts)) for _ in range(2))
    principal.advance(500, 1e-6)
    anchored.advance(500, 1e-6)
    assert anchored.objective > best.objective - 0.5 > principal.objective + 50
    for seed in range(3):
        search = Search(landscape, 1e-6, 500, Progress("", False))
        search.run(None, np.random.default_rng(seed))
        assert search.maxima[0].objective > best.objective - 0.5
