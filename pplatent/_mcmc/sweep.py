"""A family's Gibbs sweep, which works in the data's units, as a move on unconstrained vectors."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Move
from pplatent._mcmc.stats import EVALUATIONS
from pplatent._model.capabilities import Sweeping
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Schedule, Terms, Transition, evaluate, move
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.changed_space import ChangedSpace
from pplatent._targets.spaces import FamilySpace
from pplatent._targets.target import Target


class _Sweeper(Struct):
    """`parameters` are values[slots]; `owned` are the coordinates that the sweep changes.

    If it `adds_likelihood`, the sweep returns that and `log_density` gives only the other terms.
    """

    sweep: Transition
    constrain: Function
    unconstrain: Function
    slots: Ints
    owned: Ints
    log_density: Function
    adds_likelihood: bool
    repeats: int
    last_position: Floats
    values: Floats
    parameters: Floats

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        slots, values, parameters, last_position = (
            self.slots,
            self.values,
            self.parameters,
            self.last_position,
        )
        if not linalg.equal(position, last_position):
            evaluate(self.constrain, position, values)
            for i in range(len(slots)):
                parameters[i] = values[slots[i]]
            stats[EVALUATIONS] += 1
        lp = math.nan
        for _ in range(self.repeats):
            lp = move(self.sweep, rng, parameters, stats)
        stats[EVALUATIONS] += self.repeats
        for i in range(len(slots)):
            values[slots[i]] = parameters[i]
        evaluate(self.unconstrain, values, last_position)
        for at in self.owned:
            position[at] = last_position[at] if math.isfinite(lp) else math.nan
        linalg.copy(position, last_position)
        return evaluate(self.log_density, position, position[:0]) + (
            lp if self.adds_likelihood else 0.0
        )


class ConjugateSweep(Move):
    learns_from_every_coordinate = False

    def __init__(self, target: Target, names: tuple[str, ...], sweep: Transition) -> None:
        """`sweep` changes the named parameters. For a changed model, the move's lp is NaN."""
        family, space, adds_likelihood = (
            target.family,
            target.space,
            target.sweep_traits.returns_likelihood,
        )
        assert family is not None
        if isinstance(space, FamilySpace):
            log_density = (
                space.with_prior(None, False) if adds_likelihood else space.density(gradient=False)
            )
        else:
            log_density = Function.bind(Terms.add, Terms.of([], math.nan))
        slots, owned = space.values.indices(family.parameters), space.layout.indices(names)
        scratch = (
            np.full(space.layout.size, np.nan),
            np.zeros(space.values.size),
            np.zeros(len(slots)),
        )
        self._sweeper = _Sweeper(
            sweep, *space.maps(), slots, owned, log_density, adds_likelihood, 1, *scratch
        )
        self.transition = Transition.bind(_Sweeper.run, self._sweeper)

    @classmethod
    def of(
        cls, target: Target, names: tuple[str, ...], update: Overrelaxation | None = None
    ) -> Self:
        """The family's own sweep over some of its parameters."""
        return cls(
            target, names, Sweeping.of(target.family).sweep(names, update or Overrelaxation(0.0))
        )

    @classmethod
    def with_split_and_merge(
        cls, target: Target, names: tuple[str, ...], moves_all: bool = False
    ) -> Self | None:
        """That move and then a sweep; None if the family has none for these parameters.

        With `moves_all` it may also move parameters whose prior is not conjugate.
        """
        family, space, reading = Sweeping.of(target.family), target.space, target.reading
        assert reading is not None
        is_plain = (
            list(space.layout.shapes) == list(reading.family.parameters) and not reading.added
        )
        prior = None
        if moves_all and is_plain and isinstance(space, ChangedSpace):
            prior = space.prior_of_values()
        if (first := family.split_and_merge(names, prior)) is None:
            return None
        both = Schedule.of([first, family.sweep(names, Overrelaxation(0.0))])
        owned = tuple(space.layout.shapes) if prior else names
        return cls(target, owned, Transition.bind(Schedule.run, both))

    def repeat(self, count: int) -> None:
        """Sweep that often in each transition, changing coordinates only once."""
        self._sweeper.poke("repeats", count)
