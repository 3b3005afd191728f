"""Maximising by the gradient, where there is no EM step or where that crawls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.optimize

from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Maps


def maximise(
    density: Callable[[Floats, Floats], float],
    start: Floats,
    max_iter: int = 1000,
    tolerance: float = 1e-12,
    history: list[float] | None = None,
    lowest: Floats | None = None,
) -> scipy.optimize.OptimizeResult:
    """L-BFGS. `tolerance` is relative to the objective, and `history` gets its values."""
    worst = -density(start, np.empty_like(start))

    def loss(position: Floats) -> tuple[float, Floats]:
        gradient = np.empty_like(position)
        value = density(position, gradient)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return -value, -gradient
        # A finite penalty makes the line search step back; an infinite one would end it.
        return worst + 10 * (1 + abs(worst)), np.zeros_like(gradient)

    def record(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        if history is not None:
            history.append(-intermediate_result.fun)

    bounds = None if lowest is None else scipy.optimize.Bounds(lowest)
    options = {"maxiter": max_iter, "ftol": tolerance, "gtol": 1e-8, "maxcor": 30, "maxls": 50}
    return scipy.optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options
    )


class Finisher(Protocol):
    def maximise(
        self, start: Floats, max_iter: int, tolerance: float
    ) -> tuple[Floats, list[float]]: ...


@dataclass(frozen=True)
class Slope:
    """An objective with its gradient, rough standard errors, and lower bounds."""

    objective: Function
    units: Floats
    lowest: Floats

    def maximise(
        self, start: Floats, max_iter: int, tolerance: float
    ) -> tuple[Floats, list[float]]:
        """The maximum, and the objective on the way. `tolerance` is in the objective's units."""
        level, gains = self.objective(start, np.empty_like(start)), list[float]()

        def position(steps: Floats) -> Floats:
            return np.maximum(start + self.units * steps, self.lowest)

        def gain(steps: Floats, gradient: Floats) -> float:
            value = self.objective(position(steps), gradient)
            gradient *= self.units
            return value - level

        bounds = np.minimum((self.lowest - start) / self.units, 0)
        found = maximise(gain, np.zeros_like(start), max_iter, tolerance / 100, gains, bounds)
        return position(found.x), [level + value for value in gains]


@dataclass(frozen=True)
class SlopeInCoordinates:
    """A `slope` over unconstrained coordinates, for a search over the parameters."""

    slope: Slope
    maps: Maps

    def maximise(
        self, start: Floats, max_iter: int, tolerance: float
    ) -> tuple[Floats, list[float]]:
        position = self.maps.unconstrain.map(start, len(self.slope.units))[1]
        if not np.isfinite(position).all():
            return start, []
        position, history = self.slope.maximise(position, max_iter, tolerance)
        return self.maps.constrain.map(position, len(start))[1], history
