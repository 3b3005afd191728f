"""Factor analysis finds tight pairs of columns, which the principal axes pass over."""

import numpy as np
import pytest

import pplatent as ppl
from pplatent._blocks.parameter import Goal
from pplatent._optimise.search import Search
from pplatent._optimise.squarem import Optimiser
from pplatent._progress import Progress
from pplatent._targets.target import Target


@pytest.mark.parametrize("goal", Goal)
def test_tight_pairs_win_over_broad_factors(goal):
    rng = np.random.default_rng(0)
    truth = np.repeat(np.eye(6), [2, 2, 2, 5, 5, 5], axis=0)
    noise = np.repeat([0.05, 0.6], [6, 15])
    rows = rng.normal(size=(150, 6)) @ truth.T + noise * rng.normal(size=(150, 21))
    objective = Target(ppl.factor_analysis(rows, 3)).family.objective(goal)
    pairs = np.r_[rows.mean(axis=0), truth[:, :3].ravel(), np.where(noise < 0.1, 0.0025, 1.4)]
    (best := Optimiser(objective.ascent, pairs)).advance(500, 1e-6)

    starts = objective.starts(rng)
    principal, anchored = (Optimiser(objective.ascent, next(starts)) for _ in range(2))
    principal.advance(500, 1e-6)
    anchored.advance(500, 1e-6)
    assert anchored.value > best.value - 0.5 > principal.value + 50
    for seed in range(3):
        search = Search(objective, 1e-6, 500, Progress("", False))
        search.run(None, np.random.default_rng(seed))
        assert search.maxima[0].value > best.value - 0.5
