"""A model's value variables as one flat position, with a compiled density over it."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, disconnected_grad

from pplatent._bridge import graphs
from pplatent._bridge.clock import compiling
from pplatent._bridge.pymc import Tensor, parents
from pplatent._bridge.structs import Struct
from pplatent._families.conjugate import ConjugateFamily
from pplatent._families.family import Draws, Objective
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function, Maps
from pplatent._numerics.layout import Layout
from pplatent._numerics.wrapped import in_python, with_differences
from pplatent._optimise.climb import Climb
from pplatent._optimise.quasi_newton import maximise
from pplatent._optimise.search import Landscape, Search
from pplatent._progress import Progress
from pplatent._warning_filters import thread_filter

_MOST_DIFFERENCED = 50
_MODELS_REMEMBERED = 4
_SCATTERED_STARTS = 64


class Space(ABC):
    """`layout` places each free variable in the position, and `values` in the model's units."""

    layout: Layout
    values: Layout
    discrete: tuple[str, ...] = ()
    needs_python = False
    has_flat_directions = False

    @cached_property
    def has_gradient(self) -> bool:
        try:
            self.density(gradient=True)
        except (NotImplementedError, NullTypeGradError):
            return False
        return True

    def scores(self) -> Function | None:
        """The density with a gradient that is good enough to adapt by, if one is affordable."""
        if self.has_gradient:
            return self.density(gradient=True)
        if self.discrete or self.layout.size > _MOST_DIFFERENCED:
            return None
        return with_differences(self.density(gradient=False), self.layout.size)

    @abstractmethod
    def density(self, gradient: bool) -> Function:
        """position -> logp, with the gradient if asked. Each thread needs its own."""

    @abstractmethod
    def maps(self) -> Maps: ...

    @abstractmethod
    def climb(self, position: Floats) -> Floats:
        """The local mode above a position."""

    def to_values(self, positions: Floats) -> Draws:
        """For the calling thread only, like `to_positions` and `log_density`."""
        return self._named(self._constrain.map(positions, self.values.size)[1])

    def replace_by_values(self, rows: Floats) -> tuple[Draws, Floats]:
        """Turn positions, at the start of `rows` (S, any), into values, in place if they fit.

        Also gives the log factor by which this space's density exceeds the model's.
        """
        size, excess = self.values.size, np.empty(len(rows))
        out = rows[:, :size] if rows.shape[1] >= size else np.empty((len(rows), size))
        for span in batches(len(rows), size):
            excess[span], out[span] = self._constrain.map(rows[span, : self.layout.size], size)
        return self._named(out), excess

    def _named(self, vectors: Floats) -> Draws:
        values = self.values.split(vectors)
        return values | {name: values[name].astype(np.int64) for name in self.discrete}

    def to_positions(self, values: Draws, batch: tuple[int, ...] = ()) -> Floats:
        return self._unconstrain.map(self.values.join(values, batch), self.layout.size)[1]

    def log_density(self, positions: Floats) -> Floats:
        lp = self._density.map(positions, self.layout.size)[0]
        return np.where(np.isfinite(lp), lp, -np.inf)

    @cached_property
    def _constrain(self) -> Function:
        return self.maps().constrain

    @cached_property
    def _unconstrain(self) -> Function:
        return self.maps().unconstrain

    @cached_property
    def _density(self) -> Function:
        return self.density(gradient=False)


def mode_tolerance(landscape: Landscape) -> float:
    """Steps that are known to crawl would stop at many points of one ridge, as if at many modes."""
    return 1e-4 if landscape.slope is None else 1e-7


class FamilySpace(Space):
    """An unchanged factory model, for which nothing is compiled but the family's kernels."""

    def __init__(self, family: ConjugateFamily) -> None:
        self.family, self.has_gradient = family, True
        self.layout, self.values = family.free_layout, family.layout
        self.has_flat_directions = family.has_flat_directions

    def density(self, gradient: bool) -> Function:
        return self.family.density(gradient)

    def maps(self) -> Maps:
        return self.family.maps()

    def climb(self, position: Floats) -> Floats:
        landscape = self.family.landscape(Objective.UNCONSTRAINED)
        climb = Climb(landscape.ascent, self._constrain.map(position, self.values.size)[1])
        Search(landscape, mode_tolerance(landscape), 500, Progress("", False)).finish(climb)
        return self._unconstrain.map(climb.position, self.layout.size)[1]


