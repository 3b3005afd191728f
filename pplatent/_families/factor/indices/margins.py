"""Misfit in the columns' margins and the pairs' products, for a model with ordinal columns.

A table of several items has far more possible rows than actual ones, so its likelihood ratio is
not chi-squared. This is the limited-information statistic C2 of Cai and Monroe (2014), with the
moments' covariance from rows that are drawn from the model.
"""

import numpy as np
from numpy.random import Generator
from scipy.linalg import orth
from scipy.special import ndtr, ndtri

from pplatent._data.mixed import GAUSSIAN
from pplatent._families.factor.indices.discrepancy import Discrepancy, Statistic
from pplatent._families.factor.indices.merging import MergedLevels
from pplatent._families.factor.indices.sum_scores import cell_covariance, cell_means
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._families.factor.measurement.identification import free_places, jacobian
from pplatent._families.factor.measurement.solution import Solution
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches

MOST_MOMENTS = 5000
# Rows drawn for each moment, the least in all, and the multiplications that more may take.
_ROWS_FOR_A_MOMENT, _FEWEST_ROWS, _WORK = (10, 100), 50_000, 1e11
_NULL, _FARTHEST = 1e-6, 40.0


class Margins(Discrepancy):
    """The moments are the shares above each threshold, each continuous column's mean and mean
    square, and each pair's mean product. Each is over the rows that have its cells.

    Unused levels are merged away. What a change of the thresholds could mend is no misfit, and is
    projected out: a rare level's share is too skewed for a quadratic form.
    """

    def __init__(self, family: MeasurementDefinition, draws: Floats, rng: Generator) -> None:
        super().__init__(family, draws)
        self._merged = merged = MergedLevels(family)
        structure, table, self.solution = self.structure, merged.table, merged.of(self.solution)
        self._centre = table.summary.mean
        self._sd = np.where(merged.varies.any(axis=0), table.summary.sd, 1.0)
        self._products = np.nonzero(np.tri(structure.size, k=-1) + np.diag(~structure.is_ordinal))
        self._count = len(structure.owners) + structure.kinds.count(GAUSSIAN)
        self._count += len(self._products[0])
        if self._count > MOST_MOMENTS:
            raise ValueError(
                f"These columns have {self._count:,} margins and pairs, past the limit of "
                f"{MOST_MOMENTS:,} for fit indices. Use `plots.residual_correlations` or `select`."
            )
        tables = [(table.values[rows], table.weights[rows]) for rows in self.members]
        observed = np.array([self._observed(*own) for own in tables])
        self._implied = implied = self._moments(self.solution)
        centre = implied.mean(axis=0)
        typical = int(np.square(implied - centre).sum(axis=(1, 2)).argmin())
        central = self._with_margins(typical, centre[:, : len(structure.owners)])
        self._whiteners = [self._whitener(central, g, rng) for g in range(len(tables))]
        self._mended = np.zeros((sum(map(len, self._whiteners)), 0))
        slopes = self._whitened(self._slopes(draws[typical]).reshape(-1, *centre.shape))
        span, free = structure.layout.slices["thresholds"], free_places(structure)[0]
        self._mended = _basis(slopes[(span.start <= free) & (free < span.stop)])
        self.n_moments = len(self._mended) - self._mended.shape[1]
        self.by_draw = np.square(self._whitened(observed - implied)).sum(axis=-1)
        errors, fitted = self._whitened(observed - centre), _basis(slopes)
        self.at_centre = float(errors @ errors)
        least = self.at_centre - np.square(errors @ fitted).sum()
        self.least = Statistic(least, len(fitted) - fitted.shape[1])
        self._compare_correlations(tables)

    def _with_margins(self, draw: int, shares: Floats) -> Solution:
        """One draw with the mean margins, since its own share of a rare level may be far out."""
        own, owners = self.solution.at([draw]), self.structure.owners
        cuts = -ndtri(shares).clip(-_FARTHEST, _FARTHEST)
        return own._replace(
            thresholds=own.mean[..., owners] + cuts * np.sqrt(own.variance[..., owners])
        )

    def _slopes(self, parameters: Floats) -> Floats:
        unit, layout = self.family.unit, self.family.layout
        scale = {"intercept": unit, "loadings": unit[:, None]}
        scale["noise_variance"] = layout.split(parameters).get("noise_variance", np.ones(()))
        steps = layout.join(dict.fromkeys(layout.shapes, np.ones(())) | scale)

        def moments(solution: Solution) -> Floats:
            return self._moments(self._merged.of(solution)).reshape(len(solution.df), -1)

        return jacobian(self.structure, moments, parameters, steps)

    def _terms(self, values: Floats) -> Floats:
        """(N, moments), with NaN where a cell is missing."""
        structure, (i, j) = self.structure, self._products
        cells, scores = values[:, structure.owners], (values - self._centre) / self._sd
        steps = np.arange(len(structure.owners)) - structure.firsts[structure.owners]
        above = np.clip(cells - steps, 0, 1)
        return np.hstack([above, scores[:, ~structure.is_ordinal], scores[:, i] * scores[:, j]])

    def _observed(self, values: Floats, weights: Floats) -> Floats:
        structure, (i, j) = self.structure, self._products
        scores, seen = np.nan_to_num((values - self._centre) / self._sd), 1.0 * ~np.isnan(values)
        steps = np.arange(len(structure.owners)) - structure.firsts[structure.owners]
        with np.errstate(all="ignore"):  # two columns may share no row
            above = (
                weights @ (values[:, structure.owners] > steps) / (weights @ seen)[structure.owners]
            )
            products = (scores.T * weights @ scores) / (seen.T * weights @ seen)
        return np.r_[
            above, (weights @ scores / (weights @ seen))[~structure.is_ordinal], products[i, j]
        ]

    def _moments(self, solution: Solution) -> Floats:
        """(S, G, moments)."""
        (i, j), parts = self._products, []
        for span in batches(len(solution.df), self.structure.n_groups * self.structure.size**2):
            own = solution.at(span)
            means = (cell_means(own) - self._centre) / self._sd
            products = cell_covariance(own)[..., i, j] / (self._sd[i] * self._sd[j])
            margins = ndtr(-own.standard_thresholds), means[..., ~self.structure.is_ordinal]
            parts.append(np.concatenate([*margins, products + means[..., i] * means[..., j]], -1))
        return np.concatenate(parts)

    def _whitener(self, central: Solution, g: int, rng: Generator) -> Floats:
        """W, for which W (observed - implied) has the identity for its covariance."""
        varies, (i, j) = self._merged.varies[g], self._products
        means = varies[~self.structure.is_ordinal]
        kept = np.flatnonzero(np.r_[self._merged.is_kept[g], means, varies[i] & varies[j]])
        count, implied = len(kept), self._moments(central)[0, g]
        size = int(max(np.clip(_WORK / count**3, *_ROWS_FOR_A_MOMENT) * count, _FEWEST_ROWS))
        scatter, seen = np.zeros((count, count)), np.zeros(count)
        for span in batches(size, count // 8):
            terms = self._terms(self.drawn(central.at(0), g, span.stop - span.start, rng))
            terms = (terms - implied)[:, kept]
            seen += np.isfinite(terms).sum(axis=0)
            np.nan_to_num(terms, copy=False)
            scatter += terms.T @ terms
        # A level too rare to be drawn counts as if it had been, once.
        scatter[np.diag_indices(count)] += seen > 0
        values, vectors = np.linalg.eigh(scatter[np.ix_(seen > 0, seen > 0)])
        whitener = np.zeros((len(values), self._count))
        whitener[:, kept[seen > 0]] = (vectors / np.sqrt(values)).T * seen[seen > 0]
        # The inverse of a sample covariance is too large by a known factor.
        return np.asarray(whitener * np.sqrt(self.sizes[g] * (size - len(values) - 1)) / size)

    def _whitened(self, errors: Floats) -> Floats:
        """From (..., G, moments), with the groups end to end."""
        own = np.moveaxis(np.nan_to_num(errors), -2, 0)
        white = np.concatenate([e @ w.T for e, w in zip(own, self._whiteners, strict=True)], -1)
        return np.asarray(white - white @ self._mended @ self._mended.T)

    def _compare_correlations(self, tables: list[tuple[Floats, Floats]]) -> None:
        self.residuals, chi_square, n_pairs = [], 0.0, 0
        for g, (values, weights) in enumerate(tables):
            seen = 1.0 * ~np.isnan(values)
            errors = np.nan_to_num(values - weights @ np.nan_to_num(values) / (weights @ seen))
            counts, squares = seen.T * weights @ seen, (errors**2).T * weights @ seen
            with np.errstate(all="ignore"):
                sample = errors.T * weights @ errors / np.sqrt(squares * squares.T)
            below = np.tril(np.isfinite(sample), -1)
            chi_square, n_pairs = (
                chi_square + (counts * sample**2)[below].sum(),
                n_pairs + below.sum(),
            )
            implied = cell_covariance(self.solution.at(slice(None), g)).mean(axis=0)
            sd = np.where(self._merged.varies[g], np.sqrt(implied.diagonal()), np.nan)
            self.residuals.append(sample - implied / np.outer(sd, sd))
        self.baseline = Statistic(chi_square, n_pairs)

    def of_tables(self, tables: list[Floats], draw: int) -> float:
        observed = np.array([self._observed(own, np.ones(len(own))) for own in tables])
        return float(np.square(self._whitened(observed - self._implied[draw])).sum())


def _basis(slopes: Floats) -> Floats:
    """Orthonormal columns that span these rows, whatever their units."""
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    least = _NULL * lengths.max() or 1.0
    return np.asarray(orth((slopes / np.maximum(lengths, least)).T, _NULL))
