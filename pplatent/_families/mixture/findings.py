"""What can go wrong with a mixture even when its chains agree."""

from collections.abc import Callable, Sequence

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.shape import Shape
from pplatent._findings import Finding, note, problem
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function

_FEWEST_ROWS = 1.5
_SURELY_OCCUPIED = 100
_ROWS_EXAMINED, _COLLINEAR = 2000, 1e-10
_SAME = 1e-2


def empty_components(
    table: Table, weights: Floats, parameters: Floats, membership: Callable[[], Function]
) -> list[Finding]:
    """`weights` (S, K) are those among the `parameters` (S, P)."""
    count, draws = weights.shape[1], evenly_thinned(parameters, 100)
    if np.median(weights, axis=0).min() * table.total_weight > _SURELY_OCCUPIED:
        return []
    weights = table.weights * table.informative
    batches = in_batches(membership(), draws, len(weights) * count, False)
    rows = np.concatenate([weights @ batch.reshape(len(batch), -1, count) for batch in batches])
    # Sorted within each draw, because the labels of empty components mean little.
    often = (np.sort(rows, axis=1) < _FEWEST_ROWS).mean(axis=0)
    # A spare component comes and goes. Twice the flat prior's chance of an empty one is a Bayes
    # factor of 2 for leaving it out (Savage and Dickey).
    by_chance = count * (count - 1) * _FEWEST_ROWS / table.total_weight
    n_empty = int((often >= np.clip(2 * by_chance, 0.1, 0.5)).sum())
    if not n_empty or (table.weights_look_like_shares and n_empty == count):
        return []
    emptiest = np.sort(np.argsort(np.quantile(rows, 0.1, axis=0))[:n_empty])
    when = f" in {often[n_empty - 1]:.0%} of the draws" if often[n_empty - 1] < 1 else ""
    return [
        problem(
            f"Component {quoted(emptiest)} is empty, or holds one row at most{when}, so the data "
            "say little about its parameters. Try "
            f"n_components={count - n_empty}, and look for an outlier."
        )
    ]


def coincident_components(emissions: Sequence[Emission], fit: Draws) -> list[Finding]:
    """A point fit can end with two copies of one component, which no EM step will part."""
    parts = [part for e in emissions if len(e.columns) for part in e.features(fit)]
    values = np.hstack([own[0] for own, _ in parts])
    sds = np.hstack([np.sqrt(np.broadcast_to(v, own.shape)[0]) for own, v in parts])
    for own, sd in zip(values, sds, strict=True):
        if len(same := np.flatnonzero((np.abs(values - own) / sd).max(axis=1) < _SAME)) > 1:
            text = (
                f"Components {quoted(same)} are the same distribution, so their weights and "
                f"memberships are arbitrary. Try n_components={len(values) - len(same) + 1}, and "
                "look for repeated values."
            )
            return [problem(text)]
    return []


def unequal_columns(table: Table, shape: Shape) -> list[Finding]:
    caution = table.unequal_scales("a spherical mixture")
    return [note(caution)] if caution and shape.covariance_type == "spherical" else []


def collinear_columns(table: Table, shape: Shape) -> list[Finding]:
    """Across a linear relation the likelihood has no maximum, and favours large components."""
    complete = np.flatnonzero(table.informative & (table.gaps_by_row == 0))
    rows = table.values[evenly_thinned(complete, _ROWS_EXAMINED + 4 * len(table.columns))]
    if not shape.dense or len(rows) < 2 * len(table.columns):
        return []
    varying = np.ptp(rows, axis=0) > 0
    if varying.sum() < 2:
        return []
    values, vectors = np.linalg.eigh(np.corrcoef(rows[:, varying].T))
    if values[0] > _COLLINEAR:
        return []
    loads = np.abs(vectors[:, 0])
    text = (
        f"The columns {quoted(table.columns[varying][loads > 1e-4])} are collinear: each is a "
        "linear function of the others, and that distorts the clustering. Drop one."
    )
    return [problem(text)]
