"""What a Gaussian mixture is: one emission, and a likelihood that is a public distribution."""

from functools import cached_property

import numpy as np
import pymc as pm

from pplatent._data.table import OBS
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.distribution import (
    GaussianMixture,
    GaussianMixtureRV,
    LabelledGaussian,
    LabelledGaussianRV,
)
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.labels import LABELS
from pplatent._families.mixture.shape import COVARIANCE_DIMS, Shape
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class GaussianDefinition(MixtureBase):
    name = "gaussian_mixture"

    @cached_property
    def emissions(self) -> list[GaussianEmission]:
        return [GaussianEmission(self.table, np.arange(len(self.table.columns)), self.options)]

    @property
    def gaussians(self) -> GaussianEmission:
        return self.emissions[0]

    @property
    def shape(self) -> Shape:
        return self.gaussians.shape

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        op, latent = observed.owner.op, None
        if not isinstance(op, GaussianMixtureRV | LabelledGaussianRV):
            return None
        weights, means, covariances, given = bridge.distribution_parameters(observed)
        if isinstance(op, LabelledGaussianRV):
            latent = weights
            if not (bridge.is_random(latent) and isinstance(latent.owner.op, pm.Categorical)):
                return None
            weights = bridge.without_leading_axes(bridge.distribution_parameters(latent)[0])
        row_weights = bridge.constant_value(given)
        if row_weights is None or (weights.ndim, means.ndim) != (1, 2):
            return None
        if covariances.ndim != len(COVARIANCE_DIMS[op.covariance_type]):
            return None
        return GraphReading.of(
            {"weights": weights, "means": means, "covariances": covariances},
            {
                "n_components": bridge.shape_of(weights)[0],
                "covariance_type": op.covariance_type,
                "explicit_latents": latent is not None,
            },
            row_weights,
            len(data),
            latent,
        )

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        weights, means, covariances = parameters.values()
        arguments = self._observed(data) | {"covariance_type": self.shape.covariance_type}
        if self.has_explicit_latents:
            labels = pm.Categorical(LABELS, weights, shape=len(self.table.values), dims=OBS)
            LabelledGaussian(OBSERVED, labels, means, covariances, **arguments)
        else:
            GaussianMixture(OBSERVED, weights, means, covariances, **arguments)
