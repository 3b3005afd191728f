"""Variational Bayes by coordinate ascent, for a factory's model with conjugate priors."""

import numpy as np
from numpy.random import Generator

from pplatent._fit.outcome import Outcome
from pplatent._model.symmetry import Symmetric
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._optimise.squarem import Optimiser
from pplatent._progress import Progress
from pplatent._targets.target import Target

# Each importance ratio costs a pass over the data.
_WORK_FOR_RATIOS = 2e9
_FEWEST_RATIOS = 200


def by_coordinate_ascent(
    target: Target,
    approximation: Approximation,
    n_init: int | None,
    draws: int,
    tolerance: float,
    max_iter: int,
    rng: Generator,
    progress: Progress,
) -> Outcome:
    family = Symmetric.of(approximation.family)
    search = approximation.search(n_init, tolerance, max_iter, rng, progress)
    best = search.maxima[0]
    if not (family.likelihood_is_symmetric and family.prior_is_symmetric):
        around, centre = approximation.around, approximation.centre
        best = search.best_of(best, lambda q: map(around, target.relabelled(centre(q))))
    return outcome_of(approximation, best, search.n_starts, draws, rng)


def draws_from(
    approximation: Approximation, q: Floats, draws: int, rng: Generator
) -> tuple[Floats, Floats]:
    """As `Approximation.draw`, in batches."""
    parameters, log_ratios = np.empty((draws, approximation.family.layout.size)), np.empty(draws)
    for span in batches(draws, len(q)):
        parameters[span], log_ratios[span] = approximation.draw(q, span.stop - span.start, rng)
    return parameters, log_ratios


def outcome_of(
    approximation: Approximation, best: Optimiser, n_starts: int, draws: int, rng: Generator
) -> Outcome:
    family, q = approximation.family, best.position
    parameters, log_ratios = draws_from(approximation, q, draws, rng)
    count = max(int(_WORK_FOR_RATIOS / family.pass_cost), _FEWEST_RATIOS)
    log_ratios = log_ratios[:count] + family.log_likelihoods(parameters[:count])
    correction = approximation.correction(q)
    assert best.stop is not None
    return Outcome(
        family.layout.split(parameters),
        family.layout.split(approximation.centre(q)[None]),
        [value + correction for value in best.history],
        best.stop,
        n_starts,
        "accelerated coordinate ascent",
        approximation.findings(q),
        elbo=best.value + correction,
        log_ratios=log_ratios,
        factors=approximation.factors,
    )
