"""The variances along K axes and beside them, which set the priors' scales, despite any gaps."""

import numpy as np

from pplatent._blocks.priors.relevance import Relevance
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.expansion import Expansion
from pplatent._families.factor.expected import Maximiser
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import flat_prior
from pplatent._families.factor.regression import Regression
from pplatent._families.factor.rows import Rows
from pplatent._families.factor.scores import Scores
from pplatent._numerics.callbacks import Function, Terms

_MOST_STEPS = 50
_SETTLED = 0.97
_LEAST_NOISE = 1e-10


def without_gaps_in_residual(rows: Rows, axes: Axes) -> Axes:
    """A missing cell set to its column's mean passes for noise, which may dwarf the real noise.

    Steps of probabilistic PCA's EM take that out, unless so few cells would be overfitted.
    """
    size, count = axes.directions.shape
    if not rows.has_gaps.any() or rows.seen.sum() < count * rows.counts.sum() + size * (count + 2):
        return axes
    groups = rows.starts, rows.counts, rows.has_gaps, rows.seen, rows.source
    plain = Rows(np.zeros(size), np.ones(size), rows.values, rows.constants, *groups)
    statistics = Statistics.of(Scores.of(plain, count, isotropic=True))
    flat = (
        flat_prior(plain, count, 1),
        Relevance.of(statistics.scores.coefficients, plain.unit, None),
    )
    maximiser = Maximiser(
        Function.bind(Statistics.expect, statistics),
        Regression.of(statistics, *flat, loadings=True, intercept=True),
        Expansion.of(statistics, *flat, intercept=True, sampling=False),
        Terms.of([]),
        _LEAST_NOISE,
    )
    step = Function.bind(Maximiser.step, maximiser)
    current = np.r_[np.zeros(size), axes.loadings.ravel(), axes.residual]
    for _ in range(_MOST_STEPS):
        following = np.empty_like(current)
        if not (np.isfinite(step(current, following)) and following[-1] < _SETTLED * current[-1]):
            break
        current = following
    signal = np.linalg.svdvals(current[size:-1].reshape(size, count)) ** 2
    return axes._replace(variances=signal + current[-1], residual=float(current[-1]))
