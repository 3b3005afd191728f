"""The Gaussian that matches a density's curvature at a mode."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.random import Generator

from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function

# The Hessian costs two gradients for each coordinate, and a cubic factorisation.
MOST_COORDINATES = 1000
_MOST_NEWTON_STEPS = 12
_TEST_DRAWS = 100


@dataclass(frozen=True)
class Laplace:
    mean: Floats
    precision: Floats
    covariance: Floats
    log_density: float
    log_mass: float

    def draw(self, rng: Generator, size: int) -> tuple[Floats, Floats]:
        """Draws (size, P), and how far each one's log density should lie below the mode's."""
        white = rng.standard_normal((size, len(self.mean)))
        return self.mean + white @ np.linalg.cholesky(self.covariance).T, (white**2).sum(1) / 2

    def log_density_at(self, points: Floats) -> Floats:
        """What the density would be at the points (n, P), were it this Gaussian."""
        gaps = points - self.mean
        return self.log_density - ((gaps @ self.precision) * gaps).sum(axis=1) / 2

    def fits(self, density: Function, rng: Generator) -> bool:
        """Whether the mode speaks for its surroundings. The neck of a funnel does not."""
        points, expected = self.draw(rng, _TEST_DRAWS)
        drop = self.log_density - density.map(points, len(self.mean))[0]
        error = np.abs(np.nan_to_num(drop - expected, nan=np.inf))
        return bool(np.sort(error)[int(0.8 * _TEST_DRAWS)] < 3 + len(self.mean) / 2)


@np.errstate(invalid="ignore")  # a curvature that is not finite only means that there is no mode
def laplace(density: Function, position: Floats) -> Laplace | None:
    """Finish the climb by Newton's method; None if it does not end at a proper mode."""
    size = len(position)
    if size > MOST_COORDINATES:
        return None
    gradient = np.empty(size)
    lp = density(position, gradient)
    steps = 1e-4 * np.maximum(np.abs(position), 1e-1)
    steps = _curvature(density, position, gradient, steps)[1]
    for _ in range(_MOST_NEWTON_STEPS):
        hessian, steps = _curvature(density, position, gradient, steps)
        if not (np.isfinite(hessian).all() and np.isfinite(lp) and np.diag(hessian).all()):
            return None
        unit = np.abs(np.diag(hessian)) ** -0.5
        values, vectors = scipy.linalg.eigh(hessian * np.outer(unit, unit), check_finite=False)
        roots = unit[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))
        newton = roots @ (roots.T @ gradient)
        gain = gradient @ newton / 2
        if gain < 0.05:
            if values[0] < 1e-11:
                return None
            volume = np.log(unit).sum() + 0.5 * (
                size * math.log(2 * math.pi) - np.log(values).sum()
            )
            logp = lp + gain
            return Laplace(position + newton, hessian, roots @ roots.T, logp, logp + volume)
        trials = position + 0.5 ** np.arange(12)[:, None] * newton
        logps, gradients = density.map(trials, size)
        best = np.argmax(np.where(np.isfinite(logps), logps, -np.inf))
        if not logps[best] > lp:
            return None
        position, lp, gradient = trials[best], logps[best], gradients[best]
    return None


def mean_curvature(density: Function, points: Floats, scales: Floats) -> Floats | None:
    """A covariance from the Hessian's mean over some points (n, P); None if that is not finite."""
    gradients = density.map(points, len(scales))[1]
    each = zip(points, gradients, strict=True)
    with np.errstate(all="ignore"):
        hessian = np.mean([_curvature(density, *own, 1e-4 * scales)[0] for own in each], axis=0)
    if not np.isfinite(hessian).all():
        return None
    values, vectors = scipy.linalg.eigh(hessian * np.outer(scales, scales))
    # No direction is taken to be much wider than all the scales together.
    roots = scales[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 0.1))
    covariance: Floats = roots @ roots.T
    return covariance


def _curvature(
    density: Function, position: Floats, gradient: Floats, steps: Floats
) -> tuple[Floats, Floats]:
    """Minus the Hessian by forward differences, and steps that suit the scales it reveals."""
    logps, gradients = density.map(position + np.diag(steps), len(position))
    hessian = np.where(np.isfinite(logps)[:, None], gradient - gradients, np.nan) / steps[:, None]
    diagonal = np.abs(np.diag(hessian))
    usable = diagonal > 0
    better = np.where(usable, 1e-3 / np.sqrt(np.where(usable, diagonal, 1)), steps / 100)
    return (hessian + hessian.T) / 2, better
