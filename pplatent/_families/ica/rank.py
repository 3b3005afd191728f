"""How many dimensions a table's rows span, beyond the error with which they were rounded."""

import numpy as np

from pplatent._data.lattices import step_of
from pplatent._data.table import Table
from pplatent._families.ica.starts import sample_of
from pplatent._numerics.arrays import Floats

NO_VARIANCE = 1e-13  # as a share of the columns'
# A column of fewer steps to its sd holds counts or ratings, which are exact.
_FEWEST_STEPS = 3.0
_MOST_DIGITS, _ROWS_FOR_DIGITS = 7, 200
_SLACK, _ISOLATED = 2.0, 10.0


def rounding_steps(table: Table) -> Floats:
    """The root mean square step of each column, or zero. The table has no missing cell."""
    values = table.values[sample_of(table, 1)]
    steps = np.maximum([step_of(column) for column in values.T], _floating_steps(values))
    return np.where(_FEWEST_STEPS * steps < table.summary.sd, steps, 0)


def _floating_steps(values: Floats) -> Floats:
    """For columns that were kept in single precision, or printed to some significant digits."""
    sizes = np.abs(values[:_ROWS_FOR_DIGITS])
    decades = 10 ** np.floor(np.log10(np.clip(sizes, 1e-100, None)))
    with np.errstate(over="ignore"):
        is_single = (sizes.astype(np.float32) == sizes).all(axis=0)
    steps = is_single * np.finfo(np.float32).eps * sizes
    for digits in range(_MOST_DIGITS, 2, -1):
        counts = sizes / (own := decades / 10 ** (digits - 1))
        steps = np.where((np.abs(counts - counts.round()) < 1e-6).all(axis=0), own, steps)
    rms: Floats = np.sqrt((steps**2).mean(axis=0))
    return rms


def count_dimensions(table: Table) -> int:
    """A direction counts if its variance is over twice that of independent rounding errors.

    A reference that was itself rounded gives all columns one error. That leaves one direction,
    far thinner than the rest, in which no row lies further out than rounding can put it.
    """
    summary, steps = table.summary, rounding_steps(table)
    varying = summary.sd > 0
    error = np.sqrt(steps**2 / 12 + NO_VARIANCE * summary.sd**2 / _SLACK)[varying]
    rows = (table.values - summary.mean)[np.ix_(table.informative, varying)] / error
    shares = table.weights[table.informative] / table.total_weight
    variances, axes = np.linalg.eigh(rows.T @ (rows * shares[:, None]))
    count = int((variances > max(_SLACK, NO_VARIANCE * variances[-1] / len(steps))).sum())
    if count == len(variances) > 1 and variances[1] > _ISOLATED * variances[0]:
        reach = np.abs(axes[:, 0]) @ (steps[varying] / error)
        count -= bool(np.ptp(rows @ axes[:, 0]) < 1.5 * reach)
    return count
