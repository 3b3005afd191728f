"""What ICA is, with or without noise: its variables, priors, likelihood and symmetry."""

import contextlib
import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm

from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import GIG
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._blocks.transforms.entrywise import SoftVariance
from pplatent._blocks.transforms.linear import Relative
from pplatent._data.table import COMPONENT, FEATURE, OBS
from pplatent._families.ica.alignment import SignedPermutations
from pplatent._families.ica.shapes import SHAPES, Shape
from pplatent._model.capabilities import Degenerate
from pplatent._model.family import OBSERVED, Draws, GraphReading
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import SIGN, Alignment, Symmetric, Symmetry
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

SOURCES = "sources"
MOST_COLUMNS = 1000
# The least share of the columns' variance that scales the noise's prior.
LEAST_RESIDUAL = 1e-8
START = "start"
# Of the priors of an intercept and of a column's noise, in the column's standard deviations.
_SPREAD = 2.0
_LEAST_SIZE = 1e-5
# A column's noise is cut off at this share of the columns' noise, or where its posterior stays
# clear of rounding error.
_CUT_OFF, _ROUNDING = 1e-6, 5e-11
_NOISE_SHAPE, _NOISE_SHARE = 1.0, 0.25


class ICADefinition(MarginalFamily, Symmetric, Degenerate):
    """The option `source` fixes the sources' shapes. The constant `start` holds the parameters of a
    first separation, about which the coordinates lie.
    """

    latent_name = SOURCES
    latent_dims = (OBS, COMPONENT)
    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {"unmixing": (COMPONENT, FEATURE)}
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = {START: ("parameter",)}
    distribution: ClassVar[Any]

    @property
    def count(self) -> int:
        return int(self.options["n_components"])

    @property
    def size(self) -> int:
        return len(self.table.columns)

    @property
    def names(self) -> list[str]:
        return list(self.options["source"])

    @property
    def shapes(self) -> list[Shape]:
        return [SHAPES[name] for name in self.names]

    @property
    @abstractmethod
    def noise_shape(self) -> tuple[int, ...] | None: ...

    @cached_property
    def unit(self) -> Floats:
        """The scale of each column. One noise variance for all needs one scale for all."""
        sd = self.table.summary.sd
        return np.full_like(sd, sd.max()) if self.noise_shape == () else sd

    @cached_property
    def _noise_unit(self) -> Floats:
        """The square of `unit`, for each noise variance."""
        return self.unit[: 0 if self.noise_shape is None else math.prod(self.noise_shape)] ** 2

    def split(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of the intercept (..., D), mixing matrix (..., D, K) and noise (..., 0, 1 or D)."""
        intercept, mixing, noise = np.split(
            parameters, [self.size, self.size * (self.count + 1)], -1
        )
        return intercept, mixing.reshape(*intercept.shape, self.count), noise

    @property
    def start(self) -> Floats:
        return self.constants[START]

    @cached_property
    def _reach(self) -> Floats:
        """Like `unit`, but from the start, since new rows may be too few to have a spread."""
        reach = np.linalg.norm(self.split(self.start)[1], axis=1)
        return np.full_like(reach, reach.max()) if self.noise_shape == () else reach

    def with_options(self, names: list[str], start: Floats) -> Self:
        return type(self)(self.table, self.options | {"source": names}, None, {START: start.copy()})

    @abstractmethod
    def linear_sources(self, parameters: Floats) -> Floats:
        """Estimates (N, K) that are linear in each row, and so no less Gaussian than the truth."""

    @abstractmethod
    def explained(self, mixing: Floats) -> Floats:
        """The standardised variance that each source explains."""

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        op = observed.owner.op
        if type(op) is not cls.distribution.rv_type:
            return None
        intercept, mixing, given, *rest = bridge.distribution_parameters(observed)
        row_weights, latent = bridge.constant_value(given), rest[1:]
        if row_weights is None or intercept.ndim != 1:
            return None
        if latent and getattr(latent[0].owner and latent[0].owner.op, "name", "") != SOURCES:
            return None
        names = op.options["source"]
        options = {"n_components": len(names), "explicit_latents": bool(latent), "source": names}
        inputs = dict(zip(("intercept", "mixing", "noise_variance"), (intercept, mixing, *rest)))
        reading = GraphReading.of(inputs, options, row_weights, len(data), *latent)
        return replace(reading, constants=op.options.get("constants", {}))

    def check(self) -> None:
        if self.count > self.size:
            raise ValueError(
                f"`n_components` must be at most the number of columns, {self.size}, not "
                f"{self.count}."
            )
        if self.size > MOST_COLUMNS:
            raise ValueError(
                f"ICA takes at most {MOST_COLUMNS:,} columns, and the data has {self.size:,}. Rows "
                "are observations, so the table may need transposing; or reduce it with `pca`."
            )
        purpose = f"ICA with n_components={self.count}"
        self.table.check_fittable(self.count + 2, purpose, allow_constant=self.noise_shape == ())

    def _observe(self, parameters: dict[str, Tensor], data: Tensor, **more: Any) -> None:
        arguments, riding = parameters | more | self._observed(data), {"constants": self.constants}
        self.distribution(OBSERVED, **arguments, source=self.names, options=riding)

    @cached_property
    def _basis(self) -> Floats:
        """Directions (D, D) of about one standard error: the start's sources, then the rest."""
        _, mixing, noise = self.split(self.start)
        basis = mixing
        if len(noise):
            sd = np.sqrt(noise)[:, None]
            axes, sizes, turn = np.linalg.svd(mixing / sd)
            axes[:, : self.count] = axes[:, : self.count] * np.hypot(sizes, 1) @ turn
            basis = sd * axes
        return basis / math.sqrt(self.table.total_weight + 16)

    @cached_property
    def _noise_share(self) -> float:
        """The start's noise over the columns' variance, pooled."""
        shares = self.split(self.start)[2] / self._noise_unit
        return float(max(shares.sum() / max(len(shares), 1), LEAST_RESIDUAL))

    @property
    def _noise_scale(self) -> Floats:
        return _NOISE_SHARE * self._noise_share * self._noise_unit

    @cached_property
    def _soft(self) -> Floats:
        ratio = self.split(self.start)[2] / self._noise_scale
        step = 2 * np.maximum(ratio, 1) / math.sqrt(self.table.total_weight + 16)
        return np.array([self._noise_scale, step, ratio + np.log(-np.expm1(-ratio))])

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        intercept, mixing, _ = self.split(self.start)
        vector, matrix, basis = intercept.shape, mixing.shape, self._basis
        parameters = {
            "intercept": Parameter((FEATURE,), vector, pm.Normal, Relative(basis, intercept)),
            "mixing": Parameter(
                (FEATURE, COMPONENT),
                matrix,
                pm.Normal,
                Relative(basis, mixing, joint=self._is_tall),
                None,
                MatrixT if self._is_tall else None,
            ),
        }
        if (shape := self.noise_shape) is not None:
            soft, dims = self._soft.reshape(3, *shape), (FEATURE,) * len(shape)
            transform, kind = SoftVariance(soft[:2], soft[2]), ReciprocalWald if shape else None
            parameters["noise_variance"] = Parameter(
                dims, shape, pm.InverseGamma, transform, default=kind
            )
        return parameters

    @property
    def _is_tall(self) -> bool:
        return self.count < self.size

    @cached_property
    def default_prior(self) -> Hyperparameters:
        unit, summary = self.unit, self.table.summary
        prior = {
            "intercept": {"mu": summary.mean, "sigma": _SPREAD * unit},
            "mixing": self._default_mixing_prior(),
        }
        if self.noise_shape == ():
            beta = self._noise_scale.reshape(())
            prior["noise_variance"] = {"alpha": np.array(_NOISE_SHAPE), "beta": beta}
        elif self.noise_shape:  # one column may have far less noise than the others
            cut_off = np.maximum(_CUT_OFF * self._noise_share, _ROUNDING * summary.weight)
            prior["noise_variance"] = {"sigma": _SPREAD * unit, "beta": cut_off * unit**2}
        return prior

    def _default_mixing_prior(self) -> dict[str, Floats]:
        """Independent normals would stretch each source as D rows could; a matrix t weighs K.

        Its scale is that at which it neither stretches nor shrinks the start's least direction.
        """
        sigma = np.repeat(self.unit[:, None], self.count, axis=1)
        if not self._is_tall:
            return {"mu": np.zeros_like(sigma), "sigma": sigma}
        least = max(np.linalg.svdvals(self.split(self.start)[1] / sigma)[-1], _LEAST_SIZE)
        scale = least * math.sqrt(self.count / self.size)
        return {"nu": np.array(float(self.count)), "sigma": scale * sigma}

    @property
    def symmetry(self) -> SignedPermutations:
        kinds = np.unique(self.names, return_inverse=True)[1]
        return SignedPermutations(kinds, self.unit, self.explained)

    def prior_respects(self, symmetry: Symmetry) -> bool:
        mean, sigma = self.prior["mixing"].get("mu", 0), self.prior["mixing"]["sigma"]
        first_alike = [self.names.index(name) for name in self.names]
        return not np.any(mean) and (
            symmetry.extent == SIGN or (sigma == sigma[:, first_alike]).all()
        )

    @property
    def noise_prior(self) -> GIG:
        """As vectors, which are empty if there is no noise."""
        if self.noise_shape is None:
            return GIG(*np.zeros((4, 0)))
        own = GIG.of(self.parameters["noise_variance"], self.prior["noise_variance"])
        return GIG(*map(np.ravel, own))

    def unmixing(self, mixing: Floats, noise: Floats | None) -> Floats:
        """Generalised least squares, (..., K, D)."""
        sd = self._reach if noise is None or not self.noise_shape else np.sqrt(noise)
        scaled = mixing / sd[..., None]
        if self.count == self.size:
            with contextlib.suppress(np.linalg.LinAlgError):  # a singular one needs the general way
                inverse: Floats = np.linalg.inv(scaled) / sd[..., None, :]
                return inverse
        return np.linalg.pinv(scaled) / sd[..., None, :]

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        return {"unmixing": self.unmixing(draws["mixing"], draws.get("noise_variance"))}
