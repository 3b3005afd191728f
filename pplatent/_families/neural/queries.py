"""Questions about rows, answered by importance sampling under each of some draws of the weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri, softmax

from pplatent._arguments import within_memory
from pplatent._data.mixed import Levels, level_summary
from pplatent._data.table import Table
from pplatent._families.neural.encoder import Encoder
from pplatent._families.neural.importance import BLOCK, POOL, Particles, RowPosteriors
from pplatent._families.neural.network import NOISE, Cells, Network, Weights
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches
from pplatent._numerics.quantiles import mixture_quantiles
from pplatent._numerics.tails import MOST_PARETO_K, tail_shape
from pplatent._progress import Progress

MOST_DRAWS = 100
_SAMPLES_FOR_MOMENTS, _FEWEST_SAMPLES = 512, 64
_POINTS_FOR_QUANTILES, _SAMPLES_FOR_A_DRAW = 400, 256
_NOTICEABLE_ERROR = 0.1


@dataclass(frozen=True)
class Queries:
    network: Network
    table: Table
    encoder: Encoder | None
    draws: list[Weights]
    rng: Generator
    progressbar: bool

    @cached_property
    def _distinct(self) -> tuple[Floats, Ints]:
        """Rows of few levels repeat, and each is worked out once."""
        if self.network.n_gaussian:
            return self.table.values, np.arange(len(self.table.values))
        codes = np.nan_to_num(self.table.values, nan=-1)
        _, first, places = np.unique(codes, return_index=True, return_inverse=True, axis=0)
        return self.table.values[first], places

    def _each(self, total: int) -> int:
        """The samples under each draw."""
        least = min(total, _FEWEST_SAMPLES)
        return BLOCK * math.ceil(max(total / len(self.draws), least) / BLOCK)

    def _chunks(
        self, rows: Floats, size: int, kept: int, **how: bool
    ) -> Iterator[tuple[slice, Iterator[Particles]]]:
        """Runs of rows, each with its particles under every draw; `kept` values for each row."""
        network = self.network
        each = max(size * network.width, (POOL + network.width) * network.count, kept)
        within_memory("One row's samples", 8 * each, "Ask for fewer `n_samples`.")
        with Progress("Integrating over the latents", self.progressbar) as progress:
            for span in batches(len(rows), each // 2):
                cells = network.cells(rows[span])
                posteriors = (RowPosteriors(network, w, cells, self.encoder) for w in self.draws)
                yield span, (posterior.sample(size, self.rng, **how) for posterior in posteriors)
                progress.update(span.stop, len(rows))

    def by_draw(self, size: int) -> tuple[Floats, Floats]:
        """log p(row) under each draw, and its share of the variance of their sum, (S, N).

        Repeated rows share one error, which matters unless it averages out over draws.
        """
        rows, places = self.table.values, np.arange(len(self.table.values))
        if len(self.draws) > 1:
            rows, places = self._distinct
        found = np.empty((2, len(self.draws), len(rows)))
        for span, particles in self._chunks(rows, size, 0, even=True):
            for s, own in enumerate(particles):
                found[:, s, span] = own.evidence()
        return found[0][:, places], (found[1] * np.bincount(places))[:, places]

    def density(self, total: int, from_prior: bool) -> Floats:
        """The log of the draws' mean density, its standard error, and Pareto k, (3, N).

        Even repeated rows have samples of their own, so that their errors cancel in a sum.
        """
        rows, size = self.table.values, self._each(total)
        found = np.empty((3, len(rows)))
        kept = size * len(self.draws)
        for span, particles in self._chunks(rows, size, kept, from_prior=from_prior):
            parts = [(*own.evidence(), own.shares) for own in particles]
            logps, variances, shares = map(np.array, zip(*parts, strict=True))
            weights = softmax(logps, axis=0)
            found[0, span] = logsumexp(logps, axis=0) - math.log(len(logps))
            found[1, span] = np.sqrt((weights**2 * variances).sum(axis=0))
            found[2, span] = [_pareto_k(row.ravel()) for row in shares.swapaxes(0, 1)]
        found[:, np.isnan(rows).all(axis=1)] = np.c_[[0, 0, -np.inf]]
        return found

    def scores(self) -> tuple[Floats, Floats]:
        """The mean and sd of z, (N, K)."""
        rows, places = self._distinct
        moments = np.zeros((2, len(rows), self.network.count))
        size = self._each(_SAMPLES_FOR_MOMENTS)
        for span, particles in self._chunks(rows, size, 0, even=True):
            for own in particles:
                shares = own.shares[:, None]
                moments[:, span] += [(shares @ own.z)[:, 0], (shares @ own.z**2)[:, 0]]
        mean, square = moments[:, places] / len(self.draws)
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    def targets(self, denoised: bool, tail: float) -> Floats:
        """The mean, sd, lower and upper of every target, (4, N, O), or else of its expectation."""
        network, (rows, places) = self.network, self._distinct
        cells = network.cells(rows)
        found = np.stack([cells.targets, 0 * cells.targets, cells.targets, cells.targets])
        wanted = (cells.seen == 0)[:, network.owners] | denoised
        chosen = np.flatnonzero(wanted.any(axis=1))
        kept = 3 * _POINTS_FOR_QUANTILES * network.n_outputs
        size = self._each(_SAMPLES_FOR_MOMENTS)
        for span, particles in self._chunks(rows[chosen], size, kept, even=True):
            at = chosen[span]
            summary = self._summary(particles, wanted[at], denoised, tail)
            found[:, at] = np.where(wanted[at], summary, found[:, at])
        return found[:, places]

    def drawn(self, count: int) -> Floats:
        """(count, N, D): cells under draws of z given each row, at the first set of weights."""
        network, rng, rows = self.network, self.rng, self.table.values
        found = np.empty((count, *rows.shape))
        for span, particles in self._chunks(rows, _SAMPLES_FOR_A_DRAW, 0):
            own = next(particles)
            for cells in found[:, span]:
                outputs = own.outputs[np.arange(len(cells)), _resampled(own.shares, 1, rng)[:, 0]]
                variates = rng.standard_normal(cells.shape), rng.random(cells.shape)
                cells[:] = network.rows(outputs, self.draws[0].get(NOISE), *variates)
        return found

    def cell_surprises(self) -> Floats:
        """(N, D). Dividing a sample's ratio by one cell's likelihood leaves that cell out."""
        rows, places = self._distinct
        total, size = (
            np.zeros_like(rows),
            max(self._each(_SAMPLES_FOR_MOMENTS), _SAMPLES_FOR_A_DRAW),
        )
        for span, particles in self._chunks(rows, size, 0, even=True):
            cells = self.network.cells(rows[span]).at(np.s_[:, None])
            for weights, own in zip(self.draws, particles, strict=True):
                total[span] += self._left_out(cells, weights.get(NOISE, np.ones(0)), own)
        return total[places][:, np.argsort(self.network.order)] / len(self.draws)

    def _left_out(self, cells: Cells, noise: Floats, own: Particles) -> Floats:
        network, split, outputs = self.network, self.network.n_gaussian, own.outputs
        logs = network.by_column(cells.targets * outputs)
        for places, normaliser in network.normalisers(outputs):
            logs[..., places] -= normaliser
        logs[..., :split] = -((cells.targets - outputs)[..., :split] ** 2) / (2 * noise)
        weights = softmax(own.log_ratios[..., None] - logs * cells.seen, axis=1)[
            ..., network.owners
        ]
        expected = network.means(outputs)
        means = (weights * expected).sum(axis=1)
        errors, found = cells.targets[:, 0] - means, np.empty_like(logs[:, 0])
        spread = (weights * (expected - means[:, None]) ** 2).sum(axis=1)[:, :split]
        found[:, :split] = errors[:, :split] ** 2 / (2 * (spread + noise))
        levels = zip(
            *(level_probabilities(network, p).items() for p in (means, cells.targets[:, 0]))
        )
        for (d, chances), (_, is_own) in levels:
            ratio = np.vecdot(chances, is_own) / chances.max(axis=1)
            found[:, np.argsort(network.order)[d]] = -np.log(np.maximum(ratio, 1e-300))
        return found

    def _summary(
        self, particles: Iterator[Particles], wanted: NDArray[np.bool_], denoised: bool, tail: float
    ) -> Floats:
        network, split, count = self.network, self.network.n_gaussian, len(self.draws)
        means, variances, points = [], [], []
        for own in particles:
            expected, shares = network.means(own.outputs), own.shares
            means.append((shares[:, None] @ expected)[:, 0])
            variances.append((shares[:, None] @ (expected - means[-1][:, None]) ** 2)[:, 0])
            picks = _resampled(shares, math.ceil(_POINTS_FOR_QUANTILES / count), self.rng)
            points.append(expected[np.arange(len(picks))[:, None], picks])
        mean, variance = np.mean(means, axis=0), np.mean(variances, axis=0) + np.var(means, axis=0)
        pooled = np.concatenate(points, axis=1)
        if denoised:
            return np.array(
                [mean, np.sqrt(variance), *np.quantile(pooled, [tail, 1 - tail], axis=1)]
            )
        found = np.array([mean, mean * (1 - mean), mean > 1 - tail, mean > tail])
        noise = np.array([np.broadcast_to(w.get(NOISE, 1), split) for w in self.draws])
        found[1, :, :split] = variance[:, :split] + noise.mean(axis=0)
        found[1] = np.sqrt(np.maximum(found[1], 0))
        row, column = np.nonzero(wanted[:, :split])
        if len(row):
            mixtures = np.ones((len(row), pooled.shape[1], 3))
            mixtures[..., 1] = pooled[row, :, column]
            mixtures[..., 2] = np.repeat(noise, pooled.shape[1] // count, axis=0).T[column]
            for at, probability in ((2, tail), (3, 1 - tail)):
                guess = mean[row, column] + ndtri(probability) * found[1, row, column]
                mixture_quantiles(mixtures, probability, guess, bound := np.empty(len(row)))
                found[at, row, column] = bound
        return found


def in_doubt(densities: Floats) -> Ints:
    """The rows whose ratios have a heavy tail that shows in the standard error too."""
    return np.flatnonzero((densities[2] > MOST_PARETO_K) & (densities[1] > _NOTICEABLE_ERROR))


def _pareto_k(shares: Floats) -> float:
    """ArviZ cannot fit a tail in which all but a few ratios have underflowed."""
    if np.count_nonzero(shares > 1e-100) < 3 * math.sqrt(len(shares)) + 2:
        return math.inf
    return tail_shape(shares)


def _resampled(shares: Floats, count: int, rng: Generator) -> Ints:
    """Systematic resampling in each row of (N, M)."""
    size, width = shares.shape
    rows = np.arange(size)[:, None]
    marks = rows + (np.arange(count) + rng.random((size, 1))) / count
    picks = np.searchsorted((rows + np.cumsum(shares, axis=1)).ravel(), marks) - width * rows
    return np.clip(picks, 0, width - 1)


def by_feature(network: Network, values: Floats) -> Floats:
    """From outputs (..., O) to columns (..., D), with NaN for those of several outputs."""
    laid_out = np.full((*values.shape[:-1], len(network.sizes)), np.nan)
    laid_out[..., network.order[: network.n_single]] = values[..., : network.n_single]
    return laid_out


def on_scale_of(levels: Sequence[Any], summary: Floats) -> Floats:
    """The SUMMARY (4, N) of a second level's probability, between two levels that are numbers."""
    if any(isinstance(level, str) for level in levels):
        return summary
    first, second = map(float, levels)
    mean, _, *bounds = first + (second - first) * summary
    return np.array([mean, abs(second - first) * summary[1], *np.sort(bounds, axis=0)])


def level_probabilities(network: Network, means: Floats) -> dict[int, Floats]:
    """For each discrete column, in the table's order, its probabilities (N, levels)."""
    found = {}
    for place in range(network.n_gaussian, len(network.sizes)):
        rest = means[:, network.starts[place] : network.starts[place + 1]]
        found[int(network.order[place])] = np.c_[np.maximum(1 - rest.sum(axis=1), 0), rest]
    return dict(sorted(found.items()))


def discrete_summary(network: Network, table: Table, levels: Levels, means: Floats) -> xr.Dataset:
    chances = level_probabilities(network, means)
    return level_summary(table.columns, levels, chances) if chances else xr.Dataset()
