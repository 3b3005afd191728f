"""Each row's posterior over z, at one value of the weights, by importance sampling.

An encoder's Gaussian alone is a poor proposal: it is too narrow, it has one mode, and it is lost
on a pattern of missing cells that it never saw. So it is mixed with others.
"""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri
from scipy.stats import qmc

from pplatent._families.neural.encoder import Encoder
from pplatent._families.neural.network import LOG_TAU, NOISE, Cells, Network, Weights
from pplatent._numerics.arrays import Floats

# Samples are shared among the proposal's parts in sixteenths, and a variance needs a few each.
BLOCK = 32
POOL = 512
_SCORING_STEPS = 12
_WIDENING = 3.0


@cache
def prior_design(count: int) -> Floats:
    """Points (POOL, K) spread evenly over the standard normal."""
    return np.asarray(ndtri(qmc.Sobol(count, rng=0).random(POOL)))


def _latin_normals(shape: tuple[int, ...], rng: Generator) -> Floats:
    """(N, M, K), with one point in each of every coordinate's M equally likely slices."""
    slices = rng.permuted(np.broadcast_to(np.arange(shape[1])[:, None], shape), axis=1)
    return np.asarray(ndtri((slices + rng.uniform(1e-12, 1 - 1e-12, shape)) / shape[1]))


class Gaussians(NamedTuple):
    """One for each row: z = mean + white @ root, with means (N, K) and roots (N, K, K)."""

    mean: Floats
    root: Floats

    def distances(self, z: Floats) -> Floats:
        """Squared Mahalanobis distances (N, M) of points (N or 1, M, K)."""
        white = (z - self.mean[:, None]) @ np.linalg.inv(self.root)
        return np.asarray(np.einsum("nmk,nmk->nm", white, white))

    @property
    def log_volume(self) -> Floats:
        return np.asarray(np.linalg.slogdet(self.root)[1])

    def log_density(self, z: Floats) -> Floats:
        return -(self.distances(z) + z.shape[-1] * LOG_TAU) / 2 - self.log_volume[:, None]

    def where(self, keep: np.ndarray, other: "Gaussians") -> "Gaussians":
        mean = np.where(keep[:, None], self.mean, other.mean)
        return Gaussians(mean, np.where(keep[:, None, None], self.root, other.root))


class Particles(NamedTuple):
    """Points (N, M, K), their outputs (N, M, O), and log p(row, z) - log proposal(z), (N, M).

    `strata` are the runs of samples that each part of the proposal gave.
    """

    z: Floats
    outputs: Floats
    log_ratios: Floats
    strata: list[slice]

    @property
    def relative(self) -> Floats:
        return np.asarray(np.exp(self.log_ratios - self.log_ratios.max(axis=1, keepdims=True)))

    @property
    def shares(self) -> Floats:
        relative = self.relative
        return np.asarray(relative / relative.sum(axis=1, keepdims=True))

    def evidence(self) -> tuple[Floats, Floats]:
        """log p(row), and that estimate's variance."""
        relative = self.relative
        total = relative.sum(axis=1)
        parts = (relative[:, span] for span in self.strata)
        variance = sum(part.var(axis=1, ddof=1) * part.shape[1] for part in parts)
        return self.log_ratios.max(axis=1) + np.log(total / relative.shape[1]), variance / total**2


