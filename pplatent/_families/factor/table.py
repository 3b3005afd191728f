"""A factor model's results as psychologists tabulate them."""

import html
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import number_between
from pplatent._families.factor.family import FactorFamily
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._results.stored import flat_draws, posterior_of, stored_family, stored_parameters

_STATISTICS = ["mean", "lower", "upper"]
_MOST_ROWS_SHOWN = 60
_TITLES = {
    "loadings": "Standardised loadings",
    "variance": "Variance explained",
    "factor_correlation": "Factor correlations",
}


@dataclass(frozen=True, eq=False, repr=False)
class FactorTable:
    """Three DataFrames, whose columns have a second level: "mean", "lower" and "upper".

    Attributes
    ----------
    loadings
        By column of the data: the standardised loading on each factor (the pattern, if the rotation
        is oblique), "communality" and "uniqueness".
    variance
        By factor: "ss_loadings", its "proportion" of the total variance, and the "cumulative" one.
    factor_correlation
        For an oblique rotation; otherwise None.
    """

    loadings: pd.DataFrame
    variance: pd.DataFrame
    factor_correlation: pd.DataFrame | None
    caption: str

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        frames = ((field.name, getattr(self, field.name)) for field in fields(self))
        return [(_TITLES[name], _compact(f)) for name, f in frames if isinstance(f, pd.DataFrame)]

    def __repr__(self) -> str:
        parts = (f"{t}\n{f.to_string(max_rows=_MOST_ROWS_SHOWN)}" for t, f in self._sections())
        return "\n\n".join([self.caption, *parts])

    def _repr_html_(self) -> str:
        # Without that class, notebooks would typeset a column name that holds dollar signs.
        parts = (f"<b>{t}</b>{f.to_html(max_rows=_MOST_ROWS_SHOWN)}" for t, f in self._sections())
        body = f"<p>{html.escape(self.caption)}</p>{''.join(parts)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def factor_table(result: xr.DataTree, *, ci_prob: float = 0.89) -> FactorTable:
    """Standardised loadings, communalities, uniquenesses and variance explained, with intervals.

    Each draw is standardised by its own implied standard deviations. For `ppca`, whose columns
    share one scale, variance explained is in the data's units. A point fit has no intervals.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    family = stored_family(result)
    if not isinstance(family, FactorFamily):
        raise ValueError("`factor_table` needs a result of `factor_analysis` or `ppca`.")
    posterior, count = posterior_of(result, family), family.count
    draws = stored_parameters(result, family).by_name
    oblique = "pattern" in posterior
    draws |= flat_draws(posterior, list(family.derived_dims)) if oblique else {}
    n_draws, size = len(draws["loadings"]), len(family.table.columns)
    noise = np.broadcast_to(draws["noise_variance"].reshape(n_draws, -1), (n_draws, size))

    by_column, explained, total = [], np.zeros((n_draws, count)), np.zeros((n_draws, 1))
    for span in batches(size, n_draws * count):
        pattern = draws["pattern" if oblique else "loadings"][:, span]
        shares = pattern * (pattern @ draws["factor_correlation"] if oblique else pattern)
        variance = shares.sum(axis=-1, keepdims=True) + noise[:, span, None]
        unique = noise[:, span, None] / variance
        by_column.append(
            _interval(np.dstack([pattern / np.sqrt(variance), 1 - unique, unique]), tail)
        )
        scale = np.ones_like(variance) if family.isotropic else variance
        explained += (shares / scale).sum(axis=1)
        total += (variance / scale).sum(axis=1)

    factors = [f"factor {k}" for k in range(count)]
    columns = pd.Index(family.table.columns, name="feature")
    by_factor = np.dstack([explained, explained / total, explained.cumsum(axis=1) / total])
    correlation = None
    if oblique:
        correlation = _frame(_interval(draws["factor_correlation"], tail), factors, factors)
    whole = family.symmetry.extent  # the earliest results say only whether they were aligned
    rotated = result.attrs["aligned"] and result.attrs.get("aligned_over", whole) == whole
    rotation = family.options["rotation"] if rotated or oblique else "as the priors set it"
    kind = "Point estimates" if n_draws == 1 else f"Means and {100 * ci_prob:g}% intervals"
    return FactorTable(
        _frame(np.concatenate(by_column), columns, [*factors, "communality", "uniqueness"]),
        _frame(_interval(by_factor, tail), factors, ["ss_loadings", "proportion", "cumulative"]),
        correlation,
        f"{kind}; rotation: {rotation}.",
    )


def _interval(draws: Floats, tail: float) -> Floats:
    """(..., 3) from (S, ...)."""
    bounds = np.quantile(draws, (tail, 1 - tail), axis=0) * (1 if len(draws) > 1 else np.nan)
    return np.stack([draws.mean(axis=0), *bounds], axis=-1)


def _frame(values: Floats, index: Any, quantities: list[str]) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([quantities, _STATISTICS])
    return pd.DataFrame(values.reshape(len(values), -1), index, columns)


def _compact(frame: pd.DataFrame) -> pd.DataFrame:
    def cell(mean: float, lower: float, upper: float) -> str:
        return f"{mean:z.2f}" if np.isnan(lower) else f"{mean:z.2f} [{lower:z.2f}, {upper:z.2f}]"

    cells = [[cell(*three) for three in row.reshape(-1, 3)] for row in frame.to_numpy()]
    return pd.DataFrame(cells, frame.index.rename(None), frame.columns.get_level_values(0)[::3])
