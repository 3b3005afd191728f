"""Wild cells, codes for missing values and jumps that by themselves change a series' fit.

A series' own spread says little of them, so they are judged by its errors, under parameters that
are fitted again without them. The thresholds are those for independent rows.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.calendars import Calendar, shown
from pplatent._data.wild import FALSE_ALARM, FAR, MATERIAL, MOST_FINDINGS, gap_chance, is_code
from pplatent._families.statespace.fitting import starting_points
from pplatent._families.statespace.suspects import Errors, Suspect, find_suspects
from pplatent._findings import Finding, note
from pplatent._numerics.arrays import Floats
from pplatent._optimise.quasi_newton import maximise

if TYPE_CHECKING:
    from pplatent._families.statespace.family import StateSpaceFamily

# A fit that wild cells have spoilt makes them look this much nearer than they are, at most.
_MASKING = 2.0
_APART = 2.0  # times the next largest error
# A variance that the data hardly fix moves easily. It counts only if that costs the other cells so
# many nats, and the errors are so much wider.
_LEAST_LOSS, _LEAST_RATIO = 3.0, 1.05
_WORK_FOR_A_FIT, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 5e9, 30, 300
_LEAST_LOG_VARIANCE = -20.0


class _Far(NamedTuple):
    """`distance` is in sds of the other errors. Unless it `stands_apart`, it ends a long tail."""

    suspect: Suspect
    distance: float
    stands_apart: bool = True


def wild_findings(family: "StateSpaceFamily", parameters: Floats) -> list[Finding]:
    given = Errors(family, parameters, family.table.values)
    if not (suspects := find_suspects(given)) or not _far(given, suspects, _MASKING):
        return []
    # The refits keep the model's own start, whichever basis the draw is in.
    own = type(family)(family.table, family.options, family.given_prior, family.constants)
    given = Errors(own, parameters[: own.layout.size], given.values)
    clean = _refitted(given.without(*suspects))
    if not (far := _far(replace(clean, values=given.values), suspects, 1.0)):
        return []
    if len(far) < len(suspects):
        clean = _refitted(replace(clean, values=given.without(*(f.suspect for f in far)).values))
    given = _refitted(given)
    found = [(_finding(given, clean, f, len(far) == 1), f.suspect.columns[0]) for f in far]
    found.sort(key=lambda pair: not pair[0].is_problem)
    findings = [finding for finding, _ in found[:MOST_FINDINGS]]
    if more := found[MOST_FINDINGS:]:
        names = quoted(family.table.columns[np.unique([column for _, column in more])])
        text = f"Column {names} has more such cells, which `residuals` shows."
        findings.append(Finding(text, more[0][0].is_problem))
    return findings


def _finding(given: Errors, clean: Errors, far: _Far, alone: bool) -> Finding:
    subject, origin, advice = _described(given, far.suspect)
    what, widening = _widening(given, clean, int(far.suspect.columns[0]))
    agent = "by itself" if alone else "with the other wild values"
    text = (
        f"{subject}, which lies {far.distance:.3g} sds from what {origin} predict and {agent} "
        f"multiplies {what} by {widening:.3g}."
    )
    if not far.stands_apart:
        return note(f"{text} The errors have a long tail, which a logarithm may shorten.")
    is_clear_code = far.suspect.is_code and far.distance > FAR
    return Finding(f"{text} {advice}", widening**2 >= 1 + MATERIAL or is_clear_code)


def _far(given: Errors, suspects: list[Suspect], slack: float) -> list[_Far]:
    """The codes, and the farthest of the rest if a long tail would not leave such a gap below."""
    clean = given.without(*suspects)
    level = given.without(*(suspect for suspect in suspects if suspect.jumps is not None)).values
    scores = clean.where_moving(np.divide(*clean.left_out))
    unit = _root_mean_square(scores)
    every = [_Far(own, _distance(level, clean, own) / unit[own.columns[0]]) for own in suspects]
    every = sorted((f for f in every if f.distance > 0), key=lambda f: -f.distance)
    codes = [f for f in every if f.suspect.is_code]
    others = [f for f in every if not f.suspect.is_code]
    copies = [len(f.suspect.rows) if f.suspect.jumps is None else 1 for f in others]
    distances, rest = (
        np.array([f.distance for f in others]),
        (scores / unit)[~np.isnan(scores / unit)],
    )
    for count in range(len(others), 0, -1):
        outer = slack * np.repeat(distances[:count], copies[:count])
        chance = gap_chance(outer, np.sort(np.r_[rest, distances[count:]]))
        if outer[-1] > FAR and count * chance < FALSE_ALARM:
            return codes + others[:count]
    # Failing that, the farthest alone may still set the errors' spread.
    if others and slack * distances[0] > max(
        FAR, np.sqrt(MATERIAL * given.family.table.total_weight)
    ):
        apart = distances[0] > _APART * np.abs(np.r_[rest, distances[1:]]).max()
        return [*codes, others[0]._replace(stands_apart=apart)]
    return codes


def _distance(values: Floats, clean: Errors, suspect: Suspect) -> float:
    """In the model's sds; of several copies, the median's. `values` have no jumps left."""
    t, d = suspect.rows[0], suspect.columns[0]
    if suspect.jumps is not None:
        sd = clean.ahead[1][t, d]
        return float(abs(suspect.jumps[0]) / (clean.left_out[1][t, d] if np.isnan(sd) else sd))
    gaps = np.isnan(clean.values[suspect.rows])
    cells = np.empty((gaps.sum(), 3))
    clean.subject.engine.cells(suspect.rows, False)(clean.parameters, cells.reshape(-1))
    _, mean, variance = cells[np.nonzero(gaps)[1] == d].T
    sd = np.sqrt(np.where(variance > 0, variance, np.nan))
    return float(np.median(np.abs(values[suspect.rows, d] - mean) / sd))


def _root_mean_square(errors: Floats) -> Floats:
    """Of each column, and NaN if it has no errors."""
    squares = np.nansum(errors**2, axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)
    return np.sqrt(np.where(squares > 0, squares, np.nan))


def _refitted(errors: Errors) -> Errors:
    """At the mode in unconstrained coordinates, where no variance is zero."""
    family = errors.subject
    if not family.structure.variables:
        return errors
    own = family.parameterisation
    density = own.density(family.likelihood(True), family.prior, True)
    constrain, unconstrain = own.maps()
    count = int(np.clip(_WORK_FOR_A_FIT / family.pass_cost, _FEWEST_ITERATIONS, _MOST_ITERATIONS))
    afresh, climbs = next(starting_points(family.scales, np.random.default_rng(0), False)), []
    for start in (afresh, errors.parameters):
        unconstrain(start, free := np.empty(own.free.size))
        free = np.nan_to_num(free, neginf=_LEAST_LOG_VARIANCE)
        if np.isfinite(density(free, np.empty_like(free))):
            climbs.append(maximise(density, free, count, 1e-9))
    parameters = errors.parameters.copy()
    if climbs:
        constrain(min(climbs, key=lambda climb: climb.fun).x, parameters)
    return replace(errors, parameters=parameters)


def _widening(given: Errors, clean: Errors, column: int) -> tuple[str, float]:
    """A long series dilutes a jump among its errors, while the level's noise still feels it."""
    spreads = [
        _root_mean_square(np.where(np.isnan(sd), np.nan, errors))[column]
        for errors, sd in (given.ahead, clean.ahead)
    ]
    family, ratio = clean.subject, float(spreads[0] / spreads[1])
    loss = family.log_likelihood(clean.parameters) - family.log_likelihood(given.parameters)
    if _LEAST_RATIO < ratio < np.sqrt(1 + MATERIAL) and loss > _LEAST_LOSS:
        spoilt, sound = _variances(given, column), _variances(clean, column)
        largest = (spoilt[sound > 0] / sound[sound > 0]).max(initial=1.0)
        if largest >= 1 + MATERIAL:
            return "a fitted sd", float(np.sqrt(largest))
    return "the spread of the column's errors", ratio


