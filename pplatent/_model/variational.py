"""What a family gives to mean-field variational Bayes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._findings import Finding
from pplatent._model.marginal import MarginalFamily
from pplatent._numerics.arrays import Floats
from pplatent._optimise.search import NO_FINITE_START, Objective, Search
from pplatent._optimise.squarem import Ascent
from pplatent._progress import Progress

_MODE_TOLERANCE = 1e-3
_MOST_MODE_STEPS = 200
_MOST_MODES = 4


class Approximation[F: MarginalFamily](ABC):
    """Distributions q over a family's parameters, each of which is one flat vector.

    The latents' factor is not in the vector: it is always the best one for that q, and `expect`
    leaves its statistics in the object's one workspace.
    """

    def __init__(self, family: F) -> None:
        self.family = family

    @property
    @abstractmethod
    def factors(self) -> str:
        """The form of q, and any bound that stands in for a term, as results record it."""

    @property
    @abstractmethod
    def units(self) -> Floats:
        """What makes q's entries comparable, for extrapolation."""

    @abstractmethod
    def divergence(self, q: Floats) -> float:
        """KL(q || prior). For a vector that is no distribution: NaN, or LinAlgError."""

    @abstractmethod
    def expect(self, q: Floats) -> float:
        """The rest of the ELBO: E log p(x, latents | parameters) - E log q(latents)."""

    @abstractmethod
    def update(self, q: Floats) -> Floats:
        """A q that is no worse, from the statistics that `expect(q)` has left."""

    @abstractmethod
    def around(self, parameters: Floats) -> Floats:
        """A q to climb from, near a point."""

    @abstractmethod
    def centre(self, q: Floats) -> Floats:
        """Parameters (P) in the middle of q."""

    @abstractmethod
    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        """Independent parameters (S, P), and log prior - log q at each (S)."""

    def correction(self, q: Floats) -> float:
        """What the ELBO has beyond the objective that the steps climb."""
        return 0.0

    def neighbours(self, q: Floats) -> Iterable[Floats]:
        """Starts that may lead from a maximum to a better one."""
        return ()

    def findings(self, q: Floats) -> list[Finding]:
        """What the family can see to be wrong with the best q."""
        return []

    def starts(
        self, n_init: int | None, rng: Generator, progress: Progress
    ) -> tuple[list[Floats], int]:
        """A q around each of the posterior's best modes, and the starts that found those."""
        objective = self.family.objective(Goal.UNCONSTRAINED)
        # A lower mode can be the broader one, by up to about a nat for each parameter.
        window = 10.0 + self.family.n_parameters
        search = Search(objective, _MODE_TOLERANCE, _MOST_MODE_STEPS, progress, window, _MOST_MODES)
        search.run(n_init, rng)
        return [self.around(mode.position) for mode in search.maxima], search.n_starts

    def search(
        self,
        n_init: int | None,
        tolerance: float,
        max_iter: int,
        rng: Generator,
        progress: Progress,
    ) -> Search:
        """A finished search, whose first maximum is the best q."""
        family, (starts, n_starts) = self.family, self.starts(n_init, rng, progress)
        objective = Objective(
            Ascent(self.step, self.units),
            lambda _: iter(starts),
            lambda q: family.signature(self.centre(q)),
            family.pass_cost,
        )
        search = Search(objective, tolerance, max_iter, progress)
        search.run(max(len(starts), 1), rng)
        if not search.maxima:
            raise ValueError(NO_FINITE_START)
        best = max(search.maxima, key=lambda top: top.value + self.correction(top.position))
        search.maxima[0] = search.best_of(best, self.neighbours, self.correction)
        search.n_starts = n_starts
        return search

    def step(self, q: Floats, out: Floats) -> float:
        """The ELBO of q, with all its constants; the next q goes in `out`.

        Extrapolation may offer any vector, and one that is no distribution gets -inf.
        """
        try:
            with np.errstate(all="ignore"):
                divergence = self.divergence(q)
                elbo = self.expect(q) - divergence if math.isfinite(divergence) else math.nan
                if not math.isfinite(elbo):
                    return -math.inf
                out[:] = self.update(q)
        except np.linalg.LinAlgError:
            return -math.inf
        return elbo
