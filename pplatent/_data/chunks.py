"""Read a stream of tables, and cut it into batches of any size."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.coding import SAMPLED_ROWS, Coding, telling_rows
from pplatent._data.digest import Job, rows_at, stacked
from pplatent._data.mixed import ordered_columns
from pplatent._data.reading import as_frame, is_dask, read_new_rows, read_table
from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats

_CELLS_IN_A_SLICE = 2**18
_SHORTEST_COLUMN = 100


class ChangedChunksError(ValueError):
    """A stream did not give the same rows when it was read again."""


@contextmanager
def naming(what: str, position: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{what} {position} (counting from 0): {error}") from None


def read_part(
    data: Any, columns: NDArray[Any] | Coding | None, row_weights: Any = None
) -> Table | None:
    """One of several tables that must have the same columns; None if it has no rows."""
    frame = as_frame(data)
    if not len(frame):
        return None
    if isinstance(columns, Coding):
        return columns.read(frame, row_weights)
    table = read_table(frame, row_weights)
    if columns is None or np.array_equal(table.columns, columns):
        return table
    if len(table.columns) > len(columns):
        raise ValueError(
            f"It has the columns {quoted(table.columns)}, where the first had {quoted(columns)}. "
            "Give every chunk the same ones."
        )
    return replace(read_new_rows(data, columns), row_weights=table.row_weights)


def blocks_of(data: Any) -> list[Any]:
    """A delayed table for each run of a Dask collection's rows."""
    if not hasattr(data, "numblocks"):
        return list(data.to_delayed())
    if data.ndim not in (1, 2):
        raise ValueError(
            f"`data` has {data.ndim} dimensions. Reshape it to rows by columns, or to one column."
        )
    data = data[:, None] if data.ndim == 1 else data
    return list((data if data.numblocks[1] == 1 else data.rechunk({1: -1})).to_delayed().ravel())


@dataclass
class Chunks:
    """`columns` are those of the first chunk, unless given. `weights` names a column of weights.

    With a `coding`, that reads every chunk. `ordered` has the labels of the first chunk's
    booleans and ordered categoricals, which are otherwise read as plain numbers.
    """

    given: Any
    weights: Any = None
    columns: NDArray[Any] | None = None
    coding: Coding | None = None
    ordered: tuple[Any, ...] = ()
    # The number of rows in a whole reading, and a sum of their values.
    _checksum: tuple[int, Floats] | None = None

    def __post_init__(self) -> None:
        listed = isinstance(self.given, Iterable) or hasattr(self.given, "shape")
        if not (listed or callable(self.given)) or isinstance(
            self.given, str | bytes | PathLike | Mapping
        ):
            raise TypeError(
                f"`chunks` must be an iterable of tables, not {type(self.given).__name__}. For a "
                "file, pass `lambda: pandas.read_csv(path, chunksize=100_000)` or a memory map."
            )
        if np.ndim(self.weights):
            raise TypeError("For a stream, `row_weights` is the name of the column that has them.")

    @property
    def can_be_read_again(self) -> bool:
        return not isinstance(self.given, Iterator)

    def _raw(self) -> Iterable[Any]:
        given = self.given
        if callable(given) and not isinstance(given, Iterable):
            given = given()
        if is_dask(given):
            return (block.compute() for block in blocks_of(given))
        if not hasattr(given, "shape"):
            return given
        step = max(1, _CELLS_IN_A_SLICE // max(1, int(np.prod(given.shape[1:]))))
        rows = given.iloc if isinstance(given, pd.DataFrame | pd.Series) else given
        return (rows[at : at + step] for at in range(0, given.shape[0], step))

    def telling_rows(self) -> pd.DataFrame:
        """Those of all the chunks; or if they can be read only once, of the leading ones."""
        chunks = self._raw()
        if not self.can_be_read_again:
            chunks, leading = [], 0
            for chunk in self.given:
                chunks.append(as_frame(chunk).copy())
                if (leading := leading + len(chunks[-1])) >= SAMPLED_ROWS:
                    break
            self.given = itertools.chain(chunks, self.given)
        return telling_rows(chunks).drop(columns=[self.weights], errors="ignore")

    def __iter__(self) -> Iterator[Table]:
        n_rows, total = 0, np.zeros(())
        try:
            for table in self._tables():
                n_rows += len(table.values)
                if self.can_be_read_again:
                    total = total + _sums_of_squares(table)
                yield table
                del table  # so that it is gone before the next is made
        except (ValueError, OSError) as error:
            if self._checksum is None:
                raise
            raise ChangedChunksError(f"`chunks` could not be read again: {error}") from error
        first_rows, first_total = self._checksum = self._checksum or (n_rows, total)
        if n_rows != first_rows or not np.allclose(total, first_total, 1e-9, 0):
            again = "other values" if n_rows == first_rows else f"{n_rows:,}"
            raise ChangedChunksError(
                f"`chunks` gave {first_rows:,} rows, and {again} when it was read again. Further "
                "passes need the same rows every time."
            )

    def _tables(self) -> Iterator[Table]:
        positions = itertools.count()  # `enumerate` would hold on to the last chunk
        for chunk in self._raw():
            with naming("Chunk", next(positions)):
                table = self._read(chunk)
            del chunk
            if table is not None:
                self.columns = table.columns
                yield table
            del table

    def _read(self, chunk: Any) -> Table | None:
        frame = as_frame(chunk)
        is_vector = frame.shape[1] == 1 and np.ndim(chunk) == 1
        ambiguous = is_vector and self.columns is None and not hasattr(self.given, "shape")
        if ambiguous and 0 < len(frame) < _SHORTEST_COLUMN:
            raise ValueError(
                f"It is a vector of {len(frame)} values, which could be one row or one column. "
                "Give each chunk two dimensions: `chunk[None]` for a row, `chunk[:, None]` for a "
                "column."
            )
        if self.columns is None:
            self.ordered = tuple(frame.columns[ordered_columns(frame)])
        if self.weights is None:
            return read_part(chunk, self.coding or self.columns)
        if self.weights not in frame.columns:
            raise ValueError(f"It has no column {self.weights!r}, which `row_weights` names.")
        cells = frame.drop(columns=self.weights)
        return read_part(cells, self.coding or self.columns, frame[self.weights])


def _sums_of_squares(table: Table) -> Floats:
    """By column. No term is negative, so another order of the rows changes only its rounding."""
    summary = table.summary
    return np.nan_to_num(summary.weight * (summary.mean**2 + summary.sd**2))


@dataclass(frozen=True)
class InTurn:
    """Sums over tables that are read one after another."""

    parts: tuple[Iterable[Table], ...]

    def total(self, job: Job) -> Floats:
        tables = (table for part in self.parts for table in part)
        return np.asarray(sum(job(table, position) for position, table in enumerate(tables)))


class Batches:
    def __init__(self, chunks: Iterable[Table]) -> None:
        self._chunks = iter(chunks)
        self._rest: Table | None = None

    def whole_chunk(self) -> Table | None:
        chunk, self._rest = self._rest or next(self._chunks, None), None
        return chunk

    def take(self, size: int) -> Table | None:
        """The next `size` rows, or as many as are left."""
        parts = []
        while size and (chunk := self.whole_chunk()) is not None:
            count = min(size, len(chunk.values))
            parts.append(rows_at(chunk, np.arange(count)))  # a copy, which frees the chunk
            if count < len(chunk.values):
                self._rest = rows_at(chunk, slice(count, None))
            size -= count
            del chunk
        return stacked(parts) if parts else None
