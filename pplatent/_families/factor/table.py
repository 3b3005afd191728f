"""A factor model's results as psychologists tabulate them."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import number_between
from pplatent._families.factor.common import factor_model_of
from pplatent._families.factor.indices.reliability import reliabilities
from pplatent._families.factor.measurement.structure import GROUP, PAIR
from pplatent._families.factor.stored import Factors
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.rotations import by_strongest_factor

_STATISTICS = ["mean", "lower", "upper"]
_MOST_ROWS_SHOWN = 60
_TITLES = {
    "loadings": "Standardised loadings",
    "variance": "Variance explained",
    "reliability": "Reliability of sum scores",
    "factor_correlation": "Factor correlations",
    "noise_correlation": "Noise correlations",
    "groups": "Factor means and variances",
}


@dataclass(frozen=True, eq=False, repr=False)
class FactorTable:
    """DataFrames whose columns have a second level: "mean", "lower" and "upper".

    Each is None where the model has no such thing. With groups, the rows' first level is the group.

    Attributes
    ----------
    loadings
        By column of the data: the standardised loading on each factor (the pattern, if the factors
        correlate), "communality" and "uniqueness".
    variance
        By factor: "ss_loadings", its "proportion" of the total variance, and the "cumulative" one.
    reliability
        "omega" and "alpha" of the sum of each factor's columns, and of the "total" of all.
    factor_correlation, noise_correlation
        By factor, and by pair of columns.
    groups
        By factor: "factor_mean" and "factor_variance", where `equal` lets groups differ in them.
    """

    caption: str
    cutoff: float
    loadings: pd.DataFrame
    variance: pd.DataFrame
    reliability: pd.DataFrame | None = None
    factor_correlation: pd.DataFrame | None = None
    noise_correlation: pd.DataFrame | None = None
    groups: pd.DataFrame | None = None

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        frames = {name: getattr(self, name) for name in _TITLES}
        shown = {name: _compact(frame) for name, frame in frames.items() if frame is not None}
        is_small = np.abs(self.loadings.to_numpy()[:, ::3]) <= self.cutoff
        is_small[:, -2:] = False
        shown["loadings"] = shown["loadings"].mask(is_small, "")
        return [(_TITLES[name], frame) for name, frame in shown.items()]

    def __repr__(self) -> str:
        parts = (f"{t}\n{f.to_string(max_rows=_MOST_ROWS_SHOWN)}" for t, f in self._sections())
        return "\n\n".join([self.caption, *parts])

    def _repr_html_(self) -> str:
        # Without that class, notebooks would typeset a column name that holds dollar signs.
        parts = (f"<b>{t}</b>{f.to_html(max_rows=_MOST_ROWS_SHOWN)}" for t, f in self._sections())
        body = f"<p>{html.escape(self.caption)}</p>{''.join(parts)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def factor_table(
    result: xr.DataTree, *, ci_prob: float = 0.89, sort: bool = False, cutoff: float = 0.0
) -> FactorTable:
    """Standardised loadings, communalities, variance explained and reliabilities, with intervals.

    Each draw is standardised by its own implied standard deviations. For `ppca`, whose columns
    share one scale, variance explained is in the data's units. A point fit has no intervals.

    `sort` groups the rows by the factor on which they load most. Loadings no larger than `cutoff`
    are left blank in print, and stay in the DataFrame.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    cutoff, family = (
        number_between("cutoff", cutoff, 0, 1, True),
        factor_model_of(result, "`factor_table`"),
    )
    labels = family.coords.get(GROUP)
    views = [Factors(result, family, label) for label in ([None] if labels is None else labels)]
    parts = [_frames(factors, tail) for factors in views]
    if sort:
        order = by_strongest_factor(
            np.mean([own["loadings"].to_numpy()[:, :-6:3] for own in parts], axis=0)
        )
        parts = [own | {"loadings": own["loadings"].iloc[order]} for own in parts]
    frames = parts[0]
    if labels is not None:
        frames = {
            n: pd.concat([own[n] for own in parts], keys=labels, names=[GROUP]) for n in frames
        }
    caption = (
        f"Means and {100 * ci_prob:g}% intervals" if views[0].is_sampled else "Point estimates"
    )
    if rotation := views[0].rotation.replace("as sampled", "as the priors set it"):
        caption += f"; rotation: {rotation}"
    caption += f". Loadings up to {cutoff:g} are left blank" * (cutoff > 0)
    return FactorTable(f"{caption}.", cutoff, **frames)


