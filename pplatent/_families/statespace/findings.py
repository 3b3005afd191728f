"""What can be wrong or notable in a state-space result."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.fitting import LEAST_VARIANCE
from pplatent._families.statespace.queries import PREDICTIONS
from pplatent._families.statespace.scales import LEAST_WIDE
from pplatent._families.statespace.stability import feedback_blocks, spectral_radius
from pplatent._families.statespace.structure import Structure
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats

_LAGS, _FALSE_ALARMS, _NOTICEABLE = 10, 0.001, 0.1
_MOST_CHECKED = 5000
_VAGUE = 4.0  # the ratio of the ends of an interval for a period
# The least spread of a prediction that is not rounding error, as a share of its column's.
_EXACT = 1e-8
# The share of that spread which a row's other cells must leave, in all but so many rows.
_TIED, _FEWEST_TIED = 1e-4, 5


def examine(family: StateSpaceDefinition, draws: Floats, used_prior: bool) -> list[Finding]:
    found = [note(remark) for remark in family.options["remarks"]]
    if not np.isfinite(family.log_likelihood(draws[-1])):
        text = "The data are impossible under this model, which gives some cell no noise."
        return [*found, problem(f"{text} Make `obs_cov` or `state_cov` positive.")]
    if len(draws) == 1:
        found += _vanished_variances(family, draws[0], used_prior)
    if "transition" in family.structure.variables:
        found += _roots(family.layout.split(draws)["transition"], family.structure)
    found += _edges(family, family.layout.split(draws))
    if family.structure.variables:
        found += _clocks(family.table) + _unidentified(family, used_prior)
    values = family.table.values[:_MOST_CHECKED]
    predicted = np.empty((*values.shape, 3))
    family.engine.forward(PREDICTIONS, np.arange(len(values)))(draws[-1], predicted.reshape(-1))
    errors, sd = values - predicted[..., 1], np.sqrt(predicted[..., 2])
    if family.structure.variables and (exact := _exact_columns(family, errors, sd)):
        return found + exact
    if len(draws) == 1 and (tied := _tied_columns(family, draws[0], sd)):
        return found + tied
    seen = is_settled(family, sd) & ~np.isnan(errors)
    standardised = np.divide(errors, sd, out=np.zeros_like(errors), where=seen)
    return found + _drift(family, standardised) + _correlated_residuals(family, standardised)


def is_settled(family: StateSpaceDefinition, sd: Floats) -> NDArray[np.bool_]:
    """Which one-step predictions (T, D) no longer have the width of a wide start."""
    return (sd > 0) & (sd < LEAST_WIDE * family.scales.column)


def _edges(family: StateSpaceDefinition, values: dict[str, Floats]) -> list[Finding]:
    """Parts that the data do not bear out, or that stand in for a trend."""
    found = []
    if "cycle_period" in values:
        periods, longest = values["cycle_period"], family.options["longest_period"]
        low, high = np.quantile(periods, [0.055, 0.945])
        if high > _VAGUE * low or low > 0.99 * longest:
            where = (
                f"at its limit of {longest:g}" if low == high else f"from {low:.3g} to {high:.3g}"
            )
            found.append(
                f"The data show no one cycle: its period lies {where} steps. If you know its "
                "range, "
                'give `priors` a "cycle_period".'
            )
    if "ar" in values and np.median(values["ar"].sum(axis=-1)) > 0.99:
        found.append(
            "The ARMA errors are all but a random walk. If the series wanders, a `trend` of "
            '"level" or "slope" says so more plainly.'
        )
    return list(map(note, found))


def _clocks(table: Table) -> list[Finding]:
    if len(table.columns) == 1 or len(table.values) < _LAGS:
        return []
    changes = np.diff(table.values[:_MOST_CHECKED], axis=0)
    usual = np.sort(changes, axis=0)[len(changes) // 2]
    even = (usual > 0) & (np.isclose(changes, usual, 1e-9, 0).mean(axis=0) > 0.85)
    text = (
        f"Column {quoted(table.columns[even])} rises by equal steps, and is modelled like any "
        "other. If it is the time, make it the index."
    )
    return [problem(text)] if even.any() else []


def _unidentified(family: StateSpaceDefinition, used_prior: bool) -> list[Finding]:
    """A prior settles these, so they are problems only for maximum likelihood."""
    table, found = family.table, []
    cells = np.add.reduceat(len(table.columns) - table.gaps_by_row, family.starts[:-1])
    if family.options["wide_start"] and cells.max() <= family.wide_states.sum():
        found.append(
            "No series has more values than there are wide states, so its initial state explains "
            "it all. Give `initial_cov`, or longer series."
        )
    if len(fixed := family.fixed_regressors) > 1:
        known = family.exog[table.informative][:, fixed]
        sizes, axes = np.linalg.eigh(np.corrcoef(known.T))
        if len(tied := np.flatnonzero((np.abs(axes[:, sizes < 1e-12]) > 1e-4).any(axis=1))):
            names = [family.options["regressors"][e] for e in fixed[tied]]
            found.append(
                f"The regressors {quoted(names)} are collinear, with each other and a constant, so "
                "the data cannot tell their coefficients apart. Drop one."
            )
    return [Finding(text, not used_prior) for text in found]


def _exact_columns(family: StateSpaceDefinition, errors: Floats, sd: Floats) -> list[Finding]:
    seen = ~np.isnan(errors)
    exact = (seen & (sd < _EXACT * family.scales.column)).sum(axis=0) > seen.sum(axis=0) / 2
    text = (
        f"The model predicts {quoted(family.table.columns[exact])} without error, so the "
        "likelihood has no maximum. Look for a regressor that repeats it, or for values that a "
        "formula made."
    )
    return [problem(text)] if exact.any() else []


def _tied_columns(family: StateSpaceDefinition, parameters: Floats, sd: Floats) -> list[Finding]:
    """Collinear columns that gaps or fixed entries hid from the check before the fit."""
    noise = family.structure.matrices["obs_cov"]
    learned = np.isnan(np.diag(noise) if family.structure.correlated else noise[0])
    if len(learned) == 1 or not learned.any():
        return []
    tape = family.engine.smoothing()
    tape.run(parameters, np.empty_like(parameters))
    precisions = tape.smoother.precisions[: len(sd)]  # given the earlier columns of the row, too
    seen = is_settled(family, sd) & ~np.isnan(family.table.values[: len(sd)])
    exact = seen & ((precisions == 0) | (precisions * (_TIED * sd) ** 2 > 1))
    tied = learned & (exact.sum(axis=0) > _FEWEST_TIED)
    text = (
        f"The fit makes {quoted(family.table.columns[tied])} an exact function of other columns, "
        "or all but, so the likelihood may have no maximum. If they are collinear, drop one."
    )
    text += ' If the rows are few, pass obs_cov="diag".' * family.structure.correlated
    return [problem(text)] if tied.any() else []


def _vanished_variances(
    family: StateSpaceDefinition, parameters: Floats, used_prior: bool
) -> list[Finding]:
    names = []
    for name, part in family.structure.variables.items():
        if part.kind in ("variances", "covariance"):
            value, free = family.layout.split(parameters)[name], np.isnan(part.pattern)
            if part.kind == "covariance":
                value, free = np.diag(value), np.diag(free)
            gone = free & (value < 100 * LEAST_VARIANCE * family.scales.of(part)[1] ** 2)
            if part.dims:
                names += [f"{name}[{label}]" for label in family.coords[part.dims[0]][gone]]
            elif gone:
                names.append(name)
    if not names:
        return []
    if used_prior:
        return [
            note(
                f"A variance in {quoted(names)} went to zero, where a half-normal prior on its "
                "root has infinite density. The mode says little about it: use `sample`."
            )
        ]
    return [note(f"The likelihood is highest with a variance of zero in {quoted(names)}.")]


def _roots(transitions: Floats, structure: Structure) -> list[Finding]:
    """Of the blocks with learned entries. A fixed unit root is no news."""
    pattern, (held, free) = structure.matrices["transition"], np.zeros((2, len(transitions)))
    for rows in feedback_blocks(pattern):
        if np.isnan(pattern[at := np.ix_(rows, rows)]).any():
            largest = held if rows[0] in structure.stationary else free
            np.maximum(largest, spectral_radius(transitions[:, *at]), out=largest)
    found = []
    if np.median(held) > 0.99:
        found.append(
            f"The stationary states' largest eigenvalue is about {np.median(held):.3f}, close to "
            "the limit of a stationary model. If the series trend, difference them first."
        )
    if (share := np.mean(free > 1)) > 0.05:
        where = "" if len(free) == 1 else f" in {share:.0%} of the draws"
        found.append(f"The transition has an eigenvalue above 1{where}, so far forecasts explode.")
    return list(map(note, found))


def _drift(family: StateSpaceDefinition, errors: Floats) -> list[Finding]:
    """Whether the standardised one-step errors have a mean, as a level's do on a steady climb."""
    sums, squares = errors.sum(axis=0), np.maximum((errors**2).sum(axis=0), 1e-300)
    is_biased = chdtrc(1, sums**2 / squares) < _FALSE_ALARMS / len(sums)
    text = (
        f"The one-step forecasts of {quoted(family.table.columns[is_biased])} err mostly to one "
        "side, so the series has a drift that longer forecasts will miss. Give the model a slope, "
        'as trend="slope" does in `structural`.'
    )
    return [note(text)] if is_biased.any() else []


def _correlated_residuals(family: StateSpaceDefinition, errors: Floats) -> list[Finding]:
    """Box and Pierce's test on each column's standardised errors, allowing for their number."""
    if len(errors) < 4 * _LAGS:
        return []
    products = [errors[lag:] * errors[:-lag] for lag in range(1, _LAGS + 1)]
    sums, squares = np.array([[p.sum(axis=0), (p**2).sum(axis=0)] for p in products]).swapaxes(0, 1)
    chance = chdtrc(_LAGS, (sums**2 / np.maximum(squares, 1e-300)).sum(axis=0))
    large = np.abs(sums).max(axis=0) > _NOTICEABLE * (errors**2).sum(axis=0)
    if not (faulty := large & (chance < _FALSE_ALARMS / len(chance))).any():
        return []
    return [
        note(
            f"The one-step errors of {quoted(family.table.columns[faulty])} are autocorrelated, so "
            "the model misses some of the dynamics and its intervals may mislead. See "
            "`plots.residuals`, and consider a slope, a season, `arma` or more states."
        )
    ]
