"""Factor analysis whose factors follow a stationary autoregression with unit noise."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from pplatent._bridge.numba import kernel
from pplatent._bridge.pymc import Tensor
from pplatent._bridge.structs import Struct
from pplatent._families.factor.coordinates import Coordinates as FactorCoordinates
from pplatent._families.family import Hyperparameters, Parameter
from pplatent._families.matrix_t import MatrixT, log_polar_volume
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.panels import STATE_DIMS
from pplatent._families.statespace.structure import REGRESSOR, STATE, Structure, Variable
from pplatent._families.transforms import Standardised
from pplatent._numerics import linalg, padded
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Maps, evaluate
from pplatent._numerics.layout import Layout
from pplatent._tables.table import FEATURE

_MOST_FOR_ORBITS = 200
_LEAST_SHOCK = 1e-10


class _Slice(Struct):
    """The factor model's slice across rotations, between its coordinates and the whole ones.

    Both begin with the intercept and loadings, and end with the transition, which turns with them.
    """

    factors: FactorCoordinates
    inner: Function
    whole: Floats
    slopes: Floats
    product: Floats

    @kernel
    def _widen(self, free: Floats) -> float:
        shared = self.factors.matrix.size + len(self.factors.unit)
        linalg.copy(free[len(free) - len(self.whole) + shared :], self.whole[shared:])
        return self.factors.constrain(free, self.whole[:shared])

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        return self._widen(free) + evaluate(self.inner, self.whole, out)

    @kernel
    def unconstrain(self, parameters: Floats, out: Floats) -> float:
        whole, basis, count = self.whole, self.factors.basis, len(self.product)
        shared, first = self.factors.matrix.size + len(self.factors.unit), len(out) - count * count
        evaluate(self.inner, parameters, whole)
        log_volume = self.factors.unconstrain(whole[:shared], out)
        linalg.copy(whole[shared:], out[len(out) - len(whole) + shared :])
        for i in range(count):
            for j in range(count):
                self.product[j, i] = padded.dot(out[first + i * count :], basis[j], count)
        for i in range(count):
            for j in range(count):
                out[first + i * count + j] = padded.dot(basis[i], self.product[j], count)
        return log_volume

    @kernel
    def density(self, free: Floats, out: Floats) -> float:
        shared = self.factors.matrix.size + len(self.factors.unit)
        value = self._widen(free) + evaluate(self.inner, self.whole, self.slopes)
        self.factors.pull_back(free, self.whole[:shared], self.slopes, out)
        linalg.copy(self.slopes[shared:], out[len(out) - len(self.whole) + shared :])
        return value


class DynamicFactorFamily(StateSpaceFamily):
    name = "dynamic_factor"
    # The intercept's spread grows without limit as the factors near a unit root.
    orbits_need_sweeps = True
    _slice_axes: Floats | None = None

    @cached_property
    def structure(self) -> Structure:
        count, columns = self.options["n_components"], len(self.table.columns)
        shapes = {
            "transition": (count, count),
            "observation": (columns, count + 1 + self.exog.shape[1]),
            "obs_cov": (1, columns),
        }
        matrices = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
        matrices |= {
            "initial_mean": np.zeros((count, 1)),
            "initial_cov": np.zeros((count, count)),
            "state_cov": np.eye(count),
        }
        slots = {name: np.arange(np.prod(shape)).reshape(shape) for name, shape in shapes.items()}
        places = {
            "intercept": ((FEATURE,), "observation", slots["observation"][:, count]),
            "loadings": ((FEATURE, STATE), "observation", slots["observation"][:, :count]),
            "noise_variance": ((FEATURE,), "obs_cov", slots["obs_cov"][0]),
            "coefficients": (
                (FEATURE, REGRESSOR),
                "observation",
                slots["observation"][:, count + 1 :],
            ),
            "transition": (STATE_DIMS, "transition", slots["transition"]),
        }
        variables = {
            name: Variable.at(
                name,
                "variances" if matrix == "obs_cov" else "coefficients",
                dims,
                np.full(at.shape, np.nan),
                matrix,
                at,
            )
            for name, (dims, matrix, at) in places.items()
            if at.size
        }
        return Structure(matrices, variables, tuple(range(count)), is_factor_model=True)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        parameters = super().parameters
        own = parameters["loadings"]
        transform = Standardised(own.transform.unit, own.transform.centre, joint=True)
        return parameters | {"loadings": replace(own, transform=transform, default=MatrixT)}

    @cached_property
    def default_prior(self) -> Hyperparameters:
        """The loadings' is that of `factor_analysis`, on the scale of the columns' changes."""
        (columns, count), unit = self.layout.shapes["loadings"], self.scales.column
        steps = pd.DataFrame(np.c_[self.table.values / unit, self.exog]).ffill().diff()
        steps = steps.drop(self.starts[:-1]).fillna(0.0).to_numpy()
        changes, regressors = steps[:, :columns], steps[:, columns:]
        changes = changes - regressors @ np.linalg.lstsq(regressors, changes)[0]
        least = np.linalg.svdvals(changes)[:count].min(initial=np.inf) ** 2 / max(2 * len(steps), 1)
        sigma = np.sqrt(np.clip(least, _LEAST_SHOCK, columns) / columns) * unit[:, None]
        loadings = {"nu": np.array(count + 1.0), "sigma": np.broadcast_to(sigma, (columns, count))}
        return super().default_prior | {"loadings": loadings}

    def log_mode_volume(self, model: pm.Model) -> Tensor | None:
        given = self.given_prior.get("loadings", {})
        return log_polar_volume(model["loadings"], given["sigma"]) if "nu" in given else None

    @property
    def sweeps_crawl(self) -> bool:
        """They do where a column has little noise. With many columns, orbits cost too much."""
        return self.prior_is_symmetric and self.n_parameters <= _MOST_FOR_ORBITS

    @property
    def default_rotation(self) -> str:
        return "varimax"

    @property
    def has_flat_directions(self) -> bool:
        return super().has_flat_directions and self._slice_axes is None

    def without_flat_directions(self, mode: Floats | None = None) -> Self:
        if not self.has_flat_directions:
            return self
        sliced, (columns, count) = copy.copy(self), self.layout.shapes["loadings"]
        sliced._slice_axes = np.eye(columns, count)
        if mode is not None:
            loadings = self.layout.split(mode)["loadings"] / self.scales.column[:, None]
            sliced._slice_axes = np.linalg.svd(loadings, full_matrices=False)[0]
        entries = columns * count - count * (count - 1) // 2
        sliced.free_layout = Layout(self.layout.shapes | {"loadings": (entries,)})
        return sliced

    def _on_slice(self, entry: Any, inner: Function) -> Function:
        if self._slice_axes is None:
            return inner
        columns, count = self._slice_axes.shape
        factors = FactorCoordinates.of(np.zeros(columns), np.ones(columns), count, self._slice_axes)
        whole, slopes = np.zeros((2, self.layout.size))
        return Function.bind(entry, _Slice(factors, inner, whole, slopes, np.zeros((count, count))))

    def maps(self) -> Maps:
        constrain, unconstrain = super().maps()
        return Maps(
            self._on_slice(_Slice.constrain, constrain),
            self._on_slice(_Slice.unconstrain, unconstrain),
        )

    def density(self, gradient: bool = True) -> Function:
        return self._on_slice(_Slice.density, super().density(gradient))
