"""What one pass keeps of rows that are not held: column summaries and a bounded sample."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._data.coreset import _add_distance
from pplatent._data.held import Held
from pplatent._data.table import ColumnSummary, Table
from pplatent._numerics.arrays import Floats, Ints

_FEWEST_ROWS, _ROWS_FOR_EACH_MEAN = 8192, 32
_MOST_CELLS, _FEWEST_WIDE_ROWS = 2**22, 512

NEEDS_ROWS = (
    "This needs the rows in memory, but they are in a Dask collection or went by in a stream. "
    "`fit` and Gibbs sampling work without them, as do `diagnose`, `simulate`, and queries that "
    "are given rows as `data`. For anything else, fit a sample of the rows that fits in memory."
)


def sample_size(n_components: int, n_columns: int) -> int:
    wanted = max(_FEWEST_ROWS, _ROWS_FOR_EACH_MEAN * n_components * n_columns)
    return min(wanted, max(_MOST_CELLS // n_columns, _FEWEST_WIDE_ROWS, 4 * n_components))


def stacked(tables: list[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    weighted = any(table.row_weights is not None for table in tables)
    weights = np.concatenate([table.weights for table in tables]) if weighted else None
    values = np.concatenate([table.values for table in tables])
    parts = [table.covariates for table in tables if table.covariates is not None]
    return Table(values, tables[0].columns, None, weights, np.concatenate(parts) if parts else None)


def rows_at(table: Table, positions: Ints | slice) -> Table:
    """With their own weights."""
    weights = None if table.row_weights is None else table.row_weights[positions]
    return table.take(positions, weights)


@dataclass(frozen=True)
class Sample:
    """The `size` rows of highest priority = mass / uniform (Duffield, Lund and Thorup).

    `threshold` is the highest priority among the others, so a row was kept with the probability
    min(1, mass / threshold). Far rows have more mass, so that a small, far cluster is not missed.
    """

    size: int
    rows: Table
    mass: Floats
    priority: Floats
    threshold: float = 0.0

    @classmethod
    def of(cls, table: Table, size: int, rng: Generator) -> "Sample":
        mass, (_, mean, sd, _, _) = table.informative * table.weights, table.summary
        _add_distance(table.values, mean, 1 / np.where(sd > 0, sd, np.inf), mass)
        return cls(size, table, mass, mass / (1 - rng.random(len(mass))))._cut()

    def _cut(self) -> "Sample":
        threshold, surplus = self.threshold, len(self.priority) - self.size
        if surplus > 0:
            threshold = max(threshold, float(np.partition(self.priority, surplus - 1)[surplus - 1]))
        kept = np.flatnonzero(self.priority > threshold)
        parts = rows_at(self.rows, kept), self.mass[kept], self.priority[kept]
        return Sample(self.size, *parts, threshold)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(
            self.size,
            stacked([self.rows, other.rows]),
            np.concatenate([self.mass, other.mass]),
            np.concatenate([self.priority, other.priority]),
            max(self.threshold, other.threshold),
        )._cut()

    def weighted(self, total: float) -> Table:
        """The rows, with weights that undo the sampling."""
        if not self.threshold:
            return self.rows
        weights = self.rows.weights * np.maximum(1, self.threshold / self.mass)
        return self.rows.weighted(weights * (total / weights.sum()))


@dataclass(frozen=True)
class Digest:
    """`condensed`, if there is one, is a short table with exactly the same likelihood.

    A result keeps neither that nor the sample, but only their distinct `covariates`.
    """

    columns: NDArray[Any]
    summary: ColumnSummary
    n_rows: int
    n_informative: int
    total_weight: float
    has_whole_weights: bool = True
    sample: Sample | None = None
    condensed: Table | None = None
    covariates: Table | None = None

    @classmethod
    def of(cls, table: Table, size: int, rng: Generator) -> "Digest":
        weights = table.row_weights
        return cls(
            table.columns,
            table.summary,
            len(table.values),
            int(np.count_nonzero(table.informative)),
            table.total_weight,
            weights is None or bool((weights[table.informative] % 1 == 0).all()),
            Sample.of(table, size, rng),
        )

    def __add__(self, other: "Digest") -> "Digest":
        assert self.sample is not None and other.sample is not None
        return Digest(
            self.columns,
            _pooled(self.summary, other.summary),
            self.n_rows + other.n_rows,
            self.n_informative + other.n_informative,
            self.total_weight + other.total_weight,
            self.has_whole_weights and other.has_whole_weights,
            self.sample + other.sample,
        )

    @property
    def has_stand_in(self) -> bool:
        """A stored result's digest has none."""
        return self.condensed is not None or self.sample is not None

    @property
    def stand_in(self) -> "Part":
        """A weighted table for priors, starts and findings."""
        if self.condensed is not None:
            return Part.of(self.condensed, self.summary)
        if self.sample is None:
            raise ValueError(NEEDS_ROWS)
        return Part.of(self.sample.weighted(self.total_weight), self.summary)


