"""Split a table into rows to fit and rows to score."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats, Ints


class Fold(NamedTuple):
    """How much of each row's weight (N) is fitted, and how much is scored."""

    fitted: Floats
    scored: Floats


def random_folds(table: Table, count: int, rng: Generator) -> list[Fold]:
    """Deal the rows out. A whole weight counts copies of a row, which are dealt one by one."""
    weights = table.weights * table.informative
    are_copies = bool((weights % 1 == 0).all())
    cards = weights if are_copies else (weights > 0).astype(np.float64)
    _check_enough(int(cards.sum()), count, "rows")
    scored = np.zeros((count, len(cards)))
    singles, repeated = rng.permutation(np.flatnonzero(cards == 1)), cards > 1
    scored[np.arange(len(singles)) % count, singles] = weights[singles]
    scored[:, repeated] = rng.multinomial(cards[repeated].astype(int), np.ones(count) / count).T
    return [Fold(weights - part, part) for part in scored]


def forward_folds(table: Table, starts: Ints, count: int) -> list[Fold]:
    """Cut the later half of each series' observed steps into blocks, each fitted on its past."""
    seen, lengths = table.informative, np.diff(starts)
    before = np.r_[0, np.cumsum(seen)]
    earlier = before[:-1] - np.repeat(before[starts[:-1]], lengths)
    totals = np.diff(before[starts])
    _check_enough(int(totals.max()) // 2, count, "steps in the later half of the longest series")
    block = 2 * count * earlier // np.repeat(np.maximum(totals, 1), lengths) - count
    return [Fold(1.0 * (block < j), 1.0 * (seen & (block == j))) for j in range(count)]


def _check_enough(available: int, count: int, what: str) -> None:
    if available < count:
        raise ValueError(f"`folds` is {count}, but there are only {available} {what}. Lower it.")
