"""The mean-field factors of Gaussian components.

E log N(x | mean, Sigma) is log N(x | E mean, (E Sigma^-1)^-1) less a penalty for uncertainty that
is the same for every row. So EM's pass serves, with that penalty taken off each component's weight.
"""

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.hyperprior import Hyperprior
from pplatent._blocks.priors.kinds import InverseWisharts
from pplatent._families.mixture.emissions.dense import DenseGaussians
from pplatent._families.mixture.emissions.diagonal import DiagonalGaussians
from pplatent._families.mixture.factors import Factors, Named
from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Gaussian, InverseWishart, inverse


class GaussianFactors(Factors):
    """q holds the means and their `spread`, `nu`, and as the covariances scale / nu.

    `sums` are the views counts (K), masses (K) and absent (K, D), as `GaussianUpdates` has them.
    Given a `blur` (K, 1 + D), the means' penalty goes there, to be added to each row's distance.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        shape: Shape,
        priors: tuple[Gaussian, InverseWisharts],
        gaussians: DenseGaussians | DiagonalGaussians,
        sums: tuple[Floats, ...],
        units: tuple[Floats, float],
        blur: Floats | None,
    ) -> None:
        self._shape, self._gaussians, self._sums, self._blur = shape, gaussians, sums, blur
        self._names = *names, f"{names[0]}_spread", f"{names[1]}_nu"
        means, (nu, scale, hierarchy) = priors
        precision, learned = np.zeros(scale.shape), scale.copy()
        self._hyperprior = Hyperprior.of(hierarchy, precision, learned)
        each = 0 if shape.dense else slice(None)
        self._precision, self._scale = precision[:, each], learned[:, each]
        self._prior = means, InverseWishart(nu[:, each], scale[:, each])
        (unit, n_rows), vectors = units, (shape.n_components, shape.n_features)
        squares = np.outer(unit, unit) if shape.dense else unit**2
        self.units = self._named(
            np.broadcast_to(unit, vectors),
            np.broadcast_to(squares[..., : shape.blocks[-1]], shape.blocks),
            np.broadcast_to(squares, vectors + vectors[1:] * shape.dense),
            np.full(self._prior[1].nu.shape, n_rows * len(unit)),
        )
        self.description = (
            f"a Gaussian for each of the {names[0]}, an inverse Wishart or inverse gamma for each "
            f"of the {names[1]}"
        )

    def _named(self, *parts: Floats) -> Named:
        return dict(zip(self._names, parts, strict=True))

    def split(self, q: Named) -> tuple[Gaussian, InverseWishart]:
        means, blocks, spread, nu = (q[name] for name in self._names)
        matrices = blocks if self._shape.dense else blocks[..., None, None]
        return Gaussian(means, spread), InverseWishart(nu, nu[..., None, None] * matrices)

    def centre(self, q: Named) -> Named:
        means, covariances = self._names[:2]
        return {means: q[means], covariances: q[covariances].reshape(self._shape.covariances)}

    def divergence(self, q: Named) -> float:
        means, covariances = self.split(q)
        if covariances.nu.min() <= covariances.scale.shape[-1] - 1:
            return np.nan
        value = means.divergence(self._prior[0]) + covariances.divergence(self._prior[1])
        return value - self._weigh(covariances.mean_precision)

    def _weigh(self, precision: Floats) -> float:
        """The hyperprior's term. At E Sigma^-1 it is the ELBO's, with the best factor for X."""
        self._precision[:] = precision
        return self._hyperprior.weigh()

    def prepare(self, q: Named, log_weights: Floats) -> None:
        (means, covariances), gaussians = self.split(q), self._gaussians
        traces = gaussians.precision * means.covariance
        if self._blur is not None:
            self._blur[:, 0] = traces.reshape(len(traces), -1).sum(axis=1)
            self._blur[:, 1:] = 0 if self._shape.dense else traces
            traces = np.zeros_like(traces)
        if isinstance(gaussians, DenseGaussians):
            log_weights -= (covariances.log_excess + traces.sum(axis=(1, 2))) / 2
        else:  # a missing cell drops out, and its penalty with it
            gaussians.log_sd[:] += (covariances.log_excess + traces) / 2

    def update(self, q: Named) -> Named:
        """The means given the old covariances, then the covariances given the new means."""
        (means, covariances), ((old, _), current) = self._prior, self.split(q)
        (counts, masses, absent), gaussians = self._sums, self._gaussians
        precision, sums, prior_precision = gaussians.precision, gaussians.sums, means.precision
        self._weigh(current.mean_precision)
        self._hyperprior.expect()
        if isinstance(gaussians, DenseGaussians):
            seen, linear_term = masses[:, None, None], np.matvec(prior_precision, means.mean - old)
            spread = inverse(seen * precision + prior_precision)
            shift = np.matvec(spread, np.matvec(precision, sums) + linear_term)
            cross = shift[..., None] * (masses[:, None] * shift / 2 - sums)[:, None]
            scatter = gaussians.scatter + cross + cross.mT + seen * spread
            pooled = len(covariances.nu) < len(counts)
            nu = covariances.nu + (counts.sum() if pooled else counts)
            scale = self._scale + (scatter.sum(axis=0) if pooled else scatter)
            blocks = (np.tril(scale) + np.tril(scale, -1).mT) / nu[:, None, None]
        else:
            seen = np.maximum(masses[:, None] - absent, 0)
            spread = 1 / (seen * precision + prior_precision)
            shift = spread * (precision * sums + prior_precision * (means.mean - old))
            scatter = gaussians.scatter + shift * (seen * shift - 2 * sums) + seen * spread
            by_variance = (*covariances.nu.shape, -1)
            cells = np.maximum(counts[:, None] - gaussians.absent, 0)
            nu = covariances.nu + cells.reshape(by_variance).sum(axis=-1)
            blocks = (self._scale[..., 0, 0] + scatter.reshape(by_variance).sum(axis=-1)) / nu
        return self._named(old + shift, blocks, spread, nu)

    def around(self, values: Named, counts: Floats) -> Named:
        shape, means = self._shape, values[self._names[0]]
        blocks = values[self._names[1]].reshape(shape.blocks)
        by_component = counts.reshape(-1, *[1] * (blocks.ndim - 1))
        diagonal = blocks if shape.dense else shape.variances(blocks)
        nu = self._prior[1].nu + counts.mean()
        return self._named(means, blocks, diagonal / (by_component + 1), nu)

    def draw(self, q: Named, size: int, rng: Generator) -> tuple[Named, Floats]:
        locations, scales = self.split(q)
        means, first = locations.draw(self._prior[0], size, rng)
        matrices, second = scales.draw(self._prior[1], size, rng)
        learned = [self._weigh(precision) for precision in inverse(matrices)]
        values = means, matrices.reshape(size, *self._shape.covariances)
        return dict(zip(self._names[:2], values, strict=True)), first + second + learned
