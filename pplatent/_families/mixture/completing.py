"""A row's missing cells, drawn together given its component."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches


def completed_rows(
    emissions: Sequence[Emission], values: Draws, labels: Ints, rng: Generator
) -> Floats:
    """The emissions' table (N, D), at one draw `values` (1, ...), given the rows' `labels`."""
    rows = emissions[0].whole.values.copy()
    for emission in emissions:
        cells = rows[:, emission.columns]
        if isinstance(emission, GaussianEmission) and emission.is_joint:
            _fill_jointly(emission, values, labels, cells, rng)
        fresh = emission.simulate(values, np.zeros_like(labels), labels, rng)
        rows[:, emission.columns] = np.where(np.isnan(cells), fresh, cells)
    return rows


def _fill_jointly(
    emission: GaussianEmission, values: Draws, labels: Ints, cells: Floats, rng: Generator
) -> None:
    """In place, for the rows that have some of its cells."""
    shape, counts = emission.shape, np.isnan(cells).sum(axis=1)
    means, blocks = values[emission.names[0]][0], values[emission.names[1]].reshape(shape.blocks)
    df = float(values["df"][0]) if "df" in emission.names else None
    for k, sd in enumerate(np.sqrt(shape.variances(blocks))):
        precision = np.eye(len(sd))
        if shape.dense:
            precision = np.linalg.inv(blocks[k % len(blocks)] / np.outer(sd, sd))
        for count in np.unique(counts[(labels == k) & (counts > 0) & (counts < len(sd))]):
            alike = np.flatnonzero((labels == k) & (counts == count))
            for rows in (alike[span] for span in batches(len(alike), len(sd) + count**2)):
                row, column = np.nonzero(np.isnan(cells[rows]))
                drawn = _gaps_given((cells[rows] - means[k]) / sd, precision, df, rng).ravel()
                cells[rows[row], column] = means[k, column] + sd[column] * drawn


def _gaps_given(errors: Floats, precision: Floats, df: float | None, rng: Generator) -> Floats:
    """(N, G), for centred rows (N, D) with G gaps each. With `df` they are Student's t.

    The gaps m have the precision P[m, m] and the mean -P[m, m]^-1 P[m, o] x[o].
    """
    gaps = np.nonzero(np.isnan(errors))[1].reshape(len(errors), -1)
    errors, own = np.nan_to_num(errors), precision[gaps[..., None], gaps[:, None]]
    mean = -np.linalg.solve(own, np.take_along_axis(errors @ precision, gaps, 1)[..., None])[..., 0]
    white = rng.standard_normal((*gaps.shape, 1))
    noise = np.linalg.solve(np.linalg.cholesky(own).mT, white)[..., 0]
    if df is not None:
        np.put_along_axis(errors, gaps, mean, 1)
        distance, n_seen = np.vecdot(errors @ precision, errors), len(precision) - gaps.shape[1]
        noise *= np.sqrt((df + distance) / rng.chisquare(df + n_seen, len(errors)))[:, None]
    return np.asarray(mean + noise)
