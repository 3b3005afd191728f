"""First guesses at the sources, which need no shapes: fixed-point iteration on white scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._families.ica.shapes import AUTOMATIC, best_shapes, suitability
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.matching import assign

_FEWEST_ROWS, _ROWS_FOR_EACH_SOURCE = 8192, 256
_MOST_ITERATIONS, _SETTLED = 60, 1e-4


def sample_of(table: Table, count: int) -> Ints:
    """Positions of enough rows to start from, the same in every call."""
    rows, most = np.flatnonzero(table.informative), max(_FEWEST_ROWS, _ROWS_FOR_EACH_SOURCE * count)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


class Guess(NamedTuple):
    """`gain` is the log-likelihood of a row over that of Gaussian sources."""

    names: list[str]
    parameters: Floats
    gain: float


@dataclass(frozen=True)
class Whitened:
    """Rows are about intercept + loadings @ scores, and the scores (n, K) have unit covariance.

    `blur` (K, K) is the part of that which is sensor noise, if the model has any.
    """

    intercept: Floats
    loadings: Floats
    noise: Floats
    scores: Floats
    weights: Floats
    blur: Floats | None = None

    def guess(self, rng: Generator, names: Sequence[str] | None) -> Guess:
        """Separate from a random start; match the sources to `names`, or choose their shapes."""
        turn, count = separating_rotation(self.scores, self.weights, rng), self.scores.shape[1]
        blur = None if self.blur is None else ((turn @ self.blur) * turn).sum(axis=1)
        menu = AUTOMATIC if names is None else tuple(dict.fromkeys(names))
        gains, scales = suitability(self.scores @ turn.T, self.weights, menu, blur)
        chosen = best_shapes(gains * self.weights.sum()) if names is None else list(names)
        columns, order = [menu.index(name) for name in chosen], np.arange(count)
        if names is not None:
            order = assign(-gains[:, columns].T[None])[0]
        mixing = self.loadings @ turn[order].T * scales[order, columns]
        parameters = np.r_[self.intercept, mixing.ravel(), self.noise]
        return Guess(chosen, parameters, float(gains[order, columns].sum()))


def separating_rotation(scores: Floats, weights: Floats, rng: Generator) -> Floats:
    """Hyvärinen's symmetric iteration with tanh, which serves white scores of either tail."""
    shares = weights / weights.sum()
    weighted, turn = scores * shares[:, None], _orthogonal(rng.normal(size=scores.shape[1:] * 2))
    for _ in range(_MOST_ITERATIONS):
        bent = np.tanh(scores @ turn.T)
        pulled = bent.T @ weighted - (1 - shares @ bent**2)[:, None] * turn
        previous, turn = turn, _orthogonal(pulled)
        if np.abs((previous * turn).sum(axis=1)).min() > 1 - _SETTLED:
            break
    return turn


def _orthogonal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    nearest: Floats = left @ right
    return nearest


def principal_axes(table: Table, unit: Floats) -> tuple[Floats, Floats]:
    """Variances (D), the largest first, and axes (D, D) of the columns over `unit`.

    Missing cells are at their means. Each axis has a fixed sign, whatever the columns' units.
    """
    rows = table.values - table.summary.mean
    if table.gaps_by_row.any():
        rows[np.isnan(rows)] = 0
    if table.row_weights is not None:
        rows *= np.sqrt(table.row_weights)[:, None]
    variances, axes = np.linalg.eigh(rows.T @ rows / np.outer(unit, unit) / table.total_weight)
    signs = np.where(np.cos(np.arange(len(unit))) @ axes < 0, -1.0, 1.0)
    return np.maximum(variances[::-1], 0), (axes * signs)[:, ::-1]
