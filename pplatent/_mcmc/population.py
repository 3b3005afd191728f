"""Langevin proposals for many chains at once, for a density that is evaluated in batches."""

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.samplers.langevin import Dynamics
from pplatent._numerics.arrays import Floats


class Population(Struct):
    """A chain is a row. Corrections are (N), and every other array (N, D)."""

    dynamics: Dynamics
    forces: Floats
    noises: Floats

    @kernel
    def propose(self, rng: Generator, points: Floats, scores: Floats, out: Floats) -> None:
        for n in range(len(points)):
            self.dynamics.force(scores[n], self.forces[n])
            self.dynamics.propose(rng, points[n], self.forces[n], self.noises[n], out[n])

    @kernel
    def corrections(self, new_scores: Floats, out: Floats) -> None:
        for n in range(len(out)):
            out[n] = self.dynamics.correction(self.forces[n], self.noises[n], new_scores[n])
