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
from pplatent._data.table import COMPONENT, FEATURE, OBS
from pplatent._families.factor.axes import Axes
from pplatent._families.factor.prior import default_hyperparameters
from pplatent._families.factor.residual import without_gaps_in_residual
from pplatent._families.factor.rows import Rows
from pplatent._model.capabilities import Degenerate, Sparse
from pplatent._model.family import OBSERVED, Draws, GraphReading
from pplatent._model.marginal import MarginalFamily
from pplatent._model.rotations import Rotations, signal_ratios
from pplatent._model.symmetry import ROTATION, SIGN, Alignment, Symmetric, Symmetry
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

SCORES = "scores"
_DEFAULT_ROTATIONS = {True: "principal", False: "varimax"}  # by whether the noise is isotropic
_RIDING_ALONG = "rotation", "kaiser", "sparse"


class FactorDefinition(MarginalFamily, Symmetric, Sparse, Degenerate):
    latent_name = SCORES
    latent_dims = (OBS, COMPONENT)
    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "pattern": (FEATURE, COMPONENT),
        "factor_correlation": (COMPONENT, COMPONENT + "_"),
    }
    latent_axes = ("pattern",)
    isotropic: ClassVar[bool]
    distribution: ClassVar[Any]

    @property
    def count(self) -> int:
        return int(self.options["n_components"])

    @property
    def width(self) -> int:
        """How many noise variances there are."""
        return 1 if self.isotropic else len(self.table.columns)

    @cached_property
    def _unit(self) -> Floats:
        sd = self.table.summary.sd
        return np.full_like(sd, sd.max()) if self.isotropic else sd

    @cached_property
    def _rows(self) -> Rows:
        return Rows.shortened(self.table, self.table.summary.mean, self._unit)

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
            "rotation": _DEFAULT_ROTATIONS[cls.isotropic],
            "kaiser": not cls.isotropic,
        }
        inputs = {"intercept": intercept, "loadings": loadings, "noise_variance": noise}
        return GraphReading.of(inputs, options | op.options, row_weights, len(data), *latent)

    def check(self) -> None:
        size, count = len(self.table.columns), self.count
        if count >= size:
            raise ValueError(
                f"`n_components` must be below the number of columns, {size}, not {count}: the "
                "noise needs a direction of its own."
            )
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
        unit, mean = self._unit, self.table.summary.mean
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

    @property
    def learns_scales(self) -> bool:
        """Whether the loadings' prior is the matrix t, and not a normal."""
        return "nu" in self.prior["loadings"]

    @property
    def noise_level(self) -> float:
        """The largest ratio of signal to noise that noise alone would seem to give a factor."""
        return float((1 + np.sqrt(len(self._unit) / self.table.total_weight)) ** 2 - 1)

    @property
    def symmetry(self) -> Rotations:
        criterion = self.options["rotation"], self.options["kaiser"]
        floor = self.noise_level if self.is_sparse else 0.0
        return Rotations(self.count, self._unit, self.isotropic, *criterion, spare_below=floor)

    @property
    def default_rotation(self) -> str:
        return _DEFAULT_ROTATIONS[self.isotropic]

    def prior_respects(self, symmetry: Symmetry) -> bool:
        if self.learns_scales:
            return True
        mean, sigma = self.prior["loadings"]["mu"], self.prior["loadings"]["sigma"]
        signs_only = symmetry.extent == SIGN
        return not mean.any() and (signs_only or bool((sigma == sigma[:, :1]).all()))

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        if alignment and alignment.symmetry.extent == ROTATION:
            return self.symmetry.oblique(draws)
        return self.symmetry.oblique_beside(draws)

    def effective_sizes(self, parameters: Floats) -> Ints:
        _, loadings, noise = self.layout.split(parameters).values()
        return np.count_nonzero(signal_ratios(loadings, noise) >= self.noise_level, axis=-1)
