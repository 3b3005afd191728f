"""How narrow a table's clusters can be, judged from each column alone."""

import math

import numpy as np

from pplatent._data.table import Table
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats

_HALF_BINS = 128


def within_variance(table: Table, n_groups: int) -> Floats:
    """The least pooled variance that cutting each column into `n_groups` ranges can leave.

    Far-apart clusters make the columns' own variances huge. This bound follows their width.
    """
    weight, mean, sd, lowest, highest = table.summary
    # An irrational width keeps rounded data off the edges, where a change of units could tip it.
    reach = np.maximum(highest - mean, mean - lowest)
    width = np.where(reach > 0, reach, 1.0) * math.sqrt(1.01) / _HALF_BINS
    bins = np.zeros((len(mean), 2 * _HALF_BINS + 1, 3))
    _bin(table.values, table.weights, mean, width, bins)
    scratch = np.empty(bins.shape[1] + 1)
    least = np.array([_least_squares(column, n_groups, scratch) for column in bins])
    within = least * width**2 / weight
    # A column with no more distinct values than groups says nothing about their width.
    return np.where(within > 1e-14 * sd**2, within, (sd / n_groups) ** 2)


@kernel
def _bin(values: Floats, weights: Floats, mean: Floats, width: Floats, bins: Floats) -> None:
    """bins[d, b] = sum of weight * (1, r, r^2), with r measured from the bin's centre in widths."""
    for n in range(len(values)):
        if weights[n] > 0:
            for d in range(values.shape[1]):
                position = (values[n, d] - mean[d]) / width[d] + _HALF_BINS
                if not np.isnan(position):
                    b = int(position + 0.5)
                    bins[d, b, 0] += weights[n]
                    bins[d, b, 1] += weights[n] * (position - b)
                    bins[d, b, 2] += weights[n] * (position - b) ** 2


@kernel
def _least_squares(bins: Floats, n_groups: int, best: Floats) -> float:
    """The least sum of squares over cuts between bins; best[j] is that of the first j bins."""
    n_bins = len(bins)
    for j in range(n_bins + 1):
        best[j] = np.inf if j else 0.0
    for group in range(n_groups):
        shortest = n_bins if group == n_groups - 1 else 1
        for j in range(n_bins, shortest - 1, -1):
            weight = total = squares = 0.0
            for i in range(j - 1, -1, -1):
                if bins[i, 0] > 0:
                    shift = i - (j - 1.0)
                    weight += bins[i, 0]
                    total += bins[i, 1] + shift * bins[i, 0]
                    squares += bins[i, 2] + shift * (2 * bins[i, 1] + shift * bins[i, 0])
                cost = max(squares - total**2 / weight, 0.0) if weight > 0 else 0.0
                if cost > best[j]:
                    break
                best[j] = min(best[j], best[i] + cost)
    return float(best[n_bins])
