"""Wild cells and codes for missing values, found from the table alone.

A fit can hide a wild cell by giving it a component or a factor of its own, so its residuals are no
guide. Every family reproduces the columns' spreads, and a cell that sets one of those sets the fit.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent._findings import Finding, problem, warn
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches

# Cells are material if they add this share to a column's variance (a quarter to its sd), and in a
# wide table also this share to the sum of the standardised variances.
MATERIAL, _MATERIAL_TO_ALL = 0.56, 0.05
_SLIGHT = 0.01
FAR = 6.0  # in sds of the other cells
FALSE_ALARM = 0.05
# A cell this many times as far out as all the others bends even the `df` of Student's t.
_GROSS = 300.0
_ROWS_SCREENED = 1000
# The tail index that a Gaussian's outer quarter seems to have. Ties would suggest a lighter one.
_LIGHTEST_TAIL = 0.25
_FEWEST_CELLS, _MOST_IN_TAIL, _MOST_VALUES = 10, 50, 3
_ROWS_FOR_EACH_PREDICTOR, _MOST_WORK = 5, 1e9
MOST_FINDINGS = 5
_CODE = re.compile(r"-?9+[789](\.9+)?|-?9(\.9+)?|-[178]|-?(7{2,}|8{2,})")


@dataclass(frozen=True)
class _Cells:
    """Cells of one column that stand apart from its others.

    distance   of the nearest of them, in sds of the others
    widening   the column's sd with them over that without
    chance     that the tail of the others would leave so wide a gap
    """

    column: int
    rows: Ints
    distance: float
    widening: float
    chance: float
    is_code: bool = False
    is_residual: bool = False


def wild_findings(table: Table, one_scale: bool = False, names_rows: bool = True) -> list[Finding]:
    """`one_scale` says that the model has one for all columns, so that a narrow one counts little.

    `names_rows` is False for a sample, whose rows have lost their labels.
    """
    size = len(table.columns)
    material = np.sqrt(1 + max(MATERIAL, _MATERIAL_TO_ALL * size))
    apart = [cells for d in _columns_with_gaps(table) if (cells := _apart_in_column(table, d))]

    def is_wild(cells: _Cells) -> bool:
        trials = 1 if cells.widening >= material else size
        return cells.is_code or cells.chance < FALSE_ALARM / trials

    def is_problem(cells: _Cells) -> bool:
        if one_scale and _is_slight(table, cells):
            return False
        return bool(is_wild(cells) and (cells.widening >= material or _shifts_mean(table, cells)))

    if not any(map(is_problem, apart)):
        residual = [cells for cells in _apart_from_prediction(table) if is_problem(cells)]
        apart = residual + [c for c in apart if all(c.rows[0] != r.rows[0] for r in residual)]
    notable = [cells for cells in apart if is_wild(cells) or cells.widening >= material]
    notable.sort(key=lambda cells: (not is_problem(cells), -cells.widening))
    # A row that is far out in several columns is reported once.
    by_rows: dict[bytes, list[_Cells]] = {}
    for cells in notable:
        by_rows.setdefault(cells.rows.tobytes(), []).append(cells)
    found, groups = [], list(by_rows.values())
    for cells, *alike in groups[:MOST_FINDINGS]:
        if not is_wild(cells):
            advice = "The column has a long tail, which a logarithm may shorten."
        else:
            advice = _remedy(cells)
        text = _described(table, cells, names_rows)
        if alike:
            text += (
                f" Column {quoted(table.columns[[c.column for c in alike]])} is far out there too."
            )
        found.append(Finding(f"{text} {advice}", is_problem(cells)))
    if more := [cells for group in groups[MOST_FINDINGS:] for cells in group]:
        names = quoted(table.columns[[cells.column for cells in more]])
        found.append(Finding(f"Column {names} has such cells too.", is_problem(more[0])))
    return found


def gross_findings(table: Table, names_rows: bool = True) -> list[Finding]:
    """For columns of Student's t, which takes lesser wild cells in its stride."""
    effect = "Student's t reaches so far only with a `df` too low for the other rows."
    return [
        problem(f"{_described(table, cells, names_rows)} {effect} {_remedy(cells)}")
        for cells in itertools.islice(_gross_cells(table), MOST_FINDINGS)
    ]


