"""The part of the data that each fold fits, and its model."""

import inspect
from dataclasses import replace

import numpy as np
import pymc as pm

from pplatent._arguments import quoted
from pplatent._data.folds import Fold
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._selection.candidates import Candidate


def fittable(fold: Fold, candidate: Candidate) -> Fold:
    """The fold, with the rows that the factory needs to see every column vary. They are not scored.

    Such a column is a rare indicator, or a regressor that turns on late. The regressor's own
    coefficient explains the one later step that is added, so the other parameters learn nothing.
    """
    fold, table = _with_every_level(fold, candidate.family), candidate.family.table
    fitted, scored = fold.fitted.copy(), fold.scored.copy()
    constants = candidate.family.constants
    exog = constants.get("exog", constants.get("inputs", table.covariates))
    for column in table.values.T if exog is None else [*table.values.T, *exog.T]:
        known = table.informative & ~np.isnan(column)
        seen = column[known & (fitted > 0)]
        if len(seen) and (seen == seen[0]).all() and (other := known & (column != seen[0])).any():
            row = other.argmax()
            fitted[row], scored[row] = table.weights[row], 0
    if np.array_equal(fitted, fold.fitted) or _is_accepted(candidate, fold.fitted):
        return fold
    return Fold(fitted, scored)


def _with_every_level(fold: Fold, family: Family) -> Fold:
    """A level that no fitted row has would get no probability, so one such row is fitted."""
    fitted, scored = fold.fitted.copy(), fold.scored.copy()
    for codes in family.level_codes.T:
        unseen = np.flatnonzero(
            (scored > 0) & ~np.isnan(codes) & ~np.isin(codes, codes[fitted > 0])
        )
        rows = unseen[np.unique(codes[unseen], return_index=True)[1]]
        fitted[rows], scored[rows] = family.table.weights[rows], 0
    return Fold(fitted, scored)


def _is_accepted(candidate: Candidate, weights: Floats) -> bool:
    """Some models, such as PPCA, take a constant column as it is."""
    try:
        model_of_part(candidate, weights)
    except ValueError:
        return False
    return True


def model_of_part(candidate: Candidate, weights: Floats) -> pm.Model:
    """The factory is called afresh, so that no prior or default has seen the held-out rows."""
    whole, weights = _with_gaps(candidate.family, weights)
    data, by_row = whole.factory_input(weights)
    try:
        inspect.signature(candidate.factory).bind(data, **candidate.arguments | by_row)
    except TypeError:
        raise TypeError(
            f"To hold rows out, the factory must take {quoted(by_row)} and pass it on."
        ) from None
    model, family = candidate.built(data, **by_row)
    table, kept = whole.table, weights > 0
    if not (
        np.array_equal(family.table.values, table.values[kept], equal_nan=True)
        and np.array_equal(family.table.weights, weights[kept])
    ):
        raise TypeError(
            "The factory changes the rows or weights that it is given, so held-out rows cannot be "
            "scored. Transform the data before `select`."
        )
    return model


def _with_gaps(family: Family, weights: Floats) -> tuple[Family, Floats]:
    """A series cannot close up over the steps that a fold skips, so they become missing."""
    if not isinstance(family, TimeSeries):
        return family, weights
    each = np.split(weights, np.cumsum(family.constants["lengths"][:-1]).astype(int))
    spanned = np.concatenate([np.maximum.accumulate(part[::-1])[::-1] for part in each])
    values = np.where(weights[:, None] > 0, family.table.values, np.nan)
    return family.with_table(replace(family.table, values=values)), spanned
