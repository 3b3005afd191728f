"""Putting the kernels together for one structure and one set of series."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pplatent._arguments import within_memory
from pplatent._families.statespace.basis_moves import BasisMoves, Menu
from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.likelihood import Filtering, Smoothing
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.queries import CellQuery, ForwardQuery
from pplatent._families.statespace.shift import Shift
from pplatent._families.statespace.smoother import Smoother, tape_size
from pplatent._families.statespace.steps import Maximiser, Regressions, Sweep
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.system import Series
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Schedule, Terms, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.student import NODES


@dataclass(frozen=True, eq=False)
class Engine:
    """Each method makes a workspace of its own, for one thread."""

    structure: Structure
    series: Series

    def binding(self) -> Binding:
        return Binding.of(self.structure, len(self.series.values))

    def _check_tape(self) -> None:
        structure, (length, columns) = self.structure, self.series.values.shape
        within_memory(
            f"Smoothing {length:,} steps of {structure.size} states and {columns:,} columns",
            tape_size(length, columns, structure.size),
            'Use fewer states or a shorter series, and obs_cov="diag" for many columns.',
        )

    def smoothing(self, states: bool | None = None, lags: bool = False) -> Smoothing:
        """By default the states are kept only if some gradient needs them."""
        self._check_tape()
        structure, binding = self.structure, self.binding()
        states = structure.learns_from_states if states is None else states
        return Smoothing(
            binding, Smoother.of(binding.system, self.series, binding.gradient, states, lags)
        )

    def likelihood(self, gradient: bool) -> Function:
        """Under Student's t it is that given scales of 1, until its binding is given others."""
        if gradient:
            return Function.bind(Smoothing.run, self.smoothing())
        binding = self.binding()
        return Function.bind(
            Filtering.run, Filtering(binding, Filter.of(binding.system), self.series)
        )

    def _regressions(
        self, smoothing: Smoothing, prior: Prior, names: Collection[str]
    ) -> Regressions:
        return Regressions.of(self.structure, smoothing.binding, smoothing.smoother, prior, names)

    def em_step(
        self,
        prior: Prior,
        penalty: Terms,
        jacobian: float,
        names: Collection[str],
        floor: Floats,
    ) -> Function:
        smoothing = self.smoothing()
        variables = self.structure.variables
        dynamics = [name for name in names if variables[name].matrix in ("transition", "state_cov")]
        maximiser = Maximiser(
            self._regressions(smoothing, prior, names),
            Function.bind(Smoothing.run, smoothing),
            penalty,
            jacobian,
            not prior.rate.any(),
            floor,
            self.likelihood(False),
            self.structure.layout.indices(dynamics),
        )
        return Function.bind(Maximiser.step, maximiser)

    def sweep(
        self,
        prior: Prior,
        names: Collection[str],
        update: Overrelaxation,
        menu: Menu,
    ) -> Transition:
        smoothing = self.smoothing(states=True)
        parts = smoothing.binding, smoothing.smoother, prior
        structure = self.structure
        moves = [Transition.bind(BasisMoves.run, BasisMoves.of(*parts, menu, structure.template))]
        can_shift = "intercept" in names and not len(structure.drivers)
        if can_shift and np.isnan(structure.variables["intercept"].pattern).all():
            shift = Shift.of(*parts, structure.layout.indices(["intercept"]))
            moves.insert(0, Transition.bind(Shift.run, shift))
        afterwards = Transition.bind(Schedule.run, Schedule.of(moves))
        regressions = self._regressions(smoothing, prior, names)
        return Transition.bind(Sweep.run, Sweep.of(structure, regressions, update, afterwards))

    def forward(self, kind: int, rows: Ints | None = None) -> Function:
        binding, rows = self.binding(), np.arange(0) if rows is None else rows
        kalman, nodes = Filter.of(binding.system), np.zeros((NODES, 3))
        query = ForwardQuery(binding, kalman, self.series, kind, rows, nodes)
        return Function.bind(ForwardQuery.run, query)

    def leaving_out(self) -> LeavingOut:
        self._check_tape()
        return LeavingOut.of(self.binding(), self.series)

    def cells(self, rows: Ints, denoised: bool) -> Function:
        smoothing = self.smoothing(states=True)
        return Function.bind(
            CellQuery.run, CellQuery(smoothing.binding, smoothing.smoother, rows, denoised)
        )
