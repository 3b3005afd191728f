"""Multiple imputation."""

from collections.abc import Sized
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, quoted, whole_number, within_memory
from pplatent._findings import warn
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Ints
from pplatent._progress import Progress
from pplatent._results.forms import original_of
from pplatent._results.queries import subject_of

# What pandas takes for a table, however small, in values of eight bytes.
_OVERHEAD = 1000


def imputations(
    result: xr.DataTree,
    size: int = 20,
    data: Any = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> list[Any]:
    """`size` completed copies of the table, to analyse one by one and then `pool`.

    Each takes one draw of the parameters, and draws all the missing cells of a row, or of a series,
    together. A point fit has only one value of the parameters, and warns that pooled intervals will
    be too narrow.

    Parameters
    ----------
    data
        As for `latents`. Any further columns of it are kept, so pass the fitted table to have its
        covariates, groups or unmodelled columns too.

    Returns
    -------
    list
        Tables with the input's labels and types, and with its observed cells unchanged. An array
        gives arrays, and a list of series gives lists. Where the model takes a column of nullable
        integers, booleans or numbered categories as continuous, each draw goes to the nearest value
        that the type can hold; give such a column as floats to keep the draws as they are.
    """
    if isinstance(size, Sized):
        raise ValueError("`size` is the number of tables. To impute a table, pass it as `data=`.")
    size, rng = whole_number("size", size), np.random.default_rng(random_seed)
    family, parameters = subject_of(result, data)
    original, table = original_of(result, family, data), family.table
    each = _OVERHEAD + sum(part.frame.size for part in original.parts)
    within_memory(f"{size:,} tables", size * each, "Ask for a smaller `size`.")
    missing = np.isnan(table.values)
    if not missing[original.rows].any():
        return [original.filled(table.values) for _ in range(size)]
    rows: Any = slice(None)
    if not isinstance(family, TimeSeries):
        rows = np.flatnonzero(table.gaps_by_row)
        family = family.with_table(table.take(rows))
    tables, values = [], table.values.copy()
    with Progress("Imputing", progressbar) as progress:
        for drawn in family.complete(parameters[_spread(len(parameters), size, rng)], rng):
            values[rows] = np.where(missing[rows], drawn, table.values[rows])
            tables.append(original.filled(values))
            progress.update(len(tables), size)
    if (unfilled := np.isnan(values[original.rows])).any():
        columns = table.columns[unfilled.any(axis=0)]
        warn(
            f"{unfilled.sum():,} of the cells of {quoted(columns)} stay "
            "missing, because the regressors are unknown at their steps. Fill those in first."
        )
    if len(parameters) == 1 and size > 1:
        warn(
            "This result has one value of the parameters, so its imputations leave out the doubt "
            "about them, and intervals pooled by Rubin's rules will be too narrow. For those, "
            "impute from the result of `sample`."
        )
    return tables


def _spread(count: int, size: int, rng: Generator) -> Ints:
    """Draws as far apart as can be, since neighbours in a chain are alike."""
    return rng.permutation((rng.integers(count) + np.arange(size) * count // size) % count)
