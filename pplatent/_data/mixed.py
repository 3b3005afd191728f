"""Tables with binary and categorical columns, whose cells become the numbers of their levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import one_of, quoted
from pplatent._data.form import Form
from pplatent._data.reading import (
    NUMBER_WITH_COMMAS,
    as_frame,
    matched_columns,
    plain_labels,
    read_table,
)
from pplatent._data.table import FEATURE, OBS, Table
from pplatent._numerics.arrays import Floats, Ints

GAUSSIAN, BERNOULLI, CATEGORICAL = "gaussian", "bernoulli", "categorical"
CATEGORY, DISCRETE = "category", "discrete"
MOST_LEVELS = 1000
_FEW_LEVELS = 10
_LABELS = {"boolean", "categorical", "string", "bytes", "mixed", "mixed-integer"}
UNSEEN = (
    "Set such cells to NaN, or fit again with the column as a pandas Categorical that has all its "
    "categories."
)

# For each column, its levels as JSON can hold them; none for a Gaussian one.
type Levels = Sequence[Sequence[Any]]


def read_mixed(
    data: Any, likelihood: Any, continuous: Sequence[str] = (GAUSSIAN,), row_weights: Any = None
) -> tuple[Table, Levels, list[str]]:
    """Also each column's kind. `continuous` are the kinds on offer that have no levels."""
    frame = (original := as_frame(data)).infer_objects()
    columns = [frame.iloc[:, d].dropna() for d in range(frame.shape[1])]
    # A pixel that is never on belongs with the others; among measurements it is a constant.
    all_binary = all(_is_zero_or_one(c) for c in columns if c.dtype.kind in "iuf")
    given = given_kinds(likelihood, frame, [*continuous, BERNOULLI, CATEGORICAL])
    kinds = [kind or _inferred(own, all_binary) for own, kind in zip(columns, given, strict=True)]
    each = zip(columns, kinds, strict=True)
    levels = [[] if kind in continuous else levels_of(column, kind) for column, kind in each]
    return replace(coded(frame, levels, row_weights), form=Form.of(data, original)), levels, kinds


def read_new_mixed(data: Any, columns: NDArray[Any], levels: Levels) -> Table:
    return coded(matched_columns(data, columns), levels)


def labelled(values: Floats, levels: Levels) -> NDArray[Any]:
    """Whole rows with their levels in place of the codes; of objects, if any level is text."""
    has_text = any(isinstance(level, str) for own in levels for level in own)
    rows = values.astype(object if has_text else np.float64)
    for d, own in enumerate(levels):
        if own:
            rows[:, d] = np.array(own, rows.dtype)[values[:, d].astype(int)]
    return rows


def as_numbers(values: Floats, levels: Levels) -> Floats:
    """Cells (..., D) on the scale of `level_moments`, which gives three or more labels none."""
    numbers = values.copy()
    for d, own in enumerate(levels):
        if own:
            codes = np.nan_to_num(values[..., d], nan=-1).astype(int)
            numbers[..., d] = np.r_[level_numbers(own), np.nan][codes]
    return numbers


def level_numbers(levels: Sequence[Any]) -> Floats:
    if any(isinstance(level, str) for level in levels):
        return np.arange(2.0) if len(levels) == 2 else np.full(len(levels), np.nan)
    return np.array(levels, float)


def as_categories(table: Table, levels: Levels, ordered: bool = False) -> pd.DataFrame:
    """A frame that `read_mixed` reads back with the same levels, whichever rows it has."""
    frame = pd.DataFrame(table.values, columns=table.columns)
    for d, own in enumerate(levels):
        if own:
            codes = np.nan_to_num(table.values[:, d], nan=-1).astype(int)
            frame.isetitem(d, pd.Categorical.from_codes(codes, own, ordered))
    return frame


def checked_codes(table: Table, sizes: Ints) -> Table:
    """Refuse cells that are no level's number, where `sizes` count the levels of each column.

    A level that never occurs is merely rare, so in the table that is returned, for further checks,
    the discrete columns have some spread.
    """
    discrete, codes = sizes > 0, table.values
    is_bad = (np.floor(codes) < codes) | (codes < 0) | (codes >= sizes)
    if (bad := discrete & is_bad.any(axis=0)).any():
        raise ValueError(
            f"Column {quoted(table.columns[bad])} must hold the numbers of its levels, from 0. "
            "For other data, call the factory again."
        )
    varied = codes * ~discrete
    np.add(varied, np.arange(len(codes))[:, None], out=varied, where=discrete)
    return replace(table, values=varied)


def level_moments(chances: Floats, levels: Sequence[Any], tail: float) -> Floats:
    """The mean, sd and bounds (4, N) of levels that are numbers, or of two labels as 0 and 1."""
    if np.isnan(values := level_numbers(levels)).any():
        return np.full((4, len(chances)), np.nan)
    values, chances = np.sort(values), chances[:, np.argsort(values)]
    mean, below = chances @ values, chances[:, :-1].cumsum(axis=1)
    bounds = (values[(below < level).sum(axis=1)] for level in (tail, 1 - tail))
    return np.stack([mean, np.sqrt(np.vecdot(chances, (values - mean[:, None]) ** 2)), *bounds])


def level_summary(columns: NDArray[Any], levels: Levels, chances: dict[int, Floats]) -> xr.Dataset:
    """From the probabilities (N, levels) of some columns, by their positions."""
    pairs = [(columns[d], str(level)) for d in chances for level in levels[d]]
    likeliest = [np.array([*map(str, levels[d])])[p.argmax(axis=1)] for d, p in chances.items()]
    coords: dict[str, Any] = {
        CATEGORY: [f"{column}={level}" for column, level in pairs],
        f"{CATEGORY}_{FEATURE}": (CATEGORY, [column for column, _ in pairs]),
        "level": (CATEGORY, [level for _, level in pairs]),
        DISCRETE: columns[list(chances)],
    }
    variables = {
        "probability": ((OBS, CATEGORY), np.hstack(list(chances.values()))),
        "most_likely": ((OBS, DISCRETE), np.column_stack(likeliest)),
    }
    return xr.Dataset(variables, coords)


