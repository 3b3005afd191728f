"""Eigenvalues by rank: of a principal component analysis, or of the data against a model."""

from typing import Any

import numpy as np
import scipy.sparse.linalg
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pplatent._arguments import number_between, whole_number
from pplatent._families.factor.pca import PCA
from pplatent._families.factor.plots.replicates import Replicates, Sample, observed
from pplatent._families.factor.plots.subject import stored_factors
from pplatent._numerics.arrays import Floats
from pplatent._plotting import canvas

_LARGEST_FOR_LAPACK = 1500
_PARALLEL_LEVEL = 0.95


def scree(
    result: xr.DataTree | PCA,
    *,
    group: Any = None,
    max_components: int | None = None,
    ci_prob: float = 0.89,
    draws: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Plot the data's eigenvalues, with filled dots for as many as there are components.

    They are those of the correlation matrix for `factor_analysis`, and of the covariance matrix for
    `ppca` and `pca`. A model's plot adds their posterior predictive band: an open dot above it
    suggests another factor. Missing cells count as their column's mean, in predicted tables too.

    It also adds Horn's parallel analysis: the 95th percentile of each eigenvalue in tables of
    independent Gaussian columns. The dots above that line count the factors worth keeping.

    Parameters
    ----------
    result
        What `pca` returned, or a result of `sample` or `fit` on a factor model or `ppca`.
    group
        As for `loadings`.
    max_components
        How many eigenvalues to show; by default 25, or twice the components if that is more.
    ci_prob, draws
        The band's probability, and the most tables to draw for it; a large table gets fewer.
    """
    tail = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2
    source = result if isinstance(result, PCA) else stored_factors(result, group)
    kept = len(source.components) if isinstance(source, PCA) else source.count
    most = max(25, 2 * kept) if max_components is None else max_components
    most = whole_number("max_components", most)
    if isinstance(source, PCA):
        values, total, matrix = source.eigenvalues[:most], len(source.eigenvalues), "covariance"
        share = source.explained_variance_ratio.sum()
        key = [f"Filled: the {kept:,} kept, with {share:.1%} of the variance."]
        ax = canvas.axes(ax, 4.2)
    else:
        table, standardise = source.group_table, not source.family.isotropic
        columns, matrix = np.arange(len(table.columns)), ["covariance", "correlation"][standardise]
        total = min(len(columns), int(table.informative.sum()))
        replicates, most = Replicates(source, columns, draws), min(most, total)
        values = _eigenvalues(observed(table, columns), standardise, most)
        predicted = [_eigenvalues(replicate, standardise, most) for replicate in replicates]
        key = [
            f"Filled: one for each factor. The band is from {len(replicates):,} predicted tables."
        ]
        chance = [
            _eigenvalues(own, standardise, most) for own in replicates.independent(table.summary.sd)
        ]
        line = np.quantile(chance, _PARALLEL_LEVEL, axis=0)
        count = int(np.argmin(np.r_[values > line, False]))
        key.append(f"Parallel analysis suggests {count}{' or more' * (count == most)}.")
        key += source.remarks * (table is not source.table)
        if table.gaps_by_row[table.informative].any():
            key.append("Missing cells count as their column's mean, in those tables too.")
        ax = canvas.axes(ax, 4.2)
        lower, upper = np.quantile(predicted, [tail, 1 - tail], axis=0)
        ranks = np.arange(1, most + 1)
        band = ax.bar(ranks, upper - lower, 0.8, lower, color=canvas.ACCENT, alpha=0.35)
        band.set_label(f"{canvas.percent(ci_prob)} predictive band")
        ax.plot(
            ranks,
            line,
            "--",
            color=canvas.ALARM,
            linewidth=1,
            label="parallel analysis",
            gid="parallel",
        )
    _draw(ax, values, kept)
    if not isinstance(source, PCA):
        ax.legend(frameon=False, fontsize="small")
    if len(values) < total:
        key.append(f"Showing the first {len(values):,} of {total:,}.")
    canvas.label_axes(ax, "rank", f"eigenvalue of the {matrix} matrix")
    canvas.caption(ax, key)
    return ax


def _draw(ax: Axes, values: Floats, kept: int) -> None:
    ranks = np.arange(1, len(values) + 1)
    ax.plot(ranks, values, color=canvas.INK, linewidth=0.9, label="data", gid="eigenvalues")
    faces = [canvas.INK if rank <= kept else "white" for rank in ranks]
    ax.scatter(ranks, values, 16, faces, edgecolors=canvas.INK, linewidths=0.8, zorder=3)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlim(0.4, len(values) + 0.6)  # there is no rank 0
    ax.use_sticky_edges = False
    ax.set_ylim(bottom=0)


def _eigenvalues(sample: Sample, standardise: bool, count: int) -> Floats:
    """The largest, through the smaller of the two square problems. `sample.values` is used up."""
    values, seen, constants = sample
    means = constants @ values / np.maximum(constants**2 @ seen, 1e-300)
    values -= seen * means * constants[:, None]
    squares = np.einsum("nd,nd->d", values, values) if standardise else constants @ constants
    values /= np.sqrt(np.maximum(squares, 1e-300))
    if min(values.shape) > max(_LARGEST_FOR_LAPACK, 4 * count):
        found = scipy.sparse.linalg.svds(values, count, return_singular_vectors=False, rng=0) ** 2
    else:
        wide = len(values) < values.shape[1]
        found = np.linalg.eigvalsh(values @ values.T if wide else values.T @ values)
    return np.sort(np.concatenate([found, np.zeros(count)]))[::-1][:count]
