"""Putting the kernels together for one structure and one set of series."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pplatent._arguments import within_memory
from pplatent._families.statespace.banded import (
    Banded,
    BandedDensity,
    BandedDraw,
    Columns,
    is_banded,
)
from pplatent._families.statespace.basis_moves import BasisMoves, Menu
from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.lane_filter import LaneFilter
from pplatent._families.statespace.lane_plan import Plan, plan_of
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
            kalman = Function.bind(Smoothing.run, self.smoothing())
        else:
            kalman = self.filtering()
        return self._banded(BandedDensity.log_likelihood, kalman, gradient)

    def filtering(self) -> Function:
        binding = self.binding()
        filtering = Filtering(binding, Filter.of(binding.system), self.series)
        return Function.bind(Filtering.run, filtering)

    @cached_property
    def _columns(self) -> Columns | None:
        return Columns.of(self.series) if is_banded(self.structure) else None

    def _banded(self, entry: Any, kalman: Function, gradient: bool = False) -> Function:
        """The faster form of one of the Kalman filter's functions, if the model has one."""
        if self._columns is None:
            return kalman
        banded = Banded.of(self.binding(), self._columns)
        return Function.bind(entry, BandedDensity(banded, kalman, gradient))

    def left_out(self, kalman: Function) -> Function:
        return self._banded(BandedDensity.left_out, kalman)

    @cached_property
    def _lane_plan(self) -> Plan | None:
        return plan_of(self.structure, self.series)

    def likelihood_in_lanes(self) -> Function | None:
        if self._lane_plan is None:
            return None
        own = LaneFilter.of(self.binding(), self.series, self._lane_plan, self.filtering())
        return Function.bind(LaneFilter.run, own)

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
            self.filtering(),  # which rounds as the smoother does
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
        draw_path = Transition.bind(Smoothing.draw, smoothing)
        if self._columns is not None:
            banded = Banded.of(smoothing.binding, self._columns)
            draw = BandedDraw(banded, draw_path, smoothing.smoother.means)
            draw_path = Transition.bind(BandedDraw.run, draw)
        sweep = Sweep.of(structure, regressions, update, draw_path, afterwards)
        return Transition.bind(Sweep.run, sweep)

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
