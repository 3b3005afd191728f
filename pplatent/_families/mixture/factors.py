"""The mean-field factors of a mixture's parameters, but for the Gaussians'."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import solve_triangular
from scipy.special import digamma, gammaln

from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._model.density import Parameterisation
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import Dirichlet, log_determinant

type Named = dict[str, Floats]


class Factors(ABC):
    """The factors of q for some parameters, on one workspace. Each reads its own entries of q.

    `units` has the names and shapes of those entries, and `description` says what they are.
    """

    units: Named
    description: str

    @abstractmethod
    def centre(self, q: Named) -> Named:
        """The parameters at which the workspace makes its pass."""

    @abstractmethod
    def divergence(self, q: Named) -> float: ...

    def prepare(self, q: Named, log_weights: Floats) -> None:  # noqa: B027
        """After the workspace's `refresh`, make its log densities their expectations under q."""

    @abstractmethod
    def update(self, q: Named) -> Named:
        """From the statistics of the last pass."""

    @abstractmethod
    def around(self, values: Named, counts: Floats) -> Named:
        """Near those parameters, for components of `counts` (K) rows."""

    @abstractmethod
    def draw(self, q: Named, size: int, rng: Generator) -> tuple[Named, Floats]:
        """After a pass at q: parameters, and log prior - log q at each."""

    def correction(self, q: Named) -> float:
        """After a pass at q, as `Approximation.correction`."""
        return 0.0


class DirichletFactors(Factors):
    """For simplexes of these `sizes` along the last axis. q holds their concentrations.

    `counts` gives the statistics of the last pass, and `use` takes the expected logarithms.
    """

    def __init__(
        self,
        name: str,
        prior: Floats,
        sizes: Ints,
        counts: Callable[[], Floats],
        use: Callable[[Floats], None],
        n_rows: float,
    ) -> None:
        self._name, self._prior, self._sizes = name, prior, sizes
        self._counts, self._use, self._firsts = counts, use, np.cumsum(sizes) - sizes
        self.units, self.description = {name: np.full(prior.shape, n_rows)}, f"Dirichlet {name}"

    def _totals(self, a: Floats) -> Floats:
        return np.add.reduceat(a, self._firsts, axis=-1)

    def _mean_logs(self, a: Floats) -> Floats:
        return digamma(a) - np.repeat(digamma(self._totals(a)), self._sizes, axis=-1)

    def centre(self, q: Named) -> Named:
        a = q[self._name]
        return {self._name: a / np.repeat(self._totals(a), self._sizes, axis=-1)}

    def divergence(self, q: Named) -> float:
        a, prior = q[self._name], self._prior
        if a.min() <= 0:
            return math.nan
        totals = gammaln(self._totals(a)) - gammaln(self._totals(prior))
        entries = gammaln(prior) - gammaln(a) + (a - prior) * self._mean_logs(a)
        return float(totals.sum() + entries.sum())

    def prepare(self, q: Named, log_weights: Floats) -> None:
        self._use(self._mean_logs(q[self._name]))

    def update(self, q: Named) -> Named:
        return {self._name: self._prior + self._counts()}

    def around(self, values: Named, counts: Floats) -> Named:
        rows = counts[:, None] if self._prior.ndim == 2 else counts.sum()
        return {self._name: self._prior + rows * values[self._name]}

    def draw(self, q: Named, size: int, rng: Generator) -> tuple[Named, Floats]:
        ends = np.cumsum(np.tile(self._sizes, self._prior.size // self._sizes.sum()))[:-1]
        each = zip(*(np.split(a.ravel(), ends) for a in (q[self._name], self._prior)), strict=True)
        values, ratios = zip(*(Dirichlet(a).draw(Dirichlet(b), size, rng) for a, b in each))
        return {self._name: np.hstack(values).reshape(size, *self._prior.shape)}, np.sum(
            ratios, axis=0
        )


class LaplaceFactors(Factors):
    """For parameters with no conjugate factor: a Gaussian in their coordinates, at the mode of the
    expected log density and with its curvature (Wang and Blei, 2013). q holds the mode.

    The `updates` move the workspace's `values` towards that mode, and `precision` is the curvature.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        prior: Hyperparameters,
        values: Named,
        units: Named,
        updates: Sequence[Any],
        precision: Callable[[], Floats],
    ) -> None:
        self._own = own = Parameterisation(parameters)
        self._log_prior = own.density(None, {name: prior[name] for name in parameters}, False)
        self._values, self._updates, self._precision = values, updates, precision
        self._constrain, self._unconstrain = own.maps()
        self.units = {n: np.broadcast_to(units[n], part.shape) for n, part in parameters.items()}
        self.description = f"Laplace's Gaussian for {' and '.join(parameters)}"

    def _position(self, q: Named) -> Floats:
        return self._unconstrain.map(self._own.values.join(q), self._own.free.size)[1]

    def centre(self, q: Named) -> Named:
        return {name: q[name] for name in self.units}

    def divergence(self, q: Named) -> float:
        return -self._log_prior(self._position(q), np.empty(0))

    def update(self, q: Named) -> Named:
        for update in self._updates:
            update.maximise(np.empty(0), np.empty(0))
        return {name: self._values[name].copy() for name in self.units}

    def around(self, values: Named, counts: Floats) -> Named:
        return self.centre(values)

    def correction(self, q: Named) -> float:
        return -float(log_determinant(self._precision() / math.tau)) / 2

    def draw(self, q: Named, size: int, rng: Generator) -> tuple[Named, Floats]:
        white, root = (
            rng.standard_normal((size, self._own.free.size)),
            np.linalg.cholesky(self._precision()),
        )
        positions = self._position(q) + solve_triangular(root, white.T, trans="T", lower=True).T
        values = self._own.values.split(self._constrain.map(positions, self._own.values.size)[1])
        log_q = -np.square(white).sum(axis=1) / 2 - self.correction(q)
        return values, self._log_prior.map(positions, 0)[0] - log_q
