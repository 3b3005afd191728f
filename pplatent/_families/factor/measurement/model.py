"""The factory for confirmatory factor analysis."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pymc as pm

from pplatent._data.covariances import rows_behind
from pplatent._data.reading import as_frame
from pplatent._families.factor.measurement import reading
from pplatent._families.factor.measurement.cross_loadings import freed_by
from pplatent._families.factor.measurement.family import ConfirmatoryFamily
from pplatent._families.factor.measurement.identification import check_identified
from pplatent._model.building import build_model


def confirmatory_factor(
    data: Any,
    factors: Mapping[Any, Sequence[Any]],
    correlated_noise: Collection[tuple[Any, Any]] = (),
    groups: Any = None,
    equal: Collection[str] = (),
    likelihood: str | Mapping[Any, str] | None = None,
    *,
    n_rows: int | None = None,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
) -> pm.Model:
    """Make a PyMC model in which named, correlated factors each explain the columns that you list.

    The factors have unit variance in the first group, and each one's first column loads positively.
    A model that is not identified is refused.

    Parameters
    ----------
    data, likelihood, n_rows, row_weights
        As for `factor_analysis`. Only the columns that a factor lists are modelled.
    factors
        Each factor's name and its columns. A column may be listed by several.
    correlated_noise
        Pairs of columns that have more in common than the factors.
    groups
        A label for each row, matched by index, or the name of a column. The groups stand in the
        order of their categories, or else of their first rows.
    equal
        What the groups share: nothing (configural invariance), "loadings" (metric), those and
        "intercept" (scalar), or those and "noise_variance" (strict). For ordinal columns,
        "intercept" stands for the thresholds, and the metric step is to be skipped: it also holds
        their noise equal, so the scalar model is not nested in it.
    priors
        Unnamed distributions for single entries, in the data's units, by variable. A prior for
        "loadings" with an entry for every column and factor also frees the zero loadings: give
        those a small `sigma`, or 0 to keep them fixed.

    Returns
    -------
    pymc.Model
        With "intercept", "loadings" (feature, component), "noise_variance" and
        "factor_correlation", each by `group` where the groups differ. As needed it also has
        "thresholds", "noise_correlation", "df", and the groups' "factor_mean" and
        "factor_variance".
    """
    whole = as_frame(data)
    if n_rows is not None:
        whole, row_weights = rows_behind(whole, n_rows, row_weights, groups)
    labels = None if groups is None else reading.group_labels(data, whole, groups)
    frame, listed = reading.listed_columns(whole, factors)
    if isinstance(likelihood, Mapping):  # it may describe a table of which this is a part
        unused = whole.columns.difference(frame.columns, sort=False)
        likelihood = {name: kind for name, kind in likelihood.items() if name not in unused}
    kinds = reading.kinds_of(frame, likelihood, n_rows is not None)
    table, options = reading.read_items(frame, kinds, row_weights)
    options |= {
        "n_components": len(listed),
        "factors": listed,
        "correlated_noise": reading.noise_pairs(frame, correlated_noise),
        "equal": reading.equal_variables(equal, labels is not None),
    }
    options |= {} if n_rows is None else {"from_matrix": True}
    if labels is not None:
        table, own = reading.with_groups(table, labels)
        options |= own
    check_identified(options, table.columns)
    family = ConfirmatoryFamily(table, options)
    if isinstance(priors, Mapping) and "loadings" in priors:
        family.check()
        freed, prior = freed_by(family, priors["loadings"])
        family = ConfirmatoryFamily(table, options | {"cross_loadings": freed})
        priors = {**priors, "loadings": prior}
    return build_model(family, priors)
