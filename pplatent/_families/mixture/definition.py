"""What a Gaussian mixture is: its variables, priors, likelihood and symmetry."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pplatent._arguments import within_memory
from pplatent._bridge import pymc as bridge
from pplatent._bridge.pymc import Tensor
from pplatent._families.conjugate import ConjugateFamily
from pplatent._families.family import OBSERVED, GraphReading, Hyperparameters, Parameter, Symmetry
from pplatent._families.hierarchical import HierarchicalInverseGamma, HierarchicalInverseWishart
from pplatent._families.inverse_wishart import InverseWishart
from pplatent._families.mixture.defaults import default_hyperparameters
from pplatent._families.mixture.distribution import (
    GaussianMixture,
    GaussianMixtureRV,
    LabelledGaussian,
    LabelledGaussianRV,
)
from pplatent._families.mixture.labels import LABELS, Permutations
from pplatent._families.mixture.shape import COVARIANCE_DIMS, Shape
from pplatent._families.mixture.within import within_variance
from pplatent._families.transforms import LogCholesky, LogVariance, Standardised
from pplatent._numerics.arrays import Floats, Ints
from pplatent._tables.table import COMPONENT, FEATURE, OBS
from pplatent._tables.tiles import TILE

_ROWS_IN_USE = 2


class MixtureDefinition(ConjugateFamily):
    name = "gaussian_mixture"
    latent_name = LABELS
    latent_dims = (OBS,)

    @cached_property
    def shape(self) -> Shape:
        size = len(self.table.columns)
        return Shape(self.options["n_components"], size, self.options["covariance_type"])

    @property
    def has_one_scale(self) -> bool:
        return self.shape.covariance_type == "spherical"

    @cached_property
    def _unit(self) -> Floats:
        sd = self.table.summary.sd
        return np.full_like(sd, sd.max()) if self.has_one_scale else sd

    @cached_property
    def _within(self) -> Floats:
        return within_variance(self.table, self.shape.n_components)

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

    def check(self) -> None:
        shape = self.shape
        count, size = shape.n_components, shape.n_features
        self.table.check_fittable(max(count, 2), f"a mixture with n_components={count}")
        within_memory(
            f"The workspace for {count} components of {size} columns",
            count * size * (TILE + (100 * size if shape.dense else 100)),
            'Use fewer columns, or covariance_type="diag".',
        )
        self._check_explicit_weights()

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        weights, means, covariances = parameters.values()
        arguments = self._observed(data) | {"covariance_type": self.shape.covariance_type}
        if self.has_explicit_latents:
            labels = pm.Categorical(LABELS, weights, shape=len(self.table.values), dims=OBS)
            LabelledGaussian(OBSERVED, labels, means, covariances, **arguments)
        else:
            GaussianMixture(OBSERVED, weights, means, covariances, **arguments)

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        return super().coords | ({FEATURE + "_": self.table.columns} if self.shape.dense else {})

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        shape, unit = self.shape, self._unit
        count, means = shape.n_components, (shape.n_components, shape.n_features)
        variance_unit = unit[0] if shape.covariance_type == "spherical" else unit
        return {
            "weights": Parameter(
                (COMPONENT,),
                (count,),
                (count - 1,),
                pm.Dirichlet,
                pm.distributions.transforms.simplex,
            ),
            "means": Parameter(
                (COMPONENT, FEATURE),
                means,
                means,
                pm.Normal,
                Standardised(unit, self.table.summary.mean, joint=True),
                default=pm.MvNormal if shape.dense else None,
            ),
            "covariances": Parameter(
                COVARIANCE_DIMS[shape.covariance_type],
                shape.covariances,
                shape.free_covariances,
                InverseWishart if shape.dense else pm.InverseGamma,
                (LogCholesky if shape.dense else LogVariance)(variance_unit, joint=True),
                default=HierarchicalInverseWishart if shape.dense else HierarchicalInverseGamma,
            ),
        }

    @cached_property
    def default_prior(self) -> Hyperparameters:
        return default_hyperparameters(self.shape, self.table, self._within)

    @property
    def is_sparse(self) -> bool:
        return "weights" in self.given_prior and bool((self.prior["weights"]["a"] < 0.5).all())

    @property
    def symmetry(self) -> Permutations:
        return Permutations(self.shape, self._least_weight if self.is_sparse else 0.0)

    def prior_respects(self, symmetry: Symmetry) -> bool:
        return all(
            (value == value[0]).all()
            for name, parameter in self.parameters.items()
            if COMPONENT in parameter.dims
            for value in self.prior[name].values()
            if value.ndim
        )

    @property
    def _least_weight(self) -> float:
        return _ROWS_IN_USE / self.table.total_weight

    def effective_sizes(self, parameters: Floats) -> Ints:
        return np.count_nonzero(self.shape.split(parameters)[0] >= self._least_weight, axis=-1)
