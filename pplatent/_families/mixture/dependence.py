"""Whether columns that a mixture takes for independent within its components are so."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pplatent._arguments import quoted, within_memory
from pplatent._families.mixture.base import MixtureBase
from pplatent._findings import Finding, note
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches, evenly_thinned

_QUARTILES = 0.25, 0.5, 0.75
# `diagnose` looks at no more than this, and lets this chance of a false note stand.
_ROWS_EXAMINED, _DRAWS_EXAMINED, _MOST_LEVELS, _FALSE_ALARM = 5000, 30, 400, 1e-3


def _cut(family: MixtureBase) -> tuple[Ints, Ints]:
    """Each cell's level or quartile, or -1 if it is missing, (N, D); and how many a column has."""
    table, levels = family.table, family.options.get("levels")
    codes = np.full(table.values.shape, -1)
    for d, column in enumerate(table.values.T):
        cells = column[seen := ~np.isnan(column)]
        if not (levels and levels[d]) and len(cells):
            edges = np.quantile(cells, _QUARTILES, method="lower")
            cells = np.searchsorted(np.minimum(edges, np.nextafter(cells.max(), -np.inf)), cells)
        codes[seen, d] = np.unique(cells, return_inverse=True)[1]
    return codes, np.maximum(codes.max(axis=0) + 1, 1)


def _independent_pairs(family: MixtureBase) -> tuple[Ints, Ints]:
    together = np.eye(len(family.table.columns), dtype=bool)
    for emission in family.emissions:
        together[np.ix_(emission.columns, emission.columns)] |= emission.is_joint
    first, second = np.nonzero(np.triu(~together))
    return first, second


def residuals(family: MixtureBase, parameters: Floats) -> pd.DataFrame:
    """Each pair's table of counts, against the sum over components of the products of margins."""
    table, (codes, sizes) = family.table, _cut(family)
    firsts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    within_memory(f"The pairs of {len(owners):,} levels", 4 * len(owners) ** 2, "Merge rare ones.")
    weights = table.weights * table.informative
    if (weights % 1).any():  # they are no counts of rows, so the rows count as Kish has it
        weights = weights * weights.sum() / (weights @ weights)
    shares = family.latents(parameters, False)["membership"].values * weights[:, None]
    observed, margins = np.zeros((len(owners),) * 2), np.zeros((family.count, len(owners)))
    both = np.zeros((family.count, len(sizes), len(sizes)))
    for span in batches(len(codes), len(owners) + family.count * len(sizes)):
        indicators = 1.0 * (codes[span][:, owners] == np.arange(len(owners)) - firsts[owners])
        seen = 1.0 * (codes[span] >= 0)
        observed += (indicators.T * weights[span]) @ indicators
        margins += shares[span].T @ indicators
        both += (shares[span].T[:, None] * seen.T) @ seen
    margins /= np.add.reduceat(margins, firsts, axis=1)[:, owners] + 1e-300
    expected = sum(n[np.ix_(owners, owners)] * np.outer(p, p) for n, p in zip(both, margins))
    terms = (observed - expected) ** 2 / (expected + 1e-300)
    first, second = _independent_pairs(family)
    chi_square = np.add.reduceat(np.add.reduceat(terms, firsts), firsts, axis=1)[first, second]
    df = np.maximum((sizes[first] - 1) * (sizes[second] - 1), 1)
    pairs = pd.MultiIndex.from_arrays(table.columns[[first, second]], names=["first", "second"])
    columns = {"residual": chi_square / df, "chi_square": chi_square, "df": df}
    found = pd.DataFrame(columns | {"p_value": chdtrc(df, chi_square)}, pairs)
    return found.sort_values("residual", ascending=False, kind="stable")


def findings(family: MixtureBase, parameters: Vectors) -> list[Finding]:
    table = family.table
    n_levels = sum(len(own) or len(_QUARTILES) + 1 for own in family.options["levels"])
    if n_levels > _MOST_LEVELS or not len(_independent_pairs(family)[0]):
        return []
    rows = evenly_thinned(np.flatnonzero(table.informative), _ROWS_EXAMINED)
    some = family.with_table(table.take(rows, table.weights[rows]))
    found = residuals(some, evenly_thinned(parameters, _DRAWS_EXAMINED))
    if not len(clear := found[found["p_value"] < _FALSE_ALARM / len(found)]):
        return []
    text = (
        f"Within the components, {len(clear):,} of {len(found):,} pairs of columns are more "
        f"closely related than the model allows, most of all {quoted(clear.index[0])}. Another "
        "component may take that up; `bivariate_residuals` lists the pairs."
    )
    return [note(text)]
