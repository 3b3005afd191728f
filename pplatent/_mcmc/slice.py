"""Slice sampling, a direction at a time: exact for any density, and with nothing to tune."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.step_size import occasional_leap
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition

_MOST_STEPS_OUT = 32
_MOST_SHRINKS = 200


class Slicer(Struct):
    """Direction i is column i of the Gaussian's factor, and `widths` are in its units.

    A whole-number coordinate is sliced as a real one whose density is that of its floor.
    """

    state: ChainState
    gaussian: Gaussian
    widths: Floats
    whole: bool
    adapting: bool

    @classmethod
    def of(cls, state: ChainState, gaussian: Gaussian, whole: bool = False) -> "Slicer":
        return cls(state, gaussian, np.full(len(state.point), 3.0), whole, adapting=True)

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state = self.state
        state.follow(position, stats)
        for i in range(len(state.point)):
            linalg.copy(state.point, state.proposal)
            self._update(rng, i, position, stats)
        return state.lp

    @kernel
    def _density_at(self, i: int, distance: float, stats: Floats) -> float:
        point, proposal, upper = self.state.point, self.state.proposal, self.gaussian.upper
        if self.whole:
            proposal[i] = point[i] + np.floor(distance)
        else:
            direction = upper[i % len(upper)]
            for j in range(i, len(point) if len(upper) > 1 else i + 1):
                proposal[j] = point[j] + distance * direction[j]
        return self.state.try_proposal(stats)

    @kernel
    def _update(self, rng: Generator, i: int, position: Floats, stats: Floats) -> None:
        """Neal's stepping out, with the steps split at random between the sides, then shrinkage."""
        leap = occasional_leap(rng) if self.whole else 1.0
        state, width = self.state, leap * self.widths[i]
        origin = rng.random() if self.whole else 0.0
        level = state.lp + math.log(1.0 - rng.random())
        left = origin - width * rng.random()
        right = left + width
        steps_left = int(_MOST_STEPS_OUT * rng.random())
        for _ in range(steps_left):
            if self._density_at(i, left, stats) <= level:
                break
            left -= width
        for _ in range(_MOST_STEPS_OUT - 1 - steps_left):
            if self._density_at(i, right, stats) <= level:
                break
            right += width
        for _ in range(_MOST_SHRINKS):
            value = left + (right - left) * rng.random()
            lp = self._density_at(i, value, stats)
            if lp > level:
                state.accept(lp, position)
                if self.adapting and leap == 1.0:
                    self.widths[i] += 0.1 * (4.0 * abs(value - origin) - width)
                return
            if value < origin:
                left = value
            else:
                right = value


class IntegerSlice(Move):
    def __init__(self, state: ChainState) -> None:
        size = len(state.point)
        self._slicer = Slicer.of(state, Gaussian.of(np.zeros(size), np.ones(size)), whole=True)
        self.transition = Transition.bind(Slicer.run, self._slicer)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._slicer.poke("adapting", False)
