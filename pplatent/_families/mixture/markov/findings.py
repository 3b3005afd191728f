"""What a user should know of a hidden Markov fit, beyond what holds for any mixture."""

import numpy as np

from pplatent._arguments import quoted
from pplatent._families.mixture.markov.definition import HiddenMarkovDefinition
from pplatent._families.mixture.markov.regression import AR, gaussian_columns, step_numbers
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats

_NOTABLE_CORRELATION, _BEYOND_CHANCE = 0.25, 4.0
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
    """Components that only cut a trend or a slow swing into bands leave their errors correlated."""
    later = np.flatnonzero(step_numbers(family.starts))
    products = np.clip(residuals[later], -3, 3) * np.clip(residuals[later - 1], -3, 3)
    pairs = np.isfinite(products).sum(axis=0)
    squares = np.nansum(np.clip(residuals, -3, 3) ** 2, axis=0) / np.maximum(
        np.isfinite(residuals).sum(axis=0), 1
    )
    correlation = np.nansum(products, axis=0) / np.maximum(pairs * squares, 1e-300)
    excess = np.abs(correlation) - np.maximum(
        _NOTABLE_CORRELATION, _BEYOND_CHANCE / np.sqrt(pairs + 1)
    )
    if excess[worst := excess.argmax()] < 0:
        return []
    remedy = (
        "A higher `ar` can" if worst in gaussian_columns(family.options) else "More components can"
    )
    text = (
        f"The one-step errors of {quoted(family.table.columns[[worst]])} have an autocorrelation "
        f"of {correlation[worst]:.2f}, so the components may only cut a trend or a season into "
        f"bands. {remedy} take that up; or model the changes from step to step."
    )
    return [note(text)]
