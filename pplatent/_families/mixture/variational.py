"""Variational Bayes for the Gaussian mixture.

E log N(x | mean, Sigma) is log N(x | E mean, (E Sigma^-1)^-1) less a penalty for uncertainty that
is the same for every row. So EM's pass serves, with that penalty taken off each component's weight.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.hyperprior import Hyperprior
from pplatent._families.mixture.definition import GaussianDefinition
from pplatent._families.mixture.emissions.dense import DenseGaussians
from pplatent._families.mixture.passes import Mixture
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import Dirichlet, Gaussian, InverseWishart, inverse
from pplatent._numerics.layout import Layout

type Factors = tuple[Dirichlet, Gaussian, InverseWishart]


class MixtureApproximation(Approximation[GaussianDefinition]):
    """q holds the Dirichlet's `a`, the `means` and their `spread`, `nu`, and `blocks` = scale / nu.

    Its first entries thus follow the parameters' layout.
    """

    factors = (
        "Dirichlet weights, a Gaussian for each mean, an inverse Wishart or inverse gamma for each "
        "covariance, and each row's label together with its missing cells"
    )

    def __init__(self, family: GaussianDefinition, mixture: Mixture) -> None:
        super().__init__(family)
        self.mixture, self._unit, self._shape = (
            mixture,
            family.gaussians.unit,
            (shape := family.shape),
        )
        means, (nu, scale, hierarchy) = family.gaussians.priors(family.prior)
        precision, learned = np.zeros(scale.shape), scale.copy()
        self._hyperprior, each = (
            Hyperprior.of(hierarchy, precision, learned),
            0 if shape.dense else slice(None),
        )
        self._precision, self._scale = precision[:, each], learned[:, each]
        covariances = InverseWishart(nu[:, each], scale[:, each])
        self._prior = Dirichlet(family.prior["weights"]["a"]), means, covariances
        vectors = shape.n_components, shape.n_features
        self._layout = Layout(
            {
                "a": vectors[:1],
                "means": vectors,
                "blocks": shape.blocks,
                "spread": vectors + vectors[1:] * shape.dense,
                "nu": covariances.nu.shape,
            }
        )

    @property
    def units(self) -> Floats:
        unit, rows = self._unit, self.family.table.total_weight
        squares = np.outer(unit, unit) if self._shape.dense else unit**2
        blocks = squares[..., : self._shape.blocks[-1]]
        return self._join(np.array(rows), unit, blocks, squares, rows * np.array(len(unit)))

    def _join(self, *parts: Floats) -> Floats:
        return self._layout.join(dict(zip(self._layout.shapes, parts, strict=True)))

    def split(self, q: Floats) -> Factors:
        a, means, blocks, spread, nu = self._layout.split(q).values()
        matrices = blocks if self._shape.dense else blocks[..., None, None]
        covariances = InverseWishart(nu, nu[..., None, None] * matrices)
        return Dirichlet(a), Gaussian(means, spread), covariances

    def divergence(self, q: Floats) -> float:
        weights, means, covariances = self.split(q)
        if weights.a.min() <= 0 or covariances.nu.min() <= covariances.scale.shape[-1] - 1:
            return np.nan
        prior = self._prior
        value = weights.divergence(prior[0]) + means.divergence(prior[1])
        return value + covariances.divergence(prior[2]) - self._weigh(covariances.mean_precision)

    def _weigh(self, precision: Floats) -> float:
        """The hyperprior's term. At E Sigma^-1 it is the ELBO's, with the best factor for X."""
        self._precision[:] = precision
        return self._hyperprior.weigh()

    def centre(self, q: Floats) -> Floats:
        parameters, count = q[: self._shape.size].copy(), self._shape.n_components
        parameters[:count] /= parameters[:count].sum()
        return parameters

    def expect(self, q: Floats) -> float:
        (weights, means, covariances), mixture = self.split(q), self.mixture
        mixture.parameters[:] = self.centre(q)
        if not mixture.refresh():
            return -np.inf
        mixture.log_weights[:], gaussians = weights.mean_log, mixture.emission
        traces = gaussians.precision * means.covariance
        if isinstance(gaussians, DenseGaussians):
            mixture.log_weights[:] -= (covariances.log_excess + traces.sum(axis=(1, 2))) / 2
        else:  # a missing cell drops out, and its penalty with it
            gaussians.log_sd[:] += (covariances.log_excess + traces) / 2
        return mixture.gather(0, len(mixture.tiles.values))

    def update(self, q: Floats) -> Floats:
        """The means given the old covariances, then the covariances given the new means."""
        (weights, means, covariances), (_, (old, _), current) = self._prior, self.split(q)
        counts, gaussians = self.mixture.counts, self.mixture.emission
        precision, sums, prior_precision = gaussians.precision, gaussians.sums, means.precision
        self._weigh(current.mean_precision)
        self._hyperprior.expect()
        if isinstance(gaussians, DenseGaussians):
            seen, linear_term = counts[:, None, None], np.matvec(prior_precision, means.mean - old)
            spread = inverse(seen * precision + prior_precision)
            shift = np.matvec(spread, np.matvec(precision, sums) + linear_term)
            cross = shift[..., None] * (counts[:, None] * shift / 2 - sums)[:, None]
            scatter = gaussians.scatter + cross + cross.mT + seen * spread
            pooled = len(covariances.nu) < len(counts)
            nu = covariances.nu + (counts.sum() if pooled else counts)
            scale = self._scale + (scatter.sum(axis=0) if pooled else scatter)
            blocks = (np.tril(scale) + np.tril(scale, -1).mT) / nu[:, None, None]
        else:
            seen = np.maximum(counts[:, None] - gaussians.absent, 0)
            spread = 1 / (seen * precision + prior_precision)
            shift = spread * (precision * sums + prior_precision * (means.mean - old))
            scatter = gaussians.scatter + shift * (seen * shift - 2 * sums) + seen * spread
            by_variance = (*covariances.nu.shape, -1)
            nu = covariances.nu + seen.reshape(by_variance).sum(axis=-1)
            blocks = (self._scale[..., 0, 0] + scatter.reshape(by_variance).sum(axis=-1)) / nu
        return self._join(weights.a + counts, old + shift, blocks, spread, nu)

    def around(self, parameters: Floats) -> Floats:
        shape, (weights, _, covariances) = self._shape, self._prior
        shares, means, blocks = shape.split(parameters)
        counts = shares * self.family.table.total_weight
        by_component = counts.reshape(-1, *[1] * (blocks.ndim - 1))
        diagonal = blocks if shape.dense else shape.variances(blocks)
        nu = covariances.nu + counts.mean()
        return self._join(weights.a + counts, means, blocks, diagonal / (by_component + 1), nu)

    def neighbours(self, q: Floats) -> Iterator[Floats]:
        """Under a sparse prior, q without each occupied component: steps drain one only slowly."""
        if not self.family.is_sparse:
            return
        prior = self._prior[0].a
        counts = self.split(q)[0].a - prior
        occupied = np.flatnonzero(counts > 0.5)
        for k in occupied if len(occupied) > 1 else ():
            without = q.copy()
            without[k] = prior[k]
            yield without

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        (weights, means, covariances), prior = self.split(q), self._prior
        drawn = [
            weights.draw(prior[0], size, rng),
            means.draw(prior[1], size, rng),
            covariances.draw(prior[2], size, rng),
        ]
        parameters = np.hstack([values.reshape(size, -1) for values, _ in drawn])
        learned = [self._weigh(precision) for precision in inverse(drawn[2][0])]
        return parameters, np.sum([ratios for _, ratios in drawn] + [learned], axis=0)
