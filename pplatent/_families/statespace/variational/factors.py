"""The factors of q(parameters). Each owns a stretch of q, its `part`, and some of the parameters.

`read` and `draw` write into parameter vectors. The `height` that `read` returns is the factor's
entropy plus the expectation of its terms of the log prior, and `draw` returns log q.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import chdtri, digamma, multigammaln, ndtr, zeta

from pplatent._families.statespace.filter import LOG_TAU
from pplatent._families.statespace.fitting import LEAST_VARIANCE
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.variational.equations import Belief, Blocks, Sums
from pplatent._families.statespace.variational.kernels import draw_variances
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import InverseWishart, inverse, log_determinant

_FIRST_SPREAD = 1e-5
# The trapezium rule is exact to rounding on so many points, down to so many nats below the peak.
_GRID, _DEPTH = np.linspace(0, 1, 256), 50.0
_COVARIANCE_STEPS = 3


class Counts(NamedTuple):
    """For each parameter, the `residuals` that have it as their variance.

    The `evidence`, which shapes its factor, also counts what a stationary start is worth.
    """

    residuals: Floats
    evidence: Floats


def variance_modes(a: Floats | float, b: Floats, c: Floats | float) -> Floats:
    """Each v that maximises -a log v - b / v - c v."""
    total = np.abs(a) + np.sqrt(a * a + 4 * b * c)
    return np.where(a > 0, 2 * b / total, total / (2 * c))


class Coefficients:
    """A Gaussian for each block: its mean (G, F), and its covariance's upper triangular root."""

    def __init__(self, blocks: Blocks, prior: Prior, units: Floats) -> None:
        self.blocks, self._units = blocks, units[blocks.places]
        self._mean, self._precision = prior.mean[blocks.places], prior.precision[blocks.places]
        self._upper = np.triu_indices(blocks.places.shape[1])
        self.units = np.r_[self._units.ravel(), self._units[:, self._upper[0]].ravel()]

    def join(self, mean: Floats, root: Floats) -> Floats:
        return np.concatenate([mean.ravel(), root[:, *self._upper].ravel()])

    def split(self, part: Floats) -> tuple[Floats, Floats]:
        count, size = self._mean.shape
        root = np.zeros((count, size, size))
        root[:, *self._upper] = part[count * size :].reshape(count, -1)
        return part[: count * size].reshape(count, size), root

    def around(self, parameters: Floats) -> Floats:
        root = _FIRST_SPREAD * self._units[:, None] * np.eye(self._units.shape[1])
        return self.join(parameters[self.blocks.places], root)

    def expected_log_prior(self, mean: Floats, covariance: Floats) -> float:
        squares = (mean - self._mean) ** 2 + np.linalg.diagonal(covariance)
        return -float((self._precision * squares).sum()) / 2

    def log_peak(self, root: Floats) -> float:
        """log q at the mean."""
        return -float(
            np.log(np.abs(np.linalg.diagonal(root))).sum() + self._mean.size * LOG_TAU / 2
        )

    def read(self, part: Floats, parameters: Floats) -> tuple[float, Floats]:
        """The height and the covariances."""
        mean, root = self.split(part)
        parameters[self.blocks.places], covariance = mean, root @ root.mT
        entropy = mean.size / 2 - self.log_peak(root)
        return entropy + self.expected_log_prior(mean, covariance), covariance

    def fitted(self, belief: Belief, sums: Sums) -> Floats:
        """Generalised least squares, which is the best factor of any form."""
        return self.join(*self._solved(belief, sums, np.zeros((self._mean.shape[1],) * 2)))

    def _solved(self, belief: Belief, sums: Sums, tightness: Floats) -> tuple[Floats, Floats]:
        """`tightness` is the precision of a further prior, about zero."""
        blocks, mean = self.blocks, belief.parameters[self.blocks.places]
        precision = inverse(blocks.of_noise(belief.noises[blocks.equation]))
        change = (belief.means[blocks.equation] - sums.origin)[blocks.rows]
        pulls = precision @ (sums.cross[blocks.rows] - change @ sums.gram[blocks.masks])
        slope = pulls[np.arange(len(mean))[:, None], blocks.local, blocks.columns]
        slope += self._precision * (self._mean - mean) - np.matvec(tightness, mean)
        information = blocks.by_rows(precision) * sums.gram[blocks.by_columns]
        information += self._precision[:, None] * np.eye(mean.shape[1]) + tightness
        root = np.linalg.inv(np.linalg.cholesky(information).mT)
        return mean + np.matvec(root, np.vecmat(slope, root)), root

    def draw(self, part: Floats, out: Floats, rng: Generator) -> Floats:
        mean, root = self.split(part)
        white = rng.standard_normal((len(out), *mean.shape))
        out[:, self.blocks.places] = mean + np.matvec(root, white)
        return self.log_peak(root) - (white**2).sum(axis=(1, 2)) / 2


