"""Moves of a mixture's labels with its weights and full covariances summed out.

In a plain sweep each covariance fits its own rows so closely that few can leave. Here a row is
judged by the others alone, and components are split and merged by sequential allocation. The
covariances' prior scale, a Student's t's precisions u and any missing cells are drawn first, and
then held. With A_k = scale_k + sum u (x - mean_k)(x - mean_k)' over its n_k rows, a component adds

    log [Gamma(a_k + n_k) Gamma_D((nu_k + n_k) / 2) p(mean_k)] - (nu_k + n_k) log |A_k| / 2.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from pplatent._data.tiles import TILE
from pplatent._families.mixture.emissions.dense import DenseGaussians
from pplatent._families.mixture.emissions.gaussian import GaussianUpdates
from pplatent._families.mixture.emissions.gaussian_prior import Prior
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.scatters import Scatters
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.stats import EVALUATIONS
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Function, Terms, evaluate
from pplatent._numerics.overrelaxation import Overrelaxation

# What a scan with its latents and parameters costs in sweeps, and what a split with a merge does.
_PASSES = 2, 2


class Collapsed(Struct):
    """A move of the parameter vector, for unweighted rows and a single block of columns.

    users_prior                    parameters -> the log prior, if the means' is not `prior`'s
    tile_masses (TILE)             where the emission's workspace leaves a tile's u
    rows (N, D), masses (N)        x with its gaps filled, and u
    labels, proposed, order (N)    the state, a proposal, and the order in which it deals rows
    means, centres (K, D)          the means before a proposal; and running ones, as rows are dealt
    growths (K, N + 1)             the Gamma functions' part in the gain from one more row
    """

    mixture: Mixture
    gaussians: DenseGaussians
    prior: Prior
    concentrations: Floats
    independent: Overrelaxation
    tile_masses: Floats
    moves_means: bool
    users_prior: Function
    has_users_prior: bool
    scatters: Scatters
    growths: Floats
    rows: Floats
    masses: Floats
    labels: Ints
    proposed: Ints
    order: Ints
    means: Floats
    centres: Floats
    counts: Floats
    totals: Floats
    squares: Floats
    scores: Floats
    matrix: Floats
    precision: Floats
    vector: Floats
    deviation: Floats
    square: Floats

    @classmethod
    def of(
        cls,
        mixture: Mixture,
        updates: GaussianUpdates,
        concentrations: Floats,
        masses: Floats | None,
        users_prior: Function | None,
    ) -> "Collapsed":
        (count, size), n_rows = updates.gaussians.means.shape, len(mixture.tiles.source)
        assert isinstance(updates.gaussians, DenseGaussians)
        counts = np.arange(n_rows + 1)
        freedom = updates.prior.power[:, :1] - size + counts
        growths = gammaln(freedom / 2) - gammaln((freedom - size) / 2)
        return cls(
            mixture,
            updates.gaussians,
            updates.prior,
            np.array(concentrations, np.float64),
            updates.update,
            np.ones(TILE) if masses is None else masses,
            updates.moves_means or users_prior is not None,
            users_prior or Function.bind(Terms.add, Terms.of([])),
            users_prior is not None,
            Scatters.of(count, size),
            growths + np.log(concentrations[:, None] + counts),
            rows=np.zeros((n_rows, size)),
            masses=np.zeros(n_rows),
            labels=np.zeros(n_rows, np.int64),
            proposed=np.zeros(n_rows, np.int64),
            order=np.zeros(n_rows, np.int64),
            means=np.zeros((count, size)),
            centres=np.zeros((count, size)),
            counts=np.zeros(count),
            totals=np.zeros(count),
            squares=np.zeros(count),
            scores=np.zeros(count),
            matrix=np.zeros((size, size)),
            precision=np.zeros((size, size)),
            vector=np.zeros(size),
            deviation=aligned_zeros(padded.width_for(size)),
            square=aligned_zeros(size, padded.width_for(size)),
        )

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        mixture = self.mixture
        linalg.copy(parameters, mixture.parameters)
        if not mixture.refresh():
            return math.nan
        self._draw_latents(rng)
        if self.moves_means:
            self._split_and_merge(rng)
        for k in range(len(self.counts) * self.has_users_prior):  # no sweep can move these means
            self._offer(rng, self.labels, (k, k, k), 0.0)
        for k in range(len(self.counts)):
            self.counts[k] = self._scatter(k, self.labels, self.gaussians.means[k])
            self.scatters.assign(k, self.matrix)
        self._scan(rng)
        self._draw_parameters(rng)
        linalg.copy(mixture.parameters, parameters)
        if len(stats):
            stats[EVALUATIONS] += (
                _PASSES[0] + (self.moves_means + self.has_users_prior) * _PASSES[1]
            )
        return 0.0

    @kernel
    def _draw_latents(self, rng: Generator) -> None:
        mixture, gaussians = self.mixture, self.gaussians
        for tile in range(len(mixture.tiles.values)):
            mixture.weigh(tile)
            mixture.draw_labels(rng.random(), tile)
            for k in range(len(self.counts)):
                mixture.emission.draw(rng, tile, k, mixture.shares[k])
                for n in range(mixture.tiles.rows_in(tile)):
                    if mixture.shares[k, n] > 0:
                        at = tile * TILE + n
                        self.labels[at], self.masses[at] = k, self.tile_masses[n]
                        for d in range(self.rows.shape[1]):
                            self.rows[at, d] = gaussians.means[k, d] + gaussians.deviations[k, d, n]
        self.prior.hyperprior.weigh()
        self.prior.hyperprior.draw(rng)

    @kernel
    def _draw_parameters(self, rng: Generator) -> None:
        weights, total = self.mixture.weights, 0.0
        for k in range(len(weights)):
            self.counts[k] = self._scatter(k, self.labels, self.gaussians.means[k])
            weights[k] = draws.gamma(rng, self.concentrations[k] + self.counts[k])
            total += weights[k]
        for k in range(len(weights)):
            weights[k] /= total
        self.gaussians.draw_covariances(rng, self.independent, self.prior, self.counts)

    @kernel
    def _freedom(self, k: int, count: float) -> float:
        return float(self.prior.power[k, 0] - len(self.vector) - 1 + count)

    @kernel
    def _scatter(self, k: int, labels: Ints, mean: Floats) -> float:
        """Leave the scatter about `mean` in the Gaussians, and chol(A) in `matrix`. Returns n."""
        size, deviation, square, count = len(mean), self.deviation, self.square, 0.0
        linalg.fill(square, 0.0)
        for n, label in enumerate(labels):
            if label == k:
                count += 1
                for i in range(size):
                    deviation[i] = self.rows[n, i] - mean[i]
                padded.add_outer(self.masses[n], deviation, deviation, square, size)
        for i in range(size):
            for j in range(i + 1):
                self.gaussians.scatter[k, i, j] = square[i, j]
                self.matrix[i, j] = square[i, j] + self.prior.scale[k, i, j]
        linalg.cholesky(self.matrix, self.matrix, size)
        return count

    @kernel
    def _gain(self, k: int, count: float, half_logdet: float, log_stretch: float) -> float:
        """From a row that joins `count` others, and multiplies |A| by exp(log_stretch)."""
        own = self.growths[k, int(count)] - half_logdet
        return float(own - 0.5 * self._freedom(k, count + 1) * log_stretch)

    @kernel
    def _scan(self, rng: Generator) -> None:
        """Each row's label given all the others."""
        scatters, scores, squares, counts = self.scatters, self.scores, self.squares, self.counts
        for n in range(len(self.rows)):
            own, mass = self.labels[n], self.masses[n]
            counts[own] -= 1
            for k in range(len(scores)):
                squares[k] = scatters.measure(k, self.rows[n], self.gaussians.means[k])
                half_logdet = scatters.half_logdets[k]
                if k == own:
                    log_stretch = -math.log(max(1.0 - mass * squares[k], 1e-300))
                    half_logdet -= 0.5 * log_stretch
                else:
                    log_stretch = math.log(1.0 + mass * squares[k])
                scores[k] = self._gain(k, counts[k], half_logdet, log_stretch)
            is_defined = math.isfinite(linalg.softmax(scores))
            chosen = draws.categorical(rng, scores) if is_defined else own
            counts[chosen] += 1
            if chosen != own:
                self.labels[n] = chosen
                scatters.add(own, -mass, squares[own])
                scatters.add(chosen, mass, squares[chosen])

    @kernel
    def _split_and_merge(self, rng: Generator) -> None:
        """Merge `freed` into `host`, and split `parent` between itself and `freed`.

        If the parent is the host, the pair's rows are thus divided anew. Exchanging the roles of
        host and parent undoes the move.
        """
        labels, proposed, count = self.labels, self.proposed, len(self.counts)
        freed = int(rng.random() * count)
        host = (freed + 1 + int(rng.random() * (count - 1))) % count
        parent = (freed + 1 + int(rng.random() * (count - 1))) % count
        for n in range(len(labels)):
            proposed[n] = host if labels[n] == freed else labels[n]
            other = int(rng.random() * (n + 1))
            self.order[n] = self.order[other]
            self.order[other] = n
        log_ratio = self._deal(rng, labels, host, freed, False)
        log_ratio -= self._deal(rng, proposed, parent, freed, True)
        self._offer(rng, proposed, (freed, host, parent), log_ratio)

    @kernel
    def _offer(
        self, rng: Generator, proposed: Ints, changed: tuple[int, int, int], log_ratio: float
    ) -> None:
        """Metropolis's test of the labels, with new means for the components that they change."""
        means, parameters = self.gaussians.means, self.mixture.parameters
        log_ratio -= evaluate(self.users_prior, parameters, parameters[:0])
        for k in range(len(means)):
            linalg.copy(means[k], self.means[k])
            if k in changed:
                log_ratio -= self._weight(rng, k, self.labels, means[k], False)
                log_ratio += self._weight(rng, k, proposed, means[k], True)
        log_ratio += evaluate(self.users_prior, parameters, parameters[:0])
        if math.log(1.0 - rng.random()) < log_ratio:
            for n in range(len(proposed)):
                self.labels[n] = proposed[n]
        else:
            for k in range(len(means)):
                linalg.copy(self.means[k], means[k])

    @kernel
    def _deal(self, rng: Generator, labels: Ints, first: int, second: int, is_new: bool) -> float:
        """The log probability of dealing two components' rows between them in turn, as `labels` has
        them or, if `is_new`, at random. Each row goes by its density given those dealt so far.
        """
        scatters, counts, totals, scores = self.scatters, self.counts, self.totals, self.scores
        size, log_probability = len(self.vector), 0.0
        for k in (first, second):
            linalg.cholesky(self.prior.scale[k], self.matrix, size)
            scatters.assign(k, self.matrix)
            counts[k] = totals[k] = 0.0
            linalg.fill(self.centres[k], 0.0)
        for n in self.order:
            if labels[n] != first and labels[n] != second:
                continue
            mass, row = self.masses[n], self.rows[n]
            for k in (first, second):
                if counts[k]:
                    self.squares[k] = scatters.measure(k, row, self.centres[k])
                    share = totals[k] / (totals[k] + mass)
                    log_stretch = math.log(1.0 + mass * share * self.squares[k])
                    scores[k] = self._gain(k, counts[k], scatters.half_logdets[k], log_stretch)
                    scores[k] += 0.5 * size * math.log(share)
            if counts[first] and counts[second]:
                log_odds = scores[second] - scores[first]
            else:  # the second row opens the other component half the time, and later ones seldom
                dealt = counts[first] + counts[second]
                log_odds = (
                    0.0 if dealt < 2 else math.log(len(labels)) * (-1 if counts[first] else 1)
                )
            if is_new:
                labels[n] = second if rng.random() * (1.0 + math.exp(-log_odds)) < 1.0 else first
            k = labels[n]
            against = -log_odds if k == second else log_odds
            log_probability -= max(against, 0.0) + math.log1p(math.exp(-abs(against)))
            if counts[k]:
                scatters.add(k, mass * totals[k] / (totals[k] + mass), self.squares[k])
            counts[k], totals[k] = counts[k] + 1, totals[k] + mass
            for d in range(size):
                self.centres[k, d] += mass / totals[k] * (row[d] - self.centres[k, d])
        return log_probability

    @kernel
    def _weight(self, rng: Generator, k: int, labels: Ints, mean: Floats, is_new: bool) -> float:
        """A component's term, less the log density of proposing its mean, drawn here if `is_new`.

        The proposal is the mean's conditional given a typical covariance.
        """
        prior, size, total = self.prior, len(mean), 0.0
        centre, precision, shift = self.centres[k], self.precision, self.vector
        linalg.copy(prior.mean[k], centre)
        for n, label in enumerate(labels):
            if label == k:
                total += self.masses[n]
                for d in range(size):
                    centre[d] += self.masses[n] / total * (self.rows[n, d] - centre[d])
        count = self._scatter(k, labels, centre)
        freedom = self._freedom(k, count)
        self.scatters.assign(k, self.matrix)
        linalg.transpose_times_lower(self.scatters.whitener, precision, size)
        for i in range(size):
            shift[i] = 0.0
            for j in range(size):
                shift[i] += prior.precision[k, i, j] * (prior.mean[k, j] - centre[j])
                precision[i, j] *= total * max(freedom - size, 1.0)
                precision[i, j] += prior.precision[k, i, j]
        linalg.cholesky(precision, precision, size)
        linalg.solve_lower(precision, shift, size)
        if is_new:
            for i in range(size):
                mean[i] = shift[i] + draws.normal(rng)
            linalg.solve_upper(precision, mean, size)
            for i in range(size):
                mean[i] += centre[i]
        value = math.lgamma(self.concentrations[k] + count) - linalg.log_diagonal(precision, size)
        for i in range(size):
            white, pull = -shift[i], 0.0
            for j in range(size):
                white += precision[j, i] * (mean[j] - centre[j]) if j >= i else 0.0
                pull += prior.precision[k, i, j] * (mean[j] - prior.mean[k, j])
            value += 0.5 * (
                white * white - pull * (mean[i] - prior.mean[k, i]) * (1 - self.has_users_prior)
            )
            value += math.lgamma(0.5 * (freedom - i))
        log_stretch = math.log(1.0 + total * self.scatters.measure(k, mean, centre))
        return float(value - freedom * (self.scatters.half_logdets[k] + 0.5 * log_stretch))
