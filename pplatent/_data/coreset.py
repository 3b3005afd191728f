"""A small weighted sample that stands in for a long table while starts are compared."""

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

_FEWEST_ROWS = 2048
_ROWS_FOR_EACH_PARAMETER = 8


def coreset(table: Table, n_parameters: int, rng: Generator) -> tuple[Table, float] | None:
    """The sample and how many rows each stands for, or None if the table is short enough.

    Half the sampling probability follows the squared distance from the mean, so that a small,
    far cluster is not missed; the weights undo that.
    """
    size = max(_FEWEST_ROWS, _ROWS_FOR_EACH_PARAMETER * n_parameters)
    n_rows = np.count_nonzero(table.informative)
    if n_rows < 3 * size:
        return None
    summary = table.summary
    mass = table.informative * table.weights
    inverse_sd = np.divide(1, summary.sd, out=np.zeros_like(summary.sd), where=summary.sd > 0)
    _add_distance(table.values, summary.mean, inverse_sd, mass)
    cumulative = np.cumsum(mass)
    spacing = cumulative[-1] / size
    # One draw in each stretch: a fixed stride could fall in step with the order of the rows.
    targets = (np.arange(size) + rng.random(size)) * spacing
    chosen = np.searchsorted(cumulative, targets, side="right")
    weights = spacing / mass[chosen] * (1 if table.row_weights is None else table.weights[chosen])
    return table.take(chosen, weights), table.total_weight / size


@kernel
def _add_distance(values: Floats, mean: Floats, inverse_sd: Floats, mass: Floats) -> None:
    """mass *= 1 + the row's mean squared standard score."""
    for n in range(len(values)):
        distance = 0.0
        for d in range(len(mean)):
            score = (values[n, d] - mean[d]) * inverse_sd[d]
            distance += 0.0 if np.isnan(score) else score * score
        if mass[n] > 0:
            mass[n] *= 1.0 + distance / len(mean)
