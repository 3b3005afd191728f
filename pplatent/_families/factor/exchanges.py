"""Starts for factor analysis, and ways from one maximum to another by exchanging a factor.

With fewer factors than the data hold, each choice among them is a maximum. The principal axes
favour broad factors, but the likelihood may much prefer a few columns that are closely correlated.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
from numpy.random import Generator

from pplatent._families.factor.rows import Rows
from pplatent._numerics import rotations
from pplatent._numerics.arrays import Floats

MOST_COLUMNS = 1000
_WEAKEST_OFFERED = 2
# A newcomer's worth is a rough figure, so it is tried if it reaches this share of a factor's.
_PROMISING = 0.4
_LARGEST_LOADING = 0.97
_ANCHOR_LOADING = 0.995


def exchanges(
    rows: Rows, intercept: Floats, loadings: Floats, noise: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Loadings and noise, in the rows' units, with a weak factor giving way to a new one."""
    scaled = loadings / np.sqrt(noise)[:, None]
    newcomers = _newcomers(_residual_correlation(rows, intercept, scaled, noise))
    simple = loadings @ rotations.varimax(loadings, 1e-2)
    worths = _worth(simple**2 / noise[:, None])
    for k in np.argsort(worths)[:_WEAKEST_OFFERED]:
        for new in newcomers:
            if _worth(new**2 / (1 - new**2)) > _PROMISING * worths[k]:
                exchanged = simple.copy()
                exchanged[:, k] = new * np.sqrt(noise)
                yield exchanged, noise * (1 - new**2) + simple[:, k] ** 2


def anchored(rows: Rows, size: int, count: int, rng: Generator) -> Iterator[tuple[Floats, Floats]]:
    """Standardised loadings and noise, where each factor is nearly what is left of one column.

    The first start takes the most telling columns, and later ones draw them by their worth.
    """
    correlation = _residual_correlation(rows, np.zeros(size), np.zeros((size, 0)), np.ones(size))
    randomness = 0
    while True:
        left, loadings = correlation.copy(), np.zeros((size, count))
        for k in range(count):
            sd = np.sqrt(left.diagonal() + 1e-12)
            partial = _ANCHOR_LOADING * left / np.outer(sd, sd)
            worths = np.maximum(_worth(partial**2 / (1 - partial**2)), 1e-12)
            column = (np.log(worths) + randomness * rng.gumbel(size=size)).argmax()
            loadings[:, k] = partial[column] * sd
            left -= np.outer(loadings[:, k], loadings[:, k])
        # A column drawn twice, or its copy, would give two factors the same direction.
        loadings += 0.01 * rng.standard_normal(loadings.shape)
        yield loadings, np.maximum(left.diagonal(), 1e-3)
        randomness = 1


def _worth(ratios: Floats) -> Floats:
    """Twice what a factor adds to a row's log density, from its signal-to-noise ratios (D, ...)."""
    worth: Floats = np.log1p(ratios).sum(axis=0) - np.log1p(ratios.sum(axis=0))
    return worth


def _residual_correlation(rows: Rows, intercept: Floats, scaled: Floats, noise: Floats) -> Floats:
    """(D, D), the identity if the model fits. Missing cells count as no deviation."""
    size, span = len(noise), np.linalg.qr(scaled)[0]
    white = rows.values[:, :size] - rows.constants[:, None] * intercept
    white[np.isnan(white)] = 0
    white /= np.sqrt(noise * rows.seen[:size])
    white -= white @ span @ span.T
    covariance = white.T @ white + span @ span.T
    sd = np.sqrt(np.diag(covariance) + 1e-12)
    correlation: Floats = covariance / np.outer(sd, sd)
    return correlation


def _newcomers(correlation: Floats) -> Floats:
    """Standardised loadings (2, D): of the most telling single column, and of the broadest axis."""
    size = len(correlation)
    anchored = _LARGEST_LOADING * correlation
    column = _worth(anchored**2 / (1 - anchored**2)).argmax()
    variance, axis = scipy.linalg.eigh(correlation, subset_by_index=(size - 1, size - 1))
    broad = axis[:, 0] * np.sqrt(max(variance[0] - 1, 0))
    return np.clip([anchored[column], broad], -_LARGEST_LOADING, _LARGEST_LOADING)
