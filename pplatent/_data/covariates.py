"""Columns that a model is conditioned on, as a design matrix with an intercept and dummies."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from pplatent._arguments import quoted, within_memory
from pplatent._data.mixed import coded, read_mixed
from pplatent._data.reading import as_frame, label_text, plain_labels, positions_of
from pplatent._data.repeats import condensed
from pplatent._data.table import Table
from pplatent._numerics.arrays import Floats

COVARIATE, COVARIATES, INTERCEPT = "covariate", "covariates", "intercept"
MOST_TERMS = 100
_COLLINEAR, _FARTHEST_CENTRE = 1e-10, 1e5
_UNSEEN_LEVEL = (
    "No fitted row has that level of the covariate, so its effect is unknown. Drop such rows, or "
    "merge it with another level. For a stream, give chunks that can be read again."
)


class Design(NamedTuple):
    """It fits in JSON. The first two fields go by column, and the others by term.

    levels          those of a column of labels, each but the first of which gets a dummy
    centre, scale   each term's mean and sd, or 1 for the scale of the intercept and of a dummy
    reach           how many times its scale a term lies from its centre, at most
    """

    columns: list[str]
    levels: list[list[Any]]
    centre: list[float]
    scale: list[float]
    reach: list[float]

    @classmethod
    def of(cls, frame: pd.DataFrame, weights: Floats) -> Self:
        """From the rows of positive weight."""
        _refuse_gaps(frame)
        weights = weights if weights.any() else weights + 1  # the model refuses that
        used = frame[weights > 0]
        if len(constant := used.columns[used.astype(object).nunique() < 2]):
            raise ValueError(
                f"The covariate {quoted(constant)} is constant. Drop it: there is an intercept."
            )
        table, levels, _ = read_mixed(frame.apply(_without_unused_levels), None)
        levels = [[] if list(own) == [0, 1] else list(own) for own in levels]
        bare = cls(label_text(table.columns).tolist(), levels, [], [], [])
        if len(bare.terms) > MOST_TERMS:
            raise ValueError(
                f"The covariates make {len(bare.terms):,} terms, past the limit of {MOST_TERMS}. "
                "Drop some, or merge their rare categories."
            )
        matrix = bare.matrix(used)
        bare._check_levels_occur(used)
        _, centre, sd, low, high = Table(matrix, bare.terms, None, weights[weights > 0]).summary
        bare._check_distinct(matrix, centre, sd)
        scale = np.where(np.isin(matrix, (0, 1)).all(axis=0), 1.0, sd)
        centre[0] = 0.0
        reach = np.maximum(high - centre, centre - low) / scale
        return bare._replace(centre=centre.tolist(), scale=scale.tolist(), reach=reach.tolist())

    @property
    def terms(self) -> np.ndarray:
        each = zip(self.columns, self.levels, strict=True)
        names = [[f"{name}={level}" for level in own[1:]] or [name] for name, own in each]
        return np.array([INTERCEPT, *(term for own in names for term in own)])

    @property
    def unit(self) -> Floats:
        """U (Q, Q), where coefficients b for the standardised terms are U b for these."""
        unit = np.diag(1 / np.array(self.scale))
        unit[0, 1:] = -np.divide(self.centre, self.scale)[1:]
        return unit

    @property
    def typical(self) -> Floats:
        """A row (1, Q) at the centre."""
        return np.array([[1.0, *self.centre[1:]]])

    def terms_of(self, column: int) -> slice:
        widths = [max(len(own) - 1, 1) for own in self.levels]
        return slice(1 + sum(widths[:column]), 1 + sum(widths[: column + 1]))

    def standardised(self, matrix: Floats) -> Floats:
        return (matrix - np.array(self.centre)) / np.array(self.scale)

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """(N, Q), from a frame that has the columns among others."""
        frame = frame.set_axis(label_text(plain_labels(frame.columns)), axis=1)
        if absent := [name for name in self.columns if name not in frame.columns]:
            raise ValueError(
                f"These rows lack the covariate {quoted(absent)}. Give the covariates as further "
                "columns of the table."
            )
        _refuse_gaps(frame[self.columns])
        within_memory("The covariates", len(frame) * len(self.terms), "Use fewer.")
        values = coded(frame[self.columns], self.levels, remedy=_UNSEEN_LEVEL).values
        parts = [np.ones((len(frame), 1))]
        for column, own in zip(values.T[..., None], self.levels, strict=True):
            parts.append(column == np.arange(1, len(own)) if own else column)
        return np.hstack(parts)

    def frame(self, matrix: Floats) -> pd.DataFrame:
        """The inverse of `matrix`."""
        parts = [matrix[:, self.terms_of(column)] for column in range(len(self.columns))]
        columns = {
            name: pd.Categorical.from_codes((part @ np.arange(1, len(own))).astype(int), own)
            if own
            else part[:, 0]
            for name, own, part in zip(self.columns, self.levels, parts, strict=True)
        }
        return pd.DataFrame(columns)

    def _check_levels_occur(self, used: pd.DataFrame) -> None:
        for name, own, codes in zip(self.columns, self.levels, coded(used, self.levels).values.T):
            if absent := [level for code, level in enumerate(own) if code not in codes]:
                raise ValueError(
                    f"The covariate {quoted([name])} has the level {quoted(absent)} only in rows "
                    "that are wholly missing or of weight zero. Drop those rows."
                )

    def _check_distinct(self, matrix: Floats, centre: Floats, sd: Floats) -> None:
        terms = self.terms[1:]
        if not pd.Index(self.terms).is_unique:
            raise ValueError(f"Two terms among {quoted(self.terms)} have one name. Rename one.")
        if (far := np.abs(centre[1:]) > _FARTHEST_CENTRE * sd[1:]).any():
            raise ValueError(
                f"The covariate {quoted(terms[far])} varies too little beside its size for double "
                "precision. Subtract a constant from it."
            )
        values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(matrix[:, 1:].T)))
        if values[0] < _COLLINEAR:
            raise ValueError(
                f"The covariates {quoted(terms[np.abs(vectors[:, 0]) > 1e-4])} are collinear, so "
                "their effects cannot be told apart. Drop one."
            )


def _without_unused_levels(column: pd.Series) -> pd.Series:
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return column.cat.remove_unused_categories() if is_categorical else column


def _refuse_gaps(frame: pd.DataFrame) -> None:
    if (gaps := frame.isna().to_numpy()).any():
        rows = gaps.any(axis=1)
        raise ValueError(
            f"The covariate {quoted(frame.columns[gaps.any(axis=0)])} is missing in "
            f"{rows.sum():,} rows, first in {quoted([frame.index[rows.argmax()]])}. A covariate is "
            "not modelled, so drop those rows from both tables, or fill the cells in."
        )


def are_names(covariates: Any, columns: Any, n_rows: int | None = None) -> bool:
    """Whether they name columns of the data, and are not a table or a column of their own."""
    if not isinstance(covariates, list | tuple | pd.Index | np.ndarray):
        return bool(is_scalar(covariates))
    if not all(map(is_scalar, covariates)):
        return False
    is_text = all(isinstance(name, str) for name in covariates)
    if len(covariates) == n_rows:
        return is_text and all(name in columns for name in covariates)
    return is_text or all(name in columns for name in covariates)


def distinct_covariates(table: Table) -> Table:
    """A table whose cells are this one's covariates, sorted, and with repeats condensed."""
    assert table.covariates is not None
    terms = np.arange(table.covariates.shape[1])
    own = condensed(Table(table.covariates, terms, None, table.weights * table.informative))
    order = np.lexsort(own.values.T[::-1])
    return own.take(order, own.weights[order])


