"""The hidden Markov kernels, put together for fits and samplers."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from pplatent._blocks.dirichlet import DirichletUpdates
from pplatent._blocks.parameter import Goal
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.markov.definition import HiddenMarkovDefinition
from pplatent._families.mixture.markov.passes import STATIONARY, Markov, chain_views, workspace_of
from pplatent._families.mixture.markov.simulation import INITIAL, TRANSITION
from pplatent._families.mixture.markov.starts import SeriesStarts
from pplatent._families.mixture.markov.steps import StepQueries
from pplatent._families.mixture.markov.transitions import Stationary, StationaryUpdates
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.structs import Struct
from pplatent._model.capabilities import SweepTraits
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective

_FEWEST_SERIES_FOR_SLICES = 5


class HiddenMarkovInference(HiddenMarkovDefinition):
    @cached_property
    def _tiles(self) -> list[Tiles]:
        return self._tiles_of(self.modelled, self.modelled.informative)

    def workspace(self, goal: Goal | None = None) -> Mixture:
        return workspace_of(self.emissions, self._tiles, goal)

    def _markov(self, mixture: Mixture) -> Markov:
        return Markov.of(mixture, self.all_steps[2], self.options[INITIAL])

    def _queries(self, steps: Ints) -> StepQueries:
        return StepQueries.of(self._markov(self.workspace()), steps)

    def query(self, entry: Any, steps: Ints | None = None) -> Function:
        """One of `StepQueries`, for some of `all_steps`: by default, the table's rows."""
        return Function.bind(entry, self._queries(self.places if steps is None else steps))

    @property
    def pass_cost(self) -> float:
        return self.evaluation_cost

    @property
    def evaluation_cost(self) -> float:
        """The recursions take a step at a time, so they are dearer than their multiplications."""
        return super().evaluation_cost + len(self.modelled.values) * (100.0 + 8 * self.count**2)

    def _pass(self, mixture: Mixture) -> Function:
        return Function.bind(Markov.expect, self._markov(mixture))

    def _drawing_pass(self, mixture: Mixture) -> Transition:
        return Transition.bind(Markov.draw, self._markov(mixture))

    def _gradient(self, mixture: Mixture) -> Function:
        return Function.bind(Markov.gradient, self._markov(mixture))

    def likelihood(self, gradient: bool) -> Function:
        mixture = self.workspace()
        return (
            self._gradient(mixture)
            if gradient
            else Function.bind(Markov.filter, self._markov(mixture))
        )

    def log_likelihood(self, parameters: Floats) -> float:
        return self.likelihood(False)(parameters, np.empty(0))

    def _label_updates(
        self, mixture: Mixture, goal: Goal | None, names: Collection[str], update: Overrelaxation
    ) -> list[Struct]:
        transition, initial, moves, firsts = chain_views(mixture, self.options[INITIAL])
        views = {TRANSITION: (transition, moves), INITIAL: (initial, firsts)}
        updates: list[Any] = [
            DirichletUpdates.of(*own, self.prior[name]["a"], [self.count], goal, update)
            for name, own in views.items()
            if name in names
        ]
        if updates and self.options[INITIAL] == STATIONARY:
            slices, scratch = (
                len(self.starts) > _FEWEST_SERIES_FOR_SLICES,
                np.zeros((2, moves.size)),
            )
            return [
                StationaryUpdates(
                    updates[0], Stationary.of(transition), firsts, slices, 0, *scratch
                )
            ]
        return updates

    @property
    def sweep_traits(self) -> SweepTraits:
        return SweepTraits(returns_likelihood=True, switches_labels=True)

    def objective(self, goal: Goal) -> Objective:
        return self._objective_from(lambda: self._starts, goal, self._n_rows)

    @cached_property
    def _starts(self) -> SeriesStarts:
        return SeriesStarts(
            np.hstack([emission.points() for emission in self.emissions]),
            self.modelled.informative.astype(np.float64),
            self._pooled,
            self._maximiser(self.workspace(), Goal.UNCONSTRAINED),
            self.membership(),
        )

    @cached_property
    def _signature(self) -> tuple[Function, int]:
        steps = evenly_thinned(self.places, 256)
        return self.query(StepQueries.log_density, steps), len(steps)

    def row_log_density(self) -> Function:
        return self.query(StepQueries.log_density)

    def membership(self) -> Function:
        return self.query(StepQueries.smoothed)

    def sizes(self, parameters: Floats) -> Floats:
        seen, count = self.modelled.informative[self.places], self.count
        each = in_batches(self._own_membership, parameters, len(seen) * count, False)
        return np.concatenate(
            [seen / seen.sum() @ own.reshape(len(own), -1, count) for own in each]
        )
