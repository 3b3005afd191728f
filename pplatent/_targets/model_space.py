"""Any PyMC model as a space, through PyTensor."""

import math
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from scipy.optimize import least_squares

from pplatent._jit.clock import compiling
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Maps
from pplatent._numerics.layout import Layout
from pplatent._numerics.wrapped import in_python
from pplatent._optimise.quasi_newton import maximise
from pplatent._pymc import graphs
from pplatent._pymc.bridge import Tensor, parents
from pplatent._targets.spaces import Space
from pplatent._warning_filters import thread_filter

_SCATTERED_STARTS = 64
_MOST_MATCHED, _PULL = 500, 1e-6


class _Stateless(Struct):
    pass


class ModelSpace(Space):
    """Any model, through PyTensor, with its data as they stood when this was made."""

    @compiling
    def __init__(
        self, model: pm.Model, fixed: dict[str, Floats], derived: dict[str, Tensor] | None = None
    ) -> None:
        """In `values`, the free variables are followed by the `derived` ones and the `fixed`."""
        self.derived = derived or {}
        self.model, self._fixed, self.snapshot = model, fixed, graphs.Snapshot(model)
        self._value_variables = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        start = graphs.initial_point(model)
        self.layout = Layout({name: value.shape for name, value in start.items()})
        self.initial = self.layout.join(start)
        self.discrete = tuple(rv.name for rv in model.free_RVs if not rv.dtype.startswith("float"))
        self.ranges = {name: graphs.finite_range(model[name]) for name in self.discrete}
        self._natural = model.replace_rvs_by_values([*model.free_RVs, *self.derived.values()])
        self._vector, self._pieces = graphs.flat_input(
            {value: self.layout.shapes[name] for name, value in self._value_variables.items()},
            self.layout.size,
        )
        self._in_range = [self._confine(name, start[name]) for name in self.discrete]
        shapes = graphs.shapes_at(self.substitute(self._natural), self._vector, self.initial)
        free = dict(zip([*self._value_variables, *self.derived], shapes, strict=True))
        self.values = Layout(free | {name: value.shape for name, value in self._fixed.items()})
        self._compiled: dict[object, Function] = {}

    def _confine(self, name: str, fallback: Floats) -> Tensor:
        """Keep a discrete variable's piece within its support, and return whether it already was.

        It may serve as an index, and compiled code reads and writes wherever an index points.
        """
        variable = self._value_variables[name]
        given = self._pieces[variable]
        if (bounds := self.ranges[name]) is not None:
            inside = pt.ge(given, bounds[0]) & pt.le(given, bounds[1])
            fallback = bounds[0]
        else:
            own_term = self.substitute([self.model.logp([self.model[name]])])[0]
            inside = pt.gt(disconnected_grad(own_term), -np.inf)
        confined = pt.switch(inside, given, fallback).astype(given.dtype)
        self._pieces[variable] = disconnected_grad(confined)
        return inside.all()

    @cached_property
    def scattered(self) -> Floats:
        """Starts (n, P) whose discrete values come from the prior, with the others to suit them."""
        drawn = {self.model[name]: "prior" for name in self.discrete}
        try:
            with compiling:
                strategies = self.model.rvs_to_initial_values | drawn
                points = graphs.initial_points(self.model, strategies, _SCATTERED_STARTS)
        except (NotImplementedError, ValueError):  # a prior that cannot be drawn from
            return self.initial[None]
        return np.array([self.layout.join(point) for point in points])

    def substitute(self, graphs_of_values: list[Tensor]) -> list[Tensor]:
        """Graphs of the model's value variables, as graphs of the position."""
        return graphs.substitute(graphs_of_values, self._pieces)

    def compile(self, key: object, build: Callable[[], tuple[Tensor, Tensor]]) -> Function:
        """position -> the value and the vector that `build` gives, compiled once for each key."""
        return self._compile(key, lambda: (self._vector, *build()))

    def _compile(self, key: object, build: Callable[[], tuple[Tensor, ...]]) -> Function:
        if key not in self._compiled:
            with compiling, thread_filter("ignore"):  # remarks on numba's cache
                graph = build()
                try:
                    function = Function.bind(graphs.compiled_entry(*graph), _Stateless())
                except graphs.UNCOMPILABLE:
                    function, self.needs_python = in_python(graphs.python_entry(*graph)), True
            self._compiled[key] = function
        return self._compiled[key]

    def own_terms(self, name: str) -> Function | None:
        """position -> for each entry of a variable, the terms of the logp that lie at its index.

        None if the terms that involve the variable are not laid out as it is.
        """
        model, shape = self.model, self.layout.shapes[name]
        involved = [
            t for t in model.basic_RVs + model.potentials if model[name] in parents(model, t)
        ]
        with compiling:
            terms = self.substitute(model.logp([model[name], *involved], sum=False))
            shapes = graphs.shapes_at(terms, self._vector, self.initial)
        if any(given[: len(shape)] != shape for given in shapes):
            return None
        by_entry = sum(term.reshape((math.prod(shape), -1)).sum(axis=1) for term in terms)
        return self.compile(("own terms", name), lambda: (pt.zeros(()), by_entry))

    def density(self, gradient: bool, jacobian: bool = True) -> Function:
        return self._density_of(None, gradient, jacobian)

    def prior_density(self, gradient: bool) -> Function:
        return self._density_of(self.model.free_RVs, gradient, True)

    def _density_of(self, terms: list[Tensor] | None, gradient: bool, jacobian: bool) -> Function:
        def build() -> tuple[Tensor, Tensor]:
            logp = self.substitute([exact(self.model.logp(terms, jacobian=jacobian))])[0]
            if not gradient:
                return logp + self._barrier, pt.zeros(0)
            logp = graphs.rewrite_pregrad(logp)
            return logp + self._barrier, pt.grad(logp, self._vector, disconnected_inputs="ignore")

        return self.compile(("density", terms is None, gradient, jacobian), build)

    @cached_property
    def graph_cost(self) -> float:
        """Roughly, the multiplications that PyTensor's part of the density takes."""
        with compiling:
            logp = self.substitute([self.model.logp(self._graphs_terms)])[0]
            return graphs.cost_at(logp, self._vector, self.initial)

    @property
    def _graphs_terms(self) -> list[Tensor]:
        return self.model.basic_RVs + self.model.potentials

    @property
    def _barrier(self) -> Tensor:
        return sum(pt.switch(inside, 0.0, -np.inf) for inside in self._in_range)

    def map_objective(self) -> Function:
        """What MAP maximises, with its gradient."""
        return self.density(gradient=True, jacobian=False)

    def log_density_of_values(self, values: Draws, batch: tuple[int, ...]) -> Floats:
        """With no Jacobian: the density that a symmetry of the model leaves alone."""
        positions = self.to_positions(values, batch)
        lp = self.density(gradient=False, jacobian=False).map(positions, 0)[0]
        return np.where(np.isfinite(lp), lp, -np.inf)

    def maps(self) -> Maps:
        def build() -> tuple[Tensor, Tensor]:
            values = [*self.substitute(self._natural), *self._fixed.values()]
            return pt.zeros(()), flattened(values)

        return Maps(self.compile("constrain", build), self._forward(self.model.free_RVs))

    def _forward(self, wanted: Collection[Tensor]) -> Function:
        """values -> the position, with zeros for the variables that are not `wanted`."""

        def build() -> tuple[Tensor, ...]:
            variables, transforms = self.model.free_RVs, self.model.rvs_to_transforms
            shapes = {variable: self.values.shapes[variable.name] for variable in variables}
            vector, pieces = graphs.flat_input(shapes, self.values.size)
            forward = [
                rv if (how := transforms[rv]) is None else how.forward(rv, *rv.owner.inputs)
                for rv in variables
            ]
            zeros = [pt.zeros(shape) for shape in self.layout.shapes.values()]
            parts = [
                f if rv in wanted else z for rv, f, z in zip(variables, forward, zeros, strict=True)
            ]
            return vector, pt.zeros(()), flattened(graphs.substitute(parts, pieces))

        return self._compile("unconstrain", build)

    def with_derived(self, values: Draws, batch: tuple[int, ...]) -> Draws:
        """From the other values."""
        if not self.derived:
            return values
        blank = {name: np.zeros(self.values.shapes[name]) for name in self.derived}
        found = self.to_values(self.to_positions(values | blank, batch))
        return values | {name: found[name] for name in self.derived}

    def nearest(self, position: Floats, wanted: Draws) -> Floats:
        """A position near this one at which the derived variables are close to the `wanted`."""
        if not self.derived or self.discrete or len(position) > _MOST_MATCHED:
            return position
        slots, units = (
            self.values.indices(self.derived),
            {n: np.abs(wanted[n]).max() + 1e-300 for n in self.derived},
        )
        layout = Layout({name: self.values.shapes[name] for name in self.derived})
        goal, unit = layout.join(wanted), layout.join(units)

        def errors(point: Floats) -> Floats:
            gaps = (self._constrain.map(point, self.values.size)[1][slots] - goal) / unit
            return np.nan_to_num(np.r_[gaps, _PULL * (point - position)], nan=1e6).clip(-1e6, 1e6)

        return np.asarray(least_squares(errors, position, x_scale="jac", max_nfev=50).x)

    def climb(self, position: Floats) -> Floats:
        scores = self.scores()
        assert scores is not None
        return maximise(scores, position).x


def flattened(parts: list[Tensor]) -> Tensor:
    return pt.concatenate([pt.as_tensor(part).astype("float64").ravel() for part in parts])


def exact(logp: Tensor) -> Tensor:
    if graphs.is_noisy(logp):
        raise ValueError(
            "The model's density is random, as a Minibatch or a Simulator makes it, so no chain on "
            "it would be exact. Give the model all of its data and a likelihood."
        )
    return logp
