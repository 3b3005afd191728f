"""Whether a confirmatory model's parameters follow from its rows' distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pplatent._arguments import quoted, within_memory
from pplatent._families.factor.measurement.solution import Solution
from pplatent._families.factor.measurement.structure import Structure
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches

_STEP, _NULL, _INVOLVED = 1e-5, 1e-7, 1e-3


def free_places(structure: Structure) -> tuple[Ints, Ints]:
    """Each free entry's place in the parameter vector, and that of its mirror image or its own."""
    layout = structure.layout
    places = layout.split(np.arange(layout.size, dtype=np.float64))
    mirrors = layout.join({n: p.mT if n == "factor_correlation" else p for n, p in places.items()})
    free = np.flatnonzero(
        np.isnan(layout.join(structure.fixed)) & (mirrors >= np.arange(layout.size))
    )
    return free, mirrors[free].astype(np.int64)


def jacobian(
    structure: Structure, moments: Callable[[Solution], Floats], parameters: Floats, scale: Floats
) -> Floats:
    """(free entries, moments), by central differences, for steps in proportion to `scale`."""
    (free, mirrors), layout = free_places(structure), structure.layout
    each = moments(Solution.of(structure, layout.split(parameters[None]))).size
    within_memory("The model's moments by parameter", 3 * len(free) * each, "Use fewer columns.")
    slopes = np.empty((len(free), each))
    for span in batches(len(free), 2 * each):
        steps = np.zeros((span.stop - span.start, layout.size))
        for places in (free[span], mirrors[span]):
            steps[np.arange(len(steps)), places] = _STEP * scale[places]
        above, below = (
            moments(Solution.of(structure, layout.split(parameters + sign * steps)))
            for sign in (1, -1)
        )
        slopes[span] = (above - below) / (2 * _STEP)
    return slopes


def _observable(solution: Solution) -> Floats:
    """(S, moments). An ordinal response shows only in standard units."""
    structure = solution.structure
    sd = np.where(structure.is_ordinal, np.sqrt(solution.variance), 1.0)
    covariance = solution.covariance / sd[..., None] / sd[..., None, :]
    i, j = np.nonzero(np.tri(structure.size, k=-1) + np.diag(~structure.is_ordinal))
    parts = solution.mean[..., ~structure.is_ordinal], solution.standard_thresholds
    return np.concatenate([*parts, covariance[..., i, j]], axis=-1).reshape(len(sd), -1)


def _meets_the_three_indicator_rule(structure: Structure) -> bool:
    """Then no rank need be computed, however many columns there are."""
    is_pure = structure.listed.sum(axis=1) == 1
    is_pure[structure.pairs] = False
    has_three = (structure.listed[is_pure].sum(axis=0) >= 3).all()
    return bool(has_three and not (structure.equal and structure.is_ordinal.any()))


def check_identified(options: dict[str, Any], columns: Any) -> None:
    """By the Jacobian's rank at a random point. Loadings that only a prior frees do not count."""
    structure = Structure(options | {"cross_loadings": []}, len(columns))
    names = np.array([name for name, _ in options["factors"]], object)
    if (lone := structure.listed.sum(axis=0) < 2).any():
        subject = "each of the factors" if lone.sum() > 1 else "the factor"
        raise ValueError(
            f"The model is not identified: {subject} {quoted(names[lone])} has one column, whose "
            "variance could be the factor's or noise. Give it three columns, or drop it."
        )
    if _meets_the_three_indicator_rule(structure):
        return
    rng, layout, values = np.random.default_rng(0), structure.layout, {}
    for name, fixed in structure.fixed.items():
        drawn = rng.uniform(0.5, 1.5, fixed.shape)
        if name == "factor_correlation":
            drawn = (drawn + drawn.mT) / 4 / (1 + structure.count / 4)
        drawn /= 2 * len(structure.pairs) if name == "noise_correlation" else 1
        values[name] = np.where(np.isnan(fixed), drawn, fixed)
    slopes = jacobian(structure, _observable, layout.join(values), np.ones(layout.size))
    n_unknown, n_known = len(slopes) - structure.is_student, slopes.shape[1]
    directions, sizes, _ = np.linalg.svd(slopes[:n_unknown], full_matrices=n_unknown > n_known)
    null = directions[:, np.count_nonzero(sizes > _NULL * sizes[0]) :]
    if not null.size:
        return
    loose = np.zeros(layout.size)
    loose[free_places(structure)[0][:n_unknown]] = np.linalg.norm(null, axis=1) > _INVOLVED
    involved = {name: own for name, own in layout.split(loose).items() if own.any()}
    pattern = layout.split(loose)["loadings"].reshape(-1, *structure.listed.shape).any(axis=0)
    where = f" of {quoted(np.asarray(columns)[pattern.any(axis=1)])}" if pattern.any() else ""
    count = f"It has {n_unknown} parameters for {n_known} moments. " * (n_unknown > n_known)
    raise ValueError(
        f"The model is not identified. {count}Other values of {quoted(involved)}{where} give just "
        "the same distribution. Give each factor three columns that load on no other and have no "
        "`correlated_noise`; two will do for a factor that correlates with another."
    )
