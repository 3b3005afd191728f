"""The cells and jumps that a series' model predicts worst, found one after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pplatent._data.wild import is_code, is_cut_off
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.findings import is_settled
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.queries import PREDICTIONS
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function

_SUSPECT = 5.0  # in robust sds
_MOST_SUSPECTS, _CELLS_FOR_EACH = 10, 10
# What a jump, or each further cell, must take off the sum of squared errors to be preferred.
_PRICE = 9.0
# Four in five standard normal values are nearer to zero than this.
_SHARE, _QUANTILE = 0.8, 1.2816


@dataclass(frozen=True)
class Suspect:
    """The cells at `rows` and `columns`; or if it has `jumps`, a lasting change of those columns.

    The first column is the one most to blame. Cells in several rows are copies of one value.
    """

    rows: Ints
    columns: Ints
    jumps: Floats | None = None
    is_code: bool = False

    def undone(self, values: Floats) -> Floats:
        values, at = values.copy(), np.ix_(self.rows, self.columns)
        values[at] = np.nan if self.jumps is None else values[at] - self.jumps
        return values


@dataclass(frozen=True, eq=False)
class Errors:
    """How a family predicts `values` (T, D) at `parameters`: NaN where it has no prediction."""

    family: StateSpaceDefinition
    parameters: Floats
    values: Floats

    def without(self, *suspects: Suspect) -> "Errors":
        values = self.values
        for suspect in suspects:
            values = suspect.undone(values)
        return replace(self, values=values)

    @cached_property
    def subject(self) -> StateSpaceDefinition:
        return self.family.with_table(replace(self.family.table, values=self.values))

    def where_moving(self, scores: Floats) -> Floats:
        """A series that mostly stands still would make each of its ordinary moves look wild."""
        return np.where(np.diff(self.values, axis=0, prepend=np.nan) == 0, np.nan, scores)

    def _settled(self, sd: Floats) -> Floats:
        return np.where(is_settled(self.family, sd), sd, np.nan)

    @cached_property
    def ahead(self) -> tuple[Floats, Floats]:
        """Each cell's error and its sd, given the steps before."""
        out, rows = np.empty((*self.values.shape, 3)), np.arange(len(self.values))
        self.subject.engine.forward(PREDICTIONS, rows)(self.parameters, out.reshape(-1))
        return self.values - out[..., 1], self._settled(np.sqrt(out[..., 2]))

    @cached_property
    def left_out(self) -> tuple[Floats, Floats]:
        """The same given all other cells, which reaches the first steps too."""
        smoother = self.subject.engine.leaving_out()
        Function.bind(LeavingOut.run, smoother)(self.parameters, np.empty(len(self.values)))
        precisions = np.where(smoother.precisions > 0, smoother.precisions, np.nan)
        return smoother.errors / precisions, self._settled(precisions**-0.5)


def find_suspects(errors: Errors) -> list[Suspect]:
    """A wild cell spoils its neighbours' predictions, so each is undone before going on."""
    suspects = list(_codes(errors.values))
    errors = errors.without(*suspects)
    for _ in range(min(_MOST_SUSPECTS, int(errors.family.table.total_weight) // _CELLS_FOR_EACH)):
        ahead, left_out = np.divide(*errors.ahead), np.divide(*errors.left_out)
        unit, other = (_robust_sd(errors.where_moving(own)) for own in (ahead, left_out))
        scores = np.abs(np.nan_to_num([ahead / unit, left_out / other]))
        if scores.max() < _SUSPECT:
            break
        rivals = list(_explanations(errors, scores, unit))
        suspects.append(min(rivals, key=lambda rival: _misfit(errors, rival, unit)))
        errors = errors.without(suspects[-1])
    return suspects


def _codes(values: Floats) -> Iterator[Suspect]:
    """Such as -99. Many copies would hide among the errors, and in a noisy series so would one."""
    for d, column in enumerate(values.T):
        for end in filter(is_code, (np.fmin.reduce(column), np.fmax.reduce(column))):
            rows, rest = np.flatnonzero(column == end), column[np.abs(column - end) > 0]
            if len(levels := np.unique(rest)) > 2 and is_cut_off(end, len(rows), levels):
                yield Suspect(rows, np.array([d]), is_code=True)


def _robust_sd(scores: Floats) -> Floats:
    """Of each column, or NaN where too few cells have an error to show it."""
    counts = np.isfinite(scores).sum(axis=0)
    sizes = np.sort(np.abs(scores), axis=0)[(_SHARE * counts).astype(int), np.arange(len(counts))]
    return np.where((counts >= _CELLS_FOR_EACH) & (sizes > 0), sizes / _QUANTILE, np.nan)


def _misfit(errors: Errors, suspect: Suspect, unit: Floats) -> float:
    scores = np.divide(*errors.without(suspect).ahead) / unit
    count = len(suspect.columns) * (len(suspect.rows) if suspect.jumps is None else 2)
    return float(np.nansum(scores**2)) + _PRICE * count


def _explanations(errors: Errors, scores: Floats, unit: Floats) -> Iterator[Suspect]:
    """What might lie behind the largest of `scores` (2, T, D), one step ahead or left out."""
    d, values, starts = scores.max(axis=(0, 1)).argmax(), errors.values, errors.family.starts
    peaks = scores[:, :, d].argmax(axis=1)
    for t in dict.fromkeys([*peaks, min(peaks[1] + 1, len(values) - 1)]):
        if np.isnan(values[t, d]):
            continue
        copies = np.flatnonzero(values[:, d] == values[t, d])
        is_an_end = values[t, d] in (np.nanmin(values[:, d]), np.nanmax(values[:, d]))
        if is_an_end and 1 < len(copies) < np.isfinite(values[:, d]).sum() / 2:
            yield Suspect(copies, np.array([d]))
        beside = [e for e in np.flatnonzero(scores[0, t] > _SUSPECT / 2) if e != d]
        later = np.arange(t, starts[np.searchsorted(starts, t, "right")])
        for columns in [np.array([d])] + [np.array([d, *beside])] * bool(beside):
            yield Suspect(later[:1], columns)
            if len(later) > 1 and t not in starts:
                yield _jump(errors, Suspect(later, columns, errors.ahead[0][t, columns]), unit)


def _jump(errors: Errors, trial: Suspect, unit: Floats) -> Suspect:
    """The errors are linear in a jump's size, so least squares gives that."""
    assert trial.jumps is not None
    scores, moved = (np.divide(*own.ahead) / unit for own in (errors, errors.without(trial)))
    effect = scores - moved
    share = np.nansum(effect * scores) / max(np.nansum(effect**2), 1e-300)
    return replace(trial, jumps=share * trial.jumps)
