"""The default prior, which follows any linear change of the columns that the model itself does."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._blocks.parameter import Hyperparameters
from pplatent._data.table import Table
from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches

_MEAN_SPREAD = 2.0
# Shares of a variance that keep matrices positive definite when columns are collinear.
_RIDGE, _LEAST_VARIANCE = 1e-9, 1e-11


def default_hyperparameters(shape: Shape, table: Table, within: Floats) -> Hyperparameters:
    """Weak priors in the data's units. No cluster can be much narrower than `within` (D)."""
    count, size, summary = shape.n_components, shape.n_features, table.summary
    width, spherical = size if shape.dense else 1, shape.covariance_type == "spherical"
    # A table with under two rows for each dimension cannot be trusted about its thin directions.
    uncertainty = max(1 - (table.total_weight - count) / (2 * width), 0.0)
    floor = _floor(table, within) + min(uncertainty, 1.0) * width * within
    means = {"mu": np.broadcast_to(summary.mean, (count, size))}
    if shape.dense:
        share = min(uncertainty + _RIDGE, 1.0)
        total = (1 - share) * _covariance(table) + share * np.diag(summary.sd**2)
        floor = np.diag(floor)
        means["cov"] = np.broadcast_to(_MEAN_SPREAD**2 * total, (count, size, size))
    else:
        total, sd = summary.sd**2, summary.sd
        if spherical:
            total, floor, sd = np.array(total.mean()), np.array(floor.min()), np.array(sd.max())
        means["sigma"] = np.broadcast_to(_MEAN_SPREAD * sd, (count, size))
    # The least `hyper_df` that leaves the density bounded as a component shrinks onto a few rows.
    df, hyper_df = 2 * width + 2.0, width + 1.0 + (size if spherical else width)
    typical = total / count ** (2 / size)  # K components that share the table's volume
    covariances = {
        "df": np.array(df),
        "floor": np.broadcast_to(floor, shape.covariances),
        "hyper_df": np.array(hyper_df),
        "hyper_scale": np.broadcast_to(typical * df / hyper_df, shape.covariances),
    }
    return {"means": means, "covariances": covariances}


def _covariance(table: Table) -> Floats:
    """Off the diagonal a missing cell counts as its column's mean, which keeps it semidefinite."""
    _, mean, sd, _, _ = table.summary
    total, weights = np.zeros((len(sd),) * 2), table.weights
    for span in batches(len(weights), len(sd)):
        rows = span.start + np.flatnonzero(weights[span])
        deviations = table.values.take(rows, axis=0) - mean
        deviations[np.isnan(deviations)] = 0.0
        deviations *= np.sqrt(weights[rows, None])
        total += deviations.T @ deviations
    total /= table.total_weight
    np.fill_diagonal(total, sd**2)
    return total


def _floor(table: Table, within: Floats) -> Floats:
    """For each column, the scatter that every component is given before it has any rows.

    A component on n tied values would otherwise shrink without limit. This leaves it a density of
    about one over the step between values, or for a coarse column adds one row's variance.
    """
    ties = [_tied_scatter(column, table.row_weights) for column in table.values.T]
    return np.minimum(ties, table.summary.sd**2) + _LEAST_VARIANCE * table.total_weight * within


def _tied_scatter(column: Floats, weights: Floats | None) -> float:
    counts: NDArray[Any]
    if weights is None:
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    else:
        seen = ~np.isnan(column) & (weights > 0)
        values, places = np.unique(column[seen], return_inverse=True)
        counts = np.bincount(places, weights[seen])
    if len(values) < 2 or counts.max() <= 1:
        return 0.0
    return float((counts.max() - 1) * np.median(np.diff(values)) ** 2 / (2 * math.pi))
