"""Find the variables whose conditional distribution has a known form.

A variable's transform in the graph says which forms are possible. A form is used only if it
reproduces the model's own log density, near and far, for several values of the other variables.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.conditionals import Conditional, DirichletForm, GammaForm, GaussianForm, Probe
from pplatent._mcmc.enumeration import Enumeration, IndependentForm
from pplatent._mcmc.moves import Move
from pplatent._mcmc.sampler import state
from pplatent._mcmc.stats import N_STATS
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._pymc.bridge import LogTransform, SimplexTransform
from pplatent._targets.dispersal import Dispersal
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

# A dense Gaussian block costs a gradient for each coordinate at every draw.
_MOST_DENSE, _MOST_JOINED = 500, 100
_MOST_VALUES = 1000
_FEWEST_ENTRIES_TO_VECTORISE = 8
_CONTEXTS = 3
_FINITE_TRIALS = 6
_STRETCHES = 1, 1, 1, 2, 4
_GAUSSIAN_STRETCHES = *_STRETCHES, -4, 30, -30


@dataclass(frozen=True)
class Update:
    names: tuple[str, ...]
    kind: str
    make: Callable[[], Move]


class Finder:
    def __init__(self, target: Target, search: ModeSearch, overrelax: float) -> None:
        self._target, self._space, self._overrelax = target, target.space, overrelax
        self._rng = np.random.default_rng(0)  # the choice of updates must not depend on a seed
        self._ranges = {name: self._range(name) for name in self._space.discrete}
        dispersal = Dispersal(search)
        self._contexts = [self._shuffled(dispersal.start(self._rng)) for _ in range(_CONTEXTS)]

    def updates(self, names: tuple[str, ...], blocked: bool) -> list[Update]:
        """For as many of the variables as have one. If `blocked`, Gaussians join where they can."""
        found: list[Update] = []
        for name in names:
            update = self._finite(name) if name in self._ranges else self._conjugate((name,))
            if update is None:
                continue
            for other in found if blocked and update.kind.endswith("normal") else ():
                block = other.names + update.names
                small = len(self._space.layout.indices(block)) <= _MOST_JOINED
                if other.kind == update.kind and small and (joint := self._conjugate(block)):
                    found[found.index(other)] = joint
                    break
            else:
                found.append(update)
        return found

    def _range(self, name: str) -> tuple[Ints, Ints] | None:
        """Each entry's lowest value and number of values."""
        assert isinstance(self._space, ModelSpace)
        if (bounds := self._space.ranges[name]) is None:
            return None
        shape = self._space.layout.shapes[name]
        lowest, highest = (np.broadcast_to(b, shape).astype(np.int64).ravel() for b in bounds)
        return (lowest, highest - lowest + 1) if (highest - lowest < _MOST_VALUES).all() else None

    def _shuffled(self, position: Floats) -> Floats:
        """Discrete variables often switch terms on and off, so try them at random values."""
        for name, bounds in self._ranges.items():
            if bounds is not None:
                trial = position.copy()
                trial[self._space.layout.slices[name]] = bounds[0] + self._rng.integers(bounds[1])
                position = trial if np.isfinite(self._space.log_density(trial)) else position
        return position

    def _finite(self, name: str) -> Update | None:
        if (bounds := self._ranges[name]) is None:
            return None
        block, space = (name,), self._space
        assert isinstance(space, ModelSpace)
        if len(bounds[0]) >= _FEWEST_ENTRIES_TO_VECTORISE and (terms := space.own_terms(name)):

            def form() -> IndependentForm:
                scratch = np.zeros(space.layout.size), np.zeros((bounds[1].max(), len(bounds[0])))
                return IndependentForm(terms, space.layout.indices(block), *bounds, *scratch)

            if self._is_additive(block, form()):
                return Update(block, "enumeration", partial(self._move, block, form))
        return Update(
            block, "enumeration", lambda: Enumeration(state(self._target, block, False), *bounds)
        )

    def _is_additive(self, names: tuple[str, ...], form: IndependentForm) -> bool:
        """Tried at uniform values too: draws from a confident form are alike, and prove nothing."""
        indices, count = self._space.layout.indices(names), _FINITE_TRIALS
        for context in self._contexts:
            if not form.fit(context, np.zeros(N_STATS)):
                return False
            anywhere = form.lowest + self._rng.integers(form.counts, size=(count, len(indices)))
            points = np.vstack([_drawn(form, self._rng, context[indices], count), anywhere])
            model, ours = self._both_densities(names, form, context, points)
            ruled_out = np.isneginf(model) & ~np.isfinite(ours)
            if ruled_out[0] or not _differ_by_a_constant(model[~ruled_out], ours[~ruled_out]):
                return False
        return True

    def _conjugate(self, names: tuple[str, ...]) -> Update | None:
        for kind, form in self._forms(names) if self._space.has_gradient else ():
            if self._holds(names, form(), _GAUSSIAN_STRETCHES if kind == "normal" else _STRETCHES):
                return Update(names, f"conjugate {kind}", partial(self._move, names, form))
        return None

    def _move(self, names: tuple[str, ...], form: Callable[[], Any]) -> Move:
        return Conditional(state(self._target, names, gradient=False), form())

    def _forms(self, names: tuple[str, ...]) -> Iterator[tuple[str, Callable[[], Any]]]:
        layout, model = self._space.layout, self._target.model
        reference = self._contexts[0][layout.indices(names)]
        size, transform = len(reference), model.rvs_to_transforms[model[names[0]]]

        def probe(at: Floats) -> Probe:
            return Probe.of(state(self._target, names, gradient=True), at)

        def gaussian(rows: int) -> GaussianForm:
            steps, update = 1 + np.abs(reference), Overrelaxation(self._overrelax)
            scratch = np.zeros(size), np.zeros((rows, size)), np.zeros(size)
            return GaussianForm(probe(reference), update, steps, *scratch)

        def gamma(sign: float) -> GammaForm:
            return GammaForm(probe(reference), sign, np.ones(size), *np.zeros((2, size)))

        def dirichlet(scale: float, count: int) -> DirichletForm:
            scratch = np.zeros((size // (count - 1), count)), np.zeros(count)
            return DirichletForm(probe(np.zeros(size)), scale, np.ones(size), *scratch)

        if len(names) == 1 and size:
            if isinstance(transform, LogTransform):
                yield "gamma", partial(gamma, 1.0)
                yield "inverse-gamma", partial(gamma, -1.0)
            elif isinstance(transform, SimplexTransform):
                yield "Dirichlet", partial(dirichlet, 1.0, layout.shapes[names[0]][-1] + 1)
            elif getattr(transform, "name", None) in ("logodds", "interval"):
                yield "beta", partial(dirichlet, 0.5, 2)
        if size:
            yield "normal", partial(gaussian, 1)
        if 1 < size <= _MOST_DENSE:
            yield "normal", partial(gaussian, size)

    def _holds(self, names: tuple[str, ...], form: Any, stretches: tuple[float, ...]) -> bool:
        """Whether log p - log q is constant over draws from q, some of them pushed far out."""
        indices = self._space.layout.indices(names)
        for context in self._contexts:
            if not form.fit(context, np.zeros(N_STATS)):
                return False
            points = _drawn(form, self._rng, context[indices], len(stretches))
            points = points[0] + (points - points[0]) * np.array(stretches)[:, None]
            model, ours = self._both_densities(names, form, context, points)
            # Far enough out on a log scale, the model's own arithmetic underflows.
            testable = np.isfinite(model) | (np.abs(points).max(axis=1) < 30) | (len(stretches) > 5)
            enough = testable[0] and testable.sum() > 2
            if not (enough and _differ_by_a_constant(model[testable], ours[testable])):
                return False
        return True

    def _both_densities(
        self, names: tuple[str, ...], form: Any, context: Floats, points: Floats
    ) -> tuple[Floats, Floats]:
        """The model's and the form's, at points of the block."""
        positions = np.tile(context, (len(points), 1))
        positions[:, self._space.layout.indices(names)] = points
        return self._space.log_density(positions), np.array([form.log_density(p) for p in points])


def _differ_by_a_constant(model: Floats, ours: Floats) -> bool:
    if not (np.isfinite(model).all() and np.isfinite(ours).all()):
        return False
    allowed = 1e-6 * (1 + np.abs(ours - ours[0])) + 1e-11 * np.abs(model[0])
    return bool((np.abs(model - model[0] - ours + ours[0]) <= allowed).all())


def _drawn(form: Any, rng: Generator, start: Floats, count: int) -> Floats:
    points = np.full((count, len(start)), math.nan)
    for point in points:
        form.draw(rng, getattr(form, "mean", start), point)
    return points
