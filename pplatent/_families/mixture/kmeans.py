"""k-means clustering."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, whole_number
from pplatent._data.coreset import coreset
from pplatent._data.reading import read_table
from pplatent._data.table import COMPONENT, FEATURE, OBS, Table
from pplatent._data.wild import warn_of_wild_cells
from pplatent._families.mixture.lloyd import Lloyd
from pplatent._families.mixture.within import within_variance
from pplatent._findings import warn
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function
from pplatent._optimise.search import Objective, Search
from pplatent._optimise.squarem import Ascent, Stop
from pplatent._progress import Progress


def kmeans(
    data: Any,
    n_components: int,
    *,
    row_weights: Any = None,
    n_init: int | None = None,
    max_iter: int = 1000,
    tol: float = 0.0,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Find the centres that minimise the sum of squared distances, in the data's own units.

    Parameters
    ----------
    data, row_weights
        As for `gaussian_mixture`. A missing cell is left out of its row's distances.
    n_components
        The number of centres, K.
    n_init
        The number of k-means++ starts. By default the search decides, as for `fit`.
    max_iter, tol
        Stop after `max_iter` steps, or at one that lowers the inertia by no more than `tol` times
        the total sum of squares.

    Returns
    -------
    xarray.Dataset
        `centers` (K, D), sorted by their first coordinate; `labels` (N), which are -1 for a wholly
        missing row; `inertia`; `objective`, the inertia by iteration; `converged`; and the
        attributes `stop_reason` and `notes`.
    """
    count = whole_number("n_components", n_components)
    n_init = None if n_init is None else whole_number("n_init", n_init)
    max_iter, tol = whole_number("max_iter", max_iter), number_between("tol", tol, 0, np.inf, True)
    table = read_table(data, row_weights)
    table.check_fittable(max(count, 2), f"k-means with n_components={count}")
    warn_of_wild_cells(table)
    # In these units the inertia is on the scale of a log-likelihood, as the search expects.
    unit = 2 * float(within_variance(table, count).mean())
    total = float(table.summary.weight @ table.summary.sd**2)
    objective, lloyd = _objective(table, count, unit)
    with Progress("k-means", progressbar) as progress:
        search = Search(objective, tol * total / unit, max_iter, progress)
        search.run(n_init, np.random.default_rng(random_seed))
    best = search.maxima[0]
    centres = best.position.reshape(count, -1)
    centres = centres[np.lexsort(centres.T[::-1])]
    lloyd.step(centres.ravel(), np.empty(centres.size))
    labels = np.where(table.gaps_by_row < len(table.columns), lloyd.labels, -1)
    n_used = len(np.unique(labels[table.informative]))
    if n_used < count and best.stop is Stop.CONVERGED:
        raise ValueError(
            f"The data has only {n_used} distinct rows, too few for n_components={count}. Lower it."
        )
    if best.stop is not Stop.CONVERGED:
        warn(f"k-means had not converged after max_iter={max_iter} steps. Raise `max_iter`.")
    return xr.Dataset(
        {
            "centers": ((COMPONENT, FEATURE), centres),
            "labels": (OBS, labels),
            "inertia": abs(best.value) * unit,
            "objective": ("iteration", np.abs(best.history) * unit),
            "converged": best.stop is Stop.CONVERGED,
        },
        {OBS: table.row_labels, FEATURE: table.columns, COMPONENT: np.arange(count)},
        {"stop_reason": str(best.stop), "notes": table.unequal_scales("k-means")},
    )


def _objective(table: Table, count: int, unit: float) -> tuple[Objective, Lloyd]:
    size = len(table.columns)
    lloyd = Lloyd.of(table, count, np.full(size, 1 / unit))

    def starts(rng: Generator) -> Iterator[Floats]:
        while True:
            yield lloyd.seeds(rng)

    def moves_from(centres: Floats, rng: Generator) -> Iterator[Floats]:
        """Move one centre to a row drawn in proportion to its squared distance."""
        lloyd.step(centres, np.empty_like(centres))
        cumulative = np.cumsum(lloyd.distances)
        while count > 2 and cumulative[-1] > 0:
            row = table.values[np.searchsorted(cumulative, rng.random() * cumulative[-1], "right")]
            moved = centres.reshape(count, size).copy()
            moved[rng.integers(count)] = np.where(np.isnan(row), table.summary.mean, row)
            yield moved.ravel()

    def subsample(rng: Generator) -> tuple[Objective, float] | None:
        sample = coreset(table, count * size, rng)
        return None if sample is None else (_objective(sample[0], count, unit)[0], sample[1])

    def signature(centres: Floats) -> Floats:
        return np.sort(centres.reshape(count, size), axis=0) / np.sqrt(unit)

    work = table.values.size * count
    ascent = Ascent(Function.bind(Lloyd.step, lloyd), None)
    return Objective(ascent, starts, signature, work, moves_from, subsample=subsample), lloyd
