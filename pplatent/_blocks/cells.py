"""Summaries of cells whose distribution under each draw is a Gaussian mixture."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function
from pplatent._numerics.quantiles import mixture_quantiles
from pplatent._progress import Progress

_DRAWS_FOR_QUANTILES = 500
_CELL_DRAWS, _FEWEST_DRAWS = 20_000_000, 100
# This many leave an error of 3% of the parameters' part in a cell's sd, so more must come cheap.
_AMPLE_DRAWS, _CHEAP_CELL_DRAWS = 1000, 4_000_000


def draws_for(parameters: Vectors, n_cells: int) -> Floats:
    affordable, cheap = (work // max(n_cells, 1) for work in (_CELL_DRAWS, _CHEAP_CELL_DRAWS))
    return evenly_thinned(parameters, max(_FEWEST_DRAWS, min(affordable, _AMPLE_DRAWS), cheap))


def predicted(
    values: Floats,
    wanted: Bools,
    mixtures: Callable[[Ints], tuple[Function, int]],
    draws: Floats,
    tail: float,
    progressbar: bool,
    cells_at_once: int = 512,
) -> Floats:
    """Mean, sd, lower and upper (4, N, D) of the `wanted` cells, and the others' own values.

    `mixtures(rows)` gives a function from parameters to those rows' cells (cells, M, 3), and M.
    """
    filled, counts = np.stack([values, np.zeros_like(values), values, values]), wanted.sum(axis=1)
    rows = np.flatnonzero(counts)
    group = np.cumsum(counts[rows]) // cells_at_once
    chunks = np.split(rows, np.flatnonzero(np.diff(group)) + 1) if len(rows) else []
    with Progress("Predicting cells", progressbar) as progress:
        for done, chunk in enumerate(chunks, 1):
            row, column = np.nonzero(wanted[chunk])
            filled[:, chunk[row], column] = summarise(*mixtures(chunk), draws, len(row), tail)
            progress.update(done, len(chunks))
    return filled


def summarise(function: Function, n_parts: int, draws: Floats, n_cells: int, tail: float) -> Floats:
    """Mean, sd, lower and upper of each cell, (4, cells)."""
    size = n_cells * n_parts * 3
    kept = function.map(evenly_thinned(draws, _DRAWS_FOR_QUANTILES), size)[1]
    everything = [kept] if len(kept) == len(draws) else in_batches(function, draws, size, False)
    kept = kept.reshape(len(kept), n_cells, n_parts, 3)
    # Moments are taken about a first estimate, so that a large offset does not cancel.
    origin = (kept[0, ..., 0] * kept[0, ..., 1]).sum(axis=-1)
    first, second = np.zeros((2, n_cells))
    for batch in everything:
        weights, means, variances = np.moveaxis(batch.reshape(-1, n_cells, n_parts, 3), -1, 0)
        shifts = means - origin[:, None]
        first += np.einsum("scm,scm->c", weights, shifts) / len(draws)
        second += np.einsum("scm,scm->c", weights, shifts**2 + variances) / len(draws)
    out = np.stack([origin + first, np.sqrt(np.maximum(second - first**2, 0)), first, first])
    if n_parts == 1 and not kept[..., 2].any():  # each draw gives one value, not a density
        out[2:] = np.quantile(kept[:, :, 0, 1], [tail, 1 - tail], axis=0)
        return out
    mixtures = np.ascontiguousarray(kept.swapaxes(0, 1)).reshape(n_cells, -1, 3)
    for bound, probability in ((out[2], tail), (out[3], 1 - tail)):
        mixture_quantiles(mixtures, probability, out[0] + ndtri(probability) * out[1], bound)
    return out
