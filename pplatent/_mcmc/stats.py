"""What transitions record. Each adds to one vector, which is cleared for every stored draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._numerics.arrays import Floats

LP, EVALUATIONS, PROPOSALS, ACCEPTANCE, STEP_SIZE, RESAMPLINGS, WEIGHT_ESS, BIASED = range(8)
N_STATS = 8

STAT_TYPES = {
    "lp": np.float64,
    "acceptance_rate": np.float64,
    "n_evaluations": np.int64,
    "step_size": np.float64,
    "weight_ess": np.float64,
    "biased": np.bool_,
}


def named_stats(stats: Floats) -> dict[str, NDArray[Any]]:
    """The `sample_stats` of vectors (..., N_STATS); NaN where a sampler has no such quantity."""

    def mean(total: int, count: int, default: float) -> Floats:
        out = np.full(stats.shape[:-1], default)
        return np.divide(stats[..., total], stats[..., count], out=out, where=stats[..., count] > 0)

    return {
        "lp": stats[..., LP].copy(),
        "acceptance_rate": mean(ACCEPTANCE, PROPOSALS, 1.0),
        "n_evaluations": stats[..., EVALUATIONS].astype(np.int64),
        "step_size": np.where(stats[..., STEP_SIZE] > 0, stats[..., STEP_SIZE], np.nan),
        "weight_ess": mean(WEIGHT_ESS, RESAMPLINGS, np.nan),
        "biased": stats[..., BIASED] > 0,
    }


def thinned_stats(stats: dict[str, NDArray[Any]], thin: int) -> dict[str, NDArray[Any]]:
    """Along the last axis. A skipped transition's cost and divergence still count."""
    pooled: dict[str, Any] = {
        "n_evaluations": np.sum,
        "diverging": np.any,
        "acceptance_rate": np.mean,
    }
    thinned = {}
    for name, stat in stats.items():
        length = stat.shape[-1] // thin
        groups = stat[..., : length * thin].reshape(*stat.shape[:-1], length, thin)
        thinned[name] = pooled[name](groups, axis=-1) if name in pooled else groups[..., -1].copy()
    if "n_evaluations" in thinned:
        thinned["n_evaluations"] = thinned["n_evaluations"].astype(np.int64)
    return thinned


def named_stats_of_one(stats: Floats) -> dict[str, Any]:
    """The same for one vector, at a tenth of the cost."""
    lp, evaluations, proposals, acceptance, step, resamplings, ess, biased = stats.tolist()
    return {
        "lp": lp,
        "acceptance_rate": acceptance / proposals if proposals else 1.0,
        "n_evaluations": int(evaluations),
        "step_size": step or np.nan,
        "weight_ess": ess / resamplings if resamplings else np.nan,
        "biased": biased > 0,
    }