def _pooled(first: ColumnSummary, second: ColumnSummary) -> ColumnSummary:
    """Chan's update. A column with no cell on one side has a NaN mean there."""
    weight = first.weight + second.weight
    with np.errstate(all="ignore"):
        share, gap = second.weight / weight, second.mean - first.mean
        variance = (1 - share) * (first.sd**2 + share * gap**2) + share * second.sd**2
        both = first.mean + share * gap, np.sqrt(variance)
    one_sided = [first.weight == 0, second.weight == 0]
    mean, sd = (np.select(one_sided, [second[i], first[i]], both[i - 1]) for i in (1, 2))
    extremes = np.minimum(first.lowest, second.lowest), np.maximum(first.highest, second.highest)
    return ColumnSummary(weight, mean, sd, *extremes)


@dataclass(frozen=True, eq=False)
class Part(Table):
    """Some rows of a larger table, whose summary it gives in place of its own."""

    whole: ColumnSummary = field(kw_only=True)

    @classmethod
    def of(cls, table: Table, whole: ColumnSummary) -> "Part":
        return cls(
            table.values, table.columns, None, table.row_weights, table.covariates, whole=whole
        )

    @property
    def summary(self) -> ColumnSummary:
        return self.whole

    def of_columns(self, positions: Ints) -> "Part":
        return Part.of(super().of_columns(positions), self.whole.of_columns(positions))


class Job(Protocol):
    def __call__(self, part: Table, position: int, /) -> Floats: ...


class Source(Protocol):
    def total(self, job: Job) -> Floats:
        """The sum of the job over all parts of the table, in an order that never varies."""


class AbsentRows(Table):
    """A table of which only a digest is at hand. Whatever asks for its rows is refused.

    Its rows are those that `source` can read again, and those that are `held` as statistics.
    """

    def __init__(
        self, digest: Digest, source: Source | None = None, held: Held | None = None
    ) -> None:
        self.digest, self.source, self.held = digest, source, held
        own = {name: getattr(digest, name) for name in ("columns", "summary", "total_weight")}
        vars(self).update(own)

    def __repr__(self) -> str:
        return f"AbsentRows({self.digest.n_rows}, {len(self.columns)})"

    @property
    def values(self) -> Floats:
        raise ValueError(NEEDS_ROWS)

    def of_columns(self, positions: Ints) -> "AbsentRows":
        """With no way to the rows but the digest's."""
        digest, sample, short = self.digest, self.digest.sample, self.digest.condensed
        own = replace(
            digest,
            columns=digest.columns[positions],
            summary=digest.summary.of_columns(positions),
            sample=sample and replace(sample, rows=sample.rows.of_columns(positions)),
            condensed=short and short.of_columns(positions),
        )
        return AbsentRows(own)

    @property
    def weights_look_like_shares(self) -> bool:
        return self.total_weight < min(1.5, self.digest.n_informative / 2)
