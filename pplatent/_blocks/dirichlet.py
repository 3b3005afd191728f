"""The conjugate updates of probabilities that have Dirichlet priors."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal, Hyperparameters
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation


class DirichletUpdates(Struct):
    """Simplex s holds the entries from starts[s] to starts[s + 1] of `values`, a view.

    `counts` is a view of the statistics, and `concentration` the prior's.
    """

    values: Floats
    counts: Floats
    concentration: Floats
    starts: Ints
    update: Overrelaxation
    posterior: Floats

    @classmethod
    def of(
        cls,
        values: Floats,
        counts: Floats,
        a: Floats,
        sizes: Sequence[int],
        goal: Goal | None,
        update: Overrelaxation,
    ) -> "DirichletUpdates":
        """The last axis has simplexes of these `sizes`. The Jacobian adds one to `a`."""
        a = np.ones(a.size) if goal is Goal.LIKELIHOOD else a.ravel() + (goal is Goal.UNCONSTRAINED)
        starts = np.cumsum([0, *np.tile(sizes, len(a) // sum(sizes))])
        return cls(values.reshape(-1), counts.reshape(-1), a, starts, update, np.zeros(len(a)))

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        """A simplex that has seen nothing stays as it is."""
        for i in range(len(self.values)):
            self.posterior[i] = max(self.counts[i], 0.0) + (self.concentration[i] - 1.0)
        for s in range(len(self.starts) - 1):
            total = 0.0
            for i in range(self.starts[s], self.starts[s + 1]):
                total += self.posterior[i]
            for i in range(self.starts[s], self.starts[s + 1] if total > 0 else 0):
                self.values[i] = self.posterior[i] / total
        return 0.0

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        for i in range(len(self.values)):
            self.posterior[i] = max(self.counts[i], 0.0) + self.concentration[i]
        for s in range(len(self.starts) - 1):
            start, stop = self.starts[s], self.starts[s + 1]
            self.update.dirichlet(rng, self.posterior[start:stop], self.values[start:stop])
        return 0.0


def infinite_prior(priors: Hyperparameters) -> str | None:
    """A parameter whose Dirichlet has an `a` below 1, and so is infinite where an entry is zero."""
    return next((name for name, own in priors.items() if "a" in own and (own["a"] < 1).any()), None)
