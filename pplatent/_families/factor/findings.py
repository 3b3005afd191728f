"""What can go wrong with a factor model even when its chains agree."""

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.digest import Part
from pplatent._families.factor.common import FactorModel
from pplatent._findings import Finding, note, problem
from pplatent._model.family import Draws
from pplatent._model.rotations import signal_ratios
from pplatent._numerics.averaging import evenly_thinned

_HEYWOOD_UNIQUENESS = 1e-4
_FEW_LEVELS, _ROWS_EXAMINED = 7, 2000


def too_many_factors(family: FactorModel) -> list[Finding]:
    """Ledermann's bound: the covariance matrix needs as many entries as there are unknowns."""
    size, count = len(family.table.columns), family.count
    most = max(k for k in range(size) if (size - k) ** 2 >= size + k)
    if family.isotropic or count <= most:
        return []
    remedy = f"Use at most n_components={most}" if most else "Use `ppca`"
    return [
        problem(
            f"{size} columns cannot identify {count} factor{'s' * (count > 1)}: many loadings and "
            f"noise variances fit equally well. {remedy}, or add columns."
        )
    ]


def few_levels(family: FactorModel) -> list[Finding]:
    table = family.table
    if family.isotropic or isinstance(table, Part) or not family.has_rows:
        return []
    cells = np.sort(
        table.values[evenly_thinned(np.flatnonzero(table.informative), _ROWS_EXAMINED)], 0
    )
    counts = 1 + (np.diff(cells, axis=0) > 0).sum(axis=0)
    few = (counts <= min(_FEW_LEVELS, len(cells) / 3)) & ~(cells % 1 > 0).any(axis=0)
    if not (few := few & ~family.structure.is_ordinal).any():
        return []
    return [
        note(
            f"The few whole numbers in {quoted(table.columns[few], 3)} are modelled as continuous. "
            'For ratings, pass likelihood="ordinal", or a dict by column, to keep loadings at full '
            "size and imputations on the scale."
        )
    ]


def barely_observed(family: FactorModel) -> list[Finding]:
    table = family.table
    counts = (np.isfinite(table.values) & table.informative[:, None]).sum(axis=0)
    if isinstance(table, Part):  # a sample may have missed a rare column's cells
        counts = np.maximum(counts, table.summary.weight)
    if not (few := counts <= family.count + 1).any():
        return []
    return [
        problem(
            f"Column {quoted(table.columns[few])} has too few observed cells to determine its "
            f"{family.count + 1} coefficients. Drop it, or do not rely on them."
        )
    ]


def heywood_cases(family: FactorModel, draws: Draws) -> list[Finding]:
    noise = np.median(draws["noise_variance"], axis=0)
    cases = noise < _HEYWOOD_UNIQUENESS * family.table.summary.sd**2
    if family.isotropic or not cases.any():
        return []
    found = []
    # In a true Heywood case the columns are still linearly independent.
    rows = draws["loadings"][0, cases] / family.table.summary.sd[cases, None]
    if len(rows) > family.count or np.linalg.svdvals(rows).min() < 1e-3:
        text = (
            f"The columns {quoted(family.table.columns[cases])} are collinear, so the likelihood "
            "has no maximum, and its value and the BIC mean nothing. Drop one of them."
        )
        found.append(problem(text))
    return [
        *found,
        problem(
            f"A Heywood case: the noise variance of {quoted(family.table.columns[cases])} has gone "
            "to zero, so a factor is just that column. Too many factors, too few rows or a column "
            'that repeats others cause this. Try fewer factors, or fit(model, "map") or `sample`, '
            "whose prior keeps it positive."
        ),
    ]


def weak_factors(family: FactorModel, draws: Draws) -> list[Finding]:
    ratios = np.median(signal_ratios(draws["loadings"], draws["noise_variance"]), axis=0)
    if not (weak := int((ratios < family.noise_level).sum())):
        return []
    return [
        note(
            f"{weak} of the {family.count} factors explain{'s' * (weak == 1)} no more than noise "
            "would, which leaves the rotation uncertain too. Try a smaller `n_components`."
        )
    ]


def exact_dependence(family: FactorModel, draws: Draws) -> list[Finding]:
    """Only residuals of zero leave a noise variance at the default prior's cut-off."""
    table, given = family.table, family.given_prior.get("noise_variance", {})
    if "sigma" not in given:
        return []
    cells = table.summary.weight.sum(keepdims=True) if family.isotropic else table.summary.weight
    noise = np.median(draws["noise_variance"], axis=0)
    exact = np.atleast_2d(noise * cells < 8 * given["beta"]).any(axis=0)
    if not (exact := exact & ~family.structure.is_ordinal).any():
        return []
    if family.isotropic:
        cause, remedy = f"The data lie exactly in {family.count} dimensions or fewer", "Use `pca`"
    else:
        cause, remedy = f"The columns {quoted(table.columns[exact])} are collinear", "Drop one"
    return [
        problem(
            f"{cause}, so there is no noise to estimate, and densities such as LOO's mean nothing. "
            f"{remedy}."
        )
    ]