class _Stateless(Struct):
    pass


class ModelSpace(Space):
    """Any model, through PyTensor, with its data as they stood when this was made."""

    @compiling
    def __init__(self, model: pm.Model, fixed: dict[str, Floats]) -> None:
        """`fixed` values follow the free variables' in `values`."""
        self.model, self._fixed, self.snapshot = model, fixed, graphs.Snapshot(model)
        self._value_variables = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        start = graphs.initial_point(model)
        self.layout = Layout({name: value.shape for name, value in start.items()})
        self.initial = self.layout.join(start)
        self.discrete = tuple(rv.name for rv in model.free_RVs if not rv.dtype.startswith("float"))
        self.ranges = {name: graphs.finite_range(model[name]) for name in self.discrete}
        self._natural = model.replace_rvs_by_values(model.free_RVs)
        self._vector, self._pieces = graphs.flat_input(
            {value: self.layout.shapes[name] for name, value in self._value_variables.items()},
            self.layout.size,
        )
        self._in_range = [self._confine(name, start[name]) for name in self.discrete]
        shapes = graphs.shapes_at(self.substitute(self._natural), self._vector, self.initial)
        free = dict(zip(self._value_variables, shapes, strict=True))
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

    def density(self, gradient: bool, jacobian: bool = True, added: Tensor = None) -> Function:
        """`added` is a further term, in the model's variables."""

        def build() -> tuple[Tensor, Tensor]:
            logp = self.model.logp(jacobian=jacobian)
            if graphs.is_noisy(logp):
                raise ValueError(
                    "The model's density is random, as a Minibatch or a Simulator makes it, so no "
                    "chain on it would be exact. Give the model all of its data and a likelihood."
                )
            if added is not None:
                logp += self.model.replace_rvs_by_values([added])[0]
            logp = self.substitute([logp])[0]
            barrier = sum(pt.switch(inside, 0.0, -np.inf) for inside in self._in_range)
            if not gradient:
                return logp + barrier, pt.zeros(0)
            logp = graphs.rewrite_pregrad(logp)
            return logp + barrier, pt.grad(logp, self._vector, disconnected_inputs="ignore")

        return self.compile(("density", gradient, jacobian, added is None), build)

    def log_density_of_values(self, values: Draws, batch: tuple[int, ...]) -> Floats:
        """With no Jacobian: the density that a symmetry of the model leaves alone."""
        positions = self.to_positions(values, batch)
        lp = self.density(gradient=False, jacobian=False).map(positions, 0)[0]
        return np.where(np.isfinite(lp), lp, -np.inf)

    def maps(self) -> Maps:
        return Maps(self._constrain, self._unconstrain)

    @cached_property
    def _constrain(self) -> Function:
        def build() -> tuple[Tensor, Tensor]:
            return pt.zeros(()), _flat([*self.substitute(self._natural), *self._fixed.values()])

        return self.compile("constrain", build)

    @cached_property
    def _unconstrain(self) -> Function:
        def build() -> tuple[Tensor, ...]:
            variables = self.model.free_RVs
            shapes = {variable: self.values.shapes[variable.name] for variable in variables}
            vector, pieces = graphs.flat_input(shapes, self.values.size)
            forward = [
                rv
                if (how := self.model.rvs_to_transforms[rv]) is None
                else how.forward(rv, *rv.owner.inputs)
                for rv in variables
            ]
            return vector, pt.zeros(()), _flat(graphs.substitute(forward, pieces))

        return self._compile("unconstrain", build)

    def climb(self, position: Floats) -> Floats:
        scores = self.scores()
        assert scores is not None
        return maximise(scores, position).x


_recent: deque[ModelSpace] = deque(maxlen=_MODELS_REMEMBERED)


def model_space(model: pm.Model, fixed: dict[str, Floats]) -> ModelSpace:
    """Compiling takes seconds, so runs and steps share a space until their model changes."""
    for space in list(_recent):
        if space.model is model and space.snapshot.is_current():
            return space
    _recent.appendleft(space := ModelSpace(model, fixed))
    return space


def _flat(parts: list[Tensor]) -> Tensor:
    return pt.concatenate([pt.as_tensor(part).astype("float64").ravel() for part in parts])
