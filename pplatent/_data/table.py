"""A table of numbers with its labels and row weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.covariances import refuse_covariance_matrix
from pplatent._data.form import Form
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Floats, Ints

OBS = "obs"
FEATURE = "feature"
COMPONENT = "component"
TIME, SERIES, REGRESSOR = "time", "series", "regressor"
# The dimensions that run over some of the columns, or all.
CONTINUOUS, HEAVY_TAILED = "continuous", "heavy_tailed"
COLUMN_DIMS = FEATURE, CONTINUOUS, HEAVY_TAILED

# Squares and products of values this large, or spreads this small, leave the range of a double.
EXTREME = 1e60
_UNEQUAL_SCALES = 10


class ColumnSummary(NamedTuple):
    """Weighted statistics of each column's observed cells."""

    weight: Floats
    mean: Floats
    sd: Floats
    lowest: Floats
    highest: Floats

    def of_columns(self, positions: Ints) -> "ColumnSummary":
        return ColumnSummary(*(field[positions] for field in self))


@dataclass(frozen=True, eq=False)
class Table:
    """`values` (N, D) with NaN for a missing cell; `rows` is None for the labels 0 to N - 1.

    `covariates` (N, Q) go with the rows, and are not modelled. A table that was read from a
    user's has its `form`.
    """

    values: Floats
    columns: NDArray[Any]
    rows: NDArray[Any] | None = None
    row_weights: Floats | None = None
    covariates: Floats | None = None
    form: Form | None = None

    @property
    def row_labels(self) -> NDArray[Any]:
        return np.arange(len(self.values)) if self.rows is None else self.rows

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.values)) if self.row_weights is None else self.row_weights

    @cached_property
    def gaps_by_row(self) -> NDArray[np.int32]:
        gaps = np.zeros(len(self.values), np.int32)
        _count_gaps(self.values, gaps)
        return gaps

    @cached_property
    def informative(self) -> NDArray[np.bool_]:
        """Rows that enter the likelihood: some cell observed, and a positive weight."""
        observed = self.gaps_by_row < len(self.columns)
        return observed if self.row_weights is None else observed & (self.row_weights > 0)

    @cached_property
    def total_weight(self) -> float:
        if self.row_weights is None:
            return float(np.count_nonzero(self.informative))
        return float(self.row_weights.sum(where=self.informative))

    @property
    def weights_look_like_shares(self) -> bool:
        return self.total_weight < min(1.5, np.count_nonzero(self.informative) / 2)

    @cached_property
    def summary(self) -> ColumnSummary:
        out = np.zeros((5, len(self.columns)))
        _summarise(self.values, self.weights, out)
        return ColumnSummary(*out)

    def by_pattern(self, keep: NDArray[np.bool_] | bool) -> tuple[NDArray[np.int32], Ints]:
        """The kept rows' positions, in runs of one missing pattern, and where each run ends.

        Complete rows come first.
        """
        complete = np.flatnonzero((self.gaps_by_row == 0) & keep).astype(np.int32)
        partial = np.flatnonzero((self.gaps_by_row > 0) & keep).astype(np.int32)
        packed = np.packbits(np.isnan(self.values[partial]), axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, pattern, lengths = np.unique(keys, return_inverse=True, return_counts=True)
        order = np.concatenate([complete, partial[np.argsort(pattern, kind="stable")]])
        ends = np.cumsum([len(complete), *lengths])
        return order, ends[ends > 0]

    def take(self, positions: Ints | slice, row_weights: Floats | None = None) -> "Table":
        """The rows at `positions`, with new weights."""
        covariates = None if self.covariates is None else self.covariates[positions]
        return Table(self.values[positions], self.columns, None, row_weights, covariates)

    def weighted(self, row_weights: Floats | None) -> "Table":
        return self.take(slice(None), row_weights)

    def of_columns(self, positions: Ints) -> "Table":
        values = self.values[:, positions].copy("C")
        return Table(values, self.columns[positions], self.rows, self.row_weights)

    def unequal_scales(self, model: str) -> str:
        """A caution for a model with one scale for all columns, or nothing if they are alike."""
        sd = self.summary.sd
        varying = np.flatnonzero(sd > 0)
        # Among many columns a few are bound to be nearly constant, and harmless.
        wide, narrow = sd.argmax(), varying[np.argsort(sd[varying])[len(varying) // 3]]
        if sd[wide] < _UNEQUAL_SCALES * sd[narrow]:
            return ""
        return (
            f"Column {quoted([self.columns[wide]])} spreads {sd[wide] / sd[narrow]:.3g} times as "
            f"widely as {quoted([self.columns[narrow]])}, and {model} has one scale for all "
            "columns, so the widest decides. Standardise them if that is not meant."
        )

    def check_fittable(
        self,
        least_rows: int,
        purpose: str,
        allow_constant: bool = False,
        simpler: str = "lower `n_components`",
    ) -> None:
        """Refuse a table that has too few rows, or a column that nothing can be learned from."""
        refuse_covariance_matrix(self.values, self.rows, self.columns)
        usable = int(np.count_nonzero(self.informative))
        if usable < least_rows:
            raise ValueError(
                f"Too few rows: {purpose} needs at least {least_rows} with an observed cell and a "
                f"positive weight, and the data has {usable}. Add rows or {simpler}."
            )
        weight, _, sd, lowest, highest = self.summary
        size = np.maximum(np.abs(lowest), np.abs(highest))
        self._refuse(weight == 0, "is wholly missing", "Drop it.")
        constant = highest - lowest <= 4 * np.spacing(size)
        if constant.all() or not allow_constant:
            self._refuse(constant, "is constant", "Drop it: it has no spread to model.")
        extreme = (size > EXTREME) | ((sd.max() if allow_constant else sd) < 1 / EXTREME)
        self._refuse(extreme, "is too extreme in scale for double precision", "Change its units.")

    def _refuse(self, faulty: NDArray[np.bool_], fault: str, remedy: str) -> None:
        if faulty.any():
            subject = "Column" if faulty.sum() == 1 else "Each of the columns"
            where = "" if self.row_weights is None else " in the rows of positive weight"
            raise ValueError(f"{subject} {quoted(self.columns[faulty])} {fault}{where}. {remedy}")


@kernel
def _count_gaps(values: Floats, out: NDArray[np.int32]) -> None:
    for n in range(len(values)):
        gaps = 0
        for d in range(values.shape[1]):
            gaps += np.isnan(values[n, d])
        out[n] = gaps


@kernel
def _summarise(values: Floats, weights: Floats, out: Floats) -> None:
    """Fill zeros `out` (5, D) with the fields of a ColumnSummary, in two passes for accuracy."""
    weight, mean, sd, lowest, highest = out[0], out[1], out[2], out[3], out[4]
    n_rows, n_columns = values.shape
    for d in range(n_columns):
        lowest[d], highest[d] = np.inf, -np.inf
    for n in range(n_rows):
        if weights[n] > 0:
            for d in range(n_columns):
                x = values[n, d]
                if not np.isnan(x):
                    weight[d] += weights[n]
                    mean[d] += weights[n] * x
                    lowest[d], highest[d] = min(lowest[d], x), max(highest[d], x)
    for d in range(n_columns):
        mean[d] /= weight[d]
    for n in range(n_rows):
        if weights[n] > 0:
            for d in range(n_columns):
                if not np.isnan(values[n, d]):
                    sd[d] += weights[n] * (values[n, d] - mean[d]) ** 2
    for d in range(n_columns):
        sd[d] = np.sqrt(sd[d] / weight[d])
