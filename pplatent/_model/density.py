"""The compiled log density of any family: likelihood + prior + Jacobian."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm

from pplatent._blocks.coordinates import Coordinates
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import KINDS, kind_of
from pplatent._blocks.priors.patterns import Covariance
from pplatent._blocks.transforms.identified import IdentifiedLoadings
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Bools, Floats
from pplatent._numerics.callbacks import Function, Maps, Terms, evaluate
from pplatent._numerics.layout import Layout
from pplatent._numerics.wrapped import composed


class _Posterior(Struct):
    """parameters -> the likelihood plus some terms, with the gradient unless that is empty."""

    likelihood: Function
    terms: Terms

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        value = evaluate(self.likelihood, parameters, gradient)
        if value > -math.inf:
            value += self.terms.add(parameters, gradient)
        return value if value > -math.inf else -math.inf


class _NoData(Struct):
    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        linalg.fill(gradient, 0.0)
        return 0.0


class _InCoordinates(Struct):
    """position -> a function of the parameters, with the gradient unless `slopes` is empty."""

    coordinates: Coordinates
    inner: Function
    parameters: Floats
    slopes: Floats

    @kernel
    def run(self, position: Floats, gradient: Floats) -> float:
        if self.coordinates.constrain(position, self.parameters) < 0:
            return -math.inf
        value = evaluate(self.inner, self.parameters, self.slopes)
        if len(self.slopes):
            self.coordinates.pull_back(self.slopes, gradient)
        return value


class _InLanes(Struct):
    """`LANES` positions, end to end -> their log densities, from a likelihood of as many."""

    coordinates: Coordinates
    likelihood: Function
    terms: Terms
    parameters: Floats
    priors: Floats

    @kernel
    def run(self, positions: Floats, out: Floats) -> float:
        size, width = len(positions) // LANES, len(self.parameters) // LANES
        for lane in range(LANES):
            own = self.parameters[lane * width : (lane + 1) * width]
            is_valid = self.coordinates.constrain(positions[lane * size :][:size], own) >= 0
            self.priors[lane] = self.terms.value(own) if is_valid else -math.inf
        evaluate(self.likelihood, self.parameters, out)
        for lane in range(LANES):
            value = out[lane] + self.priors[lane]
            out[lane] = value if math.isfinite(value) else -math.inf
        return 0.0


def posterior(likelihood: Function, terms: Terms) -> Function:
    return Function.bind(_Posterior.run, _Posterior(likelihood, terms))


def prior_terms(
    parameters: Mapping[str, Parameter],
    priors: Hyperparameters,
    layout: Layout,
    goal: Goal | None = None,
    jacobian: Terms | None = None,
) -> Terms:
    """The log density of the `priors` that are given, and a Jacobian, over the values `layout`."""
    parts: list[tuple[Struct, str, slice]] = []
    total = 0.0
    for name, numbers in priors.items():
        density, constant = KINDS[kind_of(parameters[name], numbers)].density(
            parameters[name], numbers, goal
        )
        parts.append((density, "log_density", layout.slices[name]))
        total += constant
    whole = [] if jacobian is None else [(jacobian, "add", slice(0, layout.size))]
    return Terms.of(parts + whole, total)


@dataclass(frozen=True)
class Parameterisation:
    """A choice of unconstrained coordinates. By default they are the model's value variables.

    identified   takes the place of the loadings' transform
    roots        by parameter, the variances whose coordinate is the fourth root
    """

    parameters: Mapping[str, Parameter]
    identified: IdentifiedLoadings | None = None
    roots: Mapping[str, Bools] = field(default_factory=dict)

    @property
    def is_the_models(self) -> bool:
        return self.identified is None and not self.roots

    def in_roots(self, priors: Hyperparameters) -> Self:
        """For lone variances whose gamma prior has no sharper spike than a half-normal root's."""
        roots = {}
        for name, parameter in self.parameters.items():
            if parameter.conjugate is pm.Gamma:
                mild = priors[name]["alpha"] >= 0.5
                if isinstance(pattern := parameter.pattern, Covariance):
                    mild = np.diag(mild & (np.count_nonzero(pattern.fixed, axis=1) == 1))
                roots[name] = np.asarray(mild)
        return replace(self, roots=roots)

    @cached_property
    def _transforms(self) -> dict[str, Any]:
        own = {name: parameter.transform for name, parameter in self.parameters.items()}
        return own if self.identified is None else own | {"loadings": self.identified}

    @cached_property
    def values(self) -> Layout:
        return Layout({name: parameter.shape for name, parameter in self.parameters.items()})

    @cached_property
    def free(self) -> Layout:
        shapes = self.values.shapes
        return Layout(
            {name: own.free_shape(shapes[name]) for name, own in self._transforms.items()}
        )

    def coordinates(self) -> Coordinates:
        compiled = {
            name: transform.compiled(self.values.shapes[name], self.roots.get(name))
            for name, transform in self._transforms.items()
        }
        return Coordinates.of(compiled, self.free, self.values)

    def maps(self) -> Maps:
        coordinates = self.coordinates()
        unconstrain = Function.bind(Coordinates.unconstrain, coordinates)
        if self.identified is not None:
            rotation = self.identified.rotation(self.values)
            unconstrain = composed(rotation, self.values.size, unconstrain)
        return Maps(Function.bind(Coordinates.constrain, coordinates), unconstrain)

    def log_jacobian(self) -> Function:
        """parameters -> its value. Give it an empty gradient."""
        return Function.bind(Terms.add, self.coordinates().jacobian)

    def of_position(self, inner: Function, gradient: bool) -> Function:
        """A function of the parameters, as one of the position. No Jacobian is added."""
        return self._through(self.coordinates(), inner, gradient)

    def density(
        self, likelihood: Function | None, priors: Hyperparameters, gradient: bool
    ) -> Function:
        """position -> log likelihood + log prior + log Jacobian, or only the last two."""
        coordinates = self.coordinates()
        terms = prior_terms(self.parameters, priors, self.values, None, coordinates.jacobian)
        if likelihood is None and gradient:
            likelihood = Function.bind(_NoData.run, _NoData())
        inner = (
            Function.bind(Terms.add, terms) if likelihood is None else posterior(likelihood, terms)
        )
        return self._through(coordinates, inner, gradient)

    def density_in_lanes(self, likelihood: Function, priors: Hyperparameters) -> Function:
        """`density` at `LANES` positions, from a `Vectorised` family's likelihood."""
        coordinates = self.coordinates()
        terms = prior_terms(self.parameters, priors, self.values, None, coordinates.jacobian)
        scratch = np.zeros(LANES * self.values.size), np.zeros(LANES)
        return Function.bind(_InLanes.run, _InLanes(coordinates, likelihood, terms, *scratch))

    def _through(self, coordinates: Coordinates, inner: Function, gradient: bool) -> Function:
        scratch = np.zeros(self.values.size), np.zeros(self.values.size * gradient)
        return Function.bind(_InCoordinates.run, _InCoordinates(coordinates, inner, *scratch))
