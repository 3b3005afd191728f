"""Simulation-based calibration (Talts and others, 2018).

Parameters come from the prior, and a table from them. If a sampler is exact, the true value of any
quantity is as likely to fall in one gap between its posterior draws as in another.
"""

import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

import pplatent as ppl
from calibration.cases import SAMPLERS, Case
from tests.harness.running import draws_of

DRAWS, TUNE = 31, 300


def replicates(case: Case, sampler: str, numbers: Iterable[int]) -> pd.DataFrame:
    """A row for each, with two columns for each quantity.

    level        its rank, spread evenly over that rank's share of (0, 1)
    correlation  between its consecutive draws, which must be near zero
    """
    rows = pd.DataFrame([_replicate(case, sampler, number) for number in numbers])
    return rows.set_axis(pd.MultiIndex.from_tuples(rows.columns), axis=1)


def _replicate(case: Case, sampler: str, number: int) -> dict[tuple[str, str], float]:
    """Its seed follows from its arguments alone, so no two samplers meet the same table."""
    rng = np.random.default_rng([zlib.crc32(f"{case.name} {sampler}".encode()), number])
    while True:  # A constant column is refused. To select on the data alone keeps ranks uniform.
        truth = case.simulator.parameters(rng, 1)
        table = case.simulator.data(rng, truth)[0]
        if case.accepts(table):
            break
    options = SAMPLERS[sampler] | ({"thin": case.thin[sampler]} if sampler in case.thin else {})
    result = ppl.sample(
        case.simulator.model(table),
        random_seed=rng,
        progressbar=False,
        log_likelihood=False,
        compute_convergence_checks=False,
        **{"tune": TUNE, "draws": DRAWS, "chains": 1, "cores": 1} | options,
    )
    assert result.attrs["density"] == case.density, f"{case.name} left its usual route"
    assert "pm.sample" not in result.attrs["sampler"], f"{case.name} did not run compiled"
    kept = {name: v[:: len(v) // DRAWS][:DRAWS] for name, v in draws_of(result).items()}
    true, drawn = case.quantities(truth, table), case.quantities(kept, table)
    found = {}
    for name, values in drawn.items():
        assert np.isfinite(values).all(), f"{name} is not finite in {case.name} under {sampler}"
        found["level", name] = float(((values < true[name]).sum() + rng.random()) / (DRAWS + 1))
        found["correlation", name] = _lag_one(values)
    return found


def _lag_one(values: np.ndarray) -> float:
    """By von Neumann's ratio of the ranks, whose mean is zero if the draws are independent."""
    ranks = stats.rankdata(values)
    return float(1 - np.mean(np.diff(ranks) ** 2) / (2 * ranks.var(ddof=1))) if ranks.var() else 1.0