def without_gross_cells(table: Table) -> Table:
    """The table from which a model with Student's t takes its scales and default priors."""
    if not (found := list(_gross_cells(table))):
        return table
    values = table.values.copy()
    for cells in found:
        values[cells.rows, cells.column] = np.nan
    return Table(values, table.columns, table.rows, table.row_weights, table.covariates)


def _gross_cells(table: Table) -> Iterator[_Cells]:
    """Those beyond a vast gap. They are few, or copies of a few values; more are a cluster."""
    _, mean, _, lowest, highest = table.summary
    reach, step = np.maximum(highest - mean, mean - lowest), len(table.values) // _ROWS_SCREENED + 1
    for d, column in enumerate(table.values.T):
        some = column[::step][table.informative[::step] & ~np.isnan(column[::step])]
        some = np.unique(np.abs(some - np.median(some))) if len(some) else some
        if len(some) > 1 and reach[d] < _GROSS / 10 * some[max(len(some) // 4, 1)]:
            continue  # a quick screen, by a sample's spread
        rows = np.flatnonzero(table.informative & ~np.isnan(column))
        if len(rows) < _FEWEST_CELLS:
            continue
        centre = np.median(column[rows])
        distances, counts = np.unique(np.abs(column[rows] - centre), return_counts=True)
        n_few = int(np.count_nonzero(counts[::-1].cumsum() <= len(rows) / 20))
        ends = distances[max(len(distances) - max(_MOST_VALUES, n_few) - 1, 1) :]
        if len(gaps := np.flatnonzero(ends[1:] > _GROSS * ends[:-1])):
            ordered = _Sorted.of(d, rows, column[rows], table.weights[rows])
            inner = np.flatnonzero(np.abs(ordered.values - centre) <= ends[gaps[0]])
            cells = ordered.outside(slice(inner[0], inner[-1] + 1))
            yield replace(cells, is_code=all(map(is_code, np.unique(column[cells.rows]))))


def _remedy(cells: _Cells) -> str:
    if cells.is_code or len(cells.rows) > _MOST_VALUES:
        return "If that is a code for a missing value, replace it with NaN."
    return "If that is an error, correct it or replace it with NaN."


def warn_of_wild_cells(table: Table) -> None:
    """For a method whose result has no diagnosis, and which has one scale for all columns."""
    for finding in wild_findings(table, one_scale=True):
        if finding.is_problem:
            warn(finding.text)


def _described(table: Table, cells: _Cells, names_rows: bool) -> str:
    levels = np.unique(table.values[cells.rows, cells.column])
    values = " or ".join(f"{v:.10g}" for v in levels[:_MOST_VALUES])
    values += " or the like" * (len(levels) > _MOST_VALUES)
    name, rows = quoted([table.columns[cells.column]]), quoted(table.row_labels[cells.rows], 5)
    if not names_rows:
        subject = f"Column {name} holds {values}"
    elif len(cells.rows) == 1:
        subject = f"Row {rows} of column {name} holds {values}"
    else:
        subject = f"Column {name} holds {values} in {len(cells.rows):,} rows ({rows})"
    origin, spread = "the column's other values", "its spread"
    if cells.is_residual:
        origin, spread = "what the row's other cells predict", "the spread of such errors"
    return (
        f"{subject}, which lies {cells.distance:.3g} sds from {origin} and by itself multiplies "
        f"{spread} by {cells.widening:.3g}."
    )


def is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def _is_slight(table: Table, cells: _Cells) -> bool:
    """Whether the variance that the cells add is nothing beside the average column's."""
    weight, mean, sd, _, _ = table.summary
    squares = (table.values[cells.rows, cells.column] - mean[cells.column]) ** 2
    added = table.weights[cells.rows] @ squares / weight[cells.column]
    return not cells.is_code and bool(added < _SLIGHT * np.mean(sd**2))


def _shifts_mean(table: Table, cells: _Cells) -> bool:
    """Many copies of a code can move the mean by a tenth of an sd and leave the spread as it is."""
    share = table.weights[cells.rows].sum() / table.summary.weight[cells.column]
    return cells.is_code and bool(share * cells.distance > 0.1)


def _columns_with_gaps(table: Table) -> Iterator[int]:
    """A quick screen: three values or more, with a gap of one sd or a negative code below them."""
    summary, kept = table.summary, table.informative
    for span in batches(len(table.columns), len(table.values)):
        gaps = np.diff(np.sort(table.values[:, span].T.compress(kept, axis=1)))
        coded = [lowest < 0 and is_code(lowest) for lowest in summary.lowest[span]]
        wide = (gaps > summary.sd[span, None]).any(axis=1) | coded
        yield from span.start + np.flatnonzero(wide & ((gaps > 0).sum(axis=1) > 1))


@dataclass(frozen=True)
class _Sorted:
    """A column's cells in rising order, with their rows and weights."""

    column: int
    rows: Ints
    values: Floats
    weights: Floats

    @classmethod
    def of(cls, column: int, rows: Ints, values: Floats, weights: Floats) -> "_Sorted":
        order = np.argsort(values)
        return cls(column, rows[order], values[order], weights[order])

    def moments(self, span: slice) -> tuple[float, float]:
        values, shares = self.values[span], self.weights[span] / self.weights[span].sum()
        mean = float(shares @ values)
        return mean, max(math.sqrt(shares @ (values - mean) ** 2), math.ulp(mean), 1e-100)

    def distance(self, span: slice, outer: Floats) -> float:
        """Of the nearest of `outer` from the cells in the span, in their sds."""
        mean, sd = self.moments(span)
        return float(np.abs(outer - mean).min() / sd)

    def outside(self, span: slice) -> _Cells:
        outer = np.delete(self.values, span)
        return _Cells(
            self.column,
            np.sort(np.delete(self.rows, span)),
            self.distance(span, outer),
            self.moments(slice(None))[1] / self.moments(span)[1],
            # Bonferroni's bound, as each set follows tests of the smaller ones.
            gap_chance(outer, self.values[span]) * min(len(outer), _MOST_VALUES),
        )


def _apart_in_column(table: Table, column: int) -> _Cells | None:
    """The most telling of the sets of up to three values at the column's ends."""
    rows = np.flatnonzero(table.informative & ~np.isnan(table.values[:, column]))
    if len(rows) < _FEWEST_CELLS:
        return None
    ordered = _Sorted.of(column, rows, table.values[rows, column], table.weights[rows])
    levels, counts = np.unique_counts(ordered.values)
    edges, codes, others = np.r_[0, counts.cumsum()], [], []
    for low, high in itertools.product(range(_MOST_VALUES + 1), repeat=2):
        if not 0 < low + high <= min(_MOST_VALUES, len(levels) - 2):
            continue
        rest, ends = levels[low : len(levels) - high], np.arange(-high, low)
        span, count = slice(edges[low], edges[-1 - high]), counts[ends].sum()
        # More cells than this are a cluster, unless they are copies of one value.
        few = count <= min(_MOST_VALUES, max(len(rows) // 20, 1))
        copies = len(ends) == 1 and 2 * count < len(rows) and len(rest) >= _FEWEST_CELLS
        if all(is_code(levels[e]) and is_cut_off(levels[e], counts[e], rest) for e in ends):
            codes.append(replace(ordered.outside(span), is_code=True))
        elif (few or copies) and ordered.distance(span, levels[ends]) > FAR:
            others.append(ordered.outside(span))
    if codes:
        return max(codes, key=lambda cells: len(cells.rows))
    return min(others, key=lambda cells: cells.chance, default=None)


def is_cut_off(code: float, count: int, rest: Floats) -> bool:
    """Whether a value that is often a code cannot be an ordinary end of the distinct `rest`."""
    if code <= -9 and rest[0] >= 0:
        return True
    side = rest[: len(rest) // 2 + 1] if code < rest[0] else rest[(len(rest) - 1) // 2 :]
    gap = np.abs(side - code).min()
    return bool(count > 2 and gap >= 3 * np.diff(side).max()) or gap > 3 * (rest[-1] - rest[0])


def gap_chance(outer: Floats, rest: Floats) -> float:
    """The p-value of the gap to `outer`, if all distances from the median have a Pareto tail.

    With those in falling order, i log(d_i / d_i+1) are independent exponentials (Renyi), so the
    ratio of one to the mean of the next k has an F(2, 2k) distribution. `rest` is sorted.
    """
    centre = (rest[len(rest) // 2] + rest[(len(rest) - 1) // 2]) / 2
    ends = np.delete(rest, slice(3 * _MOST_IN_TAIL, -3 * _MOST_IN_TAIL))
    distances = np.sort(np.abs(ends[ends != centre] - centre))[::-1]
    tail = distances[: np.clip(len(distances) // 3, 4, _MOST_IN_TAIL) + 1]
    if not (count := len(tail) - 1):
        return 1.0
    first = min(len(outer), _MOST_VALUES)
    index = np.mean((first + 1 + np.arange(count)) * -np.diff(np.log(tail)))
    gap = first * max(np.log(np.abs(outer - centre).min() / tail[0]), 0)
    return float((1 + gap / max(index, _LIGHTEST_TAIL) / count) ** -count)


def _apart_from_prediction(table: Table) -> Iterator[_Cells]:
    """Cells that are wild only beside the rest of their row, by regression on the complete rows."""
    rows = np.flatnonzero(table.informative & (table.gaps_by_row == 0))
    size = len(table.columns)
    enough = len(rows) >= _FEWEST_CELLS + _ROWS_FOR_EACH_PREDICTOR * size
    if size == 1 or not enough or len(rows) * size**2 > _MOST_WORK:
        return
    weights, sd = table.weights[rows], table.summary.sd
    shares = weights / weights.sum()
    scores = table.values.take(rows, axis=0)
    scores -= shares @ scores
    scores /= np.where(sd > 0, sd, np.inf)
    spans = batches(len(rows), size)
    rooted = (scores[span] * np.sqrt(shares[span, None]) for span in spans)
    # The ridge keeps exactly collinear columns from counting their rounding errors.
    precision = np.linalg.inv(sum(part.T @ part for part in rooted) + 1e-6 * np.eye(size))
    distances = [np.einsum("nd,nd->n", scores[span] @ precision, scores[span]) for span in spans]
    leverages = shares * (1 + np.concatenate(distances))
    for row in np.flatnonzero(leverages > MATERIAL / (1 + MATERIAL)):
        linear_term = precision @ scores[row]
        errors = linear_term / precision.diagonal()
        column = int(np.argmax(errors * linear_term))
        if abs(errors[column]) < 1 or len(np.unique(table.values[rows, column])) < 3:
            continue
        # The regression without the row, by Sherman and Morrison's formula.
        without = precision[column] + linear_term * linear_term[column] * shares[row] / (
            1 - leverages[row]
        )
        ordered = _Sorted.of(column, rows, scores @ without * np.sign(linear_term[column]), weights)
        cells = ordered.outside(slice(0, -1))
        if cells.rows[0] == rows[row] and cells.distance > FAR:
            yield replace(cells, is_residual=True)