class ScaledCoefficients(Coefficients):
    """The columns' coefficients, if the loadings that lead them are matrix t.

    The scales' factor is always the best one, which leaves the matrix t's density at E V'V.
    """

    def __init__(self, blocks: Blocks, prior: Prior, units: Floats) -> None:
        super().__init__(blocks, prior, units)
        self._relevance, self._count = prior.relevance, len(prior.relevance.lower)
        self._weights = prior.relevance.weights[blocks.rows[:, 0]]

    def _scale(self, mean: Floats, covariance: Floats) -> Floats:
        """I + E V'V."""
        loadings, own = mean[:, : self._count], covariance[:, : self._count, : self._count]
        doubt = np.tensordot(self._weights, own, 1)
        return np.eye(self._count) + (loadings.T * self._weights) @ loadings + doubt

    def expected_log_prior(self, mean: Floats, covariance: Floats) -> float:
        volume = float(log_determinant(self._scale(mean, covariance)))
        own = self._relevance.constant - self._relevance.power * volume / 2
        return super().expected_log_prior(mean, covariance) + own

    def fitted(self, belief: Belief, sums: Sums) -> Floats:
        """Twice, since the sums may be in another basis than the belief and its scales."""
        moments = belief.parameters[self.blocks.places], belief.covariances[self.blocks]
        tightness = np.zeros_like(moments[1])
        for _ in range(2):
            precision = self._relevance.power * inverse(self._scale(*moments))
            tightness[:, : self._count, : self._count] = self._weights[:, None, None] * precision
            mean, root = self._solved(belief, sums, tightness)
            moments = mean, root @ root.mT
        return self.join(mean, root)


