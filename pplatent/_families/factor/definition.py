"""What probabilistic PCA and factor analysis are: variables, priors, likelihood and symmetry."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from pplatent._arguments import within_memory
from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._blocks.transforms.entrywise import LogVariance, Standardised
from pplatent._data.table import COMPONENT, FEATURE
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.common import DEFAULT_ROTATIONS, SCORES, Exploratory
from pplatent._families.factor.prior import default_hyperparameters
from pplatent._families.factor.residual import without_gaps_in_residual
from pplatent._families.factor.rows import Rows
from pplatent._model.capabilities import Sparse
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._model.rotations import signal_ratios
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

_RIDING_ALONG = "rotation", "kaiser", "sparse", "from_matrix"


class FactorDefinition(Exploratory, Sparse):
    distribution: ClassVar[Any]

    @property
    def width(self) -> int:
        """How many noise variances there are."""
        return 1 if self.isotropic else len(self.table.columns)

    @cached_property
    def unit(self) -> Floats:  # type: ignore[override]
        sd = self.table.summary.sd
        return np.full_like(sd, sd.max()) if self.isotropic else sd

    @cached_property
    def _rows(self) -> Rows:
        return Rows.shortened(self.table, self.table.summary.mean, self.unit)

    @cached_property
    def axes(self) -> Axes:
        return Axes.of(self._rows, self.count)

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        op = observed.owner.op
        if type(op) is not cls.distribution.rv_type:
            return None
        intercept, loadings, noise, given, *latent = bridge.distribution_parameters(observed)
        row_weights = bridge.constant_value(given)
        ranks = intercept.ndim, loadings.ndim, noise.ndim
        if row_weights is None or ranks != (1, 2, 0 if cls.isotropic else 1):
            return None
        if latent and not bridge.is_standard_normal(latent[0]):
            return None
        options: dict[str, Any] = {
            "n_components": bridge.shape_of(loadings)[1],
            "explicit_latents": bool(latent),
        }
        options |= {
            "rotation": DEFAULT_ROTATIONS[cls.isotropic],
            "kaiser": not cls.isotropic,
        }
        inputs = {"intercept": intercept, "loadings": loadings, "noise_variance": noise}
        return GraphReading.of(inputs, options | op.options, row_weights, len(data), *latent)

    def check(self) -> None:
        size, count = len(self.table.columns), self.count
        self._check_count()
        purpose = f"a model with n_components={count}"
        self.table.check_fittable(count + 2, purpose, allow_constant=self.isotropic)
        gaps = bool(self.table.gaps_by_row.any())
        within_memory(
            f"The workspace for {count} factors of {size:,} columns",
            size * count * (100 + 10 * count * gaps),
            "Lower `n_components`.",
        )
        self._check_explicit_weights()

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        scores, shape = None, (len(self.table.values), self.count)
        if self.has_explicit_latents:
            scores = pm.Normal(SCORES, shape=shape, dims=self.latent_dims)
        riding = {name: self.options[name] for name in _RIDING_ALONG if name in self.options}
        arguments = parameters | self._observed(data)
        self.distribution(OBSERVED, **arguments, _scores=scores, options=riding)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        unit, mean = self.unit, self.table.summary.mean
        vector, matrix = unit.shape, (len(unit), self.count)
        noise_dims, noise = ((), ()) if self.isotropic else ((FEATURE,), vector)
        scaled = Standardised(unit[:, None], joint=True)
        logged = LogVariance(unit[0] if self.isotropic else unit)
        return {
            "intercept": Parameter((FEATURE,), vector, pm.Normal, Standardised(unit, mean)),
            "loadings": Parameter(
                (FEATURE, COMPONENT),
                matrix,
                pm.Normal,
                scaled,
                default=MatrixT,
                polar_mode=not self.is_sparse,
            ),
            "noise_variance": Parameter(
                noise_dims, noise, pm.InverseGamma, logged, default=ReciprocalWald
            ),
        }

    @property
    def n_parameters(self) -> int:
        return self.layout.size - self.count * (self.count - 1) // 2

    @cached_property
    def default_prior(self) -> Hyperparameters:
        axes = without_gaps_in_residual(self._rows, self.axes)
        return default_hyperparameters(self._rows, axes, self.isotropic, self.is_sparse)

    @property
    def has_one_scale(self) -> bool:
        return self.isotropic

    @property
    def is_sparse(self) -> bool:
        return bool(self.options.get("sparse"))

    def effective_sizes(self, parameters: Floats) -> Ints:
        _, loadings, noise = self.layout.split(parameters).values()
        return np.count_nonzero(signal_ratios(loadings, noise) >= self.noise_level, axis=-1)
