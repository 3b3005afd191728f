"""From a factory's arguments to a measurement model's table and options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from pplatent._arguments import one_of, quoted
from pplatent._data.mixed import GAUSSIAN, coded, given_kinds, levels_of, ordered_columns
from pplatent._data.reading import TextError, in_order_of_rows
from pplatent._data.table import Table
from pplatent._families.factor.measurement.groups import design_of
from pplatent._families.factor.measurement.structure import ORDINAL, STUDENT_T

MOST_LEVELS, MOST_GROUPS = 50, 100
_CAN_BE_EQUAL = "loadings", "intercept", "noise_variance"


def _is_ordered(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)


def _refuse_ordered_text(column: pd.Series, kind: str) -> None:
    if any(isinstance(level, str) for level in column.unique()):
        raise ValueError(
            f"Column {quoted([column.name])} holds ordered text, and {kind!r} needs numbers. "
            "Number its levels, as in column.cat.codes.where(column.notna()), or leave "
            "`likelihood` out to make it ordinal."
        )


def kinds_of(frame: pd.DataFrame, likelihood: Any, is_from_matrix: bool = False) -> list[str]:
    given = given_kinds(likelihood, frame, [GAUSSIAN, ORDINAL, STUDENT_T])
    kinds = [kind or GAUSSIAN for kind in given]
    for d in ordered_columns(frame):
        kinds[d] = given[d] or ORDINAL
        if given[d] in (GAUSSIAN, STUDENT_T) and _is_ordered(column := frame.iloc[:, d]):
            _refuse_ordered_text(column, kinds[d])
    if is_from_matrix and set(kinds) != {GAUSSIAN}:
        raise ValueError(
            "A covariance matrix summarises only Gaussian columns. For another `likelihood`, pass "
            "the rows."
        )
    if STUDENT_T in kinds and (others := frame.columns[np.array(kinds) != STUDENT_T].tolist()):
        raise ValueError(
            f"Student's t is a distribution of whole rows, so {quoted(others)} cannot have "
            "another. "
            'Pass likelihood="student_t" for all the columns.'
        )
    return kinds


def _scale(column: pd.Series) -> list[Any]:
    subject = f"Column {quoted([column.name])}"
    if (count := column.nunique()) > MOST_LEVELS:
        raise ValueError(
            f"{subject} has {count:,} levels, past the limit of {MOST_LEVELS} for an ordinal one. "
            "Make it Gaussian: `likelihood` may be a dict of only the ordinal columns."
        )
    is_ordered = _is_ordered(column)
    levels = levels_of(column.dropna() if is_ordered else column.dropna().astype(object), ORDINAL)
    if len(levels) > 2 and not is_ordered and any(isinstance(level, str) for level in levels):
        raise ValueError(
            f"{subject} holds text, {quoted(levels, 4)}, whose order is not known. Give it one, as "
            "in pd.Categorical(column, [lowest, ..., highest], ordered=True)."
        )
    return levels


def read_items(
    frame: pd.DataFrame, kinds: list[str], row_weights: Any
) -> tuple[Table, dict[str, Any]]:
    levels = [_scale(frame.iloc[:, d]) if kind == ORDINAL else [] for d, kind in enumerate(kinds)]
    try:
        table = coded(frame, levels, row_weights)
    except TextError as error:
        raise with_ordinal_advice(error) from None
    return table, {"likelihood": kinds, "levels": levels}


def with_ordinal_advice(error: TextError) -> ValueError:
    return ValueError(
        f"{error} If it holds ratings, make it a pd.Categorical with ordered=True, which is "
        "ordinal."
    )


def listed_columns(frame: pd.DataFrame, factors: Any) -> tuple[pd.DataFrame, list[list[Any]]]:
    """The columns that load on some factor, in the table's order; and the option "factors"."""
    example = '{"verbal": ["x1", "x2", "x3"], ...}'
    if (
        not isinstance(factors, Mapping)
        or not factors
        or not all(map(is_list_like, factors.values()))
    ):
        raise TypeError(f"`factors` must map each factor's name to a list of columns: {example}.")
    factors = {name: list(columns) for name, columns in factors.items()}
    for name, columns in factors.items():
        subject = f"The factor {quoted([name])}"
        if absent := [c for c in columns if not is_scalar(c) or c not in frame.columns]:
            raise ValueError(
                f"{subject} lists {quoted(absent)}, but the columns are {quoted(frame.columns)}."
            )
        if not 0 < len(set(columns)) == len(columns):
            raise ValueError(f"{subject} must list some columns, and each only once.")
    frame = frame.loc[:, frame.columns.isin([c for columns in factors.values() for c in columns])]
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"Duplicate column names: {quoted(twice)}. Rename or drop them.")
    names = [name if type(name) is int else str(name) for name in factors]
    if len(set(map(str, names))) < len(names):
        raise ValueError(f"Two of the factors {quoted(factors)} have one name as text. Rename one.")
    places = (frame.columns.get_indexer(columns).tolist() for columns in factors.values())
    return frame, [[name, own] for name, own in zip(names, places, strict=True)]


