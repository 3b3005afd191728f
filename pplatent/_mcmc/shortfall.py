"""How far a round's draws are from converged, with a margin on `diagnose`'s limits."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from pplatent._mcmc.finishing import Draft
from pplatent._results import convergence
from pplatent._results.mode_labels import MODE

_MOST_RHAT, _LEAST_ESS, _MOST_MASS_ERROR = 1.008, 500, 0.015
_LEAST_MISSED_MASS = 0.02


class Shortfall(NamedTuple):
    """A run `factor` times as long should do, and `reason` names what it then waits for.

    is_fault        whether `diagnose` objects too, and not only the margin
    is_independent  whether the draws are so nearly independent that only more of them would help
    """

    factor: float = 0.0
    reason: str = ""
    is_fault: bool = False
    is_independent: bool = False
    misses_a_mode: bool = False
    has_divergences: bool = False

    @classmethod
    def of(cls, draft: Draft) -> "Shortfall":
        stats = draft.result["sample_stats"].to_dataset()
        (rhat, _), *sizes = (
            convergence.worst(draft.examined.statistics, s) for s in convergence.STATISTICS
        )
        ess, count = np.fmin(sizes[0][0], sizes[1][0]), stats["lp"].size
        if math.isnan(ess) or math.isnan(rhat):
            return cls()
        is_fault = rhat >= convergence.MOST_RHAT or ess < convergence.LEAST_ESS
        if count < _LEAST_ESS:  # no longer run could help
            return cls(is_fault=is_fault)
        needs = {
            f"R-hat ({rhat:.3f})": min((rhat - 1) / (_MOST_RHAT - 1), 1e3),
            f"ESS ({ess:.0f})": _LEAST_ESS / ess,
        }
        if MODE in stats and (labels := stats[MODE].values).any():
            error = convergence.mode_masses(labels)[1].max()
            allowed = max(_MOST_MASS_ERROR, math.sqrt(0.5 / count))
            needs[f"the modes' masses (±{error:.3f})"] = (error / allowed) ** 2
        relied_on = convergence.FLATTENED if "family" in draft.result.attrs else convergence.PRIOR
        lacks_trips = trips_needed(draft.result, relied_on)
        needs |= lacks_trips
        reason = max(needs, key=needs.__getitem__)
        diverged = "diverging" in stats and bool(stats["diverging"].any())
        reason = "an end to divergences" if diverged and needs[reason] <= 1 else reason
        missed = convergence.missed_mass(draft.modes)
        return cls(
            float(max(needs.values())),
            "a rival mode" if missed > _LEAST_MISSED_MASS else reason,
            is_fault or bool(lacks_trips) or missed > convergence.RIVAL_MASS,
            ess > count / 2 and not lacks_trips,
            missed > _LEAST_MISSED_MASS,
            diverged,
        )


def trips_needed(result: xr.DataTree, reference: str) -> dict[str, float]:
    """If a ladder from there has made too few round trips, that need and its factor."""
    if "tempering" not in result.children or reference not in result["tempering"]["reference"]:
        return {}
    trips = int(result["tempering"]["round_trips"].sel(reference=reference).sum())
    factor = convergence.FEWEST_ROUND_TRIPS / max(trips, 2)
    need = f"round trips from {convergence.ORIGINS[reference]} ({trips})"
    return {need: factor} if factor > 1 else {}
