"""What can go wrong with a measurement model even when its chains agree."""

import itertools

import numpy as np

from pplatent._arguments import quoted
from pplatent._data.table import COMPONENT
from pplatent._data.wild import is_code
from pplatent._families.factor import findings
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._families.factor.measurement.solution import Solution
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._numerics.quadrature import rule_for

# Shares of a response's variance, and eigenvalues of correlations, that count as zero.
_NO_NOISE, _NO_ORDINAL_NOISE, _SINGULAR = 1e-4, 5e-3, 1e-3
_NEARLY_ONE_FACTOR, _WEAK_LOADING = 0.9, 0.2
# Errors of integration in one row's log density: worth a note, and enough to move a fit.
_NOTABLE_ERROR, _MATERIAL_ERROR = 1e-4, 0.1
# Where errors change steeply with the parameters, so many nats in all can move it too.
_MATERIAL_IN_ALL = 1.0


def of_model(family: MeasurementDefinition, parameters: Vectors, used_prior: bool) -> list[Finding]:
    draws = family.layout.split(evenly_thinned(parameters, 50))
    solution, found = Solution.of(family.structure, draws), _stray_codes(family)
    found += _unused_levels(family, used_prior) + findings.few_levels(family)
    if family.structure.is_confirmatory:
        found += _unnested_invariance(family) + _weak_first_columns(family, solution)
    else:
        own = {"loadings": draws["loadings"], "noise_variance": solution.noise_variance[:, 0]}
        found += findings.too_many_factors(family) + findings.weak_factors(family, own)
    found += findings.barely_observed(family) if family.table.gaps_by_row.any() else []
    if used_prior:
        found += findings.exact_dependence(family, draws)
    else:
        found += _heywood_cases(family, solution)
    return found + _alike_factors(family, solution, used_prior)


def _unnested_invariance(family: MeasurementDefinition) -> list[Finding]:
    """Only shared loadings and thresholds together set a later group's ordinal scales."""
    structure = family.structure
    if not structure.is_ordinal.any() or list(structure.equal) not in (["loadings"], ["intercept"]):
        return []
    text = (
        f"With equal={list(structure.equal)}, the noise variance of "
        f"{quoted(family.table.columns[structure.is_ordinal])} is also held equal across groups, "
        "since nothing else sets an ordinal column's scale. Unequal noise alone can therefore "
        "reject this model, and the scalar model is not nested in it. The nested steps are "
        "equal=[], then ['loadings', 'intercept'], then those and 'noise_variance'."
    )
    return [note(text)]


def _weak_first_columns(family: MeasurementDefinition, solution: Solution) -> list[Finding]:
    standard, found = solution.pattern / np.sqrt(solution.variance)[..., None], []
    for k, (name, columns) in enumerate(family.options["factors"]):
        own = standard[..., columns, k]
        best = int(np.abs(own).mean(axis=0).min(axis=0).argmax())
        first = own[..., 0] * np.sign(own[..., best])  # the draws need not be aligned
        sizes = np.abs(first.mean(axis=0))
        if best and (sizes < np.maximum(_WEAK_LOADING, 2 * first.std(axis=0))).any():
            text = (
                f"The sign of the factor {quoted([name])} is set by its first column, "
                f"{quoted(family.table.columns[columns[:1]])}, whose standardised loading is only "
                f"{sizes.min():.2f}{' in one group' * (len(sizes) > 1)}. Other rows could reverse "
                "the factor, with its scores and correlations. List a strong column first, such "
                f"as {quoted(family.table.columns[[columns[best]]])}."
            )
            found.append(note(text))
    return found


def _heywood_cases(family: MeasurementDefinition, solution: Solution) -> list[Finding]:
    unique = (solution.noise_variance / solution.variance)[0].min(axis=0)
    cases = unique < np.where(family.structure.is_ordinal, _NO_ORDINAL_NOISE, _NO_NOISE)
    if tied := [*family.structure.pairs[(abs(solution.noise_correlation[0]) > 0.999).any(axis=0)]]:
        cases[np.concatenate(tied)] = True
    text = (
        f"A Heywood case: the factors leave {quoted(family.table.columns[cases])} no noise of "
        f"{'their' if cases.sum() > 1 else 'its'} own. "
        "Too few rows or columns for a factor, or a column that repeats others, cause this. "
        'Simplify the model, or use fit(model, "map") or `sample`, whose priors keep some noise.'
    )
    return [problem(text)] if cases.any() else []