class Variances:
    """For each lone variance v, log v has the density exp(-a log v - b / v - c v); q holds log b.

    That generalised inverse Gaussian is conjugate to a gamma prior. Its Bessel functions overflow
    at the order of a long series, so its moments are summed on a grid.
    """

    def __init__(self, places: Ints, counts: Counts, prior: Prior, units: Floats) -> None:
        self.places, self.units = places, np.ones(len(places))
        self._counts, self._residuals = counts.evidence[places], counts.residuals[places]
        self.a, self.c = self._counts / 2 - prior.power[places] - 1, prior.rate[places]
        self._least = LEAST_VARIANCE * units[places]

    def around(self, parameters: Floats) -> Floats:
        variances = parameters[self.places]
        b = variances * np.maximum(self.a + self.c * variances, 0.5)
        return np.log(np.maximum(b, self._least))

    def _grid(self, part: Floats) -> tuple[Floats, Floats, Floats]:
        """The modes, even grids (V, G) of log(v / mode), and the densities there over the peak."""
        mode = variance_modes(self.a, np.exp(part), self.c)
        rising, falling = (self.c * mode)[:, None], (np.exp(part) / mode)[:, None]
        reaches = _DEPTH / np.array([rising, falling])
        reaches += np.sqrt(2 * reaches)
        right, left = np.minimum(np.log1p(reaches), reaches[::-1])
        x = (left + right) * _GRID - left
        return mode, x, np.exp(-rising * (np.expm1(x) - x) - falling * (np.expm1(-x) + x))

    def moments(self, part: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The log normaliser, and the means of log v, 1 / v and v."""
        mode, x, weights = self._grid(part)
        total, peak = weights.sum(axis=1), self.c * mode + np.exp(part) / mode
        logs, ups, downs = (np.vecdot(weights, f) / total for f in (x, np.exp(x), np.exp(-x)))
        log_mass = np.log(total * np.ptp(x, axis=1) * _GRID[1]) - peak
        return log_mass - self.a * np.log(mode), np.log(mode) + logs, downs / mode, ups * mode

    def n_coordinates(self, wanted: Ints) -> int:
        """How many standard normal coordinates `nodes` needs for the places `wanted`."""
        return int(np.isin(self.places, wanted).sum())

    def nodes(self, part: Floats, wanted: Ints, white: Floats) -> tuple[Ints, Floats]:
        """Those places, and for each the quantiles (N) that match its column of `white`."""
        used = np.isin(self.places, wanted)
        modes, grids, weights = (array[used] for array in self._grid(part))
        levels = (weights.cumsum(axis=1) - weights / 2) / weights.sum(axis=1, keepdims=True)
        logs = [np.interp(*own) for own in zip(ndtr(white.T), levels, grids, strict=True)]
        return self.places[used], modes[:, None] * np.exp(logs)

    def read(self, part: Floats, parameters: Floats) -> tuple[float, float]:
        """The height and the excess."""
        log_mass, mean_log, precision, _ = self.moments(part)
        parameters[self.places] = 1 / precision
        height = log_mass + self._counts * mean_log / 2 + np.exp(part) * precision
        return float(height.sum()), float(self._residuals @ (mean_log + np.log(precision)))

    def fitted(self, belief: Belief, scatter: Floats) -> Floats:
        return np.log(np.maximum(scatter[self.places] / 2, self._least))

    def draw(self, part: Floats, out: Floats, rng: Generator) -> Floats:
        drawn, b = np.empty((len(out), len(part))), np.exp(part)
        draw_variances(rng, self.a, b, self.c, drawn)
        out[:, self.places] = drawn
        heights = (self.a + 1) * np.log(drawn) + b / drawn + self.c * drawn
        return -(heights + self.moments(part)[0]).sum(axis=1)


class Covariance:
    """An inverse Wishart for one block of correlated noise, whose prior has no conjugate.

    q holds log(nu - p - 1), and the Cholesky factor of V = scale / nu with its diagonal in logs.
    The prior involves only the variances, which are inverse gamma, so the ELBO is still exact.
    """

    def __init__(self, places: Ints, counts: Counts, prior: Prior, units: Floats) -> None:
        own, self._lower = np.diag(places), np.tril_indices(len(places), -1)
        self.places, self._size = places, len(places)
        self.count, self._residuals = counts.evidence[own].mean(), counts.residuals[own[0]]
        self.power, self.rate = prior.power[own], prior.rate[own]
        self.units = np.r_[np.ones(1 + self._size), np.sqrt(units[own])[self._lower[0]]]

    def _join(self, nu: float, typical: Floats) -> Floats:
        root = np.linalg.cholesky(typical)
        return np.r_[math.log(nu - self._size - 1), np.log(np.diag(root)), root[self._lower]]

    def split(self, part: Floats) -> InverseWishart:
        root, nu = np.diag(np.exp(part[1 : 1 + self._size])), self._size + 1 + np.exp(part[0])
        root[self._lower] = part[1 + self._size :]
        return InverseWishart(np.array(nu), nu * (root @ root.T))

    def mean_variances(self, factor: InverseWishart) -> Floats:
        return np.diag(factor.scale) / (factor.nu - self._size - 1)

    def around(self, parameters: Floats) -> Floats:
        return self._join(self.count + self._size + 2, parameters[self.places])

    def _log_density(self, factor: InverseWishart, log_volume: Floats, trace: Floats) -> Floats:
        constant = factor.nu * log_determinant(factor.scale / 2) / 2
        constant -= multigammaln(factor.nu / 2, self._size)
        return constant - ((factor.nu + self._size + 1) * log_volume + trace) / 2

    def read(self, part: Floats, parameters: Floats) -> tuple[float, float]:
        """The height and the excess."""
        factor, size = self.split(part), self._size
        if not np.isfinite(factor.scale).all():
            return math.nan, math.nan
        parameters[self.places], excess = factor.scale / factor.nu, factor.log_excess
        logs = np.log(np.diag(factor.scale) / 2) - digamma((factor.nu - size + 1) / 2)
        height = self.power @ logs - self.rate @ self.mean_variances(factor)
        log_volume = 2 * part[1 : 1 + size].sum() + excess
        height -= self._log_density(factor, log_volume, factor.nu * size)
        return float(height), float(self._residuals * excess)

    def n_coordinates(self, wanted: Ints) -> int:
        return self._size * (self._size + 1) // 2 * bool(np.isin(self.places, wanted).any())

    def nodes(self, part: Floats, wanted: Ints, white: Floats) -> tuple[Ints, Floats]:
        """As for `Variances`, by Bartlett's decomposition of the precision."""
        factor, rows = self.split(part), np.arange(self._size)
        lower = np.zeros((len(white), self._size, self._size))
        lower[:, rows, rows] = np.sqrt(chdtri(factor.nu - rows, ndtr(white[:, rows])))
        lower[:, *self._lower] = white[:, self._size :]
        roots = np.linalg.cholesky(factor.scale) @ np.linalg.inv(lower).mT
        return self.places.ravel(), (roots @ roots.mT).reshape(len(white), -1).T

    def _best_nu(self, variances: Floats) -> float:
        """Where the ELBO is flat in nu, given V. The Hurwitz zeta(2, x) is the trigamma."""
        size, power, load = self._size, self.power.sum(), self.rate @ variances

        def slope(log_room: float) -> float:
            nu = size + 1 + math.exp(log_room)
            halves = zeta(2, (nu - np.arange(size)) / 2) / 2
            value = (nu + size + 1 - self.count) * (size / nu - halves.sum()) / 2
            value += power * (1 / nu - halves[-1]) + (size + 1) * load * math.exp(-2 * log_room)
            return float(value * nu * nu)

        high = math.log(self.count + size + 2 * abs(power) + 8 * load + 10)
        if not slope(-30.0) > 0 > slope(high + 2):
            raise np.linalg.LinAlgError
        return size + 1 + math.exp(brentq(slope, -30.0, high + 2, xtol=1e-10))

    def fitted(self, belief: Belief, scatter: Floats) -> Floats:
        """The best nu, and then steps that each maximise a bound which touches the ELBO.

        The bound on power log V_ii is its tangent in V if the power is negative, and in V^-1 if
        not. What is left, -(a log |V| + tr(W V^-1) + tr(D V)) / 2, is solved by one eigenproblem.
        """
        typical, size = belief.parameters[self.places], self._size
        nu = self._best_nu(np.diag(typical))
        for _ in range(_COVARIANCE_STEPS):
            variances = np.diag(typical)
            rates = self.rate * nu / (nu - size - 1) - np.minimum(self.power, 0) / variances
            squares = (typical * (2 * np.maximum(self.power, 0) / variances)) @ typical
            unit = np.sqrt(4 * np.outer(rates, rates))
            sizes, axes = np.linalg.eigh((scatter[self.places] + squares) * unit)
            sizes = variance_modes(self.count - size - 1, np.maximum(sizes, 0), 1.0)
            typical = (axes * sizes) @ axes.T / unit
        return self._join(nu, typical)

    def draw(self, part: Floats, out: Floats, rng: Generator) -> Floats:
        factor = self.split(part)
        drawn = factor.draw(factor, len(out), rng)[0]
        out[:, self.places] = drawn = (drawn + drawn.mT) / 2
        trace = (factor.scale * inverse(drawn)).sum(axis=(1, 2))
        return self._log_density(factor, log_determinant(drawn), trace)