def set_apart(data: Any, covariates: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The modelled columns, and the covariates in the order of their rows."""
    frame = as_frame(data)
    if are_names(covariates, frame.columns, len(frame)):
        names = list(covariates) if is_list_like(covariates) else [covariates]
        if absent := [name for name in names if name not in frame.columns]:
            raise ValueError(
                f"`covariates` names {quoted(absent)}, but the columns are {quoted(frame.columns)}."
            )
        return frame.drop(columns=names), frame[names]
    own = as_frame(covariates)
    if own.columns.equals(pd.RangeIndex(own.shape[1])):
        own = own.set_axis([f"covariate_{number}" for number in own.columns], axis=1)
    labels = label_text(plain_labels(own.columns))
    if (twice := np.isin(labels, label_text(plain_labels(frame.columns)))).any():
        raise ValueError(
            f"Column {quoted(labels[twice])} is both in `data` and in `covariates`. Drop it from "
            "`data`, or pass its name as `covariates`."
        )
    is_numbered = own.index.equals(pd.RangeIndex(len(own)))
    if is_numbered and not (hasattr(covariates, "iloc") and hasattr(data, "iloc")):
        found = np.arange(len(frame)) if len(own) == len(frame) else None
    else:
        found = positions_of(frame.index, own.index)
    if found is None:
        raise ValueError(
            f"The {len(own):,} rows of `covariates` cannot be matched to the {len(frame):,} of "
            "`data`. Give both the same index, or pass an array to match by position."
        )
    return frame, own.iloc[found].set_axis(frame.index)
