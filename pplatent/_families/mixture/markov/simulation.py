"""New series from a hidden Markov model."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.markov.gaps import RegressionGaps
from pplatent._families.mixture.markov.passes import LEARNED, STATIONARY
from pplatent._families.mixture.markov.regression import AR, RegressionEmission, step_numbers
from pplatent._families.mixture.markov.steps import draw_chains
from pplatent._families.mixture.markov.transitions import stationary_laws
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints

TRANSITION, INITIAL = "transition", "initial"


def initial_laws(draws: Draws, initial: str) -> Floats:
    """(S, K), by the option "initial"."""
    transition = draws[TRANSITION]
    if initial == STATIONARY:
        return stationary_laws(transition)
    return (
        draws[INITIAL]
        if initial == LEARNED
        else np.full(transition.shape[:2], 1 / transition.shape[1])
    )


def emitted(emissions: Sequence[Emission], draws: Draws, labels: Ints, rng: Generator) -> Floats:
    """Rows (S, n, D) for the states (S, n), but for the columns of a regression."""
    rows = np.empty((*labels.shape, len(emissions[0].whole.columns)))
    chosen = np.repeat(np.arange(len(labels)), labels.shape[1])
    for emission in emissions[isinstance(emissions[0], RegressionEmission) :]:
        cells = emission.simulate(draws, chosen, labels.ravel(), rng)
        rows[..., emission.columns] = cells.reshape(*labels.shape, len(emission.columns))
    return rows


def first_steps(cells: Floats, starts: Ints, order: int) -> Floats:
    return cells[step_numbers(starts) < order]


def simulated_series(
    emissions: Sequence[Emission],
    draws: Draws,
    starts: Ints,
    exog: Floats,
    first: Floats,
    rng: Generator,
) -> Floats:
    """(S, T, D). A regression sets out from the Gaussian cells of the `first_steps`."""
    own, labels = emissions[0], np.empty((len(draws[TRANSITION]), starts[-1]), np.int64)
    laws = draws[TRANSITION], initial_laws(draws, own.options[INITIAL])
    draw_chains(rng, np.array(laws[0], order="C"), np.array(laws[1], order="C"), starts, labels)
    rows = emitted(emissions, draws, labels, rng)
    if isinstance(own, RegressionEmission):
        cells, centres = np.full((starts[-1], len(own.columns)), np.nan), own.options["centres"]
        cells[step_numbers(starts) < own.options[AR]] = first
        exog = np.where(np.isnan(exog), centres[len(centres) - exog.shape[1] :], exog)
        gaps = RegressionGaps(own, cells, exog, starts)
        rows[..., own.columns] = cells
        rows[:, gaps.steps[:, None], own.columns] = gaps.draw(draws, labels[:, gaps.steps], rng)
    return rows
