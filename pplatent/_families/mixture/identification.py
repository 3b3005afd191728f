"""Whether the data could ever determine a model of latent classes."""

import numpy as np
from scipy.special import softmax

from pplatent._arguments import quoted
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.emissions.logit import COEFFICIENTS, MembershipLogit
from pplatent._findings import Finding, problem
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints

_MOST_PARAMETERS, _ROWS_FOR_A_PARAMETER, _NO_INFORMATION = 800, 6, 1e-9
# A fit is suspect where a term of 0 and 1, or a standard deviation, changes the log odds so much.
_SEPARATED = 8.0


def findings(family: MixtureBase) -> list[Finding]:
    """Only a model with nothing but levels can fail: mixtures of the other kinds are identified."""
    sizes, count = np.array([len(own) for own in family.options["levels"]]), family.count
    if count == 1 or not sizes.all() or family.is_sparse:
        return []
    is_whole = (family.table.informative & (family.table.gaps_by_row == 0)).any()
    if is_whole and _passes_kruskals_test(sizes, count):
        return []
    if not (lacking := _undetermined_directions(family, np.minimum(sizes, count))):
        return []
    text = (
        f"These columns cannot identify {count} classes, however many rows there are: the "
        f"parameters can move in {lacking} direction{'s' * (lacking > 1)} with no change in the "
        "probability of any pattern of levels. Lower `n_components`, or add columns."
    )
    return [problem(text)]


def _passes_kruskals_test(sizes: Ints, count: int) -> bool:
    """A sufficient condition, on three sets of columns (Allman, Matias and Rhodes, 2009)."""
    patterns = np.ones(3)
    for size in np.sort(sizes)[::-1]:
        at = patterns.argmin()
        patterns[at] = min(patterns[at] * size, count)
    return bool(patterns.sum() >= 2 * count + 2)


def _undetermined_directions(family: MixtureBase, sizes: Ints) -> int:
    """The rank that the scores lack at a random point (Goodman, 1974).

    It depends only on the rows' covariates and gaps, and on no levels beyond the classes' number.
    """
    table, count, rng = family.table, family.count, np.random.default_rng(0)
    n_terms = 1 if table.covariates is None else table.covariates.shape[1]
    n_free = count * int((sizes - 1).sum()) + (count - 1) * n_terms
    if n_free > _MOST_PARAMETERS:
        return 0
    rows = rng.choice(np.flatnonzero(table.informative), _ROWS_FOR_A_PARAMETER * n_free + 2000)
    terms: Floats = np.ones((len(rows), 1))
    if family.logit and table.covariates is not None:
        terms = family.logit.design.standardised(table.covariates[rows])
    logits = terms @ rng.normal(0, n_terms**-0.5, (n_terms, count))
    logs, residuals = logits.copy(), []
    for size, seen in zip(sizes, np.isfinite(table.values[rows]).T, strict=True):
        chances, cells = (
            rng.dirichlet(np.full(size, 3.0), count),
            rng.integers(size, size=len(rows)),
        )
        logs += seen[:, None] * np.log(chances.T[cells])
        residuals.append(seen[:, None, None] * (np.eye(size)[cells, None] - chances)[..., 1:])
    shares = softmax(logs, axis=1)[..., None]
    gains = (shares[..., 0] - softmax(logits, axis=1))[:, 1:, None] * terms[:, None]
    parts = [gains, *(shares * own for own in residuals)]
    values = np.linalg.svdvals(np.hstack([part.reshape(len(rows), -1) for part in parts]))
    return int(np.count_nonzero(values < _NO_INFORMATION * values[0]))


def separation(logit: MembershipLogit, fit: Draws) -> list[Finding]:
    """The likelihood then rises for ever as a coefficient grows."""
    design = logit.design
    ranges = np.ptp(fit[COEFFICIENTS], axis=0) * design.scale
    if not (separating := ranges[1:] > _SEPARATED).any():
        return []
    text = (
        f"The covariate {quoted(design.terms[1:][separating])} all but rules a component out in "
        "some rows, so the maximum may lie at infinite odds and its coefficient means little. Use "
        '`sample` or fit(model, "map"), whose prior keeps it finite.'
    )
    return [problem(text)]