def given_kinds(likelihood: Any, frame: pd.DataFrame, known: list[str]) -> list[str | None]:
    if likelihood is None:
        return [None] * frame.shape[1]
    if not isinstance(likelihood, Mapping):
        if not isinstance(likelihood, str):
            raise TypeError(
                f"`likelihood` must be one of {quoted(known)}, or a dict from columns to those."
            )
        return [one_of("likelihood", likelihood, known)] * frame.shape[1]
    if unknown := [name for name in likelihood if name not in frame.columns]:
        raise ValueError(
            f"`likelihood` names {quoted(unknown)}, but the columns are {quoted(frame.columns)}."
        )
    kinds = {name: one_of("likelihood", kind, known) for name, kind in likelihood.items()}
    return [kinds.get(name) for name in frame.columns]


def _is_zero_or_one(column: pd.Series) -> bool:
    return bool(pd.Index(column.unique(), object).isin([0, 1]).all())


def _inferred(column: pd.Series, all_binary: bool) -> str:
    """`column` has no missing cell. What is no label is left for `read_table` to judge."""
    if column.dtype.kind in "iuf":
        binary = (all_binary or column.nunique() == 2) and _is_zero_or_one(column)
        return BERNOULLI if binary else GAUSSIAN
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return BERNOULLI
    if kind not in _LABELS or column.empty:
        return GAUSSIAN
    count = column.astype(str).nunique()
    text = column.astype(str).str.replace(f"^{NUMBER_WITH_COMMAS}$", "0", regex=True)
    if count >= _FEW_LEVELS and 2 * count > len(column):
        numbers = pd.to_numeric(text, errors="coerce")
        if kind != "categorical" and numbers.notna().mean() > 0.8:
            return GAUSSIAN
        raise ValueError(
            f"Column {quoted([column.name])} looks like an identifier or free text: it has "
            f"{count:,} different values in {len(column):,} rows. Drop it, or make it the index. "
            f"If they are categories, pass likelihood={{{quoted([column.name])}: 'categorical'}}."
        )
    if kind == "categorical":
        return CATEGORICAL
    # One stray cell makes a reader keep a column of numbers as text.
    distinct = text[~column.duplicated().to_numpy()]
    words = distinct[pd.to_numeric(distinct, errors="coerce").isna().to_numpy()]
    are_marks = 0 < len(words) < count - 1 and not words.str.contains(r"\w").any()
    are_strays = count > _FEW_LEVELS and len(words) < 0.2 * len(distinct)
    return GAUSSIAN if are_marks or are_strays else CATEGORICAL


def plain_level(level: Any) -> Any:
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return level if isinstance(level, bool | int | float) else str(level)


def levels_of(column: pd.Series, kind: str) -> list[Any]:
    subject = f"Column {quoted([column.name])}"
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(dict.fromkeys(map(plain_level, column.cat.categories)))
    elif kind == BERNOULLI and _is_zero_or_one(column):
        return [False, True] if pd.api.types.infer_dtype(column) == "boolean" else [0, 1]
    else:
        levels = sorted(
            set(map(plain_level, column.unique())), key=lambda x: (isinstance(x, str), x)
        )
    if len(levels) < 2:
        raise ValueError(f"{subject} is constant or wholly missing. Drop it.")
    if len(twice := (texts := pd.Index(map(str, levels)))[texts.duplicated()]):
        raise ValueError(
            f"{subject} holds {quoted(twice, 4)} both as text and as a number or boolean. Give it "
            "one type, as with `pd.to_numeric`."
        )
    if kind == BERNOULLI and len(levels) > 2:
        raise ValueError(
            f"{subject} has {len(levels):,} values, {quoted(levels, 4)}, and 'bernoulli' takes "
            "two. Use 'categorical' or 'gaussian', or threshold it."
        )
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"{subject} has {len(levels):,} categories, past the limit of {MOST_LEVELS:,}. Merge "
            "the rare ones, remove the unused ones, or drop it."
        )
    return levels


def coded(
    frame: pd.DataFrame, levels: Levels, row_weights: Any = None, remedy: str = UNSEEN
) -> Table:
    form, frame = Form.of(frame, frame), pd.DataFrame(frame).copy(deep=False)
    for d, own in enumerate(levels):
        if not own:
            continue
        codes, given = pd.factorize(frame.iloc[:, d])
        numbers = {level: number for number, level in enumerate(own)}
        found = np.array([numbers.get(plain_level(level), -1) for level in given] + [np.nan])[codes]
        if (unseen := found < 0).any():
            raise ValueError(
                f"Column {quoted(plain_labels(frame.columns)[[d]])} has the category "
                f"{quoted([given[codes[unseen.argmax()]]])} in row "
                f"{quoted([frame.index[unseen.argmax()]])}, which the model has not seen; it knows "
                f"{quoted(own)}. {remedy}"
            )
        frame.isetitem(d, found)
    return replace(read_table(frame, row_weights), form=form)


def ordered_columns(frame: pd.DataFrame) -> list[int]:
    """The positions of those that are booleans or ordered categoricals."""
    others = ((d, dtype) for d, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf")
    return [
        d
        for d, dtype in others
        if dtype.kind == "b"
        or getattr(dtype, "ordered", False)
        or pd.api.types.infer_dtype(frame.iloc[:, d]) == "boolean"
    ]
