"""How heavy the tail of some importance weights is."""

import math

import numpy as np

from pplatent._numerics.arrays import Floats

MOST_PARETO_K = 0.7
FEWEST_FOR_A_TAIL = 25
_TIES_AT_A_BOUND = 5
_LEAST_LOG_RATIO = -300.0


def tail_shape(values: Floats) -> float:
    """ArviZ's Pareto k of the largest values: -inf if they stop at a bound, NaN if too few."""
    from pplatent._pymc.arviz import array_stats  # slow to import

    if len(values) < FEWEST_FOR_A_TAIL:
        return math.nan
    scaled = values / values.max()
    # No Pareto tail fits ties, as from a discrete model or a proposal equal to the target.
    if np.count_nonzero(scaled > 1 - 1e-9) >= _TIES_AT_A_BOUND:
        return -math.inf
    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(scaled[None], r_eff=1.0, tail="right"))


def pareto_k(log_ratios: Floats) -> float:
    """The same, from the logs of importance ratios."""
    relative = np.nan_to_num(log_ratios - np.nanmax(log_ratios), nan=-np.inf)
    # Drawing far ratios together keeps them from underflowing, and can only lower a hopeless k.
    spread = np.median(relative) / _LEAST_LOG_RATIO
    return tail_shape(np.exp(relative / max(spread, 1)))
