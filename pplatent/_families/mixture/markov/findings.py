"""What a user should know of a hidden Markov fit, beyond what holds for any mixture."""

import numpy as np

from pplatent._arguments import quoted
from pplatent._families.mixture.markov.definition import HiddenMarkovDefinition
from pplatent._families.mixture.markov.regression import AR, gaussian_columns, step_numbers
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats

_NOTABLE_CORRELATION, _BEYOND_CHANCE = 0.25, 4.0
_MOST_LAGS, _MOST_STEPS, _FEWEST_PAIRS = 60, 20_000, 20
_MOST_UNSCORED = 0.5


def impossible() -> list[Finding]:
    return [problem("The series is impossible under this model. Look at the values that it fixes.")]


def examine(family: HiddenMarkovDefinition, draws: Floats, residuals: Floats) -> list[Finding]:
    """`residuals` (T, D) are standard normal noise if the model is right."""
    found = [note(remark) for remark in family.options.get("remarks", ())]
    return found + _after_gaps(family, draws[0]) + _dependence(family, residuals)


def _after_gaps(family: HiddenMarkovDefinition, parameters: Floats) -> list[Finding]:
    later = step_numbers(family.starts) >= family.options[AR]
    if not (count := int((family.unscored_steps(parameters) & later).sum())):
        return []
    text = (
        f"Because of gaps, {count:,} of the observed steps lack a lag. Like a series' first steps, "
        "their Gaussian cells serve only as lags, and are not in the likelihood."
    )
    if count > _MOST_UNSCORED * family.table.total_weight:
        return [problem(f"{text} That is most of them, so lower `ar`.")]
    return [note(text)]


def _dependence(family: HiddenMarkovDefinition, residuals: Floats) -> list[Finding]:
    """Components that only cut a trend or a season into bands leave their errors correlated."""
    steps = step_numbers(family.starts)[:_MOST_STEPS]
    is_seen = np.isfinite(residuals[:_MOST_STEPS])
    errors = np.nan_to_num(residuals[:_MOST_STEPS]).clip(-3, 3)
    squares = (errors**2).sum(axis=0) / np.maximum(is_seen.sum(axis=0), 1)
    pairs, products = np.zeros((2, _MOST_LAGS, len(squares)))
    for lag in range(1, _MOST_LAGS + 1):
        later = np.flatnonzero(steps >= lag)
        pairs[lag - 1] = (is_seen[later] & is_seen[later - lag]).sum(axis=0)
        products[lag - 1] = (errors[later] * errors[later - lag]).sum(axis=0)
    correlation = products / np.maximum(pairs * squares, 1e-300)
    floor = np.maximum(_NOTABLE_CORRELATION, _BEYOND_CHANCE / np.sqrt(pairs + 1))
    excess = np.where(pairs >= _FEWEST_PAIRS, np.abs(correlation) - floor, -1)
    if excess.max() < 0:
        return []
    at, column = divmod(int(excess.argmax()), len(squares))
    own = "A higher `ar`" if column in gaussian_columns(family.options) else "More components"
    remedy = (
        f"{own} can take that up; or model the changes from step to step."
        if at == 0
        else "If there is a season, first subtract it, as `structural` and `decompose` find it."
    )
    text = (
        f"The one-step errors of {quoted(family.table.columns[[column]])} have an autocorrelation "
        f"of {correlation[at, column]:.2f} at lag {at + 1}, so the components may only cut a trend "
        f"or a season into bands. {remedy}"
    )
    return [note(text)]
