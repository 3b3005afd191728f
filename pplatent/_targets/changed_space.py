"""A factory's model that a user has changed. PyTensor compiles only the change."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._blocks.coordinates import Coordinates
from pplatent._blocks.parameter import Goal
from pplatent._blocks.transforms.cholesky import FreeCholesky, LogCholesky
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.capabilities import Estimated
from pplatent._model.density import posterior, prior_terms
from pplatent._model.marginal import MarginalFamily
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Maps, Terms, evaluate
from pplatent._numerics.wrapped import composed
from pplatent._pymc import graphs
from pplatent._pymc.bridge import Tensor
from pplatent._targets.model_space import ModelSpace, exact, flattened
from pplatent._targets.reading import Reading


class _Joiner(Struct):
    """The family's kernels and PyTensor's graphs, which all read the one vector `given`.

    That holds the `position`, the model's `values`, and `slopes`, the kernels' gradient in those.

    other_values, other_positions   graphs for the variables whose transform is not the family's
    moves_parameters                whether any of those is one of the family's `parameters`
    slots                           where the parameters lie among the values
    kernels                         parameters -> their terms of the density, adding to `scores`
    rest                            given -> the other terms, with the gradient in the position and
                                    the values. It carries `slopes` back through `other_values`.
    """

    coordinates: Coordinates
    other_values: Function
    other_positions: Function
    moves_parameters: bool
    slots: Ints
    kernels: Function
    rest: Function
    given: Floats
    position: Floats
    values: Floats
    slopes: Floats
    parameters: Floats
    scores: Floats
    out: Floats

    @kernel
    def constrain(self, position: Floats, out: Floats) -> float:
        linalg.copy(position, self.position)
        self.coordinates.constrain(position, self.values)
        evaluate(self.other_values, self.given, self.values)
        linalg.copy(self.values, out)
        return 0.0

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        evaluate(self.other_positions, values, out)
        return self.coordinates.unconstrain(values, out)

    @kernel
    def density(self, position: Floats, gradient: Floats) -> float:
        linalg.copy(position, self.position)
        if self.coordinates.constrain(position, self.values) < 0:
            return -math.inf
        if self.moves_parameters:
            evaluate(self.other_values, self.given, self.values)
        for i, slot in enumerate(self.slots):
            self.parameters[i] = self.values[slot]
        linalg.fill(self.scores, 0.0)
        value = evaluate(self.kernels, self.parameters, self.scores)
        if not value > -math.inf:
            return -math.inf
        linalg.fill(self.slopes, 0.0)
        for i, score in enumerate(self.scores):
            self.slopes[self.slots[i]] = score
        value += evaluate(self.rest, self.given, self.out)
        if len(self.scores):
            for i in range(len(self.slopes)):
                self.slopes[i] += self.out[len(position) + i]
            linalg.fill(gradient, 0.0)
            self.coordinates.pull_back(self.slopes, gradient)
            for i in range(len(position)):
                gradient[i] += self.out[i]
        return value


def _nothing() -> Function:
    return Function.bind(Terms.add, Terms.of([]))


class ChangedSpace(ModelSpace):
    """The likelihood stays compiled, and so does each transform and prior that is the family's."""

    def __init__(self, model: pm.Model, reading: Reading) -> None:
        super().__init__(model, reading.fixed, reading.derived)
        assert isinstance(reading.family, MarginalFamily)
        self._family = family = reading.family
        self._own = {
            name: part
            for name, part in family.parameters.items()
            if name in self.layout.shapes and model.rvs_to_transforms[model[name]] == part.transform
        }
        self._priors = {name: own for name, own in family.given_prior.items() if name in self._own}
        self._others = [rv for rv in model.free_RVs if rv.name not in self._own]
        self._has_likelihood = not (
            family.has_explicit_latents or Estimated.of(family).why_estimated
        )
        known = {*self._priors, *([reading.observed] if self._has_likelihood else [])}
        self._terms = [
            term for term in model.basic_RVs + model.potentials if term.name not in known
        ]
        if self._family.parameters.keys() - self._own.keys() - self._fixed.keys():
            self._check_constraints()

    def _check_constraints(self) -> None:
        """The kernels take for granted what the distribution's own logp would check."""
        noise = np.random.default_rng(0).normal(0, 0.3, self.layout.size)
        noise[self.layout.indices(self.discrete)] = 0
        values = self.to_values(self.initial + noise)
        for name, part in self._family.parameters.items():
            value, fault = values[name], ""
            if isinstance(part.transform, Simplex):
                sizes = part.transform.unit.astype(int)
                sums = np.add.reduceat(value, np.cumsum(sizes) - sizes, axis=-1)
                fault = "sum to one along its last axis" * bool((np.abs(sums - 1) > 1e-5).any())
            elif isinstance(part.transform, LogCholesky | FreeCholesky) and value.ndim > 1:
                fault = "be symmetric" * bool(
                    (np.abs(value - value.mT) > 1e-8 * np.abs(value).max()).any()
                )
            if fault:
                raise ValueError(
                    f"`{name}` must {fault}, whatever values the model's variables take."
                )

    def density(self, gradient: bool, jacobian: bool = True) -> Function:
        return self._density_for(gradient, jacobian, None)

    def prior_density(self, gradient: bool) -> Function:
        return self._density_for(gradient, True, None, is_prior=True)

    def prior_of_values(self) -> Function:
        """values -> their log prior, with no Jacobian."""
        prior = self._density_for(False, False, None, is_prior=True)
        return composed(self.maps().unconstrain, self.layout.size, prior)

    @property
    def _graphs_terms(self) -> list[Tensor]:
        return self._terms

    def map_objective(self) -> Function:
        return self._density_for(True, False, Goal.POSTERIOR)

    def _density_for(
        self, gradient: bool, jacobian: bool, goal: Goal | None, is_prior: bool = False
    ) -> Function:
        family, layout = self._family, self._family.parameterisation.values
        coordinates = Coordinates.of(self._transforms(), self.layout, layout)
        terms = prior_terms(
            family.parameters,
            self._priors,
            layout,
            goal,
            coordinates.jacobian if jacobian else None,
        )
        kernels = (
            posterior(family.likelihood(gradient), terms)
            if self._has_likelihood and not is_prior
            else Function.bind(Terms.add, terms)
        )
        others = [term for term in self._terms if not is_prior or term in self.model.free_RVs]
        rest = self._rest(others, gradient, jacobian) if others or self.derived else _nothing()
        return Function.bind(_Joiner.density, self._joiner(kernels, rest, gradient))

    def maps(self) -> Maps:
        others = self._forward(self._others) if self._others else None
        joiner = self._joiner(_nothing(), _nothing(), False, others)
        return Maps(
            Function.bind(_Joiner.constrain, joiner), Function.bind(_Joiner.unconstrain, joiner)
        )

    def _transforms(self) -> dict[str, Struct]:
        return {name: part.transform.compiled(part.shape) for name, part in self._own.items()}

    def _joiner(
        self,
        kernels: Function,
        rest: Function,
        gradient: bool,
        other_positions: Function | None = None,
    ) -> _Joiner:
        size, width = self.layout.size, self.values.size
        given, slots = np.zeros(size + 2 * width), self.values.indices(self._family.parameters)
        position, values, slopes = np.split(given, [size, size + width])
        for name, value in self._fixed.items():
            values[self.values.slices[name]] = value.ravel()
        return _Joiner(
            Coordinates.of(self._transforms(), self.layout, self.values),
            self._compile("values", self._values_graph)
            if self._others or self.derived
            else _nothing(),
            other_positions or _nothing(),
            bool(self._family.parameters.keys() - self._own.keys() - self._fixed.keys()),
            slots,
            kernels,
            rest,
            given,
            position,
            values,
            slopes,
            parameters=np.zeros(len(slots)),
            scores=np.zeros(len(slots) * gradient),
            out=np.zeros(size + width),
        )

    def _graphs(self, terms: list[Tensor], jacobian: bool) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The values that the kernels supply; then a logp and all values, as graphs of those."""
        values, spans = pt.dvector("values", shape=(self.values.size,)), self.values.slices
        given = {self.model[name]: self.model[name].type(name) for name in self._own}
        logp, natural = graphs.in_values(
            self.model, terms, given, jacobian, [*self.derived.values()]
        )
        pieces = {
            stand_in: stand_in.type.filter_variable(
                values[spans[rv.name]].reshape(self.values.shapes[rv.name])
            )
            for rv, stand_in in given.items()
        }
        logp, *natural = graphs.substitute([exact(logp), *natural], self._pieces | pieces)
        return values, logp, natural

    def _of_given(self, values: Tensor, slopes: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
        parts = {part: part.type.shape for part in (self._vector, values, slopes)}
        given, pieces = graphs.flat_input(parts, self.layout.size + 2 * self.values.size)
        return given, *graphs.substitute(outputs, pieces)

    def _values_graph(self) -> tuple[Tensor, ...]:
        values, _, natural = self._graphs([], False)
        whole = flattened([*natural, *self._fixed.values()])
        return self._of_given(values, values.type(), pt.zeros(()), whole)

    def _rest(self, terms: list[Tensor], gradient: bool, jacobian: bool) -> Function:
        # Compiling costs more than a small gradient does, so one graph serves both uses.
        gradient = gradient or (self._has_likelihood and not self.discrete and self.has_gradient)
        jacobian &= any(self.model.rvs_to_transforms[rv] is not None for rv in self._others)

        def build() -> tuple[Tensor, ...]:
            values, logp, natural = self._graphs(terms, jacobian)
            slopes, spans = values.type(), self.values.slices
            if not gradient:
                return self._of_given(values, slopes, logp + self._barrier, pt.zeros(0))
            total = logp = graphs.rewrite_pregrad(logp)
            for name, value in zip(spans, natural, strict=False):
                if name in self._family.parameters and name not in self._own:
                    total += (slopes[spans[name]] * value.ravel()).sum()
            gradients = pt.grad(total, [self._vector, values], disconnected_inputs="ignore")
            return self._of_given(values, slopes, logp + self._barrier, flattened(gradients))

        return self._compile(("rest", len(terms), gradient, jacobian), build)