def _variances(errors: Errors, column: int) -> Floats:
    """The column's own noise, and that of the states unless a change of basis alters it."""
    family = errors.family
    system = family.structure.filled(family.layout.split(errors.parameters))
    noise = system["obs_cov"][column if family.structure.correlated else 0, column]
    return np.r_[noise, [] if family.freedom.dimension else np.diag(system["state_cov"])]


def _described(given: Errors, suspect: Suspect) -> tuple[str, str, str]:
    """The subject of a sentence, what it is measured from, and the remedy."""
    family, rows, columns = given.family, suspect.rows, suspect.columns
    name, value = quoted(family.table.columns[columns[:1]]), given.values[rows[0], columns[0]]
    times = Calendar(**family.options["calendar"]).local(family.table.row_labels[rows[:5]])
    labels = [shown(time) for time in times]
    if len(family.starts) > 2:
        numbers = np.searchsorted(family.starts, rows[:5], "right") - 1
        labels = [f"{own} (series {number})" for own, number in zip(labels, numbers, strict=True)]
    beside = quoted(family.table.columns[columns[1:]])
    also = f"That row is far out in {beside} too. " * (len(columns) > 1)
    if suspect.jumps is not None:
        advice = (
            "If the units changed there, convert them. For a real break, give `exog` a column that "
            "is 0 before that row and 1 from there on."
        )
        subject = f"At row {labels[0]}, column {name} jumps by {suspect.jumps[0]:.4g}"
        return subject, "the earlier steps", also + advice
    subject = f"Row {labels[0]} of column {name} holds {value:.7g}"
    if len(rows) > 1:
        listed = ", ".join(labels + ["..."] * (len(rows) > len(labels)))
        subject = f"Column {name} holds {value:.7g} in {len(rows):,} rows ({listed})"
    advice = "If that is an error, correct it or replace it with NaN."
    if len(rows) > 1 or is_code(value):
        advice = "If that is a code for a missing value, replace it with NaN."
    elif family.name == "structural":
        advice += ' If it is a real spike, pass noise="student_t".'
    return subject, "the other values", also + advice
