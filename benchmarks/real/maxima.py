"""How often the default EM search reaches the best sound maximum that 500 starts find.

Run it as ``python -m benchmarks.real.maxima``, with any of the names in `GROUPS`. It calls the
search that `fit` calls, since building a result would take most of the time.
"""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table
from benchmarks.real import models, tables
from pplatent._blocks.parameter import Goal
from pplatent._fit.fit import AGREEING_RUNS, MOST_PASSES
from pplatent._optimise.search import Objective, Search
from pplatent._progress import Progress
from pplatent._targets.target import Target

FORMS = "full", "tied", "diag", "spherical"
GROUPS = *FORMS, "factor_analysis", "ica", *models.SERIES_FAMILIES
_STARTS, _SEEDS, _SAME_VALUE = 500, 3, 0.05


def height(objective: Objective, n_init: int | None, seed: int) -> float:
    """Of the best sound maximum found."""
    search = Search(objective, 1e-8, MOST_PASSES, Progress("", False), agreeing_runs=AGREEING_RUNS)
    search.run(n_init, np.random.default_rng(seed))
    sound = [top.value for top in search.maxima if not objective.is_spurious(top.position)]
    return max(sound, default=-np.inf)


def reached(group: str, cases: Iterable[models.Case]) -> Row:
    runs, seconds, misses = list[np.ndarray](), list[float](), list[str]()
    for name, label, make in cases:
        try:
            family = Target(make()).marginal
        except ValueError:
            misses.append(f"{name} ({label}): refused")
            continue
        assert family is not None
        objective = family.objective(Goal.LIKELIHOOD)
        best = height(replace(objective, moves_from=lambda *_: ()), _STARTS, _SEEDS)
        if best == -np.inf:
            misses.append(f"{name} ({label}): none is sound")
            continue
        heights, times = zip(
            *(cpu_timed(height, objective, None, seed) for seed in range(_SEEDS)), strict=True
        )
        runs.append(gaps := np.array(heights) - best)
        seconds += times
        if gaps.min() < -_SAME_VALUE:
            misses.append(f"{name} ({label}): {np.round(gaps[gaps < -_SAME_VALUE], 1)}")
    gaps = np.array(runs)
    return {
        "Model": group,
        "Runs": gaps.size,
        "Reach it": int((gaps >= -_SAME_VALUE).sum()),
        "Pass it": int((gaps > _SAME_VALUE).sum()),
        "Tables where all seeds agree": f"{(np.ptp(gaps, 1) < _SAME_VALUE).sum()} of {len(gaps)}",
        "Median seconds": float(np.median(seconds)),
        "Most seconds": max(seconds),
        "Misses": "; ".join(misses),
    }


def cases_of(
    group: str, rows: list[tables.Named], series: list[tables.Named]
) -> Iterable[models.Case]:
    if group in FORMS:
        return models.mixtures(group, rows)
    return models.cases(group, rows if group in models.TABLE_FAMILIES else series)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    collections = tables.tables(), tables.series()
    print_table(reached(group, cases_of(group, *collections)) for group in sys.argv[1:] or GROUPS)