class RowPosteriors:
    def __init__(
        self, network: Network, weights: Weights, cells: Cells, encoder: Encoder | None
    ) -> None:
        self._network, self._weights, self._cells = network, weights, cells
        self._noise, self._size = weights.get(NOISE, np.ones(0)), len(cells.seen)
        self._encoded = None if encoder is None else Gaussians(*encoder(cells))

    def _joint(self, z: Floats) -> tuple[Floats, Floats]:
        """log p(row, z) and the outputs, for points (N, M, K)."""
        network = self._network
        outputs = network.outputs(self._weights, z.reshape(-1, network.count))
        outputs = outputs.reshape(*z.shape[:2], -1)
        given = network.log_likelihood(outputs, self._noise, self._cells.at(np.s_[:, None]))
        return given - (np.einsum("nmk,nmk->nm", z, z) + network.count * LOG_TAU) / 2, outputs

    def _pool_heights(self) -> Floats:
        """log p(row, z) at every point of the prior's design, up to a constant for each row."""
        network, (targets, seen), split = self._network, self._cells, self._network.n_gaussian
        pool = prior_design(network.count)
        outputs = network.outputs(self._weights, pool)
        logps = targets[:, split:] @ outputs[:, split:].T - (pool**2).sum(axis=1) / 2
        for places, normaliser in network.normalisers(outputs):
            logps -= seen[:, places] @ normaliser.T
        if split:
            origin, precision = outputs[0, :split], seen[:, :split] / self._noise
            shifts = (outputs[:, :split] - origin).T
            logps += (targets[:, :split] - origin) * precision @ shifts - precision @ shifts**2 / 2
        return np.asarray(logps)

    def _score(self, z: Floats, outputs: Floats) -> tuple[Floats, Floats]:
        """The gradient of log p(row, z), and I + J F J' for slopes J and Fisher information F."""
        network, (targets, seen), split = self._network, self._cells, self._network.n_gaussian
        slopes, means = network.slopes(self._weights, z), network.means(outputs)
        scale = seen[:, network.owners]
        scale[:, :split] /= self._noise if split else 1
        gradient = (slopes @ (scale * (targets - means))[..., None])[..., 0] - z
        scale[:, split:] *= means[:, split:]
        weighted = slopes * scale[:, None]
        totals = network.by_column(weighted)[..., split:]
        information = weighted @ slopes.mT - totals @ totals.mT
        ridge = 1 + 1e-12 * np.trace(information, axis1=1, axis2=2)  # against rounding
        return gradient, information + ridge[:, None, None] * np.eye(network.count)

    def _laplace(self, z: Floats) -> tuple[Gaussians, Floats]:
        """Fisher scoring from z (N, K) to a mode; its Gaussian, and roughly its log mass."""
        logp, outputs = (part[:, 0] for part in self._joint(z[:, None]))
        length = np.ones((self._size, 1))
        for _ in range(_SCORING_STEPS):
            gradient, precision = self._score(z, outputs)
            step = length * np.linalg.solve(precision, gradient[..., None])[..., 0]
            if (step * gradient).sum(axis=1).max() < 0.02:
                break
            reached, moved = (part[:, 0] for part in self._joint((z + step)[:, None]))
            rose = (reached > logp)[:, None]
            z, outputs = np.where(rose, z + step, z), np.where(rose, moved, outputs)
            logp = np.maximum(reached, logp)
            length = np.where(rose, np.minimum(2 * length, 1), length / 4)
        found = Gaussians(z, np.linalg.inv(np.linalg.cholesky(precision)))
        return found, logp + found.log_volume

    @cached_property
    def modes(self) -> tuple[Gaussians, Gaussians]:
        """The heavier and the lighter of two modes, which may be one and the same."""
        count = self._network.count
        if not self._network.hidden:  # the density is log-concave
            only = self._laplace(np.zeros((self._size, count)))[0]
            return only, only
        pool, logps = prior_design(count), self._pool_heights()
        start = pool[logps.argmax(axis=1)] if self._encoded is None else self._encoded.mean
        first, mass = self._laplace(start)
        logps[first.distances(pool[None]) < (3 + math.sqrt(count)) ** 2] = -np.inf
        second, other = self._laplace(pool[logps.argmax(axis=1)])
        return first.where(mass >= other, second), second.where(mass >= other, first)

    @cached_property
    def _prior(self) -> Gaussians:
        count = self._network.count
        return Gaussians(np.zeros((1, count)), np.eye(count)[None])

    def _proposal(self) -> list[tuple[int, Gaussians]]:
        """Its parts, with their shares in sixteenths. The prior's share bounds every ratio."""
        main, rival = self.modes
        # In many dimensions, a little widening already reaches far.
        widening = 1 + (_WIDENING - 1) / math.sqrt(self._network.count)
        wide = Gaussians(main.mean, widening * main.root)
        parts = [(4, wide), (2, rival), (2, self._prior)]
        if self._encoded is None:
            return [(8, main), *parts]
        return [(4, self._encoded), (4, main), *parts]

    def sample(
        self, size: int, rng: Generator, from_prior: bool = False, even: bool = False
    ) -> Particles:
        """`size` is a multiple of BLOCK. If `even`, the variance is only an upper bound."""
        parts = [(16, self._prior)] if from_prior else self._proposal()
        z = np.empty((self._size, size, self._network.count))
        ends = np.cumsum([share * size // 16 for share, _ in parts])
        strata = [slice(start, end) for start, end in zip([0, *ends], ends)]
        for span, (_, part) in zip(strata, parts, strict=True):
            shape = z[:, span].shape
            white = _latin_normals(shape, rng) if even else rng.standard_normal(shape)
            z[:, span] = part.mean[:, None] + white @ part.root
        densities = np.array([part.log_density(z) + math.log(n / 16) for n, part in parts])
        top = densities.max(axis=0)
        joint, outputs = self._joint(z)
        return Particles(z, outputs, joint - top - np.log(np.exp(densities - top).sum(0)), strata)