def _alike_factors(
    family: MeasurementDefinition, solution: Solution, used_prior: bool
) -> list[Finding]:
    matrices, names = solution.factor_correlation, family.coords[COMPONENT]
    values, vectors = np.linalg.eigh(matrices[0])
    if len(matrices) == 1 and values.min() < _SINGULAR:
        involved = names[np.abs(vectors[values[:, 0].argmin(), :, 0]) > 0.1]
        text = (
            f"The fit makes the factors {quoted(involved)} perfectly correlated, so the data do "
            "not tell them apart. Merge them, or use `sample`."
        )
        return [problem(text)]
    sizes = np.abs(matrices.mean(axis=0)).max(axis=0)
    return [
        note(
            f"The factors {quoted(names[[j, k]])} correlate by {sizes[j, k]:.2f}, so one may do "
            "for both. Compare that model with `select` or `fit_indices`."
        )
        for j, k in itertools.combinations(range(family.count), 2)
        if sizes[j, k] > _NEARLY_ONE_FACTOR
    ]


def _unused_levels(family: MeasurementDefinition, used_prior: bool) -> list[Finding]:
    structure, columns = family.structure, family.table.columns
    is_by_group = structure.is_by_group("thresholds")
    unused = [
        f"{columns[d]}={structure.levels[d][c]}"
        for d, used in family.used_levels.items()
        for c in np.flatnonzero(~used.all(axis=0))
    ]
    levels, them = ("levels", "them") if len(unused) > 1 else ("level", "it")
    outcome = "rest on the prior" if used_prior else "have no distinct, finite estimates"
    text = (
        f"No row {'of some group ' * is_by_group}has the {levels} {quoted(unused)}, so the "
        f"thresholds beside {them} {outcome}."
    )
    return [note(text)] if unused else []


def _stray_codes(family: MeasurementDefinition) -> list[Finding]:
    """A number such as 9 or -1, set apart at the end of a scale, is seldom one of its levels."""
    found = []
    for column, levels in zip(family.table.columns, family.structure.levels, strict=True):
        if len(levels) < 3 or any(isinstance(level, str) for level in levels):
            continue
        gaps = np.abs(np.diff(levels))
        for end, others in ((0, gaps[1:]), (-1, gaps[:-1])):
            if (is_code(levels[end]) or levels[end] == 9) and gaps[end] >= 2 * np.max(others):
                found.append(f"{column}={levels[end]}")
    subject = f"Each of the levels {quoted(found)}" if found[1:] else f"The level {quoted(found)}"
    text = (
        f"{subject} stands apart from the rest of its scale, and is modelled as the most extreme "
        "answer. If it is a code for a missing value, replace it with NaN; if not, number the "
        "levels evenly."
    )
    return [problem(text)] if found else []


def of_integration(
    family: MeasurementDefinition, errors: Floats, is_relied_on: bool, is_rough: bool
) -> list[Finding]:
    """`errors` are those of some rows' log densities."""
    each, rule = float(np.sqrt(np.mean(errors**2))), rule_for(family.structure.width)
    if each < _NOTABLE_ERROR:
        return []
    n_rows = family.table.total_weight
    bias = max(errors.mean() ** 2 - errors.var() / len(errors), 0)
    total = np.sqrt(n_rows * errors.var() + n_rows**2 * bias)
    text = (
        f"The likelihood comes from {rule.name} with {rule.nodes.shape[1]} nodes. Its log is out "
        f"by about {each:.1g} for a row, and {total:.2g} in all."
    )
    if not is_relied_on:
        return [note(f"{text} LOO uses it, but these draws do not depend on it.")]
    if each < _MATERIAL_ERROR and not (is_rough and total > _MATERIAL_IN_ALL):
        return [note(text)]
    return [
        problem(
            f"{text} Items that are almost free of noise cause that, and it may move these "
            'estimates. Use sample(model, "gibbs") with conjugate priors, which needs no integral.'
        )
    ]