def noise_pairs(frame: pd.DataFrame, given: Any) -> list[list[int]]:
    given = list(() if given is None else given)
    if not all(is_list_like(pair) and len(set(pair)) == 2 == len(pair) for pair in given):
        raise TypeError('`correlated_noise` must list pairs of columns, such as [("x1", "x4")].')
    if absent := [c for pair in given for c in pair if c not in frame.columns]:
        raise ValueError(
            f"`correlated_noise` names {quoted(absent)}, which no factor lists. The model's "
            f"columns are {quoted(frame.columns)}."
        )
    pairs = (tuple(sorted(frame.columns.get_indexer(list(pair)).tolist())) for pair in given)
    return [list(pair) for pair in dict.fromkeys(pairs)]


def equal_variables(equal: Any, has_groups: bool) -> list[str]:
    given = [equal] if isinstance(equal, str) else list(equal or ())
    given = [one_of("equal", name, _CAN_BE_EQUAL) for name in given]
    if given and not has_groups:
        raise ValueError("`equal` holds variables equal across groups, so it needs `groups`.")
    return [name for name in _CAN_BE_EQUAL if name in given]


def group_labels(data: Any, frame: pd.DataFrame, groups: Any) -> pd.Series:
    """One for each of the frame's rows, under the name by which new rows must give theirs."""
    if is_scalar(groups):
        if groups not in frame.columns:
            raise ValueError(
                f"`groups` names {quoted([groups])}, but the columns are {quoted(frame.columns)}."
            )
        groups = frame[groups]
    is_labelled = hasattr(data, "iloc") or not frame.index.equals(pd.RangeIndex(len(frame)))
    groups = in_order_of_rows("groups", groups, frame.index if is_labelled else None)
    if np.shape(groups) != (len(frame),):
        raise ValueError(
            f"`groups` must hold one label for each of the {len(frame):,} rows, but its shape is "
            f"{np.shape(groups)}."
        )
    name = "group" if getattr(groups, "name", None) is None else str(groups.name)
    labels = pd.Series(groups.to_pandas() if hasattr(groups, "to_pandas") else groups, name=name)
    if labels.hasnans:
        raise ValueError(
            f"`groups` is missing in {labels.isna().sum():,} rows, first in "
            f"{quoted([frame.index[labels.isna().argmax()]])}. Drop those rows, or label them."
        )
    return labels.set_axis(frame.index)


def with_groups(table: Table, labels: pd.Series) -> tuple[Table, dict[str, Any]]:
    """Groups stand in the order of their categories, or else of their first rows."""
    if not 1 < (count := labels.nunique()) <= MOST_GROUPS:
        raise ValueError(f"`groups` must have from 2 to {MOST_GROUPS} labels, not {count:,}.")
    if labels.name in map(str, table.columns):
        raise ValueError(
            f"Column {quoted([labels.name])} gives `groups`, so no factor can list it."
        )
    if isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.cat.remove_unused_categories()
    else:
        labels = labels.astype(pd.CategoricalDtype(labels.unique()))
    options = {"groups": levels_of(labels, ORDINAL), "group_column": labels.name}
    design = design_of(options)
    assert design is not None
    return replace(table, covariates=design.matrix(labels.to_frame())), options
