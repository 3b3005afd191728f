"""A Dask array or data frame, read a partition at a time on the current scheduler."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from pplatent._data.chunks import blocks_of, naming, read_part
from pplatent._data.coding import Coding, telling_rows
from pplatent._data.digest import Digest, Job, sample_size, stacked
from pplatent._data.reading import is_dask, plain_labels
from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats

# How many partitions' results are added at once, and so about how many wait in memory.
_FAN_IN = 8
# Simulated data is often seeded by its position too, and the sample must not follow it.
_SALT = 0x5CA1AB1E

type Condense = Callable[[Table], Table]


class Partitions:
    def __init__(self, data: Any, row_weights: Any = None, coding: Coding | None = None) -> None:
        self.data, self.blocks, self._coding = data, blocks_of(data), coding
        self.lengths: tuple[int, ...] | None = None
        if hasattr(data, "numblocks"):
            self.columns = np.arange(data.shape[1] if data.ndim == 2 else 1)
            self.lengths = None if np.isnan(data.shape[0]) else data.chunks[0]
        else:
            self.columns = plain_labels((data.to_frame() if data.ndim == 1 else data).columns)
        self._weights: list[Any] = [None] * len(self.blocks)
        if row_weights is not None:
            self._weights = list(row_weights.to_delayed()) if is_dask(row_weights) else []
        if len(self._weights) != len(self.blocks) or getattr(row_weights, "ndim", 1) != 1:
            raise TypeError(
                "With Dask data, `row_weights` must be a Dask series or vector that is partitioned "
                "as the rows are, such as another column of the same data frame."
            )

    @property
    def name(self) -> str:
        """Of all the blocks, since a table shares its first with any slice from its top."""
        from dask.base import tokenize

        return str(tokenize([block.key for block in self.blocks]))

    def total(self, job: Job) -> Floats:
        total: Floats = self._sum(job)
        return total

    def digest(self, n_components: int, condense: Condense | None) -> Digest:
        """The one pass that precedes a model. Its sample is the same every time."""
        size = sample_size(n_components, max(len(self.columns), 1))
        if (scan := self._sum(partial(_Scan.of, size, condense))) is None:
            raise ValueError("`data` is empty: no partition has a row.")
        self.lengths = tuple(scan.lengths.get(position, 0) for position in range(len(self.blocks)))
        digest: Digest = scan.digest
        return digest

    def _sum(self, job: Callable[[Table, int], Any]) -> Any:
        from dask import delayed

        work, add = delayed(partial(_apply, job, self._coding or self.columns)), delayed(_add)
        given = enumerate(zip(self.blocks, self._weights, strict=True))
        level = [work(position, *parts) for position, parts in given]
        while len(level) > 1:
            level = [add(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level[0].compute()


def telling_rows_of(data: Any) -> pd.DataFrame:
    """Those of all partitions, from one pass."""
    from dask import delayed

    level, merge = blocks_of(data), delayed(telling_rows)
    level = [merge([block]) for block in level]
    while len(level) > 1:
        level = [merge(level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    rows: pd.DataFrame = level[0].compute()
    return rows


def _apply(job: Job, columns: Any, position: int, block: Any, weights: Any) -> Any:
    with naming("Partition", position):
        table = read_part(block, columns, weights)
    return None if table is None else job(table, position)


def _add(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return reduce(operator.add, present) if present else None


@dataclass(frozen=True)
class _Scan:
    digest: Digest
    lengths: dict[int, int]
    condense: Condense | None

    @classmethod
    def of(cls, size: int, condense: Condense | None, table: Table, position: int) -> "_Scan":
        digest = Digest.of(table, size, np.random.default_rng([_SALT, position]))
        return cls(digest, {position: len(table.values)}, condense)._condensing([table])

    def __add__(self, other: "_Scan") -> "_Scan":
        both = _Scan(self.digest + other.digest, self.lengths | other.lengths, self.condense)
        first, second = self.digest.condensed, other.digest.condensed
        return both if first is None or second is None else both._condensing([first, second])

    def _condensing(self, tables: list[Table]) -> "_Scan":
        assert self.digest.sample is not None
        short = self.condense(stacked(tables)) if self.condense else None
        if short is None or len(short.values) > self.digest.sample.size:
            return self
        return replace(self, digest=replace(self.digest, condensed=short))