def _frames(factors: Factors, tail: float) -> dict[str, pd.DataFrame]:
    family, solution, correlation = factors.family, factors.solution, factors.correlation
    (n_draws, size, count), noise = factors.pattern.shape, solution.noise_variance
    by_column, explained, total = [], np.zeros((n_draws, count)), np.zeros((n_draws, 1))
    for span in batches(size, n_draws * count):
        pattern = factors.pattern[:, span]
        shares = pattern * (pattern if correlation is None else pattern @ correlation)
        variance = shares.sum(axis=-1, keepdims=True) + noise[:, span, None]
        unique = noise[:, span, None] / variance
        by_column.append(
            _interval(np.dstack([pattern / np.sqrt(variance), 1 - unique, unique]), tail)
        )
        scale = np.ones_like(variance) if family.isotropic else variance
        explained += (shares / scale).sum(axis=1)
        total += (variance / scale).sum(axis=1)

    def frame(draws: Floats, index: Any, quantities: list[Any]) -> pd.DataFrame:
        return _frame(_interval(draws, tail), index, quantities)

    names, columns = factors.titles, pd.Index(family.table.columns, name="feature")
    by_factor = np.dstack([explained, explained / total, explained.cumsum(axis=1) / total])
    frames = {
        "loadings": _frame(
            np.concatenate(by_column), columns, [*names, "communality", "uniqueness"]
        ),
        "variance": frame(by_factor, names, ["ss_loadings", "proportion", "cumulative"]),
    }
    if not family.isotropic:
        sums = [*names, "total"][: count + (count > 1)]
        frames["reliability"] = frame(
            reliabilities(factors)[:, : len(sums)], sums, ["omega", "alpha"]
        )
    if correlation is not None and (count > 1 or not family.structure.is_confirmatory):
        frames["factor_correlation"] = frame(correlation, names, names)
    if PAIR in family.coords:
        own = solution.noise_correlation[..., None]
        frames["noise_correlation"] = frame(own, family.coords[PAIR], ["correlation"])
    if free := [name for name in ("factor_mean", "factor_variance") if name in family.parameters]:
        frames["groups"] = frame(np.dstack([getattr(solution, name) for name in free]), names, free)
    return frames


def _interval(draws: Floats, tail: float) -> Floats:
    """(..., 3) from (S, ...)."""
    bounds = np.quantile(draws, (tail, 1 - tail), axis=0) * (1 if len(draws) > 1 else np.nan)
    return np.stack([draws.mean(axis=0), *bounds], axis=-1)


def _frame(values: Floats, index: Any, quantities: list[Any]) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([quantities, _STATISTICS])
    return pd.DataFrame(values.reshape(len(values), -1), index, columns)


def _compact(frame: pd.DataFrame) -> pd.DataFrame:
    def cell(mean: float, lower: float, upper: float) -> str:
        is_known = np.isnan(lower) or lower == upper
        return f"{mean:z.2f}" if is_known else f"{mean:z.2f} [{lower:z.2f}, {upper:z.2f}]"

    cells = [[cell(*three) for three in row.reshape(-1, 3)] for row in frame.to_numpy()]
    index = frame.index.set_names([None] * frame.index.nlevels)
    return pd.DataFrame(cells, index, frame.columns.get_level_values(0)[::3])
