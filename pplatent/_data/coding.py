"""How further rows are read for a model whose columns have levels, counts or covariates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.covariates import Design
from pplatent._data.mixed import MOST_LEVELS, UNSEEN, Levels, as_categories, coded
from pplatent._data.reading import as_frame, matched_columns
from pplatent._data.table import Table
from pplatent._numerics.arrays import Bools

LARGEST_COUNT = 2**31 - 1
SAMPLED_ROWS = 8192


@dataclass(frozen=True, eq=False)
class Coding:
    columns: NDArray[Any]
    levels: Levels
    are_counts: Bools
    design: Design | None
    unseen_remedy: str = UNSEEN

    def read(self, data: Any, row_weights: Any = None) -> Table:
        """The covariates are further columns of `data`."""
        table = coded(
            matched_columns(data, self.columns), self.levels, row_weights, self.unseen_remedy
        )
        self.check(table)
        if self.design is None:
            return table
        is_one_row = isinstance(data, dict) and not any(map(np.ndim, data.values()))
        frame = as_frame([data] if is_one_row else data)
        frame = frame.T if len(frame) != len(table.values) else frame
        return replace(table, covariates=self.design.matrix(frame))

    def check(self, table: Table) -> None:
        check_counts(table, self.are_counts)

    def frame(self, table: Table) -> pd.DataFrame:
        """What `read` turns back into the table."""
        frame = as_categories(table, self.levels)
        if self.design is None or table.covariates is None:
            return frame
        return pd.concat([frame, self.design.frame(table.covariates)], axis=1)


def check_counts(table: Table, are_counts: Bools) -> None:
    cells = np.nan_to_num(table.values[:, are_counts])
    if (bad := (cells % 1 != 0) | (cells < 0) | (cells > LARGEST_COUNT)).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"Column {quoted([table.columns[are_counts][column]])} holds {cells[row, column]:.10g} "
            f"in row {quoted([table.row_labels[row]])}, and a count is a whole number from 0 to "
            f"{LARGEST_COUNT:,}. Use NaN for a missing one, or another `likelihood`."
        )


def telling_rows(frames: Iterable[Any]) -> pd.DataFrame:
    """A sample of a long table's rows, with some that show each column's values or its range.

    They give each column the kind and the levels that all the rows would.
    """
    kept = pd.DataFrame()
    for frame in map(as_frame, frames):
        if not len(frame):
            continue
        both = pd.concat([kept, frame]) if len(kept) else frame
        wanted = np.zeros(len(both), bool)
        wanted[np.argsort(pd.util.hash_pandas_object(both).to_numpy())[:SAMPLED_ROWS]] = True
        for column in (both.iloc[:, d] for d in range(both.shape[1])):
            firsts = np.flatnonzero(~column.duplicated())
            if column.dtype.kind not in "iuf" or len(firsts) <= MOST_LEVELS + 1:
                wanted[firsts[: 2 * MOST_LEVELS]] = True
            else:
                wanted[[column.argmin(), column.argmax()]] = True
        kept = both[wanted]
    return kept
